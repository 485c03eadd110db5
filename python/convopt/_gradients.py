"""The gradients of the ops in `ops`.

A convolution relates an input x, a filter w and an output y. Each of the three ops gives one of
them from the other two, so its gradients are the other two ops, to any order.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._convolution import Geometry, image_orders, lies_channels_last
from ._routes import Recorder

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


def _refuse(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    raise NotImplementedError(
        "convopt.attention has no gradient; train with "
        "torch.nn.functional.scaled_dot_product_attention, or detach its arguments"
    )


def _remember_attention(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.shapes = [getattr(each, "shape", None) for each in inputs]


def _of_attention(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    refusals = [lambda shape=shape: _ops._attention_grad(gradient, shape) for shape in ctx.shapes]
    return _needed(ctx, *refusals)


# For each op, its backward pass, and what that needs kept.
_RULES = {
    "conv": (_of_conv, _remember_convolution),
    "conv_transpose": (_of_conv_transpose, _remember_convolution),
    "conv_filter_grad": (_of_conv_filter_grad, _remember_filter_gradient),
    "attention": (_of_attention, _remember_attention),
    "attention_with_lse": (_of_attention, _remember_attention),
}


class ConvOpt(torch.autograd.Function):
    """Takes an op's tensors, then a tuple of its name, its options and its finished result."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        *tensors, (name, options, result) = inputs
        ctx.rule, remember = _RULES[name]
        remember(ctx, (*tensors, *options), result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return ctx.rule(ctx, *gradients)


def recorder(name: str, options: Sequence[Any], first: Sequence[Tensor | None]) -> Recorder | None:
    """For calls that skip the dispatcher. Those like the `first` may need no gradient."""
    if not torch.is_grad_enabled() or not any(t is not None and t.requires_grad for t in first):
        return None
    apply: Any = ConvOpt.apply
    return lambda result, *tensors: (
        result if torch.is_inference_mode_enabled() else apply(*tensors, (name, options, result))
    )


def register(library: Any) -> None:
    # torch.compile traces a backward that may never run, so only running this op is an error.
    library.define("_attention_grad(Tensor gradient, SymInt[] shape) -> Tensor")
    library.impl("_attention_grad", _refuse, "CompositeExplicitAutograd")
    torch.library.register_fake("convopt::_attention_grad", Tensor.new_empty, lib=library)
    for name, (backward, remember) in _RULES.items():
        torch.library.register_autograd(
            f"convopt::{name}", backward, setup_context=remember, lib=library
        )
