// RUN: conv-opt %s --convopt-select-atoms --mlir-print-local-scope | FileCheck %s
// RUN: conv-opt %s --convopt-to-nvvm | FileCheck %s --check-prefix=THREAD

// Each of the two warps gets a row. A lane of a tensor core's sum starts with a part of four runs,
// and keeps half of them in each of the first two exchanges.
// CHECK: tile.moments {{.*}} -> tensor<2x8xf32, #tile.layout<registers = [],
// CHECK-SAME: lanes = {{\[}}[0, 2], [0, 1], [0, 4], [0, 0], [0, 0]], warps = {{\[}}[1, 0]]>>
// CHECK-NOT: tile.convert

// So a sum and its squares take 2 + 1 + 1 + 1 shuffles each, and the count none.
// THREAD-COUNT-10: nvvm.shfl.sync
// THREAD-NOT: nvvm.shfl.sync

#square = #tile.view<[], [i = 32], [j = 32] -> i * 32 + j>
#totals = #tile.view<[], [warp = 2], [run = 8] -> run * 2 + warp>
#config = #tile.config<atom = mma, warps_m = 2, warps_n = 1, stages = 0>
!half = !tile.global<f16, align 16>
!single = !tile.global<f32, align 16>
!operand = tensor<32x32xf16>
!sum = tensor<32x32xf32>
!totals = tensor<2x8xf32>

module attributes {tile.target = "sm_80"} {
  func.func @kernel(%x: !half, %n: !single, %s: !single, %q: !single)
      attributes {tile.config = #config} {
    %c0 = arith.constant 0 : i32
    %zero = arith.constant 0.0 : f32
    %zeros = tile.splat %zero : !sum
    %a = tile.load #square of %x[%c0, %c0, %c0] : !half -> !operand
    %b = tile.load #square of %x[%c0, %c0, %c0] : !half -> !operand
    %y = tile.dot %a, %b, %zeros : !operand, !operand -> !sum
    %count, %sum, %squares = tile.moments %y run 4 : !sum -> !totals
    tile.store %count, #totals of %n[%c0, %c0, %c0] : !totals -> !single
    tile.store %sum, #totals of %s[%c0, %c0, %c0] : !totals -> !single
    tile.store %squares, #totals of %q[%c0, %c0, %c0] : !totals -> !single
    return
  }
}
