// Has a product's epilogue reduce its result, so that nothing need read that
// again to find a norm's statistics or a global pool's sums.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_MOMENTS_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_MOMENTS_H

#include "ViewBuilder.h"

namespace convopt {

/// `rows` is a view of all of `tensor`. Its rows are any images and then
/// groups, its columns the pixels, and its batch a group's channels.
///
/// If a contraction computes `tensor` in tiles that each lie within one image,
/// builds its twin, which also gives moments. Returns the count, the sum and,
/// if it `hasSquares`, those, with the same rows, and a column for each part.
std::optional<SmallVector<Viewed, 0>> addMoments(Value tensor, const View &rows,
                                                 bool hasSquares);

/// Leaves the original of each twin in `block` without uses. Until then, each
/// Storage that names an original stays valid.
void replaceByTwins(Block &block);

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_MOMENTS_H
