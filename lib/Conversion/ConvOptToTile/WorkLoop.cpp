#include "WorkLoop.h"

#include "convopt/Schedule/Heuristics.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace convopt;
using namespace mlir::arith;

WorkItems WorkItems::covering(const View &view, Coord shape) {
  return {view.extent(Batch), view.extent(Rows).ceilDiv(shape[Rows]),
          view.extent(Cols).ceilDiv(shape[Cols])};
}

TileOrder TileOrder::inRowGroups(const WorkItems &items, const Config &config) {
  return {.rowGroup = tile::rowGroupOf(items.rows, items.cols, config)};
}

namespace {
/// The digits of an item's number, from the most significant.
enum Digit : uint8_t {
  OuterSplit,
  BatchGroup,
  InnerSplit,
  Row,
  Interleave,
  Column,
  BatchInGroup,
  Rank,
  kDigits
};
} // namespace

/// The digits of `number`, in the mixed radix of `extents`.
static SmallVector<Value> delinearize(KernelBuilder &builder, Value number,
                                      ArrayRef<Size> extents) {
  SmallVector<Value> digits(extents.size(), builder.size(0));
  if (product(extents) == 0)
    return digits;
  for (size_t i : llvm::reverse(llvm::seq(extents.size()))) {
    if (extents[i] == 1)
      continue;
    if (product(extents.take_front(i)) == 1) {
      digits[i] = number;
      break;
    }
    Value extent = builder.size(extents[i]);
    digits[i] = RemUIOp::create(builder, number, extent);
    number = DivUIOp::create(builder, number, extent);
  }
  return digits;
}

/// As `delinearize`, but a group of rows takes the place of a row, and the row
/// within its group is the least significant digit.
static SmallVector<Value> delinearizeInGroups(KernelBuilder &builder,
                                              Value number,
                                              ArrayRef<Size> extents,
                                              int group) {
  const Size &rows = extents[Row];
  Size inRow = product(extents.drop_front(Row + 1));
  SmallVector<Size> outer(extents.take_front(Row));
  outer.push_back(rows * inRow);
  SmallVector<Value> digits = delinearize(builder, number, outer);

  // In two steps, since a whole group's items might not fit an i32.
  Value item = digits.pop_back_val(), height = builder.size(group);
  Value first = builder.make<MulIOp>(
      builder.make<DivUIOp>(builder.make<DivUIOp>(item, height),
                            builder.size(inRow)),
      height);
  item = builder.make<SubIOp>(item,
                              builder.make<MulIOp>(first, builder.size(inRow)));
  if (!rows.isMultipleOf(group))
    height = builder.make<MinSIOp>(
        height, builder.make<SubIOp>(builder.size(rows), first));
  digits.push_back(
      builder.make<AddIOp>(first, builder.make<RemUIOp>(item, height)));
  digits.append(delinearize(builder, builder.make<DivUIOp>(item, height),
                            extents.drop_front(Row + 1)));
  return digits;
}

/// A persistent grid takes the items in rounds. This renumbers them, so that in
/// two rounds a block gets two neighbours. In the last two, some blocks may get
/// only one item.
static Value dealtInPairs(KernelBuilder &builder, Value number,
                          const Size &count) {
  auto add = [&](Value a, Value b) { return builder.make<AddIOp>(a, b); };
  auto subtract = [&](Value a, Value b) { return builder.make<SubIOp>(a, b); };
  Value block = builder.make<tile::BlockIdOp>(),
        grid = builder.make<tile::GridSizeOp>(builder.getI32Type());
  // An odd multiple of the grid has its lowest set bit, which spares a
  // division.
  Value lowest = builder.make<AndIOp>(grid, subtract(builder.size(0), grid));
  Value second = builder.make<MinUIOp>(
            builder.make<AndIOp>(subtract(number, block), lowest),
            builder.size(1)),
        first = subtract(number, builder.make<MulIOp>(second, grid));
  // The blocks that have an item in the second round.
  Value pairs = builder.make<MaxSIOp>(
      subtract(subtract(builder.size(count), subtract(first, block)), grid),
      builder.size(0));
  return add(add(first, second), builder.make<MinSIOp>(block, pairs));
}

