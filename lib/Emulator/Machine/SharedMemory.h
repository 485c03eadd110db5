// A block's shared memory, and the record of who touched it that finds races.
//
// Warp-wide accesses are numbered in the order in which they run. A *stamp* is
// such a number with a thread's index below it, so a later access has a larger
// stamp. Each *cell* (as many bytes as the kernel's narrowest access) keeps the
// stamps of its last write and of two reads. Two accesses by different threads,
// one of them a write, race unless synchronisation lies between them:
//
//   - A barrier of the whole block raises the *horizon*. Everything below it is
//     ordered before everything to come, so the usual check is one comparison.
//   - Any other synchronisation hands over a `Clock`.
//
// The verdict thus depends on the kernel's barriers, and not on the order in
// which the emulator happens to run its warps.

#ifndef CONVOPT_EMULATOR_MACHINE_SHAREDMEMORY_H
#define CONVOPT_EMULATOR_MACHINE_SHAREDMEMORY_H

#include "Machine/Kernel.h"

#include <array>

namespace convopt::emulator {

using Stamp = int32_t;

/// For each warp, the stamp below which its accesses are known to be over.
struct Clock {
  std::array<Stamp, 32> warps{};
  /// Stamps are renumbered now and then, which makes an older clock void.
  unsigned numbering = 0;
};

/// One warp-wide access. Its offsets are aligned and within bounds.
struct SharedAccess {
  const Lanes<uint32_t> &offsets;
  LaneMask lanes;
  unsigned size;
  unsigned warp;
  const Instruction &instruction;
};

class SharedMemory {
public:
  SharedMemory(uint32_t size, uint32_t granule, Dim3 blockShape);

  /// Makes every byte unwritten, for the next block.
  void reset();

  uint32_t size() const { return byteCount; }
  uint8_t *data() { return reinterpret_cast<uint8_t *>(storage.data()); }

  // These throw a `LaneFault`. `values` holds `size` bytes for each lane.
  void checkRead(const SharedAccess &access);
  void checkAtomic(const SharedAccess &access);
  void write(const SharedAccess &access, const void *values);
  /// Until `finishCopy`, touching the bytes is a fault. So although the values
  /// land at once, no kernel can see them before its wait.
  void startCopy(const SharedAccess &access, const void *values);
  /// Counts as a write by the threads that waited.
  void finishCopy(const SharedAccess &access);

  /// Adds to `clock` all that `warp` has done or knows to be over.
  void release(unsigned warp, Clock &clock) const;
  /// Orders what `clock` covers before all that `warp` does from now on.
  void acquire(unsigned warp, const Clock &clock);
  void synchronizeWarp(unsigned warp) { clocks[warp].warps[warp] = now(); }
  void synchronizeBlock();

private:
  struct Event {
    uint32_t line;
    bool isStrong;
  };

  Stamp now() const;
  Stamp record(const SharedAccess &access);
  void renumber();
  const Event &eventOf(Stamp stamp) const;
  bool races(Stamp earlier, const SharedAccess &access, unsigned lane) const;
  [[noreturn]] void reportHazard(const SharedAccess &access, unsigned lane,
                                 const char *verb, Stamp earlier,
                                 const char *earlierVerb) const;

  template <typename Cells>
  bool stampReads(const SharedAccess &access, Stamp stamp);
  void examineReads(const SharedAccess &access);
  template <unsigned Size, typename Cells>
  void writeLanes(const SharedAccess &access, const uint8_t *values,
                  Stamp stamp);
  void writeStamped(const SharedAccess &access, const void *values,
                    Stamp stamp);
  bool examineWrite(const SharedAccess &access, unsigned lane,
                    const uint8_t *value) const;

  uint32_t byteCount;
  unsigned cellShift;
  Dim3 blockShape;
  std::vector<Row> storage;
  std::vector<Stamp> lastWrite, lastRead;
  /// A read by a thread other than the last; from another warp, if any was.
  std::vector<Stamp> otherRead;

  Stamp horizon = 0;
  /// The accesses since the horizon.
  std::vector<Event> events;
  std::vector<Clock> clocks;
  unsigned numbering = 0;
};

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_MACHINE_SHAREDMEMORY_H
