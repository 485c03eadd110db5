// Sends the operands of each dot through shared memory, so that a block fetches
// them once and in the order that suits global memory.
//
//                            acquire; copy(A) -> sa; copy(B) -> sb; commit
//   a = load(A)              await
//   b = load(B)        =>    for each slice j, unrolled:
//   c = dot(a, b, c)           c = dot(read(sa, j), read(sb, j), c)
//                            release
//
// The buffers of adjacent loads make a ring of one slot, which pipelining or
// warp specialization then lengthens. An operand with a prologue is computed in
// registers, and written into a buffer of the other operand's ring.
//
// Where there is no cp.async for it, a copy is a load and a write. A change of
// layout that moves data between threads becomes a write and a read too. Each
// buffer takes the swizzle under which its writer and reader conflict least.
// wgmma reads the buffers itself, in one `async_dot`.
// A tile that is unfolded is fetched once, and gathered from for each window.
// What is applied to it in between updates its buffer in place.
// One whose rows are repeated is fetched once too, and read as often as needed.
// One that is transposed shares its source's buffer.
// With `hoist`, a tile that is loaded outside a loop is also read outside it.
// With `residual_stages`, the epilogue's residuals are copied and read too.
// Expects layouts.

#include "convopt/Dialect/Tile/ElementTypes.h"
#include "convopt/Dialect/Tile/Passes.h"
#include "convopt/Schedule/Legality.h"
#include "convopt/Support/Remarks.h"

#include "mlir/IR/TypeUtilities.h"

namespace convopt::tile {
#define GEN_PASS_DEF_PROMOTESHAREDPASS
#include "convopt/Dialect/Tile/Passes.h.inc"
} // namespace convopt::tile

using namespace convopt;
using namespace convopt::tile;

constexpr int kLeastAsyncBytes = 4;

static bool feedsOnlyDots(Value tile) {
  return !tile.use_empty() && llvm::all_of(tile.getUses(), [](OpOperand &use) {
    auto dot = dyn_cast<DotOp>(use.getOwner());
    return dot ? &use != &dot.getCMutable() : isa<TransposeOp>(use.getOwner());
  });
}

static bool isTransposed(Value tile) {
  return tile.getDefiningOp<TransposeOp>();
}

/// Whether the atom reads this loaded tile straight from its buffer.
static bool feedsAsyncDot(Value tile) {
  return isa_and_present<LoadOp, TransposeOp>(tile.getDefiningOp()) &&
         feedsOnlyDots(tile) &&
         infoOf(configOf(tile.getDefiningOp()).atom()).operands ==
             MemorySpace::Shared;
}

static bool isUnfolded(Value tile) {
  return llvm::any_of(tile.getUsers(), llvm::IsaPred<UnfoldOp>);
}

static bool isRepeated(Value tile) {
  return llvm::any_of(tile.getUsers(), llvm::IsaPred<RepeatOp>);
}

static bool isFetchedResidual(Value tile) {
  auto load = tile.getDefiningOp<LoadOp>();
  return load && configOf(load)[Key::ResidualStages] && !load.getStep() &&
         !load.getFill() && !feedsOnlyDots(load) && !isUnfolded(load) &&
         isResidual(load.getView(), bytesOf(getElementTypeOrSelf(tile)));
}

/// Whether `tile` is what a prologue gives, in the layout of its dot.
static bool isComputedOperand(Value tile) {
  auto convert = tile.getDefiningOp<ConvertOp>();
  return convert && feedsOnlyDots(tile) &&
         !prologueOf(convert.getSource()).empty();
}

static Footprint footprintOf(LoadOp load) {
  Footprint footprint = Footprint::of(
      load.getView(), bytesOf(load.getType().getElementType()), configOf(load));
  auto unfold =
      cast<UnfoldOp>(*llvm::find_if(load->getUsers(), llvm::IsaPred<UnfoldOp>));
  if (feedsOnlyDots(unfold) || infoOf(configOf(load).atom()).usesTensorCores)
    footprint.terms = *unfold.getView().extent(Cols).constant();
  return footprint;
}

