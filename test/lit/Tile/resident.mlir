// With `resident`, the filter is loaded before the work loop, whose steps are unrolled. The
// pipeliner then fetches each halo one patch ahead.

// RUN: conv-opt %s --convopt-configure="target=sm_80" --convopt-tile | FileCheck %s
// RUN: conv-opt %s --convopt-configure="target=sm_80" --convopt-tile --convopt-promote-shared \
// RUN:   --convopt-double-buffer | FileCheck %s --check-prefix=RING

// CHECK-COUNT-3: tile.load {{.*}} tensor<32x48xf16>
// CHECK: scf.for
// CHECK: %[[HALO:.*]] = tile.load
// CHECK-NOT: tile.load
// CHECK-COUNT-3: tile.unfold {{.*}} of %[[HALO]]
// CHECK: tile.store

// RING: %[[GRID:.*]] = tile.grid_size
// RING: tile.copy
// RING: scf.for %[[ITEM:.*]] = {{.*}} step %[[GRID]]
// RING: tile.await
// RING: %[[NEXT:.*]] = arith.addi %[[ITEM]], %[[GRID]]
// RING: arith.cmpi slt, %[[NEXT]]
// RING: tile.copy
// RING: tile.gather
func.func @main(%x: tensor<4x16x16x16xf16>, %w: tensor<32x3x3x16xf16>) -> tensor<4x16x16x32xf16> {
  %y = convopt.conv %x, %w {layout = "nhwc", filter_layout = "ohwi", pads = [1, 1, 1, 1],
      config = #tile.config<im2win = shared, resident = 1, halo = 16, atom = mma, tile_m = 64, tile_n = 32,
                            tile_k = 48, stages = 2>}
      : (tensor<4x16x16x16xf16>, tensor<32x3x3x16xf16>) -> tensor<4x16x16x32xf16>
  return %y : tensor<4x16x16x32xf16>
}
