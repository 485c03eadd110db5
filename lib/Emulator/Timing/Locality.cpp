// Whether a sector is in L2 depends on the blocks of all multiprocessors, and
// tracing them all would take too long. But blocks differ mostly in where they
// start. So one cluster is traced for its *footprint*, and each of many others
// only up to its first access to each tensor, its *origin*. A cluster is taken
// to touch the same footprint from its own origin on, and at the same pace.
//
// That gives the history of any sector: who touches it, and when. A touch
// misses if it is the first, or if the GPU has brought in more than L2 holds
// since the one before. The histories of a few sectors give a stream's misses.
// Times here count in lives of the traced cluster. A shorter one stops early.

#include "Timing/Locality.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <queue>

namespace convopt::emulator::timing {

namespace {

/// A footprint has this many moments, and ends once it has this many lines.
constexpr unsigned Moments = 256;
constexpr size_t MaxLines = 60'000;
/// The clusters whose origins are found, and the work to spend on that.
constexpr uint64_t MaxOrigins = 4096, OriginBudget = 1'000'000;
constexpr unsigned SectorsSampled = 48;
constexpr double MostOfRegion = 0.6;

struct Touch {
  Line line;
  uint32_t moment;
};

struct Origin {
  uint64_t address;
  /// When its cluster starts, and for how long it runs.
  double start, length;
  auto operator<=>(const Origin &) const = default;
};

/// Touches of one sector at one time, and how long after the ones before.
struct Visit {
  double gap;
  /// The shares of the stream's bytes that are these, and that they fetch.
  double share, fetchedShare;
  /// How many clusters they come from.
  unsigned clusters;
};

/// The touches of one sector at one time.
struct Crowd {
  unsigned touches = 0, clusters = 0;
};

struct Stream {
  /// By line.
  std::vector<Touch> footprint;
  /// The bytes of its sectors, and those of them that its accesses take.
  double footprintBytes = 0, takenBytes = 0;
  /// The access that touches it first, and its warp's work by then.
  uint32_t statement = 0;
  size_t warp = 0;
  uint64_t work = 0;
  /// The number of clusters that have each.
  std::map<Origin, unsigned> origins;
  bool isFollowed = false;
  std::vector<Visit> visits;

  /// The misses among touches whose gap is at least this.
  Misses missesBeyond(double gap) const {
    Misses misses{0, 0};
    for (const Visit &visit : visits) {
      misses.fetched += visit.gap >= gap ? visit.fetchedShare : 0;
      misses.late += visit.gap >= gap ? visit.share : 0;
    }
    return misses;
  }

  /// The share of its touches that is left if those of up to `most` clusters
  /// merge into one.
  double servedShare(double most) const {
    double served = 0;
    for (const Visit &visit : visits)
      served += visit.share / std::min<double>(visit.clusters, most);
    return visits.empty() ? 1 : served;
  }

  /// The sectors of a sorted footprint that its stores leave partly unwritten,
  /// if they write half of each.
  double partialSectors() const {
    double sectors = 0;
    Line last{0, 0};
    for (auto [line, moment] : footprint) {
      const unsigned seen = line.index == last.index ? last.sectors : 0;
      sectors += std::popcount(line.sectors & ~seen);
      last = {line.index, line.sectors | seen};
    }
    return std::clamp(2 * (sectors - takenBytes / SectorBytes), 0.0, sectors);
  }
};

class Analysis {
public:
  Analysis(Scene &scene, const Workload &workload, uint64_t waveSize)
      : scene(scene), workload(workload),
        cluster(scene, Detail::GlobalAddresses),
        clusterCount(scene.launch.clusterGrid().volume()),
        waveSize(std::min(waveSize, clusterCount)) {
    traceFootprints();
    findOrigins();
    for (auto &[index, stream] : streams)
      sampleHistories(stream);
  }

