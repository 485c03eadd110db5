// The values of the numeric reference: tensors in f64, each element with the
// error that a correct kernel may have in it.

#ifndef CONVOPT_REFERENCE_TENSOR_H
#define CONVOPT_REFERENCE_TENSOR_H

#include "convopt/Support/LLVM.h"
#include "llvm/ADT/DenseMap.h"

#include <functional>
#include <memory>

namespace convopt::reference {

/// A correct kernel gives something within `error` of `value`.
struct Estimate {
  double value = 0, error = 0;

  /// A NaN admits only a NaN, and an infinity only itself. A finite value
  /// with no finite error is unknown, as is x / y where y may be 0, and admits
  /// anything.
  bool admits(double actual) const;
};

using Shape = SmallVector<int64_t, 6>;

/// The coordinates of the `index`-th element in row-major order.
Shape coordinatesOf(int64_t index, ArrayRef<int64_t> shape);
/// How far apart neighbours along each axis lie in row-major order.
Shape stepsOf(ArrayRef<int64_t> shape);

/// A tensor that computes its elements when they are asked for, so that a few
/// elements of a huge problem cost little. Indices are row-major.
class Tensor {
public:
  using ElementRule = std::function<Estimate(int64_t index)>;
  /// Fills the `row`-th run of elements, for an op whose neighbours share work.
  using RowRule =
      std::function<void(int64_t row, llvm::MutableArrayRef<Estimate>)>;

  /// `terms` is how many multiply-adds one element takes.
  Tensor(Shape shape, int64_t terms, ElementRule rule);
  Tensor(Shape shape, int64_t terms, int64_t rowLength, RowRule rule);

  const Shape &shape() const { return extents; }
  int64_t size() const { return count; }
  /// The multiply-adds of all elements.
  double work() const { return double(count) * double(terms); }

  /// Not for several threads at once, until `materialize` has run.
  Estimate operator[](int64_t index) const {
    return stored.empty() ? compute(index) : stored[index];
  }

  /// Computes and stores every element, on all cores. The tensors that the rule
  /// reads must be materialised first.
  void materialize();

private:
  Estimate compute(int64_t index) const;

  Shape extents;
  int64_t count, terms, rowLength;
  RowRule rule;
  std::vector<Estimate> stored;
  mutable llvm::DenseMap<int64_t, SmallVector<Estimate, 1>> rowsSoFar;
};

using TensorRef = std::shared_ptr<Tensor>;

} // namespace convopt::reference

#endif // CONVOPT_REFERENCE_TENSOR_H
