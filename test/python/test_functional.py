"""`conv`, `conv_transpose` and `attention` on arrays in host memory, against PyTorch's own."""

import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional

import convopt
from convopt import _plans
from functional import compilations, expected_attention, integers, isolated, normal  # noqa: F401
from harness import ROOT

LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@pytest.mark.parametrize(
    ("image", "filter_", "options"),
    [
        ((2, 4, 11), (6, 4, 3), {"stride": 2, "padding": "valid"}),
        ((2, 4, 7, 6), (6, 2, 3, 2), {"stride": (2, 1), "padding": [1, 2], "groups": 2}),
        ((4, 7, 6), (4, 1, 3, 2), {"padding": "same", "dilation": (2, 3), "groups": 4}),
        ((1, 3, 4, 5, 6), (5, 3, 2, 1, 3), {"padding": (1,), "dilation": np.int64(2)}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_conv(image, filter_, options):
    x, w, bias = integers(image), integers(filter_), integers(filter_[:1])
    expected = getattr(functional, f"conv{w.ndim - 2}d")(x, w, bias, **options)
    y = convopt.conv(x.numpy(), w.numpy(), bias.numpy(), **options)
    assert y.flags.c_contiguous
    assert y.flags.writeable
    np.testing.assert_array_equal(y, expected.numpy(), strict=True)


@pytest.mark.parametrize(
    ("image", "filter_", "options"),
    [
        ((4, 5), (4, 3, 1), (3, 0, 2)),
        ((2, 4, 3, 4), (4, 3, 3, 2), ((2, 1), 1, (1, 1), 2, (1, 2))),
        ((1, 2, 2, 3, 2), (2, 3, 2, 2, 2), (2,)),
    ],
)
def test_conv_transpose(image, filter_, options):
    x, w = integers(image), integers(filter_)
    theirs = getattr(functional, f"conv_transpose{w.ndim - 2}d")
    bias = integers((theirs(x, w, None, *options).shape[1 - w.ndim],))
    assert torch.equal(convopt.conv_transpose(x, w, bias, *options), theirs(x, w, bias, *options))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bits_with_either_bias(dtype):
    x, w, bias = integers((1, 8, 5, 5)), integers((8, 8, 3, 3)), integers((8,))
    for given in bias, bias.to(dtype):
        y = convopt.conv(x.to(dtype), w.to(dtype), given)
        torch.testing.assert_close(y, functional.conv2d(x, w, bias).to(dtype), rtol=0, atol=0)


def test_layouts_name_the_callers_axes():
    x, w = integers((2, 4, 6, 5)), integers((8, 4, 3, 2))
    expected = functional.conv2d(x, w).permute(0, 2, 3, 1).numpy()
    image, filter_ = x.permute(0, 2, 3, 1).numpy(), w.permute(2, 3, 1, 0).numpy().copy()
    for part in slice(None), 0:
        y = convopt.conv(image[part], filter_, layout="nhwc", filter_layout="hwio")
        assert y.flags.c_contiguous
        np.testing.assert_array_equal(y, expected[part])


@pytest.mark.parametrize("image", [(2, 4, 5, 5), (2, 1, 5, 5), (1, 4, 3, 3, 3)])
@pytest.mark.parametrize("last", ["", "x", "w"])
def test_the_result_has_pytorchs_strides(image, last):
    given = {"x": integers(image), "w": integers((6, image[1], *[2] * (len(image) - 2)))}
    if last:
        given[last] = given[last].to(memory_format=LAST[len(image)])
    y, expected = convopt.conv(**given), getattr(torch, f"conv{len(image) - 2}d")(*given.values())
    assert torch.equal(y, expected)
    assert y.is_contiguous(memory_format=LAST[y.ndim] if last else torch.contiguous_format)


def test_any_numpy_view_shares_one_program():
    x, w = integers((2, 4, 6, 12)).numpy(), integers((8, 4, 3, 3)).numpy()
    views = [x[..., ::2], x[::-1, :, :, 1:7], np.broadcast_to(x[0, ..., :6], (2, 4, 6, 6))]
    with compilations(1):
        for view in [*views, views[0].astype(">f4")]:
            expected = functional.conv2d(torch.tensor(view.astype("f4")), torch.tensor(w))
            np.testing.assert_array_equal(convopt.conv(view, w), expected)


def test_what_is_empty_compiles_nothing():
    x, w, q = integers((0, 4, 6, 6)), integers((4, 4, 3, 3)), normal((2, 2, 3, 8))
    with compilations(0):
        assert convopt.conv(x.numpy(), w.numpy()).shape == (0, 4, 4, 4)
        assert convopt.conv_transpose(x, w).shape == (0, 4, 8, 8)
        assert convopt.attention(q[:0], q[:0], q[:0], kv_lengths=[]).shape == (0, 2, 3, 8)
        assert convopt.attention(q[:, :, :0], q, q).shape == (2, 2, 0, 8)
    assert torch.equal(convopt.attention(q, q[:, :, :0], q[:, :, :0]), torch.zeros_like(q))


Q, K, V = normal((2, 4, 5, 16)), normal((2, 2, 9, 16)), normal((2, 2, 9, 8))


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True, "scale": 1},
        {"attn_mask": normal((5, 9)) > -1},
        {"attn_mask": normal((2, 1, 1, 9)).expand(2, 4, 5, 9), "softcap": 1.5, "scale": -1e-1},
        {"attn_mask": normal((4, 5, 1)) > 0},
        {"causal": "bottom_right", "window": (2, None), "kv_lengths": [9, 3]},
        {"window": (None, 1), "kv_lengths": torch.tensor([0, 2**40])},
    ],
    ids="+".join,
)
def test_attention(options):
    expected = expected_attention(Q, K, V, **options)
    torch.testing.assert_close(convopt.attention(Q, K, V, **options), expected)
    arrays = {key: v.numpy() if torch.is_tensor(v) else v for key, v in options.items()}
    with compilations(0):
        result = convopt.attention(Q.numpy(), K.numpy(), V.numpy(), **arrays)
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("part", [(), (0,), (slice(None), 0), (0, 0)], ids=str)
def test_attention_is_pytorchs_at_every_rank(dtype, part):
    q, k, v = (tensor[part].to(dtype) for tensor in (Q, K, V))
    mask = normal((*q.shape[:-1], 9)) > -1
    theirs = functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=q.ndim > 2)
    torch.testing.assert_close(convopt.attention(q, k, v, mask), theirs, atol=0.02, rtol=0.02)


