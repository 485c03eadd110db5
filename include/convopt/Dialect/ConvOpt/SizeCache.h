// A tensor's run-time sizes follow from those of all the ops before it, so
// asking for each op's in turn would take quadratic time.

#ifndef CONVOPT_DIALECT_CONVOPT_SIZECACHE_H
#define CONVOPT_DIALECT_CONVOPT_SIZECACHE_H

#include "convopt/Algebra/Size.h"
#include "convopt/Support/MLIR.h"

namespace convopt {

/// While this lives, `sizesOf` remembers its answers for the tensors of one
/// block, on this thread. No op of the block may be erased meanwhile, and no
/// tensor may change its sizes. Only the latest cache that lives is used.
class SizeCache {
public:
  explicit SizeCache(Block *block)
      : block(block), outer(std::exchange(innermost, this)) {}
  ~SizeCache() {
    SizeCache **link = &innermost;
    while (*link != this)
      link = &(*link)->outer;
    *link = outer;
  }
  SizeCache(const SizeCache &) = delete;
  SizeCache &operator=(const SizeCache &) = delete;

  /// For when sizes have changed after all.
  void clear() { known.clear(); }

private:
  friend SmallVector<Size> sizesOf(Value tensor);

  static thread_local SizeCache *innermost;
  Block *block;
  SizeCache *outer;
  DenseMap<Value, SmallVector<Size>> known;
};

} // namespace convopt

#endif // CONVOPT_DIALECT_CONVOPT_SIZECACHE_H
