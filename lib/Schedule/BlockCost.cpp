// Adds up the parts of a block's work, and the waits between them.
//
// The constants are round figures, the same for every shape. They were chosen
// so that the model orders configurations as an H100 and the simulator do, and
// counts registers as ptxas does.

#include "BlockCost.h"

#include "convopt/Schedule/Heuristics.h"

using namespace convopt;
using tile::Cadence, tile::Stream;

/// In cycles: a fetch from global memory, the same on Hopper, and what TMA and
/// its two mbarriers add to that.
constexpr double kFetchLatency = 400, kHopperFetchLatency = 640,
                 kProducerLatency = 320;
/// A barrier, and what each of a scheduler's warps adds to it as they arrive
/// one by one.
constexpr double kBarrierLatency = 15, kArrivalLatency = 35;
/// A wgmma's wait, and the shuffles of a softmax's reductions.
constexpr double kWgmmaLatency = 140, kReductionLatency = 250;
/// A slice of mma.sync at the least, and its wait for unprefetched fragments.
constexpr double kSliceLatency = 30, kFragmentLatency = 15;
/// From one warpgroup's last exponential to the next one's first.
constexpr double kTurnLatency = 100;
/// From a TMA store until its slot is free again, beyond the time of its bytes.
constexpr double kStoreLatency = 80;
/// The blocks of a cluster wait for each other as they start and end.
constexpr double kClusterLatency = 400;

/// For indices, pointers and predicates.
constexpr int kBaseRegisters = 18;
/// For each guard of a store; and for the addresses of a second unrolled step.
constexpr int kGuardRegisters = 10, kUnrollRegisters = 12;
/// Those that ptxas saves before it spills, in a tall step of several products
/// on mma.sync: it reads less far ahead, and works the copies' addresses out
/// again.
constexpr int kYieldingRegisters = 22;

ConfiguredBlock::ConfiguredBlock(const SizedKernel &kernel,
                                 const Config &config, const Target &target)
    : kernel(kernel), config(config), architecture(*target.architecture),
      gpu(*target.gpu), operands(infoOf(kernel.operands)),
      warps(config.warps()), threads(warps * kWarpSize),
      operandBytes(tile::bytesOf(kernel.operands)), stages(config[Key::Stages]),
      isFma(config.atom() == Atom::Fma), isWgmma(config.atom() == Atom::Wgmma),
      hasProducer(config[Key::Producer]),
      prefetches(config[Key::Prefetch] && stages > 1),
      fetchLatency(architecture.capability == 90 ? kHopperFetchLatency
                                                 : kFetchLatency) {}

int convopt::blocksPerMultiprocessor(int registers, int sharedBytes,
                                     const Config &config,
                                     const Architecture &architecture) {
  // Where roles trade registers, a block has all of them.
  if (config[Key::Producer] && config.computingWarps() > kWarpgroupWarps)
    return 1;
  // Each scheduler has 512 registers a lane, for its own warps.
  int threads = config.threads(),
      warps = int(kSchedulers) * (512 / llvm::alignTo(registers, 8));
  return std::max(
      1,
      std::min({architecture.blocksPerSM, architecture.threadsPerSM / threads,
                warps * kWarpSize / threads,
                architecture.sharedPerSM / (sharedBytes + 1024)}));
}

namespace {
class Estimate : ConfiguredBlock {
public:
  Estimate(const ConfiguredBlock &block, const Transfers &transfers,
           const GridPart &grid);
  BlockCost total() const;

private:
  double tripCount(unsigned loop) const {
    double all = kernel.tripCount(loop, config);
    return loop == 0 && splits > 1 ? std::ceil(all / splits) : all;
  }

  void addStream(const Stream &stream, const Traffic &traffic,
                 const Fetch &fetch);
  void addRing(const Fetch &fetch);
  void addChunks(const Fetch &fetch);
  void addPrologue(const Stream &halo);
  void addArithmetic();
  void addEpilogueInputs(ArrayRef<Fetch> loads);
  void addOutput(const tile::Output &output, const Store &store);

  double workOfStep() const;
  double stepsAhead() const;
  double cyclesOfStep() const;

