"""Keeps the shapes of one MLIR function's tensors, and writes the view ops between them.

PyTorch numbers a tensor's axes one way, and its strides may lay them out in another, while MLIR's
tensors are row-major. So a `Value` pairs an MLIR tensor with the permutation and the reshape that
make PyTorch's of it. Those are written only when an op needs them, and a network that stays
channels-last comes out with no transpose at all.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import sympy
import torch

from .. import _mlir, _torch
from ._nodes import Extent, Order, Shape, inverse, is_static, row_major

TYPES = {dtype: name for name, dtype in _torch.TYPES.items()}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    dtype: torch.dtype

    @property
    def type(self) -> str:
        return tensor_type(self.shape, self.dtype)

    def __str__(self) -> str:
        return f"{self.name} : {self.type}"


@dataclass(frozen=True)
class Value:
    tensor: Tensor
    # PyTorch's number for each of the tensor's axes.
    order: Order
    # The shape that it is then given, if another.
    reshaped: Shape | None = None

    @property
    def shape(self) -> Shape:
        own = tuple(self.tensor.shape[axis] for axis in inverse(self.order))
        return own if self.reshaped is None else self.reshaped

    def before_reshape(self) -> "Value":
        return replace(self, reshaped=None)

    def first_axis_apart(self) -> Shape:
        """The axes that the reshape joins into its first."""
        own, first = self.before_reshape().shape, sympy.expand(self.shape[0])
        products = _boundaries(own)
        return own[: products.index(first, 1)] if first in products[1:] else self.shape[:1]

    def reshape(self, shape: Shape) -> "Value":
        return replace(self, reshaped=None if shape == self.before_reshape().shape else shape)


def as_it_lies(tensor: Tensor) -> Value:
    return Value(tensor, row_major(len(tensor.shape)))


def tensor_type(shape: Shape, dtype: torch.dtype) -> str:
    return _mlir.tensor_type((n if n.is_Integer else None for n in shape), TYPES[dtype])


def _boundaries(shape: Shape) -> list[Extent]:
    """For each axis and for the end, the product of the extents before."""
    return [sympy.expand(n) for n in itertools.accumulate(shape, operator.mul, initial=1)]


def _groups(shape: Shape, cuts: set[Extent]) -> list[list[int]]:
    groups: list[list[int]] = []
    for axis, before in enumerate(_boundaries(shape)[:-1]):
        if not groups or (before in cuts and shape[axis] != 1):
            groups.append([])
        groups[-1].append(axis)
    return groups


class Builder:
    def __init__(self) -> None:
        self._function = _mlir.Function()
        self._holders: dict[Extent, tuple[Tensor, int]] = {}
        # The names of the arguments' `?` extents.
        self.names: dict[Extent, str] = {}
        # Sizes that no tensor tells. For each, the function takes a last argument of shape (n, 0).
        self.sizes: list[Extent] = []

    def argument(self, shape: Shape, dtype: torch.dtype, attributes: _mlir.Attributes) -> Tensor:
        if not is_static(shape):
            names = [
                "" if n.is_Integer else self.names.setdefault(n, f"n{len(self.names)}")
                for n in shape
            ]
            attributes = {**attributes, "convopt.dims": names}
        name, _ = self._function.argument(tensor_type(shape, dtype), attributes)
        return self._hold(Tensor(name, shape, dtype))

    def op(self, text: str, shape: Shape, dtype: torch.dtype) -> Tensor:
        """`text` runs up to the result's type."""
        name, _ = self._function.op(text, tensor_type(shape, dtype))
        return self._hold(Tensor(name, shape, dtype))

    def finish(self, results: Sequence[Tensor], attributes: _mlir.Attributes) -> str:
        return self._function.finish(results, attributes)

    def _hold(self, tensor: Tensor) -> Tensor:
        for axis, extent in enumerate(tensor.shape):
            self._holders.setdefault(extent, (tensor, axis))
        return tensor

    def index(self, extent: Extent, near: Tensor | None = None) -> str:
        """The extent as a value. Taken from `near`, it ties the op to no other tensor."""
        if extent.is_Integer:
            return self._function.write(f"arith.constant {extent} : index")
        if near and extent in near.shape:
            tensor, axis = near, near.shape.index(extent)
        elif extent in self._holders:
            tensor, axis = self._holders[extent]
        elif (extent.is_Add or extent.is_Mul) and extent.as_content_primitive()[0].is_Integer:
            op = "arith.addi" if extent.is_Add else "arith.muli"
            terms = [self.index(term, near) for term in extent.args]
            return functools.reduce(
                lambda a, b: self._function.write(f"{op} {a}, {b} : index"), terms
            )
        else:
            self.sizes.append(extent)
            tensor, axis = self.argument((extent, sympy.Integer(0)), torch.float32, {}), 0
        position = self.index(sympy.Integer(axis))
        return self._function.write(f"tensor.dim {tensor.name}, {position} : {tensor.type}")

    def _list(self, extents: Sequence[Extent], near: Tensor) -> str:
        return f"[{', '.join(str(n) if n.is_Integer else self.index(n, near) for n in extents)}]"

    def empty(self, shape: Shape, dtype: torch.dtype, near: Tensor) -> Tensor:
        sizes = ", ".join(self.index(n, near) for n in shape if not n.is_Integer)
        name = self._function.write(f"tensor.empty({sizes}) : {tensor_type(shape, dtype)}")
        return Tensor(name, shape, dtype)

    def settle(self, value: Value) -> Value:
        """The same value, with its reshape written."""
        if value.reshaped is None:
            return value
        source, shape = self.arrange(value.before_reshape()), value.reshaped
        old, new = _boundaries(source.shape), _boundaries(shape)
        cuts = (set(old) & set(new)) - {1, old[-1], new[-1]}
        joined, split = _groups(source.shape, cuts), _groups(shape, cuts)
        if not (joined and split):
            joined = split = []
        between, wanted = (
            tuple(math.prod(extents[axis] for axis in group) for group in groups)
            for extents, groups in ((source.shape, joined), (shape, split))
        )
        if len(between) < len(source.shape):
            text = f"tensor.collapse_shape {source.name} {joined} : {source.type} into"
            source = self.op(text, between, source.dtype)
        if source.type != tensor_type(wanted, source.dtype):
            # A guard has fixed a product, but not its factors.
            source = self.op(f"tensor.cast {source} to", wanted, source.dtype)
        if len(between) < len(shape):
            text = f"tensor.expand_shape {source.name} {split} output_shape "
            text += f"{self._list(shape, source)} : {source.type} into"
            source = self.op(text, shape, source.dtype)
        return as_it_lies(source)

    def arrange(self, value: Value, order: Order | None = None) -> Tensor:
        """The value as a tensor with its axes in that order, or else in PyTorch's."""
        value = self.settle(value)
        source = value.tensor
        permutation = [value.order.index(axis) for axis in order or sorted(value.order)]
        if permutation == sorted(permutation):
            return source
        empty = self.empty(tuple(source.shape[axis] for axis in permutation), source.dtype, source)
        text = f"linalg.transpose ins({source}) outs({empty}) permutation = {permutation}"
        return replace(empty, name=self._function.write(text))

    def permute(self, value: Value, axes: Sequence[int]) -> Value:
        value = self.settle(value)
        return Value(value.tensor, tuple(map(axes.index, value.order)))

    def slice(self, value: Value, axis: int, start: Extent, length: Extent, step: Extent) -> Value:
        value = self.settle(value)
        source, at = value.tensor, value.order.index(axis)
        whole = [(sympy.Integer(0), extent, sympy.Integer(1)) for extent in source.shape]
        starts, shape, steps = zip(
            *whole[:at], (start, length, step), *whole[at + 1 :], strict=True
        )
        lists = " ".join(self._list(part, source) for part in (starts, shape, steps))
        text = f"tensor.extract_slice {source.name}{lists} : {source.type} to"
        return Value(self.op(text, shape, source.dtype), value.order)

    def broadcast(self, value: Value, shape: Shape) -> Value:
        own = (sympy.Integer(1),) * (len(shape) - len(value.shape)) + value.shape
        added = [axis for axis, extent in enumerate(shape) if own[axis] == 1 and extent != 1]
        if not added:
            return value.reshape(shape)
        kept = tuple(extent for axis, extent in enumerate(own) if axis not in added)
        source = self.arrange(value.reshape(kept))
        empty = self.empty(shape, source.dtype, source)
        text = f"linalg.broadcast ins({source}) outs({empty}) dimensions = {added}"
        return as_it_lies(replace(empty, name=self._function.write(text)))
