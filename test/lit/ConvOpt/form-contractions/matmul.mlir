// RUN: conv-opt %s --convopt-form-contractions-only | conv-opt --mlir-print-local-scope | FileCheck %s

#plain = #tile.config<split_k = 1>
#each = affine_map<(i, j) -> (i, j)>
!t = tensor<8x8xf16>

// Batches that share the second operand are only more rows: 3 x 4 of them.
// CHECK-LABEL: func @shared_weights
// CHECK: convopt.contract "matmul"(%arg0, %arg1) as [#tile.view<[], [{{[a-z0-9]+}} = 12], [k = 8] ->
func.func @shared_weights(%a: tensor<3x4x8xf16>, %b: !t) -> tensor<3x4x8xf16> {
  %c = convopt.matmul %a, %b {config = #plain} : (tensor<3x4x8xf16>, !t) -> tensor<3x4x8xf16>
  return %c : tensor<3x4x8xf16>
}

// A slice becomes the offset and the strides of a view of its source.
// CHECK-LABEL: func @slice
// CHECK: convopt.contract "matmul"(%arg0, %arg1) as [#tile.view<[], [m = 8], [k = 8] -> m * 40 + k + 23>
func.func @slice(%whole: tensor<20x20xf16>, %b: !t) -> !t {
  %a = tensor.extract_slice %whole[1, 3] [8, 8] [2, 1] : tensor<20x20xf16> to !t
  %c = convopt.matmul %a, %b {config = #plain} : (!t, !t) -> !t
  return %c : !t
}

// An elementwise op becomes the epilogue, and takes the f32 sum before any rounding.
// CHECK-LABEL: func @epilogue
// CHECK: %[[Y:.*]] = convopt.contract "matmul"(%arg0, %arg0, %arg1)
// CHECK-NEXT: ^bb0(%[[SUM:[a-z0-9]+]]: f32,
// CHECK: arith.addf %[[SUM]],
// CHECK: return %[[Y]]
func.func @epilogue(%x: !t, %residual: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %c = convopt.matmul %x, %x {config = #plain} : (!t, !t) -> !t
  %y = convopt.elementwise(%c, %residual) by [#each, #each] {
  ^bb0(%a: f16, %b: f32):
    %wide = arith.extf %a : f16 to f32
    %sum = arith.addf %wide, %b : f32
    convopt.yield %sum : f32
  } : (!t, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// A product that is also returned must be stored, so what follows it is a map.
// CHECK-LABEL: func @no_epilogue
// CHECK: %[[C:.*]] = convopt.contract "matmul"
// CHECK: convopt.map "elementwise"(%[[C]])
func.func @no_epilogue(%x: !t) -> (!t, !t) {
  %c = convopt.matmul %x, %x {config = #plain} : (!t, !t) -> !t
  %y = convopt.elementwise(%c) by [#each] {
  ^bb0(%a: f16):
    %size = math.absf %a : f16
    convopt.yield %size : f16
  } : (!t) -> !t
  return %c, %y : !t, !t
}

// Split-K: the parts stay in f32. The bias joins their sum, which is then rounded once.
// CHECK-LABEL: func @split_k
// CHECK: %[[PARTS:.*]] = convopt.contract "matmul"(%arg0, %arg1)
// CHECK: -> tensor<2x1x8x8xf32>
// CHECK: convopt.aggregate "sum"(%[[PARTS]], %arg2) {{.*}} takes ["sum"]
// CHECK: arith.addf
// CHECK: arith.truncf
// CHECK-NEXT: convopt.yield
func.func @split_k(%a: tensor<8x512xf16>, %b: tensor<512x8xf16>, %c: tensor<8xf16>) -> !t {
  %y = convopt.matmul %a, %b bias(%c : tensor<8xf16>) {config = #tile.config<split_k = 2>}
      : (tensor<8x512xf16>, tensor<512x8xf16>) -> !t
  return %y : !t
}

// Packed operands lie along the sum, in lines that are padded from 13 to 16 elements.
// CHECK-LABEL: func @packed
// CHECK: %[[A:.*]] = convopt.map "pack"(%arg0)
// CHECK: %[[B:.*]] = convopt.map "pack"(%arg1)
// CHECK: convopt.contract "matmul"(%[[A]], %[[B]])
// CHECK-SAME: [m = 8], [c = 16] -> m * 16 + c>
// CHECK-SAME: [n = 8], [c = 16] -> n * 16 + c>
func.func @packed(%a: tensor<8x13xf16>, %b: tensor<13x8xf16>) -> !t {
  %c = convopt.matmul %a, %b {config = #tile.config<pack_a = 1, pack_b = 1>}
      : (tensor<8x13xf16>, tensor<13x8xf16>) -> !t
  return %c : !t
}

// Swapped, the second operand gives the rows, and the result is written transposed.
// CHECK-LABEL: func @swapped
// CHECK: convopt.contract "matmul"(%arg1, %arg0)
// CHECK-SAME: into #tile.view<[], [n = 8], [m = 3] -> n + m * 8>
func.func @swapped(%a: tensor<3x8xf16>, %b: !t) -> tensor<3x8xf16> {
  %c = convopt.matmul %a, %b {config = #tile.config<swap_ab = 1>} : (tensor<3x8xf16>, !t) -> tensor<3x8xf16>
  return %c : tensor<3x8xf16>
}
