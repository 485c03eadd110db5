"""A norm between two convolutions: its statistics from one's epilogue, the rest in the other's."""

import re
from random import Random

import numpy as np
import pytest

from blocks import Chain
from test_property import HOPPER_KEYS, MATMUL_KEYS, SEEDS

PATCHES = {"patch_h": [2, 4, 8], "patch_w": [4, 8, 16], "resident": [0, 0, 1]}
WITH_PROLOGUE = PATCHES | {"prologue": [1], "halo": [8, 16, 32, 64]}
HOPPER = HOPPER_KEYS | {"cluster": [1], "prefetch": [0], "ping_pong": [0, 0, 1]}
HOPPER |= {"producer": [0, 1, 1, 1], "cluster_sum": [0, 0, 0, 1]}


def random_image(draw, channels, sides, dynamic):
    shape = draw.choice([1, 1, 2, 3]), channels, draw.choice(sides), draw.choice(sides)
    layout, dtype = draw.choice(["nhwc", "nchw"]), draw.choice(["f16", "bf16"])
    return Chain(shape, layout, dtype, dynamic, seed=draw.getrandbits(32))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("on_hopper", [False, True])
def test_random_prologues_under_random_pins(tools, on_hopper, seed):
    draw = Random(f"prologue {on_hopper} {seed}")
    dynamic = draw.choice(["", "", "", "n", "nhw"])
    chain = random_image(draw, draw.choice([16, 24, 64, 80, 136]), [3, 8, 13, 20], dynamic)
    has_norm = draw.random() < 0.7
    if has_norm:
        affine = draw.sample(["scale", "bias"], draw.randint(0, 2))
        chain.norm(draw.choice([1, 2, 8, chain.expected.shape[1]]), sorted(affine, reverse=True))
    if not dynamic and draw.random() < 0.5:
        chain.shift(draw.choice(["c", "n", "nc"]))
    if not has_norm or draw.random() < 0.8:
        chain.tanh() if dynamic else chain.silu()
    taps, groups = draw.choice([1, 3, 3, 5]), draw.choice([1, 1, 1, 2])
    stride, dilation = draw.choice([(1, 1), (1, 1), (1, 2)] + [(2, 1)] * (not dynamic))
    chain.conv(draw.choice([8, 32, 72]), taps, stride, groups, dilation)
    keys = (HOPPER if on_hopper else MATMUL_KEYS) | WITH_PROLOGUE
    target = "sm_90a" if on_hopper else draw.choice(["sm_75", "sm_80", "sm_86"])
    pins = chain.check_under_random_pins(tools, draw, keys, target)
    kernels = [name for name in chain.kernels(tools, f"--target={target}", pins) if name != "sum"]
    assert kernels in (
        [["norm", "conv"], ["norm_segments", "norm_merge", "conv"]] if has_norm else [["conv"]]
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("on_hopper", [False, True])
def test_random_statistics_under_random_pins(tools, on_hopper, seed):
    draw = Random(f"moments {on_hopper} {seed}")
    chain = random_image(draw, 8, [61, 64, 72], draw.choice(["", "", "n"]))
    outputs = draw.choice([80, 96, 128])
    if draw.random() < 0.2:
        chain.upsample(outputs // 4)
    else:
        chain.conv(outputs, draw.choice([1, 3]), mean=draw.choice([0, 1]))
    if draw.random() < 0.5:
        chain.tanh()
    if draw.random() < 0.3:
        chain.global_pool()
    else:
        chain.norm(chain.expected.shape[1] // draw.choice([1, 2, 4]))
    keys = (HOPPER if on_hopper else MATMUL_KEYS) | {"im2win": ["off", "shared"], "split_k": [1]}
    keys |= {"cluster_sum": [0], "atom": ["wgmma" if on_hopper else "mma"]}
    chain.check_under_random_pins(tools, draw, keys, "sm_90a" if on_hopper else "sm_80")


def residual_block(side, channels=128):
    chain = Chain((1, channels, side, side))
    return chain.norm(32).silu().conv(channels).norm(32).silu().conv(channels)


def test_a_residual_block_reads_and_writes_each_image_once_besides_its_input(tools):
    chain = residual_block(64)
    pins = "--target=h100", "--config=prologue=1,split_k=1"
    assert chain.kernels(tools, *pins) == [
        "norm_segments",
        "norm_merge",
        "conv",
        "norm_merge",
        "conv",
    ]
    chain.check(tools, *pins)
    stored = sum(launch["global"]["store_bytes"] for launch in tools.stats(chain.mlir(), *pins))
    assert stored < 2.25 * 2 * chain.expected.numel()


def test_the_cost_model_takes_the_prologue_where_the_image_is_large(tools):
    def configs(side, channels):
        mlir = residual_block(8, channels).mlir().replace("x8x8x", f"x{side}x{side}x")
        kernels = tools.explain(mlir, "--target=h100")["kernels"]
        return [kernel["config"] for kernel in kernels if "conv" in kernel["name"]]

    assert all("prologue=1" in config for config in configs(512, 128))
    assert all("prologue" not in config for config in configs(8, 1280))


@pytest.mark.parametrize("side", [48, 47])
def test_statistics_from_an_epilogue_lose_nothing_to_a_large_mean(tools, side):
    """A sum of plain squares would have no digit left of this variance."""
    chain = Chain((1, 8, side, side)).conv(128, 1, mean=2000)
    [image] = tools.run(chain.mlir(), chain.inputs)
    chain.expected.numpy()[:] = image.transpose(0, 3, 1, 2)
    chain.norm(32)
    assert chain.kernels(tools) == ["conv", "norm_merge", "norm"]
    chain.check(tools)


def test_a_global_pool_does_not_read_its_input(tools):
    chain = Chain((2, 8, 64, 64)).conv(64, 1).tanh().global_pool()
    assert chain.kernels(tools) == ["conv", "pool_merge"]
    assert tools.stats(chain.mlir())[-1]["global"]["load_bytes"] <= 2 * 2 * 64**3 / 4


def test_tiles_that_hold_pixels_of_two_images_give_no_statistics(tools):
    chain = Chain((2, 8, 45, 45)).conv(128, 1).norm(32)
    assert "norm_segments" in chain.kernels(tools, "--config=im2win=off")
    chain.check(tools, "--config=im2win=off")


def test_padding_stays_zero_and_a_nan_stays_in_its_window(tools):
    chain = Chain((1, 16, 9, 9)).shift("c").conv(8)
    chain.inputs[0][0, 0, 0, 0] = np.nan
    [got] = tools.run(chain.mlir(), chain.inputs, "--config=prologue=1")
    assert np.isnan(got).any(axis=(0, 3)).nonzero()[0].tolist() == [0, 0, 1, 1]
    got[0, :2, :2] = chain.stored(chain.expected)[0, :2, :2]
    chain.assert_close(got)


@pytest.mark.parametrize(
    ("chain", "pins", "cause"),
    [
        (Chain((1, 16, 8, 8)).conv(8), "", "alone reads a group norm"),
        (Chain((1, 16, 8, 8), dtype="f32").norm(2).conv(8), "", "a 16-bit convopt.conv"),
        (Chain((1, 16, 8, 8)).conv(16).tanh().conv(8), "", "that is no epilogue"),
        (Chain((1, 48, 8, 8)).norm(2).conv(8), ",halo=24", "a power of two for halo"),
        (Chain((1, 16, 8, 8)).norm(2).conv(8), ",im2win=off", "prologue=1 needs im2win=shared"),
    ],
    ids=["nothing", "f32", "epilogue", "halo", "no halo"],
)
def test_an_impossible_prologue_is_explained(tools, chain, pins, cause):
    command = "conv-compile", tools.write(chain.mlir()), "--explain", f"--config=prologue=1{pins}"
    assert re.search(cause, tools.refuse(*command))
