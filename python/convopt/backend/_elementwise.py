"""ATen's elementwise ops, each as a `linalg.generic`. The compiler joins them into epilogues.

Inductor's decompositions have by now written every activation in terms of these few.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from .. import _mlir
from ._builder import TYPES, Builder, Tensor, Value
from ._nodes import INTEGERS, Order, Shape, example, hint, objection_to, shape_of
from ._rounding import CAST, COMPARISONS, comparison_type, must_round, narrow_comparison, rounded

aten, prims = torch.ops.aten, torch.ops.prims

# A node, a number, or a tuple of a scalar op of MLIR's and the formulas of its operands.
Formula = Any


def _of(op: str) -> Callable[..., Formula]:
    return lambda *operands: (op, *operands)


def _scaled(op: str) -> Callable[..., Formula]:
    return lambda a, b, alpha=1: (op, a, b if alpha == 1 else ("arith.mulf", b, alpha))


def _power(base: Formula, exponent: Formula) -> Formula:
    if exponent in {2, 3, 4}:
        return "arith.mulf", base, base if exponent == 2 else _power(base, exponent - 1)
    return "math.powf", base, exponent


def _negated(x: Node) -> Formula:
    return ("arith.subf", 0, x) if example(x).dtype in INTEGERS else ("arith.negf", x)


def _clamp(x: Formula, min: Formula = None, max: Formula = None) -> Formula:
    x = x if min is None else ("arith.maximumf", x, min)
    return x if max is None else ("arith.minimumf", x, max)


_FUNCTIONS = ["erf", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "tanh", "sin", "cos"]
_FUNCTIONS += ["floor", "ceil"]
_FORMULAS: dict[object, Callable[..., Formula]] = {
    aten.add.Tensor: _scaled("arith.addf"),
    aten.add.Scalar: _scaled("arith.addf"),
    aten.sub.Tensor: _scaled("arith.subf"),
    aten.sub.Scalar: _scaled("arith.subf"),
    aten.mul.Tensor: _of("arith.mulf"),
    aten.mul.Scalar: _of("arith.mulf"),
    aten.div.Tensor: _of("arith.divf"),
    aten.div.Scalar: _of("arith.divf"),
    prims.fma.default: _of("math.fma"),
    aten.neg.default: _negated,
    aten.abs.default: _of("math.absf"),
    aten.maximum.default: _of("arith.maximumf"),
    aten.minimum.default: _of("arith.minimumf"),
    aten.clamp_min.default: _of("arith.maximumf"),
    aten.clamp_max.default: _of("arith.minimumf"),
    aten.clamp.default: _clamp,
    aten.relu.default: lambda x: ("arith.maximumf", x, 0),
    aten.reciprocal.default: lambda x: ("arith.divf", 1, x),
    aten.sigmoid.default: lambda x: (
        "arith.divf",
        1,
        ("arith.addf", 1, ("math.exp", ("arith.negf", x))),
    ),
    aten.pow.Tensor_Scalar: _power,
    aten.where.self: _of("arith.select"),
    aten.logical_and.default: _of("arith.andi"),
    aten.logical_or.default: _of("arith.ori"),
    aten.bitwise_and.Tensor: _of("arith.andi"),
    aten.bitwise_or.Tensor: _of("arith.ori"),
    aten.logical_xor.default: _of("arith.xori"),
    aten.bitwise_xor.Tensor: _of("arith.xori"),
    aten.logical_not.default: lambda x: ("arith.xori", x, -1),
    aten.bitwise_not.default: lambda x: ("arith.xori", x, -1),
    aten.clone.default: lambda x, memory_format=None: x,
    CAST: lambda x, dtype: x,
    **{getattr(aten, name).default: _of(f"math.{name}") for name in _FUNCTIONS},
    **{op: _of(f"arith.cmpf {predicate},") for op, predicate in COMPARISONS.items()},
}
_BITWISE = {"arith.andi", "arith.ori", "arith.xori"}
# The form for integers of each op that has one.
_ON_INTEGERS = {
    **{op: op for op in (*_BITWISE, "arith.select")},
    **{f"arith.{op}f": f"arith.{op}i" for op in ("add", "sub", "mul")},
    **{f"arith.cmpf o{test},": f"arith.cmpi s{test}," for test in ("lt", "le", "gt", "ge")},
    "arith.cmpf oeq,": "arith.cmpi eq,",
    "arith.cmpf une,": "arith.cmpi ne,",
    "arith.maximumf": "arith.maxsi",
    "arith.minimumf": "arith.minsi",
    "math.absf": "math.absi",
}


def f32_bits(number: float) -> str:
    """A literal that is exact, and that also spells infinities and NaN."""
    with np.errstate(over="ignore"):
        return f"0x{np.float32(number).view(np.uint32):08X} : f32"


def literal(number: float, dtype: torch.dtype) -> str:
    """A number as an element of that type, exactly."""
    if dtype == torch.bool or dtype in INTEGERS:
        return str(bool(number)).lower() if dtype == torch.bool else str(int(number))
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        element = torch.tensor([number], dtype=torch.float64).to(dtype)
        return f"0x{bytes(element.view(torch.uint8).flip(0).tolist()).hex()}"


def _domain(node: Node) -> str:
    """The type in which the node computes."""
    dtype = comparison_type(node) or example(node).dtype
    return TYPES[dtype] if dtype in INTEGERS else "f32"


def _ops(formula: Formula) -> Iterator[str]:
    if isinstance(formula, tuple):
        yield formula[0]
        for operand in formula[1:]:
            yield from _ops(operand)


def uniform(leaf: Formula) -> Formula:
    """The number that a tensor is filled with, or else the leaf itself."""
    if isinstance(leaf, Node) and leaf.target in {aten.full.default, aten.scalar_tensor.default}:
        number = leaf.args[-1]
        if isinstance(number, int | float) and not objection_to(example(leaf)):
            return rounded(number, example(leaf).dtype)
    return leaf


def _leaves(formula: Formula) -> Iterator[Formula]:
    if isinstance(formula, tuple):
        for operand in formula[1:]:
            yield from _leaves(operand)
    else:
        yield uniform(formula)


class _Body:
    """The scalar ops of one generic. Floats are computed as f32."""

    def __init__(self, node: Node, operands: Sequence[Node]) -> None:
        self._node, self._operands = node, operands
        self.lines: list[str] = []

    def _write(self, text: str) -> str:
        self.lines.append(f"%s{len(self.lines)} = {text}")
        return f"%s{len(self.lines) - 1}"

    def compute(self, formula: Formula, wanted: str, rounds: bool = True) -> str:
        """Unless it `rounds`, the compiler may give a fused reader the value in f32."""
        formula = uniform(formula)
        if wanted.startswith("i") and isinstance(formula, int):
            number = int(formula != 0) if wanted == "i1" else int(formula)
            return self._write(f"arith.constant {number} : {wanted}")
        name, given = self._compute(formula)
        if given == wanted:
            return name
        if given.startswith("i") and wanted == "i1":
            return self._write(f"arith.cmpi ne, {name}, {self.compute(0, given)} : {given}")
        if given.startswith("i") and wanted.startswith("i"):
            cast = {"i1": "extui", "i32": "extsi", "i64": "trunci"}[given]
            return self._write(f"arith.{cast} {name} : {given} to {wanted}")
        if given != "f32":
            widen = {"i1": "uitofp", "i32": "sitofp", "i64": "sitofp"}.get(given, "extf")
            name = self._write(f"arith.{widen} {name} : {given} to f32")
        if wanted == "i1":
            return self._write(f"arith.cmpf une, {name}, {self.compute(0, 'f32')} : f32")
        if wanted.startswith("i"):
            return self._write(f"arith.fptosi {name} : f32 to {wanted}")
        flags = "" if rounds else " fastmath<contract>"
        return (
            name
            if wanted == "f32"
            else self._write(f"arith.truncf {name}{flags} : f32 to {wanted}")
        )

    def _compute(self, formula: Formula) -> tuple[str, str]:
        if isinstance(formula, Node):
            name, own = f"%in{self._operands.index(formula)}", TYPES[example(formula).dtype]
            if must_round(formula) and formula.target not in _FORMULAS:
                # A layer hands its epilogue sums that it has not rounded.
                name = self._write(f"arith.extf {name} : {own} to f32")
                name = self._write(f"arith.truncf {name} : f32 to {own}")
            return name, own
        if not isinstance(formula, tuple):
            return self._write(f"arith.constant {f32_bits(formula)}"), "f32"
        op, *operands = formula
        domain = _domain(self._node)
        types = ["i1" if op in _BITWISE and domain == "f32" else domain] * len(operands)
        op = op if domain == "f32" else _ON_INTEGERS[op]
        if op == "arith.select":
            types[0] = "i1"
        elif dtype := narrow_comparison(self._node):
            types = [TYPES[dtype]] * 2
        name = self._write(f"{op} {', '.join(map(self.compute, operands, types))} : {types[-1]}")
        return name, "i1" if op.startswith("arith.cmp") else types[-1]


def _indexing(value: Value, shape: Shape, order: Order) -> str:
    """Where each element of a result with that shape and order finds its own in `value`."""
    missing = len(shape) - len(value.shape)
    indices = [
        "0"
        if value.shape[axis] == 1 and shape[missing + axis] != 1
        else f"d{order.index(missing + axis)}"
        for axis in value.order
    ]
    loops = ", ".join(f"d{loop}" for loop in range(len(shape)))
    return f"affine_map<({loops}) -> ({', '.join(indices)})>"


@dataclass(frozen=True)
class Elementwise:
    node: Node
    formula: Formula
    operands: list[Node]

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        shape, dtype = shape_of(self.node), example(self.node).dtype
        inputs = list(map(builder.settle, values))
        tensors: list[Tensor] = [value.tensor for value in inputs]
        empty = builder.empty(tuple(shape[axis] for axis in order), dtype, tensors[0])
        maps = [_indexing(value, shape, order) for value in [*inputs, Value(empty, order)]]
        iterators = ", ".join(['"parallel"'] * len(shape))
        elements = [f"%in{i}: {TYPES[t.dtype]}" for i, t in enumerate([*tensors, empty])]
        body = _Body(self.node, self.operands)
        result = body.compute(self.formula, TYPES[dtype], must_round(self.node))
        lines = [
            f"linalg.generic {{indexing_maps = [{', '.join(maps)}],",
            f"    iterator_types = [{iterators}]}}",
            f"    ins({_mlir.names(tensors)} : {_mlir.types(tensors)}) outs({empty}) {{",
            f"^bb0({', '.join(elements)}):",
            *(f"  {line}" for line in body.lines),
            f"  linalg.yield {result} : {TYPES[dtype]}",
            "} ->",
        ]
        return Value(builder.op("\n  ".join(lines), empty.shape, dtype), order)


def _spans(operands: Sequence[Node], node: Node) -> bool:
    """Whether the operands give the result its extents, and broadcast only where they plainly do.

    A symbolic extent that happens to be 1 broadcasts too, which no indexing map can say.
    """
    for back, size in enumerate(reversed(example(node).shape), start=1):
        along = [o for o in operands if example(o).dim() >= back and shape_of(o)[-back] != 1]
        if any(hint(example(operand).shape[-back]) != hint(size) for operand in along):
            return False
        if not along and shape_of(node)[-back] != 1:
            return False
    return True


def elementwise_of(node: Node) -> Elementwise | None:
    if node.target not in _FORMULAS or objection_to(example(node)):
        return None
    formula = _FORMULAS[node.target](*node.args, **node.kwargs)
    if _domain(node) != "f32" and not _ON_INTEGERS.keys() >= set(_ops(formula)):
        return None
    leaves = dict.fromkeys(_leaves(formula))
    operands = [leaf for leaf in leaves if not isinstance(leaf, int | float)]
    for operand in operands:
        if not isinstance(operand, Node) or objection_to(example(operand)):
            return None
        if example(operand).device != example(node).device:
            return None
    return Elementwise(node, formula, operands) if operands and _spans(operands, node) else None
