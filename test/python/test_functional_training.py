"""Attention's gradients through PyTorch's autograd."""

from random import Random

import pytest
import torch
import torch.nn.functional as F

import convopt
from functional import isolated  # noqa: F401
from programs import Attention
from random_programs import random_attention
from served import Served
from test_attention_grad import random_trained
from test_attention_serving import decoding
from test_functional_serving import call
from trained import Trained


def check_gradients(trained, function=convopt.attention):
    served, leaves = trained.served, []

    def leaf(array):
        tensor = torch.from_numpy(array.copy())
        if len(leaves) < 3:
            leaves.append(tensor.requires_grad_())
        return tensor

    results = call(served, leaf, function)
    given = [trained.operands[name] for name in ["out_grad", "lse_grad"][: len(results)]]
    gradients = torch.autograd.grad(results, leaves, [torch.from_numpy(x.copy()) for x in given])
    # The result that they start from has errors of its own.
    Trained(served, "query_key_value").check(*(x.numpy() for x in gradients), slack=2)


@pytest.mark.parametrize("seed", range(12))
def test_any_features(seed):
    draw = Random(f"training {seed}")
    dense = random_attention(draw)
    dense.dtype, dense.precision, dense.mask = (
        draw.choice(["f16", "f32"]),
        None,
        dense.mask and "i1",
    )
    check_gradients(random_trained(draw, dense))


def causal(batch=2, length=24, width=16, **keywords):
    dense = Attention(batch, (4, 2), (length, length), (width, width), causal="top_left")
    return Trained(Served(dense, **keywords), "query")


def test_wide_heads_take_a_kernel_for_each_gradient():
    check_gradients(causal(1, width=136))


def test_changing_lengths_share_programs():
    for length in range(17, 25):
        check_gradients(causal(length=length))
    assert len(convopt.sources()) == 3 * 5


@pytest.mark.parametrize("has_lse", [False, True])
def test_torch_compile_traces_the_backward_pass(has_lse):
    traced = torch.compile(convopt.attention, backend="aot_eager", fullgraph=True)
    check_gradients(causal(has_lse=has_lse, has_sinks=True), function=traced)


@pytest.mark.parametrize("layout", ["bhld", "blhd"])
def test_sinks(layout):
    q, k, v, sinks = *torch.randn(3, 2, 3, 5, 8), torch.randn(3, requires_grad=True)
    scores = torch.cat([q @ k.mT / 8**0.5, sinks[:, None, None].expand(2, 3, 5, 1)], -1)
    wanted = scores.softmax(-1)[..., :-1] @ v, scores.logsumexp(-1)
    inputs = [x.transpose(1, 2) if layout == "blhd" else x for x in (q, k, v)]
    got = convopt.attention(*inputs, sinks=sinks, layout=layout, return_lse=True)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.square().sum() + lse.sum(), sinks) for out, lse in (got, wanted))
    )


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 8), (7, 8)],
        [(3, 5, 8), (3, 7, 8)],
        [(2, 4, 5, 8), (1, 1, 7, 8)],
        [(2, 2, 0, 8), (2, 2, 7, 8)],
    ],
)
def test_fewer_axes_and_broadcasts(shapes):
    q, k = (torch.randn(shape, requires_grad=True) for shape in shapes)
    functions = convopt.attention, F.scaled_dot_product_attention
    torch.testing.assert_close(
        *(torch.autograd.grad(f(q, k, 2 * k).sum(), (q, k)) for f in functions)
    )


def test_the_custom_op_without_a_log_sum_exp():
    q = torch.randn(1, 2, 5, 8, requires_grad=True)
    options = None, None, None, None, "bhld", "bhld", None
    results = torch.ops.convopt.attention(q, q, q, None, None, *options), convopt.attention(q, q, q)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), q) for y in results), rtol=0, atol=0
    )


def test_what_has_no_gradient_says_so():
    q, bias = torch.randn(1, 4, 4, 16, requires_grad=True), torch.zeros(4, 4, requires_grad=True)
    wide = torch.randn(1, 1, 2, 264, requires_grad=True)
    [paged] = call(decoding(), lambda x: torch.from_numpy(x).requires_grad_(x.dtype.kind == "f"))
    [first] = torch.autograd.grad(convopt.attention(q, q, q).sum(), q, create_graph=True)
    for result, cause in [
        (convopt.attention(q, q, q, bias), "for attn_mask"),
        (convopt.attention(wide, wide, wide), "for heads of 264"),
        (convopt.neighborhood_attention(q, q, q, 3), "of an image"),
        (paged, "with block_table"),
        (first, "of its gradient"),
    ]:
        with pytest.raises(NotImplementedError, match=f"no gradient {cause}"):
            result.sum().backward()


@pytest.mark.parametrize("lowest", [-1e9, torch.finfo(torch.float32).min])
@pytest.mark.parametrize("keys", [64, 700])
def test_rows_whose_mask_swallows_their_scores(lowest, keys):
    q, k, v = (torch.randn(2, n, 2, 8, requires_grad=True) for n in (3, keys, keys))
    mask = torch.zeros(2, 1, 3, keys)
    mask[0, :, 1], mask[1, :, :, 5:] = lowest, lowest
    scores = torch.einsum("bihd,bjhd->bhij", q, k) / 8**0.5 + mask
    wanted = torch.einsum("bhij,bjhd->bihd", scores.softmax(-1), v)
    got, upstream = convopt.attention(q, k, v, mask, layout="blhd"), torch.randn(2, 3, 2, 8)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, (q, k, v), upstream) for y in (got, wanted))
    )


def test_three_axes_with_sinks_are_heads():
    q, sinks = torch.randn(4, 5, 8), torch.randn(4)
    wanted = convopt.attention(q[None], q[None], q[None], sinks=sinks)[0]
    torch.testing.assert_close(convopt.attention(q, q, q, sinks=sinks), wanted)
