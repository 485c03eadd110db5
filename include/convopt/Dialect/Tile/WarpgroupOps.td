// Hopper's ops: wgmma, TMA, and warp roles.

def Tile_AsyncDotOp : Tile_Op<"async_dot", [AllTypesMatch<["c", "result"]>]> {
  let summary = "Starts a dot whose second operand is in shared memory";
  let description = [{
    This is one group of wgmma instructions. `a` is a tile, or a buffer too; a
    slot means nothing for a tile. The result has one use, in the same block: a
    `tile.dot_wait`, or the sum of another `async_dot`. Until the wait, the slots are
    being read. As for `tile.dot`, `b` may be padded. If `transposed`, its transpose is multiplied.

    wgmma truncates f32 operands, so they are rounded to TF32 on their way: a tile
    here, and a buffer by the `tile.write` or `tile.tma_load` that fills it.
  }];
  let arguments = (ins AnyTypeOf<[Tile_Tile, Tile_SharedType]>:$a, I32:$a_slot,
                       Tile_SharedType:$b, I32:$b_slot, Tile_Tile:$c, UnitAttr:$transposed);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $a `[` $a_slot `]` `,` $b `[` $b_slot `]` `,` $c attr-dict
    `:` qualified(type($a)) `,` qualified(type($b)) `->` type($c)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    SharedLayout getLayoutOfB() { return getB().getType().getLayout().transposedIf(getTransposed()); }
    /// The operands that are buffers, each with its slot.
    SmallVector<std::pair<Value, OpOperand *>, 2> getBuffers();
    /// The `tile.dot_wait` for the sum, after any products that add to it.
    Operation *getWait();
  }];
}

def Tile_DotWaitOp : Tile_Op<"dot_wait", [AllTypesMatch<["sum", "result"]>]> {
  let summary = "Waits until at most `pending` products are in flight";
  let description = [{ It takes and gives a sum, so that no use of that can move above it. }];
  let arguments = (ins Tile_Tile:$sum, ConfinedAttr<I32Attr, [IntNonNegative]>:$pending);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$sum `pending` $pending attr-dict `:` type($sum)";
}

def Tile_TmaLoadOp : Tile_GlobalOp<"tma_load", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Has TMA copy a tile of a view into an acquired slot";
  let description = [{
    The place is as for `tile.load`. Of a `common` tile, each block of a cluster
    loads its share and multicasts it. Into a buffer with a pitch it loads a halo:
    all of the view's rows, each of whose axes has a guard.
  }];
  let arguments = !con(place, (ins Tile_SharedType:$buffer, I32:$slot, Tile_RingType:$ring));
  let assemblyFormat = placeFormat # [{
    `into` $buffer `[` $slot `]` `on` $ring attr-dict
    `:` qualified(type($tensor)) `->` qualified(type($buffer))
  }];
}

def Tile_TmaStoreOp : Tile_GlobalOp<"tma_store", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Puts a tile into a buffer, and has TMA store it from there";
  let description = [{
    The place is as for `tile.load`. The tile is laid out as a sum of wgmma, and
    each warpgroup stores its own rows without waiting for the others. Stores take the
    buffer's slots in turn, and each first waits until the last one from its slot has read
    that. So stores whose buffers have one slot and one type may share their memory, and
    nothing else may. A buffer with more slots must serve all of a role's stores.
  }];
  let arguments = !con((ins Tile_Tile:$value, Tile_SharedType:$buffer), place);
  let assemblyFormat = "$value `through` $buffer `,`" # placeFormat # [{
    attr-dict `:` type($value) `,` qualified(type($buffer)) `->` qualified(type($tensor))
  }];
}

def Tile_WarpSpecializeOp : Tile_Op<"warp_specialize", [NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "Runs any number of roles side by side";
  let description = [{
    It holds only `tile.role`s. The block is made of their warpgroups, each of which is
    in exactly one. It starts with the SM's registers in equal shares, and the roles
    may not ask for more in all. Each ring is ready before any role starts. Nothing may follow.

    ```mlir
    tile.warp_specialize {
      tile.role "producer" warpgroups 2 to 3 registers 40 elected { ... }
      tile.role "consumers" warpgroups 0 to 2 registers 232 { ... }
    }
    ```
  }];
  let regions = (region SizedRegion<1>:$roles);
  let assemblyFormat = "$roles attr-dict";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    int getWarpgroups();
    int getThreads() { return getWarpgroups() * kWarpgroupWarps * kWarpSize; }
  }];
}

def Tile_RoleOp : Tile_Op<"role", [HasParent<"WarpSpecializeOp">, NoTerminator, SingleBlock,
                                   NoRegionArguments]> {
  let summary = "The program of the warpgroups from `first` up to, but without, `end`";
  let description = [{
    Layouts count warps from the role's first, and barriers concern only the role.
    If it is `elected`, a single thread runs it. With `registers`, each thread
    first gives up or takes registers until it has so many. The name is for readers.

    If its warpgroups work `apart`, each runs the program as if it were the whole role:
    on tiles of its own, with its own barriers and its own copy of each buffer that the role
    allocates. Each filling of a ring is then read by only one of them.
  }];
  let arguments = (ins StrAttr:$label,
                       ConfinedAttr<I32Attr, [IntNonNegative, IntMaxValue<7>]>:$first,
                       ConfinedAttr<I32Attr, [IntPositive, IntMaxValue<8>]>:$end,
                       OptionalAttr<ConfinedAttr<I32Attr, [IntMinValue<24>, IntMaxValue<256>]>>:$registers,
                       UnitAttr:$elected, UnitAttr:$apart);
  let regions = (region SizedRegion<1>:$program);
  let assemblyFormat = [{
    $label `warpgroups` $first `to` $end (`registers` $registers^)? (`elected` $elected^)?
    (`apart` $apart^)? $program attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int getWarpgroups() { return getEnd() - getFirst(); }
    /// How many times over the program runs, and the warps that run it once.
    int getCopies() { return getApart() ? getWarpgroups() : 1; }
    int getWarps() { return getWarpgroups() / getCopies() * kWarpgroupWarps; }
  }];
}

def Tile_GridSizeOp : Tile_Op<"grid_size", [Pure]> {
  let summary = "The blocks that were launched, which a persistent kernel's work may outnumber";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_WarpgroupOp : Tile_Op<"warpgroup", [Pure]> {
  let summary = "This warpgroup's number within its role";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_TurnOp : Tile_Op<"turn"> {
  let summary = "Waits for this warpgroup's turn, or with `pass` gives it to the next";
  let description = [{
    The first warpgroup has the first turn. Where warpgroups work apart, it has that
    without waiting, and every turn that is passed must be waited for.
  }];
  let arguments = (ins UnitAttr:$pass);
  let assemblyFormat = "(`pass` $pass^)? attr-dict";
}
