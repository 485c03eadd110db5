!image = tensor<?x8x8x64xf16>
!filter = tensor<64x64x3x3xf16>
#each = affine_map<(n, h, w, c) -> (n, h, w, c)>

// relu(conv(x, filter) + bias + x). The filter is in PyTorch's order, and is packed once.
func.func @block(%x: !image {convopt.dims = ["n", "", "", ""]},
                 %filter: !filter {convopt.weight},
                 %bias: tensor<64xf16> {convopt.weight}) -> !image {
  %conv = convopt.conv %x, %filter bias(%bias : tensor<64xf16>) {layout = "nhwc", pads = [1, 1, 1, 1]}
      : (!image, !filter) -> !image
  %y = linalg.generic {indexing_maps = [#each, #each, #each],
                       iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%conv, %x : !image, !image) outs(%x : !image) {
  ^body(%branch: f16, %residual: f16, %unused: f16):
    %zero = arith.constant 0.0 : f16
    %sum = arith.addf %branch, %residual : f16
    %relu = arith.maximumf %sum, %zero : f16
    linalg.yield %relu : f16
  } -> !image
  return %y : !image
}

!heads = tensor<?x2x48x64xf16>

func.func @attend(%q: !heads {convopt.dims = ["n", "", "", ""]}, %k: !heads, %v: !heads) -> !heads {
  %o = convopt.attention %q, %k, %v {causal = "top_left"} : (!heads, !heads, !heads) -> !heads
  return %o : !heads
}
