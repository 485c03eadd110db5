// Every description starts as that of a map, in which each input goes through
// the region, a tile at a time, to the result. An op then adds its loops, and
// says which inputs feed them.

#include "convopt/Dialect/ConvOpt/Describe.h"

#include "convopt/Dialect/ConvOpt/Mix.h"
#include "convopt/Dialect/ConvOpt/Storage.h"
#include "convopt/Dialect/Tile/ElementTypes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace convopt;
using tile::Cadence, tile::KernelDescription, tile::Side, tile::TileShape;

/// The most taps in one step of a stencil.
constexpr int kUnrolledTaps = 32;

/// The op's verifier has made sure that its type has these rows.
static tile::Operands operandsOf(Operation *op) {
  ElementType element = *elementTypeOf(getElementTypeOrSelf(op->getOperand(0)));
  auto precision = op->getAttrOfType<StringAttr>("precision");
  return precision && precision == "tf32" ? *tile::tensorCoreOperands(element)
                                          : *tile::exactOperands(element);
}

static tile::GlobalView globalView(Value base, Attribute view) {
  return {cast<tile::ViewAttr>(view).getValue(),
          8 * tile::bytesOf(getElementTypeOrSelf(base)), alignmentOf(base),
          product(sizesOf(base))};
}

static bool isFunction(Operation &op) {
  return op.getName().getDialectNamespace() == "math" ||
         op.getName().getStringRef() == "arith.divf";
}

/// A function or a quotient expands to several.
static int instructionsIn(Block &region) {
  int count = 0;
  for (Operation &op : region.without_terminator())
    count += isFunction(op) ? 6 : !op.hasTrait<OpTrait::ConstantLike>();
  return count;
}

static void buffer(tile::Stream &stream, TileShape shape, Cadence cadence) {
  stream.tile = shape;
  stream.cadence = cadence;
  stream.isBuffered = true;
}

/// Of its configuration, only the keys that arranged the op's operands count.
static Config arrangementOf(Operation *op) {
  auto config = op->getAttrOfType<tile::ConfigAttr>("config");
  return config ? config.getValue() : Config();
}

/// Brings all of the stream's rows on chip, to be unfolded there.
static void unfold(Operation *op, tile::Stream &stream, Side width,
                   Cadence cadence) {
  buffer(stream, {.cols = width}, cadence);
  stream.footprint = tile::Footprint::of(stream.view, stream.elementBytes(),
                                         arrangementOf(op));
}

/// `windows` ends with a position in its rows. Its lines are `width` long.
static void describeWindow(const View &windows, int width,
                           tile::Footprint &footprint) {
  const auto &[rows, cols, batch] = windows.dims;
  if (rows.empty() || cols.size() < 2)
    return;
  footprint.stride = *rows.back().stride.constant() / width;
  if (footprint.isPlanar && !windows.guards.empty()) {
    footprint.hasTapBlocks = true;
    footprint.taps = 2 * *cols.end()[-3].extent.constant();
    footprint.dilation = *cols.back().stride.constant() / width;
    footprint.hasWholePairs = footprint.dilation == 1 &&
                              footprint.stride % 2 == 0 &&
                              windows.offset.isMultipleOf(2 * width);
    return;
  }
  if (cols.back().stride != 1) {
    footprint.taps = 0;
    return;
  }
  footprint.taps = *cols.end()[-2].extent.constant();
  footprint.dilation = *cols.end()[-2].stride.constant() / width;
}

/// Only the work that depends on the halo is done for each of its elements.
static void describePrologue(ContractOp op, KernelDescription &kernel) {
  for (unsigned input : llvm::seq(2u, op.getFirstOfRest()))
    kernel.streams[input].cadence = Cadence::EachChunk;
  tile::Footprint &footprint = *kernel.streams[0].footprint;
  Block &prologue = op.getPrologue().front();
  DenseSet<Value> varying = {prologue.getArgument(0)};
  for (Operation &work : prologue.without_terminator()) {
    if (llvm::none_of(work.getOperands(),
                      [&](Value operand) { return varying.contains(operand); }))
      continue;
    varying.insert_range(work.getResults());
    footprint.functions += isFunction(work);
    footprint.instructions += 1 + isFunction(work);
  }
}

