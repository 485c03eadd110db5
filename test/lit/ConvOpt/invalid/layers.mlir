// RUN: conv-opt %s --split-input-file --verify-diagnostics

// What the verifiers of reduce, softmax, pool and norm refuse.

func.func @reduce(%x: tensor<4x8xf16>) {
  // expected-error @+1 {{unknown kind "product"; use "sum", "mean", "max" or "min"}}
  %y = convopt.reduce %x {kind = "product", axes = [0]}
      : (tensor<4x8xf16>) -> tensor<8xf16>
  return
}

// -----

func.func @reduce(%x: tensor<4x8xf16>) {
  // expected-error @+1 {{there is no axis to reduce}}
  %y = convopt.reduce %x {kind = "sum", axes = []}
      : (tensor<4x8xf16>) -> tensor<4x8xf16>
  return
}

// -----

func.func @reduce(%x: tensor<4x8xf16>) {
  // expected-error @+1 {{axis 2 is not one of the input's; use one from -2 to 1}}
  %y = convopt.reduce %x {kind = "sum", axes = [2]}
      : (tensor<4x8xf16>) -> tensor<4xf16>
  return
}

// -----

func.func @reduce(%x: tensor<4x8xf16>) {
  // expected-error @+1 {{axis 1 is named twice}}
  %y = convopt.reduce %x {kind = "sum", axes = [1, -1]}
      : (tensor<4x8xf16>) -> tensor<4xf16>
  return
}

// -----

func.func @reduce(%x: tensor<4x8xf16>) {
  // expected-error @+1 {{the result has shape 8, but the operands and attributes give 4}}
  %y = convopt.reduce %x {kind = "sum", axes = [1]}
      : (tensor<4x8xf16>) -> tensor<8xf16>
  return
}

// -----

func.func @softmax(%x: tensor<4x8xf16>) {
  // expected-error @+1 {{convopt.softmax has no attribute 'dim'; it takes axis, log}}
  %y = convopt.softmax %x {dim = 1}
      : (tensor<4x8xf16>) -> tensor<4x8xf16>
  return
}

// -----

func.func @softmax(%x: tensor<4x8xf16>) {
  // expected-error @+1 {{axis -3 is not one of the input's}}
  %y = convopt.softmax %x {axis = -3}
      : (tensor<4x8xf16>) -> tensor<4x8xf16>
  return
}

// -----

func.func @pool(%x: tensor<4x8xf16>) {
  // expected-error @+1 {{the input has rank 2, but needs a batch, channels and one to three spatial axes}}
  %y = convopt.pool %x {kind = "max", kernel = [2]}
      : (tensor<4x8xf16>) -> tensor<4x4xf16>
  return
}

// -----

func.func @pool(%x: tensor<1x4x8x8xf16>) {
  // expected-error @+1 {{kernel has 1 entries, but this input needs 2}}
  %y = convopt.pool %x {kind = "max", kernel = [2]}
      : (tensor<1x4x8x8xf16>) -> tensor<1x4x7x7xf16>
  return
}

// -----

func.func @pool(%x: tensor<1x4x8xf16>) {
  // expected-error @+1 {{layout "nhw" must be an order of the letters "ncw"}}
  %y = convopt.pool %x {kind = "max", kernel = [2], layout = "nhw"}
      : (tensor<1x4x8xf16>) -> tensor<1x4x7xf16>
  return
}

// -----

func.func @pool(%x: tensor<1x4x8xf16>) {
  // expected-error @+1 {{a pad of 2 leaves a window of width 2 with no input; make it less than 2}}
  %y = convopt.pool %x {kind = "max", kernel = [2], pads = [0, 2]}
      : (tensor<1x4x8xf16>) -> tensor<1x4x9xf16>
  return
}

// -----

func.func @pool(%x: tensor<1x4x8xf16>) {
  // expected-error @+1 {{kernel width 9 exceeds the padded input width 8}}
  %y = convopt.pool %x {kind = "max", kernel = [9]}
      : (tensor<1x4x8xf16>) -> tensor<1x4x1xf16>
  return
}

// -----

func.func @pool(%x: tensor<1x4x8xf16>) {
  // expected-error @+1 {{a max pool takes no 'count_pads'}}
  %y = convopt.pool %x {kind = "max", kernel = [2], count_pads}
      : (tensor<1x4x8xf16>) -> tensor<1x4x7xf16>
  return
}

