// The tables `entries` and `samples`, and which configuration prevails in them.

#ifndef CONVOPT_LIB_TUNING_CACHEENTRIES_H
#define CONVOPT_LIB_TUNING_CACHEENTRIES_H

#include "Database.h"

namespace convopt::rows {

/// Every table but `corrections` starts with a subject's columns, and
/// `parametersOf` gives their values as ?1 to ?6.
constexpr StringRef kIsSubject =
    "problem = ?1 AND version = ?2 AND target = ?3 AND gpu = ?4 AND "
    "multiprocessors = ?5 AND measured = ?6";

using Parameters = SmallVector<Database::Value, 8>;
Parameters parametersOf(StringRef problem, const Hardware &hardware,
                        bool measured, int version = kCodeGeneratorVersion);

/// A row that cannot be read makes the cache corrupt; or, if `garbled` is
/// given, is counted there and left out. A null `database` has no rows.
Expected<std::vector<CacheEntry>>
select(Database *database, const llvm::Twine &from,
       ArrayRef<Database::Value> parameters = {}, int *garbled = nullptr);

/// The median of the last few `samples` of `entry`'s configuration, or its own
/// time if it has none. After a final, those are the final's; so no number of
/// older and luckier times outweighs them.
double currentSeconds(const CacheEntry &entry, ArrayRef<CacheEntry> samples);

/// Each of these must be part of a transaction.
Error addSample(Database &database, const CacheEntry &sample);
/// Whether `entry` took the place of the one that was stored.
Expected<bool> offer(Database &database, const CacheEntry &entry,
                     ArrayRef<Config> beaten = {});
/// Drops `entry`'s configuration from its subject, and from the predictions for
/// its whole architecture.
Error forget(Database &database, const CacheEntry &entry);

} // namespace convopt::rows

#endif // CONVOPT_LIB_TUNING_CACHEENTRIES_H
