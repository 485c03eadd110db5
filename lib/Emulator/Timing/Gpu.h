// The figures of the GPUs that can be simulated. docs/simulator.md gives the
// source of each. A figure changes for a measurement, never to meet a target.
//
// Times are in cycles, unless their names say otherwise. An *interval* is the
// time for which one warp's instruction holds one scheduler's pipe, and a
// *latency* the time until its result can be used.

#ifndef CONVOPT_EMULATOR_TIMING_GPU_H
#define CONVOPT_EMULATOR_TIMING_GPU_H

#include "Chip.h"

namespace convopt::emulator::timing {

struct Gpu {
  std::string_view name;
  Chip chip;

  /// The clock with idle tensor cores, and what the power limit leaves of it
  /// when they never rest.
  double boostHz, loadedHz;
  /// The share of that fall which mma.sync causes, where wgmma is faster.
  double mmaPower = 1;
  /// What a launch takes beside its blocks' own time.
  double launchSeconds;

  double l2Bytes, l2BytesPerSecond, dramBytesPerSecond;
  /// How many SMs one answer of L2 serves, if they ask for a line at once.
  double mergedRequests = 1;
  /// L1 gets what shared memory leaves of this.
  unsigned l1AndSharedKiB;
  float l1Latency, l2Latency, dramLatency;

  /// `mma` is m16n8k16 on 16-bit floats, and `pack` rounds two f32 to them.
  float fmaInterval, halfInterval, doubleInterval, packInterval, mmaInterval;
  float mmaLatency;

  /// How many clusters can run side by side, with a block on each SM.
  unsigned placesFor(unsigned clusterBlocks) const;
  /// The clock when the tensor cores work for this share of the time.
  double clockHz(double tensorShare) const {
    return boostHz + (loadedHz - boostHz) * tensorShare;
  }
};

/// Throws an `Error` for a GPU that has no figures.
const Gpu &findGpu(std::string_view name);
/// "a100, h100, ..."
std::string gpuNames();

// What all of them have in common.

constexpr float AluInterval = 2, MufuInterval = 8, MemoryInterval = 4;
constexpr float ArithmeticLatency = 4, DoubleLatency = 8, MufuLatency = 18;
constexpr float BranchLatency = 10, BarrierLatency = 24, SharedLatency = 28;
/// From a block's exit to the start of the next in its place.
constexpr float BlockLatency = 200;
/// The part of `launchSeconds` that a programmatic dependent launch still waits
/// for after the last exit of the launch before. Only Hopper has such launches.
constexpr double FlushSeconds = 0.84e-6;
/// How far a scheduler's memory instructions may run ahead of their service.
constexpr float MemoryQueueDepth = 32, StoreQueueDepth = 256;

/// A wavefront, which is one cycle of shared memory or L1, moves up to a line.
constexpr unsigned LineBytes = 128, TagsPerWavefront = 4;
/// What a cp.async of less than 16 bytes takes beyond its banks and tags.
constexpr unsigned NarrowCopyWavefronts = 4;
/// An SM asks L2 for any sectors of one line in one request.
constexpr float RequestInterval = 2;
/// What its port moves in a cycle.
constexpr float PortLoadBytes = 64, PortStoreBytes = 32;

/// At a share `u` of their bandwidth, L2 and DRAM add to their latency
/// `QueueingShare * u / (1 - u)` of it, where `u` is at most `MaxLoad`.
constexpr double QueueingShare = 0.1, MaxLoad = 0.95;
/// DRAM could move so many bytes in the time that it loses to a sector which a
/// block writes only in part. Blocks that stay for the whole launch drift
/// apart, so their parts of a sector seldom meet in L2.
constexpr double PartialSectorBytes = 48, LonePartialSectorBytes = 96;
/// How far multiprocessors that do the same work drift apart.
constexpr double DriftCycles = 8192;

constexpr float TmaInterval = 32, TmaLatency = 105;
constexpr float ArriveLatency = 4, PollLatency = 32;
/// A load from another block's shared memory. An SM sends and receives this
/// many bytes a cycle, in a cluster of two blocks and in a larger one.
constexpr float RemoteLatency = 186, PairBytes = 17, ClusterBytes = 13.2;
/// A cluster lies within one GPC, and GPCs differ in size. Clusters of more
/// than two blocks find these groups of Hopper's SMs, and cannot use the rest.
constexpr unsigned ClusteredMultiprocessors[] = {18, 18, 16, 16, 16, 16, 16, 8};
/// For each column of a wgmma's result; and from its end to its wait's.
constexpr float WgmmaColumnInterval = 0.5, WgmmaLatency = 36;

} // namespace convopt::emulator::timing

#endif // CONVOPT_EMULATOR_TIMING_GPU_H
