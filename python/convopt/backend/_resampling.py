"""Keeps each resize and each pad by reflection or replication one op.

Tracing would take them apart into arithmetic on indices, in which no convolution could find the
upsampling that it takes over. Each op here is PyTorch's own under another name, so it is still
right if the compiler refuses it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from ._nodes import FLOATS, objection_to
from ._tracing import define_op, traced_as

aten = torch.ops.aten


def _define(schema: str, kernel: Callable[..., Tensor], shape: Callable[..., list[int]]) -> Any:
    def fake(x: Tensor, *arguments: Any) -> Tensor:
        layout = suggest_memory_format(x)
        return torch.empty(
            shape(x, *arguments), dtype=x.dtype, device=x.device, memory_format=layout
        )

    def real(*arguments: Any) -> Tensor:
        return fake(*arguments).copy_(kernel(*arguments))

    return define_op(f"{schema} -> Tensor", real, fake)


def _resize(
    x: Tensor, size: list[int], scales: list[float] | None, mode: str, corners: bool
) -> Any:
    aligns = corners if mode.endswith("linear") else None
    return functional.interpolate(x, None if scales else size, scales, mode, aligns)


def _padded_shape(x: Tensor, pads: list[int], _: str) -> list[int]:
    shape = list(x.shape)
    for index, pad in enumerate(pads):
        shape[-1 - index // 2] += pad
    return shape


RESIZE = _define(
    "resize(Tensor x, SymInt[] size, float[]? scales, str mode, bool corners)",
    _resize,
    lambda x, size, *_: [*x.shape[:2], *size],
)
PAD = _define("pad(Tensor x, SymInt[] pads, str mode)", functional.pad, _padded_shape)

_MODES = {
    **{getattr(aten, f"upsample_nearest{n}d").vec: "nearest" for n in (1, 2, 3)},
    **{getattr(aten, f"_upsample_nearest_exact{n}d").vec: "nearest-exact" for n in (1, 2, 3)},
    aten.upsample_linear1d.vec: "linear",
    aten.upsample_bilinear2d.vec: "bilinear",
    aten.upsample_trilinear3d.vec: "trilinear",
}


def fraction_of(scale: float) -> Fraction:
    return Fraction(scale).limit_denominator(1 << 16)


def _rounds_as_exactly(mode: str, before: Any, after: Any, scale: float | None) -> bool:
    """PyTorch's positions are floats, which at a tie may pick another element than ours."""
    if mode.endswith("linear") or not (isinstance(before, int) and isinstance(after, int)):
        return True
    step = 1 / fraction_of(scale) if scale else Fraction(before, after)
    halves = 2 * np.arange(after) + (mode == "nearest-exact")
    theirs = (np.float32(halves / 2) * np.float32(step)).astype(int)
    return np.array_equal(theirs, halves * step.numerator // (2 * step.denominator))


def _trace_resize(general: Callable[..., Any], mode: str, x: Tensor, *arguments: Any) -> Any:
    size, *corners, scales = arguments
    if x.dtype in FLOATS and not objection_to(x) and not x.requires_grad:
        size = upsample_compute_output_size(x.shape, size, scales)  # type: ignore[no-untyped-call]
        axes = zip(x.shape[2:], size, scales or [None] * len(size), strict=True)
        if all(_rounds_as_exactly(mode, *axis) for axis in axes):
            return RESIZE(x, size, scales, mode, any(corners))
    return general(x, *arguments)


@contextmanager
def resizes_kept_whole(is_inference: bool) -> Iterator[None]:
    with ExitStack() as stack:
        for op, mode in _MODES.items() if is_inference else ():
            kernel = partial(_trace_resize, op.py_kernels[DispatchKey.Autograd], mode)
            keys = DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd
            stack.enter_context(traced_as(op, kernel, keys))
        yield


def _trace_pad(general: Callable[..., Any], mode: str, x: Tensor, pads: Sequence[Any]) -> Any:
    is_taken = not objection_to(x) and all(isinstance(pad, int) and pad >= 0 for pad in pads)
    return PAD(x, pads, mode) if is_taken else general(x, pads)


def pads_kept_whole(table: dict[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """Decompositions to put in the place of those in `table`."""
    modes = {
        getattr(aten, f"{name}_pad{count}d").default: mode
        for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
        for count in (1, 2, 3)
    }
    return {op: partial(_trace_pad, table[op], mode) for op, mode in modes.items()}
