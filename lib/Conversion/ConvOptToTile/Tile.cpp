// Turns each op over views into the launch of a kernel that computes one tile
// of the result for each item of its work loop.
//
//   contract(a, b, rest)  =>  (z, m, n) = the item's tile
//                             for k:
//                               sum = dot(load(a, m, k), load(b, n, k), sum)
//                             store(epilogue(sum, load(rest, m, n)), m, n)
//
// With a footprint, `a` is unfolded from a tile that an outer loop loads for
// each chunk, and to which any prologue is applied. A map has no loop. Blocks
// that share a tile of `a`, the larger operand in a convolution, are neighbours
// in the grid, and so meet it in L2. With `resident`, all of `b` is loaded
// before the work loop, and the other loops are unrolled. With `cluster_sum`, a
// block stores only its share of its cluster's sum. With `warps_k`, the warps'
// parts of the sum meet after the loop. A part of a split tail goes to a second
// result, and through no epilogue. Expects ops over views, each but the maps
// and reductions with a configuration.

#include "PhaseSteps.h"
#include "WorkLoop.h"
#include "convopt/Conversion/Passes.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

namespace convopt {
#define GEN_PASS_DEF_TILEPASS
#include "convopt/Conversion/Passes.h.inc"
} // namespace convopt

using namespace convopt;

/// The width of a map's tile that is one cache line of 16-bit elements.
constexpr int kReusedColumns = 64;

/// The values of the outermost batch axis, if its neighbours share lines of the
/// caches, as the groups of a channels-last image do; else 1.
static int64_t interleavedBatches(const tile::Stream &stream) {
  const auto &axes = stream.view.dims[Batch];
  int64_t line = kLineBytes / stream.elementBytes(),
          stride =
              axes.empty() ? 0 : axes.front().stride.constant().value_or(0);
  return stride > 0 && stride < line
             ? std::max<int64_t>(axes.front().extent.constant().value_or(1), 1)
             : 1;
}

static TileOrder orderForReuse(const WorkItems &items,
                               const tile::Stream &first,
                               const Config &config) {
  TileOrder order = TileOrder::inRowGroups(items, config);
  // Blocks that each use a part of a line run together, so DRAM moves it once.
  // The reduction that finds a tail's tiles knows nothing of the operands.
  if (!items.tail)
    order.interleaved = interleavedBatches(first);
  return order;
}

/// Every tile of the second operand, by chunk and then by step.
static SmallVector<KernelBuilder::Tiles> loadResident(KernelBuilder &builder) {
  auto [chunks, steps] =
      tile::residentTiles(builder.getDescription(), builder.getConfig());
  SmallVector<KernelBuilder::Tiles> tiles(chunks);
  for (int64_t chunk : llvm::seq(chunks))
    for (int64_t k : llvm::seq(steps))
      tiles[chunk].push_back(builder.load(
          1, {builder.size(chunk), builder.size(0), builder.size(k)},
          builder.tileOf(1)));
  return tiles;
}

/// Applies any prologue to `halo`, which is a `chunk` of a `batch`. Each thread
/// takes two vectors at a time, which fill each other's latencies.
static Value applyPrologue(KernelBuilder &builder, ContractOp op, Value halo,
                           Value batch, Value chunk) {
  if (op.getPrologue().empty() || op.getDepthwise())
    return halo;
  Type element = getElementTypeOrSelf(halo);
  Coord part = tile::shapeOf(halo);
  part[Rows] = std::gcd(part[Rows], 2 * builder.getConfig().prologueWarps() *
                                        kWarpSize * kChunkBytes /
                                        tile::bytesOf(element) / part[Cols]);
  auto apply = tile::ApplyOp::create(
      builder, halo.getType(), halo, batch, chunk,
      builder.getAttr<tile::ViewAttr>(op.getView(0).simplified()));
  OpBuilder::InsertionGuard guard(builder);
  Block *body =
      builder.createBlock(&apply.getRegion(), {},
                          {tile::tileType(part, element), builder.getI32Type()},
                          {op.getLoc(), op.getLoc()});
  KernelBuilder::Tiles tiles = {body->getArgument(0)};
  for (unsigned input : llvm::seq(2u, op.getFirstOfRest()))
    tiles.push_back(
        op.getView(input).dims[Rows].empty()
            ? builder.load(input, {batch, builder.size(0), chunk}, part)
            : builder.load(input, {batch, body->getArgument(1), chunk}, part,
                           Rows));
  tile::YieldOp::create(builder,
                        builder.apply(op.getPrologue(), tiles, part).front());
  return apply;
}

