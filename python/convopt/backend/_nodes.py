"""What a node of an ATen graph says about itself."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

# A SymPy integer, or an expression in the graph's symbolic sizes.
Extent = Any
Shape = tuple[Extent, ...]
# A tensor's axes, from the outermost in memory to the innermost.
Order = tuple[int, ...]

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
INTEGERS = (torch.int32, torch.int64)


class UnsupportedError(Exception):
    """Says why something is left to Inductor."""


def example(node: Node) -> Any:
    """What the node gave when it was traced: a fake tensor, a symbolic number, or a tuple."""
    return node.meta.get("val")


def is_part_of(node: Node, op: str) -> bool:
    """Whether a decomposition of that op made the node. By name, as an op may have two objects."""
    return str(node.meta.get("original_aten")).startswith(f"{op}.")


def extent_of(size: Any) -> Extent:
    """A size that a guard has fixed is an integer, such as that of a flattened image."""
    size = example(size) if isinstance(size, Node) else size
    if not isinstance(size, torch.SymInt):
        return sympy.Integer(size)
    expression, traced = size.node.expr, size.node.hint
    if traced is not None and not expression.is_Atom and statically_known_true(size == traced):
        return sympy.Integer(traced)
    return expression


def fix(*sizes: int | torch.SymInt) -> None:
    """Guards on sizes that a kernel must know, and that no model changes between calls."""
    for size in sizes:
        int(size)


def shape_of(node: Node) -> Shape:
    return tuple(map(extent_of, example(node).shape))


def is_static(extents: Sequence[Extent]) -> bool:
    return all(extent.is_Integer for extent in extents)


def hint(size: int | torch.SymInt) -> int:
    """The value that a size had when the graph was traced. Asking adds no guard."""
    return int(size.node.hint) if isinstance(size, torch.SymInt) else size


def arguments_of(node: Node) -> dict[str, Any]:
    """By their names in the op's schema, and with its defaults."""
    assert isinstance(node.target, torch._ops.OpOverload)
    schema = node.target._schema.arguments
    defaults = {argument.name: argument.default_value for argument in schema}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def row_major(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def order_of(node: Node) -> Order:
    """The order that eager PyTorch gives the node's tensor."""
    tensor = example(node)
    steps = [(hint(s), hint(n)) for s, n in zip(tensor.stride(), tensor.shape, strict=True)]
    return tuple(sorted(range(tensor.dim()), key=steps.__getitem__, reverse=True))


def lies_in(node: Node, order: Order) -> bool:
    """Whether the node's tensor is dense in that order, at every size."""
    shape, strides, step = shape_of(node), example(node).stride(), sympy.Integer(1)
    for axis in reversed(order):
        if shape[axis] != 1 and sympy.expand(extent_of(strides[axis]) - step) != 0:
            return False
        step *= shape[axis]
    return True


def objection_to(tensor: Any) -> str | None:
    """Why no kernel of ours can read or write such a tensor."""
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        return "it works on something other than a strided tensor"
    if tensor.device.type not in {"cuda", "cpu"}:
        return f"its tensors are on {tensor.device}, but must be on a CUDA device or the CPU"
    if tensor.dtype not in {*FLOATS, *INTEGERS, torch.bool}:
        return f"its tensors are {tensor.dtype}, but must be float32, float16 or bfloat16"
    if free_unbacked_symbols(tensor):
        return "a size of its tensors depends on data"
    if any(extent_of(size) == 0 for size in tensor.shape):
        return "one of its tensors is empty, so there is nothing to multiply"
    return None