  Locality conclude(const Residents &residents) const {
    const std::vector<Region> &regions = scene.regions.list;
    Locality locality{std::vector<Misses>(2 * regions.size()),
                      std::vector<double>(regions.size())};
    // What the footprint did not reach is most likely the result.
    for (size_t region = 1; traced < 1 && region < regions.size(); ++region)
      if (!streams.contains(streamOf(region, false)))
        locality.touchedBytes[region] = regions[region].size;

    for (const auto &[index, stream] : streams) {
      double &total = locality.touchedBytes[regionOf(index)];
      total = std::max(total, volumeOf(index).touched);
    }

    const double lifetime = findLifetime(),
                 surviving = survivingShare(residents, locality.touchedBytes);
    for (const auto &[index, stream] : streams) {
      const Region region = regions[regionOf(index)];
      const Misses all = stream.missesBeyond(lifetime),
                   first = stream.missesBeyond(Never);
      const auto [distinct, touched] = volumeOf(index);
      // Far more first touches than the tensor has bytes are re-reads from
      // beyond the trace, which miss if L2 has no room for the tensor.
      const bool rereads = stream.isFollowed && distinct > 1.5 * region.size &&
                           region.size > scene.program.gpu.l2Bytes / 2;
      const double fetched = std::max((rereads ? distinct : touched) -
                                          surviving * residents.bytesOf(region),
                                      0.0);
      // The share of the sampled first touches that fetch nothing.
      const double spared = 1 - fetched / std::max(distinct, 1.0);
      Misses &misses = locality.streams[index];
      misses = {all.fetched - spared * first.fetched,
                all.late - spared * first.late};
      if (isStoreStream(index))
        misses.fetched += partialShare(stream, touched);
      else if (scene.launch.cluster.volume() == 1)
        misses.served = stream.servedShare(scene.program.gpu.mergedRequests);
    }
    return locality;
  }

private:
  /// A stream's bytes: its first touches, as sampled, and all that it touches.
  struct Volume {
    double distinct, touched;
  };

  Volume volumeOf(unsigned index) const {
    const Stream &stream = streams.at(index);
    const double size = scene.regions.list[regionOf(index)].size,
                 requested = stream.footprintBytes / traced *
                             workload.gridWork / workload.typical.work,
                 distinct = stream.missesBeyond(Never).fetched * requested;
    // A sample is off by some percent, and a tensor that is mostly touched is
    // nearly always touched whole.
    return {distinct, distinct > MostOfRegion * size ? std::min(size, requested)
                                                     : distinct};
  }

  /// What completing partial sectors costs DRAM, for each byte of the stores.
  /// Those that stay in L2 cost nothing.
  double partialShare(const Stream &stream, double touched) const {
    const double each = clusterCount > waveSize ? PartialSectorBytes
                                                : LonePartialSectorBytes,
                 kept = scene.program.gpu.l2Bytes / 2;
    return (1 - kept / std::max(touched, kept)) * each *
           stream.partialSectors() / stream.footprintBytes;
  }

  /// A launch finds what earlier ones left only until its own misses have
  /// filled the rest of L2.
  double survivingShare(const Residents &residents,
                        const std::vector<double> &touchedBytes) const {
    double all = 0, found = 0;
    for (size_t region = 1; region < touchedBytes.size(); ++region) {
      all += touchedBytes[region];
      found += std::min(touchedBytes[region],
                        residents.bytesOf(scene.regions.list[region]));
    }
    const double room = scene.program.gpu.l2Bytes;
    return all <= room
               ? 1
               : std::max(room - found, 0.0) / (all - std::min(found, room));
  }

  template <typename Visitor>
  static void forEachAccess(TracedWarp &warp, Visitor visit) {
    for (const Op &op : warp.segment->ops)
      if (op.hasAddresses())
        if (Record record = warp.take(op);
            record.isActive && record.space == Space::Global)
          visit(op, record);
  }

