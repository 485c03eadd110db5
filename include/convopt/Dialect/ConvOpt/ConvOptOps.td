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

// With OpAsmOpInterface its result prints as a number, which the keys of stored tuning caches have.
def ConvOpt_AttentionOp : ConvOpt_NamedOp<"attention", [ConvOpt_AttentionLike, OpAsmOpInterface,
                                                        AttrSizedOperandSegments]> {
  let summary = "Fused attention";
  let description = [{
    `softmax(scores) V`, where the scores are `Q K^T`, then in this order:
    times `scale` (by default `1 / sqrt(D)`); `softcap * tanh(s / softcap)`; plus
    a float mask; and hidden keys taken out. The score matrix is never stored.

    - `layout`: `bhld` (the default) or `blhd`, for all of Q, K, V and the
      result. Query head `h` reads key head `h / (Hq / Hkv)`. Q and K are up to
      576 wide, and V up to 512.
    - Row `i`'s diagonal is key `i`; with `causal = "bottom_right"` it is
      `i + Lk - Lq`. `causal`, that or `"top_left"`, hides the keys after it.
      `window = [left, right]` keeps those within that distance of it.
    - `mask` is `[B or 1, Hq or 1, Lq or 1, Lk]`. An `i1` keeps where true.
    - `kv_lengths` holds an `i32` for each batch entry that replaces `Lk`, and is
      clamped to `[0, Lk]`. What lies beyond it in K and V is never read.
    - `sinks` is `[Hq]` in `f32`: one more score in each row's softmax, which has no value.
    - `block_table` is `[B, pages]` in `i32`, and needs `kv_lengths`. K and V are then pools,
      whose batch counts pages, and whose length is a page's: a power of two. Key `j` lies
      in page `block_table[b, j / length]`. A page that the pool lacks holds zeros.
    - `cu_seqlens_q` is `[B + 1]` in `i32`, with `B` from 1 to 65,534. Q and the result then
      have no batch axis, and entry `b` has the queries from offset `b` up to the next.
      Those of no entry give zeros. `cu_seqlens_k` says the same of K and V, and needs
      `cu_seqlens_q`. Offsets are clamped to their tensor. If they fall, the result is
      undefined, but no other memory is touched. There can be no `mask`.
    - `image` makes it neighbourhood attention: both lengths count the pixels of an image with
      those 1 to 3 extents, row by row. Along each axis a query sees `kernel_size` keys,
      `dilations` apart (by default 1), of which `kernel_size / 2` come before it. At a border
      the window moves inward, so `kernel_size * dilation` must fit the image. A kernel is at
      most 256 long in three dimensions, and 16,384 in two. No other way of hiding keys can be added.
    - `precision` and `config` are as for `convopt.conv`.

    A second result, of `f32`, gets each row's natural log-sum-exp, with any sink. It is
    `[B, Hq, Lq]` in either layout, or with offsets `[Hq, Lq]`. A third, of the same type, is for
    gradients: the factor by which rounding that to `f32` has scaled the row's
    `exp(score - lse)`, inverted. It is near 1 unless the scores are huge, as under a mask of `-1e9`.

    A hidden key's score is replaced, not offset, and a row with every key hidden
    gives zeros, and a log-sum-exp of its sink or `-inf`. The batch, the pages and both lengths may be `?`.

    ```mlir
    %o = convopt.attention %q, %k, %v kv_lengths(%n : tensor<4xi32>) {causal = "bottom_right"}
        : (tensor<4x8x128x64xf16>, tensor<4x2x512x64xf16>, tensor<4x2x512x64xf16>)
        -> tensor<4x8x128x64xf16>
    ```
  }];
  let arguments = !con(
      (ins AnyRankedTensor:$query, AnyRankedTensor:$key, AnyRankedTensor:$value,
           Optional<AnyRankedTensor>:$mask, Optional<AnyRankedTensor>:$kv_lengths,
           Optional<AnyRankedTensor>:$sinks, Optional<AnyRankedTensor>:$block_table,
           Optional<AnyRankedTensor>:$cu_seqlens_q, Optional<AnyRankedTensor>:$cu_seqlens_k,
           OptionalAttr<StrAttr>:$layout, OptionalAttr<AnyFloatAttr>:$scale,
           OptionalAttr<StrAttr>:$causal, OptionalAttr<I64ArrayAttr>:$window,
           OptionalAttr<AnyFloatAttr>:$softcap, OptionalAttr<I64ArrayAttr>:$image,
           OptionalAttr<I64ArrayAttr>:$kernel_size, OptionalAttr<I64ArrayAttr>:$dilations),
      tunableAttributes);
  let results = (outs AnyRankedTensor:$result, Variadic<AnyRankedTensor>:$statistics);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$query, "::mlir::Value":$key,
                                 "::mlir::Value":$value, "::mlir::Value":$mask), [{
    build($_builder, $_state, type, {}, query, key, value, mask, {}, {}, {}, {}, {}, {}, {}, {},
          {}, {}, {}, {}, {}, {}, {});
  }]>];
  let assemblyFormat = [{
    $query `,` $key `,` $value
    oilist(`mask` `(` $mask `:` type($mask) `)`
           | `kv_lengths` `(` $kv_lengths `:` type($kv_lengths) `)`
           | `sinks` `(` $sinks `:` type($sinks) `)`
           | `block_table` `(` $block_table `:` type($block_table) `)`
           | `cu_seqlens_q` `(` $cu_seqlens_q `:` type($cu_seqlens_q) `)`
           | `cu_seqlens_k` `(` $cu_seqlens_k `:` type($cu_seqlens_k) `)`) attr-dict
    `:` `(` type($query) `,` type($key) `,` type($value) `)` `->` type($result) (`,` type($statistics)^)?
  }];
  let extraClassDeclaration = [{
    SmallVector<Size> inferLseSizes();
    struct Neighbors { int64_t extent, kernel, dilation; };
    /// For each axis of the `image`, if there is one.
    SmallVector<Neighbors, 3> getNeighbors();
    void normalize();
    Owners getKeyOwners() { return {Owner::Tiling, Owner::TwoProducts, Owner::Attention}; }
  }];
}

