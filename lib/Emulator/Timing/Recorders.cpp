#include "Timing/Recorders.h"

#include "Instructions/BulkCopy.h"
#include "Machine/Addressing.h"
#include "Timing/Trace.h"

#include <algorithm>
#include <cstring>

namespace convopt::emulator::timing {

namespace {

/// Whether the lanes read in pairs, be they neighbours or two apart. Shared
/// memory then serves a wide load in half as many phases.
bool readsInPairs(const Lanes<uint32_t> &offsets, LaneMask lanes) {
  return std::ranges::any_of(std::array{1u, 2u}, [&](unsigned distance) {
    return !(lanes & lanesWhere([&](unsigned lane) {
               return offsets[lane] != offsets[lane ^ distance];
             }));
  });
}

/// A kernel has few patterns of access, and a shift does not change their cost.
LANE_INLINE unsigned countWavefronts(const Lanes<uint32_t> &offsets,
                                     LaneMask lanes, const Op &op) {
  static constexpr auto Weights = [] {
    Lanes<uint32_t> weights{};
    for (uint64_t state = 1; uint32_t &weight : weights.values)
      weight = (state = state * 6364136223846793005 + 1) >> 32 | 1;
    return weights;
  }();
  static thread_local std::array<std::pair<uint64_t, unsigned>, 4096> known;

  const bool mayPair =
      op.action == Action::Load && !op.isMatrix && op.bytes > 4;
  const uint32_t base = offsets[lowestLane(lanes)] & ~3u;
  uint64_t hash = uint64_t{lanes} << 32 | op.bytes << 1 | mayPair;
  for (unsigned lane = 0; lane < WarpSize; ++lane)
    hash +=
        uint64_t{(offsets[lane] - base) * (lanes >> lane & 1)} * Weights[lane];
  auto &[key, wavefronts] = known[hash * 0x9e3779b97f4a7c15 >> 52];
  if (std::exchange(key, hash) != hash)
    wavefronts =
        countBankPasses(offsets, lanes, op.bytes,
                        mayPair && readsInPairs(offsets, lanes) ? 2 : 1)
            .wavefronts;
  return wavefronts;
}

/// One execution of a slice's instruction.
class Execution {
public:
  LANE_INLINE Execution(Warp &warp, const Instruction &instruction,
                        LaneMask lanes)
      : warp(warp), instruction(instruction), lanes(lanes),
        traced(*warp.traced), cluster(traced.cluster),
        op(*cluster.slice
                .ops[&instruction - cluster.slice.kernel.code.data()]) {}

  LANE_INLINE void recordAccess() {
    Record &record = open();
    lanes &= op.lanes;
    Lanes<uint64_t> addresses;
    record.space = findAddresses(0, addresses);
    if (record.space == Space::Local || record.space == Space::Param) {
      // Each word of local memory has the warp's lanes side by side.
      record.wavefronts = (op.bytes + 3) / 4;
      return;
    }
    Lanes<uint32_t> offsets;
    for (unsigned lane = 0; lane < WarpSize; ++lane)
      offsets[lane] = addresses[lane];
    record.wavefronts = countWavefronts(offsets, lanes, op);
    record.origin = addresses[lowestLane(lanes)];
    if (record.space == Space::Global)
      addLines(record, addresses, lanes);
    else if (instruction.reachesCluster)
      findPeers(record, offsets);
  }

  /// Operands: the destination, the mbarrier and the bytes.
  void recordSend() {
    Record &record = open();
    for (unsigned lane : EachLane{lanes}) {
      const uint32_t address = input(1)[lane], bytes = input(2)[lane];
      signal(record, rankOf(address), offsetOf(address), 0, -int32_t(bytes));
      if (op.unit == Unit::Tma && rankOf(address) < cluster.blocks.size()) {
        record.peers |= laneBit(rankOf(address));
        record.remoteBytes += bytes;
      }
    }
    if (op.unit != Unit::Tma)
      findPeers(record, input(0));
    record.wavefronts = std::max(record.remoteBytes / LineBytes, 1u);
  }

  /// Operands: destination, source, the source's displacement, bytes to read.
  LANE_INLINE void recordCopy() {
    Record &record = open();
    record.space = Space::Global;
    record.wavefronts = countWavefronts(input(0), lanes, op);
    Lanes<uint64_t> sources = input<uint64_t>(1);
    const uint64_t displacement = input<uint64_t>(2)[0];
    for (uint64_t &source : sources.values)
      source += displacement;
    record.origin = sources[lowestLane(lanes)];
    const LaneMask reading = lanes & warp.trueLanes(instruction.operands[3]);
    if (!op.bypassesL1) {
      addLines(record, sources, reading);
      record.wavefronts += op.bytes < 16 ? NarrowCopyWavefronts : 0;
      return;
    }
    // Each quarter of a warp asks L2 for itself, even for the same sectors.
    for (unsigned first = 0; first < WarpSize; first += WarpSize / 4)
      if (const LaneMask quarter = reading & 0xffu << first)
        addLines(record, sources, quarter);
  }

