// RUN: conv-opt %s --convopt-tile --convopt-promote-shared | conv-opt --convopt-specialize-warps \
// RUN:   | conv-opt | FileCheck %s

// One ring brings both operands: 2 x 64 x 64 x 2 bytes.
// CHECK: %[[RING:.*]] = tile.ring 4 of 16384
// CHECK: tile.roles producer
// CHECK: tile.grid_size
// CHECK: %[[EMPTY:.*]] = tile.acquire %[[RING]]
// CHECK-COUNT-2: tile.fetch {{.*}}[%[[EMPTY]]] on %[[RING]]

// A step leaves its product in flight, and frees the slot of the step before.
// CHECK: consumers
// CHECK: tile.await %[[RING]]
// CHECK-NEXT: tile.multiply
// CHECK-NEXT: tile.retire {{.*}} pending 1
// CHECK: scf.if
// CHECK-NEXT: tile.release %[[RING]]
// CHECK: tile.retire {{.*}} pending 0
!t = tensor<512x512xf16>
module attributes {tile.target = "sm_90a"} {
  func.func @main(%a: !t, %b: !t) -> !t {
    %c = convopt.matmul %a, %b {config = #tile.config<atom = wgmma, tile_k = 64, warps_m = 4, warps_n = 1,
                                                      stages = 4, prefetch = 1, producer = 1, persistent = 1>}
        : (!t, !t) -> !t
    return %c : !t
  }
}
