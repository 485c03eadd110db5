#include "convopt/Dialect/Tile/Kernel.h"

using namespace convopt;
using namespace convopt::tile;

static SharedType typeOf(Value buffer) {
  return cast<SharedType>(buffer.getType());
}

int RingOp::getSlots() { return typeOf(getBuffers().front()).getSlots(); }

void RingOp::setSlots(int slots) {
  for (Value buffer : getBuffers())
    buffer.setType(SharedType::get(slots, typeOf(buffer).getElementType(),
                                   typeOf(buffer).getLayout()));
  // Any earlier allocation is now too small.
  (*this)->getParentOfType<func::FuncOp>()->removeAttr(kSharedBytesAttr);
}

int RingOp::getBytes() {
  int bytes = 0;
  for (Value buffer : getBuffers()) {
    auto load = llvm::find_if(buffer.getUsers(), llvm::IsaPred<TmaLoadOp>);
    bytes += load == buffer.user_end() ? typeOf(buffer).getLayout().bytes()
                                       : bytesBroughtBy(cast<TmaLoadOp>(*load));
  }
  return bytes;
}

bool RingOp::hasCopies() {
  return llvm::any_of(getBuffers(), [](Value buffer) {
    return llvm::any_of(buffer.getUsers(), llvm::IsaPred<CopyOp>);
  });
}

bool RingOp::settles() {
  return llvm::any_of((*this)->getUsers(), llvm::IsaPred<SettleOp>);
}

LogicalResult SettleOp::verify() {
  auto ring = getRing().getDefiningOp<RingOp>();
  auto acquire = getSlot().getDefiningOp<AcquireOp>();
  if (!ring || !ring.getMbarriers() || !acquire || acquire.getRing() != ring)
    return emitOpError(
        "needs a ring with mbarriers, and a slot that is acquired of it");
  return success();
}

LogicalResult RingOp::verify() {
  if (getBuffers().empty())
    return emitOpError("needs at least one buffer");
  for (Value buffer : getBuffers()) {
    if (!buffer.getDefiningOp<AllocOp>() ||
        llvm::count_if(buffer.getUsers(), llvm::IsaPred<RingOp>) != 1)
      return emitOpError("needs buffers that come straight from a tile.alloc, "
                         "and that are in a ring only once");
    if (int slots = typeOf(buffer).getSlots(); slots != getSlots())
      return emitOpError("needs the same slots in each buffer, but has ")
             << getSlots() << " and " << slots;
  }
  if (getMbarriers() && (hasCopies() || llvm::any_of((*this)->getUsers(),
                                                     llvm::IsaPred<DrainOp>)))
    return emitOpError("has mbarriers, and so takes tile.tma_load, but no "
                       "tile.copy and no tile.drain");
  if (!getMbarriers() &&
      llvm::any_of((*this)->getUsers(), llvm::IsaPred<TmaLoadOp>))
    return emitOpError("needs mbarriers to be filled by TMA");
  if (!getMbarriers() &&
      llvm::any_of((*this)->getUsers(), llvm::IsaPred<SkipOp>))
    return emitOpError("needs mbarriers for fillings to be skipped");
  return success();
}

SmallVector<Operation *, 2> AcquireOp::getFills() {
  auto fills =
      llvm::filter_to_vector<2>((*this)->getUsers(), [&](Operation *user) {
        return user->getBlock() == (*this)->getBlock();
      });
  llvm::sort(fills,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return fills;
}
