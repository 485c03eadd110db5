// Software pipelining: gives the ring in a reduction loop `stages` slots, so
// that the filling for a later step overlaps this step's arithmetic. A filling
// is an acquire, copies and a commit.
//
//   for k:                      fill(0 .. stages-2)
//     fill(k); await(k)   =>    for k:
//     dot(read(k))                await(k); fill(k + stages-1)
//     release(k)                  dot(read(k)); release(k)
//                               drain
//
// With `prefetch`, each slice's fragments are also read while the slice before
// is multiplied. The await then moves to just before the last slice:
//
//   await(0); next = read(0, 0)
//   for k:
//     for each slice j, unrolled:
//       now = next
//       if j is the first: fill(k + stages-1)
//       if j is the last:  release(k); await(k + 1); next = read(k + 1, 0)
//       else:              next = read(k, j + 1)
//       dot(now)
//
// Either way an await lies between each release and the next acquire, so a step
// has just that one barrier. A fill that goes through registers loads at the
// top of the step, and computes and writes as late as it can. Past the last
// step fills write zeros, so that every step is alike. Expects promoted
// operands.
//
// With wgmma, `prefetch` keeps a product in flight instead. That holds a slot,
// so the fills lead by one step less.
//
// With `resident`, the loop is the work loop, and the ring is the halo's.
//
// This file writes the schedule. Pipeliner.h expands the loop.

#include "convopt/Dialect/Tile/Passes.h"
#include "convopt/Dialect/Tile/Pipeliner.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace convopt::tile {
#define GEN_PASS_DEF_DOUBLEBUFFERPASS
#include "convopt/Dialect/Tile/Passes.h.inc"
} // namespace convopt::tile

using namespace convopt;
using namespace convopt::tile;

namespace {
/// What puts one step's tile into a buffer: a copy, or loads, any arithmetic on
/// them, and a write.
struct Fill {
  SmallVector<Operation *> fetches, arithmetic;
  WriteOp write;
};

/// A dot, and the reads from the ring that feed it.
struct Slice {
  DotOp dot;
  SmallVector<ReadOp, 2> reads;
};

class Pipeline {
public:
  /// Fails if the loop is not of the form that promotion leaves, or cannot run
  /// on the schedule.
  static Expected<Pipeline> match(scf::ForOp loop, const Config &config);
  void build();

private:
  Pipeline(scf::ForOp loop, AwaitOp await, const Config &config)
      : loop(loop), await(await), stages(config[Key::Stages]),
        prefetch(config[Key::Prefetch]) {}
  Error matchProtocol();
  Error matchFills();
  Error matchReaders();
  bool prefetchesFragments() const { return prefetch && products.empty(); }
  void scheduleFills();
  void scheduleFirstReads();

  scf::ForOp loop;
  RingOp ring;
  AcquireOp acquire;
  CommitOp commit;
  AwaitOp await;
  int stages;
  bool prefetch;
  SmallVector<Fill, 2> fills;
  SmallVector<Slice, 8> slices;
  /// With wgmma, what stands in the slices' place.
  SmallVector<AsyncDotOp, 2> products;
  /// The fills are its first stage. Prefetched fragments are a second.
  LoopSchedule schedule;
};
} // namespace

Error Pipeline::matchProtocol() {
  ring = await.getRing().getDefiningOp<RingOp>();
  if (!ring || ring.getMbarriers() || ring.getSlots() != 1)
    return makeError("its ring has mbarriers or several slots already");
  auto uses = llvm::filter_to_vector(
      llvm::make_pointer_range(*loop.getBody()), [&](Operation *op) {
        return llvm::is_contained(op->getOperands(), ring.getResult());
      });
  if (uses.size() == 4 && ring.getResult().hasNUses(4)) {
    acquire = dyn_cast<AcquireOp>(uses[0]);
    commit = dyn_cast<CommitOp>(uses[1]);
  }
  if (!acquire || !commit || !isa<ReleaseOp>(uses[3]))
    return makeError("its ring is not acquired, committed, awaited and "
                     "released once in each step, and nowhere else");
  return Error::success();
}

Error Pipeline::matchFills() {
  for (Operation *op : acquire.getFills()) {
    Fill fill = {.write = dyn_cast<WriteOp>(op)};
    if (isa<CopyOp>(op))
      fill.fetches = {op};
    else if (fill.write)
      for (Operation *part : prologueOf(fill.write.getValue()))
        (isa<LoadOp>(part) ? fill.fetches : fill.arithmetic).push_back(part);
    if (!fill.fetches.empty())
      fills.push_back(fill);
  }
  if (fills.size() != ring.getBuffers().size())
    return makeError(
        "a buffer is not filled once in each step from global memory");
  return Error::success();
}

Error Pipeline::matchReaders() {
  // Nothing but gathers can read a halo, and they stay where they are.
  if (configOf(loop)[Key::Resident])
    return Error::success();
  unsigned reads = 0;
  for (DotOp dot : loop.getOps<DotOp>()) {
    Slice slice{dot};
    for (Value operand : {dot.getA(), dot.getB()})
      if (auto read = operand.getDefiningOp<ReadOp>();
          read && read->hasOneUse() && read.getSlot() == await.getSlot())
        slice.reads.push_back(read);
    reads += slice.reads.size();
    if (!slice.reads.empty())
      slices.push_back(slice);
  }
  for (AsyncDotOp product : loop.getOps<AsyncDotOp>()) {
    for (auto [buffer, slot] : product.getBuffers())
      reads += slot->get() == await.getSlot();
    products.push_back(product);
  }

  loop.walk([&](ReadOp read) {
    reads += read.getTimes() && read.getSlot() == await.getSlot();
  });

  // Each buffer is also used by the ring and by its fill.
  unsigned uses = 0;
  for (Value buffer : ring.getBuffers())
    uses += buffer.getNumUses();
  if (slices.empty() == products.empty() || uses != reads + 2 * fills.size())
    return makeError("a buffer has a reader other than this loop's dots, or "
                     "those are not all of one kind");
  return Error::success();
}

