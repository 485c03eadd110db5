"""Decides which nodes are ours, and which of them make one call.

A `Group` is what becomes one of our kernels: a layer, and the elementwise work that its epilogue
takes. What links layers, such as a concatenation or other elementwise work, gets a group too,
unless it touches work of Inductor's, which can fuse it. Views, and arithmetic on weights, belong to
no group: whoever reads them repeats them, since views cost nothing, and a subgraph does all such
arithmetic in one launch.

Groups then merge into subgraphs, as far as no path leaves a subgraph and comes back to it.
"""

import heapq
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import torch
from torch.fx import Graph, Node

from ._elementwise import elementwise_of
from ._layers import Layer
from ._moving import Link
from ._nodes import Order, channels_last, example, order_of, shape_of
from ._reducing import WITH_INDICES
from ._rounding import CAST
from ._views import view_of

aten = torch.ops.aten

# A layer reads through these, so they are dead once their own readers are ours.
_READ_THROUGH = {
    aten.constant_pad_nd.default,
    aten.convolution_backward.default,
    *WITH_INDICES,
    aten.split.Tensor,
    aten.split_with_sizes.default,
    aten.unbind.int,
}


@dataclass(eq=False)
class Group:
    layer: Layer
    # The last is the result, and no other is read from outside.
    nodes: list[Node]

    @property
    def result(self) -> Node:
        return self.nodes[-1]


def work_on_weights(graph: Graph, weights: Collection[Node]) -> set[Node]:
    """The weights, and the views and elementwise ops that read nothing else."""
    fixed = set(weights)
    for node in graph.nodes:
        if view := view_of(node):
            operands = [view.source]
        else:
            operands = op.operands if (op := elementwise_of(node)) else []
        if operands and fixed.issuperset(operands):
            fixed.add(node)
    return fixed


