#ifndef CONVOPT_EMULATOR_MACHINE_BLOCK_H
#define CONVOPT_EMULATOR_MACHINE_BLOCK_H

#include "Machine/Barriers.h"
#include "Machine/Launch.h"
#include "Machine/Statistics.h"
#include "Machine/Warp.h"

namespace convopt::emulator {

/// The state of one thread block. A host thread reuses it for block after
/// block.
class Block {
public:
  Block(const Launch &launch, Statistics *statistics,
        uint64_t instructionLimit);
  Block(const Block &) = delete;

  /// Runs the block with this linear index to its end, or throws its fault.
  void run(uint64_t index);

  const Launch &launch;
  /// Null unless statistics are on.
  Statistics *const statistics;
  Dim3 coordinates;
  SharedMemory shared;
  /// Each thread's local memory, one after the other.
  std::vector<uint8_t> local;
  std::vector<Warp> warps;
  Barriers barriers;

private:
  uint64_t instructionLimit;
};

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_MACHINE_BLOCK_H
