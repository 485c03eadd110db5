// Checks a few blocks of a problem that is too large to emulate whole.
//
// Which inputs a block reads, and which blocks of earlier kernels it depends
// on, is known only to the compiler that is being checked. But first blocks
// need the starts of things and last blocks their ends. So only the ends of the
// tensors are filled, and only the ends of the earlier kernels' grids run. If
// the values come out wrong, the ends grow, until nothing is left out; only
// then is the kernel to blame. They stop growing short of the host's memory.
//
// Kernels that share a result may depend on each other in the same way: one
// reads the other's partial sums, or writes over its zeros.
//
// A persistent kernel gets its whole grid, so that each block does one piece of
// its work, as in any other kernel. A block runs with the rest of its cluster.

#include "convopt/Execution/Check.h"

#include "llvm/ADT/ScopeExit.h"

using namespace convopt;

constexpr int64_t kFirstElementReach = 1 << 23, kFirstBlockReach = 64;
constexpr int64_t kGrowth = 4, kMaxScale = 1024;

static bool holds(ArrayRef<BufferRef> buffers, const BufferRef &wanted) {
  return llvm::any_of(buffers, [&](const BufferRef &buffer) {
    return buffer.kind == wanted.kind && buffer.index == wanted.index;
  });
}

/// Whether the launch writes a result that no later launch reads.
static bool isFinal(const Launch &launch, ArrayRef<Launch> later) {
  return llvm::any_of(launch.written(), [&](const BufferRef &written) {
    return written.kind == BufferRef::Kind::Result &&
           llvm::none_of(later, [&](const Launch &other) {
             return holds(other.read(), written);
           });
  });
}

/// Whether other launches of `all` write one of its results too.
static bool sharesResult(const Launch &launch, ArrayRef<Launch> all) {
  return llvm::any_of(launch.written(), [&](const BufferRef &written) {
    return written.kind == BufferRef::Kind::Result &&
           llvm::count_if(all, [&](const Launch &other) {
             return holds(other.written(), written);
           }) > 1;
  });
}

namespace {
struct Selection {
  /// For each launch, its kernel and the blocks to run.
  std::vector<std::pair<std::string, std::vector<uint64_t>>> launches;
  int64_t largestFinalGrid = 0;

  /// Whether all that the chosen blocks could depend on runs.
  bool complete = true;
};
} // namespace

static bool liesIn(int64_t block, int64_t grid) {
  return block >= -grid && block < grid;
}

static Selection select(const Invocation &invocation, ArrayRef<int64_t> chosen,
                        int64_t reach) {
  Selection selection;
  std::vector<Launch> launches = invocation.function().preparation.launches;
  llvm::append_range(launches, invocation.variant().launches);
  for (auto [position, launch] : llvm::enumerate(launches)) {
    int64_t grid = launch.blocks.evaluate(invocation.operands().sizes);
    // An empty grid is never launched.
    if (grid == 0)
      continue;
    const Kernel &kernel =
        invocation.executable().program().kernels[launch.kernel];
    auto &[name, blocks] = selection.launches.emplace_back();
    name = kernel.name;
    auto add = [&](int64_t block) {
      for (int rank = 0; rank < kernel.cluster; ++rank)
        blocks.push_back(block - block % kernel.cluster + rank);
    };
    if (isFinal(launch, ArrayRef(launches).drop_front(position + 1))) {
      selection.largestFinalGrid = std::max(selection.largestFinalGrid, grid);
      for (int64_t block : chosen)
        if (liesIn(block, grid))
          add(block < 0 ? grid + block : block);
      if (!sharesResult(launch, launches))
        continue;
      // Most need nothing of each other, which the first attempt shows.
      if (reach <= kFirstBlockReach) {
        selection.complete = false;
        continue;
      }
    }
    SmallVector<Stretch, 2> ends = endsOf(grid, reach);
    selection.complete &= ends.size() == 1;
    for (auto [first, count] : ends)
      for (int64_t block = first; block < first + count; ++block)
        add(block);
  }
  return selection;
}

static Error run(const Invocation &invocation, const Selection &selection) {
  const Emulator &emulator = *invocation.executable().device().emulator();
  llvm::scope_exit restore(emulator.selectAllBlocks);
  for (const auto &[kernel, blocks] : selection.launches)
    emulator.selectBlocksOnce(kernel.c_str(), blocks.data(), blocks.size());
  emulator.resetStatistics();
  return invocation.run(/*wholeGrids=*/true);
}

static bool isWithinReach(const Operands &operands, int64_t reach) {
  return llvm::all_of(
      llvm::concat<const DeviceTensor>(operands.arguments, operands.results),
      [&](const DeviceTensor &tensor) {
        return endsOf(tensor.placement().span(), reach).size() == 1;
      });
}

SmallVector<int64_t> convopt::blocksToCheck(const Invocation &invocation,
                                            mlir::Operation *function) {
  // The spare tiles of so many heads may come together.
  constexpr int64_t kMostSpare = 1024;
  SmallVector<int64_t> blocks = {0, -1};
  if (!takesPagesOrOffsets(function))
    return blocks;
  int64_t grid = select(invocation, {}, 0).largestFinalGrid;
  for (int64_t distance = 1; distance <= kMostSpare && 2 * distance < grid;
       distance *= 2)
    blocks.push_back(-1 - distance);
  if (grid > 3)
    blocks.push_back(1);
  return blocks;
}

Expected<Verdict> convopt::checkBlocks(const Invocation &invocation,
                                       mlir::Operation *function,
                                       ArrayRef<int64_t> blocks,
                                       uint64_t seed) {
  // An empty result has no blocks, and nothing to check.
  if (int64_t grid = select(invocation, {}, 0).largestFinalGrid)
    for (int64_t block : blocks)
      if (!liesIn(block, grid))
        return makeError("block {0} is not within the grid; choose from {1} "
                         "to {2}",
                         block, -grid, grid - 1);

  Operands &operands = invocation.operands();
  // Within no reach, this only settles what the inputs are.
  if (Error error = operands.randomizeArguments(function, seed, 0))
    return error;
  auto checker = Checker::create(function, operands, Coverage::Sample);
  if (!checker)
    return checker.takeError();

  for (int64_t scale = 1;; scale *= kGrowth) {
    Selection selection = select(invocation, blocks, kFirstBlockReach * scale);
    // One block of an earlier kernel covers far fewer elements than the first
    // reach, so the blocks grow alone at first.
    int64_t reach = kFirstElementReach * std::max<int64_t>(scale / 64, 1);
    if (Error error = operands.randomizeArguments(function, seed, reach))
      return error;
    if (Error error = operands.poisonResults(reach))
      return error;
    if (Error error = run(invocation, selection))
      return error;
    Expected<Verdict> verdict = checker->checkWritten(reach);
    if (!verdict || !verdict->total || (verdict->checked && !verdict->wrong))
      return verdict;

    if (selection.complete && isWithinReach(operands, reach)) {
      if (!verdict->checked)
        return makeError("the chosen blocks wrote no element of a result");
      return verdict;
    }
    if (scale == kMaxScale)
      return makeError("the chosen blocks are wrong, or reach further than {0} "
                       "elements from the ends of the tensors ({1}); choose "
                       "blocks nearer the ends of the grid",
                       reach,
                       verdict->checked ? verdict->firstWrong
                                        : "they wrote nothing there");
  }
}
