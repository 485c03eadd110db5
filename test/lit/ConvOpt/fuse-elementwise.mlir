// RUN: conv-opt %s --convopt-fuse-elementwise --canonicalize | conv-opt | FileCheck %s
// RUN: conv-opt %s --convopt-form-contractions | conv-opt | FileCheck %s --check-prefix=FORMED

// The chain is widened once and rounded once.
// CHECK: %[[Y:.*]] = convopt.matmul
// CHECK-NEXT: convopt.elementwise(%[[Y]], %arg0)
// CHECK-COUNT-2: arith.extf
// CHECK-NEXT: arith.addf {{.*}} : f32
// CHECK-NEXT: arith.maximumf {{.*}} : f32
// CHECK-NEXT: arith.truncf

// As an epilogue, it takes the sum as it is.
// FORMED: convopt.contract "matmul"(%arg0, %arg0, %arg0)
// FORMED-NEXT: ^bb0(%[[SUM:.*]]: f32,
// FORMED: arith.addf %[[SUM]]
// FORMED-NOT: convopt.map
!t = tensor<8x8xf16>
func.func @main(%x: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %y = convopt.matmul %x, %x : (!t, !t) -> !t
  %sum = arith.addf %y, %x : !t
  %relu = arith.maximumf %sum, %zeros : !t
  return %relu : !t
}
