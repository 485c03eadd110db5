#include "Scores.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

#include <numbers>

using namespace convopt;

static Value constant(ImplicitLocOpBuilder &builder, float value) {
  return arith::ConstantOp::create(builder, builder.getF32FloatAttr(value));
}

/// Up to this cap, a sigmoid's rounding moves a score by less than 2^-14.
constexpr double kMostSigmoidCap = 128;

Scores::Scores(AttentionOp op)
    : scale(op.getScaleOrDefault()), cap(op.getSoftcap()),
      addsMask(op.getMask() &&
               !getElementTypeOrSelf(op.getMask()).isInteger(1)),
      capsBySigmoid(cap && *cap <= kMostSigmoidCap &&
                    !getElementTypeOrSelf(op.getQuery()).isF32()) {}

/// Of `x * rate`.
static Value sigmoid(ImplicitLocOpBuilder &builder, Value x, double rate) {
  auto fast = arith::FastMathFlags::afn;
  Value one = constant(builder, 1),
        power = math::Exp2Op::create(
            builder,
            arith::MulFOp::create(
                builder, x, constant(builder, -rate * std::numbers::log2e)),
            fast);
  return arith::DivFOp::create(
      builder, one, arith::AddFOp::create(builder, power, one), fast);
}

Value Scores::operator()(OpBuilder &outer, Location loc,
                         ValueRange elements) const {
  ImplicitLocOpBuilder builder(loc, outer);
  Value score = elements[0];
  if (capsBySigmoid)
    score = sigmoid(builder, score, 2 * scale / *cap);
  else if (cap)
    score = math::TanhOp::create(
        builder,
        arith::MulFOp::create(builder, score, constant(builder, scale / *cap)));
  if (addsMask)
    return math::FmaOp::create(
        builder, score, constant(builder, lastFactor()),
        convertFloat(builder, loc, elements[1], score.getType()));
  if (!defersFactor())
    score =
        arith::MulFOp::create(builder, score, constant(builder, lastFactor()));
  if (elements.size() > 1)
    score = arith::SelectOp::create(builder, elements[1], score,
                                    constant(builder, -INFINITY));
  return score;
}

SmallVector<Value> Scores::finish(OpBuilder &outer, Location loc,
                                  ValueRange row) const {
  using namespace arith;
  ImplicitLocOpBuilder f(loc, outer);
  Value sum = row[1],
        peak = math::FmaOp::create(f, row[0], constant(f, deferredFactor()),
                                   constant(f, capsBySigmoid ? -*cap : 0)),
        own = AddFOp::create(f, peak, math::LogOp::create(f, sum));
  if (row.size() == 2)
    return {DivFOp::create(f, constant(f, 1), sum), own};

  Value sink = row[2], gap = SubFOp::create(f, own, sink),
        lesser = math::ExpOp::create(
            f, NegFOp::create(f, math::AbsFOp::create(f, gap))),
        both = AddFOp::create(f, MaximumFOp::create(f, own, sink),
                              math::Log1pOp::create(f, lesser)),
        isEmpty = CmpFOp::create(f, CmpFPredicate::OEQ, sum, constant(f, 0));
  return {DivFOp::create(f, sigmoid(f, gap, 1), sum),
          SelectOp::create(f, isEmpty, sink, both)};
}
