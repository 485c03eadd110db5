// A layer of VGG-16 in f32, compiled once for every batch size and image size.
func.func @main(%x: tensor<?x64x?x?xf32> {convopt.dims = ["n", "", "h", "w"]},
                %w: tensor<128x64x3x3xf32>) -> tensor<?x128x?x?xf32> {
  %y = convopt.conv %x, %w {pads = [1, 1, 1, 1]}
      : (tensor<?x64x?x?xf32>, tensor<128x64x3x3xf32>) -> tensor<?x128x?x?xf32>
  return %y : tensor<?x128x?x?xf32>
}
