// RUN: conv-opt %s --convopt-tile | FileCheck %s

// An iota is no tensor in memory: the launch does not take it, and the kernel computes its offsets.
// CHECK-LABEL: func @main(
//  CHECK-NEXT:   tile.launch @main_elementwise(%arg0)
//       CHECK: func private @main_elementwise(
//       CHECK:   tile.offsets
//   CHECK-NOT:   tile.load
//       CHECK:   tile.indexed_load {{.*}} strides <64> extents <5>
func.func @main(%x: tensor<5x64xf16>) -> tensor<10x64xf16> {
  %y = convopt.resize %x {axes = [0]} : (tensor<5x64xf16>) -> tensor<10x64xf16>
  return %y : tensor<10x64xf16>
}
