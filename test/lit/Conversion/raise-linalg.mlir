// RUN: conv-opt %s --convopt-raise-linalg | FileCheck %s

// A pad, two transposes and a broadcast initial value become attributes and a bias.
// CHECK-LABEL: @neighbours
// CHECK-NEXT: %[[Y:.*]] = convopt.conv %arg0, %arg1 bias(%arg2
// CHECK-SAME: filter_layout = "oiw", layout = "ncw", pads = [2, 1], result_layout = "nwc"
// CHECK-NEXT: return %[[Y]]
func.func @neighbours(%x: tensor<2x4x9xf16>, %w: tensor<8x4x3xf16>, %b: tensor<8xf32>)
    -> tensor<2x10x8xf32> {
  %zero = arith.constant 0.0 : f16
  %padded = tensor.pad %x low[0, 0, 2] high[0, 0, 1] {
  ^bb0(%n: index, %c: index, %i: index):
    tensor.yield %zero : f16
  } : tensor<2x4x9xf16> to tensor<2x4x12xf16>
  %0 = tensor.empty() : tensor<2x12x4xf16>
  %image = linalg.transpose ins(%padded : tensor<2x4x12xf16>) outs(%0 : tensor<2x12x4xf16>)
      permutation = [0, 2, 1]
  %1 = tensor.empty() : tensor<3x4x8xf16>
  %filter = linalg.transpose ins(%w : tensor<8x4x3xf16>) outs(%1 : tensor<3x4x8xf16>)
      permutation = [2, 1, 0]
  %2 = tensor.empty() : tensor<2x10x8xf32>
  %init = linalg.broadcast ins(%b : tensor<8xf32>) outs(%2 : tensor<2x10x8xf32>) dimensions = [0, 1]
  %y = linalg.conv_1d_nwc_wcf ins(%image, %filter : tensor<2x12x4xf16>, tensor<3x4x8xf16>)
      outs(%init : tensor<2x10x8xf32>) -> tensor<2x10x8xf32>
  return %y : tensor<2x10x8xf32>
}

// A host's loops are searched too. The value that they carry is added.
// CHECK-LABEL: @in_a_loop
// CHECK-NEXT: scf.for {{.*}} iter_args(%[[SUM:.*]] = %arg0)
// CHECK-NEXT: %[[Y:.*]] = convopt.matmul %arg0, %arg0 {transpose_b}
// CHECK: linalg.generic {{.*}} ins(%[[Y]], %[[SUM]] :
!t = tensor<8x8xf32>
func.func @in_a_loop(%a: !t, %n: index) -> !t {
  %last = scf.for %i = %n to %n step %n iter_args(%sum = %a) -> !t {
    %b = linalg.transpose ins(%a : !t) outs(%a : !t) permutation = [1, 0]
    %c = linalg.matmul ins(%a, %b : !t, !t) outs(%sum : !t) -> !t
    scf.yield %c : !t
  }
  return %last : !t
}

// Ops are told apart by their indexing maps, so a generic is raised like a named op.
// CHECK-LABEL: @generic
// CHECK: convopt.conv %arg0, %arg1 {{.*}}dilations = [3]{{.*}} strides = [2]
func.func @generic(%x: tensor<2x4x12xf32>, %w: tensor<8x4x2xf32>) -> tensor<2x8x5xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2x8x5xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(n, k, q, c, s) -> (n, c, 2 * q + 3 * s)>,
                       affine_map<(n, k, q, c, s) -> (k, c, s)>,
                       affine_map<(n, k, q, c, s) -> (n, k, q)>],
      iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction"]}
      ins(%x, %w : tensor<2x4x12xf32>, tensor<8x4x2xf32>) outs(%zeros : tensor<2x8x5xf32>) {
  ^bb0(%a: f32, %b: f32, %before: f32):
    %product = arith.mulf %a, %b : f32
    %after = arith.addf %before, %product : f32
    linalg.yield %after : f32
  } -> tensor<2x8x5xf32>
  return %y : tensor<2x8x5xf32>
}

// What convopt cannot compile stays for the host, with no error.
// CHECK-LABEL: @integers
// CHECK-NEXT: linalg.matmul
!i = tensor<8x8xi32>
func.func @integers(%a: !i) -> !i {
  %c = linalg.matmul ins(%a, %a : !i, !i) outs(%a : !i) -> !i
  return %c : !i
}

// Padding that changes no maximum becomes the pool's own, and such an initial value goes.
// CHECK-LABEL: @padded_pool
// CHECK-NEXT: %[[Y:.*]] = convopt.pool %arg0
// CHECK-SAME: kernel = [3], kind = "max", layout = "nwc", pads = [1, 0], strides = [2]
// CHECK-NEXT: return %[[Y]]
func.func @padded_pool(%x: tensor<1x8x4xf32>) -> tensor<1x4x4xf32> {
  %lowest = arith.constant 0xFF800000 : f32
  %padded = tensor.pad %x low[0, 1, 0] high[0, 0, 0] {
  ^bb0(%n: index, %i: index, %c: index):
    tensor.yield %lowest : f32
  } : tensor<1x8x4xf32> to tensor<1x9x4xf32>
  %window = tensor.empty() : tensor<3xf32>
  %start = arith.constant dense<0xFF800000> : tensor<1x4x4xf32>
  %y = linalg.pooling_nwc_max {strides = dense<2> : tensor<1xi64>}
      ins(%padded, %window : tensor<1x9x4xf32>, tensor<3xf32>)
      outs(%start : tensor<1x4x4xf32>) -> tensor<1x4x4xf32>
  return %y : tensor<1x4x4xf32>
}