def ConvOpt_AttentionGradOp : ConvOpt_NamedOp<"attention_grad", [ConvOpt_AttentionLike,
                                                                 AttrSizedOperandSegments]> {
  let summary = "The gradients of attention";
  let description = [{
    Takes the Q, K and V of a `convopt.attention`, its result, that result's gradient, and its
    log-sum-exp. The other operands and attributes must be those that it had, less any `sinks`.
    `lse_grad` is the log-sum-exp's own gradient. Where scores may be huge, multiply each row of
    both gradients by attention's third result first.

    ```
    weight[i, j] = min(1, exp(score[i, j] - lse[i]))
    delta[i] = out_grad[i] . out[i] - lse_grad[i]
    score_grad[i, j] = weight[i, j] * (out_grad[i] . v[j] - delta[i])
    ```

    `of` is needed: `"query"`, `"key"` or `"value"`; or `"key_value"`, which gives two results in less
    time than two ops, if the two widths add up to at most 256. Each has its operand's shape.
    The scores are computed again and never stored, and results repeat exactly. Widths are at most 256.
    There is no gradient through pages or an image, and offsets must be given for both Q and K.

    ```mlir
    %dk, %dv = convopt.attention_grad %q, %k, %v, %o, %do, %lse {of = "key_value", causal = "top_left"}
        : (tensor<4x8x512x64xf16>, tensor<4x2x512x64xf16>, tensor<4x2x512x64xf16>, tensor<4x8x512x64xf16>,
           tensor<4x8x512x64xf16>, tensor<4x8x512xf32>) -> tensor<4x2x512x64xf16>, tensor<4x2x512x64xf16>
    ```
  }];
  let arguments = !con(
      (ins AnyRankedTensor:$query, AnyRankedTensor:$key, AnyRankedTensor:$value,
           AnyRankedTensor:$out, AnyRankedTensor:$out_grad, AnyRankedTensor:$lse,
           Optional<AnyRankedTensor>:$lse_grad, Optional<AnyRankedTensor>:$mask,
           Optional<AnyRankedTensor>:$kv_lengths, Optional<AnyRankedTensor>:$cu_seqlens_q,
           Optional<AnyRankedTensor>:$cu_seqlens_k, StrAttr:$of,
           OptionalAttr<StrAttr>:$layout, OptionalAttr<AnyFloatAttr>:$scale,
           OptionalAttr<StrAttr>:$causal, OptionalAttr<I64ArrayAttr>:$window,
           OptionalAttr<AnyFloatAttr>:$softcap),
      tunableAttributes);
  let results = (outs AnyRankedTensor:$result, Optional<AnyRankedTensor>:$second);
  let assemblyFormat = [{
    $query `,` $key `,` $value `,` $out `,` $out_grad `,` $lse
    oilist(`lse_grad` `(` $lse_grad `:` type($lse_grad) `)`
           | `mask` `(` $mask `:` type($mask) `)`
           | `kv_lengths` `(` $kv_lengths `:` type($kv_lengths) `)`
           | `cu_seqlens_q` `(` $cu_seqlens_q `:` type($cu_seqlens_q) `)`
           | `cu_seqlens_k` `(` $cu_seqlens_k `:` type($cu_seqlens_k) `)`) attr-dict
    `:` `(` type($query) `,` type($key) `,` type($value) `,` type($out) `,` type($out_grad) `,`
    type($lse) `)` `->` type($result) (`,` type($second)^)?
  }];
  let extraClassDeclaration = [{
    TypedValue<RankedTensorType> getBlockTable() { return {}; }
    /// The operands whose gradients the results are.
    OperandRange getDifferentiated();
    void normalize();
    Owners getKeyOwners() { return {Owner::Tiling, Owner::TwoProducts}; }
  }];
}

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

