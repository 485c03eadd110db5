// What each part of a described kernel costs one block. BlockCost.cpp adds them
// up.

#ifndef CONVOPT_LIB_SCHEDULE_PARTS_H
#define CONVOPT_LIB_SCHEDULE_PARTS_H

#include "Load.h"
#include "convopt/Schedule/Workload.h"

namespace convopt {

/// One block of a kernel, under a legal configuration, on a GPU.
struct ConfiguredBlock {
  ConfiguredBlock(const SizedKernel &kernel, const Config &config,
                  const Target &target);

  double elementsOf(const tile::TileShape &tile) const {
    Coord shape = kernel.shapeOf(tile, config);
    return shape[Rows] * shape[Cols];
  }

  const SizedKernel &kernel;
  const Config &config;
  const Architecture &architecture;
  const Gpu &gpu;
  const tile::OperandInfo &operands;
  int warps, threads, operandBytes, stages;
  bool isFma, isWgmma, hasProducer, prefetches;
  /// Of a fetch from global memory, in cycles.
  double fetchLatency;
};

struct Cost {
  Load load;
  /// For each thread.
  int registers = 0;
};

//===----------------------------------------------------------------------===//
// Transfers.cpp
//===----------------------------------------------------------------------===//

struct Fetch : Cost {
  /// Whether it is a copy, whose data passes through no registers.
  bool asynchronous = false;
  /// The share of the sectors of the lines that it touches which it asks for.
  double lineShare = 1;
  /// The cycles that TMA takes over the zeros of a tile that ends beyond the
  /// tensor, which one in every `tilesAcross` does.
  double zeroCycles = 0, tilesAcross = 1;
};

struct Store {
  Load load;
  /// Whether it goes through shared memory, to leave in wider vectors.
  bool isStaged = false;
  /// Whether TMA takes it from there, while the warps go on.
  bool isAsynchronous = false;
  /// The share of the sectors that it touches which it fills.
  double sectorShare = 1;
  /// The share of the tensor's sectors that two blocks each write a part of.
  double splitShare = 0;
};

/// The cost of moving one tile of each of a kernel's tensors. It depends
/// neither on the pipeline nor on the split.
struct Transfers {
  explicit Transfers(const ConfiguredBlock &block);

  /// The rows of tiles that blocks go down before they go across.
  int rowGroup;
  /// For each stream: into shared memory, or else to where the accumulators
  /// lie.
  SmallVector<Fetch, 4> reads;
  /// For each output: as it is, and as a partial result.
  SmallVector<Store, 1> writes, partialWrites;
};

//===----------------------------------------------------------------------===//
// Arithmetic.cpp. Each is for one step.
//===----------------------------------------------------------------------===//

/// Its registers are those that it needs beside the carried tiles, while it
/// runs.
Cost productCost(const ConfiguredBlock &block, const tile::Product &product);
Cost slidingSumCost(const ConfiguredBlock &block, const tile::SlidingSum &sum);
Load pointwiseCost(const ConfiguredBlock &block, const tile::Pointwise &work);
/// This one is for a chunk.
Load prologueCost(const ConfiguredBlock &block, const tile::Stream &halo);

} // namespace convopt

#endif // CONVOPT_LIB_SCHEDULE_PARTS_H
