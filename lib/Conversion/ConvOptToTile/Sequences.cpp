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

/// The entries of the batch, without those two.
static Size entriesOf(AttendOp op) {
  return op.getView(op.numberOf(AttendOp::kQueryOffsets)).extent(Batch) - 1;
}

WorkItems convopt::itemsOf(AttendOp op, const Config &config) {
  const View &queries = op.getView(0);
  int height = config[Key::TileM], splits = config[Key::SplitK];
  if (!op.getHasQueryOffsets())
    return {.batches = queries.extent(Batch),
            .rows = queries.extent(Rows).ceilDiv(height),
            .splits = splits};
  return {.batches = *op.getHeads(),
          .rows = queries.extent(Rows).floorDiv(height) + entriesOf(op) + 2,
          .splits = splits};
}

namespace {
class Finder {
public:
  Finder(KernelBuilder &builder, AttendOp op) : builder(builder), op(op) {}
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
  Value read(AttendOp::Extra input, Value index) {
    return make<tile::ItemOp>(
        builder.getI32Type(),
        builder.stream(op.numberOf(input), {index, size(0), size(0)}));
  }
  Value firstTileOf(Value sequence, Value start) {
    return make<AddIOp>(
        make<DivUIOp>(make<MulIOp>(start, size(op.getGroup())), size(height)),
        sequence);
  }
  void findKeys(Sequence &sequence, Value entry, Value head);

  KernelBuilder &builder;
  AttendOp op;
  int height = builder.getConfig()[Key::TileM];
  Size queries = op.getView(0).extent(Rows).floorDiv(op.getGroup());
};
} // namespace

/// `entry` and `head` are needed only with offsets or pages.
void Finder::findKeys(Sequence &sequence, Value entry, Value head) {
  sequence.keys = size(op.getView(1).extent(Rows));
  if (op.getHasLengths())
    sequence.keys = clamp(read(AttendOp::kLengths, sequence.keyBatch), size(0),
                          sequence.keys);
  if (op.getHasKeyOffsets()) {
    Value start =
              clamp(read(AttendOp::kKeyOffsets, entry), size(0), sequence.keys),
          end = clamp(read(AttendOp::kKeyOffsets, make<AddIOp>(entry, size(1))),
                      start, sequence.keys);
    sequence.keys = make<SubIOp>(end, start);
    sequence.keyBatch = builder.joinIndex(start, *op.getHeads(), head);
  }
  if (op.getPage()) {
    for (unsigned pool : {1, 2})
      builder.lookUpPages(pool, op.numberOf(AttendOp::kTable), entry,
                          *op.getPage());
    sequence.keyBatch = head;
  }
  if (op.getHasLengths() || op.getHasKeyOffsets())
    sequence.keyEnd = sequence.keys;
}

Sequence Finder::inBatch(WorkLoop &work) {
  Value batch = work.getTile().batch, heads = size(op.getHeads().value_or(1));
  Sequence sequence = {batch, batch, work.resultTile(),
                       size(op.getView(0).extent(Rows))};
  findKeys(sequence, make<DivUIOp>(batch, heads), make<RemUIOp>(batch, heads));
  return sequence;
}

Sequence Finder::amongOffsets(WorkLoop &work) {
  auto [head, tile, column] = work.getTile();
  Size entries = entriesOf(op), heads = *op.getHeads();
  Value found = size(0), start = size(0), end = size(queries),
        last = size(entries + 1);
  int64_t most =
      std::min(entries.range(tile::symbolRanges(op)).max, kMaxSequences);
  for (int64_t step = llvm::bit_floor<uint64_t>(most + 1); step > 0;
       step /= 2) {
    Value next = make<AddIOp>(found, size(step)), isNone = isBelow(last, next),
          offset = read(AttendOp::kQueryOffsets,
                        make<SubIOp>(make<MinSIOp>(next, last), size(1))),
          itsStart = make<SelectOp>(isNone, end, clamp(offset, start, end)),
          isTooFar =
              make<OrIOp>(isNone, isBelow(tile, firstTileOf(next, itsStart)));
    found = make<SelectOp>(isTooFar, found, next);
    start = make<SelectOp>(isTooFar, start, itsStart);
    end = make<SelectOp>(isTooFar, itsStart, end);
  }
  Value isNotLast = isBelow(found, last),
        rows = make<MulIOp>(make<SubIOp>(end, start), size(op.getGroup())),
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

Sequence convopt::findSequence(KernelBuilder &builder, AttendOp op,
                               WorkLoop &work) {
  Finder finder(builder, op);
  return op.getHasQueryOffsets() ? finder.amongOffsets(work)
                                 : finder.inBatch(work);
}
