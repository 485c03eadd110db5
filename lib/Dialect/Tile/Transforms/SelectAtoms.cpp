// Gives every tile a layout, in one sweep and with no solver.
//
// Tiles that must share a layout, such as the operands and result of an
// elementwise op or the values that a loop carries, form a class. A class takes
// its layout from the first of these that it meets:
//
//   1. the accumulator of a dot: the configured atom's;
//   2. an operand of a dot: the one that goes with that accumulator, unless it
//      has a prologue, which all threads share out as suits its loads;
//   3. a tile that is unfolded for no dot: one in which each thread has rows
//      whose windows overlap. Under a prologue, each has one vector of
//      channels, and so few scales;
//   4. a load or a store: the one that coalesces it. What the tiling itself
//      converts or gathers, or a cluster adds, is on its way to a store, which
//      so comes before any load. A tile whose rows are reduced has its warps
//      where the configuration says, since each warp along a row costs an
//      exchange.
//
// A dot or a store that needs something else gets a `tile.convert`. So does a
// reduction of rows that span warps: each of those warps reduces its own part,
// and then gets the results of all. Moments are stored as their source leaves
// them.

#include "convopt/Dialect/Tile/ElementTypes.h"
#include "convopt/Dialect/Tile/Passes.h"
#include "convopt/Schedule/Heuristics.h"
#include "convopt/Schedule/Legality.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/EquivalenceClasses.h"

#include <numeric>

namespace convopt::tile {
#define GEN_PASS_DEF_SELECTATOMSPASS
#include "convopt/Dialect/Tile/Passes.h.inc"
} // namespace convopt::tile

using namespace convopt;
using namespace convopt::tile;

/// Whether a trip through shared memory to `best` is worth making before
/// `store`.
static bool paysToStage(StoreOp store, const Layout &best) {
  Value tile = store.getValue();
  Dim dim = store.getView().closestDim();
  StoredTile stored = {shapeOf(tile), bytesOf(getElementTypeOrSelf(tile)), dim,
                       vectorWidth(store, dim)};
  return stored.paysToStage(layoutOf(tile), best, configOf(store),
                            *targetOf(store).architecture);
}

/// Lines that are to be unfolded must lie along the columns of shared memory.
static Layout footprintLayout(LoadOp load) {
  Coord shape = shapeOf(load);
  int bytes = bytesOf(load.getType().getElementType());
  if (!Footprint::of(load.getView(), bytes, configOf(load)).isTransposed)
    return coalescedLayout(load, shape);
  return Layout::coalesced({shape[Rows], 1}, Rows, 1, configOf(load).warps());
}

/// Takes shorter runs than `load` allows, if that leaves no thread idle.
static Layout prologueLayout(LoadOp load) {
  Coord shape = shapeOf(load);
  Dim dim = load.getView().closestDim();
  int warps = configOf(load).warps(),
      share = powerOfTwoIn(shape[Rows] * shape[Cols]) / (warps * kWarpSize);
  return Layout::coalesced(shape, dim,
                           std::clamp(share, 1, vectorWidth(load, dim)), warps);
}

/// Coalesces each warp's part of the tile, in a grid of warps_m by warps_n.
static Layout rowLayout(LoadOp load) {
  Config config = configOf(load);
  Coord warps = {config[Key::WarpsM], config[Key::WarpsN]}, whole, part;
  for (Dim dim : {Rows, Cols}) {
    whole[dim] = powerOfTwoIn(shapeOf(load)[dim]);
    part[dim] = std::max(whole[dim] / warps[dim], 1);
  }
  Dim closest = load.getView().closestDim();
  Layout layout =
      Layout::coalesced(part, closest, vectorWidth(load, closest), 1);
  for (Dim dim : {Cols, Rows}) {
    int step = 1;
    for (Coord basis : llvm::concat<Coord>(layout.registers, layout.lanes))
      step = std::max(step, 2 * basis[dim]);
    for (int count = warps[dim]; count > 1; count /= 2, step *= 2)
      layout.warps.push_back(Coord::along(dim, step < whole[dim] ? step : 0));
  }
  return layout;
}

