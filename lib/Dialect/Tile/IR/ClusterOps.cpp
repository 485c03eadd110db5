// The ops by which the blocks of a cluster add up a split sum.

#include "convopt/Dialect/Tile/Kernel.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;
using namespace convopt::tile;

/// The rules for cutting `source` into shares of the shape `share`.
static LogicalResult verifyShares(Operation *op, Value source, Coord share,
                                  Type element) {
  Config config = configOf(op);
  if (!config[Key::ClusterSum])
    return op->emitOpError("needs a kernel with cluster_sum=1");
  // Its buffer serves once, and every block must reach its barriers.
  Operation *kernel = op->getParentOp();
  if (isa<RoleOp>(kernel))
    kernel = kernel->getParentOp()->getParentOp();
  int count = 0;
  kernel->walk(
      [&](Operation *each) { count += isa<ClusterSumOp, ExchangeOp>(each); });
  if (!isKernel(kernel) || count > 1)
    return op->emitOpError(
        "must be its kernel's only one, outside all loops and branches");
  if (!element.isF32() || getElementTypeOrSelf(source) != element)
    return op->emitOpError("needs f32 elements");

  Coord whole = shapeOf(source);
  Dim cut = sideCutInto(share, whole);
  if (whole != share &&
      (whole[across(cut)] != share[across(cut)] ||
       !llvm::isPowerOf2_32(whole[cut]) || whole[cut] % share[cut] != 0 ||
       whole[cut] / share[cut] > config.clusterSize()))
    return op->emitOpError("needs at most ")
           << config.clusterSize()
           << " equal shares, along one side whose length is a power of two";
  return success();
}

LogicalResult ClusterSumOp::verify() {
  return verifyShares(*this, getSource(), shapeOf(getResult()),
                      getType().getElementType());
}

int ExchangeOp::getShares() {
  SharedType buffer = getBuffer().getType();
  return getSource().getType().getNumElements() /
         (buffer.getRows() * buffer.getCols());
}

LogicalResult ExchangeOp::verify() {
  SharedType buffer = getBuffer().getType();
  if (failed(verifyShares(*this, getSource(), buffer.getLayout().shape,
                          buffer.getElementType())))
    return failure();
  if (!hasLayout(getSource()) || buffer.getPitch() ||
      buffer.getSlots() != configOf(*this).clusterSize())
    return emitOpError("needs a tile with a layout, and a buffer with no pitch "
                       "that has a slot for each block of the cluster");
  return success();
}
