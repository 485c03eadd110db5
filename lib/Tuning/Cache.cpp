#include "convopt/Tuning/Cache.h"

#include "Database.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"

using namespace convopt;

constexpr int kSchemaVersion = 1;
/// "cnvo". It tells our files from other programs' databases.
constexpr int kApplicationId = 0x636E766F;

/// Winners and samples have the same columns, which `select` and `insert`
/// number.
static constexpr StringRef kColumns =
    "problem TEXT NOT NULL, version INTEGER NOT NULL, target TEXT NOT NULL, "
    "gpu TEXT NOT NULL, config TEXT NOT NULL, measured INTEGER NOT NULL, "
    "seconds REAL NOT NULL";

Hardware Hardware::of(const Target &target, StringRef productName) {
  StringRef gpu = target.namesGpu        ? target.gpu->name
                  : !productName.empty() ? productName
                                         : kAnyGpu;
  return {target.architecture->name.str(), gpu.str()};
}

std::string Cache::defaultPath() {
  using llvm::sys::Process;
  if (std::string path = Process::GetEnv("CONVOPT_CACHE").value_or("");
      !path.empty())
    return path;
  llvm::SmallString<128> path(Process::GetEnv("XDG_CACHE_HOME").value_or(""));
  if (path.empty() && llvm::sys::path::home_directory(path))
    llvm::sys::path::append(path, ".cache");
  llvm::sys::path::append(path, "convopt", "tuning.sqlite");
  return path.str().str();
}

Cache::Cache(std::unique_ptr<Database> database)
    : database(std::move(database)) {}
Cache::Cache(Cache &&) noexcept = default;
Cache &Cache::operator=(Cache &&) noexcept = default;
Cache::~Cache() = default;

/// Whether the database has our tables. If not, it has none at all.
static Expected<bool> hasSchema(Database &database) {
  int tables = 0, application = 0, version = 0;
  if (Error error = database.run(
          "SELECT (SELECT count(*) FROM sqlite_master), application_id, "
          "user_version FROM pragma_application_id, pragma_user_version",
          {}, [&](Database::Row row) {
            tables = row.integer(0);
            application = row.integer(1);
            version = row.integer(2);
          }))
    return error;
  if (tables == 0)
    return false;
  if (application != kApplicationId)
    return database.failure("it is another program's database");
  if (version != kSchemaVersion)
    return database.failure(
        llvm::formatv("its schema has version {0}, and this convopt reads {1}",
                      version, kSchemaVersion));
  return true;
}

static Error ensureSchema(Database &database) {
  Expected<bool> present = hasSchema(database);
  if (!present || *present)
    return present.takeError();
  for (const std::string &sql :
       {("CREATE TABLE entries (" + kColumns +
         ", PRIMARY KEY (problem, version, target, gpu))")
            .str(),
        ("CREATE TABLE samples (" + kColumns + ")").str(),
        "PRAGMA application_id = " + std::to_string(kApplicationId),
        "PRAGMA user_version = " + std::to_string(kSchemaVersion)})
    if (Error error = database.run(sql))
      return error;
  return Error::success();
}

Expected<Cache> Cache::openToRead(StringRef path) {
  if (!llvm::sys::fs::exists(path))
    return Cache(nullptr);
  auto database = Database::open(path, /*writable=*/false);
  if (!database)
    return database.takeError();
  Expected<bool> present = hasSchema(**database);
  if (!present)
    return present.takeError();
  return Cache(*present ? std::move(*database) : nullptr);
}

Expected<Cache> Cache::openToWrite(StringRef path) {
  // If this fails, so does opening, with the better message.
  (void)llvm::sys::fs::create_directories(llvm::sys::path::parent_path(path));
  auto database = Database::open(path, /*writable=*/true);
  if (!database)
    return database.takeError();
  if (Error error =
          (*database)->transaction([&] { return ensureSchema(**database); }))
    return error;
  return Cache(std::move(*database));
}

Expected<std::vector<CacheEntry>>
Cache::select(StringRef table, StringRef clauses,
              ArrayRef<StringRef> parameters) const {
  std::vector<CacheEntry> found;
  if (!database)
    return found;
  std::string complaint;
  auto onRow = [&](Database::Row row) {
    Expected<Config> config = Config::parse(row.text(4));
    if (config)
      found.push_back({row.text(0),
                       {row.text(2), row.text(3)},
                       *config,
                       row.integer(5) != 0,
                       row.real(6),
                       row.integer(1)});
    // Another version's configurations may have keys that this one lacks.
    else if (row.integer(1) != kCodeGeneratorVersion)
      llvm::consumeError(config.takeError());
    else
      complaint = toString(config.takeError());
  };
  SmallVector<Database::Value> values(parameters.begin(), parameters.end());
  if (Error error = database->run(
          ("SELECT * FROM " + table + " " + clauses).str(), values, onRow))
    return error;
  if (!complaint.empty())
    return database->failure(complaint);
  return found;
}

Expected<std::optional<CacheEntry>>
Cache::lookup(StringRef problem, const Hardware &hardware) const {
  auto found = select(
      "entries",
      "WHERE problem = ?1 AND version = ?2 AND target = ?3 "
      "ORDER BY measured DESC, gpu = ?4 DESC, gpu = ?5 DESC, gpu LIMIT 1",
      {problem, std::to_string(kCodeGeneratorVersion), hardware.architecture,
       hardware.gpu, Hardware::kAnyGpu});
  if (!found)
    return found.takeError();
  if (found->empty())
    return std::nullopt;
  return found->front();
}

Expected<std::vector<CacheEntry>> Cache::entries() const {
  return select("entries", "ORDER BY problem, target, gpu, version");
}

Expected<std::vector<CacheEntry>> Cache::samples() const {
  return select("samples", "ORDER BY rowid");
}

static Error insert(Database &database, StringRef table,
                    const CacheEntry &entry, StringRef onConflict = "") {
  return database.run(("INSERT INTO " + table +
                       " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) " + onConflict)
                          .str(),
                      {entry.problem, entry.version,
                       entry.hardware.architecture, entry.hardware.gpu,
                       entry.config.str(), int(entry.measured), entry.seconds});
}

Expected<int> Cache::store(ArrayRef<CacheEntry> entries) {
  int stored = 0;
  if (Error error = database->transaction([&]() -> Error {
        for (const CacheEntry &entry : entries) {
          if (Error error = insert(
                  *database, "entries", entry,
                  "ON CONFLICT (problem, version, target, gpu) DO UPDATE "
                  "SET config = ?5, measured = ?6, seconds = ?7 "
                  "WHERE NOT measured OR (?6 AND ?7 < seconds)"))
            return error;
          stored += database->changes();
        }
        return Error::success();
      }))
    return error;
  return stored;
}

Error Cache::addSample(const CacheEntry &sample) {
  return insert(*database, "samples", sample);
}