  int splits;
  bool storesParts;
  /// How much of the tile this block stores.
  double storedShare = 1;
  bool isResident = config[Key::Resident];
  bool isPipelined = kernel.isPipelined() && !isResident;
  bool turnsAtExponentials = config[Key::Turns] == 2;
  double blocks, ownBlocks;
  /// The tiles over which a block spreads what it does only once.
  double tilesOfBlock = 1;
  double steps = 1;
  /// The three phases of a step, and all that is outside the loop.
  Load fetches, products, pointwise, once;
  /// How often the block waits for global memory with nothing else to do: for
  /// its first operands, for its stores, and about half as long to start.
  double drains = 2.5;
  /// Of the stores: the cycles on the link that no warp waits for, and those of
  /// waiting for a slot.
  double unawaited = 0, storeWaits = 0;
  /// The least that a step takes, while a warpgroup of its own fetches the next
  /// halo and computes its prologue.
  double prologueCycles = 0;
  /// Whether each of the loop's fetches is a copy.
  bool asynchronous = true;
  /// Whether a step waits for loads of its own, between its products.
  bool loadsInStep = false;
  /// Of the step's products, along their sums.
  int slices = 0;
  /// For each thread: those that last from the loop into the epilogue, and the
  /// most that are live beside them.
  int carriedRegisters, otherRegisters = 0;
  /// Those of fetches that end before any are carried.
  int earlyRegisters = 0;
  int sharedBytes;
};
} // namespace

Estimate::Estimate(const ConfiguredBlock &block, const Transfers &transfers,
                   const GridPart &grid)
    : ConfiguredBlock(block), splits(grid.splits),
      storesParts(grid.storesParts), blocks(grid.tiles * splits),
      sharedBytes(tile::sharedBytes(kernel, config)) {
  // A persistent block takes all the phases of a tile.
  int inRow = config[Key::Persistent] ? kernel.phases() : 1;
  ownBlocks =
      inRow * std::ceil(blocks / inRow /
                        tile::usedMultiprocessors(gpu, config.clusterSize()));
  if (config.isPersistent())
    tilesOfBlock = std::ceil(
        ownBlocks / blocksPerMultiprocessor(
                        2 * tile::accumulatorRegisters(kernel, config) + 32,
                        sharedBytes, config, architecture));
  for (unsigned loop : llvm::seq(kernel.loops.size()))
    steps *= tripCount(loop);
  if (config[Key::ClusterSum]) {
    Coord share = tile::shareOfSum(kernel, config);
    storedShare =
        share[Rows] * share[Cols] / elementsOf(kernel.outputs.front().tile);
  }
  int ownRows = config[Key::TileM] / warps / (isFma ? 4 : 8);
  carriedRegisters = tile::accumulatorRegisters(kernel, config) +
                     ownRows * kernel.registersPerRow;
  // After the first tile, the operands arrive during the last one's epilogue,
  // and no block has to start.
  if (config[Key::Persistent])
    drains = std::lerp(0.25, drains, 1 / tilesOfBlock);
  // The bookkeeping of a loop that fills rings. Two slots only toggle, and more
  // must be counted through.
  int unroll = config[Key::Unroll];
  bool countsSlots = stages > 2 && !isWgmma;
  if (isPipelined)
    fetches.issue = (6 + 6.0 / unroll + 20 * isWgmma + 16 * countsSlots) *
                    warps / kSchedulers;
  otherRegisters += kUnrollRegisters * (unroll > 1) + 4 * countsSlots;

  for (auto [stream, traffic, fetch] :
       llvm::zip_equal(kernel.streams, kernel.reads, transfers.reads))
    addStream(stream, traffic, fetch);
  addArithmetic();
  addEpilogueInputs(transfers.reads);
  for (auto [output, store] :
       llvm::zip_equal(kernel.outputs, storesParts ? transfers.partialWrites
                                                   : transfers.writes))
    addOutput(output, store);

  // Multiprocessors that run out of blocks leave their share of L2 to the rest.
  for (Load *load : {&fetches, &pointwise, &once})
    load->l2 *= blocks / gpu.multiprocessors / ownBlocks;
}

