// With `warps_k`, warps take a step's slices in turn, and their sums meet after the loop.

// RUN: conv-opt %s --convopt-configure="target=sm_80" --convopt-tile | conv-opt | FileCheck %s --check-prefix=TILE
// RUN: conv-opt %s --convopt-configure="target=sm_80" --convopt-tile --convopt-promote-shared | conv-opt | FileCheck %s

// TILE: %[[STACK:.*]] = scf.for
// TILE: tile.dot {{.*}} : tensor<32x64xf16>, tensor<32x64xf16> -> tensor<64x32xf32>
// TILE: %[[MET:.*]] = tile.convert %[[STACK]]
// TILE: %[[FIRST:.*]] = tile.slice %[[MET]] at [0, 0]
// TILE: %[[SECOND:.*]] = tile.slice %[[MET]] at [32, 0]
// TILE: arith.addf %[[FIRST]], %[[SECOND]]

// The second warp is 16 terms on in the operands, and 32 rows down in the stack.
// CHECK-DAG: warps = {{\[}}[0, 16]]
// CHECK-DAG: warps = {{\[}}[32, 0]]
// CHECK: scf.for
// CHECK-COUNT-2: tile.dot {{.*}} : tensor<32x32xf16
// CHECK-NOT: tile.dot
// CHECK: tile.write {{.*}} -> !tile.shared<1x64x32xf32
func.func @main(%a: tensor<64x256xf16>, %b: tensor<32x256xf16>) -> tensor<64x32xf16> {
  %c = convopt.matmul %a, %b {transpose_b,
      config = #tile.config<tile_m = 32, tile_n = 32, tile_k = 64, warps_m = 1, warps_n = 1, warps_k = 2,
                            stages = 1, split_k = 1>}
      : (tensor<64x256xf16>, tensor<32x256xf16>) -> tensor<64x32xf16>
  return %c : tensor<64x32xf16>
}
