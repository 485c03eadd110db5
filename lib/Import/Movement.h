// Raises what moves elements, and folds it into the convolutions that read it.

#ifndef CONVOPT_LIB_IMPORT_MOVEMENT_H
#define CONVOPT_LIB_IMPORT_MOVEMENT_H

#include "Views.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace convopt::raising {

/// For padding that no convolution took over.
Expected<Value> build(Views &views, tensor::PadOp pad);

/// If `op` is elementwise but for its use of linalg.index, tensor.extract or
/// run-time sizes, an op that takes those as inputs. Otherwise null.
Value withIndicesAsInputs(Views &views, linalg::LinalgOp op);

/// Has each convolution take over the zeros around its image, and a nearest
/// upsampling of it by whole factors.
void foldIntoConvolutions(func::FuncOp function);

} // namespace convopt::raising

#endif // CONVOPT_LIB_IMPORT_MOVEMENT_H
