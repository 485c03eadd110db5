// Four warps that issue wgmma together, and the registers that they lend to it.
//
// A product is carried out when the last of the four reaches it. From then
// until a warp's wait, it owns that warp's accumulators and A fragments. Any
// one warp's wait shows that the product has read its shared operands: CUTLASS
// has a single thread release them.

#ifndef CONVOPT_EMULATOR_MACHINE_WARPGROUP_H
#define CONVOPT_EMULATOR_MACHINE_WARPGROUP_H

#include "Machine/AsyncLedger.h"
#include "Machine/Kernel.h"

namespace convopt::emulator {

class Block;

/// One warp's part in the products. The checks throw a `LaneFault`.
class ProductQueue {
public:
  ProductQueue(Agent agent, size_t watchedRegisters)
      : groups(agent), registers(watchedRegisters) {}

  void fence() { ++fences; }
  /// For the instruction at `line`, before it executes.
  void checkUse(const Warp &warp, const RegisterUse &use, uint32_t line);

  AsyncGroups groups;

private:
  struct Register {
    AsyncOperation owner;
    /// How many accumulators its owner has; 0 if it is a fragment of A.
    uint32_t accumulators = 0;
    /// The number of fences before it was last written, and the line.
    uint32_t fencesBeforeWrite = 0, writeLine = 0;
  };

  /// Only the warp's own wait gives its registers back.
  bool isOwned(const Register &lent) const {
    return lent.owner.time > groups.waitedFor();
  }
  void checkFree(const Warp &warp, uint32_t index, const char *verb) const;
  void lend(const Warp &warp, uint32_t index, uint32_t accumulators,
            uint32_t line);

  std::vector<Register> registers;
  uint32_t fences = 0;
};

class Warpgroup {
public:
  static constexpr unsigned Size = 4;

  Warpgroup(Block &block, unsigned firstWarp);

  /// `warp` has reached a product. Returns true for the last of the four, and
  /// blocks the others until then.
  bool assemble(Warp &warp);
  Warp &warp(unsigned index) const;
  void explainWaits(std::vector<std::string> &causes) const;

  std::vector<ProductQueue> queues;

private:
  Block &block;
  unsigned firstWarp;
  unsigned arrivals = 0;
  const Instruction *product = nullptr;
};

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_MACHINE_WARPGROUP_H
