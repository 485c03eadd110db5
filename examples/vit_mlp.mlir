// The first linear layer of a ViT-B block's MLP, with its weight as PyTorch stores it.
func.func @main(%x: tensor<8x197x768xbf16>, %w: tensor<3072x768xbf16>,
                %b: tensor<3072xbf16>) -> tensor<8x197x3072xbf16> {
  %y = convopt.matmul %x, %w bias(%b : tensor<3072xbf16>) {transpose_b}
      : (tensor<8x197x768xbf16>, tensor<3072x768xbf16>) -> tensor<8x197x3072xbf16>
  return %y : tensor<8x197x3072xbf16>
}
