// RUN: conv-opt %s --split-input-file --verify-diagnostics

// What the verifier of aggregate refuses.

// -----

#x = #tile.view<[t = 3], [i = 4], [j = 8] -> t * 32 + i * 8 + j>
#y = #tile.view<[], [i = 4], [j = 8] -> i * 8 + j>
func.func @unknown_kind(%x: tensor<3x4x8xf32>) {
  // expected-error @+1 {{needs at least one term, and "sum", "max" or "max_nan" for each}}
  %y = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4, 8> takes ["mean"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } then {
  ^bb0(%s: f32):
    convopt.yield %s : f32
  } {batch_axes = 1 : i32, reduced = 1 : i32} : (tensor<3x4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

#x = #tile.view<[t = 3], [i = 4], [j = 8] -> t * 32 + i * 8 + j>
#y = #tile.view<[], [i = 4], [j = 8] -> i * 8 + j>
func.func @kind_without_term(%x: tensor<3x4x8xf32>) {
  // expected-error @+1 {{needs at least one term, and "sum", "max" or "max_nan" for each}}
  %y = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4, 8> takes ["sum", "max"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } then {
  ^bb0(%s: f32):
    convopt.yield %s : f32
  } {batch_axes = 1 : i32, reduced = 1 : i32} : (tensor<3x4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

#x = #tile.view<[t = 3], [i = 4], [j = 8] -> t * 32 + i * 8 + j>
#y = #tile.view<[], [i = 4], [j = 8] -> i * 8 + j>
func.func @too_few_inputs(%x: tensor<3x4x8xf32>) {
  // expected-error @+1 {{reduces 2 inputs, but has 1}}
  %y = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4, 8> takes ["sum"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } then {
  ^bb0(%s: f32):
    convopt.yield %s : f32
  } {batch_axes = 1 : i32, reduced = 2 : i32} : (tensor<3x4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

#x = #tile.view<[t = 3], [i = 4], [j = 8] -> t * 32 + i * 8 + j>
#y = #tile.view<[], [i = 4], [j = 8] -> i * 8 + j>
func.func @filled_integers(%x: tensor<3x4x8xi32>) {
  // expected-error @+1 {{is not supported; use f32, f16 or bf16}}
  %y = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4, 8> takes ["sum"] of {
  ^bb0(%e: i32):
    convopt.yield %e : i32
  } then {
  ^bb0(%s: f32):
    convopt.yield %s : f32
  } {batch_axes = 1 : i32, reduced = 1 : i32, fill = 1.0 : f32} : (tensor<3x4x8xi32>) -> tensor<4x8xf32>
  return
}

// -----

#x = #tile.view<[t = 3], [i = 4], [j = 8] -> t * 32 + i * 8 + j>
#y = #tile.view<[], [i = 4], [j = 8] -> i * 8 + j>
func.func @narrow_term(%x: tensor<3x4x8xf16>) {
  // expected-error @+1 {{needs a region from 'f16' to 'f32'}}
  %y = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4, 8> takes ["sum"] of {
  ^bb0(%e: f16):
    convopt.yield %e : f16
  } then {
  ^bb0(%s: f32):
    convopt.yield %s : f32
  } {batch_axes = 1 : i32, reduced = 1 : i32} : (tensor<3x4x8xf16>) -> tensor<4x8xf32>
  return
}

// -----

#x = #tile.view<[t = 3], [i = 4], [j = 8] -> t * 32 + i * 8 + j>
#y = #tile.view<[], [i = 4], [j = 8] -> i * 8 + j>
func.func @epilogue_of_two(%x: tensor<3x4x8xf32>) {
  // expected-error @+1 {{needs a region from 'f32' to 'f32'}}
  %y = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4, 8> takes ["sum"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } then {
  ^bb0(%s: f32, %t: f32):
    convopt.yield %s : f32
  } {batch_axes = 1 : i32, reduced = 1 : i32} : (tensor<3x4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

#x = #tile.view<[t = 3], [i = 4], [j = 8] -> t * 32 + i * 8 + j>
#y = #tile.view<[], [i = 4], [j = 8] -> i * 8 + j>
func.func @batches_left_over(%x: tensor<3x4x8xf32>) {
  // expected-error @+1 {{needs reduced views that agree on the reduced axes}}
  %y = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4, 8> takes ["sum"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } then {
  ^bb0(%s: f32):
    convopt.yield %s : f32
  } {batch_axes = 0 : i32, reduced = 1 : i32} : (tensor<3x4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

#x = #tile.view<[t = 3], [i = 4], [j = 8] -> t * 32 + i * 8 + j>
#y = #tile.view<[], [i = 4], [j = 8] -> i * 8 + j>
func.func @too_few_axes(%x: tensor<3x4x8xf32>) {
  // expected-error @+1 {{needs reduced views that agree on the reduced axes}}
  %y = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4, 8> takes ["sum"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } then {
  ^bb0(%s: f32):
    convopt.yield %s : f32
  } {batch_axes = 2 : i32, reduced = 1 : i32} : (tensor<3x4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

#x = #tile.view<[t = 3], [i = 4], [j = 8] -> t * 32 + i * 8 + j>
#y = #tile.view<[], [i = 4], [j = 8] -> i * 8 + j>
func.func @segments_with_no_tile(%x: tensor<3x4x8xf32>) {
  // expected-error @+1 {{has segments, so it needs columns, a tile, and a column of the result for each tile}}
  %y = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4, 8> takes ["sum"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } then {
  ^bb0(%s: f32):
    convopt.yield %s : f32
  } {batch_axes = 1 : i32, reduced = 1 : i32, columns, segments} : (tensor<3x4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

#x = #tile.view<[t = 3], [i = 4], [j = 8] -> t * 32 + i * 8 + j>
#y = #tile.view<[], [i = 4], [j = 8] -> i * 8 + j>
func.func @result_without_sizes(%x: tensor<3x4x8xf32>) {
  // expected-error @+1 {{needs one size for each axis of each result}}
  %y, %z = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4, 8> takes ["sum"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } then {
  ^bb0(%s: f32):
    convopt.yield %s : f32
  } {batch_axes = 1 : i32, reduced = 1 : i32} : (tensor<3x4x8xf32>) -> (tensor<4x8xf32>, tensor<4x8xf32>)
  return
}

// -----

#x = #tile.view<[t = 3], [i = 4], [j = 8] -> t * 32 + i * 8 + j>
#y = #tile.view<[], [i = 4], [j = 8] -> i * 8 + j>
func.func @view_without_result(%x: tensor<3x4x8xf32>) {
  // expected-error @+1 {{needs one view for each result}}
  %y = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4, 8> and [#y] sizes [#tile.sizes<4, 8>] takes ["sum"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } then {
  ^bb0(%s: f32):
    convopt.yield %s : f32
  } {batch_axes = 1 : i32, reduced = 1 : i32} : (tensor<3x4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

#x = #tile.view<[t = 3], [i = 4], [j = 8] -> t * 32 + i * 8 + j>
#y = #tile.view<[], [i = 4], [j = 8] -> i * 8 + j>
func.func @result_without_value(%x: tensor<3x4x8xf32>) {
  // expected-error @+1 {{needs a region from 'f32' to 'f32', 'f32'}}
  %y, %z = convopt.aggregate "sum"(%x) as [#x] into #y sizes <4, 8> and [#y] sizes [#tile.sizes<4, 8>] takes ["sum"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } then {
  ^bb0(%s: f32):
    convopt.yield %s : f32
  } {batch_axes = 1 : i32, reduced = 1 : i32} : (tensor<3x4x8xf32>) -> (tensor<4x8xf32>, tensor<4x8xf32>)
  return
}
