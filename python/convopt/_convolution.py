"""What the convolutions ask of their arguments, and the ops that they become.

`layout` names the axes of the caller's images, with no "n" if there is no batch. `pads` has each
spatial axis's start, then each one's end. `result_order` is the result's order in memory.
"""

from typing import NamedTuple

from ._problem import Problem, View, check_precision
from ._program import Shape


def spatial_axes(count: int) -> str:
    return "dhw"[3 - count :]


def image_orders(spatial: str) -> tuple[str, str]:
    """Channels first, and channels last."""
    return f"nc{spatial}", f"n{spatial}c"


def lies_channels_last(strides: Shape, count: int) -> bool:
    """Of an array whose last axes are channels and `count` spatial ones.

    As in PyTorch, one spatial axis has no such format, and the stride of an extent of one counts.
    """
    channel, outer, inner = strides[-count - 1], strides[-count], strides[-1]
    return count > 1 and 0 < channel <= inner <= outer and channel < outer


class Geometry(NamedTuple):
    """What a convolution shares with its gradients."""

    stride: Shape
    pads: Shape
    dilation: Shape
    groups: int
    layout: str
    filter_layout: str
    precision: str | None

    @property
    def spatial(self) -> str:
        return spatial_axes(len(self.stride))

    def check(self) -> None:
        count = len(self.stride)
        if not 1 <= count <= 3 or (len(self.dilation), len(self.pads)) != (count, 2 * count):
            raise ValueError(
                "each of 1 to 3 spatial axes needs a stride, a dilation and two pads, but these "
                f"are {self.stride}, {self.dilation} and {self.pads}"
            )
        for name, values in ("stride", self.stride), ("dilation", self.dilation):
            if min(values) < 1:
                raise ValueError(f"{name} is {values}, but must be positive")
        if self.groups < 1:
            raise ValueError(f"groups is {self.groups}, but must be positive")
        first, last = image_orders(self.spatial)
        if self.layout not in (first, last, first[1:], last[1:]):
            raise ValueError(f"layout is {self.layout!r}, but must be {first!r} or {last!r}")
        if sorted(self.filter_layout) != sorted(letters := f"oi{self.spatial}"):
            raise ValueError(
                f"filter_layout is {self.filter_layout!r}, but must be an order of {letters!r}"
            )
        check_precision(self.precision)

    def outputs(self, x: View, kernel: Shape, transposed: bool) -> dict[str, int]:
        """The result's spatial extents."""
        extents = {}
        for index, axis in enumerate(self.spatial):
            n, stride = x.extent(axis), self.stride[index]
            pads = self.pads[index] + self.pads[index + len(kernel)]
            span = self.dilation[index] * (kernel[index] - 1) + 1
            if n < 1:
                raise ValueError(f"{x} is empty along {axis!r}; only the batch may be")
            if transposed and (n - 1) * stride + span <= pads:
                raise ValueError(f"the padding crops all that {x} gives along {axis!r}; lessen it")
            if not transposed and n + pads < span:
                raise ValueError(
                    f"the filter spans {span} along {axis!r}, but {x} has only {n + pads} there "
                    "with its padding; add padding or shrink the filter"
                )
            extents[axis] = (
                (n - 1) * stride + span - pads if transposed else (n + pads - span) // stride + 1
            )
        return extents

    def image(self, view: View, *orders: str) -> View:
        """As the op takes it: in the first of `orders` that it lies in."""
        return view.seen_as(view.fitting(*orders), {axis: axis for axis in f"n{self.spatial}"})

    def attributes(self, x: View, w: View, y: View) -> dict[str, object]:
        return {
            "layout": x.axes,
            "filter_layout": w.axes,
            "result_layout": y.axes,
            "strides": self.stride,
            "pads": self.pads,
            "dilations": self.dilation,
            "groups": self.groups,
            "precision": self.precision if x.dtype == "float32" else None,
        }


