"""Nodes that compute symbolic sizes from a graph's inputs."""

import math
from typing import Any

import sympy
import torch
from torch._inductor.virtualized import V
from torch.fx import Graph, Node, Proxy, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from ._nodes import Extent, example, extent_of, hint, shape_of

aten = torch.ops.aten

# Kernels are chosen for a size's upper bound. One further than this many times from the size at
# hand is not the user's, but some guard's.
_MOST_HEADROOM = 64


class _Arithmetic(PythonReferenceAnalysis):
    """PyTorch's own cannot trace the truncation in a size that a float has scaled."""

    @staticmethod
    def trunc_to_int(x: Proxy, _: object) -> Proxy:
        truncated: Proxy = x.tracer.create_proxy("call_function", math.trunc, (x,), {})
        return truncated


class Sizes:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._tracer = graph, GraphAppendingTracer(graph)
        # The input that is each size, or that has it along an axis.
        self._sources: dict[Extent, tuple[Node, int | None]] = {}
        # What each of those sizes was when the graph was traced.
        self._traced: dict[Extent, int] = {}
        for node in graph.find_nodes(op="placeholder"):
            if isinstance(example(node), torch.SymInt):
                self._sources[extent_of(node)] = node, None
                self._note(example(node))
            elif isinstance(example(node), torch.Tensor):
                for axis, extent in enumerate(shape_of(node)):
                    self._sources.setdefault(extent, (node, axis))
                    self._note(example(node).shape[axis])

    def _note(self, size: int | torch.SymInt) -> None:
        if isinstance(size, torch.SymInt) and not free_unbacked_symbols(size):
            self._traced[extent_of(size)] = hint(size)

    def knows(self, extent: Extent) -> bool:
        return extent in self._sources or extent.free_symbols <= self._sources.keys()

    def bound(self, extent: Extent) -> int | None:
        """The most that `extent` may be, if the user has said."""
        most = V.fake_mode.shape_env.bound_sympy(extent).upper
        traced = sympy.sympify(extent.xreplace(self._traced))
        return int(most) if traced.is_Integer and most <= _MOST_HEADROOM * traced else None

    def compute(self, extent: Extent) -> Node | int:
        """Adds nodes at the graph's point of insertion."""
        if extent.is_Integer:
            return int(extent)
        if extent in self._sources:
            node, axis = self._sources[extent]
            if axis is None:
                return node
            return self._graph.call_function(aten.sym_size.int, (node, axis))
        proxies: dict[Any, Any] = {}
        for symbol in sorted(extent.free_symbols, key=str):
            source = self.compute(symbol)
            assert isinstance(source, Node)
            proxies[symbol] = Proxy(source, self._tracer)
        computed: Node = sympy_interp(_Arithmetic, proxies, extent).node
        return computed

    def stop_asking_tensors(self) -> None:
        """A node that is asked its size would have to be stored, and so could not be fused."""
        for target in (aten.sym_size.int, aten.sym_numel.default):
            for node in self._graph.find_nodes(op="call_function", target=target):
                size = example(node)
                if not free_unbacked_symbols(size) and self.knows(extent_of(size)):
                    with self._graph.inserting_before(node):
                        computed = self.compute(extent_of(size))
                    _replace(node, computed)


def _replace(old: Node, new: Node | int) -> None:
    if isinstance(new, Node):
        new.meta["val"] = example(old)
    for user in list(old.users):
        user.args, user.kwargs = map_arg((user.args, user.kwargs), lambda n: new if n is old else n)
    old.graph.erase_node(old)
