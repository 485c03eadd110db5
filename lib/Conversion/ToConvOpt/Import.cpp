// Makes of a function from any front end one that the compiler takes.
//
// Beyond raising, which a host compiler may want by itself, this rewrites what
// only a kernel of ours would: an op that cannot be raised is an error, and
// assertions go, since a kernel cannot stop and extents are checked anyway.

#include "Replace.h"

#include "convopt/Conversion/Passes.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

namespace convopt {
#define GEN_PASS_DEF_IMPORTPASS
#include "convopt/Conversion/Passes.h.inc"
} // namespace convopt

using namespace convopt;
using namespace convopt::raising;

/// `x` to a constant whole power, by squaring.
static Value multiplyOut(Views &views, math::FPowIOp op) {
  APInt power;
  if (!matchPattern(op.getRhs(), m_ConstantInt(&power)) ||
      isa<ShapedType>(op.getType()))
    return {};
  Value one = arith::ConstantOp::create(views, views.getOneAttr(op.getType()));
  Value product, square = op.getLhs();
  for (APInt rest = power.abs(); !rest.isZero(); rest.lshrInPlace(1)) {
    if (rest[0])
      product =
          product ? arith::MulFOp::create(views, product, square) : square;
    square = arith::MulFOp::create(views, square, square);
  }
  if (power.isNegative())
    return arith::DivFOp::create(views, one, product);
  return product ? product : one;
}

/// A broadcast becomes a view, and so is never stored. Any other elementwise op
/// becomes the linalg.generic that it stands for.
static Value simplify(Views &views, linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics() || isViewOp(op) || isa<linalg::FillOp>(op))
    return {};
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (Value result = op->getResult(0); !maps.front().isPermutation())
    if (Value view = views.asView(result); view != result)
      return view;
  if (isa<linalg::GenericOp>(op))
    return {};
  auto generic = linalg::GenericOp::create(views, op->getResultTypes(),
                                           op.getDpsInputs(), op.getDpsInits(),
                                           maps, op.getIteratorTypesArray());
  generic.getRegion().takeBody(op->getRegion(0));
  return generic.getResult(0);
}

/// Null if `op` is to stay.
static Value simplify(Views &views, Operation *op) {
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](math::FPowIOp power) { return multiplyOut(views, power); })
      .Case([&](linalg::LinalgOp known) { return simplify(views, known); })
      .Case([&](tensor::PadOp pad) {
        return pad.hasZeroLowPad() && pad.hasZeroHighPad()
                   ? views.casted(pad.getSource(), shapeOf(pad))
                   : Value();
      })
      .Case([&](tensor::ReshapeOp reshape) {
        bool isStatic = reshape.getSource().getType().hasStaticShape() &&
                        reshape.getType().hasStaticShape();
        return isStatic ? views.reshaped(reshape.getSource(), shapeOf(reshape))
                        : Value();
      })
      .Case([&](tensor::DimOp dim) -> Value {
        // A tensor that was folded away must not stay for its extents' sake.
        std::optional<int64_t> axis = dim.getConstantIndex();
        auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
        if (!axis || !type || *axis < 0 || *axis >= type.getRank() ||
            !readersOf(dim.getSource()).empty())
          return {};
        return getValueOrCreateConstantIndexOp(
            views, dim.getLoc(), views.extentOf(dim.getSource(), *axis));
      })
      .Default(Value());
}

LogicalResult convopt::importFunction(func::FuncOp function) {

  function.getContext()->loadDialect<ConvOptDialect, linalg::LinalgDialect>();
  function.walk([](cf::AssertOp assertion) { assertion.erase(); });
  tile::eraseDeadOps(function.front());
  Refusals refusals;
  raiseTosa(function, refusals);
  raiseLinalg(function, refusals);
  for (Operation &op : function.front())
    if ((isTosa(&op) || isReduction(&op)) && refusals.contains(&op))
      return errorAt(&op, "cannot compile '{0}': {1}", op.getName(),
                     refusals.at(&op));

  function.walk([](Operation *op) {
    Views views(op);
    if (Value simpler =
            op->getNumResults() == 1 ? simplify(views, op) : Value())
      op->getResult(0).replaceAllUsesWith(simpler);
  });
  tile::eraseDeadOps(function.front());
  return success();
}

namespace {
struct Import : convopt::impl::ImportPassBase<Import> {
  void runOnOperation() override {
    for (func::FuncOp function : hostFunctionsOf(getOperation()))
      if (failed(importFunction(function)))
        return signalPassFailure();
  }
};
} // namespace
