// Exponentials are the hardware's own, and the activations are built on them,
// since an epilogue can take longer than the tensor cores do. The other
// functions are upstream's approximations, so that kernels need no libdevice.
// Where those go wrong, at the edges of their domains, a rule here comes first.

#include "ExpandMath.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <numbers>

using namespace convopt;
using namespace mlir::arith;
using enum CmpFPredicate;

/// Marks an op whose operands a rule has already seen to.
constexpr llvm::StringLiteral kPreparedAttr = "tile.prepared";

namespace {
/// Writes formulas on scalars.
struct Formula {
  template <typename Op, typename... Args>
  Value op(Args... args) {
    return Op::create(rewriter, root->getLoc(), args...);
  }
  Value constant(double value, Type type = {}) {
    return op<ConstantOp>(
        rewriter.getFloatAttr(type ? type : rewriter.getF32Type(), value));
  }
  Value times(Value x, double factor) {
    return op<MulFOp>(x, constant(factor, x.getType()));
  }
  Value is(CmpFPredicate predicate, Value x, double bound) {
    return op<CmpFOp>(predicate, x, constant(bound));
  }
  Value abs(Value x) { return op<math::AbsFOp>(x); }
  Value fma(Value a, Value b, Value c) { return op<math::FmaOp>(a, b, c); }
  /// The highest power's coefficient comes first.
  Value polynomial(Value x, ArrayRef<double> coefficients) {
    Value sum = constant(coefficients.consume_front());
    for (double coefficient : coefficients)
      sum = fma(sum, x, constant(coefficient));
    return sum;
  }
  /// Good to one unit in the last place, for `x` up to 2^126.
  Value reciprocal(Value x) {
    return op<NVVM::RcpApproxFtzF32Op>(x.getType(), x);
  }
  /// The root's own function, for upstream to expand.
  Value upstream(ValueRange operands) {
    Operation *copy = rewriter.clone(*root);
    copy->setOperands(operands);
    copy->setAttr(kPreparedAttr, rewriter.getUnitAttr());
    return copy->getResult(0);
  }

  PatternRewriter &rewriter;
  Operation *root;
};

class Rule : public RewritePattern {
public:
  using Body = Value (*)(Formula f, ValueRange x);
  Rule(MLIRContext *context, StringRef name, Body body)
      : RewritePattern(name, /*benefit=*/10, context), body(body) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (op->hasAttr(kPreparedAttr) || !op->getOperand(0).getType().isF32())
      return failure();
    rewriter.replaceOp(op, body({rewriter, op}, op->getOperands()));
    return success();
  }

private:
  Body body;
};
} // namespace

/// Good to two units in the last place. Subnormal results become zero.
static Value exp2(Formula f, ValueRange x) {
  return LLVM::CallIntrinsicOp::create(
             f.rewriter, f.root->getLoc(), x[0].getType(),
             f.rewriter.getStringAttr("llvm.nvvm.ex2.approx.ftz.f32"), x)
      .getResult(0);
}

static Value power(Formula f, ValueRange x) {
  Value base = x[0], exponent = x[1], half = f.times(exponent, 0.5);
  Value magnitude = f.op<math::Exp2Op>(
      f.op<MulFOp>(exponent, f.op<math::Log2Op>(f.abs(base))));
  auto isWhole = [&](Value value) {
    return f.op<CmpFOp>(OEQ, value, f.op<math::FloorOp>(value));
  };
  Value ofNegative =
      f.op<SelectOp>(isWhole(half), magnitude,
                     f.op<SelectOp>(isWhole(exponent), f.op<NegFOp>(magnitude),
                                    f.constant(NAN)));
  Value isOne = f.op<OrIOp>(f.is(OEQ, exponent, 0), f.is(OEQ, base, 1));
  return f.op<SelectOp>(
      isOne, f.constant(1),
      f.op<SelectOp>(f.is(OLT, base, 0), ofNegative, magnitude));
}

