// Where attention's axes lie in its tensors, under either layout.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_ATTENTIONAXES_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_ATTENTIONAXES_H

#include "convopt/Dialect/ConvOpt/Storage.h"

namespace convopt {

/// By batch, head, length and width.
inline Storage logicalStorageOf(AttentionLike op, Value tensor) {
  Storage storage = storageOf(tensor);
  storage.sizes = op.reorder(storage.sizes);
  storage.strides = op.reorder(storage.strides);
  return storage;
}

/// Those two axes of a tensor that has `rank`, with a batch or without.
inline std::pair<unsigned, unsigned> headAndLengthOf(AttentionLike op,
                                                     unsigned rank) {
  return op.getLayout() == "blhd" ? std::pair(rank - 2, rank - 3)
                                  : std::pair(rank - 3, rank - 2);
}

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_ATTENTIONAXES_H
