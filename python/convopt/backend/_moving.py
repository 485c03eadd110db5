"""The nodes that lie between layers: concatenation, padding, resizing, gathers, and elementwise
work that is no epilogue. In inference they are ours where that keeps a model in one call."""

from collections.abc import Callable, Sequence

import sympy
import torch
from torch import Tensor
from torch.fx import Node

from .. import _mlir
from ._builder import TYPES, Builder, Value, as_it_lies
from ._elementwise import Elementwise, elementwise_of, literal
from ._layers import Layer
from ._nodes import (
    INTEGERS,
    Order,
    Shape,
    UnsupportedError,
    arguments_of,
    example,
    row_major,
    shape_of,
)
from ._resampling import PAD, RESIZE, fraction_of
from ._tracing import define_op

aten, prims = torch.ops.aten, torch.ops.prims

_ONE = sympy.Integer(1)


def _room_for_both(wide: Tensor, narrow: Tensor, _: list[int]) -> Tensor:
    return wide.new_empty((wide.shape[0], wide.shape[1] + narrow.shape[1], *wide.shape[2:]))


def _beside(wide: Tensor, narrow: Tensor, steps: list[int]) -> Tensor:
    both, channels = _room_for_both(wide, narrow, steps).zero_(), wide.shape[1]
    both[:, :channels] = wide
    both[:, channels:, *(slice(None, None, step) for step in steps)] = narrow
    return both


# Joins two images' channels. The second has a pixel for each step along each axis of the first.
BESIDE = define_op(
    "beside(Tensor wide, Tensor narrow, int[] steps) -> Tensor", _beside, _room_for_both
)


class Link(Layer):
    """It stores its result as its operands are stored, and so the partition says how."""

    takes_integers = True
    follows_image = False

    def __init__(self, node: Node, operands: Sequence[Node]) -> None:
        super().__init__(node, operands, tf32=False)
        if any(example(operand).device != example(node).device for operand in operands):
            raise UnsupportedError("its tensors are on several devices")

    @property
    def gives_image(self) -> bool:
        return self.follows_image

    @property
    def is_optional(self) -> bool:
        """Whether Inductor can fuse it with work of its own."""
        return self.node.target not in {PAD, RESIZE, BESIDE}

    def _shape_in(self, order: Order) -> Shape:
        return tuple(shape_of(self.node)[axis] for axis in order)


class Standalone(Link):
    kind = "elementwise"

    def __init__(self, work: Elementwise) -> None:
        super().__init__(work.node, work.operands)
        self._work = work

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        return self._work.write(builder, values, order)


class Filled(Link):
    """`full` or `arange`."""

    kind = "elementwise"

    def __init__(self, node: Node) -> None:
        super().__init__(node, [])
        given = arguments_of(node)
        self._start = given["start" if "start" in given else "fill_value"]
        self._step = given.get("step")
        if isinstance(self._start, Node) or isinstance(self._step, Node):
            raise UnsupportedError("its values vary at run time")

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        shape = shape_of(self.node)

        def filled(number: float) -> Value:
            text = f"arith.constant dense<{literal(number, self.dtype)}> :"
            return builder.broadcast(as_it_lies(builder.op(text, (), self.dtype)), shape)

        if self._step is None:
            return filled(self._start)
        longest = builder.op("convopt.iota :", (sympy.Integer(2**31 - 2**16),), torch.int32)
        result = builder.slice(as_it_lies(longest), 0, sympy.Integer(0), shape[0], _ONE).tensor
        if self.dtype != torch.int32:
            result = builder.op(f"arith.extsi {result} to", shape, self.dtype)
        for op, number, idle in (("muli", self._step, 1), ("addi", self._start, 0)):
            if number != idle:
                other = builder.arrange(filled(number))
                result = builder.op(f"arith.{op} {result.name}, {other.name} :", shape, self.dtype)
        return as_it_lies(result)


class Concatenation(Link):
    kind = "concat"

    def __init__(self, node: Node) -> None:
        parts, axis = arguments_of(node).values()
        super().__init__(node, parts)
        if any(example(part).dtype != self.dtype for part in parts):
            raise UnsupportedError("its parts are of several types")
        self._axis = axis % example(node).dim()

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        parts = [builder.arrange(value, order) for value in values]
        attributes = {"axis": order.index(self._axis)}
        return Value(self._op(builder, parts, {}, attributes, self._shape_in(order)), order)


class Beside(Link):
    kind = "concat"

    def __init__(self, node: Node) -> None:
        *parts, steps = arguments_of(node).values()
        super().__init__(node, parts)
        self._steps = [1, 1, *steps]

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        parts = [builder.arrange(value, order) for value in values]
        steps = _mlir.Verbatim(f"array<i64: {', '.join(str(self._steps[axis]) for axis in order)}>")
        attributes = {"axis": order.index(1), "steps": steps if max(self._steps) > 1 else None}
        return Value(self._op(builder, parts, {}, attributes, self._shape_in(order)), order)


