"""A tile's epilogue overlaps the next tile's products: `ping_pong` and `store_stages`."""

import re

import numpy as np
import pytest

from benchmarks.driver import DriverError, Kernel
from programs import Gated, Matmul

HOPPER = "--target=sm_90a"
FLOAT16, SWIZZLE_128B = 6, 3
TILE = "tile_m=64,tile_n=192,tile_k=64,warps_m=4,stages=2,prefetch=0,split_k=1,cluster=1"


def config_of(tools, program):
    [kernel] = tools.explain(program.mlir(), "--target=h100")["kernels"]
    return kernel["config"]


def test_only_a_short_sum_takes_ping_pong_by_default(tools):
    assert "ping_pong=1" in config_of(tools, Matmul(25216, 2304, 768, transpose_b=True))
    assert "ping_pong" not in config_of(tools, Matmul(8192, 8192, 8192, transpose_b=True))


def test_a_pinned_tile_gets_neither_key(tools):
    program = Matmul(25216, 2304, 768, transpose_b=True)
    flags = "--target=h100", "--config=tile_m=128,tile_n=192"
    [kernel] = tools.explain(program.mlir(), *flags)["kernels"]
    assert not re.search("ping_pong|store_stages", kernel["config"])


@pytest.mark.parametrize(
    ("program", "pins", "message"),
    [
        (Matmul(256, 64, 64), "ping_pong=1,persistent=0", "ping_pong=1 needs persistent=1"),
        (Matmul(256, 64, 64), "ping_pong=1,warps_m=8", "use warps_m=4 and residual_stages=0"),
        (Gated(Matmul(256, 64, 64)), "ping_pong=1,residual_stages=1", "and residual_stages=0"),
        (Matmul(256, 64, 64), "store_stages=2,producer=0", "store_stages=2 needs producer=1"),
        (Matmul(256, 67, 64, transpose_b=True), "store_stages=2", "result that TMA can store"),
        (Matmul(256, 64, 512), "store_stages=2,split_k=2", "result that TMA can store"),
    ],
)
def test_impossible_pins_are_explained(tools, program, pins, message):
    flags = HOPPER, f"--config={pins}", "-o", "out.ptx"
    assert message in tools.attempt("conv-compile", tools.write(program.mlir()), *flags).stderr


class OneBlock:
    """A persistent kernel, of which one block takes all tiles."""

    def __init__(self, tools, driver, pins, tiles):
        self.matmul, self.driver = Matmul(64 * tiles, 192, 192, transpose_b=True), driver
        flags = HOPPER, f"--config={TILE},producer=1,persistent=1,{pins}"
        [self.described] = tools.explain(self.matmul.mlir(), *flags)["kernels"]
        self.ptx = tools.ptx(self.matmul.mlir(), *flags)
        driver.play("sm_90a")

    def check(self, ptx):
        a, b = (each.astype(np.float16) for each in self.matmul.inputs(np.random.default_rng(0)))
        arrays = a, b, np.full((len(a), 192), np.nan, np.float16)
        threads, shared = self.described["threads"], self.described["shared_bytes"]
        with self.driver.resident(*arrays) as addresses:
            maps = [
                self.driver.tiled_map(address, array, (rows, 64), FLOAT16, SWIZZLE_128B)
                for address, array, rows in zip(addresses, arrays, (64, 192, 64), strict=True)
            ]
            kernel = Kernel(ptx.encode(), "main_matmul", threads, shared)
            self.driver.run(kernel, [1], *addresses, *maps)
        np.testing.assert_array_equal(arrays[-1], self.matmul.answer(a, b))


@pytest.mark.parametrize("tiles", [1, 2, 3, 4])
def test_any_count_of_tiles_leaves_no_turn_over(tools, driver, tiles):
    block = OneBlock(tools, driver, "ping_pong=1", tiles)
    block.check(block.ptx)


PING_PONG, STAGED = "ping_pong=1", "store_stages=2"
MUTATIONS = {
    "the turn is not passed": (PING_PONG, r"bar\.arrive.*", ""),
    "the turn is not awaited": (PING_PONG, r"bar\.sync %r\d+, 256;", ""),
    "no turns at all": (PING_PONG, r"bar\.(sync|arrive) %r\d+, 256;", ""),
    "no barrier within a warpgroup": (PING_PONG, r"bar\.sync %r\d+, 128;", ""),
    "no wait for a slot": (STAGED, r"cp\.async\.bulk\.wait_group\.read 1;", ""),
    "one store too many in flight": (STAGED, r"(bulk\.wait_group\.read) 1;", r"\1 2;"),
    "no wait at the end": (STAGED, r"cp\.async\.bulk\.wait_group\.read 0;", ""),
    "no barrier around a slot": (STAGED, r"bar\.sync %r\d+, 128;", ""),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_broken_synchronisation_is_reported(tools, driver, name):
    pins, pattern, replacement = MUTATIONS[name]
    block = OneBlock(tools, driver, pins, tiles=5)
    block.check(block.ptx)
    mutant, changes = re.subn(pattern, replacement, block.ptx)
    assert changes
    with pytest.raises(DriverError, match="kernel 'main_matmul'"):
        block.check(mutant)
