// Where the cache lies, what its tables are, and what becomes of a bad file.

#include "convopt/Tuning/Cache.h"

#include "Database.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"

using namespace convopt;
namespace fs = llvm::sys::fs;
using Kind = CacheError::Kind;

constexpr int kSchemaVersion = 2;
/// "cnvo". It tells our files from other programs' databases.
constexpr int kApplicationId = 0x636E766F;
/// To open a corrupt file, then the gap that it leaves, and then the new one.
constexpr int kMaxTries = 3;

static std::vector<std::string> schema() {
  std::string key = "version, target, gpu, multiprocessors";
  std::string where = "version INTEGER NOT NULL, target TEXT NOT NULL, "
                      "gpu TEXT NOT NULL, multiprocessors INTEGER NOT NULL";
  std::string subject =
      "problem TEXT NOT NULL, " + where + ", measured INTEGER NOT NULL";
  std::string entry = subject + ", config TEXT NOT NULL, seconds REAL NOT NULL";
  return {
      "CREATE TABLE entries (" + entry + ", PRIMARY KEY (problem, " + key +
          "))",
      "CREATE TABLE samples (" + entry + ")",
      "CREATE INDEX samples_by_seconds ON samples (seconds)",
      "CREATE TABLE journal (" + subject + ", attempt TEXT NOT NULL)",
      "CREATE TABLE corrections (" + where +
          ", weights TEXT NOT NULL, PRIMARY KEY (" + key + "))",
      "PRAGMA application_id = " + std::to_string(kApplicationId),
  };
}

char CacheError::ID;

void CacheError::log(raw_ostream &os) const {
  os << "cannot use the tuning cache '" << path << "': " << reason << "; "
     << (kind == Kind::Corrupt ? "let conv-tune set it aside, or " : "")
     << "name another with --cache";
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

Cache::Cache() = default;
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
    return database.failure(Kind::Foreign, "it is another program's database");
  if (version != kSchemaVersion)
    return database.failure(
        Kind::Foreign,
        llvm::formatv("its schema has version {0}, from {1} convopt than this "
                      "one, which reads version {2}",
                      version,
                      version > kSchemaVersion ? "a newer" : "an older",
                      kSchemaVersion));
  return true;
}

Expected<Cache> Cache::openToRead(StringRef path) {
  if (!fs::exists(path))
    return Cache();
  auto database = Database::open(path, /*create=*/false);
  if (!database)
    return database.takeError();
  Expected<bool> present = hasSchema(**database);
  if (!present)
    return present.takeError();
  return *present ? Cache(std::move(*database)) : Cache();
}

static Error checkPages(Database &database) {
  std::string verdict;
  if (Error error =
          database.run("PRAGMA quick_check(1)", {},
                       [&](Database::Row row) { verdict = row.text(0); }))
    return error;
  if (verdict != "ok")
    return database.failure(Kind::Corrupt, "some of its pages are damaged");
  return Error::success();
}

/// Always writes, so that a cache which takes nothing is found out at once.
static Error prepare(Database &database) {
  Expected<bool> present = hasSchema(database);
  if (!present)
    return present.takeError();
  if (Error error = checkPages(database))
    return error;
  if (!*present)
    for (const std::string &sql : schema())
      if (Error error = database.run(sql))
        return error;
  return database.run("PRAGMA user_version = " +
                      std::to_string(kSchemaVersion));
}

/// Renames the file, and its rollback journal, to a name that is still free.
static Expected<std::string> setAside(const CacheError &fault) {
  std::string name = fault.path + ".corrupt";
  for (int number = 2; fs::exists(name); ++number)
    name = fault.path + ".corrupt" + std::to_string(number);
  if (std::error_code code = fs::rename(fault.path, name))
    return llvm::make_error<CacheError>(
        Kind::Unavailable, fault.path,
        fault.reason + ", and it cannot be set aside (" + code.message() + ")");
  (void)fs::rename(fault.path + "-journal", name + "-journal");
  return name;
}

static std::optional<fs::UniqueID> identityOf(StringRef path) {
  fs::UniqueID identity;
  if (fs::getUniqueID(path, identity))
    return std::nullopt;
  return identity;
}

Expected<Cache>
Cache::openToWrite(StringRef path,
                   llvm::function_ref<void(const llvm::Twine &)> warn) {
  auto open = [&]() -> Expected<Cache> {
    // Reading comes first, so that a garbled file is set aside untouched.
    Expected<Cache> readable = openToRead(path);
    if (Error error =
            readable ? readable->entries().takeError() : readable.takeError())
      return error;
    auto database = Database::open(path, /*create=*/true);
    if (!database)
      return database.takeError();
    if (Error error =
            (*database)->transaction([&] { return prepare(**database); }))
      return error;
    return Cache(std::move(*database));
  };

  // If this fails, so does opening, with the better message.
  (void)fs::create_directories(llvm::sys::path::parent_path(path));
  for (int tries = 1;; ++tries) {
    std::optional<fs::UniqueID> opened = identityOf(path);
    Expected<Cache> cache = open();
    if (cache || tries == kMaxTries)
      return cache;
    auto recover = [&](std::unique_ptr<CacheError> fault) -> Error {
      // Another process has been quicker, and its new file is not to blame.
      if (identityOf(path) != opened)
        return Error::success();
      if (fault->kind != Kind::Corrupt || !fs::is_regular_file(path))
        return Error(std::move(fault));
      Expected<std::string> name = setAside(*fault);
      if (!name)
        return name.takeError();
      warn(llvm::formatv("the tuning cache '{0}' is corrupt ({1}); it is set "
                         "aside as '{2}', and a new one takes its place",
                         path, fault->reason, *name));
      return Error::success();
    };
    if (Error error = FolderLock(path).hold(/*alone=*/true, [&] {
          return llvm::handleErrors(cache.takeError(), recover);
        }))
      return error;
  }
}