class Padding(Link):
    kind = "pad"

    def __init__(self, node: Node) -> None:
        x, pads, last = arguments_of(node).values()
        super().__init__(node, [x])
        self._mode: str = last if node.target is PAD else "constant"
        self._value: float = 0 if node.target is PAD else last
        if any(isinstance(each, Node) for each in (*pads, last)):
            raise UnsupportedError("its pads or its value vary at run time")
        # From the last axis back, with each start beside its end.
        self._pads = [*pads, *[0] * (2 * example(x).dim() - len(pads))]

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        value = literal(self._value, self.dtype)
        attributes = {
            "pads": [self._pads[end - 2 - 2 * axis] for end in (0, 1) for axis in order],
            "mode": self._mode,
            "value": _mlir.Verbatim(
                value if self.dtype == torch.bool else f"{value} : {TYPES[self.dtype]}"
            ),
        }
        x = builder.arrange(values[0], order)
        return Value(self._op(builder, [x], {}, attributes, self._shape_in(order)), order)


class Resizing(Link):
    kind = "resize"

    def __init__(self, node: Node) -> None:
        self._given = arguments_of(node)
        super().__init__(node, [self._given["x"]])

    def _scales(self) -> list[list[int]] | None:
        """Those that were given, or else that are seen to be constants."""
        sizes = zip(shape_of(self.operands[0])[2:], shape_of(self.node)[2:], strict=True)
        ratios = [sympy.cancel(after / before) for before, after in sizes]
        for index, scale in enumerate(self._given["scales"] or []):
            # PyTorch ignores the scale of an axis that keeps its extent.
            ratios[index] = _ONE if ratios[index] == 1 else sympy.Rational(fraction_of(scale))
        if not all(ratio.is_Rational for ratio in ratios):
            return None
        return [[int(ratio.p), int(ratio.q)] for ratio in ratios]

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        mode, x, shape = self._given["mode"], builder.arrange(values[0], order), shape_of(self.node)
        attributes = {
            "axes": [order.index(axis) for axis in range(2, len(order))],
            "mode": "linear" if mode.endswith("linear") else "nearest",
            "scales": self._scales(),
        }
        if mode == "nearest":
            attributes |= {"coordinates": "asymmetric", "rounding": "floor"}
        elif self._given["corners"]:
            attributes["coordinates"] = "align_corners"
        text = _mlir.named_op(self.kind, [x], attributes)
        if extents := [builder.index(n, x) for n in shape[2:] if not n.is_Integer]:
            text = text.replace(x.name, f"{x.name} to({', '.join(extents)})", 1)
        return Value(builder.op(text, self._shape_in(order), self.dtype), order)


class Gather(Link):
    """An embedding, `gather`, or indexing by tensors along neighbouring axes."""

    kind = "gather"

    def __init__(self, node: Node) -> None:
        given = arguments_of(node)
        self._is_along = node.target is aten.gather.default
        if node.target is aten.embedding.default:
            source, indices = given["weight"], [given["indices"]]
        elif self._is_along:
            source = given["self"]
            indices = [None] * (given["dim"] % max(example(source).dim(), 1)) + [given["index"]]
        else:
            source, indices = given["self"], given["indices"]
        self._axes = [axis for axis, each in enumerate(indices) if each]
        super().__init__(node, [source, *filter(None, indices)])
        if any(example(each).dtype not in INTEGERS for each in self.operands[1:]):
            raise UnsupportedError("it selects by a mask")
        if not example(source).dim() or self._axes[-1] - self._axes[0] >= len(self._axes):
            raise UnsupportedError("its indices are not along neighbouring axes")

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        (source, *indices), first, shape = values, self._axes[0], shape_of(self.node)
        if self._is_along:
            for axis in set(range(len(shape))) - {first}:
                if source.shape[axis] != shape[axis]:
                    source = builder.slice(source, axis, sympy.Integer(0), shape[axis], _ONE)
        else:
            # All get as many axes in place of the indexed ones as the largest has.
            count, own = len(indices), max(len(each.shape) for each in indices)
            extra, after = (_ONE,) * max(own - count, 0), source.shape[first + count :]
            source = source.reshape((*source.shape[: first + count], *extra, *after))
            rest = (_ONE,) * (max(count - own, 0) + len(after))
            indices = [
                each.reshape((_ONE,) * (first + own - len(each.shape)) + each.shape + rest)
                for each in indices
            ]
            shape = (*shape[: first + own], *rest[len(after) :], *after)
        order = order if len(order) == len(shape) == len(values[0].shape) else row_major(len(shape))
        table, *chosen = (builder.arrange(each, order) for each in (source, *indices))
        axes = list(map(order.index, self._axes))
        text = f"convopt.gather {table.name}[{_mlir.names(chosen)}] {{axes = {axes}}}"
        text += f" : ({_mlir.types([table, *chosen])}) ->"
        result = builder.op(text, tuple(shape[axis] for axis in order), self.dtype)
        return Value(result, order).reshape(shape_of(self.node))


_LINKS: dict[object, Callable[[Node], Link]] = {
    aten.cat.default: Concatenation,
    BESIDE: Beside,
    aten.constant_pad_nd.default: Padding,
    PAD: Padding,
    RESIZE: Resizing,
    aten.embedding.default: Gather,
    aten.gather.default: Gather,
    aten.index.Tensor: Gather,
    aten._unsafe_index.Tensor: Gather,
    aten.full.default: Filled,
    prims.iota.default: Filled,
}


def link_of(node: Node) -> Link | None:
    try:
        if work := elementwise_of(node):
            return Standalone(work)
        return _LINKS[node.target](node) if node.target in _LINKS else None
    except UnsupportedError:
        return None
