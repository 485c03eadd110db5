#include "convopt/Schedule/Config.h"

#include "convopt/Schedule/Keys.h"

#include "gtest/gtest.h"

using namespace convopt;

static Config parsed(StringRef text) { return cantFail(Config::parse(text)); }

static std::string refusal(StringRef text) {
  return toString(Config::parse(text).takeError());
}

TEST(Config, PrintsWhatItParsesInTheOrderOfKeys) {
  EXPECT_EQ(parsed("tile_m = 128, im2win=global").str(),
            "im2win=global,tile_m=128");
}

TEST(Config, SatisfiesOnlyThePinsThatItAgreesWith) {
  Config config = parsed("tile_m=128,stages=3");
  EXPECT_TRUE(config.satisfies(parsed("stages=3")));
  EXPECT_FALSE(config.satisfies(parsed("stages=4")));
}

TEST(Config, NamesTheValueAndItsLimit) {
  EXPECT_EQ(refusal("warps_n=3"),
            "warps_n=3 must be a power of two from 1 to 16");
  EXPECT_EQ(refusal("atom=dp4a"), "atom=dp4a is not one of fma, mma, wgmma");
  EXPECT_EQ(refusal("stages=2,stages=3"),
            "the configuration gives stages two values; keep one");
}

TEST(Config, AKeyNeedsItsCondition) {
  auto unmet = [](Owner owner, StringRef text) -> std::string {
    std::optional<Key> key = findUnmetCondition(owner, parsed(text));
    return key ? explainCondition(*key, parsed(text)) : "";
  };
  EXPECT_EQ(unmet(Owner::Tiling, "cluster=2"),
            "cluster=2 needs producer=1, which needs atom=wgmma");
  EXPECT_EQ(unmet(Owner::Tiling, "producer=1"), "producer=1 needs atom=wgmma");
  EXPECT_EQ(unmet(Owner::Arrangement, "halo=8"), "halo=8 needs im2win=shared");
  EXPECT_EQ(unmet(Owner::Tiling, "atom=wgmma,producer=1,cluster=2"), "");
  // A default asks for nothing, and another owner's key is not looked at.
  EXPECT_EQ(unmet(Owner::Tiling, "cluster=1,halo=8"), "");
}
