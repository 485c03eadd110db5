"""The custom ops: their gradients, and PyTorch's tracing of them."""

import copy
import sys

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import convopt
from functional import integers, isolated, normal  # noqa: F401
from harness import ROOT


class Recorded(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments, keywords=None):
        self.calls.append((op, arguments))
        return op(*arguments, **keywords or {})


def leaves(*shapes):
    return [integers(shape).requires_grad_() for shape in shapes]


def gradients(y, given, **options):
    return torch.autograd.grad(y, given, integers(y.shape).to(y.dtype), **options)


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("conv", [(2, 4, 8, 6), (6, 2, 3, 2), (6,)], ((3, 2), (1, 0), (1, 2), 2)),
        ("conv", [(3, 8), (3, 1, 2), (3,)], (1, "same", 1, 3)),
        ("conv", [(1, 2, 4, 3, 4), (3, 2, 1, 2, 1), (3,)], (2, 2)),
        ("conv", [(0, 2, 4), (3, 2, 2), (3,)], ()),
        ("conv_transpose", [(2, 4, 3, 4), (4, 3, 3, 2), (6,)], ((2, 1), 1, 1, 2, (1, 2))),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_gradients_are_pytorchs(name, shapes, options):
    given = leaves(*shapes)
    theirs = getattr(functional, f"{name}{len(shapes[1]) - 2}d")(*given, *options)
    ours = getattr(convopt, name)(*given, *options)
    torch.testing.assert_close(gradients(ours, given), gradients(theirs, given), rtol=0, atol=0)


def test_gradients_in_other_layouts_and_with_a_wide_bias():
    x, w, bias = given = leaves((2, 5, 6, 8), (3, 2, 8, 4), (4,))
    ours = convopt.conv(x.half(), w.half(), bias, 2, layout="nhwc", filter_layout="hwio")
    theirs = torch.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), bias, 2).permute(0, 2, 3, 1)
    torch.testing.assert_close(gradients(ours, given), gradients(theirs, given), rtol=0, atol=0)


@pytest.mark.parametrize("function", [convopt.conv, convopt.conv_transpose])
def test_gradients_stay_channels_last(function):
    given = [t.to(memory_format=torch.channels_last) for t in leaves((2, 4, 5, 5), (4, 4, 3, 3))]
    found = gradients(function(*given), given)
    assert [t.stride() for t in found] == [t.stride() for t in given]


@pytest.mark.parametrize(("wanted", "ops"), [(0, ["conv_transpose"]), (1, ["conv_filter_grad"])])
def test_only_the_gradients_that_are_needed_are_computed(wanted, ops):
    given = [integers(shape) for shape in [(1, 2, 6), (2, 2, 3), (2,)]]
    given[wanted].requires_grad_()
    loss = convopt.conv(*given).sum()
    with Recorded() as recorded:
        loss.backward()
    assert [op._opname for op, _ in recorded.calls if "conv" in op._opname] == ops


def test_gradients_of_gradients():
    def penalty(conv):
        first = torch.autograd.grad(conv(*given, 2).square().sum(), given, create_graph=True)
        return torch.autograd.grad(sum(t.square().sum() for t in first), given)

    given = leaves((1, 2, 6), (3, 2, 3), (3,))
    torch.testing.assert_close(penalty(convopt.conv), penalty(torch.conv1d))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_forward_mode_is_refused_and_not_zero():
    x = integers((1, 2, 4))
    with pytest.raises(NotImplementedError, match="no forward-mode gradients"):
        torch.func.jvp(convopt.conv, (x, x), (x, x))


