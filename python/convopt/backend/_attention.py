"""Keeps attention one op while AOTAutograd traces, which would take it apart."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

# A cached graph may hold its ops, which no tracing has then registered.
from .. import ops  # noqa: F401
from .._attention import MAX_KEY_WIDTH, MAX_VALUE_WIDTH
from .._attention_grad import MAX_WIDTH
from .._functional_attention import attention
from .._torch import allows_tf32
from ._nodes import fix, hint, objection_to
from ._tracing import define_op, traced_as

aten = torch.ops.aten

_SDPA = aten.scaled_dot_product_attention.default

# Under this key, the nodes of a call that is left to PyTorch are annotated with the reason.
REFUSAL = "convopt_refusal"


def _pytorch_attention(*arguments: Any, **keywords: Any) -> Any:
    return _SDPA._op_dk(DispatchKey.CompositeImplicitAutograd, *arguments, **keywords)


# PyTorch's attention under another name, which tracing does not take apart. So it has the strides
# that eager PyTorch gives, and is still right if the compiler refuses it.
ATTENTION = define_op(
    str(_SDPA._schema).removeprefix("aten::"), _pytorch_attention, _pytorch_attention
)


def _needs_gradient(*arguments: object) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(x, Tensor) and x.requires_grad for x in arguments
    )


def objection_to_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    **_: object,
) -> str | None:
    tensors = [tensor for tensor in (query, key, value, attn_mask) if tensor is not None]

    if any(map(is_traceable_wrapper_subclass, tensors)):
        return "its tensors are of a subclass that has its own attention"
    if dropout_p:
        return f"it has dropout_p = {dropout_p}, and our attention has no dropout"
    if objection := next(filter(None, map(objection_to, tensors)), None):
        return objection
    if _needs_gradient(*tensors) and torch._C._are_functorch_transforms_active():
        return "it lies within a transform of torch.func"
    if _needs_gradient(attn_mask):
        return "its mask needs a gradient, which our attention does not give"
    limits = (
        (MAX_WIDTH, MAX_WIDTH) if _needs_gradient(*tensors) else (MAX_KEY_WIDTH, MAX_VALUE_WIDTH)
    )
    for tensor, most in zip((key, value), limits, strict=True):
        if (width := hint(tensor.shape[-1])) > most:
            return f"its heads are {width} wide, but the limit is {most}"
    return None


def _differentiable(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *options: Any,
    **keywords: Any,
) -> Any:
    """Through the custom op, which has a backward pass."""
    tensors: list[Any] = [query, key, value, attn_mask]
    like = ATTENTION(*[None if x is None else x.detach() for x in tensors], *options, **keywords)
    if like.dim() > 4:
        outer = like.shape[:-3]
        padded = [None if x is None else x[(None,) * (like.dim() - x.dim())] for x in tensors]
        tensors = [
            None if x is None else x.expand(*outer, -1, -1, -1).flatten(0, -4) for x in padded
        ]
    is_tf32 = allows_tf32("cuda" if query.is_cuda else "mkldnn", "matmul")
    result = attention(*tensors, *options, **keywords, precision="tf32" if is_tf32 else "f32")
    # What follows was traced for eager's strides, and may write to the result.
    if (result := result.view(like.shape)).stride() == like.stride():
        return result.clone()
    return torch.empty_like(like).copy_(result)


def keep_whole(*arguments: Any, **keywords: Any) -> Any:
    for tensor in arguments[:3]:
        fix(tensor.shape[-1])
        if tensor.dim() > 3 or keywords.get("enable_gqa"):
            fix(tensor.shape[-3])
    if _needs_gradient(*arguments):
        return _differentiable(*arguments, **keywords)
    return ATTENTION(*arguments, **keywords)


def _trace_attention(*arguments: Any, **keywords: Any) -> Any:
    if not (objection := objection_to_attention(*arguments, **keywords)):
        try:
            return keep_whole(*arguments, **keywords)
        except (TypeError, ValueError) as error:
            # In training, the custom op checks its arguments now.
            objection = str(error)
    with torch.fx.traceback.annotate({REFUSAL: objection}):
        return _pytorch_attention(*arguments, **keywords)


def attention_kept_whole() -> AbstractContextManager[None]:
    """Catches each call while tracing: after autocast, and from whichever function makes it."""
    return traced_as(_SDPA, _trace_attention, [DispatchKey.CompositeImplicitAutograd])
