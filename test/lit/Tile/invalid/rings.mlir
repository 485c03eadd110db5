// RUN: conv-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{needs at least one buffer}}
%ring = "tile.ring"() : () -> !tile.ring

// -----

!buffer = !tile.shared<2x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @passed(%buffer: !buffer) {
  // expected-error @+1 {{needs buffers that come straight from a tile.alloc}}
  %ring = tile.ring %buffer : !buffer
  return
}

// -----

!buffer = !tile.shared<2x64x64xf16, cols, swizzle [3, 7, 4]>
%buffer = tile.alloc : !buffer
// expected-error @+1 {{that are in a ring only once}}
%ring = tile.ring %buffer, %buffer : !buffer, !buffer

// -----

!buffer = !tile.shared<2x64x64xf16, cols, swizzle [3, 7, 4]>
!longer = !tile.shared<3x64x64xf16, cols>
%a = tile.alloc : !buffer
%b = tile.alloc : !longer
// expected-error @+1 {{needs the same slots in each buffer, but has 2 and 3}}
%ring = tile.ring %a, %b : !buffer, !longer

// -----

!buffer = !tile.shared<2x64x64xf16, cols, swizzle [3, 7, 4]>
%buffer = tile.alloc : !buffer
// expected-error @+1 {{has mbarriers, and so takes tile.tma_load, but no tile.copy and no tile.drain}}
%ring = tile.ring %buffer mbarriers : !buffer
tile.drain %ring

// -----

#view = #tile.view<[], [m = 64], [k = 64] -> m * 64 + k>
!buffer = !tile.shared<2x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @tma(%x: !tile.global<f16, align 16>, %i: i32) {
  %buffer = tile.alloc : !buffer
  // expected-error @+1 {{needs mbarriers to be filled by TMA}}
  %ring = tile.ring %buffer : !buffer
  tile.tma_load #view of %x[%i, %i, %i] into %buffer[%i] on %ring : !tile.global<f16, align 16> -> !buffer
  return
}

// -----

!buffer = !tile.shared<2x64x64xf16, cols, swizzle [3, 7, 4]>
func.func @skipped(%count: i32) {
  %buffer = tile.alloc : !buffer
  // expected-error @+1 {{needs mbarriers for fillings to be skipped}}
  %ring = tile.ring %buffer : !buffer
  tile.skip %ring by %count
  return
}
