// The mbarriers in a block's shared memory. A phase completes when no arrival
// and no byte is pending.

#ifndef CONVOPT_EMULATOR_MACHINE_MBARRIERS_H
#define CONVOPT_EMULATOR_MACHINE_MBARRIERS_H

#include "Machine/AsyncLedger.h"
#include "Machine/Kernel.h"

#include <map>

namespace convopt::emulator {

class Block;

/// Its operations throw a `LaneFault` for `lane`.
class Mbarrier {
public:
  static constexpr int32_t MaxCount = (1 << 20) - 1;

  /// The number of phases that have completed.
  uint32_t phase() const { return phases; }
  /// An operation that is over when the current phase completes.
  AsyncOperation track(AsyncOperation::Kind kind, uint32_t line) const {
    return {agent, base + phases + 1, line, kind};
  }

  /// Passes on what `warp` knows to those that see this phase complete.
  void gather(Warp &warp, bool isRelaxed);
  void arrive(uint32_t count, unsigned lane);
  void expectArrival() { ++pendingArrivals; }
  /// Bytes that land are a negative number.
  void expectBytes(int64_t bytes, unsigned lane);

  /// Whether the latest phase of this parity is complete.
  bool poll(Warp &warp, unsigned lane, uint32_t parity);

private:
  friend class Mbarriers;

  void completeIfDue();

  Block *block = nullptr;
  uint32_t offset = 0;
  bool isValid = false;
  /// Its time is `base` plus `phases`, which runs on if it is initialised anew.
  Agent agent = 0;
  uint32_t base = 0, phases = 0;
  uint32_t arrivalsPerPhase = 0, pendingArrivals = 0;
  int64_t pendingBytes = 0;
  Clock gathered, completed;
  /// The warp that initialised it, and the time of that among its `Signals`.
  const Warp *creator = nullptr;
  Time creation = 0;
};

class Mbarriers {
public:
  explicit Mbarriers(Block &block) : block(block) {}

  void reset() { barriers.clear(); }
  void initialize(Warp &warp, unsigned lane, uint32_t offset, uint32_t count);
  void invalidate(Warp &warp, unsigned lane, uint32_t offset) {
    find(warp, lane, offset).isValid = false;
  }
  /// Checks that `warp`, of any block of the cluster, may use the mbarrier.
  Mbarrier &find(const Warp &warp, unsigned lane, uint32_t offset);

  void explainWaits(std::vector<std::string> &causes) const;

private:
  void checkOffset(unsigned lane, uint32_t offset) const;

  Block &block;
  std::map<uint32_t, Mbarrier> barriers;
};

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_MACHINE_MBARRIERS_H
