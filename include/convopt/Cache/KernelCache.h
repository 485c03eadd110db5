// Compiling and assembling, unless some process has done the same before.

#ifndef CONVOPT_CACHE_KERNELCACHE_H
#define CONVOPT_CACHE_KERNELCACHE_H

#include "convopt/Cache/DiskStore.h"
#include "convopt/Compiler/Source.h"
#include "convopt/Target/Ptxas.h"

#include <atomic>

namespace convopt {

/// A program is filed under all that is known before parsing: the text, the
/// options and the compiler's build. What it asks of the tuning cache shows
/// only while compiling, so its entry holds the questions and their answers,
/// and serves for as long as asking again gives the same.
///
/// A model whose weights are in other files is not kept, since those may
/// change.
///
/// A fault of the cache is a warning, and then counts as a miss.
class KernelCache {
public:
  /// The user's own: as $CONVOPT_KERNEL_CACHE and $CONVOPT_KERNEL_CACHE_BYTES
  /// say, or else beside the default tuning cache.
  static Expected<KernelCache> fromEnvironment();

  /// Until this is called, nothing is kept.
  Error setFolder(StringRef path);
  /// In bytes.
  Error setLimit(StringRef text);

  Expected<Program> compile(llvm::MemoryBufferRef text,
                            const ReadOptions &reading, CompileOptions options,
                            const WarningHandler &warn) const;
  Expected<Cubin> assemble(const Program &program,
                           const WarningHandler &warn) const;

  /// Of all the caches in this process.
  static inline std::atomic<uint64_t> compilations, diskHits, assemblies;

private:
  std::optional<std::string> load(StringRef key,
                                  const WarningHandler &warn) const;
  void save(StringRef key, const auto &value, const WarningHandler &warn) const;

  DiskStore store;
};

} // namespace convopt

#endif // CONVOPT_CACHE_KERNELCACHE_H
