// Stores channels-last each intermediate that a channels-first convolution
// reads, and those from which pools, norms and elementwise ops compute it.
//
// Its type stays as it is; only its strides change. The kernel that writes it
// does so at no cost, and the one that reads it then copies whole vectors. So a
// channels-first network runs channels-last inside. A tensor that is returned,
// or whose batch or channels are reshaped, keeps the order that its user wrote.
// The parts of a concatenation lie in its order, so their readers have a say in
// that.

#include "convopt/Dialect/ConvOpt/Movement.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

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
  if (orderOf(op->getResult(0)) &&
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

/// Whether an input has the result's axes, channels included. It may be
/// gathered or broadcast along the others.
static bool keepsAxes(AffineMap map) {
  return map.isMinorIdentityWithBroadcasting() &&
         map.getNumResults() == map.getNumDims() && map.isFunctionOfDim(1);
}

static SmallVector<int64_t> channelsLastOrder(Value tensor) {
  auto order =
      llvm::to_vector(llvm::seq(cast<ShapedType>(tensor.getType()).getRank()));
  if (order.size() > AxisOrder::kSpatial)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

/// Whether `op` is a view that is as possible in either order: a slice, or a
/// reshape of the spatial axes alone.
static bool keepsChannels(Operation *op) {
  auto isSpatial = [](auto reshape) {
    SmallVector<ReassociationIndices, 4> groups =
        reshape.getReassociationIndices();
    return groups.size() > AxisOrder::kSpatial &&
           groups[0].size() + groups[1].size() == 2;
  };
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([](tensor::ExtractSliceOp slice) {
        return slice.getDroppedDims().none();
      })
      .Case<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(isSpatial)
      .Default(false);
}

/// Whether only kernels read `tensor`, or reshapes of it.
static bool isReadByKernels(Value tensor) {
  return llvm::all_of(readersOf(tensor), [](OpOperand *use) {
    Operation *user = use->getOwner();
    return isa<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(user)
               ? isReadByKernels(user->getResult(0))
               : isa<SizedOp>(user);
  });
}

/// Whether `op` puts the channels last, as from an image to tokens. Its result
/// is then dense.
static bool movesChannelsLast(Operation *op) {
  auto transpose = dyn_cast<linalg::TransposeOp>(op);
  return transpose && transpose.getPermutation().size() > AxisOrder::kSpatial &&
         transpose.getPermutation() ==
             ArrayRef(channelsLastOrder(transpose.getInput())) &&
         isReadByKernels(op->getResult(0));
}

/// The uses that read `tensor`'s memory, also through such views or as its
/// parts.
static void collectReaders(Value tensor, SmallVector<OpOperand *> &readers) {
  for (OpOperand *use : readersOf(tensor)) {
    if (keepsChannels(use->getOwner()))
      collectReaders(use->getOwner()->getResult(0), readers);
    else
      readers.push_back(use);
  }
  if (auto concat = tensor.getDefiningOp<ConcatOp>())
    for (Value part : concat.getParts())
      collectReaders(part, readers);
}

static bool wantsChannelsLast(OpOperand *use) {
  if (movesChannelsLast(use->getOwner()))
    return true;
  if (auto user = dyn_cast<ReducingOp>(use->getOwner()))
    return use->getOperandNumber() == 0 && readsChannelsLast(user);
  if (auto user = dyn_cast<ElementwiseOp>(use->getOwner()))
    return orderOf(user) && keepsAxes(user.getMap(use->getOperandNumber()));
  auto conv = dyn_cast<ConvLike>(use->getOwner());
  // A banded matrix takes its vectors along the width.
  if (!conv || (isDepthwise(conv) && conv.getFiniteInputs()))
    return false;
  if (use->getOperandNumber() == 0)
    return conv.getInputOrder().isChannelsFirst();
  return isa<ConvFilterGradOp>(conv) && conv.getResultOrder().isChannelsFirst();
}

static bool takesAnyOrder(OpOperand *use) {
  return isa<SizedOp>(use->getOwner()) || movesChannelsLast(use->getOwner());
}

static void chooseLayouts(func::FuncOp function) {
  for (Operation &op : llvm::reverse(function.front())) {
    if (!isa<ConcatOp, ConvOp, ConvTransposeOp, ElementwiseOp, ReducingOp>(
            op) ||
        placeInConcatenation(op.getResult(0)))
      continue;
    SmallVector<OpOperand *> readers;
    collectReaders(op.getResult(0), readers);
    if (!llvm::all_of(readers, takesAnyOrder) ||
        llvm::none_of(readers, wantsChannelsLast))
      continue;
    op.setAttr(kOrderAttr,
               DenseI64ArrayAttr::get(op.getContext(),
                                      channelsLastOrder(op.getResult(0))));
  }
}

namespace {
struct ChooseLayouts : convopt::impl::ChooseLayoutsPassBase<ChooseLayouts> {
  void runOnOperation() override {
    llvm::for_each(hostFunctionsOf(getOperation()), chooseLayouts);
  }
};
} // namespace