/// Each tap of each element is gathered, widened and multiplied. Each warp also
/// reads all the weights, which takes L1 about three quarters as long again.
static void describeDepthwise(ContractOp op, KernelDescription &kernel) {
  TileShape operand = {Key::TileM, Key::TileK};
  int taps = *op.getFootprint()->extent(Batch).constant();
  Block &prologue = op.getPrologue().front();
  kernel.pointwise = {{operand, 2.4 * taps + instructionsIn(prologue),
                       int(llvm::count_if(prologue, isFunction)),
                       (7 * taps / 4 - 1) * kernel.streams[0].elementBytes()}};
  kernel.carried.push_back(operand);
  for (unsigned input : llvm::seq(2u, op.getFirstOfRest())) {
    kernel.streams[input].cadence = Cadence::EachStep;
    kernel.streams[input].tile = operand;
  }
}

static void addLoops(ContractOp op, KernelDescription &kernel) {
  tile::Stream &a = kernel.streams[0], &b = kernel.streams[1];
  Size terms = b.view.extent(Cols);
  if (op.getChunk()) {
    Side chunk(*op.getChunk());
    kernel.loops.push_back({a.view.extent(Cols), chunk});
    unfold(op, a, chunk, Cadence::EachChunk);
    a.footprint->terms = *terms.constant();
    describeWindow(*op.getFootprint(), *op.getChunk(), *a.footprint);

  } else {
    buffer(a, {Key::TileM, Key::TileK}, Cadence::EachStep);
  }
  tile::Loop &steps = kernel.loops.emplace_back(tile::Loop{terms, Key::TileK});
  if (op.getPhases()) {
    steps.tapLength = *terms.constant();
    for (const Phases &axis : Phases::of(*op.getPhases())) {
      steps.phases *= axis.count;
      steps.tapLength /= axis.taps;
    }
  }
  buffer(b, {Key::TileN, Key::TileK}, Cadence::EachStep);

  TileShape sum = {Key::TileM, Key::TileN};
  kernel.operands = operandsOf(op);
  kernel.products = {{sum, Key::TileK, 0, 1}};
  if (op.getDiagonal())
    kernel.products[0].diagonal = tile::Diagonal::of(*op.getDiagonal());
  kernel.carried = {sum};
  if (op.getDepthwise())
    describeDepthwise(op, kernel);
  else if (!op.getPrologue().empty())
    describePrologue(op, kernel);
  if (!op.getGated()) {
    kernel.outputs[0].partialColumns = {op.getResultView().extent(Cols)};
    return;
  }
  kernel.outputs[0].tile.cols.divisor = 2;
  for (tile::Stream &input :
       llvm::drop_begin(kernel.streams, op.getFirstOfRest()))
    input.tile = kernel.outputs[0].tile;
}

static void addLoops(BilinearOp op, KernelDescription &kernel) {
  Mix before(op.getOperandMix()), after(op.getSumMix());
  int count = before.outputs();
  tile::Stream &a = kernel.streams[0], &b = kernel.streams[1];
  kernel.loops = {{b.view.extent(Cols), Key::TileK}};
  buffer(a, {Key::TileM, Key::TileK}, Cadence::EachStep);
  buffer(b, {Key::TileN, Key::TileK}, Cadence::EachStep);
  a.stacked = b.stacked = count;
  // Each factor takes about one addition for each element.
  a.prologue = before.factors().size();

  TileShape sum = {Key::TileM, Key::TileN};
  kernel.operands = operandsOf(op);
  kernel.products = {{sum, Key::TileK, 0, 1, count}};
  kernel.carried.assign(count, sum);

  tile::Output &result = kernel.outputs[0];
  result.stacked = after.outputs();
  result.instructions += 3 * count / (2 * after.outputs());
  result.partialColumns = {op.getResultView().extent(Cols)};
  for (tile::Stream &input : llvm::drop_begin(kernel.streams, 2))
    input.stacked = after.outputs();
}

static void addLoops(StencilOp op, KernelDescription &kernel) {
  for (unsigned input : {0, 1})
    unfold(op, kernel.streams[input], Key::TileN,
           op.getSumsBatches() ? Cadence::EachChunk : Cadence::Once);
  if (op.getSumsBatches()) {
    kernel.loops.push_back({op.getView(0).extent(Batch), Side(1)});
    kernel.outputs[0].partialColumns = {op.getResultView().extent(Cols)};
  }

  // The window slides along the outermost axis of the rows, or in planes the
  // innermost, over the innermost axis of the taps. Other taps stay a loop: all
  // that one step reads is live at once, and a whole window of lines would
  // spill.
  View footprint = op.getFootprint();
  const auto &rows = footprint.dims[Rows], &batches = footprint.dims[Batch];
  Axis single = {"", 1, 1},
       position = rows.empty()                            ? single
                  : kernel.streams[0].footprint->isPlanar ? rows.back()
                                                          : rows.front(),
       tap = batches.empty() ? single : batches.back();
  int64_t length = *tap.extent.constant();
  int taps = std::min<int64_t>(length, kUnrolledTaps);
  while (length % taps != 0)
    --taps;
  double stride = position.stride.constant().value_or(1),
         dilation = tap.stride.constant().value_or(1);

  TileShape sum = {Key::TileM, Key::TileN};
  kernel.operands = operandsOf(op);
  kernel.loops.push_back({footprint.extent(Batch), Side(taps)});
  kernel.slidingSums = {{sum, taps, *position.extent.constant(),
                         std::max(1.0, stride / dilation)}};
  if (op.getSumsBatches() && batches.size() > 1)
    kernel.slidingSums[0].lines = *batches.end()[-2].extent.constant();
  kernel.carried = {sum};
}

