// How long each cluster of a grid is, and which of them the busiest
// multiprocessors get. A launch without clusters has one for each block.
//
// *Work* is a count of ops. It is no time, but within one kernel twice the work
// is taken to need twice the time.

#ifndef CONVOPT_EMULATOR_TIMING_WORKLOAD_H
#define CONVOPT_EMULATOR_TIMING_WORKLOAD_H

#include "Timing/Trace.h"

namespace convopt::emulator::timing {

struct Task {
  uint64_t cluster;
  double work;
};

double workOf(std::span<const Task> tasks);

struct Workload {
  /// In the order in which they start.
  std::vector<Task> queue;
  double gridWork = 0;
  /// A longest cluster, from well within the grid if there is a choice; and
  /// the work of each of its warps.
  Task typical;
  std::vector<uint64_t> warpWork;
  /// The clusters whose work was counted.
  std::map<uint64_t, double> samples;
  bool isUneven = false;

  /// A cluster that was not counted is taken to be like the next one that was.
  /// In an uneven grid it may well not be, so that one runs in its place.
  Task taskOf(uint64_t cluster) const {
    auto next = samples.lower_bound(cluster);
    const auto [counted, work] = *(next == samples.end() ? --next : next);
    return {isUneven ? counted : cluster, work};
  }
};

/// The GPU has room for `places` clusters side by side.
Workload findWorkload(Scene &scene, uint64_t places);

/// Spreads any number of samples evenly over [0, 1), with no period that a grid
/// could share. Each `axis` gives another sequence.
double evenSample(uint64_t index, unsigned axis = 0);

} // namespace convopt::emulator::timing

#endif // CONVOPT_EMULATOR_TIMING_WORKLOAD_H