/// The last row, the first, the last but one, and so on. An odd count leaves
/// the middle row over. The next batch then goes backwards, so that its own
/// middle row makes up the pair.
static Value fromBothEnds(KernelBuilder &builder, Value number, Value place,
                          const Size &rows) {
  Value one = builder.size(1);
  auto isOdd = [&](Value value) {
    return builder.make<CmpIOp>(CmpIPredicate::eq,
                                builder.make<AndIOp>(value, one), one);
  };
  auto fromEnd = [&](Value value) {
    return builder.make<SubIOp>(builder.size(rows - 1), value);
  };
  if (!rows.isMultipleOf(2))
    place = builder.make<SelectOp>(isOdd(builder.make<SubIOp>(number, place)),
                                   fromEnd(place), place);
  Value half = builder.make<ShRUIOp>(place, one);
  return builder.make<SelectOp>(isOdd(place), half, fromEnd(half));
}

namespace {
/// The place of each item, by its number.
class Numbering {
public:
  Numbering(const WorkItems &items, const TileOrder &order, Digit splitDigit)
      : order(order), extents(kDigits, 1) {
    extents[splitDigit] = items.tail ? 1 : items.splits;
    extents[BatchGroup] =
        items.batches.floorDiv(order.interleaved * order.batchGroup);
    extents[Row] = items.rows;
    extents[Interleave] = order.interleaved;
    extents[Column] = items.cols;
    extents[BatchInGroup] = order.batchGroup;
  }

  Size count() const { return product(extents); }
  SmallVector<Value> digitsOf(KernelBuilder &builder, Value number) const;
  TileIndex tileAt(KernelBuilder &builder, ArrayRef<Value> digits) const;

private:
  TileOrder order;
  SmallVector<Size> extents;
};
} // namespace

SmallVector<Value> Numbering::digitsOf(KernelBuilder &builder,
                                       Value number) const {
  // A cluster is consecutive blocks, so its rank comes before any tile order.
  ArrayRef<Size> outer = ArrayRef(extents).drop_back();
  SmallVector<Value> inCluster =
      delinearize(builder, number, {product(outer), extents[Rank]});
  SmallVector<Value> digits =
      order.rowGroup == 1 || product(outer) == 0
          ? delinearize(builder, inCluster[0], outer)
          : delinearizeInGroups(builder, inCluster[0], outer, order.rowGroup);
  digits.push_back(inCluster[1]);
  return digits;
}

TileIndex Numbering::tileAt(KernelBuilder &builder,
                            ArrayRef<Value> digits) const {
  auto append = [&](Value outer, Digit inner) {
    return builder.joinIndex(outer, extents[inner], digits[inner]);
  };
  return {append(order.interleaved == 1
                     ? digits[BatchGroup]
                     : append(digits[Interleave], BatchGroup),
                 BatchInGroup),
          digits[Row], digits[Column]};
}