  void recordBulkCopy() {
    Record &record = open();
    record.space = Space::Global;
    const auto form = std::bit_cast<CopyForm>(instruction.immediate);
    // ptxas issues one copy for a warp whose lanes all ask for the same.
    if (op.action == Action::BulkStore && isUniform(SharedAddress))
      lanes = laneBit(lowestLane(lanes));
    for (unsigned lane : EachLane{lanes}) {
      const TensorBox box = findRows(record, form, lane);
      for (uint64_t row : box.rows)
        if (row != TensorBox::Outside)
          addRun(record, row + box.begin, row + box.end);
      record.wavefronts += std::max<size_t>(
          TmaInterval,
          box.rows.size() * ((box.rowBytes + LineBytes - 1) / LineBytes));
      if (op.action == Action::BulkStore)
        continue;
      const uint32_t address = input(MbarrierAddress)[lane];
      for (unsigned rank :
           EachLane{form.isMulticast ? input(Receivers)[lane] & 0xffff
                                     : laneBit(rankOf(address))})
        signal(record, rank, offsetOf(address), 0,
               -int32_t(box.rows.size() * box.rowBytes));
    }
    findStream(record);
  }

  /// Operands: the address, and then counts of bytes or of arrivals.
  void recordMbarrier() {
    Record &record = open();
    for (unsigned lane : EachLane{lanes}) {
      const uint32_t address = input(0)[lane];
      auto send = [&](int32_t arrivals, int32_t bytes) {
        signal(record, rankOf(address), offsetOf(address), arrivals, bytes);
      };
      if (op.action == Action::Initialize)
        cluster.barrier(warp.block.rank,
                        offsetOf(address)) = {.expected = input(1)[lane]};
      else if (op.action == Action::Arrive)
        send(input(2)[lane], input(1)[lane]);
      else if (op.action == Action::ArriveAfterCopies)
        // Without .noinc, it adds the very arrival that it makes.
        send(instruction.immediate == 0, 0);
      else
        send(0, input(1)[lane] * (op.action == Action::ExpectBytes ? 1 : -1));
    }
  }

  /// Operands: the address, and a parity or a state.
  void recordPoll() {
    const unsigned lane = lowestLane(lanes);
    Record &record = open();
    record.awaited =
        &cluster.barrier(warp.block.rank, offsetOf(input(0)[lane]));
    if (op.hasParity)
      record.parity = input(1)[lane] % 2;
  }

  /// Operands of a block's barrier: its number, and its threads or 0 for all.
  void recordBarrier() {
    const unsigned lane = lowestLane(lanes);
    const bool isBlock = op.action == Action::BlockArrive;
    const unsigned rank = isBlock ? warp.block.rank : 0;
    const uint32_t key = isBlock ? cluster.BlockBarriers + input(0)[lane] % 16
                                 : cluster.ClusterBarrier;
    Barrier &barrier = cluster.barrier(rank, key);
    barrier.liveWarps =
        isBlock ? &cluster.blocks[rank].liveWarps : &cluster.liveWarps;
    Record &record = open();
    record.awaited = &barrier;
    if (op.action == Action::Await)
      return;
    signal(record, rank, key, 1, 0);
    traced.signals.back().warps = isBlock ? input(1)[lane] / WarpSize : 0;
  }

  void refuse() { cluster.scene.program.refuse(op); }

  /// Operands: the results, the address, and any values to store or to add.
  /// Nothing is written to global memory, and what is out of bounds is zero.
  void moveValues() {
    const unsigned count =
        op.action == Action::Atomic ? 1 : instruction.operandCount - 1;
    const unsigned size = op.bytes / count;
    const bool isStore = op.action == Action::Store;
    Lanes<uint64_t> addresses;
    const Space space = findAddresses(isStore ? 0 : count, addresses);
    if (isStore && space == Space::Global)
      return;
    for (unsigned lane : EachLane{lanes}) {
      uint8_t *bytes = findBytes(space, addresses[lane], lane);
      for (unsigned element = 0; element < count; ++element) {
        uint64_t value = 0;
        if (bytes && isStore)
          std::memcpy(bytes + element * size, cell(1 + element, lane, size),
                      size);
        if (isStore)
          continue;
        if (bytes)
          std::memcpy(&value, bytes + element * size, size);
        if (op.action == Action::Atomic)
          value = draw(value, space == Space::Shared ? bytes : nullptr, lane);
        std::memcpy(cell(element, lane, size), &value, std::max(size, 4u));
      }
    }
  }

private:
  template <typename T = uint32_t>
  LANE_INLINE Lanes<T> &input(unsigned index) const {
    return warp.row<T>(instruction.operands[index]);
  }

