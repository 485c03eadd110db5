// The legal configurations of a problem.

#ifndef CONVOPT_TUNING_SPACE_H
#define CONVOPT_TUNING_SPACE_H

#include "convopt/Algebra/Config.h"
#include "convopt/Target/Target.h"
#include "convopt/Tuning/Problem.h"

namespace convopt {

struct Candidate {
  /// Complete: as pins, it leaves the compiler no choice.
  Config config;
  /// The cost model's estimate for all of the op's kernels. Not a measurement.
  double predictedSeconds;
};

/// The legal configurations that satisfy `pins`, the most promising first. If
/// there is none, the error says which rule the pins break.
Expected<std::vector<Candidate>>
rankConfigs(const Problem &problem, const Target &target, const Config &pins);

/// Why the complete `config` is not legal for `problem`.
Error checkConfig(const Problem &problem, const Target &target,
                  const Config &config);

/// Whether `key` means anything to `op`. One that does not is left out of its
/// configurations, and so cannot be pinned.
bool applies(Key key, mlir::Operation *op);

} // namespace convopt

#endif // CONVOPT_TUNING_SPACE_H
