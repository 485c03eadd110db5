// The kernels that give the totals of an op that reduces. What becomes of those
// is up to the caller.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_TOTALS_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_TOTALS_H

#include "Nest.h"
#include "RowTiles.h"
#include "Statistics.h"

namespace convopt {

class Totals {
public:
  using Inputs = SmallVector<Viewed, 0>;
  using Values = SmallVector<Value>;

  /// What a kernel does with its totals, and an element of each further input.
  struct Ending {
    Inputs rest;
    SmallVector<Destination, 0> destinations;
    std::function<Values(ImplicitLocOpBuilder &, ValueRange, ValueRange)> body;
  };
  /// What a norm or a softmax needs of each row: dense tensors over `loops`.
  /// Each channel gets a copy of its group's, beside its scale.
  struct Finished {
    Loops loops;
    Values tensors;
  };

  Totals(OpBuilder &builder, ReducingOp op);

  /// Whether rows are best reduced in segments, if a kernel over whole rows
  /// would pass so many times over them.
  bool wantsSegments(int passes) const;
  /// Writes the statistics of each row, by any of the ways below.
  Finished finishRows(bool inSegments);

  /// The kernel that reads the input. It reduces the batches of `loops` if
  /// there are any, and else the columns.
  ValueRange reduceTerms(const Arrangement &loops, const RowTile &tile,
                         const Ending &ending, bool inSegments = false);
  /// Leaves each total of each segment in a tensor of its own, and returns
  /// those with the segments of a row for columns.
  Inputs reduceSegments();
  /// The same from the epilogue of the product that computes the input, if it
  /// can give them.
  std::optional<Inputs> takeFromProduct();
  /// The kernel that reads `parts`: each total of each segment.
  ValueRange merge(const Inputs &parts, const Ending &ending);

  /// The input, or those of the prologue, where `loops` go over them.
  Inputs termsAt(const Arrangement &loops) const;
  Value termFrom(ImplicitLocOpBuilder &f, ValueRange elements) const;
  /// Whether there are so few terms that any launch costs more than their
  /// order.
  bool isSmall() const;
  /// How far a step along the rows of `view` goes. A broadcast is the furthest.
  int64_t stepOf(const View &view) const;

  Statistic statistic;
  Nest nest;
  /// In the input's order in memory, outermost first.
  Loops kept, reduced;
  /// The input, or those of the prologue, rotated so that the leading one comes
  /// first. All have the input's axes.
  SmallVector<Storage, 0> sources;

private:
  Loops runShorterThan(int bytes) const;
  ValueRange aggregate(StringRef suffix, Aggregation parts, const RowTile &tile,
                       const Ending &ending);

  OpBuilder &builder;
  ReducingOp op;
  ElementwiseOp prologue;
};

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_TOTALS_H
