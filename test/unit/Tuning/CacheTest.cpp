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
  Expected<Cache> openToWrite() {
    return Cache::openToWrite(
        path, [&](const llvm::Twine &text) { warnings += text.str(); });
  }
  int store(const CacheEntry &entry, ArrayRef<Config> beaten = {}) {
    return must(must(openToWrite()).store(entry, beaten));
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
  std::string path = folder / "cache.sqlite", warnings;
  Subject subject{"conv", {"sm_80", "a100"}, /*measured=*/true};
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

TEST_F(CacheTest, AnotherVersionsUnknownKeysAreLeftOut) {
  store(entry(3, "a100", true));
  tamper("UPDATE entries SET version = 0, config = 'colour=red,stages=3'");
  EXPECT_EQ(must(must(openToWrite()).entries()).at(0).config.str(), "stages=3");
  EXPECT_EQ(warnings, "");
}

TEST_F(CacheTest, AWinnerReplacesWhatItHasBeatenWhateverTheOldTime) {
  CacheEntry lucky = entry(1, "a100", true, 1);
  store(lucky);
  EXPECT_EQ(store(entry(2, "a100", false, 2), lucky.config), 0);
  EXPECT_EQ(store(entry(3, "a100", true, 2), Config()), 0);
  EXPECT_EQ(store(entry(4, "a100", true, 2), lucky.config), 1);
  EXPECT_EQ(stagesFor("a100"), 4);
}

TEST_F(CacheTest, TheNumberOfMultiprocessorsTellsGpusApart) {
  CacheEntry slice = entry(1, "a100", true, 9), whole = entry(2, "a100", true);
  slice.hardware.multiprocessors = 14;
  whole.hardware.multiprocessors = 108;
  store(whole);
  EXPECT_EQ(store(slice), 1);
  EXPECT_EQ(stagesFor("a100"), 2);
  EXPECT_EQ(must(must(openToWrite()).lookup("conv", slice.hardware))->config,
            slice.config);
}

TEST_F(CacheTest, SamplesOutliveTheJournal) {
  Cache cache = must(openToWrite());
  Config config = Config().set(Key::Stages, 1);
  must(cache.record(subject, {config, "llm", {"", 64, 1024, 2.0}}));
  must(cache.record(subject, {config, "search", {"spills"}}));
  std::vector<Attempt> journal = must(cache.journal(subject));
  ASSERT_EQ(journal.size(), 2u);
  EXPECT_EQ(journal[0].proposer, "llm");
  EXPECT_EQ(journal[0].outcome.registers, 64);
  EXPECT_EQ(journal[1].outcome.rejection, "spills");
  EXPECT_TRUE(must(cache.journal({"conv", subject.hardware, false})).empty());

  must(cache.closeJournal(subject));
  EXPECT_TRUE(must(cache.journal(subject)).empty());
  EXPECT_EQ(must(cache.samplesOf(subject)).size(), 1u);
  EXPECT_EQ(stagesFor("a100"), -1);
}

TEST_F(CacheTest, MergingTwiceAddsNothing) {
  Cache cache = must(openToWrite());
  Results results = {{entry(1, "a100", true, 2)},
                     {entry(1, "a100", true, 2), entry(1, "a100", true, 3)}};
  EXPECT_EQ(must(cache.merge(results)), 1);
  std::string text = toJsonLines(must(cache.results()));
  EXPECT_EQ(must(cache.merge(must(fromJsonLines({text, "export"})))), 0);
  EXPECT_EQ(must(cache.samples()).size(), 2u);
}

TEST_F(CacheTest, RefusesANewerSchema) {
  store(entry(1, "a100", true));
  tamper("PRAGMA user_version = 99");
  EXPECT_THAT(errorOf(Cache::openToRead(path)), HasSubstr("version 99"));
  EXPECT_THAT(errorOf(openToWrite()), HasSubstr("version 99"));
}

TEST_F(CacheTest, RefusesAnotherProgramsDatabase) {
  tamper("CREATE TABLE recipes (name)");
  EXPECT_THAT(errorOf(openToWrite()), HasSubstr("another program"));
}

TEST_F(CacheTest, ReportsAGarbledConfiguration) {
  store(entry(1, "a100", true));
  tamper("UPDATE entries SET config = 'stages=many'");
  EXPECT_THAT(errorOf(must(Cache::openToRead(path)).entries()),
              HasSubstr("stages=many"));
}

TEST_F(CacheTest, EachCorruptFileIsSetAsideUnderItsOwnName) {
  for (StringRef name : {".corrupt", ".corrupt2"}) {
    std::string rubbish = std::string(1000, 'x') + name.str();
    must(writeOutput(path, rubbish));
    EXPECT_EQ(store(entry(1, "a100", true)), 1);
    EXPECT_EQ(must(readBytes(path + name.str()))->getBuffer(), rubbish);
    EXPECT_THAT(warnings, HasSubstr(path + name.str() + "'"));
  }
}
