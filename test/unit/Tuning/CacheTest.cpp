#include "convopt/Tuning/Cache.h"

#include "../Errors.h"
#include "../ScratchFolder.h"
#include "convopt/Support/Files.h"

#include <sqlite3.h>

using namespace convopt;
using testing::HasSubstr;

namespace {
class CacheTest : public testing::Test {
protected:
  /// An entry that is known by its number of stages.
  static CacheEntry entry(int stages, std::string gpu, bool measured,
                          double seconds = 1) {
    return {"conv",
            {"sm_80", std::move(gpu)},
            Config().set(Key::Stages, stages),
            measured,
            seconds};
  }
  int store(const CacheEntry &entry) {
    return must(must(Cache::openToWrite(path)).store(entry));
  }
  int stagesFor(StringRef target) {
    auto found =
        must(must(Cache::openToRead(path))
                 .lookup("conv", Hardware::of(must(Target::parse(target)))));
    return found ? found->config[Key::Stages] : -1;
  }
  void tamper(const char *sql) {
    sqlite3 *connection = nullptr;
    sqlite3_open(path.c_str(), &connection);
    EXPECT_EQ(sqlite3_exec(connection, sql, nullptr, nullptr, nullptr), 0);
    sqlite3_close(connection);
  }

  ScratchFolder folder;
  std::string path = folder / "cache.sqlite";
};
} // namespace

TEST_F(CacheTest, AbsentOrEmptyFileIsAnEmptyCache) {
  EXPECT_EQ(stagesFor("sm_80"), -1);
  EXPECT_FALSE(llvm::sys::fs::exists(path));
  must(writeOutput(path, ""));
  EXPECT_EQ(stagesFor("sm_80"), -1);
}

TEST_F(CacheTest, TheVeryGpuWinsOverItsArchitecture) {
  store(entry(1, "a30", true));
  EXPECT_EQ(stagesFor("a100"), 1);
  store(entry(2, "any", true));
  EXPECT_EQ(stagesFor("a100"), 2);
  store(entry(3, "a100", true));
  EXPECT_EQ(stagesFor("a100"), 3);
  EXPECT_EQ(stagesFor("sm_80"), 2);
  EXPECT_EQ(stagesFor("sm_86"), -1);
}

TEST_F(CacheTest, MeasuredAlwaysWins) {
  store(entry(1, "a100", false));
  store(entry(2, "a30", true));
  EXPECT_EQ(stagesFor("a100"), 2);
  EXPECT_EQ(store(entry(3, "a30", false, /*seconds=*/0.1)), 0);
  EXPECT_EQ(store(entry(4, "a100", true, /*seconds=*/9)), 1);
  EXPECT_EQ(stagesFor("a100"), 4);
}

TEST_F(CacheTest, OnlyAFasterMeasurementReplacesOne) {
  store(entry(1, "a100", true, 2));
  EXPECT_EQ(store(entry(2, "a100", true, 3)), 0);
  EXPECT_EQ(store(entry(3, "a100", true, 1)), 1);
  EXPECT_EQ(stagesFor("a100"), 3);
}

TEST_F(CacheTest, AnotherVersionsEntryIsKeptButNotUsed) {
  CacheEntry other = entry(1, "a100", true);
  ++other.version;
  store(other);
  EXPECT_EQ(stagesFor("a100"), -1);
  EXPECT_EQ(must(must(Cache::openToRead(path)).entries()).size(), 1u);
}

TEST_F(CacheTest, KeepsEverySample) {
  Cache cache = must(Cache::openToWrite(path));
  must(cache.addSample(entry(1, "a100", true, 2)));
  must(cache.addSample(entry(1, "a100", true, 3)));
  EXPECT_EQ(must(cache.samples()).size(), 2u);
  EXPECT_EQ(stagesFor("a100"), -1);
}

TEST_F(CacheTest, RefusesANewerSchema) {
  store(entry(1, "a100", true));
  tamper("PRAGMA user_version = 99");
  EXPECT_THAT(errorOf(Cache::openToRead(path)), HasSubstr("version 99"));
  EXPECT_THAT(errorOf(Cache::openToWrite(path)), HasSubstr("version 99"));
}

TEST_F(CacheTest, RefusesAnotherProgramsDatabase) {
  tamper("CREATE TABLE recipes (name)");
  EXPECT_THAT(errorOf(Cache::openToWrite(path)), HasSubstr("another program"));
}

TEST_F(CacheTest, ReportsAGarbledConfiguration) {
  store(entry(1, "a100", true));
  tamper("UPDATE entries SET config = 'stages=many'");
  EXPECT_THAT(errorOf(must(Cache::openToRead(path)).entries()),
              HasSubstr("stages=many"));
}