/// Gives a mask a ring, which holds once what successive rows have in common:
/// the heads of a group, or all rows.
static void stage(tile::Stream &mask) {
  mask.isBuffered = true;
  auto &rows = mask.view.dims[Rows];
  if (rows.empty()) {
    // One row exists, of the eight that TMA brings at the least.
    rows = {{"i", 1, 0}};
    mask.tile.rows = Side(8);
    mask.repeats = kMostTileSide;
    return;
  }
  Axis &inner = rows.back();
  mask.repeats = mask.tile.rows.divisor =
      inner.stride == 0 ? powerOfTwoIn(inner.extent.constant().value_or(1)) : 1;
  inner.extent = inner.extent.floorDiv(mask.repeats);
  mask.view = mask.view.simplified();
}

/// The first three inputs are MxD, NxD and ExN, and a loop goes over N.
static void addTwoProducts(Operation *op, KernelDescription &kernel) {
  tile::Stream &q = kernel.streams[0], &k = kernel.streams[1],
               &v = kernel.streams[2];
  Side depth(*q.view.extent(Cols).constant(), Side::Padding::ToAtomDepth),
      width(*v.view.extent(Rows).constant(), Side::Padding::ToAtomWidth);
  kernel.loops = {{k.view.extent(Rows), Key::TileN}};
  auto aligned = [&](Side side) {
    int multiple = std::min<int>(arrangementOf(op)[Key::WidthAlign],
                                 llvm::PowerOf2Ceil(side.length));
    return Side(llvm::alignTo(side.length, multiple), side.padding);
  };
  buffer(q, {Key::TileM, depth}, Cadence::Once);
  buffer(k, {Key::TileN, aligned(depth)}, Cadence::EachStep);
  buffer(v, {aligned(width), Key::TileN}, Cadence::EachStep);
  k.stepping = Rows;

  TileShape first = {Key::TileM, Key::TileN}, sum = {Key::TileM, width};
  kernel.operands = operandsOf(op);
  kernel.products = {{first, depth, 0, 1}, {sum, Key::TileN, std::nullopt, 2}};
  kernel.carried = {first, sum};
  kernel.outputs[0].tile = sum;
}

static void addLoops(BackToBackOp op, KernelDescription &kernel) {
  addTwoProducts(op, kernel);
  llvm::MutableArrayRef<tile::Stream> streams = kernel.streams;
  for (tile::Stream &inner : streams.slice(3, op.getInner())) {
    // A residual is most of the traffic, and so must be fetched ahead.
    inner.repeats = inner.isBuffered = inner.isResidual();
    inner.cadence = Cadence::EachStep;
  }
  for (tile::Stream &input : streams.drop_front(3 + op.getInner()))
    input.tile = kernel.outputs[0].tile;
  Block &between = op.getBetween().front();
  kernel.pointwise = {{{},
                       double(instructionsIn(between)),
                       int(llvm::count_if(between, isFunction))}};
  for (tile::Output &hidden : llvm::drop_begin(kernel.outputs))
    hidden.isEachStep = true;
}

/// Describes what is read and written of packed sequences and of pages, and not
/// every place at which those might start.
static void replaceStarts(tile::GlobalView &global, const Size &sequences,
                          int heads) {
  auto &axes = global.view.dims[Batch];
  Size stride = axes.empty() ? 0 : axes.back().stride;
  axes = {{"b", sequences, global.elements}, {"h", heads, stride}};
  global.view = global.view.simplified();
  global.hasLoadedEnd = true;
}