  void traceFootprints() {
    cluster.reset(workload.typical.cluster);
    size_t lines = 0;
    uint32_t moment = 0;
    auto limit = [&](const TracedWarp &warp) {
      return workload.warpWork[warp.warp.indexInCluster] * (moment + 1) /
             Moments;
    };
    auto visit = [&](TracedWarp &warp) {
      forEachAccess(warp, [&](const Op &op, const Record &record) {
        for (Line line : warp.linesOf(record)) {
          Stream &stream = streams[record.stream];
          if (stream.footprint.empty()) {
            stream.statement = op.statement;
            stream.warp = warp.warp.indexInCluster;
            stream.work = warp.work;
          }
          stream.footprint.push_back({line, moment});
          stream.footprintBytes += std::popcount(line.sectors) * SectorBytes;
          ++lines;
        }
        if (record.lineCount > 0)
          streams[record.stream].takenBytes += record.bytes;
      });
    };
    for (; moment < Moments && lines < MaxLines; ++moment)
      cluster.walk(limit, visit);
    traced = double(moment) / Moments;
  }

  /// Only loads are followed, and only those that begin early. Each cluster is
  /// taken to have the rest to itself.
  void findOrigins() {
    uint64_t earliest = UINT64_MAX / 8, spent = 0;
    for (auto &[index, stream] : streams)
      earliest = std::min(earliest, stream.work);
    std::vector<Stream *> followed, missing;
    for (auto &[index, stream] : streams)
      if (!isStoreStream(index) && stream.work <= 4 * earliest + 1000)
        followed.push_back(&stream);

    double start = 0, length = 0;
    auto limit = [&](const TracedWarp &warp) {
      uint64_t work = 0;
      for (const Stream *stream : missing)
        if (stream->warp == warp.warp.indexInCluster)
          work = std::max(work, 2 * stream->work);
      return work;
    };
    auto visit = [&](TracedWarp &warp) {
      forEachAccess(warp, [&](const Op &op, const Record &record) {
        std::erase_if(missing, [&](Stream *stream) {
          if (stream->statement != op.statement ||
              stream->warp != warp.warp.indexInCluster)
            return false;
          ++stream->origins[{record.origin, start, length}];
          return true;
        });
      });
    };
    // When each of a wave's places is free.
    std::priority_queue<double, std::vector<double>, std::greater<>> ends(
        {}, std::vector<double>(waveSize));
    for (uint64_t index = 0; !followed.empty() && spent < OriginBudget &&
                             index < std::min(clusterCount, MaxOrigins);
         ++index) {
      start = ends.top();
      length =
          std::round(workload.taskOf(index).work / workload.typical.work * 32) /
          32;
      ends.pop();
      ends.push(start + length);
      cluster.reset(index);
      missing = followed;
      cluster.walk(limit, visit);
      for (const Block &block : cluster.machine.blocks)
        spent += block.executed;
    }
  }

  /// How many touch, at each time, the byte at this distance from origin 0.
  static std::map<double, Crowd> findHistory(const Stream &stream,
                                             uint64_t target) {
    auto lineOf = [](const Touch &touch) { return uint64_t{touch.line.index}; };
    std::map<double, Crowd> history;
    for (auto [origin, clusters] : stream.origins) {
      const uint64_t byte = target - origin.address, line = byte / LineBytes;
      if (line < lineOf(stream.footprint.front()) ||
          line > lineOf(stream.footprint.back()))
        continue;
      std::bitset<Moments> seen;
      for (const Touch &touch :
           std::ranges::equal_range(stream.footprint, line, {}, lineOf))
        if (touch.line.sectors >> byte % LineBytes / SectorBytes & 1 &&
            touch.moment <= origin.length * Moments) {
          Crowd &crowd = history[origin.start + double(touch.moment) / Moments];
          crowd.touches += clusters;
          crowd.clusters += seen[touch.moment] ? 0 : clusters;
          seen.set(touch.moment);
        }
    }
    return history;
  }

