"""Attention's options and schedules."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import convopt
from convopt import _mlir

from ..outcome import Record
from ..timing import Bench
from .common import Cases, agree, compile_or_refuse, in_f64, random_tensors

_KEYS = 200


def _attend(q: Tensor, k: Tensor, v: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`change` is what happens to the scaled scores."""
    scores = in_f64(q) @ in_f64(k).mT / math.sqrt(q.shape[-1])
    return change(scores).softmax(-1) @ in_f64(v)


def _attention_operands(bench: Bench, dtype: Any = torch.float16) -> list[Tensor]:
    return random_tensors(bench, *[(2, 2, _KEYS, 64)] * 3, dtype=dtype)


def _kv_lengths(bench: Bench) -> Record:
    q, k, v = _attention_operands(bench)
    lengths = torch.tensor([37, _KEYS - 1], dtype=torch.int32)
    hidden = torch.arange(_KEYS) >= lengths[:, None, None, None]
    wanted = _attend(q, k, v, lambda scores: scores.masked_fill(hidden, -math.inf))
    for each in k, v:
        each.masked_fill_(hidden.mT.to(q.device), math.nan)
    return agree((convopt.attention(q, k, v, kv_lengths=lengths.to(q.device)), wanted))


def _groups_of_seven(bench: Bench) -> Record:
    q, k, v = random_tensors(bench, (1, 7, _KEYS, 64), *[(1, 1, _KEYS, 64)] * 2)
    wanted = _attend(q, k, v, lambda scores: scores)
    return agree((convopt.attention(q, k, v, enable_gqa=True), wanted))


def _window(bench: Bench) -> Record:
    q, k, v = _attention_operands(bench)
    hidden = ~torch.ones(_KEYS, _KEYS, dtype=torch.bool).triu(-70).tril(5)
    wanted = _attend(q, k, v, lambda scores: scores.masked_fill(hidden, -math.inf))
    return agree((convopt.attention(q, k, v, window=(70, 5)), wanted))


def _softcap(bench: Bench) -> Record:
    q, k, v = _attention_operands(bench)
    wanted = _attend(4 * q, k, v, lambda scores: 5 * torch.tanh(scores / 5))
    return agree((convopt.attention(4 * q, k, v, softcap=5), wanted))


def _scheduled_attention(config: str, bench: Bench) -> Record:
    """Heads of 72 in groups of two, under a banded mask, and with maxima that keep rising."""
    q, k, v = random_tensors(bench, (2, 4, 256, 72), *[(2, 2, 256, 72)] * 2)
    k *= torch.linspace(1, 8, 256, device=k.device, dtype=k.dtype)[:, None]
    shown = torch.ones(1, 1, 256, 256, dtype=torch.bool).triu(-170).tril(5)
    keys, values = (each.repeat_interleave(2, dim=1) for each in (k, v))
    wanted = _attend(q, keys, values, lambda scores: scores.masked_fill(~shown, -math.inf))
    source = _mlir.Function()
    operands = [source.argument(_mlir.tensor_type(each.shape, "f16")) for each in (q, k, v)]
    mask = source.argument(_mlir.tensor_type(shown.shape, "i1"))
    op = _mlir.named_op("attention", operands, {}, {"mask": mask})
    text = source.finish([source.op(op, operands[0].type)])
    return agree((compile_or_refuse(bench, text, config)(q, k, v, shown.to(q.device)), wanted))


def _large_scores(bench: Bench) -> Record:
    """Small integers times a power of two: the scores are exact, and so are the ties among them."""
    q, k, v = _attention_operands(bench, torch.bfloat16)
    pairs = []
    for factor in 2.0**15, 2.0**50:
        queries, keys = q.round() * factor, k.round() * factor
        wanted = _attend(queries, keys, v, lambda scores: scores)
        pairs.append((convopt.attention(queries, keys, v), wanted))
    return agree(*pairs)


