// Which sequence an item of attention's work belongs to, and where that lies.

#ifndef CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_SEQUENCES_H
#define CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_SEQUENCES_H

#include "WorkLoop.h"

namespace convopt {

/// How an op's sequences lie. In a gradient whose rows are keys, "queries" and
/// "keys" trade their meanings.
struct Batching {
  explicit Batching(AttendOp op);
  explicit Batching(AttendGradOp op);

  /// With offsets, there are items enough for any that the queries may have.
  WorkItems items(const Config &config) const;

  Operation *op;
  /// Of the views of the queries and of the keys.
  Size batches, rows, keys;
  int group = 1, heads = 1, page = 0;
  /// The numbers of those inputs that it has. `rowLengths` end the queries.
  std::optional<unsigned> lengths, rowLengths, table, queryOffsets, keyOffsets;
  /// With offsets, the entries of the batch.
  Size entries;
};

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

/// Also tells `builder` of the sequence's pages, and of where its rows end.
Sequence findSequence(KernelBuilder &builder, const Batching &batching,
                      WorkLoop &work);

} // namespace convopt

#endif // CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_SEQUENCES_H
