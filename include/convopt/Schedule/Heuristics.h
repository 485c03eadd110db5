// Choices that the passes make with no key. The cost model asks here too, so
// that it rates the kernel that they will build.

#ifndef CONVOPT_SCHEDULE_HEURISTICS_H
#define CONVOPT_SCHEDULE_HEURISTICS_H

#include "convopt/Algebra/SharedLayout.h"
#include "convopt/Schedule/Config.h"
#include "convopt/Target/Target.h"

namespace convopt::tile {

/// The least that moves between a multiprocessor and L2.
constexpr int kSectorBytes = 32;

/// With more columns of tiles than this, blocks go down so many rows first.
constexpr int kTileGroup = 8;

/// How many of a product's `rowTiles` its blocks go down before they go across.
int rowGroupOf(const Size &rowTiles, const Size &colTiles,
               const Config &config);

/// Whether unrolled steps gather their windows during the wgmma before. That
/// holds two tiles of the filter, which must be resident or in a producer's
/// ring.
inline bool overlapsGathers(const Config &config) {
  return config[Key::Resident] ||
         (config.im2win() == Im2win::Shared && config[Key::Producer] &&
          config[Key::Unroll] > 1 && config[Key::Stages] > 1);
}

/// The neighbouring rows that a thread holds of a tensor core's sum.
int runOfProduct(const Config &config);
/// Of a sliding sum. A thread has two columns and many rows, or with `planar`
/// runs of rows. Either way its windows overlap.
Layout slidingLayout(Coord shape, int elementBytes, const Config &config);

/// A tile on its way from registers to global memory.
struct StoredTile {
  Coord shape;
  int elementBytes;
  /// The dimension along which it lies in memory, and the most elements that
  /// one thread can store at once.
  Dim contiguous;
  int vector;

  /// The elements that a thread does store at once, from `layout`.
  int vectorIn(const Layout &layout) const;
  /// Whether a trip through shared memory, from the layout `held` to
  /// `coalesced`, is worth making first.
  bool paysToStage(const Layout &held, const Layout &coalesced,
                   const Config &config,
                   const Architecture &architecture) const;
};

/// The buffer through which TMA can store tiles of `shape` to `view`, a
/// warpgroup's rows at a time, if it can.
std::optional<SharedLayout> layoutForTmaStore(const View &view,
                                              int64_t alignment, Coord shape,
                                              int elementBytes);

} // namespace convopt::tile

#endif // CONVOPT_SCHEDULE_HEURISTICS_H
