// Attention's tiling: a block takes a tile of queries, and walks over the tiles
// of keys that any of them can see, with an online softmax as in
// FlashAttention.
//
//   q = load(Q, m)
//   for n in the visible tiles:
//     s = region(dot(q, load(K, n)))
//     if tile n is on a boundary: s = visible ? s : -inf
//     if s is well above the maximum:
//       maximum = rowmax(s); sum, output *= 2 ^ (old - new maximum)
//     p = 2 ^ (s - maximum)
//     sum += rowsum(p); output += dot(p, load(V, n))
//   store(output / sum, m)
//
// Any number will do for the maximum that keeps the weights in range. So as in
// FlashAttention-4 it may lag, and most steps neither shuffle nor rescale.
// Where V has f32's range, weights above 1 could overflow the output. There the
// maximum is set ahead of the scores instead, by as much.
//
// The maximum starts at the lowest finite float, not at -inf. So a row that has
// seen no key yet needs no special case: its weights come out as zero.

#include "AttentionBuilder.h"

#include "convopt/Dialect/Tile/Pipeliner.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace convopt;
using namespace mlir::arith;

/// The columns of the running sum. With eight, mma's lanes add on their own.
constexpr int kSumWidth = 8;
/// How far a row's exponents may rise before its maximum is raised again. With
/// the 2^8 of `rateAt`, a weight then still fits an f16.
constexpr float kMostLag = 7;

namespace {
/// What each row keeps of the softmax so far. Where one multiply-add weighs a
/// score, a weight is 2 ^ (score * rate - maximum * rate).
struct Running {
  Value maximum, sum, rate;

  static Running of(ValueRange values) {
    return {values[0], values[1], values.size() > 2 ? values[2] : Value()};
  }
  /// `first`, and then these.
  SmallVector<Value> after(Value first) const {
    SmallVector<Value> values = {first, maximum, sum};
    if (rate)
      values.push_back(rate);
    return values;
  }
};

/// The softmax, once a tile's scores are taken into its maximum. Only if that
/// `hasMoved` is the output still to be scaled, by `shrink`.
struct Raised {
  Value hasMoved, shrink;
  Running running;
};

class Attention : AttentionBuilder {
public:
  Attention(AttendOp op, const Config &config, SymbolTable &symbols);
  LogicalResult build();

private:
  Value reduce(Value source, int width, bool max) {
    return make<tile::ReduceOp>(tile::tileType({rows, width}, getF32Type()),
                                source, max);
  }
  Span readSpans();
  Value isPlain(Value n);
  Value applyRegion(Value products, Value n);
  Value score(Value n);
  Value rateAt(Value maximum);
  Value offsetOf(const Running &running) {
    return make<MulFOp>(running.maximum, running.rate);
  }
  Raised raise(Value scores, Value isFirst, const Running &before);
  Value weigh(Value scores, const Running &running);
  Value shrunk(Value output, Value shrink) {
    return make<MulFOp>(output, widen(shrink, width));
  }
  scf::ForOp buildLoop(Steps steps, ValueRange initial);
  SmallVector<Value> schedule(scf::ForOp loop);
  void storeResult(TileIndex index, Value output, const Running &running);

  AttendOp op;
  Type operands = getElementTypeOrSelf(op.getInputs().front());
  float factor = op.getFactor().convertToFloat();
  int width, splits;
  bool overlaps;
  /// The queries' batch and tile.
  Value batch, m, q;
  /// With spans: the keys that the masks leave alone in all of those rows.
  Span plain;
};
} // namespace

Attention::Attention(AttendOp op, const Config &config, SymbolTable &symbols)
    : AttentionBuilder(Batching(op), config, symbols), op(op),
      width(getDescription().shapeOf(getDescription().outputs[0].tile,
                                     config)[Cols]),
      splits(config[Key::SplitK]),
      overlaps(config[Key::Producer] && config[Key::Prefetch]) {}