  static void sampleHistories(Stream &stream) {
    std::ranges::sort(stream.footprint, {}, [](const Touch &touch) {
      return uint64_t{touch.line.index};
    });
    stream.isFollowed = !stream.origins.empty();
    if (!stream.isFollowed)
      stream.origins[{0, 0, 1}] = 1;
    std::vector<Origin> origins;
    for (auto [origin, clusters] : stream.origins)
      origins.insert(origins.end(), clusters, origin);

    // A sector that is touched more often is sampled more often, so each
    // sample stands for as many of the requested bytes as its line has.
    double total = 0;
    for (unsigned sample = 0; sample < SectorsSampled; ++sample) {
      const auto [line, moment] =
          stream.footprint[(sample + 0.5) / SectorsSampled *
                           stream.footprint.size()];
      const Origin origin = origins[evenSample(sample) * origins.size()];
      if (moment > origin.length * Moments)
        continue;
      const unsigned weight = std::popcount(line.sectors);
      unsigned sectors = line.sectors;
      for (unsigned skip = evenSample(sample, 1) * weight; skip > 0; --skip)
        sectors &= sectors - 1;
      const std::map<double, Crowd> history = findHistory(
          stream, line.index * LineBytes + lowestLane(sectors) * SectorBytes +
                      SectorBytes / 2 + origin.address);
      double touches = 0, previous = -Never;
      for (auto [time, crowd] : history)
        touches += crowd.touches;
      for (auto [time, crowd] : history)
        stream.visits.push_back({time - std::exchange(previous, time),
                                 weight * crowd.touches / touches,
                                 weight / touches, crowd.clusters});
      total += weight;
    }
    for (Visit &visit : stream.visits) {
      visit.share /= total;
      visit.fetchedShare /= total;
    }
  }

  /// How long a sector stays in L2. Each of its two partitions keeps its own
  /// copy of what its SMs read, so what all of them share has half the room.
  double findLifetime() const {
    constexpr double Longest = 1 << 20;
    double lifetime = 0.5 / Moments;
    while (lifetime < Longest) {
      double bytes = 0;
      for (const auto &[index, stream] : streams)
        bytes += std::min<double>(
            scene.regions.list[regionOf(index)].size,
            stream.missesBeyond(lifetime).fetched * stream.footprintBytes /
                traced * std::min<double>(lifetime * waveSize, clusterCount));
      if (bytes > scene.program.gpu.l2Bytes / 2)
        return lifetime;
      lifetime *= 1.1;
    }
    return Never;
  }

  Scene &scene;
  const Workload &workload;
  TracedCluster cluster;
  const uint64_t clusterCount, waveSize;
  std::map<unsigned, Stream> streams;
  /// The share of the typical cluster's life that the footprints cover.
  double traced = 1;
};

} // namespace

double Residents::bytesOf(Region region) const {
  double bytes = 0;
  for (auto [other, otherBytes] : entries)
    if (region.size != UINT64_MAX &&
        (other.address - region.address < region.size ||
         double(region.address - other.address) < otherBytes))
      bytes += otherBytes;
  return bytes;
}

void Residents::update(const Regions &regions, const Locality &locality,
                       const Gpu &gpu) {
  std::vector<std::pair<Region, double>> recent;
  double total = 0;
  for (size_t index = 1; index < locality.touchedBytes.size(); ++index) {
    if (locality.touchedBytes[index] == 0)
      continue;
    const Region region = regions.list[index];
    std::erase_if(entries, [&](const auto &entry) {
      return entry.first.address - region.address < region.size;
    });
    recent.emplace_back(region, locality.touchedBytes[index]);
    total += locality.touchedBytes[index];
  }
  // Of a launch that does not fit, only the ends stay, and the next launch
  // evicts those before it reaches them.
  if (total > gpu.l2Bytes)
    recent.clear();
  for (const auto &entry : entries) {
    total += entry.second;
    if (total <= gpu.l2Bytes)
      recent.push_back(entry);
  }
  entries = std::move(recent);
}

Locality findLocality(Scene &scene, const Workload &workload, uint64_t waveSize,
                      const Residents &residents) {
  return Analysis(scene, workload, waveSize).conclude(residents);
}

} // namespace convopt::emulator::timing