/// The depthwise convolution of `halo` and its epilogue: the tile of the first
/// operand at `index`, which each thread computes as its products need it.
static Value filterDepthwise(KernelBuilder &builder, ContractOp op, Value halo,
                             TileIndex index) {
  Coord shape = builder.tileOf(2);
  Value sum, zero = builder.size(0);
  for (int64_t number :
       llvm::seq(*op.getFootprint()->extent(Batch).constant())) {
    Value tap = builder.size(number),
          weights = builder.load(2, {tap, zero, index.col}, shape),
          terms = builder.make<arith::ExtFOp>(
              weights.getType(),
              builder.unfold(halo, *op.getFootprint(), tap, zero, shape));
    sum = sum ? builder.make<math::FmaOp>(terms, weights, sum)
              : builder.make<arith::MulFOp>(terms, weights);
  }
  KernelBuilder::Tiles tiles = {sum};
  for (unsigned input : llvm::seq(op.getFirstOfPrologue(), op.getFirstOfRest()))
    tiles.push_back(builder.load(input, index, shape));
  Value operand = builder.apply(op.getPrologue(), tiles, shape).front();
  // Past the last channel, the epilogue might give a NaN.
  Value exists =
      builder.existsIn(op.getView(2), {zero, zero, index.col}, shape, Cols);
  if (!exists)
    return operand;
  Value nothing = builder.make<arith::ConstantOp>(
      builder.getZeroAttr(getElementTypeOrSelf(operand)));
  return builder.make<arith::SelectOp>(exists, operand,
                                       builder.splat(nothing, shape));
}

/// Stores the moments of `result`, which is the part of a tile at `index`.
static void storeMoments(KernelBuilder &builder, ContractOp op, Value result,
                         TileIndex index) {
  Coord shape = tile::shapeOf(result);
  Type f32 = builder.getF32Type();
  if (getElementTypeOrSelf(result) != f32)
    result = arith::ExtFOp::create(builder, tile::tileType(shape, f32), result);
  Type totals =
      tile::tileType({int(llvm::PowerOf2Ceil(builder.getConfig()[Key::WarpsM])),
                      shape[Cols] / int(*op.getMoments())},
                     f32);
  auto moments = tile::MomentsOp::create(
      builder, totals, totals, totals, result,
      builder.existsIn(op.getResultView(), index, shape, Rows),
      *op.getMoments());
  for (unsigned total : llvm::seq(op.getOthers().size()))
    builder.store(moments->getResult(total), index, 1 + total);
}

