// Raises sums and extremes, over axes and over windows.

#ifndef CONVOPT_LIB_IMPORT_REDUCTIONS_H
#define CONVOPT_LIB_IMPORT_REDUCTIONS_H

#include "Views.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace convopt::raising {

/// Whether `op`'s first result is a sum, a maximum or a minimum of some term.
/// One input must have all the loops, or the terms would outnumber its
/// elements.
bool takesTotal(linalg::LinalgOp op);
/// Such an op, as a convopt.reduce or a convopt.pool.
Expected<Value> raiseTotal(Views &views, linalg::LinalgOp op);
Expected<Value> raiseSoftmax(Views &views, linalg::SoftmaxOp op);

/// Whether `op` is one of TOSA's reductions or pools that `raiseTosaTotal`
/// takes.
bool isTosaTotal(Operation *op);
Expected<Value> raiseTosaTotal(Views &views, Operation *op, Value input);

/// Moves to f32 each stretch of f64 work that holds a reduction, and that lies
/// between casts. That is how torch-mlir writes a variance.
void narrowDoubleSums(func::FuncOp function);

/// Replaces each softmax and norm that is written out, in raised reductions and
/// elementwise ops, by its named op.
void recognizeLayers(func::FuncOp function);

} // namespace convopt::raising

#endif // CONVOPT_LIB_IMPORT_REDUCTIONS_H