/// Takes out whole turns in f64, which keeps an f32's accuracy up to about
/// 10^9.
static Value periodic(Formula f, ValueRange x) {
  Type f64 = f.rewriter.getF64Type();
  Value turns = f.times(f.op<ExtFOp>(f64, x[0]), std::numbers::inv_pi / 2);
  Value angle = f.times(f.op<SubFOp>(turns, f.op<math::RoundEvenOp>(turns)),
                        2 * std::numbers::pi);
  return f.upstream(f.op<TruncFOp>(x[0].getType(), angle));
}

static Value asinh(Formula f, ValueRange x) {
  Value a = f.abs(x[0]), one = f.constant(1), square = f.op<MulFOp>(a, a);
  Value root = f.op<math::SqrtOp>(f.op<AddFOp>(square, one));
  Value small = f.op<math::Log1pOp>(
      f.op<AddFOp>(a, f.op<DivFOp>(square, f.op<AddFOp>(root, one))));
  Value large =
      f.op<AddFOp>(f.op<math::LogOp>(a), f.constant(std::numbers::ln2));
  return f.op<math::CopySignOp>(f.op<SelectOp>(f.is(OGT, a, 1e9), large, small),
                                x[0]);
}

static Value atan2(Formula f, ValueRange x) {
  Value isOrigin = f.op<AndIOp>(f.is(OEQ, x[0], 0), f.is(OEQ, x[1], 0));
  return f.upstream(
      {x[0], f.op<SelectOp>(
                 isOrigin, f.op<math::CopySignOp>(f.constant(1), x[1]), x[1])});
}

//===----------------------------------------------------------------------===//
// Activations
//===----------------------------------------------------------------------===//

static std::optional<double> constantOf(Value value) {
  APFloat known(0.0);
  if (!matchPattern(value, m_ConstantFloat(&known)))
    return std::nullopt;
  return known.convertToDouble();
}

/// If `op` adds 1 to a value, that value.
static Value addedToOne(Operation *op) {
  if (isa_and_present<AddFOp>(op))
    for (int side : {0, 1})
      if (constantOf(op->getOperand(side)) == 1)
        return op->getOperand(1 - side);
  return {};
}

/// An odd function that rises to 1. `far` gives it for the magnitude of `x`, to
/// a few times 2^-24. That is coarse for a small value, so `x * near(x^2)`
/// takes over below 1/2; but not where 1 is added to it, as in GELU.
static Value sigmoidal(Formula f, Value x, Value far, ArrayRef<double> near) {
  far = f.op<math::CopySignOp>(far, x);
  if (llvm::all_of(f.root->getUsers(), addedToOne))
    return far;
  Value small = f.op<MulFOp>(x, f.polynomial(f.op<MulFOp>(x, x), near));
  return f.op<SelectOp>(f.is(OLT, f.abs(x), 0.5), small, far);
}

// The coefficients here are minimax fits.

/// 1 - 2^(a P(a)), where P stays negative and so needs no clamp.
static Value erf(Formula f, ValueRange x) {
  Value a = f.abs(x[0]);
  Value slope = f.polynomial(
      a, {-4.53585562e-05, 4.45507321e-04, -1.48944068e-03, -7.74631102e-04,
          2.8253682e-02, -0.148481622, -0.918416381, -1.62790859});
  Value rest = f.op<math::Exp2Op>(f.op<MulFOp>(a, slope));
  return sigmoidal(
      f, x[0], f.op<SubFOp>(f.constant(1), rest),
      {4.71797865e-03, -2.67571788e-02, 0.112828225, -0.376126081, 1.12837911});
}

/// 1 - 2 / (e^2a + 1)
static Value tanh(Formula f, ValueRange x) {
  Value power =
      f.op<math::Exp2Op>(f.times(f.abs(x[0]), 2 * std::numbers::log2e));
  Value rest = f.reciprocal(f.op<AddFOp>(power, f.constant(1)));
  return sigmoidal(
      f, x[0], f.fma(rest, f.constant(-2), f.constant(1)),
      {1.72413923e-02, -5.30454516e-02, 0.13325879, -0.333331436, 1});
}

