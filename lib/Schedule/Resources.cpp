#include "convopt/Schedule/Resources.h"

#include "convopt/Algebra/SharedLayout.h"

using namespace convopt;
using namespace convopt::tile;

constexpr int kRegistersPerSM = 65536, kMaxRegisters = 255;

static int64_t bufferBytes(Coord shape, int bits, int slots = 1) {
  return llvm::alignTo(int64_t(slots) * shape[Rows] * shape[Cols] * bits / 8,
                       kBufferAlignment);
}

static int64_t streamBytes(const KernelDescription &kernel,
                           const Stream &stream, const Config &config) {
  if (stream.isResidual() && config[Key::ResidualStages])
    return config[Key::ResidualStages] *
           bufferBytes({config[Key::TileM], stagedColumns(kernel, config)},
                       stream.bits);
  if (!stream.isBuffered)
    return 0;
  Coord shape = kernel.shapeOf(stream, config);
  if (stream.footprint) {
    SharedLayout buffer =
        stream.footprint->layout(shape, stream.elementBytes(), config);
    shape[buffer.contiguous] = buffer.pitch;
    return bufferBytes(shape, stream.bits, haloSlots(config));
  }
  if (config[Key::Resident]) {
    auto [chunks, steps] = residentTiles(kernel, config);
    return bufferBytes(shape, stream.bits) * chunks * steps;
  }
  // With no stages, a product reads its operands straight from global memory.
  int stages = config[Key::Stages];
  if (stream.prologue)
    stages = std::max(stages, 1);
  return bufferBytes(shape, stream.stacked * stream.bits,
                     stream.isPipelined() ? stages : std::min(stages, 1));
}

int tile::haloSlots(const Config &config) {
  return config[Key::Resident] ? config[Key::Stages]
                               : 1 + config[Key::Producer];
}

std::pair<int64_t, int64_t> tile::residentTiles(const KernelDescription &kernel,
                                                const Config &config) {
  auto count = [&](const Loop &loop) {
    return *loop.extent.ceilDiv(kernel.lengthOf(loop.step, config)).constant();
  };
  return {count(kernel.loops.front()), count(kernel.loops.back())};
}

int64_t tile::sharedBytes(const KernelDescription &kernel,
                          const Config &config) {
  // What is hoisted has left its buffer before the others fill, unless a
  // producer fills them ahead.
  bool hoists = config[Key::Hoist] && !config[Key::Producer];
  int64_t early = 0, bytes = 0;
  for (const Stream &stream : kernel.streams)
    (hoists && stream.isHoistable() ? early : bytes) +=
        streamBytes(kernel, stream, config);
  for (const Product &product : kernel.products)
    if (product.isChained() && !chainsInRegisters(kernel, config))
      bytes += bufferBytes(
          kernel.shapeOf(TileShape{product.tile.rows, product.depth}, config),
          infoOf(kernel.operands).bits);
  // The rings' barriers come last.
  if (config[Key::Producer])
    bytes += kBufferAlignment;
  // Parts of a 16-bit result are staged, unless a cluster has laid it out.
  if (config[Key::Producer] && !config[Key::ClusterSum])
    bytes += config.tilesAtOnce() *
             bufferBytes({config[Key::TileM], stagedColumns(kernel, config)},
                         /*bits=*/16, config[Key::StoreStages]);
  // What each step stores is staged while the rings are in use.
  for (const Output &output : kernel.outputs)
    if (output.isEachStep && !config[Key::Producer])
      bytes += bufferBytes(kernel.shapeOf(output.tile, config), output.bits);
  // Beside a resident filter, a staged result can take only a lone halo's
  // place.
  if (config[Key::Resident] && !config[Key::Producer]) {
    const Output &result = kernel.outputs.front();
    int64_t staged =
                bufferBytes(kernel.shapeOf(result.tile, config), result.bits),
            vacated = streamBytes(kernel, kernel.streams.front(), config);
    bytes +=
        haloSlots(config) > 1 ? staged : std::max<int64_t>(staged - vacated, 0);
  }
  // Stacked sums meet where the rings were.
  for (const Product &product : kernel.products)
    if (int stacked = product.stacked * config[Key::WarpsK]; stacked > 1)
      bytes = std::max(bytes, bufferBytes(kernel.shapeOf(product.tile, config),
                                          /*bits=*/32, stacked));
  // So do the parts of a sliding sum.
  if (int parts = kernel.partsOfSum(config); parts > 1)
    bytes = std::max(bytes,
                     bufferBytes(kernel.shapeOf(kernel.carried.front(), config),
                                 /*bits=*/32, parts));
  bytes = std::max(early, bytes);
  // The parts of a cluster's sum may land while the rings are still in use.
  if (config[Key::ClusterSum])
    bytes += bufferBytes(shareOfSum(kernel, config),
                         /*bits=*/32, config.clusterSize());
  return bytes;
}

