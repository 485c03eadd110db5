#include "Statistics.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cfloat>

using namespace convopt;
using namespace mlir::arith;

using Formula = ImplicitLocOpBuilder;
using Results = SmallVector<Value>;

constexpr double kDefaultEpsilon = 1e-5;

static Value constant(Formula &f, float value) {
  return ConstantOp::create(f, f.getF32FloatAttr(value));
}
static Value minus(Formula &f, Value a, Value b) {
  return SubFOp::create(f, a, b);
}
static Value times(Formula &f, Value a, Value b) {
  return MulFOp::create(f, a, b);
}
static Value squared(Formula &f, Value x) { return times(f, x, x); }
static Value inverse(Formula &f, Value x) {
  return DivFOp::create(f, constant(f, 1), x);
}
/// Many rows have the same count, and so share its one division.
static Value perTerm(Formula &f, Value total, Value count) {
  return times(f, total, inverse(f, count));
}
static Value itself(Formula &, ValueRange, Value x) { return x; }

/// Of convopt.reduce and convopt.pool.
static Statistic totalOf(StringRef kind) {
  auto only = [](Formula &, ValueRange totals) { return Results(totals); };
  if (kind == "sum")
    return {false, {{"sum", itself}}, only, nullptr, 0, true};
  if (kind == "max")
    return {false, {{"max_nan", itself}}, only, nullptr, -INFINITY};
  if (kind == "min")
    return {false,
            {{"max_nan",
              [](Formula &f, ValueRange, Value x) -> Value {
                return NegFOp::create(f, x);
              }}},
            [](Formula &f, ValueRange totals) {
              return Results{NegFOp::create(f, totals[0])};
            },
            nullptr,
            INFINITY};
  return {true,
          {{"sum", itself}},
          [](Formula &f, ValueRange totals) {
            return Results{perTerm(f, totals[1], totals[0])};
          },
          nullptr,
          0,
          true};
}

//===----------------------------------------------------------------------===//
// Softmax
//===----------------------------------------------------------------------===//

/// A part of a row may hold nothing but -inf, and must then weigh nothing.
static Value shiftFor(Formula &f, Value maximum) {
  return MaxNumFOp::create(f, maximum, constant(f, -FLT_MAX));
}

/// Were this a subtraction, it could be fused with a product that gives `x`.
/// The greatest `x` would then miss the maximum by its rounding, which for a
/// large score overflows the exponential.
static Value shifted(Formula &f, Value x, Value shift) {
  return math::FmaOp::create(f, shift, constant(f, -1), x);
}

static Value weightOf(Formula &f, Value x, Value shift) {
  return math::ExpOp::create(f, shifted(f, x, shift));
}

/// The maximum may pass over a NaN, since the sum does not.
static Statistic statisticOf(SoftmaxOp op) {
  Statistic::Moment weights = {
      "sum",
      [](Formula &f, ValueRange earlier, Value x) {
        return weightOf(f, x, shiftFor(f, earlier[0]));
      },
      [](Formula &f, ValueRange earlier, ValueRange part) {
        return times(f, part[1], weightOf(f, part[0], shiftFor(f, earlier[0])));
      }};
  auto finish = [isLog = op.getLog()](Formula &f, ValueRange totals) {
    return Results{shiftFor(f, totals[0]),
                   isLog ? math::LogOp::create(f, totals[1])
                         : inverse(f, totals[1])};
  };
  Statistic softmax = {
      false, {{"max", itself}, weights}, finish, nullptr, -INFINITY};
  if (op.getLog())
    softmax.rescale = [](Formula &f, ValueRange row, Value x) {
      return minus(f, shifted(f, x, row[0]), row[1]);
    };
  else
    softmax.rescale = [](Formula &f, ValueRange row, Value x) {
      return times(f, weightOf(f, x, row[0]), row[1]);
    };
  return softmax;
}

//===----------------------------------------------------------------------===//
// Norms
//===----------------------------------------------------------------------===//

/// `totals` start with the count and the sum.
static Value meanOf(Formula &f, ValueRange totals) {
  return perTerm(f, totals[1], totals[0]);
}

static Statistic statisticOf(NormOp op) {
  auto factorOf = [epsilon = op.getEpsilon().value_or(kDefaultEpsilon)](
                      Formula &f, ValueRange totals) -> Value {
    Value variance = perTerm(f, totals.back(), totals[0]);
    return math::RsqrtOp::create(
        f, AddFOp::create(f, variance, constant(f, epsilon)));
  };
  if (op.getKind() == "rms")
    return {
        true,
        {{"sum",
          [](Formula &f, ValueRange, Value x) { return squared(f, x); }}},
        [=](Formula &f, ValueRange totals) {
          return Results{factorOf(f, totals)};
        },
        [](Formula &f, ValueRange row, Value x) { return times(f, x, row[0]); },
        0};

  // Each part has the squares about its own mean. About the row's, each of its
  // terms adds the square of the distance between the two (Chan et al.).
  Statistic::Moment squares = {
      "sum",
      [](Formula &f, ValueRange earlier, Value x) {
        return squared(f, minus(f, x, meanOf(f, earlier)));
      },
      [](Formula &f, ValueRange earlier, ValueRange part) -> Value {
        // A part may be empty.
        Value own = perTerm(f, part[1],
                            MaxNumFOp::create(f, part[0], constant(f, 1))),
              gap = minus(f, own, meanOf(f, earlier));
        return math::FmaOp::create(f, squared(f, gap), part[0], part[2]);
      }};
  return {true,
          {{"sum", itself}, squares},
          [=](Formula &f, ValueRange totals) {
            return Results{meanOf(f, totals), factorOf(f, totals)};
          },
          [](Formula &f, ValueRange row, Value x) {
            return times(f, minus(f, x, row[0]), row[1]);
          },
          std::nullopt,
          true};
}

Statistic convopt::statisticOf(ReducingOp op) {
  return llvm::TypeSwitch<Operation *, Statistic>(op)
      .Case<PoolOp, ReduceOp>(
          [](auto named) { return totalOf(named.getKind()); })
      .Case<NormOp, SoftmaxOp>([](auto named) { return ::statisticOf(named); });
}
