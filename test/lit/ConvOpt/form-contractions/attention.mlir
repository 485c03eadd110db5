// RUN: conv-opt %s --convopt-form-contractions-only | conv-opt --mlir-print-local-scope | FileCheck %s

#whole = #tile.config<split_k = 1>
!q = tensor<1x4x64x32xf16>
!kv = tensor<1x2x256x32xf16>

// Query heads that share a key head are rows of one matrix. V is viewed transposed, and the scale
// is folded with log2(e).
// CHECK-LABEL: func @grouped_queries
// CHECK: convopt.attend "attention"(%arg0, %arg1, %arg2)
// CHECK-SAME: <[h = 2], [i = 64, g = 2], [d = 32] ->
// CHECK-SAME: <[h = 2], [j = 256], [d = 32] ->
// CHECK-SAME: <[h = 2], [d = 32], [j = 256] ->
// CHECK: factor = 0.7213{{.*}} group = 2
func.func @grouped_queries(%q: !q, %k: !kv, %v: !kv) -> !q {
  %o = convopt.attention %q, %k, %v {scale = 0.5, config = #whole} : (!q, !kv, !kv) -> !q
  return %o : !q
}

// A causal mask and a window become two distances from the diagonal. The nearer limit holds.
// CHECK-LABEL: func @causal_window
// CHECK: after = 0 {{.*}} before = 16 {{.*}} from_end
func.func @causal_window(%q: !q, %k: !kv) -> !q {
  %o = convopt.attention %q, %k, %k {causal = "bottom_right", window = [16, 8], config = #whole}
      : (!q, !kv, !kv) -> !q
  return %o : !q
}

// A sigmoid's rounding would grow with so large a cap.
// CHECK-LABEL: func @large_cap
// CHECK: math.tanh
func.func @large_cap(%q: !q, %k: !kv) -> !q {
  %o = convopt.attention %q, %k, %k {softcap = 1000.0, config = #whole} : (!q, !kv, !kv) -> !q
  return %o : !q
}

// The soft cap, as a sigmoid, and then the mask are the region on the scores.
// CHECK-LABEL: func @score_function
// CHECK: convopt.attend "attention"(%arg0, %arg1, %arg1, %arg2)
// CHECK: math.exp2
// CHECK: arith.divf
// CHECK: arith.select
// CHECK: convopt.yield
func.func @score_function(%q: !q, %k: !kv, %keep: tensor<1x1x64x256xi1>) -> !q {
  %o = convopt.attention %q, %k, %k mask(%keep : tensor<1x1x64x256xi1>) {softcap = 30.0, config = #whole}
      : (!q, !kv, !kv) -> !q
  return %o : !q
}

// Split keys leave f32 parts. A second kernel rescales them to a common maximum, and divides.
// CHECK-LABEL: func @split_keys
// CHECK: %[[PARTS:[a-z0-9_]+]], %[[STATISTICS:[a-z0-9_]+]] = convopt.attend
// CHECK: -> (tensor<2x{{.*}}xf32>, tensor<2x{{.*}}x2xf32>)
// CHECK: convopt.aggregate "merge"(%[[PARTS]], %[[STATISTICS]], %[[STATISTICS]])
// CHECK-SAME: takes ["max", "sum", "sum"]
// CHECK: math.exp2
// CHECK: arith.divf
// CHECK: arith.truncf
func.func @split_keys(%q: !q, %k: !kv) -> !q {
  %o = convopt.attention %q, %k, %k {config = #tile.config<split_k = 2>} : (!q, !kv, !kv) -> !q
  return %o : !q
}
