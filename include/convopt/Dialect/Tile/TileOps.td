#ifndef CONVOPT_TILE_OPS
#define CONVOPT_TILE_OPS

include "convopt/Dialect/Tile/TileAttributes.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits>;

def Tile_Tile : Type<CPred<"::convopt::tile::isTile($_self)">,
                     "tile: a static tensor of rank 2 that its layout fits",
                     "::mlir::RankedTensorType">;

def Tile_DimAttr : ConfinedAttr<I32Attr, [IntMinValue<0>, IntMaxValue<1>]>;
def Tile_PlaceAttr : ConfinedAttr<DenseI32ArrayAttr, [DenseArrayCount<2>]>;

//===----------------------------------------------------------------------===//
// The grid
//===----------------------------------------------------------------------===//

def Tile_LaunchOp : Tile_Op<"launch", [Pure]> {
  let summary = "Runs a kernel on tensors";
  let description = [{
    The one op of this dialect that belongs to the host. The kernel takes a
    pointer for each operand and then for each result, which it fills. The sizes
    of any results but the first follow `and`. Lowering lists in `parameters` the
    run-time sizes that the kernel takes after its pointers.

    ```mlir
    %y = tile.launch @conv(%x, %w) blocks <784> sizes <8, 28, 28, 128>
        : (tensor<8x28x28x64xf16>, tensor<128x3x3x64xf16>) -> tensor<8x28x28x128xf16>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<AnyRankedTensor>:$inputs,
                       Tile_SizeAttr:$blocks, Tile_SizesAttr:$sizes,
                       OptionalAttr<Tile_SizesArrayAttr>:$other_sizes,
                       OptionalAttr<Tile_SizesAttr>:$parameters);
  let results = (outs AnyRankedTensor:$result, Variadic<AnyRankedTensor>:$others);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` `blocks` $blocks `sizes` $sizes (`and` $other_sizes^)?
    (`parameters` $parameters^)? attr-dict `:` functional-type($inputs, results)
  }];
  let hasVerifier = 1;
}

def Tile_BlockIdOp : Tile_Op<"block_id", [Pure]> {
  let summary = "This block's number in the one-dimensional grid";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
  let builders = [OpBuilder<(ins), [{ build($_builder, $_state, $_builder.getI32Type()); }]>];
}

def Tile_SizeOp : Tile_Op<"size", [Pure]> {
  let summary = "A value that depends on run-time sizes";
  let description = [{ The host evaluates it, and passes it to the kernel. }];
  let arguments = (ins Tile_SizeAttr:$value);
  let results = (outs I32:$result);
  let assemblyFormat = "$value attr-dict";
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

def Tile_GlobalAccess : OpInterface<"GlobalAccess"> {
  let cppNamespace = "::convopt::tile";
  let description = "An op that moves one tile of a view.";
  let methods = [
    InterfaceMethod<"", "::mlir::TypedValue<GlobalType>", "getTensor">,
    InterfaceMethod<"", "const ::convopt::View &", "getView">,
    InterfaceMethod<"", "::mlir::Value", "getBatch">,
    InterfaceMethod<"", "::mlir::Value", "getRow">,
    InterfaceMethod<"", "::mlir::Value", "getCol">,
    InterfaceMethod<"", "::mlir::Value", "getEnable">,
    InterfaceMethod<"", "::std::optional<uint32_t>", "getStep">,
    InterfaceMethod<"", "::mlir::Value", "getEnd">,
    InterfaceMethod<"", "bool", "getCommon">,
  ];
}

class Tile_GlobalOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits # [Tile_GlobalAccess, AttrSizedOperandSegments]> {
  dag place = (ins Tile_GlobalType:$tensor, I32:$batch, I32:$row, I32:$col,
                   Optional<I1>:$enable, Optional<I32>:$end, Tile_ViewAttr:$view,
                   OptionalAttr<Tile_DimAttr>:$step, UnitAttr:$common);
  string placeFormat = [{
    qualified($view) `of` $tensor `[` $batch `,` $row `,` $col `]` (`if` $enable^)?
    (`step` $step^)? (`until` $end^)?
  }];
  let hasVerifier = 1;
}

