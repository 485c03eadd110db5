// The best known configuration of each problem, kept in SQLite.

#ifndef CONVOPT_TUNING_CACHE_H
#define CONVOPT_TUNING_CACHE_H

#include "convopt/Algebra/Config.h"
#include "convopt/Target/Target.h"
#include "llvm/Support/MemoryBufferRef.h"

namespace convopt {

/// Raise this when a configuration comes to mean other code. Entries of other
/// versions stay in the cache, but compiling passes them over.
constexpr int kCodeGeneratorVersion = 1;

/// What a configuration was tuned for.
struct Hardware {
  /// The GPU of an entry for a whole architecture.
  static constexpr StringRef kAnyGpu = "any";

  /// A GPU that `target` does not name goes by its `productName`, if given.
  static Hardware of(const Target &target, StringRef productName = {});

  std::string architecture, gpu;
};

struct CacheEntry {
  std::string problem; ///< Its key.
  Hardware hardware;
  Config config;
  /// Whether `seconds` was timed on a GPU, or is the cost model's estimate.
  bool measured;
  double seconds;
  int version = kCodeGeneratorVersion;

  StringRef origin() const { return measured ? "measured" : "predicted"; }
};

class Database;

class Cache {
public:
  /// $CONVOPT_CACHE, else convopt/tuning.sqlite in the user's cache folder.
  static std::string defaultPath();

  /// Never creates or changes the file. An absent one is an empty cache.
  static Expected<Cache> openToRead(StringRef path);
  static Expected<Cache> openToWrite(StringRef path);
  Cache(Cache &&) noexcept;
  Cache &operator=(Cache &&) noexcept;
  ~Cache();

  /// The best entry of `hardware`'s architecture. A measured one wins over a
  /// predicted one; then the very GPU's over the architecture's, and that over
  /// another GPU's.
  Expected<std::optional<CacheEntry>> lookup(StringRef problem,
                                             const Hardware &hardware) const;
  Expected<std::vector<CacheEntry>> entries() const;

  /// Stores all of `entries` or none, and gives the number that took effect. A
  /// measured entry gives way only to a faster measured one.
  Expected<int> store(ArrayRef<CacheEntry> entries);

  /// Every measurement is kept, winner or not.
  Error addSample(const CacheEntry &sample);
  Expected<std::vector<CacheEntry>> samples() const;

private:
  explicit Cache(std::unique_ptr<Database> database);
  Expected<std::vector<CacheEntry>>
  select(StringRef table, StringRef clauses,
         ArrayRef<StringRef> parameters = {}) const;

  /// Null for an empty cache that cannot be written.
  std::unique_ptr<Database> database;
};

/// One JSON object a line.
std::string toJsonLines(ArrayRef<CacheEntry> entries);
Expected<std::vector<CacheEntry>> fromJsonLines(llvm::MemoryBufferRef text);

} // namespace convopt

#endif // CONVOPT_TUNING_CACHE_H
