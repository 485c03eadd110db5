#include "convopt/Schedule/Legality.h"

#include "convopt/Algebra/Tma.h"
#include "convopt/Schedule/Heuristics.h"
#include "convopt/Schedule/Keys.h"

using namespace convopt;
using namespace convopt::tile;

constexpr int kMaxWarps = 32;
/// What a thread needs besides accumulators, at the very least.
constexpr int kLeastOtherRegisters = 32;

/// The most steps that a resident filter unrolls.
constexpr int kMostResidentSteps = 32;

using Verdict = std::optional<Violation>;

template <typename... Args>
static Violation broken(Rule rule, int64_t excess, const char *format,
                        Args... args) {
  return {rule, excess, [=] { return llvm::formatv(format, args...).str(); }};
}

/// The target has the atom for these operands, and every key can take effect.
static Verdict checkAtom(const KernelDescription &kernel, const Config &config,
                         const Architecture &architecture) {
  const AtomInfo &atom = infoOf(config.atom());
  if (!has(architecture, atom.feature))
    return broken(Rule::Target, 0,
                  "atom={0} needs {1}, not {2}; use atom=mma or atom=fma",
                  atom.name, atom.feature.chips, architecture.name);
  const OperandInfo &operands = infoOf(kernel.operands);
  if (atom.usesTensorCores && !operands.suitsTensorCores)
    return broken(Rule::Atom, 0,
                  "atom={0} would round f32 operands to TF32; use atom=fma, or "
                  "give the op precision = \"tf32\"",
                  atom.name);
  if (atom.usesTensorCores && !has(architecture, operands.feature))
    return broken(Rule::Atom, 0,
                  "{0} has no tensor cores for {1}; use atom=fma, or {2}",
                  architecture.name, operands.name, operands.feature.chips);
  if (atom.usesTensorCores && !kernel.slidingSums.empty())
    return broken(Rule::Atom, 0,
                  "atom={0} cannot keep a sum's columns apart; use atom=fma",
                  atom.name);
  if (std::optional<Key> key = findUnmetCondition(
          {Owner::Tiling, Owner::Contraction, Owner::TwoProducts}, config))
    return Violation{Rule::Atom, 0,
                     [=] { return explainCondition(*key, config); }};
  return std::nullopt;
}

/// Unless it has its default, `key` rules out the `others`, and needs a kernel
/// that sums one product.
static Verdict checkExclusive(const KernelDescription &kernel,
                              const Config &config, Key key,
                              ArrayRef<Key> others) {
  if (config[key] == Config()[key])
    return std::nullopt;
  for (Key other : others)
    if (int byDefault = Config()[other]; config[other] != byDefault)
      return broken(Rule::Target, 0, "{0}={1} needs {2}={3}", nameOf(key),
                    config[key], nameOf(other), byDefault);
  if (!kernel.isContraction())
    return broken(Rule::Target, 0,
                  "{0}={1} needs the sum of one matrix product, which "
                  "this kernel is not; use {0}={2}",
                  nameOf(key), config[key], Config()[key]);
  return std::nullopt;
}

/// The blocks that share a sum can be one cluster.
static Verdict checkClusterSum(const KernelDescription &kernel,
                               const Config &config,
                               const Architecture &architecture) {
  if (!config[Key::ClusterSum])
    return std::nullopt;
  if (!has(architecture, kWgmma))
    return broken(Rule::Target, 0,
                  "cluster_sum=1 needs {0}, not {1}; use cluster_sum=0",
                  kWgmma.chips, architecture.name);
  if (int splits = config[Key::SplitK]; splits < 2 || splits > kMaxClusterSize)
    return broken(Rule::Target, 0,
                  "cluster_sum=1 needs split_k from 2 to {0}, not {1}",
                  kMaxClusterSize, splits);
  return checkExclusive(kernel, config, Key::ClusterSum,
                        {Key::Persistent, Key::Cluster, Key::ResidualStages,
                         Key::StoreStages, Key::SplitTiles, Key::WarpsK});
}

