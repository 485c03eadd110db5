"""Explicit masks: what a scan of them skips, and what staging them fetches."""

import numpy as np
import pytest

from programs import Attention

LOWEST = {"f16": -65504.0, "bf16": -255 * 2.0**120, "f32": float(np.finfo(np.float32).min)}
WAYS = {
    "cp.async": ("--target=sm_80", "atom=mma,stages=2,prefetch=1"),
    "TMA": ("--target=sm_90a", "producer=1,stages=2,prefetch=1,persistent=1,cluster=1"),
}


def run(tools, attention, inputs, target, pins, mlir=None):
    """Checks the result, and returns the bytes that attention's kernel loads of each argument."""
    flags = target, f"--config=split_k=1,{pins}"
    mlir = mlir or attention.mlir()
    [got] = tools.run(mlir, inputs, *flags)
    attention.check(got, *inputs)
    launch = tools.stats(mlir, *flags, *tools.save(*inputs))[-1]
    assert launch["kernel"] == "main_attention"
    return {each["name"]: each["load_bytes"] for each in launch["allocations"]}


def with_mask(attention, shown, hidden=-np.inf):
    *qkv, _ = attention.inputs(np.random.default_rng(0))
    shown = np.broadcast_to(shown, attention.mask_shape)
    return [*qkv, shown.copy() if attention.mask == "i1" else np.where(shown, 0.0, hidden)]


