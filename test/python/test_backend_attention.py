"""torch.compile on attention that a model writes out."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from backend_harness import (
    Model,
    assert_same,
    check,
    compiled,
    fresh_backend,  # noqa: F401
    layers,
    left_to_inductor,
    unfused,
)
from convopt import backend

# All extents are equal, so that a wrong order of axes gives wrong values and not an error.
N = 4
BIAS = torch.randn(N, 1, N, N, generator=torch.Generator().manual_seed(0))
# The second query sees no key.
VISIBLE = torch.ones(N, N, dtype=torch.bool).tril() & (torch.arange(N) != 1)[:, None]
CAUSAL = torch.ones(N, N, dtype=torch.bool).tril()


def by_hand(s):
    powers = (s - s.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def in_windows(q, k, v):
    scores = ((q * 0.3) @ k.mT + BIAS[0]).view(2, 2, N, N, N) + BIAS[:2]
    return scores.view(-1, N, N, N).softmax(-1) @ v


def einsums(q, k, v):
    scores = torch.einsum("blhd,bshd->bhls", q, k) * 0.3 + BIAS
    return torch.einsum("bhls,bshd->blhd", scores.softmax(-1), v)


FUSED = {
    "no scale": lambda q, k, v: (q @ k.mT).softmax(-1) @ v,
    "a divisor and a bias": lambda q, k, v: (q @ k.mT / 7.0 + BIAS).softmax(-1) @ v,
    "a scale after the bias": lambda q, k, v: ((q @ k.mT - BIAS) * 0.3).softmax(-1) @ v,
    "scaled operands": lambda q, k, v: ((q / 3) @ (k.mT * -2)).softmax(-1) @ (v * 2),
    "a tensor's root": lambda q, k, v: (q @ k.mT / torch.tensor(7.0).sqrt()).softmax(-1) @ v,
    "a scale for each head": lambda q, k, v: (
        (BIAS[:, :, 0, :1] * (q @ k.mT) / BIAS[0, 0, :, :1].exp() + BIAS).softmax(-1) @ v
    ),
    "keys not transposed": lambda q, k, v: (q @ k / 2).softmax(-1) @ v,
    "other permutations": lambda q, k, v: (
        (q.permute(2, 0, 1, 3) @ k.permute(1, 3, 0, 2) / 2).softmax(-1) @ v.permute(0, 2, 3, 1)
    ),
    "values first": lambda q, k, v: v @ (q @ k.mT).softmax(-1).mT,
    "causal": lambda q, k, v: (q @ k.mT).masked_fill(~CAUSAL, -math.inf).softmax(-1) @ v,
    "low fills": lambda q, k, v: (
        (q @ k.mT).masked_fill(~VISIBLE, -1e9).masked_fill(BIAS > 1, -1e9).softmax(-1) @ v
    ),
    "the lowest fill": lambda q, k, v: (
        (torch.where(VISIBLE, q @ k.mT, torch.finfo().min) + BIAS).softmax(-1) @ v
    ),
    "a softmax by hand": lambda q, k, v: by_hand(q @ k.mT) @ v,
    "heads that are parted after the scale": lambda q, k, v: (
        ((q * 0.3).view(-1, N, 2) @ k.view(-1, 2, N)).softmax(-1) @ v.view(-1, N, 2)
    ),
    "windows": in_windows,
    "einsum": einsums,
    "baddbmm": lambda q, k, v: torch.baddbmm(BIAS[0], q[0], k[0].mT, alpha=0.3).softmax(-1) @ v[0],
    "matrices": lambda q, k, v: (q[0, 0] @ k[0, 0].T).softmax(1) @ v[0, 0],
    "shared keys": lambda q, k, v: (q @ k[:, :1].mT).softmax(-1) @ v[:, :1],
}


@pytest.mark.parametrize("name", FUSED)
def test_is_fused(name):
    check(FUSED[name], *torch.randn(3, N, N, N, N))
    assert (layers(), backend.fallbacks()) == ({"attention": 1}, [])


LEFT = {
    "transposed or regrouped between": lambda q, k, v: (q @ k.mT).mT.softmax(-1) @ v,
    "transposed or regrouped after": lambda q, k, v: (q @ k.mT).softmax(-1).mT @ v,
    "transposed or regrouped ": lambda q, k, v: (q @ k.mT).softmax(-1).transpose(0, 1) @ v,
    "needed elsewhere": lambda q, k, v: (p := (q @ k.mT).softmax(-1), p @ v),
    "set to -2,": lambda q, k, v: (q @ k.mT).masked_fill(CAUSAL, -2).softmax(-1) @ v,
    "set to -10000,": lambda q, k, v: (
        (q.abs() @ -k.mT.abs() * 1e6).masked_fill(~CAUSAL, -1e4).softmax(-1) @ v
    ),
    "set to -1e+09,": lambda q, k, v: (
        (q @ k.mT - (BIAS > 0) * 1e20).masked_fill(~CAUSAL, -1e9).softmax(-1) @ v
    ),
    "transposed or regrouped b": lambda q, k, v: (
        (torch.zeros_like(q) + (q @ k.mT).mT).softmax(-1) @ v
    ),
    "go through aten.div": lambda q, k, v: (q @ k.mT / BIAS.exp()).softmax(-1) @ v,
    "go through aten.tanh": lambda q, k, v: (q @ k.mT).tanh().softmax(-1) @ v,
    "go through aten.mul": lambda q, k, v: ((q @ k.mT).softmax(-1) * BIAS) @ v,
    "rounded to torch.bfloat16": lambda q, k, v: (q @ k.mT).bfloat16().float().softmax(-1) @ v,
}


@pytest.mark.parametrize("reason", LEFT)
def test_what_is_not_the_op_is_right_and_reported(reason):
    check(LEFT[reason], *torch.randn(3, N, N, N, N))
    [fallback] = backend.fallbacks()
    assert (fallback.op, layers()["matmul"]) == ("attention, written out", 2)
    assert reason in fallback.reason


def test_a_scale_that_depends_on_data_is_fused():
    def function(q, k, v, divisor):
        return (q @ k.mT / divisor.item()).softmax(-1) @ v

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        check(function, *torch.randn(3, N, N, N), torch.tensor(2))
    assert (layers(), backend.fallbacks()) == ({"attention": 1}, [])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_modules_scale_is_fused_when_floats_are_dynamic(dtype):
    model = Model(lambda m, q, k, v: (q @ k.mT * m.scaling).softmax(-1) @ v, scaling=0.3)
    check(model, *(torch.randn(2, 5, 8, dtype=dtype) for _ in range(3)), dynamic=True)
    assert (layers(), backend.fallbacks()) == ({"attention": 1}, [])


def test_a_choice_among_pytorchs_kernels_does_not_apply():
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        check(FUSED["no scale"], *torch.randn(3, N, N, N))
    assert layers() == {"attention": 1}


def test_a_softmax_along_the_queries_is_no_attention():
    check(lambda q, k, v: (q @ k.mT).softmax(-2) @ v, *torch.randn(3, N, N, N, N))
    assert (layers(), backend.fallbacks()) == ({"matmul": 2, "softmax": 1}, [])


def test_training_keeps_the_scale():
    function = FUSED["a divisor and a bias"]
    inputs = [torch.randn(N, N, N, N, requires_grad=True) for _ in range(3)]
    got, wanted = (
        torch.autograd.grad(f(*inputs).square().sum(), inputs)
        for f in (compiled(function), function)
    )
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)
    assert ["torch.no_grad()" in fallback.reason for fallback in backend.fallbacks()] == [True]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@torch.no_grad()
def test_a_block_is_one_call_with_no_copy_at_any_length(dtype):
    def forward(m, x):
        batch, length, width = x.shape
        q, k, v = m.qkv(x).reshape(batch, length, 3, 2, width // 2).permute(2, 0, 3, 1, 4).unbind()
        weights = F.softmax((q * 8**-0.5) @ k.mT, -1, dtype=torch.float32).to(v.dtype)
        attended = F.dropout(weights, training=False) @ v
        return m.out(attended.transpose(1, 2).reshape(batch, length, width))

    model = Model(forward, qkv=nn.Linear(16, 48), out=nn.Linear(16, 16)).to(dtype)
    ours = check(model, torch.randn(2, 5, 16, dtype=dtype), dynamic=True)
    with torch.compiler.set_stance("fail_on_recompile"):
        x = torch.randn(3, 70, 16, dtype=dtype)
        assert_same(ours(x), model(x))
    assert [subgraph.layers for subgraph in backend.subgraphs()] == [{"matmul": 2, "attention": 1}]
    assert (left_to_inductor(), unfused()) == ([], [])
