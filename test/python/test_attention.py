"""What attention loads, stores and launches."""

import re

import numpy as np
import pytest

from harness import ROOT
from programs import Attention, program, rounded


def loaded_bytes(launch, name):
    return sum(each["load_bytes"] for each in launch["allocations"] if each["name"] == name)


@pytest.mark.parametrize(
    "features",
    [
        {"causal": "top_left"},
        {"causal": "bottom_right"},
        {"causal": "top_left", "window": (40, 0)},
        {"window": (16, 70)},
    ],
    ids=str,
)
@pytest.mark.parametrize("lengths", [(200, 320), (320, 128)])
@pytest.mark.parametrize("split", [1, 3])
def test_only_tiles_with_a_visible_key_are_visited(tools, features, lengths, split):
    attention = Attention(1, (1, 1), lengths, (16, 16), **features)
    launch = tools.stats(attention.mlir(), f"--config=tile_m=64,tile_n=32,split_k={split}")[0]
    [visible] = attention.visible()
    tiles = sum(
        visible[m : m + 64, n : n + 32].any()
        for m in range(0, lengths[0], 64)
        for n in range(0, lengths[1], 32)
    )
    assert loaded_bytes(launch, "argument 1") == tiles * 32 * 16 * 2
    assert loaded_bytes(launch, "argument 2") == tiles * 32 * 16 * 2
    assert launch["mma_multiply_adds"] == tiles * 2 * 64 * 32 * 16


def test_the_longest_tiles_of_all_heads_start_first(tools):
    mlir = Attention(1, (6, 6), (256, 256), (64, 64), causal="top_left").mlir()
    [launch] = tools.stats(mlir, "--blocks=0:6", "--config=tile_m=64,tile_n=64,split_k=1")
    assert loaded_bytes(launch, "argument 1") == 6 * 256 * 64 * 2


def test_only_boundary_tiles_are_masked(tools):
    def selects(keys):
        attention = Attention(1, (1, 1), (16, keys), (16, 16), causal="bottom_right")
        [launch] = tools.stats(attention.mlir(), "--config=tile_m=16,tile_n=128,split_k=1,stages=1")
        return launch["instructions"]["selp"]

    # Masking a tile takes a select for each of a thread's 64 scores.
    assert selects(256) >= 64
    assert selects(1280) - selects(256) < 64


def rescales(tools, attention, inputs, *flags):
    """How many steps of warps, after their first, raise a maximum. Only those shuffle."""
    [launch] = tools.stats(attention.mlir(), *flags, *tools.save(*inputs))
    warps = attention.lengths[0] // 16
    # Each of a thread's two rows takes two shuffles, as it does at the end for its sum.
    return launch["instructions"]["shfl"] // 4 - 2 * warps


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(("rise", "count"), [(0, 0), (6.5, 3), (7.5, 7)])
def test_a_maximum_is_raised_only_when_it_lags_far(tools, dtype, rise, count):
    """From one step to the next, the weights grow by 2^rise."""
    attention = Attention(1, (1, 1), (16, 256), (16, 16), dtype, scale=float(np.log(2)))
    q, k, v = attention.inputs(np.random.default_rng(0))
    q[:], q[..., 0], k[..., 0] = 0, 1, np.arange(256) // 32 * rise
    flags = "--target=sm_80", "--config=tile_m=16,tile_n=32,split_k=1"
    attention.check(tools.run(attention.mlir(), [q, k, v], *flags)[0], q, k, v)
    assert rescales(tools, attention, [q, k, v], *flags) == count


def test_a_row_does_not_depend_on_the_rows_beside_it(tools):
    attention = Attention(1, (1, 1), (16, 256), (16, 16))
    q, k, v = attention.inputs(np.random.default_rng(0))
    pins = "--config=tile_m=16,tile_n=16,split_k=1"
    [calm] = tools.run(attention.mlir(), [q, k, v], pins)
    q[..., 1:, :] *= 64
    [stirred] = tools.run(attention.mlir(), [q, k, v], pins)
    np.testing.assert_array_equal(calm[..., 0, :], stirred[..., 0, :])


