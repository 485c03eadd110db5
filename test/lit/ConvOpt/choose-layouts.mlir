// RUN: conv-opt %s --convopt-choose-layouts | FileCheck %s

!image = tensor<1x8x5xf16>
!filter = tensor<8x8x1xf16>

// What one channels-first convolution writes for another is stored channels-last.
// CHECK-LABEL: func @between_convolutions
// CHECK: convopt.conv {{.*}}convopt.order = array<i64: 0, 2, 1>
func.func @between_convolutions(%x: !image, %w: !filter) -> !image {
  %inner = convopt.conv %x, %w : (!image, !filter) -> !image
  %outer = convopt.conv %inner, %w : (!image, !filter) -> !image
  return %outer : !image
}

// The caller expects the order that it wrote.
// CHECK-LABEL: func @also_returned
// CHECK-NOT: convopt.order
// CHECK: return
func.func @also_returned(%x: !image, %w: !filter) -> (!image, !image) {
  %seen = convopt.conv %x, %w : (!image, !filter) -> !image
  %outer = convopt.conv %seen, %w : (!image, !filter) -> !image
  return %seen, %outer : !image, !image
}

// The order spreads back through an activation, which can then still be an epilogue.
// CHECK-LABEL: func @through_elementwise
// CHECK: convopt.conv {{.*}}convopt.order = array<i64: 0, 2, 1>
// CHECK: convopt.yield
// CHECK-NEXT: convopt.order = array<i64: 0, 2, 1>
func.func @through_elementwise(%x: !image, %w: !filter) -> !image {
  %inner = convopt.conv %x, %w : (!image, !filter) -> !image
  %active = convopt.elementwise(%inner) by [affine_map<(n, c, w) -> (n, c, w)>] {
  ^bb0(%value: f16):
    %size = math.absf %value : f16
    convopt.yield %size : f16
  } : (!image) -> !image
  %outer = convopt.conv %active, %w : (!image, !filter) -> !image
  return %outer : !image
}

// It spreads back through pools and norms too, and a global pool asks for it of a convolution.
// CHECK-LABEL: func @through_layers
// CHECK-COUNT-4: convopt.order = array<i64: 0, 2, 1>
// CHECK-NEXT: convopt.reduce
// CHECK-NOT: convopt.order
func.func @through_layers(%x: !image, %w: !filter) -> tensor<1x8xf16> {
  %first = convopt.conv %x, %w : (!image, !filter) -> !image
  %pooled = convopt.pool %first {kind = "max", kernel = [3], pads = [1, 1]} : (!image) -> !image
  %normal = convopt.norm %pooled {kind = "instance"} : (!image) -> !image
  %second = convopt.conv %normal, %w : (!image, !filter) -> !image
  %mean = convopt.reduce %second {kind = "mean", axes = [2]} : (!image) -> tensor<1x8xf16>
  return %mean : tensor<1x8xf16>
}

// An image that becomes tokens is written as those will be read.
// CHECK-LABEL: func @to_tokens
// CHECK: convopt.conv {{.*}}convopt.order = array<i64: 0, 2, 3, 1>
// CHECK: convopt.norm {{.*}}convopt.order = array<i64: 0, 2, 1>
func.func @to_tokens(%x: tensor<1x8x2x3xf16>, %w: tensor<8x8x1x1xf16>, %m: tensor<8x4xf16>)
    -> tensor<1x6x4xf16> {
  %image = convopt.conv %x, %w : (tensor<1x8x2x3xf16>, tensor<8x8x1x1xf16>) -> tensor<1x8x2x3xf16>
  %flat = tensor.collapse_shape %image [[0], [1], [2, 3]] : tensor<1x8x2x3xf16> into tensor<1x8x6xf16>
  %normal = convopt.norm %flat {kind = "instance"} : (tensor<1x8x6xf16>) -> tensor<1x8x6xf16>
  %empty = tensor.empty() : tensor<1x6x8xf16>
  %tokens = linalg.transpose ins(%normal : tensor<1x8x6xf16>) outs(%empty : tensor<1x6x8xf16>)
      permutation = [0, 2, 1]
  %y = convopt.matmul %tokens, %m : (tensor<1x6x8xf16>, tensor<8x4xf16>) -> tensor<1x6x4xf16>
  return %y : tensor<1x6x4xf16>
}
