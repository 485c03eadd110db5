// RUN: conv-opt %s --convopt-insert-copies | FileCheck %s

// CHECK-LABEL: func @returned_twice
// CHECK: %[[C:.*]] = convopt.matmul
// CHECK: %[[COPY:.*]] = convopt.elementwise(%[[C]])
// CHECK: return %[[C]], %[[COPY]]
func.func @returned_twice(%a: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4x4xf32>) {
  %c = convopt.matmul %a, %a : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %c, %c : tensor<4x4xf32>, tensor<4x4xf32>
}
