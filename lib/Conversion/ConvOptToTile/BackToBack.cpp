// Back-to-back products: a block keeps its rows of the first operand on chip,
// and walks over the intermediate's columns. Each tile of those goes from the
// first product's accumulators straight into the second product, as attention's
// weights do.
//
//   a = load(A, m)
//   for n in the intermediate's tiles:
//     h = between(dot(a, load(B, n)), load(inner, m, n)...)
//     store(h, m, n), if it has other readers
//     sum += dot(h, load(C, n))
//   store(epilogue(sum, load(rest, m)...), m)

#include "WorkLoop.h"

#include "convopt/Dialect/Tile/Pipeliner.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

namespace {
class BackToBack : KernelBuilder {
public:
  BackToBack(BackToBackOp op, const Config &config, SymbolTable &symbols)
      : KernelBuilder(op, config, symbols), op(op),
        shape{config[Key::TileM], config[Key::TileN]} {}
  LogicalResult build();

private:
  Value withoutPadding(Value hidden, Value n);
  Value addStep(TileIndex index, Value a, Value sum);
  Value overlapProducts(scf::ForOp loop);

  BackToBackOp op;
  /// Of the intermediate's tiles, and its columns in all.
  Coord shape;
  Size columns = op.getView(1).extent(Rows);
};
} // namespace

/// Past the last column the second operand is zero. But the region may have
/// made an infinity of its zeros there, and the product of those is NaN.
Value BackToBack::withoutPadding(Value hidden, Value n) {
  using namespace arith;
  if (columns.isMultipleOf(shape[Cols]))
    return hidden;
  Value left = make<SubIOp>(size(columns), make<MulIOp>(n, size(shape[Cols]))),
        column = make<tile::IotaOp>(tile::tileType(shape, getI32Type()),
                                    size(0), Cols),
        zero = make<ConstantOp>(getZeroAttr(getElementTypeOrSelf(hidden)));
  return make<SelectOp>(
      make<CmpIOp>(CmpIPredicate::slt, column, splat(left, shape)), hidden,
      splat(zero, shape));
}

Value BackToBack::addStep(TileIndex index, Value a, Value sum) {
  auto [batch, m, n] = index;
  auto inner = llvm::seq<unsigned>(3, 3 + op.getInner());
  auto isStaged = [&](unsigned input) {
    return getDescription().streams[input].isBuffered;
  };
  // The region's inputs, after the sum. Those with no ring are asked for first,
  // and arrive during the product. The other loads stand together, and so are
  // waited for together.
  Tiles arguments(1 + op.getInner());
  for (unsigned input : llvm::make_filter_range(inner, std::not_fn(isStaged)))
    arguments[input - 2] = decode(input, stream(input, index));
  Value first = stream(1, {batch, n, size(0)});
  for (unsigned input : llvm::make_filter_range(inner, isStaged))
    arguments[input - 2] = stream(input, index);
  Value second = stream(2, {batch, size(0), n}), zeros = splat(0.0f, shape);
  arguments.front() = make<tile::DotOp>(zeros.getType(), a, first, zeros);
  for (unsigned input : llvm::make_filter_range(inner, isStaged))
    arguments[input - 2] = make<tile::RepeatOp>(arguments[input - 2].getType(),
                                                arguments[input - 2], 1);

  Value hidden = apply(op.getBetween(), arguments, shape).front();
  if (!op.getOthers().empty())
    storeInParts(
        hidden, index, shape,
        [](Tiles parts, TileIndex, Coord) { return parts; }, /*firstResult=*/1);
  return make<tile::DotOp>(sum.getType(), withoutPadding(hidden, n), second,
                           sum);
}

/// The second product runs one step behind, during the next tile's region.
Value BackToBack::overlapProducts(scf::ForOp loop) {
  tile::DotOp first = *loop.getOps<tile::DotOp>().begin();
  auto second = loop.getYieldedValues().front().getDefiningOp<tile::DotOp>();
  Operation *operand = second.getB().getDefiningOp(),
            *region = first->getNextNode();
  tile::LoopSchedule behind = {
      .stages = {{.lead = -1, .start = first, .ops = {operand, second}}},
      .moves = {{operand, region}, {second, region}}};
  if (Error error = tile::checkSchedule(loop, behind)) {
    tile::remarkNotPipelined(loop, std::move(error));
    return loop.getResult(0);
  }
  return tile::expandSchedule(loop, behind).results.front();
}

LogicalResult BackToBack::build() {
  const Config &config = getConfig();
  Coord whole =
      getDescription().shapeOf(getDescription().outputs.front().tile, config);
  WorkLoop work(*this, WorkItems::covering(op.getResultView(), whole));
  TileIndex tile = work.getTile();
  Steps steps = {size(0), size(columns.ceilDiv(shape[Cols]))};
  Value zeros = splat(0.0f, whole),
        a = stream(0, {tile.batch, tile.row, size(0)});
  Value sum = loop(steps, zeros, [&](Value n, Value before) {
    return addStep({tile.batch, tile.row, n}, a, before);
  });
  if (config[Key::Producer] && config[Key::Prefetch])
    sum = overlapProducts(sum.getDefiningOp<scf::ForOp>());
  return finishWithRegion(sum, 3 + op.getInner(), tile, whole);
}

LogicalResult convopt::tileOp(BackToBackOp op, SymbolTable &symbols) {
  FailureOr<Config> legal = legalConfig(op);
  return failed(legal) ? failure() : BackToBack(op, *legal, symbols).build();
}
