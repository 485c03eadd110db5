// The cost of a step's arithmetic, and of reading its operands from shared
// memory.

#include "Parts.h"

#include "convopt/Schedule/Heuristics.h"

using namespace convopt;
using tile::Product;

/// On one multiprocessor. The special function units do 16 exponentials in a
/// cycle, but a warp's come in one burst, which leaves them idle in between.
constexpr double kExponentialsPerCycle = 10;
/// Under their power limit, tensor cores keep up this share of their peak.
/// wgmma lowers the clock for all the units, which CostModel.cpp charges.
constexpr double kSustained = 0.9;

/// The multiply-adds of one multiprocessor in a cycle.
static double perCycle(double teraflops, const Gpu &gpu) {
  return teraflops * 500 / gpu.gigahertz / gpu.multiprocessors;
}

/// Whether FMA must first convert each operand to f32.
static bool widens(const ConfiguredBlock &block) {
  return block.operands.element != ElementType::F32;
}

namespace {
/// One product of one step.
class Multiplication {
public:
  Multiplication(const ConfiguredBlock &block, const Product &product)
      : block(block), kernel(block.kernel), config(block.config),
        product(product), shape(kernel.shapeOf(product.tile, config)),
        depth(kernel.lengthOf(product.depth, config)),
        warpRows(shape[Rows] / config[Key::WarpsM]),
        warpCols(shape[Cols] / config[Key::WarpsN]), bytes(block.operandBytes),
        products(double(shape[Rows]) * shape[Cols] * depth * product.stacked),
        holdsFirst(product.isChained()
                       ? tile::chainsInRegisters(kernel, config)
                       : readsPlanes() ||
                             (config[Key::Hoist] &&
                              kernel.streams[*product.a].isHoistable())) {}

  Cost cost() const;

private:
  Cost onFma() const;
  Cost onMma() const;
  Cost onWgmma() const;
  Cost fromPlanes() const;
  bool readsPlanes() const {
    return kernel.gathers(product) && !block.isFma &&
           kernel.streams[*product.a].footprint->isPlanar;
  }
  /// At wgmma's rate.
  double tensorCycles() const {
    return products * bytes / 2 / (block.isWgmma ? 1 : kSustained) /
           perCycle(block.gpu.tensorTeraflops, block.gpu);
  }

  const ConfiguredBlock &block;
  const SizedKernel &kernel;
  const Config &config;
  const Product &product;
  Coord shape;
  int depth, warpRows, warpCols, bytes;
  double products;
  /// Whether the first operand is in registers already, and so is not read.
  bool holdsFirst;
};
} // namespace

Cost Multiplication::onFma() const {
  // Each thread's share of one term.
  int operands = (holdsFirst ? 0 : warpRows / 4) + warpCols / 8;
  if (product.stacked > 1)
    operands = product.stacked / config[Key::WarpsM] *
               (std::min(shape[Rows], warpCols) / 4 +
                std::max(shape[Rows], warpCols) / 8);
  double values = block.warps * depth * operands,
         reads = values / std::clamp(config[Key::VectorBytes] / bytes, 1, 4);
  Load load = {
      .math = products / perCycle(block.gpu.fmaTeraflops, block.gpu),
      .issue = (products / kWarpSize + reads + (widens(block) ? values : 0)) /
               kSchedulers,
      .shared = std::max(reads, values * bytes / 8)};
  // Read in vectors along the sum, the operands are four terms deep.
  bool isDeep = product.isChained() || kernel.gathers(product) ||
                (kernel.reads[*product.a].contiguous == Cols &&
                 !kernel.streams[*product.a].prologue) ||
                kernel.reads[product.b].contiguous == Cols;
  int registers = operands * (isDeep ? 4 : 1) + 8;
  if (product.stacked > 1) {
    // The first operand's prologue takes the FMA cores too, and each product's
    // reads keep addresses of their own.
    load.math += kernel.streams[*product.a].prologue * product.stacked *
                 std::max(shape[Rows] * depth, block.threads) /
                 perCycle(block.gpu.fmaTeraflops, block.gpu);
    return {load, registers * (1 + block.prefetches) +
                      6 * product.stacked / config[Key::WarpsM]};
  }
  return {load, block.prefetches ? registers * 3 / 2 : registers};
}

Cost Multiplication::onMma() const {
  // A narrow block takes as long as a whole instruction.
  const std::optional<tile::Diagonal> &diagonal = product.diagonal;
  double share =
      diagonal ? (diagonal->depth % 16 ? 2.0 : 1.0) / diagonal->groups : 1;
  int lines = (holdsFirst ? 0 : warpRows) + int(warpCols * share);
  double fragmentBytes =
      double(block.warps) * lines * depth * bytes / config[Key::WarpsK];
  Load load = {.math = share * tensorCycles() / block.architecture.mmaShare,
               .issue = (share * products * bytes / 4096 + fragmentBytes / 512 +
                         (block.operands.isRounded ? fragmentBytes / 64 : 0)) /
                        kSchedulers,
               .shared = fragmentBytes / kSharedBytesPerCycle};
  // A chained product's fragments take the place of the f32 tile that it has
  // used up, unless they are read a slice ahead.
  if (product.isChained() && holdsFirst)
    return {load, block.prefetches ? lines / 4 : 0};
  // Even with no `prefetch`, ptxas reads a part of the next slice early.
  // Rounding makes a copy of some.
  double slices =
      (block.prefetches ? 2 : 1.25) + (block.operands.isRounded ? 0.5 : 0);
  return {load, int(slices * lines / 4)};
}

