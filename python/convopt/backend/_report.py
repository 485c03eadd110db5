"""What went where, in the graphs that this process has compiled."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._function import Function


@dataclass(frozen=True)
class Fallback:
    """An op that was left to Inductor."""

    op: str
    reason: str
    # Its module, and the line of the model that calls it, where those are known.
    where: str

    def __str__(self) -> str:
        return f"{self.op}{f' in {self.where}' if self.where else ''}: {self.reason}"


@dataclass(frozen=True)
class Subgraph:
    """Part of a graph that is one call of ours."""

    # "inference", "forward" or "backward".
    phase: str
    # How many of each convopt op it holds: {"conv": 3}.
    layers: Counter[str]
    mlir: str = field(repr=False)
    function: Function = field(repr=False)


_FALLBACKS: list[tuple[Fallback, bool]] = []
_SUBGRAPHS: list[Subgraph] = []


def _where(meta: Mapping[str, Any]) -> str:
    modules = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {}
    paths = [str(path).removeprefix("L['self'].") for path, _ in modules.values()]
    lines = [line.strip() for line in (meta.get("stack_trace") or "").splitlines()]
    places = [line for line in lines if line.startswith("File ")]
    return ", ".join(paths[-1:] + places[-1:])


def note_fallback(op: str, reason: str, meta: Mapping[str, Any], is_layer: bool = True) -> None:
    _FALLBACKS.append((Fallback(op, reason, _where(meta)), is_layer))


def note_subgraph(subgraph: Subgraph) -> None:
    _SUBGRAPHS.append(subgraph)


def fallbacks(*, all_ops: bool = False) -> list[Fallback]:
    """The convolutions, matrix products and attentions that were left to Inductor, and why.

    With `all_ops`, also every other op that it computes, such as a pooling or a layer norm.
    """
    return [fallback for fallback, is_layer in _FALLBACKS if is_layer or all_ops]


def subgraphs() -> list[Subgraph]:
    """The parts that our kernels compute, in the order in which they were compiled."""
    return list(_SUBGRAPHS)


def clear_report() -> None:
    """Empties what `fallbacks` and `subgraphs` list, as `torch.compiler.reset` also does."""
    _FALLBACKS.clear()
    _SUBGRAPHS.clear()
