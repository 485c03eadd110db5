// The described kernels that an op comes to, at the sizes at which to rank its
// configurations.

#ifndef CONVOPT_SCHEDULE_WORKLOAD_H
#define CONVOPT_SCHEDULE_WORKLOAD_H

#include "convopt/Schedule/Keys.h"
#include "convopt/Schedule/Legality.h"

namespace convopt {

/// The run-time sizes: their typical values, and all that they may be.
struct RuntimeSizes {
  ArrayRef<int64_t> typical;
  ArrayRef<Interval> ranges;
};

/// One view, at the typical sizes.
struct Traffic {
  Traffic(const tile::GlobalView &global, RuntimeSizes sizes);

  /// How many aligned pieces of memory, each of `length` elements, hold a part
  /// of the view that has the shape `box`. It is a mean over the box's places.
  double piecesUnder(Coord box, int length) const;

  View view;
  int elementBytes;
  /// The elements along `contiguous` that one instruction can move.
  Dim contiguous;
  int vector;
  /// Whether its offsets need 64 bits, and whether any of its sizes is a
  /// parameter.
  bool isWide, isDynamic;
  double batches, rows, cols;
  /// The distinct bytes that the view touches, and how many of its batches
  /// differ.
  double bytes, distinctBatches = 1;

private:
  /// An axis of the rows or the columns, and the indices of that dimension that
  /// one step along it spans.
  struct Step {
    Dim dim;
    double extent, stride, indices;
  };
  /// By rising stride.
  SmallVector<Step, 6> steps;
  /// The elements that the start of each contiguous run is a multiple of.
  int alignment;
};

/// A description, with numbers for its run-time sizes.
struct SizedKernel : tile::KernelDescription {
  SizedKernel(tile::KernelDescription description, RuntimeSizes sizes);

  /// The tiles of the first output. One that is split is `split_k` blocks.
  double tileCount(const Config &config) const;
  /// The steps of one of the loops, before `split_k` shares them out.
  double tripCount(unsigned loop, const Config &config) const;
  /// The workspace that its partial results take.
  int64_t partialBytes(const Config &config) const;

  /// For each stream, and for each output.
  SmallVector<Traffic, 0> reads, writes;
  /// For each loop: its indices, and those that a row sees on average.
  SmallVector<double, 2> extents, visible;
  /// For each tensor of partial results, the elements of one part.
  SmallVector<double, 2> partialElements;
};

/// The kernels that an op comes to under one arrangement of its operands.
struct Workload {
  using Rules = decltype(&tile::checkLegal);

  /// The first rule that `config` breaks, for any of the kernels.
  std::optional<tile::Violation> check(const Config &config,
                                       const Architecture &architecture,
                                       Rules rules = tile::checkLegal) const;

  /// Whose keys the op has.
  Owners owners;
  /// Those whose tiles are tuned. One configuration serves them all.
  std::vector<SizedKernel> kernels;
  /// What each map reads and writes. No tile size changes their time.
  std::vector<std::pair<Traffic, Traffic>> maps;
  /// Successive maps may share one.
  int mapLaunches = 0;
  /// What the maps take of the workspace, and what the op may take.
  int64_t workspaceBytes = 0, workspaceLimit = INT64_MAX;
};

} // namespace convopt

#endif // CONVOPT_SCHEDULE_WORKLOAD_H
