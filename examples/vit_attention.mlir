// ViT-B's attention. Q, K and V are slices of one projection, and are never copied.
!packed = tensor<2x197x3x12x64xf16>
!heads = tensor<2x197x12x64xf16>

func.func @main(%qkv: !packed) -> !heads {
  %q = tensor.extract_slice %qkv[0, 0, 0, 0, 0] [2, 197, 1, 12, 64] [1, 1, 1, 1, 1] : !packed to !heads
  %k = tensor.extract_slice %qkv[0, 0, 1, 0, 0] [2, 197, 1, 12, 64] [1, 1, 1, 1, 1] : !packed to !heads
  %v = tensor.extract_slice %qkv[0, 0, 2, 0, 0] [2, 197, 1, 12, 64] [1, 1, 1, 1, 1] : !packed to !heads
  %o = convopt.attention %q, %k, %v {layout = "blhd"} : (!heads, !heads, !heads) -> !heads
  return %o : !heads
}
