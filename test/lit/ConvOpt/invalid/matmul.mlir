// RUN: conv-opt %s --split-input-file --verify-diagnostics

// What the verifier of matmul refuses.

func.func @too_many_elements(%x: tensor<2000000x2000000x8xf16>, %w: tensor<8x2xf16>) {
  // expected-error @+1 {{a 2000000x2000000x8 tensor exceeds the limit of 2^40 elements}}
  %y = convopt.matmul %x, %w : (tensor<2000000x2000000x8xf16>, tensor<8x2xf16>) -> tensor<?x?x2xf16>
  return
}

// -----

func.func @integers(%x: tensor<4x8xi32>, %w: tensor<8x2xi32>) {
  // expected-error @+1 {{element type i32 is not supported}}
  %y = convopt.matmul %x, %w : (tensor<4x8xi32>, tensor<8x2xi32>) -> tensor<4x2xi32>
  return
}

// -----

func.func @precision(%x: tensor<4x8xf16>, %w: tensor<8x2xf16>) {
  // expected-error @+1 {{unknown precision "f16"}}
  %y = convopt.matmul %x, %w {precision = "f16"}
      : (tensor<4x8xf16>, tensor<8x2xf16>) -> tensor<4x2xf16>
  return
}

// -----

func.func @vector(%x: tensor<4x8xf16>, %w: tensor<8xf16>) {
  // expected-error @+1 {{the operands have ranks 2 and 1, but each needs at least 2}}
  %y = convopt.matmul %x, %w : (tensor<4x8xf16>, tensor<8xf16>) -> tensor<4x2xf16>
  return
}

// -----

func.func @empty_k(%x: tensor<4x8xf16>, %w: tensor<0x2xf16>) {
  // expected-error @+1 {{K is 0, but must be at least 1}}
  %y = convopt.matmul %x, %w : (tensor<4x8xf16>, tensor<0x2xf16>) -> tensor<4x2xf16>
  return
}

// -----

func.func @unequal_k(%x: tensor<4x8xf16>, %w: tensor<8x2xf16>) {
  // expected-error @+1 {{the first operand has K = 8, but the second has K = 2}}
  %y = convopt.matmul %x, %w {transpose_b} : (tensor<4x8xf16>, tensor<8x2xf16>) -> tensor<4x2xf16>
  return
}

// -----

func.func @batches(%x: tensor<2x4x8xf16>, %w: tensor<3x8x2xf16>) {
  // expected-error @+1 {{batch extents 2 and 3 must be equal, or one of them 1}}
  %y = convopt.matmul %x, %w : (tensor<2x4x8xf16>, tensor<3x8x2xf16>) -> tensor<2x4x2xf16>
  return
}

// -----

func.func @bias(%x: tensor<4x8xf16>, %w: tensor<8x2xf16>, %b: tensor<4xf16>) {
  // expected-error @+1 {{the bias has shape 4, but needs one value for each of the 2 outputs}}
  %y = convopt.matmul %x, %w bias(%b : tensor<4xf16>)
      : (tensor<4x8xf16>, tensor<8x2xf16>) -> tensor<4x2xf16>
  return
}

// -----

func.func @result(%x: tensor<4x8xf16>, %w: tensor<8x2xf16>) {
  // expected-error @+1 {{the result has shape 2x4, but the operands and attributes give 4x2}}
  %y = convopt.matmul %x, %w : (tensor<4x8xf16>, tensor<8x2xf16>) -> tensor<2x4xf16>
  return
}
