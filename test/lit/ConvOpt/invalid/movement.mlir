// RUN: conv-opt %s --split-input-file --verify-diagnostics

// What the verifiers of concat, pad, resize and gather refuse.

func.func @main(%x: tensor<4x8xf32>, %i: tensor<4x1xf32>) {
  // expected-error @+1 {{may differ only along axis 0}}
  %y = convopt.concat %x, %i {axis = 0}
      : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %i: tensor<4x8xf16>) {
  // expected-error @+1 {{give them one rank and one element type}}
  %y = convopt.concat %x, %i {axis = 0}
      : (tensor<4x8xf32>, tensor<4x8xf16>) -> tensor<8x8xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{the axes are [2], but must be one or more distinct numbers from 0 to 1}}
  %y = convopt.concat %x {axis = 2}
      : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{but must be 4 numbers from -2^20 to 2^20}}
  %y = convopt.pad %x {pads = [1, 1]}
      : (tensor<4x8xf32>) -> tensor<6x8xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{axis 0 has 4 elements, but reflect pads of 4 and 0 need at least 5}}
  %y = convopt.pad %x {pads = [4, 0, 0, 0], mode = "reflect"}
      : (tensor<4x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{but must be a number of type f32}}
  %y = convopt.pad %x {pads = [1, 0, 0, 0], value = 1}
      : (tensor<4x8xf32>) -> tensor<5x8xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{unknown mode "cubic"; use one of nearest, linear}}
  %y = convopt.resize %x {axes = [1], mode = "cubic"}
      : (tensor<4x8xf32>) -> tensor<4x9xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{must have a fraction like [3, 2] for each of the 1 axes}}
  %y = convopt.resize %x {axes = [1], scales = [2.0]}
      : (tensor<4x8xf32>) -> tensor<4x16xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{1 of the resized axes are '?', but to(...) gives 0 extents}}
  %y = convopt.resize %x {axes = [1]}
      : (tensor<4x8xf32>) -> tensor<4x?xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %i: tensor<3xi32>) {
  // expected-error @+1 {{but must be i32 or i64, of rank 2}}
  %y = convopt.gather %x[%i] {axes = [0]}
      : (tensor<4x8xf32>, tensor<3xi32>) -> tensor<3x8xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %i: tensor<3x2xi32>) {
  // expected-error @+1 {{extents 8 and 2 of axis 1 must be equal, or one of them 1}}
  %y = convopt.gather %x[%i] {axes = [0]}
      : (tensor<4x8xf32>, tensor<3x2xi32>) -> tensor<3x8xf32>
  return
}