def test_attention_with_lengths_before_heads():
    q, k, v = (tensor.transpose(1, 2).contiguous() for tensor in (Q, K, V))
    with compilations(1):
        named = convopt.attention(q, k, v, layout="blhd")
        viewed = convopt.attention(*(tensor.transpose(1, 2) for tensor in (q, k, v)))
    for result in named, viewed.transpose(1, 2):
        assert result.is_contiguous()
        torch.testing.assert_close(result, expected_attention(Q, K, V).transpose(1, 2))


def test_growing_images_and_batches_stop_compiling():
    w = integers((2, 2, 3, 3))
    with compilations(2 * (_plans.EXACT_SHAPES + 1)):
        for n in [*range(3, 13), 3]:
            x = integers((n, 2, n + 1, 4))
            assert torch.equal(convopt.conv(x, w, stride=2), functional.conv2d(x, w, stride=2))
            options = None, 2, 0, 1
            theirs = functional.conv_transpose2d(x, w, *options)
            assert torch.equal(convopt.conv_transpose(x, w, *options), theirs)


def test_threads_compile_once():
    x, w = integers((1, 2, 9)), integers((2, 2, 3))
    with compilations(1), ThreadPoolExecutor(4) as pool:
        for y in pool.map(lambda _: convopt.conv(x, w), range(8)):
            assert torch.equal(y, functional.conv1d(x, w))


