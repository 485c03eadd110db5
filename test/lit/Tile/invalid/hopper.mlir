// RUN: conv-opt %s --split-input-file --verify-diagnostics

// What the verifiers of wgmma, mbarrier rings and TMA refuse.

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [2, 7, 4]>
func.func @wgmma_swizzle(%a: !buffer, %c: tensor<64x64xf32, #layout>, %i: i32) {
  // expected-error @+1 {{needs buffers with the hardware's swizzle, and along the reduction unless they hold 16 bits}}
  %d = tile.async_dot %a[%i], %a[%i], %c : !buffer, !buffer -> tensor<64x64xf32, #layout>
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
!buffer = !tile.shared<1x64x64xf32, rows, swizzle [3, 7, 4]>
func.func @wgmma_transposed_f32(%a: !buffer, %c: tensor<64x64xf32, #layout>, %i: i32) {
  // expected-error @+1 {{needs buffers with the hardware's swizzle, and along the reduction unless they hold 16 bits}}
  %d = tile.async_dot %a[%i], %a[%i], %c : !buffer, !buffer -> tensor<64x64xf32, #layout>
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
!buffer = !tile.shared<1x32x64xf16, cols, swizzle [3, 7, 4]>
func.func @wgmma_shapes(%a: !buffer, %c: tensor<64x64xf32, #layout>, %i: i32) {
  // expected-error @+1 {{needs shapes MxK, NxK and MxN, with layouts}}
  %d = tile.async_dot %a[%i], %a[%i], %c : !buffer, !buffer -> tensor<64x64xf32, #layout>
  return
}

// -----

!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @wgmma_without_layout(%a: !buffer, %c: tensor<64x64xf32>, %i: i32) {
  // expected-error @+1 {{needs shapes MxK, NxK and MxN, with layouts}}
  %d = tile.async_dot %a[%i], %a[%i], %c : !buffer, !buffer -> tensor<64x64xf32>
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_element(%x: !tile.global<bf16, align 16>, %ring: !tile.ring, %buffer: !buffer,
    %i: i32) {
  // expected-error @+1 {{needs the tensor's element type, and has no condition, and no end along its contiguous dimension}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<bf16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_condition(%x: !tile.global<f16, align 16>, %ring: !tile.ring, %buffer: !buffer,
    %i: i32, %c: i1) {
  // expected-error @+1 {{needs the tensor's element type, and has no condition, and no end along its contiguous dimension}}
  tile.tma_load #view of %x[%i, %i, %i] if %c into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_alignment(%x: !tile.global<f16, align 8>, %ring: !tile.ring, %buffer: !buffer,
    %i: i32) {
  // expected-error @+1 {{cannot use TMA on this view: it is aligned to 8 bytes, not 16}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 8> -> !buffer
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
!buffer = !tile.shared<1x4x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_few_lines(%x: !tile.global<f16, align 16>, %ring: !tile.ring, %buffer: !buffer,
    %i: i32) {
  // expected-error @+1 {{a fetch would have 4 lines, which is no multiple of 8}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
!buffer = !tile.shared<1x512x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_many_lines(%x: !tile.global<f16, align 16>, %ring: !tile.ring, %buffer: !buffer,
    %i: i32) {
  // expected-error @+1 {{a box has at most 256 lines, not 512}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[], [], [k = 64] -> k>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_broadcast(%x: !tile.global<f16, align 16>, %ring: !tile.ring, %buffer: !buffer,
    %i: i32) {
  // expected-error @+1 {{it is broadcast along a tile}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[], [p = 8, q = 24], [k = 64] -> p * 2048 + q * 64 + k>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_no_box(%x: !tile.global<f16, align 16>, %ring: !tile.ring, %buffer: !buffer,
    %i: i32) {
  // expected-error @+1 {{a tile of 64 along its axis q, of 24, is no box}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 8 + k>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_overlap(%x: !tile.global<f16, align 16>, %ring: !tile.ring, %buffer: !buffer,
    %i: i32) {
  // expected-error @+1 {{its rows overlap}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k, k in 60>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_padded(%x: !tile.global<f16, align 16>, %ring: !tile.ring, %buffer: !buffer,
    %i: i32) {
  // expected-error @+1 {{it is padded}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 128 + k * 2>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_not_contiguous(%x: !tile.global<f16, align 16>, %ring: !tile.ring,
    %buffer: !buffer, %i: i32) {
  // expected-error @+1 {{no axis of a tile is contiguous}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[a = 2, b = 2, c = 2, d = 2], [m = 64], [k = 64]
                   -> a * 512000 + b * 128000 + c * 32000 + d * 8000 + m * 64 + k>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_rank(%x: !tile.global<f16, align 16>, %ring: !tile.ring, %buffer: !buffer, %i: i32) {
  // expected-error @+1 {{it has 6 axes, and a tensor map at most 5}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k + 4>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_offset(%x: !tile.global<f16, align 16>, %ring: !tile.ring, %buffer: !buffer,
    %i: i32) {
  // expected-error @+1 {{it does not start at a multiple of 16 bytes}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 68 + k>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_stride(%x: !tile.global<f16, align 16>, %ring: !tile.ring, %buffer: !buffer,
    %i: i32) {
  // expected-error @+1 {{a stride of 136 bytes is not a positive multiple of 16}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[g = 1], [n = 4, q = 16], [s = 3, c = 64]
                   -> n * 16384 + q * 64 + s * 64 + c - 64, q + s - 1 in 16>
!buffer = !tile.shared<1x64x64xf16, rows, swizzle [3, 7, 4]>
func.func @tma_im2col_transposed(%x: !tile.global<f16, align 16>, %ring: !tile.ring,
    %buffer: !buffer, %i: i32) {
  // expected-error @+1 {{its channels are not adjacent}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[g = 1], [n = 4, q = 16], [s = 3, c = 32]
                   -> n * 16384 + q * 32 + s * 32 + c - 32, q + s - 1 in 16>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_im2col_straddles(%x: !tile.global<f16, align 16>, %ring: !tile.ring,
    %buffer: !buffer, %i: i32) {
  // expected-error @+1 {{a step of 64 would straddle its taps of 32 channels}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[g = 1], [n = 4, q = 16], [s = 3, c = 64]
                   -> n * 16384 + q * 64 + s * 64 + c - 64, q + s - 1 in 16>
!buffer = !tile.shared<1x2048x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_im2col_pixels(%x: !tile.global<f16, align 16>, %ring: !tile.ring,
    %buffer: !buffer, %i: i32) {
  // expected-error @+1 {{a fetch has at most 1024 pixels}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[g = 1], [n = 4, q = 16], [s = 3, c = 64]
                   -> n * 16384 + q * 128 + s * 64 + c - 64, q * 2 + s - 1 in s0>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_im2col_dynamic_stride(%x: !tile.global<f16, align 16>, %ring: !tile.ring,
    %buffer: !buffer, %i: i32) {
  // expected-error @+1 {{it is strided along an axis whose size is only known at run time}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[g = 1], [n = 4, q = 16], [s = 3, c = 64]
                   -> n * 16384 + q * 576 + s * 64 + c - 64, q * 9 + s - 1 in 144>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_im2col_stride(%x: !tile.global<f16, align 16>, %ring: !tile.ring,
    %buffer: !buffer, %i: i32) {
  // expected-error @+1 {{its stride exceeds 8, or its padding or window 16 bits}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_store_a_part(%a: tensor<32x64xf16, #layout>, %buffer: !buffer,
    %y: !tile.global<f16, align 16>, %i: i32) {
  // expected-error @+1 {{needs a tile with a layout, that fills the buffer}}
  tile.tma_store %a through %buffer, #view of %y[%i, %i, %i]
      : tensor<32x64xf16, #layout>, !buffer -> !tile.global<f16, align 16>
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
!buffer = !tile.shared<1x64x128xf16, cols, swizzle [3, 7, 4]>
func.func @tma_store_two_panels(%a: tensor<64x128xf16, #layout>, %buffer: !buffer,
    %y: !tile.global<f16, align 16>, %i: i32) {
  // expected-error @+1 {{needs 16-bit elements, in a multiple of 64 rows that are one panel wide}}
  tile.tma_store %a through %buffer, #view of %y[%i, %i, %i]
      : tensor<64x128xf16, #layout>, !buffer -> !tile.global<f16, align 16>
  return
}

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma_store_alignment(%a: tensor<64x64xf16, #layout>, %buffer: !buffer,
    %y: !tile.global<f16, align 4>, %i: i32) {
  // expected-error @+1 {{cannot use TMA on this view: it is aligned to 4 bytes}}
  tile.tma_store %a through %buffer, #view of %y[%i, %i, %i]
      : tensor<64x64xf16, #layout>, !buffer -> !tile.global<f16, align 4>
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
!sum = tensor<64x64xf32, #layout>
!other = !tile.shared<1x64x64xbf16, cols, swizzle [3, 7, 4]>
func.func @wgmma_mixed_types(%a: !buffer, %b: !other, %c: !sum, %i: i32) {
  // expected-error @+1 {{needs operands of one element type and an f32 sum, but has 'f16', 'bf16' and 'f32'}}
  %d = tile.async_dot %a[%i], %b[%i], %c : !buffer, !other -> !sum
  %e = tile.dot_wait %d pending 0 : !sum
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
!sum = tensor<64x64xf32, #layout>
func.func @wgmma_never_awaited(%a: !buffer, %c: !sum, %i: i32) {
  // expected-error @+1 {{needs one use, in its own block: a tile.dot_wait}}
  %d = tile.async_dot %a[%i], %a[%i], %c : !buffer, !buffer -> !sum
  return
}

// -----

#layout = #tile.layout<registers = [[0, 1]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
!buffer = !tile.shared<1x64x64xf16, cols, swizzle [3, 7, 4]>
!sum = tensor<64x64xf32, #layout>
func.func @wgmma_read_in_flight(%a: !buffer, %c: !sum, %i: i32) {
  // expected-error @+1 {{needs one use, in its own block: a tile.dot_wait}}
  %d = tile.async_dot %a[%i], %a[%i], %c : !buffer, !buffer -> !sum
  %e = arith.addf %d, %c : !sum
  return
}

// -----

func.func @after_specialization() {
  // expected-error @+1 {{must be the last op before the kernel's return}}
  tile.warp_specialize { tile.role "all" warpgroups 0 to 1 { tile.turn } }
  tile.barrier
  return
}

// -----

func.func @outside_roles() attributes {tile.config = #tile.config<warps_m = 4, warps_n = 1, producer = 1>} {
  tile.warp_specialize {
    // expected-error @+1 {{must be within a tile.role}}
    tile.barrier
  }
  return
}

// -----

// Three warpgroups start with 168 registers for each thread, and can only pass those around.
func.func @too_many_registers() {
  // expected-error @+1 {{take 65536 registers, but its 384 threads start with 168 each, or 64512}}
  tile.warp_specialize {
    tile.role "producer" warpgroups 2 to 3 registers 88 { tile.turn }
    tile.role "ping" warpgroups 0 to 1 registers 256 { tile.turn }
    tile.role "pong" warpgroups 1 to 2 { tile.turn }
  }
  return
}

// -----

func.func @idle_warpgroup() attributes {tile.config = #tile.config<warps_m = 4, warps_n = 1, producer = 1>} {
  // expected-error @+1 {{warpgroup 0 has 0}}
  tile.warp_specialize {
    tile.role "r" warpgroups 1 to 2 { tile.turn }
  }
  return
}

// -----

func.func @shared_warpgroup() attributes {tile.config = #tile.config<warps_m = 4, warps_n = 1, producer = 1>} {
  // expected-error @+1 {{warpgroup 1 has 2}}
  tile.warp_specialize {
    tile.role "r" warpgroups 0 to 2 { tile.turn }
    tile.role "r" warpgroups 1 to 2 { tile.turn }
  }
  return
}

// -----

func.func @empty_role() attributes {tile.config = #tile.config<warps_m = 4, warps_n = 1, producer = 1>} {
  tile.warp_specialize {
    // expected-error @+1 {{needs at least one warpgroup}}
    tile.role "r" warpgroups 1 to 1 { tile.turn }
  }
  return
}

// -----

func.func @no_barriers_left() attributes {tile.config = #tile.config<warps_m = 4, warps_n = 1, producer = 1>} {
  tile.warp_specialize {
    // expected-error @+1 {{must be elected, or lie within the first 4 warpgroups}}
    tile.role "r" warpgroups 4 to 5 { tile.turn }
  }
  return
}

// -----

func.func @odd_registers() attributes {tile.config = #tile.config<warps_m = 4, warps_n = 1, producer = 1>} {
  tile.warp_specialize {
    // expected-error @+1 {{needs a multiple of 8 registers, but has 100}}
    tile.role "r" warpgroups 0 to 2 registers 100 { tile.turn }
  }
  return
}

// -----

#view = #tile.view<[], [p = 100], [c = 64] -> p * 64 + c, p in 100>
!buffer = !tile.shared<1x64x64xf16, cols, pitch 72>
func.func @short_halo(%x: !tile.global<f16, align 16>, %ring: !tile.ring, %buffer: !buffer, %i: i32) {
  // expected-error @+1 {{needs room for all rows of a halo}}
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring
      : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

func.func @one_thread_apart() attributes {tile.config = #tile.config<warps_m = 4, warps_n = 1, producer = 1>} {
  tile.warp_specialize {
    // expected-error @+1 {{is one elected thread, which cannot work apart}}
    tile.role "r" warpgroups 0 to 2 elected apart { tile.turn }
  }
  return
}
