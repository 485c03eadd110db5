// The work loop: which tiles a block computes, in what order, and over which
// range of the sum. A tiling says what one work item does, and never looks at
// the grid.

#ifndef CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_WORKLOOP_H
#define CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_WORKLOOP_H

#include "KernelBuilder.h"

namespace convopt {

/// A kernel has a work item for each tile, and each split of that tile's sum.
struct WorkItems {
  Size batches = 1, rows = 1, cols = 1;
  int splits = 1;
  /// If only so many tiles are split: the last. The others are an item each.
  int tail = 0;
  /// So many neighbouring batches read the same input, but differ in their
  /// length. They run together, and a persistent block takes all of them.
  int phases = 1;

  /// One item for each tile of `shape` in `view`.
  static WorkItems covering(const View &view, Coord shape);
};

enum class RowOrder : uint8_t {
  Rising,
  Falling,
  /// For a persistent grid: a block takes one row from each end in turn.
  Paired
};

/// By default, consecutive items go through columns, then rows, then batches,
/// then splits. With `cluster_sum`, the splits come first, and so are a
/// cluster. Each count of batches here must divide their number.
struct TileOrder {
  /// A contraction's, in which blocks that run at once share both operands.
  static TileOrder inRowGroups(const WorkItems &items, const Config &config);

  /// So many neighbouring batches come before the next tile.
  int batchGroup = 1;
  /// So many neighbouring rows come before the next column. The last group may
  /// have fewer.
  int rowGroup = 1;
  /// So many batches, evenly spaced, come before the next group of rows.
  int64_t interleaved = 1;
  RowOrder rows = RowOrder::Rising;
  /// Whether all splits come before the next group of batches.
  bool splitsWithinBatch = false;
};

/// The part of a tile that one block finishes.
struct Share {
  /// In parts. It lies within the result even if the share does not exist.
  TileIndex index;
  /// Missing if every block has a share.
  Value exists = {};
};

/// Opens the loop: all that `builder` makes from then on is done for each of
/// the block's items. That is one item, unless the kernel is persistent.
class WorkLoop {
public:
  WorkLoop(KernelBuilder &builder, const WorkItems &items,
           const TileOrder &order = {});

  TileIndex getTile() const { return tile; }
  /// The item's part of the steps that make up its tile's sum.
  Steps shareOf(Steps sum);
  /// Where the item's result goes: each split has batches of its own, unless
  /// there is a tail.
  TileIndex resultTile();
  /// The same with `cluster_sum`, which cuts each `whole` tile into parts.
  Share shareOfTile(const View &result, Coord whole, Coord part);
  /// With a tail: whether this item is one of its parts, and if so which.
  Value isInTail();
  Value partOfTail() const { return part; }

  /// Where `index` lies in `result`. It counts in tiles of `shape`, and has a
  /// batch for each tile in the tail of a contraction under `config`.
  static Share locateInTail(KernelBuilder &builder, const View &result,
                            const Config &config, TileIndex index, Coord shape);

private:
  KernelBuilder &builder;
  WorkItems items;
  TileIndex tile;
  Value split, part;
};

} // namespace convopt

#endif // CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_WORKLOOP_H
