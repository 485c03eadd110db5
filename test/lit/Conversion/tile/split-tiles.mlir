// Of seven tiles, the last two are split three ways. Their parts go to the workspace, and a second
// kernel finishes just those tiles.

// RUN: conv-opt %s --convopt-form-contractions | conv-opt | FileCheck %s --check-prefix=FORM
// RUN: conv-opt %s --convopt-tile | FileCheck %s

// FORM: %[[WHOLE:.*]], %[[PARTS:.*]] = convopt.contract
// FORM: -> (tensor<448x32xf16>, tensor<3x2x64x32xf32>)
// FORM: %[[TAIL:.*]] = convopt.aggregate "sum"(%[[PARTS]])
// FORM: tail_of = #
// FORM: convopt.overlay %[[WHOLE]], %[[TAIL]]

// CHECK: tile.launch @main_matmul{{.*}} blocks <11>
// CHECK: tile.launch @main_sum
// CHECK-LABEL: func.func private @main_matmul
// CHECK: %[[PART:.*]] = arith.subi %{{.*}}, %c5_i32
// CHECK: %[[SUM:.*]] = scf.for
// CHECK: %[[IN_TAIL:.*]] = arith.cmpi sge, %[[PART]], %c0_i32
// CHECK-NEXT: scf.if %[[IN_TAIL]]
// CHECK-NEXT: tile.store %[[SUM]], {{.*}} of %arg3[%[[PART]], %c0_i32, %c0_i32]
// CHECK-NEXT: } else {
// CHECK-NEXT: arith.truncf %[[SUM]]
// CHECK-LABEL: func.func private @main_sum
// CHECK: arith.addi %{{.*}}, %c5_i32
// CHECK-COUNT-3: tile.load
func.func @main(%a: tensor<448x384xf16>, %b: tensor<32x384xf16>) -> tensor<448x32xf16> {
  %c = convopt.matmul %a, %b {transpose_b,
      config = #tile.config<atom = mma, tile_m = 64, tile_n = 32, tile_k = 32, split_k = 3, split_tiles = 2>}
      : (tensor<448x384xf16>, tensor<32x384xf16>) -> tensor<448x32xf16>
  return %c : tensor<448x32xf16>
}
