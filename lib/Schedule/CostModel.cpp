// From one block's cost to an op's time. A multiprocessor runs as many blocks
// at once as its registers and shared memory allow, and they fill one another's
// waits. Waves of such blocks follow one another, and DRAM bounds all.

#include "convopt/Schedule/CostModel.h"

#include "BlockCost.h"
#include "DramTraffic.h"

#include "convopt/Algebra/SharedLayout.h"

#include <cmath>

using namespace convopt;

/// A launch, and the part of that which hides behind the kernel before it if
/// the launch is dependent.
constexpr double kLaunchSeconds = 2e-6, kHiddenLaunchSeconds = 0.9e-6;
/// Even the least map waits once for its loads, and once for its stores.
constexpr double kMapLatencySeconds = 0.5e-6;
constexpr double kDramEfficiency = 0.85;
/// In cycles: a store to another block of a cluster, and the barrier after it,
/// take 460. The rest is a margin, since the model overrates what a split
/// saves.
constexpr double kExchangeLatency = 1250;
/// What a multiprocessor can take in a cycle: from one other, or from several.
constexpr double kPairBytes = 16, kClusterBytes = 10;
/// The clock falls with wgmma's load, so each of its cycles costs so much more.
constexpr double kWgmmaSlowdown = 0.13;
/// The longest of a server's sequences is taken for so many times their mean.
constexpr double kRaggedness = 4;
/// Where it is free to, ptxas takes so many more registers than it needs.
constexpr int kSpareRegisters = 16;

static double dramSeconds(double bytes, const Gpu &gpu) {
  return bytes / (gpu.dramGigabytes * 1e9 * kDramEfficiency);
}

static double hiddenSeconds(const Architecture &architecture) {
  return architecture.hasDependentLaunch() ? kHiddenLaunchSeconds : 0;
}

static double mapSeconds(const Traffic &from, const Traffic &to,
                         const Gpu &gpu) {
  // Moving elements one by one, a map issues some ten instructions for each.
  double instructions = 10 * to.bytes / to.elementBytes /
                        std::min(from.vector, to.vector) / kWarpSize;
  double issue =
      instructions / (kSchedulers * gpu.multiprocessors * gpu.gigahertz * 1e9);
  // What stays in L2 is charged to the kernel that reads it.
  double written =
      to.bytes * std::min(1.0, 4 * to.bytes / (gpu.l2Megabytes << 20));
  return std::max(dramSeconds(from.bytes + written, gpu), issue);
}

/// How long one block of a map takes to ask for its elements. That shows where
/// there are few blocks, and their lanes lie on many lines.
static double requestSeconds(const Traffic &from, const Gpu &gpu) {
  constexpr double kElementsOfBlock = 2048;
  Coord lanes = {1, 1};
  lanes[from.contiguous] = kWarpSize;
  double lines = from.piecesUnder(lanes, kLineBytes / from.elementBytes);
  return kElementsOfBlock / (kWarpSize * from.vector) * lines *
         kCyclesForALine / (gpu.gigahertz * 1e9);
}

/// The kernel that adds up a split sum. The operands have by then pushed about
/// half of the parts out of L2, or all if they are many.
static double mergeSeconds(const SizedKernel &kernel, const Config &config,
                           const Gpu &gpu) {
  double partials = kernel.partialBytes(config),
         evicted = std::max(0.5, evictedShare(partials, gpu)),
         written = kernel.writes.front().bytes;
  if (config.tailTiles())
    written *= config.tailTiles() / kernel.tileCount(config);
  return kLaunchSeconds * (1 + config[Key::SplitK] / 48.0) +
         dramSeconds(partials * evicted + written, gpu);
}

/// With `cluster_sum`, each block receives its share from all the others. The
/// blocks end their loops together, so this overlaps with nothing.
static double exchangeCycles(const SizedKernel &kernel, const Config &config,
                             double ownBlocks) {
  Coord share = tile::shareOfSum(kernel, config);
  int others = config.clusterSize() - 1;
  double bytes = ownBlocks * others * share[Rows] * share[Cols] * sizeof(float);
  return kExchangeLatency + bytes / (others == 1 ? kPairBytes : kClusterBytes);
}

/// The cycles of the busiest multiprocessor.
static double gridCycles(const SizedKernel &kernel, const BlockCost &block,
                         const Config &config, const Gpu &gpu, int resident) {
  auto wave = [&](int count) {
    return interleaved(count, block.load.cycles(count * config.warps()),
                       block.latency);
  };
  double share = block.blocks / gpu.multiprocessors;
  // Blocks that differ start with the longest, and the short ones even out the
  // end. A persistent kernel deals them out in pairs of equal length. Steps
  // that are found in memory may be the same for all.
  bool hasBand = llvm::any_of(
      kernel.loops, [](const tile::Loop &loop) { return bool(loop.band); });
  if (double waves = share / resident; hasBand && waves > 1)
    return (config[Key::Persistent] ? 2 * std::ceil(waves / 2) : waves + 0.4) *
           wave(resident);
  int64_t waves = int64_t(block.ownBlocks) / resident,
          rest = int64_t(block.ownBlocks) % resident;
  // The first blocks start together, and so hide less of one another's start.
  return (resident > 1) * block.outside / 3 + waves * wave(resident) +
         (rest > 0 ? wave(rest) : 0);
}

