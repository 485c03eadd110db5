// The cache's queries. CacheFile.cpp has its tables.

#include "convopt/Tuning/Cache.h"

#include "Database.h"

#include <cmath>

using namespace convopt;
namespace json = llvm::json;

/// Every table but `corrections` starts with a subject's columns, and
/// `parametersOf` gives their values as ?1 to ?6.
static constexpr StringRef kIsSubject =
    "problem = ?1 AND version = ?2 AND target = ?3 AND gpu = ?4 AND "
    "multiprocessors = ?5 AND measured = ?6";

using Parameters = SmallVector<Database::Value, 8>;

static Parameters parametersOf(StringRef problem, const Hardware &hardware,
                               bool measured,
                               int version = kCodeGeneratorVersion) {
  return {problem,
          version,
          hardware.architecture,
          hardware.gpu,
          hardware.multiprocessors,
          int(measured)};
}

static Parameters parametersOf(const Subject &subject) {
  return parametersOf(subject.problem, subject.hardware, subject.measured);
}

Hardware Hardware::of(const Target &target, StringRef productName,
                      int multiprocessors) {
  StringRef gpu = target.namesGpu        ? target.gpu->name
                  : !productName.empty() ? productName
                                         : kAnyGpu;
  if (!multiprocessors && target.namesGpu)
    multiprocessors = target.gpu->multiprocessors;
  return {target.architecture->name.str(), gpu.str(), multiprocessors};
}

std::string Hardware::str() const {
  return architecture + ", GPU " + gpu +
         (multiprocessors ? " (" + std::to_string(multiprocessors) + " SMs)"
                          : "");
}

Expected<Config> convopt::parseStoredConfig(StringRef text, int version) {
  if (version == kCodeGeneratorVersion)
    return Config::parse(text);
  Config config;
  for (StringRef pair : llvm::split(text, ','))
    llvm::consumeError(
        config.set(pair.split('=').first, pair.split('=').second));
  return config;
}

//===----------------------------------------------------------------------===//
// Entries and samples
//===----------------------------------------------------------------------===//

static Expected<std::vector<CacheEntry>>
select(Database *database, const llvm::Twine &from,
       ArrayRef<Database::Value> parameters = {}) {
  std::vector<CacheEntry> found;
  if (!database)
    return found;
  std::string complaint;
  auto onRow = [&](Database::Row row) {
    CacheEntry entry{row.text(0), {row.text(2), row.text(3), row.integer(4)},
                     {},          row.integer(5) != 0,
                     row.real(7), row.integer(1)};
    if (Error error = parseStoredConfig(row.text(6), entry.version)
                          .moveInto(entry.config))
      complaint = toString(std::move(error));
    else if (!json::isUTF8(entry.problem + entry.hardware.str()) ||
             !std::isfinite(entry.seconds))
      complaint = "one of its entries is garbled";
    found.push_back(std::move(entry));
  };
  if (Error error =
          database->run(("SELECT * FROM " + from).str(), parameters, onRow))
    return error;
  if (!complaint.empty())
    return database->failure(CacheError::Kind::Corrupt, complaint);
  return found;
}

Expected<std::optional<CacheEntry>>
Cache::lookup(StringRef problem, const Hardware &hardware) const {
  auto found =
      select(database.get(),
             "entries WHERE problem = ?1 AND version = ?2 AND target = ?3 "
             "ORDER BY measured DESC, gpu = ?4 DESC, gpu = ?6 DESC, "
             "abs(multiprocessors - ?5), gpu LIMIT 1",
             {problem, kCodeGeneratorVersion, hardware.architecture,
              hardware.gpu, hardware.multiprocessors, Hardware::kAnyGpu});
  if (!found)
    return found.takeError();
  if (found->empty())
    return std::nullopt;
  return found->front();
}

Expected<std::vector<CacheEntry>> Cache::entries() const {
  return select(
      database.get(),
      "entries ORDER BY problem, target, gpu, multiprocessors, version");
}

Expected<std::vector<CacheEntry>> Cache::samples() const {
  return select(database.get(), "samples ORDER BY rowid");
}

Expected<std::vector<CacheEntry>>
Cache::samplesOf(const Subject &subject) const {
  return select(database.get(),
                "samples WHERE " + kIsSubject + " ORDER BY rowid",
                parametersOf(subject));
}

Expected<Results> Cache::results() const {
  Results results;
  if (Error error = entries().moveInto(results.entries))
    return error;
  if (Error error = samples().moveInto(results.samples))
    return error;
  return results;
}

/// Runs `sql` with the columns of `entry` as ?1 to ?8.
static Error runWith(Database &database, const CacheEntry &entry,
                     const llvm::Twine &sql) {
  std::string config = entry.config.str();
  Parameters parameters = parametersOf(entry.problem, entry.hardware,
                                       entry.measured, entry.version);
  parameters.append({config, entry.seconds});
  return database.run(sql.str(), parameters);
}