static void gatherRows(ReduceOp reduce) {
  Value source = reduce.getSource();
  if (layoutOf(source).warps == layoutOf(reduce).warps || reduce.getByWarp())
    return;
  ImplicitLocOpBuilder builder(reduce.getLoc(), reduce);
  auto reduceTo = [&](Type type, Value tile, bool byWarp) -> Value {
    return ReduceOp::create(builder, type, tile, reduce.getMax(),
                            reduce.getKeepsNan(), byWarp);
  };
  if (shapeOf(reduce)[Cols] == 1)
    source = reduceTo(byWarpType(source), source, /*byWarp=*/true);
  Layout whole = layoutOf(source);
  whole.warps = layoutOf(reduce).warps;
  // Lanes that have the same several rows share out the warps' totals.
  int step = shapeOf(source)[Cols];
  if (shapeOf(reduce)[Cols] == 1 && whole.places(shapeOf(reduce)).size() > 1)
    for (Coord &lane : whole.lanes)
      if (lane == Coord{} && step > 2)
        lane[Cols] = step /= 2;
  auto inWhole = [&](Value tile) {
    return tileType(shapeOf(tile), getElementTypeOrSelf(tile),
                    builder.getAttr<LayoutAttr>(whole));
  };
  Value gathered = ConvertOp::create(builder, inWhole(source), source);
  Value reduced = reduceTo(inWhole(reduce), gathered, /*byWarp=*/false);
  // The layouts agree within the narrower result, so this moves nothing.
  reduce.replaceAllUsesWith(
      ConvertOp::create(builder, reduce.getType(), reduced).getResult());
  reduce.erase();
}

namespace {
class Selection {
public:
  explicit Selection(func::FuncOp kernel)
      : kernel(kernel), config(configOf(kernel)) {}
  LogicalResult run();

private:
  void unite(ValueRange values);
  void formClasses(Operation *op);
  SmallVector<Value> classOf(Value tile) {
    return llvm::to_vector(classes.members(tile));
  }
  AtomLayouts atomFor(DotOp dot);
  void assign(Value tile, const Layout &layout);
  void require(OpOperand &use, const Layout &layout);

  func::FuncOp kernel;
  Config config;
  llvm::EquivalenceClasses<Value> classes;
};
} // namespace

void Selection::unite(ValueRange values) {
  Value first;
  for (Value value : values) {
    if (!isTile(value.getType()))
      continue;
    first = first ? first : value;
    classes.unionSets(first, value);
  }
}

void Selection::formClasses(Operation *op) {
  for (Value result : op->getResults())
    unite(result);
  if (auto dot = dyn_cast<DotOp>(op)) {
    unite({dot.getC(), dot.getResult()});
  } else if (auto product = dyn_cast<AsyncDotOp>(op)) {
    unite({product.getC(), product.getResult()});
  } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
    for (auto [init, carried, yielded, result] :
         llvm::zip_equal(loop.getInitArgs(), loop.getRegionIterArgs(),
                         loop.getYieldedValues(), loop.getResults()))
      unite({init, carried, yielded, result});
  } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
    for (auto [index, result] : llvm::enumerate(branch.getResults()))
      unite({result, branch.thenYield().getOperand(index),
             branch.elseYield().getOperand(index)});
  } else if (auto moments = dyn_cast<MomentsOp>(op)) {
    unite(moments.getOperands());
    unite(moments.getResults());
  } else if (auto yield = dyn_cast<YieldOp>(op)) {
    unite({yield.getValue(), yield->getBlock()->getArgument(0)});
  } else if (op->getNumResults() != 0 &&
             !isa<ClusterSumOp, ConvertOp, RepeatOp, TransposeOp, UnfoldOp>(
                 op)) {
    unite(llvm::to_vector(
        llvm::concat<Value>(op->getOperands(), op->getResults())));
  }
}

AtomLayouts Selection::atomFor(DotOp dot) {
  Coord warps = {config[Key::WarpsM], config[Key::WarpsN]};
  if (infoOf(config.atom()).usesTensorCores) {
    Operands operands = *operandsOf(getElementTypeOrSelf(dot.getA()));
    return slicedLayouts(mmaLayouts(operands, warps, runOfProduct(config)),
                         operands, shapeOf(dot.getA())[Rows], dot.getParts());
  }

  if (Coord all = shapeOf(dot.getC()); dot.getBatches() > 1)
    return stackedFmaLayouts({all[Rows] / dot.getBatches(), all[Cols]}, warps);

  // The micro-kernel must divide every accumulator of the class, and its lanes
  // should lie the way that the results do in memory.
  Coord shape = {};
  Dim wide = Cols;
  for (Value tile : classOf(dot.getC())) {
    if (tile.getDefiningOp<DotOp>())
      for (Dim dim : {Rows, Cols})
        shape[dim] = std::gcd(shape[dim], shapeOf(tile)[dim]);
    for (Operation *user : tile.getUsers())
      if (auto store = dyn_cast<StoreOp>(user);
          store && shapeOf(tile)[Cols] > 1)
        wide = store.getView().closestDim();
  }
  return fmaLayouts(shape, warps, wide);
}

void Selection::assign(Value tile, const Layout &layout) {
  if (hasLayout(tile))
    return;
  auto encoding = LayoutAttr::get(tile.getContext(), layout);
  for (Value member : classOf(tile))
    member.setType(
        tileType(shapeOf(member), getElementTypeOrSelf(member), encoding));
}

