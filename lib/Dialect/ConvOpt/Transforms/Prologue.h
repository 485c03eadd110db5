// The work that a kernel does on its input as it loads that.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_PROLOGUE_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_PROLOGUE_H

#include "Elementwise.h"

#include <functional>

namespace convopt {

/// A tensor that is not stored, as elementwise work on others that have its
/// axes. The first of those has all of its elements.
struct Recipe {
  SmallVector<Storage, 0> inputs;
  std::function<Value(OpBuilder &, Location, ValueRange)> body = {};
};

/// The input of `op` that has all its axes, and so says where its rows lie.
std::optional<unsigned> leadingInputOf(ElementwiseOp op);

/// Whether `op` is sure to be the epilogue of the kernel that computes its
/// inputs `sums`, and keeps their axes.
bool canBeEpilogue(ElementwiseOp op, ArrayRef<unsigned> sums);
/// The same for two `halves`, each `width` columns of a product of `input`.
bool canBeGate(ElementwiseOp op, ArrayRef<unsigned> halves, Value input,
               int64_t width);

/// The elementwise op that `op` computes as it loads its input, if any.
ElementwiseOp prologueOf(ReducingOp op);

/// Whether the kernel that reads `op` computes it, unless an epilogue has.
bool isPrologue(Operation *op);

/// Of a convolution with `prologue=1`. Builds the kernels for any statistics.
Recipe formPrologue(OpBuilder &builder, ConvLike conv);

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_PROLOGUE_H
