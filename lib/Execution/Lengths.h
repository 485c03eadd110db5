// The integers that a simulated call needs. Attention's lengths, offsets and
// pages decide how long its loops run, and no other input affects a kernel's
// time.

#ifndef CONVOPT_LIB_EXECUTION_LENGTHS_H
#define CONVOPT_LIB_EXECUTION_LENGTHS_H

#include "convopt/Execution/Invocation.h"

namespace convopt {

/// Sets every integer argument to more than any number of keys.
Error setFullLengths(const Invocation &invocation);

/// Makes sense of the arguments that `function`'s attention takes for pages and
/// for offsets.
Error setPagesAndOffsets(mlir::Operation *function, Operands &operands);

/// A simulated launch writes nothing. So where lengths reach attention through
/// the packed weights or through another kernel, this runs just that work on
/// the emulator, beforehand.
Error deriveLengths(const Invocation &invocation);

} // namespace convopt

#endif // CONVOPT_LIB_EXECUTION_LENGTHS_H
