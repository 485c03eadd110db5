// A pinned key takes its one value, even if that is none of those below; only
// legality can refuse it.

#include "convopt/Schedule/Tilings.h"

#include "convopt/Algebra/SharedLayout.h"
#include "convopt/Schedule/CostModel.h"

#include <cmath>
#include <numeric>

using namespace convopt;

constexpr int kLeastResidentWaves = 3, kMostUnrolledSteps = 13;

namespace {
/// The configurations that share one arrangement of the operands. The first
/// kernel suggests the values, which must be legal for all.
class Tilings {
public:
  Tilings(const Workload &work, const Target &target, const Config &pins,
          const Config &arrangement, bool hasPinnedGrid, TilingSpace &space)
      : work(work), kernel(work.kernels.front()), target(target), pins(pins),
        config(arrangement), hasPinnedGrid(hasPinnedGrid), space(space) {}
  void add();

private:
  void each(Key key, ArrayRef<int> values, llvm::function_ref<void()> next);
  void optionally(Key key, ArrayRef<int> values,
                  llvm::function_ref<void()> next);
  bool isLegal(Workload::Rules rules = tile::checkLegal);
  bool isWgmma() const { return config.atom() == Atom::Wgmma; }
  std::optional<double> loopExtent(Key step) const;
  Values withFittedWidths(Values widths) const;
  Values depths() const;
  Values residualSlots() const;
  double mostSplits() const;
  Values splits() const;
  bool hasFullSteps() const;
  Values slicings() const;
  Values storeSlots() const;
  std::optional<std::pair<int, int>> bestTail() const;
  void addTiles(bool everyShape);
  void addRoles();
  void addResidency();
  void addSums();
  void addPipelines();

  const Workload &work;
  const SizedKernel &kernel;
  const Target &target;
  Config pins, config;
  /// Or a pinned split.
  bool hasPinnedGrid;
  TilingSpace &space;
};
} // namespace

/// A key that the op lacks is left out, and one that would take no effect has
/// only its default.
void Tilings::each(Key key, ArrayRef<int> values,
                   llvm::function_ref<void()> next) {
  if (!llvm::is_contained(work.owners, ownerOf(key)))
    return next();
  int byDefault = Config()[key];
  forEachValue(pins, config, key,
               takesEffect(key, config) ? values : ArrayRef(byDefault), next);
}

/// For a key that a configuration leaves out unless it is pinned, or has one of
/// `values`. A pinned tile or split was chosen without those.
void Tilings::optionally(Key key, ArrayRef<int> values,
                         llvm::function_ref<void()> next) {
  if (pins.has(key))
    return each(key, {}, next);
  next();
  if (hasPinnedGrid || values.empty() ||
      !llvm::is_contained(work.owners, ownerOf(key)))
    return;
  Config before = config;
  forEachValue(pins, config, key, values, next);
  config = before;
}

bool Tilings::isLegal(Workload::Rules rules) {
  std::optional<tile::Violation> violation =
      work.check(config, *target.architecture, rules);
  std::optional<tile::Violation> &nearest = space.nearest;
  if (!violation)
    return true;
  if (!nearest || std::pair(violation->rule, -violation->excess) >
                      std::pair(nearest->rule, -nearest->excess))
    nearest = std::move(violation);
  return false;
}

/// Of `sizes`, in rising order, those that do not only add padding to `extent`.
static Values upTo(double extent, Values sizes) {
  const int *enough = llvm::find_if(sizes, [&](int size) {
    return size >= extent && llvm::isPowerOf2_32(size);
  });
  sizes.truncate(std::min<size_t>(sizes.size(), enough - sizes.begin() + 1));
  return sizes;
}

/// That of the loop that advances by `step`, if there is one.
std::optional<double> Tilings::loopExtent(Key step) const {
  for (auto [loop, extent] : llvm::zip_equal(kernel.loops, kernel.extents))
    if (loop.step.key == step)
      return extent;
  return std::nullopt;
}

