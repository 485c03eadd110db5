// A block's sixteen hardware barriers. They count whole warps.

#ifndef CONVOPT_EMULATOR_MACHINE_BARRIERS_H
#define CONVOPT_EMULATOR_MACHINE_BARRIERS_H

#include "Machine/SharedMemory.h"

namespace convopt::emulator {

class Block;

class Barriers {
public:
  static constexpr unsigned Count = 16;

  /// The predicates that the threads brought to a barrier, for `bar.red`.
  struct Tally {
    unsigned trueThreads = 0, falseThreads = 0;
  };

  struct Arrival {
    unsigned barrier;
    /// Absent when the whole block takes part.
    std::optional<unsigned> threads;
    bool waits;
    Tally tally;
  };

  explicit Barriers(Block &block) : block(block) {}

  void reset();
  /// `warp` arrives by its current instruction.
  void arrive(Warp &warp, const Arrival &arrival);
  /// Threads that exit are no longer waited for by a barrier of the whole
  /// block.
  void noteExit(const Warp &warp, LaneMask lanes, const Instruction *lastWork);
  /// The tally of the barrier that last released `warp`.
  Tally tallyFor(unsigned warp) const { return tallies[warp]; }

  void explainWaits(std::vector<std::string> &causes) const;

private:
  struct Barrier {
    /// The instruction of the first warp to arrive; null while there is none.
    const Instruction *instruction = nullptr;
    std::optional<unsigned> threads;
    unsigned arrivals = 0;
    /// Bit `i` stands for warp `i`.
    uint32_t waitingWarps = 0;
    Tally tally;
    Clock clock;
  };

  struct Exit {
    const Warp *warp;
    unsigned lane;
    const Instruction *lastWork;
  };

  void completeIfDue(Barrier &barrier);
  void checkExits(const Instruction &barrier) const;

  Block &block;
  std::array<Barrier, Count> barriers;
  std::array<Tally, 32> tallies;
  /// Since the last barrier of the whole block.
  std::vector<Exit> exits;
};

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_MACHINE_BARRIERS_H
