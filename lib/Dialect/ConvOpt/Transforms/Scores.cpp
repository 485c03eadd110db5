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

Scores::Scores(AttentionLike op)
    : scale(op.getScale().value_or(
          1 / std::sqrt(op.getQuery().getType().getShape().back()))),
      cap(op.getSoftcap()),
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

Value Scores::capped(ImplicitLocOpBuilder &builder, Value product) const {
  if (capsBySigmoid)
    return sigmoid(builder, product, 2 * scale / *cap);
  if (!cap)
    return product;
  return math::TanhOp::create(
      builder,
      arith::MulFOp::create(builder, product, constant(builder, scale / *cap)));
}

Value Scores::masked(ImplicitLocOpBuilder &builder, Value score,
                     ValueRange masks) const {
  if (addsMask)
    return math::FmaOp::create(builder, score, constant(builder, lastFactor()),
                               convertFloat(builder, builder.getLoc(),
                                            masks.front(), score.getType()));
  if (!defersFactor())
    score =
        arith::MulFOp::create(builder, score, constant(builder, lastFactor()));
  for (Value shown : masks)
    score = arith::SelectOp::create(builder, shown, score,
                                    constant(builder, -INFINITY));
  return score;
}

Value Scores::operator()(OpBuilder &outer, Location loc,
                         ValueRange elements) const {
  ImplicitLocOpBuilder builder(loc, outer);
  return masked(builder, capped(builder, elements.front()),
                elements.drop_front());
}

SmallVector<Value> Scores::recompute(OpBuilder &outer, Location loc,
                                     ValueRange elements) const {
  using namespace arith;
  ImplicitLocOpBuilder f(loc, outer);
  auto times = [&](Value x, double factor) -> Value {
    return factor == 1 ? x : MulFOp::create(f, x, constant(f, factor));
  };
  // A mask may hold the lowest float, which only a subtraction can precede.
  double early = addsMask ? 1 : std::numbers::log2e;
  Value score = capped(f, elements[0]), zero = constant(f, 0),
        // A row with no key has -inf, as its scores do.
      lowest = constant(f, std::numeric_limits<float>::lowest() /
                               (addsMask ? 1 : 2)),
        peak = MaximumFOp::create(f, elements[1], lowest);
  if (capsBySigmoid)
    peak = AddFOp::create(f, peak, constant(f, *cap));
  Value exponent = math::FmaOp::create(
      f, masked(f, score, elements.drop_front(2)),
      constant(f, deferredFactor() * early), times(peak, -early));
  exponent =
      MinimumFOp::create(f, times(exponent, std::numbers::log2e / early), zero);
  if (!cap)
    return {exponent};
  // 4 s (1 - s) of a sigmoid, and 1 - t t of a tanh.
  Value loss = times(score, capsBySigmoid ? -4 : -1);
  return {exponent, math::FmaOp::create(f, loss, score,
                                        capsBySigmoid ? NegFOp::create(f, loss)
                                                      : constant(f, 1))};
}

NamedAttrList Scores::bandOf(AttentionLike op, bool transposes) {
  Builder builder(op);
  std::array<StringRef, 2> names = {"before", "after"};
  NamedAttrList band;
  if (ArrayAttr window = op.getWindowAttr())
    for (auto [side, distance] :
         llvm::enumerate(window.getAsRange<IntegerAttr>()))
      band.set(names[side ^ transposes], builder.getI32IntegerAttr(std::min(
                                             distance.getInt(), kMaxExtent)));
  if (op.getCausal())
    band.set(names[!transposes], builder.getI32IntegerAttr(0));
  if (op.getCausal() == "bottom_right")
    band.set("from_end", builder.getUnitAttr());
  return band;
}

SmallVector<Value> Scores::finish(OpBuilder &outer, Location loc,
                                  ValueRange row) const {
  using namespace arith;
  ImplicitLocOpBuilder f(loc, outer);
  Value sum = row[1],
        peak = math::FmaOp::create(f, row[0], constant(f, deferredFactor()),
                                   constant(f, capsBySigmoid ? -*cap : 0)),
        own = AddFOp::create(f, peak, math::LogOp::create(f, sum)),
        one = constant(f, 1),
        // What the addition has kept of the sum, which may be nothing.
      kept = DivFOp::create(
          f, math::ExpOp::create(f, SubFOp::create(f, own, peak)), sum),
        sink = row.size() > 2 ? row[2] : constant(f, -INFINITY);
  kept = SelectOp::create(f, CmpFOp::create(f, CmpFPredicate::OGT, own, sink),
                          kept, one);
  if (row.size() == 2)
    return {DivFOp::create(f, one, sum), own, kept};

  Value gap = SubFOp::create(f, own, sink),
        lesser = math::ExpOp::create(
            f, NegFOp::create(f, math::AbsFOp::create(f, gap))),
        both = AddFOp::create(f, MaximumFOp::create(f, own, sink),
                              math::Log1pOp::create(f, lesser)),
        isEmpty = CmpFOp::create(f, CmpFPredicate::OEQ, sum, constant(f, 0));
  return {DivFOp::create(f, sigmoid(f, gap, 1), sum),
          SelectOp::create(f, isEmpty, sink, both), kept};
}