/// The dimension whose neighbours should be adjacent in a promoted tile's
/// buffer.
static Dim contiguousDim(Value tile) {
  if (auto transpose = tile.getDefiningOp<TransposeOp>())
    return across(contiguousDim(transpose.getSource()));
  if (isUnfolded(tile))
    return footprintOf(tile.getDefiningOp<LoadOp>()).isPlanar ? Rows : Cols;
  if (feedsAsyncDot(tile) &&
      !infoOf(*operandsOf(getElementTypeOrSelf(tile))).isTransposable)
    return Cols;
  if (auto load = tile.getDefiningOp<LoadOp>())
    return load.getView().simplified().closestDim();
  // FMA then needs the registers of only one term at a time.
  if (isComputedOperand(tile) &&
      configOf(tile.getDefiningOp()).atom() == Atom::Fma)
    return Rows;
  if (feedsOnlyDots(tile))
    return Cols;
  Layout layout = layoutOf(tile);
  return (layout.registers.empty() ? layout.lanes[0]
                                   : layout.registers[0])[Rows]
             ? Rows
             : Cols;
}

/// Of a promoted tile's buffer, before any swizzle.
static SharedLayout plainLayout(Value tile) {
  int bytes = bytesOf(getElementTypeOrSelf(tile));
  if (auto load = tile.getDefiningOp<LoadOp>(); isUnfolded(tile))
    return footprintOf(load).layout(shapeOf(tile), bytes, configOf(load));
  return {shapeOf(tile), bytes, contiguousDim(tile)};
}

static RankedTensorType reshaped(Value tile, Coord shape) {
  return cast<RankedTensorType>(tile.getType())
      .clone({shape[Rows], shape[Cols]});
}

namespace {
class Promotion {
public:
  explicit Promotion(func::FuncOp kernel)
      : kernel(kernel), builder(kernel),
        vectorBytes(configOf(kernel)[Key::VectorBytes]) {}
  void run(bool operands);

private:
  int depthOf(DotOp dot) const;
  Value allocate(Value tile, const Layout &writer, int writerBytes);
  Value firstSlot();
  Value slotOf(Value tile);
  void fill(LoadOp load, Value slot);
  void fill(ArrayRef<LoadOp> loads, ConvertOp computed);
  void fill(ConvertOp convert);
  Value gather(UnfoldOp unfold, int first, Coord shape);
  Value part(Value tile, Coord origin, Coord shape);
  void read(RepeatOp repeat);
  void update(ApplyOp apply);
  void multiply(DotOp dot);
  void slice(DotOp dot);

  func::FuncOp kernel;
  OpBuilder builder;
  int vectorBytes;
  /// The promoted tiles, and their buffers.
  llvm::MapVector<Value, Value> buffers;
  /// The await after which each promoted load may be read.
  DenseMap<Value, AwaitOp> awaits;
  Value zero;
};
} // namespace

int Promotion::depthOf(DotOp dot) const {
  // FMA takes more than one step at a time only to read vectors along the
  // reduction.
  auto readsAcross = [&](Value tile) {
    return buffers.contains(tile) && contiguousDim(tile) == Rows;
  };
  Atom atom = *dot.getAtom();
  if (atom == Atom::Fma && readsAcross(dot.getA()) && readsAcross(dot.getB()))
    return 1;
  return std::min(
      sliceDepth(atom, *operandsOf(getElementTypeOrSelf(dot.getA()))) *
          dot.getParts(),
      powerOfTwoIn(shapeOf(dot.getA())[Cols]));
}

