"""Small checks of what no benchmark's shape runs, against PyTorch in f64 on the CPU.

Each depends on something that the emulator can only assume: how a GPU rounds, what ptxas and
libdevice make of our code, or how PyTorch treats streams and CUDA graphs.
"""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import convopt
from convopt import _mlir, backend

from .outcome import CaseError, Record, RefusedError, first_line
from .timing import WARM_UP_CALLS, Bench

# The largest error, as a share of the largest element.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 2e-2}
_TF32_TOLERANCE = 2e-3
# Operands that are truncated to TF32, and not rounded, shrink a product by 7e-4.
_GAIN_TOLERANCE = 1e-4


def _exact(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float64)


def _random(bench: Bench, *shapes: tuple[int, ...], dtype: Any = torch.float16) -> list[Tensor]:
    return [torch.randn(shape).to(bench.device, dtype) for shape in shapes]


def _compile(bench: Bench, text: str, **options: Any) -> convopt.Function:
    device = "cuda" if bench.device.type == "cuda" else "emulator"
    return convopt.compile(text, device=device, **options)


def _compile_or_refuse(bench: Bench, text: str, config: str) -> convopt.Function:
    """For a configuration that not every GPU has. The emulator plays one that has all."""
    target = None if bench.device.type == "cuda" else "h100"
    try:
        return _compile(bench, text, config=config, target=target)
    except convopt.CompileError as error:
        raise RefusedError(first_line(error).rpartition("error: ")[2]) from None


def _agree(*pairs: tuple[Tensor, Tensor], tolerance: float | None = None) -> Record:
    """Each pair is a result, and what it should be."""
    errors = []
    for got, wanted in pairs:
        if got.shape != wanted.shape:
            raise CaseError(f"a result has shape {tuple(got.shape)}, not {tuple(wanted.shape)}")
        errors.append(float((_exact(got) - wanted.detach()).abs().max() / wanted.abs().max()))
        if not errors[-1] <= (tolerance or _TOLERANCES[got.dtype]):
            raise CaseError(f"a result is off by {errors[-1]:.1e} of its largest element")
    return {"error": max(errors)}


def _function(kind: str, attributes: _mlir.Attributes, operands: list[str], result: str) -> str:
    """The text of one named op, whose operands and result have these types."""
    function = _mlir.Function()
    op = _mlir.named_op(kind, list(map(function.argument, operands)), attributes)
    return function.finish([function.op(op, result)])


# Ops that reduce.


def _reducing(
    kind: str,
    attributes: _mlir.Attributes,
    shape: tuple[int, ...],
    exact: Callable[[Tensor], Tensor],
    bench: Bench,
) -> Record:
    [x] = _random(bench, shape)
    wanted = exact(_exact(x + 3))
    given, result = (_mlir.tensor_type(each.shape, "f16") for each in (x, wanted))
    return _agree((_compile(bench, _function(kind, attributes, [given], result))(x + 3), wanted))