/// The exact division takes ten instructions, and a branch. Null where nothing
/// cheaper is as good.
static Value cheaperQuotient(Formula f, Value x, Value y) {
  // A sigmoid's divisor is approximate already. A quarter of it is in range.
  if (Value power = addedToOne(y.getDefiningOp());
      power && power.getDefiningOp<math::ExpOp>())
    return f.op<MulFOp>(
        f.times(x, 0.25),
        f.reciprocal(f.fma(power, f.constant(0.25), f.constant(0.25))));

  std::optional<double> divisor = constantOf(y);
  if (!divisor || !(*divisor > 0x1p-30 && *divisor < 0x1p30))
    return {};
  Value inverse = f.constant(1 / *divisor), rough = f.op<MulFOp>(x, inverse);
  if (llvm::all_of(f.root->getUsers(),
                   llvm::IsaPred<math::ErfOp, math::TanhOp>))
    return rough;
  // One step on the remainder rounds correctly, unless `rough` is infinite.
  Value excess = f.fma(rough, y, f.op<NegFOp>(x));
  Value exact = f.fma(f.op<NegFOp>(excess), inverse, rough);
  return f.op<SelectOp>(f.op<CmpFOp>(UNO, exact, exact), rough, exact);
}

/// Comes first, while a quotient's neighbours can still be recognised.
static void cheapenQuotients(Operation *kernel) {
  PatternRewriter rewriter(kernel->getContext());
  kernel->walk([&](DivFOp quotient) {
    rewriter.setInsertionPoint(quotient);
    if (Value cheaper =
            quotient.getType().isF32()
                ? cheaperQuotient({rewriter, quotient}, quotient.getLhs(),
                                  quotient.getRhs())
                : Value())
      rewriter.replaceOp(quotient, cheaper);
  });
}

//===----------------------------------------------------------------------===//
// The rules
//===----------------------------------------------------------------------===//

static constexpr std::pair<StringRef, Rule::Body> kRules[] = {
    {"math.erf", erf},
    {"math.tanh", tanh},
    {"math.exp2", exp2},
    {"math.exp",
     [](Formula f, ValueRange x) {
       return f.op<math::Exp2Op>(f.times(x[0], std::numbers::log2e));
     }},
    {"math.log10",
     [](Formula f, ValueRange x) {
       return f.times(f.op<math::LogOp>(x[0]), std::numbers::log10e);
     }},
    {"math.powf", power},
    {"math.sin", periodic},
    {"math.cos", periodic},
    {"math.asinh", asinh},
    {"math.acosh",
     [](Formula f, ValueRange x) {
       return f.op<SelectOp>(f.is(OGT, x[0], 1e9), asinh(f, x), f.upstream(x));
     }},
    {"math.atan2", atan2},
    {"math.cbrt",
     [](Formula f, ValueRange x) {
       return f.op<SelectOp>(f.is(OEQ, f.abs(x[0]), INFINITY), x[0],
                             f.upstream(x));
     }},
    {"math.clampf",
     [](Formula f, ValueRange x) {
       return f.op<MinimumFOp>(f.op<MaximumFOp>(x[0], x[1]), x[2]);
     }},
    {"math.isinf",
     [](Formula f, ValueRange x) { return f.is(OEQ, f.abs(x[0]), INFINITY); }},
    {"math.isnormal",
     [](Formula f, ValueRange x) {
       return f.op<AndIOp>(
           f.is(OGE, f.abs(x[0]), std::numeric_limits<float>::min()),
           f.is(OLT, f.abs(x[0]), INFINITY));
     }},
};

void convopt::expandMath(Operation *kernel) {
  cheapenQuotients(kernel);
  SmallVector<Operation *> ops;
  kernel->walk([&](Operation *op) {
    if (isa<math::MathDialect>(op->getDialect()) && !isa<math::FmaOp>(op))
      ops.push_back(op);
  });
  if (ops.empty())
    return;

  RewritePatternSet patterns(kernel->getContext());
  for (auto [name, body] : kRules)
    patterns.add<Rule>(kernel->getContext(), name, body);
  populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
    return name != math::RsqrtOp::getOperationName();
  });
  math::populateExpansionPatterns(patterns,
                                  {"acosh", "atanh", "cosh", "sinh", "tan"});
  // What is left unexpanded is reported by the conversion that follows.
  (void)applyOpPatternsGreedily(
      ops, std::move(patterns),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
}
