#include "Verification.h"

#include "convopt/Dialect/Tile/ElementTypes.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

SmallVector<Size> convopt::declaredSizes(Value tensor) {
  SmallVector<Size> sizes;
  for (int64_t extent : cast<RankedTensorType>(tensor.getType()).getShape())
    sizes.push_back(ShapedType::isDynamic(extent) ? Size::symbol(0) : extent);
  return sizes;
}

std::string convopt::shapeText(ArrayRef<Size> sizes) {
  auto text = [](const Size &size) {
    return size.constant() ? size.str() : "?";
  };
  return llvm::join(llvm::map_range(sizes, text), "x");
}

bool convopt::conflict(const Size &a, const Size &b) {
  return a.constant() && b.constant() && a != b;
}

LogicalResult convopt::verifyLimitsAndNames(Operation *op) {
  for (Value tensor :
       llvm::concat<Value>(op->getOperands(), op->getResults())) {
    if (tensor.getType().isIndex())
      continue;
    SmallVector<Size> sizes = declaredSizes(tensor);
    Interval elements = {1, 1};
    for (const Size &size : sizes) {
      int64_t extent = std::max<int64_t>(size.constant().value_or(1), 1);
      if (extent > kMaxExtent)
        return errorAt(op,
                       "extent {0} exceeds the limit of {1}; split the tensor",
                       extent, kMaxExtent);
      elements = elements * Interval{extent, extent};
    }
    if (elements.max > kMaxElements)
      return errorAt(
          op, "a {0} tensor exceeds the limit of 2^40 elements; split it",
          shapeText(sizes));
  }
  for (NamedAttribute attr : op->getDiscardableAttrs()) {
    if (attr.getName().strref().contains('.'))
      continue;
    auto known = llvm::map_range(op->getName().getAttributeNames(),
                                 [](StringAttr name) { return name.strref(); });
    return errorAt(op, "{0} has no attribute '{1}'; it takes {2}",
                   op->getName(), attr.getName().strref(),
                   llvm::join(known, ", "));
  }
  return success();
}

LogicalResult convopt::verifyFloats(Operation *op, ValueRange operands,
                                    ValueRange sums) {
  Type element = getElementTypeOrSelf(operands.front());
  if (!operandsOf(element))
    return errorAt(op, "element type {0} is not supported; use {1}", element,
                   listOperandTypes());
  for (Value operand : operands)
    if (getElementTypeOrSelf(operand) != element)
      return errorAt(op,
                     "the operands are {0} and {1}; give them one element type",
                     element, getElementTypeOrSelf(operand));
  for (Value sum : sums) {
    if (!sum || getElementTypeOrSelf(sum) == element ||
        getElementTypeOrSelf(sum).isF32())
      continue;
    return errorAt(
        op, "the {0} is {1}, but with {2} operands it must be {2}{3}",
        sum.getDefiningOp() == op ? "result" : "bias",
        getElementTypeOrSelf(sum), element, element.isF32() ? "" : " or f32");
  }
  return success();
}

LogicalResult convopt::verifyPrecision(Operation *op,
                                       std::optional<StringRef> precision) {
  if (precision && precision != "tf32" && precision != "f32")
    return errorAt(op, "unknown precision \"{0}\"; use \"f32\" or \"tf32\"",
                   *precision);
  return success();
}

LogicalResult convopt::verifyBias(Operation *op, Value bias,
                                  const Size &length) {
  if (!bias || declaredSizes(bias) == SmallVector<Size>{length} ||
      (!length.constant() && declaredSizes(bias).size() == 1))
    return success();
  return errorAt(
      op,
      "the bias has shape {0}, but needs one value for each of the {1} outputs",
      shapeText(declaredSizes(bias)), length);
}

LogicalResult convopt::verifyStatic(Operation *op, const Size &extent,
                                    const Twine &noun) {
  if (!extent.constant())
    return errorAt(op, "{0} cannot be '?'; give its size", noun.str());
  if (extent == 0)
    return errorAt(op, "{0} is 0, but must be at least 1", noun.str());
  return success();
}

LogicalResult convopt::verifyResult(Operation *op, ArrayRef<Size> expected) {
  SmallVector<Size> declared = declaredSizes(op->getResult(0));
  if (llvm::equal(declared, expected, std::not_fn(conflict)))
    return success();
  return errorAt(
      op, "the result has shape {0}, but the operands and attributes give {1}",
      shapeText(declared), shapeText(expected));
}

LogicalResult convopt::verifyScalarRegion(Region &region,
                                          SmallVector<Type> leading,
                                          ValueRange mapped,
                                          TypeRange yielded) {
  for (Value input : mapped)
    leading.push_back(getElementTypeOrSelf(input));
  Block &body = region.front();
  auto yield = dyn_cast<YieldOp>(body.getTerminator());
  if (!llvm::equal(body.getArgumentTypes(), leading) || !yield ||
      !llvm::equal(yield.getOperandTypes(), yielded))
    return region.getParentOp()->emitOpError("needs a region from ")
           << TypeRange(leading) << " to " << yielded;
  for (Operation &inner : body.without_terminator())
    if (!inner.hasTrait<OpTrait::Elementwise>() &&
        !inner.hasTrait<OpTrait::ConstantLike>())
      return inner.emitOpError("is not elementwise");
  return success();
}
