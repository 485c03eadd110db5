// Finds which keys attention's mask hides, and which it leaves as they are, so
// that the kernel can skip the first and need not mask the second.
//
//   keys      0 1 2 3 4 5 6 7 8        # hidden    . plain
//   query 0   # # . . . # # # #
//   query 1   # # # . . . # # #
//   the run   # # ? . . ? # # #        shown: 2 up to 6    plain: 3 up to 5
//
// One reduction merges the entries of a run of queries and all heads. A second
// then finds the ends of the two spans. A mask of keys alone needs only that.

#include "Form.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;
using namespace mlir::arith;
using enum CmpFPredicate;

/// Totals are f32, which counts exactly up to here. Later keys are taken to be
/// shown, and not plain.
constexpr float kCountedKeys = 0x1p24;
/// The lowest bf16. That of f16 is within the reach of scores.
constexpr float kLowest = -0x1.fep127f;

namespace {
struct Formula : ImplicitLocOpBuilder {
  Formula(OpBuilder &outer, Location loc) : ImplicitLocOpBuilder(loc, outer) {}

  Value constant(float value) {
    return ConstantOp::create(*this, getF32FloatAttr(value));
  }
  Value is(CmpFPredicate predicate, Value x, float bound) {
    return CmpFOp::create(*this, predicate, x, constant(bound));
  }
  Value select(Value condition, Value yes, Value no) {
    return SelectOp::create(*this, condition, yes, no);
  }
  Value negated(Value x) { return NegFOp::create(*this, x); }
  Value counted(Value key) {
    return MinNumFOp::create(*this, key, constant(kCountedKeys));
  }
  Value keyAt(Value column) {
    return counted(SIToFPOp::create(*this, getF32Type(), column));
  }
  /// A term of a maximum that counts only under `condition`.
  Value onlyIf(Value condition, Value term) {
    return select(condition, term, constant(-INFINITY));
  }
  Value integer(Value x) { return FPToSIOp::create(*this, getI32Type(), x); }

  /// What an element of a mask adds to a score, but at most 1, which also
  /// stands for a NaN.
  Value offsetOf(Value element) {
    if (element.getType().isInteger(1))
      return onlyIf(element, constant(0));
    return MinNumFOp::create(
        *this, convertFloat(*this, getLoc(), element, getF32Type()),
        constant(1));
  }
};
} // namespace

static Destination dense(ArrayRef<Size> sizes, Type element, const Size &rows,
                         const Size &cols) {
  View view;
  view.dims[Rows] = {{"run", rows, cols}};
  view.dims[Cols] = {{"j", cols, 1}};
  return {tensorType(sizes, element), llvm::to_vector(sizes), view};
}

/// An additive mask with one row for each run of queries. It holds the greatest
/// of their entries, but zero only where all are. A query past the last fails
/// the guard, and so has no say.
static Viewed mergeRuns(OpBuilder &builder, Location loc, const Storage &mask,
                        const Size &runs) {
  using enum AttentionOp::Axis;
  const Size &queries = mask.sizes[kLength], &keys = mask.sizes[kWidth],
             &stride = mask.strides[kLength];
  int run = std::clamp<int64_t>(queries.constant().value_or(kSpanQueries), 1,
                                kSpanQueries);
  View view{.offset = mask.offset};
  view.dims[Batch] = {{"h", mask.sizes[kHead], mask.strides[kHead]},
                      {"i", run, stride}};
  view.dims[Rows] = {{"b", mask.sizes[kBatch], mask.strides[kBatch]},
                     {"run", runs, stride * run}};
  view.dims[Cols] = {{"j", keys, mask.strides[kWidth]}};
  if (!queries.isMultipleOf(run)) {
    unsigned guard = view.addGuard(0, queries);
    view.dims[Batch].back().setWeight(guard, 1);
    view.dims[Rows].back().setWeight(guard, run);
  }

  auto greatest = [](OpBuilder &outer, Location at, ValueRange values) {
    return Formula(outer, at).offsetOf(values.back());
  };
  auto least = [](OpBuilder &outer, Location at, ValueRange values) {
    Formula f(outer, at);
    return f.negated(f.offsetOf(values.back()));
  };
  auto both = [](OpBuilder &outer, Location at, ValueRange totals) {
    Formula f(outer, at);
    return f.select(f.is(OEQ, totals[0], 0),
                    MinNumFOp::create(f, totals[1], f.constant(1)), totals[0]);
  };
  Size rows = mask.sizes[kBatch] * runs;
  Destination merged = dense({rows, keys}, builder.getF32Type(), rows, keys);
  return {buildReduce(builder, loc, "scan", Viewed{mask.base, view},
                      {{"max", greatest}, {"max", least}}, {}, merged, both,
                      /*batchAxes=*/2),
          merged.view};
}