//===----------------------------------------------------------------------===//
// Ops over views
//===----------------------------------------------------------------------===//

def OptionalViewAttr : OptionalAttr<Tile_ViewAttr> {
  let returnType = "::std::optional<::convopt::View>";
  let convertFromStorage = "$_self ? ::std::optional($_self.getValue()) : ::std::nullopt";
}
def Tile_ViewsAttr : TypedArrayAttrBase<Tile_ViewAttr, "views">;

def ConvOpt_PairAttr : ConfinedAttr<DenseI32ArrayAttr,
    [DenseArrayCount<2>, DenseArrayStrictlyPositive<DenseI32ArrayAttr>]>;

def ConvOpt_MixAttr : TypedArrayAttrBase<
    ConfinedAttr<FloatElementsAttr<32>, [AttrConstraint<CPred<[{
      [](::mlir::ShapedType type) { return type.getRank() == 2 && type.getNumElements() > 0; }(
          ::llvm::cast<::mlir::ElementsAttr>($_self).getShapedType())
    }]>, "that is a matrix">]>, "f32 matrices">;

class ConvOpt_ViewOp<string mnemonic>
    : ConvOpt_Op<mnemonic, [ConvOpt_SizedOp, IsolatedFromAbove, SingleBlock]> {
  dag views = (ins StrAttr:$label, Variadic<AnyRankedTensor>:$inputs,
                   Tile_ViewsAttr:$views,
                   Tile_ViewAttr:$result_view, Tile_SizesAttr:$sizes);
  let results = (outs AnyRankedTensor:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $label `(` $inputs `)` `as` $views `into` qualified($result_view) `sizes` $sizes
    $region attr-dict `:` functional-type($inputs, $result)
  }];
  let hasRegionVerifier = 1;
  string viewMethods = [{
    const View &getView(unsigned input) {
      return cast<tile::ViewAttr>(getViews()[input]).getValue();
    }
    SmallVector<Size> inferSizes() { return llvm::to_vector(getSizes()); }
  }];
  let extraClassDeclaration = viewMethods;
}

