"""Later calls on CUDA tensors skip Python's checks, and still notice all that those would."""

import gc
import itertools
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import convopt
import convopt.ops
import layers
from benchmarks import null_gpus
from convopt import _functional, _functional_attention, _plans, _routes, _torch
from functional import compilations, expected_attention, integers, isolated, normal  # noqa: F401
from harness import ROOT
from pretend_gpu import OnGpu, Plain, pretending


@pytest.fixture
def gpu(monkeypatch):
    """`checked` counts the calls that Python has had to look at."""
    with pretending(monkeypatch) as pretend:
        pretend.checked = mock.Mock()
        for module, name in (
            (_functional, "adopt"),
            (_functional_attention, "adopt"),
            (_torch, "_check"),
        ):
            monkeypatch.setattr(module, name, counting(getattr(module, name), pretend.checked))
        yield pretend


def counting(function, counter):
    def counted(*arguments, **keywords):
        counter()
        return function(*arguments, **keywords)

    return counted


def plain(*tensors):
    return [tensor.as_subclass(Plain) for tensor in tensors]


def host(tensor):
    return tensor.as_subclass(torch.Tensor).clone()


def held(gpu, *shapes):
    return plain(*(gpu.holding(integers(shape)) for shape in shapes))


def assert_convolves(x, w, name="conv", **options):
    """Gives the result, once it has PyTorch's values."""
    y = getattr(convopt, name)(x, w, **options)
    theirs = getattr(torch, f"{name}{w.ndim - 2}d")(host(x), host(w), **options)
    assert torch.equal(host(y), theirs)
    return y


def test_a_later_call_reads_new_tensors_and_new_values(gpu):
    for scale in 1, 2, 3:
        x, w = held(gpu, (1, 2, 9), (2, 2, 3))
        assert_convolves(x, w, padding=[1])
        w.mul_(scale)
        assert_convolves(x, w, padding=[1])
    assert gpu.checked.call_count == 1


def test_sizes_that_were_never_seen_need_no_python(gpu, monkeypatch):
    monkeypatch.setattr(_plans, "EXACT_SHAPES", 1)
    [w] = held(gpu, (2, 2, 3, 3))
    for name in "conv", "conv_transpose":
        gpu.checked.reset_mock()
        for n in range(4, 12):
            assert_convolves(*held(gpu, (n, 2, 20 - n, 4)), w, name, stride=2)
        assert gpu.checked.call_count == 2


def test_the_ops_have_routes_too(gpu, monkeypatch):
    monkeypatch.setattr(_plans, "EXACT_SHAPES", 1)
    monkeypatch.setattr(_torch, "route", counting(_torch.route, gpu.checked))
    options = [2], [0, 0], [1], 1, "ncw", "oiw", "f32", "oiw", [3], torch.float32
    for n in range(7, 13):
        x, dy = held(gpu, (n, 2, n), (n, 3, (n - 1) // 2))
        expected = torch.nn.grad.conv1d_weight(host(x), (3, 2, 3), host(dy), stride=2)
        assert torch.equal(host(torch.ops.convopt.conv_filter_grad(x, dy, *options)), expected)
    assert gpu.checked.call_count == 2
    with pytest.raises(ValueError, match="dy has shape"):
        torch.ops.convopt.conv_filter_grad(x, *held(gpu, (n, 3, 4)), *options)


def test_decoding_needs_python_only_for_each_program(gpu, monkeypatch):
    monkeypatch.setattr(_plans, "EXACT_SHAPES", 1)
    monkeypatch.setattr(torch, "as_tensor", lambda tensor, device=None: tensor)
    q, cache = (gpu.holding(normal((2, 2, n, 8))) for n in (1, 40))
    seen, lengths = gpu.holding(normal((40,)) > -1), gpu.holding(torch.tensor([9, 30]).int())
    for n in range(12, 24):
        given = plain(q, cache[:, :, :n], cache[:, :, :n], seen[:n].expand(2, 2, 1, n), lengths)
        result = convopt.attention(*given[:4], kv_lengths=given[4])
        expected = expected_attention(*map(host, given[:4]), kv_lengths=host(lengths))
        torch.testing.assert_close(host(result), expected)
    assert gpu.checked.call_count == len(convopt.sources()) == 3

    # Each of these is within the range of the sizes, and wrong.
    wrong = [
        (2, cache[:, :, :18]),
        (3, seen[:18].expand(2, 2, 1, 18)),
        (3, seen[:n].expand(3, 2, 1, n)),
    ]
    for place, tensor in wrong:
        with pytest.raises(ValueError, match=r"has a length of|does not broadcast"):
            convopt.attention(
                *given[:place], *plain(tensor), *given[place + 1 : 4], kv_lengths=given[4]
            )


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("conv", {"stride": 2}, "the filter spans 5"),
        ("conv_transpose", {"padding": 4}, "crops all"),
    ],
)
def test_a_size_in_range_may_still_be_too_small(gpu, monkeypatch, name, options, complaint):
    monkeypatch.setattr(_plans, "EXACT_SHAPES", 1)
    [w] = held(gpu, (2, 2, 5))
    for n in 7, 6, 5:
        assert_convolves(*held(gpu, (1, 2, n)), w, name, **options)
    for n in 4, 3, 2:
        with pytest.raises(ValueError, match=complaint):
            getattr(convopt, name)(*held(gpu, (1, 2, n)), w, **options)


