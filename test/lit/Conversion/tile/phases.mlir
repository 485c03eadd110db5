// With `merge_phases`, one contraction has a batch for each phase of a transposed convolution.

// RUN: conv-opt %s --convopt-form-contractions --mlir-print-local-scope | conv-opt --mlir-print-local-scope | FileCheck %s --check-prefix=FORM
// RUN: conv-opt %s --convopt-tile | FileCheck %s

// Three taps at stride 2: the window has two, and the phases are 1 and 2.
// FORM: convopt.contract
// FORM-SAME: s = 2, c = 32]
// FORM-SAME: into #tile.view<[fq = 2], [q = 64], [k = 16]
// FORM: phases = array<i64: 3, 2, 1, 2>
// FORM-NOT: convopt.contract

// A tap is two steps. The phase decides how many taps there are, and where they start. From there
// the window's go backwards, and the filter's skip every other.
// CHECK: tile.launch {{.*}} blocks <2>
// CHECK: scf.for %[[STEP:.*]] = %c0_i32 to %
// CHECK: %[[TAP:.*]] = arith.divui %[[STEP]], %c2_i32
// CHECK: arith.muli %[[TAP]], %c-2_i32
// CHECK: arith.muli %[[TAP]], %c4_i32
func.func @main(%x: tensor<1x64x32xf16>, %w: tensor<32x3x16xf16>) -> tensor<1x127x16xf16> {
  %y = convopt.conv_transpose %x, %w {layout = "nwc", filter_layout = "iwo", strides = [2], pads = [1, 1],
      config = #tile.config<merge_phases = 1, atom = mma, tile_m = 64, tile_n = 16, tile_k = 16>}
      : (tensor<1x64x32xf16>, tensor<32x3x16xf16>) -> tensor<1x127x16xf16>
  return %y : tensor<1x127x16xf16>
}
