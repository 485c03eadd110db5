#include "Rules.h"

using namespace convopt;
using namespace convopt::reference;

namespace {
/// A tensor seen as [batch.., rows, columns].
struct Matrices {
  Matrices(TensorRef tensor, bool transposed, size_t rank)
      : data(std::move(tensor)), shape(data->shape()) {
    shape.insert(shape.begin(), rank - shape.size(), 1);
    steps = stepsOf(shape);
    // An axis of one element is broadcast.
    for (auto [extent, step] : llvm::zip_equal(shape, steps))
      if (extent == 1)
        step = 0;
    if (transposed) {
      std::swap(shape[rank - 2], shape[rank - 1]);
      std::swap(steps[rank - 2], steps[rank - 1]);
    }
  }

  TensorRef data;
  Shape shape, steps;
};
} // namespace

// c[.., m, n] = bias[n] + sum over k of a[.., m, k] * b[.., k, n]
TensorRef reference::matmul(mlir::Operation *op, ArrayRef<TensorRef> operands) {
  size_t rank =
      std::max(operands[0]->shape().size(), operands[1]->shape().size());
  size_t row = rank - 2, column = rank - 1;
  Matrices a(operands[0], op->hasAttr("transpose_a"), rank);
  Matrices b(operands[1], op->hasAttr("transpose_b"), rank);
  TensorRef bias = operands.size() > 2 ? operands[2] : nullptr;

  Shape shape;
  for (size_t axis = 0; axis < row; ++axis)
    shape.push_back(a.shape[axis] == 1 ? b.shape[axis] : a.shape[axis]);
  shape.append({a.shape[row], b.shape[column]});

  int64_t depth = a.shape[column];
  auto rule = [=, precision = Precision(op)](int64_t index) {
    Shape at = coordinatesOf(index, shape);
    int64_t inA = at[row] * a.steps[row], inB = at[column] * b.steps[column];
    for (size_t axis = 0; axis < row; ++axis) {
      inA += at[axis] * a.steps[axis];
      inB += at[axis] * b.steps[axis];
    }
    Sum sum;
    for (int64_t k = 0; k < depth; ++k)
      sum.add((*a.data)[inA + k * a.steps[column]],
              (*b.data)[inB + k * b.steps[row]]);
    if (bias)
      sum.add((*bias)[at[column]]);
    return precision.round(sum.estimate(precision));
  };
  return std::make_shared<Tensor>(shape, depth, rule);
}
