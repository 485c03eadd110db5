#include "CacheEntries.h"

#include <cmath>

using namespace convopt;
using namespace convopt::rows;

/// As many as a final takes of each leader.
constexpr size_t kLatestSamples = 3;
/// A final may give a tie to the slower by this factor, which must not be
/// undone.
constexpr double kNoise = 1.01;

Parameters rows::parametersOf(StringRef problem, const Hardware &hardware,
                              bool measured, int version) {
  return {problem,
          version,
          hardware.architecture,
          hardware.gpu,
          hardware.multiprocessors,
          int(measured)};
}

static Expected<CacheEntry> parseRow(Database::Row row) {
  CacheEntry entry{row.text(0), {row.text(2), row.text(3), row.integer(4)},
                   {},          row.integer(5) != 0,
                   row.real(7), row.integer(1)};
  if (Error error =
          parseStoredConfig(row.text(6), entry.version).moveInto(entry.config))
    return error;
  if (!llvm::json::isUTF8(entry.problem + entry.hardware.str()) ||
      !std::isfinite(entry.seconds) || entry.seconds < 0)
    return makeError("one of its entries is garbled");
  return entry;
}

Expected<std::vector<CacheEntry>>
rows::select(Database *database, const llvm::Twine &from,
             ArrayRef<Database::Value> parameters, int *garbled) {
  std::vector<CacheEntry> found;
  if (!database)
    return found;
  std::string complaint;
  auto onRow = [&](Database::Row row) {
    Expected<CacheEntry> entry = parseRow(row);
    if (!entry) {
      complaint = toString(entry.takeError());
      if (garbled)
        ++*garbled;
    } else if (!entry->isBlank()) {
      found.push_back(std::move(*entry));
    }
  };
  if (Error error =
          database->run(("SELECT * FROM " + from).str(), parameters, onRow))
    return error;
  if (!complaint.empty() && !garbled)
    return database->failure(CacheError::Kind::Corrupt, complaint);
  return found;
}

double rows::currentSeconds(const CacheEntry &entry,
                            ArrayRef<CacheEntry> samples) {
  SmallVector<double> times;
  for (const CacheEntry &sample : llvm::reverse(samples))
    if (times.size() < kLatestSamples && sample.config == entry.config &&
        sample.measured == entry.measured && sample.hardware == entry.hardware)
      times.push_back(sample.seconds);
  llvm::sort(times);
  return times.empty() ? entry.seconds : times[times.size() / 2];
}

/// Runs `sql` with the columns of `entry` as ?1 to ?8.
static Error runWith(Database &database, const CacheEntry &entry,
                     const llvm::Twine &sql) {
  std::string config = entry.config.str();
  Parameters parameters = parametersOf(entry.problem, entry.hardware,
                                       entry.measured, entry.version);
  parameters.push_back(config);
  std::string text = sql.str();
  // SQLite refuses a parameter beyond the last that a statement names.
  if (StringRef(text).contains("?8"))
    parameters.push_back(entry.seconds);
  return database.run(text, parameters);
}

static Error dropSamples(Database &database, const CacheEntry &entry) {
  return runWith(database, entry,
                 "DELETE FROM samples WHERE " + kIsSubject +
                     " AND config = ?7");
}

/// A sample that comes back, by way of another cache, is not added again. A
/// prediction has no noise, so one of each configuration is enough.
Error rows::addSample(Database &database, const CacheEntry &sample) {
  if (!sample.measured)
    if (Error error = dropSamples(database, sample))
      return error;
  return runWith(database, sample,
                 "INSERT INTO samples SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8 "
                 "WHERE NOT EXISTS (SELECT 1 FROM samples WHERE " +
                     kIsSubject + " AND config = ?7 AND seconds = ?8)");
}

static Expected<bool> prevails(Database &database, const CacheEntry &challenger,
                               const CacheEntry &incumbent,
                               ArrayRef<Config> beaten) {
  if (challenger.measured != incumbent.measured)
    return challenger.measured;
  if (llvm::is_contained(beaten, incumbent.config))
    return true;
  if (!challenger.measured || challenger.config == incumbent.config)
    return challenger.seconds < incumbent.seconds;
  int garbled = 0;
  auto samples =
      select(&database, "samples WHERE " + kIsSubject + " ORDER BY rowid",
             parametersOf(incumbent.problem, incumbent.hardware,
                          incumbent.measured, incumbent.version),
             &garbled);
  if (!samples)
    return samples.takeError();
  return kNoise * currentSeconds(challenger, *samples) <
         currentSeconds(incumbent, *samples);
}

Expected<bool> rows::offer(Database &database, const CacheEntry &entry,
                           ArrayRef<Config> beaten) {
  auto found =
      select(&database,
             "entries WHERE problem = ?1 AND version = ?2 AND target = ?3 AND "
             "gpu = ?4 AND multiprocessors = ?5",
             ArrayRef(parametersOf(entry.problem, entry.hardware,
                                   entry.measured, entry.version))
                 .drop_back());
  if (!found)
    return found.takeError();
  bool wins = true;
  for (const CacheEntry &incumbent : *found) {
    if (Error error =
            prevails(database, entry, incumbent, beaten).moveInto(wins))
      return error;
    // A measured loser has its samples to go by. A predicted one becomes one.
    const CacheEntry &loser = wins ? incumbent : entry;
    if (!loser.measured && entry.config != incumbent.config)
      if (Error error = addSample(database, loser))
        return error;
  }
  if (!wins)
    return false;
  if (!entry.measured)
    if (Error error = dropSamples(database, entry))
      return error;
  if (Error error =
          runWith(database, entry,
                  "INSERT OR REPLACE INTO entries VALUES (?1, ?2, ?3, "
                  "?4, ?5, ?6, ?7, ?8)"))
    return error;
  return true;
}

Error rows::forget(Database &database, const CacheEntry &entry) {
  for (StringRef table : {"entries", "samples"})
    if (Error error = runWith(
            database, entry,
            "DELETE FROM " + table + " WHERE config = ?7 AND ((" + kIsSubject +
                ") OR (problem = ?1 AND version = ?2 AND target = ?3 AND NOT "
                "measured))"))
      return error;
  return Error::success();
}
