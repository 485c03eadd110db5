// RUN: conv-opt %s --convopt-select-atoms --split-input-file --verify-diagnostics | FileCheck %s

// mma.sync fixes three layouts, over 2 x 2 warps. The accumulator's spreads to the rounding. It
// gives each thread only pairs, so the store gets a conversion to runs of 16 bytes.
// CHECK-DAG: #[[A:.*]] = #tile.layout<registers = {{\[}}[0, 1], [8, 0], [0, 8]], {{.*}} warps = {{\[}}[0, 0], [16, 0]]>
// CHECK-DAG: #[[B:.*]] = #tile.layout<registers = {{\[}}[0, 1], [0, 8]], {{.*}} warps = {{\[}}[8, 0], [0, 0]]>
// CHECK-DAG: #[[C:.*]] = #tile.layout<registers = {{\[}}[0, 1], [8, 0]], {{.*}} warps = {{\[}}[0, 8], [16, 0]]>
// CHECK-DAG: #[[RUNS:.*]] = #tile.layout<registers = {{\[}}[0, 1], [0, 2], [0, 4]],
// CHECK: func @mma
// CHECK: tile.dot {{.*}} : tensor<64x16xf16, #[[A]]>, tensor<64x16xf16, #[[B]]> -> tensor<64x64xf32, #[[C]]>
// CHECK: %[[ROUNDED:.*]] = arith.truncf {{.*}} to tensor<64x64xf16, #[[C]]>
// CHECK: %[[STAGED:.*]] = tile.convert %[[ROUNDED]] {{.*}} -> tensor<64x64xf16, #[[RUNS]]>
// CHECK: tile.store %[[STAGED]]
#rows = #tile.view<[], [i = 64], [j = 64] -> i * 64 + j>
!pointer = !tile.global<f16, align 16>
func.func @mma(%p: !pointer) attributes {tile.config = #tile.config<atom = mma, warps_m = 2, warps_n = 2>} {
  %c0 = arith.constant 0 : i32
  %zero = arith.constant 0.0 : f32
  %zeros = tile.splat %zero : tensor<64x64xf32>
  %a = tile.load #rows of %p[%c0, %c0, %c0] : !pointer -> tensor<64x16xf16>
  %b = tile.load #rows of %p[%c0, %c0, %c0] : !pointer -> tensor<64x16xf16>
  %sum = tile.dot %a, %b, %zeros : tensor<64x16xf16>, tensor<64x16xf16> -> tensor<64x64xf32>
  %rounded = arith.truncf %sum : tensor<64x64xf32> to tensor<64x64xf16>
  tile.store %rounded, #rows of %p[%c0, %c0, %c0] : tensor<64x64xf16> -> !pointer
  return
}

// -----

// With FMA a thread holds blocks of 4x4, which the loop carries and the store takes as they are.
// CHECK: #[[C:.*]] = #tile.layout<registers = {{\[}}[0, 1], [0, 2], [1, 0], [2, 0]],
// CHECK: func @fma
// CHECK: %[[SUM:.*]] = scf.for {{.*}} -> (tensor<64x64xf32, #[[C]]>)
// CHECK: tile.store %[[SUM]]
#rows = #tile.view<[], [i = 64], [j = 64] -> i * 64 + j>
!pointer = !tile.global<f32, align 16>
!square = tensor<64x64xf32>
func.func @fma(%p: !pointer) attributes {tile.config = #tile.config<atom = fma, warps_m = 2, warps_n = 2>} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  %zeros = tile.splat %zero : !square
  %sum = scf.for %k = %c0 to %c1 step %c1 iter_args(%before = %zeros) -> !square : i32 {
    %a = tile.load #rows of %p[%c0, %c0, %k] step 1 : !pointer -> !square
    %b = tile.load #rows of %p[%c0, %c0, %k] step 1 : !pointer -> !square
    %after = tile.dot %a, %b, %before : !square, !square -> !square
    scf.yield %after : !square
  }
  tile.store %sum, #rows of %p[%c0, %c0, %c0] : !square -> !pointer
  return
}

// -----

// With no dot, a load and a store are each coalesced, so a transpose converts between the two.
// CHECK-DAG: #[[DOWN:.*]] = #tile.layout<registers = {{\[}}[1, 0], [2, 0]],
// CHECK-DAG: #[[ACROSS:.*]] = #tile.layout<registers = {{\[}}[0, 1], [0, 2]],
// CHECK: func @transpose
// CHECK: tile.convert {{.*}} : tensor<64x64xf32, #[[DOWN]]> -> tensor<64x64xf32, #[[ACROSS]]>
#rows = #tile.view<[], [i = 64], [j = 64] -> i * 64 + j>
#columns = #tile.view<[], [i = 64], [j = 64] -> i + j * 64>
!pointer = !tile.global<f32, align 16>
func.func @transpose(%x: !pointer, %y: !pointer) attributes {tile.config = #tile.config<warps_m = 2, warps_n = 2>} {
  %c0 = arith.constant 0 : i32
  %tile = tile.load #columns of %x[%c0, %c0, %c0] : !pointer -> tensor<64x64xf32>
  tile.store %tile, #rows of %y[%c0, %c0, %c0] : tensor<64x64xf32> -> !pointer
  return
}

// -----

// A layout that is given must have a bit for each of the configuration's warps.
#one_warp = #tile.layout<registers = [], lanes = [[0, 1], [0, 2], [0, 4], [1, 0], [2, 0]], warps = []>
func.func @too_few_warps() attributes {tile.config = #tile.config<warps_m = 4, warps_n = 1>} {
  %zero = arith.constant 0.0 : f32
  // expected-error @+1 {{this tile cannot be spread over the warps}}
  %zeros = tile.splat %zero : tensor<8x8xf32, #one_warp>
  return
}

// -----

// With no dot to go by, two warps share each row. Each reduces its half, and then gets both results.
// CHECK-LABEL: func @row_across_warps
// CHECK: %[[ONES:.*]] = tile.splat
// CHECK-NEXT: %[[HALVES:.*]] = tile.reduce %[[ONES]] {by_warp} : {{.*}} -> tensor<64x2xf32
// CHECK-NEXT: %[[ROWS:.*]] = tile.convert %[[HALVES]]
// CHECK-NEXT: %[[SUMS:.*]] = tile.reduce %[[ROWS]]
// CHECK-NEXT: tile.convert %[[SUMS]]
func.func @row_across_warps(%one: f32) attributes {tile.config = #tile.config<warps_m = 4, warps_n = 1>} {
  %ones = tile.splat %one : tensor<64x64xf32>
  %sums = tile.reduce %ones : tensor<64x64xf32> -> tensor<64x1xf32>
  return
}
