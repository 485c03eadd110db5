// RUN: conv-opt %s --split-input-file --verify-diagnostics

// What the verifiers of the ops on tiles in registers refuse.

func.func @rank(%x: f32) {
  // expected-error @+1 {{must be tile: a static tensor of rank 2 that its layout fits}}
  %a = tile.splat %x : tensor<8xf32>
  return
}

// -----

func.func @too_long(%x: f32) {
  // expected-error @+1 {{must be tile: a static tensor of rank 2 that its layout fits}}
  %a = tile.splat %x : tensor<32768x8xf32>
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @layout_does_not_divide(%x: f32) {
  // expected-error @+1 {{must be tile: a static tensor of rank 2 that its layout fits}}
  %a = tile.splat %x : tensor<12x8xf32, #layout>
  return
}

// -----

func.func @dot_shapes(%a: tensor<16x8xf16>, %b: tensor<8x16xf16>, %c: tensor<16x16xf32>) {
  // expected-error @+1 {{needs shapes MxK, NxK and MxN}}
  %d = tile.dot %a, %b, %c : tensor<16x8xf16>, tensor<8x16xf16> -> tensor<16x16xf32>
  return
}

// -----

func.func @dot_mixed_operands(%a: tensor<16x8xf16>, %b: tensor<16x8xbf16>, %c: tensor<16x16xf32>) {
  // expected-error @+1 {{needs an f32 sum, and operands that are both f32, f16 or bf16}}
  %d = tile.dot %a, %b, %c : tensor<16x8xf16>, tensor<16x8xbf16> -> tensor<16x16xf32>
  return
}

// -----

func.func @dot_narrow_sum(%a: tensor<16x8xf16>, %b: tensor<16x8xf16>, %c: tensor<16x16xf16>) {
  // expected-error @+1 {{needs an f32 sum, and operands that are both f32, f16 or bf16}}
  %d = tile.dot %a, %b, %c : tensor<16x8xf16>, tensor<16x8xf16> -> tensor<16x16xf16>
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @dot_layouts(%a: tensor<16x8xf16>, %b: tensor<16x8xf16>, %c: tensor<16x16xf32, #layout>) {
  // expected-error @+1 {{has layouts that suit neither mma.sync nor FMA}}
  %d = tile.dot %a, %b, %c : tensor<16x8xf16>, tensor<16x8xf16> -> tensor<16x16xf32, #layout>
  return
}

// -----

func.func @item(%a: tensor<1x2xf32>) {
  // expected-error @+1 {{needs a 1x1 tile}}
  %x = tile.item %a : tensor<1x2xf32>
  return
}

// -----

func.func @iota(%i: i32) {
  // expected-error @+1 {{counts in i32}}
  %a = tile.iota %i along 0 : tensor<8x8xf32>
  return
}

// -----

func.func @broadcast_a_row(%a: tensor<1x8xf32>) {
  // expected-error @+1 {{needs one column of the result's height and layout}}
  %b = tile.broadcast %a : tensor<1x8xf32> -> tensor<8x8xf32>
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @broadcast_layout(%a: tensor<8x1xf32>) {
  // expected-error @+1 {{needs one column of the result's height and layout}}
  %b = tile.broadcast %a : tensor<8x1xf32> -> tensor<8x8xf32, #layout>
  return
}

// -----

func.func @reduce_width(%a: tensor<8x24xf32>) {
  // expected-error @+1 {{needs f32 tiles of one height and layout, and a width that is a power of two in the source's}}
  %b = tile.reduce %a : tensor<8x24xf32> -> tensor<8x3xf32>
  return
}

// -----

func.func @reduce_f16(%a: tensor<8x8xf16>) {
  // expected-error @+1 {{needs f32 tiles of one height and layout, and a width that is a power of two in the source's}}
  %b = tile.reduce %a : tensor<8x8xf16> -> tensor<8x1xf16>
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = [[0, 8]]>
func.func @reduce_across_warps(%a: tensor<8x16xf32, #layout>) {
  // expected-error @+1 {{cannot combine the columns of different warps}}
  %b = tile.reduce %a : tensor<8x16xf32, #layout> -> tensor<8x1xf32, #layout>
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
func.func @slice_between_threads(%a: tensor<8x8xf32, #layout>) {
  // expected-error @+1 {{must leave each element in its thread}}
  %b = tile.slice %a at [0, 4] : tensor<8x8xf32, #layout> -> tensor<8x4xf32, #layout>
  return
}

// -----

func.func @slice_origin(%a: tensor<8x16xf32>) {
  // expected-error @+1 {{must take a part that lies within the tile, at a multiple of its own shape}}
  %b = tile.slice %a at [0, 4] : tensor<8x16xf32> -> tensor<8x8xf32>
  return
}

// -----

func.func @convert_shape(%a: tensor<8x16xf32>) {
  // expected-error @+1 {{requires the same shape for all operands and results}}
  %b = tile.convert %a : tensor<8x16xf32> -> tensor<16x8xf32>
  return
}

// -----

// expected-error @+1 {{needs one size for each axis of each result}}
%y = tile.launch @kernel() blocks <1> sizes <4, 4> : () -> tensor<4xf32>

// -----

func.func @stack_of_another_height(%a: tensor<8x8xf32>) {
  // expected-error @+1 {{needs a result of its parts' width and total height}}
  %b = tile.stack %a, %a : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<24x8xf32>
  return
}

// -----

func.func @three_stacked_products(%a: tensor<24x4xf32>, %c: tensor<24x8xf32>) {
  // expected-error @+1 {{or stacks of those whose heights are powers of two}}
  %d = tile.dot %a, %a, %c : tensor<24x4xf32>, tensor<24x4xf32> -> tensor<24x8xf32>
  return
}
