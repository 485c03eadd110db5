// Exponentials are the hardware's own. The other functions are upstream's
// approximations, so that kernels need no libdevice. Where those go wrong, at
// the edges of their domains, a rule here comes first.

#include "ExpandMath.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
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

static constexpr std::pair<StringRef, Rule::Body> kRules[] = {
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
