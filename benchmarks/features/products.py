"""Convolutions and matmuls."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import convopt
from convopt import _mlir

from ..outcome import CaseError, Record
from ..timing import Bench
from .common import (
    Cases,
    agree,
    compile_for,
    compile_or_refuse,
    function_of,
    in_f64,
    random_tensors,
)

_TF32_TOLERANCE = 2e-3
# Operands that are truncated to TF32, and not rounded, shrink a product by 7e-4.
_GAIN_TOLERANCE = 1e-4

_CHANNELS_LAST = {"layout": "nhwc", "filter_layout": "ohwi", "pads": [1, 1, 1, 1]}


def _conv_channels_last(x: Tensor, w: Tensor) -> Tensor:
    x, w = (in_f64(each).movedim(3, 1) for each in (x, w))
    return functional.conv2d(x, w, padding=1).movedim(1, 3)


def _tf32(op: str, config: str, bench: Bench) -> Record:
    if op == "matmul":
        a, b = random_tensors(bench, (128, 128), (128, 128), dtype=torch.float32)
        attributes: _mlir.Attributes = {"transpose_b": True}
        wanted = in_f64(a) @ in_f64(b).T
    else:
        a, b = random_tensors(bench, (2, 8, 8, 32), (64, 3, 3, 32), dtype=torch.float32)
        attributes, wanted = _CHANNELS_LAST, _conv_channels_last(a, b)
    *operands, result = (_mlir.tensor_type(each.shape, "f32") for each in (a, b, wanted))
    text = function_of(op, {**attributes, "precision": "tf32"}, operands, result)
    got = compile_or_refuse(bench, text, config)(a, b)
    gain = float((in_f64(got) * wanted).sum() / wanted.square().sum())
    if not abs(gain - 1) <= _GAIN_TOLERANCE:
        raise CaseError(
            f"TF32 has a gain of {gain:.5f}, so its operands are not rounded to nearest"
        )
    return agree((got, wanted), tolerance=_TF32_TOLERANCE) | {"gain": gain}


def _conv_1d(bench: Bench) -> Record:
    x, w, bias = random_tensors(bench, (2, 24, 301), (40, 24, 5), (40,))
    wanted = functional.conv1d(in_f64(x), in_f64(w), in_f64(bias), stride=2, padding=2)
    return agree((convopt.conv(x, w, bias, stride=2, padding=2), wanted))


def _dilation(bench: Bench) -> Record:
    x, w = random_tensors(bench, (2, 64, 13, 17), (64, 64, 3, 3))
    wanted = functional.conv2d(in_f64(x), in_f64(w), padding=(2, 3), dilation=(2, 3))
    pairs = []
    for order in torch.contiguous_format, torch.channels_last:
        image, taps = (each.contiguous(memory_format=order) for each in (x, w))
        pairs.append((convopt.conv(image, taps, padding=(2, 3), dilation=(2, 3)), wanted))
    return agree(*pairs)


def _run_time_image(bench: Bench) -> Record:
    image, filter = (_mlir.tensor_type(s, "f16") for s in ((None, None, None, 64), (64, 3, 3, 64)))
    function = compile_for(bench, function_of("conv", _CHANNELS_LAST, [image, filter], image))
    pairs = []
    for extents in (1, 1, 1), (2, 7, 9), (1, 23, 12):
        x, w = random_tensors(bench, (*extents, 64), (64, 3, 3, 64))
        pairs.append((function(x, w), _conv_channels_last(x, w)))
    return agree(*pairs)


def _run_time_product(bench: Bench) -> Record:
    """Aligned lines take one variant, and odd ones the other."""
    matrix = _mlir.tensor_type((None, None), "f16")
    function = compile_for(bench, function_of("matmul", {}, [matrix] * 2, matrix))
    pairs = []
    for m, n, k in (70, 264, 200), (70, 263, 201), (3, 8, 8):
        a, b = random_tensors(bench, (m, k), (k, n))
        pairs.append((function(a, b), in_f64(a) @ in_f64(b)))
    return agree(*pairs)


def _filter_grad(config: str, channels: int, groups: int, bench: Bench) -> Record:
    x, gradient = random_tensors(bench, *[(3, channels, 14, 12)] * 2)
    shape = (channels, channels // groups, 5, 5)
    w = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    y = functional.conv2d(in_f64(x), w, padding=2, groups=groups)
    [wanted] = torch.autograd.grad(y, w, in_f64(gradient))
    image, result = (_mlir.tensor_type(each, "f16") for each in (x.shape, shape))
    text = function_of("conv_filter_grad", {"pads": [2] * 4, "groups": groups}, [image] * 2, result)
    return agree((compile_for(bench, text, config=config)(x, gradient), wanted))


def _halo_by_tma(bench: Bench) -> Record:
    """Its box is wider than the tensor's channels. Only Hopper has it."""
    x, w = random_tensors(bench, (40, 30, 20, 64), (32, 3, 3, 64))
    wanted = _conv_channels_last(x, w)
    *operands, result = (_mlir.tensor_type(each.shape, "f16") for each in (x, w, wanted))
    text = function_of("conv", _CHANNELS_LAST, operands, result)
    function = compile_or_refuse(bench, text, "im2win=shared,atom=wgmma,producer=1,persistent=1")
    return agree((function(x, w), wanted))