  bool isUniform(unsigned index) const {
    const Row &values = input(index);
    return !(lanes & lanesWhere([&](unsigned lane) {
               return values[lane] != values[lowestLane(lanes)];
             }));
  }

  void *cell(unsigned index, unsigned lane, unsigned size) const {
    return size == 8 ? static_cast<void *>(&input<uint64_t>(index)[lane])
                     : &input(index)[lane];
  }

  LANE_INLINE Record &open() const {
    return traced.records[op.slot] = {
               .isActive = true,
               .firstLine = uint32_t(traced.lines.size()),
               .firstSignal = uint32_t(traced.signals.size())};
  }

  /// The first lane decides the space of a generic access.
  LANE_INLINE Space findAddresses(unsigned index,
                                  Lanes<uint64_t> &addresses) const {
    const Space space = instruction.space;
    if (isWindowed(space)) {
      const Row &bases = input(index);
      for (unsigned lane = 0; lane < WarpSize; ++lane)
        addresses[lane] = uint32_t(bases[lane] + instruction.immediate);
      return space;
    }
    const Lanes<uint64_t> &bases = input<uint64_t>(index);
    for (unsigned lane = 0; lane < WarpSize; ++lane)
      addresses[lane] = bases[lane] + instruction.immediate;
    return spaceOfGeneric(addresses[lowestLane(lanes)]);
  }

  /// The network between multiprocessors carries whole sectors.
  void findPeers(Record &record, const Lanes<uint32_t> &addresses) const {
    uint32_t sectors[WarpSize];
    unsigned count = 0;
    for (unsigned lane : EachLane{lanes}) {
      const unsigned rank = rankOf(addresses[lane]);
      const uint32_t sector = addresses[lane] / SectorBytes;
      if (rank == warp.block.rank || rank >= cluster.blocks.size() ||
          std::find(sectors, sectors + count, sector) != sectors + count)
        continue;
      sectors[count++] = sector;
      record.peers |= laneBit(rank);
    }
    record.remoteBytes = count * SectorBytes;
  }

  uint8_t *findBytes(Space space, uint64_t address, unsigned lane) const {
    const Launch &launch = cluster.launch;
    if (space == Space::Global) {
      if (!launch.memory.find(address, op.bytes))
        return nullptr;
      cluster.scene.regions.consult(address, op.bytes);
      return hostPointer(address);
    }
    const unsigned rank = rankOf(address);
    if (rank >= cluster.blocks.size())
      return nullptr;
    std::span<uint8_t> window = cluster.blocks[rank].shared;
    if (space == Space::Param)
      window = const_cast<std::vector<uint8_t> &>(launch.parameters);
    if (const size_t size = launch.kernel.localBytes; space == Space::Local)
      window = std::span(warp.block.local)
                   .subspan((warp.index * WarpSize + lane) * size, size);
    const size_t offset = offsetOf(address);
    return offset + op.bytes <= window.size() ? &window[offset] : nullptr;
  }

  /// An atomic whose result matters is taken to add to a counter. In global
  /// memory, all clusters draw from that in turn.
  uint64_t draw(uint64_t value, uint8_t *shared, unsigned lane) const {
    uint64_t step = 0;
    std::memcpy(&step, cell(3, lane, op.bytes), op.bytes);
    if (const uint64_t sum = value + step; shared)
      std::memcpy(shared, &sum, op.bytes);
    if (shared || !cluster.slice.hasCounter)
      return value;
    const uint64_t round = cluster.blocks[warp.block.rank].draws++;
    return value + step * (round * cluster.launch.clusterGrid().volume() +
                           cluster.index);
  }

  LANE_INLINE void addLines(Record &record, const Lanes<uint64_t> &addresses,
                            LaneMask reading) const {
    std::vector<Line> &all = traced.lines;
    uint64_t indices[WarpSize];
    uint8_t sectors[WarpSize] = {};
    unsigned count = 0, place = 0;
    for (unsigned lane : EachLane{reading}) {
      const uint64_t index = addresses[lane] / LineBytes;
      if (count == 0 || indices[place] != index) {
        place = std::find(indices, indices + count, index) - indices;
        indices[place] = index;
        count += place == count;
      }
      sectors[place] |= 1 << addresses[lane] % LineBytes / SectorBytes;
    }
    for (place = 0; place < count; ++place)
      all.push_back({indices[place], sectors[place]});
    record.lineCount += count;
    record.bytes += std::popcount(reading) * op.bytes;
    record.wavefronts =
        std::max(record.wavefronts,
                 (record.lineCount + TagsPerWavefront - 1) / TagsPerWavefront);
    findStream(record);
  }

