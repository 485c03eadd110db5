// A bottleneck block of ResNet-50 as PyTorch stores it, with its batch norms folded
// into the filters and biases. The two narrow tensors are kept channels-last, the
// filters are packed once, and each ReLU and the residual join a convolution.
!wide = tensor<2x256x56x56xf16>
!narrow = tensor<2x64x56x56xf16>

func.func @main(%x: !wide,
                %w1: tensor<64x256x1x1xf16> {convopt.weight}, %b1: tensor<64xf16> {convopt.weight},
                %w2: tensor<64x64x3x3xf16> {convopt.weight}, %b2: tensor<64xf16> {convopt.weight},
                %w3: tensor<256x64x1x1xf16> {convopt.weight}, %b3: tensor<256xf16> {convopt.weight})
    -> !wide {
  %narrow_zeros = arith.constant dense<0.0> : !narrow
  %wide_zeros = arith.constant dense<0.0> : !wide

  %y1 = convopt.conv %x, %w1 bias(%b1 : tensor<64xf16>) : (!wide, tensor<64x256x1x1xf16>) -> !narrow
  %a1 = arith.maximumf %y1, %narrow_zeros : !narrow

  %y2 = convopt.conv %a1, %w2 bias(%b2 : tensor<64xf16>) {pads = [1, 1, 1, 1]}
      : (!narrow, tensor<64x64x3x3xf16>) -> !narrow
  %a2 = arith.maximumf %y2, %narrow_zeros : !narrow

  %y3 = convopt.conv %a2, %w3 bias(%b3 : tensor<256xf16>) : (!narrow, tensor<256x64x1x1xf16>) -> !wide
  %sum = arith.addf %y3, %x : !wide
  %out = arith.maximumf %sum, %wide_zeros : !wide
  return %out : !wide
}
