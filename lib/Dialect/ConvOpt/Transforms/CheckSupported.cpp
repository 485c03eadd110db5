// Says, once and at its place, what in a function convopt cannot compile, so
// that no later pass has to.

#include "Elementwise.h"
#include "convopt/Dialect/ConvOpt/Constants.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/Tile/ElementTypes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

static LogicalResult checkTypes(func::FuncOp function, StringRef role,
                                TypeRange types) {
  for (auto [index, type] : llvm::enumerate(types)) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor || tensor.getEncoding() ||
        !isElementType(tensor.getElementType()))
      return errorAt(function,
                     "{0} {1} has type {2}, but must be a ranked tensor of {3}",
                     role, index, type, listElementTypes());
  }
  return success();
}

static LogicalResult checkOp(Operation *op) {
  if (isConstantTensor(op))
    return checkConstantTensor(op);
  WalkResult casts = op->walk([](arith::TruncFOp cast) -> WalkResult {
    if (!hasDirectedRounding(cast))
      return WalkResult::advance();
    return errorAt(cast,
                   "cannot round {0}; a cast rounds to_nearest_even, so drop "
                   "the rounding mode",
                   stringifyRoundingMode(*cast.getRoundingmode()));
  });
  if (casts.wasInterrupted())
    return failure();
  // Only a pass that is run alone meets these.
  if (isa<tensor::PadOp>(op) || op->getName().getDialectNamespace() == "tosa" ||
      (isa<linalg::LinalgOp>(op) &&
       !cast<linalg::LinalgOp>(op).isAllParallelLoops()))
    return errorAt(op,
                   "cannot compile '{0}' as it is; run --convopt-import first",
                   op->getName());
  if (isFusibleElementwise(op))
    return errorAt(op,
                   "cannot compile '{0}' as it is; run "
                   "--convopt-fuse-elementwise first",
                   op->getName());
  bool ranked =
      llvm::none_of(op->getResultTypes(), llvm::IsaPred<UnrankedTensorType>);
  if (!ranked || !(isa<SizedOp, tile::LaunchOp, func::ReturnOp>(op) ||
                   isViewOp(op) || isShapeOp(op)))
    return errorAt(op,
                   "cannot compile '{0}'; a function may hold convolutions, "
                   "matmuls, attention, reductions, pools, softmax, norms, "
                   "elementwise ops on f32, f16 and bf16, and "
                   "slices, reshapes, transposes and broadcasts of tensors",
                   op->getName());
  if (isa<SizedOp>(op))
    for (Type result : op->getResultTypes())
      if (Type element = getElementTypeOrSelf(result); !isElementType(element))
        return errorAt(op, "a tensor of {0} cannot be stored; use {1}", element,
                       listElementTypes());
  for (OpOperand &operand : op->getOpOperands())
    if (operand.get().getDefiningOp<tensor::EmptyOp>() && !isShapeOp(op) &&
        !(isViewOp(op) && operand.getOperandNumber() > 0))
      return errorAt(
          op,
          "operand {0} is a tensor.empty, which has no values; pass it as "
          "an argument",
          operand.getOperandNumber());
  return success();
}

LogicalResult convopt::checkSupported(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return errorAt(
        function,
        "cannot compile a function that branches; keep it to one block");
  if (failed(checkTypes(function, "argument", function.getArgumentTypes())))
    return failure();
  for (BlockArgument argument : function.getArguments())
    if (function.getArgAttr(argument.getArgNumber(), kWeightAttr) &&
        !cast<ShapedType>(argument.getType()).hasStaticShape())
      return errorAt(function,
                     "argument {0} is a weight, but has a '?' extent; make it "
                     "static, or drop {1}",
                     argument.getArgNumber(), kWeightAttr);
  // A scalar constant is at fault only if its user is not.
  auto ops = llvm::to_vector(llvm::make_pointer_range(function.front()));
  std::ranges::stable_partition(ops, [](Operation *op) {
    return !isa<arith::ConstantOp>(op) || isConstantTensor(op);
  });
  for (Operation *op : ops)
    if (failed(checkOp(op)))
      return failure();
  return checkTypes(function, "result", function.getResultTypes());
}