/// Sets `plain`, and returns the keys outside which the masks hide all from
/// these rows.
Attention::Span Attention::readSpans() {
  unsigned first = op.numberOf(AttendOp::kSpans);
  int run = *op.getSpanRows(),
      runs = op.getView(first).dims[Rows].empty()
                 ? 1
                 : llvm::divideCeil(rows + run - std::gcd(rows, run), run);
  auto ofAllRuns = [&](AttendOp::Bound bound, auto combine) {
    Value all;
    for (int number : llvm::seq(runs)) {
      Value row =
          make<MinSIOp>(make<AddIOp>(firstRow, size(number * run)), lastRow);
      Value one = make<tile::ItemOp>(
          getI32Type(),
          stream(first + bound,
                 {batch, make<DivUIOp>(row, size(run)), size(0)}));
      all = all ? combine(all, one) : one;
    }
    return all;
  };
  auto least = [&](Value a, Value b) { return make<MinSIOp>(a, b); };
  auto most = [&](Value a, Value b) { return make<MaxSIOp>(a, b); };
  plain = {ofAllRuns(AttendOp::kFirstPlain, most),
           ofAllRuns(AttendOp::kPlainEnd, least)};
  return {
      ofAllRuns(AttendOp::kFirstShown, least),
      make<SubIOp>(size(kMaxExtent), ofAllRuns(AttendOp::kHiddenTail, least))};
}

/// Whether the masks leave all keys of tile `n` as they are.
Value Attention::isPlain(Value n) {
  Value start = make<MulIOp>(n, size(cols)),
        end = make<MinSIOp>(make<AddIOp>(start, size(cols)),
                            shifted(sequence.keys));
  return make<AndIOp>(
      make<CmpIOp>(CmpIPredicate::sge, make<MaxSIOp>(start, shifted(size(0))),
                   shifted(plain.first)),
      make<CmpIOp>(CmpIPredicate::sle, end, shifted(plain.end)));
}

Value Attention::applyRegion(Value products, Value n) {
  // A staged mask is fetched in every step, as K and V are.
  auto fetch = [&](unsigned input) {
    const tile::Stream &mask = getDescription().streams[input];
    bool hasRows = !op.getView(input).dims[Rows].empty();
    return stream(input, {batch, hasRows ? m : size(0), n},
                  mask.hasLoadedEnd ? sequence.keyEnd : Value());
  };
  auto inputs = llvm::seq<unsigned>(3, 3 + op.getMasks().size());
  Tiles staged;
  if (getConfig()[Key::StageMask] && inputs.size() == 1)
    staged = llvm::map_to_vector(inputs, fetch);

  auto masked = [&] {
    Tiles arguments = {products};
    for (auto [number, input] : llvm::enumerate(inputs))
      arguments.push_back(decode(
          input,
          staged.empty()
              ? fetch(input)
              : make<tile::RepeatOp>(
                    tile::tileType({rows, cols},
                                   getElementTypeOrSelf(staged[number])),
                    staged[number], getDescription().streams[input].repeats)));
    return apply(op.getRegion(), arguments, {rows, cols});
  };
  auto unmasked = [&] {
    Tiles arguments = {products};
    for (Value mask : op.getMasks()) {
      Type type = getElementTypeOrSelf(mask);
      TypedAttr neutral =
          type.isInteger(1) ? getOneAttr(type) : getZeroAttr(type);
      arguments.push_back(splat(make<ConstantOp>(neutral), {rows, cols}));
    }
    return apply(op.getRegion(), arguments, {rows, cols});
  };
  return op.getSpanRows() ? choose(isPlain(n), unmasked, masked).front()
                          : masked().front();
}

Value Attention::score(Value n) {
  Value zeros = splat(0.0f, {rows, cols});
  Value products = make<tile::DotOp>(zeros.getType(), q,
                                     load(1, {sequence.keyBatch, n, size(0)},
                                          tileOf(1), Rows, sequence.keyEnd),
                                     zeros);
  return hide(applyRegion(products, n), n);
}

/// The multiply-add is exact until its result, but its offset, the maximum
/// times the factor, is rounded. That scales all weights of a row alike, which
/// does no harm while they stay within f16's range: below an offset of 2^28,
/// they are off by at most 2^8.
///
/// From there on, the floats next to the maximum lie 16 or more below it, both
/// before and after scaling. So whichever of the two is the exponent, a score
/// weighs 1 if it is the maximum and at most 2^-16 if not, which is less than
/// the weights' own rounding. Such a row takes a rate of 1, and then nothing is
/// rounded and nothing overflows.
Value Attention::rateAt(Value maximum) {
  auto column = [&](float value) { return splat(value, {rows, 1}); };
  Value isUsual = make<CmpFOp>(CmpFPredicate::OLT, make<math::AbsFOp>(maximum),
                               column(0x1p28f / factor));
  return make<SelectOp>(isUsual, column(factor), column(1));
}

