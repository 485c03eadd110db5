"""PyTorch's own samples for scaled_dot_product_attention, with gradients, against float64."""

from collections import Counter

import expecttest  # noqa: F401 (torch.testing._internal needs it; test_stages.py looks for it here)
import pytest
import torch
import torch.nn.functional as F

import convopt
from backend_harness import TOLERANCES, compiled, fresh_backend  # noqa: F401
from convopt import backend


@pytest.fixture(scope="module")
def info():
    """Importing it freezes the flags of torch.backends, which other tests set."""
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    [found] = (op for op in op_db if op.name == "nn.functional.scaled_dot_product_attention")
    return found


def samples(info, dtype):
    for sample in info.sample_inputs("cpu", dtype, requires_grad=True):
        options = dict(sample.kwargs)
        mask = [options.pop("attn_mask")] if "attn_mask" in options else []
        yield [sample.input, *sample.args, *mask], options


def with_gradients(attend, tensors, options):
    torch.manual_seed(0)
    result = attend(*tensors, **options)
    upstream = torch.arange(result.numel()).remainder(7).sub(3).view(result.shape).to(result.dtype)
    return result, *torch.autograd.grad(result, [t for t in tensors if t.requires_grad], upstream)


def fused(q, k, v, *mask, **options):
    """PyTorch's own FlashAttention, which takes only four axes and does not broadcast."""
    outer = k.shape[:-2]
    operands = (each.expand(*outer, -1, -1).reshape(1, -1, *each.shape[-2:]) for each in (q, k, v))
    return F.scaled_dot_product_attention(*operands, *mask, **options).view(*outer, *q.shape[-2:])


def check(attend, tensors, options):
    """The samples reach ±9, so most rows weigh one key, and dQ and dK are small differences of
    large terms. Any kernel that works from its rounded result loses there, so PyTorch's is the bar.
    """
    exact = [each.detach().double().requires_grad_(each.requires_grad) for each in tensors]
    wanted = with_gradients(F.scaled_dot_product_attention, exact, options)
    got, peer = (with_gradients(each, tensors, options) for each in (attend, fused))
    for ours, theirs, right in zip(got, peer, wanted, strict=True):
        assert ours.dtype == theirs.dtype
        allowed = TOLERANCES[ours.dtype] * right.abs().max() + 2 * (theirs - right).abs().max()
        torch.testing.assert_close(ours.double(), right, rtol=0, atol=allowed.item())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_every_sample_is_right_or_refused(info, dtype):
    counts = Counter()
    for tensors, options in samples(info, dtype):
        if options["dropout_p"]:
            with pytest.raises(ValueError, match=r"dropout_p is 0\.5, but must be 0"):
                convopt.attention(*tensors, **options)
            counts["dropout"] += 1
            continue
        if masks := tensors[3:]:
            with pytest.raises(NotImplementedError, match="no gradient for attn_mask; detach"):
                with_gradients(convopt.attention, tensors, options)
            counts["mask's gradient"] += 1
        check(convopt.attention, tensors[:3] + [mask.detach() for mask in masks], options)
        counts["right"] += 1
    assert counts == {"right": 13, "dropout": 12, "mask's gradient": 1}


@pytest.mark.parametrize(
    ("ranks", "is_causal", "dropout_p", "reason"),
    [
        ((3, 3, 3), True, 0, None),
        ((4, 4, 4), False, 0, None),
        ((3, 4, 4), True, 0, None),
        ((4, 4, 4), True, 0.5, "it has dropout_p = 0.5"),
        ((4, 4, 4, 2), False, 0, "its mask needs a gradient"),
    ],
    ids=["no heads", "plain", "broadcast", "dropout", "mask"],
)
def test_a_compiled_sample_is_ours_or_falls_back(info, ranks, is_causal, dropout_p, reason):
    options = {"is_causal": is_causal, "dropout_p": dropout_p}
    tensors = next(
        tensors
        for tensors, own in samples(info, torch.float32)
        if own == options and tuple(each.dim() for each in tensors) == ranks
    )
    before = convopt.stats()["launches"]
    # Inductor then draws what eager PyTorch does.
    with torch._inductor.config.patch(fallback_random=True):
        check(compiled(F.scaled_dot_product_attention), tensors, options)
    reasons = [fallback.reason for fallback in backend.fallbacks()]
    if reason:
        assert [reason in each for each in reasons] == [True]
    else:
        assert not reasons
        # The forward pass, dQ, and dK with dV.
        assert convopt.stats()["launches"] - before >= 3
