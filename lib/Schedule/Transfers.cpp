// The cost of moving tiles between global memory and a multiprocessor.
//
// Memory is charged by what is touched, not by what is wanted: the link to L2
// takes one request for each line, and L2 moves whole sectors. What one warp's
// instruction touches follows from where its lanes lie in the tile, and from
// the view.

#include "Parts.h"

#include "convopt/Algebra/SharedLayout.h"
#include "convopt/Schedule/Heuristics.h"

using namespace convopt;
using tile::kSectorBytes, tile::Stream;

/// The link carries stores at half the rate of loads.
constexpr double kStoredBytesPerCycle = 32;

/// L1 looks up so many in a cycle.
constexpr double kLinesPerCycle = 4;

/// What L1 takes beyond its banks and tags, for a warp's cp.async of less than
/// 16 bytes.
constexpr double kNarrowCopyCycles = 4;

/// TMA's time on the link, as a share of cp.async's. In a cluster, a link also
/// idles while the other block is late.
constexpr double kTmaLinkShare = 0.75, kClusterLinkShare = 1.125;
/// For each line that TMA fills with zeros: where the last tile ends beyond the
/// tensor, and where the tensor is smaller than one tile.
constexpr double kZeroLineCycles = 1, kSmallTensorLineCycles = 6;

namespace {
struct Touched {
  double lines, sectors, bytes = 0;

  Touched operator*(double times) const {
    return {lines * times, sectors * times, bytes * times};
  }
};

/// The instructions that move a tile between threads and global memory, counted
/// once for each warp, and what each touches.
struct Requests {
  double count, bytes;
  Touched each;

  Touched total() const { return each * count; }
  double cyclesOfL1() const {
    return count * std::max({1.0, bytes / kSharedBytesPerCycle,
                             each.lines / kLinesPerCycle});
  }
};
} // namespace

static Touched touchedBy(Coord box, const Traffic &traffic, int bytes) {
  return {traffic.piecesUnder(box, kLineBytes / bytes),
          traffic.piecesUnder(box, kSectorBytes / bytes),
          traffic.piecesUnder(box, 1) * bytes};
}

static Requests requestsFor(double elements, const Layout &layout, int vector,
                            const Traffic &traffic, int bytes) {
  Coord box = {1, 1};
  box[traffic.contiguous] = vector;
  for (Coord lane : layout.lanes)
    for (Dim dim : {Rows, Cols})
      box[dim] = std::max(box[dim], 2 * lane[dim]);
  return {elements / vector / kWarpSize, double(kWarpSize * vector * bytes),
          touchedBy(box, traffic, bytes)};
}

static Load fromL2(const ConfiguredBlock &block, Touched touched) {
  return {.link = touched.lines * kCyclesForALine,
          .l2 = touched.sectors * kSectorBytes / block.gpu.l2BytesPerCycle};
}

/// Loads that go through L1 fetch each sector of their tile only once.
static Load throughL1(const ConfiguredBlock &block, const Requests &requests,
                      Touched tile) {
  Load load = fromL2(
      block, {std::min(requests.total().lines, tile.sectors), tile.sectors});
  load.shared = requests.cyclesOfL1();
  return load;
}

static int widestVector(const ConfiguredBlock &block, const Traffic &traffic,
                        int bytes) {
  return std::clamp(block.config[Key::VectorBytes] / bytes, 1, traffic.vector);
}

//===----------------------------------------------------------------------===//
// Into shared memory
//===----------------------------------------------------------------------===//

/// The share of a stream's TMA loads that L2 itself has to serve. A cluster
/// multicasts the common streams. Lone blocks that load the same tile at once
/// are served faster than L2's bandwidth allows, as if their requests merged on
/// the way. So multicast gains nothing where a whole wave shares few tiles.
static double shareOfL2(const ConfiguredBlock &block, const Stream &stream) {
  const Config &config = block.config;
  if (config.clusterSize() > 1)
    return stream.isCommon() ? 1.0 / config[Key::Cluster] : 1;
  double columns =
      std::ceil(block.kernel.writes.front().cols / config[Key::TileN]);
  if (columns > tile::kTileGroup)
    return 1;
  return stream.isCommon() ? 0.5 : (columns > 1 ? 0.7 : 1);
}

