// The ops that move elements and compute nothing. ConvOptOps.td includes this.

include "mlir/IR/BuiltinAttributeInterfaces.td"

def ConvOpt_ConcatOp : ConvOpt_NamedOp<"concat"> {
  let summary = "Concatenation along one axis";
  let description = [{
    The parts have one element type, and agree in every other extent. Any extent may
    be `?`. The kernel that computes a part writes it straight into the result, where
    its other readers find it too. Only a part that no kernel computes is copied.

    The compiler records that placement in `starts` and `sizes`, which are internal.
    So is `steps`, for a result that a strided convolution reads: the last part then has one
    element for each step along an axis, and those between are unspecified.

    ```mlir
    %y = convopt.concat %a, %b {axis = 1}
        : (tensor<?x64x8x8xf16>, tensor<?x32x8x8xf16>) -> tensor<?x96x8x8xf16>
    ```
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$parts, I64Attr:$axis,
                       OptionalAttr<Tile_SizesAttr>:$starts, OptionalAttr<Tile_SizesAttr>:$sizes,
                       OptionalAttr<DenseI64ArrayAttr>:$steps);
  let assemblyFormat = "$parts attr-dict `:` functional-type($parts, $result)";
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::ValueRange":$parts, "int64_t":$axis), [{
    build($_builder, $_state, type, parts, axis, tile::SizesAttr(), tile::SizesAttr(),
          ::mlir::DenseI64ArrayAttr());
  }]>];
  let extraClassDeclaration = [{
    /// How far apart a part's elements lie along each axis of the result.
    ::llvm::SmallVector<int64_t> getStepsOf(::mlir::OpOperand &part);
  }];
}

// One that becomes elementwise work before sizes are bound.
class ConvOpt_IndexingOp<string mnemonic> : ConvOpt_Op<mnemonic> {
  let results = (outs AnyRankedTensor:$result);
  let hasVerifier = 1;
}

