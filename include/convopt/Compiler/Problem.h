// One op and its epilogue, apart from their program: the unit that is tuned and
// cached.

#ifndef CONVOPT_COMPILER_PROBLEM_H
#define CONVOPT_COMPILER_PROBLEM_H

#include "convopt/Schedule/Config.h"
#include "convopt/Support/LLVM.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace convopt {

struct Fusion;

struct Problem {
  /// Copies `fusion`, whose function has its sizes bound.
  static Problem isolate(const Fusion &fusion);

  /// The copy of the op, within `module`. Of a back-to-back pair, the second.
  mlir::Operation *op() const;

  /// Holds one function, `main`, that takes their operands, stored as they
  /// were, and returns the last result. It compiles like any other module.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  /// One line that names all that the op's kernels depend on, but the target.
  std::string key;
  /// The values of `main`'s run-time sizes at which to rank and to time.
  SmallVector<int64_t> typicalSizes;
  /// The most workspace that a legal configuration takes at those sizes.
  int64_t workspaceLimit = INT64_MAX;
  /// How many ops of the module are this problem.
  int uses = 1;
  /// Values that its configuration must have. They are no part of `key`.
  Config pins;
};

/// The op's own `config`, together with those of the user's `pins` that mean
/// something to it.
mlir::FailureOr<Config> pinsOf(const Fusion &fusion, const Config &pins);

} // namespace convopt

#endif // CONVOPT_COMPILER_PROBLEM_H