// One whose kernel may write further results, each through a view of its own.
class ConvOpt_MultiResultViewOp<string mnemonic> : ConvOpt_ViewOp<mnemonic> {
  dag others = (ins OptionalAttr<Tile_ViewsAttr>:$other_views,
                    OptionalAttr<Tile_SizesArrayAttr>:$other_sizes);
  let results = (outs AnyRankedTensor:$result, Variadic<AnyRankedTensor>:$others);
  string viewsFormat = [{
    $label `(` $inputs `)` `as` $views `into` qualified($result_view) `sizes` $sizes
    (`and` $other_views^ `sizes` $other_sizes)?
  }];
  string typesFormat = " attr-dict `:` functional-type($inputs, results)";
  let assemblyFormat = viewsFormat # "$region" # typesFormat;
}

def ConvOpt_ContractOp : ConvOpt_MultiResultViewOp<"contract"> {
  let summary = "Internal: a batched matrix product over views, and its epilogue";
  let description = [{
    `result[z, m, n] = region(sum over k of a[z, m, k] * b[z, n, k], rest[z, m, n]...)`

    `a` and `b` are the first two inputs. The region takes the f32 sum and an
    element of each further input. With `split_k = s` in the configuration and no `cluster_sum`, the
    result has `s` times the batches, each summed over its own part of `k`.
    With `split_tiles` too, the result is as without a split, but lacks its last tiles.
    Their parts go to a second result, of f32, as a batch each. The label names the kernel.

    With a `footprint`, `a` is not the operand itself but what it is made of: for
    each batch, the pixels that its rows need, by channels. These come on chip
    `chunk` channels at a time, and the footprint says where in such a row-major
    tile each element of the operand lies. `b` has a batch for each chunk.

    With a footprint, there may be a `prologue`. It takes an element of `a`, and one of each of
    as many inputs after `b` as it has further arguments, whose views are like `a`'s. What it
    gives takes that element's place, unless the element fails a guard, and so is zero.

    If it is `depthwise`, the footprint has a batch for each tap, and so has the third input, of
    f32. The prologue then takes, in place of an element of `a`, the sum over the taps of
    that times the third input's. Its further inputs have views like the operand's.

    If it is `gated`, `b` has twice as many rows as the result has columns. They belong to two
    sums in turn, 32 at a time, and the region takes both.

    With `moments`, the further results are those of `tile.moments`, in order, over so many
    columns of the rounded result. Each tile has a power of two of rows in them, of which
    the first `warps_m` are written.

    With a `diagonal` of `groups, width, depth`, `b` is block-diagonal as
    `tile.dot` defines that, and its zeros are never multiplied.

    With `phases`, the result has a batch for each phase of a transposed convolution,
    within each of the operands' batches. `b` has all of the filter's taps, and `a` a window that
    serves every phase. A phase sums only over its own taps. The attribute has the filter's
    taps, the period, the first phase and the count of phases for each spatial axis.
  }];
  let arguments = !con(views, (ins OptionalViewAttr:$footprint,
                                   OptionalAttr<ConfinedAttr<I32Attr, [IntPositive]>>:$chunk,
                                   OptionalAttr<Tile_DiagonalAttr>:$diagonal,
                                   OptionalAttr<DenseI64ArrayAttr>:$phases,
                                   OptionalAttr<ConfinedAttr<I32Attr, [IntPowerOf2]>>:$moments,
                                   UnitAttr:$depthwise, UnitAttr:$gated),
                       others, tunableAttributes);
  let regions = (region SizedRegion<1>:$region, MaxSizedRegion<1>:$prologue);
  let assemblyFormat = viewsFormat # "$region (`prologue` $prologue^)?" # typesFormat;
  let extraClassDeclaration = viewMethods # [{
    /// The numbers of the prologue's further inputs. The epilogue's come next.
    unsigned getFirstOfPrologue() { return 2 + getDepthwise(); }
    unsigned getFirstOfRest() {
      unsigned arguments = getPrologue().empty() ? 0 : getPrologue().getNumArguments();
      return getFirstOfPrologue() + std::max(arguments, 1u) - 1;
    }
  }];
}

