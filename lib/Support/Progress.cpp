#include "convopt/Support/Progress.h"

#include <atomic>
#include <condition_variable>

using namespace convopt;
using Clock = std::chrono::steady_clock;

static std::atomic<const char *> stage = "reading the program";
static std::atomic<size_t> stepsDone, stepsInAll;

void convopt::beginStage(const char *what, size_t steps) {
  stepsDone = 0;
  stepsInAll = steps;
  stage = what;
}

void convopt::finishStep() { ++stepsDone; }

static std::string describe(std::chrono::duration<double> elapsed) {
  std::string line =
      llvm::formatv("{0:f0} s: {1}", elapsed.count(), stage.load());
  if (size_t all = stepsInAll)
    line += llvm::formatv(", {0} of {1}", std::min(stepsDone.load(), all), all);
  return line;
}

ProgressReport::ProgressReport(std::chrono::duration<double> period,
                               std::function<void(const std::string &)> show)
    : thread([=, start = Clock::now()](const std::stop_token &stop) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any ending;
        while (!ending.wait_for(lock, stop, period,
                                [&] { return stop.stop_requested(); }))
          show(describe(Clock::now() - start));
      }) {}
