"""The gradients of the ops in `ops`.

A convolution relates an input x, a filter w and an output y. Each of the three ops gives one of
them from the other two, so its gradients are the other two ops, to any order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _attention_gradients
from ._attention import OPS
from ._convolution import Geometry, image_orders, lies_channels_last

_ops = torch.ops.convopt
_OTHER_CHANNELS = str.maketrans("oi", "io")
_OPTIONS = len(Geometry._fields)


def _reversed(geometry: Geometry) -> Geometry:
    """A transposed convolution's inputs are the plain one's outputs."""
    return geometry._replace(filter_layout=geometry.filter_layout.translate(_OTHER_CHANNELS))


def _extents(tensor: Tensor, axes: str, geometry: Geometry) -> list[int]:
    return [tensor.shape[axes.index(axis)] for axis in geometry.spatial]


def _order_like(image: Tensor, geometry: Geometry) -> str:
    first, last = image_orders(geometry.spatial)
    count = len(geometry.spatial)
    is_last = geometry.layout.endswith("c") or lies_channels_last(image.stride(), count)
    return last if is_last else first


def _output(x: Tensor, w: Tensor, geometry: Geometry, like: Tensor) -> Any:
    return _ops.conv(x, w, None, *geometry, _order_like(like, geometry))


def _input(y: Tensor, w: Tensor, geometry: Geometry, like: Tensor) -> Any:
    # The pixels that no window reached have a gradient too, so the end is cropped by less.
    count = len(geometry.spatial)
    inputs, outputs = (_extents(image, geometry.layout, geometry) for image in (like, y))
    taps, starts = _extents(w, geometry.filter_layout, geometry), geometry.pads[:count]
    axes = zip(inputs, outputs, taps, geometry.stride, geometry.dilation, starts, strict=True)
    ends = [(p - 1) * u + (r - 1) * d + 1 - start - n for n, p, r, u, d, start in axes]
    exact = _reversed(geometry)._replace(pads=(*starts, *ends))
    return _ops.conv_transpose(y, w, None, *exact, _order_like(like, geometry))


def _filter(x: Tensor, y: Tensor, geometry: Geometry, like: Tensor) -> Any:
    order, spatial = geometry.filter_layout, geometry.spatial
    if order.endswith(spatial) and lies_channels_last(like.stride(), len(spatial)):
        order = order[0] + spatial + order[1]
    kernel = _extents(like, geometry.filter_layout, geometry)
    return _ops.conv_filter_grad(x, y, *geometry, order, kernel, like.dtype)


def _bias(y: Tensor, geometry: Geometry, dtype: torch.dtype) -> Any:
    """A bias is the filter, of one tap, of a channel that is 1 everywhere."""
    shape = [1 if axis == "c" else n for axis, n in zip(geometry.layout, y.shape, strict=True)]
    ones, order = (1,) * len(geometry.spatial), f"oi{geometry.spatial}"
    pointwise = Geometry(ones, (0, 0) * len(ones), ones, 1, geometry.layout, order, "f32")
    x = y.new_ones(()).expand(shape)
    return _ops.conv_filter_grad(x, y, *pointwise, order, ones, dtype).flatten()


def _remember_convolution(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    x, w, bias, *options, _ = inputs
    ctx.save_for_backward(x, w)
    ctx.geometry, ctx.bias_type = Geometry(*options), None if bias is None else bias.dtype


def _remember_filter_gradient(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.geometry = Geometry(*inputs[2 : 2 + _OPTIONS])


def _needed(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
    """Computes those of the first arguments that need one. The other arguments have none."""
    return tuple(
        gradients[index]() if needed else None for index, needed in enumerate(ctx.needs_input_grad)
    )


def _of_conv(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    (x, w), geometry = ctx.saved_tensors, ctx.geometry
    return _needed(
        ctx,
        lambda: _input(dy, w, geometry, like=x),
        lambda: _filter(x, dy, geometry, like=w),
        lambda: _bias(dy, geometry, ctx.bias_type),
    )


def _of_conv_transpose(ctx: Any, dx: Tensor) -> tuple[Tensor | None, ...]:
    (y, w), geometry = ctx.saved_tensors, _reversed(ctx.geometry)
    return _needed(
        ctx,
        lambda: _output(dx, w, geometry, like=y),
        lambda: _filter(dx, y, geometry, like=w),
        lambda: _bias(dx, geometry, ctx.bias_type),
    )


def _of_conv_filter_grad(ctx: Any, dw: Tensor) -> tuple[Tensor | None, ...]:
    (x, y), geometry = ctx.saved_tensors, ctx.geometry
    return _needed(
        ctx,
        lambda: _input(y, dw.to(y.dtype), geometry, like=x),
        lambda: _output(x, dw.to(x.dtype), geometry, like=y),
    )


# For each op, its backward pass, and what that needs kept.
_RULES: dict[str, tuple[Callable[..., Any], Callable[..., None]]] = {
    "conv": (_of_conv, _remember_convolution),
    "conv_transpose": (_of_conv_transpose, _remember_convolution),
    "conv_filter_grad": (_of_conv_filter_grad, _remember_filter_gradient),
    **dict.fromkeys(OPS, (_attention_gradients.backward, _attention_gradients.remember)),
    "attention_grad": (_attention_gradients.refuse_second, lambda *_, **__: None),
    "attention_grad_key_value": (_attention_gradients.refuse_second, lambda *_, **__: None),
}


class ConvOpt(torch.autograd.Function):
    """Takes an op's arguments, and then a tuple of its name and its finished result."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        *arguments, (name, result) = inputs
        ctx.rule, remember = _RULES[name]
        remember(ctx, arguments, result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return ctx.rule(ctx, *gradients)


def record(name: str, arguments: Sequence[Any], result: Any) -> Any:
    """Tells autograd of a call that has skipped the dispatcher."""
    apply: Any = ConvOpt.apply
    return result if torch.is_inference_mode_enabled() else apply(*arguments, (name, result))


def register(library: Any) -> None:
    _attention_gradients.register(library)
    for name, (backward, remember) in _RULES.items():
        torch.library.register_autograd(
            f"convopt::{name}", backward, setup_context=remember, lib=library
        )
