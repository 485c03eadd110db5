// The passes that turn linalg and TOSA into convopt's ops.

#ifndef CONVOPT_IMPORT_PASSES_H
#define CONVOPT_IMPORT_PASSES_H

#include "convopt/Support/MLIR.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace convopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "convopt/Import/Passes.h.inc"

/// Marks the module that `--convopt-outline` makes.
constexpr llvm::StringLiteral kOutlinedAttr = "convopt.outlined";

/// What `--convopt-import` does.
LogicalResult importFunction(func::FuncOp function);

/// Fails unless `precision` is one that `setPrecision` takes.
Error checkPrecision(StringRef precision);
/// What `--convopt-set-precision` does.
void setPrecision(func::FuncOp function, StringRef precision);

} // namespace convopt

#endif // CONVOPT_IMPORT_PASSES_H
