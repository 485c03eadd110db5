// RUN: conv-opt %s --convopt-bind-sizes --convopt-merge-products | FileCheck %s

!x = tensor<8x32xf16>
!w = tensor<32x32xf16>

// CHECK-LABEL: func @siblings
// CHECK: %[[W:.*]] = convopt.concat %arg1, %arg2 {axis = 1
// CHECK: %[[BOTH:.*]] = convopt.matmul %arg0, %[[W]] {{.*}} -> tensor<8x64xf16>
// CHECK: %[[Q:.*]] = tensor.extract_slice %[[BOTH]][0, 0] [8, 32]
// CHECK: %[[K:.*]] = tensor.extract_slice %[[BOTH]][0, 32] [8, 32]
// CHECK: convopt.matmul %[[Q]], %[[K]] {transpose_b}
func.func @siblings(%x: !x, %wq: !w {convopt.weight}, %wk: !w {convopt.weight}) -> tensor<8x8xf16> {
  %q = convopt.matmul %x, %wq : (!x, !w) -> !x
  %k = convopt.matmul %x, %wk : (!x, !w) -> !x
  %s = convopt.matmul %q, %k {transpose_b} : (!x, !x) -> tensor<8x8xf16>
  return %s : tensor<8x8xf16>
}

// CHECK-LABEL: func @added
// CHECK: %[[IN:.*]] = convopt.concat {{.*}} -> tensor<8x64xf16>
// CHECK: %[[W:.*]] = convopt.concat %arg1, %arg2 {axis = 0
// CHECK: convopt.matmul %[[IN]], %[[W]]
// CHECK-NOT: convopt.matmul
// CHECK-NOT: arith.addf
func.func @added(%x: !x, %v: !w {convopt.weight}, %w: !w {convopt.weight}) -> !x {
  %a = math.tanh %x : !x
  %b = math.absf %x : !x
  %p = convopt.matmul %a, %v : (!x, !w) -> !x
  %q = convopt.matmul %b, %w : (!x, !w) -> !x
  %y = arith.addf %p, %q : !x
  return %y : !x
}
