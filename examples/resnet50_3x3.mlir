// The 3x3 convolution of ResNet-50's third stage, channels last.
func.func @main(%x: tensor<8x28x28x128xf16>, %w: tensor<128x3x3x128xf16>,
                %b: tensor<128xf16>) -> tensor<8x28x28x128xf16> {
  %y = convopt.conv %x, %w bias(%b : tensor<128xf16>)
      {layout = "nhwc", filter_layout = "ohwi", pads = [1, 1, 1, 1]}
      : (tensor<8x28x28x128xf16>, tensor<128x3x3x128xf16>) -> tensor<8x28x28x128xf16>
  return %y : tensor<8x28x28x128xf16>
}