/// The other ways to share a sum suit the rest of the keys.
static Verdict checkSharing(const KernelDescription &kernel,
                            const Config &config, const Architecture &) {
  if (int tail = config[Key::SplitTiles]; tail && config[Key::SplitK] == 1)
    return broken(Rule::Target, 0, "split_tiles={0} needs split_k above 1",
                  tail);
  if (Verdict violation =
          checkExclusive(kernel, config, Key::SplitTiles, Key::MergePhases))
    return violation;
  return checkExclusive(kernel, config, Key::WarpsK,
                        {Key::Planar, Key::MergeGroups});
}

/// Some tiles come before the tail, which starts with a cluster's first block.
static Verdict checkTail(const KernelDescription &kernel, const Config &config,
                         const Architecture &) {
  int tail = config[Key::SplitTiles];
  if (!tail)
    return std::nullopt;
  const View &result = kernel.outputs.front().view;
  Size tiles = result.extent(Batch) *
               result.extent(Rows).ceilDiv(config[Key::TileM]) *
               result.extent(Cols).ceilDiv(config[Key::TileN]);
  if (tiles.constant() <= tail)
    return broken(Rule::Tiles, 0,
                  "split_tiles={0} needs more tiles than that, and no ? size "
                  "among them; use split_tiles=0",
                  tail);
  if (tail % config[Key::Cluster] != 0)
    return broken(Rule::Tiles, 0, "split_tiles={0} must be even for cluster=2",
                  tail);
  return std::nullopt;
}

/// The warps along the sum have whole slices, and their sums can be stacked.
static Verdict checkSlices(const KernelDescription &kernel,
                           const Config &config, const Architecture &) {
  int count = config[Key::WarpsK], rows = config[Key::TileM],
      depth = count * sliceDepth(config.atom(), kernel.operands);
  if (count == 1)
    return std::nullopt;
  if (!llvm::isPowerOf2_32(rows) || config[Key::TileK] % depth != 0)
    return broken(Rule::Tiles, 0,
                  "warps_k={0} needs a power of two for tile_m, and a multiple "
                  "of {1} for tile_k",
                  count, depth);
  return std::nullopt;
}

/// Each thread holds both sums of each of a gated product's outputs.
static Verdict checkGate(const KernelDescription &kernel, const Config &config,
                         const Architecture &) {
  if (kernel.outputs.front().tile.cols.divisor == 1 ||
      (infoOf(config.atom()).usesTensorCores && config[Key::WarpsK] == 1 &&
       config[Key::SplitK] == 1 &&
       config[Key::TileN] % (2 * kGateColumns) == 0 &&
       config[Key::WarpsN] * kLeastBlockSide <= kGateColumns))
    return std::nullopt;
  return broken(Rule::Tiles, 0,
                "a gated product needs tensor cores, split_k=1, warps_k=1, at "
                "most warps_n={0}, "
                "and a multiple of {1} for tile_n",
                kGateColumns / kLeastBlockSide, 2 * kGateColumns);
}

/// A transposed operand is in shared memory, and the atom can read it there.
static Verdict checkTransposes(const KernelDescription &kernel,
                               const Config &config, const Architecture &) {
  if (llvm::none_of(kernel.products, std::mem_fn(&Product::transposes)))
    return std::nullopt;
  if (config[Key::Stages] == 0)
    return broken(Rule::Stages, 0,
                  "a gradient of attention needs stages=1 or more");
  if (config.atom() == Atom::Wgmma && !infoOf(kernel.operands).isTransposable)
    return broken(Rule::Atom, 0,
                  "atom=wgmma cannot transpose TF32; use atom=mma");
  if (config.atom() == Atom::Wgmma && config[Key::Prefetch])
    return broken(Rule::Prefetch, 0,
                  "with atom=wgmma, a gradient of attention needs prefetch=0");
  return std::nullopt;
}