def _paged(page: int, bench: Bench) -> Record:
    """The pages lie in the pool in reverse."""
    q, k, v = random_tensors(bench, (2, 8, 1, 64), *[(2, 1, 256, 64)] * 2)
    lengths = torch.tensor([37, 255], dtype=torch.int32)
    hidden = torch.arange(256) >= lengths[:, None, None, None]
    wanted = _attend(q, k, v, lambda scores: scores.masked_fill(hidden, -math.inf))
    keys, values = [
        each.masked_fill(hidden.mT.to(q.device), math.nan).reshape(-1, 1, page, 64).flip(0)
        for each in (k, v)
    ]
    table = torch.arange(512 // page).flip(0).reshape(2, -1)
    return agree(
        (convopt.attention(q, keys, values, kv_lengths=lengths, block_table=table), wanted)
    )


def _packed(bench: Bench) -> Record:
    q, k, v = random_tensors(bench, *[(2, _KEYS, 64)] * 3)
    offsets = torch.tensor([0, 150, 150, 151, _KEYS])
    sequence = torch.bucketize(torch.arange(_KEYS), offsets, right=True)
    shown = (sequence[:, None] == sequence).tril()
    wanted = _attend(q, k, v, lambda scores: scores.masked_fill(~shown, -math.inf))
    got = convopt.attention(q, k, v, is_causal=True, cu_seqlens_q=offsets, cu_seqlens_k=offsets)
    return agree((got, wanted))


def _sinks_and_lse(bench: Bench) -> Record:
    q, k, v = _attention_operands(bench)
    sinks = torch.tensor([-1.0, 6.0])
    scores = in_f64(q) @ in_f64(k).mT / math.sqrt(q.shape[-1])
    lse = scores.logsumexp(-1).logaddexp(sinks[:, None])
    wanted = (scores - lse[..., None]).exp() @ in_f64(v)
    got = convopt.attention(q, k, v, sinks=sinks.to(q.device), return_lse=True)
    return agree(*zip(got, (wanted, lse), strict=True))


def _wide_heads(bench: Bench) -> Record:
    q, k, v = random_tensors(bench, *[(1, 1, 70, 576)] * 2, (1, 1, 70, 512))
    return agree((convopt.attention(q, k, v), _attend(q, k, v, lambda scores: scores)))


def _neighborhood(bench: Bench) -> Record:
    q, k, v = _attention_operands(bench)

    def near(extent: int) -> Tensor:
        distance = torch.arange(extent) - (torch.arange(extent)[:, None] - 2).clamp(0, extent - 5)
        return (distance >= 0) & (distance < 5)

    shown = torch.kron(near(10), near(_KEYS // 10))
    wanted = _attend(q, k, v, lambda scores: scores.masked_fill(~shown, -math.inf))
    images = [each.transpose(1, 2).view(2, 10, -1, 2, 64) for each in (q, k, v)]
    got = convopt.neighborhood_attention(images[0], images[1], images[2], kernel_size=5)
    return agree((got.flatten(1, 2).transpose(1, 2), wanted))


def _backward(width: int, is_causal: bool, bench: Bench) -> Record:
    q, k, v, upstream = random_tensors(bench, *[(2, heads, _KEYS, width) for heads in (4, 2, 2, 4)])
    hidden = torch.ones(_KEYS, _KEYS, dtype=torch.bool).triu(1) & is_causal
    exact = [in_f64(each).requires_grad_() for each in (q, k, v)]
    keys, values = (each.repeat_interleave(2, dim=1) for each in exact[1:])
    wanted = (exact[0] @ keys.mT / math.sqrt(width)).masked_fill(hidden, -math.inf).softmax(
        -1
    ) @ values
    got = convopt.attention(
        q.requires_grad_(), k.requires_grad_(), v.requires_grad_(), is_causal=is_causal
    )
    ours = torch.autograd.grad(got, (q, k, v), upstream)
    return agree(*zip(ours, torch.autograd.grad(wanted, exact, in_f64(upstream)), strict=True))


_ATTENTION_PATHS = {
    "scanned_mask": "scan_mask=1,stage_mask=0",
    "staged_mask_mma": "atom=mma,stage_mask=1,width_align=32",
    "staged_mask_tma": "producer=1,stage_mask=1,scan_mask=1,width_align=64",
    "turns_at_exponentials": "producer=1,turns=2",
}


CASES: Cases = {
    "kv_lengths": _kv_lengths,
    "groups_of_seven": _groups_of_seven,
    "window": _window,
    "softcap": _softcap,
    **{name: partial(_scheduled_attention, config) for name, config in _ATTENTION_PATHS.items()},
    "large_scores": _large_scores,
    **{f"pages_of_{page}": partial(_paged, page) for page in (1, 16, 128)},
    "packed_sequences": _packed,
    "sinks_and_lse": _sinks_and_lse,
    "wide_heads": _wide_heads,
    "neighborhood": _neighborhood,
    "attention_backward": partial(_backward, 64, False),
    "attention_backward_causal": partial(_backward, 128, True),
}
