#ifndef CONVOPT_EMULATOR_MACHINE_FAULT_H
#define CONVOPT_EMULATOR_MACHINE_FAULT_H

#include "Error.h"
#include "Machine/Lanes.h"

namespace convopt::emulator {

/// What a handler throws when a lane breaks a rule. The warp turns it into an
/// `Error` that also names the kernel, the line, the block and the thread.
struct LaneFault {
  Status status;
  unsigned lane;
  std::string description;
};

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void
faultLane(Status status, unsigned lane, Parts... parts) {
  throw LaneFault{status, lane, concat(parts...)};
}

LANE_INLINE void requireWholeWarp(LaneMask lanes) {
  if (lanes != AllLanes)
    faultLane(Status::LaunchFailed, lowestLane(lanes),
              "divergent warp: this instruction needs all 32 lanes, but lanes ",
              Hex{~lanes}, " have exited or do not exist");
}

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_MACHINE_FAULT_H
