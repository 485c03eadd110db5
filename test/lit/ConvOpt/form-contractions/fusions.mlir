// RUN: conv-opt %s --convopt-form-contractions --split-input-file \
// RUN:   | conv-opt --split-input-file | FileCheck %s

!image = tensor<1x16x16x32xf16>
!filter = tensor<32x1x1x32xf16>

// The norm is left with one kernel, between the moments of one product and the prologue of the next.
// CHECK-LABEL: func @norm_between
// CHECK: %[[A:.*]], %[[MOMENTS:.*]]:3 = convopt.contract
// CHECK: moments = 4
// CHECK: %[[MEAN:.*]], %[[FACTOR:.*]] = convopt.aggregate "norm_merge"(%[[MOMENTS]]#0, %[[MOMENTS]]#1, %[[MOMENTS]]#2)
// CHECK: convopt.contract "conv"(%[[A]], %arg1, %[[MEAN]], %[[FACTOR]])
// CHECK: } prologue {
// CHECK: arith.subf
// CHECK: math.tanh
// CHECK-NOT: convopt.map
func.func @norm_between(%x: !image, %w: !filter) -> !image {
  %a = convopt.conv %x, %w {layout = "nhwc", filter_layout = "ohwi",
      config = #tile.config<atom = mma>} : (!image, !filter) -> !image
  %b = convopt.norm %a {kind = "group", groups = 8, layout = "nhwc"} : (!image) -> !image
  %c = math.tanh %b : !image
  %y = convopt.conv %c, %w {layout = "nhwc", filter_layout = "ohwi",
      config = #tile.config<im2win = shared, halo = 32, prologue = 1>} : (!image, !filter) -> !image
  return %y : !image
}

// -----

!image = tensor<1x16x16x32xf16>

// The depthwise filter is widened, and its taps are the footprint's batches.
// CHECK-LABEL: func @separable
// CHECK: %[[TAPS:.*]] = convopt.map "pack"(%arg1)
// CHECK: convopt.contract "conv"(%arg0, %arg2, %[[TAPS]])
// CHECK: } prologue {
// CHECK: math.tanh
// CHECK: depthwise
// CHECK-NOT: convopt.contract
func.func @separable(%x: !image, %d: tensor<32x3x3x1xf16>, %w: tensor<32x1x1x32xf16>) -> !image {
  %a = convopt.conv %x, %d {layout = "nhwc", filter_layout = "ohwi", pads = [1, 1, 1, 1], groups = 32}
      : (!image, tensor<32x3x3x1xf16>) -> !image
  %b = math.tanh %a : !image
  %y = convopt.conv %b, %w {layout = "nhwc", filter_layout = "ohwi", convopt.back_to_back = true,
      config = #tile.config<im2win = shared, halo = 32, tile_k = 32, atom = mma>}
      : (!image, tensor<32x1x1x32xf16>) -> !image
  return %y : !image
}

// -----

!both = tensor<16x128xf16>
!half = tensor<16x64xf16>

// The halves of the weight are interleaved by its view, and the region takes both sums.
// CHECK: [no = 2, half = 2, n = 32], [k = 8] -> no * 256 + half * 512 + n * 8 + k
// CHECK-LABEL: func @gated
// CHECK: convopt.contract
// CHECK-NEXT: ^bb0(%[[GATE:.*]]: f32, %[[UP:.*]]: f32):
// CHECK-NEXT: arith.divf %[[UP]], %[[GATE]]
// CHECK-NOT: convopt.map
func.func @gated(%x: tensor<16x8xf16>, %w: tensor<128x8xf16>) -> !half {
  %p = convopt.matmul %x, %w {transpose_b, convopt.gated = true}
      : (tensor<16x8xf16>, tensor<128x8xf16>) -> !both
  %gate = tensor.extract_slice %p[0, 0] [16, 64] [1, 1] : !both to !half
  %up = tensor.extract_slice %p[0, 64] [16, 64] [1, 1] : !both to !half
  %y = arith.divf %up, %gate : !half
  return %y : !half
}
