// A multiprocessor runs some blocks at once. One step of their reduction loops
// takes as long as its busiest unit needs: the arithmetic units, the issue
// slots, shared memory and L1, or the path to L2; or as long as a fetch takes,
// if too few stages hide it. Whole waves of blocks follow one another, and DRAM
// bounds all.
//
// The constants are round figures for recent chips. The model only has to order
// configurations; it is not fitted to measurements.

#include "CostModel.h"

#include "convopt/Algebra/Atom.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace convopt;

constexpr double kLaunchSeconds = 2e-6;
constexpr double kDramEfficiency = 0.85;
/// In cycles.
constexpr double kFetchLatency = 600, kSharedLatency = 30, kBarrierLatency = 40;
/// In a cycle, on one multiprocessor.
constexpr double kSchedulers = 4, kSharedBytesPerCycle = 128,
                 kL2BytesPerCycle = 36;
constexpr double kSectorBytes = 32, kLineBytes = 128;
/// How much of the other units' work fails to overlap with the busiest one's.
constexpr double kUnhidden = 0.12;

Traffic::Traffic(Value base, const View &view, ArrayRef<int64_t> sizes)
    : view(view), elementBytes(tile::bytesOf(getElementTypeOrSelf(base))),
      contiguous(view.closestDim()),
      vector(view.vectorWidth(contiguous, alignmentOf(base) / elementBytes)) {
  double elements = 1;
  for (const auto &axes : view.dims)
    for (const Axis &axis : axes)
      elements *= axis.stride == 0 ? 1 : axis.extent.evaluate(sizes);
  bytes = std::min<double>(elements, product(sizesOf(base)).evaluate(sizes)) *
          elementBytes;
  if (!view.dims[contiguous].empty()) {
    stride = std::max<int64_t>(
        1, std::abs(view.dims[contiguous].back().stride.evaluate(sizes)));
    run = std::max<int64_t>(
        1, view.dims[contiguous].back().extent.evaluate(sizes));
  }
}

static double dramSeconds(double bytes, const Gpu &gpu) {
  return bytes / (gpu.dramGigabytes * 1e9 * kDramEfficiency);
}

Workload::Workload(func::FuncOp function, ArrayRef<int64_t> sizes,
                   const Gpu &gpu) {
  for (MapOp map : function.getOps<MapOp>()) {
    Traffic from(map.getInputs()[0], map.getView(0), sizes),
        to(map, map.getResultView(), sizes);
    // Moving elements one by one, a map issues some ten instructions for each.
    double instructions = 10 * to.bytes / to.elementBytes /
                          std::min(from.vector, to.vector) / kWarpSize;
    double issue = instructions /
                   (kSchedulers * gpu.multiprocessors * gpu.gigahertz * 1e9);
    mapSeconds += kLaunchSeconds +
                  std::max(dramSeconds(from.bytes + to.bytes, gpu), issue);
  }
  ContractOp op = *function.getOps<ContractOp>().begin();
  kind = kernelKindOf(op);
  a = {op.getInputs()[0], op.getView(0), sizes};
  b = {op.getInputs()[1], op.getView(1), sizes};
  result = {op, op.getResultView(), sizes};
  auto extent = [&](const View &view, Dim dim) {
    return std::max<int64_t>(1, view.extent(dim).evaluate(sizes));
  };
  batches = extent(result.view, Batch);
  m = extent(a.view, Rows);
  n = extent(b.view, Rows);
  k = extent(a.view, Cols);
}

namespace {
/// What some work asks of each unit of a multiprocessor, in cycles.
struct Load {
  double math = 0, issue = 0, shared = 0, l2 = 0;

  void operator+=(const Load &other) {
    math += other.math, issue += other.issue, shared += other.shared,
        l2 += other.l2;
  }
  double cycles() const {
    double busiest = std::max({math, issue, shared, l2});
    return busiest + kUnhidden * (math + issue + shared + l2 - busiest);
  }
};

/// How a block brings in one operand's tile for one step.
struct Fetch {
  Fetch(const Traffic &traffic, int rows, const Config &config,
        const Architecture &architecture);

  Load load;
  bool asynchronous;
  /// For each thread.
  int registers;
};
} // namespace

