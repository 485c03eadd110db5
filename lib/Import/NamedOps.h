// Builds our named ops, with their neighbours folded in.

#ifndef CONVOPT_LIB_IMPORT_NAMEDOPS_H
#define CONVOPT_LIB_IMPORT_NAMEDOPS_H

#include "Producers.h"

namespace convopt::raising {

/// A window slides over the image and its margins. In a transposed convolution
/// it meets the filter's taps last to first, and only there may the image be
/// spread.
struct Convolution {
  Value image, filter, bias;
  RankedTensorType type;
  std::string layout, filterLayout, resultLayout;
  int64_t groups = 1;
  bool isTransposed = false;
  /// Whether `filter` holds its taps in the opposite order to the op's.
  bool isMirrored = false;
  /// Of each spatial axis.
  SmallVector<int64_t> strides, dilations;
  SmallVector<Margins> margins;
};

struct Product {
  Value a, b, bias;
  RankedTensorType type;
  bool transposeA = false, transposeB = false;
};

/// These fail, with the verifier's words, if the op would not be valid.
Expected<Value> build(Views &views, Convolution conv);
Expected<Value> build(Views &views, Product product);

/// Folds the one op that reads `result`, where it undoes a reshape of ours, or
/// crops or transposes a convolution's result.
void foldReader(Value result);

} // namespace convopt::raising

#endif // CONVOPT_LIB_IMPORT_NAMEDOPS_H