void Estimate::addStream(const Stream &stream, const Traffic &traffic,
                         const Fetch &fetch) {
  if (!stream.isBuffered) {
    if (stream.cadence == Cadence::EachStep &&
        !traffic.view.dims[stream.stepping].empty()) {
      pointwise += fetch.load;
      // Behind a wait for wgmma, ptxas loads no further ahead than it has room.
      // Of one line for all rows, a thread has only its own columns.
      double elements = traffic.view.dims[Rows].empty() && !isFma
                            ? config[Key::TileN] / 2.0
                            : elementsOf(stream.tile) / threads;
      otherRegisters +=
          isWgmma ? 8 * !loadsInStep : elements / 2 + 20 * !loadsInStep;
      loadsInStep = true;
    }
    return;
  }
  if (stream.repeats) {
    // ptxas reads a thread's whole share before it needs any.
    double bytes = config[Key::TileM] / std::max(stream.repeats / 8.0, 1.0) *
                   kernel.lengthOf(stream.tile.cols, config) * 2;
    pointwise.shared += bytes / kSharedBytesPerCycle;
    otherRegisters += bytes / 4 / threads;
  }
  if (stream.cadence == Cadence::EachStep && isResident) {
    once += fetch.load * (steps / tilesOfBlock);
    return;
  }
  if (stream.cadence == Cadence::EachStep)
    return addRing(fetch);
  if (stream.footprint && stream.footprint->instructions)
    addPrologue(stream);
  if (stream.cadence == Cadence::EachChunk)
    return addChunks(fetch);
  once += fetch.load;
  // What the consumers fetch for each tile keeps its addresses through all.
  if (config[Key::Persistent] && fetch.registers)
    otherRegisters += fetch.registers + 16;
  if (stream.footprint)
    earlyRegisters = std::max(earlyRegisters, fetch.registers);
  // FMA keeps each element in eight lanes, as f32. With what is hoisted, ptxas
  // also reads further ahead.
  else if (config[Key::Hoist])
    otherRegisters += elementsOf(stream.tile) / threads *
                      (isFma ? 32 : operandBytes) / 4 * 1.25;
}

void Estimate::addRing(const Fetch &fetch) {
  fetches += fetch.load;
  fetches.link +=
      fetch.zeroCycles * std::ceil(ownBlocks / fetch.tilesAcross) / ownBlocks;
  asynchronous &= fetch.asynchronous;
  // With one stage, what passes through registers is gone before the
  // arithmetic.
  otherRegisters +=
      fetch.registers / (fetch.asynchronous || stages > 1 ? 1 : 2);
  // With `prefetch` it is live beside two products' fragments, read ahead.
  if (!fetch.asynchronous && prefetches && kernel.products.size() > 1)
    otherRegisters += fetch.registers * 2 / 3;
  // The fills past the last step fetch nothing, but are issued.
  once.issue += std::max(stages - 1, 0) * fetch.load.issue;
}

void Estimate::addChunks(const Fetch &fetch) {
  double chunks = tripCount(0);
  // A producer fetches the next chunk during this one's steps. But nothing
  // starts until all of the first is there, and the rings fill at the same
  // time, which halves its rate.
  if (hasProducer) {
    fetches += fetch.load * (chunks / steps);
    // Unrolled over several chunks, ptxas reads further ahead.
    otherRegisters += 36 * (isResident && chunks > 1);
    // Each step finds its place in the slot, and waits for its own product.
    fetches.issue += !isResident * 30.0 * warps / kSchedulers;
    drains += 2 * fetch.load.memory() / fetchLatency / tilesOfBlock;
    return;
  }
  // A block that loops over patches keeps most of a fetch's addresses. With a
  // second slot, the next halo arrives during this one's products, unless it
  // has to wait in registers.
  if (isResident) {
    once += fetch.load *
            (chunks > 1 && fetch.asynchronous ? 1.25 * chunks : chunks);
    drains = stages > 1 ? 0.75 : 2.4 * chunks + 0.5;
    earlyRegisters = std::max(earlyRegisters, fetch.registers);
    otherRegisters +=
        fetch.registers * (fetch.asynchronous ? 1.5 : (stages > 1 ? 1 : 0.5));
    return;
  }
  // Planes take few instructions, but their short rows are slow to arrive,
  // which shows each time that they interrupt the products, unless another
  // block's wgmma runs on meanwhile.
  bool interrupts = config[Key::Planar] && fetch.asynchronous && chunks > 1 &&
                    !(isWgmma && warps == kWarpgroupWarps);
  // All warps fetch at once, and such a burst overlaps least with wgmma.
  double burst = (interrupts ? 2 : 1) * (isWgmma ? 1.25 : 1);
  once += fetch.load * (burst * chunks);
  // The rings drain and fill again for each chunk.
  drains += 2 * chunks - 1;
  // A lone chunk is fetched before there are accumulators. Otherwise ptxas
  // keeps about half of what a fetch needs, and works the rest out again.
  earlyRegisters = std::max(earlyRegisters, fetch.registers);
  if (kernel.tripCount(0, config) > 1)
    otherRegisters += fetch.registers / 2;
}