int64_t tile::stagingBytes(const KernelDescription &kernel,
                           const Output &output, const Config &config,
                           const Architecture &architecture) {
  Coord shape = kernel.shapeOf(output.tile, config);
  int each = storedBytes(output, config),
      bytes = shape[Rows] * shape[Cols] * each;
  return config[Key::Producer] || bytes > stagingBudget(each, architecture)
             ? 0
             : bytes;
}

int tile::stagingBudget(int elementBytes, const Architecture &architecture) {
  // f32 results fill whole sectors even unstaged, so staging them is not worth
  // a multiprocessor's second block. The driver keeps 1 KiB of each block's
  // share.
  return elementBytes < 4 ? architecture.sharedPerBlock
                          : architecture.sharedPerSM / 2 - 1024;
}

int tile::stagedColumns(const KernelDescription &kernel, const Config &config) {
  // All parts take the same buffer in turn, and so have one width.
  int columns = 64;
  for (const Output &output : kernel.outputs)
    if (&output == &kernel.outputs.front() || output.isEachStep || output.isSum)
      columns = std::min(
          columns, powerOfTwoIn(kernel.lengthOf(output.tile.cols, config)));
  return columns;
}

int tile::storedBytes(const Output &output, const Config &config) {
  return config.storedParts() > 1 ? 4 : output.elementBytes();
}

Coord tile::shareOfSum(const KernelDescription &kernel, const Config &config) {
  const Output &result = kernel.outputs.front();
  Coord shape = kernel.shapeOf(result.tile, config);
  // Whole lines make the best stores.
  Dim lines = result.view.closestDim();
  for (Dim dim : {across(lines), lines}) {
    if (!llvm::isPowerOf2_32(shape[dim]) || shape[dim] <= kLeastTileSide)
      continue;
    shape[dim] = std::max<int>(
        kLeastTileSide,
        shape[dim] / llvm::bit_floor(unsigned(config.clusterSize())));
    break;
  }
  return shape;
}

int tile::usedMultiprocessors(const Gpu &gpu, int clusterSize) {
  // A cluster lies within one GPC, and those differ in size. Pairs fill them.
  // Clusters of 3 to 8 blocks reach so many of an H100's 132 multiprocessors.
  constexpr std::array kReached = {117, 120, 110, 102, 105, 120};
  if (clusterSize <= 2)
    return gpu.multiprocessors;
  int reached = kReached[std::min(clusterSize, kMaxClusterSize) - 3];
  return clusterSize *
         std::max(1, gpu.multiprocessors * reached / 132 / clusterSize);
}

bool tile::chainsInRegisters(const KernelDescription &kernel,
                             const Config &config) {
  return infoOf(config.atom()).usesTensorCores &&
         infoOf(kernel.operands).bits == 16;
}

int tile::accumulatorRegisters(const KernelDescription &kernel,
                               const Config &config) {
  int elements = 0;
  for (const TileShape &tile : kernel.carried) {
    Coord shape = kernel.shapeOf(tile, config);
    elements += shape[Rows] * shape[Cols];
  }
  int parts = config[Key::WarpsK] * kernel.partsOfSum(config);
  return elements * parts / (config.warps() * kWarpSize);
}

int tile::launchRegisters(int threads) {
  return llvm::alignDown(kRegistersPerSM / threads, 8);
}

int tile::producerRegisters(const Config &config) {
  return config.threads() > 3 * kWarpgroupWarps * kWarpSize ? 32 : 40;
}

int tile::registerBudget(const Config &config) {
  int each = launchRegisters(config.threads());
  if (config[Key::Producer]) {
    int spared = each - producerRegisters(config) +
                 config[Key::Prologue] * (each - kPrologueRegisters);
    each +=
        llvm::alignDown(spared * kWarpgroupWarps / config.computingWarps(), 8);
  }
  return std::min(kMaxRegisters, each);
}
