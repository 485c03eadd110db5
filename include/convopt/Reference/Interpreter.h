// The numeric reference: what a function should give, worked out in f64 from
// the ops' definitions.
//
// It reads ops by their names and attributes, and links neither the dialect nor
// the passes, so that it cannot share a mistake with them.

#ifndef CONVOPT_REFERENCE_INTERPRETER_H
#define CONVOPT_REFERENCE_INTERPRETER_H

#include "convopt/Reference/Tensor.h"

namespace mlir {
class Operation;
} // namespace mlir

namespace convopt::reference {

/// A function applied to arguments. Nothing is computed until it is asked for,
/// and the IR is not needed any more.
struct Interpretation {
  /// Every tensor of the function, each after those that it reads.
  std::vector<TensorRef> tensors;
  std::vector<TensorRef> results;

  /// Whether computing everything takes no more than some seconds.
  bool isAffordable() const;
  /// The multiply-adds that asking for elements has taken.
  double workSoFar() const;
  /// Computes everything, which is far faster than asking for each element.
  void materialize();
};

/// `function` is a verified `func.func`, and `arguments` fit it.
Expected<Interpretation> interpret(mlir::Operation *function,
                                   ArrayRef<TensorRef> arguments);

} // namespace convopt::reference

#endif // CONVOPT_REFERENCE_INTERPRETER_H
