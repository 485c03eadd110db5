#include "convopt/Schedule/Heuristics.h"

#include "convopt/Algebra/Tma.h"
#include "convopt/Schedule/Resources.h"

using namespace convopt;
using namespace convopt::tile;

int tile::rowGroupOf(const Size &rowTiles, const Size &colTiles,
                     const Config &config) {
  // Blocks that run at once then share both operands in L2. With few columns
  // they do anyway, but a cluster's blocks must still differ in their rows.
  if (colTiles.range({}).max <= kTileGroup)
    return config[Key::Cluster];
  return std::clamp<int64_t>(rowTiles.range({}).max, 1, kTileGroup);
}

/// At least 2, since a word holds two pixels. A run that left its row of the
/// patch would share no reads.
static int runWithin(int most, const Config &config) {
  int width = config[Key::PatchW];
  return std::max(2, std::min(most, width ? powerOfTwoIn(width) : most));
}

int tile::runOfProduct(const Config &config) {
  if (!config[Key::Planar])
    return 1;
  int rows = config[Key::TileM] / config[Key::WarpsM] / 8;
  return runWithin(std::min(powerOfTwoIn(rows), 8), config);
}

Layout tile::slidingLayout(Coord shape, int elementBytes,
                           const Config &config) {
  if (!config[Key::Planar])
    return Layout::coalesced(shape, Cols, 2, config.warps());
  int share = powerOfTwoIn(shape[Rows]) * shape[Cols] / config.threads();
  return Layout::coalesced(
      shape, Rows,
      runWithin(std::min(share, kChunkBytes / elementBytes), config),
      config.warps());
}

int StoredTile::vectorIn(const Layout &layout) const {
  return std::min(vector, layout.runLength(shape, contiguous));
}

bool StoredTile::paysToStage(const Layout &held, const Layout &coalesced,
                             const Config &config,
                             const Architecture &architecture) const {
  if (shape[Rows] * shape[Cols] * elementBytes >
      stagingBudget(elementBytes, architecture))
    return false;
  // Beside a producer's rings there is room for 16-bit results only.
  if (elementBytes > 2 && config[Key::Producer])
    return false;
  // The adjacent elements that one warp's store moves.
  auto spanIn = [&](const Layout &layout) {
    int span = vectorIn(layout);
    while (llvm::is_contained(layout.lanes, Coord::along(contiguous, span)))
      span *= 2;
    // Short lines tend to follow one another in memory.
    int lines = 1;
    while (span >= shape[contiguous] &&
           llvm::is_contained(layout.lanes,
                              Coord::along(across(contiguous), lines)))
      lines *= 2;
    return span * lines;
  };
  int span = spanIn(held);
  if (config[Key::Planar] && span * elementBytes >= 2 * kSectorBytes &&
      vectorIn(held) * elementBytes >= kChunkBytes / 2)
    return false;
  return vectorIn(held) < vectorIn(coalesced) ||
         (span * elementBytes < kSectorBytes && span < spanIn(coalesced));
}

std::optional<SharedLayout> tile::layoutForTmaStore(const View &view,
                                                    int64_t alignment,
                                                    Coord shape,
                                                    int elementBytes) {
  SharedLayout layout = {shape, elementBytes, view.closestDim()};
  layout.useHardwareSwizzle();
  if (elementBytes != 2 || shape[Cols] * elementBytes > kLineBytes ||
      !layout.swizzle.bits)
    return std::nullopt;
  SharedLayout slab = layout;
  slab.shape[Rows] = kWarpgroupRows;
  std::optional<Tma> tma =
      llvm::expectedToOptional(Tma::plan(view, alignment, slab));
  // A row's end must not cut a 16-byte chunk.
  if (!tma || tma->isIm2col() ||
      !tma->sizes.front().isMultipleOf(kChunkBytes / elementBytes))
    return std::nullopt;
  return layout;
}
