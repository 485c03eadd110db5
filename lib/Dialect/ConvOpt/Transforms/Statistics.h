// The arithmetic of the ops that reduce, apart from where their terms lie.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_STATISTICS_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_STATISTICS_H

#include "convopt/Dialect/ConvOpt/ConvOpt.h"

#include <functional>

namespace convopt {

/// What is computed of a row. All values are f32.
struct Statistic {
  /// A sum or a maximum over the row. Its formulas see the totals before it.
  struct Moment {
    /// As convopt.aggregate spells it.
    StringRef kind;
    Value (*term)(ImplicitLocOpBuilder &, ValueRange earlier, Value x);
    /// For a row that is cut into parts: the term of a part, from all of that
    /// part's totals. Null if that is the part's own total.
    Value (*merge)(ImplicitLocOpBuilder &, ValueRange earlier,
                   ValueRange part) = nullptr;
  };

  /// Whether the totals start with the number of terms.
  bool counts;
  SmallVector<Moment, 2> moments;
  /// From the totals to the row's one result, or to what `rescale` takes: a
  /// value for each moment.
  std::function<SmallVector<Value>(ImplicitLocOpBuilder &, ValueRange totals)>
      finish;
  /// For an op that has a result for each element of the row.
  Value (*rescale)(ImplicitLocOpBuilder &, ValueRange finished,
                   Value x) = nullptr;
  /// An element that changes none of the moments, if there is one.
  std::optional<float> neutral = {};
  /// Whether its moments are a sum and any centred squares, as `tile.moments`
  /// gives them.
  bool hasPlainMoments = false;
};

Statistic statisticOf(ReducingOp op);

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_STATISTICS_H
