// RUN: conv-opt %s --convopt-tile-only | FileCheck %s
// RUN: conv-opt %s --convopt-tile-only --convopt-select-atoms | FileCheck %s --check-prefix=ATOMS
// RUN: conv-opt %s --convopt-tile-only --convopt-to-nvvm | FileCheck %s --check-prefix=NVVM

#matrix = #tile.view<[], [i = 4], [j = 128] -> i * 128 + j>
#few = #tile.view<[t = 3], [i = 4], [j = 128] -> t * 512 + i * 128 + j>
#many = #tile.view<[t = 200], [i = 4], [j = 128] -> t * 512 + i * 128 + j>
#rows = #tile.view<[], [i = 4], [j = 100] -> i * 100 + j>
#column = #tile.view<[], [i = 4], [j = 1] -> i>

// The kernels follow the host functions.
// CHECK-LABEL: func @rows
// CHECK: tile.launch @rows_statistics(%arg0) blocks <1> sizes <4> and [#{{.*}}]
// CHECK-SAME: -> (tensor<4xf32>, tensor<4xf32>)

// A few parts are all loaded first, once, and added in order.
// CHECK-LABEL: func private @few_sum
// CHECK: %[[A:.*]] = tile.load
// CHECK-NEXT: %[[B:.*]] = tile.load
// CHECK-NEXT: %[[C:.*]] = tile.load
// CHECK-NEXT: %[[AB:.*]] = arith.addf %[[A]], %[[B]]
// CHECK-NEXT: %[[ABC:.*]] = arith.addf %[[AB]], %[[C]]
// CHECK-NEXT: tile.store %[[ABC]]
func.func @few(%x: tensor<3x4x128xf32>) -> tensor<4x128xf32> {
  %y = convopt.aggregate "sum"(%x) as [#few] into #matrix sizes <4, 128> takes ["sum"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } then {
  ^bb0(%sum: f32):
    convopt.yield %sum : f32
  } {batch_axes = 1 : i32, reduced = 1 : i32} : (tensor<3x4x128xf32>) -> tensor<4x128xf32>
  return %y : tensor<4x128xf32>
}

// Many take a loop.
// CHECK-LABEL: func private @many_max
// CHECK: arith.constant 0xFF800000
// CHECK: scf.for
// CHECK: tile.load {{.*}}fill = 1.0
// CHECK-NEXT: arith.maxnumf
// CHECK-NEXT: scf.yield
func.func @many(%x: tensor<200x4x128xf32>) -> tensor<4x128xf32> {
  %y = convopt.aggregate "max"(%x) as [#many] into #matrix sizes <4, 128> takes ["max"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  } then {
  ^bb0(%max: f32):
    convopt.yield %max : f32
  } {batch_axes = 1 : i32, reduced = 1 : i32, fill = 1.0 : f32}
      : (tensor<200x4x128xf32>) -> tensor<4x128xf32>
  return %y : tensor<4x128xf32>
}

// The second total sees the first, and columns past the end count for neither.
// CHECK-LABEL: func private @rows_statistics
// CHECK: %[[X:.*]] = tile.load
// CHECK: arith.select
// CHECK-NEXT: %[[MAX:.*]] = tile.reduce max
// CHECK-NEXT: %[[WIDE:.*]] = tile.broadcast %[[MAX]]
// CHECK-NEXT: arith.subf %[[X]], %[[WIDE]]
// CHECK: arith.select
// CHECK-NEXT: %[[SUM:.*]] = tile.reduce %
// CHECK-NEXT: tile.store %[[MAX]], {{.*}} of %arg1
// CHECK-NEXT: tile.store %[[SUM]], {{.*}} of %arg2

// Four warps share each row. Each reduces its own part, and then gets the results of all.
// ATOMS-LABEL: func private @rows_statistics
// ATOMS: %[[OWN:.*]] = tile.reduce max {{.*}}by_warp{{.*}} -> tensor<4x4xf32
// ATOMS-NEXT: %[[WHOLE:.*]] = tile.convert %[[OWN]]
// ATOMS-NEXT: tile.reduce max %[[WHOLE]]

// NVVM-LABEL: llvm.func @rows_statistics
// NVVM: nvvm.shfl.sync bfly
// NVVM: llvm.store {{.*}} !llvm.ptr<3>
// NVVM: nvvm.barrier
// NVVM: llvm.load {{.*}} !llvm.ptr<3>
func.func @rows(%x: tensor<4x100xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %max, %sum = convopt.aggregate "statistics"(%x) as [#rows] into #column sizes <4>
      and [#column] sizes [#tile.sizes<4>] takes ["max", "sum"] of {
  ^bb0(%e: f32):
    convopt.yield %e : f32
  }, {
  ^bb0(%m: f32, %e: f32):
    %gap = arith.subf %e, %m : f32
    %weight = math.exp2 %gap : f32
    convopt.yield %weight : f32
  } then {
  ^bb0(%m: f32, %s: f32):
    convopt.yield %m, %s : f32, f32
  } {batch_axes = 0 : i32, reduced = 1 : i32, columns,
     tile = array<i32: 4, 128>, warps = array<i32: 1, 4>}
      : (tensor<4x100xf32>) -> (tensor<4xf32>, tensor<4xf32>)
  return %max, %sum : tensor<4xf32>, tensor<4xf32>
}