/// A factor on the time. Spills cost more than any tile gains. Between equals,
/// the plainer kernel wins: it compiles sooner, and asks less of the GPU. So
/// does the one that fills whole sectors, which L2 need not piece together.
static double handicap(const Config &config, const Store &store, int spilled) {
  // Blocks that end as they please, and at a higher clock, even out much of a
  // last wave by themselves.
  double tail =
      config.tailTiles() ? (config[Key::Persistent] ? 0.02 : 0.06) : 0;
  double features =
      0.12 * (1 - store.sectorShare) + 0.004 * std::log2(config[Key::Unroll]) +
      0.01 * (config.clusterSize() - 1) + 0.01 * (config[Key::Cluster] - 1) +
      0.01 * config[Key::Resident] + 0.002 * config[Key::PingPong] + tail +
      0.001 * (config[Key::StoreStages] - 1) +
      0.02 * (config[Key::WarpsK] > 1) + 0.002 * config[Key::Prefetch] +
      0.001 * config[Key::Stages];
  return (1 + features) * (spilled > 0 ? 3 + spilled / 16.0 : 1);
}

/// `registers` is ptxas's count, if that is known.
static void addKernel(Prediction &total, const ConfiguredBlock &configured,
                      const Transfers &transfers,
                      std::optional<int> registers) {
  const SizedKernel &kernel = configured.kernel;
  const Config &config = configured.config;
  const Gpu &gpu = configured.gpu;
  int splits = config[Key::SplitK], tail = config.tailTiles();
  BlockCost block = blockCost(configured, transfers,
                              {kernel.tileCount(config) - tail,
                               tail ? 1 : splits, config.storedParts() > 1});
  // Beside a producer, only work between products tempts ptxas to take more.
  bool isLean = config[Key::Producer] && kernel.pointwise.empty();
  int needed = registers.value_or(block.registers),
      budget = tile::registerBudget(config),
      taken = registers || isLean ? needed
                                  : std::min(needed + kSpareRegisters, budget);

  int resident = std::min<double>(
      block.ownBlocks, blocksPerMultiprocessor(taken, block.sharedBytes, config,
                                               configured.architecture));
  double cycle = 1e-9 / gpu.gigahertz,
         compute = gridCycles(kernel, block, config, gpu, resident) * cycle,
         memory = dramSeconds(
             dramBytes(configured, transfers, resident * gpu.multiprocessors),
             gpu),
         hidden = hiddenSeconds(configured.architecture),
         others = kLaunchSeconds - hidden;
  if (configured.isWgmma)
    compute += kWgmmaSlowdown * block.load.math * cycle * block.blocks /
               gpu.multiprocessors;
  if (tail)
    compute += cycle * gridCycles(kernel,
                                  blockCost(configured, transfers,
                                            {double(tail), splits, true}),
                                  config, gpu, resident);
  if (tail || config.storedParts() > 1)
    others += mergeSeconds(kernel, config, gpu) - hidden;
  // The longest blocks may start last, and the others are far shorter.
  if (llvm::any_of(kernel.loops, std::mem_fn(&tile::Loop::isRagged)))
    others += kRaggedness * together(compute, memory) /
              std::max(1.0, block.blocks / gpu.multiprocessors / resident);
  if (config[Key::ClusterSum])
    others += exchangeCycles(kernel, config, block.ownBlocks) * cycle;
  // A busy DRAM also lengthens each block's waits, so these two overlap less
  // than `together` has it.
  double running =
      std::sqrt(std::sqrt(fourthPower(compute) + fourthPower(memory)));
  total.seconds += (others + running) *
                   handicap(config, transfers.writes.front(), needed - budget);

  Load units = block.load * (block.ownBlocks * cycle);
  total.math += std::max(units.math, units.mufu), total.issue += units.issue,
      total.shared += units.shared, total.l2 += units.memory();
  total.dram += memory, total.others += others;
  total.latency +=
      std::ceil(block.ownBlocks / resident) * block.latency * cycle;
  total.residentBlocks = resident,
  total.waves = block.blocks / gpu.multiprocessors / resident;
  total.registers = needed, total.sharedBytes = block.sharedBytes;
}

double convopt::predictMapSeconds(double bytes, const Target &target) {
  return kLaunchSeconds - hiddenSeconds(*target.architecture) +
         together(dramSeconds(bytes, *target.gpu), kMapLatencySeconds);
}

void convopt::predictPipelines(const Workload &work,
                               llvm::MutableArrayRef<Candidate> candidates,
                               const Target &target,
                               std::optional<int> registers) {
  if (candidates.empty())
    return;
  double moving = 0, asking = 0;
  for (const auto &[from, to] : work.maps) {
    moving += mapSeconds(from, to, *target.gpu);
    asking = std::max(asking, requestSeconds(from, *target.gpu));
  }
  // Nothing hides the first launch.
  double hidden = hiddenSeconds(*target.architecture),
         maps =
             hidden + work.mapLaunches * (kLaunchSeconds - hidden) +
             together(moving, work.mapLaunches * kMapLatencySeconds + asking);
  for (Candidate &candidate : candidates)
    candidate.terms = {.seconds = maps, .others = maps};
  for (const SizedKernel &kernel : work.kernels) {
    Transfers transfers({kernel, candidates.front().config, target});
    for (auto &[config, seconds, terms] : candidates)
      addKernel(terms, {kernel, config, target}, transfers, registers);
  }
  for (Candidate &candidate : candidates)
    candidate.predictedSeconds = candidate.terms.seconds;
}

Prediction convopt::predict(const Workload &work, const Config &config,
                            const Target &target,
                            std::optional<int> registers) {
  Candidate candidate = {config};
  predictPipelines(work, candidate, target, registers);
  return candidate.terms;
}
