"""Works on Dynamo's graph, which still tells a layer's weight from any other operand."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._C import DispatchKey
from torch._guards import CompileContext
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from ._nodes import fix, objection_to

# A function that has been compiled this often has weights that truly vary, and Dynamo would soon
# give up on it.
_MOST_COMPILATIONS = 4

_LIBRARY = torch.library.Library("convopt_backend", "FRAGMENT")  # type: ignore[no-untyped-call]


def define_op(schema: str, real: Callable[..., Tensor], fake: Callable[..., Tensor]) -> Any:
    """An op that tracing does not take apart."""
    name = _LIBRARY.define(schema)  # type: ignore[no-untyped-call]
    op = getattr(torch.ops.convopt_backend, name).default
    torch.library.register_kernel(op, None, real, lib=_LIBRARY)
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    return op


@contextmanager
def traced_as(op: Any, kernel: Callable[..., Any], keys: Iterable[DispatchKey]) -> Iterator[None]:
    """Only the Python dispatcher sees this kernel, so eager code on other threads does not."""
    kernels = dict(op.py_kernels)
    op.py_kernels.update(dict.fromkeys(keys, kernel))
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels.clear()
        op.py_kernels.update(kernels)
        op._dispatch_cache.clear()


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    *rest: Any,
) -> Tensor:
    """The fast path of `nn.TransformerEncoderLayer`, which ATen has as one opaque op."""
    norm1, norm2, up, down = (rest[index : index + 2] for index in range(0, 8, 2))
    mask, mask_type = rest[8:]
    if mask is not None:
        hides_keys = mask_type == 1
        mask = (mask[:, None, None] if hides_keys else mask).logical_not()

    def attend(x: Tensor) -> Tensor:
        qkv = F.linear(x, qkv_weight, qkv_bias).view(*x.shape[:2], 3, heads, width // heads)
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, mask)
        return F.linear(attended.transpose(1, 2).flatten(2), out_weight, out_bias)

    def feed(x: Tensor) -> Tensor:
        x = F.linear(x, *up)
        return F.linear(F.gelu(x) if use_gelu else F.relu(x), *down)

    for block, (weight, bias) in ((attend, norm1), (feed, norm2)):
        if norm_first:
            x = x + block(F.layer_norm(x, [width], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), [width], weight, bias, eps)
    return x.contiguous()


def _as_group_norm(node: Node) -> None:
    """ATen would make a batch norm of an instance norm, over a contiguous copy."""
    given = inspect.signature(F.instance_norm).bind(*node.args, **node.kwargs)
    given.apply_defaults()
    x, mean, variance, weight, bias, uses_input, _, eps = given.args
    shape = x.meta["example_value"].shape
    if uses_input is True and mean is None and variance is None and isinstance(shape[1], int):
        with node.graph.inserting_before(node):
            grouped = node.graph.call_function(F.group_norm, (x, shape[1], weight, bias, eps))
        grouped.meta = dict(node.meta)
        node.op, node.target, node.args, node.kwargs = "call_method", "contiguous", (grouped,), {}


_TAKE_WEIGHTS = {
    F.linear,
    *(F.conv1d, F.conv2d, F.conv3d, torch.convolution),
    *(F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d),
}


def _marked_sizes(module: GraphModule) -> set[Any]:
    """The symbols that the user has called `mark_dynamic` on, and that no guard may fix."""
    return {
        symbol
        for node in module.graph.find_nodes(op="placeholder")
        if (argument := node.meta.get("grapharg"))
        for axis in getattr(argument.example, "_dynamo_dynamic_indices", ())
        for symbol in free_symbols(node.meta["example_value"].shape[axis])
    }


def expose_layers(module: GraphModule) -> None:
    """Opens ATen's fused encoder layer, respells instance norms, and fixes weights' shapes."""
    compilation = CompileContext.current_compile_id()
    may_fix = not compilation or (compilation.frame_compile_id or 0) < _MOST_COMPILATIONS
    marked = _marked_sizes(module)
    for node in module.graph.nodes:
        if node.target is torch._transformer_encoder_layer_fwd:
            node.target = encoder_layer
        elif node.target is F.instance_norm:
            _as_group_norm(node)
        elif node.target in _TAKE_WEIGHTS and may_fix:
            weight = node.args[1] if len(node.args) > 1 else node.kwargs["weight"]
            tensor = weight.meta.get("example_value") if isinstance(weight, Node) else None
            if tensor is not None and not objection_to(tensor):
                fix(*(size for size in tensor.shape if marked.isdisjoint(free_symbols(size))))
    module.recompile()
