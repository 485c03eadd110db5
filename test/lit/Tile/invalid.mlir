// RUN: conv-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected a weighted sum of the view's axes}}
#view = #tile.view<[], [m = 4], [k = 4] -> m floordiv 2 + k>

// -----

// expected-error @+1 {{basis [0, 1] must be one bit that no other basis has}}
#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 1], [0, 2], [1, 0], [2, 0], [4, 0]], warps = []>

// -----

// expected-error @+1 {{the swizzle must move whole 16-byte chunks within a panel}}
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 2]>

// -----

func.func @shapes(%a: tensor<16x8xf16>, %b: tensor<8x16xf16>, %c: tensor<16x16xf32>) {
  // expected-error @+1 {{needs shapes MxK, NxK and MxN}}
  %d = tile.dot %a, %b, %c : tensor<16x8xf16>, tensor<8x16xf16> -> tensor<16x16xf32>
  return
}

// -----

func.func @element(%x: !tile.global<f16, align 16>, %i: i32) {
  // expected-error @+1 {{moves 'f32', but the tensor holds 'f16'}}
  %a = tile.load #tile.view<[], [m = 4], [k = 4] -> m * 4 + k> of %x[%i, %i, %i]
      : !tile.global<f16, align 16> -> tensor<4x4xf32>
  return
}
