// A loop that cannot run on its schedule stays as it is, and a remark says why.

// RUN: conv-opt %s --convopt-double-buffer --remarks-filter=convopt --verify-diagnostics \
// RUN:   | FileCheck %s

// The operands and the accumulator of mma.sync, for one warp.
#a = #tile.layout<registers = [[0, 1], [8, 0], [0, 8]],
                  lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
#b = #tile.layout<registers = [[0, 1], [0, 8]],
                  lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
#c = #tile.layout<registers = [[0, 1], [8, 0]],
                  lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
#runs = #tile.layout<registers = [[0, 1], [0, 2], [0, 4]],
                     lanes = [[0, 8], [0, 16], [1, 0], [2, 0], [4, 0]], warps = []>
#view = #tile.view<[], [m = 16], [k = 1024] -> m * 1024 + k>
#config = #tile.config<atom = mma, warps_m = 1, warps_n = 1, stages = 2>
!pointer = !tile.global<f16, align 16>
!buffer = !tile.shared<1x16x32xf16, cols>
!a = tensor<16x16xf16, #a>
!b = tensor<8x16xf16, #b>
!sum = tensor<16x8xf32, #c>

// CHECK-LABEL: func @carried_address
// CHECK: tile.alloc : !tile.shared<1x16x32xf16
// CHECK-NEXT: tile.ring
// CHECK-NEXT: scf.for
func.func @carried_address(%x: !pointer, %steps: i32, %b: !b, %zeros: !sum)
    attributes {tile.config = #config} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %buffer = tile.alloc : !buffer
  %ring = tile.ring %buffer : !buffer
  // expected-remark @+1 {{not pipelined: an address depends on what an earlier step}}
  scf.for %k = %c0 to %steps step %c1 iter_args(%before = %zeros, %at = %c0) -> (!sum, i32) : i32 {
    %empty = tile.acquire %ring
    tile.copy #view of %x[%c0, %c0, %at] step 1 by #runs into %buffer[%empty] : !pointer -> !buffer
    tile.commit %ring
    %full = tile.await %ring
    %a = tile.read %buffer[%full] at [0, 0] : !buffer -> !a
    tile.release %ring
    %after = tile.dot %a, %b, %before : !a, !b -> !sum
    scf.yield %after, %k : !sum, i32
  }
  return
}

// CHECK-LABEL: func @wide_step
// CHECK: tile.alloc : !tile.shared<1x16x32xf16
// CHECK-NEXT: tile.ring
// CHECK-NEXT: scf.for
func.func @wide_step(%x: !pointer, %steps: index, %k: i32, %b: !b, %zeros: !sum)
    attributes {tile.config = #config} {
  %c0 = arith.constant 0 : i32
  %first = arith.constant 0 : index
  %buffer = tile.alloc : !buffer
  %ring = tile.ring %buffer : !buffer
  // expected-remark @+1 {{not pipelined: its step is not an i32}}
  scf.for %i = %first to %steps step %steps iter_args(%before = %zeros) -> !sum {
    %empty = tile.acquire %ring
    tile.copy #view of %x[%c0, %c0, %k] step 1 by #runs into %buffer[%empty] : !pointer -> !buffer
    tile.commit %ring
    %full = tile.await %ring
    %a = tile.read %buffer[%full] at [0, 0] : !buffer -> !a
    tile.release %ring
    %after = tile.dot %a, %b, %before : !a, !b -> !sum
    scf.yield %after : !sum
  }
  return
}

// CHECK-LABEL: func @two_groups
// CHECK: tile.alloc : !tile.shared<1x16x32xf16
// CHECK-NEXT: tile.ring
// CHECK-NEXT: scf.for
func.func @two_groups(%x: !pointer, %steps: i32, %b: !b, %zeros: !sum)
    attributes {tile.config = #config} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %buffer = tile.alloc : !buffer
  %ring = tile.ring %buffer : !buffer
  // expected-remark @+1 {{not pipelined: its ring is not acquired, committed, awaited and released once}}
  scf.for %k = %c0 to %steps step %c1 iter_args(%before = %zeros) -> !sum : i32 {
    %empty = tile.acquire %ring
    tile.copy #view of %x[%c0, %c0, %k] step 1 by #runs into %buffer[%empty] : !pointer -> !buffer
    tile.commit %ring
    tile.commit %ring
    %full = tile.await %ring
    %a = tile.read %buffer[%full] at [0, 0] : !buffer -> !a
    tile.release %ring
    %after = tile.dot %a, %b, %before : !a, !b -> !sum
    scf.yield %after : !sum
  }
  return
}

func.func @two_awaits(%x: !pointer, %steps: i32)
    attributes {tile.config = #config} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %buffer = tile.alloc : !buffer
  %ring = tile.ring %buffer : !buffer
  // expected-remark @+1 {{not pipelined: it waits for shared memory more than once}}
  scf.for %k = %c0 to %steps step %c1 : i32 {
    %full = tile.await %ring
    %next = tile.await %ring
  }
  return
}

func.func @long_ring(%x: !pointer, %steps: i32)
    attributes {tile.config = #config} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %buffer = tile.alloc : !tile.shared<2x16x32xf16, cols>
  %ring = tile.ring %buffer : !tile.shared<2x16x32xf16, cols>
  // expected-remark @+1 {{not pipelined: its ring has mbarriers or several slots already}}
  scf.for %k = %c0 to %steps step %c1 : i32 {
    %full = tile.await %ring
  }
  return
}

func.func @unfilled(%x: !pointer, %steps: i32)
    attributes {tile.config = #config} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %buffer = tile.alloc : !buffer
  %ring = tile.ring %buffer : !buffer
  // expected-remark @+1 {{not pipelined: a buffer is not filled once in each step}}
  scf.for %k = %c0 to %steps step %c1 : i32 {
    %empty = tile.acquire %ring
    tile.commit %ring
    %full = tile.await %ring
    tile.release %ring
  }
  return
}

func.func @no_dot(%x: !pointer, %steps: i32)
    attributes {tile.config = #config} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %buffer = tile.alloc : !buffer
  %ring = tile.ring %buffer : !buffer
  // expected-remark @+1 {{not pipelined: a buffer has a reader other than this loop's dots}}
  scf.for %k = %c0 to %steps step %c1 : i32 {
    %empty = tile.acquire %ring
    tile.copy #view of %x[%c0, %c0, %k] step 1 by #runs into %buffer[%empty] : !pointer -> !buffer
    tile.commit %ring
    %full = tile.await %ring
    %a = tile.read %buffer[%full] at [0, 0] : !buffer -> !a
    tile.release %ring
  }
  return
}
