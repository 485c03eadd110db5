// The best known configuration of each problem, and every measurement, kept in
// SQLite. Each change is one transaction, so writers may overlap or be killed.

#ifndef CONVOPT_TUNING_CACHE_H
#define CONVOPT_TUNING_CACHE_H

#include "convopt/Target/Target.h"
#include "convopt/Tuning/Attempt.h"
#include "llvm/Support/MemoryBufferRef.h"

#include <map>

namespace convopt {

/// Raise this when a configuration comes to mean other code. Compiling passes
/// over the entries of other versions, and searches start from them.
constexpr int kCodeGeneratorVersion = 1;

/// What a configuration was tuned for.
struct Hardware {
  /// The GPU of an entry for a whole architecture.
  static constexpr StringRef kAnyGpu = "any";

  /// A GPU that `target` does not name goes by its `productName`, if given.
  /// `multiprocessors` tells a product's variants and slices apart, and is by
  /// default that of the GPU named.
  static Hardware of(const Target &target, StringRef productName = {},
                     int multiprocessors = 0);

  /// "sm_80, GPU a100 (108 SMs)".
  std::string str() const;
  auto operator<=>(const Hardware &) const = default;

  std::string architecture, gpu;
  int multiprocessors = 0; ///< 0 if unknown.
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

/// What travels between caches: the winners, and the measurements behind them.
struct Results {
  std::vector<CacheEntry> entries, samples;
};

/// What one search is about.
struct Subject {
  CacheEntry entry(const Config &config, double seconds) const {
    return {problem, hardware, config, measured, seconds};
  }

  std::string problem;
  Hardware hardware;
  bool measured;
};

/// Why a cache cannot be used.
class CacheError : public llvm::ErrorInfo<CacheError> {
public:
  enum class Kind : uint8_t {
    Corrupt,
    Foreign,     ///< Another program's, or another schema's.
    Unavailable, ///< Read-only, full, locked or out of reach.
  };

  CacheError(Kind kind, StringRef path, const llvm::Twine &reason)
      : kind(kind), path(path), reason(reason.str()) {}
  void log(raw_ostream &os) const override;
  std::error_code convertToErrorCode() const override {
    return llvm::inconvertibleErrorCode();
  }

  static char ID;
  Kind kind;
  std::string path, reason;
};

class Database;

class Cache {
public:
  /// $CONVOPT_CACHE, else convopt/tuning.sqlite in the user's cache folder.
  static std::string defaultPath();

  /// Never creates the file or changes its contents. An absent one is an empty
  /// cache.
  static Expected<Cache> openToRead(StringRef path);
  /// Renames a corrupt file, tells `warn`, and starts afresh.
  static Expected<Cache>
  openToWrite(StringRef path,
              llvm::function_ref<void(const llvm::Twine &)> warn);
  /// An empty cache that cannot be written.
  Cache();
  Cache(Cache &&) noexcept;
  Cache &operator=(Cache &&) noexcept;
  ~Cache();

  /// The best entry of `hardware`'s architecture. A measured one wins over a
  /// predicted one; then the very GPU's over that of one with the same name,
  /// that over the architecture's, and that over another GPU's.
  Expected<std::optional<CacheEntry>> lookup(StringRef problem,
                                             const Hardware &hardware) const;
  Expected<std::vector<CacheEntry>> entries() const;
  Expected<std::vector<CacheEntry>> samples() const;
  Expected<std::vector<CacheEntry>> samplesOf(const Subject &subject) const;
  Expected<Results> results() const;

  /// Stores all of `results` or none, and gives the number of entries that took
  /// effect. A measured entry gives way only to a faster measured one.
  Expected<int> merge(const Results &results);
  /// As `merge`, but an entry whose configuration is among those that `winner`
  /// has `beaten` gives way whatever its time: that was taken on another day.
  Expected<bool> store(const CacheEntry &winner, ArrayRef<Config> beaten = {});

  /// Adds to the search's journal, and keeps a measurement as a sample.
  Error record(const Subject &subject, const Attempt &attempt);
  /// The attempts of a search that has not ended, in order.
  Expected<std::vector<Attempt>> journal(const Subject &subject) const;
  Error closeJournal(const Subject &subject);

  /// The weights of the Correction that was fitted for this GPU, if any.
  using Weights = std::map<std::string, double>;
  Expected<Weights> correction(const Hardware &hardware) const;
  Error storeCorrection(const Hardware &hardware, const Weights &weights);

private:
  explicit Cache(std::unique_ptr<Database> database);

  std::unique_ptr<Database> database;
};

/// One JSON object a line: an entry, with its samples.
std::string toJsonLines(const Results &results);
Expected<Results> fromJsonLines(llvm::MemoryBufferRef text);

/// Reads a configuration that `version` stored. Another version's may have keys
/// and values that this one lacks, which are left out.
Expected<Config> parseStoredConfig(StringRef text, int version);

} // namespace convopt

#endif // CONVOPT_TUNING_CACHE_H
