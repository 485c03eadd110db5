// RUN: conv-opt %s --convopt-tile | conv-opt | FileCheck %s

// CHECK: tile.launch @main_matmul(%arg0, %arg1) blocks <8>
// CHECK: func private @main_matmul
// CHECK: %[[STEPS:.*]] = arith.constant 3 : i32
// CHECK: %[[SUM:.*]] = scf.for %[[K:.*]] = %{{.*}} to %[[STEPS]]
// CHECK-NEXT: %[[A:.*]] = tile.load {{.*}} %[[K]]] step 1 {{.*}} -> tensor<64x32xf32>
// CHECK-NEXT: %[[B:.*]] = tile.load {{.*}} %[[K]]] step 1 {{.*}} -> tensor<32x32xf32>
// CHECK-NEXT: tile.dot %[[A]], %[[B]]
// CHECK: tile.store %[[SUM]]
func.func @main(%a: tensor<200x70xf32>, %b: tensor<70x64xf32>) -> tensor<200x64xf32> {
  %c = convopt.matmul %a, %b {config = #tile.config<tile_m = 64, tile_n = 32, tile_k = 32>}
      : (tensor<200x70xf32>, tensor<70x64xf32>) -> tensor<200x64xf32>
  return %c : tensor<200x64xf32>
}
