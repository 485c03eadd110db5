"""A later process finds torch.compile's graphs in PyTorch's caches, and never a stale one."""

import json
import os
import sys
import uuid
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor.runtime.runtime_utils import cache_dir
from torch.nn.attention import SDPBackend, sdpa_kernel

from backend_harness import (
    Model,
    assert_same,
    check,
    compiled,
    fresh_backend,  # noqa: F401
    launches,
    layers,
)
from convopt import CompileError, backend
from convopt.backend import _cache, _runtime, _subgraphs
from harness import ROOT

X, W = torch.randn(8, 16), torch.randn(16, 16)


@pytest.fixture(autouse=True)
def empty_caches():
    """As good as a new folder, in which Inductor would spend seconds probing the C++ compiler."""
    with torch.compiler.config.patch(cache_key_tag=uuid.uuid4().hex):
        yield


def hits(action, *arguments, **keywords):
    """Forgets what this process has compiled, and gives how many graphs the action then finds."""
    torch.compiler.reset()
    backend.clear_report()
    _runtime._COMPILED.clear()
    counters.clear()
    action(*arguments, **keywords)
    return counters["aot_autograd"]["autograd_cache_hit"]


def packed():
    def forward(m, x, y):
        return m.conv(x) * m.scales.chunk(2)[1].exp(), m.head(y)

    scales, head = nn.Parameter(torch.randn(16, 1, 1)), nn.Linear(4, 4).double()
    model = Model(forward, conv=nn.Conv2d(8, 8, 3), scales=scales, head=head)
    inputs = torch.randn(2, 8, 4, 4), torch.randn(2, 4).double()
    ours = check(model, *inputs, options={"pack_weights": True})
    with torch.no_grad():
        model.scales.add_(1)
        assert_same(ours(*inputs), model(*inputs))


def training():
    x, w = (torch.randn(8, 8, requires_grad=True) for _ in range(2))
    gradients = [
        torch.autograd.grad(f(x, w), (x, w), X[:, :8]) for f in (compiled(F.linear), F.linear)
    ]
    assert_same(*gradients)


def training_attention():
    x, attend = torch.randn(1, 2, 5, 8, requires_grad=True), F.scaled_dot_product_attention
    gradients = [torch.autograd.grad(f(x, x, x).sum(), x) for f in (compiled(attend), attend)]
    torch.testing.assert_close(*gradients)


def dynamic():
    ours = check(F.scaled_dot_product_attention, *torch.randn(3, 3, 2, 5, 8).clone(), dynamic=True)
    longer, wider = torch.randn(3, 3, 2, 7, 8), torch.randn(3, 3, 2, 5, 16)
    with torch.no_grad():
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_same(ours(*longer), F.scaled_dot_product_attention(*longer))
        # The guard on the heads' width comes from tracing, which a hit skips.
        assert_same(ours(*wider), F.scaled_dot_product_attention(*wider))


def start():
    """For each model, the graphs that were found, and the report."""
    starts = []
    for model in (packed, training, dynamic, training_attention):
        found = hits(model)
        calls = [[each.phase, each.layers, each.mlir] for each in backend.subgraphs()]
        starts.append([found, calls, list(map(str, backend.fallbacks(all_ops=True)))])
    return starts


def test_a_second_process_finds_each_graph_and_reports_the_same(tools):
    """Both are new processes: this one's TF32 flags, which are in the key, may have been set."""
    environment = {
        "PYTHONPATH": os.pathsep.join(str(ROOT / folder) for folder in ("python", "test/python")),
        "TORCHINDUCTOR_CACHE_DIR": cache_dir(),
        "TORCH_COMPILE_CACHE_KEY_TAG": torch.compiler.config.cache_key_tag,
    }
    script = "import json, test_backend_cache as t; print(json.dumps(t.start()))"
    first, second = (
        json.loads(tools.succeed(sys.executable, "-c", script, env=environment)) for _ in range(2)
    )
    assert [[found for found, *_ in each] for each in (first, second)] == [
        [0, 0, 0, 0],
        [1, 1, 2, 1],
    ]
    assert [report for _, *report in second] == [report for _, *report in first]
    assert [(len(calls), len(left)) for _, calls, left in first[:3]] == [(1, 1), (2, 0), (2, 0)]


