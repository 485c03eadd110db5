#include "Machine/GlobalMemory.h"

#include "Error.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

namespace convopt::emulator {

/// Address space left unused after each allocation, so that an overrun does not
/// land in the next one.
static constexpr uint64_t GapBytes = uint64_t{64} << 20;

/// Larger allocations are tiled with copy-on-write views of one poisoned file.
static constexpr uint64_t TileBytes = uint64_t{16} << 20;

static int createPoisonFile() {
  int file = memfd_create("convopt-poison", MFD_CLOEXEC);
  std::vector<uint8_t> piece(TileBytes / 256, PoisonByte);
  for (uint64_t size = 0; file >= 0 && size < TileBytes; size += piece.size()) {
    if (write(file, piece.data(), piece.size()) != ssize_t(piece.size())) {
      close(file);
      return -1;
    }
  }
  return file;
}

static bool mapPoison(uint8_t *start, uint64_t size) {
  constexpr int ReadWrite = PROT_READ | PROT_WRITE;
  if (size <= TileBytes) {
    if (mprotect(start, size, ReadWrite) != 0)
      return false;
    madvise(start, size, MADV_HUGEPAGE);
    std::memset(start, PoisonByte, size);
    return true;
  }
  static const int file = createPoisonFile();
  for (uint64_t offset = 0; offset < size; offset += TileBytes)
    if (mmap(start + offset, std::min(TileBytes, size - offset), ReadWrite,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) == MAP_FAILED)
      return false;
  return true;
}

uint64_t GlobalMemory::allocate(uint64_t size) {
  void *start = mmap(nullptr, size + GapBytes, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED)
    throw Error{Status::OutOfMemory};
  if (!mapPoison(static_cast<uint8_t *>(start), size)) {
    munmap(start, size + GapBytes);
    throw Error{Status::OutOfMemory};
  }
  auto address = reinterpret_cast<uint64_t>(start);
  allocations.insert(
      std::ranges::upper_bound(allocations, address, {}, &Allocation::address),
      {address, size});
  return address;
}

void GlobalMemory::release(uint64_t address) {
  auto allocation =
      std::ranges::lower_bound(allocations, address, {}, &Allocation::address);
  munmap(hostPointer(address), allocation->size + GapBytes);
  allocations.erase(allocation);
}

const Allocation *GlobalMemory::find(uint64_t address, uint64_t bytes) const {
  auto after =
      std::ranges::upper_bound(allocations, address, {}, &Allocation::address);
  if (after == allocations.begin() || !after[-1].holds(address, bytes))
    return nullptr;
  return &after[-1];
}

std::string GlobalMemory::describe(uint64_t address) const {
  for (const Allocation &allocation : allocations) {
    uint64_t reach = GapBytes / 2;
    if (address - (allocation.address - reach) < allocation.size + 2 * reach)
      return concat("offset ", int64_t(address - allocation.address),
                    " of the ", allocation.size, "-byte allocation at ",
                    Hex{allocation.address});
  }
  return concat("address ", Hex{address}, ", which is near no allocation");
}

uint64_t GlobalMemory::allocatedBytes() const {
  uint64_t total = 0;
  for (const Allocation &allocation : allocations)
    total += allocation.size;
  return total;
}

} // namespace convopt::emulator
