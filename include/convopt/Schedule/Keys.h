// Which ops have a configuration key, and when it takes effect. Both are
// columns of the table in Config.cpp.

#ifndef CONVOPT_SCHEDULE_KEYS_H
#define CONVOPT_SCHEDULE_KEYS_H

#include "convopt/Schedule/Config.h"

namespace convopt {

/// The part of an op that a key tunes. An op has the keys of its parts.
enum class Owner : uint8_t {
  /// How a convolution's operands are laid out before it is tiled.
  Arrangement,
  /// How a matmul's are.
  Matrices,
  /// The tiles, the warps and the pipeline, which every op has.
  Tiling,
  /// A sum that is taken in steps, and then goes through an epilogue.
  Contraction,
  /// Two products in each step, the second of which takes the first's result.
  TwoProducts,
  /// Attention's K, V and mask.
  Attention,
};
using Owners = SmallVector<Owner, 4>;

Owner ownerOf(Key key);

/// Whether `config` meets the key's condition, as `persistent` needs
/// `producer=1`. If not, the key can only have its default.
bool takesEffect(Key key, const Config &config);

/// The first key of `owners` that departs from its default without taking
/// effect.
std::optional<Key> findUnmetCondition(ArrayRef<Owner> owners,
                                      const Config &config);
/// For such a key: "cluster=2 needs producer=1, which needs atom=wgmma".
std::string explainCondition(Key key, const Config &config);

using Values = SmallVector<int, 10>;

/// Calls `next` with `config` set to each of `values` in turn, or to its pin.
void forEachValue(const Config &pins, Config &config, Key key,
                  ArrayRef<int> values, llvm::function_ref<void()> next);

} // namespace convopt

#endif // CONVOPT_SCHEDULE_KEYS_H