Value Promotion::allocate(Value tile, const Layout &writer, int writerBytes) {
  Type element = getElementTypeOrSelf(tile);
  SharedLayout shared = plainLayout(tile);
  Coord part = shared.shape;
  if (auto dot = llvm::find_if(tile.getUsers(), llvm::IsaPred<DotOp>);
      feedsOnlyDots(tile) && dot != tile.user_end())
    part[Cols] = depthOf(cast<DotOp>(*dot));
  if (feedsAsyncDot(tile) || isFetchedResidual(tile) || isRepeated(tile))
    shared.useHardwareSwizzle();
  else if (!isUnfolded(tile))
    shared.chooseSwizzle(
        {writeAccess(kernel, shared, writer, writerBytes),
         shared.readAccess(layoutOf(tile), part, vectorBytes)});

  OpBuilder entry(firstSlot().getDefiningOp());
  return buffers[tile] = AllocOp::create(entry, tile.getLoc(),
                                         SharedType::get(1, element, shared),
                                         IntegerAttr());
}

Value Promotion::firstSlot() {
  if (!zero) {
    auto entry = OpBuilder::atBlockBegin(&kernel.front());
    zero = buildSize(entry, kernel.getLoc(), 0);
  }
  return zero;
}

Value Promotion::slotOf(Value tile) {
  AwaitOp await = awaits.lookup(tile);
  return await ? await.getSlot() : firstSlot();
}

/// Why cp.async cannot bring `load`'s tile, `bytes` at a time. Empty if it can.
static StringRef whyNotAsynchronous(LoadOp load, int bytes) {
  Type element = load.getType().getElementType();
  if (!targetOf(load).architecture->hasAsyncCopy())
    return "the target has no cp.async";
  if (contiguousDim(load) != load.getView().closestDim() ||
      (isUnfolded(load) && footprintOf(load).isTransposed))
    return "cp.async cannot transpose";
  if (feedsAsyncDot(load) && infoOf(*operandsOf(element)).isRounded)
    return "cp.async cannot round to TF32, and wgmma would truncate";
  if (bytes < kLeastAsyncBytes)
    return "its aligned runs are shorter than the 4 bytes that cp.async needs";
  return {};
}

/// Which thread brings which elements of `load`'s tile, and its bytes at a
/// time.
static std::pair<Layout, int> fillLayout(LoadOp load) {
  Layout layout =
      isUnfolded(load) ? layoutOf(load) : coalescedLayout(load, shapeOf(load));
  return {layout, bytesOf(load.getType().getElementType())
                      << layout.registers.size()};
}

void Promotion::fill(LoadOp load, Value slot) {
  auto [layout, bytes] = fillLayout(load);
  auto encoding = builder.getAttr<LayoutAttr>(layout);

  StringRef obstacle = whyNotAsynchronous(load, bytes);
  if (isProducersTile(load, plainLayout(load)) || obstacle.empty()) {
    CopyOp::create(builder, load.getLoc(), load.getTensor(), load.getBatch(),
                   load.getRow(), load.getCol(), load.getEnable(),
                   load.getEnd(), load.getViewAttr(), load.getStepAttr(),
                   load.getCommonAttr(), buffers[load], slot, encoding);
    return;
  }
  remarkMissed(load, "async-copy", "this tile passes through registers: {0}",
               obstacle);
  Value fetched = builder.clone(*load)->getResult(0);
  fetched.setType(
      tileType(shapeOf(load), load.getType().getElementType(), encoding));
  WriteOp::create(builder, load.getLoc(), fetched, buffers[load], slot);
}