def ConvOpt_BackToBackOp : ConvOpt_MultiResultViewOp<"back_to_back"> {
  let summary = "Internal: two matrix products over views, with the intermediate on chip";
  let description = [{
    ```
    hidden[m, n] = between(sum over d of a[m, d] * b[n, d], inner[m, n]...)
    result[m, e] = region(sum over n of hidden[m, n] * c[e, n], rest[m, e]...)
    ```

    The inputs are `a`, `b`, `c`, so many as `inner` says, and the rest. `hidden` has
    the operands' type. A second result, if there is one, holds it.
  }];
  let arguments = !con(views, others, (ins ConfinedAttr<I32Attr, [IntNonNegative]>:$inner),
                       tunableAttributes);
  let regions = (region SizedRegion<1>:$region, SizedRegion<1>:$between);
  let assemblyFormat = viewsFormat # "$between `then` $region" # typesFormat;
}

def ConvOpt_BilinearOp : ConvOpt_ViewOp<"bilinear"> {
  let summary = "Internal: matrix products between two mixes of batches, and their epilogue";
  let description = [{
    `result = region(sum_mix(contract(operand_mix(a), b)), rest...)`

    The mixes are as for `convopt.map`, and the rest is as for `convopt.contract`.
    One block takes all the products that a mix joins, whose count is a power of
    two, so neither the mixed operand nor the sums reach memory. `b` has one axis
    of batches and one of rows. Winograd's convolution has this form.
  }];
  let arguments = !con(views, (ins ConvOpt_MixAttr:$operand_mix, ConvOpt_MixAttr:$sum_mix),
                       tunableAttributes);
}

def ConvOpt_StencilOp : ConvOpt_ViewOp<"stencil"> {
  let summary = "Internal: a sum over taps that keeps its columns apart, and its epilogue";
  let description = [{
    `result[z, m, n] = region(sum over t of a[z, footprint(t, m), n] * b[z, t, n], rest[z, m, n]...)`

    The footprint is as for `convopt.contract`, with `tile_n` for the chunk and a
    batch for each tap. The rows of `b` have the taps in the order of their offsets
    in the footprint. With `sums_batches` the sum runs over `z` too, and the
    result has a batch only for each `split_k`. That is a filter gradient, whose
    taps are the positions of a patch, and whose rows are the filter's taps.
  }];
  let arguments = !con(views, (ins Tile_ViewAttr:$footprint, UnitAttr:$sums_batches),
                       tunableAttributes);
}

