// RUN: conv-opt %s --convopt-im2win --convopt-fold-constants | FileCheck %s

// The filter goes into window order here. The input still needs its kernel.
// CHECK-LABEL: func.func @filter
// CHECK-DAG: %[[W:.*]] = arith.constant dense<{{\[+}}1.0{{.*}}, 3.0{{.*}}], [2.0{{.*}}, 4.0{{.*}}]]]]>
// CHECK-DAG: %[[X:.*]] = convopt.map "im2win"(%arg0)
// CHECK: convopt.contract "conv"(%[[X]], %[[W]])
func.func @filter(%x: tensor<1x1x3x3xf32>) -> tensor<1x1x2x2xf32> {
  %w = arith.constant dense<[[[[1.0, 2.0], [3.0, 4.0]]]]> : tensor<1x1x2x2xf32>
  %y = convopt.conv %x, %w : (tensor<1x1x3x3xf32>, tensor<1x1x2x2xf32>) -> tensor<1x1x2x2xf32>
  return %y : tensor<1x1x2x2xf32>
}

// CHECK-LABEL: func.func @returned
// CHECK: convopt.map "copy"
func.func @returned() -> tensor<2xf32> {
  %c = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  return %c : tensor<2xf32>
}
