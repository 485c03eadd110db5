"""One op on arrays whose axes have names, and the MLIR function that computes it.

An axis is named by a letter, so layouts, memory orders and missing axes are all one thing: an
array with the axes "chw" can be seen as "nhwc", where it has a batch of one and permuted strides.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from . import _mlir
from ._program import Shape

FLOATS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
TYPES = FLOATS | {"int32": "i32", "bool": "i1"}
# In bytes. Kernels gain nothing from more.
FULL_ALIGNMENT = 16


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> Shape:
    """`order` lists the axes from the outermost in."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


class View(NamedTuple):
    """An array, less its contents. While PyTorch traces, the numbers may be symbols."""

    dtype: str
    shape: Shape
    strides: Shape
    alignment: int = FULL_ALIGNMENT
    # What messages call it.
    name: str = ""
    axes: str = ""
    # For each axis, the run-time size that its extent follows, or a blank.
    follows: str = ""
    # The axes as the caller has them, however this is seen.
    given: str = ""

    @staticmethod
    def dense(dtype: str, extents: Mapping[str, int], axes: str, order: str) -> "View":
        """Of a new array, which has the `axes` and lies in memory in their `order`."""
        if sorted(order) != sorted(extents):
            raise ValueError(f"result_order is {order!r}, but must order {''.join(extents)!r}")
        shape = tuple(extents[axis] for axis in axes)
        strides = dense_strides(shape, [axes.index(axis) for axis in order if axis in axes])
        return View(dtype, shape, strides, axes=axes, given=axes)

    def __str__(self) -> str:
        return f"{self.name} of shape {self.shape}"

    def named(self, name: str, axes: str) -> "View":
        if len(axes) != len(self.shape):
            raise ValueError(f"{name} has shape {self.shape}, but must have the axes {axes!r}")
        return self._replace(name=name, axes=axes, given=axes)

    def extent(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def stride(self, axis: str) -> int:
        return self.strides[self.axes.index(axis)] if self.extent(axis) != 1 else 0

    def seen_as(self, axes: str, varying: Mapping[str, str] | None = None) -> "View":
        """`varying` gives the run-time size that each axis follows, if it has one."""
        return self._replace(
            shape=tuple(map(self.extent, axes)),
            strides=tuple(map(self.stride, axes)),
            axes=axes,
            follows="".join((varying or {}).get(axis, " ") for axis in axes),
        )

    def fitting(self, *orders: str) -> str:
        """The first order that this lies in, or else the first of all."""
        for order in orders:
            strides = [stride for stride in map(self.stride, order) if stride]
            if strides == sorted(strides, reverse=True):
                return order
        return orders[0]

    def dense_order(self) -> list[int] | None:
        """The order of the axes in memory, unless there are gaps or repeats."""
        plain = list(range(len(self.shape)))
        for order in plain, sorted(plain, key=lambda axis: -self.strides[axis]):
            axes = zip(self.shape, self.strides, dense_strides(self.shape, order), strict=True)
            if 0 in self.shape or all(n == 1 or ours == dense for n, ours, dense in axes):
                return order
        return None

    def require_float(self, *others: str) -> None:
        if self.dtype not in (allowed := [*FLOATS, *others]):
            raise TypeError(
                f"{self.name} is {self.dtype}; convert it to one of {', '.join(allowed)}"
            )

    def require_type_of(self, other: "View", *others: str) -> None:
        if self.dtype not in (other.dtype, *others):
            raise TypeError(
                f"{self.name} is {self.dtype}, but {other.name} is {other.dtype}; "
                "convert them to one type"
            )

    def tensor_type(self, dynamic: Collection[str]) -> str:
        pairs = zip(self.shape, self.follows, strict=True)
        extents = (None if size in dynamic else n for n, size in pairs)
        return _mlir.tensor_type(extents, TYPES[self.dtype])

    def placement(self) -> dict[str, object]:
        """The attributes that say how an argument lies in memory."""
        attributes: dict[str, object] = {}
        if (order := self.dense_order()) is None:
            attributes["convopt.strides"] = self.strides
        elif order != sorted(order):
            # Unlike strides, this holds whatever the run-time sizes are.
            attributes["convopt.order"] = _mlir.Verbatim(
                f"array<i64: {', '.join(map(str, order))}>"
            )
        if self.alignment < FULL_ALIGNMENT:
            attributes["convopt.align"] = self.alignment
        return attributes


def check_precision(precision: str | None) -> None:
    if precision not in (None, "f32", "tf32"):
        raise ValueError(f"precision is {precision!r}, but must be 'f32' or 'tf32'")


class Problem(NamedTuple):
    """An op of the dialect. Its tensors have their axes in the order that its attributes say."""

    op: str
    # Those that are None are left out.
    attributes: Mapping[str, Any]
    operands: Sequence[View]
    # The keywords before the last operands, which are optional.
    clauses: Sequence[str]
    results: Sequence[View]

    def sizes(self) -> dict[str, int]:
        """Each extent that may be left to run time, as the first operand that has it says."""
        sizes: dict[str, int] = {}
        for operand in self.operands:
            for size, extent in zip(operand.follows, operand.shape, strict=True):
                if size != " ":
                    sizes.setdefault(size, extent)
        return sizes

    def packed(self) -> "Problem":
        """The same, for operands that are dense, row-major and aligned."""
        operands = [
            view._replace(
                strides=dense_strides(view.shape, range(len(view.shape))), alignment=FULL_ALIGNMENT
            )
            for view in self.operands
        ]
        return self._replace(operands=operands)

    def text(self, dynamic: Collection[str]) -> str:
        """With `?` for the extents that follow the `dynamic` sizes."""
        function, values, unnamed = _mlir.Function(self.op), [], set(dynamic)
        for operand in self.operands:
            attributes = operand.placement()
            # The op ties the extents of later operands to these.
            if any(names := [size if size in unnamed else "" for size in operand.follows]):
                attributes["convopt.dims"] = names
                unnamed -= set(names)
            values.append(function.argument(operand.tensor_type(dynamic), attributes, operand.name))

        plain = len(values) - len(self.clauses)
        optional = dict(zip(self.clauses, values[plain:], strict=True))
        op = _mlir.named_op(self.op, values[:plain], self.attributes, optional)
        types = [result.tensor_type(dynamic) for result in self.results]
        return function.finish(function.op_with_results(op, types))


class Operation(Hashable, Protocol):
    """An op's options, as a hashable value. Its methods take a view, or None, for each array."""

    def results(self, *views: Any) -> Sequence[View]:
        """Checks the options and the arrays, and says what the caller gets."""

    def problem(self, *views: Any) -> Problem:
        """Of arrays that `results` has accepted."""
