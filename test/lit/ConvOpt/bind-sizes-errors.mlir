// RUN: conv-opt %s --convopt-bind-sizes-only --split-input-file --verify-diagnostics

// Valid IR that convopt cannot compile is refused here, so that no later pass meets it.

func.func @unsupported(%a: tensor<4xf32>) -> tensor<8xf32> {
  // expected-error @+1 {{cannot compile 'tensor.concat'}}
  %c = tensor.concat dim(0) %a, %a : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  return %c : tensor<8xf32>
}

// -----

// expected-error @+1 {{argument 0 has type tensor<4xf64>, but must be a ranked tensor of f32,}}
func.func @f64(%a: tensor<4xf64>) {
  return
}

// -----

// expected-error @+1 {{cannot compile a function that branches}}
func.func @branches() {
  cf.br ^end
^end:
  return
}

// -----

// expected-error @+1 {{argument 0 is a weight, but has a '?' extent}}
func.func @dynamic_weight(%w: tensor<?xf32> {convopt.weight}) {
  return
}

// -----

func.func @no_values() -> tensor<4xf32> {
  %empty = tensor.empty() : tensor<4xf32>
  // expected-error @+1 {{operand 0 is a tensor.empty, which has no values}}
  return %empty : tensor<4xf32>
}

// -----

!t = tensor<4x4xf32>
func.func @not_imported(%a: !t) -> !t {
  // expected-error @+1 {{cannot compile 'linalg.matmul' as it is; run --convopt-import first}}
  %c = linalg.matmul ins(%a, %a : !t, !t) outs(%a : !t) -> !t
  return %c : !t
}

// -----

// A tensor between two ops needs a row in the table of element types too.
#same = affine_map<(i) -> (i)>
func.func @i8_between(%x: tensor<64xf32>) -> tensor<64xf32> {
  // expected-error @+1 {{a tensor of i8 cannot be stored; use f32, f16, bf16, i32, i1 or i64}}
  %narrow = convopt.elementwise(%x) by [#same] {
  ^bb0(%value: f32):
    %whole = arith.fptosi %value : f32 to i8
    convopt.yield %whole : i8
  } : (tensor<64xf32>) -> tensor<64xi8>
  %y = convopt.elementwise(%narrow) by [#same] {
  ^bb0(%whole: i8):
    %value = arith.sitofp %whole : i8 to f32
    convopt.yield %value : f32
  } : (tensor<64xi8>) -> tensor<64xf32>
  return %y : tensor<64xf32>
}

// -----

func.func @unsupported_constant() -> tensor<2xf64> {
  // expected-error @+1 {{a constant of f64 cannot be compiled; use}}
  %c = arith.constant dense<[1.0, 2.0]> : tensor<2xf64>
  return %c : tensor<2xf64>
}

// -----

func.func @sparse_constant() -> tensor<2xf32> {
  // expected-error @+1 {{cannot read this constant; write it as dense<...>}}
  %c = arith.constant sparse<[[0]], [1.0]> : tensor<2xf32>
  return %c : tensor<2xf32>
}

// -----

func.func @computed_axis(%a: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %a, %c0 : tensor<?x?xf32>
  // expected-error @+1 {{tensor.dim needs a constant axis}}
  %n = tensor.dim %a, %rows : tensor<?x?xf32>
  %y = tensor.extract_slice %a[0, 0] [%rows, %n] [1, 1] : tensor<?x?xf32> to tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// -----

// Each sum doubles the terms, which are counted as if written out in full.
func.func @long_index(%a: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %a, %c0 : tensor<?xf32>
  %n2 = arith.addi %n, %n : index
  %n4 = arith.addi %n2, %n2 : index
  %n8 = arith.addi %n4, %n4 : index
  %n16 = arith.addi %n8, %n8 : index
  %n32 = arith.addi %n16, %n16 : index
  // expected-error @+1 {{this index has more than 32 terms}}
  %n33 = arith.addi %n32, %n : index
  %y = tensor.extract_slice %a[0] [%n33] [1] : tensor<?xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}
