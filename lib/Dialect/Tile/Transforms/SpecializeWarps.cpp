// Warp specialization: splits a kernel into a producer, which only loads, and
// consumers, which only compute. Both keep the loops, and each takes its half
// of the rings' protocol. The rings get mbarriers, and `stages` slots.
//
//   for k:                   producer:             consumers:
//     acquire                for k:                for k:
//     copy(a); copy(b)         acquire               await
//     commit; await     =>     tma_load(a)           async_dot; dot_wait
//     async_dot; dot_wait      tma_load(b)           release
//     release                  commit
//
// A slot is awaited just before its first use, and released once the product
// that reads it is complete. A ring's place carries on from loop to loop. So
// with `persistent`, where each role keeps the work loop too, the producer
// loads the next tile during this one's epilogue, as it loads residuals during
// the last steps. Staged results leave by TMA too. A tile that is fetched once,
// and that TMA cannot take, stays the consumers' own. PingPong.cpp gives each
// of two warpgroups tiles of its own.
//
// A halo that has a prologue gets a third role. That fetches the halo as soon
// as a slot is empty, which the producer cannot, since it waits for the
// filter's slots meanwhile. It then updates the halo during the products of the
// one before. Expects promoted operands.

#include "convopt/Dialect/Tile/ElementTypes.h"
#include "convopt/Dialect/Tile/Passes.h"
#include "convopt/Schedule/Heuristics.h"
#include "convopt/Schedule/Resources.h"
#include "convopt/Support/Remarks.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"

namespace convopt::tile {
#define GEN_PASS_DEF_SPECIALIZEWARPSPASS
#include "convopt/Dialect/Tile/Passes.h.inc"
} // namespace convopt::tile

using namespace convopt;
using namespace convopt::tile;

namespace {
class Specialization {
public:
  explicit Specialization(func::FuncOp kernel)
      : kernel(kernel), config(configOf(kernel)), builder(kernel),
        loc(kernel.getLoc()) {}
  LogicalResult run();

private:
  void storeByTma();
  void takeTurnsAtProducts();
  void takeTurnsAtExponentials();
  Block &addRole(WarpSpecializeOp roles, StringRef name, int first, int end,
                 int registers, bool elected);
  void splitRoles();

  func::FuncOp kernel;
  Config config;
  OpBuilder builder;
  Location loc;
};
} // namespace

static RingOp ringOf(AcquireOp acquire) {
  return acquire.getRing().getDefiningOp<RingOp>();
}

static bool bringSameTiles(AcquireOp first, AcquireOp second) {
  return llvm::equal(
      first.getFills(), second.getFills(), [](Operation *x, Operation *y) {
        auto a = cast<CopyOp>(x), b = cast<CopyOp>(y);
        return a.getTensor() == b.getTensor() &&
               a.getViewAttr() == b.getViewAttr() &&
               a.getStep() == b.getStep() &&
               a.getBuffer().getType() == b.getBuffer().getType();
      });
}

/// Fillings of the same tiles, in and around a loop, go through one ring.
static void mergeRings(ArrayRef<AcquireOp> fillings) {
  for (AcquireOp filling : fillings) {
    RingOp own = ringOf(filling),
           first = ringOf(*llvm::find_if(fillings, [&](AcquireOp other) {
             return bringSameTiles(other, filling);
           }));
    if (own == first)
      continue;
    SmallVector<Value> buffers = own.getBuffers();
    own.replaceAllUsesWith(first.getResult());
    own.erase();
    for (auto [buffer, kept] : llvm::zip_equal(buffers, first.getBuffers())) {
      buffer.replaceAllUsesWith(kept);
      buffer.getDefiningOp()->erase();
    }
  }
}

static int slotsFor(CopyOp copy, const Config &config) {
  if (copy.getBuffer().getType().getPitch())
    return haloSlots(config);
  if (copy.getStep())
    return config[Key::Stages];
  bool isOperand =
      llvm::any_of(copy.getBuffer().getUsers(), llvm::IsaPred<AsyncDotOp>);
  return isOperand ? 1 : std::max(config[Key::ResidualStages], 1);
}

