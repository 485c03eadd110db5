// ConvNeXt's 7x7 depthwise convolution.
!image = tensor<8x56x56x96xf16>

func.func @main(%x: !image, %w: tensor<96x7x7x1xf16>, %b: tensor<96xf16>) -> !image {
  %y = convopt.conv %x, %w bias(%b : tensor<96xf16>)
      {layout = "nhwc", filter_layout = "ohwi", pads = [3, 3, 3, 3], groups = 96}
      : (!image, tensor<96x7x7x1xf16>) -> !image
  return %y : !image
}
