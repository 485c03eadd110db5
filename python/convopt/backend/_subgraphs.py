"""Compiles a graph's subgraphs, and finds the layers at fault in one that is refused."""

import re
from collections.abc import Iterator
from typing import Any

from .._library import CompileError
from ._fallbacks import note_layer
from ._nodes import example
from ._options import Options
from ._partition import Partition
from ._runtime import Compiled, compile_text
from ._translate import Translation, translate

# Kernels are chosen for a size's upper bound. One further than this many times from the size at
# hand is not the user's, but some guard's.
_MOST_HEADROOM = 64


def _bounds(translation: Translation, shapes: Any) -> dict[str, tuple[int, int]]:
    bounds = {}
    for extent, name in translation.names.items():
        most = shapes.bound_sympy(extent).upper
        if most <= _MOST_HEADROOM * shapes.size_hint(extent):
            bounds[name] = 0, int(most)
    return bounds


def compile_subgraphs(
    partition: Partition, shapes: Any, options: Options
) -> Iterator[tuple[Translation, Compiled]]:
    """`shapes` is the graph's `ShapeEnv`. Equal subgraphs, such as a model's blocks, share code."""
    known: dict[str, Compiled] = {}
    waiting = partition.subgraphs()[::-1]
    while waiting:
        groups = waiting.pop()
        translation = translate(partition, groups)
        results = [(len(v.tensor.shape), v.tensor.dtype) for v in translation.results.values()]
        device, bounds = example(groups[0].result).device, _bounds(translation, shapes)
        key = f"{translation.text}{device}{bounds}"
        try:
            if key not in known:
                known[key] = compile_text(translation.text, results, device, bounds, options)
        except CompileError as error:
            if options.pins or options.require_tuned:
                # A demand that cannot be met is an error, and is never ignored.
                raise
            if half := len(groups) // 2:
                waiting += groups[half:], groups[:half]
            else:
                reason = re.sub(r"^\S+ error: ", "", str(error).partition("\n")[0])
                note_layer(groups[0].layer.node, f"the compiler refused it: {reason}")
        else:
            yield translation, known[key]