static Fetch fetchByTma(const ConfiguredBlock &block, const Stream &stream,
                        const Traffic &traffic, Coord shape) {
  if (stream.footprint) {
    Coord box = {int(stream.footprint->lines), shape[Cols]};
    if (!stream.footprint->isPlanar)
      box[Cols] =
          stream.footprint->layout(shape, traffic.elementBytes, block.config)
              .pitch;
    Load load = fromL2(block, touchedBy(box, traffic, traffic.elementBytes));
    load.l2 *= shareOfL2(block, stream);
    return {{load}, /*asynchronous=*/true};
  }
  // Each panel is a box of its own, so a narrow one wastes most of a request.
  Coord panel = shape;
  panel[traffic.contiguous] =
      SharedLayout{shape, traffic.elementBytes, traffic.contiguous}
          .panelWidth();
  int panels = shape[traffic.contiguous] / panel[traffic.contiguous];
  Load load =
      fromL2(block, touchedBy(panel, traffic, traffic.elementBytes) * panels);
  // The blocks of a cluster each receive all of a multicast.
  load.link *=
      block.config[Key::Cluster] > 1 ? kClusterLinkShare : kTmaLinkShare;
  load.l2 *= shareOfL2(block, stream);

  Fetch fetch = {{load}, /*asynchronous=*/true};
  if (Dim dim = across(stream.stepping); dim != traffic.contiguous) {
    double extent = dim == Rows ? traffic.rows : traffic.cols;
    fetch.tilesAcross = std::ceil(extent / shape[dim]);
    double lines = (fetch.tilesAcross * shape[dim] - extent) *
                   shape[stream.stepping] * traffic.elementBytes / kLineBytes;
    fetch.zeroCycles = lines * (fetch.tilesAcross > 1 ? kZeroLineCycles
                                                      : kSmallTensorLineCycles);
  }
  return fetch;
}

