// A matmul as tiling leaves it: eight steps of a 64x64x32 tile.
#operand = #tile.view<[], [m = 64], [k = 256] -> m * 256 + k>
#result = #tile.view<[], [m = 64], [n = 64] -> m * 64 + n>
!pointer = !tile.global<f16, align 16>

module attributes {tile.target = "sm_80"} {
  func.func @kernel(%a: !pointer, %b: !pointer, %c: !pointer) attributes {
      tile.config = #tile.config<atom = mma, warps_m = 2, warps_n = 2, stages = 3, prefetch = 1, unroll = 3>} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c8 = arith.constant 8 : i32
    %zero = arith.constant 0.0 : f32
    %zeros = tile.splat %zero : tensor<64x64xf32>
    %sum = scf.for %k = %c0 to %c8 step %c1 iter_args(%before = %zeros) -> tensor<64x64xf32> : i32 {
      %x = tile.load #operand of %a[%c0, %c0, %k] step 1 : !pointer -> tensor<64x32xf16>
      %y = tile.load #operand of %b[%c0, %c0, %k] step 1 : !pointer -> tensor<64x32xf16>
      %after = tile.dot %x, %y, %before : tensor<64x32xf16>, tensor<64x32xf16> -> tensor<64x64xf32>
      scf.yield %after : tensor<64x64xf32>
    }
    %rounded = arith.truncf %sum : tensor<64x64xf32> to tensor<64x64xf16>
    tile.store %rounded, #result of %c[%c0, %c0, %c0] : tensor<64x64xf16> -> !pointer
    return
  }
}