/// A resident filter's loops are unrolled within a persistent block.
static Verdict checkResidentKeys(const KernelDescription &kernel,
                                 const Config &config, const Architecture &) {
  if (!config[Key::Resident])
    return std::nullopt;
  if (Verdict violation = checkExclusive(
          kernel, config, Key::Resident,
          {Key::SplitK, Key::Unroll, Key::WarpsK, Key::PingPong}))
    return violation;
  if (config[Key::Producer] && !config[Key::Persistent])
    return broken(Rule::Target, 0,
                  "with a producer, resident=1 needs persistent=1");
  if (config[Key::Prefetch])
    return broken(Rule::Target, 0, "resident=1 needs prefetch=0");
  return std::nullopt;
}

/// Whether all of `view`'s batches are repeats of its first `count`.
static bool repeatsAfter(const View &view, int64_t count) {
  Size batches = 1;
  return llvm::all_of(llvm::reverse(view.dims[Batch]), [&](const Axis &axis) {
    batches *= axis.extent;
    return batches.constant().value_or(kMaxExtent) <= count ||
           (axis.stride == 0 && llvm::none_of(axis.weights, std::identity()));
  });
}

/// All work items multiply by the same tiles, in few enough steps to unroll.
static Verdict checkResident(const KernelDescription &kernel,
                             const Config &config,
                             const Architecture &architecture) {
  if (!config[Key::Resident])
    return std::nullopt;
  if (kernel.products.empty() || !kernel.gathers(kernel.products.front()))
    return broken(Rule::Tiles, 0,
                  "resident=1 needs a matrix product over a halo, which this "
                  "kernel is not; use resident=0");
  auto [chunks, steps] = residentTiles(kernel, config);
  if (int stages = config[Key::Stages];
      stages == 0 || (stages > 1 && chunks > 1 && !config[Key::Producer]))
    return broken(Rule::Residency, 0,
                  "with resident=1, stages={0} counts halos: use 1, or more "
                  "with a producer or a halo of all the channels",
                  stages);

  const View &filter = kernel.streams[1].view;
  if (!repeatsAfter(filter, chunks))
    return broken(Rule::Residency, 0,
                  "resident=1 needs one group; use resident=0");
  if (int64_t bytes = chunks *
                      *(filter.extent(Rows) * filter.extent(Cols)).constant() *
                      kernel.streams[1].elementBytes();
      bytes > architecture.sharedPerBlock)
    return broken(
        Rule::Residency, 0,
        "resident=1 keeps the filter's {0} bytes on chip, but a block "
        "on {1} has {2}; use resident=0",
        bytes, architecture.name, architecture.sharedPerBlock);
  if (filter.extent(Rows).ceilDiv(config[Key::TileN]) != 1)
    return broken(Rule::Residency, INT64_MAX,
                  "resident=1 needs a tile_n of at least its {0} outputs",
                  filter.extent(Rows));
  if (chunks * steps > kMostResidentSteps)
    return broken(Rule::Residency, chunks * steps,
                  "resident=1 unrolls at most {0} steps, not {1}; raise tile_k",
                  kMostResidentSteps, chunks * steps);
  return std::nullopt;
}

int tile::leastStages(const Config &config) {
  return config.atom() == Atom::Wgmma && config[Key::Prefetch]
             ? 3 - config[Key::Producer]
             : 1;
}

