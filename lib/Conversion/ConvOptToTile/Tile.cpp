// Turns each op over views into the launch of a kernel that computes one tile
// of the result in each block.
//
//   contract(a, b, rest)   =>   (z, m, n) = this block's tile
//                               for k: sum = dot(load(a, m, k), load(b, n, k),
//                               sum) store(epilogue(sum, load(rest, m, n)), m,
//                               n)
//
// A map is the same with no loop. Blocks that share a tile of `a`, the larger
// operand in a convolution, are neighbours in the grid, and so meet it in L2.
// Forms contractions first, where that has not been done.

#include "KernelBuilder.h"
#include "convopt/Conversion/Passes.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

namespace convopt {
#define GEN_PASS_DEF_TILEPASS
#include "convopt/Conversion/Passes.h.inc"
} // namespace convopt

using namespace convopt;

static Size tilesOf(const View &view, Dim dim, Coord shape) {
  return view.extent(dim).ceilDiv(shape[dim]);
}

/// Stores `region` of `leading` and of a tile of each input from `first` on.
template <typename Op>
static LogicalResult storeResult(KernelBuilder &builder, Op op,
                                 SmallVector<Value> leading, unsigned first,
                                 TileIndex index, Coord shape) {
  for (unsigned input : llvm::seq<unsigned>(first, op.getInputs().size()))
    leading.push_back(builder.load(input, index, shape));
  builder.store(builder.apply(op.getRegion(), leading, shape), index);
  return builder.finish();
}

LogicalResult convopt::tileOp(ContractOp op, SymbolTable &symbols) {
  FailureOr<Config> legal = legalConfig(op, op.getConfig().value_or(Config()));
  if (failed(legal))
    return failure();
  const Config &config = *legal;

  KernelBuilder builder(op, config, symbols);
  Coord shape = {config[Key::TileM], config[Key::TileN]};
  int depth = config[Key::TileK], splits = config[Key::SplitK];
  View result = op.getResultView();
  Size batches = result.extent(Batch).floorDiv(splits);
  SmallVector<Value> grid =
      builder.splitGrid({splits, batches, tilesOf(result, Rows, shape),
                         tilesOf(result, Cols, shape)});
  Value split = grid[0], batch = grid[1], m = grid[2], n = grid[3];

  Size steps = op.getView(0).extent(Cols).ceilDiv(depth);
  auto [first, end] =
      builder.shareOf({builder.size(0), builder.size(steps)}, split, splits);
  Value one = builder.size(1), zeros = builder.splat(0.0f, shape);
  auto loop = scf::ForOp::create(builder, first, end, one, zeros);
  builder.setInsertionPointToStart(loop.getBody());
  Value k = loop.getInductionVar(), sum = loop.getRegionIterArg(0);
  Value a = builder.load(0, {batch, m, k}, {shape[Rows], depth}, Cols);
  Value b = builder.load(1, {batch, n, k}, {shape[Cols], depth}, Cols);
  scf::YieldOp::create(
      builder,
      tile::DotOp::create(builder, sum.getType(), a, b, sum).getResult());
  builder.setInsertionPointAfter(loop);
  return storeResult(builder, op, {loop.getResult(0)}, 2,
                     {builder.batchOfPart(split, batches, batch), m, n}, shape);
}

/// A map is bound by memory, so any tile will do that keeps whole sectors busy
/// on both sides and has enough loads in flight.
static Coord mapTile(MapOp op) {
  View result = op.getResultView();
  Dim along = result.closestDim();
  bool transposes =
      !op.getInputs().empty() && op.getView(0).closestDim() != along;
  int elements = op.getInputs().size() > 2 ? 512 : 2048;
  auto fit = [&](Dim dim, int64_t most) -> int {
    int64_t extent = result.extent(dim).constant().value_or(most);
    return std::clamp<int64_t>(llvm::PowerOf2Ceil(extent), 4, most);
  };
  Coord shape;
  shape[along] = fit(along, transposes ? 32 : 128);
  shape[across(along)] = fit(across(along), elements / shape[along]);
  shape[along] = fit(along, std::min(512, elements / shape[across(along)]));
  return shape;
}

LogicalResult convopt::tileOp(MapOp op, SymbolTable &symbols) {
  Coord shape = mapTile(op);
  Config config;
  config.set(Key::TileM, shape[Rows]).set(Key::TileN, shape[Cols]);
  config.set(Key::WarpsM, 4).set(Key::WarpsN, 1);

  KernelBuilder builder(op, config, symbols);
  View result = op.getResultView();
  SmallVector<Value> grid =
      builder.splitGrid({result.extent(Batch), tilesOf(result, Rows, shape),
                         tilesOf(result, Cols, shape)});
  return storeResult(builder, op, {}, 0, {grid[0], grid[1], grid[2]}, shape);
}

namespace {
struct Tile : convopt::impl::TilePassBase<Tile> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp function : hostFunctionsOf(getOperation())) {
      if (failed(formContractions(function)))
        return signalPassFailure();
      for (Operation &op : llvm::make_early_inc_range(function.front()))
        if (failed(llvm::TypeSwitch<Operation *, LogicalResult>(&op)
                       .Case<AttendOp, ContractOp, MapOp>(
                           [&](auto viewed) { return tileOp(viewed, symbols); })
                       .Default(success())))
          return signalPassFailure();
    }
  }
};
} // namespace
