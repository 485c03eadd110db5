// RUN: conv-opt %s --convopt-pack-operands | FileCheck %s

// CHECK: %[[W:.*]] = convopt.im2win %arg1 {{.*}}kernel = [1, 1]{{.*}} -> tensor<4x3x3x16xf16>
// CHECK: convopt.conv %arg0, %[[W]] {{.*}}filter_layout = "ohwi"
func.func @filter(%x: tensor<1x8x8x16xf16>, %w: tensor<4x16x3x3xf16>) -> tensor<1x6x6x4xf16> {
  %y = convopt.conv %x, %w {layout = "nhwc", config = #tile.config<pack_filter = 1>}
      : (tensor<1x8x8x16xf16>, tensor<4x16x3x3xf16>) -> tensor<1x6x6x4xf16>
  return %y : tensor<1x6x6x4xf16>
}
