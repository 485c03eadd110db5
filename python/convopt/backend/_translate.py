"""Turns a subgraph into the text of one function."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch.fx import Node

from ._builder import Builder, Value
from ._nodes import (
    Extent,
    Order,
    channels_last,
    example,
    extent_of,
    is_static,
    lies_in,
    order_of,
    row_major,
    shape_of,
)
from ._partition import Group, Partition
from ._sizes import Sizes


@dataclass(frozen=True)
class Argument:
    node: Node
    # The function takes the tensor with its axes in this order.
    order: Order
    # Its strides in that order, unless it is dense.
    strides: list[int] | None = None


@dataclass(frozen=True)
class Translation:
    """The function takes the inputs, and then a tensor of shape (n, 0) for each size."""

    groups: Sequence[Group]
    text: str
    inputs: list[Argument]
    sizes: list[Extent]
    results: dict[Node, Value]


def _argument(partition: Partition, node: Node) -> Argument:
    """The caller's tensor is read where it lies, unless it has gaps that vary at run time."""
    order = partition.order(node)
    if node.op == "placeholder" and not lies_in(node, order):
        strides = [extent_of(example(node).stride(axis)) for axis in order]
        if is_static(strides):
            # A stride of 0 says nothing of the order, so the layers are told of none.
            order = row_major(len(order)) if 0 in strides else order
            return Argument(node, order, [int(example(node).stride(axis)) for axis in order])
    return Argument(node, order)


def _inner_order(partition: Partition, group: Group, node: Node) -> Order:
    """Only the group's result is stored. The others follow it, which keeps transposes out."""
    if group.nodes.index(node) < group.nodes.index(group.layer.node) and group.layer.prologue:
        layer = group.layer.node
        if example(node).dim() == example(layer).dim():
            return _inner_order(partition, group, layer)
    if shape_of(node) == shape_of(group.result):
        return partition.order(group.result)
    is_image = node is group.layer.node and group.layer.gives_image
    return channels_last(example(node).dim()) if is_image else order_of(node)


def write_nodes(
    partition: Partition, builder: Builder, nodes: Sequence[Node], values: dict[Node, Value]
) -> None:
    """Adds each of `nodes` to `values`, which has all else that they read."""
    for node in nodes:
        operands = [values[operand] for operand in partition.operands(node)]
        group = partition.homes.get(node)
        order = _inner_order(partition, group, node) if group else partition.order(node)
        if node in partition.views:
            values[node] = partition.views[node].write(builder, *operands)
        elif group and node is group.layer.node:
            values[node] = group.layer.write(builder, operands, order)
        else:
            values[node] = partition.elementwise[node].write(builder, operands, order)


def translate(partition: Partition, groups: Sequence[Group], sizes: Sizes) -> Translation:
    given, computed = partition.contents(groups)
    inputs = [_argument(partition, node) for node in given]

    builder, values = Builder(), {}
    for argument in inputs:
        node, order = argument.node, argument.order
        attributes = {"convopt.strides": argument.strides}
        shape = tuple(shape_of(node)[axis] for axis in order)
        values[node] = Value(builder.argument(shape, example(node).dtype, attributes), order)

    write_nodes(partition, builder, computed, values)
    results = {node: values[node] for node in partition.results(groups)}
    bounds = {name: [0, most] for n, name in builder.names.items() if (most := sizes.bound(n))}
    own = {"convopt.merge_packing": True, "convopt.bounds": bounds or None}
    text = builder.finish([value.tensor for value in results.values()], own)
    return Translation(groups, text, inputs, builder.sizes, results)
