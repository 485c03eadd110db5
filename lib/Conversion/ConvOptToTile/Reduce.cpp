// A reduction's tiling: a block takes one tile of the result, and adds up each
// total in turn.
//
//   for each total:
//     for each part t, and with `columns` each tile n of them:
//       total = combine(total, term(earlier totals, load(x, t, m, n)))
//     with `columns`: total = reduce(total)
//   store(region(totals, load(rest, m)), m)
//
// Each thread combines its own elements in the order of the loop, and threads
// meet only once for each total. A short loop is unrolled: all its loads are
// then in flight at once, and serve every total. They also serve a result that
// has columns of its own, as a norm's has.

#include "WorkLoop.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace convopt;

/// The most that are unrolled.
constexpr int64_t kUnrolledParts = kMaxSplit, kUnrolledColumnTiles = 8;
/// Tiles that the op dictates take more registers.
constexpr int64_t kUnrolledGivenTiles = 2;

/// The most elements of a tile that a thread has, if it loads further inputs
/// early.
constexpr int kShareBesideEarlyLoads = 16;

/// What `view` sees at one value of its first `axes` batch axes.
static View partOf(View view, unsigned axes, int64_t part) {
  auto &batch = view.dims[Batch];
  for (const Axis &axis : llvm::reverse(ArrayRef(batch).take_front(axes))) {
    int64_t extent = *axis.extent.constant(), digit = part % extent;
    part /= extent;
    view.offset += axis.stride * digit;
    for (auto [index, guard] : llvm::enumerate(view.guards))
      guard.offset += axis.weight(index) * digit;
  }
  batch.erase(batch.begin(), batch.begin() + axes);
  return view;
}

/// The view whose tiles the blocks walk over.
static View coveredBy(AggregateOp op) {
  if (!op.getTailOfAttr())
    return op.getColumns() ? op.getView(0) : op.getResultView();
  // They must divide the contraction's tiles.
  View tiles = op.getView(0);
  for (Dim dim : {Rows, Cols})
    for (Axis &axis : tiles.dims[dim])
      axis.extent = powerOfTwoIn(*axis.extent.constant());
  return tiles;
}

/// Tiles shrink to make room for many parts, but not for many columns.
static bool isUnrolled(AggregateOp op, const Size &columnTiles = 1) {
  std::optional<int64_t> parts = op.getPartCount().constant(),
                         tiles = columnTiles.constant();
  int64_t most = op.getTile() ? kUnrolledGivenTiles : kUnrolledColumnTiles;
  return parts > 0 && parts <= kUnrolledParts && tiles > 0 &&
         tiles <= (parts == 1 ? most : 1);
}

namespace {
class Reduction : KernelBuilder {
public:
  Reduction(AggregateOp op, const Config &config, Coord shape,
            SymbolTable &symbols)
      : KernelBuilder(op, config, symbols), op(op), shape(shape) {}
  LogicalResult build();

private:
  /// One part's tiles of the reduced inputs, and their place.
  struct Step {
    Value batch, col;
    /// A known part goes into the views, and so into each load's immediate.
    std::optional<int64_t> part;
    Tiles tiles = {};
    /// Where they give terms. Missing if they do throughout.
    Value exists = {};
  };
  using Term = function_ref<Value(const Step &)>;

  Value identity(StringRef kind) {
    return splat(kind == "sum" ? 0.0f : -INFINITY, shape);
  }
  /// Of a total: the tile, or with `columns` one column of it.
  Coord totalShape() {
    return {shape[Rows], op.getColumns() ? 1 : shape[Cols]};
  }
  /// The tiles of columns that one block reduces.
  Size columnTiles() {
    return op.getColumns() && !op.getSegments()
               ? op.getView(0).extent(Cols).ceilDiv(shape[Cols])
               : 1;
  }
  Value widened(Value total) {
    return op.getColumns() ? make<tile::BroadcastOp>(
                                 tile::tileType(shape, getF32Type()), total)
                           : total;
  }
  View partAt(const View &view, const Step &step) {
    return step.part ? partOf(view, op.getBatchAxes(), *step.part) : view;
  }
  void keepWithin(Value &exists, const View &view, const Step &step);
  Step fetch(Step step);
  Value combine(StringRef kind, Value before, Value term);
  Value totalOf(StringRef kind, Term term);
  Value count(const View &counted);
  TileIndex segmentAmong(const WorkItems &items);
  Value reload(unsigned input, Value col);
  Tiles restAt(Value col) {
    return llvm::map_to_vector(
        llvm::seq(op.getReduced(), op.getNumOperands()),
        [&](unsigned input) { return reload(input, col); });
  }
  LogicalResult spread(ValueRange totals);

  AggregateOp op;
  Coord shape;
  TileIndex index;
  /// All the steps, if they are unrolled.
  SmallVector<Step, 0> held;
  /// The further inputs, if they are loaded before the totals.
  Tiles early;
};
} // namespace

