// What the `arith` and `math` ops give for one element.

#ifndef CONVOPT_LIB_REFERENCE_SCALAR_H
#define CONVOPT_LIB_REFERENCE_SCALAR_H

#include "Rules.h"

namespace convopt::reference {

/// A truth value is 0 or 1, and has an error of 1 where a kernel may find
/// either.
using ScalarRule = std::function<Estimate(ArrayRef<Estimate> operands)>;

/// The rule for each element of `op`, or null. It admits a kernel that rounds
/// the result to its type, and one that does not.
ScalarRule scalarRuleOf(mlir::Operation *op);

/// The same for an op that takes or gives whole numbers.
ScalarRule integerRuleOf(mlir::Operation *op);

} // namespace convopt::reference

#endif // CONVOPT_LIB_REFERENCE_SCALAR_H
