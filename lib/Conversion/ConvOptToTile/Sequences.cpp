// Packed sequences each start a tile of their own, but the host does not know
// their lengths. So sequence s, which starts at row r, gets the tiles from
//
//   floor(r / tile_m) + s
//
// on. That leaves it enough, and at most one too many, which has no keys. It
// rises with s, so a block finds its sequence by a binary search of the
// offsets. Each that it meets is clamped between those that it has met, so even
// where offsets fall, no two sequences share a row.
//
// The queries before the first offset and after the last are two more
// sequences, with no keys. So every row of the result is written.

#include "Sequences.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace convopt;
using namespace mlir::arith;

Batching::Batching(AttendOp op)
    : op(op), batches(op.getView(0).extent(Batch)),
      rows(op.getView(0).extent(Rows)), keys(op.getView(1).extent(Rows)),
      group(op.getGroup()), heads(op.getHeads().value_or(1)),
      page(op.getPage().value_or(0)) {
  if (op.getHasLengths())
    lengths = op.numberOf(AttendOp::kLengths);
  if (page)
    table = op.numberOf(AttendOp::kTable);
  if (op.getHasKeyOffsets())
    keyOffsets = op.numberOf(AttendOp::kKeyOffsets);
  if (op.getHasQueryOffsets()) {
    queryOffsets = op.numberOf(AttendOp::kQueryOffsets);
    entries = op.getView(*queryOffsets).extent(Batch) - 1;
  }
}

Batching::Batching(AttendGradOp op)
    : op(op), batches(op.getView(0).extent(Batch)),
      rows(op.getView(0).extent(Rows)), keys(op.getView(1).extent(Rows)),
      heads(op.getHeads()) {
  unsigned first = op.getFirstInteger();
  if (op.getHasLengths())
    (op.getEndsRows() ? rowLengths : lengths) = first;
  if (op.getHasOffsets()) {
    queryOffsets = first, keyOffsets = first + 1;
    entries = op.getView(first).extent(Batch) - 1;
  }
}

WorkItems Batching::items(const Config &config) const {
  int height = config[Key::TileM], splits = config[Key::SplitK];
  if (!queryOffsets)
    return {.batches = batches, .rows = rows.ceilDiv(height), .splits = splits};
  return {.batches = heads,
          .rows = rows.floorDiv(height) + entries + 2,
          .splits = splits};
}

namespace {
class Finder {
public:
  Finder(KernelBuilder &builder, const Batching &batching)
      : builder(builder), batching(batching) {}
  Sequence inBatch(WorkLoop &work);
  Sequence amongOffsets(WorkLoop &work);

private:
  template <typename Op, typename... Args>
  Value make(Args... args) {
    return builder.make<Op>(args...);
  }
  Value size(const Size &value) { return builder.size(value); }
  Value isBelow(Value a, Value b) {
    return make<CmpIOp>(CmpIPredicate::slt, a, b);
  }
  Value clamp(Value value, Value least, Value most) {
    return make<MinSIOp>(make<MaxSIOp>(value, least), most);
  }
  Value read(unsigned input, Value index) {
    return make<tile::ItemOp>(builder.getI32Type(),
                              builder.stream(input, {index, size(0), size(0)}));
  }
  Value firstTileOf(Value sequence, Value start) {
    return make<AddIOp>(
        make<DivUIOp>(make<MulIOp>(start, size(batching.group)), size(height)),
        sequence);
  }
  void findKeys(Sequence &sequence, Value entry, Value head);

  KernelBuilder &builder;
  const Batching &batching;
  int height = builder.getConfig()[Key::TileM];
  Size queries = batching.rows.floorDiv(batching.group);
};
} // namespace

