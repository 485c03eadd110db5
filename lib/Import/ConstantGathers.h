// Sees through a gather whose indices are constant tensors, if it takes all of
// its source in order. That is how torch-mlir reshapes a group norm's factors.

#ifndef CONVOPT_LIB_IMPORT_CONSTANTGATHERS_H
#define CONVOPT_LIB_IMPORT_CONSTANTGATHERS_H

#include "Views.h"

namespace convopt::raising {

/// The reshape that `op` comes to, or null if it is no such gather.
Value asReshape(Views &views, linalg::LinalgOp op);

} // namespace convopt::raising

#endif // CONVOPT_LIB_IMPORT_CONSTANTGATHERS_H