/// wgmma's width may be any multiple of 16. This adds the narrowest that need
/// no more waves than the widest does, or one more, and so leave the fewest
/// multiprocessors idle. Where the tiles are few, it does so for small splits
/// too. mma.sync gets the width that just holds a narrow result.
Values Tilings::withFittedWidths(Values widths) const {
  if (loopExtent(Key::TileN) || config.atom() == Atom::Fma)
    return widths;
  if (!isWgmma()) {
    if (int whole = llvm::alignTo(kernel.writes.front().cols, 8);
        whole < std::min(widths.back(), 96) && widths.size() > 1 &&
        !llvm::is_contained(widths, whole))
      widths.push_back(whole);
    return widths;
  }
  Config widest = Config(config).set(Key::TileN, widths.back());
  double cols = kernel.writes.front().cols, tiles = kernel.tileCount(widest),
         inColumn = tiles / std::ceil(cols / widths.back()),
         multiprocessors = target.gpu->multiprocessors,
         waves = std::ceil(tiles / multiprocessors);
  SmallVector<double> counts = {waves * multiprocessors,
                                (waves + 1) * multiprocessors};
  for (int split = 2; split <= 4 && split * tiles <= multiprocessors; ++split)
    counts.push_back(multiprocessors / split);
  for (double allowed : counts) {
    double columns = std::floor(allowed / inColumn);
    int width = 16 * std::ceil(cols / std::max(columns, 1.0) / 16);
    if (width > 0 && !llvm::is_contained(widths, width))
      widths.push_back(width);
  }
  return widths;
}

Values Tilings::depths() const {
  int slice = sliceDepth(config.atom(), kernel.operands);
  std::optional<double> terms = loopExtent(Key::TileK);
  if (!terms)
    return {slice};
  Values usual = upTo(std::max<double>(*terms, slice),
                      config.atom() == Atom::Fma ? Values{4, 8, 16, 32}
                                                 : Values{8, 16, 32, 64, 128});
  // In planes, the taps of a row share their reads, and so a step.
  if (const tile::Stream &first = kernel.streams.front();
      first.footprint && first.footprint->isPlanar) {
    int row = first.footprint->taps *
              (first.footprint->hasTapBlocks
                   ? tile::kTapBlockSide
                   : kernel.lengthOf(first.tile.cols, config));
    if (row > 0 && row % slice == 0 && row <= kMostTerms)
      usual = {row};
    // In the filter's order, steps of whole windows are all alike.
    if (int64_t windows = std::lcm<int64_t>(
            *terms / kernel.lengthOf(first.tile.cols, config), slice);
        row == 0 && windows < std::min<double>(*terms, 16 * slice) &&
        !llvm::is_contained(usual, windows))
      usual.push_back(windows);
  }
  // An inner loop may be one step, with all of its operand resident.
  if (int64_t whole = llvm::alignTo(*terms, slice);
      kernel.loops.size() > 1 && whole <= 16 * slice &&
      !llvm::is_contained(usual, whole))
    usual.push_back(whole);
  return usual;
}

/// None, two parts of the tile, or all of them.
Values Tilings::residualSlots() const {
  int parts = config[Key::TileN] / tile::stagedColumns(kernel, config);
  return parts > 2 ? Values{0, 2, std::min(parts, 8)} : Values{0, parts};
}

/// The most blocks that it may pay to share a sum among.
double Tilings::mostSplits() const {
  // A block is worth a whole inner loop, or else four steps.
  double parts =
      kernel.tripCount(0, config) / (kernel.loops.size() > 1 ? 1 : 4);
  // Where a few long sums may have most of the work, more parts even it out.
  int warps = kernel.loops.front().isRagged ? 64 : 8;
  return std::min(parts,
                  warps * target.gpu->multiprocessors /
                      (kernel.tileCount(config) * std::min(config.warps(), 4)));
}

/// Powers of two, and the splits that just fill the multiprocessors once or
/// twice.
Values Tilings::splits() const {
  if (config[Key::SplitTiles]) {
    std::optional<std::pair<int, int>> tail = bestTail();
    return {tail ? tail->second : 2};
  }
  bool inCluster = config[Key::ClusterSum];
  Values splits = {inCluster ? 2 : 1};
  // A split sum leaves the epilogue to a kernel of its own.
  if (kernel.outputs.front().partialColumns.empty() ||
      config[Key::ResidualStages])
    return splits;
  double blocks = kernel.tileCount(config),
         most = std::min<double>(
             inCluster ? std::min(kMaxClusterSize, target.gpu->multiprocessors)
                       : kMaxSplit,
             mostSplits());
  for (int split = 2 * splits.front(); split <= most; split *= 2)
    splits.push_back(split);
  for (int resident : {1, 2}) {
    int split = resident * target.gpu->multiprocessors / blocks;
    while (inCluster && split * blocks > resident * tile::usedMultiprocessors(
                                                        *target.gpu, split))
      --split;
    if (split > 2 && split <= most && !llvm::is_contained(splits, split))
      splits.push_back(split);
  }
  return splits;
}

/// Whether a step takes a line of each row, or half of one with mma.sync, or
/// all that there is. No further key makes up for shorter steps.
bool Tilings::hasFullSteps() const {
  int terms = config[Key::TileK];
  return terms * tile::bytesOf(kernel.operands) >=
             kLineBytes / (isWgmma() ? 1 : 2) ||
         2 * terms > loopExtent(Key::TileK).value_or(0);
}