/// `entry` and `head` are needed only with offsets or pages.
void Finder::findKeys(Sequence &sequence, Value entry, Value head) {
  sequence.keys = size(batching.keys);
  if (batching.lengths)
    sequence.keys = clamp(read(*batching.lengths, sequence.keyBatch), size(0),
                          sequence.keys);
  if (batching.keyOffsets) {
    Value start =
              clamp(read(*batching.keyOffsets, entry), size(0), sequence.keys),
          end = clamp(read(*batching.keyOffsets, make<AddIOp>(entry, size(1))),
                      start, sequence.keys);
    sequence.keys = make<SubIOp>(end, start);
    sequence.keyBatch = builder.joinIndex(start, batching.heads, head);
  }
  if (batching.table) {
    for (unsigned pool : {1, 2})
      builder.lookUpPages(pool, *batching.table, entry, batching.page);
    sequence.keyBatch = head;
  }
  if (batching.lengths || batching.keyOffsets)
    sequence.keyEnd = sequence.keys;
}

Sequence Finder::inBatch(WorkLoop &work) {
  Value batch = work.getTile().batch, heads = size(batching.heads);
  Sequence sequence = {batch, batch, work.resultTile(), size(batching.rows)};
  findKeys(sequence, make<DivUIOp>(batch, heads), make<RemUIOp>(batch, heads));
  if (batching.rowLengths) {
    sequence.rows =
        clamp(read(*batching.rowLengths, batch), size(0), sequence.rows);
    Value firstRow = make<MulIOp>(sequence.result.row, size(height));
    sequence.keys = make<SelectOp>(isBelow(firstRow, sequence.rows),
                                   sequence.keys, size(0));
  }
  return sequence;
}

Sequence Finder::amongOffsets(WorkLoop &work) {
  auto [head, tile, column] = work.getTile();
  Size entries = batching.entries, heads = batching.heads;
  Value found = size(0), start = size(0), end = size(queries),
        last = size(entries + 1);
  int64_t most = std::min(entries.range(tile::symbolRanges(batching.op)).max,
                          kMaxSequences);
  for (int64_t step = llvm::bit_floor<uint64_t>(most + 1); step > 0;
       step /= 2) {
    Value next = make<AddIOp>(found, size(step)), isNone = isBelow(last, next),
          offset = read(*batching.queryOffsets,
                        make<SubIOp>(make<MinSIOp>(next, last), size(1))),
          itsStart = make<SelectOp>(isNone, end, clamp(offset, start, end)),
          isTooFar =
              make<OrIOp>(isNone, isBelow(tile, firstTileOf(next, itsStart)));
    found = make<SelectOp>(isTooFar, found, next);
    start = make<SelectOp>(isTooFar, start, itsStart);
    end = make<SelectOp>(isTooFar, itsStart, end);
  }
  Value isNotLast = isBelow(found, last),
        rows = make<MulIOp>(make<SubIOp>(end, start), size(batching.group)),
        tiles =
            make<DivUIOp>(make<AddIOp>(rows, size(height - 1)), size(height)),
        row =
            make<MinSIOp>(make<SubIOp>(tile, firstTileOf(found, start)), tiles),
        entry = clamp(make<SubIOp>(found, size(1)), size(0), size(entries - 1));

  Sequence sequence = {
      .queryBatch = builder.joinIndex(start, heads, head),
      .keyBatch = builder.joinIndex(entry, heads, head),
      .result = {builder.joinIndex(start,
                                   heads * builder.getConfig()[Key::SplitK],
                                   work.resultTile().batch),
                 row, column},
      .rows = rows,
      .rowEnd = rows};
  builder.endStoresAt(rows);
  findKeys(sequence, entry, head);
  Value hasKeys = make<AndIOp>(make<AndIOp>(isBelow(size(0), found), isNotLast),
                               isBelow(row, tiles));
  sequence.keys = make<SelectOp>(hasKeys, sequence.keys, size(0));
  if (sequence.keyEnd)
    sequence.keyEnd = sequence.keys;
  return sequence;
}

Sequence convopt::findSequence(KernelBuilder &builder, const Batching &batching,
                               WorkLoop &work) {
  Finder finder(builder, batching);
  return batching.queryOffsets ? finder.amongOffsets(work)
                               : finder.inBatch(work);
}
