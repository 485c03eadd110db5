// Gives each shared buffer a byte offset. Buffers whose lives do not overlap
// share memory, so a result is staged where the operands' rings were.
//
// Then puts a barrier before each access that could race with an earlier one:
// they touch the same bytes, one of them writes, and no barrier lies between.
// The slots of one ring are another matter, since its protocol says which are
// in use. Without mbarriers, a release takes effect at the next barrier, so one
// must lie between it and the next acquire.

#include "convopt/Dialect/Tile/Passes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace convopt::tile {
#define GEN_PASS_DEF_ALLOCATESHAREDPASS
#include "convopt/Dialect/Tile/Passes.h.inc"
} // namespace convopt::tile

using namespace convopt;
using namespace convopt::tile;

namespace {
/// When a buffer holds data, as places in the order in which the ops are
/// written.
struct Life {
  int first, last;
  /// The role that it lies within, if any. Roles run side by side.
  RoleOp role = {};
  /// TMA may go on reading a staged result until the next one waits for it, and
  /// only a warpgroup's own threads meet before that is written. So such
  /// buffers share memory only with each other.
  bool isSent = false;

  bool overlaps(Life other) const {
    return (role && other.role && role != other.role) ||
           isSent != other.isSent ||
           (first <= other.last && other.first <= last);
  }
};

struct Access {
  AllocOp buffer;
  bool writes;
  /// It stands for a slot that is acquired, or if it does not write, released.
  bool isHandover = false;

  bool operator==(const Access &) const = default;
};
} // namespace

/// A ring's drain is a use too, since copies are in flight until then.
static SmallVector<Operation *> usersOf(AllocOp buffer) {
  SmallVector<Operation *> users;
  for (Operation *user : buffer->getUsers()) {
    if (isa<RingOp>(user))
      llvm::copy_if(user->getUsers(), std::back_inserter(users),
                    llvm::IsaPred<DrainOp>);
    else
      users.push_back(user);
  }
  return users;
}

/// From the first to the last of the ops that use `buffer`, in the innermost
/// block that holds them all. `spans` has the places that each op covers.
static Life lifeOf(AllocOp buffer, const DenseMap<Operation *, Life> &spans) {
  SmallVector<Operation *> users = usersOf(buffer);
  if (users.empty())
    return spans.at(buffer);
  // Other blocks fill it, however far this one has come.
  if (llvm::any_of(users, llvm::IsaPred<ExchangeOp>))
    return {0, INT_MAX};
  Block *block = users.front()->getBlock();
  while (isa<WarpSpecializeOp>(block->getParentOp()) ||
         !llvm::all_of(users, [&](Operation *user) {
           return block->findAncestorOpInBlock(*user);
         }))
    block = block->getParentOp()->getBlock();
  Life life = {INT_MAX, 0};
  for (Operation *user : users) {
    Life span = spans.at(block->findAncestorOpInBlock(*user));
    life = {std::min(life.first, span.first), std::max(life.last, span.last)};
  }
  life.role = block->getParent()->getParentOfType<RoleOp>();
  life.isSent = llvm::any_of(users, llvm::IsaPred<TmaStoreOp>);
  return life;
}

static int endOf(AllocOp buffer) {
  auto role = buffer->getParentOfType<RoleOp>();
  int bytes = buffer.getType().getBytes(), copies = role ? role.getCopies() : 1;
  return *buffer.getOffset() +
         (copies - 1) * llvm::alignTo(bytes, kBufferAlignment) + bytes;
}

static bool shareBytes(AllocOp a, AllocOp b) {
  return int(*a.getOffset()) < endOf(b) && int(*b.getOffset()) < endOf(a);
}

/// Puts each buffer at the lowest offset that is free for all its life, and
/// returns the bytes used.
static int place(func::FuncOp kernel) {
  SmallVector<std::pair<AllocOp, Life>> placed;
  DenseMap<Operation *, Life> spans;
  int total = 0, now = 0;
  kernel.walk([&](Operation *op, const WalkStage &) {
    spans.try_emplace(op, Life{now, now}).first->second.last = now;
    ++now;
  });
  kernel.walk([&](AllocOp buffer) {
    Life life = lifeOf(buffer, spans);
    buffer.setOffset(0);
    for (auto [other, otherLife] : placed)
      if (life.overlaps(otherLife) && shareBytes(buffer, other))
        buffer.setOffset(llvm::alignTo(endOf(other), kBufferAlignment));
    placed.emplace_back(buffer, life);
    llvm::sort(placed, [](auto a, auto b) {
      return a.first.getOffset() < b.first.getOffset();
    });
    total = std::max(total, endOf(buffer));
  });
  kernel.walk([&](RingOp ring) {
    if (!ring.getMbarriers())
      return;
    ring.setOffset(llvm::alignTo(total, 8));
    total = *ring.getOffset() + ring.getSlots() * (ring.settles() ? 24 : 16);
  });
  return total;
}

