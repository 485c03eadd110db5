"""The benchmark that needs no GPU: its counts, and that Triton's kernels do the same job."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks import compile_time, peers, sass
from benchmarks.compile_time import KERNELS, Kernel
from benchmarks.shapes import Attention, Convolution, Matmul
from driver import Kernel as Launch

LISTING = """
        /*0000*/  MOV R1, c[0x0][0x28] ;
.L_x_0:
        /*0010*/  FFMA R2, R2, R2, R2 ;
.L_x_1:
        /*0020*/  LDSM.16.M88.4 R4, [R3] ;
        /*0030*/  @!PT LDS RZ, [RZ] ;
        /*0040*/  @P1 BRA `(.L_x_2) ;
        /*0050*/  HMMA.16816.F32 R8, R4, R6, R8 ;
.L_x_2:
        /*0060*/  HMMA.16816.F32 R12, R4, R6, R12 ;
        /*0070*/  @P0 BRA `(.L_x_1) ;
        /*0080*/  HMMA.16816.F32 R8, R4, R6, R8 ;
        /*0090*/  @!P2 BRA `(.L_x_0) ;
        /*00a0*/  EXIT ;
.L_x_3:
        /*00b0*/  BRA `(.L_x_3);
"""


def test_counts_the_innermost_loop_with_tensor_cores():
    assert sass.main_loop(LISTING) == sass.Loop("HMMA", math=2, memory=1, other=3)


def test_both_compilers_make_the_loop_that_was_asked_for(tmp_path):
    record = compile_time.measure(KERNELS[0], 1, tmp_path)
    # Each of four warps covers its share of a 64x64x32 step with 16x8x16 products.
    assert record["convopt"]["math"] == record["triton"]["math"] == 64 * 64 * 32 // 4 // 2048
    assert record["convopt"]["other"] < record["triton"]["other"]

    too_deep = compile_time.measure(replace(KERNELS[0], tile=(256, 128, 256)), 1, tmp_path)
    text = compile_time.describe([record, too_deep])
    assert "16 HMMA + " in text
    assert "256x128x256: " in text.partition("Refused")[2]


SQUARE = {"image": (8, 8), "kernel": (3, 3), "padding": (1, 1)}


@pytest.mark.parametrize(
    ("shape", "tile", "grid"),
    [
        (Convolution(name="conv", batch=2, channels=(64, 64), **SQUARE), (64, 32, 32), (2, 2)),
        (Matmul(name="matmul", m=128, n=64, k=96), (64, 32, 32), (2, 2)),
        (Attention(name="attention", heads=(2, 2), lengths=(128, 128), width=32), (64, 32), (2, 2)),
    ],
    ids=["convolution", "matmul", "attention"],
)
def test_tritons_kernels_are_right(shape, tile, grid, driver, tmp_path):
    compiled = compile_time.compile_triton(Kernel(shape, tile, (4, 1), 3), tmp_path)
    launch = Launch(compiled.asm["ptx"].encode(), compiled.name, 128, compiled.metadata.shared)
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(o.stored).astype(np.float16) for o in shape.arguments]
    result, no_scratch = np.full(shape.result.stored, np.nan, np.float16), np.uint64(0)
    driver.run(launch, grid, *arrays, result, no_scratch, no_scratch)

    operands = zip(arrays, shape.arguments, strict=True)
    exact = [torch.from_numpy(array).double().permute(o.permutation) for array, o in operands]
    np.testing.assert_allclose(
        result.transpose(shape.result.permutation), peers.eager(shape)(*exact), 1e-3, 1e-3
    )