/// Warps along the sum pay where the tiles are too few to give a multiprocessor
/// a second block, and too small to keep four warps busy.
Values Tilings::slicings() const {
  Values counts;
  if (config.atom() != Atom::Mma || !kernel.isContraction() ||
      config[Key::TileM] * config[Key::TileN] > 64 * 64 ||
      kernel.tileCount(config) > target.gpu->multiprocessors)
    return counts;
  for (int warps : {4, 8})
    if (int count = warps / config[Key::WarpsM] / config[Key::WarpsN];
        count > 1 && count <= 4)
      counts.push_back(count);
  return counts;
}

/// Two slots, or four narrow ones.
Values Tilings::storeSlots() const {
  int width = tile::stagedColumns(kernel, config),
      parts = config[Key::TileN] / width;
  if (!config[Key::Producer] || !hasFullSteps() ||
      parts < (config[Key::Persistent] ? 2 : 5))
    return {};
  return {std::clamp(64 / width, 2, 4)};
}

/// The tiles of a last, partly empty wave, and the split that evens it out
/// best, if that is likely to pay.
std::optional<std::pair<int, int>> Tilings::bestTail() const {
  // What a further block of a tile costs, and the second launch, in terms.
  constexpr double kPartTerms = 192, kLaunchTerms = 256;
  int64_t tiles = kernel.tileCount(config),
          places = target.gpu->multiprocessors, tail = tiles % places;
  if (tiles < places || tail == 0 || !kernel.isContraction() || !hasFullSteps())
    return std::nullopt;
  double parts = kernel.tripCount(0, config),
         terms = llvm::product_of(kernel.extents) /
                 (kernel.hasFootprint() ? kernel.extents.front() / parts : 1);
  auto length = [&](int split) {
    return llvm::divideCeil(tail * split, places) *
           (terms * std::ceil(parts / split) / parts + kPartTerms);
  };
  int best = 1;
  for (int rounds : {1, 2, 3})
    if (int split =
            std::min<int64_t>({rounds * places / tail, int64_t(parts), 16});
        split > 1 && length(split) < length(best))
      best = split;
  double whole = llvm::divideCeil(tiles, places) * length(1);
  if (length(1) - length(best) - kLaunchTerms < 0.03 * whole)
    return std::nullopt;
  return std::pair<int, int>{tail, best};
}

/// With `everyShape`, also adds the shapes that only unusual pins call for.
void Tilings::addTiles(bool everyShape) {
  const Traffic &result = kernel.writes.front();
  Values rows = {16, 32, 64, 128, 256},
         cols = {8, 16, 32, 64, 96, 128, 160, 192, 256}, warps = {1, 2, 4, 8};
  if (everyShape) {
    rows = cols = {4, 8, 16, 32, 64, 128, 256, 512};
    warps.push_back(16);
  } else {
    // Where tile_n is summed over, it must hold any atom's depth.
    std::optional<double> summed = loopExtent(Key::TileN);
    // Its tile is then carried beside the result's, and registers are short.
    if (summed && !isWgmma())
      cols.insert(llvm::find(cols, 64), 48);
    rows = upTo(std::max<double>(result.rows, isWgmma() ? 64 : 0), rows);
    cols = upTo(std::max<double>(summed.value_or(result.cols),
                                 summed || isWgmma() ? 16 : 0),
                cols);
  }
  if (isWgmma() && (result.rows > 2 * kWarpgroupRows || pins.has(Key::TileM) ||
                    pins.has(Key::WarpsM))) {
    rows.push_back(3 * kWarpgroupRows);
    warps.push_back(3 * kWarpgroupWarps);
  }
  Values steps = depths(), hoists = {0};
  // A diagonal has one width, and a period.
  for (const tile::Product &product : kernel.products) {
    if (const std::optional<tile::Diagonal> &diagonal = product.diagonal) {
      cols = {diagonal->groups * diagonal->width};
      if (int period = diagonal->groups * diagonal->depth;
          !llvm::is_contained(steps, period))
        steps.push_back(period);
    }
  }
  // Warps side by side save reads of a product's operands, and nothing else.
  bool splitsColumns =
      !isWgmma() && !kernel.products.empty() && kernel.pointwise.empty() &&
      llvm::none_of(kernel.products, std::mem_fn(&tile::Product::isChained));
  // Only products repay large tiles, by reusing their operands.
  int most = 64 * (1 + kernel.products.size());
  // So do the taps of a filter gradient, by reusing its pixels.
  if (!kernel.slidingSums.empty() && kernel.slidingSums.front().lines > 1)
    most *= 2;
  auto isUsual = [&] {
    int accumulators = tile::accumulatorRegisters(kernel, config);
    if (config[Key::PingPong])
      return config.warps() == kWarpgroupWarps && accumulators >= 64;
    return config.warps() <= (isWgmma() ? 12 : 8) && accumulators <= most &&
           (accumulators >= 16 || config.warps() <= 4);
  };
  if (infoOf(config.atom()).operands == MemorySpace::Registers)
    hoists.push_back(1);
  auto addDepths = [&] {
    if (everyShape || isUsual())
      each(Key::TileK, steps, [&] {
        if (!config[Key::PingPong] || pins.has(Key::PingPong) || hasFullSteps())
          each(Key::Hoist, hoists, [&] { addRoles(); });
      });
  };
  auto addWarps = [&] {
    bool alternates = isWgmma() && !kernel.hasFootprint() &&
                      kernel.tileCount(config) > target.gpu->multiprocessors;
    optionally(Key::WarpsK, slicings(), [&] {
      optionally(Key::PingPong, alternates ? Values{1} : Values{}, addDepths);
    });
  };
  each(Key::TileM, rows, [&] {
    each(Key::TileN, withFittedWidths(cols), [&] {
      each(Key::WarpsM, warps, [&] {
        each(Key::WarpsN, splitsColumns ? warps : Values{1}, addWarps);
      });
    });
  });
}