/// A sample that comes back, by way of another cache, is not added again.
static Error addSample(Database &database, const CacheEntry &sample) {
  return runWith(database, sample,
                 "INSERT INTO samples SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8 "
                 "WHERE NOT EXISTS (SELECT 1 FROM samples WHERE " +
                     kIsSubject + " AND config = ?7 AND seconds = ?8)");
}

static Error offer(Database &database, const CacheEntry &entry) {
  return runWith(database, entry,
                 "INSERT INTO entries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) "
                 "ON CONFLICT (problem, version, target, gpu, multiprocessors) "
                 "DO UPDATE SET measured = ?6, config = ?7, seconds = ?8 "
                 "WHERE NOT measured OR (?6 AND ?8 < seconds)");
}

Expected<int> Cache::merge(const Results &results) {
  int stored = 0;
  if (Error error = database->transaction([&]() -> Error {
        for (const CacheEntry &entry : results.entries) {
          if (Error error = offer(*database, entry))
            return error;
          stored += database->changes();
        }
        for (const CacheEntry &sample : results.samples)
          if (Error error = addSample(*database, sample))
            return error;
        return Error::success();
      }))
    return error;
  return stored;
}

Expected<bool> Cache::store(const CacheEntry &winner, ArrayRef<Config> beaten) {
  Parameters subject = parametersOf(winner.problem, winner.hardware,
                                    winner.measured, winner.version);
  std::string incumbent = ("entries WHERE " + kIsSubject).str();
  if (Error error = database->transaction([&]() -> Error {
        auto found = select(database.get(), incumbent, subject);
        if (!found)
          return found.takeError();
        if (!found->empty() && llvm::is_contained(beaten, (*found)[0].config))
          if (Error error = database->run("DELETE FROM " + incumbent, subject))
            return error;
        return offer(*database, winner);
      }))
    return error;
  return database->changes() > 0;
}

//===----------------------------------------------------------------------===//
// Journals and corrections
//===----------------------------------------------------------------------===//

/// Reads the JSON in the one column of each row.
template <typename T>
static Expected<std::vector<T>>
selectJson(Database *database, const llvm::Twine &sql,
           ArrayRef<Database::Value> parameters) {
  std::vector<T> found;
  // What cannot be read here is only done without.
  auto onRow = [&](Database::Row row) {
    auto value = llvm::expectedToOptional(parseJson(row.text(0)));
    json::Path::Root root;
    if (T parsed; value && fromJSON(*value, parsed, root))
      found.push_back(std::move(parsed));
  };
  if (database)
    if (Error error = database->run(sql.str(), parameters, onRow))
      return error;
  return found;
}

Error Cache::record(const Subject &subject, const Attempt &attempt) {
  std::string text = printJson(attempt);
  Parameters parameters = parametersOf(subject);
  parameters.push_back(text);
  return database->transaction([&]() -> Error {
    if (std::optional<double> seconds = attempt.outcome.measuredSeconds)
      if (Error error =
              addSample(*database, subject.entry(attempt.config, *seconds)))
        return error;
    return database->run(
        "INSERT INTO journal VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)", parameters);
  });
}

Expected<std::vector<Attempt>> Cache::journal(const Subject &subject) const {
  return selectJson<Attempt>(database.get(),
                             "SELECT attempt FROM journal WHERE " + kIsSubject +
                                 " ORDER BY rowid",
                             parametersOf(subject));
}

Error Cache::closeJournal(const Subject &subject) {
  return database->run(("DELETE FROM journal WHERE " + kIsSubject).str(),
                       parametersOf(subject));
}

Expected<Cache::Weights> Cache::correction(const Hardware &hardware) const {
  auto found = selectJson<Weights>(
      database.get(),
      "SELECT weights FROM corrections WHERE version = ?1 AND target = ?2 AND "
      "gpu = ?3 ORDER BY abs(multiprocessors - ?4) LIMIT 1",
      {kCodeGeneratorVersion, hardware.architecture, hardware.gpu,
       hardware.multiprocessors});
  if (!found)
    return found.takeError();
  return found->empty() ? Weights() : found->front();
}

Error Cache::storeCorrection(const Hardware &hardware, const Weights &weights) {
  json::Object object;
  for (const auto &[name, weight] : weights)
    object[name] = weight;
  return database->run(
      "INSERT OR REPLACE INTO corrections VALUES (?1, ?2, ?3, ?4, ?5)",
      {kCodeGeneratorVersion, hardware.architecture, hardware.gpu,
       hardware.multiprocessors, printJson(std::move(object))});
}