class Partition:
    def __init__(
        self,
        graph: Graph,
        layers: Collection[Layer],
        weights: Collection[Node],
        links: Collection[Link] = (),
        takes_all: bool = False,
    ) -> None:
        """With `takes_all`, there is no Inductor to leave a link to."""
        self.weights = set(weights)
        self._nodes: list[Node] = list(graph.nodes)
        self._places = {node: place for place, node in enumerate(self._nodes)}
        self.views = {node: view for node in self._nodes if (view := view_of(node))}
        self.elementwise = {node: op for node in self._nodes if (op := elementwise_of(node))}
        self._layers = {layer.node: layer for layer in layers}
        self._fixed = work_on_weights(graph, weights)
        self._claimed: set[Node] = set()
        groups = sorted(map(self._grow, layers), key=lambda group: self._places[group.result])
        self._groups = {group.result: group for group in groups}
        for group in groups:
            self._take_side_work(group)
        self._images = {image for layer in layers for image in layer.images}
        self._links = {link.node: link for link in links if not self.is_ours(link.node)}
        if not takes_all:
            self._leave_links_to_inductor()
        self._add_links()
        self.homes = {node: group for group in self._groups.values() for node in group.nodes}

    def is_ours(self, node: Node) -> bool:
        return node in self._claimed or self._is_free(node)

    def _base(self, node: Node) -> Node:
        """The tensor that `node` is, or is a view of."""
        while node in self.views:
            node = self.views[node].source
        return node

    def _leave_links_to_inductor(self) -> None:
        def is_inductors(node: Node) -> bool:
            node = self._base(node)
            return node.op == "call_function" and not (self.is_ours(node) or node in self._links)

        def touches_inductor(link: Link) -> bool:
            readers = self._readers(link.node, self._links)
            return any(map(is_inductors, [*link.operands, *readers]))

        waiting = list(self._links)
        while waiting:
            link = self._links.get(waiting.pop())
            if link and link.is_optional and touches_inductor(link):
                del self._links[link.node]
                waiting += [*self._readers(link.node, self._links), *map(self._base, link.operands)]

    def _lies_as_image(self, node: Node) -> bool:
        while node in self.views and example(self.views[node].source).dim() == example(node).dim():
            if node.target is aten.permute.default:
                return False
            node = self.views[node].source
        return node in self._groups and self._is_image(self._groups[node])

    def _add_links(self) -> None:
        for node, link in self._links.items():
            # A convolution may have taken over a padding, and a `full` may be only a number.
            if node in self._claimed or all(
                self.is_ours(user) and node not in self.operands(user) for user in node.users
            ):
                continue
            link.follows_image = any(
                example(operand).dim() == example(node).dim() and self._lies_as_image(operand)
                for operand in link.operands
            )
            self._layers[node] = link
            group = self._grow(link)
            self._groups[group.result] = group

    def operands(self, node: Node) -> list[Node]:
        if node in self.views:
            return [self.views[node].source]
        return (self._layers.get(node) or self.elementwise[node]).operands

    def _is_free(self, node: Node) -> bool:
        return node in self.views or (node in self._fixed and node not in self.weights)

    def _fits_epilogue(self, layer: Layer, node: Node, chain: list[Node]) -> bool:
        if node in self.views:
            # The compiler follows a view only where it is the one reader.
            return self.views[node].is_whole and list(chain[-1].users) == [node]
        if node not in self.elementwise or node in self._claimed:
            return False
        if isinstance(layer, Link) and node not in self._links:
            return False
        if layer.kind == "attention" and node.target is not aten.clone.default:
            return False
        return all(shape_of(n) == shape_of(node) for n in self.operands(node) if n in chain)

    def _grow(self, layer: Layer) -> Group:
        """Takes the readers in order, and ends at the last through which all the work has gone."""
        chain, length = [layer.node], 1
        waiting = [self._places[user] for user in layer.node.users]
        heapq.heapify(waiting)
        while waiting and self._fits_epilogue(layer, node := self._nodes[waiting[0]], chain):
            while waiting and self._nodes[waiting[0]] is node:
                heapq.heappop(waiting)
            chain.append(node)
            if not waiting and node not in self.views and not _widens(node):
                length = len(chain)
            elif waiting and node in self.views:
                break
            for user in node.users:
                heapq.heappush(waiting, self._places[user])
        self._claimed.update(chain[:length])
        return Group(layer, chain[:length])

    def _take_side_work(self, group: Group) -> None:
        """Takes an epilogue's other operand, such as a scaled residual, or a layer's prologue,
        if it is ours to the root.

        One that starts from Inductor's own work is better fused there.
        """
        members = set(group.nodes)

        def is_stored(node: Node) -> bool:
            if node in self._fixed:
                return True
            if node in self.views:
                return all(map(is_stored, self.operands(node)))
            return node in self._groups or node.op != "call_function"

        def tree(node: Node, reader: Node) -> list[Node] | None:
            if node in members or is_stored(node):
                return []
            is_only = list(self._readers(node, self.views)) == [reader] and (
                reader is group.layer.node or shape_of(node) == shape_of(reader)
            )
            if not is_only or node not in self.elementwise or node in self._claimed:
                return None
            branches = [tree(operand, node) for operand in self.operands(node)]
            if None in branches:
                return None
            return [*itertools.chain.from_iterable(filter(None, branches)), node]

        for reader in members & self.elementwise.keys():
            for operand in self.operands(reader):
                group.nodes += tree(operand, reader) or []
        for operand in group.layer.prologue:
            group.nodes += tree(operand, group.layer.node) or []
        group.nodes.sort(key=self._places.__getitem__)
        self._claimed.update(group.nodes)

    def contents(self, groups: Collection[Group]) -> tuple[list[Node], list[Node]]:
        """The inputs of a subgraph of those groups, and all that it computes, in order."""
        members = {node for group in groups for node in group.nodes}
        seen, waiting = set(members), list(members)
        while waiting:
            fresh = set(self.operands(waiting.pop())) - seen
            seen |= fresh
            waiting += filter(self._is_free, fresh)
        ordered = sorted(seen, key=self._places.__getitem__)
        inside = members | set(filter(self._is_free, seen))
        return [n for n in ordered if n not in inside], [n for n in ordered if n in inside]

    def results(self, groups: Collection[Group]) -> list[Node]:
        members = {node for group in groups for node in group.nodes}
        return [
            group.result
            for group in groups
            if not members.issuperset(self._readers(group.result, members))
        ]

    def _readers(self, node: Node, members: Collection[Node] = ()) -> Iterator[Node]:
        for user in node.users:
            if user not in members and (user in self.views or user.target in _READ_THROUGH):
                yield from self._readers(user, members)
            else:
                yield user

    def _is_image(self, group: Group) -> bool:
        """A linear layer's result is one too if it is read as one, as in a UNet's transformer."""
        is_given = group.layer.gives_image and shape_of(group.result) == shape_of(group.layer.node)
        return is_given or group.result in self._images

    def order(self, node: Node) -> Order:
        """How a tensor lies that we write, or that Inductor writes for us.

        An image is channels-last wherever the caller cannot see it.
        """
        if group := self._groups.get(node):
            is_image = self._is_image(group)
        else:
            is_image = node in self._images and node.op == "call_function"
        if is_image and all(reader.op != "output" for reader in self._readers(node)):
            return channels_last(example(node).dim())
        return order_of(node)

    def subgraphs(self) -> list[list[Group]]:
        """Each lists its groups so that none reads a later one."""
        inputs = {group: self.contents([group])[0] for group in self._groups.values()}
        merger = _Merger()
        upstream: dict[Node, frozenset[Group]] = {}
        for node in self._nodes:
            if group := self._groups.get(node):
                direct = {self._groups[n] for n in inputs[group] if n in self._groups}
                others = (upstream[n] for n in inputs[group] if n not in self._groups)
                merger.add(group, direct, set().union(*others))
                upstream[node] = frozenset([group])
            else:
                upstream[node] = frozenset().union(*map(upstream.__getitem__, node.all_input_nodes))

        readers: dict[Node, list[Group]] = {}
        for group, nodes in inputs.items():
            for node in nodes:
                if node in self._groups:
                    merger.merge(self._groups[node], group)
                if node not in self.weights:
                    readers.setdefault(node, []).append(group)
        for siblings in readers.values():
            for first, second in itertools.pairwise(siblings):
                merger.merge(first, second)
        # Links alone are no reason for a call.
        return [
            groups
            for groups in merger.subgraphs()
            if not all(isinstance(g.layer, Link) and g.layer.is_optional for g in groups)
        ]


