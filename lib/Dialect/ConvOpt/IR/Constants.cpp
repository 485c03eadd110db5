#include "convopt/Dialect/ConvOpt/Constants.h"

#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/Tile/ElementTypes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

/// As far as `value` itself tells, whatever it is computed from.
static Stage ownStage(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  if (type && !type.hasStaticShape())
    return Stage::Call;
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
    return function.getArgAttr(argument.getArgNumber(), kWeightAttr)
               ? Stage::Prepare
               : Stage::Call;
  }
  Operation *op = value.getDefiningOp();
  bool isWritten = !isConstantTensor(op) && !isViewOp(op) && !isa<IotaOp>(op);
  return isWritten &&
                 llvm::any_of(value.getUsers(), llvm::IsaPred<func::ReturnOp>)
             ? Stage::Call
             : Stage::Load;
}

Stages convopt::stagesOf(Block &body) {
  Stages stages;
  for (Value argument : body.getArguments())
    stages[argument] = ownStage(argument);
  for (Operation &op : body) {
    Stage latest = Stage::Load;
    for (Value operand : op.getOperands())
      latest = std::max(latest, stages.lookup(operand));
    for (Value result : op.getResults())
      stages[result] = std::max(latest, ownStage(result));
  }
  return stages;
}

Stage convopt::stageOf(Value tensor) {
  return stagesOf(*tensor.getParentBlock()).at(tensor);
}

bool convopt::isConstantTensor(Operation *op) {
  return isa_and_present<arith::ConstantOp>(op) &&
         isa<RankedTensorType>(op->getResult(0).getType());
}

int64_t convopt::elementBytes(Value tensor) {
  return tile::bytesOf(getElementTypeOrSelf(tensor));
}

LogicalResult convopt::checkConstantTensor(Operation *op) {
  auto constant = cast<arith::ConstantOp>(op);
  auto type = cast<RankedTensorType>(constant.getType());
  Type element = type.getElementType();
  if (!isElementType(element))
    return errorAt(op, "a constant of {0} cannot be compiled; use {1}", element,
                   listElementTypes());
  if (isa<DenseElementsAttr>(constant.getValue()))
    return success();
  auto resource = dyn_cast<DenseResourceElementsAttr>(constant.getValue());
  if (!resource)
    return errorAt(op, "cannot read this constant; write it as dense<...> or "
                       "dense_resource<...>");
  Size bytes = product(sizesOf(constant)) * elementBytes(constant);
  if (bytes != int64_t(resource.getData().size()))
    return errorAt(op,
                   "the constant takes {0} bytes, but its resource holds {1}; "
                   "put its data in the file's dialect_resources",
                   bytes, resource.getData().size());
  return success();
}

SharedBytes convopt::bytesOfConstant(Operation *op) {
  auto inPlace = [](ArrayRef<char> stored) {
    return shareBytes({stored.data(), stored.size()}, nullptr);
  };
  Attribute value = cast<arith::ConstantOp>(op).getValue();
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
    return inPlace(resource.getData());

  auto dense = cast<DenseElementsAttr>(value);
  ArrayRef<char> stored = dense.getRawData();
  std::string bytes;
  if (dense.getElementType().isInteger(1)) {
    bytes.reserve(dense.size());
    for (bool element : dense.getValues<bool>())
      bytes += char(element);
  } else if (dense.isSplat()) {
    bytes.reserve(dense.size() * stored.size());
    for (int64_t i = dense.size(); i > 0; --i)
      bytes.append(stored.data(), stored.size());
  } else {
    return inPlace(stored);
  }
  return shareBytes(std::move(bytes));
}
