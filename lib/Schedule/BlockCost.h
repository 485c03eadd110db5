// What one thread block asks of its multiprocessor.

#ifndef CONVOPT_LIB_SCHEDULE_BLOCKCOST_H
#define CONVOPT_LIB_SCHEDULE_BLOCKCOST_H

#include "Parts.h"

namespace convopt {

struct BlockCost {
  /// In the grid, and those that the busiest multiprocessor gets.
  double blocks = 0, ownBlocks = 0;
  /// All of its work.
  Load load;
  /// Its cycles if it has the multiprocessor to itself, and those of them that
  /// lie outside its loop.
  double latency = 0, outside = 0;
  /// What ptxas is likely to need for each thread.
  int registers = 0;
  int sharedBytes = 0;
};

/// Tiles whose blocks are all alike.
struct GridPart {
  double tiles;
  /// The blocks of each tile, and whether each stores a part of its sum.
  int splits;
  bool storesParts;
};

/// How many blocks a multiprocessor holds, if each thread takes `registers`.
int blocksPerMultiprocessor(int registers, int sharedBytes,
                            const Config &config,
                            const Architecture &architecture);

BlockCost blockCost(const ConfiguredBlock &block, const Transfers &transfers,
                    const GridPart &grid);

} // namespace convopt

#endif // CONVOPT_LIB_SCHEDULE_BLOCKCOST_H
