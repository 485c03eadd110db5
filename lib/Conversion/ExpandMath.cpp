// Exponentials are the hardware's own. The other functions are upstream's
// approximations, so that kernels need no libdevice.

#include "ExpandMath.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <numbers>

using namespace convopt;

/// Good to two units in the last place. Subnormal results become zero.
static LogicalResult useEx2(math::Exp2Op op, PatternRewriter &rewriter) {
  if (!op.getType().isF32())
    return failure();
  rewriter.replaceOpWithNewOp<LLVM::CallIntrinsicOp>(
      op, op.getType(), rewriter.getStringAttr("llvm.nvvm.ex2.approx.ftz.f32"),
      op.getOperand());
  return success();
}

static LogicalResult useExp2(math::ExpOp op, PatternRewriter &rewriter) {
  if (!op.getType().isF32())
    return failure();
  Value factor = arith::ConstantOp::create(
      rewriter, op.getLoc(), rewriter.getF32FloatAttr(std::numbers::log2e));
  rewriter.replaceOpWithNewOp<math::Exp2Op>(
      op,
      arith::MulFOp::create(rewriter, op.getLoc(), op.getOperand(), factor));
  return success();
}

static LogicalResult useLog(math::Log10Op op, PatternRewriter &rewriter) {
  Value factor = arith::ConstantOp::create(
      rewriter, op.getLoc(),
      rewriter.getFloatAttr(op.getType(), std::numbers::log10e));
  rewriter.replaceOpWithNewOp<arith::MulFOp>(
      op, math::LogOp::create(rewriter, op.getLoc(), op.getOperand()), factor);
  return success();
}

void convopt::expandMath(Operation *kernel) {
  SmallVector<Operation *> ops;
  kernel->walk([&](Operation *op) {
    if (isa<math::MathDialect>(op->getDialect()) && !isa<math::FmaOp>(op))
      ops.push_back(op);
  });
  if (ops.empty())
    return;

  RewritePatternSet patterns(kernel->getContext());
  patterns.add(useEx2).add(useExp2).add(useLog);
  populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
    return name != math::ExpOp::getOperationName() &&
           name != math::RsqrtOp::getOperationName();
  });
  math::populateExpansionPatterns(
      patterns,
      {"acosh", "asinh", "atanh", "clampf", "cosh", "powf", "sinh", "tan"});
  // What is left unexpanded is reported by the conversion that follows.
  (void)applyOpPatternsGreedily(
      ops, std::move(patterns),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
}