/// The warps make whole warpgroups, and wgmma has the pipeline that it needs.
static Verdict checkWarpgroups(const KernelDescription &kernel,
                               const Config &config) {
  bool hasProducer = config[Key::Producer];
  if (config[Key::WarpsN] != 1 || config.warps() < kWarpgroupWarps ||
      (hasProducer && config.warps() > 3 * kWarpgroupWarps))
    return broken(Rule::Warps, 0,
                  "atom=wgmma takes warps_n=1 and whole warpgroups: warps_m=4 "
                  "or 8; 12 with a producer, or 16 without");
  // The residuals of one tile would hold up the operands of the next.
  if (config[Key::PingPong] &&
      (config.warps() != kWarpgroupWarps || config[Key::ResidualStages]))
    return broken(Rule::Warps, 0,
                  "ping_pong=1 gives each tile one warpgroup, which loads any "
                  "residual itself; use warps_m=4 and residual_stages=0");
  if (config[Key::TileN] % 16 != 0 || config[Key::TileN] > 256)
    return broken(
        Rule::WgmmaWidth, 0,
        "tile_n={0} must be a multiple of 16, up to 256, for atom=wgmma",
        config[Key::TileN]);
  if (config[Key::Turns] &&
      (kernel.products.size() < 2 || config.warps() == kWarpgroupWarps))
    return broken(
        Rule::Turns, 0,
        "turns={0} needs two products in each step, and at least warps_m=8",
        config[Key::Turns]);
  if (config[Key::Turns] == 2 && !kernel.hasSoftmax)
    return broken(Rule::Turns, 0,
                  "turns=2 needs attention's exponentials; use turns=1");
  for (const Product &product : kernel.products)
    if (config[Key::Prefetch] &&
        (kernel.gathers(product) || (product.isChained() && !hasProducer)))
      return broken(Rule::Prefetch, 0,
                    "prefetch=1 keeps a wgmma in flight, which here needs {0}",
                    kernel.gathers(product) ? "im2win=off" : "producer=1");
  if (int least = leastStages(config); config[Key::Stages] < least)
    return broken(Rule::Stages, 0,
                  "stages={0} must be at least {1} for this use of wgmma",
                  config[Key::Stages], least);
  if (config[Key::Cluster] > 1 && kernel.hasFootprint())
    return broken(Rule::Cluster, 0,
                  "cluster=2 pairs tiles of rows, which patches are not; use "
                  "cluster=1 or im2win=off");
  // The blocks of a cluster differ in their rows, and fetch the rest together.
  for (const Stream &stream : kernel.streams)
    if (config[Key::Cluster] > 1 && stream.isBuffered &&
        stream.tile.rows.key == Key::TileM &&
        !(kernel.isUniform() &&
          stream.view.extent(Rows)
              .ceilDiv(std::max(1, kernel.lengthOf(stream.tile.rows, config)))
              .isMultipleOf(config[Key::Cluster])))
      return broken(Rule::Cluster, 0,
                    "cluster=2 needs an even number of tiles of tile_m={0}, "
                    "all of which take the same steps",
                    config[Key::TileM]);
  return std::nullopt;
}

/// The warps make a block.
static Verdict checkWarps(const KernelDescription &kernel, const Config &config,
                          const Architecture &) {
  bool isThreeGroups = config[Key::Producer] &&
                       config.warps() == 3 * kWarpgroupWarps &&
                       config[Key::TileM] == 3 * kWarpgroupRows;
  if (!llvm::isPowerOf2_32(config.warps()) && !isThreeGroups)
    return broken(Rule::Warps, 0,
                  "warps_m={0} must be a power of two, or 12 with producer=1 "
                  "and tile_m=192",
                  config[Key::WarpsM]);
  if (config.atom() == Atom::Wgmma)
    if (Verdict violation = checkWarpgroups(kernel, config))
      return violation;
  if (config.warps() > kMaxWarps)
    return broken(
        Rule::Warps, config.warps(),
        "warps_m={0} by warps_n={1}{4} is {2} warps, but a block has at "
        "most {3}; use fewer",
        config[Key::WarpsM], config[Key::WarpsN], config.warps(), kMaxWarps,
        config[Key::WarpsK] > 1 ? " by warps_k" : "");
  for (const Product &product : kernel.products)
    if (product.isChained() && config[Key::WarpsN] > 1)
      return broken(Rule::Warps, config[Key::WarpsN],
                    "warps_n={0} would spread each row of the first product "
                    "over warps; use warps_n=1",
                    config[Key::WarpsN]);
  return std::nullopt;
}