Cost Multiplication::onWgmma() const {
  // Each warpgroup reads all of the second operand for each 64 rows.
  double lines = shape[Rows] / double(kWarpgroupRows) *
                 ((holdsFirst ? 0 : kWarpgroupRows) + shape[Cols]);
  Load load = {.math = tensorCycles(),
               .issue = shape[Rows] / 16.0 * depth * bytes / 8 / kSchedulers,
               .shared = lines * depth * bytes / kSharedBytesPerCycle};
  // These reads are a part of the product, and so do not hold it up as the
  // gathers that take their place do.
  if (kernel.gathers(product))
    load.shared -= 0.25 * shape[Rows] / kWarpgroupRows * shape[Cols] * depth *
                   bytes / kSharedBytesPerCycle;
  // It takes descriptors, and a first operand from registers only whole.
  int descriptors = 4, whole = warpRows * depth * bytes / 4 / kWarpSize;
  // Where steps are unrolled, the next one's is gathered meanwhile.
  if (!product.isChained())
    return {load, descriptors + kernel.gathers(product) * whole *
                                    (1 + tile::overlapsGathers(config))};
  // A chained one mostly takes the place of the f32 tile that it is rounded
  // from, unless the next step's is under way by then.
  return {load, descriptors + (block.prefetches ? whole : whole / 3)};
}

/// The first operand's way from planes into fragments.
Cost Multiplication::fromPlanes() const {
  const tile::Stream &stream = kernel.streams[*product.a];
  const tile::Footprint &footprint = *stream.footprint;
  Coord tile = kernel.shapeOf(stream, config);
  int run = tile::runOfProduct(config);
  // Four lanes read four planes, two apart. Those lie an even number of chunks
  // from one another, as do the rows of a tap block, and so meet the next
  // lanes' if the runs do too.
  if (footprint.hasTapBlocks)
    tile[Cols] = tile::kTapBlockSide;
  int pitch = footprint.hasTapBlocks
                  ? 1
                  : footprint.layout(tile, bytes, config).pitch,
      runBytes = run * footprint.stride * bytes,
      conflicts = std::clamp(powerOfTwoIn(pitch) * bytes / kChunkBytes, 1, 4) *
                  (runBytes % (2 * kChunkBytes) == 0 ? 2 : 1),
      wavefronts = std::clamp(runBytes / 4, 1, 4);
  double elements = warpRows * depth / double(kWarpSize);
  // In the filter's order, each element is read alone. Each of a thread's terms
  // is decoded, unless the step is known or takes whole windows.
  bool knowsStep =
      config[Key::Resident] || config[Key::Unroll] * depth >= footprint.terms;
  if (int window = footprint.terms / tile[Cols]; footprint.taps == 0) {
    bool looksUp = knowsStep || depth % window == 0;
    // Threads that read different rows mostly meet in a bank.
    double ways =
        kernel.reads[*product.a].view.dims[Rows].size() > 1 ? 1.75 : 1.25;
    return {{.issue = (2 * elements + !looksUp * 4 * depth) * block.warps /
                      kSchedulers,
             .shared = elements * wavefronts * ways * block.warps},
            looksUp ? window + int(elements) / 4 : depth / 4};
  }

  // A step takes whole rows of taps, or a part of one. The vectors are as wide
  // as the threads and the steps leave them aligned.
  bool hasRows = knowsStep || depth % (footprint.taps * tile[Cols]) == 0;
  int taps = std::clamp(depth / tile[Cols], 1, footprint.taps),
      vector = powerOfTwoIn(run * footprint.stride | kChunkBytes / bytes |
                            (hasRows ? 0 : taps * footprint.dilation)),
      span = (run - 1) * footprint.stride + (taps - 1) * footprint.dilation + 1;
  // The lines of windows that hold a thread's elements. Those that
  // may lie past the last term are read one by one.
  double lines = elements / run / taps,
         lone = hasRows ? 0
                        : elements * llvm::mod(-footprint.terms, depth) / depth,
         reads = std::min(
             elements, lone + lines * (1 + std::ceil((span - 1.0) / vector)));
  // Pairing two channels takes an instruction at half rate. mma.sync keeps the
  // pairs for the taps that follow, and wgmma takes all at once.
  double pairs = footprint.hasWholePairs ? lines * span / 2
                 : block.isWgmma && !footprint.hasTapBlocks
                     ? elements / 2
                     : std::min(elements / 2, lines * span),
         live = std::min(lines, warpRows / 8.0 / run * tile[Cols] / 4) *
                std::min(span, (run - 1) * footprint.stride + 1 +
                                   kChunkBytes / bytes);
  return {{.issue = (reads + 2 * pairs) * block.warps / kSchedulers,
           .shared = reads * wavefronts * conflicts * block.warps},
          int(block.isWgmma ? live / 4 : live)};
}

