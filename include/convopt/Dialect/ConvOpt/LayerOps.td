// The named ops that reduce: the layers between a network's products. A part of ConvOptOps.td.

class ConvOpt_LayerOp<string mnemonic, list<Trait> traits = []>
    : ConvOpt_NamedOp<mnemonic, traits # [ConvOpt_ReducingOp]> {
  let assemblyFormat = "$input attr-dict `:` functional-type($input, $result)";
  let skipDefaultBuilders = 1;
}

def ConvOpt_ReduceOp : ConvOpt_LayerOp<"reduce"> {
  let summary = "The sum, mean, maximum or minimum over some axes";
  let description = [{
    `kind` is `"sum"`, `"mean"`, `"max"` or `"min"`. It and `axes` are required, and a negative
    axis counts from the end. The result drops those axes, or keeps them all with an extent
    of 1: its rank says which. It may have any float type.

    A NaN among the terms gives NaN. Over no terms, the four give 0, NaN, `-inf` and `inf`.
    Any extent may be `?`.

    ```mlir
    %y = convopt.reduce %x {kind = "mean", axes = [2, 3]}
        : (tensor<8x512x7x7xf16>) -> tensor<8x512xf16>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, StrAttr:$kind, I64ArrayAttr:$axes);
  let builders = [OpBuilder<(ins "::mlir::Type":$result, "::mlir::Value":$input,
                                 "::llvm::StringRef":$kind, "::llvm::ArrayRef<int64_t>":$axes)>];
  let extraClassDeclaration = [{
    /// From the front, and rising.
    SmallVector<unsigned> getReducedAxes();
    bool keepsAxes() { return getType().getRank() == getInput().getType().getRank(); }
  }];
}

def ConvOpt_PoolOp : ConvOpt_LayerOp<"pool"> {
  let summary = "Pooling over one to three spatial axes";
  let description = [{
    `y[n, c, p] = kind over r of x[n, c, u p + d r - pad]`, where `kind` is `"max"`, `"average"`,
    `"min"` or `"sum"`, and `kernel` gives the extents of `r`.

    - `strides`, `dilations` and `pads` are as for `convopt.conv`, so a stride is 1 by default.
      A pad is not negative, and is less than the dilated kernel.
    - `layout` is any order of `nchw`, or of `ncw` or `ncdhw`, and is the result's too.
    - Padding is no term. With the unit attribute `count_pads`, it counts in an average's divisor.
    - With the unit attribute `ceil_mode`, a last window may reach past the padding, provided
      that it starts before the input ends. What lies past the padding never counts.
    - With no `kernel` the pool is adaptive. Along an axis of `H` inputs and `P` results, `p` takes
      the inputs from `floor(p H / P)` up to `ceil((p + 1) H / P)`. A global pool has `P = 1`.

    A NaN in a window gives NaN. The result may have any float type. Any extent may be `?`,
    except an adaptive pool's `P`, and its `H` where `P` is more than 1.

    ```mlir
    %y = convopt.pool %x {kind = "max", kernel = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]}
        : (tensor<8x64x112x112xf16>) -> tensor<8x64x56x56xf16>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, StrAttr:$kind, OptionalAttr<I64ArrayAttr>:$kernel,
                       OptionalAttr<StrAttr>:$layout, OptionalAttr<I64ArrayAttr>:$strides,
                       OptionalAttr<I64ArrayAttr>:$pads, OptionalAttr<I64ArrayAttr>:$dilations,
                       UnitAttr:$ceil_mode, UnitAttr:$count_pads);
  let builders = [OpBuilder<(ins "::mlir::Type":$result, "::mlir::Value":$input,
                                 "::llvm::StringRef":$kind)>];
  let extraClassDeclaration = [{
    AxisOrder getOrder();
    /// With their pads as written. An adaptive pool has none.
    SmallVector<Window> getWindows();
  }];
}

def ConvOpt_SoftmaxOp : ConvOpt_LayerOp<"softmax"> {
  let summary = "Softmax along one axis";
  let description = [{
    `y = exp(x - m) / sum of exp(x - m)`, where `m` is the maximum along `axis`, by default the
    last. With the unit attribute `log`, the result is the logarithm of that.

    As in PyTorch, a row that holds NaN or `inf`, or nothing but `-inf`, gives NaN throughout.
    The result may have any float type, and any extent may be `?`.

    ```mlir
    %y = convopt.softmax %x {axis = 1} : (tensor<8x1000xf16>) -> tensor<8x1000xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, OptionalAttr<I64Attr>:$axis, UnitAttr:$log);
  let builders = [OpBuilder<(ins "::mlir::Type":$result, "::mlir::Value":$input, "int64_t":$axis,
                                 "bool":$log)>];
  let extraClassDeclaration = [{
    /// From the front.
    unsigned getReducedAxis();
  }];
}

def ConvOpt_NormOp : ConvOpt_LayerOp<"norm", [AttrSizedOperandSegments]> {
  let summary = "Layer, RMS, group or instance normalisation";
  let description = [{
    `y = (x - mean) / sqrt(variance + epsilon) * scale + bias`

    | `kind` | The mean and the variance are over | `scale` and `bias` have |
    | --- | --- | --- |
    | `"layer"` | `axes`, by default `[-1]` | The extents of those axes, in the input's order |
    | `"rms"` | The same, with the mean taken as 0 | The same |
    | `"group"` | The spatial axes, and the channels of one of the `groups` | A value for each channel |
    | `"instance"` | The spatial axes | The same |

    The last two take a `layout` as `convopt.pool` does, and may have no spatial axis.
    `epsilon` is 1e-5 by default. The variance is the mean of the squared distances from the mean, and is
    computed so, which keeps it accurate where the mean is large. Each operand, and the result, may have any
    float type. Any extent may be `?`, except the channels of a group norm.

    A batch norm in inference needs no op: it is elementwise work.

    ```mlir
    %y = convopt.norm %x scale(%s : tensor<320xf16>) bias(%b : tensor<320xf16>) {kind = "group", groups = 32}
        : (tensor<2x320x64x64xf16>) -> tensor<2x320x64x64xf16>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, Optional<AnyRankedTensor>:$scale,
                       Optional<AnyRankedTensor>:$bias, StrAttr:$kind,
                       OptionalAttr<I64ArrayAttr>:$axes, OptionalAttr<I64Attr>:$groups,
                       OptionalAttr<StrAttr>:$layout, OptionalAttr<AnyFloatAttr>:$epsilon);
  let assemblyFormat = [{
    $input oilist(`scale` `(` $scale `:` type($scale) `)` | `bias` `(` $bias `:` type($bias) `)`)
    attr-dict `:` functional-type($input, $result)
  }];
  let builders = [OpBuilder<(ins "::mlir::Type":$result, "::mlir::Value":$input,
                                 "::mlir::Value":$scale, "::mlir::Value":$bias,
                                 "::llvm::StringRef":$kind, "double":$epsilon)>];
  let extraClassDeclaration = [{
    /// Whether it is a group or an instance norm, and so has a layout.
    bool isOverImages() { return getKind() == "group" || getKind() == "instance"; }
    AxisOrder getOrder();
    /// The axes that are reduced whole, and those of `scale` and `bias`: from the front, and rising.
    SmallVector<unsigned> getReducedAxes();
    SmallVector<unsigned> getAffineAxes();
  }];
}
