// RUN: conv-opt %s --convopt-tile-only --split-input-file | conv-opt --split-input-file | FileCheck %s

// A map loads each input through its own view, and stores the region's value.
// CHECK-LABEL: func private @transposed_map
// CHECK: %[[X:.*]] = tile.load {{.*}} of %arg0
// CHECK: %[[Y:.*]] = math.absf %[[X]] : tensor<
// CHECK: tile.store %[[Y]], {{.*}} of %arg1
#rows = #tile.view<[], [i = 64], [j = 64] -> i * 64 + j>
#columns = #tile.view<[], [i = 64], [j = 64] -> i + j * 64>
!t = tensor<64x64xf32>
func.func @transposed(%x: !t) -> !t {
  %y = convopt.map "map"(%x) as [#columns] into #rows sizes <64, 64> {
  ^bb0(%value: f32):
    %size = math.absf %value : f32
    convopt.yield %size : f32
  } : (!t) -> !t
  return %y : !t
}

// -----

// A stencil loads its pixels and weights once. Its three taps are unrolled, and summed in f32.
// CHECK-LABEL: func private @depthwise_conv
// CHECK-DAG: %[[PIXELS:.*]] = tile.load {{.*}} of %arg0
// CHECK-DAG: %[[WEIGHTS:.*]] = tile.load {{.*}} of %arg1
// CHECK-DAG: tile.unfold {{.*}} of %[[PIXELS]]{{.*}} -> tensor<32x32xf16>
// CHECK-DAG: tile.unfold {{.*}} of %[[WEIGHTS]]{{.*}} -> tensor<32x32xf16>
// CHECK-COUNT-3: math.fma {{.*}} : tensor<32x32xf32>
// CHECK-NOT: math.fma
// CHECK: tile.store
#pixels = #tile.view<[], [q = 34], [c = 32] -> q * 32 + c>
#weights = #tile.view<[], [s = 3], [c = 32] -> s * 32 + c>
#windows = #tile.view<[s = 3], [q = 32], [c = 32] -> s * 32 + q * 32 + c>
#result = #tile.view<[], [q = 32], [c = 32] -> q * 32 + c>
func.func @depthwise(%x: tensor<34x32xf16>, %w: tensor<3x32xf16>) -> tensor<32x32xf32> {
  %y = convopt.stencil "conv"(%x, %w) as [#pixels, #weights] into #result sizes <32, 32> {
  ^bb0(%sum: f32):
    convopt.yield %sum : f32
  } {footprint = #windows, config = #tile.config<atom = fma, im2win = shared, tile_m = 32, tile_n = 32>}
      : (tensor<34x32xf16>, tensor<3x32xf16>) -> tensor<32x32xf32>
  return %y : tensor<32x32xf32>
}

// -----

// A kernel sees an i1 as a byte, which is true unless it is zero.
// CHECK-LABEL: func private @masked_map
// CHECK: %[[BYTES:.*]] = tile.load {{.*}} of %arg0{{.*}}xi8>
// CHECK: %[[MASK:.*]] = arith.cmpi ne, %[[BYTES]]
// CHECK: arith.uitofp %[[MASK]]
#rows = #tile.view<[], [i = 64], [j = 64] -> i * 64 + j>
!t = tensor<64x64xf32>
func.func @masked(%mask: tensor<64x64xi1>) -> !t {
  %y = convopt.map "map"(%mask) as [#rows] into #rows sizes <64, 64> {
  ^bb0(%set: i1):
    %value = arith.uitofp %set : i1 to f32
    convopt.yield %value : f32
  } : (tensor<64x64xi1>) -> !t
  return %y : !t
}

// -----

// Nine rows cannot be spread over threads, so four warps share out the patch's eight lines.
// CHECK-LABEL: func private @gradient_conv
// CHECK-COUNT-2: math.fma {{.*}} : tensor<9x256xf32>
// CHECK-NOT: math.fma
// CHECK: tile.reduce {{.*}} : tensor<9x256xf32> -> tensor<9x32xf32>
// CHECK: tile.store
#pixels = #tile.view<[], [i = 40], [c = 32] -> i * 32 + c>
#gradient = #tile.view<[], [i = 16], [c = 32] -> i * 32 + c>
#windows = #tile.view<[p = 8, q = 2], [s = 3, r = 3], [c = 32]
    -> p * 128 + q * 32 + s * 32 + r * 128 + c>
#result = #tile.view<[], [s = 3, r = 3], [c = 32] -> s * 32 + r * 96 + c>
func.func @gradient(%x: tensor<40x32xf16>, %g: tensor<16x32xf16>) -> tensor<9x32xf32> {
  %y = convopt.stencil "conv"(%x, %g) as [#pixels, #gradient] into #result sizes <9, 32> {
  ^bb0(%sum: f32):
    convopt.yield %sum : f32
  } {footprint = #windows, sums_batches,
     config = #tile.config<atom = fma, im2win = shared, tile_m = 9, tile_n = 32, warps_m = 4, warps_n = 1>}
      : (tensor<40x32xf16>, tensor<16x32xf16>) -> tensor<9x32xf32>
  return %y : tensor<9x32xf32>
}
