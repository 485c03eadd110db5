// Gives each shared buffer a byte offset. Buffers whose lives do not overlap
// share memory, so a result is staged where the operands' rings were.
//
// Then puts a barrier before each access that could race with an earlier one:
// they touch the same bytes, one of them writes, and no barrier lies between.
// Accesses to one ring are left alone, since its waits order those.

#include "convopt/Dialect/Tile/Passes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

namespace convopt::tile {
#define GEN_PASS_DEF_ALLOCATESHAREDPASS
#include "convopt/Dialect/Tile/Passes.h.inc"
} // namespace convopt::tile

using namespace convopt;
using namespace convopt::tile;

namespace {
/// The kernel's outermost ops that hold a buffer's first and last use.
struct Life {
  Operation *first, *last;

  bool overlaps(Life other) const {
    return !last->isBeforeInBlock(other.first) &&
           !other.last->isBeforeInBlock(first);
  }
};

struct Access {
  AllocOp buffer;
  bool writes;

  bool operator==(const Access &) const = default;
};
} // namespace

static Life lifeOf(AllocOp buffer, Block &body) {
  SmallVector<Operation *> users;
  for (Operation *user : buffer->getUsers())
    users.push_back(body.findAncestorOpInBlock(*user));
  if (users.empty())
    users.push_back(body.findAncestorOpInBlock(*buffer));
  auto [first, last] = std::ranges::minmax(
      users, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return {first, last};
}

static int endOf(AllocOp buffer) {
  return *buffer.getOffset() + buffer.getType().getBytes();
}

static bool shareBytes(AllocOp a, AllocOp b) {
  return int(*a.getOffset()) < endOf(b) && int(*b.getOffset()) < endOf(a);
}

/// Puts each buffer at the lowest offset that is free for all its life, and
/// returns the bytes used.
static int place(func::FuncOp kernel) {
  SmallVector<std::pair<AllocOp, Life>> placed;
  int total = 0;
  kernel.walk([&](AllocOp buffer) {
    Life life = lifeOf(buffer, kernel.front());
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
  return total;
}

static bool race(Access a, Access b) {
  if (a.buffer == b.buffer && a.buffer.getType().getSlots() > 1)
    return false;
  return (a.writes || b.writes) && shareBytes(a.buffer, b.buffer);
}

/// `unordered` holds the accesses since the last barrier.
static void insertBarriers(Block &block, SmallVector<Access> &unordered) {
  for (Operation &op : block) {
    if (isa<BarrierOp, WaitOp>(op))
      unordered.clear();

    // A region may not run at all; a loop's also follows itself.
    SmallVector<Access> before = unordered;
    for (Region &region : op.getRegions()) {
      for (Block &inner : region) {
        SmallVector<Access> after = before;
        insertBarriers(inner, after);
        if (isa<scf::ForOp>(op))
          insertBarriers(inner, after);
        llvm::append_range(unordered, after);
      }
    }

    Value buffer = llvm::TypeSwitch<Operation *, Value>(&op)
                       .Case<CopyOp, GatherOp, ReadOp, WriteOp>(
                           [](auto use) { return use.getBuffer(); })
                       .Default(Value());
    if (!buffer)
      continue;
    Access access{buffer.getDefiningOp<AllocOp>(), !isa<GatherOp, ReadOp>(op)};
    if (llvm::any_of(unordered,
                     [&](Access earlier) { return race(earlier, access); })) {
      OpBuilder builder(&op);
      BarrierOp::create(builder, op.getLoc());
      unordered.clear();
    }
    if (!llvm::is_contained(unordered, access))
      unordered.push_back(access);
  }
}

LogicalResult tile::allocateShared(func::FuncOp kernel) {
  WalkResult stray = kernel.walk([](Operation *op) -> WalkResult {
    for (Value operand : op->getOperands())
      if (isa<SharedType>(operand.getType()) &&
          !operand.getDefiningOp<AllocOp>())
        return errorAt(op,
                       "a shared buffer must come straight from tile.alloc");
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