static void fillByTma(AcquireOp filling, const Config &config) {
  RingOp ring = ringOf(filling);
  SmallVector<Operation *, 2> copies = filling.getFills();
  ring.setMbarriers(true);
  ring.setSlots(slotsFor(cast<CopyOp>(copies.front()), config));
  for (CopyOp copy : llvm::map_range(copies, llvm::CastTo<CopyOp>)) {
    OpBuilder builder(copy);
    TmaLoadOp::create(builder, copy.getLoc(), copy.getTensor(), copy.getBatch(),
                      copy.getRow(), copy.getCol(), copy.getEnable(),
                      copy.getEnd(), copy.getViewAttr(), copy.getStepAttr(),
                      copy.getCommonAttr(), copy.getBuffer(), copy.getSlot(),
                      ring);
    copy.erase();
  }
}

/// The last op of `block` that holds a read of `ring`'s buffers, or the wait
/// for one. Null if there is none.
static Operation *lastReaderIn(Block &block, RingOp ring) {
  auto reads = [&](Operation *op) {
    // A wait that is not a product's own may be for any.
    if (auto wait = dyn_cast<DotWaitOp>(op))
      if (op = wait.getSum().getDefiningOp<AsyncDotOp>(); !op)
        return WalkResult::interrupt();
    return llvm::any_of(op->getOperands(),
                        [&](Value operand) {
                          return llvm::is_contained(ring.getBuffers(), operand);
                        })
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  for (Operation &op : llvm::reverse(block))
    if (op.walk(reads).wasInterrupted())
      return &op;
  return nullptr;
}

/// Releases `ring` in `block` as soon as nothing more reads it: within a
/// branch, and in a loop's last step.
static void releaseEarly(Block &block, RingOp ring, Value enable = {}) {
  Operation *last = lastReaderIn(block, ring);
  auto builder = ImplicitLocOpBuilder::atBlockBegin(ring.getLoc(), &block);
  auto branch = dyn_cast_if_present<scf::IfOp>(last);
  auto loop = dyn_cast_if_present<scf::ForOp>(last);
  if (branch && branch.elseBlock()) {
    releaseEarly(*branch.thenBlock(), ring, enable);
    releaseEarly(*branch.elseBlock(), ring, enable);
  } else if (loop && !enable) {
    auto isPastEnd = [&](Value step) {
      return arith::CmpIOp::create(builder, arith::CmpIPredicate::sge, step,
                                   loop.getUpperBound());
    };
    builder.setInsertionPointAfter(loop);
    ReleaseOp::create(builder, ring, isPastEnd(loop.getLowerBound()));
    builder.setInsertionPoint(lastReaderIn(*loop.getBody(), ring));
    releaseEarly(*loop.getBody(), ring,
                 isPastEnd(arith::AddIOp::create(
                     builder, loop.getInductionVar(), loop.getStep())));
  } else {
    if (last)
      builder.setInsertionPointAfter(last);
    ReleaseOp::create(builder, ring, enable);
  }
}

/// A tile that a loop reads throughout has one slot. The next work item's
/// cannot be fetched until that is released, so every cycle counts.
static void hastenReleases(func::FuncOp kernel) {
  SmallVector<ReleaseOp> releases;
  kernel.walk([&](ReleaseOp release) {
    auto ring = release.getRing().getDefiningOp<RingOp>();
    if (ring.getMbarriers() && ring.getSlots() == 1 &&
        llvm::count_if(ring->getUsers(), llvm::IsaPred<ReleaseOp>) == 1 &&
        isa<scf::ForOp, scf::IfOp>(release->getPrevNode()))
      releases.push_back(release);
  });
  for (ReleaseOp release : releases) {
    releaseEarly(*release->getBlock(),
                 release.getRing().getDefiningOp<RingOp>());
    release.erase();
  }
}

/// Whether a producer can take `filling` over: copies fill each buffer of its
/// ring, and each await's slot is read.
static bool suitsProducer(AcquireOp filling) {
  RingOp ring = ringOf(filling);
  return filling.getFills().size() == ring.getBuffers().size() &&
         llvm::all_of(filling->getUsers(), llvm::IsaPred<CopyOp>) &&
         llvm::none_of(ring->getUsers(), [](Operation *user) {
           return isa<AwaitOp>(user) && user->use_empty();
         });
}

/// Makes `update` a part of its slot's filling.
static void updateBeforeCommit(UpdateOp update) {
  auto await = update.getSlot().getDefiningOp<AwaitOp>();
  auto commit = cast<CommitOp>(await->getPrevNode());
  Value slot = cast<TmaLoadOp>(commit->getPrevNode()).getSlot();
  OpBuilder builder(update);
  SettleOp::create(builder, update.getLoc(), await.getRing(), slot);
  update.getSlotMutable().set(slot);
  commit->moveAfter(update);
}

/// The ring with mbarriers that `op` helps to fill, if any.
static RingOp ringFilledBy(Operation *op) {
  if (auto update = dyn_cast<UpdateOp>(op))
    op = update.getSlot().getDefiningOp();
  if (!isa<AcquireOp, CommitOp, SettleOp, TmaLoadOp>(op))
    return {};
  auto load = dyn_cast<TmaLoadOp>(op);
  auto ring =
      (load ? load.getRing() : op->getOperand(0)).getDefiningOp<RingOp>();
  return ring.getMbarriers() ? ring : RingOp();
}

static bool isConsumersCopy(Operation *op) {
  auto copy = dyn_cast<CopyOp>(op);
  return copy && !isProducersTile(copy, copy.getBuffer().getType().getLayout());
}

/// The buffer in which TMA could take what `store` stages, if there is one.
static SharedType bufferForTma(StoreOp store) {
  auto read = store.getValue().getDefiningOp<ReadOp>();
  if (!read || store.getEnd() || !read->hasOneUse() ||
      read.getBuffer().getNumUses() != 2 ||
      !isa_and_present<WriteOp>(read->getPrevNode()) ||
      !isWarpgroupSum(cast<WriteOp>(read->getPrevNode()).getValue(),
                      warpsOf(store)))
    return {};
  Type element = read.getType().getElementType();
  std::optional<SharedLayout> layout = layoutForTmaStore(
      store.getView(), store.getTensor().getType().getAlignment(),
      shapeOf(read), bytesOf(element));
  return layout && storedTypeOf(element)
             ? SharedType::get(configOf(store)[Key::StoreStages], element,
                               *layout)
             : SharedType();
}

/// Where all staged results can, they leave by TMA.
void Specialization::storeByTma() {
  SmallVector<std::pair<StoreOp, SharedType>> stores;
  int writes = 0;
  kernel.walk([&](WriteOp write) {
    writes += !write.getSlot().getDefiningOp<AcquireOp>();
  });
  kernel.walk([&](StoreOp store) {
    if (SharedType buffer = bufferForTma(store))
      stores.emplace_back(store, buffer);
  });
  if (int(stores.size()) != writes)
    return remarkMissed(
        kernel, "tma-store",
        "no result leaves by TMA: only {0} of the {1} staged "
        "tiles are 16-bit sums of wgmma with a view that TMA takes",
        stores.size(), writes);
  Value buffer;
  for (auto [store, type] : stores) {
    auto read = store.getValue().getDefiningOp<ReadOp>();
    auto write = cast<WriteOp>(read->getPrevNode());
    // The parts of a tile take the slots of one buffer in turn.
    if (!buffer || type.getSlots() == 1)
      buffer = write.getBuffer();
    buffer.setType(type);
    builder.setInsertionPoint(store);
    TmaStoreOp::create(builder, store.getLoc(), write.getValue(), buffer,
                       store.getTensor(), store.getBatch(), store.getRow(),
                       store.getCol(), store.getEnable(), store.getEnd(),
                       store.getViewAttr(), store.getStepAttr(),
                       store.getCommonAttr());
    for (Operation *op : std::array<Operation *, 3>{store, read, write})
      op->erase();
  }
}

/// Ping-pong: a warpgroup holds the turn while it issues products that follow
/// each other with no wait between. So each one's scalar work falls into the
/// other's products.
void Specialization::takeTurnsAtProducts() {
  kernel.walk([&](Block *block) {
    Operation *last = nullptr;
    for (Operation &op : *block) {
      if (isa<AsyncDotOp>(op)) {
        builder.setInsertionPoint(&op);
        if (!std::exchange(last, &op))
          TurnOp::create(builder, loc, /*pass=*/false);
      } else if (isa<DotWaitOp>(op) && last) {
        builder.setInsertionPointAfter(std::exchange(last, nullptr));
        TurnOp::create(builder, loc, /*pass=*/true);
      }
    }
  });
}

/// Whether `op` keeps the special function units busy for long.
static bool isBurst(Operation &op) {
  auto powers = dyn_cast<math::Exp2Op>(op);
  return powers && isTile(powers.getType()) && shapeOf(powers)[Cols] > 1;
}

/// A warpgroup holds the turn during its exponentials. Left alone, warpgroups
/// that share the special function units finish together, and then all leave
/// them idle together. An op with an effect may get a barrier, at which no
/// warpgroup may hold the turn.
void Specialization::takeTurnsAtExponentials() {
  kernel.walk([&](Block *block) {
    Operation *last = nullptr;
    for (Operation &op : *block) {
      if (isBurst(op)) {
        builder.setInsertionPoint(&op);
        if (!std::exchange(last, &op))
          TurnOp::create(builder, loc, /*pass=*/false);
      } else if (last && isa<ReduceOp>(op) && op.getPrevNode() == last) {
        // Their sum says when all of them are done.
        last = &op;
      } else if (last && (!isMemoryEffectFree(&op) || &op == &block->back())) {
        builder.setInsertionPointAfter(std::exchange(last, nullptr));
        TurnOp::create(builder, loc, /*pass=*/true);
      }
    }
  });
}

Block &Specialization::addRole(WarpSpecializeOp roles, StringRef name,
                               int first, int end, int registers,
                               bool elected) {
  // One consumer warpgroup can have all the registers that there are anyway.
  IntegerAttr budget = config.computingWarps() > kWarpgroupWarps
                           ? builder.getI32IntegerAttr(registers)
                           : nullptr;
  builder.setInsertionPointToEnd(roles.getBody());
  return RoleOp::create(builder, loc, name, first, end, budget, elected,
                        /*apart=*/false)
      .getProgram()
      .emplaceBlock();
}

void Specialization::splitRoles() {
  Block &entry = kernel.front();
  builder.setInsertionPoint(entry.getTerminator());
  auto roles = WarpSpecializeOp::create(builder, loc);
  roles.getRoles().emplaceBlock();
  int groups = llvm::divideCeil(config.computingWarps(), kWarpgroupWarps);
  int last = groups + config[Key::Prologue];
  Block &producer = addRole(roles, "producer", last, last + 1,
                            producerRegisters(config), /*elected=*/true);
  Block *prologue = config[Key::Prologue]
                        ? &addRole(roles, "prologue", groups, last,
                                   kPrologueRegisters, /*elected=*/false)
                        : nullptr;
  Block &consumers = addRole(roles, "consumers", 0, groups,
                             registerBudget(config), /*elected=*/false);
  IRMapping mapping;
  mapping.map(entry.getArguments(), entry.getArguments());
  for (Operation &op : llvm::make_early_inc_range(
           llvm::make_range(entry.begin(), roles->getIterator()))) {
    // Warpgroups that work apart each have their own buffers, but for the
    // rings.
    if (isa<RingOp>(op) ||
        (isa<AllocOp>(op) &&
         (!config[Key::PingPong] ||
          llvm::any_of(op.getUsers(), llvm::IsaPred<RingOp>))))
      mapping.map(op.getResult(0), op.getResult(0));
    else
      op.moveBefore(&consumers, consumers.end());
  }

  SetVector<Operation *> fills;
  consumers.walk([&](Operation *op) {
    if (ringFilledBy(op))
      fills.insert(op);
  });
  for (Block *role : {&producer, prologue}) {
    if (!role)
      continue;
    builder.setInsertionPointToStart(role);
    copySkeleton(builder, consumers, mapping, [&](Operation *op) {
      return fills.contains(op) &&
             ringFilledBy(op).settles() == (role == prologue);
    });
    eraseDeadOps(*role);
  }
  for (Operation *fill : llvm::reverse(fills))
    fill->erase();
  if (config[Key::PingPong])
    alternateItems(cast<RoleOp>(consumers.getParentOp()));
  eraseDeadOps(consumers);
}

LogicalResult Specialization::run() {
  SmallVector<AcquireOp> fillings;
  kernel.walk([&](AcquireOp acquire) {
    if (RingOp ring = ringOf(acquire);
        ring && ring.hasCopies() &&
        llvm::none_of(acquire.getFills(), isConsumersCopy))
      fillings.push_back(acquire);
  });
  if (!llvm::all_of(fillings, suitsProducer))
    return errorAt(kernel, "a producer needs rings that only copies fill, and "
                           "whose slots are read");
  if (config[Key::Persistent] &&
      !kernel.walk([](GridSizeOp) { return WalkResult::interrupt(); })
           .wasInterrupted())
    return errorAt(kernel, "persistent=1 needs a work loop that steps by "
                           "tile.grid_size; --convopt-tile makes one");
  if (config[Key::PingPong] &&
      (config.warps() != kWarpgroupWarps || !config[Key::Persistent] ||
       !llvm::hasSingleElement(kernel.getOps<scf::ForOp>())) &&
      kernel.getOps<WarpSpecializeOp>().empty())
    return errorAt(kernel, "ping_pong=1 needs warps_m=4, persistent=1, and one "
                           "work loop");
  if (kernel.walk([](UpdateOp) {
              return WalkResult::interrupt();
            }).wasInterrupted() != bool(config[Key::Prologue]) &&
      !fillings.empty())
    return errorAt(kernel, "with a producer, a tile.update and prologue=1 need "
                           "each other");
  if (fillings.empty()) {
    if (kernel.getOps<WarpSpecializeOp>().empty())
      remarkMissed(kernel, "warp-specialization",
                   "this kernel gets no producer: it has no copies; "
                   "--convopt-promote-shared makes those");
    return success();
  }

  mergeRings(fillings);
  for (AcquireOp filling : fillings)
    fillByTma(filling, config);
  kernel.walk(updateBeforeCommit);
  kernel.walk([&](scf::ForOp loop) {
    delayDotWaits(loop, /*acrossSteps=*/config[Key::Prefetch]);
  });
  SmallVector<AwaitOp> awaits;
  // The others are barriers, at which no warpgroup may hold the turn.
  kernel.walk([&](AwaitOp await) {
    if (await.getRing().getDefiningOp<RingOp>().getMbarriers())
      awaits.push_back(await);
  });
  for (AwaitOp await : awaits)
    await->moveBefore(firstUserIn(*await->getBlock(), await));
  if (config[Key::Persistent])
    hastenReleases(kernel);
  storeByTma();
  if (config[Key::Turns] == 1)
    takeTurnsAtProducts();
  if (config[Key::Turns] == 2)
    takeTurnsAtExponentials();
  splitRoles();
  return success();
}

namespace {
struct SpecializeWarps : tile::impl::SpecializeWarpsPassBase<SpecializeWarps> {
  void runOnOperation() override {
    for (func::FuncOp kernel : kernelsOf(getOperation()))
      if (configOf(kernel)[Key::Producer] &&
          failed(Specialization(kernel).run()))
        return signalPassFailure();
  }
};
} // namespace
