"""With `pack_weights`, makes one convolution of two 1x1s that are added, as a projection is.

    conv(a, v) * s + conv(b, w) * t   =>   conv(concat(a, b), concat(v * s, w * t))

The compiler does the same where it owns the weights. Here they are arguments, so the joined filter
is one more packed tensor. Scales, such as batch norms', go into it, and it is rounded once. Shifts
stay in the epilogue.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from ._moving import BESIDE, Link
from ._nodes import FLOATS, arguments_of, example, is_static, shape_of
from ._partition import Partition, work_on_weights
from ._rounding import CAST, must_round

aten = torch.ops.aten

# DRAM moves sectors in pairs.
_LEAST_PART_BYTES = 64


@dataclass
class _Term:
    """A 1x1 convolution, and then products and sums with a weight for each channel.

    Indexing gives the convolution's arguments.
    """

    convolution: Node
    steps: list[tuple[Any, Node]] = field(default_factory=list)

    def __getitem__(self, argument: str) -> Any:
        return arguments_of(self.convolution)[argument]


def _is_pointwise(term: _Term, fixed: Collection[Node]) -> bool:
    return (
        term["weight"] in fixed
        and (term["bias"] is None or term["bias"] in fixed)
        and is_static(shape_of(term["weight"]))
        and set(shape_of(term["weight"])[2:]) == {1}
        and all(isinstance(stride, int) for stride in term["stride"])
        and set(term["padding"]) == {0}
        and (term["groups"], term["transposed"]) == (1, False)
    )


def _term(node: Any, fixed: Collection[Node]) -> _Term | None:
    """The one that `node` ends, if nothing else reads any of its values."""
    if not isinstance(node, Node) or node.op != "call_function" or len(node.users) > 1:
        return None
    if node.target is aten.convolution.default:
        return _Term(node) if _is_pointwise(_Term(node), fixed) and not must_round(node) else None
    if node.target is CAST:
        may_go = example(node).dtype in FLOATS and not must_round(node)
        return _term(node.args[0], fixed) if may_go else None
    if node.target not in {aten.mul.Tensor, aten.add.Tensor} or node.kwargs:
        return None
    source, weight = node.args
    if not (isinstance(weight, Node) and weight in fixed and (term := _term(source, fixed))):
        return None
    _, channels, *pixels = shape_of(term.convolution)
    term.steps.append((node.target, weight))
    return term if shape_of(weight) == (channels, *[1] * len(pixels)) else None


def _steps_between(wide: _Term, narrow: _Term) -> list[int] | None:
    """How far apart `narrow`'s pixels must lie for `wide`'s windows to meet them, if they can."""
    large, small = (shape_of(term["input"])[2:] for term in (wide, narrow))
    steps = (list(wide["stride"]) * len(large))[: len(large)]
    fits = all(
        whole == part * step and (step == 1 or whole.is_Integer)
        for whole, part, step in zip(large, small, steps, strict=True)
    )
    return steps if fits and set(narrow["stride"]) == {1} else None


def _can_be_part(image: Node, partition: Partition) -> bool:
    """Whether a layer of ours can write it into a concatenation, and all can read it there."""
    groups = [partition.homes.get(node) for node in (image, *image.users)]
    line_bytes = shape_of(image)[1] * example(image).dtype.itemsize
    return (
        all(group and not isinstance(group.layer, Link) for group in groups)
        and partition.homes[image].layer.gives_image
        and not any(node in partition.views for node in (image, *image.users))
        and line_bytes % _LEAST_PART_BYTES == 0
    )


def _merge(total: Node, wide: _Term, narrow: _Term, steps: list[int]) -> Node:
    """Has `total` computed by one convolution, and gives its filter."""

    def call(op: Any, *arguments: Any) -> Node:
        node = total.graph.call_function(op, arguments)
        node.stack_trace = wide.convolution.stack_trace
        with example(total).fake_mode:
            node.meta["val"] = op(*map_arg(arguments, example))
        return node

    filters, shifts = [], []
    for term in wide, narrow:
        filter, own = call(CAST, term["weight"], torch.float32), []
        if term["bias"]:
            bias = call(CAST, term["bias"], torch.float32)
            own.append(call(aten.view.default, bias, [-1, *[1] * len(steps)]))
        for op, weight in term.steps:
            if op is aten.add.Tensor:
                own.append(call(CAST, weight, torch.float32))
            else:
                filter = call(op, filter, call(aten.unsqueeze.default, weight, 1))
                own = [call(op, shift, weight) for shift in own]
        filters.append(call(CAST, filter, example(term["weight"]).dtype))
        shifts += own
    joined = call(aten.cat.default, filters, 1)
    image = call(BESIDE, wide["input"], narrow["input"], steps)
    result = call(aten.convolution.default, image, joined, None, *wide.convolution.args[3:])
    if shifts:
        shift = functools.reduce(functools.partial(call, aten.add.Tensor), shifts)
        result = call(aten.add.Tensor, call(CAST, result, torch.float32), shift)
    total.target, total.args = CAST, (result, example(total).dtype)
    return joined


def merge_added_convolutions(
    graph: Graph, weights: Collection[Node], make_partition: Callable[[], Partition]
) -> list[Node]:
    """Gives the joined filters. Convolutions stay apart where joining their inputs takes a copy."""
    fixed, partition, joined = work_on_weights(graph, weights), functools.cache(make_partition), []
    for total in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        terms = [term for operand in total.args if (term := _term(operand, fixed))]
        if total.kwargs or len(terms) != 2:
            continue
        wide, narrow = sorted(terms, key=lambda term: max(term["stride"]), reverse=True)
        kinds = {(shape_of(n), example(n).dtype) for n in (total, *(t.convolution for t in terms))}
        steps = _steps_between(wide, narrow) if len(kinds) == 1 else None
        images = {wide["input"], narrow["input"]}
        if steps and len(images) == 2 and all(_can_be_part(x, partition()) for x in images):
            with graph.inserting_before(total):
                joined.append(_merge(total, wide, narrow, steps))
    graph.eliminate_dead_code()
    return joined