static void describeSequences(AttendOp op, KernelDescription &kernel) {
  MutableArrayRef<tile::Stream> pools =
      MutableArrayRef(kernel.streams).slice(1, 2);
  if (op.getHasQueryOffsets()) {
    kernel.sequences =
        op.getView(op.numberOf(AttendOp::kQueryOffsets)).extent(Batch) - 1;
    kernel.loops.front().hasLoadedSteps = true;
    replaceStarts(kernel.streams[0], 1, *op.getHeads());
    for (tile::Output &output : kernel.outputs)
      replaceStarts(output, 1, *op.getHeads());
  }
  if (op.getHasKeyOffsets()) {
    kernel.loops.front().sequences = kernel.sequences;
    for (tile::Stream &pool : pools)
      replaceStarts(pool, 1, *op.getHeads());
  }
  if (op.getPage()) {
    kernel.loops.front().isRagged = true;
    for (tile::Stream &pool : pools) {
      replaceStarts(pool,
                    op.getView(op.numberOf(AttendOp::kTable)).extent(Batch),
                    *op.getHeads());
      pool.isPaged = true;
    }
  }
}

static void addLoops(AttendOp op, KernelDescription &kernel) {
  addTwoProducts(op, kernel);
  tile::Loop &keys = kernel.loops.front();
  if (op.getBefore() || op.getAfter())
    keys.band = {op.getBefore(), op.getAfter(), op.getFromEnd(),
                 int(op.getGroup())};

  llvm::MutableArrayRef<tile::Stream> streams = kernel.streams;
  streams[1].hasLoadedEnd = streams[2].hasLoadedEnd = op.getHasLengths();
  for (tile::Stream &mask : streams.slice(3, op.getMasks().size())) {
    mask.cadence = Cadence::EachStep;
    mask.hasLoadedEnd =
        op.getHasLengths() && !op.getPage() && !mask.view.dims[Cols].empty();
    if (arrangementOf(op)[Key::StageMask] && op.getMasks().size() == 1)
      stage(mask);
  }
  for (tile::Stream &integer :
       streams.take_back(op.countFrom(AttendOp::kSpans))) {
    integer.tile = {Side(1), Side(1)};
    integer.cadence = Cadence::Once;
    keys.hasLoadedSteps |= !integer.view.dims[Rows].empty();
  }

  if (op.getHasSinks())
    streams[op.numberOf(AttendOp::kSinks)].tile.cols = Side(1);
  describeSequences(op, kernel);

  // The online softmax weighs the scores, and keeps each row's maximum,
  // total and any rate. It seldom rescales the sum. Within a band, a row also
  // keeps its two ends. A soft cap adds an exponential and a reciprocal to each
  // weight's own.
  bool hasSoftCap = !op.getBody()->getOps<math::Exp2Op>().empty();
  int exponentials = hasSoftCap ? 3 : 1;
  kernel.pointwise = {{{}, 4.5 + instructionsIn(*op.getBody()), exponentials},
                      {{Key::TileM, Side(1)}, 64}};
  kernel.hasSoftmax = true;
  kernel.registersPerRow = (keys.band ? 5 : 3) + !op.getSubtractFirst();

  // The sum is divided and narrowed. Split, it leaves with those two values.
  tile::Output &result = kernel.outputs[0];
  result.instructions = 2;
  result.partialColumns = {result.tile.cols.length, 2};
  for (tile::Output &statistics : llvm::drop_begin(kernel.outputs))
    statistics.tile = {Key::TileM,
                       Side(*statistics.view.extent(Cols).constant())};
}

static void describeSequences(AttendGradOp op, KernelDescription &kernel) {
  tile::Loop &steps = kernel.loops.back();
  steps.sequences = kernel.sequences =
      op.getView(op.getFirstInteger()).extent(Batch) - 1;
  steps.hasLoadedSteps = true;
  for (tile::Stream &stream : kernel.streams)
    if (stream.isBuffered)
      replaceStarts(stream, 1,
                    op.getHeads() *
                        (stream.isPipelined() ? op.getRepeats() : 1));
  for (tile::Output &output : kernel.outputs)
    replaceStarts(output, 1, op.getHeads());
}