static Fetch fetchByThreads(const ConfiguredBlock &block, const Stream &stream,
                            const Traffic &traffic, Coord shape) {
  Dim dim = traffic.contiguous, stepping = stream.stepping;
  int bytes = traffic.elementBytes, elements = shape[Rows] * shape[Cols],
      width = std::min(powerOfTwoIn(shape[dim]), kLineBytes / bytes),
      vector = std::min(widestVector(block, traffic, bytes), width);
  // cp.async can neither round nor transpose. wgmma needs both done for it in
  // some types, where mma.sync does them as it reads its fragments.
  bool isDirect = block.isWgmma && !stream.footprint,
       transposes = isDirect && !block.operands.isTransposable && dim == Rows;
  bool asynchronous = block.architecture.hasAsyncCopy() &&
                      vector * bytes >= 4 && !transposes &&
                      !(isDirect && block.operands.isRounded);

  Layout layout =
      Layout::coalesced(shape, dim, vector, /*warps=*/1, kLineBytes / bytes);
  Requests requests = requestsFor(elements, layout, vector, traffic, bytes);
  Load load;
  if (asynchronous && vector * bytes == 16) {
    // These pass L1 by. The lines that pad a footprint are not fetched.
    double share =
        stream.footprint ? double(stream.footprint->lines) / shape[Rows] : 1;
    // Each quarter of a warp asks L2 for itself, so overlapping windows in
    // different quarters are fetched twice.
    layout.lanes.truncate(3);
    requests.each =
        requestsFor(elements, layout, vector, traffic, bytes).each * 4;
    load = fromL2(block, requests.total() * share);
    load.shared = requests.cyclesOfL1();
  } else {
    load = throughL1(block, requests, touchedBy(shape, traffic, bytes));
    load.shared += asynchronous * kNarrowCopyCycles * requests.count;
  }
  // Transposed, a vector is written an element at a time, and the elements of
  // one line all fall into a few banks.
  int writes = asynchronous ? 0 : (transposes ? vector : 1);
  load.shared += requests.count * writes *
                 (transposes ? 4 : std::ceil(vector * bytes / 4.0));

  // A thread's vectors lie on some fixed lines and some stepping ones. Each
  // fixed line keeps an offset and a word of taps; a stepping one that may span
  // taps is decoded anew, and then each vector is guarded anew.
  int busy = std::min(block.threads, powerOfTwoIn(shape[dim]) / vector *
                                         powerOfTwoIn(shape[across(dim)]));
  int vectors = elements / vector / busy;
  int abreast = std::max(std::min(busy, width / vector),
                         busy / powerOfTwoIn(shape[across(dim)])),
      along = std::min(vectors, shape[dim] / vector / abreast);
  int fixedLines = dim == stepping ? vectors / along : along,
      steppingLines = vectors / fixedLines;
  bool guarded = !traffic.view.guards.empty(),
       uniform = traffic.view.splitsAt(stepping, shape[stepping]);
  double decoding = traffic.view.dims[stepping].size() > 1
                        ? (uniform ? 10 : 14 * steppingLines)
                        : 1;
  // Through registers, each also takes a 64-bit address, a zero and a write,
  // and integer instructions run at half rate.
  int each = 3 + 10 * writes +
             guarded * (uniform ? 1 : 1 + 4 * int(traffic.view.guards.size()));
  load.issue = (vectors * each + decoding) * block.warps / kSchedulers;
  int registers =
      fixedLines *
          (guarded ? 3
                   : (traffic.view.dims[across(stepping)].size() > 1 ? 2 : 1)) +
      (asynchronous ? 0 : vectors * std::max(1, vector * bytes / 4)) +
      vectors / 2 + (uniform ? 0 : 2 * steppingLines + guarded * vectors);
  registers += traffic.isWide * (fixedLines + steppingLines + 4) +
               traffic.isDynamic * (2 + 2 * guarded * steppingLines);
  // Each line of a footprint is decoded, not stepped to: for each patch, unless
  // a block takes many.
  if (block.config[Key::Resident] && stream.footprint)
    load.issue = (5.0 * vectors + 20) * block.warps / kSchedulers;
  else if (stream.footprint)
    load.issue += 4.0 * registers * block.warps / kSchedulers;
  // A lone chunk's addresses are dropped as soon as they are used.
  if (stream.footprint && stream.footprint->hasTapBlocks && !asynchronous)
    registers = std::min(registers, vectors + 32);
  return {{load, registers}, asynchronous};
}

/// Each request takes one element from each of 32 neighbouring lines.
static Fetch fetchTransposed(const ConfiguredBlock &block, const Stream &stream,
                             const Traffic &traffic, Coord shape) {
  int bytes = traffic.elementBytes;
  double used = std::min<double>(shape[Cols], traffic.cols),
         elements = shape[Rows] * used;
  Requests requests = requestsFor(
      elements, Layout::coalesced({shape[Rows], 1}, Rows, 1, /*warps=*/1),
      /*vector=*/1, traffic, bytes);
  // A halo's rows start just before a sector, and so touch more than is usual.
  Load load =
      throughL1(block, requests, touchedBy(shape, traffic, bytes) * 1.25);
  // Each lane writes its own line. Unless the lines are padded for a product,
  // the wider they are, the more lanes meet in a bank.
  int conflicts =
      stream.footprint->terms ? 1 : std::clamp(shape[Cols] * bytes / 16, 1, 8);
  load.shared += conflicts * elements * bytes / kSharedBytesPerCycle;
  load.issue =
      (3 * requests.count + 30.0 * shape[Rows] / kWarpSize) / kSchedulers;
  // Each element has a whole register until it is packed. Distances between
  // channels that are no constants each take registers.
  double strides = traffic.isDynamic || traffic.isWide ? 2 * used : 0;
  int ownLines = std::max(1, shape[Rows] / block.threads);
  return {{load, int(ownLines * (3 + used) + strides)}};
}