def Tile_LoadOp : Tile_GlobalOp<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads a tile of a view into registers";
  let description = [{
    The row and column count tiles, not elements, and the tile must start within
    the view. With an `if` that is false, the indices may be anything and the
    tile is all zeros.

    `step` names the dimension, 0 for rows and 1 for columns, along which a loop
    advances. It changes no value: addresses are arranged so that all else is
    computed once, before the loop. `until` ends that dimension early, at an
    index in elements. Its tiles then move back so that the last one ends there,
    and the first may start before the view. So even TMA reads nothing beyond.
    With no `step`, it ends the rows, and no tile moves.
    `common` promises that all blocks of a cluster load the same tile.
    With a `fill`, elements that do not exist read as that, not as zero.

    ```mlir
    %a = tile.load #view of %x[%b, %m, %k] step 1
        : !tile.global<f16, align 16> -> tensor<128x64xf16>
    ```
  }];
  let arguments = !con(place, (ins OptionalAttr<F32Attr>:$fill));
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = placeFormat # "attr-dict `:` qualified(type($tensor)) `->` type($result)";
}

def Tile_IndexedLoadOp : Tile_GlobalOp<"indexed_load", [MemoryEffects<[MemRead]>]> {
  let summary = "Gathers a tile: each element lies further on than in the view, by its indices";
  let description = [{
    The place is as for `tile.load`. Each tile of `indices` adds its stride times itself
    to the address. An element is zero, and is not read, unless every index is at least 0
    and below its extent. Neighbours that are seen to share their indices move as a vector.

    ```mlir
    %rows = tile.indexed_load #view of %table[%b, %m, %n] at(%ids : tensor<16x128xi64>)
        strides <384> extents <30522> : !tile.global<f16, align 16> -> tensor<16x128xf16>
    ```
  }];
  let arguments = !con(place, (ins Variadic<Tile_Tile>:$indices, Tile_SizesAttr:$strides,
                                   Tile_SizesAttr:$extents));
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = placeFormat # [{
    `at` `(` $indices `:` type($indices) `)` `strides` $strides `extents` $extents
    attr-dict `:` qualified(type($tensor)) `->` type($result)
  }];
}

def Tile_PagedOp : Tile_Op<"paged", [Pure, AllTypesMatch<["pool", "result"]>]> {
  let summary = "A pool of pages, as a tensor whose pages a table lists";
  let description = [{
    A load or a copy of the result must have a `step` and an `until`, which moves no tile. Index
    `j` along that step lies at `j mod length` in page `table[row, j / length]`. There are `pages`,
    `stride` apart, and any other reads as zeros. The table is not read beyond the end.

    ```mlir
    %keys = tile.paged %pool through #rows of %table[%b] length 16 pages <900> stride <2048>
        : !tile.global<f16, align 16>, !tile.global<i32, align 16>
    ```
  }];
  let arguments = (ins Tile_GlobalType:$pool, Tile_GlobalType:$table, I32:$row, Tile_ViewAttr:$view,
                       ConfinedAttr<I32Attr, [IntPowerOf2]>:$length, Tile_SizeAttr:$pages,
                       Tile_SizeAttr:$stride);
  let results = (outs Tile_GlobalType:$result);
  let assemblyFormat = [{
    $pool `through` qualified($view) `of` $table `[` $row `]` `length` $length `pages` $pages
    `stride` $stride attr-dict `:` qualified(type($pool)) `,` qualified(type($table))
  }];
  let hasVerifier = 1;
}

def Tile_OffsetsOp : Tile_Op<"offsets", [Pure]> {
  let summary = "The addresses of a tile of a view, in elements, as `i32`";
  let description = [{ The place is as for `tile.load`. Guards and ends are not tested. }];
  let arguments = (ins I32:$batch, I32:$row, I32:$col, Tile_ViewAttr:$view);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "qualified($view) `[` $batch `,` $row `,` $col `]` attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_GlobalOp<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes a tile of a view from registers";
  let description = [{ The place is as for `tile.load`. }];
  let arguments = !con((ins Tile_Tile:$value), place);
  let assemblyFormat = "$value `,`" # placeFormat #
                       "attr-dict `:` type($value) `->` qualified(type($tensor))";
}

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

