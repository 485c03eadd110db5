// Runs a slice of a kernel on the emulator's warps, a segment at a time, and
// keeps a record of what each segment's accesses touch and signal.

#ifndef CONVOPT_EMULATOR_TIMING_TRACE_H
#define CONVOPT_EMULATOR_TIMING_TRACE_H

#include "Machine/Cluster.h"
#include "Timing/Program.h"
#include "Timing/Regions.h"

#include <functional>
#include <limits>
#include <unordered_map>

namespace convopt::emulator::timing {

constexpr double Never = std::numeric_limits<double>::infinity();

/// One launch of a program.
struct Scene {
  const Program &program;
  const Launch &launch;
  Regions regions{launch};
};

/// An mbarrier, a block's barrier or the cluster's. It takes signals as they
/// are issued, with the times at which they will land; so a phase is known to
/// complete some time before it does.
struct Barrier {
  /// Arrivals for each phase; or if that is 0, one from each of `liveWarps`.
  int64_t expected = 0;
  const unsigned *liveWarps = nullptr;
  int64_t arrivals = 0, pendingBytes = 0;
  uint32_t phase = 0;
  double latestSignal = 0, completion = 0;
  /// The phase in which each warp of the cluster last arrived.
  std::vector<uint32_t> arrivedIn;

  /// Returns whether the phase has completed.
  bool completeIfDue();
};

struct Signal {
  Barrier *barrier;
  /// Bytes that land are a negative number.
  int32_t arrivals = 0, bytes = 0;
  /// The block that the barrier is in.
  unsigned rank = 0;
  /// A block's or a cluster's barrier learns from its arrivals how many warps
  /// it waits for; 0 stands for all that have not exited.
  std::optional<unsigned> warps;
};

/// The sectors of one line of global memory.
struct Line {
  uint64_t index : 60;
  uint64_t sectors : 4;
};

/// What one op did. It is empty if no lane executed it.
struct Record {
  bool isActive = false;
  Space space = Space::Shared;
  /// Cycles of shared memory or L1; or for TMA, its own.
  uint32_t wavefronts = 0;
  uint32_t stream = 0;
  /// What its lanes, or TMA's rows, take of global memory.
  uint32_t bytes = 0;
  /// The other blocks whose shared memory it touches, as a mask of ranks; and
  /// the bytes of its sectors there.
  uint32_t peers = 0, remoteBytes = 0;
  /// Ranges of the warp's `lines` and `signals`.
  uint32_t firstLine = 0, lineCount = 0, firstSignal = 0, signalCount = 0;
  /// Where the access starts, even if that is masked or out of bounds.
  uint64_t origin = 0;
  /// What it waits for. With no parity, that is the phase in which it arrived.
  const Barrier *awaited = nullptr;
  std::optional<uint8_t> parity;
};

class TracedCluster;

struct TracedWarp {
  /// Runs on to the end of a segment, or returns null if the warp has exited.
  const Segment *step();
  /// Gives the record of an op of that segment, once.
  Record take(const Op &op) { return std::exchange(records[op.slot], {}); }
  std::span<const Line> linesOf(const Record &record) const {
    return std::span(lines).subspan(record.firstLine, record.lineCount);
  }
  std::span<const Signal> signalsOf(const Record &record) const {
    return std::span(signals).subspan(record.firstSignal, record.signalCount);
  }
  /// Returns whether the signal has completed a phase.
  bool send(const Signal &signal, double time) const;
  /// When an `Await` is over, or `Never` if that is not yet known.
  double endOfWait(const Op &op) const;

  TracedCluster &cluster;
  Warp &warp;
  bool hasExited = false;
  /// The ops in its segments so far.
  uint64_t work = 0;
  /// A step runs on, through many segments, until `work` has reached this.
  uint64_t pausesAt = 0;

  const Segment *segment = nullptr;
  std::vector<Record> records;
  std::vector<Line> lines;
  std::vector<Signal> signals;
};

/// The blocks of a cluster, which may be reset to play one after another.
class TracedCluster {
public:
  TracedCluster(Scene &scene, Detail detail);

  void reset(uint64_t index);

  /// Runs without a clock, until each warp has exited or has done the work that
  /// `limit` gives it. `visit` sees each segment. In a cooperative slice, warps
  /// go beyond their limits while others may need them.
  void walk(const std::function<uint64_t(const TracedWarp &)> &limit,
            const std::function<void(TracedWarp &)> &visit = nullptr);

  /// Keys from here on name a block's barriers, and those below are offsets.
  static constexpr uint32_t BlockBarriers = 1 << 24,
                            ClusterBarrier = 2 * BlockBarriers;
  Barrier &barrier(unsigned rank, uint32_t key);
  void noteExit(TracedWarp &warp);
  [[noreturn]] void reportDeadlock() const;

  struct BlockState {
    unsigned liveWarps;
    /// Empty unless the slice is cooperative.
    std::vector<uint8_t> shared;
    /// The tiles that it has drawn from a counter.
    uint64_t draws;
  };

  Scene &scene;
  const Slice &slice;
  const Launch launch;
  /// A slice touches no global memory, so these stay empty.
  Flags flags;
  GlobalLog log{flags};
  Cluster machine;
  /// By rank, and by index in the cluster.
  std::vector<BlockState> blocks;
  std::vector<TracedWarp> warps;
  unsigned liveWarps = 0;
  uint64_t index = 0;

private:
  std::unordered_map<uint32_t, Barrier> barriers;
};

} // namespace convopt::emulator::timing

#endif // CONVOPT_EMULATOR_TIMING_TRACE_H
