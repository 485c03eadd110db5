"""Where a fused kernel, which computes in f32, must round as eager PyTorch does."""

from typing import Any

import torch
from torch.fx import Graph, Node

from ._nodes import example, is_part_of

aten = torch.ops.aten

CAST = torch.ops.prims.convert_element_type.default
NARROW = (torch.float16, torch.bfloat16)
# MLIR's predicate for each of ATen's comparisons.
COMPARISONS = {
    getattr(getattr(aten, name), overload): predicate
    for name, predicate in zip(
        ("eq", "ne", "lt", "le", "gt", "ge"),
        ("oeq", "une", "olt", "ole", "ogt", "oge"),
        strict=True,
    )
    for overload in ("Scalar", "Tensor")
}


def is_users_rounding(node: Node) -> bool:
    """A cast to 16 bits that the model asks for, unlike the one that ends a decomposed op."""
    if node.target is aten.copy.default:
        source = node.args[1]
        is_asked = isinstance(source, Node) and example(source).dtype != example(node).dtype
    else:
        is_asked = node.target is CAST and is_part_of(node, "aten._to_copy")
    return is_asked and example(node).dtype in NARROW


def must_round(node: Node) -> bool:
    """Whether even a reader in the same kernel must see the node's result in its own type."""
    is_emulated = torch._inductor.config.emulate_precision_casts and example(node).dtype in NARROW
    return is_emulated or is_users_rounding(node)


def rounded(number: float, dtype: torch.dtype) -> float:
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        return torch.tensor(number, dtype=torch.float64).to(dtype).item()


def comparison_type(node: Node) -> torch.dtype | None:
    """The type to which the node converts two operands to compare them, if it does."""
    if node.target not in COMPARISONS:
        return None
    given = (example(each) if isinstance(each, Node) else each for each in node.args)
    # Of a number, symbolic or not, only the kind counts.
    kinds: dict[type, Any] = {float: 0.0, torch.SymFloat: 0.0}
    operands = [x if isinstance(x, torch.Tensor) else kinds.get(type(x), 0) for x in given]
    return torch.result_type(*operands)


def narrow_comparison(node: Node) -> torch.dtype | None:
    """The same, if that type has 16 bits."""
    return dtype if (dtype := comparison_type(node)) in NARROW else None


def _through_bits(node: Node, dtype: torch.dtype) -> Node:
    """Inductor cannot see through a tensor's bits, and so leaves out no rounding before them."""
    bits = node.graph.call_function(aten.view.dtype, (node, torch.int16))
    return node.graph.call_function(aten.view.dtype, (bits, dtype))


def _converted(operand: Any, dtype: torch.dtype) -> Any:
    if not isinstance(operand, Node):
        return rounded(operand, dtype)
    if isinstance(example(operand), torch.Tensor) and example(operand).dtype != dtype:
        return _through_bits(operand.graph.call_function(CAST, (operand, dtype)), dtype)
    return operand


def round_in_inductor(graph: Graph) -> None:
    """Has Inductor's kernels round as ours do: each cast, and the operands of comparisons."""
    for node, dtype in [(node, narrow_comparison(node)) for node in graph.nodes]:
        if dtype:
            with graph.inserting_before(node):
                node.args = tuple(_converted(operand, dtype) for operand in node.args)
        elif is_users_rounding(node):
            users = [user for user in node.users if user.op != "output"]
            with graph.inserting_before(node.next):
                narrow = _through_bits(node, example(node).dtype)
            for user in users:
                user.replace_input_with(node, narrow)
