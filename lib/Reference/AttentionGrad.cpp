#include "Attention.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;
using namespace convopt::reference;

namespace {
class Gradient : Attention {
public:
  enum Operand : uint8_t { kQuery, kKey, kValue, kOut, kOutGrad, kLse };

  Gradient(mlir::Operation *op, ArrayRef<TensorRef> operands)
      : Attention(op, operands), out(operands[kOut]),
        outGrad(operands[kOutGrad]), lse(operands[kLse]),
        underflow(mlir::getElementTypeOrSelf(op->getOperand(0)).isF16()
                      ? 0x1p-24
                      : 0x1p-126) {}
  int64_t termsOf(Operand of) const {
    return 4 * (of == kQuery ? keys()
                             : extent(*q, lengthAxis) * extent(*q, headAxis) /
                                   extent(*k, headAxis));
  }
  void computeRow(Operand of, int64_t index,
                  llvm::MutableArrayRef<Estimate> results) const;

private:
  int64_t startOf(const Tensor &tensor, const Row &row) const {
    return start(tensor, row.batch, row.head, row.queries.first + row.position);
  }
  int64_t placeInLse(const Row &row) const;
  Estimate weight(const Row &row, int64_t key) const;
  Estimate scoreGrad(const Row &row, int64_t key) const;

  TensorRef out, outGrad, lse;
  /// What is lost of a small factor in the operands' type.
  double underflow;
};
} // namespace

int64_t Gradient::placeInLse(const Row &row) const {
  int64_t batch = queryOffsets ? 0 : row.batch;
  return (batch * extent(*q, headAxis) + row.head) * extent(*q, lengthAxis) +
         row.queries.first + row.position;
}

Estimate Gradient::weight(const Row &row, int64_t key) const {
  Estimate own = score(row, key), all = (*lse)[placeInLse(row)];
  if (own.value == -INFINITY)
    return {0, 0};
  double gap = own.value - all.value,
         slack = own.error + all.error +
                 0x1p-20 * (16 + softcap + std::abs(gap) +
                            (mask && !maskIsBoolean ? 0 : std::abs(own.value)));
  double value = std::exp(std::min(gap, 0.0));
  return {value, std::max(std::exp(std::min(gap + slack, 0.0)) - value,
                          value * std::min(slack, 1.0))};
}

/// Of the product of a query and a key.
Estimate Gradient::scoreGrad(const Row &row, int64_t key) const {
  Sum sum;
  int64_t inOut = startOf(*out, row), inV = *startOfKey(*v, row, key);
  for (int64_t e = 0; e < v->shape().back(); ++e) {
    Estimate change = (*outGrad)[inOut + e], result = (*out)[inOut + e];
    sum.add(change, (*v)[inV + e]);
    sum.add(change, {-result.value, result.error});
  }
  if (lseGrad)
    sum.add((*lseGrad)[placeInLse(row)]);
  Estimate change = sum.estimate(precision), share = weight(row, key),
           slope = {1, 0};
  if (softcap != 0) {
    auto [value, error] = capped(row, key);
    slope = {1 - std::pow(value / softcap, 2), 2 * error / softcap + 0x1p-18};
  }
  double value = share.value * change.value * slope.value,
         most = (share.value + share.error) *
                (std::abs(change.value) + change.error) *
                (slope.value + slope.error);
  return {value * scale, (most - std::abs(value)) * std::abs(scale)};
}

void Gradient::computeRow(Operand of, int64_t index,
                          llvm::MutableArrayRef<Estimate> results) const {
  Shape at = coordinatesOf(
      index, ArrayRef(withBatch((of == kQuery ? q : k)->shape())).drop_back());
  SmallVector<Sum> sums(results.size());
  SmallVector<double> roundings(results.size());
  auto add = [&](const Row &row, int64_t key) {
    if (!sees(row, key))
      return;
    Estimate factor = of == kValue ? weight(row, key) : scoreGrad(row, key);
    const Tensor &other = of == kQuery ? *k : of == kKey ? *q : *outGrad;
    int64_t first =
        of == kQuery ? *startOfKey(other, row, key) : startOf(other, row);
    double rounding = weightEpsilon * std::abs(factor.value) +
                      underflow * (of == kValue ? 1 : std::abs(scale));
    for (size_t d = 0; d < results.size(); ++d) {
      Estimate element = other[first + d];
      sums[d].add({factor.value, 0}, element);
      roundings[d] += (rounding + factor.error) * std::abs(element.value);
    }
  };

  if (of == kQuery) {
    Row row = rowAt(at[0], at[headAxis], at[lengthAxis]);
    for (int64_t key : llvm::seq(row.keys.count))
      add(row, key);
  } else {
    int64_t group = extent(*q, headAxis) / extent(*k, headAxis);
    for (int64_t head :
         llvm::seq(at[headAxis] * group, (at[headAxis] + 1) * group))
      for (int64_t position : llvm::seq(extent(*q, lengthAxis))) {
        Row row = rowAt(at[0], head, position);
        add(row, at[lengthAxis] - row.keys.first);
      }
  }
  for (auto [result, sum, rounding] :
       llvm::zip_equal(results, sums, roundings)) {
    result = sum.estimate(precision);
    result = precision.round({result.value, result.error + rounding});
  }
}

SmallVector<TensorRef> reference::attentionGrad(mlir::Operation *op,
                                                ArrayRef<TensorRef> operands) {
  Gradient gradient(op, operands);
  std::string of = word(op, "of", "");
  SmallVector<TensorRef> results;
  for (auto [operand, name] : {std::pair{Gradient::kQuery, "query"},
                               {Gradient::kKey, "key"},
                               {Gradient::kValue, "value"}}) {
    if (!StringRef(of).contains(name))
      continue;
    const Shape &shape = operands[operand]->shape();
    results.push_back(std::make_shared<Tensor>(
        shape, gradient.termsOf(operand), shape.back(),
        [gradient, operand](int64_t row,
                            llvm::MutableArrayRef<Estimate> elements) {
          gradient.computeRow(operand, row, elements);
        }));
  }
  return results;
}
