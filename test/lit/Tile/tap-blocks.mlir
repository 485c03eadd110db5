// Few channels in planes keep the bare halo, and the sum takes 4x4 taps at a time.

// RUN: conv-opt %s --convopt-configure="target=sm_80" --convopt-form-contractions | FileCheck %s

// The 7x7 window grows to 8x8, and guards keep the added taps out. A register holds two taps, and the
// four threads of a pixel take four rows.
// CHECK: [c = 3, ro = 2, so = 4, r = 4, s = 2] -> {{.*}}, ro * 4 + r in 7, so * 2 + s in 7>

// CHECK: convopt.map "pack"{{.*}} sizes <32, 192>
// CHECK: convopt.contract
func.func @main(%x: tensor<1x3x32x32xf16>, %w: tensor<32x3x7x7xf16>) -> tensor<1x32x16x16xf16> {
  %y = convopt.conv %x, %w {strides = [2, 2], pads = [3, 3, 3, 3],
      config = #tile.config<im2win = shared, planar = 1, halo = 0, atom = mma, pack_filter = 0, split_k = 1>}
      : (tensor<1x3x32x32xf16>, tensor<32x3x7x7xf16>) -> tensor<1x32x16x16xf16>
  return %y : tensor<1x32x16x16xf16>
}
