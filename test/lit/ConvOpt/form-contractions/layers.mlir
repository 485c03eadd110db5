// RUN: conv-opt %s --convopt-form-contractions --mlir-print-local-scope | FileCheck %s

// A block holds whole rows. The sum before the norm and the activation after it are in its kernel.
// CHECK-LABEL: func @whole_rows
// CHECK-NEXT: convopt.aggregate "norm"(%arg0, %arg1, %arg0, %arg1, %arg2)
// CHECK-SAME: takes ["sum", "sum"]
// CHECK: math.rsqrt
// CHECK: math.tanh
// CHECK: columns, counted
// CHECK-NEXT: return
!rows = tensor<64x768xf16>
func.func @whole_rows(%x: !rows, %skip: !rows, %scale: tensor<768xf16>) -> !rows {
  %sum = arith.addf %x, %skip : !rows
  %y = convopt.norm %sum scale(%scale : tensor<768xf16>) {kind = "layer"} : (!rows) -> !rows
  %active = math.tanh %y : !rows
  return %active : !rows
}

// The taps are batches, and padding reads as what a maximum passes over.
// CHECK-LABEL: func @windows
// CHECK-NEXT: convopt.aggregate "pool"(%arg0)
// CHECK-SAME: [d3 = 3], [d2 = 8], [d1 = 64]
// CHECK-SAME: takes ["max_nan"]
// CHECK: batch_axes = 1 : i32, fill = 0xFF800000
func.func @windows(%x: tensor<1x16x64xf16>) -> tensor<1x8x64xf16> {
  %y = convopt.pool %x {kind = "max", kernel = [3], strides = [2], pads = [1, 1], layout = "nwc"}
      : (tensor<1x16x64xf16>) -> tensor<1x8x64xf16>
  return %y : tensor<1x8x64xf16>
}

// Few long rows are cut. A group's four channels stay apart until the merge, so that the first
// kernel reads whole cache lines.
// CHECK-LABEL: func @segments
// CHECK-NEXT: %[[COUNT:.*]], %[[PARTS:.*]]:2 = convopt.aggregate "norm_segments"(%arg0)
// CHECK-SAME: = 128], [{{.*}} = 262144]
// CHECK: %[[MEAN:.*]], %[[FACTOR:.*]] = convopt.aggregate "norm_merge"(%[[COUNT]], %[[PARTS]]#0, %[[PARTS]]#1)
// CHECK: -> (tensor<128xf32>, tensor<128xf32>)
// CHECK-NEXT: convopt.map "norm"(%arg0, %[[MEAN]], %[[FACTOR]])
!image = tensor<1x512x512x128xf16>
func.func @segments(%x: !image) -> !image {
  %y = convopt.norm %x {kind = "group", groups = 32, layout = "nhwc"} : (!image) -> !image
  return %y : !image
}