@pytest.mark.parametrize("pins", ["atom=mma", "producer=0,atom=wgmma", "producer=1,prefetch=1"])
@pytest.mark.parametrize("align", [32, 64])
def test_padded_lines_are_neither_loaded_nor_multiplied(tools, pins, align):
    attention = Attention(1, (2, 2), (64, 64), (72, 40), layout="blhd")
    inputs = attention.inputs(np.random.default_rng(0))
    flags = "--target=sm_90a", f"--config=tile_m=64,tile_n=32,split_k=1,width_align={align},{pins}"
    attention.check(tools.run(attention.mlir(), inputs, *flags)[0], *inputs)
    [launch] = tools.stats(attention.mlir(), *flags)
    assert loaded_bytes(launch, "argument 1") == 2 * 64 * 72 * 2
    assert launch["mma_multiply_adds"] == 2 * 64 * 64 * (80 + 48)


def test_decoding_splits_the_keys_and_loads_them_once(tools):
    attention = Attention(1, (8, 2), (1, 2048), (64, 64))
    first, merge = tools.stats(attention.mlir(), "--target=sm_80")
    assert (first["kernel"], merge["kernel"]) == ("main_attention", "main_merge")
    assert first["grid"][0] > 2
    assert (
        loaded_bytes(first, "argument 1") == loaded_bytes(first, "argument 2") == 2 * 2048 * 64 * 2
    )


@pytest.mark.parametrize("keys", [512, 65536])
@pytest.mark.parametrize("split", [1, 2, 16])
def test_workspace_is_the_output_times_the_split(tools, keys, split):
    mlir = Attention(2, (4, 4), (32, keys), (64, 64)).mlir()
    [function] = tools.explain(mlir, f"--config=split_k={split}")["functions"]
    assert function["workspace_bytes"] == (split > 1) * split * 2 * 4 * 32 * (64 + 2) * 4


def test_both_results_of_a_prepared_launch_reach_every_variant(tools):
    mlir = """
!w = tensor<1x1x64x16xf16>
!y = tensor<?x16xf16>
func.func @main(%x: tensor<?x64xf16> {convopt.dims = ["n", ""]}, %w: !w {convopt.weight}) -> !y {
  %o = convopt.attention %w, %w, %w {config = #tile.config<split_k = 2>} : (!w, !w, !w) -> !w
  %b = tensor.collapse_shape %o [[0, 1, 2], [3]] : !w into tensor<64x16xf16>
  %y = convopt.matmul %x, %b : (tensor<?x64xf16>, tensor<64x16xf16>) -> !y
  return %y : !y
}"""
    random = np.random.default_rng(0)
    w = random.normal(0, 0.5, (1, 1, 64, 16)).astype(np.float16)
    values = w[0, 0].astype(np.float64)
    weights = np.exp(values @ values.T / 4)
    attended = weights / weights.sum(1, keepdims=True) @ values
    for rows in (3, 100):
        x = random.normal(0, 1, (rows, 64)).astype(np.float16)
        [y] = tools.run(mlir, [x, w], "--dim=n=0:8:512")
        np.testing.assert_allclose(y, x @ attended, atol=0.01)


@pytest.mark.parametrize("split", [1, 4])
def test_one_kernel_serves_any_lengths(tools, split):
    q, kv = "tensor<?x4x?x32xf16>", "tensor<?x2x?x32xf16>"
    mlir = program("attention", [q, kv, kv], q, causal="bottom_right")
    runs, flags = [], []
    for index, (batch, lengths) in enumerate([(2, (70, 131)), (1, (1, 300)), (1, (5, 0))]):
        attention = Attention(batch, (4, 2), lengths, (32, 32), causal="bottom_right")
        inputs = attention.inputs(np.random.default_rng(index))
        runs.append((attention, inputs))
        flags += ["--then", *tools.save(*inputs, stem=f"in{index}_"), f"--output=out{index}.npy"]
    tools.succeed("conv-run", tools.write(mlir), f"--config=split_k={split}", *flags[1:])
    for index, (attention, inputs) in enumerate(runs):
        attention.check(tools.load(f"out{index}.npy"), *inputs)