/// Each warp's part of `tile` is a multiple of `least`. A side that the op
/// dictates is padded to suit.
static Verdict checkWarpTile(const TileShape &tile, Coord least,
                             const Config &config) {
  for (auto [rule, key, warps, each] :
       {std::tuple{Rule::TileRows, tile.rows.key, Key::WarpsM, least[Rows]},
        {Rule::TileColumns, tile.cols.key, Key::WarpsN, least[Cols]}})
    if (int all = each * config[warps]; key && config[*key] % all != 0)
      return broken(
          rule, all,
          "{0}={1} must be a multiple of {2}, which is {3} for each of {4}={5}",
          nameOf(*key), config[*key], all, each, nameOf(warps), config[warps]);
  return std::nullopt;
}

/// Each warp has whole products of a stack, and a whole number of atoms in
/// each.
static Verdict checkStack(const Product &product, const Config &config) {
  if (config[Key::WarpsM] > product.stacked)
    return broken(Rule::Warps, config[Key::WarpsM],
                  "warps_m={0} must be at most the {1} products that a block "
                  "takes at once",
                  config[Key::WarpsM], product.stacked);
  int most = kMaxTileExtent / product.stacked;
  for (Key key : {*product.tile.rows.key, *product.tile.cols.key})
    if (!llvm::isPowerOf2_32(config[key]) || config[key] > most)
      return broken(Rule::TileRows, 0,
                    "{0}={1} must be a power of two, up to {2}, where a block "
                    "takes {3} products at once",
                    nameOf(key), config[key], most, product.stacked);
  return checkWarpTile({Side(1), product.tile.cols},
                       infoOf(config.atom()).warpTile, config);
}

/// Which of its instructions lie on the diagonal is the same for every warp,
/// tile and step.
static Verdict checkDiagonal(const Diagonal &diagonal, const Config &config) {
  int cols = diagonal.groups * diagonal.width,
      terms = diagonal.groups * diagonal.depth;
  if (config.atom() == Atom::Mma && config[Key::WarpsN] == 1 &&
      config[Key::TileN] % cols == 0 && config[Key::TileK] % terms == 0)
    return std::nullopt;
  return broken(
      Rule::TileColumns, 0,
      "without finite_inputs, merge_groups={0} needs atom=mma, "
      "warps_n=1, a multiple of {1} for tile_n, and of {2} for tile_k",
      diagonal.groups, cols, terms);
}

/// Each warp has a whole number of atoms, and each thread its own part of a
/// sliding sum. What is split has partial results.
static Verdict checkTiles(const KernelDescription &kernel, const Config &config,
                          const Architecture &) {
  int depth = sliceDepth(config.atom(), kernel.operands);
  for (const Product &product : kernel.products) {
    if (Verdict violation =
            product.stacked > 1
                ? checkStack(product, config)
                : checkWarpTile(product.tile, infoOf(config.atom()).warpTile,
                                config))
      return violation;
    if (product.diagonal)
      if (Verdict violation = checkDiagonal(*product.diagonal, config))
        return violation;
    if (std::optional<Key> key = product.depth.key;
        key && config[*key] % depth != 0)
      return broken(Rule::TileDepth, depth,
                    "{0}={1} must be a multiple of the atom's depth, {2}",
                    nameOf(*key), config[*key], depth);
  }
  for (const Loop &loop : kernel.loops)
    if (loop.tapLength % config[Key::TileK] != 0)
      return broken(Rule::Tiles, 0,
                    "with merge_phases=1, tile_k={0} must divide a group's {1} "
                    "input channels",
                    config[Key::TileK], loop.tapLength);
  for (const Stream &stream : kernel.streams)
    if (int rows = stream.tile.rows.divisor;
        stream.repeats &&
        (config[Key::TileM] % rows != 0 || config[Key::Stages] == 0))
      return broken(
          Rule::Tiles, rows,
          kernel.hasSoftmax
              ? "stage_mask=1 needs at least stages=1, and a tile_m "
                "that is a multiple of {0}"
              : "a residual between two products needs stages={0} or more",
          rows);
  for (const SlidingSum &sum : kernel.slidingSums) {
    int parts = kernel.partsOfSum(config);
    if (parts == 1 || sum.lines == 1)
      if (Verdict violation = checkWarpTile(sum.tile, {1, 1}, config))
        return violation;
    Coord shape = kernel.shapeOf(sum.tile, config);
    if (!llvm::isPowerOf2_32(shape[Cols]) || shape[Cols] < 8 ||
        sum.lines % parts != 0)
      return broken(
          Rule::Tiles, config.warps(),
          "tile_m={0} by tile_n={1} must give each thread of {2} warps its own "
          "two channels, out of a power of two from 8 up{3}",
          shape[Rows], shape[Cols], config.warps(),
          sum.lines > 1 ? ", or an equal share of the patch's lines" : "");
  }
  if (config[Key::SplitK] > 1 && kernel.outputs.front().partialColumns.empty())
    return broken(Rule::Tiles, 0,
                  "split_k={0} needs a sum that blocks can share, which this "
                  "kernel lacks; use split_k=1",
                  config[Key::SplitK]);
  return std::nullopt;
}