@pytest.mark.parametrize(
    "options", [{"target": "sm_86"}, {"config": {"tile_m": 32}}, {"pack_weights": True}], ids=str
)
def test_another_option_misses(options):
    # The user's own value of the setting that holds our key must not displace that.
    theirs = {"unsafe_marked_cacheable_functions": {"their.function": "1"}}
    given = theirs, theirs | options, theirs | options
    assert [hits(check, torch.mm, X, W, options=each) for each in given] == [0, 0, 1]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (torch.backends.mkldnn.matmul, "fp32_precision", "tf32"),
        (_cache, "version", lambda: "99.0"),
        (_cache, "_CODE", b""),
    ],
    ids=["tf32", "version", "code"],
)
def test_other_flags_or_code_miss(owner, name, value, request):
    assert [hits(launches, compiled(torch.mm), X, W) for _ in range(2)] == [0, 1]
    request.addfinalizer(partial(setattr, owner, name, getattr(owner, name)))
    setattr(owner, name, value)
    assert hits(launches, compiled(torch.mm), X, W) == 0


def test_autocasts_type_and_attentions_kernel_are_in_the_key():
    for dtype in (torch.float16, torch.bfloat16):
        with torch.autocast("cpu", dtype):
            assert hits(check, torch.mm, nn.Parameter(X), nn.Parameter(W)) == 0
    for kernels in (nullcontext(), sdpa_kernel(SDPBackend.MATH)):
        with kernels:
            qkv = torch.randn(3, 1, 4, 2, 8).transpose(2, 3)
            assert hits(check, F.scaled_dot_product_attention, *qkv) == 0


def test_a_sizes_bound_is_never_stale():
    def is_bounded(rows, **limits):
        x = torch.randn(rows, 16)
        torch._dynamo.mark_dynamic(x, 0, **limits)
        hits(check, torch.mm, x, W)
        return "convopt.bounds" in backend.subgraphs()[0].mlir

    limits = {"min": 2, "max": 256}
    assert [is_bounded(8), is_bounded(2, **limits), is_bounded(8, **limits)] == [False, False, True]


def test_an_input_is_not_taken_for_the_weight_of_a_cached_graph():
    image, options = torch.randn(1, 8, 4, 4), {"pack_weights": True}

    def run(is_static):
        weight = torch.randn(8, 8, 3, 3)
        if is_static:
            torch._dynamo.mark_static_address(weight)
        ours = check(F.conv2d, image, weight, options=options)
        if not is_static:
            weight.data.normal_()
            assert_same(ours(image, weight), F.conv2d(image, weight))

    assert [hits(run, True), hits(run, False)] == [0, 0]


def test_inductor_and_we_keep_apart_under_one_configuration():
    pins = {"shape_padding": False, "comprehensive_padding": False}

    def run(name, wanted):
        assert launches(torch.compile(torch.mm, backend=name, options=pins), X, W) == wanted

    turns = [("inductor", 0), ("convopt", 1)] * 2
    assert [hits(run, *turn) for turn in turns] == [0, 0, 1, 1]


def test_a_fallback_is_placed_in_the_model_at_hand():
    first = Model(lambda m, x: m.head(x), head=nn.Linear(16, 4).double())
    second = Model(lambda m, x: m.head(x), head=nn.Linear(16, 4).double())
    assert [hits(check, model, X.double()) for model in (first, second)] == [0, 1]
    [fallback] = backend.fallbacks()
    line = second.function.__code__.co_firstlineno
    assert fallback.where.startswith("head, File ")
    assert f"line {line}," in fallback.where


def test_a_found_graph_takes_a_later_tuning(tools):
    check(torch.mm, X, W)
    tools.succeed("conv-tune", tools.write(backend.subgraphs()[0].mlir), "--trials=1")
    assert hits(check, torch.mm, X, W) == 1
    assert backend.subgraphs()[0].function.explain()["kernels"][0]["origin"] == "predicted"


@pytest.mark.parametrize("refusals", [(True, False), (False, True)], ids=str)
def test_a_graph_serves_only_while_the_compiler_refuses_the_same(refusals, monkeypatch):
    def refuse(*_, **__):
        raise CompileError("no kernel fits")

    take = _subgraphs.compile
    for refuses, wanted in zip([refusals[0], *refusals], [0, 1, 0], strict=True):
        monkeypatch.setattr(_subgraphs, "compile", refuse if refuses else take)
        assert hits(check, torch.mm, X, W) == wanted
        assert (len(backend.fallbacks()), layers().total()) == (refuses, not refuses)


def test_recipes_that_differ_do_not_share_inductors_entry():
    for power in (2, 3):
        scale = nn.Parameter(torch.randn(16))
        model = Model(lambda m, x, n=power: x @ x.T @ x * (m.scale * n), scale=scale)
        assert hits(check, model, X, options={"pack_weights": True}) == 0
