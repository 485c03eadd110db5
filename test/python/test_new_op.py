"""The op that docs/extending.md adds, from outside the compiler: see test/new-op."""

import numpy as np
import pytest

from harness import BUILD


@pytest.mark.parametrize("width", [1, 100, 1000])
def test_the_passes_compile_an_op_that_they_do_not_know(tools, width):
    source = tools.write(f"""
#x = #tile.view<[], [i = 3], [j = {width}] -> i * {width} + j>
!x = tensor<3x{width}xf32>
func.func @main(%x: !x, %scale: !x) -> !x {{
  %y = convopt.row_softmax "softmax"(%x, %scale) as [#x, #x] into #x sizes <3, {width}> {{
  ^bb0(%p: f32, %s: f32):
    %scaled = arith.mulf %p, %s : f32
    convopt.yield %scaled : f32
  }} : (!x, !x) -> !x
  return %y : !x
}}""")
    tiled = tools.succeed(BUILD / "test/new-op/tile-softmax", source)
    x, scale = np.random.default_rng(0).normal(-3, 2, (2, 3, width)).astype(np.float32)
    [y] = tools.run(tiled, [x, scale])
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, weights / weights.sum(1, keepdims=True) * scale, rtol=1e-5)
