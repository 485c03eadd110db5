#include "Machine/Block.h"

#include <algorithm>

namespace convopt::emulator {

Block::Block(const Launch &launch, Statistics *statistics,
             uint64_t instructionLimit)
    : launch(launch), statistics(statistics),
      shared(launch.kernel.staticSharedBytes + launch.dynamicSharedBytes,
             launch.kernel.sharedGranule, launch.block),
      local(launch.kernel.localBytes * launch.block.volume()), barriers(*this),
      instructionLimit(instructionLimit) {
  unsigned count = (launch.block.volume() + WarpSize - 1) / WarpSize;
  warps.reserve(count);
  for (unsigned index = 0; index < count; ++index)
    warps.emplace_back(*this, index);
}

void Block::run(uint64_t index) {
  coordinates = launch.grid.coordinates(index);
  shared.reset();
  barriers.reset();
  std::ranges::fill(local, PoisonByte);
  for (Warp &warp : warps)
    warp.reset(coordinates);
  if (statistics)
    statistics->countBlock();

  uint64_t executed = 0;
  while (std::ranges::any_of(warps, &Warp::canRun)) {
    for (Warp &warp : warps) {
      executed += warp.run();
      if (executed > instructionLimit && !warp.hasExited())
        warp.fault(Status::LaunchTimeout, *warp.current,
                   lowestLane(warp.liveLanes),
                   concat("deadlock or endless loop: the block is still "
                          "running after ",
                          instructionLimit,
                          " instructions; if it needs more, raise "
                          "CONVOPT_EMULATOR_INSTRUCTION_LIMIT"));
    }
  }
  if (!std::ranges::all_of(warps, &Warp::hasExited))
    barriers.reportDeadlock();
}

} // namespace convopt::emulator