/// `a` is the earlier.
static bool race(Access a, Access b) {
  if (a.isHandover || b.isHandover)
    return a.isHandover && b.isHandover && a.buffer == b.buffer && !a.writes &&
           b.writes;
  if (a.buffer == b.buffer && a.buffer.getType().getSlots() > 1)
    return false;
  return (a.writes || b.writes) && shareBytes(a.buffer, b.buffer);
}

/// The ring that `op` works on, if that relies on barriers.
static RingOp barrierRingOf(Operation *op) {
  if (!isa<AcquireOp, AwaitOp, ReleaseOp, DrainOp>(op))
    return {};
  auto ring = op->getOperand(0).getDefiningOp<RingOp>();
  return ring.getMbarriers() ? RingOp() : ring;
}

static bool isBarrier(Operation *op) {
  RingOp ring = barrierRingOf(op);
  if (auto await = dyn_cast<AwaitOp>(op))
    return ring && !await.getCovered();
  return isa<BarrierOp>(op) || (isa<DrainOp>(op) && ring.hasCopies());
}

/// A TMA load has none, since its ring orders it. A TMA store brings its own
/// barriers. A single slot needs no handover: its reads and writes are exact.
/// A drain gives back the slot that a last step has read ahead.
static SmallVector<Access, 2> accessesOf(Operation *op) {
  SmallVector<Access, 2> accesses;
  if (isa<CopyOp, GatherOp, AsyncDotOp, ReadOp, WriteOp>(op))
    for (Value operand : op->getOperands())
      if (auto buffer = operand.getDefiningOp<AllocOp>())
        accesses.push_back({buffer, isa<CopyOp, WriteOp>(op)});
  if (RingOp ring = barrierRingOf(op);
      ring && ring.getSlots() > 1 && !isa<AwaitOp>(op) && !isBarrier(op))
    accesses.push_back({ring.getBuffers().front().getDefiningOp<AllocOp>(),
                        isa<AcquireOp>(op), /*isHandover=*/true});
  return accesses;
}

static void addOnce(SmallVector<Access> &accesses, Access access) {
  if (!llvm::is_contained(accesses, access))
    accesses.push_back(access);
}

/// `unordered` holds the accesses since the last barrier. Each is there once,
/// so its length depends on the buffers alone, however many regions there are.
static void insertBarriers(Block &block, SmallVector<Access> &unordered) {
  for (Operation &op : block) {
    if (isBarrier(&op))
      unordered.clear();

    // A region may not run at all; a loop's also follows itself.
    SmallVector<Access> before = unordered;
    for (Region &region : op.getRegions()) {
      for (Block &inner : region) {
        SmallVector<Access> after = before;
        insertBarriers(inner, after);
        if (isa<scf::ForOp>(op))
          insertBarriers(inner, after);
        for (Access access : after)
          addOnce(unordered, access);
      }
    }

    for (Access access : accessesOf(&op)) {
      if (llvm::any_of(unordered,
                       [&](Access earlier) { return race(earlier, access); })) {
        OpBuilder builder(&op);
        BarrierOp::create(builder, op.getLoc());
        unordered.clear();
      }
      addOnce(unordered, access);
    }
  }
}

static LogicalResult allocateShared(func::FuncOp kernel) {
  WalkResult stray = kernel.walk([](Operation *op) -> WalkResult {
    for (Value operand : op->getOperands())
      if (isa<SharedType, RingType>(operand.getType()) &&
          !isa_and_present<AllocOp, RingOp>(operand.getDefiningOp()))
        return errorAt(
            op,
            "a buffer or a ring must come straight from the op that makes it");
    return WalkResult::advance();
  });
  if (stray.wasInterrupted())
    return failure();

  int bytes = place(kernel);
  const Architecture &architecture = *targetOf(kernel).architecture;
  if (bytes > architecture.sharedPerBlock)
    return errorAt(kernel,
                   "the kernel needs {0} bytes of shared memory, but a block "
                   "on {1} has {2}; lower stages or shrink the tile",
                   bytes, architecture.name, architecture.sharedPerBlock);
  kernel->setAttr(kSharedBytesAttr, Builder(kernel).getI32IntegerAttr(bytes));

  SmallVector<Access> unordered;
  insertBarriers(kernel.front(), unordered);
  return success();
}

namespace {
struct AllocateShared : tile::impl::AllocateSharedPassBase<AllocateShared> {
  void runOnOperation() override {
    for (func::FuncOp kernel : kernelsOf(getOperation()))
      if (failed(allocateShared(kernel)))
        return signalPassFailure();
  }
};
} // namespace
