"""The nodes that get a kernel of ours in inference: reductions, pools, softmax and norms."""

import operator
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from .. import _mlir
from ._builder import Builder, Value, as_it_lies
from ._elementwise import f32_bits
from ._layers import Layer, letters
from ._nodes import (
    FLOATS,
    Order,
    UnsupportedError,
    arguments_of,
    example,
    extent_of,
    is_part_of,
    is_static,
    objection_to,
    shape_of,
)
from ._whole import NORM, SAFE_SOFTMAX, SOFTMAX

aten, prims = torch.ops.aten, torch.ops.prims

_ONE = sympy.Integer(1)

_REDUCTIONS: dict[Any, str] = {
    aten.sum.default: "sum",
    aten.sum.dim_IntList: "sum",
    aten.mean.default: "mean",
    aten.mean.dim: "mean",
    aten.amax.default: "max",
    aten.max.default: "max",
    aten.max.dim: "max",
    aten.amin.default: "min",
    aten.min.default: "min",
    aten.min.dim: "min",
}
# Each one's kind, and its count of spatial axes unless its kernel says that.
_POOLS: dict[Any, tuple[str, int]] = {
    aten.avg_pool2d.default: ("average", 2),
    aten.avg_pool3d.default: ("average", 3),
    aten._adaptive_avg_pool2d.default: ("average", 2),
    aten._adaptive_avg_pool3d.default: ("average", 3),
    aten.adaptive_max_pool2d.default: ("max", 2),
    aten.adaptive_max_pool3d.default: ("max", 3),
    aten.max_pool2d_with_indices.default: ("max", 2),
    aten.max_pool3d_with_indices.default: ("max", 3),
    prims._low_memory_max_pool_with_offsets.default: ("max", 0),
}
# These are ours where nothing reads their second result.
WITH_INDICES = {op for op in (*_REDUCTIONS, *_POOLS) if len(op._schema.returns) == 2}


class _Reducing(Layer):
    def __init__(self, node: Node, operands: Sequence[Node | None]) -> None:
        super().__init__(node, operands, tf32=False)

    @property
    def prologue(self) -> list[Node]:
        return self.operands[:1]

    @property
    def images(self) -> list[Node]:
        return self.operands[:1] if self.gives_image else []

    def _in_order(
        self,
        builder: Builder,
        values: Sequence[Value],
        order: Order,
        attributes: _mlir.Attributes,
        **optional: Any,
    ) -> Value:
        """The op, with its input viewed in its result's order."""
        shape = tuple(shape_of(self.node)[axis] for axis in order)
        tensors = [builder.arrange(values[0], order)]
        return Value(self._op(builder, tensors, optional, attributes, shape), order)


class Reduction(_Reducing):
    kind = "reduce"

    def __init__(self, node: Node, op: Node) -> None:
        given = arguments_of(op)
        super().__init__(node, [given["self"]])
        rank, axes = example(given["self"]).dim(), given.get("dim")
        axes = [axes] if isinstance(axes, int) else axes or range(rank)
        self._total, self._axes = _REDUCTIONS[op.target], {axis % rank for axis in axes}

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        value = builder.settle(values[0])
        reduced = [place for place, axis in enumerate(value.order) if axis in self._axes]
        kept = [axis for axis in value.order if axis not in self._axes]
        if len(order) == len(value.order):
            order = value.order
        else:
            order = tuple(map(sorted(kept).index, kept))
        shape = tuple(shape_of(self.node)[axis] for axis in order)
        attributes = {"kind": self._total, "axes": reduced}
        return Value(self._op(builder, [value.tensor], {}, attributes, shape), order)


class Pool(_Reducing):
    kind = "pool"

    def __init__(self, node: Node, op: Node) -> None:
        given = arguments_of(op)
        super().__init__(node, [given["self"]])
        total, count = _POOLS[op.target]
        self._count = count or len(given["kernel_size"])
        self._attributes: dict[str, object] = {"kind": total}
        if given.get("divisor_override"):
            raise UnsupportedError("it has a divisor_override")
        if "kernel_size" in given:
            self._attributes |= {
                "kernel": self._per_axis(given["kernel_size"]),
                "strides": self._per_axis(given["stride"] or given["kernel_size"]),
                "pads": self._per_axis(given["padding"]) * 2,
                "dilations": self._per_axis(given.get("dilation", [1])),
                "ceil_mode": given["ceil_mode"],
                "count_pads": given.get("count_include_pad"),
            }

    def _per_axis(self, given: Sequence[Any]) -> list[int]:
        extents = list(map(extent_of, given))
        if not is_static(extents):
            raise UnsupportedError("its kernel, strides, pads or dilations vary at run time")
        return list(map(int, extents * self._count))[: self._count]

    @property
    def gives_image(self) -> bool:
        return bool(example(self.node).dim() == self._count + 2)

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        if self.gives_image:
            attributes = self._attributes | {"layout": letters("nc", order)}
            return self._in_order(builder, values, order, attributes)
        image = builder.arrange(values[0].reshape((_ONE, *values[0].shape)))
        result = self._op(builder, [image], {}, self._attributes, (_ONE, *shape_of(self.node)))
        return as_it_lies(result).reshape(shape_of(self.node))


class Softmax(_Reducing):
    kind = "softmax"

    def __init__(self, node: Node) -> None:
        x, axis, self._is_log = arguments_of(node).values()
        super().__init__(node, [x])
        self._axis = axis % example(x).dim()

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        attributes = {"axis": order.index(self._axis), "log": self._is_log}
        return self._in_order(builder, values, order, attributes)


class Norm(_Reducing):
    kind = "norm"

    def __init__(self, node: Node) -> None:
        self._given = arguments_of(node)
        super().__init__(node, [self._given[name] for name in ("x", "scale", "bias")])

    @property
    def gives_image(self) -> bool:
        return bool(self._given["kind"] == "group" and example(self.node).dim() > 2)

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        kind, count = self._given["kind"], self._given["count"]
        attributes = {"kind": kind, "epsilon": _mlir.Verbatim(f32_bits(self._given["epsilon"]))}
        if kind == "group":
            attributes |= {"groups": count, "layout": letters("nc", order)}
            within: Order = (0,)
        else:
            first = len(order) - count
            attributes["axes"] = [place for place, axis in enumerate(order) if axis >= first]
            within = tuple(axis - first for axis in order if axis >= first)
        names = [name for name in ("scale", "bias") if self._given[name]]
        affine = {n: builder.arrange(v, within) for n, v in zip(names, values[1:], strict=True)}
        return self._in_order(builder, values, order, attributes, **affine)


def reducing_layer_of(node: Node) -> Layer | None:
    op = node
    if node.target is operator.getitem and node.args[1] == 0:
        [op] = node.all_input_nodes
        if op.target not in WITH_INDICES or list(op.users) != [node]:
            return None
    if objection_to(example(node)) or not op.all_input_nodes or is_part_of(op, SAFE_SOFTMAX):
        return None
    x = example(op.all_input_nodes[0])
    if objection_to(x) or x.dim() == 0 or not {x.dtype, example(node).dtype} <= {*FLOATS}:
        return None
    if op.target in _REDUCTIONS:
        return Reduction(node, op)
    if op.target in _POOLS:
        return Pool(node, op)
    if op.target is SOFTMAX:
        return Softmax(node)
    return Norm(node) if op.target is NORM else None
