// Which sequence an item of attention's work belongs to, and where that lies.

#ifndef CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_SEQUENCES_H
#define CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_SEQUENCES_H

#include "WorkLoop.h"

namespace convopt {

struct Sequence {
  /// The batch of the item's queries, and of its keys.
  Value queryBatch, keyBatch;
  /// Where its result goes. The row is that of its queries.
  TileIndex result;
  /// How many rows of queries the sequence has, and how many keys.
  Value rows, keys;
  /// The same, where loads must stop at those. Otherwise missing.
  Value rowEnd, keyEnd;
};

/// With offsets, there are items enough for any that the queries may have.
WorkItems itemsOf(AttendOp op, const Config &config);

/// Also tells `builder` of the sequence's pages, and of where its rows end.
Sequence findSequence(KernelBuilder &builder, AttendOp op, WorkLoop &work);

} // namespace convopt

#endif // CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_SEQUENCES_H
