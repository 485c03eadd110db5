// Makes of a function from any front end one that the compiler takes.
//
// Beyond raising, which a host compiler may want by itself, this rewrites what
// only a kernel of ours would: calls are inlined, and an op that cannot be
// raised is an error. An assertion in the function's own block stays, for
// binding sizes to check.

#include "ConstantGathers.h"
#include "Effects.h"
#include "Indices.h"
#include "Movement.h"
#include "NamedOps.h"
#include "Reductions.h"
#include "Replace.h"

#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Import/Passes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/Statistic.h"
#include "llvm/ADT/TypeSwitch.h"

#define DEBUG_TYPE "convopt-import"
ALWAYS_ENABLED_STATISTIC(functionsImported, "Functions that were imported");

namespace convopt {
#define GEN_PASS_DEF_IMPORTPASS
#include "convopt/Import/Passes.h.inc"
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

/// A fill or a broadcast is written as one, and so is never stored. Any other
/// elementwise op becomes the linalg.generic that it stands for.
static Value simplify(Views &views, linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics() || isViewOp(op) || isa<linalg::FillOp>(op))
    return {};
  if (FloatAttr value = uniformValueOf(op->getResult(0)))
    return linalg::FillOp::create(
               views, ValueRange(arith::ConstantOp::create(views, value)),
               op.getDpsInits())
        .getResult(0);
  if (Value reshape = asReshape(views, op))
    return reshape;
  if (Value plain = withIndicesAsInputs(views, op))
    return plain;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  bool isPlain =
      maps.back().isPermutation() && llvm::all_of(maps, [](AffineMap map) {
        return map.isProjectedPermutation(/*allowZeroInResults=*/true);
      });
  if (!isPlain && hasIndicesToSimplify(op))
    return llvm::cantFail(
        withPlainIndices(views, op, [](Views &before, linalg::LinalgOp plain) {
          return before.asView(plain->getResult(0));
        }));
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
      .Case([&](tensor::ConcatOp concat) {
        return ConcatOp::create(views, concat.getType(), concat.getInputs(),
                                concat.getDim());
      })
      .Case([&](tensor::ReshapeOp reshape) {
        bool isStatic = reshape.getSource().getType().hasStaticShape() &&
                        reshape.getType().hasStaticShape();
        return isStatic ? views.reshaped(reshape.getSource(), shapeOf(reshape))
                        : Value();
      })
      .Case([&](tensor::DimOp dim) -> Value {
        // A tensor that was folded away must not stay for its extents' sake,
        // nor a fill, which will be.
        std::optional<int64_t> axis = dim.getConstantIndex();
        auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
        if (!axis || !type || *axis < 0 || *axis >= type.getRank() ||
            (!readersOf(dim.getSource()).empty() &&
             !dim.getSource().getDefiningOp<linalg::FillOp>()))
          return {};
        return getValueOrCreateConstantIndexOp(
            views, dim.getLoc(), views.extentOf(dim.getSource(), *axis));
      })
      .Default([&](Operation *other) -> Value {
        // Another dialect's constant, such as TOSA's.
        ElementsAttr elements;
        if (isa<arith::ConstantOp>(other) ||
            !matchPattern(other, m_Constant(&elements)) ||
            elements.getType() != other->getResult(0).getType())
          return {};
        return arith::ConstantOp::create(views, elements);
      });
}

static LogicalResult reportFirst(func::FuncOp function,
                                 const Refusals &refusals,
                                 function_ref<bool(Operation *)> selects) {
  for (Operation &op : function.front())
    if (selects(&op) && refusals.contains(&op))
      return errorAt(&op, "cannot compile '{0}': {1}", op.getName(),
                     refusals.at(&op));
  return success();
}

static LogicalResult inlineCalls(func::FuncOp function) {
  constexpr int kMaxCalls = 100'000;
  auto calls = llvm::to_vector(function.front().getOps<func::CallOp>());
  for (int count = 0; !calls.empty(); ++count) {
    func::CallOp call = calls.pop_back_val();
    auto callee = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
        call, call.getCalleeAttr());
    if (!callee || !callee.getBody().hasOneBlock() || callee == function ||
        count == kMaxCalls)
      return errorAt(call,
                     "cannot compile this call; its callee must be one block, "
                     "with no recursion, and the limit is {0} calls",
                     kMaxCalls);
    OpBuilder builder(call);
    IRMapping mapping;
    mapping.map(callee.getArguments(), call.getOperands());
    for (Operation &op : callee.front().without_terminator())
      if (auto inner = dyn_cast<func::CallOp>(builder.clone(op, mapping)))
        calls.push_back(inner);
    for (auto [result, returned] : llvm::zip_equal(
             call.getResults(), callee.front().getTerminator()->getOperands()))
      result.replaceAllUsesWith(mapping.lookup(returned));
    call.erase();
  }
  return success();
}

LogicalResult convopt::importFunction(func::FuncOp function) {
  ++functionsImported;
  function.getContext()->loadDialect<ConvOptDialect, linalg::LinalgDialect>();
  if (failed(inlineCalls(function)))
    return failure();
  eraseProvenAssertions(function);
  if (failed(checkNestedEffects(function)))
    return failure();
  tile::eraseDeadOps(function.front());
  narrowDoubleSums(function);
  Refusals refusals;
  raiseTosa(function, refusals);
  raiseLinalg(function, refusals);
  if (failed(reportFirst(function, refusals, [](Operation *op) {
        return isTosa(op) || isReduction(op);
      })))
    return failure();
  auto isPadding = [](Operation *op) {
    return isa<tensor::PadOp>(op) && !readersOf(op->getResult(0)).empty();
  };
  replaceEach(function, refusals, isPadding, [](Views &views, Operation *op) {
    return build(views, cast<tensor::PadOp>(op));
  });
  if (failed(reportFirst(function, refusals, isPadding)))
    return failure();

  function.walk([](Operation *op) {
    Views views(op);
    if (Value simpler =
            op->getNumResults() == 1 ? simplify(views, op) : Value())
      op->getResult(0).replaceAllUsesWith(simpler);
  });
  recognizeLayers(function);
  foldIntoConvolutions(function);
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