def ConvOpt_PadOp : ConvOpt_IndexingOp<"pad"> {
  let summary = "Padding by a constant, or by the tensor's own elements";
  let description = [{
    `pads` has every axis's start, then every axis's end. A negative pad crops.

    | `mode` | `a b c d`, with two more at each end |
    | --- | --- |
    | `constant`, the default | `v v a b c d v v`, where `v` is `value`, or 0 |
    | `reflect` | `c b a b c d c b`. A pad must be less than its axis |
    | `replicate` | `a a a b c d d d` |
    | `circular` | `c d a b c d a b`. A pad must not exceed its axis |

    Zeros around the image of a `convopt.conv` become its `pads`.

    ```mlir
    %y = convopt.pad %x {pads = [0, 0, 1, 1, 0, 0, 1, 1], mode = "reflect"}
        : (tensor<1x3x?x?xf32>) -> tensor<1x3x?x?xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, I64ArrayAttr:$pads, OptionalAttr<StrAttr>:$mode,
                       OptionalAttr<TypedAttrInterface>:$value);
  let assemblyFormat = "$input attr-dict `:` functional-type($input, $result)";
  let extraClassDeclaration = [{
    /// What is added before and after `axis`.
    std::pair<int64_t, int64_t> getPadsOf(unsigned axis);
    StringRef getModeOrDefault() { return getMode().value_or("constant"); }
  }];
}

def ConvOpt_ResizeOp : ConvOpt_IndexingOp<"resize"> {
  let summary = "Nearest or linear resizing along up to three axes";
  let description = [{
    Along each of `axes`, output `i` is taken at a position in the input, which is
    clamped to its ends. Positions are exact fractions.

    | `coordinates` | The position, at the scale `s` |
    | --- | --- |
    | `half_pixel`, the default | `(i + 1/2) / s - 1/2` |
    | `pytorch_half_pixel` | The same, or 0 for one output, as ONNX defines it |
    | `asymmetric` | `i / s` |
    | `align_corners` | `i (in - 1) / (out - 1)`, or 0 for one output |

    - `mode`: `nearest` (the default) or, for floats, `linear`.
    - `rounding`, for `nearest`: `floor`, `ceil`, `half_down` or `half_up` (the default).
    - `scales`: a fraction `[p, q]` for each axis. By default `s` is `out / in`.
      A third number `d` adds `d / p` to the position.
    - `to` gives the extent of each of `axes` that is `?` in the result.

    ```mlir
    %y = convopt.resize %x to(%h, %w) {axes = [2, 3], mode = "linear"}
        : (tensor<1x64x?x?xf16>) -> tensor<1x64x?x?xf16>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, Variadic<Index>:$extents, I64ArrayAttr:$axes,
                       OptionalAttr<StrAttr>:$mode, OptionalAttr<StrAttr>:$coordinates,
                       OptionalAttr<StrAttr>:$rounding, OptionalAttr<ArrayAttr>:$scales);
  let assemblyFormat = [{
    $input (`to` `(` $extents^ `)`)? attr-dict `:` `(` type($input) `)` `->` type($result)
  }];
  let extraClassDeclaration = [{
    struct Scale {
      int64_t outputs, inputs, shift;
    };
    /// Of the `index`-th of the axes, if `scales` is given.
    std::optional<Scale> getScale(unsigned index);
    bool isLinear() { return getMode() == "linear"; }
    StringRef getCoordinatesOrDefault() { return getCoordinates().value_or("half_pixel"); }
    StringRef getRoundingOrDefault() { return getRounding().value_or("half_up"); }
  }];
}

def ConvOpt_GatherOp : ConvOpt_IndexingOp<"gather"> {
  let summary = "Elements that tensors of indices choose";
  let description = [{
    `result[p] = source[p, with each of the axes replaced by its indices[p]]`

    All operands have the result's rank, and an axis of one element broadcasts. Indices
    are `i32` or `i64`, and a negative one counts from the end. One that is out of
    range gives zero, and reads no memory. This is an embedding:

    ```mlir
    %y = convopt.gather %table[%ids] {axes = [0]}
        : (tensor<30522x384xf16>, tensor<?x1xi64>) -> tensor<?x384xf16>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$source, Variadic<AnyRankedTensor>:$indices,
                       I64ArrayAttr:$axes);
  let assemblyFormat = "$source `[` $indices `]` attr-dict `:` functional-type(operands, $result)";
}

def ConvOpt_IotaOp : ConvOpt_Op<"iota", [DeclareOpInterfaceMethods<ConvOpt_SizedOp>]> {
  let summary = "The numbers 0, 1, 2, ...";
  let description = [{
    It takes no memory: a kernel computes an element where it would have loaded it.
    For a `?` length, or for a run-time size as an element, slice a long one.

    ```mlir
    %all = convopt.iota : tensor<2147418112xi32>
    ```
  }];
  let results = (outs StaticShapeTensorOf<[I32]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def ConvOpt_ExtractOp : ConvOpt_Op<"extract", [Elementwise, AllTypesMatch<["element", "result"]>]> {
  let summary = "Internal: in a region, the element of an input that indices choose";
  let description = [{
    `element` is the argument for an input whose map is 0 along `axes`. The result is
    the element at `indices` along those, or zero if one is out of range. Forming
    contractions adds the input's `strides` and `extents` along them.
  }];
  let arguments = (ins AnyType:$element, Variadic<AnyTypeOf<[I32, I64]>>:$indices,
                       DenseI64ArrayAttr:$axes, OptionalAttr<Tile_SizesAttr>:$strides,
                       OptionalAttr<Tile_SizesAttr>:$extents);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$element `[` $indices `]` `along` $axes attr-dict `:` type($element) `,` type($indices)";
  let builders = [OpBuilder<(ins "::mlir::Value":$element, "::mlir::ValueRange":$indices,
                                 "::llvm::ArrayRef<int64_t>":$axes), [{
    build($_builder, $_state, element.getType(), element, indices, axes, tile::SizesAttr(),
          tile::SizesAttr());
  }]>];
  let hasVerifier = 1;
}
