"""Chooses the kernels for a call of `conv` and its like, and keeps them in memory.

Kernels for one exact shape are the fastest, but a loop over lengths cannot afford to compile for
each. So calls that differ only in sizes and strides form a family, which gets exact kernels for its
first few shapes. From then on, a size that has varied is left to run time, within a range that
grows fourfold at a step. Strides cannot be left to run time, so after an operand's first few, it is
copied, until the same strides have come with many shapes, as those of a key cache do.
"""

import functools
import os
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from . import _kernel_cache
from ._device import open_device
from ._library import CompileError
from ._problem import Operation, Problem, View
from ._program import Program, Shape, dim_options
from ._routes import Operand, Routes

EXACT_SHAPES = 4
EXACT_STRIDES = 4
MOST_REFUSALS = 16
_REMEMBERED = 1024
_MAX_EXTENT = 2**31 - 2**16

Bounds = tuple[tuple[str, tuple[int, int]], ...]


class Plan(NamedTuple):
    """It has no program if the results are empty, or if some operands must be copied first."""

    results: Sequence[View]
    operands: tuple[View, ...] = ()
    program: Program | None = None
    # How the caller's arrays, and then the results, are the program's.
    tensors: tuple[Operand, ...] = ()
    # The program's run-time sizes at which the family has exact kernels.
    excluded: tuple[Shape, ...] = ()
    # Of the operands to make dense.
    copies: frozenset[int] = frozenset()


def _range_around(size: int) -> tuple[int, int]:
    bottom, top = 2, 16
    while top < size:
        bottom, top = top + 1, top * 4
    return bottom, max(size, min(top, _MAX_EXTENT))


class _Family:
    def __init__(self) -> None:
        self._exact: list[dict[str, int]] = []
        self._varied: set[str] = set()
        # For each operand, the strides that have kernels.
        self._strides: defaultdict[int, set[Shape]] = defaultdict(set)
        self._refusals: Counter[tuple[int, Shape]] = Counter()

    def must_copy(self, index: int, operand: View) -> bool:
        known = self._strides[index]
        if operand.dense_order() is not None or operand.strides in known:
            return False
        if len(known) < EXACT_STRIDES or self._refusals[index, operand.strides] >= MOST_REFUSALS:
            known.add(operand.strides)
            return False
        if len(self._refusals) >= _REMEMBERED:
            self._refusals.clear()
        self._refusals[index, operand.strides] += 1
        return True

    def bounds(self, sizes: dict[str, int]) -> Bounds:
        """Of the sizes to leave to run time."""
        if sizes not in self._exact and len(self._exact) < EXACT_SHAPES:
            self._exact.append(sizes)
        self._varied |= {name for name in sizes if sizes[name] != self._exact[0][name]}
        if sizes in self._exact:
            return ()
        # An extent of one has no stride, and decoding one query needs kernels of its own.
        names = sorted(name for name in self._varied if sizes[name] > 1)
        return tuple((name, _range_around(sizes[name])) for name in names)

    def exact_values(self, names: Sequence[str], sizes: dict[str, int]) -> tuple[Shape, ...]:
        """Of the `names`, in each exact shape that differs from `sizes` in them alone."""
        others = sizes.keys() - names
        alike = [exact for exact in self._exact if all(exact[n] == sizes[n] for n in others)]
        return tuple(tuple(exact[name] for name in names) for exact in alike if exact != sizes)


@functools.lru_cache(_REMEMBERED)
def _family(text: str, device: str) -> _Family:
    return _Family()


# For CUDA tensors, what follows from the plans.
ROUTES = Routes()
_sources: weakref.WeakKeyDictionary[Program, str] = weakref.WeakKeyDictionary()
# Guards the families, and keeps two threads from compiling the same.
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@functools.lru_cache(_REMEMBERED)
def _program(text: str, bounds: Bounds, device: str) -> Program:
    dims = dim_options(dict(bounds))
    program = Program(text, dims + _kernel_cache.options(True), open_device(device), "")
    _sources[program] = f"// {' --'.join(['conv-tune FILE', *dims])}\n{text}"
    return program


def _tensors(problem: Problem, given: Sequence[View]) -> Iterator[Operand]:
    """`given` are the caller's arrays and its results."""
    first = problem.operands[0]
    for index, (view, own) in enumerate(
        zip([*problem.operands, *problem.results], given, strict=True)
    ):
        # An expanded mask is read as a smaller one, and repeats along axes that q has.
        axes = (
            (index, view.axes.index(axis))
            if view.extent(axis) == n
            else (0, first.axes.index(axis))
            for axis, n in zip(view.given, own.shape, strict=True)
        )
        yield Operand(index, tuple(axes))


@functools.lru_cache(_REMEMBERED)
def plan(
    operation: Operation, views: tuple[tuple[Any, ...] | None, ...], device: str, in_place: bool
) -> Plan:
    """`views` are the fields of a View, or None, for each array.

    Unless they are used `in_place`, the arrays are packed on their way to the device.
    """
    given = [View(*view) if view else None for view in views]
    results = operation.results(*given)
    if all(0 in result.shape for result in results):
        return Plan(results)
    problem = operation.problem(*given)
    operands = tuple(problem.operands)
    if not in_place:
        problem = problem.packed()
    sizes = problem.sizes()
    with _lock:
        family = _family(problem.packed().text(sizes), device)
        if copies := frozenset(i for i, v in enumerate(problem.operands) if family.must_copy(i, v)):
            return Plan(results, copies=copies)
        bounds = family.bounds(sizes)
        try:
            program = _program(problem.text(dict(bounds)), bounds, device)
        except CompileError as error:
            # The caller has never seen the text that the error points into.
            reason = str(error).partition("\n")[0].rpartition("error: ")[2]
            named = zip(operands, filter(None, given), strict=True)
            arrays = ", ".join(str(view._replace(name=own.name)) for own, view in named)
            raise CompileError(f"cannot compile {problem.op} for {arrays}: {reason}") from None
        excluded = family.exact_values(program.sizes, sizes)
    # This raises for sizes that the program refuses.
    program.bind(tuple(operand.shape for operand in operands), prepared=False)
    tensors = tuple(_tensors(problem, [*filter(None, given), *results]))
    return Plan(results, operands, program, tensors, excluded)


def sources() -> list[str]:
    """The MLIR of each program that `conv`, `conv_transpose` and `attention` keep in memory.

    Its first line is the command that tunes it.
    """
    with _lock:
        return list(_sources.values())


def forget() -> None:
    """Drops those programs, so that the next calls see what has been tuned since."""
    with _lock:
        for cache in plan, _program, _family:
            cache.cache_clear()
        ROUTES.clear()
        _sources.clear()