/// Brings adjacent loads through one ring, with any `computed` operand that
/// follows them.
void Promotion::fill(ArrayRef<LoadOp> loads, ConvertOp computed) {
  SmallVector<Value> filled;
  for (LoadOp load : loads) {
    auto [layout, bytes] = fillLayout(load);
    filled.push_back(allocate(load, layout, bytes));
  }
  if (computed)
    filled.push_back(
        allocate(computed, layoutOf(computed.getSource()), vectorBytes));
  Location loc = loads.back()->getLoc();
  builder.setInsertionPointAfterValue(firstSlot());
  Value ring = RingOp::create(builder, loc, builder.getType<RingType>(), filled,
                              /*mbarriers=*/false, IntegerAttr());

  builder.setInsertionPointAfter(loads.back());
  Value empty = AcquireOp::create(builder, loc, builder.getI32Type(), ring);
  for (LoadOp load : loads)
    fill(load, empty);
  // A write waits for its load, so all fetches start before the first.
  for (Operation *op : empty.getDefiningOp<AcquireOp>().getFills())
    if (isa<WriteOp>(op))
      op->moveBefore(builder.getBlock(), builder.getInsertionPoint());
  if (computed)
    WriteOp::create(builder, loc, computed.getSource(), filled.back(), empty);
  CommitOp::create(builder, loc, ring);
  auto await = AwaitOp::create(builder, loc, builder.getI32Type(), ring,
                               /*covered=*/false);
  if (computed)
    awaits[computed] = await;
  for (LoadOp load : loads) {
    awaits[load] = await;
    if (isFetchedResidual(load))
      load.replaceAllUsesWith(part(load, {}, shapeOf(load)));
  }
}

void Promotion::fill(ConvertOp convert) {
  builder.setInsertionPoint(convert);
  Value buffer = allocate(convert, layoutOf(convert.getSource()), vectorBytes);
  WriteOp::create(builder, convert.getLoc(), convert.getSource(), buffer,
                  firstSlot());
  if (!feedsOnlyDots(convert))
    convert.replaceAllUsesWith(part(convert, {}, shapeOf(convert)));
}

Value Promotion::gather(UnfoldOp unfold, int first, Coord shape) {
  Value buffer = buffers.lookup(unfold.getSource());
  SharedLayout shared = cast<SharedType>(buffer.getType()).getLayout();
  Coord steps = {shared.pitch, shared.pitch};
  steps[shared.contiguous] = 1;
  View view = unfold.getView();
  auto place = [&](Size &distance) {
    int64_t elements = *distance.constant(), width = shared.shape[Cols];
    distance = elements / width * steps[Rows] + elements % width * steps[Cols];
  };
  place(view.offset);
  for (auto &axes : view.dims)
    for (Axis &axis : axes)
      place(axis.stride);
  return GatherOp::create(builder, unfold.getLoc(), reshaped(unfold, shape),
                          buffer, slotOf(unfold.getSource()), unfold.getBatch(),
                          unfold.getCol(),
                          builder.getAttr<ViewAttr>(view.simplified()),
                          builder.getI32IntegerAttr(shapeOf(unfold)[Cols]),
                          builder.getI32IntegerAttr(first));
}

Value Promotion::part(Value tile, Coord origin, Coord shape) {
  if (auto unfold = tile.getDefiningOp<UnfoldOp>())
    return gather(unfold, origin[Cols], shape);
  auto at = builder.getDenseI32ArrayAttr(origin);
  OpBuilder::InsertionGuard guard(builder);
  if (AwaitOp await = awaits.lookup(tile);
      await && configOf(kernel)[Key::Hoist] &&
      await->getBlock() != builder.getBlock())
    builder.setInsertionPointAfter(await);
  if (Value buffer = buffers.lookup(tile))
    return ReadOp::create(builder, tile.getLoc(), reshaped(tile, shape), buffer,
                          slotOf(tile), at, /*times=*/IntegerAttr(),
                          isTransposed(tile));
  return SliceOp::create(builder, tile.getLoc(), reshaped(tile, shape), tile,
                         at);
}

void Promotion::read(RepeatOp repeat) {
  IRRewriter(repeat).replaceOpWithNewOp<ReadOp>(
      repeat, repeat.getType(), buffers.lookup(repeat.getSource()),
      slotOf(repeat.getSource()), builder.getDenseI32ArrayAttr({0, 0}),
      repeat.getTimesAttr());
}