/// A warp raises its maxima only if a thread has a score well above its row's.
/// Then only such rows move, so no row's result depends on the others.
Raised Attention::raise(Value scores, Value isFirst, const Running &before) {
  bool leads = !operands.isF16();
  auto slack = [&](Value like) {
    return splat(kMostLag / factor, tile::shapeOf(like));
  };
  auto outruns = [&](Value tops, Value maxima) {
    return leads ? make<CmpFOp>(CmpFPredicate::OGT, tops, maxima)
                 : make<CmpFOp>(CmpFPredicate::OGT, make<SubFOp>(tops, maxima),
                                slack(tops));
  };
  Value old = before.maximum, tops = reduce(scores, kSumWidth, /*max=*/true);
  Value hasMoved = make<OrIOp>(
      isFirst,
      make<tile::AnyOp>(getI1Type(), outruns(tops, widen(old, kSumWidth))));
  auto raised = [&] {
    Value top = reduce(tops, 1, /*max=*/true), shrink;
    Value fresh = leads ? make<AddFOp>(top, slack(top)) : top;
    Running next = {make<SelectOp>(outruns(top, old), fresh, old)};
    if (op.getSubtractFirst()) {
      shrink = exp2(times(make<SubFOp>(old, next.maximum), factor));
    } else {
      next.rate = rateAt(next.maximum);
      Value offset = offsetOf(next);
      shrink = exp2(make<SubFOp>(make<MulFOp>(old, next.rate), offset));
    }
    next.sum = make<MulFOp>(before.sum, widen(shrink, kSumWidth));
    return next.after(shrink);
  };
  ValueRange state = choose(
      hasMoved, raised, [&] { return before.after(splat(1.0f, {rows, 1})); });
  return {hasMoved, state.front(), Running::of(state.drop_front())};
}

Value Attention::weigh(Value scores, const Running &running) {
  if (op.getSubtractFirst())
    return exp2(
        times(make<SubFOp>(scores, widen(running.maximum, cols)), factor));
  Value addend = widen(make<NegFOp>(offsetOf(running)), cols);
  return exp2(make<math::FmaOp>(scores, widen(running.rate, cols), addend));
}

scf::ForOp Attention::buildLoop(Steps steps, ValueRange initial) {
  auto loop =
      scf::ForOp::create(*this, steps.first, steps.end, size(1), initial);
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  Value n = loop.getInductionVar();
  ValueRange carried = loop.getRegionIterArgs();
  Value scores = score(n);
  Raised raised = raise(scores, make<CmpIOp>(CmpIPredicate::eq, n, steps.first),
                        Running::of(carried.drop_front()));
  Value output =
      choose(
          raised.hasMoved,
          [&] { return Tiles{shrunk(carried.front(), raised.shrink)}; },
          [&] { return Tiles{carried.front()}; })
          .front();
  Running &running = raised.running;
  Value weights = weigh(scores, running);
  running.sum =
      make<AddFOp>(running.sum, reduce(weights, kSumWidth, /*max=*/false));
  weights = narrow(weights, operands);
  Value v = load(2, {sequence.keyBatch, size(0), n}, tileOf(2), Cols,
                 sequence.keyEnd);
  output = make<tile::DotOp>(output.getType(), weights, v, output);
  scf::YieldOp::create(*this, running.after(output));
  return loop;
}

