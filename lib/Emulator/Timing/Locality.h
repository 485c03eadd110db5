// Which of a launch's traffic goes beyond L2 to DRAM.

#ifndef CONVOPT_EMULATOR_TIMING_LOCALITY_H
#define CONVOPT_EMULATOR_TIMING_LOCALITY_H

#include "Timing/Workload.h"

namespace convopt::emulator::timing {

struct Misses {
  /// The share of a stream's requested bytes that DRAM moves, or could have
  /// moved in the same time.
  double fetched = 1;
  /// The share that waits for DRAM. It is larger when several blocks ask for
  /// the same bytes at once.
  double late = 1;
  /// The share that L2 serves. The rest merge with other SMs' requests.
  double served = 1;
};

struct Locality {
  /// By stream. One that is not listed always misses.
  std::vector<Misses> streams;
  /// The distinct bytes that the launch touches in each region.
  std::vector<double> touchedBytes;

  Misses of(unsigned stream) const {
    return stream < streams.size() ? streams[stream] : Misses{};
  }
};

/// What earlier launches of a call have left in L2.
class Residents {
public:
  double bytesOf(Region region) const;
  /// Adds what a launch has touched, and evicts the least recently used.
  void update(const Regions &regions, const Locality &locality, const Gpu &gpu);

private:
  /// The most recent first.
  std::vector<std::pair<Region, double>> entries;
};

/// `waveSize` clusters run at once.
Locality findLocality(Scene &scene, const Workload &workload, uint64_t waveSize,
                      const Residents &residents);

} // namespace convopt::emulator::timing

#endif // CONVOPT_EMULATOR_TIMING_LOCALITY_H
