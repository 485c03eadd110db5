"""ATen's views. They cost nothing, since the compiler folds them into a kernel's addresses."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import sympy
import torch
from torch.fx import Node

from ._builder import Builder, Value
from ._nodes import (
    Extent,
    arguments_of,
    example,
    extent_of,
    is_static,
    lies_in,
    objection_to,
    order_of,
    shape_of,
)

aten = torch.ops.aten

_RESHAPES = {
    aten.view.default,
    aten.reshape.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.alias.default,
}
_ONE = sympy.Integer(1)


@dataclass(frozen=True)
class View:
    source: Node
    write: Callable[[Builder, Value], Value]
    # Whether it has each of the source's elements once, so that an epilogue can cross it.
    is_whole: bool


def _cut(node: Node, source: Node, axis: int, start: Extent, step: Extent = _ONE) -> View:
    shape, axis = shape_of(node), axis % example(source).dim()
    length = shape[axis] if len(shape) == example(source).dim() else _ONE

    def write(builder: Builder, value: Value) -> Value:
        return builder.slice(value, axis, start, length, step).reshape(shape)

    return View(source, write, is_whole=False)


def _slice(node: Node) -> View | None:
    given = arguments_of(node)
    source, axis, start = given["self"], given["dim"], extent_of(given["start"] or 0)
    if start.is_negative:
        # PyTorch clamps a start that lies before the first element.
        extent = shape_of(source)[axis]
        if is_static([start, extent]):
            start = max(start, -extent)
        elif shape_of(node)[axis] != -start:
            return None
        start += extent
    elif not start.is_nonnegative:
        return None
    return _cut(node, source, axis, start, extent_of(given["step"]))


def _select(node: Node) -> View | None:
    source, axis, index = arguments_of(node).values()
    start = extent_of(index)
    if start.is_negative:
        return _cut(node, source, axis, start + shape_of(source)[axis])
    return _cut(node, source, axis, start) if start.is_nonnegative else None


def _part(node: Node) -> View | None:
    split, index = node.args
    assert isinstance(split, Node)
    assert isinstance(index, int)
    if split.target not in {aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int}:
        return None
    given = arguments_of(split)
    if split.target is aten.unbind.int:
        return _cut(node, given["self"], given["dim"], sympy.Integer(index))
    before = [extent_of(part.shape[given["dim"]]) for part in example(split)[:index]]
    return _cut(node, given["self"], given["dim"], sympy.Add(*before))


def _restrided(node: Node) -> View | None:
    """A global pool marks its result as channels-last so, in the strides of its axes of one."""
    source, *_, offset = arguments_of(node).values()
    is_same = offset is None and shape_of(node) == shape_of(source)
    if is_same and all(lies_in(each, order_of(source)) for each in (node, source)):
        return View(source, lambda _, value: value, is_whole=True)
    return None


def _match(node: Node) -> View | None:
    if node.target is operator.getitem:
        return _part(node)
    if node.target is aten.slice.Tensor:
        return _slice(node)
    if node.target is aten.as_strided.default:
        return _restrided(node)
    if node.target is aten.select.int:
        return _select(node)
    if node.target not in {*_RESHAPES, aten.permute.default, aten.expand.default}:
        return None
    given, shape = arguments_of(node), shape_of(node)
    source = given["self"]
    if node.target is aten.permute.default:
        axes = [axis % len(shape) for axis in given["dims"]]
        return View(source, lambda builder, value: builder.permute(value, axes), is_whole=True)
    if node.target is aten.expand.default and shape != shape_of(source):
        return View(source, lambda builder, value: builder.broadcast(value, shape), is_whole=False)
    return View(source, lambda _, value: value.reshape(shape), is_whole=True)


def view_of(node: Node) -> View | None:
    view = None if objection_to(example(node)) else _match(node)
    return None if view is None or objection_to(example(view.source)) else view
