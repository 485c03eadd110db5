// RUN: conv-opt %s --split-input-file --verify-diagnostics

// What the verifiers of elementwise and of the ops over views refuse.

func.func @no_map(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs one map for each input}}
  %y = convopt.elementwise(%x) by [] {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @strided_map(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs maps that pick each input's axes among the result's}}
  %y = convopt.elementwise(%x) by [affine_map<(i) -> (2 * i)>] {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @unknown_extent(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs an input along each '?' axis}}
  %y = convopt.elementwise(%x) by [affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } : (tensor<4xf32>) -> tensor<4x?xf32>
  return
}

// -----

func.func @region_type(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs a region from 'f32' to 'f16'}}
  %y = convopt.elementwise(%x) by [affine_map<(i) -> (i)>] {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } : (tensor<4xf32>) -> tensor<4xf16>
  return
}

// -----

func.func private @callee(f32) -> f32
func.func @call_in_region(%x: tensor<4xf32>) {
  %y = convopt.elementwise(%x) by [affine_map<(i) -> (i)>] {
  ^bb0(%e: f32):
    // expected-error @+1 {{'func.call' op is not elementwise}}
    %r = func.call @callee(%e) : (f32) -> f32
    convopt.yield %r : f32
  } : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

#v = #tile.view<[], [i = 4], [j = 4] -> i * 4 + j>
!t = tensor<4x4xf32>
func.func @map_views(%x: !t) {
  // expected-error @+1 {{needs one view for each input}}
  %y = convopt.map "map"(%x) as [#v, #v] into #v sizes <4, 4> {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } : (!t) -> !t
  return
}

// -----

#v = #tile.view<[], [i = 4], [j = 4] -> i * 4 + j>
!t = tensor<4x4xf32>
func.func @map_sizes(%x: !t) {
  // expected-error @+1 {{needs one size for each axis of each result}}
  %y = convopt.map "map"(%x) as [#v] into #v sizes <16> {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } : (!t) -> !t
  return
}

// -----

#v = #tile.view<[], [i = 4], [j = 4] -> i * 4 + j>
!t = tensor<4x4xf32>
func.func @map_region(%x: !t) {
  // expected-error @+1 {{needs a region from 'f32', 'f32' to 'f32'}}
  %y = convopt.map "map"(%x, %x) as [#v, #v] into #v sizes <4, 4> {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } : (!t, !t) -> !t
  return
}

// -----

#v = #tile.view<[], [i = 4], [j = 4] -> i * 4 + j>
!t = tensor<4x4xf32>
func.func @contract_one_input(%x: !t) {
  // expected-error @+1 {{needs two inputs to multiply}}
  %y = convopt.contract "contract"(%x) as [#v] into #v sizes <4, 4> {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } : (!t) -> !t
  return
}

// -----

#v = #tile.view<[], [i = 4], [j = 4] -> i * 4 + j>
!t = tensor<4x4xi32>
func.func @contract_integers(%x: !t) {
  // expected-error @+1 {{element type i32 is not supported}}
  %y = convopt.contract "contract"(%x, %x) as [#v, #v] into #v sizes <4, 4> {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } : (!t, !t) -> !t
  return
}

// -----

#v = #tile.view<[], [i = 4], [j = 4] -> i * 4 + j>
!t = tensor<4x4xf32>
func.func @contract_chunk_alone(%x: !t) {
  // expected-error @+1 {{needs a footprint of constant size and a chunk, or neither}}
  %y = convopt.contract "contract"(%x, %x) as [#v, #v] into #v sizes <4, 4> {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } {chunk = 4 : i32} : (!t, !t) -> !t
  return
}

// -----

#v = #tile.view<[], [i = 4], [j = 4] -> i * 4 + j>
#wide = #tile.view<[], [i = 2], [j = 8] -> i * 8 + j>
!t = tensor<4x4xf32>
func.func @contract_shapes(%x: !t) {
  // expected-error @+1 {{needs views of shapes MxK, NxK and MxN}}
  %y = convopt.contract "contract"(%x, %x) as [#v, #wide] into #v sizes <4, 4> {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } : (!t, !t) -> !t
  return
}

// -----

#v = #tile.view<[], [i = 4], [j = 4] -> i * 4 + j>
!t = tensor<4x4xf32>
func.func @stencil_taps(%x: !t) {
  // expected-error @+1 {{needs a footprint of constant size, with a batch for each tap and the result's rows}}
  %y = convopt.stencil "stencil"(%x, %x) as [#v, #v] into #v sizes <4, 4> {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } {footprint = #v} : (!t, !t) -> !t
  return
}

// -----

#v = #tile.view<[], [i = 4], [j = 4] -> i * 4 + j>
!t = tensor<4x4xf32>
func.func @attend_no_value(%x: !t) {
  // expected-error @+1 {{needs a query, a key, a value, and any spans and lengths as i32}}
  %y = convopt.attend "attend"(%x, %x) as [#v, #v] into #v sizes <4, 4> {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } {factor = 1.0 : f32, group = 1 : i32} : (!t, !t) -> !t
  return
}

// -----

#v = #tile.view<[], [i = 4], [j = 4] -> i * 4 + j>
!t = tensor<4x4xf32>
func.func @attend_float_lengths(%x: !t) {
  // expected-error @+1 {{needs a query, a key, a value, and any spans and lengths as i32}}
  %y = convopt.attend "attend"(%x, %x, %x, %x) as [#v, #v, #v, #v] into #v sizes <4, 4> {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } {factor = 1.0 : f32, group = 1 : i32, has_lengths} : (!t, !t, !t, !t) -> !t
  return
}

// -----

#v = #tile.view<[], [i = 4], [j = 4] -> i * 4 + j>
#wide = #tile.view<[], [i = 2], [j = 8] -> i * 8 + j>
!t = tensor<4x4xf32>
func.func @attend_shapes(%x: !t) {
  // expected-error @+1 {{needs views of shapes MxD, NxD and ExN, with D from 1 to 576 and E from 1 to 256}}
  %y = convopt.attend "attend"(%x, %x, %x) as [#v, #wide, #v] into #v sizes <4, 4> {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } {factor = 1.0 : f32, group = 1 : i32} : (!t, !t, !t) -> !t
  return
}

// -----

#v = #tile.view<[], [i = 4], [j = 4] -> i * 4 + j>
!t = tensor<4x4xf32>
func.func @attend_split(%x: !t) {
  // expected-error @+1 {{needs a second result, of two f32 columns, if it is split; with a finish it may have two of one}}
  %y = convopt.attend "attend"(%x, %x, %x) as [#v, #v, #v] into #v sizes <4, 4> {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } {factor = 1.0 : f32, group = 1 : i32, config = #tile.config<split_k = 2>} : (!t, !t, !t) -> !t
  return
}

// -----

func.func @overlay_of_an_argument(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs parts that kernels write for it alone}}
  %y = convopt.overlay %x : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// expected-error @+1 {{needs at least one part}}
%y = convopt.overlay : () -> tensor<4xf32>
