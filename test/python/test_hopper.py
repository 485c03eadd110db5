"""wgmma, TMA and the two roles: what is chosen, what it costs, and that faults in it show."""

import re

import numpy as np
import pytest

import sass
from programs import Attention, Conv, Matmul

HOPPER = "--target=sm_90a"
RESNET = Conv(128, 256, 256, (14, 14), (3, 3), pads=(1,) * 4)
FEW = {"CONVOPT_EMULATOR_MULTIPROCESSORS": "2"}


@pytest.mark.parametrize(
    "program",
    [RESNET, Matmul(4096, 4096, 4096), Attention(8, (16, 16), (2048, 2048), (128, 128))],
    ids=["conv", "matmul", "attention"],
)
def test_large_problems_take_wgmma_and_tma(tools, program):
    done = tools.attempt("conv-compile", tools.write(program.mlir()), HOPPER, "-o", "out.cubin")
    assert (done.returncode, done.stderr) == (0, "")
    listing = tools.succeed("cuobjdump", "--dump-sass", "out.cubin")
    assert {"HGMMA", "UTMALDG", "UTMASTG"} <= {op for _, op, _ in sass.instructions(listing)}
    assert not sass.uses_local_memory(listing)


def test_consumer_loop(tools):
    pins = "--config=im2win=off,tile_m=128,tile_n=256,tile_k=64,unroll=1"
    loop = sass.main_loop(tools.sass(RESNET.mlir(), HOPPER, pins), "HGMMA")
    assert loop["HGMMA"] == 4
    assert loop["UTMALDG"] == 0
    assert sass.other(loop, "HGMMA") <= 55


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (Matmul(256, 128, 100), "a stride of 200 bytes is not a positive multiple of 16"),
        (Attention(1, (1, 1), (128, 128), (64, 64), kv_lengths=[70]), "beyond a length"),
    ],
    ids=["stride", "lengths"],
)
def test_explain_says_why_tma_is_ruled_out(tools, program, reason):
    source = tools.write(program.mlir())
    assert reason in tools.succeed(
        "conv-compile", source, HOPPER, "--config=atom=wgmma", "--explain"
    )
    assert reason in tools.refuse("conv-compile", source, HOPPER, "--config=producer=1")


def test_cluster_fetches_the_second_operand_once_for_two(tools):
    def loaded(cluster):
        pins = f"--config=tile_m=128,tile_n=128,split_k=1,producer=1,cluster={cluster}"
        [launch] = tools.stats(Matmul(512, 128, 256).mlir(), HOPPER, pins)
        return {each["name"]: each["load_bytes"] for each in launch["allocations"]}["argument 1"]

    assert (loaded(1), loaded(2)) == (4 * 256 * 128 * 2, 2 * 256 * 128 * 2)


@pytest.mark.parametrize("cluster", [1, 2])
def test_persistent_blocks_take_many_ragged_tiles(tools, cluster):
    matmul = Matmul(1000, 136, 200, bias=True)
    inputs = matmul.inputs(np.random.default_rng(0))
    pins = f"--config=tile_m=128,tile_n=128,tile_k=32,warps_m=8,persistent=1,cluster={cluster}"
    command = ["conv-run", tools.write(matmul.mlir()), HOPPER, pins, *tools.save(*inputs)]
    report = tools.succeed(*command, "--output=out.npy", "--stats", env=FEW)
    assert int(re.search(r"of (\d+) blocks run", report)[1]) <= 4
    np.testing.assert_array_equal(tools.load("out.npy"), matmul.answer(*inputs))


@pytest.mark.parametrize("keys", [0, 40, 200])
def test_tensor_maps_follow_run_time_sizes(tools, keys):
    attention = Attention(2, (4, 2), (70, keys), (64, 64), causal="bottom_right")
    mlir = attention.mlir().replace("2x4x70x", "?x4x?x").replace(f"2x2x{keys}x", "?x2x?x")
    inputs = attention.inputs(np.random.default_rng(0))
    attention.check(tools.run(mlir, inputs, HOPPER, "--config=producer=1")[0], *inputs)
