// Device memory. A device address is the host address of the same bytes, and
// the table of allocations is what tells a valid one from a wild one.

#ifndef CONVOPT_EMULATOR_MACHINE_GLOBALMEMORY_H
#define CONVOPT_EMULATOR_MACHINE_GLOBALMEMORY_H

#include <cstdint>
#include <string>
#include <vector>

namespace convopt::emulator {

/// Fills whatever has not been written. It reads as NaN in every float format.
constexpr uint8_t PoisonByte = 0xff;

inline uint8_t *hostPointer(uint64_t address) {
  return reinterpret_cast<uint8_t *>(address);
}

struct Allocation {
  uint64_t address, size;

  bool holds(uint64_t first, uint64_t bytes) const {
    return bytes <= size && first - address <= size - bytes;
  }
};

class GlobalMemory {
public:
  /// Returns poisoned memory. A large allocation costs only the pages touched.
  uint64_t allocate(uint64_t size);
  /// `address` must have come from `allocate`.
  void release(uint64_t address);

  /// The allocation that holds all of the bytes, or null.
  const Allocation *find(uint64_t address, uint64_t bytes = 1) const;
  /// Says where an invalid address lies, relative to the nearest allocation.
  std::string describe(uint64_t address) const;
  uint64_t allocatedBytes() const;

private:
  /// By rising address.
  std::vector<Allocation> allocations;
};

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_MACHINE_GLOBALMEMORY_H
