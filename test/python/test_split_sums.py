"""Sums that only the last tiles split (`split_tiles`), and that warps share (`warps_k`)."""

import numpy as np
import pytest

from programs import Conv, Gated, Matmul, Transposed


def plan(tools, program, *flags):
    explanation = tools.explain(program.mlir(), *flags)
    return explanation["kernels"], explanation["functions"][0]


def test_only_the_last_wave_is_split_by_default(tools):
    """117 tiles of 256 x 128, on 108 multiprocessors."""
    matmul = Matmul(3328, 1152, 12288, transpose_b=True)
    kernels, function = plan(tools, matmul, "--target=a100")
    assert [kernel["name"] for kernel in kernels] == ["main_matmul", "main_sum"]
    assert "split_k=12,split_tiles=9" in kernels[0]["config"]
    assert function["launches"][0]["blocks"] == 2 * 108
    assert function["workspace_bytes"] == 108 * 256 * 128 * 4


def test_a_small_layer_is_one_launch_without_clusters_too(tools):
    conv = Conv(1, 256, 256, (14, 14), (3, 3), pads=(1,) * 4)
    [kernel], function = plan(tools, conv, "--target=a100")
    assert "warps_k=4" in kernel["config"]
    assert function["workspace_bytes"] == 0


def ordered_parts(rows, count, spacing):
    """Operands with `count` terms, each exact, whose sum rounds differently in another order."""
    rng = np.random.default_rng(0)
    a, b = (np.zeros((lines, spacing * count), np.float32) for lines in (rows, 32))
    for operand in a, b:
        shape = len(operand), count
        operand[:, ::spacing] = rng.integers(-127, 128, shape) * 2.0 ** rng.integers(0, 12, shape)
    parts = [np.outer(a[:, k], b[:, k]) for k in range(0, spacing * count, spacing)]
    assert not np.array_equal(sum(parts), sum(reversed(parts)))
    conv = Conv(1, spacing * count, 32, (rows // 8, 8), (1, 1), "bf16", result_dtype="f32")
    return conv.mlir(), [a.reshape(1, -1, 8, a.shape[1]), b.reshape(32, 1, 1, -1)], sum(parts)


def test_a_tail_is_added_in_the_order_of_its_parts(tools):
    text, inputs, wanted = ordered_parts(192, 5, 32)
    pins = "--config=tile_m=64,tile_n=32,tile_k=32,split_k=5,split_tiles=2"
    [got] = tools.run(text, inputs, "--target=sm_80", pins)
    np.testing.assert_array_equal(got.reshape(-1, 32)[64:], wanted[64:], strict=True)


def test_slices_are_added_in_the_order_of_their_warps(tools):
    text, inputs, wanted = ordered_parts(64, 4, 16)
    pins = "--config=tile_m=32,tile_n=32,tile_k=64,warps_k=4"
    [got] = tools.run(text, inputs, "--target=sm_80", pins)
    np.testing.assert_array_equal(got.reshape(-1, 32), wanted, strict=True)


TAIL = "tile_m=16,tile_n=16,split_k=2,split_tiles=3"


@pytest.mark.parametrize("stride", [2, 4])
def test_each_kernel_of_a_transposed_convolution_has_a_tail(tools, stride):
    program = Transposed(Conv(2, 24, 64, (27, 31), (3, 3), strides=(stride,) * 2, bias=True))
    inputs = program.inputs(np.random.default_rng(0))
    [got] = tools.run(program.mlir(), inputs, "--target=sm_80", f"--config=im2win=off,{TAIL}")
    np.testing.assert_array_equal(got, program.answer(*inputs))


@pytest.mark.parametrize(
    ("program", "pins"),
    [
        (Gated(Matmul(400, 200, 64)), TAIL),
        (Transposed(Conv(2, 24, 64, (59, 59), (3, 3), strides=(4, 4))), "merge_phases=0"),
    ],
)
@pytest.mark.parametrize("blocks", ["0", "-1"])
def test_blocks_are_checked_where_kernels_share_a_result(tools, program, pins, blocks):
    tools.check(program.mlir(), "--target=sm_80", f"--config={pins}", f"--blocks={blocks}")


@pytest.mark.parametrize(
    ("rows", "pins", "message"),
    [
        (256, "split_tiles=2,split_k=1", "split_tiles=2 needs split_k above 1"),
        (256, "split_tiles=4,tile_m=64,tile_n=64", "split_tiles=4 needs more tiles than that"),
        ("?", "split_tiles=1", "and no ? size among them; use split_tiles=0"),
        (256, "split_tiles=1,cluster=2", "split_tiles=1 must be even for cluster=2"),
        (256, "split_tiles=1,cluster_sum=1", "cluster_sum=1 needs split_tiles=0"),
        (256, "warps_k=2,atom=wgmma", "warps_k=2 needs atom=mma"),
        (256, "warps_k=4,tile_k=32", "and a multiple of 64 for tile_k"),
        (256, "warps_k=2,tile_m=48", "warps_k=2 needs a power of two for tile_m"),
        (256, "warps_k=2,cluster_sum=1", "cluster_sum=1 needs warps_k=1"),
    ],
)
def test_impossible_pins_are_explained(tools, rows, pins, message):
    text = Matmul(256, 64, 512).mlir().replace("256", str(rows))
    flags = "--target=sm_90a", f"--config={pins}", "-o", "out.ptx"
    assert message in tools.attempt("conv-compile", tools.write(text), *flags).stderr
