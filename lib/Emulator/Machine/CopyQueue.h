// The asynchronous copies that a warp has in flight. Each thread has its own
// groups, and a copy finishes only when a wait of its thread forces it to.

#ifndef CONVOPT_EMULATOR_MACHINE_COPYQUEUE_H
#define CONVOPT_EMULATOR_MACHINE_COPYQUEUE_H

#include "Machine/Kernel.h"

namespace convopt::emulator {

class Mbarrier;

/// One warp-wide `cp.async`, whose addresses have been checked.
struct AsyncCopy {
  Lanes<uint32_t> destinations;
  Lanes<uint64_t> sources;
  /// The bytes to read. The rest of `size` is filled with zeros.
  Lanes<uint32_t> sourceSizes;
  const Instruction *instruction;
  LaneMask lanes;
  unsigned size;
};

class CopyQueue {
public:
  void reset();
  void start(Warp &warp, const AsyncCopy &copy);
  void commit(LaneMask lanes);
  /// Finishes all committed groups of `lanes` but the newest `pendingGroups`.
  void wait(Warp &warp, LaneMask lanes, uint32_t pendingGroups);
  /// Lets all the copies of `lanes` finish with the current phase of `barrier`.
  void handOver(Warp &warp, LaneMask lanes, const Mbarrier &barrier);

private:
  struct Entry {
    AsyncCopy copy;
    Lanes<uint32_t> groups;
  };

  std::vector<Entry> entries;
  /// The group that each lane's next copy joins.
  Lanes<uint32_t> openGroups;
};

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_MACHINE_COPYQUEUE_H