static void addLoops(AttendGradOp op, KernelDescription &kernel) {
  using enum AttendGradOp::Input;
  MutableArrayRef<tile::Stream> streams = kernel.streams;
  if (op.getRepeats() > 1)
    kernel.loops.push_back({op.getRepeats(), Side(1)});
  tile::Loop &steps = kernel.loops.emplace_back(
      tile::Loop{streams[kB].view.extent(Rows), Key::TileN});
  if (op.getBefore() || op.getAfter())
    steps.band = {op.getBefore(), op.getAfter(), op.getFromEnd(), 1};

  // Each is both a product's depth and another's width, under any atom.
  auto padded = [&](unsigned input) {
    return Side(
        llvm::alignTo(*streams[input].view.extent(Cols).constant(), 16));
  };
  Side depth = padded(kB), width = padded(kF);
  for (unsigned input : llvm::seq<unsigned>(kLse, op.getFirstInteger()))
    streams[input].cadence = streams[input].view.dims[Cols].empty()
                                 ? Cadence::Once
                                 : Cadence::EachStep;
  buffer(streams[kA], {Key::TileM, depth}, Cadence::Once);
  for (auto [input, side] : {std::pair{kB, depth}, {kF, width}}) {
    buffer(streams[input], {Key::TileN, side}, Cadence::EachStep);
    streams[input].stepping = Rows;
    streams[input].hasLoadedEnd = op.getHasLengths() && !op.getEndsRows();
  }
  for (tile::Stream &integer : streams.drop_front(op.getFirstInteger())) {
    integer.tile = {Side(1), Side(1)};
    integer.cadence = Cadence::Once;
  }

  kernel.operands = operandsOf(op);
  kernel.products = {{{}, depth, kA, kB}};
  tile::Output *output = kernel.outputs.begin();
  auto addSum = [&](unsigned input) {
    output->tile.cols = streams[input].tile.cols;
    output->instructions = 2;
    output->isSum = true;
    kernel.products.push_back({.tile = output->tile,
                               .depth = Key::TileN,
                               .b = input,
                               .transposes = true});
    ++output;
  };
  if (op.getSumsChanges()) {
    buffer(streams[op.getC()], {Key::TileM, width}, Cadence::Once);
    kernel.products.push_back({{}, width, op.getC(), kF});
    addSum(kB);
  }
  if (op.getSumsWeights())
    addSum(kF);
  kernel.carried = llvm::map_to_vector<2>(kernel.products,
                                          std::mem_fn(&tile::Product::tile));
  bool hasSoftCap = op.getBody()->getTerminator()->getNumOperands() > 1;
  kernel.pointwise = {{{}, hasSoftCap ? 12.0 : 6.0, hasSoftCap ? 3 : 1}};
  // A row keeps its band's two ends, and a query its log-sum-exp and its delta.
  kernel.registersPerRow =
      2 * (bool(steps.band) + !op.getView(kLse).dims[Rows].empty());
  if (op.getHasOffsets())
    describeSequences(op, kernel);
}

static void addLoops(AggregateOp op, KernelDescription &kernel) {
  kernel.loops = {{op.getPartCount(), Side(1)}};
  if (op.getColumns())
    kernel.loops.push_back({op.getView(0).extent(Cols), Key::TileN});
  for (unsigned input : llvm::seq(op.getReduced()))
    kernel.streams[input].cadence = Cadence::EachStep;
  for (Region &term : op.getTerms()) {
    kernel.pointwise.push_back({{}, 1.0 + instructionsIn(term.front())});
    kernel.carried.emplace_back();
  }
}

bool convopt::hasViews(Operation *op) {
  return isa_and_present<ConvOptDialect>(op->getDialect()) &&
         op->hasAttr("result_view");
}

tile::ViewAttr convopt::resultViewOf(Operation *op, unsigned result) {
  return cast<tile::ViewAttr>(
      result == 0 ? op->getAttr("result_view")
                  : op->getAttrOfType<ArrayAttr>("other_views")[result - 1]);
}

View convopt::tailOf(const Config &config) {
  View tiles;
  tiles.dims[Batch] = {{"z", config.tailTiles(), 0}};
  tiles.dims[Rows] = {{"i", config[Key::TileM], 0}};
  tiles.dims[Cols] = {{"j", config[Key::TileN], 0}};
  return tiles;
}

KernelDescription convopt::describeKernel(Operation *op) {
  KernelDescription kernel;
  for (auto [input, view] : llvm::zip_equal(
           op->getOperands(), op->getAttrOfType<ArrayAttr>("views")))
    kernel.streams.push_back({globalView(input, view)});
  for (OpResult result : op->getResults())
    kernel.outputs.push_back(
        {globalView(result, resultViewOf(op, result.getResultNumber()))});
  kernel.outputs[0].instructions = instructionsIn(op->getRegion(0).front());

  llvm::TypeSwitch<Operation *>(op)
      .Case<AttendOp, AttendGradOp, BackToBackOp, BilinearOp, ContractOp,
            AggregateOp, StencilOp>(
          [&](auto viewed) { addLoops(viewed, kernel); });
  return kernel;
}
