// Lets code that works on IR use MLIR's names unqualified.

#ifndef CONVOPT_SUPPORT_MLIR_H
#define CONVOPT_SUPPORT_MLIR_H

#include "convopt/Support/LLVM.h"
#include "mlir/IR/Operation.h"

namespace convopt {

using namespace mlir;

/// Reports an error at `op`, with `format` filled in as by `llvm::formatv`.
template <typename... Args>
InFlightDiagnostic errorAt(Operation *op, const char *format, Args &&...args) {
  return mlir::emitError(
      op->getLoc(), llvm::formatv(format, std::forward<Args>(args)...).str());
}

/// Reports `error` at `op`, if it is one.
inline LogicalResult report(Operation *op, Error error) {
  if (!error)
    return success();
  return mlir::emitError(op->getLoc(), llvm::toString(std::move(error)));
}

} // namespace convopt

#endif // CONVOPT_SUPPORT_MLIR_H