void Estimate::addPrologue(const Stream &halo) {
  double chunks = tripCount(0);
  Load load = prologueCost(*this, halo);
  // With one warp to a scheduler, the units mostly take turns.
  double cycles = kFetchLatency + (config.prologueWarps() <= kSchedulers
                                       ? load.issue + load.mufu
                                       : load.onChip(warps));
  if (!hasProducer) {
    once += load * chunks;
    drains += chunks * (cycles - load.onChip(warps)) / kFetchLatency;
    return;
  }
  fetches += Load{.mufu = load.mufu, .shared = load.shared} * (chunks / steps);
  prologueCycles =
      (cycles + 2 * kFetchLatency + kProducerLatency) * chunks / steps;
  drains += cycles / kFetchLatency / tilesOfBlock;
}

void Estimate::addArithmetic() {
  // These run one after another, and so use the same registers.
  int most = 0;
  auto add = [&](const Cost &cost) {
    products += cost.load;
    most = std::max(most, cost.registers);
  };
  for (const tile::Product &product : kernel.products) {
    add(productCost(*this, product));
    slices += kernel.lengthOf(product.depth, config) /
              sliceDepth(config.atom(), kernel.operands) / config[Key::WarpsK];
    // Stacked sums are written to shared memory and read again, between
    // barriers that leave no other work to do.
    if (int stacked = product.stacked * config[Key::WarpsK]; stacked > 1) {
      once.shared += 2 * sizeof(float) * stacked * elementsOf(product.tile) /
                     kSharedBytesPerCycle;
      drains += product.stacked > 1 ? 1 : 0.25;
    }
  }
  for (const tile::SlidingSum &sum : kernel.slidingSums)
    add(slidingSumCost(*this, sum));
  otherRegisters += most;

  if (kernel.pointwise.empty())
    return;
  for (const tile::Pointwise &work : kernel.pointwise)
    pointwise += pointwiseCost(*this, work);
  // Bursts that follow each other leave the unit idle only as the turn passes.
  if (turnsAtExponentials)
    pointwise.mufu =
        0.625 * pointwise.mufu + kTurnLatency * warps / kSchedulers;
  // What one exponential gives to the next waits in a register.
  for (const tile::Pointwise &work : kernel.pointwise)
    if (work.exponentials > 1)
      otherRegisters += elementsOf(work.tile) / threads / 4;
  // With that work a step, which is fully unrolled, can outgrow the instruction
  // cache.
  double instructions =
      (fetches + products + pointwise).issue * kSchedulers / warps;
  products.issue *= std::max(1.0, std::sqrt(instructions / 4096));
}

/// Only those count that are as large as the result.
void Estimate::addEpilogueInputs(ArrayRef<Fetch> loads) {
  int count = 0;
  double waits = 0;
  for (auto [stream, input, fetch] :
       llvm::zip_equal(kernel.streams, kernel.reads, loads)) {
    if (stream.cadence != Cadence::Epilogue)
      continue;
    ++count;
    if (storesParts || input.view.dims[Rows].empty() ||
        input.view.dims[Cols].empty())
      continue;
    int cols = kernel.lengthOf(stream.tile.cols, config);
    if (int slots = config[Key::ResidualStages]; slots && stream.isResidual()) {
      once.l2 += fetch.load.l2;
      waits = std::max(
          waits, 0.5 * (slots * tile::stagedColumns(kernel, config) < cols));
      continue;
    }
    once += fetch.load * storedShare;
    // Tensor cores' sums go through the epilogue in parts, each of which waits
    // for its own loads.
    waits = isFma ? 1 : std::max(1.0, cols / 64.0);
    // A lone warpgroup has nothing to do until the last of them is there.
    if (config[Key::PingPong])
      waits *= 6;
    // A thread's sums lie in pairs along the columns. Other distances each take
    // registers, if they are no constants.
    if (input.isDynamic && (input.contiguous != Cols || input.vector == 1))
      otherRegisters += elementsOf(stream.tile) / threads / 4;
  }
  otherRegisters += 4 * (count > 1);
  drains += waits;
}