/// Warp specialization's keys are left out where there can be no producer,
/// unless they are pinned.
void Tilings::addRoles() {
  Config before = config;
  if (!takesEffect(Key::Producer, config)) {
    for (Key key : {Key::Producer, Key::Persistent, Key::Cluster, Key::Turns,
                    Key::ResidualStages})
      if (pins.has(key))
        config.set(key, pins[key]);
    addResidency();
    config = before;
    return;
  }
  auto addResiduals = [&] {
    if (pins.has(Key::ResidualStages) ||
        llvm::any_of(kernel.streams, std::mem_fn(&tile::Stream::isResidual)))
      return each(Key::ResidualStages, residualSlots(),
                  [&] { addResidency(); });
    addResidency();
  };
  size_t count = space.candidates.size();
  each(Key::Producer, {1, 0}, [&] {
    // Where TMA serves, cp.async has nothing over it, but for the room that a
    // second halo takes.
    if (space.candidates.size() > count && !kernel.hasFootprint())
      return;
    each(Key::Persistent, {0, 1}, [&] {
      size_t alone = space.candidates.size();
      each(Key::Cluster, {1, 2}, [&] {
        // What rules out a lone block is the reason to give.
        if (config[Key::Cluster] == 1 || pins.has(Key::Cluster) ||
            space.candidates.size() > alone)
          each(Key::Turns, {0, 1, 2}, addResiduals);
      });
    });
  });
  config = before;
}

void Tilings::addResidency() {
  // It pays only where a block takes several tiles.
  bool pays = kernel.hasFootprint() && !pins[Key::ClusterSum] &&
              config[Key::Persistent] == config[Key::Producer] &&
              kernel.tileCount(config) >=
                  kLeastResidentWaves * target.gpu->multiprocessors;
  optionally(Key::Resident, pays ? Values{1} : Values{}, [&] { addSums(); });
}

void Tilings::addSums() {
  size_t count = space.candidates.size();
  // What rules out the plain kernel is the reason to give.
  auto isFurther = [&](Key key) { return config.has(key) && !pins.has(key); };
  auto add = [&] {
    if (space.candidates.size() > count ||
        llvm::none_of(
            std::array{Key::StoreStages, Key::ClusterSum, Key::SplitTiles},
            isFurther))
      addPipelines();
  };
  bool maySplit = !config[Key::Resident],
       clusters =
           maySplit && has(*target.architecture, kWgmma) && mostSplits() >= 2;
  std::optional<std::pair<int, int>> tail =
      maySplit ? bestTail() : std::nullopt;
  optionally(Key::StoreStages, storeSlots(), [&] {
    optionally(Key::ClusterSum, clusters ? Values{1} : Values{}, [&] {
      optionally(Key::SplitTiles, tail ? Values{tail->first} : Values{}, add);
    });
  });
}