def test_packed_qkv_takes_one_launch(tools):
    mlir = (ROOT / "examples/vit_attention.mlir").read_text()
    [function] = tools.explain(mlir)["functions"]
    assert [launch["kernel"] for launch in function["launches"]] == ["main_attention"]
    assert function["workspace_bytes"] == 0

    attention = Attention(2, (12, 12), (197, 197), (64, 64), layout="blhd")
    inputs = attention.inputs(np.random.default_rng(0))
    attention.check(tools.run(mlir, [np.stack(inputs, axis=2)])[0], *inputs)


@pytest.mark.parametrize("split", [1, 3])
def test_a_row_of_the_lowest_float_is_not_hidden(tools, split):
    attention = Attention(1, (1, 1), (3, 80), (8, 8), "f32", mask="f32", mask_shape=(1, 1, 3, 80))
    q, k, v, _ = attention.inputs(np.random.default_rng(0))
    mask = np.zeros(attention.mask_shape, np.float32)
    mask[..., 0, :], mask[..., 1, :] = np.finfo(np.float32).min, -np.inf
    [got] = tools.run(attention.mlir(), [q, k, v, mask], f"--config=tile_n=16,split_k={split}")
    attention.check(got, q, k, v, mask)
    np.testing.assert_allclose(got[0, 0, 0], v[0, 0].mean(axis=0), atol=1e-6)
    assert not got[0, 0, 1].any()


def large_scores(attention):
    """Row i's scores are +-2^e times small integers, where e runs over all that stays finite.

    Every product and sum is exact, and many keys tie for a row's maximum.
    """
    random = np.random.default_rng(0)
    q, k, v, *mask = attention.inputs(random)
    half = 15 if attention.dtype == "f16" else 60
    exponents = np.linspace(0, 2 * half - 4, q.shape[2]).round()[:, None]
    q[:] = random.integers(-1, 2, q.shape) * 2.0 ** (exponents - half + 4)
    k[:] = random.integers(-1, 2, k.shape) * 2.0 ** (half - 2)
    # The scores of every other row are all far below zero.
    q[..., 0], k[..., 0] = np.resize([-1, 1], q.shape[2]) * abs(q).max(axis=3), 2.0**half
    return [q, k, v, *mask]


@pytest.mark.parametrize(
    ("dtype", "features", "pins"),
    [
        ("f16", {}, "atom=mma,split_k=1"),
        ("f16", {"scale": 1.0}, "atom=mma,split_k=3"),
        ("f16", {"scale": 1000.0}, "atom=fma,split_k=1"),
        ("f16", {"scale": 1.0, "causal": "top_left"}, "producer=1,prefetch=1,split_k=1"),
        ("bf16", {}, "atom=fma,split_k=2"),
        ("bf16", {"scale": -0.3}, "atom=wgmma,producer=0,split_k=1"),
        ("bf16", {"scale": 1.0, "window": (20, 3)}, "producer=1,prefetch=1,split_k=2"),
        ("bf16", {"mask": "i1", "mask_shape": (1, 1, 128, 96)}, "atom=mma,split_k=2"),
        ("bf16", {"mask": "bf16", "mask_shape": (1, 1, 1, 96)}, "atom=mma,split_k=2"),
        ("bf16", {"softcap": 50.0}, "atom=mma,split_k=2"),
        ("f32", {}, "split_k=2"),
    ],
    ids=str,
)
def test_any_finite_scores(tools, dtype, features, pins):
    attention = Attention(1, (1, 1), (128, 96), (16, 16), dtype, **features)
    inputs = large_scores(attention)
    if attention.mask == "bf16":
        # Anything finite would be lost in such scores.
        inputs[3] = np.where(np.isinf(inputs[3]), inputs[3], 0)
    [got] = tools.run(attention.mlir(), inputs, "--target=sm_90a", f"--config=tile_n=32,{pins}")
    attention.check(got, *inputs)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("split", [1, 3])