Fetch::Fetch(const Traffic &traffic, int rows, const Config &config,
             const Architecture &architecture) {
  Coord shape = {rows, config[Key::TileK]};
  Dim dim = traffic.contiguous;
  int threads = config.warps() * kWarpSize, width = powerOfTwoIn(shape[dim]);
  int vector =
      std::min({traffic.vector, width,
                std::max(1, config[Key::VectorBytes] / traffic.elementBytes)});
  int vectorBytes = vector * traffic.elementBytes;
  asynchronous = architecture.hasAsyncCopy() && vectorBytes >= 4;

  // A thread's vectors lie on some rows and some columns. Each row keeps an
  // offset, and a word of taps; each column that may span taps is decoded anew.
  int busy =
      std::min(threads, width / vector * powerOfTwoIn(shape[across(dim)]));
  int vectors = rows * shape[Cols] / vector / busy;
  int along = shape[dim] / vector / std::min(busy, width / vector);
  int ownRows = dim == Rows ? along : vectors / along,
      ownCols = vectors / ownRows;
  bool guarded = !traffic.view.guards.empty(),
       uniform = traffic.view.splitsAt(Cols, shape[Cols]);
  double decoding =
      traffic.view.dims[Cols].size() > 1 ? (uniform ? 10 : 14 * ownCols) : 1;
  double each = (asynchronous ? 3 : 5) + guarded;
  load.issue = (vectors * each + decoding) * config.warps() / kSchedulers;
  registers =
      ownRows * (guarded ? 3 : (traffic.view.dims[Rows].size() > 1 ? 2 : 1)) +
      (asynchronous ? vectors / 4
                    : vectors * std::max(1, vectorBytes / 4) + vectors / 2) +
      (uniform ? 0 : ownCols);

  // A warp's request takes a cycle in L1 for each line that it touches.
  double run = std::min<double>(traffic.run, width),
         spread = traffic.stride * traffic.elementBytes;
  double runBytes = run * std::min(spread, kLineBytes);
  double lines =
      std::max(1.0, kWarpSize * vector / run) *
      std::ceil(std::min(runBytes, kWarpSize * vector * spread) / kLineBytes);
  double requests = double(rows) * shape[Cols] / vector / kWarpSize;
  load.shared = requests * (std::min<double>(lines, kWarpSize) +
                            !asynchronous * std::ceil(vectorBytes / 4.0));

  // Narrow requests go through L1, where neighbouring taps find their sectors.
  double sectorBytes =
      std::ceil(run * std::min(spread, kSectorBytes) / kSectorBytes) *
      kSectorBytes;
  double waste = sectorBytes / (run * traffic.elementBytes);
  load.l2 = rows * shape[Cols] * traffic.elementBytes *
            (vectorBytes < 16 ? std::sqrt(waste) : waste) / kL2BytesPerCycle;
}

static Coord warpTile(const Config &config) {
  return {config[Key::TileM] / config[Key::WarpsM],
          config[Key::TileN] / config[Key::WarpsN]};
}

/// The registers that ptxas is likely to need for each thread.
static int estimateRegisters(const Workload &work, const Config &config,
                             const Fetch &a, const Fetch &b) {
  Coord warp = warpTile(config);
  int fragments = (warp[Rows] + warp[Cols]) / 4;
  if (config.atom() == Atom::Fma) {
    bool vectorsAlongK = work.a.contiguous == Cols || work.b.contiguous == Cols;
    fragments = (warp[Rows] / 4 + warp[Cols] / 8) * (vectorsAlongK ? 4 : 1);
  }
  fragments = config[Key::Prefetch] ? fragments * 7 / 4 : fragments;
  return tile::accumulatorRegisters(config, work.kind) + fragments +
         a.registers + b.registers + 20;
}

/// What one block's dots ask for in one step.
static Load multiplyLoad(const Workload &work, const Config &config,
                         const Target &target) {
  const Gpu &gpu = *target.gpu;
  Coord warp = warpTile(config);
  double warps = config.warps(), depth = config[Key::TileK],
         bytes = work.a.elementBytes;
  double products = warps * warp[Rows] * warp[Cols] * depth;
  double teraflops = config.atom() == Atom::Fma
                         ? gpu.fmaTeraflops
                         : gpu.tensorTeraflops * 2 / bytes;
  // From Hopper on, mma.sync reaches only part of the tensor cores' peak.
  if (config.atom() == Atom::Mma && target.architecture->capability / 10 == 9)
    teraflops *= 0.63;
  if (config.atom() == Atom::Mma && target.architecture->capability / 10 == 10)
    teraflops *= 0.3;

  Load load;
  load.math =
      products / (teraflops * 1e3 / 2 / gpu.gigahertz / gpu.multiprocessors);
  double instructions;
  if (config.atom() == Atom::Fma) {
    double values = warps * depth * (warp[Rows] / 4.0 + warp[Cols] / 8.0);
    double reads =
        values / std::min(4.0, std::max(1.0, config[Key::VectorBytes] / bytes));
    load.shared = std::max(reads, values * bytes / 8);
    instructions = products / kWarpSize + reads + (bytes < 4 ? values : 0);
  } else {
    double fragmentBytes = warps * (warp[Rows] + warp[Cols]) * depth * bytes;
    load.shared = fragmentBytes / kSharedBytesPerCycle;
    instructions = products * bytes / 4096 + fragmentBytes / 512 +
                   (bytes == 4 ? fragmentBytes / 64 : 0);
  }
  load.issue =
      (instructions + warps * (6 + 6.0 / config[Key::Unroll])) / kSchedulers;
  return load;
}

