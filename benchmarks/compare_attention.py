"""The contenders of the stage `attention`: each one's call on the same data."""

import itertools
import math
import pkgutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

import convopt

from . import peers
from .attention import DTYPE, Dense, Neighborhood, Packed, Paged, Task
from .contest import Contender, Contest
from .outcome import OURS
from .timing import Bench

# Whether a query sees a key, from the batch entry, the head, the query and the key.
Visible = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
Attend = Callable[..., Any]

# The unfused back end would hold every score.
_FUSED = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
_VARLEN = "torch.nn.attention.varlen:varlen_attn"


def _optional(name: str) -> Attend:
    """The function "module:name". If it is not installed, calling it says so."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        return pkgutil.resolve_name(name)(*arguments, **keywords)

    return call


def _transposed(attend: Attend) -> Attend:
    """Takes and gives heads and lengths in the other order, with no copy."""
    return lambda *operands: attend(*(each.transpose(1, 2) for each in operands)).transpose(1, 2)


def _flex(visible: Visible | None, batch: int, q: Tensor, k: Tensor) -> Attend:
    """`batch` is 1 if all entries have the same mask. A dry run spares the C++ compiler."""
    mask = visible and create_block_mask(visible, batch, None, q.shape[2], k.shape[2], q.device)
    attend = torch.compile(flex_attention, dynamic=False, fullgraph=True)
    is_grouped = q.shape[1] != k.shape[1]
    return partial(attend if q.is_cuda else flex_attention, block_mask=mask, enable_gqa=is_grouped)


def _add_masked_peers(
    contest: Contest,
    visible: Visible,
    batch: int,
    operands: Sequence[Tensor],
    arrange: Callable[[Tensor], Tensor],
) -> None:
    """Those that are told what is visible. `operands` are [batch, length, heads, width]."""
    q, k, v = (each.transpose(1, 2) for each in operands)

    def contender(attend: Attend, setting: peers.Setting = nullcontext) -> Contender:
        return Contender(partial(attend, q, k, v), setting, lambda o: arrange(o.transpose(1, 2)))

    def masked() -> Contender:
        axes = (torch.arange(n, device=q.device) for n in (batch, 1, q.shape[2], k.shape[2]))
        shown = visible(*torch.meshgrid(*axes, indexing="ij"))
        bias = q.new_zeros(shown.shape).masked_fill_(~shown, -math.inf)
        is_grouped = q.shape[1] != k.shape[1]
        attend = partial(scaled_dot_product_attention, attn_mask=bias, enable_gqa=is_grouped)
        return contender(attend, partial(sdpa_kernel, _FUSED))

    contest.try_peer("flex", lambda: contender(_flex(visible, batch, q, k)))
    contest.try_peer("masked", masked)


def _add_call(
    contest: Contest, name: str, attend: Attend, *arguments: Any, **keywords: Any
) -> None:
    contest.try_peer(name, lambda: Contender(partial(attend, *arguments, **keywords)))


def _integers(values: Sequence[int], bench: Bench) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=bench.device)


def _offsets(lengths: Sequence[int], bench: Bench) -> Tensor:
    return _integers([0, *itertools.accumulate(lengths)], bench)


def _dense(task: Dense, bench: Bench) -> Contest:
    shape = task.shape
    contest = Contest(bench, DTYPE, [each.stored for each in (*shape.arguments, shape.result)])
    *operands, upstream = contest.stored

    def contender(attend: Attend, setting: peers.Setting = nullcontext) -> Contender:
        if not task.is_backward:
            return Contender(partial(attend, *operands), setting)
        leaves = [each.detach().requires_grad_() for each in operands]
        # Autograd runs a backward pass on the stream of its forward pass.
        with setting(), bench.on_capture_stream():
            result = attend(*leaves)
        backward: Attend = partial(torch.autograd.grad, retain_graph=True)
        return Contender(partial(backward, result, leaves, upstream), setting)

    contest.add(OURS, contender(partial(convopt.attention, is_causal=shape.causal)))
    for name, peer in peers.libraries(shape).items():
        contest.try_peer(name, partial(contender, peer.function, peer.setting))
    if task.is_backward:
        visible = (lambda b, h, query, key: query >= key) if shape.causal else None
        # A compiled backward pass may otherwise overwrite what the forward pass saved.
        repeatable = partial(torch._functorch.config.patch, donated_buffer=False)
        contest.try_peer("flex", lambda: contender(_flex(visible, 1, *operands[:2]), repeatable))
        flash = partial(_optional("flash_attn:flash_attn_func"), causal=shape.causal)
        contest.try_peer("flash_attn", partial(contender, _transposed(flash)))
    return contest


def _paged(task: Paged, bench: Bench) -> Contest:
    batch, longest, pages = len(task.lengths), max(task.lengths), -(-max(task.lengths) // task.page)
    cache = batch, pages * task.page, task.heads[1], task.width
    contest = Contest(bench, DTYPE, [(batch, 1, task.heads[0], task.width), cache, cache])
    (q, k, v), lengths = contest.stored, _integers(task.lengths, bench)
    order = torch.randperm(batch * pages, generator=torch.Generator().manual_seed(0))
    table = order.argsort().view(batch, pages).to(bench.device, torch.int32)
    keys, values = (each.view(-1, task.page, *cache[2:])[order] for each in (k, v))

    ours = partial(convopt.attention, block_table=table, kv_lengths=lengths, layout="blhd")
    contest.add(OURS, Contender(partial(ours, q, keys, values)))
    flash = _optional("flash_attn:flash_attn_with_kvcache")
    _add_call(
        contest, "flash_attn", flash, q, keys, values, cache_seqlens=lengths, block_table=table
    )

    used = torch.arange(cache[1], device=bench.device) < lengths[:, None]
    offsets = _offsets([1] * batch, bench), _offsets(task.lengths, bench)
    varlen = partial(_optional(_VARLEN), q[:, 0], k[used], v[used], *offsets, 1, longest)
    _add_call(contest, "varlen", lambda: varlen()[:, None])
    _add_masked_peers(contest, lambda b, h, _, key: key < lengths[b], batch, (q, k, v), lambda o: o)
    return contest


def _packed(task: Packed, bench: Bench) -> Contest:
    total, longest = sum(task.lengths), max(task.lengths)
    contest = Contest(bench, DTYPE, [(total, task.heads[side], task.width) for side in (0, 1, 1)])
    (q, k, v), offsets = contest.stored, _offsets(task.lengths, bench)

    ours = partial(convopt.attention, cu_seqlens_q=offsets, cu_seqlens_k=offsets, layout="blhd")
    contest.add(OURS, Contender(partial(ours, q, k, v, is_causal=True)))
    arguments = q, k, v, offsets, offsets, longest, longest
    flash = _optional("flash_attn:flash_attn_varlen_func")
    _add_call(contest, "flash_attn", flash, *arguments, causal=True)
    _add_call(contest, "varlen", _optional(_VARLEN), *arguments, window_size=(-1, 0))

    starts = offsets[:-1].repeat_interleave(offsets.diff())

    def visible(b: Tensor, h: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (starts[query] <= key) & (key <= query)

    _add_masked_peers(contest, visible, 1, (q[None], k[None], v[None]), lambda o: o[0])
    return contest


def _neighborhood(task: Neighborhood, bench: Bench) -> Contest:
    contest = Contest(bench, DTYPE, [task.extents] * 3)
    q, k, v = contest.stored
    contest.add(OURS, Contender(partial(convopt.neighborhood_attention, q, k, v, task.kernel)))
    natten = _optional(f"natten:na{len(task.image)}d")
    _add_call(contest, "natten", natten, q, k, v, kernel_size=task.kernel)

    steps = [math.prod(task.image[axis + 1 :]) for axis in range(len(task.image))]
    axes = list(zip(steps, task.image, task.kernel, strict=True))

    def visible(b: Tensor, h: Tensor, query: Tensor, key: Tensor) -> Tensor:
        shown = key >= 0
        for step, extent, size in axes:
            first = (query // step % extent - size // 2).clamp(0, extent - size)
            place = key // step % extent
            shown = shown & (first <= place) & (place < first + size)
        return shown

    flat = [each.flatten(1, -3) for each in (q, k, v)]
    _add_masked_peers(contest, visible, 1, flat, lambda o: o.reshape(task.extents))
    return contest


def prepare(task: Task, bench: Bench) -> Contest:
    """With us and every peer that can run it. On the emulator the task is tiny."""
    # Dynamo gives up on a function that it has compiled for many shapes.
    torch.compiler.reset()
    match task if bench.device.type == "cuda" else task.tiny():
        case Dense() as dense:
            return _dense(dense, bench)
        case Paged() as paged:
            return _paged(paged, bench)
        case Packed() as packed:
            return _packed(packed, bench)
        case neighborhood:
            return _neighborhood(neighborhood, bench)
