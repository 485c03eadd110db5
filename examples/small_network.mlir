// A whole classifier, for any batch: a stem, a block whose branches are joined, and a head.
// Its weights are arguments, so that conv-run can draw them. A trained one comes from ONNX.

!stem = tensor<?x32x16x16xf32>
!branch = tensor<?x32x8x8xf32>
!joined = tensor<?x64x8x8xf32>

func.func @main(%image: tensor<?x3x32x32xf32> {convopt.dims = ["n", "", "", ""]},
                %w1: tensor<32x3x3x3xf32> {convopt.weight},
                %w2: tensor<32x32x3x3xf32> {convopt.weight},
                %w3: tensor<64x64x1x1xf32> {convopt.weight},
                %w4: tensor<10x64xf32> {convopt.weight}) -> tensor<?x10xf32> {
  %a = convopt.conv %image, %w1 {strides = [2, 2], pads = [1, 1, 1, 1]}
      : (tensor<?x3x32x32xf32>, tensor<32x3x3x3xf32>) -> !stem
  %b = math.tanh %a : !stem
  %c = convopt.pool %b {kind = "max", kernel = [2, 2], strides = [2, 2]} : (!stem) -> !branch
  %d = convopt.conv %c, %w2 {pads = [1, 1, 1, 1]} : (!branch, tensor<32x32x3x3xf32>) -> !branch
  %e = arith.addf %d, %c : !branch
  %f = convopt.concat %c, %e {axis = 1} : (!branch, !branch) -> !joined
  %g = convopt.conv %f, %w3 : (!joined, tensor<64x64x1x1xf32>) -> !joined
  %h = convopt.reduce %g {kind = "mean", axes = [2, 3]} : (!joined) -> tensor<?x64xf32>
  %i = convopt.norm %h {kind = "layer"} : (tensor<?x64xf32>) -> tensor<?x64xf32>
  %scores = convopt.matmul %i, %w4 {transpose_b}
      : (tensor<?x64xf32>, tensor<10x64xf32>) -> tensor<?x10xf32>
  return %scores : tensor<?x10xf32>
}
