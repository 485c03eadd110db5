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
  explicit Scores(AttentionLike op);

  double lastFactor() const {
    return capsBySigmoid ? 2 * *cap : cap.value_or(scale);
  }
  bool defersFactor() const {
    return !addsMask && lastFactor() > 1e-30 && lastFactor() < 1e30;
  }
  double deferredFactor() const { return defersFactor() ? lastFactor() : 1; }
  Value operator()(OpBuilder &outer, Location loc, ValueRange elements) const;

  /// `row` is its greatest score, its sum of weights, of which that score's is
  /// 1, and any sink. Gives the factor for its output, and the op's further
  /// results.
  SmallVector<Value> finish(OpBuilder &outer, Location loc,
                            ValueRange row) const;

  /// From a product, its row's log-sum-exp and any mask's entry, to its
  /// weight's exponent of 2. Under a cap, also that cap's slope.
  SmallVector<Value> recompute(OpBuilder &outer, Location loc,
                               ValueRange elements) const;

  /// The attributes that say which keys a row sees, or if `transposes`, which
  /// queries see a key.
  static NamedAttrList bandOf(AttentionLike op, bool transposes = false);

  double scale;
  std::optional<double> cap;
  bool addsMask, capsBySigmoid;

private:
  Value capped(ImplicitLocOpBuilder &builder, Value product) const;
  Value masked(ImplicitLocOpBuilder &builder, Value score,
               ValueRange masks) const;
};

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_SCORES_H
