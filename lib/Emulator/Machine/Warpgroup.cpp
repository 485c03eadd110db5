#include "Machine/Warpgroup.h"

#include "Machine/Cluster.h"
#include "Machine/Fault.h"

namespace convopt::emulator {

void ProductQueue::checkFree(const Warp &warp, uint32_t index,
                             const char *verb) const {
  if (isOwned(registers[index]))
    faultLane(Status::LaunchFailed, 0, "wgmma in flight: ", verb, " ",
              warp.block.launch.kernel.watchedRegisters[index],
              ", which the wgmma at line ", registers[index].owner.line,
              " owns until a wgmma.wait_group covers it");
}

void ProductQueue::lend(const Warp &warp, uint32_t index, uint32_t accumulators,
                        uint32_t line) {
  Register &lent = registers[index];
  // Products may share A, and may chain on accumulators of one shape.
  if (lent.accumulators != accumulators)
    checkFree(warp, index, "takes");
  if (lent.fencesBeforeWrite == fences)
    faultLane(
        Status::LaunchFailed, 0, "missing wgmma.fence: none lies between ",
        fences == 0 ? "the kernel's start"
                    : concat("the write to ",
                             warp.block.launch.kernel.watchedRegisters[index],
                             " at line ", lent.writeLine),
        " and this wgmma");
  lent.owner = groups.upcoming(line);
  lent.accumulators = accumulators;
}

void ProductQueue::checkUse(const Warp &warp, const RegisterUse &use,
                            uint32_t line) {
  if (use.kind == RegisterUse::Product) {
    for (uint32_t index : use.reads)
      lend(warp, index, 0, line);
    for (uint32_t index : use.writes)
      lend(warp, index, use.writes.size(), line);
    return;
  }
  // Compilers copy registers freely, and ptxas merges them again. So a move is
  // no access, but gives a value another name.
  if (use.kind == RegisterUse::Move) {
    Register source = use.reads.empty() ? Register{} : registers[use.reads[0]];
    if (!isOwned(source))
      checkFree(warp, use.writes[0], "writes");
    registers[use.writes[0]] = source;
    return;
  }
  for (uint32_t index : use.reads)
    if (registers[index].accumulators != 0)
      checkFree(warp, index, "reads");
  for (uint32_t index : use.writes) {
    checkFree(warp, index, "writes");
    registers[index] = {{}, 0, fences, line};
  }
}

Warpgroup::Warpgroup(Block &block, unsigned firstWarp)
    : queues(Size, {block.cluster.addAgent(),
                    block.launch.kernel.watchedRegisters.size()}),
      block(block), firstWarp(firstWarp) {}

Warp &Warpgroup::warp(unsigned index) const {
  return block.warps[firstWarp + index];
}

bool Warpgroup::assemble(Warp &arriving) {
  if (arrivals != 0 && product != arriving.current)
    faultLane(Status::LaunchFailed, 0,
              "divergent warpgroup: other warps are at the wgmma at line ",
              product->line);
  product = arriving.current;
  arriving.isBlocked = true;
  if (++arrivals < Size)
    return false;
  arrivals = 0;
  block.cluster.noteProgress();
  for (unsigned index = 0; index < Size; ++index)
    warp(index).isBlocked = false;
  return true;
}

void Warpgroup::explainWaits(std::vector<std::string> &causes) const {
  if (arrivals != 0)
    causes.push_back(concat("the wgmma at line ", product->line, " has ",
                            arrivals, " of its warpgroup's ", Size, " warps"));
}

} // namespace convopt::emulator
