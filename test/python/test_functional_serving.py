"""`convopt.attention` with pages, offsets, sinks and the log-sum-exp."""

from random import Random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

import convopt
from functional import isolated  # noqa: F401
from programs import Attention
from random_programs import random_attention
from served import Served
from test_attention_serving import decoding, prefill, random_served
from test_functional_cuda import gpu, host  # noqa: F401


def call(served, convert=np.asarray, function=convopt.attention, **changes):
    """Gives a tuple of results."""
    dtype = {"f16": "f2", "f32": "f4"}[served.dense.dtype]
    named = {
        name: convert(array.astype(dtype) if name in ("q", "k", "v") else array)
        for name, array in served.operands.items()
    }
    named["attn_mask"] = named.pop("mask", None)
    named |= {name: value for name, value in served.dense.options.items() if value is not None}
    results = function(**(named | changes), return_lse=served.has_lse)
    return results if served.has_lse else (results,)


@pytest.mark.parametrize("seed", range(16))
def test_arrays_and_tensors(seed):
    draw = Random(f"functional {seed}")
    dense = random_attention(draw)
    dense.dtype, dense.precision, dense.mask = "f16", None, dense.mask and "i1"
    served = random_served(draw, dense)
    served.check(*map(np.asarray, call(served, torch.from_numpy if seed % 2 else np.asarray)))


@pytest.mark.parametrize("kind", ["paged", "packed", "both"])
def test_a_servers_changing_batches_share_programs(kind):
    for batch in range(2, 10):
        dense = Attention(
            batch,
            (4, 2),
            (3, 8 * batch),
            (16, 16),
            layout="blhd",
            causal="bottom_right",
            kv_lengths=[*range(3, 3 + batch)],
        )
        queries = None if kind == "paged" else (2,) * (batch - 1) + (1,)
        served = Served(
            dense, None if kind == "packed" else 8, queries, kind == "packed", has_lse=True
        )
        served.check(*call(served))
    assert len(convopt.sources()) <= 7


@pytest.mark.parametrize("served", [decoding(has_sinks=True, has_lse=True), prefill()])
def test_cuda_tensors_take_a_route(gpu, served):  # noqa: F811
    for _ in range(2):
        results = call(served, lambda array: gpu.holding(torch.from_numpy(array.copy())))
        served.check(*(each.numpy() for each in host(*results)))


def test_torch_compile_traces_both_results():
    served = decoding(has_sinks=True, has_lse=True)
    traced = torch.compile(convopt.attention, backend="aot_eager", fullgraph=True)
    served.check(*map(np.asarray, call(served, torch.from_numpy, traced)))


def test_autocast_leaves_sinks_alone():
    q, sinks = torch.randn(1, 2, 4, 16), torch.tensor([0.3, 1000.1])
    with torch.autocast("cpu", torch.bfloat16):
        result, lse = convopt.attention(q, q, q, sinks=sinks, return_lse=True)
    assert result.dtype == torch.bfloat16
    torch.testing.assert_close(lse[0, 1], sinks[1].expand(4))


@pytest.mark.parametrize("form", [causal_lower_right, causal_upper_left])
def test_pytorchs_causal_biases_are_causal_forms(form):
    q, k = torch.randn(1, 2, 4, 16), torch.randn(1, 2, 9, 16)
    expected = F.scaled_dot_product_attention(q, k, k, form(4, 9))
    torch.testing.assert_close(convopt.attention(q, k, k, form(4, 9)), expected)
    with pytest.raises(ValueError, match=r"lengths \(4, 8\), but q and k have \(4, 9\)"):
        convopt.attention(q, k, k, form(4, 8))


@pytest.mark.parametrize(
    ("served", "changes", "cause"),
    [
        (decoding(), {"kv_lengths": None}, "block_table needs kv_lengths"),
        (decoding(), {"block_table": [[0]]}, r"\(1, 1\), but .* each of the 3"),
        (decoding(), {"sinks": np.zeros(2, "f4")}, r"\(2,\), but .* each of 8 heads"),
        (decoding(), dict.fromkeys("kv", np.zeros((4, 12, 2, 64), "f2")), "pages of 12 keys"),
        (decoding(), {"cu_seqlens_q": [0, 1, 2, 3]}, "q has shape .* the axes 'lhd'"),
        (prefill(), {"cu_seqlens_q": None}, "cu_seqlens_k needs cu_seqlens_q"),
        (prefill(), {"cu_seqlens_k": [0, 9]}, r"\(2,\), but must be 4 offsets"),
        (prefill(), {"cu_seqlens_q": [0.0, 1.0]}, "cu_seqlens_q is float64"),
        (prefill(), {"attn_mask": np.ones(125, bool)}, "no attn_mask with cu_seqlens_q"),
    ],
)
def test_bad_arguments_are_named(served, changes, cause):
    with pytest.raises(ValueError, match=cause):
        call(served, **changes)
