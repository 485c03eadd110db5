// RUN: conv-opt %s --split-input-file --verify-diagnostics

// What the verifiers of the ops on global and shared memory refuse.

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
func.func @element(%x: !tile.global<f16, align 16>, %i: i32) {
  // expected-error @+1 {{moves 'f32', but the tensor holds 'f16'}}
  %a = tile.load #view of %x[%i, %i, %i] : !tile.global<f16, align 16> -> tensor<8x8xf32>
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
func.func @filled_factor(%x: !tile.global<f32, align 16>, %i: i32, %c: tensor<8x8xf32>) {
  // expected-error @+1 {{can fill only floats that are neither multiplied nor unfolded}}
  %a = tile.load #view of %x[%i, %i, %i] {fill = 1.0 : f32} : !tile.global<f32, align 16> -> tensor<8x8xf32>
  %d = tile.dot %a, %a, %c : tensor<8x8xf32>, tensor<8x8xf32> -> tensor<8x8xf32>
  return
}

// -----

#view = #tile.view<[], [m = 64], [r = 2, k = 16] -> m * 64 + r * 32 + k>
func.func @end_of_two_axes(%x: !tile.global<f16, align 16>, %i: i32) {
  // expected-error @+1 {{needs one axis along its step, and no guards, to have an end}}
  %a = tile.load #view of %x[%i, %i, %i] step 1 until %i : !tile.global<f16, align 16> -> tensor<8x8xf16>
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
#table = #tile.view<[b = 2], [], [p = 4] -> b * 4 + p>
func.func @pages_without_end(%x: !tile.global<f16, align 16>, %t: !tile.global<i32, align 16>, %i: i32) {
  // expected-error @+1 {{serves only loads and copies that have a step and an end}}
  %p = tile.paged %x through #table of %t[%i] length 16 pages <9> stride <1024>
      : !tile.global<f16, align 16>, !tile.global<i32, align 16>
  %a = tile.load #view of %p[%i, %i, %i] : !tile.global<f16, align 16> -> tensor<8x8xf16>
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
func.func @alignment(%a: tensor<8x8xf16>, %y: !tile.global<f16, align 6>, %i: i32) {
  // expected-error @+1 {{needs an alignment that is a power of two}}
  tile.store %a, #view of %y[%i, %i, %i] : tensor<8x8xf16> -> !tile.global<f16, align 6>
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @copy_element(%x: !tile.global<f16, align 16>, %buffer: !tile.shared<1x8x8xbf16, cols>,
    %i: i32) {
  // expected-error @+1 {{moves 'bf16', but the tensor holds 'f16'}}
  tile.copy #view of %x[%i, %i, %i] by #layout into %buffer[%i]
      : !tile.global<f16, align 16> -> !tile.shared<1x8x8xbf16, cols>
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @copy_layout(%x: !tile.global<f16, align 16>, %buffer: !tile.shared<1x12x8xf16, cols>,
    %i: i32) {
  // expected-error @+1 {{basis [4, 0] does not divide a 12x8 tile evenly}}
  tile.copy #view of %x[%i, %i, %i] by #layout into %buffer[%i]
      : !tile.global<f16, align 16> -> !tile.shared<1x12x8xf16, cols>
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @copy_too_narrow(%x: !tile.global<f16, align 2>,
    %buffer: !tile.shared<1x8x8xf16, cols>, %i: i32) {
  // expected-error @+1 {{needs runs of at least 4 contiguous bytes, but has 2}}
  tile.copy #view of %x[%i, %i, %i] by #layout into %buffer[%i]
      : !tile.global<f16, align 2> -> !tile.shared<1x8x8xf16, cols>
  return
}

// -----

func.func @read_without_layout(%buffer: !tile.shared<1x16x16xf16, cols>, %i: i32) {
  // expected-error @+1 {{needs a tile with a layout and the buffer's element type}}
  %a = tile.read %buffer[%i] at [0, 0] : !tile.shared<1x16x16xf16, cols> -> tensor<8x8xf16>
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @read_outside(%buffer: !tile.shared<1x16x16xf16, cols>, %i: i32) {
  // expected-error @+1 {{must take a part that lies within the tile, at a multiple of its own shape}}
  %a = tile.read %buffer[%i] at [0, 16]
      : !tile.shared<1x16x16xf16, cols> -> tensor<8x8xf16, #layout>
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @write_a_part(%a: tensor<8x8xf16, #layout>, %buffer: !tile.shared<1x16x16xf16, cols>,
    %i: i32) {
  // expected-error @+1 {{must fill the whole slot}}
  tile.write %a, %buffer[%i] : tensor<8x8xf16, #layout> -> !tile.shared<1x16x16xf16, cols>
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @write_element(%a: tensor<16x16xf32, #layout>,
    %buffer: !tile.shared<1x16x16xf16, cols>, %i: i32) {
  // expected-error @+1 {{needs a tile with a layout and the buffer's element type}}
  tile.write %a, %buffer[%i] : tensor<16x16xf32, #layout> -> !tile.shared<1x16x16xf16, cols>
  return
}

// -----

#windows = #tile.view<[], [q = 8], [s = 3, c = 8] -> q * 8 + s * 8 + c>
func.func @unfold_no_load(%halo: tensor<16x8xf16>, %i: i32) {
  // expected-error @+1 {{needs a source that is loaded only to be unfolded}}
  %a = tile.unfold #windows of %halo[%i, %i] : tensor<16x8xf16> -> tensor<8x8xf16>
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
#windows = #tile.view<[], [q = 8], [s = 3, c = 8] -> q * 8 + s * 8 + c>
func.func @unfold_outside(%x: !tile.global<f16, align 16>, %i: i32) {
  %halo = tile.load #view of %x[%i, %i, %i] : !tile.global<f16, align 16> -> tensor<8x8xf16>
  // expected-error @+1 {{needs a constant view that steps by rows and stays within its source}}
  %a = tile.unfold #windows of %halo[%i, %i] : tensor<8x8xf16> -> tensor<8x8xf16>
  return
}

// -----

#windows = #tile.view<[], [q = 8], [s = 3, c = 8] -> q * 8 + s * 8 + c>
#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @gather_no_pitch(%buffer: !tile.shared<1x16x8xf16, cols>, %i: i32) {
  // expected-error @+1 {{needs a buffer with a pitch}}
  %a = tile.gather #windows of %buffer[%i][%i, %i] at 0 of 8
      : !tile.shared<1x16x8xf16, cols> -> tensor<8x8xf16, #layout>
  return
}

// -----

#windows = #tile.view<[], [q = 8], [s = 3, c = 8] -> q * 8 + s * 8 + c>
#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @gather_element(%buffer: !tile.shared<1x16x8xf32, cols, pitch 8>, %i: i32) {
  // expected-error @+1 {{needs a tile with a layout and the buffer's element type}}
  %a = tile.gather #windows of %buffer[%i][%i, %i] at 0 of 8
      : !tile.shared<1x16x8xf32, cols, pitch 8> -> tensor<8x8xf16, #layout>
  return
}

// -----

#windows = #tile.view<[], [q = 8], [s = 3, c = 8] -> q * 8 + s * 8 + c>
#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @gather_between_rows(%buffer: !tile.shared<1x16x8xf16, cols, pitch 24>, %i: i32) {
  // expected-error @+1 {{needs a constant view that steps by rows and stays within its source}}
  %a = tile.gather #windows of %buffer[%i][%i, %i] at 0 of 8
      : !tile.shared<1x16x8xf16, cols, pitch 24> -> tensor<8x8xf16, #layout>
  return
}