ValueRange convopt::scanMask(OpBuilder &builder, AttentionOp op) {
  using enum AttentionOp::Axis;
  Storage mask = storageOf(op.getMask());
  Size batches = mask.sizes[kBatch],
       runs = mask.sizes[kLength].ceilDiv(kSpanQueries);
  Viewed matrix = {mask.base, {.offset = mask.offset}};
  matrix.view.dims[Rows] = {{"b", batches, mask.strides[kBatch]}};
  matrix.view.dims[Cols] = {{"j", mask.sizes[kWidth], mask.strides[kWidth]}};
  if (mask.sizes[kHead] != 1 || mask.sizes[kLength] != 1)
    matrix = mergeRuns(builder, op.getLoc(), mask, runs);

  // Each term takes the totals before it, an element and its column. The first
  // key of a kind is found as the greatest of the negated ones.
  auto offsetIn = [](Formula &f, ValueRange values) {
    return f.offsetOf(values.drop_back().back());
  };
  auto firstPlain = [&](OpBuilder &outer, Location loc, ValueRange values) {
    Formula f(outer, loc);
    return f.onlyIf(f.is(OEQ, offsetIn(f, values), 0),
                    f.negated(f.keyAt(values.back())));
  };
  auto plainEnd = [&](OpBuilder &outer, Location loc, ValueRange values) {
    Formula f(outer, loc);
    Value key = f.negated(f.keyAt(values.back()));
    return f.onlyIf(AndIOp::create(f, f.is(ONE, offsetIn(f, values), 0),
                                   CmpFOp::create(f, OLT, key, values[0])),
                    key);
  };
  // Beside a plain key, one that gets the lowest float has no weight. But a row
  // that has only those is not hidden, and a band or a length may leave it so.
  bool seesAllKeys = !op.getCausal() && !op.getWindow() && !op.getKvLengths();
  auto shown = [&](bool first) {
    return [&, first](OpBuilder &outer, Location loc, ValueRange values) {
      Formula f(outer, loc);
      Value hidden = f.select(f.is(OGT, values[0], -INFINITY),
                              f.constant(seesAllKeys ? kLowest : -INFINITY),
                              f.constant(-INFINITY)),
            key = f.keyAt(values.back());
      return f.onlyIf(CmpFOp::create(f, OGT, offsetIn(f, values), hidden),
                      first ? f.negated(key) : key);
    };
  };
  auto bounds = [](OpBuilder &outer, Location loc, ValueRange totals) {
    Formula f(outer, loc);
    auto first = [&](Value total) {
      return f.integer(f.counted(f.negated(total)));
    };
    Value last = f.integer(MaxNumFOp::create(f, totals[3], f.constant(-1))),
          tail = SubIOp::create(f, ConstantIntOp::create(f, kMaxExtent - 1, 32),
                                last);
    tail = f.select(f.is(OLT, totals[3], kCountedKeys), tail,
                    ConstantIntOp::create(f, 0, 32));
    return SmallVector<Value>{first(totals[2]), tail, first(totals[0]),
                              first(totals[1])};
  };
  return buildRowReduce(
      builder, op.getLoc(), "spans", matrix,
      {{"max", firstPlain},
       {"max", plainEnd},
       {"max", shown(/*first=*/true)},
       {"max", shown(/*first=*/false)}},
      SmallVector<Destination, 0>(
          AttendOp::kBounds,
          dense({batches, runs}, builder.getI32Type(), batches * runs, 1)),
      bounds);
}