def test_what_it_compiled_can_be_tuned(tools):
    def origins():
        for n in range(2, 3 + _plans.EXACT_SHAPES):
            convopt.conv(integers((n, 2, 9)), integers((2, 2, 3)))
        kernels = [program.description()["kernels"] for program in _plans._sources]
        return [{kernel["origin"] for kernel in some} - {"fixed"} for some in kernels]

    assert origins()[-1] == {"model"}
    source = convopt.sources()[-1]
    command = source.partition("\n")[0].removeprefix("// ")
    assert command == "conv-tune FILE --dim=n=2:16"
    tools.write(source, "FILE")
    tools.succeed(*shlex.split(command), "--trials=1")
    convopt.forget()
    assert convopt.sources() == []
    assert origins()[-1] == {"predicted"}


class Foreign:
    """An array of some other library, of which only DLPack is known."""

    def __init__(self, array):
        self.array = array
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array_namespace__(self):
        return LIBRARY


LIBRARY = SimpleNamespace(from_dlpack=lambda array: Foreign(torch.from_dlpack(array)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_other_arrays_come_and_go_by_dlpack(dtype):
    x, w = integers((1, 2, 9)).to(dtype), integers((2, 2, 3)).to(dtype)
    assert torch.equal(convopt.conv(Foreign(x), Foreign(w)).array, functional.conv1d(x, w))


X, W = np.zeros((2, 4, 6, 6), np.float32), np.zeros((8, 4, 3, 3), np.float32)
IMAGE, FILTER = "x of shape (2, 4, 6, 6)", "w of shape (8, 4, 3, 3)"


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        ({"x": X.tolist()}, TypeError, "x is a list, but must be a NumPy array"),
        ({"w": torch.tensor(W)}, TypeError, "x is a ndarray, w is a Tensor; convert them"),
        ({"x": X.astype(float)}, TypeError, "x is float64; convert it to one of float32"),
        ({"w": W.astype("f2")}, TypeError, "w is float16, but x is float32"),
        ({"x": X[0, 0]}, ValueError, f"x has shape (6, 6), but {FILTER} needs it to have 4 axes"),
        ({"w": W[0, 0]}, ValueError, "w has shape (3, 3), but must have two axes of channels"),
        ({"layout": "nhwc"}, ValueError, f"{IMAGE} has 6 channels, but {FILTER} takes 4"),
        ({"layout": 'n"hw'}, ValueError, "but must be 'nchw' or 'nhwc'"),
        ({"filter_layout": "oiww"}, ValueError, "must be an order of 'oihw'"),
        ({"groups": 3}, ValueError, "groups is 3, but must divide the 8 output channels"),
        ({"groups": 0}, ValueError, "groups is 0, but must be positive"),
        ({"bias": X[0, 0, 0]}, ValueError, f"bias has shape (6,), but {FILTER} gives 8 channels"),
        ({"dilation": 3}, ValueError, f"spans 7 along 'h', but {IMAGE} has only 6 there"),
        ({"stride": 0}, ValueError, "stride is (0, 0), but must be positive"),
        ({"stride": 1.5}, TypeError, "stride is 1.5, but must be an int"),
        ({"stride": (1, 1, 1)}, ValueError, "but the filter has 2 spatial axes"),
        ({"padding": -1}, ValueError, "padding is -1, but must not be negative"),
        ({"padding": "same", "stride": 2}, ValueError, "with a stride of 1 'same'"),
        ({"precision": "fp8"}, ValueError, "precision is 'fp8', but must be"),
        ({"stride": 2**21}, convopt.CompileError, f"cannot compile conv for {IMAGE}, {FILTER}: "),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_conv_refuses(given, kind, message):
    with pytest.raises(kind, match=re.escape(message)) as caught:
        convopt.conv(**{"x": X, "w": W} | given)
    assert not re.search("<text>|tensor<|%", str(caught.value))


def test_conv_transpose_refuses():
    with pytest.raises(ValueError, match=r"output_padding is 2, but .* the stride \(2, 2\)"):
        convopt.conv_transpose(X, W[:4], stride=2, output_padding=2)
    with pytest.raises(ValueError, match="the padding crops all that x of shape"):
        convopt.conv_transpose(X, W[:4], padding=4)


@pytest.mark.parametrize(
    "batches",
    [
        ((2, 3), (1, 3), (1, 3)),
        ((1, 3), (2, 3), (2, 3)),
        ((2, 1), (1, 3), (2, 1)),
        ((2, 3), (3,), ()),
        ((), (2, 3), (2, 3)),
        ((1,), (3,), (3,)),
    ],
    ids=str,
)
def test_attention_broadcasts_as_pytorch_does(batches):
    ends = (5, 16), (9, 16), (9, 8)
    q, k, v = (normal((*batch, *end)) for batch, end in zip(batches, ends, strict=True))
    expected = functional.scaled_dot_product_attention(q, k, v)
    torch.testing.assert_close(convopt.attention(q, k, v), expected)
    result = convopt.attention(q.numpy(), k.numpy(), v.numpy())
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        ({"q": Q[None]}, ValueError, "but they must have 2 to 4 axes"),
        ({"q": Q[:, :3]}, ValueError, "the 3 heads of q of shape (2, 3, 5, 16) must be a multiple"),
        ({"q": Q[[0, 0, 1]]}, ValueError, "has a batch of 3, but k of shape (2, 2, 9, 16) has 2"),
        ({"v": V[:, :, 1:]}, ValueError, "has a length of 9, but v of shape (2, 2, 8, 8) has 8"),
        ({"v": normal((2, 2, 9, 513))}, ValueError, "head width of 513, but that must be from 1"),
        ({"k": K.half()}, TypeError, "k is float16, but q is float32"),
        ({"k": K.to("meta")}, ValueError, "the tensors are on cpu and meta"),
        ({"attn_mask": normal((2, 9))}, ValueError, "not broadcast to the scores' (2, 4, 5, 9)"),
        ({"attn_mask": normal((9,)).long()}, TypeError, "attn_mask is int64; convert it"),
        ({"kv_lengths": [1.5, 2]}, ValueError, "one integer for each of the 2 in the batch"),
        ({"is_causal": True, "causal": "bottom_right"}, ValueError, "drop one of them"),
        ({"causal": True}, ValueError, "causal is True, but must be 'top_left' or"),
        ({"window": 3}, TypeError, "must be a pair (left, right)"),
        ({"window": (-1, 0)}, ValueError, "two distances of at least 0"),
        ({"softcap": 0}, ValueError, "softcap is 0.0, but must be positive"),
        ({"scale": float("nan")}, ValueError, "scale is nan, but must be finite"),
        ({"scale": 1e300}, ValueError, "scale is 1e+300, but must be finite"),
        ({"precision": 32}, ValueError, "precision is 32, but must be"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_attention_refuses(given, kind, message):
    with pytest.raises(kind, match=re.escape(message)):
        convopt.attention(**{"q": Q, "k": K, "v": V} | given)


def test_the_example_in_the_docs(capsys):
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1]
    exec(example, {})
    assert capsys.readouterr().out == example.rpartition("# ")[2]


def test_numpy_arrays_need_no_pytorch(tools):
    script = """if True:
        import sys, numpy, convopt
        x = numpy.ones((1, 2, 4), "f2")
        print(convopt.conv(x, x).item(), convopt.attention(x, x, x, kv_lengths=[1]).sum())
        assert "torch" not in sys.modules"""
    path = {"PYTHONPATH": str(ROOT / "python")}
    assert tools.succeed(sys.executable, "-c", script, env=path) == "8.0 8.0\n"


def test_attention_takes_pytorchs_arguments():
    q, k = torch.randn(1, 4, 3, 8), torch.randn(1, 2, 5, 8)
    arguments = q, k, k, None, 0.0, True
    wanted = torch.nn.functional.scaled_dot_product_attention(*arguments, enable_gqa=True)
    torch.testing.assert_close(convopt.attention(*arguments, enable_gqa=True), wanted)
    with pytest.raises(ValueError, match=r"dropout_p is 0\.1, but must be 0"):
        convopt.attention(q, k, k, dropout_p=0.1)