def test_a_large_offset_to_all_scores_changes_nothing(tools, dtype, split):
    """Scores are whole multiples of the offset's last place, so each is exact."""
    attention = Attention(1, (1, 1), (64, 96), (16, 16), dtype, scale=0.125)
    random = np.random.default_rng(0)
    q, k, v = attention.inputs(random)
    offsets = rounded(random.uniform(-1, 1, 64) * 2.0 ** np.linspace(4, 15.9, 64), "bf16")
    q[:], k[:] = 0, 0
    q[..., 0], k[..., 0] = offsets, 57344
    q[..., 1], k[..., 1] = np.spacing(abs(offsets) * np.float32(114688)), random.integers(0, 4, 96)
    [got] = tools.run(attention.mlir(), [q, k, v], f"--config=tile_n=32,split_k={split}")
    attention.check(got, q, k, v)


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize("split", [1, 2])
def test_a_lagging_maximum_takes_none_of_the_range_of_v(tools, dtype, split):
    """One late key weighs almost 2^7 times as much as any before it."""
    attention = Attention(1, (1, 1), (16, 256), (16, 16), dtype, scale=1.0)
    q, k, v = attention.inputs(np.random.default_rng(0))
    q[:], q[..., 0], k[..., 0] = 0, 1, 0
    k[..., 200, 0], v[..., 200, :] = 4.75, 2.0**127
    [got] = tools.run(attention.mlir(), [q, k, v], f"--config=tile_n=64,split_k={split}")
    attention.check(got, q, k, v)


def test_the_largest_scores(tools):
    attention = Attention(1, (1, 1), (2, 40), (16, 16), "bf16", scale=1.0)
    q, k, v = attention.inputs(np.random.default_rng(0))
    q[:], k[..., 0] = 0, np.linspace(216, 255, 40) * 2.0**120
    q[..., 0] = 1, -1
    [got] = tools.run(attention.mlir(), [q, k, v], "--config=tile_n=16")
    np.testing.assert_array_equal(got, v[:, :, [-1, 0]])


def test_many_regions_compile_in_little_memory(tools):
    mlir = Attention(1, (8, 8), (256, 256), (64, 64), causal="top_left").mlir()
    command = "conv-compile $0 --emit=ptx --target=h100 --config=unroll=4,persistent=1"
    ptx = tools.succeed("sh", "-c", f"ulimit -v 2000000 && exec {command}", tools.write(mlir))
    assert "wgmma" in ptx


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_86", "sm_90a"])
@pytest.mark.parametrize(
    ("dtype", "width"),
    [("f16", 64), ("f16", 128), ("f16", 256), ("bf16", 160), ("f32", 64), ("f32", 256)],
)
def test_default_configuration_does_not_spill(tools, target, dtype, width):
    mlir = Attention(4, (8, 8), (1000, 1000), (width, width), dtype, causal="top_left").mlir()
    assert {
        kernel["spill_bytes"] for kernel in tools.explain(mlir, f"--target={target}")["kernels"]
    } == {0}


def test_a_default_of_one_warpgroup_has_room_for_a_second_block(tools):
    """Cross-attention to a short prompt has one step, so only another block hides its waits."""
    mlir = Attention(2, (10, 10), (4096, 77), (64, 64), layout="blhd").mlir()
    [kernel] = tools.explain(mlir, "--target=h100")["kernels"]
    assert kernel["threads"] > 256 or kernel["registers"] <= 128


def test_nothing_after_tiling_knows_of_attention():
    folders = ["include/convopt/Dialect/Tile", "lib/Dialect/Tile", "lib/Conversion/TileToNVVM"]
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.*")]
    assert len(files) > 20
    assert not [
        path
        for path in files
        if re.search("attention|attend|softmax", path.read_text(), re.IGNORECASE)
    ]