/// Adds the work item's share of its tile's products to `sum`.
static Value addProducts(KernelBuilder &builder, ContractOp op, WorkLoop &work,
                         ArrayRef<KernelBuilder::Tiles> resident, Value sum) {
  const Config &config = builder.getConfig();
  auto [batch, m, n] = work.getTile();
  int depth = config[Key::TileK];
  auto multiply = [&](Value a, Value b, Value before) {
    return builder.make<tile::DotOp>(sum.getType(), a, b, before,
                                     op.getDiagonalAttr(),
                                     /*first=*/IntegerAttr());
  };
  if (op.getPhases()) {
    PhaseSteps phase(builder, op, batch);
    return builder.loop(
        work.shareOf(phase.getSteps()), sum, [&](Value k, Value before) {
          auto [inWindow, inFilter] = phase.at(k);
          Value a = builder.stream(0, {phase.getGroup(), m, inWindow}),
                b = builder.stream(1, {phase.getGroup(), n, inFilter});
          return multiply(a, b, before);
        });
  }
  Value zero = builder.size(0);
  Steps steps = {zero, builder.size(op.getView(1).extent(Cols).ceilDiv(depth))};
  if (!op.getFootprint())
    return builder.loop(work.shareOf(steps), sum, [&](Value k, Value before) {
      Value a = builder.stream(0, {batch, m, k});
      return multiply(a, builder.stream(1, {batch, n, k}), before);
    });

  Size chunks = op.getView(0).extent(Cols).ceilDiv(*op.getChunk());
  auto footprintOf = [&](Value chunk) {
    return builder.load(0, {batch, zero, chunk}, builder.tileOf(0),
                        chunks == 1 ? std::nullopt : std::optional(Cols));
  };
  auto windows = [&](Value source, Value chunk, Value k) {
    if (op.getDepthwise())
      return filterDepthwise(builder, op, source, {batch, zero, chunk});
    return builder.unfold(source, *op.getFootprint(), zero, k,
                          {config[Key::TileM], depth});
  };
  auto prepared = [&](Value halo, Value chunk) {
    return applyPrologue(builder, op, halo, batch, chunk);
  };
  auto addChunk = [&](Value chunk, Value earlier) {
    Value filter = builder.joinIndex(batch, chunks, chunk),
          source = footprintOf(chunk);
    // With nothing to pipeline, the filter is fetched beside the footprint.
    if (steps.end == builder.size(1) && config[Key::Stages] == 1 &&
        !config[Key::Producer]) {
      Value b = builder.load(1, {filter, n, zero}, builder.tileOf(1));
      return multiply(windows(prepared(source, chunk), chunk, zero), b,
                      earlier);
    }
    source = prepared(source, chunk);
    return builder.loop(steps, earlier, [&](Value k, Value before) {
      // Once pipelined, the wait for the filter is that for the halo too.
      Value b = builder.stream(1, {filter, n, k});
      return multiply(windows(source, chunk, k), b, before);
    });
  };
  if (resident.empty())
    return chunks == 1 && config[Key::SplitK] == 1
               ? addChunk(zero, sum)
               : builder.loop(work.shareOf({zero, builder.size(chunks)}), sum,
                              addChunk);
  for (auto [chunk, filters] : llvm::enumerate(resident)) {
    Value source =
        prepared(footprintOf(builder.size(chunk)), builder.size(chunk));
    for (auto [k, filter] : llvm::enumerate(filters))
      sum = multiply(windows(source, builder.size(chunk), builder.size(k)),
                     filter, sum);
  }
  return sum;
}

/// The sum of the tiles of `shape` in `stack`, each of which other warps hold.
static Value addStacked(KernelBuilder &builder, Value stack, Coord shape) {
  Value gathered = builder.make<tile::ConvertOp>(stack.getType(), stack), sum;
  for (int row = 0; row < tile::shapeOf(stack)[Rows]; row += shape[Rows]) {
    Value part = builder.make<tile::SliceOp>(
        tile::tileType(shape, builder.getF32Type()), gathered,
        builder.getDenseI32ArrayAttr({row, 0}));
    sum = sum ? builder.make<arith::AddFOp>(sum, part) : part;
  }
  return sum;
}

