// RUN: conv-opt %s --convopt-choose-layouts | FileCheck %s

// CHECK: convopt.conv %arg0, %arg1 {convopt.order = array<i64: 0, 2, 1>}
// CHECK-NEXT: convopt.conv %0, %arg1 :
!image = tensor<1x8x5xf16>
func.func @main(%x: !image, %w: tensor<8x8x1xf16>) -> !image {
  %inner = convopt.conv %x, %w : (!image, tensor<8x8x1xf16>) -> !image
  %returned = convopt.conv %inner, %w : (!image, tensor<8x8x1xf16>) -> !image
  return %returned : !image
}
