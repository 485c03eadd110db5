#include "Totals.h"

#include "Moments.h"
#include "Prologue.h"

#include "convopt/Dialect/Tile/ElementTypes.h"
#include "convopt/Schedule/Heuristics.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

/// Below so many elements, scattered accesses cost less than two launches.
constexpr int64_t kFewElements = 1 << 18;
/// From so many on, even the addresses of runs of one sector cost more.
constexpr int64_t kManyElements = 1 << 22;

Totals::Totals(OpBuilder &builder, ReducingOp op)
    : statistic(statisticOf(op)), nest(nestOf(op)), builder(builder), op(op),
      prologue(prologueOf(op)) {
  if (prologue)
    for (unsigned input : llvm::seq(prologue.getNumOperands()))
      sources.push_back(
          storageOf(prologue, (input + *leadingInputOf(prologue)) %
                                  prologue.getNumOperands()));
  else
    sources.push_back(storageOf(op.getInput()));

  llvm::erase_if(nest.loops,
                 [](const Loop &loop) { return loop.input.extent == 1; });
  std::ranges::stable_sort(nest.loops, std::greater(), [&](const Loop &loop) {
    return stepOf(termsAt({Loops{loop}}).front().view);
  });
  for (const Loop &loop : nest.loops)
    (loop.isKept() ? kept : reduced).push_back(loop);
}

int64_t Totals::stepOf(const View &view) const {
  int64_t stride = guessAt(op, view.dims[Rows].back().stride, kWarpSize);
  return stride == 0 ? INT64_MAX : std::abs(stride);
}

static int64_t mostElements(Operation *op, const Nest &nest) {
  return extentOf(nest.loops).range(tile::symbolRanges(op)).max;
}

bool Totals::isSmall() const { return mostElements(op, nest) < kFewElements; }

bool Totals::wantsSegments(int passes) const {
  // A kernel over whole rows would use only a part of each sector.
  int leastRun = mostElements(op, nest) < kManyElements
                     ? tile::kSectorBytes
                     : 2 * tile::kSectorBytes;
  return (!isSmall() && !runShorterThan(leastRun).empty()) ||
         RowTiles(op, termsAt({kept, reduced})).wantsSegments(passes);
}

/// The reduced loops that lie within all kept ones, if others lie outside, and
/// if they span fewer than so many `bytes`. So do a group's channels, if those
/// come last.
Loops Totals::runShorterThan(int bytes) const {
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

Totals::Inputs Totals::termsAt(const Arrangement &loops) const {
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

Value Totals::termFrom(ImplicitLocOpBuilder &f, ValueRange elements) const {
  Value x = elements.front();
  if (prologue) {
    Values arguments = elements.take_front(sources.size());
    std::ranges::rotate(arguments, arguments.end() - *leadingInputOf(prologue));
    x = inlineRegion(f, prologue->getRegion(0), arguments);
  }
  return convertFloat(f, f.getLoc(), x, f.getF32Type());
}

ValueRange Totals::aggregate(StringRef suffix, Aggregation parts,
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

ValueRange Totals::reduceTerms(const Arrangement &loops, const RowTile &tile,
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

ValueRange Totals::merge(const Inputs &parts, const Ending &ending) {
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

/// A short run of terms is not reduced yet, so that a tile may take whole cache
/// lines.
Totals::Inputs Totals::reduceSegments() {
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

std::optional<Totals::Inputs> Totals::takeFromProduct() {
  if (prologue || nest.hasWindows || !statistic.hasPlainMoments)
    return std::nullopt;
  Loops group =
      llvm::filter_to_vector<0>(reduced, std::mem_fn(&Loop::isInGroup));
  Loops pixels =
      llvm::filter_to_vector<0>(reduced, std::not_fn(&Loop::isInGroup));
  // Unlike simplified views, these keep an axis for each loop.
  View rows = termsAt({kept, pixels, group}).front().view;
  std::optional<Inputs> parts =
      addMoments(sources.front().base, rows, statistic.moments.size() > 1);
  if (parts && !statistic.counts)
    parts->erase(parts->begin());
  return parts;
}

Totals::Finished Totals::finishRows(bool inSegments) {
  // The groups go last, next to their channels.
  Loops rows = kept,
        channels =
            llvm::filter_to_vector<0>(reduced, std::mem_fn(&Loop::isInGroup));
  std::ranges::stable_partition(rows, [](const Loop &loop) {
    return *llvm::max_element(loop.input.weights) == 1;
  });
  Loops dense = joined(rows, channels);
  Ending ending = {
      .body = [&](ImplicitLocOpBuilder &f, ValueRange totals, ValueRange) {
        return statistic.finish(f, totals);
      }};
  ending.destinations.assign(
      statistic.moments.size(),
      scratchFor(op.getContext(), {kept, channels}, dense));
  if (std::optional<Inputs> parts = takeFromProduct())
    return {dense, merge(*parts, ending)};
  if (inSegments)
    return {dense, merge(reduceSegments(), ending)};
  Arrangement loops = {kept, reduced};
  return {dense, reduceTerms(loops, RowTiles(op, termsAt(loops)).forWholeRows(),
                             ending)};
}