def _winograd(placement: str, bench: Bench) -> Record:
    """Both edges are odd, and one input is NaN."""
    x, w = random_tensors(bench, (32, 9, 7, 64), (48, 3, 3, 64), dtype=torch.float32)
    wanted = _conv_channels_last(x, w)
    x[1, 4, 3, 5] = math.nan
    *operands, result = (_mlir.tensor_type(each.shape, "f32") for each in (x, w, wanted))
    text = function_of("conv", _CHANNELS_LAST, operands, result)
    got = compile_for(bench, text, config=f"winograd={placement}")(x, w)
    windows = 1, slice(3, 6), slice(2, 5)
    if not got[windows].isnan().all():
        raise CaseError("a NaN does not reach all the outputs whose window holds it")
    got[windows] = wanted[windows] = 0
    return agree((got, wanted))


def _pinned_conv(config: str, channels: int, groups: int, bench: Bench) -> Record:
    """Channels first, with rows that are whole vectors."""
    x, w = random_tensors(bench, (2, channels, 18, 40), (64, channels // groups, 3, 3))
    wanted = functional.conv2d(in_f64(x), in_f64(w), padding=1, groups=groups)
    *operands, result = (_mlir.tensor_type(each.shape, "f16") for each in (x, w, wanted))
    text = function_of("conv", {"pads": [1] * 4, "groups": groups}, operands, result)
    return agree((compile_or_refuse(bench, text, config)(x, w), wanted))


def _dependent_launches(bench: Bench) -> Record:
    """Each kernel reads what the last one wrote, into a workspace that earlier ones still read.
    Other inputs in each call show a stale read. On a GPU the calls are those of a CUDA graph."""
    x, w = random_tensors(bench, (256, 256), (256, 256))
    w /= 16
    source, matrix = _mlir.Function(), _mlir.tensor_type(x.shape, "f16")
    value, weight = source.argument(matrix), source.argument(matrix)
    for _ in range(4):
        value = source.op(_mlir.named_op("matmul", [value, weight], {}), matrix)
    function = compile_or_refuse(bench, source.finish([value]), "split_k=2")
    replay, pairs = bench.capture(partial(function, x, w)), []
    for _ in range(3):
        x.copy_(torch.randn_like(x))
        pairs.append((replay().clone(), in_f64(x) @ in_f64(w).matrix_power(4)))
    return agree(*pairs)


def _pinned_matmul(config: str, bench: Bench) -> Record:
    """It has 540 tiles of 64 x 48, and so several for each multiprocessor."""
    a, b = random_tensors(bench, (1700, 128), (952, 128))
    wanted = in_f64(a) @ in_f64(b).T
    *operands, result = (_mlir.tensor_type(each.shape, "f16") for each in (a, b, wanted))
    text = function_of("matmul", {"transpose_b": True}, operands, result)
    return agree((compile_or_refuse(bench, text, f"tile_m=64,tile_n=48,{config}")(a, b), wanted))


def _back_to_back(config: str, bench: Bench) -> Record:
    """With a residual between the products, and an intermediate that is kept."""
    a, b, c, residual = random_tensors(bench, (1700, 64), (64, 200), (200, 96), (1700, 200))
    text = """!h = tensor<1700x200xf16>
    !y = tensor<1700x96xf16>
    func.func @main(%a: tensor<1700x64xf16>, %b: tensor<64x200xf16>, %c: tensor<200x96xf16>, %r: !h)
        -> (!y, !h) {
      %p = convopt.matmul %a, %b : (tensor<1700x64xf16>, tensor<64x200xf16>) -> !h
      %h = arith.addf %p, %r : !h
      %y = convopt.matmul %h, %c {convopt.back_to_back = true} : (!h, tensor<200x96xf16>) -> !y
      return %y, %h : !y, !h
    }"""
    result, hidden = compile_or_refuse(bench, text, config)(a, b, c, residual)
    wanted = in_f64(a) @ in_f64(b) + in_f64(residual)
    return agree((hidden, wanted), (result, wanted @ in_f64(c)))


def _merged_phases(config: str, bench: Bench) -> Record:
    x, w = random_tensors(bench, (2, 9, 11, 64), (64, 3, 3, 32))
    image, taps = (in_f64(each).movedim(3, 1) for each in (x, w))
    wanted = functional.conv_transpose2d(image, taps, stride=2, padding=1).movedim(1, 3)
    *operands, result = (_mlir.tensor_type(each.shape, "f16") for each in (x, w, wanted))
    attributes = {**_CHANNELS_LAST, "filter_layout": "ihwo", "strides": [2, 2]}
    text = function_of("conv_transpose", attributes, operands, result)
    return agree((compile_or_refuse(bench, text, f"merge_phases=1,{config}")(x, w), wanted))


def _packed_matmul(bench: Bench) -> Record:
    a, b = random_tensors(bench, (200, 131), (131, 77))
    wanted = in_f64(a) @ in_f64(b)
    *operands, result = (_mlir.tensor_type(each.shape, "f16") for each in (a, b, wanted))
    function = compile_for(
        bench, function_of("matmul", {}, operands, result), config="pack_a=1,pack_b=1,swap_ab=1"
    )
    return agree((function(a, b), wanted))


_TF32_PATHS = {
    "mma": "atom=mma",
    "wgmma": "atom=wgmma,producer=0",
    "wgmma_producer": "atom=wgmma,producer=1",
}


CASES: Cases = {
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
}