def test_a_shape_with_exact_kernels_keeps_them(gpu, monkeypatch):
    monkeypatch.setattr(_plans, "EXACT_SHAPES", 1)
    first, second, w = held(gpu, (1, 2, 8), (1, 2, 9), (2, 2, 3))
    # Another spelling of the options has routes of its own, but the same family.
    convopt.conv(first, w, stride=(1,))
    for x in second, first, second, first:
        assert_convolves(x, w)
    assert gpu.checked.call_count == 3


def test_strides_alignment_and_types_are_noticed(gpu):
    flat, [w] = gpu.holding(integers((64,))), held(gpu, (2, 2, 3))
    views = [flat[:16].view(1, 2, 8), flat[1:17].view(1, 2, 8), flat.view(1, 2, 32)[..., :8]]
    for x in plain(*views) * 2:
        assert_convolves(x, w)
    assert gpu.checked.call_count == len(convopt.sources()) == 3
    x, half = plain(views[0], gpu.holding(integers((2, 2, 3)).half()))
    with pytest.raises(TypeError, match="w is float16, but x is float32"):
        convopt.conv(x, half)
    with pytest.raises(ValueError, match="the tensors are on cpu and cuda:1"):
        convopt.conv(x, host(w))
    with pytest.raises(TypeError, match="bias is a list"):
        convopt.conv(x, w, [0, 0])


def test_the_stride_of_one_channel_still_chooses_the_results_layout(gpu):
    flat, [w] = gpu.holding(integers((16,))), held(gpu, (2, 1, 3, 3))
    for stride in 16, 1, 16, 1:
        y = assert_convolves(*plain(flat.as_strided((1, 1, 4, 4), (16, stride, 4, 1))), w)
        assert y.is_contiguous() == (stride == 16)


def test_options_are_told_apart_by_value_and_by_type(gpu):
    x, w = held(gpu, (1, 2, 9), (2, 2, 3))
    stride = [1]
    for stride[0] in 1, 2, 1:
        assert_convolves(x, w, stride=stride)
    with pytest.raises(TypeError, match=r"stride is \[1\.0\], but must be an int"):
        convopt.conv(x, w, stride=[1.0])


def test_numpys_options_are_told_apart_from_those_with_the_same_bytes(gpu):
    x, w = held(gpu, (1, 2, 9), (2, 2, 3))
    for _ in range(2):
        assert_convolves(x, w, padding=[np.int64(0)])
    assert gpu.checked.call_count == 1
    for other in np.float64(0), np.zeros(2, np.int32):
        with pytest.raises(TypeError, match="padding is"):
            convopt.conv(x, w, padding=[other])


def test_arrays_that_python_must_change_take_no_shortcut(gpu, monkeypatch):
    monkeypatch.setattr(Plain, "expand", lambda t, s: plain(t.as_subclass(OnGpu).expand(s))[0])
    q, k = plain(*(gpu.holding(normal((n, 2, 3, 8))) for n in (2, 1)))
    expected = expected_attention(host(q), host(k), host(k))
    for _ in range(2):
        torch.testing.assert_close(host(convopt.attention(q, k, k)), expected)
    assert gpu.checked.call_count == 2


