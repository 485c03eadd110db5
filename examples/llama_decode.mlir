// One token of Llama 3 8B against a cache: 32 query heads share 8 key heads.
!query = tensor<4x1x32x128xbf16>
!cache = tensor<4x4096x8x128xbf16>

func.func @main(%q: !query, %k: !cache, %v: !cache, %lengths: tensor<4xi32>) -> !query {
  %o = convopt.attention %q, %k, %v kv_lengths(%lengths : tensor<4xi32>) {layout = "blhd"}
      : (!query, !cache, !cache) -> !query
  return %o : !query
}
