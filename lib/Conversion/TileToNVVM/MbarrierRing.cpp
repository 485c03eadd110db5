// A ring between warp roles: two mbarriers for each slot.
//
// Slot s of a ring has its full barrier at 16 s, and its empty one 8 bytes on.
// If the ring settles, each slot's ready barrier follows all of those.
// Each thread keeps its own place in the ring in variables, which LLVM turns
// into registers.

#include "Emitter.h"

using namespace convopt;
using namespace convopt::tile;

namespace {
enum Variable : uint8_t { Head, Phase, Tail, kVariables };
enum class Barrier : uint8_t { Full, Empty, Ready };

class MbarrierRing : public Ring {
public:
  /// Sets the barriers up.
  MbarrierRing(Emitter &emitter, RingOp op);
  using Ring::lower;
  void lower(AcquireOp acquire) override;
  void lower(SettleOp settle) override;
  void lower(CommitOp commit) override;
  void lower(AwaitOp await) override;
  void lower(ReleaseOp release) override;
  void lower(SkipOp skip) override;

private:
  Value read(Variable variable) {
    return LLVM::LoadOp::create(emitter, emitter.getI32Type(),
                                addressOf(variable));
  }
  void write(Variable variable, Value value) {
    LLVM::StoreOp::create(emitter, value, addressOf(variable));
  }
  /// Moves `variable` on by a slot. Returns the slot it was at, and whether it
  /// wrapped.
  std::pair<Value, Value> advance(Variable variable);
  /// Waits for the barrier of the next slot, and returns that slot.
  Value waitForNext(Barrier kind);
  void waitFor(Barrier kind, Value slot, Value phase);
  /// Lane i of each warp tells block i of so many `blocks` of the cluster.
  void arriveAtNext(Barrier kind, bool followsThreads, int blocks);
  Value addressOf(Variable variable) {
    return emitter.advance(variables, {{}, variable}, 4);
  }

  Emitter &emitter;
  RingOp op;
  Value variables;
  /// The phase that each slot had when it was waited for.
  DenseMap<Value, Value> phases;
};
} // namespace

static Value barrierOf(Emitter &emitter, RingOp ring, Barrier kind, Int slot) {
  int first = *ring.getOffset();
  Value pointer =
      kind == Barrier::Ready
          ? emitter.advance(emitter.shared(first + 16 * ring.getSlots()), slot,
                            8)
          : emitter.advance(emitter.shared(first + 8 * int(kind)), slot, 16);
  return LLVM::PtrToIntOp::create(emitter, emitter.getI32Type(), pointer);
}

std::pair<Value, Value> MbarrierRing::advance(Variable variable) {
  Value slot = read(variable), wraps = emitter.isEqual(slot, op.getSlots() - 1);
  write(variable, arith::SelectOp::create(emitter, wraps, emitter.i32(0),
                                          emitter.valueOf({slot, 1})));
  return {slot, wraps};
}

Value MbarrierRing::waitForNext(Barrier kind) {
  auto [slot, wraps] = advance(Head);
  Value phase = read(Phase);
  write(Phase, arith::XOrIOp::create(
                   emitter, phase,
                   arith::ExtUIOp::create(emitter, phase.getType(), wraps)));
  waitFor(kind, slot, phases[slot] = phase);
  return slot;
}

void MbarrierRing::waitFor(Barrier kind, Value slot, Value phase) {
  // A fresh barrier counts as having just finished an odd phase, so all slots
  // start empty.
  if (kind == Barrier::Empty)
    phase = arith::XOrIOp::create(emitter, phase, emitter.i32(1));
  emitter.execute(
      "{\n\t.reg .pred "
      "done;\n\twait:\n\tmbarrier.try_wait.parity.shared::cta.b64 done, "
      "[$0], $1;\n\t@!done bra wait;\n\t}",
      "r,r", {barrierOf(emitter, op, kind, {slot}), phase});
}

Value tile::fullBarrier(Emitter &emitter, Value ring, Int slot) {
  return barrierOf(emitter, ring.getDefiningOp<RingOp>(), Barrier::Full, slot);
}

/// The warps of one block that do `Op` to each slot.
template <typename Op>
static int warpsThatDo(RingOp ring) {
  llvm::SmallDenseMap<Operation *, int> warpsOfRole;
  for (Operation *user : ring->getUsers())
    if (isa<Op>(user))
      warpsOfRole[user->getParentOfType<RoleOp>()] = warpsOf(user);
  return warpsOfRole.empty()
             ? warpsOf(ring)
             : llvm::sum_of(llvm::make_second_range(warpsOfRole));
}

