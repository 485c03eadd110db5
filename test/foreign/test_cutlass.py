"""CUTLASS's convolutions give the right answers, and no report."""

import numpy as np
import pytest

import reference
from driver import Driver, Kernel
from nvcc import compile_cuda


@pytest.fixture(scope="module")
def ptx() -> bytes:
    return compile_cuda("cutlass_convolutions.cu", "--ptx", "-arch=sm_80")


@pytest.mark.parametrize(("taps", "stride", "pad"), [(3, 1, 1), (5, 2, 2), (1, 1, 0)])
@pytest.mark.parametrize(("element", "tile_n"), [("f16", 128), ("tf32", 128), ("f32", 64)])
def test_convolution(
    driver: Driver,
    random: np.random.Generator,
    ptx: bytes,
    element: str,
    tile_n: int,
    taps: int,
    stride: int,
    pad: int,
) -> None:
    batch, size, input_channels, output_channels = 2, 13, 40, 136
    x, exact_x = reference.operand(random, (batch, size, size, input_channels), element)
    w, exact_w = reference.operand(random, (output_channels, taps, taps, input_channels), element)
    expected = reference.convolution(exact_x, exact_w, stride, pad)
    y = np.full(expected.shape, np.nan, np.float32)

    problem = np.void(
        np.array(
            [batch, size, input_channels, output_channels, taps, stride, pad], np.int32
        ).tobytes()
    )
    grid = -(-y[..., 0].size // 128), -(-output_channels // tile_n)
    driver.run(Kernel(ptx, element, threads=128), grid, x, w, y, problem)
    np.testing.assert_allclose(y, expected, rtol=0, atol=5e-4)