WorkLoop::WorkLoop(KernelBuilder &builder, const WorkItems &items,
                   const TileOrder &order)
    : builder(builder), items(items) {
  const Config &config = builder.getConfig();
  Digit splitDigit = order.splitsWithinBatch ? InnerSplit : OuterSplit;
  if (config[Key::ClusterSum])
    splitDigit = Rank;
  // Dealt out one by one, the long phases might all go to the same blocks.
  int inRow = config[Key::Persistent] ? items.phases : 1;
  WorkItems dealt = items;
  dealt.batches = items.batches.floorDiv(inRow);
  TileOrder grouped = order;
  grouped.batchGroup *= items.phases / inRow;
  Numbering numbering(dealt, grouped, splitDigit);

  Size count = numbering.count();
  Value number, phase;
  if (inRow > 1)
    std::tie(number, phase) = builder.distribute(count, inRow);
  else
    number = builder.distribute(count + items.tail * (items.splits - 1));
  if (order.rows == RowOrder::Paired)
    number = dealtInPairs(builder, number, count);
  // The tail comes once for each split.
  if (items.tail) {
    Value tail = builder.size(items.tail);
    part = builder.make<SubIOp>(number, builder.size(count - items.tail));
    split = builder.make<DivUIOp>(builder.make<MaxSIOp>(part, builder.size(0)),
                                  tail);
    number = builder.make<SubIOp>(number, builder.make<MulIOp>(split, tail));
  }
  SmallVector<Value> digits = numbering.digitsOf(builder, number);
  if (!items.tail)
    split = digits[splitDigit];
  tile = numbering.tileAt(builder, digits);
  if (phase)
    tile.batch = builder.joinIndex(tile.batch, inRow, phase);
  if (order.rows == RowOrder::Falling)
    tile.row = builder.make<SubIOp>(builder.size(items.rows - 1), tile.row);
  if (order.rows == RowOrder::Paired)
    tile.row = fromBothEnds(builder, number, tile.row, items.rows);
}

Value WorkLoop::isInTail() {
  return builder.make<CmpIOp>(CmpIPredicate::sge, part, builder.size(0));
}

Share WorkLoop::locateInTail(KernelBuilder &builder, const View &result,
                             const Config &config, TileIndex index,
                             Coord shape) {
  Coord whole = {config[Key::TileM], config[Key::TileN]};
  WorkItems items = WorkItems::covering(result, whole);
  Numbering numbering(items, TileOrder::inRowGroups(items, config), OuterSplit);
  Value number = builder.make<AddIOp>(
      index.batch, builder.size(numbering.count() - config.tailTiles()));
  Share share = {
      numbering.tileAt(builder, numbering.digitsOf(builder, number))};
  for (auto [dim, place, within] :
       {std::tuple{Rows, &share.index.row, index.row},
        {Cols, &share.index.col, index.col}}) {
    *place = builder.joinIndex(*place, whole[dim] / shape[dim], within);
    if (result.extent(dim).isMultipleOf(whole[dim]))
      continue;
    Value exists = builder.make<CmpIOp>(
        CmpIPredicate::slt, *place,
        builder.size(result.extent(dim).ceilDiv(shape[dim])));
    share.exists =
        share.exists ? builder.make<AndIOp>(share.exists, exists) : exists;
  }
  return share;
}

Steps WorkLoop::shareOf(Steps sum) {
  if (items.splits == 1)
    return sum;
  Value count = builder.make<SubIOp>(sum.end, sum.first);
  Value share = builder.make<DivUIOp>(
      builder.make<AddIOp>(count, builder.size(items.splits - 1)),
      builder.size(items.splits));
  if (items.tail)
    share = builder.make<SelectOp>(isInTail(), share, count);
  Value first =
      builder.make<AddIOp>(sum.first, builder.make<MulIOp>(split, share));
  return {first,
          builder.make<MinSIOp>(builder.make<AddIOp>(first, share), sum.end)};
}

Share WorkLoop::shareOfTile(const View &result, Coord whole, Coord part) {
  Dim cut = tile::sideCutInto(part, whole);
  int shares = whole[cut] / part[cut];
  Share share = {tile};
  Value &place = cut == Rows ? share.index.row : share.index.col;
  place = builder.joinIndex(place, shares, split);
  if (shares == items.splits && result.extent(cut).isMultipleOf(whole[cut]))
    return share;
  Value last = builder.size(result.extent(cut).ceilDiv(part[cut]) - 1);
  share.exists = builder.make<AndIOp>(
      builder.make<CmpIOp>(CmpIPredicate::slt, split, builder.size(shares)),
      builder.make<CmpIOp>(CmpIPredicate::sle, place, last));
  place = builder.make<MinSIOp>(place, last);
  return share;
}

TileIndex WorkLoop::resultTile() {
  if (items.tail)
    return tile;
  return {builder.joinIndex(split, items.batches, tile.batch), tile.row,
          tile.col};
}
