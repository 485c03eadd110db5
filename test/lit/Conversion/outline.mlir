// RUN: conv-opt %s --convopt-outline | conv-opt | FileCheck %s

// The same, from the plugin.
// RUN: mlir-opt --load-dialect-plugin=%plugin --load-pass-plugin=%plugin %s \
// RUN:   --pass-pipeline='builtin.module(convopt-outline)' | FileCheck %s

// The options name the function, and move its module to a file.
// RUN: conv-opt %s --convopt-outline="prefix=net_ output=%t.mlir" | FileCheck %s --check-prefix=HOST
// RUN: FileCheck %s --check-prefix=FILE < %t.mlir
// HOST: call @net_
// HOST-NOT: convopt.matmul
// FILE: func.func @net_
// FILE: convopt.matmul

// The product and its activation become one call on memrefs. The host keeps its remainder.
// CHECK-LABEL: func.func @main(
// CHECK-DAG: %[[IN:.*]] = bufferization.to_buffer %arg0
// CHECK-DAG: %[[OUT:.*]] = memref.alloc
// CHECK: call @main_convopt_0(%[[IN]], %[[OUT]])
// CHECK: %[[Y:.*]] = bufferization.to_tensor %[[OUT]]
// CHECK: arith.remf %[[Y]]
// CHECK: func.func private @main_convopt_0({{.*}}llvm.emit_c_interface
// CHECK: module attributes {convopt.outlined}
// CHECK: convopt.matmul
// CHECK: math.tanh
!t = tensor<8x8xf32>
func.func @main(%x: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %product = linalg.matmul ins(%x, %x : !t, !t) outs(%zeros : !t) -> !t
  %active = math.tanh %product : !t
  %y = arith.remf %active, %x : !t
  return %y : !t
}