def test_a_change_of_tf32_is_noticed(gpu, request):
    [x] = held(gpu, (1, 8, 3, 8))
    for setting, call in (
        (torch.backends.cudnn.conv, partial(convopt.conv, x, x)),
        (torch.backends.cuda.matmul, partial(convopt.attention, x, x, x)),
    ):
        request.addfinalizer(partial(setattr, setting, "fp32_precision", setting.fp32_precision))
        convopt.forget()
        for setting.fp32_precision in "ieee", "tf32", "ieee":
            call()
        assert ["tf32" in source for source in convopt.sources()] == [False, True]
    assert gpu.checked.call_count == 4


def test_autocast_is_noticed(gpu, monkeypatch, request):
    monkeypatch.setattr(Plain, "to", lambda t, dtype: plain(gpu.holding(host(t).to(dtype)))[0])
    request.addfinalizer(partial(torch.set_autocast_enabled, "cuda", False))
    x, w = held(gpu, (1, 8, 9), (8, 8, 3))
    for is_on in False, True, True, False:
        torch.set_autocast_enabled("cuda", is_on)
        y = convopt.conv(x, w.requires_grad_())
        assert (y.dtype, y.requires_grad) == (torch.float16 if is_on else torch.float32, True)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_gradients_are_noticed(gpu):
    x, w = held(gpu, (1, 2, 9), (2, 2, 3))
    for needed, is_enabled in [*itertools.product([False, True], repeat=2)] * 2:
        with torch.set_grad_enabled(is_enabled):
            assert convopt.conv(x, w.requires_grad_(needed)).requires_grad == (needed & is_enabled)
    with torch.inference_mode(), torch.enable_grad():
        assert not convopt.conv(x, w).requires_grad
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        convopt.conv(*plain(forward_ad.make_dual(x, x)), w.requires_grad_(False))


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_a_route_records_each_calls_own_gradient(gpu, monkeypatch, name):
    monkeypatch.setattr(_plans, "EXACT_SHAPES", 1)
    for n in 6, 7, 8, 9:
        ours = [t.requires_grad_() for t in held(gpu, (n, 2, n), (2, 2, 3))]
        theirs = [host(t.detach()).requires_grad_() for t in ours]
        y = getattr(convopt, name)(*ours, stride=2, padding=1)
        expected = getattr(torch, f"{name}1d")(*theirs, stride=2, padding=1)
        [dy] = held(gpu, y.shape)
        gradients = torch.autograd.grad(y, ours, dy)
        assert all(
            map(torch.equal, map(host, gradients), torch.autograd.grad(expected, theirs, host(dy)))
        )
    assert gpu.checked.call_count == 2


def test_a_recorded_result_is_like_any_other(gpu):
    x, w, q = held(gpu, (1, 2, 9), (2, 2, 3), (1, 2, 3, 8))
    w.requires_grad_()
    for _ in range(2):
        y = convopt.conv(x, w)
        x.mul_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
        y = weakref.ref(y)
        gc.collect()
        assert y() is None
        y = convopt.attention(q.requires_grad_(), q, q)
        assert y.shape == q.shape
        with torch.no_grad():
            q.mul_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
    assert gpu.checked.call_count == 2


def test_calls_that_get_no_route_have_gradients_too(gpu, monkeypatch):
    monkeypatch.setattr(_plans, "EXACT_STRIDES", 0)
    [w] = held(gpu, (2, 2, 3))
    [gaps] = plain(gpu.holding(integers((1, 2, 9)))[..., :8])
    for x in gaps, *held(gpu, (0, 2, 8)):
        assert assert_convolves(x, w.requires_grad_()).requires_grad
    assert gpu.copies == 1


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        self.seen = getattr(self, "seen", "") + str(function)
        return function(*arguments, **keywords or {})


class Ops(TorchDispatchMode):
    __torch_dispatch__ = Functions.__torch_function__


def test_whoever_watches_pytorchs_ops_sees_ours(gpu):
    x, w = held(gpu, (1, 2, 9), (2, 2, 3))
    convopt.conv(x, w)
    for kind in Functions, Ops:
        with kind() as mode:
            convopt.conv(x, w)
        assert "convopt.conv" in mode.seen
    with torch.autograd.profiler.profile() as profile:
        convopt.conv(x, w)
    assert "convopt::conv" in {event.name for event in profile.function_events}


def test_a_default_device_keeps_the_shortcut(gpu):
    x, w = held(gpu, (1, 2, 9), (2, 2, 3))
    expected = host(assert_convolves(x, w))
    with torch.device("meta"):
        y = convopt.conv(x, w)
        assert torch.get_default_device().type == "meta"
    assert torch.equal(host(y), expected)
    assert gpu.checked.call_count == 1


