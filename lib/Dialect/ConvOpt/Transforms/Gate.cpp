// Finds the gate of a gated MLP, as in SwiGLU and GEGLU: an elementwise op that
// combines the two halves of one matmul's columns.

#include "Prologue.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Schedule/Description.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

/// The uses that read `tensor`, itself or through views.
static void collectReaders(Value tensor, SmallVector<OpOperand *> &readers) {
  for (OpOperand *use : readersOf(tensor)) {
    if (isViewOp(use->getOwner()))
      collectReaders(use->getOwner()->getResult(0), readers);
    else
      readers.push_back(use);
  }
}

/// Whether `half` is every other run of `width` of `whole`'s elements, from
/// `offset` on.
static bool isHalf(const Storage &half, Value whole, int64_t width,
                   int64_t offset) {
  if (half.base != whole || half.offset != offset || half.sizes.empty() ||
      half.sizes.back() != width)
    return false;
  SmallVector<Size> sizes = half.sizes;
  sizes.back() = 2 * width;
  for (auto [size, stride, dense] :
       llvm::zip_equal(sizes, half.strides, denseStrides(sizes)))
    if (size != 1 && stride != dense)
      return false;
  // Only a matrix's rows may have been cut.
  SmallVector<Size> own = sizesOf(whole);
  return own.size() == 2 ? product(sizes) == product(own) : sizes == own;
}

bool convopt::canBeGate(ElementwiseOp op, ArrayRef<unsigned> halves,
                        Value input, int64_t width) {
  // The first product of a back-to-back pair has one sum.
  SmallVector<OpOperand *> readers;
  collectReaders(op, readers);
  auto startsPair = [](OpOperand *use) {
    return use->getOperandNumber() == 0 && isBackToBack(use->getOwner());
  };
  return width % tile::kGateColumns == 0 &&
         !getElementTypeOrSelf(input).isF32() &&
         llvm::none_of(readers, startsPair) && canBeEpilogue(op, halves);
}

std::optional<Gate> convopt::gateAfter(MatmulOp matmul) {
  SmallVector<OpOperand *> readers;
  collectReaders(matmul, readers);
  int64_t columns = matmul.getType().getShape().back(), width = columns / 2;
  if (readers.size() != 2 || readers[0]->getOwner() != readers[1]->getOwner() ||
      columns <= 0 || columns % 2 != 0 || isBackToBack(matmul))
    return std::nullopt;
  Gate gate = {
      dyn_cast<ElementwiseOp>(readers[0]->getOwner()),
      {readers[0]->getOperandNumber(), readers[1]->getOperandNumber()}};
  if (!gate.op || !canBeGate(gate.op, gate.halves, matmul.getA(), width))
    return std::nullopt;
  if (storageOf(gate.op, gate.halves[0]).offset != 0)
    std::swap(gate.halves[0], gate.halves[1]);
  for (auto [number, input] : llvm::enumerate(gate.halves))
    if (!isHalf(storageOf(gate.op, input), matmul, width, number * width))
      return std::nullopt;
  return gate;
}

std::optional<Gate> convopt::gateOf(Operation *op) {
  auto mark = op->getAttrOfType<BoolAttr>(kGatedAttr);
  return mark && mark.getValue() ? gateAfter(cast<MatmulOp>(op)) : std::nullopt;
}