void Promotion::update(ApplyOp apply) {
  builder.setInsertionPoint(apply);
  UpdateOp::create(builder, apply.getLoc(), buffers.lookup(apply.getSource()),
                   slotOf(apply.getSource()), apply.getBatch(), apply.getCol(),
                   apply.getViewAttr())
      .getRegion()
      .takeBody(apply.getRegion());
  // With a producer, the ring will say when the update is done.
  if (!configOf(kernel)[Key::Producer])
    BarrierOp::create(builder, apply.getLoc());
  apply.erase();
}

void Promotion::multiply(DotOp dot) {
  builder.setInsertionPoint(dot);
  Value a = dot.getA();
  if (feedsAsyncDot(a) && !configOf(kernel)[Key::Hoist])
    a = buffers.lookup(a);
  else if (buffers.contains(a) || a.getDefiningOp<UnfoldOp>())
    a = part(a, {}, shapeOf(a));
  Value sum =
      AsyncDotOp::create(builder, dot.getLoc(), dot.getType(), a,
                         isTile(a.getType()) ? firstSlot() : slotOf(dot.getA()),
                         buffers.lookup(dot.getB()), slotOf(dot.getB()),
                         dot.getC(), isTransposed(dot.getB()));
  dot.replaceAllUsesWith(
      DotWaitOp::create(builder, dot.getLoc(), dot.getType(), sum, 0)
          .getResult());
  dot.erase();
}

void Promotion::slice(DotOp dot) {
  builder.setInsertionPoint(dot);
  int depth = depthOf(dot);
  Value sum = dot.getC();
  for (int k = 0; k < shapeOf(dot.getA())[Cols]; k += depth) {
    Value a = part(dot.getA(), {0, k}, {shapeOf(dot.getA())[Rows], depth});
    Value b = part(dot.getB(), {0, k},
                   {shapeOf(dot)[Cols] * dot.getBatches(), depth});
    sum = DotOp::create(
        builder, dot.getLoc(), sum.getType(), a, b, sum, dot.getDiagonalAttr(),
        dot.getDiagonal()
            ? builder.getI32IntegerAttr(dot.getFirst().value_or(0) + k)
            : nullptr);
  }
  dot.replaceAllUsesWith(sum);
  dot.erase();
}

/// Gives the slot back as soon as its last reader is done.
static void releaseAfterReaders(AwaitOp await) {
  Operation *last = await;
  for (Value buffer : await.getRing().getDefiningOp<RingOp>().getBuffers()) {
    for (Operation *user : buffer.getUsers()) {
      if (auto product = dyn_cast<AsyncDotOp>(user))
        user = product.getWait();
      user = await->getBlock()->findAncestorOpInBlock(*user);
      if (user && last->isBeforeInBlock(user))
        last = user;
    }
  }
  OpBuilder builder(last->getNextNode());
  ReleaseOp::create(builder, await.getLoc(), await.getRing(), Value());
}

/// Each await is a barrier, so adjacent loads share one. A producer's awaits
/// are not, so there a tile waits only for the other operand of its dot, unless
/// both are resident.
static bool sharesRing(LoadOp before, LoadOp load) {
  Config config = configOf(load);
  return before == load->getPrevNode() &&
         (!config[Key::Producer] ||
          (config[Key::Resident] && feedsOnlyDots(load)) ||
          (feedsOnlyDots(load) &&
           isProducersTile(before, plainLayout(before)) ==
               isProducersTile(load, plainLayout(load)) &&
           llvm::equal(before->getUsers(), load->getUsers())));
}

