"""Keeps our part of a graph with Inductor's code for it, so that a cache gives back both.

A process that finds a graph in AOTAutograd's cache traces and rewrites nothing. It gets Inductor's
code, which names our subgraphs by their keys, and a `Record` with their texts. A record holds no
kernels: each process asks the compiler again, whose own cache knows of builds, targets and tuning.
"""

import functools
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from unittest import mock

from torch._inductor import compile_fx, config
from torch._inductor.output_code import CompiledFxGraph
from torch.fx import GraphModule

from .._library import CompileError, Error
from . import _report
from ._cache import key_setting
from ._options import Options
from ._subgraphs import Compiler, Source
from ._weights import Recipe, WithPackedWeights


@functools.cache
def _say_that_this_is_the_emulator() -> None:
    warnings.warn(
        "convopt runs CPU tensors on its GPU emulator, which is for checking, not for speed",
        stacklevel=1,
    )


@dataclass(frozen=True)
class Record:
    phase: str
    options: Options
    # Each subgraph, and its layers.
    calls: Sequence[tuple[Source, Counter[str]]]
    # Subgraphs that were split or left to Inductor, and what the compiler said of each.
    refusals: Mapping[Source, str]
    notes: Sequence[_report.Note]
    recipes: Sequence[Recipe]
    # Which of AOTAutograd's inputs Inductor's graph takes.
    kept: Sequence[int]
    # Changes to Inductor's configuration, for this graph alone.
    settings: Mapping[str, Any]

    def compile(self) -> Compiler:
        """Raises unless the compiler takes and refuses the same subgraphs as it did.

        AOTAutograd then compiles as if it had no cache.
        """
        compiler = Compiler(self.options)
        for source in self.refusals:
            with suppress(CompileError):
                compiler.compile(source)
        if compiler.refusals != self.refusals:
            raise Error("the compiler no longer refuses what it did when this graph was cached")
        for source, _ in self.calls:
            compiler.compile(source)
        return compiler

    def install(self, code: Any, compiler: Compiler) -> None:
        """Reports the graph, and has Inductor's code called with the packed weights."""
        for source, layers in self.calls:
            function = compiler.compile(source).function
            _report.note_subgraph(_report.Subgraph(self.phase, layers, source.text, function))
            if source.device.type == "cpu":
                _say_that_this_is_the_emulator()
        _report.publish(self.notes)
        if self.recipes:
            code.current_callable = WithPackedWeights(
                code.current_callable, self.recipes, self.kept
            )


# Of the graph that Inductor is at work on.
_MAKING: ContextVar[Record | None] = ContextVar("making", default=None)


class _Code(CompiledFxGraph):
    """What Inductor pickles. Unless it is being made, AOTAutograd has found it in its cache."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._record: Any = _MAKING.get()
        self._compiler: Compiler | None = None

    def after_deserialization(self, constants: Any) -> str:
        # This may fail, so it comes before the forward or the backward graph is reported.
        if not _MAKING.get():
            self._compiler = self._record.compile()
        return super().after_deserialization(constants)

    def post_compile(self, *arguments: Any, **keywords: Any) -> None:
        with config.patch(self._record.settings):
            super().post_compile(*arguments, **keywords)
        if self._compiler:
            self._record.install(self, self._compiler)


def compile_with_record(
    module: GraphModule, example_inputs: Sequence[Any], record: Record, **keywords: Any
) -> Any:
    """Inductor's code for a graph that has been rewritten, not yet installed."""
    token = _MAKING.set(record)
    try:
        # PyTorch has no hook for adding to an entry, nor for hearing that one has been loaded.
        with (
            config.patch({**key_setting(record), **record.settings}),
            mock.patch.object(compile_fx, "CompiledFxGraph", _Code),
        ):
            return compile_fx.compile_fx_inner(module, example_inputs, **keywords)
    finally:
        _MAKING.reset(token)
