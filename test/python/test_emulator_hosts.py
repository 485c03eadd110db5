"""The emulator gives the same bits whatever its host has."""

import pytest
from numpy.testing import assert_array_equal

import layers


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
@pytest.mark.parametrize(
    ("setting", "value"), [("SIMD", "avx2"), ("SIMD", "portable"), ("THREADS", "5")]
)
def test_same_result(tools, dtype, setting, value):
    [usual] = tools.run(layers.conv(dtype=dtype), [])
    tools.env[f"CONVOPT_EMULATOR_{setting}"] = value
    assert_array_equal(tools.run(layers.conv(dtype=dtype), [], "--check")[0], usual)
