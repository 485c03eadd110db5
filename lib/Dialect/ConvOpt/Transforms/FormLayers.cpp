// Turns the named ops that reduce into convopt.aggregate. Each has *rows*: the
// terms that share their totals. Where those lie decides among three forms.
//
//   windows      A pool's taps are batches. Each thread adds up its own
//   results. whole rows   A block reduces its rows, and writes their results. A
//   norm or
//                a softmax that it can hold in registers reads each input once.
//   segments     For long rows, or too few. One kernel reduces each segment of
//                a row, and a second merges those totals. For a norm or a
//                softmax, a map then rescales the elements.
//
// An elementwise op before is computed as its inputs are loaded, and those
// after are the epilogue.

#include "Form.h"
#include "Nest.h"
#include "RowTiles.h"
#include "Statistics.h"

#include "convopt/Dialect/Tile/ElementTypes.h"
#include "convopt/Schedule/Heuristics.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

/// A prologue is computed again for each window that holds its element, at a
/// cost of at most so many ops for each element.
constexpr int64_t kMostRepeatedOps = 24;
/// Below so many elements, scattered accesses cost less than two launches.
constexpr int64_t kFewElements = 1 << 18;
/// From so many on, even the addresses of runs of one sector cost more.
constexpr int64_t kManyElements = 1 << 22;

//===----------------------------------------------------------------------===//
// Prologues
//===----------------------------------------------------------------------===//

/// The input of `op` that has all its axes, and so says where its rows lie.
static std::optional<unsigned> leadingInputOf(ElementwiseOp op) {
  for (auto [index, input] : llvm::enumerate(op.getInputs()))
    if (op.getMap(index).isPermutation() &&
        isa<FloatType>(getElementTypeOrSelf(input)))
      return index;
  return std::nullopt;
}

