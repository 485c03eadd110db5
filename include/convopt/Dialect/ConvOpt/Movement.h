// What passes and front ends share about the ops that move elements.

#ifndef CONVOPT_DIALECT_CONVOPT_MOVEMENT_H
#define CONVOPT_DIALECT_CONVOPT_MOVEMENT_H

#include "convopt/Dialect/ConvOpt/Storage.h"

namespace convopt {

/// On an argument or a result that stands for a part of a concatenation: how
/// many more elements than its own lie along each axis in memory.
constexpr llvm::StringLiteral kGapsAttr = "convopt.gaps";

SmallVector<int64_t> integersOf(ArrayAttr list);

/// The use by the concatenation within whose memory `tensor` lies, if any.
OpOperand *placeInConcatenation(Value tensor);
/// The outermost concatenation or overlay that `tensor` is a part of, or else
/// `tensor` itself. That has the buffer.
Value wholeOf(Value tensor);

/// The fewest elements along `axis` that `op` can pad.
int64_t leastPaddedExtent(PadOp op, unsigned axis);

/// A tensor of the `count` numbers from `first` on, in i32.
Value buildIndices(OpBuilder &builder, Location loc, OpFoldResult first,
                   OpFoldResult count);

/// Turns each pad, resize and gather into a convopt.elementwise.
void expandIndexing(func::FuncOp function);
/// Gives each convopt.extract the strides and extents of its input.
void locateExtracts(func::FuncOp function);
/// Makes each part of each concatenation a kernel's own result, with `copy`,
/// and places it there.
void placeParts(func::FuncOp function, function_ref<void(OpOperand &)> copy);

} // namespace convopt

#endif // CONVOPT_DIALECT_CONVOPT_MOVEMENT_H
