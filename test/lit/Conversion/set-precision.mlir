// RUN: conv-opt %s --convopt-set-precision=type=f16 | FileCheck %s
// RUN: conv-opt %s --convopt-set-precision=type=tf32 | FileCheck %s --check-prefix=TF32

// The cast goes before the view, and the sum reads the narrow copy too. The bias, the elementwise
// work and the result stay f32.
//      CHECK: %[[A:.*]] = convopt.matmul {{.*}} bias(%arg2 : tensor<8xf32>) : (tensor<4x8xf16>, tensor<8x8xf16>) -> tensor<4x8xf16>
// CHECK-NEXT: %[[WIDE:.*]] = arith.extf %[[A]]
// CHECK-NEXT: %[[B:.*]] = math.tanh %[[WIDE]] : tensor<4x8xf32>
// CHECK-NEXT: %[[NARROW:.*]] = arith.truncf %[[B]]
// CHECK-NEXT: tensor.cast %[[NARROW]] : tensor<4x8xf16> to tensor<?x8xf16>
//      CHECK: arith.extf %[[NARROW]]
//      CHECK: arith.addf {{.*}} : tensor<4x8xf32>
// TF32-COUNT-2: convopt.matmul {{.*}} {precision = "tf32"} : (tensor<{{.}}x8xf32>
func.func @main(%x: tensor<4x8xf32>, %w: tensor<8x8xf32>, %bias: tensor<8xf32>) -> tensor<4x8xf32> {
  %a = convopt.matmul %x, %w bias(%bias : tensor<8xf32>)
      : (tensor<4x8xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
  %b = math.tanh %a : tensor<4x8xf32>
  %view = tensor.cast %b : tensor<4x8xf32> to tensor<?x8xf32>
  %c = convopt.matmul %view, %w : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
  %y = arith.addf %b, %c : tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
