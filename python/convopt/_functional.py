"""`conv` and `conv_transpose`, with the arguments of torch.nn.functional.

These only spell out what the caller left short. torch.compile traces through them, so they keep
to plain Python, and leave the arrays' checks to the operations.

Each first tries a shortcut, so its `options` must hold every option that has an effect. What they
decide from an array must follow from what a route guards: see `TensorFacts` in lib/CAPI/Route.h.
"""

import numbers
from collections.abc import Sequence
from typing import Any, Literal

from ._arrays import Array, adopt, shortcut
from ._convolution import Convolution, Geometry, image_orders, lies_channels_last, spatial_axes
from ._problem import check_precision
from ._program import Shape

PerAxis = int | Sequence[int]
Precision = Literal["f32", "tf32"] | None

_INTEGERS = (int, numbers.Integral)


def per_axis(name: str, value: Any, count: int, owner: str = "the filter") -> Shape:
    if isinstance(value, _INTEGERS):
        return (int(value),) * count
    if not isinstance(value, (tuple, list)) or not all(isinstance(n, _INTEGERS) for n in value):
        raise TypeError(f"{name} is {value!r}, but must be an int or a tuple of ints")
    if len(value) not in (1, count):
        raise ValueError(f"{name} is {value!r}, but {owner} has {count} spatial axes")
    return tuple(int(n) for n in value) * (count // len(value))


def _padding(value: Any, count: int) -> Shape:
    padding = per_axis("padding", value, count)
    if min(padding) < 0:
        raise ValueError(f"padding is {value!r}, but must not be negative; slice x instead")
    return padding


def _spatial_count(x: Any, w: Any) -> int:
    if not 3 <= w.ndim <= 5:
        raise ValueError(
            f"w has shape {tuple(w.shape)}, but must have two axes of channels and 1 to 3 of taps"
        )
    if x.ndim not in (w.ndim, w.ndim - 1):
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but w of shape {tuple(w.shape)} needs it to have "
            f"{w.ndim} axes, or {w.ndim - 1} with no batch"
        )
    return int(w.ndim) - 2


def _groups(value: Any) -> int:
    if not isinstance(value, _INTEGERS):
        raise TypeError(f"groups is {value!r}, but must be an int")
    return int(value)


def _layouts(
    kind: Any, x: Any, w: Any, layout: str | None, filter_layout: str | None, channels: str
) -> tuple[str, str, str]:
    """The axes of x and of w, and the result's order in memory, which is PyTorch's choice."""
    spatial = spatial_axes(w.ndim - 2)
    first, last = image_orders(spatial)
    if layout not in (None, first, last):
        raise ValueError(f"layout is {layout!r}, but must be {first!r} or {last!r}")
    usual = channels + spatial
    if filter_layout is not None and sorted(str(filter_layout)) != sorted(usual):
        raise ValueError(f"filter_layout is {filter_layout!r}, but must be an order of {usual!r}")
    is_last = (
        layout == last
        or lies_channels_last(kind.strides(x), len(spatial))
        or (filter_layout in (None, usual) and lies_channels_last(kind.strides(w), len(spatial)))
    )
    return (layout or first)[-x.ndim :], filter_layout or usual, last if is_last else first


def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | Literal["same", "valid"] = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str | None = None,
    filter_layout: str | None = None,
    precision: Precision = None,
) -> Array:
    """As `conv1d`, `conv2d` or `conv3d` of torch.nn.functional, by the rank of `w`.

    Args:
        layout: The axes of `x` and of the result, such as "nhwc". By default channels first.
        filter_layout: Those of `w`, in any order, such as "hwio". By default "oi...".
        precision: "tf32" lets float32 operands be rounded for the tensor cores. By default CUDA
            tensors follow PyTorch's setting for cuDNN, and other arrays get "f32".
    """
    options = stride, padding, dilation, groups, layout, filter_layout, precision
    key, result = shortcut("conv", options, (x, w, bias))
    if result is not None:
        return result

    check_precision(precision)
    kind, (image, filter_, biases), give = adopt({"x": x, "w": w}, {"bias": bias})
    count = _spatial_count(image, filter_)
    strides, dilations = per_axis("stride", stride, count), per_axis("dilation", dilation, count)
    axes, filter_axes, order = _layouts(kind, image, filter_, layout, filter_layout, "oi")
    if not isinstance(padding, str):
        pads = _padding(padding, count) * 2
    elif padding == "valid":
        pads = (0, 0) * count
    elif padding == "same" and max(strides) == 1:
        taps = [filter_.shape[filter_axes.index(axis)] for axis in spatial_axes(count)]
        totals = [step * (n - 1) for step, n in zip(dilations, taps, strict=True)]
        pads = (*[total // 2 for total in totals], *[total - total // 2 for total in totals])
    else:
        raise ValueError(
            f"padding is {padding!r}, but must be numbers, 'valid', or with a stride of 1 'same'"
        )
    geometry = Geometry(strides, pads, dilations, _groups(groups), axes, filter_axes, precision)
    return give(kind.apply(Convolution(False, geometry, order), image, filter_, biases, key=key))


def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    layout: str | None = None,
    filter_layout: str | None = None,
    precision: Precision = None,
) -> Array:
    """As `conv_transpose1d`, `2d` or `3d` of torch.nn.functional, by the rank of `w`.

    The keywords are those of `conv`, but `filter_layout` is "io..." by default.
    """
    options = stride, padding, output_padding, groups, dilation, layout, filter_layout, precision
    key, result = shortcut("conv_transpose", options, (x, w, bias))
    if result is not None:
        return result

    check_precision(precision)
    kind, (image, filter_, biases), give = adopt({"x": x, "w": w}, {"bias": bias})
    count = _spatial_count(image, filter_)
    strides, dilations = per_axis("stride", stride, count), per_axis("dilation", dilation, count)
    axes, filter_axes, order = _layouts(kind, image, filter_, layout, filter_layout, "io")
    starts, extras = _padding(padding, count), per_axis("output_padding", output_padding, count)
    if not all(0 <= extras[i] < max(strides[i], dilations[i], 1) for i in range(count)):
        raise ValueError(
            f"output_padding is {output_padding!r}, but must be at least 0, and less than the "
            f"stride {strides} or the dilation {dilations}"
        )
    pads = (*starts, *[start - extra for start, extra in zip(starts, extras, strict=True)])
    geometry = Geometry(strides, pads, dilations, _groups(groups), axes, filter_axes, precision)
    return give(kind.apply(Convolution(True, geometry, order), image, filter_, biases, key=key))
