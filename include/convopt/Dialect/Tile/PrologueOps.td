// Elementwise work on a halo, between its fetch and its unfolding.

class Tile_PrologueOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits # [SingleBlock]> {
  dag place = (ins I32:$batch, I32:$col, Tile_ViewAttr:$view);
  string placeFormat = "`within` qualified($view) `[` $batch `,` $col `]` $region attr-dict";
  let regions = (region SizedRegion<1>:$region);
  let hasRegionVerifier = 1;
}

def Tile_ApplyOp : Tile_PrologueOp<"apply", [AllTypesMatch<["source", "result"]>]> {
  let summary = "Applies a region to a loaded halo, a few rows at a time";
  let description = [{
    The source is all rows of the view, at that batch and column. The region takes a part of
    those rows and the part's number, and yields their new values. Elements that do not exist in
    the view stay zero, so padding comes after the region. Promotion makes this a `tile.update`.

    ```mlir
    %active = tile.apply %halo within #view[%b, %chunk] {
    ^bb0(%rows: tensor<32x64xf16>, %part: i32):
      %y = math.tanh %rows : tensor<32x64xf16>
      tile.yield %y : tensor<32x64xf16>
    } : tensor<352x64xf16>
    ```
  }];
  let arguments = !con((ins Tile_Tile:$source), place);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source" # placeFormat # "`:` type($source)";
}

def Tile_UpdateOp : Tile_PrologueOp<"update"> {
  let summary = "Does what `tile.apply` does to a slot, in place";
  let description = [{
    The buffer has a pitch. What the region computes without its arguments is computed once.
  }];
  let arguments = !con((ins Tile_SharedType:$buffer, I32:$slot), place);
  let assemblyFormat = "$buffer `[` $slot `]`" # placeFormat # "`:` qualified(type($buffer))";
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator, ParentOneOf<["ApplyOp", "UpdateOp"]>]> {
  let summary = "Gives a region's tile";
  let arguments = (ins Tile_Tile:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}
