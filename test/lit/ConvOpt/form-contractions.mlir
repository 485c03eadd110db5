// RUN: conv-opt %s --convopt-form-contractions | conv-opt --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: func @padding_is_a_guard
// CHECK: convopt.contract "conv"
// CHECK-SAME: <[], [n = 8, q = 56], [s = 3, c = 64] -> n * 3584 + q * 64 + s * 64 + c - 64, q + s - 1 in 56>
func.func @padding_is_a_guard(%x: tensor<8x56x64xf32>, %w: tensor<32x3x64xf32>) -> tensor<8x56x32xf32> {
  %y = convopt.conv %x, %w {layout = "nwc", filter_layout = "owi", pads = [1, 1]}
      : (tensor<8x56x64xf32>, tensor<32x3x64xf32>) -> tensor<8x56x32xf32>
  return %y : tensor<8x56x32xf32>
}

// The bias joins the sum of the parts, which is then rounded once.
// CHECK-LABEL: func @split
// CHECK: %[[PARTS:.*]] = convopt.contract "matmul"(%arg0, %arg1)
// CHECK: -> tensor<2x1x8x8xf32>
// CHECK: convopt.map "sum"(%[[PARTS]], %[[PARTS]], %arg2)
// CHECK-COUNT-2: arith.addf
// CHECK-NEXT: arith.truncf
func.func @split(%a: tensor<8x512xf16>, %b: tensor<512x8xf16>, %c: tensor<8xf16>) -> tensor<8x8xf16> {
  %y = convopt.matmul %a, %b bias(%c : tensor<8xf16>) {config = #tile.config<split_k = 2>}
      : (tensor<8x512xf16>, tensor<512x8xf16>) -> tensor<8x8xf16>
  return %y : tensor<8x8xf16>
}
