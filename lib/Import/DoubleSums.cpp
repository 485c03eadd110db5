// Kernels have no f64, and take every sum in f32 whatever its type says. So f64
// work around a sum, which starts and ends with casts, becomes f32 work.
//
//   %wide = extf %x : f32 to f64
//   %variance = ... sums of %wide ...     =>     the same of %x, in f32
//   truncf %variance : f64 to f32

#include "Reductions.h"
#include "Replace.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/EquivalenceClasses.h"

using namespace convopt;
using namespace convopt::raising;

static bool isDouble(Value value) {
  return getElementTypeOrSelf(value).isF64();
}

/// Whether `op` means the same with f32 for each f64.
static bool canNarrow(Operation *op) {
  auto value = op->hasTrait<OpTrait::ConstantLike>()
                   ? op->getAttrs().front().getValue()
                   : Attribute();
  if (value)
    return isa<FloatAttr, DenseFPElementsAttr>(value);
  return !isa<arith::BitcastOp>(op) &&
         llvm::is_contained({"arith", "linalg", "math", "tensor", "tosa"},
                            op->getName().getDialectNamespace());
}

static void narrow(Value value) {
  Type f32 = Float32Type::get(value.getContext());
  if (auto tensor = dyn_cast<ShapedType>(value.getType()); isDouble(value))
    value.setType(tensor ? Type(tensor.clone(f32)) : f32);
}

static void narrowConstant(Operation *op) {
  Type f32 = Float32Type::get(op->getContext());
  NamedAttribute value = op->getAttrs().front();
  auto rounded = [](const APFloat &wide) {
    return APFloat(float(wide.convertToDouble()));
  };
  if (auto scalar = dyn_cast<FloatAttr>(value.getValue()))
    return op->setAttr(value.getName(),
                       FloatAttr::get(f32, rounded(scalar.getValue())));
  op->setAttr(value.getName(), cast<DenseFPElementsAttr>(value.getValue())
                                   .mapValues(f32, [&](const APFloat &wide) {
                                     return rounded(wide).bitcastToAPInt();
                                   }));
}

void raising::narrowDoubleSums(func::FuncOp function) {
  // Ops that f64 joins. A structured op goes with its body, and an argument
  // stands for the function, which cannot change.
  llvm::EquivalenceClasses<Operation *> stretches;
  SmallVector<Operation *> sums;
  function.walk([&](Operation *op) {
    for (Value operand : llvm::make_filter_range(op->getOperands(), isDouble))
      stretches.unionSets(op, operand.getDefiningOp()
                                  ? operand.getDefiningOp()
                                  : operand.getParentBlock()->getParentOp());
    if (isa<linalg::YieldOp, tensor::YieldOp>(op) && stretches.contains(op))
      stretches.unionSets(op, op->getParentOp());
    if ((isReduction(op) || isTosaTotal(op)) && op->getNumResults() > 0 &&
        isDouble(op->getResult(0)))
      sums.push_back(op);
  });

  SmallVector<Operation *> casts;
  for (Operation *sum : sums) {
    if (!isDouble(sum->getResult(0)) ||
        !llvm::all_of(stretches.members(sum), canNarrow))
      continue;
    for (Operation *op : stretches.members(sum)) {
      if (op->hasTrait<OpTrait::ConstantLike>())
        narrowConstant(op);
      llvm::for_each(op->getResults(), narrow);
      for (Region &region : op->getRegions())
        llvm::for_each(region.getArguments(), narrow);
      if (isa<arith::ExtFOp, arith::TruncFOp>(op))
        casts.push_back(op);
    }
  }
  for (Operation *cast : casts) {
    if (cast->getOperand(0).getType() != cast->getResult(0).getType())
      continue;
    cast->replaceAllUsesWith(cast->getOperands());
    cast->erase();
  }
}
