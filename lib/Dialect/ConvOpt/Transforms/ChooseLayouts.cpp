// Stores channels-last each intermediate that a channels-first convolution
// reads, and those from which pools, norms and elementwise ops compute it.
//
// Its type stays as it is; only its strides change. The kernel that writes it
// does so at no cost, and the one that reads it then copies whole vectors. So a
// channels-first network runs channels-last inside. A tensor that is returned,
// or reshaped or sliced, keeps the order that its user wrote.

#include "convopt/Dialect/ConvOpt/Passes.h"

namespace convopt {
#define GEN_PASS_DEF_CHOOSELAYOUTSPASS
#include "convopt/Dialect/ConvOpt/Passes.h.inc"
} // namespace convopt

using namespace convopt;

/// Whether `tensor` is a channels-first convolution's result, or has come from
/// one through ops that keep its axes.
static bool followsConvolution(Value tensor) {
  while (Operation *op = tensor.getDefiningOp()) {
    if (isa<ConvOp, ConvTransposeOp>(op))
      return cast<ConvLike>(op).getResultOrder().isChannelsFirst();
    auto user = dyn_cast<ElementwiseOp>(op);
    if (!isa<NormOp, PoolOp>(op) &&
        !(user && user.getNumOperands() > 0 && user.getMap(0).isIdentity()))
      break;
    tensor = op->getOperand(0);
  }
  return false;
}

static bool readsChannelsLast(ReducingOp op) {
  auto result = cast<ShapedType>(op->getResult(0).getType());
  if (op->hasAttr(kOrderAttr) &&
      result.getRank() == op.getInput().getType().getRank())
    return true;
  // A global pool's result has only one order. Its input's rows are then long
  // and aligned, whatever the image's size.
  bool isGlobal =
      result.getRank() >= AxisOrder::kSpatial &&
      llvm::all_of(result.getShape().drop_front(AxisOrder::kSpatial),
                   [](int64_t extent) { return extent == 1; });
  return isGlobal && followsConvolution(op.getInput());
}

static bool wantsChannelsLast(OpOperand *use) {
  if (auto user = dyn_cast<ReducingOp>(use->getOwner()))
    return use->getOperandNumber() == 0 && readsChannelsLast(user);
  if (auto user = dyn_cast<ElementwiseOp>(use->getOwner()))
    return user->hasAttr(kOrderAttr) &&
           user.getMap(use->getOperandNumber()).isIdentity();
  auto conv = dyn_cast<ConvLike>(use->getOwner());
  // A banded matrix takes its vectors along the width.
  if (!conv || (isDepthwise(conv) && conv.getFiniteInputs()))
    return false;
  if (use->getOperandNumber() == 0)
    return conv.getInputOrder().isChannelsFirst();
  return isa<ConvFilterGradOp>(conv) && conv.getResultOrder().isChannelsFirst();
}

static bool takesAnyOrder(OpOperand *use) {
  return isa<SizedOp>(use->getOwner());
}

static void chooseLayouts(func::FuncOp function) {
  for (Operation &op : llvm::reverse(function.front())) {
    if (!isa<ConvOp, ConvTransposeOp, ElementwiseOp, ReducingOp>(op))
      continue;
    SmallVector<OpOperand *> readers = readersOf(op.getResult(0));
    if (!llvm::all_of(readers, takesAnyOrder) ||
        llvm::none_of(readers, wantsChannelsLast))
      continue;
    auto order = llvm::to_vector(
        llvm::seq(cast<ShapedType>(op.getResult(0).getType()).getRank()));
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    op.setAttr(kOrderAttr, DenseI64ArrayAttr::get(op.getContext(), order));
  }
}

namespace {
struct ChooseLayouts : convopt::impl::ChooseLayoutsPassBase<ChooseLayouts> {
  void runOnOperation() override {
    llvm::for_each(hostFunctionsOf(getOperation()), chooseLayouts);
  }
};
} // namespace