MbarrierRing::MbarrierRing(Emitter &emitter, RingOp op)
    : emitter(emitter), op(op),
      variables(LLVM::AllocaOp::create(
                    emitter, LLVM::LLVMPointerType::get(op.getContext()),
                    emitter.getI32Type(), emitter.i32(kVariables))
                    .getResult()) {
  for (Variable variable : {Head, Phase, Tail})
    write(variable, emitter.i32(0));

  // The producer fills a slot. Each consumer warp of each block that shares it
  // empties it.
  SmallVector<std::pair<Barrier, int>> arrivals = {
      {Barrier::Full, 1},
      {Barrier::Empty,
       warpsThatDo<ReleaseOp>(op) * configOf(op)[Key::Cluster]}};
  if (op.settles())
    arrivals.emplace_back(Barrier::Ready, warpsThatDo<CommitOp>(op));
  Value isFirst = emitter.isEqual(emitter.threadNumber(), 0);
  for (int slot : llvm::seq(op.getSlots()))
    for (auto [kind, count] : arrivals)
      emitter.execute(
          "@$1 mbarrier.init.shared::cta.b64 [$0], " + Twine(count) + ";",
          "r,b", {barrierOf(emitter, op, kind, {{}, slot}), isFirst});
}

void MbarrierRing::lower(AcquireOp acquire) {
  Value slot = waitForNext(Barrier::Empty);
  emitter.onlyIf(emitter.isLeader(), [&] {
    emitter.execute("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], " +
                        Twine(op.getBytes()) + ";",
                    "r", barrierOf(emitter, op, Barrier::Full, {slot}));
  });
  emitter.scalars.map(acquire.getSlot(), slot);
}

void MbarrierRing::lower(SettleOp settle) {
  Value slot = emitter.scalars.lookup(settle.getSlot());
  waitFor(Barrier::Full, slot, phases.at(slot));
}

void MbarrierRing::lower(CommitOp) {
  if (op.settles())
    arriveAtNext(Barrier::Ready, /*followsThreads=*/true, /*blocks=*/1);
}

void MbarrierRing::lower(AwaitOp await) {
  emitter.scalars.map(
      await.getSlot(),
      waitForNext(op.settles() ? Barrier::Ready : Barrier::Full));
  emitter.awaits[await] = &*std::prev(emitter.getInsertionPoint());
}

static bool isReadByThreads(Value ring) {
  return llvm::any_of(ring.getUsers(), [](Operation *user) {
    return isa<AwaitOp>(user) &&
           llvm::any_of(user->getUsers(), llvm::IsaPred<GatherOp, ReadOp>);
  });
}

void MbarrierRing::arriveAtNext(Barrier kind, bool followsThreads, int blocks) {
  // An arrival orders wgmma's reads before the next fetch, but not the accesses
  // of threads.
  if (followsThreads)
    emitter.execute("fence.proxy.async.shared::cta;\n\tbar.warp.sync -1;");
  Value barrier = barrierOf(emitter, op, kind, {advance(Tail).first});
  Value lane = arith::AndIOp::create(emitter, emitter.threadNumber(),
                                     emitter.i32(kWarpSize - 1));
  Value arrives = emitter.below({lane}, {{}, blocks});
  if (blocks == 1)
    emitter.execute("@$1 mbarrier.arrive.shared::cta.b64 _, [$0];", "r,b",
                    {barrier, arrives});
  else
    emitter.execute(
        "{\n\t.reg .b32 remote;\n\t@$1 mapa.shared::cluster.u32 remote, $0, "
        "$2;\n\t@$1 mbarrier.arrive.shared::cluster.b64 _, [remote];\n\t}",
        "r,b,r", {barrier, arrives, lane});
}

void MbarrierRing::lower(ReleaseOp release) {
  emitter.onlyIf(emitter.scalars.lookupOrNull(release.getEnable()), [&] {
    arriveAtNext(Barrier::Empty, isReadByThreads(op),
                 configOf(op)[Key::Cluster]);
  });
}

void MbarrierRing::lower(SkipOp skip) {
  // Two laps leave the phase as it was.
  Int ahead = emitter.add({read(Head)}, emitter.intOf(skip.getCount()));
  auto [flips, place] = emitter.divide(
      emitter.divide(ahead, 2 * op.getSlots()).second, op.getSlots());
  write(Phase,
        arith::XOrIOp::create(emitter, read(Phase), emitter.valueOf(flips)));
  for (Variable variable : {Head, Tail})
    write(variable, emitter.valueOf(place));
}

std::unique_ptr<Ring> tile::makeMbarrierRing(Emitter &emitter, RingOp op) {
  return std::make_unique<MbarrierRing>(emitter, op);
}
