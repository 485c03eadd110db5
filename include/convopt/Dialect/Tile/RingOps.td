// The one protocol by which tiles pass through shared memory, as in CUTLASS's pipelines.

def Tile_RingType : TypeDef<Tile_Dialect, "Ring"> {
  let mnemonic = "ring";
  let summary = "Slots that are filled and read in turn, and each thread's place among them";
}

def Tile_RingOp : Tile_Op<"ring"> {
  let summary = "Makes a ring of the slots of buffers that are filled together";
  let description = [{
    Each filling goes through four ops, and each of them takes the fillings in order.

    ```mlir
    %ring = tile.ring %a, %b : ...
    %empty = tile.acquire %ring
    // Fill %a[%empty] and %b[%empty].
    tile.commit %ring
    %full = tile.await %ring
    // Read %a[%full] and %b[%full].
    tile.release %ring
    ```

    Without `mbarriers`, the same threads fill and read, and they keep in step by groups
    of cp.async and by barriers. Each step of a loop must then acquire, commit, await and
    release equally often. With `mbarriers`, one role fills by TMA and others read. Each
    slot has a full and an empty mbarrier, to which allocation gives an `offset`.
  }];
  let arguments = (ins Variadic<Tile_SharedType>:$buffers, UnitAttr:$mbarriers,
                       OptionalAttr<ConfinedAttr<I32Attr, [IntNonNegative]>>:$offset);
  let results = (outs Tile_RingType:$result);
  let assemblyFormat = [{
    $buffers (`mbarriers` $mbarriers^)? (`at` $offset^)? attr-dict `:` qualified(type($buffers))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int getSlots();
    /// Changes the types of the buffers.
    void setSlots(int slots);
    /// What one filling brings.
    int getBytes();
    /// Whether a `tile.copy` fills any of the buffers.
    bool hasCopies();
    /// Whether the role that fills it has a `tile.settle`.
    bool settles();
  }];
}

class Tile_RingUse<string mnemonic> : Tile_Op<mnemonic> {
  let arguments = (ins Tile_RingType:$ring);
  let assemblyFormat = "$ring attr-dict";
}

def Tile_AcquireOp : Tile_RingUse<"acquire"> {
  let summary = "Waits until the next slot to fill is empty";
  let results = (outs I32:$slot);
  let extraClassDeclaration = [{
    /// The ops of this block that use the slot, in order.
    SmallVector<Operation *, 2> getFills();
  }];
}

def Tile_SettleOp : Tile_RingUse<"settle"> {
  let summary = "Waits until TMA has filled the acquired slot, which this role then changes";
  let description = [{
    The ring has mbarriers. Each slot gets a third, at which the role's warps arrive when they
    commit, and which the readers await.
  }];
  let arguments = (ins Tile_RingType:$ring, I32:$slot);
  let assemblyFormat = "$ring `[` $slot `]` attr-dict";
  let hasVerifier = 1;
}

def Tile_CommitOp : Tile_RingUse<"commit"> {
  let summary = "Ends the copies into the slot that was acquired";
  let description = [{
    The slot is full once they have landed. A `tile.write` may still follow, up to the
    slot's await, so that its load has longer to arrive.
  }];
}

def Tile_AwaitOp : Tile_RingUse<"await"> {
  let summary = "Waits until the next slot to read is full";
  let description = [{
    Without mbarriers, that is also a barrier. If copies fill this ring, it covers all
    earlier fillings of any ring. `covered` promises that such an await comes before this
    slot is read, and so this one waits for nothing.
  }];
  let arguments = (ins Tile_RingType:$ring, UnitAttr:$covered);
  let results = (outs I32:$slot);
  let assemblyFormat = "$ring (`covered` $covered^)? attr-dict";
}

def Tile_ReleaseOp : Tile_RingUse<"release"> {
  let summary = "Gives back the oldest slot that was awaited";
  let arguments = (ins Tile_RingType:$ring, Optional<I1>:$enable);
  let assemblyFormat = "$ring (`if` $enable^)? attr-dict";
}

def Tile_SkipOp : Tile_RingUse<"skip"> {
  let summary = "Passes over `count` fillings, which other warps await and release";
  let description = [{
    The ring has mbarriers, and these warps hold none of its slots. An mbarrier tells a
    filling only from the one before it in the same slot. So no await may follow
    until the other warps have awaited all of those fillings; a `tile.turn` can say so.
  }];
  let arguments = (ins Tile_RingType:$ring, I32:$count);
  let assemblyFormat = "$ring `by` $count attr-dict";
}

def Tile_DrainOp : Tile_RingUse<"drain"> {
  let summary = "Waits for the copies that nothing will await, and starts the ring afresh";
  let description = [{
    A pipelined loop fills slots past its last step, and the buffers' memory is free only
    when those have landed. A ring with mbarriers has no drain.
  }];
}
