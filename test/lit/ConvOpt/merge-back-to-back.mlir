// RUN: conv-opt %s --convopt-merge-back-to-back --split-input-file --verify-diagnostics \
// RUN:   | conv-opt --split-input-file | FileCheck %s
// RUN: conv-opt %s --convopt-merge-back-to-back --convopt-tile --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s --check-prefix=TILE

#square = #tile.view<[], [i = 64], [j = 64] -> i * 64 + j>
!t = tensor<64x64xf16>

// The intermediate is a second result, and its other reader comes after the pair.
// CHECK-LABEL: func @shared
// CHECK: %[[Y:.*]], %[[H:.*]] = convopt.back_to_back "first_second"(%arg0, %arg1, %arg2, %arg3)
// CHECK: arith.addf
// CHECK: } then {
// CHECK-NOT: arith.addf
// CHECK: inner = 1
// CHECK: %[[COPY:.*]] = convopt.map "copy"(%[[H]])
// CHECK: return %[[Y]], %[[COPY]]

// TILE-LABEL: func private @shared_first_second
// TILE: %[[A:.*]] = tile.load {{.*}} of %arg0
// TILE: scf.for {{.*}} iter_args(%[[SUM:[a-z0-9]+]] =
// TILE: tile.dot %[[A]]
// TILE: %[[HIDDEN:.*]] = arith.truncf
// TILE: tile.store %[[HIDDEN]]
// TILE: tile.dot %[[HIDDEN]], %{{.*}}, %[[SUM]]
// TILE: scf.yield
// TILE: tile.store
func.func @shared(%a: !t, %b: !t, %c: !t, %residual: !t) -> (!t, !t) {
  %h = convopt.contract "first"(%a, %b, %residual) as [#square, #square, #square] into #square sizes <64, 64> {
  ^bb0(%sum: f32, %element: f16):
    %wide = arith.extf %element : f16 to f32
    %both = arith.addf %sum, %wide : f32
    %narrow = arith.truncf %both : f32 to f16
    convopt.yield %narrow : f16
  } : (!t, !t, !t) -> !t
  %copy = convopt.map "copy"(%h) as [#square] into #square sizes <64, 64> {
  ^bb0(%element: f16):
    convopt.yield %element : f16
  } : (!t) -> !t
  %y = convopt.contract "second"(%h, %c) as [#square, #square] into #square sizes <64, 64> {
  ^bb0(%sum: f32):
    %narrow = arith.truncf %sum : f32 to f16
    convopt.yield %narrow : f16
  } {convopt.back_to_back = true} : (!t, !t) -> !t
  return %y, %copy : !t, !t
}

// -----

#square = #tile.view<[], [i = 64], [j = 64] -> i * 64 + j>
#transposed = #tile.view<[], [i = 64], [j = 64] -> i + j * 64>
!t = tensor<64x64xf16>

func.func @transposed(%a: !t) -> !t {
  %h = convopt.contract "first"(%a, %a) as [#square, #square] into #square sizes <64, 64> {
  ^bb0(%sum: f32):
    %narrow = arith.truncf %sum : f32 to f16
    convopt.yield %narrow : f16
  } : (!t, !t) -> !t
  // expected-error @+1 {{it must read each row of the first's result once, and whole}}
  %y = convopt.contract "second"(%h, %a) as [#transposed, #square] into #square sizes <64, 64> {
  ^bb0(%sum: f32):
    %narrow = arith.truncf %sum : f32 to f16
    convopt.yield %narrow : f16
  } {convopt.back_to_back = true} : (!t, !t) -> !t
  return %y : !t
}
