// The shared memory and the registers that a described kernel takes.

#ifndef CONVOPT_SCHEDULE_RESOURCES_H
#define CONVOPT_SCHEDULE_RESOURCES_H

#include "convopt/Schedule/Description.h"
#include "convopt/Target/Target.h"

namespace convopt::tile {

/// A producer fetches the next halo while the consumers read this one. With
/// `resident`, the halo's is the only ring, and has `stages` slots.
int haloSlots(const Config &config);
/// The chunks of a resident operand, and the steps of each.
std::pair<int64_t, int64_t> residentTiles(const KernelDescription &kernel,
                                          const Config &config);

/// The shared memory that the kernel cannot do without: its buffers, each
/// rounded up to their alignment, and with a producer its barriers and the part
/// of an output that is being staged.
int64_t sharedBytes(const KernelDescription &kernel, const Config &config);

/// The most that `output` takes on its way to wide stores. With no producer it
/// lies where the buffers were, and may be larger than they.
int64_t stagingBytes(const KernelDescription &kernel, const Output &output,
                     const Config &config, const Architecture &architecture);

/// The most shared memory that a result tile may take on its way to wide
/// stores.
int stagingBudget(int elementBytes, const Architecture &architecture);

/// With a producer, the rings stay in use while the result is staged. It then
/// leaves in parts of this many columns.
int stagedColumns(const KernelDescription &kernel, const Config &config);

/// The bytes of each element that a block stores: partial results are f32.
int storedBytes(const Output &output, const Config &config);

/// With `cluster_sum`, the part of the result's tile that one block adds up and
/// stores. There are at most as many as the cluster has blocks.
Coord shareOfSum(const KernelDescription &kernel, const Config &config);

/// The multiprocessors on which `gpu` can place clusters of so many blocks.
int usedMultiprocessors(const Gpu &gpu, int clusterSize);

/// Whether a chained product takes its first operand from registers. Only
/// 16-bit tensor-core results are laid out as the next product needs them.
bool chainsInRegisters(const KernelDescription &kernel, const Config &config);

/// The accumulators that each thread holds.
int accumulatorRegisters(const KernelDescription &kernel, const Config &config);

/// The most registers that each thread that computes can have.
int registerBudget(const Config &config);
/// What each thread has when a block of so many starts.
int launchRegisters(int threads);
/// What a producer keeps of its registers, where the consumers take the rest.
int producerRegisters(const Config &config);
/// What the warpgroup beside it keeps, that computes a prologue.
constexpr int kPrologueRegisters = 64;

} // namespace convopt::tile

#endif // CONVOPT_SCHEDULE_RESOURCES_H
