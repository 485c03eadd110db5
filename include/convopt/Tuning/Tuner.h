// Searching for a problem's best configuration.

#ifndef CONVOPT_TUNING_TUNER_H
#define CONVOPT_TUNING_TUNER_H

#include "convopt/Execution/Invocation.h"
#include "convopt/Tuning/Space.h"
#include "convopt/Tuning/Strategy.h"

namespace convopt {

/// What came of trying one configuration.
struct Trial {
  Candidate candidate;
  /// Why it may not win, as in "spills 16 bytes a thread"; or empty.
  std::string rejection;
  /// The most that one of its kernels takes, if ptxas was there to tell.
  std::optional<int> registers;
  /// Only ever from a GPU.
  std::optional<double> measuredSeconds;
};

/// Gives the seconds of one call, or nothing on a device that cannot tell.
using Stopwatch =
    std::function<Expected<std::optional<double>>(const Invocation &)>;
/// The median of Device::time.
Expected<std::optional<double>> timeOnDevice(const Invocation &invocation);

struct TuneOptions {
  Target target = Target::fallback();
  Config pins;
  Strategy strategy = Strategy::Default;
  /// The most candidates to try.
  size_t trials = 32;
  /// After this long the search ends, as soon as it has a winner.
  std::optional<double> seconds;
  uint64_t seed = 0;
  /// With one, every candidate is checked whole and timed. Without, the device
  /// is the emulator, and the model's favourite wins once a few of its blocks
  /// have passed.
  Stopwatch stopwatch;
  /// Hears of each trial as it ends. An error stops the search.
  std::function<Error(const Trial &)> onTrial;
};

/// Gives the winning trial.
Expected<Trial> tune(const Problem &problem, Device &device,
                     const TuneOptions &options);

} // namespace convopt

#endif // CONVOPT_TUNING_TUNER_H