ElementwiseOp convopt::prologueOf(ReducingOp op) {
  auto producer = op.getInput().getDefiningOp<ElementwiseOp>();
  auto isArithmetic = [](Operation &inner) {
    return isa<arith::ArithDialect, math::MathDialect>(inner.getDialect());
  };
  if (!producer || readersOf(producer).size() != 1 ||
      !leadingInputOf(producer) ||
      !llvm::all_of(producer.getBody()->without_terminator(), isArithmetic))
    return nullptr;
  double repeats = 1;
  if (auto pool = dyn_cast<PoolOp>(*op))
    for (const Window &window : pool.getWindows())
      repeats *= double(window.taps) / double(window.stride);
  return (repeats - 1) * producer.getBody()->getOperations().size() <=
                 kMostRepeatedOps
             ? producer
             : nullptr;
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

namespace {
class Layer {
public:
  Layer(OpBuilder &builder, ReducingOp op, const Epilogue &epilogue);
  Value form();

private:
  using Inputs = SmallVector<Viewed, 0>;
  using Values = SmallVector<Value>;

  int64_t inputStep(const Loop &loop) const;
  int64_t resultStep(const Loop &loop) const;
  Loops sortedBy(int64_t (Layer::*step)(const Loop &) const, Loops loops) const;
  Loops runShorterThan(int bytes) const;
  bool isScattered() const;

  Inputs termsAt(const Arrangement &loops) const;
  Value termFrom(ImplicitLocOpBuilder &f, ValueRange elements) const;
  Inputs restAt(const Arrangement &loops) const;
  Value resultFrom(ImplicitLocOpBuilder &f, ValueRange finished,
                   ValueRange rest) const;
  Destination destinationAt(const Arrangement &loops) const {
    return epilogue.destination(arranged(nest.result, loops, &Loop::result));
  }

  /// What a kernel does with its totals, and an element of each further input.
  struct Ending {
    Inputs rest;
    SmallVector<Destination, 0> destinations;
    std::function<Values(ImplicitLocOpBuilder &, ValueRange, ValueRange)> body;
  };
  Ending endingAt(const Arrangement &loops) const;
  ValueRange aggregate(StringRef suffix, Aggregation parts, const RowTile &tile,
                       const Ending &ending);
  ValueRange reduceTerms(const Arrangement &loops, const RowTile &tile,
                         const Ending &ending, bool inSegments = false);
  ValueRange merge(const Inputs &parts, const Ending &ending);

  Value formWindows();
  Value formSegments();
  Inputs reduceSegments();
  Value rescale(ValueRange statistics, ArrayRef<Loop> dense);

  OpBuilder &builder;
  ReducingOp op;
  const Epilogue &epilogue;
  Statistic statistic;
  Nest nest;
  /// In the input's order in memory, outermost first.
  Loops kept, reduced;
  ElementwiseOp prologue;
  /// The input, or those of the prologue, rotated so that the leading one comes
  /// first. And a norm's scale and bias. All have the input's axes.
  SmallVector<Storage, 0> sources, affine;
};
} // namespace

Layer::Layer(OpBuilder &builder, ReducingOp op, const Epilogue &epilogue)
    : builder(builder), op(op), epilogue(epilogue), statistic(statisticOf(op)),
      nest(nestOf(op)), prologue(prologueOf(op)) {
  if (prologue)
    for (unsigned input : llvm::seq(prologue.getNumOperands()))
      sources.push_back(
          storageOf(prologue, (input + *leadingInputOf(prologue)) %
                                  prologue.getNumOperands()));
  else
    sources.push_back(storageOf(op.getInput()));

  for (Value operand : op->getOperands().drop_front()) {
    Storage own = storageOf(operand), &spread = affine.emplace_back(own);
    spread.strides.assign(sources.front().sizes.size(), 0);
    for (auto [axis, stride] :
         llvm::zip_equal(cast<NormOp>(op).getAffineAxes(), own.strides))
      spread.strides[axis] = stride;
  }

  llvm::erase_if(nest.loops,
                 [](const Loop &loop) { return loop.input.extent == 1; });
  nest.loops = sortedBy(&Layer::inputStep, nest.loops);
  for (const Loop &loop : nest.loops)
    (loop.isKept() ? kept : reduced).push_back(loop);
}

/// How far a step along the rows of `view` goes. A broadcast is the furthest.
static int64_t stepOf(Operation *op, const View &view) {
  int64_t stride = guessAt(op, view.dims[Rows].back().stride, kWarpSize);
  return stride == 0 ? INT64_MAX : std::abs(stride);
}

int64_t Layer::inputStep(const Loop &loop) const {
  return stepOf(op, termsAt({Loops{loop}}).front().view);
}

int64_t Layer::resultStep(const Loop &loop) const {
  return stepOf(op, destinationAt({Loops{loop}}).view);
}

Loops Layer::sortedBy(int64_t (Layer::*step)(const Loop &) const,
                      Loops loops) const {
  std::ranges::stable_sort(loops, std::greater(), std::bind_front(step, this));
  return loops;
}

/// The reduced loops that lie within all kept ones, if others lie outside, and
/// if they span fewer than so many `bytes`. So do a group's channels, if those
/// come last.
Loops Layer::runShorterThan(int bytes) const {
  auto inner =
      llvm::find_if(llvm::reverse(nest.loops), std::mem_fn(&Loop::isKept));
  Loops run(inner.base(), nest.loops.end());
  int64_t length = extentOf(run).constant().value_or(bytes);
  return run.size() < reduced.size() &&
                 length * tile::bytesOf(
                              getElementTypeOrSelf(sources.front().base)) <
                     bytes
             ? run
             : Loops();
}

/// Whether a kernel over whole rows would use only a part of each sector.
bool Layer::isScattered() const {
  int64_t elements = extentOf(nest.loops).range(tile::symbolRanges(op)).max;
  if (elements < kFewElements)
    return false;
  int leastRun =
      elements < kManyElements ? tile::kSectorBytes : 2 * tile::kSectorBytes;
  return !runShorterThan(leastRun).empty() ||
         (statistic.rescale &&
          sortedBy(&Layer::resultStep, nest.loops).back().input !=
              nest.loops.back().input);
}

Layer::Inputs Layer::termsAt(const Arrangement &loops) const {
  View coordinates = arranged(nest.input, loops, &Loop::input);
  Inputs inputs;
  for (const Storage &source : sources)
    inputs.push_back(locate(source, coordinates));
  for (Viewed &other : llvm::drop_begin(inputs)) {
    other.view.dropBroadcasts();
    // Every reduced input has the taps.
    if (other.view.dims[Batch].empty())
      for (const Axis &tap : coordinates.dims[Batch])
        other.view.dims[Batch].push_back({tap.name, tap.extent, 0});
  }
  return inputs;
}

Value Layer::termFrom(ImplicitLocOpBuilder &f, ValueRange elements) const {
  Value x = elements.front();
  if (prologue) {
    Values arguments = elements.take_front(sources.size());
    std::ranges::rotate(arguments, arguments.end() - *leadingInputOf(prologue));
    x = inlineRegion(f, prologue->getRegion(0), arguments);
  }
  return convertFloat(f, f.getLoc(), x, f.getF32Type());
}

/// All that a result needs besides the statistics of its row.
Layer::Inputs Layer::restAt(const Arrangement &loops) const {
  Inputs inputs = statistic.rescale ? termsAt(loops) : Inputs();
  for (const Storage &operand : affine)
    inputs
        .emplace_back(
            locate(operand, arranged(nest.input, loops, &Loop::input)))
        .view.dropBroadcasts();
  inputs.append(epilogue.inputs(arranged(nest.result, loops, &Loop::result)));
  return inputs;
}

Value Layer::resultFrom(ImplicitLocOpBuilder &f, ValueRange finished,
                        ValueRange rest) const {
  Value y = finished.front();
  if (statistic.rescale) {
    y = statistic.rescale(f, finished, termFrom(f, rest));
    rest = rest.drop_front(sources.size());
  }
  auto next = [&] {
    Value element = std::exchange(rest, rest.drop_front()).front();
    return convertFloat(f, f.getLoc(), element, f.getF32Type());
  };
  auto norm = dyn_cast<NormOp>(*op);
  if (norm && norm.getScale())
    y = arith::MulFOp::create(f, y, next());
  if (norm && norm.getBias())
    y = arith::AddFOp::create(f, y, next());
  Values elements = {y};
  llvm::append_range(elements, rest);
  return epilogue(f, f.getLoc(), elements);
}

/// Writes the op's result, whose elements `loops` go over.
Layer::Ending Layer::endingAt(const Arrangement &loops) const {
  return {restAt(loops),
          {destinationAt(loops)},
          [this](ImplicitLocOpBuilder &f, ValueRange totals, ValueRange rest) {
            return Values{resultFrom(f, statistic.finish(f, totals), rest)};
          }};
}

ValueRange Layer::aggregate(StringRef suffix, Aggregation parts,
                            const RowTile &tile, const Ending &ending) {
  parts.rest = ending.rest;
  parts.attributes.set("tile", builder.getDenseI32ArrayAttr(tile.shape));
  parts.attributes.set("warps", builder.getDenseI32ArrayAttr(tile.warps));
  return buildAggregate(
      builder, op.getLoc(), (op->getName().stripDialect() + suffix).str(),
      parts, ending.destinations,
      [&](OpBuilder &inner, Location loc, ValueRange values) {
        ImplicitLocOpBuilder f(loc, inner);
        return ending.body(f, values.drop_back(ending.rest.size()),
                           values.take_back(ending.rest.size()));
      });
}

/// The totals of `moments`, whose terms `formula` gives from the earlier totals
/// and from `count` elements. Calls `use` with them.
template <typename Formula, typename Use>
static ValueRange withTotals(ArrayRef<Statistic::Moment> moments, size_t count,
                             Formula formula, Use use) {
  auto terms =
      llvm::map_to_vector(moments, [&](const Statistic::Moment &moment) {
        return [&](OpBuilder &inner, Location loc, ValueRange values) -> Value {
          ImplicitLocOpBuilder f(loc, inner);
          return formula(f, moment, values.drop_back(count),
                         values.take_back(count));
        };
      });
  SmallVector<Total> totals;
  for (auto [moment, term] : llvm::zip_equal(moments, terms))
    totals.push_back({moment.kind, term});
  return use(totals);
}

/// The kernel that reads the input. It reduces the batches of `loops` if there
/// are any, and else the columns.
ValueRange Layer::reduceTerms(const Arrangement &loops, const RowTile &tile,
                              const Ending &ending, bool inSegments) {
  Inputs terms = termsAt(loops);
  Aggregation parts = {.reduced = terms, .batchAxes = int(loops[Batch].size())};
  if (loops[Batch].empty())
    parts.attributes.set("columns", builder.getUnitAttr());
  if (inSegments)
    parts.attributes.set("segments", builder.getUnitAttr());
  if (statistic.neutral && !prologue)
    parts.attributes.set("fill", builder.getF32FloatAttr(*statistic.neutral));
  if (statistic.counts)
    parts.attributes.set("counted", builder.getAttr<tile::ViewAttr>(arranged(
                                        nest.counted, loops, &Loop::input)));
  return withTotals(
      statistic.moments, terms.size(),
      [&](ImplicitLocOpBuilder &f, const Statistic::Moment &moment,
          ValueRange earlier, ValueRange elements) {
        return moment.term(f, earlier, termFrom(f, elements));
      },
      [&](ArrayRef<Total> totals) {
        parts.totals = totals;
        return aggregate(inSegments ? "_segments" : "", parts, tile, ending);
      });
}

/// The kernel that reads `parts`: each total of each segment.
ValueRange Layer::merge(const Inputs &parts, const Ending &ending) {
  SmallVector<Statistic::Moment> moments(statistic.counts, {"sum"});
  moments.append(statistic.moments);
  return withTotals(
      moments, parts.size(),
      [](ImplicitLocOpBuilder &f, const Statistic::Moment &moment,
         ValueRange earlier, ValueRange part) {
        return moment.merge ? moment.merge(f, earlier, part)
                            : part[earlier.size()];
      },
      [&](ArrayRef<Total> totals) {
        Aggregation merged = {parts, totals};
        merged.attributes.set("columns", builder.getUnitAttr());
        return aggregate("_merge", merged, RowTiles(op, parts).forMerging(),
                         ending);
      });
}

Value Layer::formWindows() {
  // If the channels come last on either side, they are the columns. Otherwise
  // the positions are. A thread then finds its padding once, for all its rows.
  Loops order = sortedBy(&Layer::resultStep, kept);
  AxisOrder axes = cast<PoolOp>(op).getOrder();
  unsigned channel = axes.positionOf(AxisOrder::kChannel);
  if (order.empty() || !order.back().result.weight(channel))
    order = kept;
  Loops columns;
  auto isPosition = [&](const Loop &loop) {
    return !loop.result.weight(channel) &&
           !loop.result.weight(axes.positionOf(AxisOrder::kBatch));
  };
  while (!order.empty() &&
         (extentOf(columns).constant().value_or(kWarpSize) < kWarpSize / 2 ||
          (isPosition(order.back()) && llvm::all_of(columns, isPosition))))
    columns.insert(columns.begin(), order.pop_back_val());
  Arrangement loops = {order, columns, reduced};
  return reduceTerms(loops, RowTiles(op, termsAt(loops)).forWindows(),
                     endingAt({order, columns}))
      .front();
}

/// Leaves each total of each segment in a tensor of its own, and returns those
/// with the segments of a row for columns. A short run of terms is not reduced
/// yet, so that a tile may take whole cache lines.
Layer::Inputs Layer::reduceSegments() {
  Loops run = runShorterThan(kLineBytes), rows = joined(kept, run);
  Arrangement loops = {rows, Loops(ArrayRef(reduced).drop_back(run.size()))};
  Inputs terms = termsAt(loops);
  RowTile tile = RowTiles(op, terms).forSegments();
  Loops segments = {{Loop::Reduced,
                     {"segment",
                      extentOf(loops[Cols]).ceilDiv(tile.shape[Cols]), 0}}},
        dense = joined(kept, joined(segments, run));
  if (run.empty() && terms.front().view.simplified().closestDim() == Rows)
    dense = joined(segments, kept);

  Ending ending = {.body = [](ImplicitLocOpBuilder &, ValueRange totals,
                              ValueRange) { return Values(totals); }};
  ending.destinations.assign(
      statistic.counts + statistic.moments.size(),
      scratchFor(op.getContext(), {rows, segments}, dense));
  View view =
      scratchFor(op.getContext(), {kept, joined(segments, run)}, dense).view;
  Inputs parts;
  for (Value total : reduceTerms(loops, tile, ending, /*inSegments=*/true))
    parts.push_back({total, view});
  return parts;
}

/// The map that applies `statistics`, which vary along the loops `dense`. Its
/// columns and its rows are each a run of loops along which they do or do not,
/// so that a tile loads them for one line only.
Value Layer::rescale(ValueRange statistics, ArrayRef<Loop> dense) {
  Arrangement loops = {Loops(), Loops(),
                       sortedBy(&Layer::resultStep, nest.loops)};
  auto isConstant = [](const Loop &loop) { return loop.role == Loop::Reduced; };
  for (Dim dim : {Cols, Rows})
    while (!loops[Batch].empty() &&
           (loops[dim].empty() ||
            isConstant(loops[Batch].back()) == isConstant(loops[dim].back())))
      loops[dim].insert(loops[dim].begin(), loops[Batch].pop_back_val());

  Inputs inputs = restAt(loops);
  View view = scratchFor(op.getContext(), loops, dense).view;
  view.dropBroadcasts();
  for (Value each : statistics)
    inputs.push_back({each, view});
  return buildMap(builder, op.getLoc(), op->getName().stripDialect(), inputs,
                  destinationAt(loops),
                  [&](OpBuilder &inner, Location loc, ValueRange elements) {
                    ImplicitLocOpBuilder f(loc, inner);
                    return resultFrom(f, elements.take_back(statistics.size()),
                                      elements.drop_back(statistics.size()));
                  });
}

Value Layer::formSegments() {
  Inputs parts = reduceSegments();
  if (!statistic.rescale)
    return merge(parts, endingAt({kept})).front();

  // Each channel gets a copy of its group's statistics, beside its scale.
  Loops channels = llvm::filter_to_vector<0>(
            reduced,
            [](const Loop &loop) { return loop.role == Loop::InGroup; }),
        dense = joined(kept, channels);
  Ending ending = {
      .body = [&](ImplicitLocOpBuilder &f, ValueRange totals, ValueRange) {
        return statistic.finish(f, totals);
      }};
  ending.destinations.assign(
      statistic.moments.size(),
      scratchFor(op.getContext(), {kept, channels}, dense));
  return rescale(merge(parts, ending), dense);
}

Value Layer::form() {
  if (nest.hasWindows && !reduced.empty())
    return formWindows();
  Arrangement loops = {kept, reduced};
  RowTiles tiles(op, termsAt(loops));
  if (isScattered() ||
      tiles.wantsSegments(statistic.moments.size() + bool(statistic.rescale)))
    return formSegments();
  return reduceTerms(loops, tiles.forWholeRows(),
                     endingAt(statistic.rescale ? loops : Arrangement{kept}))
      .front();
}

Value convopt::formLayer(OpBuilder &builder, ReducingOp op,
                         const Epilogue &epilogue) {
  return Layer(builder, op, epilogue).form();
}
