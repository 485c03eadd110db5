// The convopt dialect: what to compute.

#ifndef CONVOPT_DIALECT_CONVOPT_CONVOPT_H
#define CONVOPT_DIALECT_CONVOPT_CONVOPT_H

#include "convopt/Dialect/ConvOpt/Window.h"
#include "convopt/Dialect/Tile/Kernel.h"
#include "convopt/Schedule/Keys.h"

namespace convopt {

/// The most features that a head of attention may have.
constexpr int64_t kMaxHeadWidth = 256;
/// Attention's heads. A V that is wider than a block can hold is cut in two.
constexpr int64_t kMaxKeyWidth = 576, kMaxValueWidth = 2 * kMaxHeadWidth;
/// That offsets may part, so that a search takes at most 16 steps.
constexpr int64_t kMaxSequences = (1 << 16) - 2;

/// What ops need of run-time extents. The nouns go into errors.
struct Constraints {
  struct Tie {
    Size a, b;
    std::string nounA, nounB;
  };
  struct Bound {
    Size value;
    Interval range;
    std::string noun;
  };
  std::vector<Tie> ties;
  std::vector<Bound> bounds;
};

} // namespace convopt

#include "convopt/Dialect/ConvOpt/ConvOptDialect.h.inc"
#include "convopt/Dialect/ConvOpt/ConvOptInterfaces.h.inc"
#define GET_OP_CLASSES
#include "convopt/Dialect/ConvOpt/ConvOptOps.h.inc"

namespace convopt {

/// The tensor type of these extents, with `?` for those that are not constant.
RankedTensorType tensorType(ArrayRef<Size> sizes, Type element);

} // namespace convopt

#endif // CONVOPT_DIALECT_CONVOPT_CONVOPT_H