def test_a_small_network_trains_as_pytorchs_does():
    def ours(x):
        for layer in network:
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                function = convopt.conv_transpose if layer.transposed else convopt.conv
                x = function(
                    x, layer.weight, layer.bias, layer.stride, layer.padding, groups=layer.groups
                )
            else:
                x = layer(x)
        return x

    torch.manual_seed(0)
    network = nn.Sequential(
        *[nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.GELU()],
        *[nn.Conv2d(8, 8, 3, 1, 1, groups=8), nn.Tanh(), nn.ConvTranspose2d(8, 3, 4, 2, 1)],
    )
    twin, x = copy.deepcopy(network), normal((2, 3, 8, 8))
    for forward, model in (ours, network), (twin, twin):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for _ in range(2):
            optimizer.zero_grad()
            functional.mse_loss(forward(x), x).backward()
            optimizer.step()
    found, expected = ([(p, p.grad) for p in model.parameters()] for model in (network, twin))
    torch.testing.assert_close(found, expected)


def test_autocast_lowers_the_operands_and_not_their_gradients():
    given = leaves((1, 8, 6), (8, 8, 3), (8,))
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = convopt.conv(*given), torch.conv1d(*given)
        assert convopt.attention(ours, given[0][..., :4], ours).dtype == torch.bfloat16
    torch.testing.assert_close((ours, gradients(ours, given)), (theirs, gradients(theirs, given)))


def test_every_op_passes_opcheck():
    x, w, bias = leaves((2, 2, 5, 6), (2, 2, 3, 3), (2,))
    with Recorded() as recorded:
        y = convopt.conv(x.to(memory_format=torch.channels_last), w, bias, stride=2)
        gradients(y, (x, w))
        options = {"attn_mask": normal((5, 5)) > 0, "window": (1, 1), "kv_lengths": [5, 2]}
        convopt.attention(*[x.detach()] * 3, **options)
        convopt.attention(x, x, x, **options).sum().backward()
    calls = [(op, arguments) for op, arguments in recorded.calls if op.namespace == "convopt"]
    assert len({op for op, _ in calls}) == 7
    for op, arguments in calls:
        learns = not op._opname.startswith("attention_grad")
        given = [
            a.detach().requires_grad_(learns and a.is_floating_point()) if torch.is_tensor(a) else a
            for a in arguments
        ]
        torch.library.opcheck(op, given)


def test_compiles_as_one_graph_for_every_size():
    def model(x, w, bias, conv=convopt.conv, transpose=convopt.conv_transpose):
        y = conv(x, w, bias, stride=2, padding=(1, 1)).relu()
        return conv(transpose(y, w, None, 2, 1, 1), w, padding="same")

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)
    for image in (4, 2, 6, 5), (5, 2, 9, 8):
        given = leaves(image, (7, 2, 3, 3), (7,))
        ours, theirs = compiled(*given), model(*given, torch.conv2d, torch.conv_transpose2d)
        torch.testing.assert_close(
            (ours, gradients(ours, given)), (theirs, gradients(theirs, given))
        )
    assert counter.frame_count == 1


@pytest.mark.parametrize("compiles", [False, True])
def test_attention_has_pytorchs_gradient(compiles):
    def attend(q):
        return convopt.attention(q, q, q, is_causal=True, scale=0.5)

    [q] = leaves((1, 2, 4, 8))
    result = torch.compile(attend, backend="aot_eager", fullgraph=True, disable=not compiles)(q)
    theirs = functional.scaled_dot_product_attention(q, q, q, is_causal=True, scale=0.5)
    torch.testing.assert_close(result, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), q) for y in (result, theirs))
    )


def test_the_first_call_of_all_may_be_a_traced_one(tools):
    script = """if True:
        import convopt, torch
        x = torch.ones(1, 2, 4)
        print(torch.compile(convopt.conv, backend="eager", fullgraph=True)(x, x).item())"""
    done = tools.attempt(sys.executable, "-c", script, env={"PYTHONPATH": str(ROOT / "python")})
    assert done.stdout == "8.0\n", done.stderr


def test_a_gradient_on_the_emulator_prints_no_warning(tools):
    script = """if True:
        import convopt, torch
        x = torch.ones(1, 2, 4, requires_grad=True)
        convopt.conv(x, x).backward()"""
    done = tools.attempt(sys.executable, "-c", script, env={"PYTHONPATH": str(ROOT / "python")})
    assert (done.returncode, done.stderr) == (0, "")
