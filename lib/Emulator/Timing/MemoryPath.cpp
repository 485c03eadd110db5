#include "Timing/MemoryPath.h"

#include <algorithm>
#include <cmath>

namespace convopt::emulator::timing {

/// L1 is a table that is large enough for lines to meet but rarely, and in
/// which a line expires once the cache's capacity has come in after it.
static constexpr unsigned L1TableBits = 14;
/// A stream's misses come in runs, as they do when a tile is first touched.
static constexpr double MissPeriodBytes = 64 << 10;

static double countBytes(std::span<const Line> lines) {
  unsigned sectors = 0;
  for (Line line : lines)
    sectors += std::popcount(line.sectors);
  return sectors * SectorBytes;
}

double Share::serve(double time, double bytes) {
  const double cycles = bytes * cyclesPerByte;
  load = load / (1 + std::max(time - loadTime, 0.0) / DriftCycles) +
         cycles / DriftCycles;
  loadTime = std::max(loadTime, time);
  return std::max(time, queue.serve(time - DriftCycles, cycles));
}

double Share::arrival(double time, double served) const {
  const double share = std::min(load, MaxLoad);
  return latency +
         std::max(served, time + latency * QueueingShare * share / (1 - share));
}

MemoryPath::MemoryPath(const Scene &scene, const Conditions &conditions,
                       Timeline *timeline)
    : gpu(scene.program.gpu), regions(scene.regions),
      locality(conditions.locality),
      peerBytesPerCycle(scene.launch.cluster.volume() > 2 ? ClusterBytes
                                                          : PairBytes),
      l2(Unit::L2,
         conditions.clockHz * conditions.activeMultiprocessors /
             gpu.l2BytesPerSecond,
         gpu.l2Latency),
      dram(Unit::Dram,
           conditions.clockHz * conditions.activeMultiprocessors /
               gpu.dramBytesPerSecond,
           gpu.dramLatency),
      l1Lines(conditions.l1Bytes / LineBytes) {
  banks.show(timeline, "shared and L1");
  if (gpu.chip.architecture >= 90)
    tma.show(timeline, "TMA");
  inbound.show(timeline, "port from L2");
  outbound.show(timeline, "port to L2");
  if (scene.launch.cluster.volume() > 1) {
    fromPeers.show(timeline, "port from SMs");
    toPeers.show(timeline, "port to SMs");
  }
  l2.queue.show(timeline, "L2");
  dram.queue.show(timeline, "DRAM");
}

MemoryPath::CachedLine &MemoryPath::findInL1(Line line, unsigned stream) {
  l1.resize(1 << L1TableBits);
  // Relative to its region, so that no time depends on where that was mapped.
  const uint64_t place = line.index -
                         regions.list[regionOf(stream)].address / LineBytes +
                         (uint64_t{stream} << 40);
  CachedLine &cached = l1[place * 0x9e3779b97f4a7c15 >> (64 - L1TableBits)];
  if (cached.line.index != line.index || l1Serial - cached.serial > l1Lines)
    cached = {{line.index, 0}, ++l1Serial};
  return cached;
}

bool MemoryPath::waitsForDram(unsigned stream, double requested,
                              double beyondL1) {
  if (stream >= streams.size())
    streams.resize(stream + 1);
  StreamBytes &bytes = streams[stream];
  const double phase = std::fmod(bytes.beyondL1 / MissPeriodBytes, 1);
  bytes.requested += requested;
  bytes.beyondL1 += beyondL1;
  return phase * bytes.beyondL1 < locality.of(stream).late * bytes.requested;
}

double MemoryPath::load(double time, std::span<const Line> lines,
                        unsigned stream, bool bypassesL1) {
  const double requested = countBytes(lines);
  double arrival = time + gpu.l1Latency, bytes = requested;
  size_t requests = lines.size();
  CachedLine *missed[WarpSize];
  if (!bypassesL1) {
    bytes = requests = 0;
    for (Line line : lines) {
      CachedLine &cached = findInL1(line, stream);
      if (line.sectors & cached.line.sectors)
        arrival = std::max(arrival, cached.arrival);
      if (unsigned absent = line.sectors & ~cached.line.sectors) {
        cached.line.sectors |= absent;
        bytes += std::popcount(absent) * SectorBytes;
        missed[requests++] = &cached;
      }
    }
  }

  const double fetched = requested * locality.of(stream).fetched;
  const bool isLate = waitsForDram(stream, requested, bytes);
  const double fromDram = dram.serve(time, fetched);
  dramBytes += fetched;
  if (requests == 0)
    return arrival;
  l2Bytes += bytes;
  const double served =
      std::max(inbound.serve(time, requests * RequestInterval),
               l2.serve(time, bytes * locality.of(stream).served));
  const double filled = std::max(l2.arrival(time, served),
                                 isLate ? dram.arrival(time, fromDram) : 0);
  for (size_t index = 0; !bypassesL1 && index < requests; ++index)
    missed[index]->arrival = filled;
  return std::max(arrival, filled);
}

double MemoryPath::receive(double time, std::span<const Line> lines) {
  return inbound.serve(time, countBytes(lines) / PortLoadBytes) + gpu.l2Latency;
}

double MemoryPath::store(double time, std::span<const Line> lines,
                         unsigned stream) {
  const double bytes = countBytes(lines),
               written = stream == SpillStream
                             ? 0
                             : bytes * locality.of(stream).fetched;
  l2Bytes += bytes;
  dramBytes += written;
  const double sent =
      outbound.serve(time, std::max<double>(lines.size() * RequestInterval,
                                            bytes / PortStoreBytes));
  // L2 holds what is written until DRAM has time for it.
  const double end = std::max(
      {sent, l2.serve(time, bytes), dram.serve(time, written) - DriftCycles});
  drained = std::max(drained, end + gpu.l2Latency);
  return end;
}

double MemoryPath::transfer(double time, double bytes, MemoryPath &receiver) {
  const double cycles = bytes / peerBytesPerCycle;
  return std::max(toPeers.serve(time, cycles),
                  receiver.fromPeers.serve(time, cycles));
}

void MemoryPath::addBusy(PerUnit<double> &busy) const {
  busy[Unit::Shared] +=
      std::max({banks.busy - l1Cycles, fromPeers.busy, toPeers.busy});
  busy[Unit::L1] += l1Cycles;
  busy[Unit::Tma] += tma.busy;
  busy[Unit::L2] += std::max({inbound.busy, outbound.busy, l2.queue.busy});
  busy[Unit::Dram] += dram.queue.busy;
}

} // namespace convopt::emulator::timing