Cost Multiplication::cost() const {
  Cost cost = block.isFma ? onFma() : (block.isWgmma ? onWgmma() : onMma());
  if (readsPlanes()) {
    Cost first = fromPlanes();
    cost.load += first.load;
    cost.registers += first.registers + 4;
  } else if (kernel.gathers(product)) {
    // Each of a thread's rows keeps an address, and each tap is decoded.
    int chunk = kernel.lengthOf(kernel.streams[*product.a].tile.cols, config);
    cost.registers += warpRows / (block.isFma ? 4 : 16) + 4;
    // ldmatrix reads eight rows at once. If those lie on several lines of the
    // patch, or an even stride apart, they meet in banks. Where a slice lies
    // within a tap, a selection for each register halves the latter.
    if (!block.isFma) {
      double fragmentBytes = block.warps * warpRows * depth * bytes;
      int ways = powerOfTwoIn(kernel.streams[*product.a].footprint->stride | 8);
      if (ways > 1 && chunk * bytes % (2 * kChunkBytes) == 0) {
        ways /= 2;
        cost.load.issue += 2 * fragmentBytes / (4 * kWarpSize) / kSchedulers;
      }
      ways = std::max(ways, config[Key::PatchW] < 8 ? 2 : 1);
      cost.load.shared += (ways - 1) * fragmentBytes / kSharedBytesPerCycle;
    }
    cost.load.issue +=
        (chunk % depth ? 12 * depth / 16 : 12) * block.warps / kSchedulers;
  }
  // The reductions between two products are live while the next one's first
  // fragments arrive.
  if (kernel.products.size() > 1 && !block.isWgmma)
    cost.registers += 6;
  return cost;
}

Cost convopt::productCost(const ConfiguredBlock &block,
                          const Product &product) {
  return Multiplication(block, product).cost();
}

Cost convopt::slidingSumCost(const ConfiguredBlock &block,
                             const tile::SlidingSum &sum) {
  // Each thread slides along runs of pixels, in two channels or in planes.
  Coord shape = block.kernel.shapeOf(sum.tile, block.config);
  Layout layout = tile::slidingLayout(shape, block.operandBytes, block.config);
  bool isPlanar = block.config[Key::Planar];
  int parts = block.kernel.partsOfSum(block.config);
  double own = block.elementsOf(sum.tile) * parts / block.threads,
         taps = sum.taps,
         channels = isPlanar
                        ? shape[Cols] >>
                              llvm::popcount<unsigned>(layout.threadBits(Cols))
                        : 2,
         run = isPlanar ? layout.runLength(shape, Rows)
                        : std::min<double>(own / 2, sum.positions),
         stride = isPlanar ? sum.stride : sum.stride * sum.positions / run;
  double span = std::min(run * taps, (run - 1) * stride + taps),
         values = own / run * span + channels * taps, sums = own * taps,
         vector = isPlanar ? run : 2,
         vectors = isPlanar ? own / run * (1 + std::ceil((span - 1) / run))
                            : values / 2,
         weights = isPlanar ? channels * taps : 0;
  // Operands are widened on the FMA cores too.
  Load load = {.math = (sums + values * widens(block)) * block.threads /
                       perCycle(block.gpu.fmaTeraflops, block.gpu),
               .issue =
                   (sums + values * widens(block) + vectors + weights + 8) *
                   block.warps / kSchedulers,
               .shared = (vectors * vector * block.operandBytes / 4 + weights) *
                         block.warps};
  // Most of what a step reads is live at once, as floats.
  // A thread with many sums has a window of as many pixels.
  return {load * (1.0 / parts), int(0.75 * (parts > 1 ? own : values) + 6)};
}

Load convopt::pointwiseCost(const ConfiguredBlock &block,
                            const tile::Pointwise &work) {
  double elements = block.elementsOf(work.tile);
  return {.mufu = elements * work.exponentials / kExponentialsPerCycle,
          .issue = elements * work.instructions / kWarpSize / kSchedulers,
          .shared = elements * work.gatheredBytes / kSharedBytesPerCycle};
}

Load convopt::prologueCost(const ConfiguredBlock &block,
                           const tile::Stream &halo) {
  // To find out whether a vector is padding, and to read and write it.
  constexpr double kInstructionsForAVector = 24;
  const tile::Footprint &footprint = *halo.footprint;
  double elements = footprint.lines *
                    block.kernel.lengthOf(halo.tile.cols, block.config),
         bytes = elements * halo.elementBytes();
  return {.mufu = elements * footprint.functions / kExponentialsPerCycle,
          .issue = (elements * footprint.instructions +
                    bytes / kChunkBytes * kInstructionsForAVector) /
                   kWarpSize / kSchedulers,
          .shared = 2 * bytes / kSharedBytesPerCycle};
}
