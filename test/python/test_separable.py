"""A depthwise convolution and the 1x1 after it, in one kernel."""

import re
from random import Random

import numpy as np
import pytest

from blocks import Chain
from test_norm_fusion import HOPPER, PATCHES, random_image
from test_property import MATMUL_KEYS, SEEDS


def separable(shape, outputs, mark="true", taps=3, **keywords):
    channels = shape[1]
    first = Chain(shape, **keywords).conv(channels, taps, groups=channels)
    return first.relu().conv(outputs, 1, mark=mark)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("on_hopper", [False, True])
def test_random_pairs_under_random_pins(tools, on_hopper, seed):
    draw = Random(f"separable {on_hopper} {seed}")
    channels = draw.choice([8, 24, 32, 96, 144] + [3, 37] * (not on_hopper))
    dynamic = draw.choice(["", "", "", "n", "nhw"])
    chain = random_image(draw, channels, [1, 7, 12, 19], dynamic)
    stride, dilation = draw.choice([(1, 1), (1, 1), (1, 2)] + [(2, 1)] * (not dynamic))
    chain.conv(channels, draw.choice([1, 3, 3, 5]), stride, channels, dilation)
    steps = [chain.tanh, chain.residual] + [chain.silu, lambda: chain.shift("nc")] * (not dynamic)
    for step in draw.sample(steps, draw.randint(0, 2)):
        step()
    chain.conv(draw.choice([5, 16, 72]), 1, mark="true")
    if draw.random() < 0.5:
        chain.residual()
    keys = (HOPPER if on_hopper else MATMUL_KEYS) | PATCHES | {"halo": [16, 32, 48, 64]}
    keys.pop("tile_k", None)
    target = "sm_90a" if on_hopper else draw.choice(["sm_75", "sm_80", "sm_86"])
    if target == "sm_75" and chain.dtype == "bf16":
        target = "sm_80"
    pins = chain.check_under_random_pins(tools, draw, keys, target)
    assert chain.kernels(tools, f"--target={target}", pins).count("conv") == 1


def test_the_intermediate_reaches_no_memory(tools):
    chain = separable((1, 64, 16, 16), 24)
    assert tools.explain(chain.mlir())["functions"][0]["workspace_bytes"] == 0
    launch = tools.stats(chain.mlir())[-1]
    assert launch["global"]["store_bytes"] == 2 * 16 * 16 * 24
    gathers = [line for line in launch["shared_lines"] if line["opcode"] == "ldmatrix"]
    assert {line["bank_conflicts"] for line in gathers} == {0}


@pytest.mark.parametrize("target", ["a100", "h100"])
def test_the_cost_model_pairs_large_images_with_few_outputs(tools, target):
    def launches(channels, side, outputs):
        mlir = separable((1, channels, 3, 5), outputs, mark=None).mlir()
        mlir = mlir.replace("<1x3x5x", f"<128x{side}x{side}x")
        return len(tools.explain(mlir, f"--target={target}")["functions"][0]["launches"])

    assert launches(144, 56, 24) == 1
    assert launches(1024, 7, 1024) > 1


def test_channels_past_the_last_make_no_nan(tools):
    """They are 0 / 0."""
    chain = Chain((1, 24, 4, 4)).conv(24, groups=24)
    chain.value = chain.elementwise("arith.divf", chain.value, chain.value)
    chain.expected = chain.expected / chain.expected
    chain.conv(8, 1, mark="true").check(tools, "--config=halo=32")


def test_a_nan_stays_in_its_windows(tools):
    chain = separable((1, 16, 6, 6), 8)
    chain.inputs[0][0, 0, 0, 0] = np.nan
    [got] = tools.run(chain.mlir(), chain.inputs)
    assert np.argwhere(np.isnan(got).any(axis=(0, 3))).tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_a_pair_is_tuned_as_one_problem(tools):
    path = tools.write(separable((1, 32, 8, 8), 16).mlir())
    assert len(tools.succeed("conv-tune", path, "--list-ops").splitlines()) == 1
    tools.succeed("conv-tune", path, "--trials=2")
    assert "predicted" in {each["origin"] for each in tools.explain(path.read_text())["kernels"]}


@pytest.mark.parametrize(
    ("chain", "pins", "cause"),
    [
        (separable((1, 32, 8, 8), 16), "im2win=off", "need im2win=shared"),
        (separable((1, 32, 8, 8), 16), "halo=32,tile_k=16", "both halo and tile_k"),
        (separable((1, 32, 8, 8), 16, taps=7), "stages=2", "one group, or .* at most 27 taps"),
        (separable((1, 32, 8, 8), 16, dtype="f32"), "stages=2", "one group, or .* 16-bit"),
    ],
    ids=["no halo", "steps", "taps", "f32"],
)
def test_an_impossible_pair_is_explained(tools, chain, pins, cause):
    command = "conv-compile", tools.write(chain.mlir()), "--explain", f"--config={pins}"
    assert re.search(cause, tools.refuse(*command))