def tiles_of(shown, rows, cols):
    """By batch entry and tile, with each tile's elements along the last axis."""
    batch, _, queries, keys = shown.shape
    tiles = shown.reshape(batch, queries // rows, rows, keys // cols, cols)
    return tiles.swapaxes(2, 3).reshape(batch, -1, rows * cols)


QUERY, KEY = np.ogrid[:256, :256]
ENDS = np.array([256, 70]).reshape(2, 1, 1, 1)
PATTERNS = {
    "causal": KEY <= QUERY,
    "causal and padded": (KEY <= QUERY) & (KEY < ENDS),
    "window": abs(KEY - QUERY) < 70,
    "documents": KEY // 128 == QUERY // 128,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("mask", "hidden"), [("i1", 0), ("f16", -np.inf), ("bf16", LOWEST["bf16"])]
)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_hidden_tiles_are_skipped_and_plain_ones_are_not_masked(tools, way, mask, hidden, pattern):
    attention = Attention(2, (2, 1), (256, 256), (16, 16), mask=mask, mask_shape=(2, 1, 256, 256))
    shown = np.broadcast_to(PATTERNS[pattern], attention.mask_shape)
    target, pins = WAYS[way]
    pins += ",tile_m=64,tile_n=32,scan_mask=1"
    loaded = run(tools, attention, with_mask(attention, shown, hidden), target, pins)
    # A tile has 32 queries of two heads.
    tiles = tiles_of(shown, 32, 32)
    assert loaded["argument 1"] == loaded["argument 2"] == tiles.any(2).sum() * 32 * 16 * 2
    mixed = tiles.any(2) & ~tiles.all(2)
    assert loaded.get("argument 3", 0) == mixed.sum() * 32 * 32 * (1 if mask == "i1" else 2)


@pytest.mark.parametrize(
    ("mask", "hidden"), [("i1", 0), ("f16", -np.inf), ("bf16", LOWEST["bf16"])]
)
@pytest.mark.parametrize(
    ("queries", "is_dynamic"), [(4, False), (40, False), (4, True), (40, True)]
)
def test_a_short_run_of_queries_skips_as_much(tools, mask, hidden, queries, is_dynamic):
    attention = Attention(
        2, (2, 1), (queries, 256), (16, 16), mask=mask, mask_shape=(2, 1, queries, 256)
    )
    mlir = attention.mlir().replace(f"x{queries}x", "x?x") if is_dynamic else None
    target, pins = WAYS["cp.async"]
    pins += ",tile_m=64,tile_n=32,scan_mask=1"
    loaded = run(tools, attention, with_mask(attention, KEY < 64, hidden), target, pins, mlir)
    assert loaded["argument 1"] == 2 * -(-queries // 32) * 64 * 16 * 2
    assert loaded.get("argument 3", 0) == 0


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mask", ["i1", "bf16"])
def test_padding_on_either_side_is_skipped(tools, way, mask):
    attention = Attention(4, (1, 1), (64, 256), (16, 16), mask=mask, mask_shape=(4, 1, 1, 256))
    firsts, ends = np.array([[0, 0, 130, 9], [256, 33, 256, 9]]).reshape(2, 4, 1, 1, 1)
    inputs = with_mask(attention, (firsts <= KEY) & (ends > KEY))
    target, pins = WAYS[way]
    loaded = run(tools, attention, inputs, target, f"{pins},tile_m=64,tile_n=32,scan_mask=1")
    assert loaded["argument 1"] == (8 + 2 + 4 + 0) * 32 * 16 * 2


@pytest.mark.parametrize("mask", LOWEST)
@pytest.mark.parametrize("causal", [None, "top_left"])
def test_a_scan_keeps_rows_that_have_only_the_lowest_float(tools, mask, causal):
    """Such a row weighs all its keys. Left padding makes them, by itself or under a band."""
    shape = (1, 1, 96, 96)
    attention = Attention(1, (1, 1), (96, 96), (16, 16), mask=mask, mask_shape=shape, causal=causal)
    shown = (KEY >= 40) & ((KEY <= QUERY) | bool(causal))
    inputs = with_mask(attention, shown[:96, :96], LOWEST[mask])
    # Then f32 and f64 agree on the weights.
    inputs[0][..., :40, :] = 0
    run(tools, attention, inputs, "--target=sm_80", "tile_m=32,tile_n=16,scan_mask=1")


def test_a_scan_takes_a_nan_in_the_mask_for_shown(tools):
    attention = Attention(1, (1, 1), (32, 64), (16, 16), mask="f16", mask_shape=(1, 1, 32, 64))
    inputs = with_mask(attention, KEY[:, :64] < 16)
    inputs[3][..., 5, 60] = np.nan
    [got] = tools.run(attention.mlir(), inputs, "--config=tile_m=32,tile_n=16,scan_mask=1")
    assert np.isnan(got[0, 0]).any(axis=1).nonzero()[0].tolist() == [5]


@pytest.mark.parametrize(("queries", "keys"), [(70, 131), (1, 300), (5, 0)])
def test_a_scan_follows_run_time_sizes(tools, queries, keys):
    shape = (2, 1, queries, keys)
    attention = Attention(2, (6, 2), (queries, keys), (16, 16), mask="i1", mask_shape=shape)
    mlir = attention.mlir().replace(f"2x1x{queries}x{keys}x", "?x1x?x?x")
    mlir = mlir.replace(f"2x6x{queries}x", "?x6x?x").replace(f"2x2x{keys}x", "?x2x?x")
    query, key = np.ogrid[:queries, :keys]
    inputs = with_mask(attention, abs(key - 2 * query - 20) < 30)
    attention.check(tools.run(mlir, inputs, "--config=scan_mask=1")[0], *inputs)


@pytest.mark.parametrize(
    ("sizes", "mask_shape", "flags", "scans"),
    [
        ((4, (32, 8), (2048, 2048)), (4, 1, 2048, 2048), [], ["scan", "spans"]),
        ((32, (12, 12), (512, 512)), (32, 1, 1, 512), [], ["spans"]),
        ((1, (12, 12), (512, 512)), (1, 1, 1, 512), [], []),
        ((1, (32, 32), (2048, 2048)), (1, 32, 2048, 2048), [], []),
        ((4, (32, 8), (2048, 2048)), (4, 1, 2048, 2048), ["--workspace-limit=0"], []),
    ],
    ids=["full", "of keys", "short", "each entry is used once", "no workspace"],
)
def test_a_mask_is_scanned_where_that_costs_little(tools, sizes, mask_shape, flags, scans):
    mlir = Attention(*sizes, (64, 64), mask="i1", mask_shape=mask_shape).mlir()
    [function] = tools.explain(mlir, *flags)["functions"]
    kernels = [launch["kernel"].removeprefix("main_") for launch in function["launches"]]
    assert kernels == [*scans, "attention"]


@pytest.mark.parametrize(("rows", "scans"), [(1, ["spans"]), (777, ["scan", "spans"])])
def test_run_time_lengths_are_taken_to_be_long(tools, rows, scans):
    attention = Attention(
        99, (12, 12), (777, 777), (64, 64), mask="i1", mask_shape=(99, 1, rows, 777)
    )
    mlir = attention.mlir().replace("<99x", "<?x").replace("x777", "x?")
    plan = tools.explain(mlir, "--target=h100")
    assert [kernel["name"].removeprefix("main_") for kernel in plan["kernels"]] == [
        "arg0_2_to16_attention",
        "arg0_2_to16_merge",
        *scans,
        "attention",
    ]
    assert "stages=1" not in plan["kernels"][-1]["config"]


@pytest.mark.parametrize("softcap", [None, 30.0])
@pytest.mark.parametrize(("mask", "entry"), [("f16", -65504), ("f32", -1e7), ("f32", -1e9)])
def test_the_check_allows_for_rounding_a_score_with_its_mask(tools, mask, entry, softcap):
    shape = (1, 1, 32, 64)
    attention = Attention(
        1, (1, 1), (32, 64), (32, 32), mask=mask, mask_shape=shape, softcap=softcap
    )
    inputs = with_mask(attention, (KEY[:, :64] < 40) & (QUERY[:32] < 20), entry)
    tools.check(attention.mlir(), *tools.save(*inputs))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mask", ["i1", "f16"])
@pytest.mark.parametrize(
    ("mask_shape", "lines"), [((1, 4, 64, 96), 64), ((1, 1, 64, 96), 16), ((1, 1, 1, 96), 1)]
)
def test_a_staged_mask_is_fetched_once_for_rows_that_share_it(tools, way, mask, mask_shape, lines):
    attention = Attention(1, (4, 1), (64, 96), (16, 16), mask=mask, mask_shape=mask_shape)
    inputs = attention.inputs(np.random.default_rng(0))
    target, pins = WAYS[way]
    loaded = run(tools, attention, inputs, target, f"{pins},tile_m=64,tile_n=32,stage_mask=1")
    assert loaded["argument 3"] == 4 * lines * 96 * (1 if mask == "i1" else 2)


@pytest.mark.parametrize(
    ("mask", "heads", "pins", "reason"),
    [
        ("f32", 1, "producer=1", "staged mask, its f32 would be rounded to TF32; use stage_mask=0"),
        ("i1", 1, "atom=mma,stages=0", "stage_mask=1 needs at least stages=1"),
        ("i1", 8, "atom=fma,tile_m=12", "a tile_m that is a multiple of 8"),
    ],
)
def test_a_mask_that_cannot_be_staged(tools, mask, heads, pins, reason):
    attention = Attention(1, (heads, 1), (64, 64), (16, 16), mask=mask, mask_shape=(1, 1, 64, 64))
    flags = "--target=sm_90a", f"--config=stage_mask=1,{pins}"
    assert reason in tools.refuse("conv-compile", tools.write(attention.mlir()), *flags)