void Estimate::addOutput(const tile::Output &output, const Store &store) {
  if (output.isEachStep) {
    fetches += {.link = store.load.link, .l2 = store.load.l2};
    pointwise += {.issue = store.load.issue, .shared = store.load.shared};
    return;
  }
  once += store.load * storedShare;
  if (store.isAsynchronous) {
    // The last parts of a tile leave during the next one's products.
    double slots = config[Key::StoreStages],
           parts = double(kernel.lengthOf(output.tile.cols, config)) /
                   tile::stagedColumns(kernel, config);
    if (slots == 1)
      storeWaits = std::max(parts - 4, 0.0) * kStoreLatency;
    else if (config[Key::Persistent])
      unawaited = store.load.link * std::min((slots - 1) / (parts - 1), 1.0) *
                  (1 - 1 / ownBlocks);
  }
  if (store.isStaged)
    sharedBytes = std::max<int>(
        sharedBytes, tile::stagingBytes(kernel, output, config, architecture));
  // The guards of the stores share terms with those of the first operand, so
  // ptxas keeps them through the loop, unless that operand is on chip by then.
  int guards = kGuardRegisters * output.view.guards.size();
  otherRegisters = kernel.streams.front().footprint
                       ? std::max(otherRegisters, guards)
                       : otherRegisters + guards;
}

/// The cycles of a step whose operands have arrived.
double Estimate::workOfStep() const {
  // Within a warp, the fetches, the products and the work between them take
  // turns. So the units overlap only as far as the warps of one scheduler are
  // out of step.
  int rivals = std::max<int>(1, warps / kSchedulers);
  double multiplying = products.onChip(warps) / rivals,
         between = kernel.pointwise.empty()
                       ? 0
                       : pointwise.cycles(warps) / rivals +
                             kernel.hasSoftmax * kReductionLatency +
                             loadsInStep * fetchLatency;
  if (isWgmma) {
    // `prefetch` keeps the last product in flight during what follows it.
    double count = kernel.products.size(),
           hidden = prefetches ? std::min(multiplying / count, between) : 0;
    // The wait for it then comes before the exponentials.
    if (turnsAtExponentials)
      hidden /= 2;
    // So do unrolled steps, during the next gather.
    if (tile::overlapsGathers(config))
      count /= 2;
    multiplying += (count - prefetches) * kWgmmaLatency - hidden;
  } else if (!isFma) {
    // Only a large warp tile has work enough to fill a slice's latency.
    multiplying = together(multiplying, slices * kSliceLatency) +
                  !prefetches * slices * kFragmentLatency;
  }
  double alone = multiplying + between + fetches.issue * kSchedulers / warps,
         busy = (fetches + products + pointwise).onChip(warps) / rivals;
  // A warpgroup stalls at its copies while the link is full, and without
  // `prefetch` no product of its own runs meanwhile.
  if (isWgmma && !hasProducer && !prefetches)
    alone += 0.5 * fetches.memory() / rivals;
  // Ping-pong scheduling keeps the warpgroups out of step.
  // Turns at the exponentials do so best, if a step's products come together.
  double disorders[] = {0.5, 0.25, prefetches ? 0.1 : 0.5};
  double cycles =
      interleaved(rivals, busy, alone, disorders[config[Key::Turns]]);
  if (hasProducer || !isPipelined)
    return cycles;
  // A warpgroup arrives as one, but must first wait for its products.
  return cycles + kBarrierLatency + (isWgmma ? 1.5 : rivals) * kArrivalLatency;
}