static Verdict checkRegisters(const KernelDescription &kernel,
                              const Config &config, const Architecture &) {
  // ptxas fits each instruction into the registers that the block starts with,
  // whatever the producer then gives up.
  int widest = 2 * (launchRegisters(config.threads()) - kLeastOtherRegisters);
  for (const Product &product : kernel.products)
    if (int cols = kernel.lengthOf(product.tile.cols, config);
        config[Key::Producer] && cols > widest)
      return broken(Rule::Registers, (cols - widest) / 2,
                    "a wgmma of {0} columns does not fit the registers of "
                    "warps_m={1}, which have room for {2}; shrink the tile or "
                    "use fewer warps",
                    cols, config[Key::WarpsM], widest);

  int accumulators = accumulatorRegisters(kernel, config),
      room = registerBudget(config) - kLeastOtherRegisters;
  if (accumulators <= room)
    return std::nullopt;
  return broken(
      Rule::Registers, accumulators - room,
      "tile_m={0} by tile_n={1} over {2} warps needs {3} accumulators a "
      "thread, but there is room for {4}; shrink the tile or change the warps",
      config[Key::TileM], config[Key::TileN], config.warps(), accumulators,
      room);
}

static Verdict checkSharedMemory(const KernelDescription &kernel,
                                 const Config &config,
                                 const Architecture &architecture) {
  for (const Stream &stream : kernel.streams)
    if (int rows = stream.footprint ? kernel.shapeOf(stream, config)[Rows] : 0;
        rows > kMaxTileExtent)
      return broken(Rule::SharedMemory, rows,
                    "im2win=shared would keep {0} pixels on chip, but the "
                    "limit is {1}; shrink the patch, or use im2win=off",
                    rows, kMaxTileExtent);
  int64_t bytes = sharedBytes(kernel, config);
  if (bytes <= architecture.sharedPerBlock)
    return std::nullopt;
  if (config[Key::ClusterSum] &&
      sharedBytes(kernel, Config(config).set(Key::ClusterSum, 0)) <=
          architecture.sharedPerBlock) {
    Coord share = shareOfSum(kernel, config);
    return broken(
        Rule::SharedMemory, bytes,
        "the cluster's buffer, of split_k={0} shares of {1}x{2}, brings shared "
        "memory to {3} bytes, but a block on {4} has {5}; use cluster_sum=0, "
        "or a smaller tile with a side that is a power of two",
        config[Key::SplitK], share[Rows], share[Cols], bytes, architecture.name,
        architecture.sharedPerBlock);
  }
  Side depth =
      kernel.products.empty() ? Key::TileK : kernel.products.front().depth;
  return broken(
      Rule::SharedMemory, bytes,
      "stages={0} of a {1}x{2}x{3} tile need {4} bytes of shared memory, but "
      "a block on {5} has {6}; lower stages or shrink the tile",
      config[Key::Stages], config[Key::TileM], config[Key::TileN],
      kernel.lengthOf(depth, config), bytes, architecture.name,
      architecture.sharedPerBlock);
}

