// Attention's arithmetic on each score before the softmax, and on each row
// after.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_SCORES_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_SCORES_H

#include "Elementwise.h"

namespace convopt {

/// What is done to a product of Q and K before the softmax. A last positive
/// factor is kept out of the region, since the exponential takes it for
/// nothing.
///
/// The softmax also ignores what is added to all of a row. So a soft cap can be
/// `cap * (1 + tanh(x))`, or `2 * cap * sigmoid(2 * x)`, which takes a third of
/// the instructions. Its error is then a share of the cap and not of the score,
/// which suits 16-bit weights and the usual caps.
struct Scores {
  explicit Scores(AttentionOp op);

  double lastFactor() const {
    return capsBySigmoid ? 2 * *cap : cap.value_or(scale);
  }
  bool defersFactor() const {
    return !addsMask && lastFactor() > 1e-30 && lastFactor() < 1e30;
  }
  double deferredFactor() const { return defersFactor() ? lastFactor() : 1; }
  Value operator()(OpBuilder &outer, Location loc, ValueRange elements) const;

  /// `row` is its greatest score, its sum of weights, of which that score's is
  /// 1, and any sink. Gives the factor for its output, and its log-sum-exp.
  SmallVector<Value> finish(OpBuilder &outer, Location loc,
                            ValueRange row) const;

  double scale;
  std::optional<double> cap;
  bool addsMask, capsBySigmoid;
};

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_SCORES_H