def Tile_SplatOp : Tile_Op<"splat", [Pure,
    TypesMatchWith<"the value is an element", "result", "value",
                   "::llvm::cast<::mlir::ShapedType>($_self).getElementType()">]> {
  let summary = "A tile that holds one value throughout";
  let arguments = (ins AnyType:$value);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

def Tile_ItemOp : Tile_Op<"item", [Pure,
    TypesMatchWith<"the result is an element", "source", "result",
                   "::llvm::cast<::mlir::ShapedType>($_self).getElementType()">]> {
  let summary = "The one element of a 1x1 tile";
  let arguments = (ins Tile_Tile:$source);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "A tile that counts up from `start` along its rows (0) or columns (1)";
  let arguments = (ins I32:$start, Tile_DimAttr:$dim);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$start `along` $dim attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_BroadcastOp : Tile_Op<"broadcast", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Repeats a tile's one column";
  let description = [{ Both tiles have one layout, so it costs nothing. }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Sums a tile's columns, or with `max` takes their maximum";
  let description = [{
    `result[m, j]` combines each `source[m, n]` with `n mod width = j`. The
    result's width is a power of two, and usually one. A wider result spares the
    shuffles between lanes, so a loop can put those off until its end. The
    maximum passes over NaNs, unless it has `keeps_nan`.

    Once tiles have layouts, a row must lie within one warp. With `by_warp` it need not: each warp
    combines what it holds of the row, and has a column of the result to itself.
    `convopt-select-atoms` makes that form, and a second reduction of those columns.
  }];
  let arguments = (ins Tile_Tile:$source, UnitAttr:$max, UnitAttr:$keeps_nan, UnitAttr:$by_warp);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "(`max` $max^)? $source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_MomentsOp : Tile_Op<"moments", [Pure, AllTypesMatch<["count", "sum", "squares"]>]> {
  let summary = "Each warp's count, sum and centred squares of every run of columns";
  let description = [{
    Each warp reduces the rows that it holds, and `run` neighbouring columns at a time, to
    three totals: how many elements there are, their sum, and the sum of their squared distances
    from their mean. With `where`, only those count at which that is true. The results have a
    row for each warp along the rows, and get their layout from the source's.

    ```mlir
    %n, %sum, %squares = tile.moments %y run 4 : tensor<256x64xf32> -> tensor<8x16xf32>
    ```
  }];
  let arguments = (ins Tile_Tile:$source, Optional<Tile_Tile>:$exists,
                       ConfinedAttr<I32Attr, [IntPowerOf2]>:$run);
  let results = (outs Tile_Tile:$count, Tile_Tile:$sum, Tile_Tile:$squares);
  let assemblyFormat = [{
    $source (`where` $exists^ `:` type($exists))? `run` $run attr-dict
    `:` type($source) `->` type($sum)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Whether threads that differ in `basis` hold terms of the same totals.
    bool combines(Coord basis) { return basis[Rows] || (basis[Cols] && basis[Cols] < int(getRun())); }
    /// What the results are, once the source has a layout.
    RankedTensorType inferType();
  }];
}

def Tile_AnyOp : Tile_Op<"any", [Pure]> {
  let summary = "Whether any element of a tile that this warp holds is true";
  let description = [{
    The result may differ from warp to warp, so a branch on it must keep to
    registers. It suits work that changes nothing where the elements are false.
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs I1:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Tile_TransposeOp : Tile_Op<"transpose", [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Transposes a loaded tile, to be the second operand of a dot";
  let description = [{
    Promotion puts the source in shared memory, where one buffer serves both forms.

    ```mlir
    %keys = tile.transpose %k : tensor<64x128xf16> -> tensor<128x64xf16>
    ```
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_RepeatOp : Tile_Op<"repeat", [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Repeats each row of a loaded tile, `times` times";
  let description = [{
    `result[m, n] = source[m / times, n]`, where `times` is a power of two.
    Promotion puts the source in shared memory, from which each thread reads its own.

    ```mlir
    %all = tile.repeat %lines times 4 : tensor<32x64xf16> -> tensor<128x64xf16>
    ```
  }];
  let arguments = (ins Tile_Tile:$source, ConfinedAttr<I32Attr, [IntPowerOf2]>:$times);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source `times` $times attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_UnfoldOp : Tile_Op<"unfold", [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "A tile of a view that is laid over another tile";
  let description = [{
    As `tile.load` reads a tensor, this reads `source`, in row-major order. The
    view has constant sizes. One axis of its columns runs along a row of the
    source, and the others step by whole rows. Its rows fill the result. Where
    its columns end early or fail a guard it gives zeros, which the source's last
    row must hold unless the kernel is `planar`.

    Promotion puts the source in shared memory, so that overlapping windows cost
    no more global traffic.

    ```mlir
    %a = tile.unfold #windows of %halo[%c0, %k] : tensor<192x64xf16> -> tensor<128x32xf16>
    ```
  }];
  let arguments = (ins Tile_Tile:$source, I32:$batch, I32:$col, Tile_ViewAttr:$view);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    qualified($view) `of` $source `[` $batch `,` $col `]` attr-dict
    `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_DotOp : Tile_Op<"dot", [Pure, AllTypesMatch<["c", "result"]>]> {
  let summary = "Multiplies two tiles, and accumulates in f32";
  let description = [{
    `result[m, n] = c[m, n] + sum over k of a[m, k] * b[n, k]`

    The layouts decide the instruction: mma.sync if they are its own, and FMA
    if each thread holds all that its results need. mma.sync rounds f32 operands
    to TF32.

    If `b` has several times as many rows as `c` has columns, this is a batch of
    so many products, which all three tiles stack along their rows. Only FMA
    takes those. Short of that, `b` may be padded with rows and columns, which
    are not read.

    If `c` has several times as many rows as `a`, it stacks so many parts of the sum, which
    take mma.sync's slices of `k` in turn. Each has warps of its own: that is sliced-K.

    With a `diagonal` of `groups, width, depth`, the columns go to the groups in
    turn, `width` at a time, and the terms `depth` at a time, counting from term
    `first`. A column then sums only its own group's terms. Only mma.sync takes that.
  }];
  let arguments = (ins Tile_Tile:$a, Tile_Tile:$b, Tile_Tile:$c,
                       OptionalAttr<Tile_DiagonalAttr>:$diagonal,
                       OptionalAttr<ConfinedAttr<I32Attr, [IntNonNegative]>>:$first);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$a, "::mlir::Value":$b,
                                 "::mlir::Value":$c), [{
    build($_builder, $_state, type, a, b, c, ::mlir::DenseI32ArrayAttr(), ::mlir::IntegerAttr());
  }]>];
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$a `,` $b `,` $c attr-dict `:` type($a) `,` type($b) `->` type($c)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// What the layouts call for, if there are any and they suit an atom.
    std::optional<Atom> getAtom();
    /// How many products are stacked.
    int getBatches();
    /// How many parts of one sum are stacked.
    int getParts();
  }];
}

def Tile_ConvertOp : Tile_Op<"convert", [Pure, SameOperandsAndResultShape,
                                         SameOperandsAndResultElementType]> {
  let summary = "The same tile in another layout";
  let description = [{
    Promotion sends it through shared memory, unless each element stays in its
    thread.
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
}

def Tile_SliceOp : Tile_Op<"slice", [Pure, SameOperandsAndResultElementType]> {
  let summary = "A part of a tile, in the same layout";
  let description = [{
    Each element stays in its register, so it costs nothing. With `run`, it takes so many
    columns, and then leaves as many out, in turn.
  }];
  let arguments = (ins Tile_Tile:$source, Tile_PlaceAttr:$origin,
                       OptionalAttr<ConfinedAttr<I32Attr, [IntPowerOf2]>>:$run);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$source,
                                 "::mlir::DenseI32ArrayAttr":$origin), [{
    build($_builder, $_state, type, source, origin, ::mlir::IntegerAttr());
  }]>];
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $source `at` $origin (`run` $run^)? attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_StackOp : Tile_Op<"stack", [Pure, SameTypeOperands, SameOperandsAndResultElementType]> {
  let summary = "Tiles one below the other, in the same layout";
  let description = [{ Each element stays in its register, so it costs nothing. }];
  let arguments = (ins Variadic<Tile_Tile>:$parts);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$parts attr-dict `:` functional-type($parts, $result)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

def Tile_AllocOp : Tile_Op<"alloc"> {
  let summary = "A buffer in shared memory";
  let description = [{
    It lives from its first use to its last. Allocation gives it a byte `offset`.
  }];
  let arguments = (ins OptionalAttr<ConfinedAttr<I32Attr, [IntNonNegative]>>:$offset);
  let results = (outs Res<Tile_SharedType, "", [MemAlloc]>:$result);
  let assemblyFormat = "(`at` $offset^)? attr-dict `:` qualified(type($result))";
}

def Tile_CopyOp : Tile_GlobalOp<"copy", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Starts to copy a tile of a view into a slot";
  let description = [{
    The place is as for `tile.load`, and the layout says which thread copies
    what. The buffer belongs to a `tile.ring`, which says when the slot may be read.

    ```mlir
    tile.copy #view of %x[%b, %m, %k] by #layout into %buffer[%slot]
        : !tile.global<f16, align 16> -> !tile.shared<3x128x64xf16, cols>
    ```
  }];
  let arguments = !con(place, (ins Tile_SharedType:$buffer, I32:$slot,
                                   Tile_LayoutAttr:$layout));
  let assemblyFormat = placeFormat # [{
    `by` qualified($layout) `into` $buffer `[` $slot `]` attr-dict
    `:` qualified(type($tensor)) `->` qualified(type($buffer))
  }];
}

def Tile_BarrierOp : Tile_Op<"barrier"> {
  let summary = "Waits for the whole block";
  let assemblyFormat = "attr-dict";
}

def Tile_ReadOp : Tile_Op<"read"> {
  let summary = "Reads a part of a slot into registers";
  let description = [{
    With `times`, it reads from the slot's start what `tile.repeat` gives. If `transposed`, it reads a
    part of the slot's transpose.

    ```mlir
    %a = tile.read %buffer[%slot] at [0, 16]
        : !tile.shared<3x128x64xf16, cols> -> tensor<128x16xf16, #layout>
    ```
  }];
  let arguments = (ins Arg<Tile_SharedType, "", [MemRead]>:$buffer, I32:$slot,
                       Tile_PlaceAttr:$origin,
                       OptionalAttr<ConfinedAttr<I32Attr, [IntPowerOf2]>>:$times, UnitAttr:$transposed);
  let results = (outs Tile_Tile:$result);
  let extraClassDeclaration = [{
    SharedLayout getLayout() { return getBuffer().getType().getLayout().transposedIf(getTransposed()); }
  }];
  let assemblyFormat = [{
    $buffer `[` $slot `]` `at` $origin (`times` $times^)? attr-dict
    `:` qualified(type($buffer)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_GatherOp : Tile_Op<"gather"> {
  let summary = "Reads a part of what `tile.unfold` gives from a buffer";
  let description = [{
    The view is in elements of a slot, which has a pitch. `col` counts tiles
    that are `width` wide, and the part starts at column `first` of that tile.
  }];
  let arguments = (ins Arg<Tile_SharedType, "", [MemRead]>:$buffer, I32:$slot, I32:$batch,
                       I32:$col, Tile_ViewAttr:$view,
                       ConfinedAttr<I32Attr, [IntPositive]>:$width,
                       ConfinedAttr<I32Attr, [IntNonNegative]>:$first);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    qualified($view) `of` $buffer `[` $slot `]` `[` $batch `,` $col `]` `at` $first `of` $width
    attr-dict `:` qualified(type($buffer)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_WriteOp : Tile_Op<"write"> {
  let summary = "Fills a slot from registers";
  let arguments = (ins Tile_Tile:$value, Arg<Tile_SharedType, "", [MemWrite]>:$buffer,
                       I32:$slot);
  let assemblyFormat = [{
    $value `,` $buffer `[` $slot `]` attr-dict
    `:` type($value) `->` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

include "convopt/Dialect/Tile/ClusterOps.td"
include "convopt/Dialect/Tile/PrologueOps.td"
include "convopt/Dialect/Tile/RingOps.td"
include "convopt/Dialect/Tile/WarpgroupOps.td"

#endif // CONVOPT_TILE_OPS
