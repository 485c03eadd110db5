// Where the ops over views say what their kernels do.

#ifndef CONVOPT_DIALECT_CONVOPT_DESCRIBE_H
#define CONVOPT_DIALECT_CONVOPT_DESCRIBE_H

#include "convopt/Dialect/ConvOpt/ConvOpt.h"
#include "convopt/Schedule/Description.h"

namespace convopt {

/// Whether `op` is an op over views, and so becomes one kernel.
bool hasViews(Operation *op);

/// Of an op that has views.
tile::ViewAttr resultViewOf(Operation *op, unsigned result = 0);

/// The extents of the tiles that `split_tiles` splits, as a batch each.
View tailOf(const Config &config);

/// Whether a contraction of that configuration can have `moments`.
bool givesMoments(const Config &config);
/// One warp holds so many neighbouring columns of a sum, in any configuration.
constexpr int kMostMomentColumns = 8;

/// `op` must have views, and its sizes must be bound.
tile::KernelDescription describeKernel(Operation *op);

} // namespace convopt

#endif // CONVOPT_DIALECT_CONVOPT_DESCRIBE_H
