// Replaces ops by their raised forms, and leaves alone those that have none.

#ifndef CONVOPT_LIB_IMPORT_REPLACE_H
#define CONVOPT_LIB_IMPORT_REPLACE_H

#include "Views.h"

namespace convopt::raising {

/// Why each op was left as it is. An entry may outlive its op.
using Refusals = DenseMap<Operation *, std::string>;

/// Builds, before `op`, what is to take its place.
using Raise = function_ref<Expected<Value>(Views &, Operation *op)>;

/// Replaces each op within `root` that `selects`, and erases what then has no
/// use. Where `raise` fails, takes back all that it built and notes the reason.
void replaceEach(Operation *root, Refusals &refusals,
                 function_ref<bool(Operation *)> selects, Raise raise);

/// Fails unless all of `tensors` are ranked, and of floats that kernels hold.
Error checkTensors(ValueRange tensors);

/// Gives the first error that `check` reports, and prints none.
Error captureError(MLIRContext *context, function_ref<LogicalResult()> check);

/// `op`'s result, or the words in which its verifier refuses it.
Expected<Value> verified(Operation *op);

/// The values from outside `op` that it, or an op within it, takes.
SetVector<Value> valuesReadBy(Operation *op);

/// Erases the `candidates` that have no use and no effect, and so on with their
/// sources.
void eraseDead(ArrayRef<Operation *> candidates);

/// Each raises the ops that the predicate before it selects.
bool isReduction(Operation *op);
void raiseLinalg(Operation *root, Refusals &refusals);
bool isTosa(Operation *op);
void raiseTosa(Operation *root, Refusals &refusals);

} // namespace convopt::raising

#endif // CONVOPT_LIB_IMPORT_REPLACE_H
