// The values of the numeric reference: tensors in f64, each element with the
// error that a correct kernel may have in it.

#ifndef CONVOPT_REFERENCE_TENSOR_H
#define CONVOPT_REFERENCE_TENSOR_H

#include "convopt/Support/LLVM.h"
#include "llvm/ADT/DenseMap.h"

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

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
/// elements of a huge problem cost little. Indices are row-major. Several
/// threads may read one at once.
class Tensor {
public:
  using ElementRule = std::function<Estimate(int64_t index)>;
  /// Fills the `row`-th run of elements, for an op whose neighbours share work.
  using RowRule =
      std::function<void(int64_t row, llvm::MutableArrayRef<Estimate>)>;

  /// An argument: its values are exact, and cheap to ask for again.
  Tensor(Shape shape, std::function<double(int64_t index)> values);
  /// `terms` is how many multiply-adds one element takes.
  Tensor(Shape shape, int64_t terms, ElementRule rule);
  Tensor(Shape shape, int64_t terms, int64_t rowLength, RowRule rule);

  const Shape &shape() const { return extents; }
  int64_t size() const { return count; }
  /// The multiply-adds of all elements.
  double work() const { return double(count) * double(terms); }
  /// Those of the elements that have been asked for.
  double workSoFar() const { return double(remembered) * double(terms); }

  Estimate operator[](int64_t index) const {
    if (!stored.empty())
      return stored[index];
    return exact ? Estimate{exact(index)} : compute(index);
  }

  /// Computes and stores every element, on all cores. That is fastest if the
  /// tensors that the rule reads are materialised first.
  void materialize();

private:
  /// Some of the rows so far. With many of these, threads seldom meet.
  struct Shard {
    std::mutex mutex;
    llvm::DenseMap<int64_t, SmallVector<Estimate, 1>> rows;
  };

  Estimate compute(int64_t index) const;

  Shape extents;
  int64_t count, terms, rowLength;
  RowRule rule;
  std::function<double(int64_t)> exact;
  std::vector<Estimate> stored;
  /// A prime number of them, as rows are often read at a round step.
  mutable std::array<Shard, 61> shards;
  mutable std::atomic<int64_t> remembered = 0;
};

using TensorRef = std::shared_ptr<Tensor>;

} // namespace convopt::reference

#endif // CONVOPT_REFERENCE_TENSOR_H
