"""What the tests of `conv` and its like share."""

from contextlib import contextmanager

import pytest
import torch

import convopt


@pytest.fixture(autouse=True)
def isolated(tools, monkeypatch):
    monkeypatch.setenv("CONVOPT_CACHE", str(tools.cache))
    convopt.forget()


@contextmanager
def compilations(count):
    before = convopt.stats()["compilations"]
    yield
    found = convopt.stats()["compilations"] - before
    assert found == count, "\n".join([f"{found} compilations", *convopt.sources()])


def normal(shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(hash(tuple(shape)) % 2**32))


def integers(shape):
    """Small ones, so that every type gives the exact answer."""
    return normal(shape).round().clamp(-1, 1)


def expected_attention(
    q,
    k,
    v,
    attn_mask=None,
    *,
    is_causal=False,
    scale=None,
    causal=None,
    window=(None, None),
    softcap=None,
    kv_lengths=None,
):
    k, v = (t.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for t in (k, v))
    scores = q.double() @ k.mT * (scale or q.shape[-1] ** -0.5)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    queries, keys = scores.shape[2:]
    lengths = torch.as_tensor(keys if kv_lengths is None else kv_lengths).clamp(max=keys)
    lengths = lengths.reshape(-1, 1, 1, 1)
    diagonal = torch.arange(queries)[:, None] + (lengths - queries) * (causal == "bottom_right")
    after = torch.arange(keys) - diagonal
    left, right = (torch.inf if side is None else side for side in window)
    seen = (torch.arange(keys) < lengths) & (-left <= after)
    seen = seen & (after <= (0 if is_causal or causal else right))
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        seen = seen & attn_mask
    elif attn_mask is not None:
        scores = scores + attn_mask
    return (scores.masked_fill(~seen, -torch.inf).softmax(-1).nan_to_num() @ v).to(q.dtype)