def test_forget_drops_the_routes(gpu):
    x, w = held(gpu, (1, 2, 9), (2, 2, 3))
    with compilations(2):
        for _ in range(2):
            assert_convolves(x, w)
            [program] = map(weakref.ref, _plans._sources)
            convopt.forget()
            assert program() is None


def test_routes_are_bounded_and_keep_no_tensor(gpu, monkeypatch):
    monkeypatch.setattr(_routes, "MOST_ROUTES", 3)
    x, w = held(gpu, (1, 2, 9), (2, 2, 3))
    references = sys.getrefcount(x)
    with compilations(1):
        for stride, padding, dilation in itertools.product([1, (1,)], [0, (0,)], [1, (1,)]):
            for _ in range(2):
                y = weakref.ref(
                    assert_convolves(x, w, stride=stride, padding=padding, dilation=dilation)
                )
            assert len(_plans.ROUTES) <= 3
    gc.collect()
    assert (y(), sys.getrefcount(x)) == (None, references)


def test_threads_add_and_take_routes_at_once(gpu, monkeypatch):
    monkeypatch.setattr(_plans, "EXACT_SHAPES", 1)
    monkeypatch.setattr(_routes, "MOST_ROUTES", 4)
    w, *images = held(gpu, (2, 2, 3), *[(1, 2, n) for n in range(10, 24)])
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(lambda x: assert_convolves(x, w), images * 4))) == 56


def test_a_compiled_function_checks_each_call_in_full(gpu):
    function = convopt.compile(layers.DYNAMIC, target="sm_80", dims={"w": (2, 8)})

    def operands(n, width):
        return plain(
            *(gpu.holding(torch.from_numpy(a)) for a in layers.operands((n, 9, width, 16)))
        )

    for n, width in (2, 3), (3, 2), (1, 8), (0, 4):
        x, w = operands(n, width)
        assert (
            host(function(x, w)).numpy() == layers.answer(host(x).numpy(), host(w).numpy())
        ).all()
        # NumPy gives an empty array other strides.
        assert gpu.checked.call_count == 1 + (n == 0)

    x, w = operands(2, 4)
    gaps = x.as_subclass(OnGpu)[:, :, :3]
    for given, kind, complaint in [
        (operands(2, 9), ValueError, "the size 'w' is 9, but must be at most 8"),
        ([*plain(gaps), w], ValueError, "argument 0 has strides"),
        ([*plain(torch._neg_view(x)), w], ValueError, "argument 0 is a negated view"),
        ([x, *plain(w.detach().requires_grad_())], ValueError, "argument 1 requires a gradient"),
        ([x, None], TypeError, "but are Plain, NoneType"),
        ([x], TypeError, r"takes 2 argument\(s\), but got 1"),
    ]:
        with pytest.raises(kind, match=complaint):
            function(*given)


ON_NULL_GPUS = """
import torch, convopt
from benchmarks.null_gpus import driver_record

record = driver_record()
for gpu in 0, 1, 0:
    x = torch.empty(1, 8, 4, device=f"cuda:{gpu}")
    for stream in torch.cuda.default_stream(gpu), torch.cuda.Stream(gpu), torch.cuda.Stream(gpu):
        with torch.cuda.stream(stream), torch.cuda.device(0):
            y = convopt.conv(x, x)
        assert (y.device, record.gpu, record.stream) == (x.device, gpu, stream.cuda_stream)
w = torch.nn.Parameter(torch.empty_like(x))
for _ in range(2):
    # PyTorch would refuse in-place ops on a view that a custom function gave.
    y = convopt.conv(x, w)
    assert y.requires_grad and not y._is_view()
    with torch.inference_mode():
        assert convopt.conv(x, w).is_inference()
print(convopt.stats()["compilations"], record.launches == convopt.stats()["launches"] >= 9)
try:
    convopt.conv(x, torch.empty(1, 8, 4, device="cuda:1"))
except ValueError as error:
    print(error)
"""


def test_real_cuda_tensors_go_to_their_gpu_and_its_current_stream(tools):
    env = null_gpus.environment(tools.folder) | {"PYTHONPATH": f"{ROOT}:{ROOT / 'python'}"}
    assert tools.succeed(sys.executable, "-c", ON_NULL_GPUS, env=env).splitlines() == [
        "2 True",
        "the tensors are on cuda:0 and cuda:1; move them to one device",
    ]
