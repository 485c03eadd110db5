"""With `merge_phases`, one kernel takes all the phases of a transposed convolution."""

import numpy as np
import pytest

from programs import Conv, Transposed


def gradient(batch=2, channels=32, image=(12, 10), kernel=(3, 3), **more):
    more = {"strides": (2, 2), "pads": (1,) * 4} | more
    return Transposed(Conv(batch, channels, channels, image, kernel, **more))


@pytest.mark.parametrize("target", ["a100", "h100"])
def test_a_strided_gradient_is_one_launch_by_default(tools, target):
    explanation = tools.explain(gradient(128, 128, (56, 56)).mlir(), f"--target={target}")
    assert len(explanation["functions"][0]["launches"]) == 1
    assert ("producer=1" in explanation["kernels"][0]["config"]) == (target == "h100")


@pytest.mark.parametrize("stride", [1, 2])
def test_a_tf32_filter_is_packed_for_tma(tools, stride):
    program = gradient(32, 128, (28, 28), strides=(stride,) * 2, dtype="f32", precision="tf32")
    pack, product = tools.explain(program.mlir(), "--target=h100")["kernels"]
    assert pack["name"] == "main_pack"
    assert "producer=1" in product["config"]


def test_long_strides_store_whole_sectors_channels_first(tools):
    conv = Conv(1, 32, 32, (1032,), (16,), layout="ncw", filter_layout="oiw", strides=(8,))
    pins = "--config=im2win=off,pack_filter=1,merge_phases=0,split_k=1,tile_m=64,tile_n=64"
    stores = tools.stats(Transposed(conv).mlir(), "--target=sm_80", pins)[-1]["global"]
    assert stores["store_bytes"] > 0.7 * 32 * stores["store_sectors"]


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("taps", [1, 2, 3, 4, 5])
def test_a_nan_reaches_only_the_phases_that_meet_it(tools, target, taps):
    """The window has taps that a phase lacks, and multiplying those by zero would spread it."""
    program = gradient(kernel=(taps, 3), bias=True)
    y, *others = program.inputs(np.random.default_rng(0))
    y[0, 2, 3, 5] = np.nan
    [got] = tools.run(program.mlir(), [y, *others], f"--target={target}", "--config=merge_phases=1")
    np.testing.assert_array_equal(got, program.answer(y, *others))


def test_sizes_may_come_at_run_time(tools):
    program = gradient(7, image=(21, 25))
    text = program.mlir().replace("7x11x13x", "?x?x?x").replace("7x21x25x", "?x?x?x")
    inputs = program.inputs(np.random.default_rng(0))
    for pins in "atom=mma", "persistent=1":
        [got] = tools.run(text, inputs, "--target=sm_90a", f"--config=merge_phases=1,{pins}")
        np.testing.assert_array_equal(got, program.answer(*inputs))


@pytest.mark.parametrize(
    ("program", "pins", "message"),
    [
        (gradient().conv, "", "merge_phases=1 is for convopt.conv_transpose alone"),
        (gradient(), "im2win=shared", "merge_phases=1 needs im2win=off"),
        (gradient(), "tile_k=64", "tile_k=64 must divide a group's 32 input channels"),
        (gradient(strides=(9, 8)), "", "merge_phases=1 takes at most 64 phases, not 72"),
    ],
)
def test_impossible_pins_are_explained(tools, program, pins, message):
    flags = "--target=sm_80", f"--config=merge_phases=1,{pins}", "-o", "out.ptx"
    assert message in tools.attempt("conv-compile", tools.write(program.mlir()), *flags).stderr
