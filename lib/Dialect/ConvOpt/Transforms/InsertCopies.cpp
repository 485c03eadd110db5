// Copies a tensor where nothing else would put it in the right place.
//
// A kernel writes its result straight into the caller's buffer, and slices,
// reshapes and transposes fold into the views of the kernels that read them.
// That leaves two cases: a returned value or a part of a concatenation that is
// not some kernel's own result, and a reshape that its source's strides cannot
// express. A copy is an elementwise op, so it too may become the epilogue of
// the kernel before it. Kernels compute an iota's elements, and so can neither
// return nor gather them.
// Expects bound sizes.

#include "Elementwise.h"
#include "convopt/Dialect/ConvOpt/Movement.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/ConvOpt/SizeCache.h"

namespace convopt {
#define GEN_PASS_DEF_INSERTCOPIESPASS
#include "convopt/Dialect/ConvOpt/Passes.h.inc"
} // namespace convopt

using namespace convopt;

static void copy(OpOperand &use) {
  OpBuilder builder(use.getOwner());
  auto type = cast<RankedTensorType>(use.get().getType());
  use.set(buildElementwise(
      builder, use.getOwner()->getLoc(), type,
      Mapped(use.get(), builder.getMultiDimIdentityMap(type.getRank())),
      [](OpBuilder &, Location, ValueRange elements) { return elements[0]; }));
}

static bool gathersIota(OpOperand &use) {
  Value element =
      use.getOwner()->getRegion(0).getArgument(use.getOperandNumber());
  return llvm::any_of(element.getUsers(),
                      [&](Operation *user) {
                        return isa<ExtractOp>(user) &&
                               user->getOperand(0) == element;
                      }) &&
         storageOf(use.get()).base.getDefiningOp<IotaOp>();
}

/// Visits the uses that need a copy, in order. A copy that `visit` makes for
/// one may spare a later one.
static void forEachMisplaced(func::FuncOp function,
                             function_ref<void(OpOperand &)> visit) {
  SizeCache sizes(&function.front());
  for (Operation &op : function.front()) {
    if (needsDenseSource(&op))
      visit(op.getOpOperand(0));
    for (OpOperand &use : op.getOpOperands())
      if (isa<ElementwiseOp>(op) && gathersIota(use))
        visit(use);
  }

  llvm::SmallDenseSet<Value> placed;
  for (OpOperand &returned : function.front().getTerminator()->getOpOperands())
    if (!isa_and_present<SizedOp, tile::LaunchOp>(
            returned.get().getDefiningOp()) ||
        returned.get().getDefiningOp<IotaOp>() ||
        !placed.insert(returned.get()).second)
      visit(returned);
}

LogicalResult convopt::checkCopiesInserted(func::FuncOp function) {
  if (failed(checkSizesBound(function)))
    return failure();
  OpOperand *first = nullptr;
  for (ConcatOp concat : function.getOps<ConcatOp>())
    if (!concat.getStartsAttr())
      return errorAt(concat, "these parts have no places; run "
                             "--convopt-insert-copies first");
  forEachMisplaced(function,
                   [&](OpOperand &use) { first = first ? first : &use; });
  if (first)
    return errorAt(
        first->getOwner(),
        "operand {0} needs a copy; run --convopt-insert-copies first",
        first->getOperandNumber());
  return success();
}

namespace {
struct InsertCopies : convopt::impl::InsertCopiesPassBase<InsertCopies> {
  void runOnOperation() override {
    for (func::FuncOp function : hostFunctionsOf(getOperation())) {
      if (failed(checkSizesBound(function)))
        return signalPassFailure();
      placeParts(function, copy);
      forEachMisplaced(function, copy);
    }
  }
};
} // namespace
