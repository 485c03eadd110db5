// RUN: conv-opt %s --convopt-raise-tosa | FileCheck %s

// The crop becomes pads, and the zero bias goes. The host keeps its product.
// CHECK-LABEL: func @cropped
// CHECK-NEXT: %[[Y:.*]] = convopt.conv_transpose %arg0, %arg1 {
// CHECK-SAME: pads = [1, 0, 2, 1], strides = [2, 2]
// CHECK-NEXT: tosa.reduce_product %[[Y]]
func.func @cropped(%x: tensor<1x4x4x8xf32>, %w: tensor<4x3x3x8xf32>) -> tensor<1x6x8x1xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %y = tosa.transpose_conv2d %x, %w, %zero, %zero, %zero
      {acc_type = f32, out_pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>}
      : (tensor<1x4x4x8xf32>, tensor<4x3x3x8xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>)
      -> tensor<1x9x9x4xf32>
  %start = tosa.const_shape {values = dense<[0, 1, 0, 0]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %size = tosa.const_shape {values = dense<[1, 6, 8, 4]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %crop = tosa.slice %y, %start, %size
      : (tensor<1x9x9x4xf32>, !tosa.shape<4>, !tosa.shape<4>) -> tensor<1x6x8x4xf32>
  %product = tosa.reduce_product %crop {axis = 3 : i32} : (tensor<1x6x8x4xf32>) -> tensor<1x6x8x1xf32>
  return %product : tensor<1x6x8x1xf32>
}

// TOSA gives each axis its two pads in turn; convopt gives all starts, then all ends.
// CHECK-LABEL: func @pads
// CHECK: convopt.conv %arg0, %arg1 bias(%arg2
// CHECK-SAME: filter_layout = "ohwi", layout = "nhwc", pads = [0, 2, 1, 3]
func.func @pads(%x: tensor<1x4x4x8xf32>, %w: tensor<4x3x3x8xf32>, %b: tensor<4xf32>)
    -> tensor<1x3x7x4xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %y = tosa.conv2d %x, %w, %b, %zero, %zero
      {acc_type = f32, pad = array<i64: 0, 1, 2, 3>, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>}
      : (tensor<1x4x4x8xf32>, tensor<4x3x3x8xf32>, tensor<4xf32>, tensor<1xf32>, tensor<1xf32>)
      -> tensor<1x3x7x4xf32>
  return %y : tensor<1x3x7x4xf32>
}