// -----

func.func @pool(%x: tensor<1x4x8xf16>) {
  // expected-error @+1 {{the result has shape 1x4x3, but the operands and attributes give 1x4x4}}
  %y = convopt.pool %x {kind = "max", kernel = [3], strides = [2], ceil_mode}
      : (tensor<1x4x8xf16>) -> tensor<1x4x3xf16>
  return
}

// -----

func.func @pool(%x: tensor<1x4x8xf16>) {
  // expected-error @+1 {{a pool with no kernel takes no 'strides'}}
  %y = convopt.pool %x {kind = "average", strides = [2]}
      : (tensor<1x4x8xf16>) -> tensor<1x4x4xf16>
  return
}

// -----

func.func @pool(%x: tensor<1x4x8xf16>) {
  // expected-error @+1 {{the result has rank 2, but must have the input's, 3}}
  %y = convopt.pool %x {kind = "average"}
      : (tensor<1x4x8xf16>) -> tensor<1x4xf16>
  return
}

// -----

func.func @pool(%x: tensor<1x4x8xf16>) {
  // expected-error @+1 {{an adaptive pool's spatial extent cannot be '?'}}
  %y = convopt.pool %x {kind = "average"}
      : (tensor<1x4x8xf16>) -> tensor<1x4x?xf16>
  return
}

// -----

func.func @pool(%x: tensor<1x4x?xf16>) {
  // expected-error @+1 {{an extent that is cut into bins cannot be '?'}}
  %y = convopt.pool %x {kind = "average"}
      : (tensor<1x4x?xf16>) -> tensor<1x4x2xf16>
  return
}

// -----

func.func @pool(%x: tensor<1x4x100000xf16>) {
  // expected-error @+1 {{100000 inputs times 30000 bins exceed the limit of 2^29}}
  %y = convopt.pool %x {kind = "average"}
      : (tensor<1x4x100000xf16>) -> tensor<1x4x30000xf16>
  return
}

// -----

func.func @norm(%x: tensor<1x4x8xf16>) {
  // expected-error @+1 {{a group norm needs 'groups'}}
  %y = convopt.norm %x {kind = "group"}
      : (tensor<1x4x8xf16>) -> tensor<1x4x8xf16>
  return
}

// -----

func.func @norm(%x: tensor<1x4x8xf16>) {
  // expected-error @+1 {{groups = 3 does not divide the 4 channels}}
  %y = convopt.norm %x {kind = "group", groups = 3}
      : (tensor<1x4x8xf16>) -> tensor<1x4x8xf16>
  return
}

// -----

func.func @norm(%x: tensor<1x?x8xf16>) {
  // expected-error @+1 {{a group norm's channel count cannot be '?'}}
  %y = convopt.norm %x {kind = "group", groups = 2}
      : (tensor<1x?x8xf16>) -> tensor<1x?x8xf16>
  return
}

// -----

func.func @norm(%x: tensor<1x4x8xf16>) {
  // expected-error @+1 {{kind "instance" takes no 'axes'}}
  %y = convopt.norm %x {kind = "instance", axes = [2]}
      : (tensor<1x4x8xf16>) -> tensor<1x4x8xf16>
  return
}

// -----

func.func @norm(%x: tensor<1x4x8xf16>) {
  // expected-error @+1 {{kind "layer" takes no 'groups'}}
  %y = convopt.norm %x {kind = "layer", groups = 2}
      : (tensor<1x4x8xf16>) -> tensor<1x4x8xf16>
  return
}

// -----

func.func @norm(%x: tensor<4x8xf16>) {
  // expected-error @+1 {{must be finite and not negative}}
  %y = convopt.norm %x {kind = "rms", epsilon = -1.0}
      : (tensor<4x8xf16>) -> tensor<4x8xf16>
  return
}

// -----

func.func @norm(%x: tensor<4x8xf16>) {
  // expected-error @+1 {{the scale has shape 4x8, but this input needs 8}}
  %y = convopt.norm %x scale(%x : tensor<4x8xf16>) {kind = "layer"}
      : (tensor<4x8xf16>) -> tensor<4x8xf16>
  return
}