class Convolution(NamedTuple):
    """`conv`, or `conv_transpose`, whose output padding is taken off the pads at the end."""

    transposed: bool
    geometry: Geometry
    result_order: str

    def _output_channels(self, x: View, w: View) -> int:
        groups, layout, filter_layout = self.geometry[3:6]
        if any(extent == 0 for extent in w.shape):
            raise ValueError(f"{w} is empty; only the batch may be")
        whole, kind = ("i", "input") if self.transposed else ("o", "output")
        if w.extent(whole) % groups != 0:
            raise ValueError(
                f"groups is {groups}, but must divide the {w.extent(whole)} {kind} channels of {w}"
            )
        taken = w.extent("i") * (1 if self.transposed else groups)
        if x.extent("c") != taken:
            raise ValueError(
                f"{x} has {x.extent('c')} channels, but {w} takes {taken} with groups={groups}; "
                f"their axes are read as {layout!r} and {filter_layout!r}"
            )
        return w.extent("o") * (groups if self.transposed else 1)

    def results(self, x: View, w: View, bias: View | None) -> list[View]:
        geometry = self.geometry
        geometry.check()
        x, w = x.named("x", geometry.layout), w.named("w", geometry.filter_layout)
        x.require_float()
        w.require_type_of(x)
        extents = {"n": x.extent("n"), "c": self._output_channels(x, w)}
        extents |= geometry.outputs(x, tuple(map(w.extent, geometry.spatial)), self.transposed)
        if bias:
            if bias.shape != (extents["c"],):
                raise ValueError(
                    f"bias has shape {bias.shape}, but {w} gives {extents['c']} channels; "
                    "pass one value for each"
                )
            bias.named("bias", "c").require_type_of(x, "float32")
        return [View.dense(x.dtype, extents, geometry.layout, self.result_order)]

    def problem(self, x: View, w: View, bias: View | None) -> Problem:
        geometry, spatial = self.geometry, self.geometry.spatial
        y = geometry.image(self.results(x, w, bias)[0], self.result_order)
        x = geometry.image(x.named("x", geometry.layout), y.axes, *image_orders(spatial))
        outer, inner = "io" if self.transposed else "oi"
        first, last = outer + inner + spatial, outer + spatial + inner
        w = w.named("w", geometry.filter_layout)
        w = w.seen_as(w.fitting(last if x.axes.endswith("c") else first, w.axes, first, last))
        biases = [bias.named("bias", "c").seen_as("c")] if bias else []
        op = "conv_transpose" if self.transposed else "conv"
        return Problem(
            op, geometry.attributes(x, w, y), [x, w, *biases], ["bias"] * len(biases), [y]
        )


class FilterGradient(NamedTuple):
    """Of the `conv` that took `x`, and whose result has the gradient `dy`."""

    geometry: Geometry
    result_order: str
    kernel: Shape
    dtype: str

    def results(self, x: View, dy: View) -> list[View]:
        geometry, groups = self.geometry, self.geometry.groups
        geometry.check()
        x, dy = x.named("x", geometry.layout), dy.named("dy", geometry.layout)
        x.require_float()
        dy.require_type_of(x)
        if len(self.kernel) != len(geometry.spatial) or min(self.kernel) < 1:
            raise ValueError(f"kernel is {self.kernel}, but needs taps along each spatial axis")
        for image in x, dy:
            if image.extent("c") % groups != 0:
                raise ValueError(f"groups is {groups}, but must divide the channels of {image}")
        extents = {"n": x.extent("n"), "c": dy.extent("c")}
        extents |= geometry.outputs(x, self.kernel, transposed=False)
        if dy.shape != (wanted := tuple(extents[axis] for axis in dy.axes)):
            raise ValueError(f"dy has shape {dy.shape}, but the convolution of {x} gives {wanted}")

        extents = {"o": dy.extent("c"), "i": x.extent("c") // groups}
        extents |= zip(geometry.spatial, self.kernel, strict=True)
        dw = View.dense(self.dtype, extents, geometry.filter_layout, self.result_order)
        dw._replace(name="the result").require_type_of(x, "float32")
        return [dw]

    def problem(self, x: View, dy: View) -> Problem:
        geometry, orders = self.geometry, image_orders(self.geometry.spatial)
        dw = self.results(x, dy)[0].seen_as(self.result_order)
        dy = geometry.image(dy.named("dy", geometry.layout), *orders)
        x = geometry.image(x.named("x", geometry.layout), dy.axes, *orders)
        return Problem("conv_filter_grad", geometry.attributes(x, dw, dy), [x, dy], [], [dw])
