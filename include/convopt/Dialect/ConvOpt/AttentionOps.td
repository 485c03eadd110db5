// Attention and its gradients. ConvOptOps.td includes this.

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
