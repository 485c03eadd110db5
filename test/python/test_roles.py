"""A kernel with three warp roles, two of which multiply, written in the tile dialect."""

import numpy as np

STEPS = 5
DEPTH = 64 * STEPS


def consumer(name, warpgroup, registers):
    """Multiplies its own 64 rows of the first operand by the second, which both consumers share."""
    return f"""
      tile.role "{name}" warpgroups {warpgroup} to {warpgroup + 1} registers {registers} {{
        %zeros = tile.splat %zero : !sum
        %sum = scf.for %k = %c0 to %steps step %c1 iter_args(%before = %zeros) -> !sum : i32 {{
          %i = tile.await %{name}_ring
          %j = tile.await %both_ring
          %product = tile.async_dot %{name}[%i], %both[%j], %before : !buffer, !buffer -> !sum
          %after = tile.dot_wait %product pending 0 : !sum
          tile.release %{name}_ring
          tile.release %both_ring
          scf.yield %after : !sum
        }}
        tile.store %sum, #y of %y[%c0, %c{warpgroup}, %c0] : !sum -> !single
      }}"""


def filling(name, tensor, row):
    return f"""
          %{name}_slot = tile.acquire %{name}_ring
          tile.tma_load #{tensor} of %{tensor}[%c0, %c{row}, %k] step 1
              into %{name}[%{name}_slot] on %{name}_ring : !half -> !buffer
          tile.commit %{name}_ring"""


PROGRAM = f"""
#a = #tile.view<[], [m = 128], [k = {DEPTH}] -> m * {DEPTH} + k>
#b = #tile.view<[], [n = 64], [k = {DEPTH}] -> n * {DEPTH} + k>
#y = #tile.view<[], [m = 128], [n = 64] -> m * 64 + n>
#sums = #tile.layout<registers = [[0, 1], [8, 0]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]],
                     warps = [[16, 0], [32, 0]]>
!a = tensor<128x{DEPTH}xf16>
!b = tensor<64x{DEPTH}xf16>
!half = !tile.global<f16, align 16>
!single = !tile.global<f32, align 16>
!buffer = !tile.shared<2x64x64xf16, cols, swizzle [3, 7, 4]>
!sum = tensor<64x64xf32, #sums>

module attributes {{tile.target = "sm_90a"}} {{
  func.func @main(%a: !a, %b: !b) -> tensor<128x64xf32> {{
    %y = tile.launch @roles(%a, %b) blocks <1> sizes <128, 64> : (!a, !b) -> tensor<128x64xf32>
    return %y : tensor<128x64xf32>
  }}
  func.func private @roles(%a: !half, %b: !half, %y: !single)
      attributes {{tile.config = #tile.config<atom = wgmma, warps_m = 4, warps_n = 1>}} {{
    %ping = tile.alloc : !buffer
    %pong = tile.alloc : !buffer
    %both = tile.alloc : !buffer
    %ping_ring = tile.ring %ping mbarriers : !buffer
    %pong_ring = tile.ring %pong mbarriers : !buffer
    %both_ring = tile.ring %both mbarriers : !buffer
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %steps = arith.constant {STEPS} : i32
    %zero = arith.constant 0.0 : f32
    tile.warp_specialize {{
      tile.role "producer" warpgroups 2 to 3 registers 40 elected {{
        scf.for %k = %c0 to %steps step %c1 : i32 {{
          {filling("ping", "a", 0)}{filling("pong", "a", 1)}{filling("both", "b", 0)}
        }}
      }}{consumer("ping", 0, 256)}{consumer("pong", 1, 208)}
    }}
    return
  }}
}}"""


def test_a_producer_feeds_two_consumers_that_have_their_own_programs(tools):
    [kernel] = tools.explain(PROGRAM, "--target=sm_90a")["kernels"]
    assert kernel["threads"] == 3 * 128
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 5, (rows, DEPTH)).astype(np.float32) for rows in (128, 64))
    [y] = tools.run(PROGRAM, [a.astype(np.float16), b.astype(np.float16)], "--target=sm_90a")
    np.testing.assert_array_equal(y, a @ b.T)
