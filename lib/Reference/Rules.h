// The definition of each op, and the error that it allows.

#ifndef CONVOPT_LIB_REFERENCE_RULES_H
#define CONVOPT_LIB_REFERENCE_RULES_H

#include "convopt/Reference/Tensor.h"
#include "convopt/Support/Numbers.h"
#include "mlir/IR/Operation.h"

#include <cmath>

namespace convopt::reference {

TensorRef conv(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef convTranspose(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef convFilterGrad(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef im2win(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef norm(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef pool(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef reduce(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef softmax(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef matmul(mlir::Operation *op, ArrayRef<TensorRef> operands);
SmallVector<TensorRef> attention(mlir::Operation *op,
                                 ArrayRef<TensorRef> operands);
SmallVector<TensorRef> attentionGrad(mlir::Operation *op,
                                     ArrayRef<TensorRef> operands);

TensorRef concat(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef pad(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef gather(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef iota(mlir::Operation *op, ArrayRef<TensorRef> operands);
/// `extents` are those that the result's type leaves open.
TensorRef resize(mlir::Operation *op, const TensorRef &input,
                 ArrayRef<int64_t> extents);

/// These return null, or nothing, for a form that the reference does not know.
/// A scalar is a tensor with no axes.
TensorRef constant(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef elementwise(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef transpose(mlir::Operation *op, ArrayRef<TensorRef> operands);
TensorRef broadcast(mlir::Operation *op, ArrayRef<TensorRef> operands);
/// `lookup` gives the operands, and the scalars that the body takes from
/// outside.
SmallVector<TensorRef>
generic(mlir::Operation *op, llvm::function_ref<TensorRef(mlir::Value)> lookup);
SmallVector<TensorRef> chain(mlir::Operation *op,
                             llvm::function_ref<TensorRef(mlir::Value)> lookup);

/// The attribute `name`, or the default.
Shape integers(mlir::Operation *op, StringRef name, Shape otherwise);
int64_t integer(mlir::Operation *op, StringRef name, int64_t otherwise);
std::string word(mlir::Operation *op, StringRef name, StringRef otherwise);

FloatFormat formatOf(mlir::Value value);

/// What an op may lose beyond accumulating in f32.
struct Precision {
  explicit Precision(mlir::Operation *op);

  /// Allows for rounding to the result's type.
  Estimate round(Estimate exact) const;

  FloatFormat result;
  bool tf32;
};

/// A sum of products, as a kernel takes it in f32.
class Sum {
public:
  void add(Estimate a, Estimate b) {
    double product = a.value * b.value;
    value += product;
    magnitude += std::abs(product);
    ++terms;
    if (a.error + b.error != 0) {
      double error = std::abs(a.value) * b.error + std::abs(b.value) * a.error;
      inherited += error;
      inheritedSquares += error * error;
    }
  }
  void add(Estimate bias) { add(bias, {1, 0}); }

  /// The sum, before it is rounded to the result's type.
  Estimate estimate(const Precision &precision) const;

private:
  double value = 0, magnitude = 0, inherited = 0, inheritedSquares = 0;
  int64_t terms = 0;
};

} // namespace convopt::reference

#endif // CONVOPT_LIB_REFERENCE_RULES_H
