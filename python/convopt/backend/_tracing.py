"""Steers AOTAutograd, so that the ATen graph holds layers in the forms that we translate."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._C import DispatchKey
from torch._inductor.decomposition import select_decomp_table
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from . import _report
from ._nodes import FLOATS, hint, objection_to

aten = torch.ops.aten

_SDPA = aten.scaled_dot_product_attention.default
_MOST_HEAD_WIDTH = 256

# Why a call was left to PyTorch, and what its node knows of its source.
Refusal = tuple[str, dict[str, Any]]


def _pytorch_attention(*arguments: Any, **keywords: Any) -> Any:
    return _SDPA._op_dk(DispatchKey.CompositeImplicitAutograd, *arguments, **keywords)


# PyTorch's attention under another name, which tracing does not take apart. So it has the strides
# that eager PyTorch gives, and is still right if the compiler refuses it.
_LIBRARY = torch.library.Library("convopt_backend", "FRAGMENT")  # type: ignore[no-untyped-call]
_LIBRARY.define(str(_SDPA._schema).removeprefix("aten::"))  # type: ignore[no-untyped-call]
ATTENTION = torch.ops.convopt_backend.scaled_dot_product_attention.default
torch.library.register_kernel(ATTENTION, None, _pytorch_attention, lib=_LIBRARY)
torch.library.register_fake(ATTENTION, _pytorch_attention, lib=_LIBRARY)


def _objection_to_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    **_: object,
) -> str | None:
    tensors = [tensor for tensor in (query, key, value, attn_mask) if tensor is not None]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return "it needs a gradient, and our attention has none; for inference, use torch.no_grad()"
    if any(map(is_traceable_wrapper_subclass, tensors)):
        return "its tensors are of a subclass that has its own attention"
    if dropout_p:
        return f"it has dropout_p = {dropout_p}, and our attention has no dropout"
    if objection := next(filter(None, map(objection_to, tensors)), None):
        return objection
    if (width := max(hint(key.shape[-1]), hint(value.shape[-1]))) > _MOST_HEAD_WIDTH:
        return f"its heads are {width} wide, but the limit is {_MOST_HEAD_WIDTH}"
    return None


def _keep_attention(refusals: list[Refusal], *arguments: Any, **keywords: Any) -> Any:
    if objection := _objection_to_attention(*arguments, **keywords):
        # AOTAutograd also runs the model once without tracing it.
        if get_proxy_mode():
            refusals.append((objection, dict(torch.fx.traceback.current_meta)))
        return _pytorch_attention(*arguments, **keywords)
    for tensor in arguments[:3]:
        _fix(tensor.shape[-1])
        if tensor.dim() > 3 or keywords.get("enable_gqa"):
            _fix(tensor.shape[-3])
    return ATTENTION(*arguments, **keywords)


@contextmanager
def attention_kept_whole() -> Iterator[None]:
    """Catches each call while tracing: after autocast, and from whichever function makes it.

    Only the Python dispatcher sees this kernel, so eager code on other threads does not.
    """
    refusals: list[Refusal] = []
    kernels = dict(_SDPA.py_kernels)
    _SDPA.py_kernels[DispatchKey.CompositeImplicitAutograd] = partial(_keep_attention, refusals)
    _SDPA._dispatch_cache.clear()
    try:
        yield
    finally:
        _SDPA.py_kernels.clear()
        _SDPA.py_kernels.update(kernels)
        _SDPA._dispatch_cache.clear()
    # Only now, since Dynamo may drop a trace and start again.
    for reason, meta in refusals:
        _report.note_fallback(str(_SDPA.overloadpacket), reason, meta)


def _fix(*sizes: int | torch.SymInt) -> None:
    """Guards on sizes that a kernel must know, and that no model changes between calls."""
    for size in sizes:
        int(size)


def _encoder_layer(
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


_TAKE_WEIGHTS = {
    F.linear,
    *(F.conv1d, F.conv2d, F.conv3d, torch.convolution),
    *(F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d),
}


def expose_layers(module: GraphModule) -> None:
    """Works on Dynamo's graph, which still tells a layer's weight from any other operand."""
    for node in module.graph.nodes:
        if node.target is torch._transformer_encoder_layer_fwd:
            node.target = _encoder_layer
        elif node.target in _TAKE_WEIGHTS:
            weight = node.args[1] if len(node.args) > 1 else node.kwargs["weight"]
            tensor = weight.meta.get("example_value") if isinstance(weight, Node) else None
            if tensor is not None and not objection_to(tensor):
                _fix(*tensor.shape)
    module.recompile()


def _inference_batch_norm(x: Tensor, *arguments: Any) -> Any:
    """One multiply and one add for each element. The rest depends on parameters alone."""
    general = select_decomp_table()[aten._native_batch_norm_legit_no_training.default]
    y, *statistics = general(x, *arguments)
    if x.dtype in FLOATS:
        weight, bias, mean, variance, _, eps = arguments
        scale = torch.rsqrt(variance.float() + eps)
        scale = scale if weight is None else scale * weight
        shift = -mean * scale if bias is None else bias - mean * scale
        channels = (-1, *[1] * (x.dim() - 2))
        y = (x.float() * scale.view(channels) + shift.view(channels)).to(x.dtype)
    return y, *statistics


def _sum_of_product(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """Leaves an addmm only where it is a linear layer. Other sums become epilogues."""
    if objection_to(b) or objection_to(bias):
        return NotImplemented
    is_bias = (a.dim(), bias.dim()) == (2, 1) and hint(bias.shape[0]) == hint(b.shape[1])
    if is_bias and beta == alpha == 1:
        return NotImplemented
    product = a @ b if alpha == 1 else a @ b * alpha
    return product if beta == 0 else torch.add(product, bias, alpha=beta)


def _convolution_backward(gradient: Tensor, *arguments: Any) -> Any:
    """Takes the bias's gradient out: it is a plain sum."""
    *arguments_but_mask, (by_input, by_filter, by_bias) = arguments
    if not by_bias:
        return NotImplemented
    others = aten.convolution_backward(gradient, *arguments_but_mask, [by_input, by_filter, False])
    return *others[:2], gradient.sum([0, *range(2, gradient.dim())])


def decompositions() -> dict[Any, Callable[..., Any]]:
    table = dict(select_decomp_table())
    # Inductor's own turn some products into reductions.
    del table[aten.mm.default], table[aten.bmm.default]
    return table | {
        aten._native_batch_norm_legit_no_training.default: _inference_batch_norm,
        aten.addmm.default: _sum_of_product,
        aten.baddbmm.default: _sum_of_product,
        aten.convolution_backward.default: _convolution_backward,
    }