void Promotion::run(bool operands) {
  SmallVector<SmallVector<LoadOp>> runs;
  SmallVector<ConvertOp> converts;
  SmallVector<UnfoldOp> unfolds;
  SmallVector<DotOp> dots;
  SmallVector<ApplyOp> applies;
  kernel.walk([&](ApplyOp apply) {
    apply.replaceAllUsesWith(apply.getSource());
    applies.push_back(apply);
  });
  kernel.walk([&](Operation *op) {
    if (auto load = dyn_cast<LoadOp>(op);
        load &&
        (isUnfolded(load) || isRepeated(load) ||
         (operands && (feedsOnlyDots(load) || isFetchedResidual(load))))) {
      if (runs.empty() || !sharesRing(runs.back().back(), load))
        runs.emplace_back();
      runs.back().push_back(load);
      buffers.insert({load, nullptr});
    } else if (auto convert = dyn_cast<ConvertOp>(op)) {
      if (!crossesThreads(convert))
        return;
      converts.push_back(convert);
      buffers.insert({convert, nullptr});
    } else if (auto unfold = dyn_cast<UnfoldOp>(op)) {
      unfolds.push_back(unfold);
    } else if (auto dot = dyn_cast<DotOp>(op)) {
      dots.push_back(dot);
    }
  });

  for (ArrayRef<LoadOp> loads : runs) {
    auto next = dyn_cast<ConvertOp>(loads.back()->getNextNode());
    bool joins =
        next && llvm::is_contained(converts, next) && isComputedOperand(next);
    fill(loads, joins ? next : nullptr);
    if (joins)
      llvm::erase(converts, next);
  }
  for (ConvertOp convert : converts)
    fill(convert);
  for (ApplyOp apply : applies)
    update(apply);
  kernel.walk([&](TransposeOp transpose) {
    if (Value buffer = buffers.lookup(transpose.getSource())) {
      buffers[transpose] = buffer;
      awaits.insert({transpose, awaits.at(transpose.getSource())});
    }
  });
  auto isOnChip = [&](Value tile) {
    return buffers.contains(tile) || tile.getDefiningOp<UnfoldOp>();
  };
  for (DotOp dot : dots)
    if (feedsAsyncDot(dot.getB()) && buffers.contains(dot.getB()))
      multiply(dot);
    else if (isOnChip(dot.getA()) || isOnChip(dot.getB()))
      slice(dot);
  for (UnfoldOp unfold : unfolds) {
    builder.setInsertionPoint(unfold);
    if (!unfold.use_empty())
      unfold.replaceAllUsesWith(gather(unfold, 0, shapeOf(unfold)));
    unfold.erase();
  }
  kernel.walk([&](RepeatOp repeat) { read(repeat); });
  for (ArrayRef<LoadOp> loads : runs)
    releaseAfterReaders(awaits.at(loads.front()->getResult(0)));
  for (auto [tile, buffer] : llvm::reverse(buffers))
    tile.getDefiningOp()->erase();
}

static void remarkOnUnpromoted(func::FuncOp kernel, bool hasStages) {
  kernel.walk([&](LoadOp load) {
    if (llvm::none_of(load->getUsers(), llvm::IsaPred<DotOp>))
      return;
    if (!hasStages)
      remarkMissed(load, "promotion", "this operand is not promoted: stages=0");
    else if (!feedsOnlyDots(load))
      remarkMissed(load, "promotion",
                   "this operand is not promoted: it has a use other than as a "
                   "factor of a dot");
  });
}

namespace {
struct PromoteShared : tile::impl::PromoteSharedPassBase<PromoteShared> {
  using Base::Base;

  void runOnOperation() override {
    for (func::FuncOp kernel : kernelsOf(getOperation())) {
      if (failed(checkAtomsSelected(kernel)))
        return signalPassFailure();
      bool hasStages = configOf(kernel)[Key::Stages] > 0;
      if (operands && wantsRemarks(kernel))
        remarkOnUnpromoted(kernel, hasStages);
      Promotion(kernel).run(operands && hasStages);
      kernel.walk([](ClusterSumOp sum) { promote(sum); });
    }
  }
};
} // namespace
