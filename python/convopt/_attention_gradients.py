"""Attention's backward pass, for PyTorch's autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._attention import OPS, Attention, Operands, part_arguments
from ._attention_grad import MAX_WIDTH, objection_to_gradient

_ops = torch.ops.convopt


def _refuse(gradient: Tensor, shape: Sequence[int], objection: str) -> Tensor:
    raise NotImplementedError(
        f"convopt's attention has no gradient {objection}; detach that, or train with "
        "torch.nn.functional.scaled_dot_product_attention"
    )


def register(library: Any) -> None:
    # torch.compile traces a backward that may never run, so only running this op is an error.
    library.define("_no_gradient(Tensor gradient, SymInt[] shape, str objection) -> Tensor")
    library.impl("_no_gradient", _refuse, "CompositeExplicitAutograd")
    torch.library.register_fake(
        "convopt::_no_gradient", lambda like, shape, _: like.new_empty(shape), lib=library
    )


def refuse_second(ctx: Any, *gradients: Tensor) -> Tensor:
    return _refuse(gradients[0], (), "of its gradient")


def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    tensors, ctx.options = part_arguments(inputs)
    ctx.places = part_arguments(range(len(inputs)))[0]
    results = output if isinstance(output, tuple) and len(output) == len(OPS) else ()
    ctx.save_for_backward(*tensors, *results)
    ctx.mark_non_differentiable(*results[2:])
    ctx.set_materialize_grads(False)


def _of_sinks(
    sinks: Tensor, layout: str, out: Tensor, out_grad: Tensor, lse: Tensor, lse_grad: Tensor | None
) -> Tensor:
    delta = (out.float() * out_grad).sum(-1)
    delta = delta.mT if "lh" in layout else delta
    delta = delta if lse_grad is None else delta - lse_grad
    # Without heads, the last axis but one is the batch's, or missing.
    terms = -(sinks[:, None] - lse).exp().nan_to_num(0) * delta
    return terms.movedim(-2, 0).reshape(len(sinks), -1).sum(1)


def backward(
    ctx: Any, out_grad: Tensor | None, lse_grad: Tensor | None = None, _: None = None
) -> tuple[Tensor | None, ...]:
    saved, count = ctx.saved_tensors, len(Operands._fields)
    given, operation = Operands(*saved[:count]), Attention(*ctx.options)
    # Only a program that calls the custom op itself may have left out the statistics.
    out, lse, correction = saved[count:] or _ops.attention_for_training(
        *given[:5], *operation[:-1], *given[5:]
    )
    out_grad = torch.zeros_like(out) if out_grad is None else out_grad
    # That of a sum is one number, repeated, which no wide load could fetch.
    out_grad = out_grad if out_grad.stride(-1) == 1 else out_grad.contiguous()
    needs = ctx.needs_input_grad
    wanted = {
        name
        for name, place in ctx.places._asdict().items()
        if place is not None and place < len(needs) and needs[place]
    }
    found = {}
    if objection := objection_to_gradient(operation, given):
        found = {
            name: _ops._no_gradient(out_grad, getattr(given, name).shape, objection)
            for name in wanted - {"sinks"}
        }
    elif "mask" in wanted:
        found["mask"] = _ops._no_gradient(out_grad, given.mask.shape, "for attn_mask")
    if "sinks" in wanted:
        found["sinks"] = _of_sinks(given.sinks, operation.layout, out, out_grad, lse, lse_grad)

    # Only a float mask makes scores so large that their log-sum-exp loses the sum.
    if given.mask is not None and given.mask.is_floating_point():
        by_rows = correction.mT if "lh" in operation.layout else correction
        out_grad = (out_grad * by_rows[..., None]).to(out.dtype)
        lse_grad = None if lse_grad is None else lse_grad * correction
    arguments = (*given[:3], out, out_grad, lse, lse_grad, *given[3:5], *given[7:], *operation[:-2])
    if wanted - found.keys() >= {"k", "v"} and given.k.shape[-1] + given.v.shape[-1] <= MAX_WIDTH:
        found["k"], found["v"] = _ops.attention_grad_key_value(*arguments)
    for of in "query", "key", "value":
        if of[0] in wanted - found.keys():
            found[of[0]] = _ops.attention_grad(*arguments, of)
    by_place = {getattr(ctx.places, name): gradient for name, gradient in found.items()}
    return tuple(by_place.get(place) for place in range(len(needs)))
