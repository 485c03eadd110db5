"""Keeps Inductor's graph passes from changing results, while they work on a graph of ours."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch._inductor.fx_passes import joint_graph, post_grad
from torch._inductor.fx_utils import get_node_storage
from torch._inductor.pattern_matcher import GraphPatternEntry, PatternMatcherPass
from torch.fx import Graph, GraphModule, Node, map_arg

from ._nodes import example
from ._whole import fuse_written_layers
from ._written_attention import fuse_written_attention


def _is_safe(entry: object) -> bool:
    """The traced patterns, chiefly attention's, may match whatever the scale and the permutations
    are. `pointless_convert` drops casts that the user wrote."""
    handler = entry.handler if isinstance(entry, GraphPatternEntry) else None
    return handler not in {None, joint_graph.pointless_convert}


@dataclass
class _JointPatterns:
    is_inference: bool

    def apply(self, graph: Graph) -> int:
        """Gives the number of changes."""
        safe = PatternMatcherPass()
        for root, entries in joint_graph.patterns.patterns.items():
            safe.patterns[root] = list(filter(_is_safe, entries))
        count = fuse_written_attention(graph)
        count += fuse_written_layers(graph) if self.is_inference else 0
        return count + safe.apply(graph)


def _base(node: Node) -> Node:
    """The node that allocates what `node` is a view of."""
    while node.all_input_nodes:
        source = node.all_input_nodes[0]
        op = source.target if node.target is operator.getitem else node.target
        if not getattr(op, "is_view", False):
            break
        node = source
    return node


def _keeping_outputs_apart(simplify: Callable[[Any], object], subject: Graph | GraphModule) -> None:
    """Inductor removes copies, and arithmetic that changes nothing, even where an output then
    shares memory with another, or with an input. This puts a copy back."""
    graph = subject if isinstance(subject, Graph) else subject.graph
    output = graph.output_node()
    storages: list[int | None] = []
    map_arg(output.args, lambda node: storages.append(get_node_storage(node)))
    owners = {node: get_node_storage(node) for node in graph.find_nodes(op="placeholder")}
    metas = {node: dict(node.meta) for node in graph.nodes}
    simplify(subject)
    # It also gives x the strides and the origin of the `x + 0` that it removes, and we go by both.
    for node, meta in metas.items():
        node.meta.update(meta)

    def kept_apart(node: Node) -> Node:
        storage = storages.pop(0)
        if storage is None or owners.setdefault(_base(node), storage) == storage:
            return node
        with graph.inserting_before(output), example(node).fake_mode:
            copy = graph.call_function(torch.ops.aten.clone.default, (node,))
            copy.meta["val"] = example(node).clone()
        return copy

    output.args = map_arg(output.args, kept_apart)


_REMOVE_COPIES = partial(_keeping_outputs_apart, post_grad.remove_noop_ops)
_FOLD_CONSTANTS = partial(_keeping_outputs_apart, joint_graph.constant_fold_uniform_value)


@contextmanager
def safe_passes(is_inference: bool) -> Iterator[None]:
    patterns = [
        _JointPatterns(is_inference) if each is joint_graph.patterns else each
        for each in joint_graph.pass_patterns
    ]
    with (
        mock.patch.object(joint_graph, "pass_patterns", patterns),
        mock.patch.object(joint_graph, "constant_fold_uniform_value", _FOLD_CONSTANTS),
        mock.patch.object(post_grad, "remove_noop_ops", _REMOVE_COPIES),
    ):
        yield
