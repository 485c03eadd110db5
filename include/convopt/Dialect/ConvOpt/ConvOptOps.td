#ifndef CONVOPT_CONVOPT_OPS
#define CONVOPT_CONVOPT_OPS

include "convopt/Dialect/Tile/TileAttributes.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def ConvOpt_Dialect : Dialect {
  let name = "convopt";
  let cppNamespace = "::convopt";
  let summary = "What to compute";
  let description = [{
    Programs are written with the named ops, on builtin tensors of `f32`, `f16`
    or `bf16`. With 16-bit operands, the result and the bias may be `f32`. Sums
    are taken in f32 and rounded once. Every attribute is optional unless its op
    says otherwise.

    The compiler turns the named ops into `convopt.contract`, `bilinear`, `stencil`,
    `attend`, `attend_grad`, `map`, `aggregate` and `overlay`, which see their operands through views and so know nothing of
    layouts, strides or padding. Those are internal, and may change in any release.

    Left out on purpose: an initial value for results, since no result overlaps
    anything; and memrefs, since the compiler plans all memory itself.
  }];
  let dependentDialects = ["::convopt::tile::TileDialect", "::mlir::arith::ArithDialect",
                           "::mlir::cf::ControlFlowDialect", "::mlir::math::MathDialect",
                           "::mlir::tensor::TensorDialect"];
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
}

def ConvOpt_SizedOp : OpInterface<"SizedOp"> {
  let cppNamespace = "::convopt";
  let description = "An op whose result's extents follow from its operands'.";
  let methods = [
    InterfaceMethod<"The result's extents.",
                    "::llvm::SmallVector<::convopt::Size>", "inferSizes">,
    InterfaceMethod<"Adds what the op needs of its operands' run-time extents.",
                    "void", "constrainSizes", (ins "::convopt::Constraints &":$constraints),
                    "", "return;">,
  ];
}

def ConvOpt_TunableOp : OpInterface<"TunableOp"> {
  let cppNamespace = "::convopt";
  let description = "A named op whose kernels have a configuration.";
  let methods = [
    InterfaceMethod<"", "::std::optional<::convopt::Config>", "getConfig">,
    InterfaceMethod<"", "void", "setConfigAttr", (ins "::convopt::tile::ConfigAttr":$config)>,
    InterfaceMethod<"Spells out every attribute that has a default.", "void", "normalize">,
    InterfaceMethod<"The parts of the op, whose keys its configuration has.",
                    "::convopt::Owners", "getKeyOwners", (ins), "",
                    "return {::convopt::Owner::Tiling, ::convopt::Owner::Contraction};">,
  ];
}

def ConvOpt_ConvLike : OpInterface<"ConvLike", [ConvOpt_TunableOp]> {
  let cppNamespace = "::convopt";
  let description = "A convolution, or one of its gradients.";
  let methods = [
    InterfaceMethod<"", "::convopt::AxisOrder", "getInputOrder">,
    InterfaceMethod<"", "::convopt::AxisOrder", "getFilterOrder">,
    InterfaceMethod<"", "::convopt::AxisOrder", "getResultOrder">,
    InterfaceMethod<"Over the first operand.", "::llvm::SmallVector<::convopt::Window>", "getWindows">,
    InterfaceMethod<"", "int64_t", "getGroupCount", (ins), "return $_op.getGroupCount();">,
    InterfaceMethod<"", "bool", "getFiniteInputs", (ins), "return $_op.getFiniteInputs();">,
  ];
}

