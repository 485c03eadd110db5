"""Tensors and workspaces whose offsets outgrow 32 bits, on the first and the last blocks."""

import re

import pytest

import layers

LIMITS = pytest.mark.parametrize("limit", [2**31, 2**32], ids=["2^31", "2^32"])
# The last element of a result is the last that its last block writes.
ENDS = "--blocks=0,-1"


def elements_checked_to_the_end(text):
    checked, total, last = map(int, re.search(r"(\d+) of (\d+).*element (\d+)", text).groups())
    assert checked > 0
    assert last == total - 1
    return total


def batch_beyond(limit, elements_an_image):
    return limit // elements_an_image + 2


@LIMITS
@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_input(tools, limit, dtype):
    mlir = layers.conv(f"{batch_beyond(limit, 32 * 32 * 64)}x32x32x64", dtype, outputs=8)
    assert elements_checked_to_the_end(tools.check(mlir, ENDS, "--config=im2win=off")) < 2**31


@LIMITS
def test_result(tools, limit):
    mlir = layers.conv(f"{batch_beyond(limit, 32 * 32 * 64)}x32x32x8", outputs=64)
    assert elements_checked_to_the_end(tools.check(mlir, ENDS, "--config=im2win=off")) > limit


@LIMITS
def test_im2win_workspace(tools, limit):
    """Windows repeat each row three times, so the workspace alone crosses the limit."""
    batch = batch_beyond(limit, 3 * 32 * 32 * 32)
    mlir, pins = layers.conv(f"{batch}x32x32x32", outputs=8), "--config=im2win=global"
    assert batch * 32 * 32 * 32 < 2**31
    assert tools.explain(mlir, pins)["functions"][0]["workspace_bytes"] > 2 * limit
    assert elements_checked_to_the_end(tools.check(mlir, ENDS, pins)) < 2**31


@LIMITS
@pytest.mark.parametrize("im2win", ["off", "global"])
def test_channels_first(tools, limit, im2win):
    batch = batch_beyond(limit, 16 * 32 * 32)
    x, w, y = (f"tensor<{s}xf16>" for s in (f"{batch}x16x32x32", "24x16x3x3", f"{batch}x24x30x30"))
    mlir = f"""func.func @main(%x: {x}, %w: {w}) -> {y} {{
      %y = convopt.conv %x, %w : ({x}, {w}) -> {y}
      return %y : {y}
    }}"""
    text = tools.check(mlir, ENDS, f"--config=im2win={im2win}")
    assert elements_checked_to_the_end(text) > limit


@LIMITS
@pytest.mark.parametrize("im2win", ["off", "global"])
def test_run_time_sizes(tools, limit, im2win):
    size = f"--size=n={batch_beyond(limit, 9 * 100 * 16)},w=100"
    text = tools.check(layers.DYNAMIC, ENDS, size, f"--config=im2win={im2win}")
    assert elements_checked_to_the_end(text) > limit


@LIMITS
def test_strides(tools, limit):
    """Few elements, far apart."""
    mlir = layers.conv(input_attributes=f"convopt.strides = [{limit + 16}, 144, 16, 1]")
    elements_checked_to_the_end(tools.check(mlir, ENDS, "--config=im2win=off"))


@LIMITS
def test_matmul(tools, limit):
    rows = batch_beyond(limit, 64)
    a, b = f"tensor<{rows}x64xf16>", "tensor<64x64xf16>"
    mlir = f"""func.func @main(%a: {a}, %b: {b}) -> {a} {{
      %c = convopt.matmul %a, %b : ({a}, {b}) -> {a}
      return %c : {a}
    }}"""
    assert elements_checked_to_the_end(tools.check(mlir, ENDS)) > limit


def test_block_far_from_the_ends_is_refused(tools):
    source = tools.write(layers.conv("65536x32x32x8", outputs=8))
    pins = "--config=im2win=off,split_k=1,tile_m=64,tile_n=8"
    assert "nearer the ends" in tools.refuse("conv-run", source, pins, f"--blocks={2**19}")


@pytest.mark.parametrize("cluster", [1, 2])
def test_a_persistent_block_does_one_tile(tools, cluster):
    mlir = layers.conv(f"{batch_beyond(2**31, 32 * 32 * 64)}x32x32x64", outputs=64)
    pins = f"atom=wgmma,im2win=off,tile_m=128,tile_n=64,split_k=1,persistent=1,cluster={cluster}"
    text = tools.check(mlir, ENDS, "--target=sm_90a", f"--config={pins}")
    assert elements_checked_to_the_end(text) > 2**31
    assert int(re.search(r"(\d+) of", text)[1]) <= 2 * cluster * 128 * 64
