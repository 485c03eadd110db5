// RUN: conv-opt %s --split-input-file --convopt-insert-copies | FileCheck %s

// A kernel's result lies in place, even with other readers. An argument is copied.
// CHECK-LABEL: func @in_place(
//       CHECK:   %[[A:.*]] = convopt.matmul
//       CHECK:   %[[B:.*]] = convopt.matmul %[[A]]
//       CHECK:   %[[COPY:.*]] = convopt.elementwise(%arg0)
//       CHECK:   convopt.concat %[[A]], %[[B]], %[[COPY]] {{.*}} starts = #tile.sizes<0, s0, {{.*}}>}
func.func @in_place(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>) -> tensor<?x8xf32> {
  %a = convopt.matmul %x, %w : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  %b = convopt.matmul %a, %w : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  %y = convopt.concat %a, %b, %x {axis = 0}
      : (tensor<?x8xf32>, tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// -----

// The pieces of a split become the tensor that was split, and a later concatenation takes in an
// earlier one whole.
// CHECK-LABEL: func @rejoined(
//       CHECK:   %[[A:.*]] = convopt.matmul
//       CHECK:   %[[B:.*]] = convopt.matmul
//  CHECK-NEXT:   %[[FIRST:.*]] = convopt.concat %[[A]], %[[B]] {
//  CHECK-NEXT:   %[[C:.*]] = convopt.matmul %[[FIRST]]
//  CHECK-NEXT:   convopt.concat %[[FIRST]], %[[C]] {
func.func @rejoined(%x: tensor<4x8xf32>, %w: tensor<8x16xf32>, %v: tensor<32x8xf32>) -> tensor<4x40xf32> {
  %a = convopt.matmul %x, %w : (tensor<4x8xf32>, tensor<8x16xf32>) -> tensor<4x16xf32>
  %left = tensor.extract_slice %a[0, 0] [4, 8] [1, 1] : tensor<4x16xf32> to tensor<4x8xf32>
  %right = tensor.extract_slice %a[0, 8] [4, 8] [1, 1] : tensor<4x16xf32> to tensor<4x8xf32>
  %b = convopt.matmul %right, %w : (tensor<4x8xf32>, tensor<8x16xf32>) -> tensor<4x16xf32>
  %first = convopt.concat %left, %right, %b {axis = 1}
      : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x16xf32>) -> tensor<4x32xf32>
  %c = convopt.matmul %first, %v : (tensor<4x32xf32>, tensor<32x8xf32>) -> tensor<4x8xf32>
  %y = convopt.concat %a, %b, %c {axis = 1}
      : (tensor<4x16xf32>, tensor<4x16xf32>, tensor<4x8xf32>) -> tensor<4x40xf32>
  return %y : tensor<4x40xf32>
}

// -----

// A pad is elementwise work on positions, and so joins the work after it.
// CHECK-LABEL: func @padded(
//       CHECK:   %[[PLACES:.*]] = convopt.iota : tensor<10xi32>
//  CHECK-NEXT:   convopt.elementwise(%[[PLACES]], %arg0)
//       CHECK:     convopt.extract %{{.*}} along [1]
//  CHECK-NEXT:     math.exp
func.func @padded(%x: tensor<4x8xf32>) -> tensor<4x10xf32> {
  %a = convopt.pad %x {pads = [0, 1, 0, 1], mode = "replicate"} : (tensor<4x8xf32>) -> tensor<4x10xf32>
  %y = math.exp %a : tensor<4x10xf32>
  return %y : tensor<4x10xf32>
}
