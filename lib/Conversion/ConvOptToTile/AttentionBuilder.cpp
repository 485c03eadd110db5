#include "AttentionBuilder.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace convopt;
using namespace mlir::arith;

/// For ordering the grid: the keys where their number is not known, and more
/// heads than a GPU has blocks for.
constexpr int64_t kUsualKeys = 4096, kManyHeads = 512;

AttentionBuilder::AttentionBuilder(Batching batching, const Config &config,
                                   SymbolTable &symbols)
    : KernelBuilder(batching.op, config, symbols), rows(config[Key::TileM]),
      cols(config[Key::TileN]), batching(std::move(batching)),
      band(getDescription().loops.back().band.value_or(tile::Band())) {}

ValueRange AttentionBuilder::choose(Value condition, function_ref<Tiles()> yes,
                                    function_ref<Tiles()> no) {
  auto fill = [&](function_ref<Tiles()> body) {
    return [=, this](OpBuilder &, Location) {
      scf::YieldOp::create(*this, body());
    };
  };
  return scf::IfOp::create(*this, condition, fill(yes), fill(no)).getResults();
}

/// As many as divide the batch, and keep their K and V within half of L2.
int AttentionBuilder::headsAtOnce() {
  int64_t bytes = 0;
  for (unsigned input : {1, 2})
    bytes += batching.keys.constant().value_or(kUsualKeys) *
             tileOf(input)[Rows] * tileOf(input)[Cols] / cols *
             getDescription().streams[input].elementBytes();
  int64_t room = int64_t(tile::targetOf(batching.op).gpu->l2Megabytes) << 19;
  int heads =
      std::clamp<int64_t>(room / std::max<int64_t>(bytes, 1), 1, kManyHeads);
  while (!batching.items(getConfig()).batches.isMultipleOf(heads))
    --heads;
  return heads;
}

/// Under a diagonal the last rows see most keys. They start first, and in many
/// heads at once, so that only short tiles are left for the last wave. A
/// persistent block cannot take over another's tiles, so it gets a long one and
/// a short one in turn, which always add up to the same. A mask that varies by
/// row is taken for a causal one.
TileOrder AttentionBuilder::tileOrder() {
  if (!band.before && !band.after &&
      !getDescription().loops.back().hasLoadedSteps)
    return {.splitsWithinBatch = true};
  if (getConfig()[Key::Persistent])
    return {.rows = RowOrder::Paired, .splitsWithinBatch = true};
  return {.batchGroup = headsAtOnce(),
          .rows =
              band.before && !band.after ? RowOrder::Rising : RowOrder::Falling,
          .splitsWithinBatch = true};
}

/// Clamping before adding a distance keeps every sum within an i32.
AttentionBuilder::Span AttentionBuilder::visibleTo(Value row) {
  auto like = [&](Value value) { return shaped(value, row); };
  Value diagonal = make<DivUIOp>(row, like(size(batching.group)));
  if (band.fromEnd) {
    Value queries = sequence.rowEnd || batching.rowLengths
                        ? make<DivUIOp>(sequence.rows, size(batching.group))
                        : size(batching.rows.floorDiv(batching.group));
    diagonal =
        make<AddIOp>(diagonal, like(make<SubIOp>(sequence.keys, queries)));
  }
  Span span = {like(size(0)), like(sequence.keys)};
  if (band.before) {
    Value distance = like(size(*band.before));
    span.first = make<SubIOp>(make<MaxSIOp>(diagonal, distance), distance);
  }
  if (band.after) {
    Value distance = like(size(*band.after + 1));
    span.end = make<AddIOp>(
        make<MinSIOp>(diagonal, make<SubIOp>(span.end, distance)), distance);
  }
  return {shifted(span.first), shifted(span.end)};
}

WorkLoop AttentionBuilder::startWork() {
  WorkLoop work(*this, batching.items(getConfig()), tileOrder());
  sequence = findSequence(*this, batching, work);
  if (sequence.keyEnd && !batching.table)
    shift = tile::buildShift(*this, getLoc(), sequence.keyEnd, cols);
  firstRow = make<MulIOp>(sequence.result.row, size(rows));
  lastRow = make<MinSIOp>(make<AddIOp>(firstRow, size(rows - 1)),
                          sequence.rowEnd || batching.rowLengths
                              ? make<SubIOp>(sequence.rows, size(1))
                              : size(batching.rows - 1));
  return work;
}

Steps AttentionBuilder::findTiles(Span shown) {
  Span top = visibleTo(firstRow), bottom = visibleTo(lastRow);
  common = {bottom.first, top.end};
  each = visibleTo(iota(firstRow, Rows, {rows, 1}));
  if (shown.first) {
    top.first = make<MaxSIOp>(top.first, shifted(shown.first));
    bottom.end = make<MinSIOp>(bottom.end, shifted(shown.end));
  }
  Value first = make<DivUIOp>(top.first, size(cols));
  Value end =
      make<DivUIOp>(make<AddIOp>(bottom.end, size(cols - 1)), size(cols));
  return {first, make<SelectOp>(
                     make<CmpIOp>(CmpIPredicate::slt, top.first, bottom.end),
                     end, first)};
}

Value AttentionBuilder::hide(Value scores, Value n) {
  if (!hidesFirstKeys() && !band.after && !batching.table &&
      batching.keys.isMultipleOf(cols))
    return scores;
  Value start = make<MulIOp>(n, size(cols));
  Value isBoundary = make<CmpIOp>(CmpIPredicate::sgt,
                                  make<AddIOp>(start, size(cols)), common.end);
  if (hidesFirstKeys())
    isBoundary = make<OrIOp>(
        isBoundary, make<CmpIOp>(CmpIPredicate::slt, start, common.first));

  auto masked = [&]() -> Tiles {
    // Counted from the tile's start, a thread's keys are the same in each step.
    Value key = iota(size(0), Cols, {rows, cols});
    auto inTile = [&](Value bound) {
      return widen(make<SubIOp>(bound, shaped(start, bound)), cols);
    };
    Value visible = make<CmpIOp>(CmpIPredicate::slt, key, inTile(each.end));
    if (hidesFirstKeys())
      visible = make<AndIOp>(
          visible, make<CmpIOp>(CmpIPredicate::sge, key, inTile(each.first)));
    return {make<SelectOp>(visible, scores, splat(-INFINITY, {rows, cols}))};
  };
  return choose(isBoundary, masked, [&] { return Tiles{scores}; }).front();
}
