"""Reductions over views, against NumPy."""

import numpy as np
import pytest


def moments(shape, order, columns):
    """The maximum and the variance of a [t, z, i, j] tensor, stored with its axes in `order`."""
    parts, batches, rows, cols = shape
    stored = [shape[axis] for axis in order]
    strides = {axis: int(np.prod(stored[place + 1 :])) for place, axis in enumerate(order)}
    address = " + ".join(f"{name} * {strides[axis]}" for axis, name in enumerate("tzij"))
    width = 1 if columns else cols
    x = f"tensor<{'x'.join(map(str, stored))}xf32>"
    y = f"tensor<{batches}x{rows}x{width}xf32>"
    sizes = f"<{batches}, {rows}, {width}>"
    count = f"%count = arith.constant {parts * cols // width}.0 : f32"
    return f"""
#x = #tile.view<[t = {parts}, z = {batches}], [i = {rows}], [j = {cols}] -> {address}>
#y = #tile.view<[z = {batches}], [i = {rows}], [j = {width}]
    -> z * {rows * width} + i * {width} + j>
func.func @main(%x: {x}) -> ({y}, {y}) {{
  %max, %variance = convopt.aggregate "moments"(%x) as [#x] into #y sizes {sizes}
      and [#y] sizes [#tile.sizes{sizes}] takes ["max", "sum", "sum"] of {{
  ^bb0(%e: f32):
    convopt.yield %e : f32
  }}, {{
  ^bb0(%m: f32, %e: f32):
    convopt.yield %e : f32
  }}, {{
  ^bb0(%m: f32, %sum: f32, %e: f32):
    {count}
    %mean = arith.divf %sum, %count : f32
    %gap = arith.subf %e, %mean : f32
    %square = arith.mulf %gap, %gap : f32
    convopt.yield %square : f32
  }} then {{
  ^bb0(%m: f32, %sum: f32, %squares: f32):
    {count}
    %v = arith.divf %squares, %count : f32
    convopt.yield %m, %v : f32, f32
  }} {{batch_axes = 1 : i32, reduced = 1 : i32{", columns" if columns else ""}}}
      : ({x}) -> ({y}, {y})
  return %max, %variance : {y}, {y}
}}"""


@pytest.mark.parametrize("seed", range(16))
def test_random_reductions_match_numpy(tools, seed):
    random = np.random.default_rng(seed)
    columns = seed % 2 == 1
    # The loops start beyond 128 parts, and beyond 8 tiles of columns.
    parts = [1, 3, 130, 1][seed // 2 % 4]
    cols = int(random.choice([1, 7, 64, 100, 512, 1100] if parts < 100 else [5, 36]))
    shape = (parts, int(random.integers(1, 4)), int(random.integers(1, 20)), cols)
    order = [int(axis) for axis in random.permutation(4)] if seed % 3 == 0 else [0, 1, 2, 3]
    # All are negative, so a zero from beyond an edge would be the maximum.
    x = random.normal(-100, 1, shape).astype(np.float32)
    stored = np.ascontiguousarray(x.transpose(order))
    greatest, variance = tools.run(moments(shape, order, columns), [stored], results=2)
    axes = (0, 3) if columns else (0,)
    np.testing.assert_array_equal(greatest, x.max(axes, keepdims=True)[0])
    expected = x.astype(np.float64).var(axes, keepdims=True)[0]
    np.testing.assert_allclose(variance, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 4, 700), (1, 4, 1), (0, 4, 5), (2, 4, 0)])
def test_the_number_of_terms_may_be_a_run_time_size(tools, shape):
    mlir = """
#x = #tile.view<[t = s0], [i = 4], [j = s1] -> t * (4 * s1) + i * s1 + j>
#y = #tile.view<[], [i = 4], [j = 1] -> i>
func.func @main(%x: tensor<?x4x?xf32>) -> tensor<4xf32> {
  %y = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4> takes ["sum"] of {
  ^bb0(%e: f32):
    %one = arith.constant 1.0 : f32
    %next = arith.addf %e, %one : f32
    convopt.yield %next : f32
  } then {
  ^bb0(%sum: f32):
    convopt.yield %sum : f32
  } {batch_axes = 1 : i32, reduced = 1 : i32, columns} : (tensor<?x4x?xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}"""
    x = np.random.default_rng(0).integers(0, 9, shape).astype(np.float32)
    [y] = tools.run(mlir, [x])
    np.testing.assert_array_equal(y, (x + 1).sum((0, 2)))


@pytest.mark.parametrize("window", [3, 13])
@pytest.mark.parametrize("fill", [None, -9.0, -np.inf])
def test_padding_reads_as_the_fill_or_gives_no_term(tools, window, fill):
    pad = window // 2
    row, col = f"p + r - {pad}", f"q + s - {pad}"
    filled = f", fill = 0x{np.float32(fill).view(np.uint32):X} : f32" if fill else ""
    mlir = f"""
#x = #tile.view<[r = {window}, s = {window}], [p = 9, q = 10], [c = 8]
    -> p * 80 + r * 80 + q * 8 + s * 8 + c - {88 * pad}, {row} in 9, {col} in 10>
#y = #tile.view<[], [i = 90], [c = 8] -> i * 8 + c>
!t = tensor<9x10x8xf16>
func.func @main(%x: !t) -> !t {{
  %y = convopt.aggregate "pool"(%x) as [#x] into #y sizes <9, 10, 8> takes ["max"] of {{
  ^bb0(%e: f16):
    %wide = arith.extf %e : f16 to f32
    convopt.yield %wide : f32
  }} then {{
  ^bb0(%max: f32):
    %narrow = arith.truncf %max : f32 to f16
    convopt.yield %narrow : f16
  }} {{batch_axes = 2 : i32, reduced = 1 : i32{filled}}} : (!t) -> !t
  return %y : !t
}}"""
    x = np.random.default_rng(0).normal(-10, 1, (9, 10, 8)).astype(np.float16)
    padded = np.pad(x, [(pad, pad), (pad, pad), (0, 0)], constant_values=fill or -np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (window, window), (0, 1))
    [y] = tools.run(mlir, [x])
    np.testing.assert_array_equal(y, windows.max((-2, -1)))
