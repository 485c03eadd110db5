// A padded convolution with bias, ReLU and pooling, which convopt compiles, and then a remainder, which it leaves.

!image = tensor<1x8x8x16xf32>

func.func @main(%x: !image, %w: tensor<16x3x3x16xf32>, %b: tensor<16xf32>) -> tensor<1x4x4x16xf32> {
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {
  ^bb0(%n: index, %row: index, %column: index, %c: index):
    tensor.yield %zero : f32
  } : !image to tensor<1x10x10x16xf32>
  %empty = tensor.empty() : !image
  %bias = linalg.broadcast ins(%b : tensor<16xf32>) outs(%empty : !image) dimensions = [0, 1, 2]
  %y = linalg.conv_2d_nhwc_fhwc ins(%padded, %w : tensor<1x10x10x16xf32>, tensor<16x3x3x16xf32>)
      outs(%bias : !image) -> !image
  %zeros = arith.constant dense<0.0> : !image
  %relu = linalg.max ins(%y, %zeros : !image, !image) outs(%empty : !image) -> !image

  %window = tensor.empty() : tensor<2x2xf32>
  %least = arith.constant dense<0.0> : tensor<1x4x4x16xf32>
  %pooled = linalg.pooling_nhwc_max {strides = dense<2> : tensor<2xi64>}
      ins(%relu, %window : !image, tensor<2x2xf32>)
      outs(%least : tensor<1x4x4x16xf32>) -> tensor<1x4x4x16xf32>

  %period = arith.constant dense<3.0> : tensor<1x4x4x16xf32>
  %phase = arith.remf %pooled, %period : tensor<1x4x4x16xf32>
  return %phase : tensor<1x4x4x16xf32>
}