Expected<Pipeline> Pipeline::match(scf::ForOp loop, const Config &config) {
  auto awaits = loop.getOps<AwaitOp>();
  if (awaits.empty())
    return makeError("no step of it passes an operand through shared memory");
  if (!llvm::hasSingleElement(awaits))
    return makeError("it waits for shared memory more than once in a step");
  Pipeline pipeline(loop, *awaits.begin(), config);
  if (Error error = pipeline.matchProtocol())
    return error;
  if (Error error = pipeline.matchFills())
    return error;
  if (Error error = pipeline.matchReaders())
    return error;

  pipeline.scheduleFills();
  if (pipeline.prefetchesFragments())
    pipeline.scheduleFirstReads();
  if (Error error = checkSchedule(loop, pipeline.schedule))
    return error;
  return pipeline;
}

void Pipeline::scheduleFills() {
  bool early = prefetchesFragments();
  if (early)
    for (auto [before, slice] : llvm::zip(slices, llvm::drop_begin(slices)))
      for (ReadOp read : slice.reads)
        schedule.moves.push_back({read, before.dot});

  Operation *top = await->getNextNode(), *lastCopy = top;
  Stage stage = {stages - 1, await, {}};
  auto add = [&](Operation *op, Operation *before) {
    stage.ops.push_back(op);
    schedule.moves.push_back({op, before});
  };
  add(acquire, top);
  for (auto [index, fill] : llvm::enumerate(fills)) {
    Operation *before = top;
    // Copies that have time to spare start one to a slice, so that none queues.
    if (!products.empty())
      before = products.front().getWait();
    else if (!fill.write && early && stages > 2)
      before = slices[std::min(index, (slices.size() - 1) / 2)].dot;
    for (Operation *fetch : fill.fetches)
      add(fetch, before);
    if (!fill.write)
      lastCopy = before;
  }
  add(commit, lastCopy);
  Operation *bottom = early ? slices.back().dot.getOperation()
                            : loop.getBody()->getTerminator();
  for (Fill &fill : fills) {
    for (Operation *op : fill.arithmetic)
      add(op, bottom);
    if (fill.write)
      add(fill.write, bottom);
  }
  schedule.stages.push_back(std::move(stage));
}

/// The first slice's fragments are read during the last slice of the step
/// before, so the await is a step ahead too.
void Pipeline::scheduleFirstReads() {
  Stage stage = {1, await, {await}};
  llvm::append_range(stage.ops, slices.front().reads);
  for (Operation *op : stage.ops)
    schedule.moves.push_back({op, slices.back().dot});
  schedule.stages.push_back(std::move(stage));
}

/// What `earlier` awaits may pass through registers. Its writes then wait for
/// their loads, so they go behind the fetches of the loop's prologue.
static void delayWrites(AwaitOp earlier, const PipelinedLoop &pipelined) {
  if (earlier.getRing().getDefiningOp<RingOp>().hasCopies())
    return;
  Operation *firstWait = pipelined.loop;
  for (const PipelinedLoop::Peeled &peeled : llvm::reverse(pipelined.prologue))
    if (isa<AwaitOp>(peeled.clone))
      firstWait = peeled.clone;
  for (Operation *op = earlier; isa<WriteOp, CommitOp, AwaitOp>(op);) {
    Operation *before = op->getPrevNode();
    op->moveBefore(firstWait);
    firstWait = std::exchange(op, before);
  }
}

void Pipeline::build() {
  ring.setSlots(stages);
  OpBuilder after(loop->getNextNode());
  DrainOp::create(after, loop.getLoc(), ring);
  if (delayDotWaits(loop, /*acrossSteps=*/prefetch && stages > 2))
    --schedule.stages.front().lead;

  // The first await also covers copies that began just before the loop.
  auto earlier = dyn_cast_if_present<AwaitOp>(loop->getPrevNode());
  PipelinedLoop pipelined = expandSchedule(loop, schedule);
  eraseDeadOps(*pipelined.loop.getBody());
  if (earlier && ring.hasCopies()) {
    earlier.setCovered(true);
    delayWrites(earlier, pipelined);
  }
}

namespace {
struct DoubleBuffer : tile::impl::DoubleBufferPassBase<DoubleBuffer> {
  void runOnOperation() override {
    for (func::FuncOp kernel : kernelsOf(getOperation())) {
      Config config = configOf(kernel);
      // A producer runs ahead by itself.
      if (config[Key::Stages] < 2 || !kernel.getOps<WarpSpecializeOp>().empty())
        continue;
      for (scf::ForOp loop : innermostLoopsOf(kernel)) {
        if (Expected<Pipeline> pipeline = Pipeline::match(loop, config))
          pipeline->build();
        else
          remarkNotPipelined(loop, pipeline.takeError());
      }
    }
  }
};
} // namespace