/// The threads share one tile out, and each loads its part of all that are
/// stacked, combines those, and writes the results an element at a time.
static Fetch fetchWithPrologue(const ConfiguredBlock &block,
                               const Stream &stream, const Traffic &traffic,
                               Coord shape) {
  int bytes = traffic.elementBytes, elements = shape[Rows] * shape[Cols],
      own = llvm::divideCeil(elements, block.threads),
      vector = std::min(widestVector(block, traffic, bytes), powerOfTwoIn(own));
  Requests requests = requestsFor(
      elements,
      Layout::coalesced(shape, traffic.contiguous, vector, /*warps=*/1), vector,
      traffic, bytes);
  requests.count *= stream.stacked;
  // Along the rows, the tiles of a stack fill one another's gaps, and a request
  // takes every other word of L1's banks. Along the columns, its short runs
  // tend to lie in the same banks.
  bool interleaves = traffic.contiguous == Rows;
  double dense = elements * bytes;
  Touched tile = interleaves ? Touched{dense / kLineBytes, dense / kSectorBytes}
                             : touchedBy(shape, traffic, bytes);
  // The tiles also overlap, and L1 serves about half of them.
  Load load = throughL1(block, requests, tile * (stream.stacked / 2.0));
  load.shared = requests.count * (interleaves ? 2 : requests.each.lines) +
                stream.stacked * dense / kSharedBytesPerCycle;
  int values = stream.stacked * own,
      eachLoad = 1 + 2 * !traffic.view.guards.empty() + 2 * traffic.isDynamic;
  load.issue = values * (stream.prologue + 1 + double(eachLoad) / vector) *
               block.warps / kSchedulers;
  return {{load, values + 4 * own / vector}};
}

static Fetch fetchCost(const ConfiguredBlock &block, const Stream &stream,
                       const Traffic &traffic) {
  Coord shape = block.kernel.shapeOf(stream, block.config);
  bool usesTma =
      block.hasProducer &&
      (stream.isPipelined() ||
       !llvm::errorToBool(tile::checkTma(block.kernel, stream, block.config)));
  auto *way = usesTma           ? fetchByTma
              : stream.prologue ? fetchWithPrologue
              : stream.footprint && stream.footprint->isTransposed
                  ? fetchTransposed
                  : fetchByThreads;
  Fetch fetch = way(block, stream, traffic, shape);
  if (stream.stacked > 1 && !stream.prologue) {
    fetch.load = fetch.load * stream.stacked;
    // Batches lie too far apart for immediates, so each copy keeps an address.
    fetch.registers += stream.stacked * shape[Rows] * shape[Cols] /
                       traffic.vector / block.threads;
  }
  Touched tile = touchedBy(shape, traffic, traffic.elementBytes);
  fetch.lineShare = tile.sectors * kSectorBytes / (tile.lines * kLineBytes);
  return fetch;
}

//===----------------------------------------------------------------------===//
// To and from the accumulators
//===----------------------------------------------------------------------===//

/// As --convopt-select-atoms lays out a tile of sums.
static Layout layoutOfSums(const ConfiguredBlock &block, Coord shape) {
  Coord warps = {block.config[Key::WarpsM], block.config[Key::WarpsN]};
  if (block.kernel.products.empty())
    return tile::slidingLayout(shape, block.operandBytes, block.config);
  if (const Traffic &result = block.kernel.writes.front();
      block.kernel.products.front().stacked * block.config[Key::WarpsK] > 1)
    return Layout::coalesced(shape, result.contiguous, result.vector,
                             block.warps, kLineBytes / result.elementBytes);
  if (block.isFma)
    return fmaLayouts(shape, warps, block.kernel.writes.front().contiguous).c;
  return mmaLayouts(block.kernel.operands, warps,
                    tile::runOfProduct(block.config))
      .c;
}

static Load loadCost(const ConfiguredBlock &block, const Stream &stream,
                     const Traffic &traffic) {
  Coord shape = block.kernel.shapeOf(stream.tile, block.config);
  int bytes = traffic.elementBytes;
  Layout layout = layoutOfSums(block, shape);
  Requests requests =
      requestsFor(shape[Rows] * shape[Cols], layout,
                  std::min(widestVector(block, traffic, bytes),
                           layout.runLength(shape, traffic.contiguous)),
                  traffic, bytes);
  Load load = throughL1(block, requests, touchedBy(shape, traffic, bytes));
  load.issue = 3 * requests.count / kSchedulers;
  return load * stream.stacked;
}

