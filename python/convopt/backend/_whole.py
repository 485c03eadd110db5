"""Keeps each norm and softmax one op, where Inductor would take it apart.

Each op here is PyTorch's own under another name, so it is still right if the compiler refuses it.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.nn import functional

from ._nodes import FLOATS, arguments_of, example, fix, is_part_of, objection_to
from ._tracing import define_op

aten = torch.ops.aten

# That of PyTorch's own attention, which stays with Inductor and is reported as a whole.
SAFE_SOFTMAX = "aten._safe_softmax"


def _define(schema: str, kernel: Callable[..., Tensor]) -> Any:
    def fake(x: Tensor, *_: Any) -> Tensor:
        return torch.empty_like(x)

    def real(x: Tensor, *arguments: Any) -> Tensor:
        wide = (each.float() if isinstance(each, Tensor) else each for each in (x, *arguments))
        return fake(x).copy_(kernel(*wide))

    return define_op(f"{schema} -> Tensor", real, fake)


def _norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, kind: str, count: int, epsilon: float
) -> Tensor:
    if kind == "group":
        return functional.group_norm(x, count, scale, bias, epsilon)
    if kind == "rms":
        return functional.rms_norm(x, list(x.shape[-count:]), scale, epsilon)
    return functional.layer_norm(x, x.shape[-count:], scale, bias, epsilon)


# `count` is that of the groups, or else of the last axes.
NORM = _define(
    "norm(Tensor x, Tensor? scale, Tensor? bias, str kind, int count, float epsilon)", _norm
)
SOFTMAX = _define(
    "softmax(Tensor x, int axis, bool log)",
    lambda x, axis, log: x.log_softmax(axis) if log else x.softmax(axis),
)


def _layer_norm(x: Tensor, shape: list[int], scale: Any, bias: Any, epsilon: float) -> Any:
    return x, scale, bias, "layer", len(shape), epsilon


def _group_norm(x: Tensor, scale: Any, bias: Any, *rest: Any) -> Any:
    *_, groups, epsilon = rest
    fix(x.shape[1], groups)
    return x, scale, bias, "group", int(groups), epsilon


def _kept_whole(general: Callable[..., Any], spell: Callable[..., Any], *arguments: Any) -> Any:
    """The statistics come from Inductor's own form. Unless a gradient needs them, that is dead."""
    y, *statistics = general(*arguments)
    x, *_, kind, _, epsilon = ours = spell(*arguments)
    is_taken = x.dtype in FLOATS and not objection_to(x) and isinstance(epsilon, float)
    if is_taken and y.dtype == x.dtype and (kind != "group" or x.dim() <= 5):
        whole = NORM(*ours)
        y = whole.contiguous() if y.is_contiguous() else whole
    return y, *statistics


def norms_kept_whole(table: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """Decompositions to put in the place of those in `table`."""
    spellings: dict[Any, Callable[..., Any]] = {
        aten.native_layer_norm.default: _layer_norm,
        aten.native_group_norm.default: _group_norm,
    }
    return {op: partial(_kept_whole, table[op], spell) for op, spell in spellings.items()}


def _operands(node: object, *targets: object) -> list[Any]:
    """Those of a node that has such a target. Otherwise, none that match anything."""
    if isinstance(node, Node) and node.target in targets:
        return list(arguments_of(node).values())
    return [None] * 4


def _softmax(root: Node) -> tuple[Any, ...] | None:
    """The op's arguments, if `root` ends `e / sum(e)` or `s - log(sum(e))`, for `e = exp(s)`."""
    first, second, *factor = arguments_of(root).values()
    is_log = root.target is aten.sub.Tensor
    total = _operands(second, aten.log.default)[0] if is_log else second
    weights, axes, keeps_axis, dtype = _operands(total, aten.sum.dim_IntList)
    shifted = _operands(weights, aten.exp.default)[0]
    x, peak, alpha, *_ = _operands(shifted, aten.sub.Tensor)
    if not (keeps_axis and axes and len(axes) == 1 and {alpha, *factor} == {1}) or dtype:
        return None
    is_shifted = _operands(peak, aten.amax.default) == [x, axes, True]
    return (
        (x, axes[0], is_log) if is_shifted and first is (shifted if is_log else weights) else None
    )


def _rms_norm(root: Node) -> tuple[Any, ...] | None:
    """The op's arguments, if `root` ends `x * rsqrt(mean(x ** 2) + epsilon)` over last axes."""
    x, factor = root.args
    radicand = _operands(factor, aten.rsqrt.default)[0]
    mean, epsilon, alpha, *_ = _operands(radicand, aten.add.Tensor, aten.add.Scalar)
    squares, axes, keeps_axes, dtype = _operands(mean, aten.mean.dim)
    if not (keeps_axes and axes and alpha == 1 and isinstance(epsilon, float)) or dtype:
        return None
    if _operands(squares, aten.pow.Tensor_Scalar) != [x, 2] or not (rank := example(root).dim()):
        return None
    is_last = {axis % rank for axis in axes} == set(range(rank - len(axes), rank))
    return (x, None, None, "rms", len(axes), epsilon) if is_last and epsilon >= 0 else None


_WRITTEN_OUT = {
    aten.div.Tensor: (SOFTMAX, _softmax),
    aten.sub.Tensor: (SOFTMAX, _softmax),
    aten.mul.Tensor: (NORM, _rms_norm),
}


def fuse_written_layers(graph: Graph) -> int:
    """Joins each softmax and RMS norm again, once attention has been looked for. Counts them."""
    count = 0
    for root in [node for node in graph.nodes if node.target in _WRITTEN_OUT]:
        op, match = _WRITTEN_OUT[root.target]
        y, arguments = example(root), match(root)
        if not arguments or objection_to(y) or y.dim() == 0 or is_part_of(root, SAFE_SOFTMAX):
            continue
        with y.fake_mode:
            ours = torch.empty_like(example(arguments[0]))
        if (ours.dtype, ours.stride()) == (y.dtype, y.stride()):
            root.target, root.args, root.kwargs = op, arguments, {}
            count += 1
    if count:
        graph.eliminate_dead_code()
    return count
