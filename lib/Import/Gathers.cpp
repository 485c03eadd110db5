// Raises the linalg ops in which front ends write gathers, masks by position,
// resizes and reflections. Those ask where they are, and read other tensors:
//
//   generic outs(%y) {                 generic ins(iota, %t at [0, j]) outs(%y)
//   {
//     i = linalg.index 0         =>    ^(i, first):
//     j = linalg.index 1                 convopt.extract first[f(i)] along 0
//     tensor.extract %t[f(i), j]       }
//   }
//
// An index that is just a loop goes into the input's map, and so keeps its
// vector loads. Arithmetic on `index` becomes i64. A scalar from outside is
// computed again within, down to the run-time sizes that it is made of.

#include "Movement.h"

#include "convopt/Dialect/ConvOpt/Movement.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace convopt;
using namespace convopt::raising;

namespace {
/// Copies the body of a structured op into a new one.
class Rewriter {
public:
  Rewriter(Views &views, linalg::LinalgOp op)
      : views(views), op(op), inner(op.getLoc(), op) {
    inner.setInsertionPointToEnd(body.get());
  }
  Value run();

private:
  Value addInput(Value tensor, ArrayRef<AffineExpr> indices);
  Value widened(Value number) {
    return arith::ExtSIOp::create(inner, inner.getI64Type(), number);
  }
  OpFoldResult extentOfLoop(unsigned loop);
  Value positionIn(unsigned loop);
  /// These give null for what cannot be copied.
  Value copy(Value value);
  Value copy(Operation *scalar);
  Value copy(tensor::ExtractOp extract);
  Value copy(tensor::DimOp dim);
  Value copy(AffineExpr index, affine::AffineApplyOp apply);
  Value floorOfQuotient(Value a, Value b);

  Views &views;
  linalg::LinalgOp op;
  ImplicitLocOpBuilder inner;
  std::unique_ptr<Block> body = std::make_unique<Block>();
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  DenseMap<Value, Value> copies;
};
} // namespace

Value Rewriter::addInput(Value tensor, ArrayRef<AffineExpr> indices) {
  inputs.push_back(tensor);
  maps.push_back(AffineMap::get(op.getNumLoops(), 0, indices, op.getContext()));
  return body->addArgument(getElementTypeOrSelf(tensor), op.getLoc());
}

OpFoldResult Rewriter::extentOfLoop(unsigned loop) {
  return views.extentOf(op.getDpsInits()[0],
                        *op.getIndexingMapsArray().back().getResultPosition(
                            views.getAffineDimExpr(loop)));
}

Value Rewriter::positionIn(unsigned loop) {
  return widened(
      addInput(buildIndices(views, op.getLoc(), views.getIndexAttr(0),
                            extentOfLoop(loop)),
               views.getAffineDimExpr(loop)));
}

Value Rewriter::copy(tensor::ExtractOp extract) {
  Value source = extract.getTensor();
  if (source.getParentBlock() == op.getBlock())
    return {};
  SmallVector<AffineExpr> direct;
  SmallVector<Value> indices;
  Axes axes;
  for (auto [axis, index] : llvm::enumerate(extract.getIndices())) {
    auto loop = index.getDefiningOp<linalg::IndexOp>();
    AffineExpr own =
        loop ? views.getAffineDimExpr(loop.getDim()) : AffineExpr();
    // A `?` may be longer than the loop, and so is sliced. A constant that is
    // shorter may be guarded by a select.
    int64_t length = loop ? op.getStaticLoopRanges()[loop.getDim()] : 0,
            extent = shapeOf(source)[axis];
    if (loop && !llvm::is_contained(direct, own) &&
        (ShapedType::isDynamic(extent) || extent >= length)) {
      source = views.sliced(source, axis, 0, extentOfLoop(loop.getDim()), 1);
      direct.push_back(own);
      continue;
    }
    direct.push_back(views.getAffineConstantExpr(0));
    axes.push_back(axis);
    if (!indices.emplace_back(copy(index)))
      return {};
  }
  Value element = addInput(source, direct);
  return axes.empty() ? element
                      : ExtractOp::create(inner, element, indices, axes);
}

Value Rewriter::copy(tensor::DimOp dim) {
  std::optional<int64_t> axis = dim.getConstantIndex();
  if (!axis || *axis < 0 || *axis >= dim.getSource().getType().getRank())
    return {};
  OpFoldResult extent = views.extentOf(dim.getSource(), *axis);
  if (std::optional<int64_t> constant = getConstantIntValue(extent))
    return arith::ConstantIntOp::create(inner, *constant, 64);
  return widened(
      addInput(buildIndices(views, op.getLoc(), extent, views.getIndexAttr(1)),
               views.getAffineConstantExpr(0)));
}

Value Rewriter::floorOfQuotient(Value a, Value b) {
  using namespace arith;
  Value zero = ConstantIntOp::create(inner, a.getType(), 0),
        rest = RemSIOp::create(inner, a, b),
        quotient = DivSIOp::create(inner, a, b);
  Value isInexact = CmpIOp::create(inner, CmpIPredicate::ne, rest, zero),
        isNegative = CmpIOp::create(inner, CmpIPredicate::slt,
                                    XOrIOp::create(inner, rest, b), zero);
  return SubIOp::create(
      inner, quotient,
      ExtUIOp::create(inner, a.getType(),
                      AndIOp::create(inner, isInexact, isNegative)));
}