def ConvOpt_OverlayOp : ConvOpt_Op<"overlay", [SameTypeOperands,
                                               DeclareOpInterfaceMethods<ConvOpt_SizedOp>]> {
  let summary = "Internal: one tensor that several kernels write parts of";
  let description = [{
    Each operand is a kernel's result that has no other use. All share one
    buffer, so where two write the same element, the later kernel wins.
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$parts);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$parts attr-dict `:` functional-type($parts, $result)";
  let hasVerifier = 1;
}

def ConvOpt_AttendOp : ConvOpt_MultiResultViewOp<"attend"> {
  let summary = "Internal: attention over views";
  let description = [{
    ```
    score[z, m, n] = region(sum over d of q[z, m, d] * k[z, n, d], mask[z, m, n]...)
    weight[z, m, n] = 2 ^ (factor * score[z, m, n])
    result[z, m, e] = sum over n of weight[z, m, n] * v[z, e, n] / sum over n of weight[z, m, n]
    ```

    The inputs are `q`, `k`, `v`, any masks, and then those that it has of: sinks, spans, a
    table of pages, the queries' offsets, the keys' offsets, and an `i32` for each batch at
    which `n` ends. `factor` is positive. With `subtract_first`,
    the row's maximum is subtracted before it is applied. Otherwise one
    multiply-add does both, which needs 16-bit operands, and a `factor` below 2
    unless `factor * score` stays below 2^27.

    Row `m`'s diagonal is `m / group`, counted so that the last row's is the last
    key if `from_end`. Keys more than `before` or `after` from it are left out.

    With `span_rows`, four inputs of `i32` tell what the masks do to each run of so
    many rows. They hide all keys before the first, and from 2^31 - 2^16 less the
    second on. From the third up to the fourth, they are all true or zero. So four
    zeros promise nothing.

    Each sequence has `heads` batches. With offsets, a view's first batch axis is not the
    sequence but the place at which it starts, and so overlaps the rows or the keys. With a
    `page` length, that axis of `k` and `v` counts pages, as for `tile.paged`.

    With a `finish`, that takes a row's greatest score, its sum of weights, of which that score's
    is 1, and any sink. It gives the factor that replaces the division, and two values, of which
    the further results take the first or both.

    With `split_k = s` in the configuration, the result has `s` times the
    batches, each over its own part of the keys, and is not divided. A second
    result then has two columns: each row's greatest score, and its sum of weights.
  }];
  let arguments = !con(views, others,
                       (ins F32Attr:$factor, UnitAttr:$subtract_first, UnitAttr:$has_lengths,
                            ConfinedAttr<I32Attr, [IntPositive]>:$group, UnitAttr:$from_end,
                            OptionalAttr<ConfinedAttr<I32Attr, [IntNonNegative]>>:$before,
                            OptionalAttr<ConfinedAttr<I32Attr, [IntNonNegative]>>:$after,
                            OptionalAttr<ConfinedAttr<I32Attr, [IntPositive]>>:$span_rows,
                            UnitAttr:$has_sinks, UnitAttr:$has_query_offsets, UnitAttr:$has_key_offsets,
                            OptionalAttr<ConfinedAttr<I32Attr, [IntPowerOf2]>>:$page,
                            OptionalAttr<ConfinedAttr<I32Attr, [IntPositive]>>:$heads),
                       tunableAttributes);
  let regions = (region SizedRegion<1>:$region, MaxSizedRegion<1>:$finish);
  let assemblyFormat = viewsFormat # "$region (`finish` $finish^)?" # typesFormat;
  let extraClassDeclaration = viewMethods # [{
    enum Bound : uint8_t { kFirstShown, kHiddenTail, kFirstPlain, kPlainEnd, kBounds };
    /// The inputs after the masks, in order. From the spans on they are integers.
    enum Extra : uint8_t { kSinks, kSpans, kTable, kQueryOffsets, kKeyOffsets, kLengths };
    /// How many inputs there are from that one on.
    unsigned countFrom(Extra first);
    unsigned numberOf(Extra extra) { return getInputs().size() - countFrom(extra); }
    OperandRange getMasks() { return getInputs().drop_front(3).drop_back(countFrom(kSinks)); }
  }];
}

def ConvOpt_AttendGradOp : ConvOpt_MultiResultViewOp<"attend_grad"> {
  let summary = "Internal: attention's gradients over views";
  let description = [{
    The rows are either the queries or the keys, and `n` runs over the others.

    ```
    exponent, slope = region(sum over d of a[z, m, d] * b[y, n, d], lse[y, m, n], masks[y, m, n]...)
    weight = 2 ^ exponent, or 0 if n is hidden from m
    change = weight * slope * (sum over e of c[z, m, e] * f[y, n, e] + start[y, m, n])
    changes[z, m, d] = factor * sum over y, n of change * b[y, n, d]
    weights[z, m, e] = sum over y, n of weight * f[y, n, e]
    ```

    `y` runs over the `repeats` batches from `z * repeats` on. The region may leave out a slope of 1.
    The results are `changes` if it `sums_changes`, and `weights` if it `sums_weights`. The inputs are
    `a`, `b`, `f`, `lse`, any masks, `c` and `start` if it `sums_changes`, and then either an `i32`
    length for each batch, or the offsets of the rows and of `n`.

    Lengths end `n`, or with `ends_rows` the rows, beyond which results are zeros. The other
    attributes are those of `convopt.attend`.
  }];
  let arguments = !con(views, others,
                       (ins F32Attr:$factor, UnitAttr:$sums_changes, UnitAttr:$sums_weights,
                            ConfinedAttr<I32Attr, [IntPositive]>:$repeats,
                            ConfinedAttr<I32Attr, [IntPositive]>:$heads, UnitAttr:$from_end,
                            OptionalAttr<ConfinedAttr<I32Attr, [IntNonNegative]>>:$before,
                            OptionalAttr<ConfinedAttr<I32Attr, [IntNonNegative]>>:$after,
                            UnitAttr:$has_lengths, UnitAttr:$ends_rows, UnitAttr:$has_offsets),
                       tunableAttributes);
  let extraClassDeclaration = viewMethods # [{
    enum Input : uint8_t { kA, kB, kF, kLse };
    unsigned getFirstInteger() { return getInputs().size() - getHasLengths() - 2 * getHasOffsets(); }
    /// The number of `c`, which `start` follows.
    unsigned getC() { return getFirstInteger() - 2 * getSumsChanges(); }
  }];
}