  void addRun(Record &record, uint64_t begin, uint64_t end) const {
    record.bytes += end - begin;
    for (; begin < end; begin += LineBytes - begin % LineBytes) {
      const unsigned first = begin % LineBytes,
                     last =
                         std::min<uint64_t>(first + end - begin, LineBytes) - 1;
      traced.lines.push_back(
          {begin / LineBytes,
           (2u << last / SectorBytes) - (1u << first / SectorBytes)});
      ++record.lineCount;
    }
  }

  void findStream(Record &record) const {
    if (record.lineCount == 0)
      return;
    const Line line = traced.lines[record.firstLine];
    const unsigned region = cluster.scene.regions.find(
        line.index * LineBytes + lowestLane(line.sectors) * SectorBytes);
    record.stream = streamOf(region, op.action == Action::Store ||
                                         op.action == Action::Atomic ||
                                         op.action == Action::BulkStore);
  }

  TensorBox findRows(Record &record, CopyForm form, unsigned lane) const {
    if (form.rank == 0) {
      record.origin = input<uint64_t>(GlobalAddress)[lane];
      const uint32_t bytes = input(PlainBytes)[lane];
      return {{record.origin}, bytes, 0, bytes};
    }
    const auto [map, start, tap] = readTensorOperand(warp, instruction, lane);
    record.origin = map.address + start[0] * map.elementBytes;
    for (unsigned axis = 1; axis < map.rank; ++axis)
      record.origin += (start[axis] + tap[axis]) * map.strides[axis - 1];
    return findBox(map, start, tap, lane);
  }

  unsigned rankOf(uint32_t address) const {
    const uint32_t tag = address >> RankShift;
    return tag == 0 ? warp.block.rank : std::min(tag - 1, MaxClusterBlocks);
  }
  static uint32_t offsetOf(uint32_t address) {
    return address % (1 << RankShift);
  }

  void signal(Record &record, unsigned rank, uint32_t key, int32_t arrivals,
              int32_t bytes) const {
    if (rank >= cluster.blocks.size())
      return;
    traced.signals.push_back(
        {&cluster.barrier(rank, key), arrivals, bytes, rank});
    ++record.signalCount;
  }

  Warp &warp;
  const Instruction &instruction;
  LaneMask lanes;
  TracedWarp &traced;
  TracedCluster &cluster;
  const Op &op;
};

template <void (Execution::*Method)()>
LANE_INLINE void execute(Warp &warp, const Instruction &instruction,
                         LaneMask lanes) {
  (Execution(warp, instruction, lanes).*Method)();
}

template <typename T>
void fill(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  Lanes<T> values;
  values.fill(instruction.immediate);
  warp.row<T>(instruction.operands[0]).assign(values, lanes);
}

} // namespace

Handler findRecorder(const Op &op) {
  switch (op.action) {
  case Action::Load:
  case Action::Store:
  case Action::Atomic:
    return vectorized<execute<&Execution::recordAccess>>();
  case Action::Copy:
    return vectorized<execute<&Execution::recordCopy>>();
  case Action::BulkLoad:
  case Action::BulkStore:
    return execute<&Execution::recordBulkCopy>;
  case Action::Send:
    return execute<&Execution::recordSend>;
  case Action::BlockArrive:
  case Action::ClusterArrive:
    return execute<&Execution::recordBarrier>;
  case Action::Await:
    return op.unit == Unit::Barrier ? execute<&Execution::recordBarrier>
                                    : execute<&Execution::recordPoll>;
  case Action::Unknown:
    return execute<&Execution::refuse>;
  default:
    return execute<&Execution::recordMbarrier>;
  }
}

void moveValues(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  Execution(warp, instruction, lanes).moveValues();
}

Handler findFiller(bool isWide) {
  return isWide ? fill<uint64_t> : fill<uint32_t>;
}

void endSegment(Warp &warp, const Instruction &instruction, LaneMask) {
  TracedWarp &traced = *warp.traced;
  const Segment &segment =
      traced.cluster.scene.program.segments[instruction.immediate];
  traced.work += segment.ops.size() + 1;
  if (traced.work < traced.pausesAt)
    return;
  traced.segment = &segment;
  warp.isBlocked = true;
}

void doNothing(Warp &, const Instruction &, LaneMask) {}

} // namespace convopt::emulator::timing
