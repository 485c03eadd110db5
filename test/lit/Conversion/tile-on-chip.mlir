// RUN: conv-opt %s --convopt-form-contractions | conv-opt --convopt-tile | conv-opt | FileCheck %s
// RUN: conv-opt %s --convopt-tile --convopt-promote-shared | conv-opt | FileCheck %s --check-prefix=SHARED

// An 8x16 patch has a halo of 10x18 pixels, which comes in two chunks.
// CHECK: scf.for
// CHECK: %[[HALO:.*]] = tile.load {{.*}} -> tensor<192x32xf16>
// CHECK-NEXT: scf.for
// CHECK-NEXT: tile.unfold {{.*}} of %[[HALO]]{{.*}} -> tensor<128x32xf16>

// SHARED: %[[HALO:.*]] = tile.alloc : !tile.shared<1x192x32xf16, cols, pitch 40>
// SHARED-COUNT-2: tile.gather {{.*}} of %[[HALO]]
!image = tensor<1x16x32x64xf16>
func.func @main(%x: !image, %w: tensor<64x3x3x64xf16>) -> !image {
  %y = convopt.conv %x, %w {layout = "nhwc", filter_layout = "ohwi", pads = [1, 1, 1, 1],
      config = #tile.config<im2win = shared, patch_h = 8, patch_w = 16, halo = 32, tile_m = 128, tile_k = 32>}
      : (!image, tensor<64x3x3x64xf16>) -> !image
  return %y : !image
}