def _widens(node: Node) -> bool:
    """Storing such a result would double the bytes; its reader converts for nothing."""
    if node.target is not CAST:
        return False
    return bool(example(node).dtype.itemsize > example(node.all_input_nodes[0]).dtype.itemsize)


@dataclass(eq=False)
class _Merged:
    groups: list[Group]
    # The groups whose results it reads as they are, and those that reach it through Inductor's.
    direct: set[Group]
    indirect: set[Group]


class _Merger:
    def __init__(self) -> None:
        self._homes: dict[Group, _Merged] = {}

    def add(self, group: Group, direct: set[Group], indirect: set[Group]) -> None:
        self._homes[group] = _Merged([group], direct, indirect)

    def _has_detour(self, start: _Merged, end: _Merged) -> bool:
        waiting = [self._homes[group] for group in end.indirect]
        waiting += [home for group in end.direct if (home := self._homes[group]) is not start]
        seen = {end}
        while waiting:
            if (home := waiting.pop()) is start:
                return True
            if home not in seen:
                seen.add(home)
                waiting += map(self._homes.__getitem__, home.direct | home.indirect)
        return False

    def merge(self, first: Group, second: Group) -> None:
        a, b = self._homes[first], self._homes[second]
        if a is not b and not self._has_detour(a, b) and not self._has_detour(b, a):
            merged = _Merged(a.groups + b.groups, a.direct | b.direct, a.indirect | b.indirect)
            self._homes.update(dict.fromkeys(merged.groups, merged))

    def subgraphs(self) -> list[list[Group]]:
        found: dict[_Merged, list[Group]] = {}
        for group, home in self._homes.items():
            found.setdefault(home, []).append(group)
        return list(found.values())
