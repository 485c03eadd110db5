// The least of many noisy times is mostly the luckiest. So the leaders are
// timed afresh, and in turn, so that a drifting clock treats them alike.

#include "Final.h"

using namespace convopt;

constexpr size_t kMaxLeaders = 4;
/// A leader takes at most this many times as long as the fastest.
constexpr double kLeadersSpread = 1.1;
constexpr int kRounds = 3;
/// Measured times within this factor are a tie.
constexpr double kNoise = 1.01;

namespace {
class Final {
public:
  Final(Bench &bench, Listener &listener) : bench(bench), listener(listener) {}

  /// Null if a leader has failed.
  Expected<Trial *> decide(ArrayRef<Trial *> leaders);

private:
  Expected<Outcome> run(Bench::Step step, Trial &trial);
  Error retime(ArrayRef<Trial *> leaders);

  Bench &bench;
  Listener &listener;
};
} // namespace

static std::vector<Trial *> leadersOf(llvm::MutableArrayRef<Trial> trials) {
  std::vector<Trial *> leaders;
  for (Trial &trial : trials)
    if (trial.outcome.isSound())
      leaders.push_back(&trial);
  std::ranges::stable_sort(leaders, {}, &Trial::seconds);
  // A prediction has no noise, and so no ties to break.
  size_t most =
      !leaders.empty() && leaders[0]->outcome.measuredSeconds ? kMaxLeaders : 1;
  while (leaders.size() > most ||
         (leaders.size() > 1 &&
          leaders.back()->seconds() > kLeadersSpread * leaders[0]->seconds()))
    leaders.pop_back();
  return leaders;
}

Expected<Outcome> Final::run(Bench::Step step, Trial &trial) {
  Expected<Outcome> outcome = bench.run(step, trial.config);
  if (outcome && outcome->isSound()) {
    trial.outcome.registers = outcome->registers;
    trial.outcome.sharedBytes = outcome->sharedBytes;
  } else if (outcome) {
    trial.outcome.rejection = outcome->rejection;
    trial.outcome.measuredSeconds.reset();
    listener.disqualified(trial);
  }
  return outcome;
}

Error Final::retime(ArrayRef<Trial *> leaders) {
  std::vector<std::vector<double>> times(leaders.size());
  for (int round = 0; round < kRounds; ++round) {
    for (auto [leader, own] : llvm::zip_equal(leaders, times)) {
      Expected<Outcome> outcome = run(Bench::Step::Retime, *leader);
      if (!outcome || !outcome->isSound())
        return outcome.takeError();
      own.push_back(outcome->measuredSeconds.value_or(leader->seconds()));
      listener.retimed(leader->config, own.back());
    }
  }
  for (auto [leader, own] : llvm::zip_equal(leaders, times)) {
    llvm::sort(own);
    leader->outcome.measuredSeconds = own[kRounds / 2];
  }
  return Error::success();
}

Expected<Trial *> Final::decide(ArrayRef<Trial *> leaders) {
  if (leaders.front()->outcome.measuredSeconds)
    if (Error error = retime(leaders))
      return error;
  if (llvm::any_of(leaders, [](Trial *one) { return !one->outcome.isSound(); }))
    return nullptr;

  // A tie goes to the kernel that leaves the most to others.
  double fastest = std::ranges::min(leaders, {}, &Trial::seconds)->seconds();
  Trial *best = std::ranges::min(leaders, {}, [&](const Trial *trial) {
    return std::tuple(trial->seconds() > kNoise * fastest,
                      trial->outcome.sharedBytes, trial->outcome.registers,
                      trial->config.str());
  });
  Expected<Outcome> outcome = run(Bench::Step::Confirm, *best);
  if (!outcome)
    return outcome.takeError();
  return outcome->isSound() ? best : nullptr;
}

Expected<std::optional<size_t>>
convopt::holdFinal(llvm::MutableArrayRef<Trial> trials, Bench &bench,
                   Listener &listener) {
  for (std::vector<Trial *> leaders; !(leaders = leadersOf(trials)).empty();) {
    Expected<Trial *> winner = Final(bench, listener).decide(leaders);
    if (!winner)
      return winner.takeError();
    if (*winner)
      return *winner - trials.data();
  }
  return std::nullopt;
}
