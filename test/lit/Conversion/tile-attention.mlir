// RUN: conv-opt %s --convopt-form-contractions | conv-opt --convopt-tile | conv-opt | FileCheck %s
// RUN: conv-opt %s --convopt-tile --convopt-promote-shared --convopt-double-buffer \
// RUN:   | FileCheck %s --check-prefix=RINGS

// CHECK: %[[Q:.*]] = tile.load {{.*}} -> tensor<64x64xf16>
// CHECK-NEXT: scf.for
// CHECK: %[[S:.*]] = tile.dot %[[Q]]
// CHECK: scf.if
// CHECK: arith.select {{.*}}, %[[S]]
// CHECK: tile.reduce max
// CHECK: tile.dot

// K and V get a ring each, and the weights go from dot to dot in registers.
// RINGS: tile.alloc : !tile.shared<2x32x64xf16, cols
// RINGS: tile.alloc : !tile.shared<2x64x32xf16, rows
// RINGS: scf.for
// RINGS-NOT: tile.write
// RINGS: tile.slice
!t = tensor<1x2x256x64xf16>
func.func @main(%q: !t, %k: !t, %v: !t) -> !t {
  %o = convopt.attention %q, %k, %v
      {causal = "top_left", config = #tile.config<tile_m = 64, tile_n = 32, warps_m = 4>}
      : (!t, !t, !t) -> !t
  return %o : !t
}