LogicalResult convopt::tileOp(ContractOp op, SymbolTable &symbols) {
  FailureOr<Config> legal = legalConfig(op);
  if (failed(legal))
    return failure();
  const Config &config = *legal;

  KernelBuilder builder(op, config, symbols);
  const tile::KernelDescription &kernel = builder.getDescription();
  Coord shape = {config[Key::TileM], config[Key::TileN]};
  Coord stored = kernel.shapeOf(kernel.outputs.front().tile, config);
  WorkItems items = WorkItems::covering(op.getResultView(), stored);
  items.batches = items.batches.floorDiv(config.storedParts());
  items.splits = config[Key::SplitK];
  items.tail = config.tailTiles();
  items.phases = kernel.phases();
  SmallVector<KernelBuilder::Tiles> resident;
  if (config[Key::Resident])
    resident = loadResident(builder);
  WorkLoop work(builder, items,
                orderForReuse(items, kernel.streams[0], config));

  bool inCluster = config[Key::ClusterSum];
  if (inCluster)
    stored = tile::shareOfSum(kernel, config);
  Share own = inCluster ? work.shareOfTile(op.getResultView(), shape, stored)
                        : Share{work.resultTile()};
  KernelBuilder::Tiles early =
      builder.loadEarly(op.getFirstOfRest(), own.index, stored);
  int slices = config[Key::WarpsK];
  Value sum =
      addProducts(builder, op, work, resident,
                  builder.splat(0.0f, {slices * shape[Rows], shape[Cols]}));
  if (slices > 1)
    sum = addStacked(builder, sum, shape);
  if (inCluster)
    sum = tile::ClusterSumOp::create(
        builder, tile::tileType(stored, builder.getF32Type()), sum);
  if (items.tail) {
    auto branch =
        scf::IfOp::create(builder, work.isInTail(), /*withElseRegion=*/true);
    builder.setInsertionPointToStart(branch.thenBlock());
    builder.store(sum, {work.partOfTail(), builder.size(0), builder.size(0)},
                  /*result=*/1);
    builder.setInsertionPointToStart(branch.elseBlock());
  }
  builder.continueIf(own.exists);
  unsigned rest = op.getFirstOfRest() + early.size();
  if (op.getGated())
    for (int first : {tile::kGateColumns, 0})
      early.insert(early.begin(),
                   tile::SliceOp::create(
                       builder, tile::tileType(stored, builder.getF32Type()),
                       sum, builder.getDenseI32ArrayAttr({0, first}),
                       builder.getI32IntegerAttr(tile::kGateColumns)));
  else
    early.insert(early.begin(), sum);
  return builder.finishWithRegion(early, rest,
                                  inCluster ? own.index : work.resultTile(),
                                  stored, [&](Value result, TileIndex at) {
                                    if (op.getMoments())
                                      storeMoments(builder, op, result, at);
                                  });
}

static Config configFor(MapOp op) {
  // A row or a column, such as a bias, takes few registers.
  int whole = 0, rows = 0;
  for (unsigned input : llvm::seq(op.getNumOperands()))
    if (const View &view = op.getView(input); !view.dims[Cols].empty())
      ++(view.dims[Rows].empty() ? rows : whole);
  const View &result = op.getResultView();
  bool transposes = op.getNumOperands() > 0 &&
                    op.getView(0).closestDim() != result.closestDim();
  Config config = streamingConfig(result, transposes, whole);

  // A norm has several such rows. In a narrow and tall tile, a thread uses its
  // one vector of each many times.
  int elements = config[Key::TileM] * config[Key::TileN];
  if (rows > 1 && result.closestDim() == Cols &&
      config[Key::TileN] > kReusedColumns &&
      result.extent(Rows).range({}).max >= kReusedColumns)
    config.set(Key::TileN, kReusedColumns)
        .set(Key::TileM, 2 * elements / kReusedColumns);
  return config;
}

LogicalResult convopt::tileOp(MapOp op, SymbolTable &symbols) {
  if (op.getMix())
    return tileMixingMap(op, symbols);
  View result = op.getResultView();
  Config config = configFor(op);
  Coord shape = {config[Key::TileM], config[Key::TileN]};

  KernelBuilder builder(op, config, symbols);
  WorkLoop work(builder, WorkItems::covering(result, shape));
  return builder.finishWithRegion({}, 0, work.getTile(), shape);
}

namespace {
struct Tile : convopt::impl::TilePassBase<Tile> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp function : hostFunctionsOf(getOperation())) {
      if (failed(checkContractionsFormed(function)))
        return signalPassFailure();
      for (Operation &op : llvm::make_early_inc_range(function.front()))
        if (failed(llvm::TypeSwitch<Operation *, LogicalResult>(&op)
                       .Case<AttendOp, AttendGradOp, BackToBackOp, BilinearOp,
                             ContractOp, MapOp, AggregateOp, StencilOp>(
                           [&](auto viewed) { return tileOp(viewed, symbols); })
                       .Default(success())))
          return signalPassFailure();
      // Kernels compute the elements of an iota, and so none takes one.
      tile::eraseDeadOps(function.front());
    }
  }
};
} // namespace
