// RUN: conv-opt %s --split-input-file --verify-diagnostics

!t = tensor<1x2x8x16xf16>
!o = tensor<1x2x8x16xf16>
!l = tensor<1x2x8xf32>
func.func @unknown(%t: !t, %o: !o, %l: !l) {
  // expected-error @+1 {{of is "mask"}}
  %d = convopt.attention_grad %t, %t, %t, %o, %o, %l {of = "mask"}
      : (!t, !t, !t, !o, !o, !l) -> !t
  return
}

// -----

!t = tensor<1x2x8x16xf16>
!o = tensor<1x2x8x16xf16>
!l = tensor<1x2x8xf32>
func.func @one_result(%t: !t, %o: !o, %l: !l) {
  // expected-error @+1 {{gives 2 results, not 1}}
  %d = convopt.attention_grad %t, %t, %t, %o, %o, %l {of = "key_value"}
      : (!t, !t, !t, !o, !o, !l) -> !t
  return
}

// -----

!t = tensor<1x2x8x16xf16>
!o = tensor<1x2x9x16xf16>
!l = tensor<1x2x8xf32>
func.func @other_output(%t: !t, %o: !o, %l: !l) {
  // expected-error @+1 {{an extent of the output is 9, but the query's is 8}}
  %d = convopt.attention_grad %t, %t, %t, %o, %o, %l {of = "query"}
      : (!t, !t, !t, !o, !o, !l) -> !t
  return
}

// -----

!t = tensor<1x2x8x16xf16>
!o = tensor<1x2x8x16xf16>
!l = tensor<1x8x2xf32>
func.func @other_lse(%t: !t, %o: !o, %l: !l) {
  // expected-error @+1 {{an extent of the log-sum-exp is 8, but the query's is 2}}
  %d = convopt.attention_grad %t, %t, %t, %o, %o, %l {of = "query"}
      : (!t, !t, !t, !o, !o, !l) -> !t
  return
}

// -----

!t = tensor<1x2x8x16xf16>
!o = tensor<1x2x8x16xf16>
!l = tensor<1x2x8xf32>
func.func @other_result(%t: !t, %o: !o, %l: !l) {
  // expected-error @+1 {{a gradient has shape 1x2x8x8, but its operand 1x2x8x16}}
  %d = convopt.attention_grad %t, %t, %t, %o, %o, %l {of = "key"}
      : (!t, !t, !t, !o, !o, !l) -> tensor<1x2x8x8xf16>
  return
}

// -----

!t = tensor<1x2x8x136xf16>
!o = tensor<1x2x8x136xf16>
!l = tensor<1x2x8xf32>
func.func @wide_pair(%t: !t, %o: !o, %l: !l) {
  // expected-error @+1 {{K and V are 272 wide together}}
  %d, %e = convopt.attention_grad %t, %t, %t, %o, %o, %l {of = "key_value"}
      : (!t, !t, !t, !o, !o, !l) -> !t, !t
  return
}

// -----

!t = tensor<1x2x8x264xf16>
!o = tensor<1x2x8x264xf16>
!l = tensor<1x2x8xf32>
func.func @too_wide(%t: !t, %o: !o, %l: !l) {
  // expected-error @+1 {{head width 264 exceeds the limit of 256}}
  %d = convopt.attention_grad %t, %t, %t, %o, %o, %l {of = "query"}
      : (!t, !t, !t, !o, !o, !l) -> !t
  return
}
