"""Keeps attention one op while AOTAutograd traces, which would take it apart."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._attention import MAX_KEY_WIDTH, MAX_VALUE_WIDTH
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
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return "it needs a gradient, and our attention has none; for inference, use torch.no_grad()"
    if any(map(is_traceable_wrapper_subclass, tensors)):
        return "its tensors are of a subclass that has its own attention"
    if dropout_p:
        return f"it has dropout_p = {dropout_p}, and our attention has no dropout"
    if objection := next(filter(None, map(objection_to, tensors)), None):
        return objection
    for tensor, most in (key, MAX_KEY_WIDTH), (value, MAX_VALUE_WIDTH):
        if (width := hint(tensor.shape[-1])) > most:
            return f"its heads are {width} wide, but the limit is {most}"
    return None


def keep_whole(*arguments: Any, **keywords: Any) -> Any:
    for tensor in arguments[:3]:
        fix(tensor.shape[-1])
        if tensor.dim() > 3 or keywords.get("enable_gqa"):
            fix(tensor.shape[-3])
    return ATTENTION(*arguments, **keywords)


def _trace_attention(*arguments: Any, **keywords: Any) -> Any:
    if objection := objection_to_attention(*arguments, **keywords):
        with torch.fx.traceback.annotate({REFUSAL: objection}):
            return _pytorch_attention(*arguments, **keywords)
    return keep_whole(*arguments, **keywords)


def attention_kept_whole() -> AbstractContextManager[None]:
    """Catches each call while tracing: after autocast, and from whichever function makes it."""
    return traced_as(_SDPA, _trace_attention, [DispatchKey.CompositeImplicitAutograd])