def ConvOpt_MapOp : ConvOpt_ViewOp<"map"> {
  let summary = "Internal: an elementwise function over views";
  let description = [{
    `result[z, m, n] = region(inputs[z, m, n]...)`

    Since the views may differ, this also transposes, pads and gathers.

    With a `mix`, the region takes linear combinations of the first input's
    batches. The Kronecker product of its matrices takes each run of as many
    batches as it has columns to as many as it has rows. A coefficient of zero
    leaves its term out.
  }];
  let arguments = !con(views, (ins OptionalAttr<ConvOpt_MixAttr>:$mix));
}

def ConvOpt_AggregateOp : ConvOpt_MultiResultViewOp<"aggregate"> {
  let summary = "Internal: sums and maxima over views, and their epilogue";
  let description = [{
    ```
    total_i[z, m, n] = kinds[i] over t of terms[i](earlier totals[z, m, n]..., x[t, z, m, n]...)
    results[z, m, n] = region(totals[z, m, n]..., rest[z, m, n]...)
    ```

    `x` are the first `reduced` inputs, and `t` runs over the first `batch_axes`
    batch axes of their views. An element of `x` that fails a guard, or lies past the
    last column, reads as `fill`, and with none gives no term.
    If it is `indexed`, each term also takes its column, as an `i32`.

    With `columns`, `t` runs over the columns of `x` too. The results may then have any number
    of columns, which all see their row's totals. With `segments` as well, each tile of columns
    is reduced apart, and gives one column of the results.

    Each kind is `"sum"`, `"max"` or `"max_nan"`, and is taken in f32. `"max"` passes over
    NaNs, and a maximum of no terms is `-inf`. A term sees the totals before its own,
    as a softmax needs of the maximum and a variance of the mean. With `counted`, a view in the
    shape of `x`, there is a total before all others: how many of its elements pass their guards.
    The order in which terms are combined is fixed, so results repeat exactly.

    `tile` is a block's rows and columns, and `warps` says how many lie along each.
    Without them, the tiling chooses.

    With `tail_of`, `x` holds only the last tiles of a contraction of that configuration,
    a batch for each. Only those tiles of the result are written.
  }];
  let arguments = !con(views, others,
                       (ins StrArrayAttr:$kinds, ConfinedAttr<I32Attr, [IntPositive]>:$reduced,
                            ConfinedAttr<I32Attr, [IntNonNegative]>:$batch_axes,
                            UnitAttr:$columns, UnitAttr:$segments, UnitAttr:$indexed,
                            OptionalAttr<F32Attr>:$fill, OptionalViewAttr:$counted,
                            OptionalAttr<ConvOpt_PairAttr>:$tile,
                            OptionalAttr<ConvOpt_PairAttr>:$warps,
                            OptionalAttr<Tile_ConfigAttr>:$tail_of));
  let regions = (region SizedRegion<1>:$region, VariadicRegion<SizedRegion<1>>:$terms);
  let assemblyFormat = viewsFormat # "`takes` $kinds `of` $terms `then` $region" # typesFormat;
  let extraClassDeclaration = viewMethods # [{
    /// How many values `t` takes along an input's batch axes.
    Size getPartCount(unsigned input = 0);
    StringRef getKind(unsigned term) { return cast<StringAttr>(getKinds()[term]); }
  }];
}

include "convopt/Dialect/ConvOpt/MovementOps.td"

def ConvOpt_YieldOp : ConvOpt_Op<"yield", [Terminator, PredOpTrait<"it ends a convopt op's region",
    CPred<"$_op.getParentOp() && $_op.getParentOp()->getDialect() == $_op.getDialect()">>]> {
  let summary = "Gives a region's values";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

#endif // CONVOPT_CONVOPT_OPS