/// Orders the loop's work, and returns its results. To overlap, the second
/// product runs one step behind: each step starts this tile's first product and
/// the last tile's second, and takes the softmax while the second runs.
SmallVector<Value> Attention::schedule(scf::ForOp loop) {
  tile::DotOp first = *loop.getOps<tile::DotOp>().begin();
  auto second = loop.getYieldedValues().front().getDefiningOp<tile::DotOp>();
  if (!overlaps) {
    // Loads that stand together are waited for together.
    for (tile::LoadOp load : llvm::to_vector(loop.getOps<tile::LoadOp>()))
      if (isa<tile::DotOp, tile::RepeatOp>(*load->user_begin()))
        load->moveBefore(first);
    return loop.getResults();
  }

  Operation *values = second.getB().getDefiningOp(),
            *softmax = first->getNextNode(),
            *rescale = second.getC().getDefiningOp();
  // The output stays in flight until the exponentials are done, unless those
  // wait for a turn anyway.
  if (getConfig()[Key::Turns] != 2)
    rescale->moveAfter(
        Running::of(loop.getYieldedValues().drop_front()).sum.getDefiningOp());
  tile::LoopSchedule behind = {
      .stages = {{.lead = -1, .start = first, .ops = {values, second}}},
      .moves = {{values, softmax}, {second, softmax}}};
  if (Error error = tile::checkSchedule(loop, behind)) {
    tile::remarkNotPipelined(loop, std::move(error));
    return loop.getResults();
  }
  Value zeros = loop.getInitArgs().front();
  tile::PipelinedLoop pipelined = tile::expandSchedule(loop, behind);
  // In the first step the output is zero, and needs no rescaling.
  for (auto [original, clone, step] : pipelined.prologue)
    if (original == rescale)
      clone->getResult(0).replaceAllUsesWith(zeros);
  return pipelined.results;
}

void Attention::storeResult(TileIndex index, Value output,
                            const Running &running) {
  Value maximum = running.maximum, sum = reduce(running.sum, 1, /*max=*/false);
  bool finishes = !op.getFinish().empty();
  // The merge and the finish take the weight at the maximum to be 1.
  if ((splits > 1 || finishes) && !op.getSubtractFirst()) {
    Value offset = offsetOf(running);
    Value undo =
        exp2(make<math::FmaOp>(make<NegFOp>(maximum), running.rate, offset));
    sum = make<MulFOp>(sum, undo);
    output = shrunk(output, undo);
  }
  if (splits > 1) {
    store(maximum, index, /*result=*/1);
    store(sum, {index.batch, index.row, size(1)}, /*result=*/1);
    return store(output, index);
  }
  Value zeros = splat(0.0f, {rows, 1});
  Value isEmpty = make<CmpFOp>(CmpFPredicate::OEQ, sum, zeros);
  if (finishes) {
    Tiles row = {maximum, sum};
    if (op.getHasSinks())
      row.push_back(stream(op.numberOf(AttendOp::kSinks), {batch, m, size(0)}));
    row = apply(op.getFinish(), row, {rows, 1});
    for (unsigned result : llvm::seq(1u, op.getNumResults()))
      store(row[result], index, result);
    output = shrunk(output, row.front());
  } else {
    output = shrunk(
        output, make<DivFOp>(splat(1.0f, {rows, 1}), sum,
                             getAttr<FastMathFlagsAttr>(FastMathFlags::afn)));
  }
  output = make<SelectOp>(widen(isEmpty, width), widen(zeros, width), output);
  storeInParts(
      output, index, {rows, width},
      [&](Tiles parts, TileIndex, Coord) -> Tiles {
        return {narrow(parts.front(), getElementTypeOrSelf(op.getResult()))};
      });
}

LogicalResult Attention::build() {
  WorkLoop work = startWork();
  batch = sequence.queryBatch;
  m = sequence.result.row;
  Steps steps =
      work.shareOf(findTiles(op.getSpanRows() ? readSpans() : Span()));

  Running start = {splat(std::numeric_limits<float>::lowest(), {rows, 1}),
                   splat(0.0f, {rows, kSumWidth}),
                   op.getSubtractFirst() ? Value() : splat(1.0f, {rows, 1})};
  Tiles initial = start.after(splat(0.0f, {rows, width}));
  q = load(0, {batch, m, size(0)}, tileOf(0), std::nullopt, sequence.rowEnd);
  SmallVector<Value> last = schedule(buildLoop(steps, initial));
  storeResult(sequence.result, last.front(),
              Running::of(ValueRange(last).drop_front()));
  return finish();
}

LogicalResult convopt::tileOp(AttendOp op, SymbolTable &symbols) {
  FailureOr<Config> legal = legalConfig(op);
  return failed(legal) ? failure() : Attention(op, *legal, symbols).build();
}
