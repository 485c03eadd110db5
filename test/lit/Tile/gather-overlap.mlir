// Beside a producer, unrolled steps gather their windows while the product before is in flight.

// RUN: conv-opt %s --convopt-configure="target=sm_90a" --convopt-tile --convopt-promote-shared \
// RUN:   --convopt-specialize-warps --convopt-unroll | FileCheck %s

// CHECK: tile.async_dot
// CHECK-NOT: tile.dot_wait
// CHECK: tile.gather
// CHECK-NEXT: tile.await
// CHECK-NEXT: tile.dot_wait
// CHECK-NEXT: tile.release
// CHECK-NEXT: tile.async_dot
func.func @main(%x: tensor<1x16x16x32xf16>, %w: tensor<32x3x3x32xf16>) -> tensor<1x16x16x32xf16> {
  %y = convopt.conv %x, %w {layout = "nhwc", filter_layout = "ohwi", pads = [1, 1, 1, 1],
      config = #tile.config<im2win = shared, halo = 32, producer = 1, tile_m = 64, tile_n = 32, tile_k = 96,
                            stages = 3, unroll = 3, split_k = 1>}
      : (tensor<1x16x16x32xf16>, tensor<32x3x3x32xf16>) -> tensor<1x16x16x32xf16>
  return %y : tensor<1x16x16x32xf16>
}