void Selection::require(OpOperand &use, const Layout &layout) {
  Value tile = use.get();
  assign(tile, layout);
  if (layoutOf(tile) == layout.within(shapeOf(tile)))
    return;
  OpBuilder builder(use.getOwner());
  use.set(ConvertOp::create(builder, use.getOwner()->getLoc(),
                            tileType(shapeOf(tile), getElementTypeOrSelf(tile),
                                     builder.getAttr<LayoutAttr>(layout)),
                            tile));
}

LogicalResult Selection::run() {
  kernel.walk([&](Operation *op) { formClasses(op); });

  SmallVector<std::pair<DotOp, AtomLayouts>, 2> dots;
  kernel.walk([&](DotOp dot) {
    if (!dot.getAtom())
      dots.emplace_back(dot, atomFor(dot));
  });
  for (auto &[dot, atom] : dots)
    assign(dot.getC(), atom.c);
  for (auto &[dot, atom] : dots) {
    if (auto prologue = prologueOf(dot.getA()); prologue.size() > 1)
      assign(dot.getA(), prologueLayout(cast<LoadOp>(
                             *llvm::find_if(prologue, llvm::IsaPred<LoadOp>))));
    require(dot.getAMutable(), atom.a);
    require(dot.getBMutable(), atom.b);
  }

  kernel.walk([&](UnfoldOp unfold) {
    assign(unfold,
           slidingLayout(shapeOf(unfold),
                         bytesOf(unfold.getType().getElementType()), config));
    if (auto load = unfold.getSource().getDefiningOp<LoadOp>())
      assign(load, footprintLayout(load));
  });
  kernel.walk([&](ApplyOp apply) {
    assign(apply, footprintLayout(apply.getSource().getDefiningOp<LoadOp>()));
    Value part = apply.getBody()->getArgument(0);
    assign(part,
           Layout::coalesced(shapeOf(part), Cols,
                             kChunkBytes / bytesOf(getElementTypeOrSelf(part)),
                             config.prologueWarps()));
  });
  kernel.walk([&](MomentsOp moments) {
    Value source = moments.getSource();
    assign(source, Layout::coalesced(shapeOf(source), Cols, 1, config.warps()));
    for (Value total : moments.getResults())
      total.setType(moments.inferType());
  });
  kernel.walk([&](StoreOp store) {
    Value tile = store.getValue();
    auto followsStore = [](Value each) {
      return isa_and_present<ClusterSumOp, ConvertOp, IndexedLoadOp>(
          each.getDefiningOp());
    };
    if (!hasLayout(tile) && llvm::any_of(classOf(tile), followsStore))
      assign(tile, coalescedLayout(store, shapeOf(tile)));
  });
  SmallVector<LoadOp> loads;
  kernel.walk([&](LoadOp load) { loads.push_back(load); });
  kernel.walk([&](ReduceOp reduce) {
    if (!loads.empty() && shapeOf(loads.front()) == shapeOf(reduce.getSource()))
      assign(reduce, rowLayout(loads.front()));
  });
  for (LoadOp load : loads)
    assign(load, coalescedLayout(load, shapeOf(load)));
  kernel.walk([&](StoreOp store) {
    Value tile = store.getValue();
    Layout best = coalescedLayout(store, shapeOf(tile));
    assign(tile, best);
    if (!isa_and_present<MomentsOp, ReadOp>(tile.getDefiningOp()) &&
        paysToStage(store, best))
      require(store.getValueMutable(), best);
  });

  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    for (Value tile : op->getResults()) {
      if (!isa<TensorType>(tile.getType()))
        continue;
      if (isTile(tile.getType()))
        assign(tile, Layout::coalesced(shapeOf(tile), Cols, 1, config.warps()));
      if (!isTile(tile.getType()) ||
          layoutOf(tile).warps.size() != llvm::Log2_32_Ceil(warpsOf(op)))
        return errorAt(op, "this tile cannot be spread over the warps of {0}",
                       config.str());
    }
    return WalkResult::advance();
  });
  if (result.wasInterrupted())
    return failure();
  kernel.walk(gatherRows);
  return success();
}

LogicalResult tile::checkAtomsSelected(func::FuncOp kernel) {
  auto lacksLayout = [](Value value) {
    return isa<TensorType>(value.getType()) &&
           !(isTile(value.getType()) && hasLayout(value));
  };
  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    if (llvm::any_of(op->getResults(), lacksLayout))
      return errorAt(
          op, "this tile has no layout; run --convopt-select-atoms first");
    if (auto dot = dyn_cast<DotOp>(op); dot && !dot.getAtom())
      return errorAt(
          op,
          "this dot's layouts are no atom's; run --convopt-select-atoms first");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

namespace {
struct SelectAtoms : tile::impl::SelectAtomsPassBase<SelectAtoms> {
  void runOnOperation() override {
    for (func::FuncOp kernel : kernelsOf(getOperation()))
      if (failed(Selection(kernel).run()))
        return signalPassFailure();
  }
};
} // namespace
