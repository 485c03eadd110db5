// ResNet-50's first layer as PyTorch stores it, giving a channels-last result.
func.func @main(%x: tensor<8x3x224x224xf16>, %w: tensor<64x3x7x7xf16>)
    -> tensor<8x112x112x64xf16> {
  %y = convopt.conv %x, %w {result_layout = "nhwc", strides = [2, 2], pads = [3, 3, 3, 3]}
      : (tensor<8x3x224x224xf16>, tensor<64x3x7x7xf16>) -> tensor<8x112x112x64xf16>
  return %y : tensor<8x112x112x64xf16>
}
