#include "Rules.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"

using namespace convopt;
using namespace convopt::reference;

namespace {
/// One query.
struct Row {
  int64_t batch, head, position;
};

struct Score {
  int64_t key;
  Estimate estimate;
};

class Attention {
public:
  Attention(mlir::Operation *op, ArrayRef<TensorRef> operands);

  Shape resultShape() const;
  int64_t keys() const { return k->shape()[lengthAxis]; }
  void computeRow(int64_t index, llvm::MutableArrayRef<Estimate> out) const;

private:
  /// Where the features of one position of Q, K or V start.
  int64_t start(const Tensor &tensor, const Row &row, int64_t position) const;
  Estimate maskAt(const Row &row, int64_t key) const;
  Estimate score(const Row &row, int64_t key) const;
  SmallVector<Score> visibleScores(const Row &row) const;

  TensorRef q, k, v, mask, lengths;
  bool maskIsBoolean = false;
  unsigned headAxis = 1, lengthAxis = 2;
  double scale, softcap;
  std::string causal;
  Shape window;
  Precision precision;
  /// The weights meet V in V's own type.
  double weightEpsilon;
};
} // namespace

static double real(mlir::Operation *op, StringRef name, double otherwise) {
  auto attribute = op->getAttrOfType<mlir::FloatAttr>(name);
  return attribute ? attribute.getValueAsDouble() : otherwise;
}

Attention::Attention(mlir::Operation *op, ArrayRef<TensorRef> operands)
    : q(operands[0]), k(operands[1]), v(operands[2]),
      scale(real(op, "scale", 1 / std::sqrt(q->shape().back()))),
      softcap(real(op, "softcap", 0)), causal(word(op, "causal", "")),
      window(integers(op, "window", {})), precision(op),
      weightEpsilon(std::max(formatOf(op->getOperand(2)).epsilon(), 0x1p-16)) {
  if (word(op, "layout", "bhld") == "blhd")
    std::swap(headAxis, lengthAxis);
  for (size_t i = 3; i < operands.size(); ++i) {
    auto type = llvm::cast<mlir::ShapedType>(op->getOperand(i).getType());
    (type.getRank() == 1 ? lengths : mask) = operands[i];
    maskIsBoolean |= type.getElementType().isInteger(1);
  }
}

Shape Attention::resultShape() const {
  Shape shape = q->shape();
  shape.back() = v->shape().back();
  return shape;
}

int64_t Attention::start(const Tensor &tensor, const Row &row,
                         int64_t position) const {
  Shape steps = stepsOf(tensor.shape());
  int64_t group = q->shape()[headAxis] / tensor.shape()[headAxis];
  return row.batch * steps[0] + row.head / group * steps[headAxis] +
         position * steps[lengthAxis];
}

Estimate Attention::maskAt(const Row &row, int64_t key) const {
  int64_t index = 0;
  for (auto [at, extent] : llvm::zip_equal(
           Shape{row.batch, row.head, row.position, key}, mask->shape()))
    index = index * extent + (extent == 1 ? 0 : at);
  return (*mask)[index];
}

Estimate Attention::score(const Row &row, int64_t key) const {
  int64_t inQ = start(*q, row, row.position), inK = start(*k, row, key);
  Sum sum;
  for (int64_t d = 0; d < q->shape().back(); ++d)
    sum.add((*q)[inQ + d], (*k)[inK + d]);
  Estimate product = sum.estimate(precision);
  double value = product.value * scale;
  if (softcap != 0)
    value = softcap * std::tanh(value / softcap);
  double error = product.error * std::abs(scale);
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

SmallVector<Score> Attention::visibleScores(const Row &row) const {
  int64_t end = keys();
  if (lengths)
    end = std::clamp<int64_t>((*lengths)[row.batch].value, 0, end);
  int64_t diagonal = row.position;
  if (causal == "bottom_right")
    diagonal += end - q->shape()[lengthAxis];

  SmallVector<Score> scores;
  for (int64_t key = 0; key < end; ++key) {
    if (!causal.empty() && key > diagonal)
      continue;
    if (!window.empty() &&
        (diagonal - key > window[0] || key - diagonal > window[1]))
      continue;
    if (maskIsBoolean && maskAt(row, key).value == 0)
      continue;
    if (Estimate estimate = score(row, key); estimate.value != -INFINITY)
      scores.push_back({key, estimate});
  }
  return scores;
}

void Attention::computeRow(int64_t index,
                           llvm::MutableArrayRef<Estimate> out) const {
  Shape at = coordinatesOf(index, ArrayRef(q->shape()).drop_back());
  Row row = {at[0], at[headAxis], at[lengthAxis]};
  SmallVector<Score> scores = visibleScores(row);
  double peak = -INFINITY, total = 0;
  for (const Score &score : scores)
    peak = std::max(peak, score.estimate.value);
  for (const Score &score : scores)
    total += std::exp(score.estimate.value - peak);

  SmallVector<Sum> sums(out.size());
  SmallVector<double> magnitudes(out.size());
  for (const Score &score : scores) {
    double weight = std::exp(score.estimate.value - peak) / total;
    // A score's error moves its own weight, and through the total all others.
    double error =
        std::exp(score.estimate.value - peak + 2 * score.estimate.error) /
            total -
        weight;
    int64_t inV = start(*v, row, score.key);
    for (size_t d = 0; d < out.size(); ++d) {
      Estimate value = (*v)[inV + d];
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

TensorRef reference::attention(mlir::Operation *op,
                               ArrayRef<TensorRef> operands) {
  Attention attention(op, operands);
  Shape shape = attention.resultShape();
  return std::make_shared<Tensor>(
      shape, 2 * attention.keys(), shape.back(),
      [attention](int64_t row, llvm::MutableArrayRef<Estimate> out) {
        attention.computeRow(row, out);
      });
}
