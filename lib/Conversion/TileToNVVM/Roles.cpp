// Warp roles: a chain of branches on the warpgroup's number, one for each role,
// and the turns that warpgroups take.

#include "Emitter.h"

#include "convopt/Schedule/Resources.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace convopt;
using namespace convopt::tile;

/// Waits at this warpgroup's barrier, or arrives at the next one's. It cannot
/// do so before `zero` is known.
static void turn(Emitter &emitter, int groups, bool passes, Int zero = {}) {
  Int owner =
      emitter.divide({emitter.warpgroupNumber(), passes}, groups).second;
  emitter.execute(
      Twine(passes ? "bar.arrive" : "bar.sync") + " $0, " +
          Twine(2 * kWarpgroupThreads) + ";",
      "r",
      emitter.valueOf(emitter.add({owner.value, kFirstTurnBarrier}, zero)));
}

/// ptxas may move an arrival to the start of its basic block. So where a turn
/// is passed right after a reduction, the barrier's number is made to depend on
/// its results. ptxas cannot know that the grid has only one dimension.
static Int zeroAfterReduction(Emitter &emitter, TurnOp op) {
  auto reduction = dyn_cast_if_present<ReduceOp>(op->getPrevNode());
  if (!op.getPass() || !reduction)
    return {};
  Value zero = NVVM::BlockIdYOp::create(emitter, emitter.getI32Type());
  const Fragment &results = emitter.fragment(reduction);
  for (Element result : results.elements)
    zero = arith::AndIOp::create(
        emitter, zero,
        LLVM::BitcastOp::create(emitter, zero.getType(),
                                emitter.scalar(result, results.type)));
  return {zero};
}

LogicalResult tile::lower(Emitter &emitter, TurnOp op) {
  turn(emitter, configOf(op).computingWarps() / kWarpgroupWarps, op.getPass(),
       zeroAfterReduction(emitter, op));
  return success();
}

template <typename Op>
static bool holds(RoleOp role) {
  return role.walk([](Op) { return WalkResult::interrupt(); }).wasInterrupted();
}

/// `thread` counts within the block.
static LogicalResult lowerElected(Emitter &emitter, RoleOp role, Value thread) {
  Value warp = NVVM::ShflOp::create(
      emitter, emitter.getI32Type(), emitter.i32(-1),
      arith::DivUIOp::create(emitter, thread, emitter.i32(kWarpSize)),
      emitter.i32(0), emitter.i32(kWarpSize - 1), NVVM::ShflKind::idx,
      UnitAttr());
  LogicalResult result = success();
  emitter.onlyIf(
      emitter.isEqual(warp, int64_t(role.getFirst()) * kWarpgroupWarps), [&] {
        emitter.onlyIf(
            emitter.ptx("elect.sync _|$0, -1;", "=b", emitter.getI1Type(), {})
                .front(),
            [&] { result = lowerOps(emitter, *role.getBody()); });
      });
  return result;
}

static LogicalResult lowerForAllThreads(Emitter &emitter, RoleOp role) {
  // The last warpgroup hands out the first turn, and the first takes up the one
  // that is left over at the end.
  int groups = configOf(role).warps() / kWarpgroupWarps;
  auto extraTurn = [&](int group, bool passes) {
    if (holds<TurnOp>(role) && !role.getApart())
      emitter.onlyIf(emitter.isEqual(emitter.warpgroupNumber(), group),
                     [&] { turn(emitter, groups, passes); });
  };
  extraTurn(groups - 1, /*passes=*/true);
  if (failed(lowerOps(emitter, *role.getBody())))
    return failure();
  extraTurn(0, /*passes=*/false);
  // Shared memory must outlive the stores that read it.
  if (holds<TmaStoreOp>(role))
    awaitSends(emitter);
  return success();
}

static LogicalResult lowerRole(Emitter &emitter, RoleOp role, Value thread) {
  Config config = configOf(role);
  if (std::optional<uint32_t> registers = role.getRegisters())
    emitter.execute(
        Twine("setmaxnreg.") +
        (int(*registers) < launchRegisters(role.getParentOp().getThreads())
             ? "dec"
             : "inc") +
        ".sync.aligned.u32 " + Twine(*registers) + ";");
  emitter.enter(role);
  if (failed(role.getElected() ? lowerElected(emitter, role, thread)
                               : lowerForAllThreads(emitter, role)))
    return failure();
  standByExchange(emitter, role);
  // No block may leave while its peer can still arrive at its barriers.
  if (config[Key::Cluster] > 1)
    emitter.execute("barrier.cluster.arrive;\n\tbarrier.cluster.wait;");
  return success();
}

static Value isIn(Emitter &emitter, RoleOp role) {
  Value group = emitter.warpgroupNumber();
  return role.getWarpgroups() == 1
             ? emitter.isEqual(group, role.getFirst())
             : emitter.below({group, -int64_t(role.getFirst())},
                             {{}, role.getWarpgroups()});
}

LogicalResult tile::lower(Emitter &emitter, WarpSpecializeOp op) {
  emitter.execute("fence.mbarrier_init.release.cluster;");
  Operation *ready = &*std::prev(emitter.getInsertionPoint());
  // That fence is all the ordering that a fresh block needs.
  if (configOf(op)[Key::Cluster] > 1)
    emitter.execute("barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait;");
  else
    emitter.barrier();
  awaitEarlierLaunches(emitter, op);

  Value thread = emitter.threadNumber();
  SmallVector<RoleOp> roles = llvm::to_vector(op.getOps<RoleOp>());
  OpBuilder::InsertionGuard guard(emitter);
  for (RoleOp role : llvm::drop_end(roles)) {
    auto branch = scf::IfOp::create(emitter, isIn(emitter, role),
                                    /*withElseRegion=*/true);
    emitter.setInsertionPointToStart(branch.thenBlock());
    if (failed(lowerRole(emitter, role, thread)))
      return failure();
    emitter.setInsertionPointToStart(branch.elseBlock());
  }
  if (failed(lowerRole(emitter, roles.back(), thread)))
    return failure();

  // The maps are known by now. They travel while the block gets ready.
  emitter.setInsertionPoint(ready);
  Value fetches = emitter.isEqual(thread, int64_t(roles.front().getFirst()) *
                                              kWarpgroupThreads);
  for (Value map : llvm::make_second_range(emitter.tensorMaps))
    emitter.execute("@$1 prefetch.tensormap [$0];", "l,b", {map, fetches});
  return success();
}
