#include "convopt/Reference/Tensor.h"

#include "llvm/Support/Parallel.h"

#include <cmath>

using namespace convopt;
using namespace convopt::reference;

bool Estimate::admits(double actual) const {
  if (std::isnan(value))
    return std::isnan(actual);
  if (std::isinf(value))
    return actual == value;
  return !std::isfinite(error) || std::abs(actual - value) <= error;
}

Shape reference::coordinatesOf(int64_t index, ArrayRef<int64_t> shape) {
  Shape coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    coordinates[axis] = index % shape[axis];
  return coordinates;
}

Shape reference::stepsOf(ArrayRef<int64_t> shape) {
  Shape steps(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;)
    steps[axis - 1] = steps[axis] * shape[axis];
  return steps;
}

Tensor::Tensor(Shape shape, int64_t terms, ElementRule rule)
    : Tensor(std::move(shape), terms, /*rowLength=*/1,
             [rule = std::move(rule)](int64_t index,
                                      llvm::MutableArrayRef<Estimate> row) {
               row.front() = rule(index);
             }) {}

Tensor::Tensor(Shape shape, int64_t terms, int64_t rowLength, RowRule rule)
    : extents(std::move(shape)), count(llvm::product_of(extents)), terms(terms),
      rowLength(rowLength), rule(std::move(rule)) {}

Estimate Tensor::compute(int64_t index) const {
  // Arguments and views are cheaper to read again than to remember.
  if (terms == 0 && rowLength == 1) {
    Estimate element;
    rule(index, element);
    return element;
  }
  auto [row, isNew] = rowsSoFar.try_emplace(index / rowLength, rowLength);
  if (isNew)
    rule(row->first, row->second);
  return row->second[index % rowLength];
}

void Tensor::materialize() {
  if (!stored.empty() || count == 0)
    return;
  std::vector<Estimate> all(count);
  llvm::parallelFor(0, count / rowLength, [&](size_t row) {
    rule(row, llvm::MutableArrayRef(all).slice(row * rowLength, rowLength));
  });
  stored = std::move(all);
}
