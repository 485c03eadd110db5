// Turns the named ops that reduce into convopt.aggregate. Each has *rows*: the
// terms that share their totals. Where those lie decides among three forms.
//
//   windows      A pool's taps are batches. Each thread adds up its own sums.
//   whole rows   A block reduces its rows, and writes their results. If it can
//                hold them in registers, it reads each input once.
//   segments     For long rows, or too few. One kernel reduces each segment of
//                a row, and a second merges those totals. For a norm or a
//                softmax, a map then rescales the elements. The first of these
//                may be the product that computes the input, and the last the
//                convolution that reads the result.
//
// An elementwise op before is computed as its inputs are loaded, and those
// after are the epilogue.

#include "Form.h"
#include "Totals.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace convopt;

/// A norm's scale and bias, with its input's axes.
static SmallVector<Storage, 0> affineOf(ReducingOp op) {
  SmallVector<Storage, 0> affine;
  for (Value operand : op->getOperands().drop_front()) {
    Storage own = storageOf(operand), &spread = affine.emplace_back(own);
    spread.sizes = sizesOf(op.getInput());
    spread.strides.assign(spread.sizes.size(), 0);
    for (auto [axis, stride] :
         llvm::zip_equal(cast<NormOp>(op).getAffineAxes(), own.strides))
      spread.strides[axis] = stride;
  }
  return affine;
}

namespace {
class Layer : Totals {
public:
  Layer(OpBuilder &builder, ReducingOp op, const Epilogue &epilogue)
      : Totals(builder, op), builder(builder), op(op), epilogue(epilogue),
        affine(affineOf(op)) {}
  Value form();

private:
  Loops inResultOrder(Loops loops) const;
  Inputs restAt(const Arrangement &loops) const;
  Value resultFrom(ImplicitLocOpBuilder &f, ValueRange finished,
                   ValueRange rest) const;
  Destination destinationAt(const Arrangement &loops) const {
    return epilogue.destination(arranged(nest.result, loops, &Loop::result));
  }
  Ending endingAt(const Arrangement &loops) const;

  Value formWindows();
  Value rescale(ValueRange statistics, ArrayRef<Loop> dense);

  OpBuilder &builder;
  ReducingOp op;
  const Epilogue &epilogue;
  SmallVector<Storage, 0> affine;
};
} // namespace

Loops Layer::inResultOrder(Loops loops) const {
  std::ranges::stable_sort(loops, std::greater(), [&](const Loop &loop) {
    return stepOf(destinationAt({Loops{loop}}).view);
  });
  return loops;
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

Value Layer::formWindows() {
  // If the channels come last on either side, they are the columns. Otherwise
  // the positions are. A thread then finds its padding once, for all its rows.
  Loops order = inResultOrder(kept);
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

/// The map that applies `statistics`, which vary along the loops `dense`. Its
/// columns and its rows are each a run of loops along which they do or do not,
/// so that a tile loads them for one line only.
Value Layer::rescale(ValueRange statistics, ArrayRef<Loop> dense) {
  Arrangement loops = {Loops(), Loops(), inResultOrder(nest.loops)};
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

Value Layer::form() {
  if (nest.hasWindows && !reduced.empty())
    return formWindows();
  bool transposes =
      statistic.rescale && !isSmall() &&
      inResultOrder(nest.loops).back().input != nest.loops.back().input;
  bool inSegments = transposes || wantsSegments(statistic.moments.size() +
                                                bool(statistic.rescale));
  if (inSegments && statistic.rescale) {
    auto [dense, statistics] = finishRows(inSegments);
    return rescale(statistics, dense);
  }
  if (!statistic.rescale && !isSmall())
    if (std::optional<Inputs> parts = takeFromProduct())
      return merge(*parts, endingAt({kept})).front();
  if (inSegments)
    return merge(reduceSegments(), endingAt({kept})).front();
  Arrangement loops = {kept, reduced};
  return reduceTerms(loops, RowTiles(op, termsAt(loops)).forWholeRows(),
                     endingAt(statistic.rescale ? loops : Arrangement{kept}))
      .front();
}

Value convopt::formLayer(OpBuilder &builder, ReducingOp op,
                         const Epilogue &epilogue) {
  return Layer(builder, op, epilogue).form();
}

Recipe convopt::formStatistics(OpBuilder &builder, NormOp op) {
  auto norm = cast<ReducingOp>(*op);
  Totals totals(builder, norm);
  auto [dense, statistics] =
      totals.finishRows(totals.wantsSegments(totals.statistic.moments.size()));
  Recipe recipe = {totals.sources};
  SmallVector<Size> strides(op.getType().getRank());
  for (auto [index, loop] : llvm::enumerate(dense))
    for (auto [axis, stride] : llvm::enumerate(strides))
      if (loop.input.weight(axis) == 1)
        stride = extentOf(ArrayRef(dense).drop_front(index + 1));
  for (Value each : statistics)
    recipe.inputs.push_back({each, sizesOf(op), strides});
  recipe.inputs.append(affineOf(norm));

  recipe.body =
      [op, rescale = totals.statistic.rescale](OpBuilder &inner, Location loc,
                                               ValueRange elements) mutable {
        ImplicitLocOpBuilder f(loc, inner);
        auto values = llvm::map_to_vector(elements, [&](Value element) {
          return convertFloat(f, loc, element, f.getF32Type());
        });
        Value bias = op.getBias() ? values.pop_back_val() : Value();
        // The last statistic is a factor. With the scale, that is one for all
        // of a channel's pixels.
        if (op.getScale()) {
          Value scale = values.pop_back_val();
          values.back() = arith::MulFOp::create(f, values.back(), scale);
        }
        Value y = rescale(f, ValueRange(values).drop_front(), values.front());
        if (bias)
          y = arith::AddFOp::create(f, y, bias);
        return convertFloat(f, loc, y, op.getType().getElementType());
      };
  return recipe;
}