_MAX_POOL = {"kind": "max", "kernel": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
# Rows within a warp, across warps, in a loop and in segments; along memory and across it.
_REDUCING: dict[str, tuple[str, _mlir.Attributes, tuple[int, ...], Callable[[Tensor], Tensor]]] = {
    "layer_norm": (
        "norm",
        {"kind": "layer"},
        (9, 4096),
        lambda x: functional.layer_norm(x, [4096]),
    ),
    "group_norm": (
        "norm",
        {"kind": "group", "groups": 8, "layout": "nwc"},
        (1, 9000, 32),
        lambda x: functional.group_norm(x.mT, 8).mT,
    ),
    "softmax": ("softmax", {}, (70, 197), lambda x: x.softmax(-1)),
    "log_softmax": ("softmax", {"log": True}, (2, 20000), lambda x: x.log_softmax(-1)),
    "max_pool": ("pool", _MAX_POOL, (2, 8, 30, 30), lambda x: functional.max_pool2d(x, 3, 2, 1)),
    "column_minimum": ("reduce", {"kind": "min", "axes": [0]}, (200, 96), lambda x: x.amin(0)),
}


# Ops that move elements.

_MOVEMENT = """
func.func @main(%x: tensor<?x64x9x7xf32>, %w: tensor<64x64x3x3xf32>, %ids: tensor<1x40x1x1xi64>)
    -> tensor<?x40x16x20xf32> {
  %a = convopt.pad %x {pads = [0, 0, 1, 1, 0, 0, 1, 1], mode = "reflect"}
      : (tensor<?x64x9x7xf32>) -> tensor<?x64x11x9xf32>
  %b = convopt.conv %a, %w : (tensor<?x64x11x9xf32>, tensor<64x64x3x3xf32>) -> tensor<?x64x9x7xf32>
  %c = convopt.conv %b, %w {pads = [1, 1, 1, 1]}
      : (tensor<?x64x9x7xf32>, tensor<64x64x3x3xf32>) -> tensor<?x64x9x7xf32>
  %d = convopt.concat %b, %c {axis = 1}
      : (tensor<?x64x9x7xf32>, tensor<?x64x9x7xf32>) -> tensor<?x128x9x7xf32>
  %e = convopt.gather %d[%ids] {axes = [1]}
      : (tensor<?x128x9x7xf32>, tensor<1x40x1x1xi64>) -> tensor<?x40x9x7xf32>
  %y = convopt.resize %e {axes = [2, 3], mode = "linear"}
      : (tensor<?x40x9x7xf32>) -> tensor<?x40x16x20xf32>
  return %y : tensor<?x40x16x20xf32>
}"""


def _movement(precision: str, bench: Bench) -> Record:
    """One kernel reads a part of a concatenation while it writes the next."""
    x, w = _random(bench, (3, 64, 9, 7), (64, 64, 3, 3), dtype=torch.float32)
    ids = torch.randint(-128, 128, (40,))
    first = functional.conv2d(functional.pad(_exact(x), [1] * 4, "reflect"), _exact(w))
    joined = torch.cat([first, functional.conv2d(first, _exact(w), padding=1)], 1)
    wanted = functional.interpolate(joined[:, ids], (16, 20), mode="bilinear")
    function = _compile(bench, _MOVEMENT, precision=precision)
    got = function(x, w, ids.view(1, -1, 1, 1).to(bench.device))
    return _agree((got, wanted), tolerance=_TOLERANCES[torch.half] if precision == "f16" else None)


# Convolutions and products.

_CHANNELS_LAST = {"layout": "nhwc", "filter_layout": "ohwi", "pads": [1, 1, 1, 1]}


def _conv_channels_last(x: Tensor, w: Tensor) -> Tensor:
    x, w = (_exact(each).movedim(3, 1) for each in (x, w))
    return functional.conv2d(x, w, padding=1).movedim(1, 3)


def _tf32(op: str, config: str, bench: Bench) -> Record:
    if op == "matmul":
        a, b = _random(bench, (128, 128), (128, 128), dtype=torch.float32)
        attributes: _mlir.Attributes = {"transpose_b": True}
        wanted = _exact(a) @ _exact(b).T
    else:
        a, b = _random(bench, (2, 8, 8, 32), (64, 3, 3, 32), dtype=torch.float32)
        attributes, wanted = _CHANNELS_LAST, _conv_channels_last(a, b)
    *operands, result = (_mlir.tensor_type(each.shape, "f32") for each in (a, b, wanted))
    text = _function(op, {**attributes, "precision": "tf32"}, operands, result)
    got = _compile_or_refuse(bench, text, config)(a, b)
    gain = float((_exact(got) * wanted).sum() / wanted.square().sum())
    if not abs(gain - 1) <= _GAIN_TOLERANCE:
        raise CaseError(
            f"TF32 has a gain of {gain:.5f}, so its operands are not rounded to nearest"
        )
    return _agree((got, wanted), tolerance=_TF32_TOLERANCE) | {"gain": gain}


def _conv_1d(bench: Bench) -> Record:
    x, w, bias = _random(bench, (2, 24, 301), (40, 24, 5), (40,))
    wanted = functional.conv1d(_exact(x), _exact(w), _exact(bias), stride=2, padding=2)
    return _agree((convopt.conv(x, w, bias, stride=2, padding=2), wanted))


def _dilation(bench: Bench) -> Record:
    x, w = _random(bench, (2, 64, 13, 17), (64, 64, 3, 3))
    wanted = functional.conv2d(_exact(x), _exact(w), padding=(2, 3), dilation=(2, 3))
    pairs = []
    for order in torch.contiguous_format, torch.channels_last:
        image, taps = (each.contiguous(memory_format=order) for each in (x, w))
        pairs.append((convopt.conv(image, taps, padding=(2, 3), dilation=(2, 3)), wanted))
    return _agree(*pairs)


def _run_time_image(bench: Bench) -> Record:
    image, filter = (_mlir.tensor_type(s, "f16") for s in ((None, None, None, 64), (64, 3, 3, 64)))
    function = _compile(bench, _function("conv", _CHANNELS_LAST, [image, filter], image))
    pairs = []
    for extents in (1, 1, 1), (2, 7, 9), (1, 23, 12):
        x, w = _random(bench, (*extents, 64), (64, 3, 3, 64))
        pairs.append((function(x, w), _conv_channels_last(x, w)))
    return _agree(*pairs)


def _run_time_product(bench: Bench) -> Record:
    """Aligned lines take one variant, and odd ones the other."""
    matrix = _mlir.tensor_type((None, None), "f16")
    function = _compile(bench, _function("matmul", {}, [matrix] * 2, matrix))
    pairs = []
    for m, n, k in (70, 264, 200), (70, 263, 201), (3, 8, 8):
        a, b = _random(bench, (m, k), (k, n))
        pairs.append((function(a, b), _exact(a) @ _exact(b)))
    return _agree(*pairs)


def _filter_grad(config: str, channels: int, groups: int, bench: Bench) -> Record:
    x, gradient = _random(bench, *[(3, channels, 14, 12)] * 2)
    shape = (channels, channels // groups, 5, 5)
    w = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    y = functional.conv2d(_exact(x), w, padding=2, groups=groups)
    [wanted] = torch.autograd.grad(y, w, _exact(gradient))
    image, result = (_mlir.tensor_type(each, "f16") for each in (x.shape, shape))
    text = _function("conv_filter_grad", {"pads": [2] * 4, "groups": groups}, [image] * 2, result)
    return _agree((_compile(bench, text, config=config)(x, gradient), wanted))


def _halo_by_tma(bench: Bench) -> Record:
    """Its box is wider than the tensor's channels. Only Hopper has it."""
    x, w = _random(bench, (40, 30, 20, 64), (32, 3, 3, 64))
    wanted = _conv_channels_last(x, w)
    *operands, result = (_mlir.tensor_type(each.shape, "f16") for each in (x, w, wanted))
    text = _function("conv", _CHANNELS_LAST, operands, result)
    function = _compile_or_refuse(bench, text, "im2win=shared,atom=wgmma,producer=1,persistent=1")
    return _agree((function(x, w), wanted))


def _winograd(placement: str, bench: Bench) -> Record:
    """Both edges are odd, and one input is NaN."""
    x, w = _random(bench, (32, 9, 7, 64), (48, 3, 3, 64), dtype=torch.float32)
    wanted = _conv_channels_last(x, w)
    x[1, 4, 3, 5] = math.nan
    *operands, result = (_mlir.tensor_type(each.shape, "f32") for each in (x, w, wanted))
    text = _function("conv", _CHANNELS_LAST, operands, result)
    got = _compile(bench, text, config=f"winograd={placement}")(x, w)
    windows = 1, slice(3, 6), slice(2, 5)
    if not got[windows].isnan().all():
        raise CaseError("a NaN does not reach all the outputs whose window holds it")
    got[windows] = wanted[windows] = 0
    return _agree((got, wanted))


def _pinned_conv(config: str, channels: int, groups: int, bench: Bench) -> Record:
    """Channels first, with rows that are whole vectors."""
    x, w = _random(bench, (2, channels, 18, 40), (64, channels // groups, 3, 3))
    wanted = functional.conv2d(_exact(x), _exact(w), padding=1, groups=groups)
    *operands, result = (_mlir.tensor_type(each.shape, "f16") for each in (x, w, wanted))
    text = _function("conv", {"pads": [1] * 4, "groups": groups}, operands, result)
    return _agree((_compile_or_refuse(bench, text, config)(x, w), wanted))


def _dependent_launches(bench: Bench) -> Record:
    """Each kernel reads what the last one wrote, into a workspace that earlier ones still read.
    Other inputs in each call show a stale read. On a GPU the calls are those of a CUDA graph."""
    x, w = _random(bench, (256, 256), (256, 256))
    w /= 16
    source, matrix = _mlir.Function(), _mlir.tensor_type(x.shape, "f16")
    value, weight = source.argument(matrix), source.argument(matrix)
    for _ in range(4):
        value = source.op(_mlir.named_op("matmul", [value, weight], {}), matrix)
    function = _compile_or_refuse(bench, source.finish([value]), "split_k=2")
    replay, pairs = bench.capture(partial(function, x, w)), []
    for _ in range(3):
        x.copy_(torch.randn_like(x))
        pairs.append((replay().clone(), _exact(x) @ _exact(w).matrix_power(4)))
    return _agree(*pairs)


def _pinned_matmul(config: str, bench: Bench) -> Record:
    """It has 540 tiles of 64 x 48, and so several for each multiprocessor."""
    a, b = _random(bench, (1700, 128), (952, 128))
    wanted = _exact(a) @ _exact(b).T
    *operands, result = (_mlir.tensor_type(each.shape, "f16") for each in (a, b, wanted))
    text = _function("matmul", {"transpose_b": True}, operands, result)
    return _agree((_compile_or_refuse(bench, text, f"tile_m=64,tile_n=48,{config}")(a, b), wanted))


def _back_to_back(config: str, bench: Bench) -> Record:
    """With a residual between the products, and an intermediate that is kept."""
    a, b, c, residual = _random(bench, (1700, 64), (64, 200), (200, 96), (1700, 200))
    text = """!h = tensor<1700x200xf16>
    !y = tensor<1700x96xf16>
    func.func @main(%a: tensor<1700x64xf16>, %b: tensor<64x200xf16>, %c: tensor<200x96xf16>, %r: !h)
        -> (!y, !h) {
      %p = convopt.matmul %a, %b : (tensor<1700x64xf16>, tensor<64x200xf16>) -> !h
      %h = arith.addf %p, %r : !h
      %y = convopt.matmul %h, %c {convopt.back_to_back = true} : (!h, tensor<200x96xf16>) -> !y
      return %y, %h : !y, !h
    }"""
    result, hidden = _compile_or_refuse(bench, text, config)(a, b, c, residual)
    wanted = _exact(a) @ _exact(b) + _exact(residual)
    return _agree((hidden, wanted), (result, wanted @ _exact(c)))


def _merged_phases(config: str, bench: Bench) -> Record:
    x, w = _random(bench, (2, 9, 11, 64), (64, 3, 3, 32))
    image, taps = (_exact(each).movedim(3, 1) for each in (x, w))
    wanted = functional.conv_transpose2d(image, taps, stride=2, padding=1).movedim(1, 3)
    *operands, result = (_mlir.tensor_type(each.shape, "f16") for each in (x, w, wanted))
    attributes = {**_CHANNELS_LAST, "filter_layout": "ihwo", "strides": [2, 2]}
    text = _function("conv_transpose", attributes, operands, result)
    return _agree((_compile_or_refuse(bench, text, f"merge_phases=1,{config}")(x, w), wanted))


def _packed_matmul(bench: Bench) -> Record:
    a, b = _random(bench, (200, 131), (131, 77))
    wanted = _exact(a) @ _exact(b)
    *operands, result = (_mlir.tensor_type(each.shape, "f16") for each in (a, b, wanted))
    function = _compile(
        bench, _function("matmul", {}, operands, result), config="pack_a=1,pack_b=1,swap_ab=1"
    )
    return _agree((function(a, b), wanted))


# Attention.

_KEYS = 200


def _attend(q: Tensor, k: Tensor, v: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`change` is what happens to the scaled scores."""
    scores = _exact(q) @ _exact(k).mT / math.sqrt(q.shape[-1])
    return change(scores).softmax(-1) @ _exact(v)


def _attention_operands(bench: Bench, dtype: Any = torch.float16) -> list[Tensor]:
    return _random(bench, *[(2, 2, _KEYS, 64)] * 3, dtype=dtype)


def _kv_lengths(bench: Bench) -> Record:
    q, k, v = _attention_operands(bench)
    lengths = torch.tensor([37, _KEYS - 1], dtype=torch.int32)
    hidden = torch.arange(_KEYS) >= lengths[:, None, None, None]
    wanted = _attend(q, k, v, lambda scores: scores.masked_fill(hidden, -math.inf))
    for each in k, v:
        each.masked_fill_(hidden.mT.to(q.device), math.nan)
    return _agree((convopt.attention(q, k, v, kv_lengths=lengths.to(q.device)), wanted))


def _groups_of_seven(bench: Bench) -> Record:
    q, k, v = _random(bench, (1, 7, _KEYS, 64), *[(1, 1, _KEYS, 64)] * 2)
    wanted = _attend(q, k, v, lambda scores: scores)
    return _agree((convopt.attention(q, k, v, enable_gqa=True), wanted))


def _window(bench: Bench) -> Record:
    q, k, v = _attention_operands(bench)
    hidden = ~torch.ones(_KEYS, _KEYS, dtype=torch.bool).triu(-70).tril(5)
    wanted = _attend(q, k, v, lambda scores: scores.masked_fill(hidden, -math.inf))
    return _agree((convopt.attention(q, k, v, window=(70, 5)), wanted))


def _softcap(bench: Bench) -> Record:
    q, k, v = _attention_operands(bench)
    wanted = _attend(4 * q, k, v, lambda scores: 5 * torch.tanh(scores / 5))
    return _agree((convopt.attention(4 * q, k, v, softcap=5), wanted))


def _scheduled_attention(config: str, bench: Bench) -> Record:
    """Heads of 72 in groups of two, under a banded mask, and with maxima that keep rising."""
    q, k, v = _random(bench, (2, 4, 256, 72), *[(2, 2, 256, 72)] * 2)
    k *= torch.linspace(1, 8, 256, device=k.device, dtype=k.dtype)[:, None]
    shown = torch.ones(1, 1, 256, 256, dtype=torch.bool).triu(-170).tril(5)
    keys, values = (each.repeat_interleave(2, dim=1) for each in (k, v))
    wanted = _attend(q, keys, values, lambda scores: scores.masked_fill(~shown, -math.inf))
    source = _mlir.Function()
    operands = [source.argument(_mlir.tensor_type(each.shape, "f16")) for each in (q, k, v)]
    mask = source.argument(_mlir.tensor_type(shown.shape, "i1"))
    op = _mlir.named_op("attention", operands, {}, {"mask": mask})
    text = source.finish([source.op(op, operands[0].type)])
    return _agree((_compile_or_refuse(bench, text, config)(q, k, v, shown.to(q.device)), wanted))


def _large_scores(bench: Bench) -> Record:
    """Small integers times a power of two: the scores are exact, and so are the ties among them."""
    q, k, v = _attention_operands(bench, torch.bfloat16)
    pairs = []
    for factor in 2.0**15, 2.0**50:
        queries, keys = q.round() * factor, k.round() * factor
        wanted = _attend(queries, keys, v, lambda scores: scores)
        pairs.append((convopt.attention(queries, keys, v), wanted))
    return _agree(*pairs)


# Math functions.

# Each has the same name in MLIR's math dialect and in PyTorch, but for powf.
_UNARY = [
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "erfc", "exp"),
    *("exp2", "expm1", "log", "log10", "log1p", "log2", "rsqrt", "sin", "sinh", "sqrt", "tan"),
    "tanh",
]
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"atan2": torch.atan2, "powf": torch.pow}
_MATH_TOLERANCE = 1e-5


def _math_operands() -> tuple[Tensor, Tensor]:
    """Every exponent of f32 with both signs, the usual range densely, and pairs of the specials."""
    wide = torch.logspace(-149, 127.9, 512, base=2, dtype=torch.float64).float()
    x = torch.cat([wide, -wide, torch.linspace(-12, 12, 1024)])
    specials = torch.tensor([0.0, -0.0, 1, -1, 1.5, -3, math.inf, -math.inf, math.nan])
    first, second = torch.cartesian_prod(specials, specials).T
    return torch.cat([x, first]), torch.cat([x[torch.randperm(len(x))], second])


def _math(bench: Bench) -> Record:
    x, y = _math_operands()
    references = {name: getattr(torch, name)(_exact(x)) for name in _UNARY}
    references |= {name: binary(_exact(x), _exact(y)) for name, binary in _BINARY.items()}
    source, tensor = _mlir.Function(), _mlir.tensor_type(x.shape, "f32")
    arguments = [source.argument(tensor), source.argument(tensor)]
    values = [
        source.op(f"math.{name} {_mlir.names(arguments[: 1 + (name in _BINARY)])} :", tensor)
        for name in references
    ]
    function = _compile(bench, source.finish(values))

    results = function(x.to(bench.device), y.to(bench.device))
    smallest = torch.finfo(torch.float32).tiny
    for (name, exact), result in zip(references.items(), results, strict=True):
        got, wanted = result.cpu(), exact.float()
        wrong = ~torch.isclose(got, wanted, _MATH_TOLERANCE, smallest, equal_nan=True)
        if wrong.any():
            at = int(wrong.nonzero()[0])
            operands = ", ".join(f"{each[at]:.9g}" for each in (x, y)[: 1 + (name in _BINARY)])
            raise CaseError(f"{name}({operands}) is {got[at]:.9g}, not {wanted[at]:.9g}")
    return {"functions": len(references)}


# PyTorch.


def _custom_ops(bench: Bench) -> Record:
    """Traced with no graph break, and on a GPU replayed as a CUDA graph."""

    def layers(conv: Any, conv_transpose: Any, attention: Any, x: Tensor, w: Tensor) -> Tensor:
        y = conv_transpose(conv(x, w, stride=2, padding=1), w, stride=2, padding=1)
        result: Tensor = attention(y, y, x, is_causal=True)
        return result

    x, w = _random(bench, (2, 8, 17, 17), (16, 8, 3, 3), dtype=torch.float32)
    w /= 12
    ours = partial(layers, convopt.conv, convopt.conv_transpose, convopt.attention)
    theirs = functional.conv2d, functional.conv_transpose2d, functional.scaled_dot_product_attention
    traced = torch.compile(ours, backend="aot_eager", fullgraph=True)
    replay = bench.capture(partial(traced, x, w))
    x.neg_()
    return _agree((replay(), layers(*theirs, _exact(x), _exact(w))))


def _gradients(result: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    return list(torch.autograd.grad(result.square().sum(), inputs))


def _conv_backward(bench: Bench) -> Record:
    ours = _random(bench, (2, 16, 13, 13), (24, 16, 3, 3), (24,), dtype=torch.float32)
    ours = [each.requires_grad_() for each in ours]
    exact = [_exact(each).requires_grad_() for each in ours]
    got = _gradients(convopt.conv(ours[0], ours[1], ours[2], 2, 1), ours)
    wanted = _gradients(functional.conv2d(exact[0], exact[1], exact[2], 2, 1), exact)
    return _agree(*zip(got, wanted, strict=True))


def _network(bench: Bench, bias: bool = True) -> tuple[nn.Module, Tensor]:
    """A filter, which needs packing, and a matrix, which does not."""
    layers = nn.Conv2d(8, 16, 3, bias=bias), nn.Flatten(2), nn.Linear(64, 24, bias=bias)
    return nn.Sequential(*layers).to(bench.device), torch.randn(2, 8, 10, 10, device=bench.device)


def _exact_copy(network: nn.Module) -> nn.Module:
    return copy.deepcopy(network).to("cpu", torch.float64)


def _require_ours() -> None:
    if backend.fallbacks() or not backend.subgraphs():
        raise CaseError(f"not every layer is ours: {backend.fallbacks()}")


def _compiled_backward(bench: Bench) -> Record:
    # A bias's gradient would be Inductor's kernel, which on the CPU takes long to build.
    network, x = _network(bench, bias=False)
    exact = _exact_copy(network)
    got = _gradients(torch.compile(network, backend="convopt")(x), [*network.parameters()])
    _require_ours()
    return _agree(*zip(got, _gradients(exact(_exact(x)), [*exact.parameters()]), strict=True))


@torch.no_grad()
def _write_through_data(bench: Bench, use_graphs: bool, packs: bool = False) -> Record:
    """PyTorch keeps no record of such a write."""
    network, x = _network(bench)
    keywords: dict[str, Any] = {"mode": "reduce-overhead"} if use_graphs else {}
    if packs:
        # torch.compile takes a mode or options, so this spells the mode out.
        keywords = {"options": {"pack_weights": True, "triton.cudagraphs": use_graphs}}
    compiled = torch.compile(network.eval(), backend="convopt", **keywords)
    for _ in range(1 + WARM_UP_CALLS):
        compiled(x)
    _require_ours()
    pairs = []
    for parameter in network.parameters():
        parameter.data.mul_(-2)
        if packs:
            backend.repack()
        pairs.append((compiled(x).clone(), _exact_copy(network)(_exact(x))))
    return _agree(*pairs)


_TF32_PATHS = {
    "mma": "atom=mma",
    "wgmma": "atom=wgmma,producer=0",
    "wgmma_producer": "atom=wgmma,producer=1",
}
_ATTENTION_PATHS = {
    "scanned_mask": "scan_mask=1,stage_mask=0",
    "staged_mask_mma": "atom=mma,stage_mask=1,width_align=32",
    "staged_mask_tma": "producer=1,stage_mask=1,scan_mask=1,width_align=64",
    "turns_at_exponentials": "producer=1,turns=2",
}
CASES: dict[str, Callable[[Bench], Record]] = {
    **{
        f"tf32_{op}_{path}": partial(_tf32, op, config)
        for op in ("matmul", "conv")
        for path, config in _TF32_PATHS.items()
    },
    "conv_1d": _conv_1d,
    "dilation": _dilation,
    "run_time_image": _run_time_image,
    "run_time_product": _run_time_product,
    "depthwise_filter_grad": partial(_filter_grad, "im2win=shared,tile_m=40", 40, 40),
    "depthwise_filter_grad_unpadded": partial(_filter_grad, "im2win=shared,tile_m=25", 40, 40),
    "merged_filter_grad": partial(_filter_grad, "merge_groups=4", 32, 8),
    "aligned_filter_grad": partial(_filter_grad, "column_align=4", 3, 1),
    "halo_by_tma": _halo_by_tma,
    "winograd_global": partial(_winograd, "global"),
    "winograd_shared": partial(_winograd, "shared"),
    "planes": partial(_pinned_conv, "im2win=shared,planar=1,atom=mma", 32, 1),
    "planes_by_tma": partial(_pinned_conv, "im2win=shared,planar=1,producer=1", 64, 1),
    "planar_depthwise": partial(_pinned_conv, "im2win=shared,planar=1,atom=fma", 64, 64),
    "tap_blocks": partial(_pinned_conv, "planar=1,halo=0,atom=mma", 3, 1),
    "tap_blocks_by_tma": partial(_pinned_conv, "planar=1,halo=0,producer=1", 3, 1),
    "resident_filter": partial(_pinned_conv, "resident=1,halo=32,atom=mma,stages=2", 32, 1),
    "resident_filter_by_tma": partial(_pinned_conv, "resident=1,planar=1,producer=1", 64, 1),
    "merged_groups": partial(_pinned_conv, "merge_groups=4", 64, 8),
    "dependent_launches": _dependent_launches,
    "cluster_sum_mma": partial(_pinned_conv, "cluster_sum=1,split_k=3,atom=mma", 128, 1),
    "cluster_sum_producer": partial(_pinned_conv, "cluster_sum=1,split_k=8,producer=1", 128, 1),
    "ping_pong": partial(_pinned_matmul, "ping_pong=1"),
    "store_stages": partial(_pinned_matmul, "persistent=1,store_stages=2"),
    "split_tiles": partial(_pinned_matmul, "tile_k=32,split_k=3,split_tiles=12"),
    "back_to_back": partial(_back_to_back, "atom=mma"),
    "back_to_back_by_tma": partial(_back_to_back, "tile_n=64,persistent=1,prefetch=1"),
    "sliced_k": partial(_pinned_conv, "warps_k=4", 128, 1),
    "merged_phases_mma": partial(_merged_phases, "atom=mma"),
    "merged_phases_tma": partial(_merged_phases, "persistent=1"),
    "packed_matmul": _packed_matmul,
    "kv_lengths": _kv_lengths,
    "groups_of_seven": _groups_of_seven,
    "window": _window,
    "softcap": _softcap,
    **{name: partial(_scheduled_attention, config) for name, config in _ATTENTION_PATHS.items()},
    "large_scores": _large_scores,
    **{name: partial(_reducing, *case) for name, case in _REDUCING.items()},
    **{f"movement_{precision}": partial(_movement, precision) for precision in ("f32", "f16")},
    "math": _math,
    "custom_ops": _custom_ops,
    "conv_backward": _conv_backward,
    "compiled_backward": _compiled_backward,
    "write_through_data": partial(_write_through_data, use_graphs=False),
    "write_through_data_graphs": partial(_write_through_data, use_graphs=True),
    "repack_graphs": partial(_write_through_data, use_graphs=True, packs=True),
}


def check(name: str, bench: Bench) -> Record:
    torch.manual_seed(0)
    torch.compiler.reset()
    try:
        return CASES[name](bench)
    except RefusedError as refusal:
        # This GPU lacks the feature. Raising would cost the worker its process.
        return refusal.record()
