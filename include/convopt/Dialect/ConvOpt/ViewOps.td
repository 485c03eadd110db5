// The internal ops, which see their operands through views. ConvOptOps.td includes this.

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