/// Each cut between two tiles that falls within a sector has both touch it. The
/// phases of one tile, and the tiles of a stack, fill one another's gaps at
/// once, and so do not count.
static double splitShareOf(const ConfiguredBlock &block,
                           const tile::Output &output, const Traffic &traffic,
                           int bytes) {
  if (block.kernel.phases() > 1 || output.stacked > 1)
    return 0;
  Touched tile = touchedBy(block.kernel.shapeOf(output.tile, block.config),
                           traffic, bytes);
  return std::clamp(tile.sectors * kSectorBytes / tile.bytes - 1, 0.0, 1.0);
}

static Store storeCost(const ConfiguredBlock &block, const tile::Output &output,
                       const Traffic &traffic, int bytes) {
  const Config &config = block.config;
  Coord shape = block.kernel.shapeOf(output.tile, config);
  int elements = shape[Rows] * shape[Cols] * output.stacked;
  if (block.hasProducer)
    shape[Cols] = tile::stagedColumns(block.kernel, config);
  tile::StoredTile stored = {shape, bytes, traffic.contiguous,
                             widestVector(block, traffic, bytes)};
  Layout held = layoutOfSums(block, shape),
         coalesced = Layout::coalesced(shape, traffic.contiguous, stored.vector,
                                       block.warps, kLineBytes / bytes);
  bool stages = stored.paysToStage(held, coalesced, config, block.architecture);
  const Layout &layout = stages ? coalesced : held;
  Requests requests =
      requestsFor(elements, layout, stored.vectorIn(layout), traffic, bytes);

  // L1 gathers no stores, so a sector that two instructions fill goes twice.
  Touched total = requests.total();
  Load load = fromL2(block, total);
  load.link =
      std::max(load.link, total.sectors * kSectorBytes / kStoredBytesPerCycle);
  load.shared = requests.cyclesOfL1();
  load.issue = ((1.0 + output.instructions) * elements / kWarpSize +
                6 * requests.count + 120 * block.warps) /
               kSchedulers;
  double sectorShare = total.bytes / (total.sectors * kSectorBytes),
         splitShare = splitShareOf(block, output, traffic, bytes);
  if (!stages)
    return {.load = load, .sectorShare = sectorShare, .splitShare = splitShare};
  double writes =
      double(elements) / kWarpSize /
      std::min(held.runLength(shape, traffic.contiguous), 16 / bytes);
  load.shared += std::max(writes, elements * bytes / kSharedBytesPerCycle) +
                 requests.cyclesOfL1();
  load.issue += (writes + requests.count) / kSchedulers;
  return {load, /*isStaged=*/true,
          /*isAsynchronous=*/bytes == 2 &&
              tile::storesByTma(block.kernel, config),
          sectorShare, splitShare};
}

Transfers::Transfers(const ConfiguredBlock &block) {
  const SizedKernel &kernel = block.kernel;
  const View &result = kernel.writes.front().view;
  Coord tile = kernel.shapeOf(kernel.outputs.front().tile, block.config);
  rowGroup =
      tile::rowGroupOf(result.extent(Rows).ceilDiv(tile[Rows]),
                       result.extent(Cols).ceilDiv(tile[Cols]), block.config);
  for (auto [stream, traffic] : llvm::zip_equal(kernel.streams, kernel.reads))
    reads.push_back(stream.isBuffered
                        ? fetchCost(block, stream, traffic)
                        : Fetch{{loadCost(block, stream, traffic)}});
  for (auto [output, traffic] :
       llvm::zip_equal(kernel.outputs, kernel.writes)) {
    writes.push_back(storeCost(block, output, traffic, output.elementBytes()));
    partialWrites.push_back(storeCost(block, output, traffic, sizeof(float)));
  }
}
