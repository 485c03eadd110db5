#include "Attention.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;
using namespace convopt::reference;

static double real(mlir::Operation *op, StringRef name, double otherwise) {
  auto attribute = op->getAttrOfType<mlir::FloatAttr>(name);
  return attribute ? attribute.getValueAsDouble() : otherwise;
}

Attention::Attention(mlir::Operation *op, ArrayRef<TensorRef> operands)
    : q(operands[0]), k(operands[1]), v(operands[2]),
      scale(real(op, "scale", 1 / std::sqrt(q->shape().back()))),
      softcap(real(op, "softcap", 0)), causal(word(op, "causal", "")),
      window(integers(op, "window", {})), image(integers(op, "image", {})),
      kernel(integers(op, "kernel_size", {})),
      dilations(integers(op, "dilations", Shape(image.size(), 1))),
      precision(op),
      weightEpsilon(std::max(formatOf(op->getOperand(2)).epsilon(), 0x1p-16)) {
  if (word(op, "layout", "bhld") == "blhd")
    std::swap(headAxis, lengthAxis);
  auto counts =
      op->getAttrOfType<mlir::DenseI32ArrayAttr>("operandSegmentSizes");
  SmallVector<TensorRef *> optionals = {&mask,  &lengths,      &sinks,
                                        &table, &queryOffsets, &keyOffsets};
  if (op->hasAttr("of"))
    optionals = {&lseGrad, &mask, &lengths, &queryOffsets, &keyOffsets};
  size_t next = counts.size() - optionals.size();
  for (auto [optional, count] :
       llvm::zip_equal(optionals, counts.asArrayRef().drop_front(next))) {
    if (count && optional == &mask)
      maskIsBoolean =
          mlir::getElementTypeOrSelf(op->getOperand(next)).isInteger(1);
    if (count)
      *optional = operands[next++];
  }
}

Shape Attention::resultShape() const {
  Shape shape = q->shape();
  shape.back() = v->shape().back();
  return shape;
}

Shape Attention::lseShape() const {
  Shape shape = {extent(*q, 0), extent(*q, headAxis), extent(*q, lengthAxis)};
  return Shape(ArrayRef(shape).drop_front(bool(queryOffsets)));
}

static Stretch between(const Tensor &offsets, int64_t entry, int64_t total) {
  int64_t first = std::clamp<int64_t>(offsets[entry].value, 0, total);
  return {first,
          std::clamp<int64_t>(offsets[entry + 1].value, first, total) - first};
}

/// A query that is in no entry has no keys.
Row Attention::rowAt(int64_t batch, int64_t head, int64_t position) const {
  int64_t all = extent(*q, lengthAxis);
  Row row = {batch, head, position, {0, all}, {0, keys()}};
  if (queryOffsets) {
    auto entries = llvm::seq(queryOffsets->size() - 1);
    auto entry = llvm::partition_point(entries, [&](int64_t each) {
      return (*queryOffsets)[each + 1].value <= position;
    });
    if (entry == entries.end() || (*queryOffsets)[*entry].value > position)
      return {batch, head, position};
    row.batch = *entry;
    row.queries = between(*queryOffsets, row.batch, all);
    row.position -= row.queries.first;
  }
  if (keyOffsets)
    row.keys = between(*keyOffsets, row.batch, keys());
  if (lengths)
    row.keys.count =
        std::clamp<int64_t>((*lengths)[row.batch].value, 0, keys());
  return row;
}

int64_t Attention::start(const Tensor &tensor, int64_t batch, int64_t head,
                         int64_t position) const {
  Shape steps = stepsOf(withBatch(tensor.shape()));
  int64_t group = extent(*q, headAxis) / extent(tensor, headAxis);
  return (tensor.shape().size() == 4 ? batch : 0) * steps[0] +
         head / group * steps[headAxis] + position * steps[lengthAxis];
}

/// Nothing if the key's page does not exist.
std::optional<int64_t>
Attention::startOfKey(const Tensor &tensor, const Row &row, int64_t key) const {
  if (!table)
    return start(tensor, row.batch, row.head, row.keys.first + key);
  int64_t length = extent(tensor, lengthAxis),
          page =
              (*table)[row.batch * table->shape().back() + key / length].value;
  if (page < 0 || page >= extent(tensor, 0))
    return std::nullopt;
  return start(tensor, page, row.head, key % length);
}

/// True if there is no image.
bool Attention::isNeighbor(int64_t query, int64_t key) const {
  for (auto [extent, taps, step] :
       llvm::reverse(llvm::zip_equal(image, kernel, dilations))) {
    int64_t first = query % extent - taps / 2 * step, at = key % extent;
    while (first < 0)
      first += step;
    while (first + (taps - 1) * step >= extent)
      first -= step;
    if (at < first || at >= first + taps * step || (at - first) % step != 0)
      return false;
    query /= extent, key /= extent;
  }
  return true;
}

Estimate Attention::maskAt(const Row &row, int64_t key) const {
  int64_t index = 0;
  for (auto [at, extent] : llvm::zip_equal(
           Shape{row.batch, row.head, row.position, key}, mask->shape()))
    index = index * extent + (extent == 1 ? 0 : at);
  return (*mask)[index];
}

Estimate Attention::capped(const Row &row, int64_t key) const {
  int64_t inQ =
      start(*q, row.batch, row.head, row.queries.first + row.position);
  std::optional<int64_t> inK = startOfKey(*k, row, key);
  Sum sum;
  for (int64_t d = 0; d < q->shape().back(); ++d)
    sum.add((*q)[inQ + d], inK ? (*k)[*inK + d] : Estimate{0, 0});
  Estimate product = sum.estimate(precision);
  double value = product.value * scale;
  if (softcap != 0)
    value = softcap * std::tanh(value / softcap);
  return {value, product.error * std::abs(scale)};
}

