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
// then in flight at once, and serve every total.

#include "WorkLoop.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace convopt;

/// The most that are unrolled.
constexpr int64_t kUnrolledParts = kMaxSplit, kUnrolledColumnTiles = 8;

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
static View coveredBy(ReduceOp op) {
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
static bool isUnrolled(ReduceOp op, const Size &columnTiles = 1) {
  std::optional<int64_t> parts = op.getPartCount().constant(),
                         tiles = columnTiles.constant();
  return parts > 0 && parts <= kUnrolledParts && tiles > 0 &&
         tiles <= (parts == 1 ? kUnrolledColumnTiles : 1);
}

namespace {
class Reduction : KernelBuilder {
public:
  Reduction(ReduceOp op, const Config &config, SymbolTable &symbols)
      : KernelBuilder(op, config, symbols), op(op),
        shape{config[Key::TileM], config[Key::TileN]} {}
  LogicalResult build();

private:
  /// One part's tiles of the reduced inputs, and their place along the columns.
  struct Step {
    Tiles tiles;
    Value col;
    /// Where they give terms. Missing if they do throughout.
    Value exists = {};
  };

  Value identity(unsigned total) {
    return splat(op.isMaximum(total) ? -INFINITY : 0.0f, shape);
  }
  Value indicesOf(Dim dim, Value place) {
    return make<tile::IotaOp>(tile::tileType(shape, getI32Type()),
                              make<arith::MulIOp>(place, size(shape[dim])),
                              dim);
  }
  Step fetch(Value batch, Value col, std::optional<int64_t> part);
  void keepBelow(Step &step, Value indices, const Size &end);
  void keepGuarded(Step &step, const View &view, Value batch);
  Value accumulate(Value before, ValueRange earlier, const Step &step);

  ReduceOp op;
  Coord shape;
  TileIndex index;
};
} // namespace

void Reduction::keepBelow(Step &step, Value indices, const Size &end) {
  Value holds = make<arith::CmpIOp>(arith::CmpIPredicate::ult, indices,
                                    splat(size(end), shape));
  step.exists = step.exists ? make<arith::AndIOp>(step.exists, holds) : holds;
}

void Reduction::keepGuarded(Step &step, const View &view, Value batch) {
  auto number = [&](const Size &value) { return splat(size(value), shape); };
  for (auto [guard, bounds] : llvm::enumerate(view.guards)) {
    Value sum = number(bounds.offset);
    for (auto [dim, rest] : {std::pair{Rows, indicesOf(Rows, index.row)},
                             {Cols, indicesOf(Cols, step.col)},
                             {Batch, splat(batch, shape)}}) {
      for (const Axis &axis : llvm::reverse(view.dims[dim])) {
        Value extent = number(axis.extent == 0 ? 1 : axis.extent);
        if (int64_t weight = axis.weight(guard))
          sum = make<arith::AddIOp>(
              sum, make<arith::MulIOp>(make<arith::RemUIOp>(rest, extent),
                                       number(weight)));
        rest = make<arith::DivUIOp>(rest, extent);
      }
    }
    keepBelow(step, sum, bounds.extent);
  }
}

/// A known `part` goes into the views, and so into each load's immediate.
Reduction::Step Reduction::fetch(Value batch, Value col,
                                 std::optional<int64_t> part) {
  Step step{{}, col};
  for (unsigned input : llvm::seq(op.getReduced())) {
    View view = op.getView(input);
    if (part)
      view = partOf(view, op.getBatchAxes(), *part);
    Value loaded = load(input, {batch, index.row, col}, shape, /*step=*/{},
                        /*end=*/{}, getAttr<tile::ViewAttr>(view));
    if (FloatAttr fill = op.getFillAttr())
      loaded.getDefiningOp<tile::LoadOp>().setFillAttr(fill);
    else
      keepGuarded(step, view.simplified(), batch);
    step.tiles.push_back(loaded);
  }
  // Columns past the end are no terms, whatever the region makes of them.
  if (Size extent = op.getView(0).extent(Cols);
      op.getColumns() && !extent.isMultipleOf(shape[Cols]))
    keepBelow(step, indicesOf(Cols, col), extent);
  return step;
}

/// Adds a step's term to the total after the `earlier` ones. With nothing
/// `before`, the term starts it.
Value Reduction::accumulate(Value before, ValueRange earlier,
                            const Step &step) {
  unsigned total = earlier.size();
  Tiles arguments = earlier;
  arguments.append(step.tiles);
  if (op.getIndexed())
    arguments.push_back(indicesOf(Cols, step.col));
  Value term = apply(op.getTerms()[total], arguments, shape).front();
  if (step.exists)
    term = make<arith::SelectOp>(step.exists, term, identity(total));
  if (!before)
    return term;
  if (op.isMaximum(total))
    return make<arith::MaxNumFOp>(before, term);
  if (auto product = term.getDefiningOp<arith::MulFOp>())
    return make<math::FmaOp>(product.getLhs(), product.getRhs(), before);
  return make<arith::AddFOp>(before, term, arith::FastMathFlags::contract);
}

LogicalResult Reduction::build() {
  const View &result = op.getResultView();
  tile::ConfigAttr split = op.getTailOfAttr();
  WorkItems items =
      WorkItems::covering(split ? tailOf(split.getValue()) : result, shape);
  Size batches = items.batches;
  index = WorkLoop(*this, items).getTile();
  Share written = split ? WorkLoop::locateInTail(*this, result,
                                                 split.getValue(), index, shape)
                        : Share{index};
  continueIf(written.exists);
  Size cols =
      op.getColumns() ? op.getView(0).extent(Cols).ceilDiv(shape[Cols]) : 1;

  SmallVector<Step, 0> held;
  if (isUnrolled(op, cols))
    for (int64_t part : llvm::seq(*op.getPartCount().constant()))
      for (int64_t col : llvm::seq(*cols.constant()))
        held.push_back(
            fetch(index.batch, op.getColumns() ? size(col) : index.col, part));

  Coord stored = {shape[Rows], op.getColumns() ? 1 : shape[Cols]};
  Tiles totals, widened;
  for (unsigned number : llvm::seq<unsigned>(op.getTerms().size())) {
    Value total;
    for (const Step &step : held)
      total = accumulate(total, widened, step);
    if (held.empty())
      total = loop({size(0), size(op.getPartCount())}, identity(number),
                   [&](Value part, Value outer) {
                     Value batch = joinIndex(part, batches, index.batch);
                     auto add = [&](Value col, Value before) {
                       return accumulate(before, widened,
                                         fetch(batch, col, std::nullopt));
                     };
                     return op.getColumns()
                                ? loop({size(0), size(cols)}, outer, add)
                                : add(index.col, outer);
                   });
    Type whole = total.getType();
    if (op.getColumns())
      total = make<tile::ReduceOp>(tile::tileType(stored, getF32Type()), total,
                                   op.isMaximum(number));
    totals.push_back(total);
    widened.push_back(op.getColumns() ? make<tile::BroadcastOp>(whole, total)
                                      : total);
  }
  return finishWithRegion(totals, op.getReduced(), written.index, stored);
}

/// A search along rows has many totals, each of which is a pass of its own. So
/// it spreads a row over enough threads to hold all of it.
static void widenForSearch(Config &config, const View &covered) {
  int cols = std::clamp<int64_t>(
      llvm::PowerOf2Ceil(covered.extent(Cols).constant().value_or(kMaxExtent)) /
          kUnrolledColumnTiles,
      4 * kWarpSize, kMostTileSide);
  config.set(Key::TileM, kLeastTileSide).set(Key::TileN, cols);
  config.set(Key::WarpsM, cols / kWarpSize);
}

LogicalResult convopt::tileOp(ReduceOp op, SymbolTable &symbols) {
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
  return Reduction(op, config, symbols).build();
}