/// Keeps the elements that pass `whole`'s guards, and that a reduction of its
/// columns has.
void Reduction::keepWithin(Value &exists, const View &whole, const Step &step) {
  if (Value holds = existsIn(partAt(whole, step).simplified(),
                             {step.batch, index.row, step.col}, shape,
                             SmallVector<Dim>(op.getColumns(), Cols)))
    exists = exists ? make<arith::AndIOp>(exists, holds) : holds;
}

Reduction::Step Reduction::fetch(Step step) {
  for (unsigned input : llvm::seq(op.getReduced())) {
    const View &view = op.getView(input);
    Value loaded =
        load(input, {step.batch, index.row, step.col}, shape, /*step=*/{},
             /*end=*/{}, getAttr<tile::ViewAttr>(partAt(view, step)));
    if (FloatAttr fill = op.getFillAttr())
      loaded.getDefiningOp<tile::LoadOp>().setFillAttr(fill);
    else
      keepWithin(step.exists, view, step);
    step.tiles.push_back(loaded);
  }
  return step;
}

/// With nothing `before`, the term starts the total.
Value Reduction::combine(StringRef kind, Value before, Value term) {
  if (!before)
    return term;
  if (kind == "max")
    return make<arith::MaxNumFOp>(before, term);
  if (kind == "max_nan")
    return make<arith::MaximumFOp>(before, term);
  if (auto product = term.getDefiningOp<arith::MulFOp>())
    return make<math::FmaOp>(product.getLhs(), product.getRhs(), before);
  return make<arith::AddFOp>(before, term, arith::FastMathFlags::contract);
}

/// One pass over all the steps.
Value Reduction::totalOf(StringRef kind, Term term) {
  Value total;
  for (const Step &step : held)
    total = combine(kind, total, term(step));
  auto addPart = [&](Value part, Value outer) {
    Value batch =
        joinIndex(part, op.getResultView().extent(Batch), index.batch);
    auto add = [&](Value col, Value before) {
      return combine(kind, before, term(fetch({batch, col})));
    };
    return columnTiles() == 1
               ? add(index.col, outer)
               : loop({size(0), size(columnTiles())}, outer, add);
  };
  if (held.empty())
    total = loop({size(0), size(op.getPartCount())}, identity(kind), addPart);
  if (!op.getColumns())
    return total;
  return make<tile::ReduceOp>(tile::tileType(totalShape(), getF32Type()), total,
                              kind != "sum", kind == "max_nan");
}

/// Without guards, that needs no pass.
Value Reduction::count(const View &counted) {
  if (!counted.simplified().guards.empty())
    return totalOf("sum", [&](const Step &step) {
      Value exists, one = splat(1.0f, shape);
      keepWithin(exists, counted, step);
      return exists ? make<arith::SelectOp>(exists, one, identity("sum")) : one;
    });
  Size extent = op.getColumns() ? counted.extent(Cols) : 1;
  Value columns = size(extent), width = size(shape[Cols]);
  if (op.getSegments())
    columns =
        extent.isMultipleOf(shape[Cols])
            ? width
            : make<arith::MinUIOp>(
                  width, make<arith::SubIOp>(
                             columns, make<arith::MulIOp>(index.col, width)));
  auto asFloat = [&](Value n) {
    return make<arith::UIToFPOp>(getF32Type(), n);
  };
  return splat(
      make<arith::MulFOp>(asFloat(columns), asFloat(size(op.getPartCount()))),
      totalShape());
}

/// A tile of a further input, from the registers if it is a reduced one too.
Value Reduction::reload(unsigned input, Value col) {
  for (const Step &step : held)
    for (auto [reduced, tile] : llvm::enumerate(step.tiles))
      if (step.col == col && op.getBatchAxes() == 0 &&
          op.getOperand(reduced) == op.getOperand(input) &&
          op.getView(reduced) == op.getView(input))
        return tile;
  return load(input, {index.batch, index.row, col}, shape);
}

/// Stores results whose columns all see their row's totals.
LogicalResult Reduction::spread(ValueRange totals) {
  auto storeAt = [&](Value col) {
    Tiles tiles = totals;
    tiles.append(early.empty() ? restAt(col) : early);
    for (auto [result, value] :
         llvm::enumerate(apply(op.getRegion(), tiles, shape)))
      store(value, {index.batch, index.row, col}, result);
  };
  Size tiles = op.getResultView().extent(Cols).ceilDiv(shape[Cols]);
  if (tiles == 1 || (!held.empty() && tiles == columnTiles())) {
    for (int64_t col : llvm::seq(*tiles.constant()))
      storeAt(size(col));
  } else {
    auto columns = scf::ForOp::create(*this, size(0), size(tiles), size(1));
    setInsertionPointToStart(columns.getBody());
    storeAt(columns.getInductionVar());
  }
  return finish();
}

