#include "Machine/SharedMemory.h"

#include "Machine/Fault.h"

#include <algorithm>
#include <cstring>

namespace convopt::emulator {
namespace {

// A stamp, from its highest bit to its lowest:
//
//   0 | in flight | access number (19) | repeated | warp (5) | lane (5)
//
// While a copy is in flight, its PTX line takes the place of the number.
constexpr Stamp ThreadBits = 0x3ff, WarpBits = 0x3e0;
/// Several threads wrote this same value, so each may rely on its own write.
constexpr Stamp Repeated = 1 << 10;
constexpr unsigned NumberShift = 11;
constexpr Stamp InFlight = 1 << 30;
constexpr Stamp MaxNumber = (InFlight >> NumberShift) - 1;

/// Below the horizon when compared as signed, as writes do, and above it when
/// compared as unsigned, as reads do.
constexpr Stamp Unwritten = -1;
constexpr Stamp LongAgo = 0, FirstHorizon = 1 << NumberShift;

// The loops below take cells one or four at a time, by the same code.
using FourCells = Stamp __attribute__((vector_size(16)));

template <typename Cells>
constexpr unsigned CellCount = std::is_same_v<Cells, FourCells> ? 4 : 1;

template <typename Cells>
Cells loadCells(const Stamp *first) {
  Cells cells;
  std::memcpy(&cells, first, sizeof(cells));
  return cells;
}

template <typename Cells>
void storeCells(Stamp *first, Cells cells) {
  std::memcpy(first, &cells, sizeof(cells));
}

bool any(Stamp cell) { return cell != 0; }
bool any(FourCells cells) {
  auto halves = std::bit_cast<std::array<uint64_t, 2>>(cells);
  return (halves[0] | halves[1]) != 0;
}

Stamp threadOf(const SharedAccess &access, unsigned lane) {
  return access.warp * WarpSize + lane;
}

unsigned warpOf(Stamp stamp) { return (stamp & WarpBits) / WarpSize; }

} // namespace

SharedMemory::SharedMemory(uint32_t size, uint32_t granule, Dim3 blockShape)
    : byteCount(size), cellShift(std::countr_zero(granule)),
      blockShape(blockShape), storage(size / sizeof(Row) + 1),
      lastWrite(size / granule), lastRead(lastWrite), otherRead(lastWrite),
      clocks((blockShape.volume() + WarpSize - 1) / WarpSize) {}

void SharedMemory::reset() {
  std::ranges::fill(lastWrite, Unwritten);
  renumber();
}

Stamp SharedMemory::now() const {
  return horizon + Stamp(events.size() << NumberShift);
}

/// Starts the numbers again, and takes every finished access to be long over.
void SharedMemory::renumber() {
  for (Stamp &stamp : lastWrite)
    stamp = stamp & InFlight ? stamp : LongAgo;
  std::ranges::fill(lastRead, LongAgo);
  std::ranges::fill(otherRead, LongAgo);
  std::ranges::fill(clocks, Clock{{}, ++numbering});
  horizon = FirstHorizon;
  events.clear();
}

/// Numbers an access, and returns the stamp of its lane 0.
Stamp SharedMemory::record(const SharedAccess &access) {
  if (now() >> NumberShift == MaxNumber)
    renumber();
  Stamp stamp = now() | threadOf(access, 0);
  events.push_back({access.instruction.line, access.instruction.isStrong});
  return stamp;
}

const SharedMemory::Event &SharedMemory::eventOf(Stamp stamp) const {
  return events[(stamp - horizon) >> NumberShift];
}

void SharedMemory::synchronizeBlock() {
  horizon = now();
  events.clear();
  // Here renumbering loses nothing, whereas in `record` it may hide a race.
  if (horizon >> NumberShift > MaxNumber / 2)
    renumber();
}

static void join(Clock &into, const Clock &from) {
  for (unsigned warp = 0; warp < into.warps.size(); ++warp)
    into.warps[warp] = std::max(into.warps[warp], from.warps[warp]);
}

void SharedMemory::release(unsigned warp, Clock &clock) const {
  if (clock.numbering != numbering)
    clock = {{}, numbering};
  join(clock, clocks[warp]);
  clock.warps[warp] = now();
}

void SharedMemory::acquire(unsigned warp, const Clock &clock) {
  if (clock.numbering == numbering)
    join(clocks[warp], clock);
}

bool SharedMemory::races(Stamp earlier, const SharedAccess &access,
                         unsigned lane) const {
  return earlier >= horizon &&
         (earlier & ThreadBits) != threadOf(access, lane) &&
         earlier >= clocks[access.warp].warps[warpOf(earlier)] &&
         !(access.instruction.isStrong && eventOf(earlier).isStrong);
}

void SharedMemory::reportHazard(const SharedAccess &access, unsigned lane,
                                const char *verb, Stamp earlier,
                                const char *earlierVerb) const {
  std::string what = concat(verb, " ", access.size, " bytes at shared offset ",
                            access.offsets[lane]);
  if (earlier == Unwritten)
    faultLane(Status::LaunchFailed, lane, "uninitialised shared memory: ", what,
              ", which nothing has written");
  Dim3 other = blockShape.coordinates(earlier & ThreadBits);
  if (earlier & InFlight)
    faultLane(Status::LaunchFailed, lane, "copy in flight: ", what,
              ", but thread ", other,
              " has not waited for its cp.async at line ",
              (earlier & ~InFlight) >> NumberShift);
  faultLane(Status::LaunchFailed, lane, "shared memory race: ", what,
            ", which thread ", other, " ", earlierVerb, " at line ",
            eventOf(earlier).line, " with no barrier in between");
}

/// Stamps the cells read. Returns whether any needs a closer look, because it
/// was not written before the horizon.
template <typename Cells>
bool SharedMemory::stampReads(const SharedAccess &access, Stamp stamp) {
  const Stamp *writes = lastWrite.data();
  Stamp *reads = lastRead.data(), *others = otherRead.data();
  const unsigned shift = cellShift, count = access.size >> shift;
  const Stamp limit = horizon;
  Cells isSuspect{};
  for (unsigned first = 0; first < count; first += CellCount<Cells>) {
    for (unsigned lane : EachLane{access.lanes}) {
      unsigned cell = (access.offsets[lane] >> shift) + first;
      Cells written = loadCells<Cells>(writes + cell);
      isSuspect |= (written >= limit) | (written == Unwritten);

      Cells mine = Cells{} + Stamp(stamp + lane);
      Cells last = loadCells<Cells>(reads + cell);
      Cells other = loadCells<Cells>(others + cell);
      Cells isOtherForeign =
          (other >= limit) & (((other ^ mine) & WarpBits) != 0);
      Cells differing =
          isOtherForeign ? Cells{} + WarpBits : Cells{} + ThreadBits;
      storeCells<Cells>(others + cell,
                        ((last ^ mine) & differing) != 0 ? last : other);
      storeCells<Cells>(reads + cell, mine);
    }
  }
  return any(isSuspect);
}

void SharedMemory::examineReads(const SharedAccess &access) {
  for (unsigned lane : EachLane{access.lanes}) {
    const Stamp *cells = &lastWrite[access.offsets[lane] >> cellShift];
    for (unsigned cell = 0; cell < access.size >> cellShift; ++cell) {
      Stamp written = cells[cell];
      if ((written & InFlight) ||
          (!(written & Repeated) && races(written, access, lane)))
        reportHazard(access, lane, "reads", written, "wrote");
      // Seeing a flag that another warp set orders what that warp did before.
      if (access.instruction.isStrong && written >= horizon &&
          eventOf(written).isStrong) {
        Stamp &known = clocks[access.warp].warps[warpOf(written)];
        known = std::max(known, written);
      }
    }
  }
}

void SharedMemory::checkRead(const SharedAccess &access) {
  Stamp stamp = record(access);
  if (access.size >> cellShift >= 4 ? stampReads<FourCells>(access, stamp)
                                    : stampReads<Stamp>(access, stamp))
    examineReads(access);
}

/// Checks a write to cells that were touched since the horizon. Returns whether
/// it repeats the value of a write that it would otherwise race with.
bool SharedMemory::examineWrite(const SharedAccess &access, unsigned lane,
                                const uint8_t *value) const {
  const auto *bytes = reinterpret_cast<const uint8_t *>(storage.data());
  bool isRepeated = false;
  for (unsigned byte = 0; byte < access.size; byte += 1 << cellShift) {
    unsigned offset = access.offsets[lane] + byte, cell = offset >> cellShift;
    Stamp written = lastWrite[cell];
    if (written >= InFlight || races(written, access, lane)) {
      bool isOwnCopy = (written & ThreadBits) == threadOf(access, lane);
      if (!value || isOwnCopy ||
          std::memcmp(bytes + offset, value + byte, 1 << cellShift) != 0)
        reportHazard(access, lane, "writes", written, "wrote");
      isRepeated = true;
      continue;
    }
    for (Stamp read : {lastRead[cell], otherRead[cell]})
      if (races(read, access, lane))
        reportHazard(access, lane, "writes", read, "read");
  }
  return isRepeated;
}

template <unsigned Size, typename Cells>
void SharedMemory::writeLanes(const SharedAccess &access, const uint8_t *values,
                              Stamp stamp) {
  constexpr unsigned Step = CellCount<Cells>;
  Stamp *writes = lastWrite.data();
  const Stamp *reads = lastRead.data();
  uint8_t *bytes = data();
  const unsigned shift = cellShift, count = Size >> shift;
  const Stamp limit = horizon;
  for (unsigned lane : EachLane{access.lanes}) {
    unsigned offset = access.offsets[lane], first = offset >> shift;
    const uint8_t *value = values + lane * Size;
    Cells isRecent{};
    for (unsigned cell = first; cell < first + count; cell += Step) {
      isRecent |= loadCells<Cells>(writes + cell) >= limit;
      isRecent |= loadCells<Cells>(reads + cell) >= limit;
    }
    Stamp mine = stamp + lane;
    if (any(isRecent) && examineWrite(access, lane, value))
      mine |= Repeated;
    for (unsigned cell = first; cell < first + count; cell += Step)
      storeCells<Cells>(writes + cell, Cells{} + mine);
    std::memcpy(bytes + offset, value, Size);
  }
}

void SharedMemory::writeStamped(const SharedAccess &access, const void *values,
                                Stamp stamp) {
  const auto *bytes = static_cast<const uint8_t *>(values);
  switch (access.size) {
  case 1:
    return writeLanes<1, Stamp>(access, bytes, stamp);
  case 2:
    return writeLanes<2, Stamp>(access, bytes, stamp);
  case 4:
    return writeLanes<4, Stamp>(access, bytes, stamp);
  case 8:
    return writeLanes<8, Stamp>(access, bytes, stamp);
  default:
    return writeLanes<16, FourCells>(access, bytes, stamp);
  }
}

void SharedMemory::write(const SharedAccess &access, const void *values) {
  writeStamped(access, values, record(access));
}

void SharedMemory::checkAtomic(const SharedAccess &access) {
  Stamp stamp = record(access);
  examineReads(access);
  for (unsigned lane : EachLane{access.lanes}) {
    examineWrite(access, lane, nullptr);
    std::fill_n(&lastWrite[access.offsets[lane] >> cellShift],
                access.size >> cellShift, stamp + lane);
  }
}

void SharedMemory::startCopy(const SharedAccess &access, const void *values) {
  Stamp line = std::min<uint32_t>(access.instruction.line, MaxNumber);
  writeStamped(access, values,
               InFlight | line << NumberShift | threadOf(access, 0));
}

void SharedMemory::finishCopy(const SharedAccess &access) {
  const Stamp stamp = record(access);
  const unsigned shift = cellShift, count = access.size >> shift;
  for (unsigned lane : EachLane{access.lanes}) {
    Stamp *cells = &lastWrite[access.offsets[lane] >> shift];
    Stamp mine = (stamp + lane) | (cells[0] & Repeated);
    if (count == 4)
      storeCells<FourCells>(cells, FourCells{} + mine);
    else
      std::fill_n(cells, count, mine);
  }
}

} // namespace convopt::emulator
