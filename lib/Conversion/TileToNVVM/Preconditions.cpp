#include "Preconditions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace convopt;
using namespace convopt::tile;

LogicalResult tile::checkLaunches(ModuleOp module) {
  SymbolTable symbols(module);
  for (func::FuncOp host : module.getOps<func::FuncOp>())
    for (LaunchOp launch : host.getOps<LaunchOp>())
      if (Operation *kernel = symbols.lookup(launch.getKernel());
          !kernel || !isKernel(kernel))
        return errorAt(
            launch,
            "@{0} is no kernel of this module; a kernel is a function with {1}",
            launch.getKernel(), kConfigAttr);
  return success();
}

/// In these ops, a slot follows each buffer.
static LogicalResult checkSlots(Operation *op) {
  if (!isa<AsyncDotOp, CopyOp, GatherOp, ReadOp, TmaLoadOp, UpdateOp, WriteOp>(
          op))
    return success();
  for (OpOperand &use : op->getOpOperands()) {
    auto buffer = dyn_cast<SharedType>(use.get().getType());
    if (!buffer)
      continue;
    std::optional<int64_t> slot =
        getConstantIntValue(op->getOperand(use.getOperandNumber() + 1));
    if (slot && (*slot < 0 || *slot >= buffer.getSlots()))
      return errorAt(op, "there is no slot {0} in a buffer of {1}", *slot,
                     buffer.getSlots());
  }
  return success();
}

/// A full barrier completes only when exactly the announced bytes have landed.
static LogicalResult checkFilling(AcquireOp acquire) {
  auto ring = acquire.getRing().getDefiningOp<RingOp>();
  int bytes = 0;
  for (Operation *user : acquire->getUsers()) {
    auto load = dyn_cast<TmaLoadOp>(user);
    if (!load)
      continue;
    if (!llvm::is_contained(ring.getBuffers(), load.getBuffer()))
      return errorAt(load,
                     "this buffer is not in the ring whose slot it takes");
    bytes += bytesBroughtBy(load);
  }
  if (bytes != 0 && bytes != ring.getBytes())
    return errorAt(
        acquire,
        "the ring announces {0} bytes, but the loads into this slot bring {1}",
        ring.getBytes(), bytes);
  return success();
}

static LogicalResult checkOp(Operation *op, bool isAllocated) {
  auto convert = dyn_cast<ConvertOp>(op);
  if (isa<ApplyOp, ClusterSumOp, RepeatOp, TransposeOp, UnfoldOp>(op) ||
      (convert && crossesThreads(convert)))
    return errorAt(
        op,
        "'{0}' moves data between threads; run --convopt-promote-shared first",
        op->getName());
  for (Value operand : op->getOperands())
    if (isa<RingType>(operand.getType()) && !operand.getDefiningOp<RingOp>())
      return errorAt(op, "a ring must come straight from the op that makes it");
  auto ring = dyn_cast<RingOp>(op);
  if ((isa<AllocOp>(op) || (ring && ring.getMbarriers())) &&
      !(isAllocated && op->hasAttr("offset")))
    return errorAt(op,
                   "'{0}' has no place in shared memory; run "
                   "--convopt-allocate-shared first",
                   op->getName());
  if (auto acquire = dyn_cast<AcquireOp>(op))
    return checkFilling(acquire);
  return checkSlots(op);
}

LogicalResult tile::checkLowerable(func::FuncOp kernel) {
  if (!kernel.getBody().hasOneBlock() || kernel.getNumResults() != 0 ||
      !llvm::all_of(kernel.getArgumentTypes(), llvm::IsaPred<GlobalType>))
    return errorAt(
        kernel,
        "a kernel must be one block that takes pointers and returns nothing");
  if (failed(checkAtomsSelected(kernel)))
    return failure();
  if (configOf(kernel)[Key::Producer] &&
      kernel.getOps<WarpSpecializeOp>().empty())
    return errorAt(kernel, "producer=1 needs --convopt-promote-shared and "
                           "--convopt-specialize-warps first");
  bool isAllocated = kernel->hasAttr(kSharedBytesAttr);
  WalkResult result = kernel.walk(
      [&](Operation *op) -> WalkResult { return checkOp(op, isAllocated); });
  return failure(result.wasInterrupted());
}

LogicalResult tile::checkSymbols(func::FuncOp kernel, ArrayRef<Size> sizes) {
  SmallVector<Size> known(symbolRanges(kernel).size(), 0);
  for (const Size &size : sizes)
    if (!size.substitute(known).constant())
      return errorAt(
          kernel,
          "the kernel uses the size {0}, but {1} has ranges for {2} symbols",
          size, kRangesAttr, known.size());
  return success();
}