/// Blocks go through memory backwards. They then start with what the kernel
/// before has left in L2, and end with what the next will read first.
TileIndex Reduction::segmentAmong(const WorkItems &items) {
  const View &view = op.getView(0);
  TileOrder order = {.rows = RowOrder::Falling};
  if (view.closestDim() == Rows)
    order.rowGroup = std::max<int64_t>(view.dims[Rows]
                                           .back()
                                           .extent.ceilDiv(shape[Rows])
                                           .constant()
                                           .value_or(1),
                                       1);
  TileIndex place = WorkLoop(*this, items, order).getTile();
  place.col = make<arith::SubIOp>(size(items.cols - 1), place.col);
  return place;
}

LogicalResult Reduction::build() {
  const View &result = op.getResultView();
  tile::ConfigAttr split = op.getTailOfAttr();
  WorkItems items =
      WorkItems::covering(split ? tailOf(split.getValue()) : result, shape);
  if (op.getColumns())
    items.cols = op.getSegments() ? result.extent(Cols) : 1;
  index =
      op.getSegments() ? segmentAmong(items) : WorkLoop(*this, items).getTile();
  Share written = split ? WorkLoop::locateInTail(*this, result,
                                                 split.getValue(), index, shape)
                        : Share{index};
  continueIf(written.exists);

  if (Size cols = columnTiles(); isUnrolled(op, cols))
    for (int64_t part : llvm::seq(*op.getPartCount().constant()))
      for (int64_t col : llvm::seq(*cols.constant()))
        held.push_back(
            fetch({index.batch, cols == 1 ? index.col : size(col), part}));

  // A small kernel would wait for memory a second time.
  bool spreads =
      op.getColumns() && !op.getSegments() && result.extent(Cols) != 1;
  if (spreads && held.size() == 1 &&
      result.extent(Cols) == op.getView(0).extent(Cols) &&
      shape[Rows] * shape[Cols] <=
          kShareBesideEarlyLoads * getConfig().threads())
    early = restAt(index.col);

  Tiles totals, wide;
  auto addTotal = [&](Value total) {
    totals.push_back(total);
    wide.push_back(widened(total));
  };
  if (std::optional<View> counted = op.getCounted())
    addTotal(count(*counted));
  for (auto [number, region] : llvm::enumerate(op.getTerms())) {
    StringRef kind = op.getKind(number);
    addTotal(totalOf(kind, [&](const Step &step) {
      Tiles arguments = wide;
      arguments.append(step.tiles);
      if (op.getIndexed())
        arguments.push_back(indicesOf(Cols, step.col, shape));
      Value term = apply(region, arguments, shape).front();
      return step.exists
                 ? make<arith::SelectOp>(step.exists, term, identity(kind))
                 : term;
    }));
  }
  if (spreads)
    return spread(wide);
  return finishWithRegion(totals, op.getReduced(), written.index, totalShape());
}

/// A search along rows has many totals, each of which is a pass of its own. So
/// it spreads a row over enough threads to hold all of it.
static void widenForSearch(Config &config, const View &covered) {
  int cols = std::clamp<int64_t>(
      llvm::PowerOf2Ceil(covered.extent(Cols).constant().value_or(kMaxExtent)) /
          kUnrolledColumnTiles,
      4 * kWarpSize, kMostTileSide);
  config.set(Key::TileM, kLeastTileSide).set(Key::TileN, cols);
  config.set(Key::WarpsM, 1).set(Key::WarpsN, cols / kWarpSize);
}

LogicalResult convopt::tileOp(AggregateOp op, SymbolTable &symbols) {
  if (std::optional<ArrayRef<int>> warps = op.getWarps()) {
    Config config;
    config.set(Key::WarpsM, (*warps)[Rows]).set(Key::WarpsN, (*warps)[Cols]);
    return Reduction(op, config, tile::toCoord(*op.getTile()), symbols).build();
  }
  View covered = coveredBy(op);
  int64_t parts = isUnrolled(op) ? *op.getPartCount().constant() : 1;
  Config config = streamingConfig(
      covered, op.getView(0).closestDim() != covered.closestDim(),
      (parts - 1) * op.getReduced() + op.getInputs().size());
  if (op.getIndexed())
    widenForSearch(config, covered);
  // Wider vectors would leave some threads nothing of their own.
  int share = config[Key::TileM] * config[Key::TileN] / config.threads() *
              describeKernel(op).streams.front().elementBytes();
  if (share < config[Key::VectorBytes])
    config.set(Key::VectorBytes, std::max<int>(share, sizeof(float)));
  return Reduction(op, config, {config[Key::TileM], config[Key::TileN]},
                   symbols)
      .build();
}
