// The path that a GPU takes, on the emulator, with a stopwatch that makes its
// times up.

#include "convopt/Tuning/Tuner.h"

#include "../Errors.h"
#include "convopt/Frontend/Source.h"

using namespace convopt;
using testing::HasSubstr;

constexpr StringRef kMatmul = R"(
  func.func @main(%a: tensor<40x64xf16>, %b: tensor<64x32xf16>) -> tensor<40x32xf16> {
    %c = convopt.matmul %a, %b : (tensor<40x64xf16>, tensor<64x32xf16>) -> tensor<40x32xf16>
    return %c : tensor<40x32xf16>
  })";

namespace {
class TunerTest : public testing::Test {
protected:
  TunerTest() {
    options.trials = 4;
    options.onTrial = [this](const Trial &trial) {
      trials.push_back(trial);
      return Error::success();
    };
  }

  /// The n-th call takes `times[n]`, or fails if that is 0.
  void script(std::vector<double> times) {
    options.stopwatch =
        [times, calls = 0](
            const Invocation &) mutable -> Expected<std::optional<double>> {
      if (double seconds = times.at(calls++))
        return seconds;
      return makeError("the stopwatch broke");
    };
  }
  Expected<Trial> search() { return tune(problems.front(), *device, options); }

  std::unique_ptr<Device> device = must(Device::open(DeviceKind::Emulator));
  std::unique_ptr<Source> source =
      must(Source::parse(llvm::MemoryBuffer::getMemBuffer(kMatmul)));
  std::vector<Problem> problems = must(source->findProblems({}));
  TuneOptions options;
  std::vector<Trial> trials;
};
} // namespace

TEST_F(TunerTest, TheFastestWins) {
  script({3, 0, 1, 2});
  Trial winner = must(search());
  ASSERT_EQ(trials.size(), 4u);
  EXPECT_EQ(trials[1].rejection, "the stopwatch broke");
  EXPECT_EQ(winner.candidate.config, trials[2].candidate.config);
  EXPECT_EQ(winner.measuredSeconds, 1);
}

TEST_F(TunerTest, AWrongResultNeverWins) {
  // The stopwatch spoils an input, so later candidates' results are wrong.
  options.stopwatch = [&](const Invocation &invocation) {
    must(device->fill(invocation.operands().arguments[0].address(), 0, 128));
    return std::optional(1.0 / (1 + trials.size()));
  };
  EXPECT_EQ(must(search()).measuredSeconds, 1);
  EXPECT_THAT(trials.back().rejection, HasSubstr("differ from the reference"));
}

TEST_F(TunerTest, SaysWhyNothingWon) {
  script({0, 0, 0, 0});
  EXPECT_THAT(errorOf(search()),
              testing::AllOf(HasSubstr("none of the 4"), HasSubstr("broke")));
}

TEST_F(TunerTest, WithoutAStopwatchTheModelsFavouriteWins) {
  Trial winner = must(search());
  EXPECT_EQ(trials.size(), 1u);
  EXPECT_EQ(winner.candidate.config,
            must(rankConfigs(problems.front(), options.target, {}))[0].config);
  EXPECT_FALSE(winner.measuredSeconds);
}

TEST(Strategy, DefaultLeavesRoomForAnotherTile) {
  std::vector<Candidate> ranked;
  for (int unroll = 1; unroll <= 4; ++unroll)
    ranked.push_back({Config().set(Key::Unroll, unroll), 1});
  ranked.push_back({Config().set(Key::TileM, 128), 1.07});
  auto chosen = chooseCandidates(ranked, Strategy::Default, 3, /*seed=*/0);
  ASSERT_EQ(chosen.size(), 3u);
  EXPECT_EQ(chosen[0].config, ranked[0].config);
  EXPECT_EQ(chosen[2].config, ranked[4].config);
}
