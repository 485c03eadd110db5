// RUN: sed 's/PRODUCER/0/' %s | conv-opt --convopt-promote-shared | conv-opt \
// RUN:   | FileCheck %s --check-prefix=ALONE
// RUN: sed 's/PRODUCER/1/' %s | conv-opt --convopt-promote-shared --convopt-specialize-warps \
// RUN:   | conv-opt | FileCheck %s --check-prefix=ROLES
// RUN: sed 's/PRODUCER/1/' %s | conv-opt --convopt-promote-shared --convopt-specialize-warps \
// RUN:   --convopt-to-nvvm | FileCheck %s --check-prefix=THREAD

// The block updates the halo in its buffer, and meets before it gathers.
// ALONE: %[[SLOT:.*]] = tile.await
// ALONE-NEXT: tile.update %[[HALO:.*]][%[[SLOT]]] within
// ALONE: math.tanh
// ALONE: tile.barrier
// ALONE: tile.gather {{.*}} of %[[HALO]][%[[SLOT]]]

// A role of its own fetches the halo, and commits it only once it is updated.
// ROLES: tile.role "producer" warpgroups 2 to 3 elected
// ROLES-NOT: tile.tma_load {{.*}} of %arg0
// ROLES: tile.role "prologue" warpgroups 1 to 2
// ROLES: %[[SLOT:.*]] = tile.acquire %[[RING:.*]]
// ROLES-NEXT: tile.tma_load {{.*}} of %arg0
// ROLES-NEXT: tile.settle %[[RING]][%[[SLOT]]]
// ROLES-NEXT: tile.update
// ROLES: tile.commit %[[RING]]
// ROLES: tile.role "consumers"
// ROLES-NOT: tile.update
// ROLES: tile.await %[[RING]]

// Padding is neither read nor written.
// THREAD: @$5 ld.shared.v4.b32
// THREAD: math.tanh
// THREAD: @$1 st.shared.v4.b32

#image = #tile.view<[], [h = 9, w = 9], [c = 64] -> h * 512 + w * 64 + c - 576,
                    h - 1 in 8, w - 1 in 8>
#windows = #tile.view<[], [p = 8, q = 8], [r = 2, s = 2, c = 64] -> p * 576 + q * 64 + r * 576 + s * 64 + c>
#filter = #tile.view<[], [n = 64], [k = 256] -> n * 256 + k>
#result = #tile.view<[], [m = 64], [n = 64] -> m * 64 + n>
#config = #tile.config<im2win = shared, prologue = 1, atom = wgmma, tile_m = 64, tile_k = 64,
                       warps_m = 4, warps_n = 1, prefetch = 0, producer = PRODUCER>
!half = !tile.global<f16, align 16>
!halo = tensor<96x64xf16>
!part = tensor<32x64xf16>
!operand = tensor<64x64xf16>
!sum = tensor<64x64xf32>

module attributes {tile.target = "sm_90a"} {
  func.func @kernel(%x: !half, %w: !half, %y: !tile.global<f32, align 16>)
      attributes {tile.config = #config} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4 = arith.constant 4 : i32
    %zero = arith.constant 0.0 : f32
    %zeros = tile.splat %zero : !sum
    %halo = tile.load #image of %x[%c0, %c0, %c0] : !half -> !halo
    %active = tile.apply %halo within #image[%c0, %c0] {
    ^bb0(%rows: !part, %part: i32):
      %new = math.tanh %rows : !part
      tile.yield %new : !part
    } : !halo
    %sum = scf.for %k = %c0 to %c4 step %c1 iter_args(%before = %zeros) -> !sum : i32 {
      %b = tile.load #filter of %w[%c0, %c0, %k] step 1 : !half -> !operand
      %a = tile.unfold #windows of %active[%c0, %k] : !halo -> !operand
      %after = tile.dot %a, %b, %before : !operand, !operand -> !sum
      scf.yield %after : !sum
    }
    tile.store %sum, #result of %y[%c0, %c0, %c0] : !sum -> !tile.global<f32, align 16>
    return
  }
}
