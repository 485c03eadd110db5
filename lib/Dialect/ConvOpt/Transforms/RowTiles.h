// How a block shares out a reduction. Memory bounds these kernels, so rules
// take the place of tuning: whole sectors, enough loads in flight, and as few
// warps as can be along a row.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_ROWTILES_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_ROWTILES_H

#include "ViewBuilder.h"

namespace convopt {

struct RowTile {
  Coord shape, warps;
};

/// The choices for one convopt.aggregate.
class RowTiles {
public:
  /// `op` is in the function that reduces `inputs`. The first is no broadcast.
  RowTiles(Operation *op, ArrayRef<Viewed> inputs);

  /// For a kernel that reduces the columns: of whole rows, or of segments.
  RowTile forWholeRows() const;
  RowTile forSegments() const;
  /// For one whose columns are segments. It is quick unless those are many.
  RowTile forMerging() const;
  /// For one that reduces the batches, as the taps of a window.
  RowTile forWindows() const;

  /// Whether rows are better cut into segments, at the price of more launches.
  /// One that a block cannot hold is read `passes` times.
  bool wantsSegments(int passes) const;

private:
  RowTile tileFor(int64_t length) const;
  RowTile tileAlongMemory(int64_t length) const;
  RowTile tileAcrossMemory(int64_t length) const;

  Gpu gpu;
  View view;
  /// The extents, with a guess for each run-time size.
  int64_t rows, columns;
  /// Whether nothing bounds the columns.
  bool isUnbounded;
  /// Of the first input, and of all that are not broadcast.
  int elementBytes, loadedBytes = 0;
  /// The elements in one load, and those that a thread should hold.
  int vector, share;
};

/// `size` where each bounded symbol is at its most, and the others `unbounded`.
int64_t guessAt(Operation *op, const Size &size, int64_t unbounded);

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_ROWTILES_H
