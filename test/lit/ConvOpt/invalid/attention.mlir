// RUN: conv-opt %s --split-input-file --verify-diagnostics

// What the verifier of attention refuses.

!t = tensor<1x4x8x16xf16>
func.func @misspelt(%t: !t) {
  // expected-error @+1 {{convopt.attention has no attribute 'is_causal'}}
  %o = convopt.attention %t, %t, %t {is_causal} : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @layout(%t: !t) {
  // expected-error @+1 {{unknown layout "lbhd"; use "bhld" or "blhd"}}
  %o = convopt.attention %t, %t, %t {layout = "lbhd"} : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @causal(%t: !t) {
  // expected-error @+1 {{unknown causal "yes"; use "top_left" or "bottom_right"}}
  %o = convopt.attention %t, %t, %t {causal = "yes"} : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @negative_window(%t: !t) {
  // expected-error @+1 {{window is [-1, 0], but must be two distances of at least 0}}
  %o = convopt.attention %t, %t, %t {window = [-1, 0]} : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @short_window(%t: !t) {
  // expected-error @+1 {{window is [4], but must be two distances}}
  %o = convopt.attention %t, %t, %t {window = [4]} : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @scale(%t: !t) {
  // expected-error @+1 {{but must be a finite f32}}
  %o = convopt.attention %t, %t, %t {scale = 1.0e300} : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @softcap(%t: !t) {
  // expected-error @+1 {{but must be a positive, finite f32}}
  %o = convopt.attention %t, %t, %t {softcap = 0.0} : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @precision(%t: !t) {
  // expected-error @+1 {{unknown precision "f16"}}
  %o = convopt.attention %t, %t, %t {precision = "f16"} : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @rank(%t: !t, %k: tensor<4x8x16xf16>) {
  // expected-error @+1 {{the key has rank 3, but needs 4}}
  %o = convopt.attention %t, %k, %t : (!t, tensor<4x8x16xf16>, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @mask_rank(%t: !t, %m: tensor<8x8xi1>) {
  // expected-error @+1 {{the mask has rank 2, but needs 4}}
  %o = convopt.attention %t, %t, %t mask(%m : tensor<8x8xi1>) : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @mask_type(%t: !t, %m: tensor<1x1x8x8xi32>) {
  // expected-error @+1 {{the mask is i32, but must be i1, f32, f16 or bf16}}
  %o = convopt.attention %t, %t, %t mask(%m : tensor<1x1x8x8xi32>) : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @lengths_type(%t: !t, %n: tensor<1xi64>) {
  // expected-error @+1 {{kv_lengths is tensor<1xi64>, but must be one i32 for each batch entry}}
  %o = convopt.attention %t, %t, %t kv_lengths(%n : tensor<1xi64>) : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @mixed_operands(%t: !t, %v: tensor<1x4x8x16xbf16>) {
  // expected-error @+1 {{the operands are f16 and bf16}}
  %o = convopt.attention %t, %t, %v : (!t, !t, tensor<1x4x8x16xbf16>) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @dynamic_heads(%t: !t, %q: tensor<1x?x8x16xf16>) {
  // expected-error @+1 {{the query's head count cannot be '?'}}
  %o = convopt.attention %q, %t, %t : (tensor<1x?x8x16xf16>, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @dynamic_width(%t: !t, %k: tensor<1x4x8x?xf16>) {
  // expected-error @+1 {{the key's head width cannot be '?'}}
  %o = convopt.attention %t, %k, %t : (!t, tensor<1x4x8x?xf16>, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @too_wide(%t: !t, %v: tensor<1x4x8x520xf16>) {
  // expected-error @+1 {{the value's head width 520 exceeds the limit of 512}}
  %o = convopt.attention %t, %t, %v : (!t, !t, tensor<1x4x8x520xf16>) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @query_batch(%t: !t, %q: tensor<2x4x8x16xf16>) {
  // expected-error @+1 {{the query's batch is 2, but the key's is 1}}
  %o = convopt.attention %q, %t, %t : (tensor<2x4x8x16xf16>, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @value_batch(%t: !t, %v: tensor<2x4x8x16xf16>) {
  // expected-error @+1 {{the key's batch is 1, but the value's is 2}}
  %o = convopt.attention %t, %t, %v : (!t, !t, tensor<2x4x8x16xf16>) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @value_heads(%t: !t, %v: tensor<1x2x8x16xf16>) {
  // expected-error @+1 {{the key's head count is 4, but the value's is 2}}
  %o = convopt.attention %t, %t, %v : (!t, !t, tensor<1x2x8x16xf16>) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @value_length(%t: !t, %v: tensor<1x4x9x16xf16>) {
  // expected-error @+1 {{the key's length is 8, but the value's is 9}}
  %o = convopt.attention %t, %t, %v : (!t, !t, tensor<1x4x9x16xf16>) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @key_width(%t: !t, %k: tensor<1x4x8x32xf16>) {
  // expected-error @+1 {{the query's head width is 16, but the key's is 32}}
  %o = convopt.attention %t, %k, %t : (!t, tensor<1x4x8x32xf16>, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @mask_batch(%t: !t, %m: tensor<2x1x8x8xi1>) {
  // expected-error @+1 {{the mask's batch is 2, but the query's is 1}}
  %o = convopt.attention %t, %t, %t mask(%m : tensor<2x1x8x8xi1>) : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @mask_heads(%t: !t, %m: tensor<1x2x8x8xi1>) {
  // expected-error @+1 {{the mask's head count is 2, but the query's is 4}}
  %o = convopt.attention %t, %t, %t mask(%m : tensor<1x2x8x8xi1>) : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @mask_queries(%t: !t, %m: tensor<1x1x4x8xi1>) {
  // expected-error @+1 {{the mask's query length is 4, but the query's is 8}}
  %o = convopt.attention %t, %t, %t mask(%m : tensor<1x1x4x8xi1>) : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @mask_keys(%t: !t, %m: tensor<1x1x8x1xi1>) {
  // expected-error @+1 {{the mask's key length is 1, but the key's is 8}}
  %o = convopt.attention %t, %t, %t mask(%m : tensor<1x1x8x1xi1>) : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @lengths_size(%t: !t, %n: tensor<2xi32>) {
  // expected-error @+1 {{the size of kv_lengths is 2, but the batch is 1}}
  %o = convopt.attention %t, %t, %t kv_lengths(%n : tensor<2xi32>) : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @head_ratio(%t: !t, %q: tensor<1x6x8x16xf16>) {
  // expected-error @+1 {{the 6 query heads must be a multiple of the 4 key heads}}
  %o = convopt.attention %q, %t, %t : (tensor<1x6x8x16xf16>, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x4x8x16xf16>
func.func @result(%t: !t) {
  // expected-error @+1 {{the result has shape 1x8x4x16, but the operands and attributes give 1x4x8x16}}
  %o = convopt.attention %t, %t, %t : (!t, !t, !t) -> tensor<1x8x4x16xf16>
  return
}

// -----

!q = tensor<2x4x1x16xf16>
!k = tensor<9x2x16x16xf16>
func.func @table_alone(%q: !q, %k: !k, %t: tensor<2x3xi32>) {
  // expected-error @+1 {{block_table needs kv_lengths}}
  %o = convopt.attention %q, %k, %k block_table(%t : tensor<2x3xi32>)
      : (!q, !k, !k) -> !q
  return
}

// -----

!q = tensor<2x4x1x16xf16>
!k = tensor<9x2x16x16xf16>
func.func @table_rows(%q: !q, %k: !k, %n: tensor<2xi32>, %t: tensor<5x3xi32>) {
  // expected-error @+1 {{the query's batch is 2, but that of block_table is 5}}
  %o = convopt.attention %q, %k, %k kv_lengths(%n : tensor<2xi32>) block_table(%t : tensor<5x3xi32>)
      : (!q, !k, !k) -> !q
  return
}

// -----

!q = tensor<2x4x1x16xf16>
!k = tensor<9x2x12x16xf16>
func.func @odd_page(%q: !q, %k: !k, %n: tensor<2xi32>, %t: tensor<2x3xi32>) {
  // expected-error @+1 {{a page's length is 12, but must be a power of two}}
  %o = convopt.attention %q, %k, %k kv_lengths(%n : tensor<2xi32>) block_table(%t : tensor<2x3xi32>)
      : (!q, !k, !k) -> !q
  return
}

// -----

!q = tensor<2x4x1x16xf16>
!k = tensor<9x2x16x16xf16>
func.func @offsets_with_batch(%q: !q, %k: !k, %s: tensor<3xi32>) {
  // expected-error @+1 {{the query has rank 4, but needs 3}}
  %o = convopt.attention %q, %k, %k cu_seqlens_q(%s : tensor<3xi32>)
      : (!q, !k, !k) -> !q
  return
}

// -----

!q = tensor<4x7x16xf16>
!k = tensor<2x9x16xf16>
func.func @unlike_offsets(%q: !q, %k: !k, %s: tensor<3xi32>, %t: tensor<4xi32>) {
  // expected-error @+1 {{the size of cu_seqlens_k is 4, but that of cu_seqlens_q is 3}}
  %o = convopt.attention %q, %k, %k cu_seqlens_q(%s : tensor<3xi32>) cu_seqlens_k(%t : tensor<4xi32>)
      : (!q, !k, !k) -> !q
  return
}

// -----

!q = tensor<2x4x1x16xf16>
!k = tensor<2x2x16x16xf16>
func.func @sinks_of_key_heads(%q: !q, %k: !k, %s: tensor<2xf32>) {
  // expected-error @+1 {{is 2, but the query's}}
  %o = convopt.attention %q, %k, %k sinks(%s : tensor<2xf32>)
      : (!q, !k, !k) -> !q
  return
}

// -----

!q = tensor<2x4x1x16xf16>
!k = tensor<2x2x16x16xf16>
func.func @narrow_lse(%q: !q, %k: !k) {
  // expected-error @+1 {{the log-sum-exp is tensor<2x4x1xf16>}}
  %o, %lse = convopt.attention %q, %k, %k
      : (!q, !k, !k) -> !q, tensor<2x4x1xf16>
  return
}

// -----

!t = tensor<1x2x64x16xf16>
func.func @kernel_alone(%t: !t) {
  // expected-error @+1 {{must each have a number for the same 1 to 3 axes}}
  %o = convopt.attention %t, %t, %t {kernel_size = [3]} : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x2x64x16xf16>
func.func @other_image(%t: !t) {
  // expected-error @+1 {{the image has 72 pixels, but the query's length is 64}}
  %o = convopt.attention %t, %t, %t {image = [8, 9], kernel_size = [3, 3]} : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x2x64x16xf16>
func.func @long_kernel(%t: !t) {
  // expected-error @+1 {{a kernel of 33 with a dilation of 2 does not fit an image of 64}}
  %o = convopt.attention %t, %t, %t {image = [64], kernel_size = [33], dilations = [2]} : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x2x64x16xf16>
func.func @causal_image(%t: !t) {
  // expected-error @+1 {{an image rules out mask, causal}}
  %o = convopt.attention %t, %t, %t {image = [64], kernel_size = [3], causal = "top_left"} : (!t, !t, !t) -> !t
  return
}
