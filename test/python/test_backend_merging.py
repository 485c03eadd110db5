"""With `pack_weights`, torch.compile makes one convolution of two that are added."""

import pytest
import torch
from torch import nn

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
from convopt import CompileError, backend
from convopt.backend import _subgraphs

ONCE = {"pack_weights": True}
# Of a block whose last two are merged, and of one whose are not.
MERGED, APART = 3, 4


def residual(m, x):
    x = m.stem(x).relu()
    return (m.last(m.body(x).relu()) + m.skip(x)).relu()


def returned(m, x):
    x = m.stem(x)
    return m.skip(x) + m.last(m.body(x))


def block(forward=residual, stride=1, rank=2, width=32, bias=False, norm=True, **members):
    conv, batch_norm = (getattr(nn, f"{kind}{rank}d") for kind in ("Conv", "BatchNorm"))

    def pointwise(channels, stride):
        return nn.Sequential(conv(channels, 16, 1, stride, bias=bias), *[batch_norm(16)] * norm)

    usual = {
        "stem": conv(8, 32, 1),
        "body": conv(32, width, 3, stride, 1),
        "last": pointwise(width, 1),
        "skip": pointwise(32, stride),
    }
    return Model(forward, **usual | members)


@pytest.mark.parametrize(
    ("dtype", "keywords"),
    [
        (torch.float16, {}),
        (torch.bfloat16, {"stride": 2, "bias": True}),
        (torch.float32, {"stride": (1, 2), "width": 16, "bias": True, "norm": False}),
        (torch.float32, {"stride": 2, "rank": 1, "norm": False}),
        (torch.float32, {"stride": 2, "forward": returned}),
    ],
)
def test_a_projection_joins_the_convolution_that_it_is_added_to(dtype, keywords):
    x = torch.randn(2, 8, *(4, 6)[-keywords.get("rank", 2) :], dtype=dtype)
    check(block(**keywords).to(dtype), x, options=ONCE)
    assert (layers()["conv"], unfused(), left_to_inductor()) == (MERGED, [], [])


def test_autocast_and_a_symbolic_batch():
    model, x = block(stride=2), torch.randn(2, 8, 4, 4).bfloat16()
    torch._dynamo.mark_dynamic(x, 0)
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        ours, x = check(model, x, options=ONCE), x.repeat(2, 1, 1, 1)
        assert_same(ours(x), model(x))
    assert layers()["conv"] == MERGED


@torch.no_grad()
def test_the_joined_filter_follows_each_of_its_parameters():
    model, x = block(stride=2, bias=True), torch.randn(1, 8, 4, 4)
    ours = compiled(model, options=ONCE)
    ours(x)
    for half in model.last, model.skip:
        for tensor in (*half.parameters(), half[1].running_mean, half[1].running_var):
            before = model(x)
            tensor.add_(0.25)
            assert not torch.allclose(model(x), before, atol=1e-2)
            assert_same(ours(x), model(x))


def returns_a_part(m, x):
    x = m.stem(x).relu()
    return m.last(m.body(x)) + m.skip(x), x


def returns_a_term(m, x):
    y = m.skip(x := m.stem(x))
    return m.last(m.body(x)) + y, y


def reads_inductors_work(m, x):
    x = m.stem(x).cumsum(2)
    return m.last(m.body(x)) + m.skip(x)


def rounds_a_term(m, x):
    x = m.stem(x)
    return m.last(m.body(x)) + m.skip(x).half().float()


def rounds_to_8_bits(m, x):
    x = m.stem(x)
    return m.last(m.body(x)) + m.skip(x).to(torch.float8_e4m3fn).float()


def scales_a_term(m, x):
    x = m.stem(x)
    return torch.add(m.last(m.body(x)), m.skip(x), alpha=2)


KEPT_APART = {
    "by default": ({}, {}),
    "pins": ({}, ONCE | {"config": "split_k=1"}),
    "emulated casts": ({}, ONCE | {"emulate_precision_casts": True}),
    "a part of a sector": ({"width": 24}, ONCE),
    "a stride that leaves a remainder": ({"stride": 3}, ONCE),
    "groups": ({"skip": nn.Conv2d(32, 16, 1, groups=2)}, ONCE),
    "a wider window": ({"skip": nn.Conv2d(32, 16, 3, padding=1)}, ONCE),
    "an activation": ({"skip": nn.Sequential(nn.Conv2d(32, 16, 1), nn.ReLU())}, ONCE),
    "a broadcast": ({"skip": nn.Conv2d(32, 1, 1)}, ONCE),
} | {
    each.__name__: ({"forward": each}, ONCE)
    for each in (
        returns_a_part,
        returns_a_term,
        reads_inductors_work,
        rounds_a_term,
        rounds_to_8_bits,
        scales_a_term,
    )
}


@pytest.mark.parametrize("case", KEPT_APART)
def test_what_keeps_them_apart(case):
    keywords, options = KEPT_APART[case]
    dtype = torch.float32 if case.startswith("rounds") else torch.float16
    model, x = block(**keywords).to(dtype), torch.randn(1, 8, 4, 4, dtype=dtype)
    with torch.no_grad():
        assert_same(compiled(model, options=options)(x), model(x), tolerance=4e-3)
    assert layers()["conv"] == APART


@pytest.mark.parametrize("refused", ["convopt.concat", "3x3x32"])
def test_a_refusal_among_them_changes_no_result(monkeypatch, refused):
    def compile_source(source, options):
        if refused in source.text:
            raise CompileError("refused")
        return real(source, options)

    real = _subgraphs._compile_source
    monkeypatch.setattr(_subgraphs, "_compile_source", compile_source)
    check(block(stride=2), torch.randn(1, 8, 4, 4), options=ONCE)
    assert len(backend.subgraphs()) > 1


def test_a_merged_block_can_be_tuned():
    check(block(stride=2), torch.randn(1, 8, 4, 4), options=ONCE | {"tune": 0.01})
    assert layers()["conv"] == MERGED