Estimate Attention::score(const Row &row, int64_t key) const {
  auto [value, error] = capped(row, key);
  if (!mask || maskIsBoolean)
    return {value, error};
  // The sum is an f32. A large entry leaves little of the score, or nothing,
  // even though a kernel may have added the cap to it.
  double offset = maskAt(row, key).value,
         reach = std::abs(value) + softcap + error;
  if (float(offset - reach) == float(offset + reach))
    return {offset, 0};
  return {value + offset, error + 0x1p-24 * std::abs(value + offset)};
}

bool Attention::sees(const Row &row, int64_t key) const {
  int64_t diagonal = row.position;
  if (causal == "bottom_right")
    diagonal += row.keys.count - row.queries.count;
  if (key < 0 || key >= row.keys.count || (!causal.empty() && key > diagonal))
    return false;
  if (!window.empty() &&
      (diagonal - key > window[0] || key - diagonal > window[1]))
    return false;
  return isNeighbor(row.position, key) &&
         !(maskIsBoolean && maskAt(row, key).value == 0);
}

Softmax Attention::softmaxOf(const Row &row) const {
  Softmax softmax;
  for (int64_t key = 0; key < row.keys.count; ++key) {
    if (!sees(row, key))
      continue;
    if (Estimate estimate = score(row, key); estimate.value != -INFINITY)
      softmax.scores.push_back({key, estimate});
  }
  double sink = sinks ? (*sinks)[row.head].value : -INFINITY;
  softmax.peak = sink;
  for (const Score &score : softmax.scores)
    softmax.peak = std::max(softmax.peak, score.estimate.value);
  if (sink != -INFINITY)
    softmax.total = std::exp(sink - softmax.peak);
  for (const Score &score : softmax.scores)
    softmax.total += std::exp(score.estimate.value - softmax.peak);
  return softmax;
}

void Attention::computeRow(int64_t index,
                           llvm::MutableArrayRef<Estimate> out) const {
  Shape at = coordinatesOf(index, ArrayRef(withBatch(q->shape())).drop_back());
  Row row = rowAt(at[0], at[headAxis], at[lengthAxis]);
  auto [scores, peak, total] = softmaxOf(row);

  SmallVector<Sum> sums(out.size());
  SmallVector<double> magnitudes(out.size());
  for (const Score &score : scores) {
    double weight = std::exp(score.estimate.value - peak) / total;
    // A score's error moves its own weight, and through the total all others.
    double error =
        std::exp(score.estimate.value - peak + 2 * score.estimate.error) /
            total -
        weight;
    std::optional<int64_t> inV = startOfKey(*v, row, score.key);
    for (size_t d = 0; inV && d < out.size(); ++d) {
      Estimate value = (*v)[*inV + d];
      sums[d].add({weight, error}, value);
      magnitudes[d] += weight * std::abs(value.value);
    }
  }
  for (auto [element, sum, magnitude] :
       llvm::zip_equal(out, sums, magnitudes)) {
    element = precision.round(sum.estimate(precision));
    element.error += weightEpsilon * magnitude;
  }
}

/// It moves by no more than the worst of its scores. A kernel may have added
/// the cap to those, and its exponentials are approximate.
Estimate Attention::computeLse(int64_t index) const {
  Shape at = coordinatesOf(
      index, {extent(*q, 0), extent(*q, headAxis), extent(*q, lengthAxis)});
  auto [scores, peak, total] = softmaxOf(rowAt(at[0], at[1], at[2]));
  double lse = peak + std::log(total), error = 0;
  if (!std::isfinite(lse))
    return {lse, 0};
  for (const Score &score : scores)
    if (score.estimate.value + score.estimate.error > peak - 30)
      error = std::max(error, score.estimate.error);
  return {lse, error + 0x1p-20 * (16 + softcap + std::abs(lse))};
}

/// Only where rounding leaves nothing of the sum does it not depend on which
/// way that goes.
Estimate Attention::computeCorrection(int64_t index) const {
  Shape at = coordinatesOf(
      index, {extent(*q, 0), extent(*q, headAxis), extent(*q, lengthAxis)});
  auto [scores, peak, total] = softmaxOf(rowAt(at[0], at[1], at[2]));
  if (llvm::none_of(scores, [&](const Score &score) {
        return score.estimate.value > peak - 30;
      }))
    return {1, 0};
  bool isExact = llvm::all_of(scores, [&](const Score &score) {
    return score.estimate.error == 0 || score.estimate.value < peak - 30;
  });
  if (isExact && float(peak + 2 * std::log(total) + 1) == peak)
    return {1 / total, 0x1p-18 / total};
  return {1, std::expm1(0x1p-22 * (16 + softcap + std::abs(peak)))};
}

SmallVector<TensorRef> reference::attention(mlir::Operation *op,
                                            ArrayRef<TensorRef> operands) {
  Attention attention(op, operands);
  Shape shape = attention.resultShape();
  SmallVector<TensorRef> results = {std::make_shared<Tensor>(
      shape, 2 * attention.keys(), shape.back(),
      [attention](int64_t row, llvm::MutableArrayRef<Estimate> out) {
        attention.computeRow(row, out);
      })};
  for (unsigned result : llvm::seq(1u, op->getNumResults()))
    results.push_back(std::make_shared<Tensor>(
        attention.lseShape(), attention.keys() * operands[0]->shape().back(),
        [attention, result](int64_t index) {
          return result == 1 ? attention.computeLse(index)
                             : attention.computeCorrection(index);
        }));
  return results;
}
