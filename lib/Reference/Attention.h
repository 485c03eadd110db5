// Attention's definition, on which that of its gradients builds.

#ifndef CONVOPT_LIB_REFERENCE_ATTENTION_H
#define CONVOPT_LIB_REFERENCE_ATTENTION_H

#include "Rules.h"

namespace convopt::reference {

/// Where one entry of the batch lies along a tensor's length.
struct Stretch {
  int64_t first = 0, count = 0;
};

/// One query. Its position counts within its entry.
struct Row {
  int64_t batch, head, position;
  Stretch queries, keys;
};

struct Score {
  int64_t key;
  Estimate estimate;
};

/// A row's scores, their greatest, and the sum of exp(score - peak).
struct Softmax {
  SmallVector<Score> scores;
  double peak = -INFINITY, total = 0;
};

class Attention {
public:
  /// `op` may be a gradient too.
  Attention(mlir::Operation *op, ArrayRef<TensorRef> operands);

  Shape resultShape() const;
  Shape lseShape() const;
  int64_t keys() const {
    return extent(*k, lengthAxis) * (table ? table->shape().back() : 1);
  }
  void computeRow(int64_t index, llvm::MutableArrayRef<Estimate> out) const;
  Estimate computeLse(int64_t index) const;
  Estimate computeCorrection(int64_t index) const;

protected:
  /// With offsets, a tensor lacks its first axis.
  static Shape withBatch(Shape shape) {
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    return shape;
  }
  static int64_t extent(const Tensor &tensor, unsigned axis) {
    return withBatch(tensor.shape())[axis];
  }
  Row rowAt(int64_t batch, int64_t head, int64_t position) const;
  /// Where the features of one position of Q, K or V start.
  int64_t start(const Tensor &tensor, int64_t batch, int64_t head,
                int64_t position) const;
  std::optional<int64_t> startOfKey(const Tensor &tensor, const Row &row,
                                    int64_t key) const;
  bool isNeighbor(int64_t query, int64_t key) const;
  Estimate maskAt(const Row &row, int64_t key) const;
  /// Whether no length, diagonal, window, image or boolean mask hides it.
  bool sees(const Row &row, int64_t key) const;
  /// Before the mask is added.
  Estimate capped(const Row &row, int64_t key) const;
  Estimate score(const Row &row, int64_t key) const;
  Softmax softmaxOf(const Row &row) const;

  TensorRef q, k, v, mask, lengths, sinks, table, queryOffsets, keyOffsets,
      lseGrad;
  bool maskIsBoolean = false;
  unsigned headAxis = 1, lengthAxis = 2;
  double scale, softcap;
  std::string causal;
  Shape window, image, kernel, dilations;
  Precision precision;
  /// The weights meet V in V's own type.
  double weightEpsilon;
};

} // namespace convopt::reference

#endif // CONVOPT_LIB_REFERENCE_ATTENTION_H