void Tilings::addPipelines() {
  // First the least that the pins allow.
  int leastSplit = config[Key::ClusterSum] || config[Key::SplitTiles] ? 2 : 1;
  bool limitsSplit = leastSplit > 1 || config[Key::Resident] ||
                     kernel.outputs.front().partialColumns.empty();
  config.set(Key::VectorBytes, pins[Key::VectorBytes])
      .set(Key::SplitK, limitsSplit && pins.has(Key::SplitK) ? pins[Key::SplitK]
                                                             : leastSplit)
      .set(Key::Prefetch, pins.has(Key::Prefetch) && pins[Key::Prefetch]);
  config.set(Key::Stages, pins.has(Key::Stages) ? pins[Key::Stages]
                                                : tile::leastStages(config));
  config.set(Key::Unroll, pins[Key::Unroll]);
  if (!isLegal())
    return;

  double steps = kernel.isPipelined()
                     ? kernel.tripCount(kernel.loops.size() - 1, config)
                     : 0;
  // Whether a split is legal does not depend on the pipeline, except that a
  // cluster's takes shared memory.
  Values shares, stages = {1};
  each(Key::SplitK, splits(), [&] {
    if (isLegal(config[Key::StoreStages] > 1 && config.storedParts() > 1
                    ? tile::checkLegal
                    : tile::checkResources))
      shares.push_back(config[Key::SplitK]);
  });
  if (shares.empty())
    return;
  // A persistent block's ring also holds the next tile's first steps.
  int most = isWgmma() ? 6 : (target.architecture->hasAsyncCopy() ? 5 : 2);
  for (int more = 2; more <= most && more <= steps + 2 * isWgmma(); ++more)
    stages.push_back(more);

  // In a lone product, mma.sync's fragments are so small that prefetching
  // always pays, and a step is short enough to unroll.
  bool isLone = kernel.products.size() == 1,
       alwaysPrefetches = isLone && config.atom() == Atom::Mma,
       unrolls = isLone && !isWgmma() && steps >= 8;
  Values prefetches = alwaysPrefetches ? Values{1} : Values{0, 1};
  // But its barrier would part a step's last slice from the reads of its row.
  if (config[Key::Planar])
    prefetches = {0};
  // Where a few steps through planes end early, unrolled they know the place.
  Values unrollings = unrolls ? Values{1, 2} : Values{1};
  if (config[Key::Planar] && steps <= 4 &&
      steps * config[Key::TileK] > loopExtent(Key::TileK).value_or(INFINITY))
    unrollings = {int(steps)};
  // A lone warpgroup has only its own products to gather during.
  if (config[Key::Producer] && kernel.hasFootprint() &&
      config.warps() == kWarpgroupWarps && steps > 1 &&
      steps <= kMostUnrolledSteps)
    unrollings = {1, int(steps)};
  if (config[Key::Resident]) {
    stages = config[Key::Producer] ? Values{2, 3} : Values{1, 2};
    prefetches = {0}, unrollings = {1};
  }
  size_t first = space.candidates.size();
  each(Key::Stages, stages, [&] {
    bool pipelined = config[Key::Stages] > 1;
    each(Key::Prefetch, pipelined ? prefetches : Values{0}, [&] {
      each(Key::Unroll, pipelined ? unrollings : Values{1}, [&] {
        config.set(Key::SplitK, shares.front());
        if (isLegal(tile::checkResources))
          each(Key::SplitK, shares, [&] {
            if (!config[Key::ClusterSum] || isLegal(tile::checkResources))
              space.candidates.push_back({config});
          });
      });
    });
  });
  predictPipelines(
      work, llvm::MutableArrayRef(space.candidates).drop_front(first), target);
}

void Tilings::add() {
  // Tensor cores where they serve, and FMA where they or the pins do not.
  size_t first = space.candidates.size();
  for (Atom atom : llvm::reverse(allAtoms())) {
    if (pins.has(Key::Atom) ? atom != pins.atom()
                            : !has(*target.architecture, infoOf(atom).feature))
      continue;
    size_t before =
        infoOf(atom).usesTensorCores ? space.candidates.size() : first;
    config.set(Key::Atom, atom);
    for (bool everyShape : {false, true})
      if (space.candidates.size() == before)
        addTiles(everyShape);
  }
}

void TilingSpace::addTilings(const Workload &work, const Target &target,
                             const Config &pins, const Config &arrangement) {
  Config fixed = pins;
  for (Key key : allKeys())
    if (arrangement.has(key))
      fixed.set(key, arrangement[key]);
  bool hasPinnedGrid =
      llvm::any_of(std::array{Key::TileM, Key::TileN, Key::SplitK},
                   [&](Key key) { return pins.has(key); });
  // A transposed convolution may be cropped to outputs that no tap reaches.
  if (work.kernels.empty())
    candidates.push_back({fixed, 0});
  else
    Tilings(work, target, fixed, arrangement, hasPinnedGrid, *this).add();
}