static double blocksPerMultiprocessor(const Workload &work,
                                      const Config &config, int registers,
                                      const Architecture &architecture) {
  int threads = config.warps() * kWarpSize,
      shared = tile::operandSharedBytes(config, work.kind);
  int staging =
      config[Key::TileM] * config[Key::TileN] * work.result.elementBytes;
  if (config.atom() == Atom::Mma &&
      staging <= tile::stagingBudget(work.result.elementBytes, architecture))
    shared = std::max(shared, staging);
  return std::max(
      1,
      std::min({architecture.blocksPerSM, architecture.threadsPerSM / threads,
                int(65536 / (llvm::alignTo(registers, 8) * threads)),
                architecture.sharedPerSM / (shared + 1024)}));
}

double convopt::predictSeconds(const Workload &work, const Config &config,
                               const Target &target) {
  const Architecture &architecture = *target.architecture;
  const Gpu &gpu = *target.gpu;
  int rows = config[Key::TileM], cols = config[Key::TileN],
      splits = config[Key::SplitK];
  Fetch a(work.a, rows, config, architecture),
      b(work.b, cols, config, architecture);
  Load step = multiplyLoad(work, config, target);
  step += a.load;
  step += b.load;

  double steps = std::ceil(std::ceil(work.k / config[Key::TileK]) / splits);
  double tilesM = std::ceil(work.m / rows), tilesN = std::ceil(work.n / cols);
  double blocks =
      std::ceil(work.batches * splits * tilesM * tilesN / gpu.multiprocessors);
  int registers = estimateRegisters(work, config, a, b);
  double resident = std::min(
      blocks, blocksPerMultiprocessor(work, config, registers, architecture));

  // The steps that a fetch has to arrive in. Registers hold only one.
  double ahead = std::max(config[Key::Stages] - 1, 0);
  if (!a.asynchronous || !b.asynchronous)
    ahead = std::min(ahead, 0.8);
  double slices =
      config[Key::TileK] / sliceDepth(config.atom(), work.a.elementBytes);
  bool prefetches = config[Key::Prefetch] && ahead > 0;
  double stalls = kBarrierLatency * (prefetches ? 1 : 2) +
                  (prefetches ? 0 : kSharedLatency * std::min(slices, 2.0));
  // Each scheduler has its own arithmetic units, and needs a warp to use them.
  double alone =
      step.cycles() * std::max(1.0, kSchedulers / config.warps()) + stalls;
  alone = ahead > 0 ? std::max(alone, (kFetchLatency + step.l2) / ahead)
                    : alone + kFetchLatency;

  int resultBytes = splits > 1 ? 4 : work.result.elementBytes;
  double elements = rows * cols;
  Load ends = {0,
               (elements / kWarpSize * (2 + 6.0 / work.result.vector) +
                120 * config.warps()) /
                   kSchedulers,
               2 * elements * resultBytes / kSharedBytesPerCycle,
               elements * resultBytes / kL2BytesPerCycle};
  // The fills past the last step fetch nothing, but are issued.
  ends.issue += (config[Key::Stages] - 1) * (a.load.issue + b.load.issue);

  double busy = steps * step.cycles() + ends.cycles();
  double latency = kFetchLatency * 2 + steps * alone + ends.cycles();
  auto wave = [&](double count) {
    return std::max(count * busy, latency) +
           kUnhidden * std::min(count * busy, latency) / count;
  };
  double rest = std::fmod(blocks, resident);
  double cycles = std::floor(blocks / resident) * wave(resident) +
                  (rest > 0 ? wave(rest) : 0);

  // The second operand is read again for each wave, unless L2 keeps it.
  double rereads = work.b.bytes / work.batches > gpu.l2Megabytes * 0.5e6
                       ? std::min(tilesM, std::ceil(blocks / resident))
                       : 1;
  double partials =
      splits > 1 ? 4 * splits * work.batches * work.m * work.n : 0;
  double memory = dramSeconds(work.a.bytes + work.b.bytes * rereads +
                                  work.result.bytes + partials,
                              gpu);
  double compute = cycles / (gpu.gigahertz * 1e9);
  double seconds = kLaunchSeconds + std::max(compute, memory) +
                   kUnhidden * std::min(compute, memory);
  if (splits > 1)
    seconds += kLaunchSeconds + dramSeconds(partials, gpu);

  // Spills cost more than any tile gains. Unrolling and idle stages cost a
  // little.
  double spilled =
      std::max(0, registers - tile::registerBudget(config.warps()));
  double excess =
      0.01 * (config[Key::Unroll] - 1) + 0.002 * config[Key::Stages];
  return work.mapSeconds +
         seconds * (spilled > 0 ? 3 + spilled / 16 : 1) * (1 + excess);
}