Verdict tile::checkResources(const KernelDescription &kernel,
                             const Config &config,
                             const Architecture &architecture) {
  for (auto check :
       {checkClusterSum, checkSharing, checkResidentKeys, checkAtom, checkWarps,
        checkGate, checkTransposes, checkTiles, checkSlices, checkTail,
        checkResident, checkRegisters, checkSharedMemory})
    if (Verdict violation = check(kernel, config, architecture))
      return violation;
  return std::nullopt;
}

Error tile::checkTma(const KernelDescription &kernel, const Stream &stream,
                     const Config &config) {
  SharedLayout tile{kernel.shapeOf(stream, config), stream.elementBytes(),
                    infoOf(kernel.operands).isTransposable || stream.repeats
                        ? stream.view.simplified().closestDim()
                        : Cols};
  if (stream.footprint) {
    if (stream.footprint->terms % config[Key::TileK] != 0)
      return makeError("the last step of {0} would need a line of zeros",
                       config[Key::TileK]);
    tile = stream.footprint->layout(tile.shape, tile.elementBytes, config);
  }
  if (stream.isPaged)
    return makeError("its lines lie in pages");
  if (stream.hasLoadedEnd && stream.cadence == Cadence::Once)
    return makeError("its rows end at a length");
  if (stream.repeats && stream.bits == 32)
    return makeError("its f32 would be rounded to TF32");
  if (stream.hasLoadedEnd && stream.stepping == tile.contiguous)
    return makeError("its tiles end at a length, and so would not start at a "
                     "multiple of 16 bytes");
  return Tma::plan(stream.view, stream.alignment, tile,
                   stream.isCommon() ? config[Key::Cluster] : 1)
      .takeError();
}

Error tile::checkTma(const KernelDescription &kernel, const Config &config) {
  for (auto [index, stream] : llvm::enumerate(kernel.streams))
    if (stream.isPipelined() || stream.footprint)
      if (Error error = checkTma(kernel, stream, config))
        return stream.repeats && kernel.hasSoftmax
                   ? makeError("of the staged mask, {0}; use stage_mask=0",
                               llvm::toString(std::move(error)))
                   : makeError("of operand {0}, {1}", index,
                               llvm::toString(std::move(error)));
  return Error::success();
}

static Error checkResiduals(const KernelDescription &kernel,
                            const Config &config) {
  Coord part = {config[Key::TileM], stagedColumns(kernel, config)};
  for (const Stream &stream : kernel.streams)
    if (stream.isResidual())
      if (Error error = Tma::plan(stream.view, stream.alignment,
                                  {part, stream.elementBytes(),
                                   stream.view.simplified().closestDim()})
                            .takeError())
        return makeError("of a residual, {0}",
                         llvm::toString(std::move(error)));
  return Error::success();
}

bool tile::storesByTma(const KernelDescription &kernel, const Config &config) {
  const Output &result = kernel.outputs.front();
  return config[Key::Producer] && !config[Key::ClusterSum] &&
         !result.hasLoadedEnd &&
         layoutForTmaStore(result.view, result.alignment,
                           {config[Key::TileM], stagedColumns(kernel, config)},
                           storedBytes(result, config));
}

Verdict tile::checkLegal(const KernelDescription &kernel, const Config &config,
                         const Architecture &architecture) {
  if (Verdict violation = checkResources(kernel, config, architecture))
    return violation;
  if (config[Key::Producer])
    if (Error error = checkTma(kernel, config))
      return broken(Rule::OperandTma, 0, "producer=1 needs TMA, but {0}",
                    llvm::toString(std::move(error)));
  if (config[Key::ResidualStages])
    if (Error error = checkResiduals(kernel, config))
      return broken(
          Rule::EpilogueTma, 0, "residual_stages={0} needs TMA, but {1}",
          config[Key::ResidualStages], llvm::toString(std::move(error)));
  if (config[Key::StoreStages] > 1 && !storesByTma(kernel, config))
    return broken(Rule::EpilogueTma, 0,
                  "store_stages={0} needs a 16-bit result that TMA can store; "
                  "use store_stages=1",
                  config[Key::StoreStages]);
  return std::nullopt;
}