/// The steps that a fetch has to arrive in.
double Estimate::stepsAhead() const {
  bool isLone = kernel.products.size() == 1;
  // A producer gets no further ahead than the next halo.
  if (hasProducer && kernel.hasFootprint())
    return std::min(stages - 1.0, tripCount(1) * (tile::haloSlots(config) - 1));
  // It refills a slot as soon as the product that reads it is done, which with
  // `prefetch` is a little later.
  if (hasProducer)
    return stages - (isLone ? 1 : 0.35) - 0.4 * prefetches;
  if (stages < 2)
    return 0;
  // Registers hold only one tile, and for less than a step.
  if (!asynchronous)
    return 0.8;
  // A wgmma in flight holds a slot.
  if (isWgmma)
    return stages - 1 - prefetches;
  // ptxas spreads a lone product's copies over half of the step, and with
  // prefetching the wait comes before its last slice. Before several products,
  // they stay at the start.
  return stages - 1 - (isLone ? 0.3 + 0.2 * prefetches : 0.2);
}

double Estimate::cyclesOfStep() const {
  double work = workOfStep();
  if (prologueCycles > 0)
    work = together(work, prologueCycles);
  if (!isPipelined && !(isResident && hasProducer))
    return work;
  double latency = fetchLatency + hasProducer * kProducerLatency,
         transfer = fetches.memory(), ahead = stepsAhead();
  // The ring holds halos, each of which lasts through the inner loop.
  if (isResident)
    return together(work, (latency / tripCount(1) + transfer) /
                              std::max(stages - 1.0, 0.5));
  if (ahead == 0)
    return work + latency + transfer;
  // Of copies that are spread out, half are through when the last one starts.
  double arrival = latency + transfer / (asynchronous && !isWgmma ? 2 : 1);
  // A ring hides as much time as its steps last. Many short ones are no better
  // than a few long ones.
  return together(work, arrival / ahead, transfer);
}

BlockCost Estimate::total() const {
  // A warp issues at most one instruction in a cycle.
  double outside =
      drains * fetchLatency + storeWaits +
      together(once.onChip(warps), std::max(once.link - unawaited, once.l2),
               once.issue * kSchedulers / warps);
  if (config[Key::Cluster] > 1)
    outside += kClusterLatency / tilesOfBlock;
  // Only the rings tie a halo's consumers together. They drift as far apart as
  // those allow, and one's stores fall into another's products. That shows most
  // where the stores go to planes, which takes long.
  if (hasProducer && kernel.hasFootprint() && warps > kWarpgroupWarps &&
      (!isResident || stages > 2))
    outside *= std::lerp(config[Key::Planar] ? 0.5 - 0.2 * isResident : 0.9, 1,
                         1 / tilesOfBlock);
  // Warpgroups that take turns end most of a step apart.
  double inside =
      (steps + (turnsAtExponentials ? 0.4 : 0.75 * config[Key::Turns])) *
      cyclesOfStep();
  double latency = outside + inside;
  Load loop = (fetches + products + pointwise) * steps;
  // Each epilogue but the last runs during the other warpgroup's products, and
  // takes a little from them.
  if (config[Key::PingPong]) {
    double rivalry = 0.5 * ((loop + once).cycles(warps) - loop.cycles(warps));
    latency = std::min(latency, together(inside + rivalry, latency / 2) +
                                    (outside + 2 * fetchLatency) / ownBlocks);
  }
  int registers = kBaseRegisters +
                  std::max(carriedRegisters + otherRegisters, earlyRegisters);
  if (!isFma && !isWgmma && kernel.products.size() > 1 &&
      architecture.hasAsyncCopy() && config[Key::TileM] / warps >= 32)
    registers -= std::clamp(registers - tile::registerBudget(config), 0,
                            kYieldingRegisters);
  return {.blocks = blocks,
          .ownBlocks = ownBlocks,
          .load = loop + once,
          .latency = latency,
          .outside = outside,
          .registers = registers,
          .sharedBytes = sharedBytes};
}

BlockCost convopt::blockCost(const ConfiguredBlock &block,
                             const Transfers &transfers, const GridPart &grid) {
  return Estimate(block, transfers, grid).total();
}
