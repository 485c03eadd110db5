// The tiling of attention's gradients. A block keeps a tile of keys, and walks
// over the queries that see any of them; or it keeps queries, and walks over
// keys.
//
//   k = load(K, m); v = load(V, m)
//   for each head of the group, and n in its visible tiles:
//     q = load(Q, n); g = load(dO, n)
//     s = dot(k, q); d = dot(v, g) - delta
//     p = 2 ^ region(s, lse)
//     dV += dot(p, transpose(g))
//     dK += dot(p * d, transpose(q))

#include "AttentionBuilder.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace convopt;
using namespace mlir::arith;
using enum AttendGradOp::Input;

namespace {
class AttentionGrad : AttentionBuilder {
public:
  AttentionGrad(AttendGradOp op, const Config &config, SymbolTable &symbols)
      : AttentionBuilder(Batching(op), config, symbols), op(op) {}
  LogicalResult build();

private:
  Tiles loop(Steps steps, ValueRange initial,
             function_ref<Tiles(Value, ValueRange)> body);
  Value dot(Value a, Value b, Value sum) {
    return make<tile::DotOp>(sum.getType(), a, b, sum);
  }
  Value addProduct(Value sum, Value factors, Value loaded);
  bool varies(unsigned input) { return !op.getView(input).dims[Cols].empty(); }
  Value loadPointwise(unsigned input, Value batch, Value n);
  Tiles addStep(Value batch, Value n, ValueRange sums);
  Tiles addBatch(Value repeat, ValueRange sums);
  void storeSum(Value sum, unsigned result);

  AttendGradOp op;
  Steps steps;
  /// The tiles that no step changes, by their inputs.
  DenseMap<unsigned, Value> kept;
};
} // namespace

KernelBuilder::Tiles
AttentionGrad::loop(Steps range, ValueRange initial,
                    function_ref<Tiles(Value, ValueRange)> body) {
  return scf::ForOp::create(
             *this, range.first, range.end, size(1), initial,
             [&](OpBuilder &, Location, Value index, ValueRange carried) {
               scf::YieldOp::create(*this, body(index, carried));
             })
      .getResults();
}

Value AttentionGrad::addProduct(Value sum, Value factors, Value loaded) {
  Type element = getElementTypeOrSelf(loaded);
  Value narrowed = narrow(factors, element);
  return dot(
      narrowed,
      make<tile::TransposeOp>(
          tile::tileType({tile::shapeOf(loaded)[Cols], cols}, element), loaded),
      sum);
}

Value AttentionGrad::loadPointwise(unsigned input, Value batch, Value n) {
  Value m =
      op.getView(input).dims[Rows].empty() ? size(0) : sequence.result.row;
  return varies(input)
             ? load(input, {batch, m, n}, {rows, cols}, Cols, sequence.keyEnd)
             : load(input, {batch, m, size(0)}, {rows, cols}, std::nullopt,
                    sequence.rowEnd);
}

KernelBuilder::Tiles AttentionGrad::addStep(Value batch, Value n,
                                            ValueRange before) {
  auto pointwise = [&](unsigned input) {
    return varies(input) ? loadPointwise(input, batch, n) : kept.at(input);
  };
  // These arrive during the first products.
  Tiles arguments = llvm::map_to_vector(llvm::seq<unsigned>(kLse, op.getC()),
                                        pointwise),
        sums = before;
  // As the start of a sum, the deltas take no registers of their own.
  Value changes = op.getSumsChanges() ? pointwise(op.getC() + 1) : Value(),
        zeros = splat(0.0f, {rows, cols}), first = size(0),
        b = load(kB, {batch, n, first}, tileOf(kB), Rows, sequence.keyEnd),
        f = load(kF, {batch, n, first}, tileOf(kF), Rows, sequence.keyEnd);
  // ptxas cannot copy loaded deltas into a sum while another product runs.
  bool startsWithChanges = changes && varies(op.getC() + 1);
  if (startsWithChanges)
    changes = dot(kept.at(op.getC()), f, changes);
  arguments.insert(arguments.begin(), dot(kept.at(kA), b, zeros));
  if (changes && !startsWithChanges)
    changes = dot(kept.at(op.getC()), f, changes);

  Tiles region = apply(op.getRegion(), arguments, {rows, cols});
  Value weights = exp2(hide(region.front(), n));
  if (op.getSumsWeights())
    sums.back() = addProduct(sums.back(), weights, f);
  if (!changes)
    return sums;
  for (Value slope : llvm::drop_begin(region))
    weights = make<MulFOp>(weights, slope);
  sums.front() = addProduct(sums.front(), make<MulFOp>(weights, changes), b);
  return sums;
}

KernelBuilder::Tiles AttentionGrad::addBatch(Value repeat, ValueRange sums) {
  Value batch = joinIndex(sequence.keyBatch, op.getRepeats(), repeat);
  // With offsets, what does not vary along the steps starts where the rows do.
  for (unsigned input : llvm::seq<unsigned>(kLse, op.getFirstInteger()))
    if (!varies(input) && !getDescription().streams[input].isBuffered)
      kept[input] = loadPointwise(
          input, op.getHasOffsets() ? sequence.queryBatch : batch, {});
  return loop(steps, sums, [&](Value n, ValueRange carried) {
    return addStep(batch, n, carried);
  });
}

void AttentionGrad::storeSum(Value sum, unsigned result) {
  Coord shape = tile::shapeOf(sum);
  if (result == 0 && op.getSumsChanges())
    sum = times(sum, op.getFactor().convertToFloat());
  if (op.getEndsRows()) {
    Value exists = make<CmpIOp>(CmpIPredicate::slt, iota(firstRow, Rows, shape),
                                splat(sequence.rows, shape));
    sum = make<SelectOp>(exists, sum, splat(0.0f, shape));
  }
  storeInParts(
      sum, sequence.result, shape,
      [&](Tiles parts, TileIndex, Coord) -> Tiles {
        return {
            narrow(parts.front(), getElementTypeOrSelf(op->getResult(result)))};
      },
      result);
}

LogicalResult AttentionGrad::build() {
  startWork();
  steps = findTiles();
  Tiles sums;
  for (const tile::Output &output : getDescription().outputs)
    sums.push_back(
        splat(0.0f, getDescription().shapeOf(output.tile, getConfig())));
  TileIndex own = {sequence.queryBatch, sequence.result.row, size(0)};
  for (auto [input, stream] : llvm::enumerate(getDescription().streams))
    if (stream.isHoistable())
      kept[input] =
          load(input, own, tileOf(input), std::nullopt, sequence.rowEnd);
  sums = op.getRepeats() == 1 ? addBatch(size(0), sums)
                              : loop({size(0), size(op.getRepeats())}, sums,
                                     [&](Value repeat, ValueRange carried) {
                                       return addBatch(repeat, carried);
                                     });
  for (auto [result, sum] : llvm::enumerate(sums))
    storeSum(sum, result);
  return finish();
}

LogicalResult convopt::tileOp(AttendGradOp op, SymbolTable &symbols) {
  FailureOr<Config> legal = legalConfig(op);
  return failed(legal) ? failure() : AttentionGrad(op, *legal, symbols).build();
}
