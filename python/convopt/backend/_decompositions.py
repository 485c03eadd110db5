"""The forms in which AOTAutograd is to leave layers, and the work around them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._inductor.decomposition import select_decomp_table

from ._nodes import FLOATS, hint, objection_to
from ._resampling import pads_kept_whole
from ._whole import norms_kept_whole

aten = torch.ops.aten


def _inference_batch_norm(x: Tensor, *arguments: Any, packs_once: bool) -> Any:
    """Leaves the root to work on parameters alone, and so too the shift if that is done once.

    Done in each call, the shift would wait for the scale, and so take a second launch.
    """
    general = select_decomp_table()[aten._native_batch_norm_legit_no_training.default]
    y, *statistics = general(x, *arguments)
    if x.dtype in FLOATS:
        weight, bias, mean, variance, _, eps = arguments
        scale = torch.rsqrt(variance.float() + eps)
        scale = scale if weight is None else scale * weight
        channels = (-1, *[1] * (x.dim() - 2))
        if packs_once:
            y, bias = x.float(), -mean * scale if bias is None else bias - mean * scale
        else:
            y = x.float() - mean.view(channels)
        y = y * scale.view(channels)
        y = (y if bias is None else y + bias.view(channels)).to(x.dtype)
    return y, *statistics


def _sum_of_product(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """Leaves an addmm only where it is a linear layer. Other sums become epilogues."""
    if objection_to(b) or objection_to(bias):
        return NotImplemented
    is_bias = (a.dim(), bias.dim()) == (2, 1) and hint(bias.shape[0]) == hint(b.shape[1])
    if is_bias and beta == alpha == 1:
        return NotImplemented
    # As in BLAS, a term whose factor is 0 is not read, so its NaNs do not come through.
    if alpha == 0:
        product = b.new_zeros((*a.shape[:-1], b.shape[-1]))
    else:
        product = a @ b if alpha == 1 else a @ b * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


def _convolution_backward(gradient: Tensor, *arguments: Any) -> Any:
    """Takes the bias's gradient out: it is a plain sum."""
    *arguments_but_mask, (by_input, by_filter, by_bias) = arguments
    if not by_bias:
        return NotImplemented
    others = aten.convolution_backward(gradient, *arguments_but_mask, [by_input, by_filter, False])
    return *others[:2], gradient.sum([0, *range(2, gradient.dim())])


def decompositions(packs_once: bool, is_inference: bool) -> dict[Any, Callable[..., Any]]:
    table = dict(select_decomp_table())
    # Inductor's own turn some products into reductions.
    del table[aten.mm.default], table[aten.bmm.default]
    if is_inference:
        table |= norms_kept_whole(table) | pads_kept_whole(table)
    return table | {
        aten._native_batch_norm_legit_no_training.default: partial(
            _inference_batch_norm, packs_once=packs_once
        ),
        aten.addmm.default: _sum_of_product,
        aten.baddbmm.default: _sum_of_product,
        aten.convolution_backward.default: _convolution_backward,
    }
