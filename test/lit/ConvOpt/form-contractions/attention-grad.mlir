// RUN: conv-opt %s --convopt-form-contractions | FileCheck %s

!q = tensor<1x4x32x16xf16>
!k = tensor<1x2x48x16xf16>
!l = tensor<1x4x32xf32>

// The keys' rows see the band from its other side, and sum over their group.
// CHECK-LABEL: func @both
// CHECK: convopt.aggregate "delta"
// CHECK: convopt.attend_grad "attention_grad_key_value"
// CHECK: after = 7 : i32, before = 0 : i32
// CHECK-SAME: repeats = 2 : i32, sums_changes, sums_weights
func.func @both(%q: !q, %k: !k, %l: !l) -> (!k, !k) {
  %dk, %dv = convopt.attention_grad %q, %k, %k, %q, %q, %l {of = "key_value", window = [7, 0]}
      : (!q, !k, !k, !q, !q, !l) -> !k, !k
  return %dk, %dv : !k, !k
}

// CHECK-LABEL: func @value
// CHECK-NOT: convopt.aggregate
// CHECK: convopt.attend_grad "attention_grad_value"
func.func @value(%q: !q, %k: !k, %l: !l) -> !k {
  %dv = convopt.attention_grad %q, %k, %k, %q, %q, %l {of = "value"} : (!q, !k, !k, !q, !q, !l) -> !k
  return %dv : !k
}