Value Rewriter::copy(AffineExpr index, affine::AffineApplyOp apply) {
  using namespace arith;
  if (auto constant = dyn_cast<AffineConstantExpr>(index))
    return ConstantIntOp::create(inner, constant.getValue(), 64);
  if (auto dim = dyn_cast<AffineDimExpr>(index))
    return copy(apply.getDimOperands()[dim.getPosition()]);
  if (auto symbol = dyn_cast<AffineSymbolExpr>(index))
    return copy(apply.getSymbolOperands()[symbol.getPosition()]);
  auto binary = cast<AffineBinaryOpExpr>(index);
  if (index.getKind() == AffineExprKind::CeilDiv)
    return copy(
        (binary.getLHS() + binary.getRHS() - 1).floorDiv(binary.getRHS()),
        apply);
  Value a = copy(binary.getLHS(), apply), b = copy(binary.getRHS(), apply);
  if (!a || !b)
    return {};
  if (index.getKind() == AffineExprKind::Add)
    return AddIOp::create(inner, a, b);
  if (index.getKind() == AffineExprKind::Mul)
    return MulIOp::create(inner, a, b);
  Value quotient = floorOfQuotient(a, b);
  return index.getKind() == AffineExprKind::FloorDiv
             ? quotient
             : SubIOp::create(inner, a, MulIOp::create(inner, quotient, b));
}

Value Rewriter::copy(Operation *scalar) {
  Value original = scalar->getResult(0);
  Type type =
      original.getType().isIndex() ? inner.getI64Type() : original.getType();
  if (APInt number; matchPattern(original, m_ConstantInt(&number)))
    return arith::ConstantIntOp::create(inner, type, number);
  SmallVector<Value> operands;
  for (Value operand : scalar->getOperands())
    if (!operands.emplace_back(copy(operand)))
      return {};
  if (isa<arith::FloorDivSIOp>(scalar))
    return floorOfQuotient(operands[0], operands[1]);
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(scalar)) {
    if (operands[0].getType() == type)
      return operands[0];
    if (!type.isInteger(64))
      return arith::TruncIOp::create(inner, type, operands[0]);
    return isa<arith::IndexCastOp>(scalar)
               ? widened(operands[0])
               : arith::ExtUIOp::create(inner, type, operands[0]);
  }
  Operation *copied = inner.clone(*scalar);
  copied->setOperands(operands);
  copied->getResult(0).setType(type);
  return copied->getResult(0);
}

Value Rewriter::copy(Value value) {
  if (Value known = copies.lookup(value))
    return known;
  Value copied;
  if (auto element = dyn_cast<BlockArgument>(value)) {
    if (element.getOwner() != op.getBlock())
      return {};
    OpOperand *operand = op.getMatchingOpOperand(element);
    copied = op.isScalar(operand)
                 ? copy(operand->get())
                 : addInput(operand->get(),
                            op.getMatchingIndexingMap(operand).getResults());
    return copies[value] = copied;
  }
  copied =
      llvm::TypeSwitch<Operation *, Value>(value.getDefiningOp())
          .Case<tensor::ExtractOp, tensor::DimOp>(
              [&](auto known) { return copy(known); })
          .Case([&](affine::AffineApplyOp apply) {
            return copy(apply.getMap().getResult(0), apply);
          })
          .Case([&](linalg::IndexOp loop) { return positionIn(loop.getDim()); })
          .Default([&](Operation *other) {
            bool isPlain = other->getNumResults() == 1 &&
                           other->getNumRegions() == 0 &&
                           value.getType().isIntOrIndexOrFloat() &&
                           isMemoryEffectFree(other);
            return isPlain ? copy(other) : Value();
          });
  return copies[value] = copied;
}

Value Rewriter::run() {
  Value result = copy(op.getBlock()->back().getOperand(0));
  if (!result)
    return {};
  // Only an input along each `?` can tell the result's extents.
  for (auto [loop, length] : llvm::enumerate(op.getStaticLoopRanges()))
    if (ShapedType::isDynamic(length) &&
        llvm::none_of(
            maps, [&](AffineMap map) { return map.isFunctionOfDim(loop); })) {
      Value never = arith::CmpIOp::create(
          inner, arith::CmpIPredicate::slt, positionIn(loop),
          arith::ConstantIntOp::create(inner, 0, 64));
      result = arith::SelectOp::create(inner, never, result, result);
    }
  Value init = op.getDpsInits()[0];
  maps.push_back(op.getIndexingMapsArray().back());
  body->addArgument(result.getType(), op.getLoc());
  linalg::YieldOp::create(inner, result);
  auto generic = linalg::GenericOp::create(views, init.getType(), inputs, init,
                                           maps, op.getIteratorTypesArray());
  generic.getRegion().push_back(body.release());
  return generic.getResult(0);
}

Value raising::withIndicesAsInputs(Views &views, linalg::LinalgOp op) {
  if (op->getNumResults() != 1 || !op.isAllParallelLoops() ||
      !op.getIndexingMapsArray().back().isPermutation() ||
      getElementTypeOrSelf(op->getResult(0)).isIndex())
    return {};
  auto isComputedOutside = [&](Value operand) {
    return operand.getParentBlock() != op.getBlock() &&
           !matchPattern(operand, m_Constant());
  };
  bool asks = llvm::any_of(*op.getBlock(), [&](Operation &scalar) {
    return isa<linalg::IndexOp, tensor::ExtractOp>(scalar) ||
           llvm::any_of(scalar.getResultTypes(), llvm::IsaPred<IndexType>) ||
           llvm::any_of(scalar.getOperands(), isComputedOutside);
  });
  return asks ? Rewriter(views, op).run() : Value();
}
