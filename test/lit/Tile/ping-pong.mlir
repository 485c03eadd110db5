// Two warpgroups take a persistent block's tiles in turn, and stage their results in two slots each.

// DEFINE: %{specialize} = conv-opt %s --convopt-configure="target=sm_90a" --convopt-tile --convopt-promote-shared --convopt-specialize-warps
// RUN: %{specialize} --convopt-allocate-shared | conv-opt | FileCheck %s
// RUN: %{specialize} --convopt-to-nvvm | FileCheck %s --check-prefix=NVVM

// The ring takes 48 KiB, each warpgroup's slots 16 KiB, and the mbarriers come last.
// CHECK: %[[RING:.*]] = tile.ring {{.*}} mbarriers at 81920
// CHECK: tile.role "producer" warpgroups 2 to 3 registers 40 elected
// CHECK: tile.role "consumers" warpgroups 0 to 2 registers 232 apart
// CHECK: %[[SLOTS:.*]] = tile.alloc at 49152 : !tile.shared<2x64x64xf16
// CHECK: %[[OWN:.*]] = tile.warpgroup
// CHECK: scf.for {{.*}} iter_args(%[[LEFT:.*]] = %[[OWN]])
// CHECK-NEXT: %[[IS_OWN:.*]] = arith.cmpi eq, %[[LEFT]]
// CHECK-NEXT: scf.if %[[IS_OWN]]
// CHECK: tile.await %[[RING]]
// CHECK: scf.yield

// The turn passes while the last product is still in flight.
// CHECK: tile.turn pass
// CHECK-NEXT: tile.dot_wait {{.*}} pending 0
// CHECK-COUNT-2: tile.tma_store {{.*}} through %[[SLOTS]]
// CHECK: } else {
// CHECK: tile.skip %[[RING]] by %c5_i32
// CHECK-NEXT: tile.turn{{$}}

// One warpgroup's four warps empty a slot. A store waits for all but the one before it.
// NVVM: mbarrier.init.shared::cta.b64 [$0], 4;
// NVVM: bar.arrive $0, 256;
// NVVM-COUNT-2: cp.async.bulk.wait_group.read 1;
// NVVM: bar.sync $0, 256;
// NVVM-NOT: bar.
// NVVM: cp.async.bulk.wait_group.read 0;
func.func @main(%a: tensor<1024x320xf16>, %b: tensor<128x320xf16>) -> tensor<1024x128xf16> {
  %c = convopt.matmul %a, %b {transpose_b,
      config = #tile.config<tile_m = 64, tile_n = 128, tile_k = 64, stages = 2, prefetch = 1, cluster = 1,
                            split_k = 1, ping_pong = 1, store_stages = 2>}
      : (tensor<1024x320xf16>, tensor<128x320xf16>) -> tensor<1024x128xf16>
  return %c : tensor<1024x128xf16>
}
