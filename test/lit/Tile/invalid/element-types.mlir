// RUN: conv-opt %s --split-input-file --verify-diagnostics

// A type that lacks a row in the tables is refused, and not taken for another of its size.

func.func @dot(%a: tensor<16x32xf8E4M3FN>, %c: tensor<16x16xf32>) {
  // expected-error @+1 {{operands that are both f32, f16 or bf16}}
  %d = tile.dot %a, %a, %c : tensor<16x32xf8E4M3FN>, tensor<16x32xf8E4M3FN> -> tensor<16x16xf32>
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
!buffer = !tile.shared<1x64x64xi16, cols, swizzle [3, 7, 4]>
!sum = tensor<64x64xf32, #layout>
func.func @async_dot(%a: !buffer, %c: !sum, %i: i32) {
  // expected-error @+1 {{cannot multiply 'i16'; use f32, f16 or bf16}}
  %d = tile.async_dot %a[%i], %a[%i], %c : !buffer, !buffer -> !sum
  %e = tile.dot_wait %d pending 0 : !sum
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
!buffer = !tile.shared<1x64x64xi16, cols, swizzle [3, 7, 4]>
func.func @tensor_map(%a: tensor<64x64xi16, #layout>, %buffer: !buffer, %y: !tile.global<i16, align 16>, %i: i32) {
  // expected-error @+1 {{it holds i16, but a tensor map takes f32, f16, bf16, i32, i1 or i64}}
  tile.tma_store %a through %buffer, #view of %y[%i, %i, %i]
      : tensor<64x64xi16, #layout>, !buffer -> !tile.global<i16, align 16>
  return
}
