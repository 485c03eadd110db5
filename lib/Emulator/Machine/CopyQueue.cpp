#include "Machine/CopyQueue.h"

#include "Machine/Block.h"
#include "Machine/Fault.h"

#include <cstring>

namespace convopt::emulator {

static constexpr unsigned MaxCopyBytes = 16;

/// Writes the bytes that one lane copies to the start of `value`, and may write
/// as far as `MaxCopyBytes`.
static void readSource(const AsyncCopy &copy, unsigned lane, uint8_t *value) {
  const uint8_t *source = hostPointer(copy.sources[lane]);
  unsigned size = copy.sourceSizes[lane];
  if (size == MaxCopyBytes) {
    std::memcpy(value, source, MaxCopyBytes);
    return;
  }
  std::memset(value, 0, MaxCopyBytes);
  if (size != 0)
    std::memcpy(value, source, size);
}

void CopyQueue::reset() {
  entries.clear();
  openGroups.fill(0);
}

void CopyQueue::start(Warp &warp, const AsyncCopy &copy) {
  uint8_t values[WarpSize * MaxCopyBytes];
  for (unsigned lane : EachLane{copy.lanes})
    readSource(copy, lane, values + lane * copy.size);
  warp.block.shared.startCopy(
      {copy.destinations, copy.lanes, copy.size, warp.index, *copy.instruction},
      values);
  entries.push_back({copy, openGroups});
}

void CopyQueue::commit(LaneMask lanes) {
  for (unsigned lane : EachLane{lanes})
    ++openGroups[lane];
}

/// The hardware may read the source at any time up to the wait, so the source
/// must still hold what was copied.
static void finish(Warp &warp, const AsyncCopy &copy, LaneMask lanes) {
  SharedMemory &shared = warp.block.shared;
  for (unsigned lane : EachLane{lanes}) {
    uint8_t value[MaxCopyBytes];
    readSource(copy, lane, value);
    const uint8_t *landed = shared.data() + copy.destinations[lane];
    // With a constant size, the usual comparison is inlined.
    if (copy.size == MaxCopyBytes
            ? std::memcmp(value, landed, MaxCopyBytes) != 0
            : std::memcmp(value, landed, copy.size) != 0)

      faultLane(Status::LaunchFailed, lane,
                "copy in flight: bytes of the cp.async at line ",
                copy.instruction->line, " were overwritten before this wait");
  }
  shared.finishCopy(
      {copy.destinations, lanes, copy.size, warp.index, *copy.instruction});
}

void CopyQueue::wait(Warp &warp, LaneMask lanes, uint32_t pendingGroups) {
  for (Entry &entry : entries) {
    LaneMask due =
        lanes & entry.copy.lanes & lanesWhere([&](unsigned lane) {
          return openGroups[lane] - entry.groups[lane] > pendingGroups;
        });
    if (due)
      finish(warp, entry.copy, due);
    entry.copy.lanes &= ~due;
  }
  std::erase_if(entries, [](const Entry &entry) { return !entry.copy.lanes; });
}

void CopyQueue::handOver(Warp &warp, LaneMask lanes, const Mbarrier &barrier) {
  for (Entry &entry : entries) {
    AsyncCopy &copy = entry.copy;
    if (LaneMask due = lanes & copy.lanes) {
      finish(warp, copy, due);
      warp.block.shared.deferCopy(
          {copy.destinations, due, copy.size, warp.index, *copy.instruction},
          barrier.track(AsyncOperation::Copy, copy.instruction->line));
    }
    copy.lanes &= ~lanes;
  }
  std::erase_if(entries, [](const Entry &entry) { return !entry.copy.lanes; });
}

} // namespace convopt::emulator