def ConvOpt_AttentionLike : OpInterface<"AttentionLike", [ConvOpt_TunableOp]> {
  let cppNamespace = "::convopt";
  let description = "Attention, or one of its gradients.";
  let methods = !listconcat(
      !foreach(operand, ["Query", "Key", "Value", "Mask", "KvLengths", "BlockTable", "CuSeqlensQ",
                         "CuSeqlensK"],
               InterfaceMethod<"", "::mlir::TypedValue<::mlir::RankedTensorType>", "get" # operand>),
      !foreach(word, ["Layout", "Causal"],
               InterfaceMethod<"", "::std::optional<::llvm::StringRef>", "get" # word>),
      !foreach(number, ["Scale", "Softcap"],
               InterfaceMethod<"", "::std::optional<double>", "get" # number>),
      [InterfaceMethod<"", "::mlir::ArrayAttr", "getWindowAttr">]);
  let extraSharedClassDeclaration = [{
    enum Axis : uint8_t { kBatch, kHead, kLength, kWidth };
    /// Puts a value for each axis of `layout` into that order. A missing batch gets 1.
    SmallVector<Size> reorder(SmallVector<Size> values) {
      if (values.size() == 3)
        values.insert(values.begin(), 1);
      if ($_op.getLayout() == "blhd")
        std::swap(values[kHead], values[kLength]);
      return values;
    }
  }];
}

def ConvOpt_ReducingOp : OpInterface<"ReducingOp"> {
  let cppNamespace = "::convopt";
  let description = "A named op that takes sums or maxima over its input, and has no configuration.";
  let methods = [InterfaceMethod<"", "::mlir::TypedValue<::mlir::RankedTensorType>", "getInput">];
}

class ConvOpt_Op<string mnemonic, list<Trait> traits = []>
    : Op<ConvOpt_Dialect, mnemonic, traits # [Pure]>;

class ConvOpt_NamedOp<string mnemonic, list<Trait> traits = []>
    : ConvOpt_Op<mnemonic, traits # [
        DeclareOpInterfaceMethods<ConvOpt_SizedOp, ["constrainSizes"]>]> {
  let results = (outs AnyRankedTensor:$result);
  let hasVerifier = 1;
}

def AnyFloatAttr : Attr<CPred<"::llvm::isa<::mlir::FloatAttr>($_self)">, "float attribute"> {
  let storageType = "::mlir::FloatAttr";
  let returnType = "double";
  let convertFromStorage = "$_self.getValueAsDouble()";
}

defvar windowAttributes = (ins OptionalAttr<StrAttr>:$layout,
                               OptionalAttr<StrAttr>:$result_layout,
                               OptionalAttr<I64ArrayAttr>:$strides,
                               OptionalAttr<I64ArrayAttr>:$pads,
                               OptionalAttr<I64ArrayAttr>:$dilations);

defvar tunableAttributes = (ins OptionalAttr<StrAttr>:$precision,
                                OptionalAttr<Tile_ConfigAttr>:$config);

//===----------------------------------------------------------------------===//
// Named ops
//===----------------------------------------------------------------------===//

class ConvOpt_ConvLikeOp<string mnemonic, dag operands, string operandFormat>
    : ConvOpt_NamedOp<mnemonic, [DeclareOpInterfaceMethods<ConvOpt_ConvLike>]> {
  let arguments = !con(operands, windowAttributes,
                       (ins OptionalAttr<StrAttr>:$filter_layout, OptionalAttr<I64Attr>:$groups,
                            UnitAttr:$finite_inputs),
                       tunableAttributes);
  let assemblyFormat = operandFormat # "`->` type($result)";
  let extraClassDeclaration = [{
    int64_t getGroupCount() { return getGroups().value_or(1); }
    void normalize();
    Owners getKeyOwners() { return {Owner::Tiling, Owner::Contraction, Owner::Arrangement}; }
  }];
}

class ConvOpt_FilteringOp<string mnemonic> : ConvOpt_ConvLikeOp<mnemonic,
    (ins AnyRankedTensor:$input, AnyRankedTensor:$filter, Optional<AnyRankedTensor>:$bias), [{
      $input `,` $filter (`bias` `(` $bias^ `:` type($bias) `)`)? attr-dict
      `:` `(` type($input) `,` type($filter) `)`
    }]>;

def ConvOpt_ConvOp : ConvOpt_FilteringOp<"conv"> {
  let summary = "Convolution over one to three spatial axes";
  let description = [{
    `y[n, o, p] = bias[o] + sum over i, r of x[n, i, u p + d r - pad] * w[o, i, r]`,
    with stride `u` and dilation `d`. Padding reads as zero.

    - `layout`: channels first (`ncw`, `nchw`, `ncdhw`; the default) or last
      (`nwc`, `nhwc`, `ndhwc`). `result_layout` defaults to it.
    - `filter_layout`: any order of `o`, `i` and the spatial letters; by default
      `oi...`. `i` counts the channels of one of the `groups`.
    - `pads`: every axis's start, then every axis's end. A negative pad crops.
    - `precision = "tf32"` lets f32 operands be rounded to the nearest TF32, for
      the tensor cores.
    - A NaN or infinity in the input reaches only the outputs whose window holds
      it. The unit attribute `finite_inputs` waives that.
    - `config` pins part or all of the configuration.

    The batch and the spatial extents may be `?`. A zero batch launches nothing.

    ```mlir
    %y = convopt.conv %x, %w bias(%b : tensor<64xf16>)
        {layout = "nhwc", filter_layout = "ohwi", strides = [2, 2], pads = [3, 3, 3, 3]}
        : (tensor<8x224x224x3xf16>, tensor<64x7x7x3xf16>) -> tensor<8x112x112x64xf16>
    ```
  }];
}

def ConvOpt_ConvTransposeOp : ConvOpt_FilteringOp<"conv_transpose"> {
  let summary = "Transposed convolution: the gradient of `conv` by its input";
  let description = [{
    `y[n, o, u p + d r - pad] += x[n, i, p] * w[i, o, r]`, on top of the bias.

    The attributes are `convopt.conv`'s. As in PyTorch, the filter is `io...` by
    default; `i` counts all input channels, and `o` one group's outputs. The
    result's type carries any output padding: for each axis, less than the
    stride or the dilation. A `?` there has none.

    ```mlir
    %y = convopt.conv_transpose %x, %w {strides = [2, 2], pads = [1, 1, 1, 1]}
        : (tensor<1x64x8x8xf16>, tensor<64x32x4x4xf16>) -> tensor<1x32x16x16xf16>
    ```
  }];
}

def ConvOpt_ConvFilterGradOp : ConvOpt_ConvLikeOp<"conv_filter_grad",
    (ins AnyRankedTensor:$input, AnyRankedTensor:$gradient),
    "$input `,` $gradient attr-dict `:` `(` type($input) `,` type($gradient) `)`"> {
  let summary = "The gradient of `conv` by its filter";
  let description = [{
    `dw[o, i, r] = sum over n, p of x[n, i, u p + d r - pad] * dy[n, o, p]`

    The attributes are those of the `convopt.conv` that gave `y`, so `dy` has its
    `result_layout`, and the result its `filter_layout`. The sum is taken in a
    fixed order. A zero batch gives zeros.

    ```mlir
    %dw = convopt.conv_filter_grad %x, %dy {pads = [1, 1, 1, 1]}
        : (tensor<8x64x14x14xf16>, tensor<8x32x14x14xf16>) -> tensor<32x64x3x3xf32>
    ```
  }];
}

def ConvOpt_MatmulOp : ConvOpt_NamedOp<"matmul", [ConvOpt_TunableOp]> {
  let summary = "Batched matrix product";
  let description = [{
    Multiplies `[..., M, K]` by `[..., K, N]`, and adds a `bias` of `[N]`. Batch
    axes are matched from the last, and those of extent one broadcast.
    `transpose_a` and `transpose_b` swap an operand's last two axes. `precision`
    and `config` are as for `convopt.conv`. Any extent may be `?`; a `?` never
    broadcasts.

    ```mlir
    %c = convopt.matmul %a, %b {transpose_b}
        : (tensor<8x197x768xf16>, tensor<3072x768xf16>) -> tensor<8x197x3072xf16>
    ```
  }];
  let arguments = !con(
      (ins AnyRankedTensor:$a, AnyRankedTensor:$b, Optional<AnyRankedTensor>:$bias,
           UnitAttr:$transpose_a, UnitAttr:$transpose_b),
      tunableAttributes);
  let assemblyFormat = [{
    $a `,` $b (`bias` `(` $bias^ `:` type($bias) `)`)? attr-dict
    `:` `(` type($a) `,` type($b) `)` `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// The positions of M and K in `a`, and of N and K in `b`.
    std::pair<unsigned, unsigned> getAAxes();
    std::pair<unsigned, unsigned> getBAxes();
    Owners getKeyOwners() { return {Owner::Tiling, Owner::Contraction, Owner::Matrices}; }
    void normalize();
  }];
}

include "convopt/Dialect/ConvOpt/AttentionOps.td"

include "convopt/Dialect/ConvOpt/LayerOps.td"

def ConvOpt_Im2winOp : ConvOpt_NamedOp<"im2win"> {
  let summary = "The window-order transform";
  let description = [{
    For each output row, stores the `R` input rows that it needs, column by
    column, once:

    ```
    channels first   win[n, c, p, w R + r] = x[n, c, u p + d r - pad, w - pad]
    channels last    win[n, p, w R + r, c] = x[n, u p + d r - pad, w - pad, c]
    ```

    `w` runs over the padded width. Each window is then one run of memory, and
    neighbouring windows overlap instead of repeating. With three spatial axes,
    `p` and `r` are pairs; with one, the op only pads.

    `kernel` is required. The other attributes are `convopt.conv`'s, except that
    `layout` may be any order of the axes. With `column = m` the result is
    `[N, P, W, m]`: a channels-last image whose channels are a column's `R C`
    values, and then zeros.

    ```mlir
    %win = convopt.im2win %x {kernel = [2, 2]} : (tensor<1x3x3x3xf32>) -> tensor<1x3x2x6xf32>
    ```
  }];
  let arguments = !con((ins AnyRankedTensor:$input, I64ArrayAttr:$kernel), windowAttributes,
                       (ins OptionalAttr<I64Attr>:$column));
  let assemblyFormat = "$input attr-dict `:` functional-type($input, $result)";
  let extraClassDeclaration = [{
    AxisOrder getInputOrder();
    AxisOrder getResultOrder();
    SmallVector<Window> getWindows();
  }];
}

def ConvOpt_ElementwiseOp : ConvOpt_Op<"elementwise", [
    DeclareOpInterfaceMethods<ConvOpt_SizedOp, ["constrainSizes"]>, IsolatedFromAbove, SingleBlock]> {
  let summary = "A chain of elementwise ops, in one region";
  let description = [{
    `result[i...] = region(inputs[maps(i...)]...)`

    The compiler makes this from `arith` and `math` ops on tensors and from
    `linalg.generic`. Each map picks some of the result's axes, or 0. An
    `arith.truncf` that is yielded rounds the result, and is left out where the
    op is fused with its user. Any other is a cast, which stays.
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, AffineMapArrayAttr:$maps);
  let results = (outs AnyRankedTensor:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`(` $inputs `)` `by` $maps $region attr-dict `:` functional-type($inputs, $result)";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    AffineMap getMap(unsigned input) { return cast<AffineMapAttr>(getMaps()[input]).getValue(); }
  }];
}

include "convopt/Dialect/ConvOpt/ViewOps.td"

include "convopt/Dialect/ConvOpt/MovementOps.td"

def ConvOpt_YieldOp : ConvOpt_Op<"yield", [Terminator, PredOpTrait<"it ends a convopt op's region",
    CPred<"$_op.getParentOp() && $_op.getParentOp()->getDialect() == $_op.getDialect()">>]> {
  let summary = "Gives a region's values";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

#endif // CONVOPT_CONVOPT_OPS
