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

Tensor::Tensor(Shape shape, std::function<double(int64_t)> values)
    : Tensor(std::move(shape), /*terms=*/0,
             [this](int64_t index) { return Estimate{exact(index)}; }) {
  exact = std::move(values);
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
  // Views are cheaper to read again than to remember.
  if (terms == 0 && rowLength == 1) {
    Estimate element;
    rule(index, element);
    return element;
  }
  int64_t row = index / rowLength, column = index % rowLength;
  Shard &shard = shards[row % shards.size()];
  std::unique_lock lock(shard.mutex);
  if (auto known = shard.rows.find(row); known != shard.rows.end())
    return known->second[column];

  lock.unlock();
  SmallVector<Estimate, 1> elements(rowLength);
  rule(row, elements);
  lock.lock();
  auto [entry, isNew] = shard.rows.try_emplace(row, std::move(elements));
  if (isNew)
    remembered += rowLength;
  return entry->second[column];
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
