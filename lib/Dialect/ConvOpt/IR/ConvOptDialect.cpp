// The dialect, its attributes on functions, and the ops over views.

#include "Verification.h"
#include "convopt/Dialect/ConvOpt/ConstantPool.h"
#include "convopt/Dialect/ConvOpt/Describe.h"
#include "convopt/Dialect/ConvOpt/Mix.h"
#include "convopt/Dialect/ConvOpt/Movement.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

#include "convopt/Dialect/ConvOpt/ConvOptDialect.cpp.inc"
#include "convopt/Dialect/ConvOpt/ConvOptInterfaces.cpp.inc"
#define GET_OP_CLASSES
#include "convopt/Dialect/ConvOpt/ConvOptOps.cpp.inc"

void ConvOptDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "convopt/Dialect/ConvOpt/ConvOptOps.cpp.inc"
      >();
  addInterfaces<ConstantPool>();
}

RankedTensorType convopt::tensorType(ArrayRef<Size> sizes, Type element) {
  auto extent = [](const Size &size) {
    return size.constant().value_or(ShapedType::kDynamic);
  };
  return RankedTensorType::get(llvm::map_to_vector(sizes, extent), element);
}

//===----------------------------------------------------------------------===//
// Attributes on arguments and results
//===----------------------------------------------------------------------===//

/// Whether `attr` lists one `Entry` that passes `test` for each of `rank` axes.
template <typename Entry>
static bool isListOf(Attribute attr, size_t rank,
                     function_ref<bool(Entry)> test) {
  auto list = dyn_cast<ArrayAttr>(attr);
  return list && list.size() == rank &&
         llvm::all_of(list, [&](Attribute entry) {
           return isa<Entry>(entry) && test(cast<Entry>(entry));
         });
}

static LogicalResult verifyTensorAttribute(Operation *function,
                                           const std::string &place, Type type,
                                           NamedAttribute attr) {
  StringRef name = attr.getName();
  Attribute value = attr.getValue();
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !tensor.getElementType().isIntOrFloat())
    return errorAt(function,
                   "{0} has {1}, but is not a ranked tensor of numbers", place,
                   name);
  size_t rank = tensor.getRank();
  auto expect = [&](bool holds, const Twine &what) -> LogicalResult {
    if (holds)
      return success();
    return errorAt(function, "{0} of {1} is {2}, but must be {3}", name, place,
                   value, what.str());
  };

  if (name == kStridesAttr || name == kGapsAttr)
    return expect(
        isListOf<IntegerAttr>(value, rank,
                              [](IntegerAttr stride) {
                                return !stride.getValue().isNegative() &&
                                       stride.getValue().ule(kMaxElements);
                              }),
        "a list of " + Twine(rank) + " integers from 0 to 2^40");
  if (name == kDimsAttr)
    return expect(
        isListOf<StringAttr>(value, rank, [](StringAttr) { return true; }),
        "a list of " + Twine(rank) + " names, with \"\" for none");
  if (name == kAlignAttr) {
    auto bytes = dyn_cast<IntegerAttr>(value);
    int least = tile::bytesOf(tensor.getElementType());
    return expect(bytes && bytes.getValue().isPowerOf2() &&
                      bytes.getValue().sge(least),
                  "a power of two, and at least " + Twine(least));
  }
  if (name == kWeightAttr)
    return expect(isa<UnitAttr>(value), "without a value");
  if (name == kOrderAttr) {
    auto order = dyn_cast<DenseI64ArrayAttr>(value);
    return expect(order && std::ranges::is_permutation(
                               order.asArrayRef(),
                               llvm::to_vector(llvm::seq<int64_t>(rank))),
                  "an array<i64> that orders " + Twine(rank) + " axes");
  }
  if (name == kSizesAttr)
    return expect(isa<tile::SizesAttr>(value) &&
                      cast<tile::SizesAttr>(value).getValues().size() == rank,
                  "a #tile.sizes of " + Twine(rank));
  return errorAt(function,
                 "{0} has the unknown attribute {1}; use {2}, {3}, {4} or {5}",
                 place, name, kStridesAttr, kAlignAttr, kDimsAttr, kWeightAttr);
}

static bool isBound(NamedAttribute bound) {
  auto isExtent = [](IntegerAttr end) {
    return !end.getValue().isNegative() && end.getValue().ule(kMaxExtent);
  };
  auto end = [&](unsigned index) {
    return cast<IntegerAttr>(cast<ArrayAttr>(bound.getValue())[index])
        .getValue()
        .getZExtValue();
  };
  return isListOf<IntegerAttr>(bound.getValue(), 2, isExtent) &&
         end(0) <= end(1);
}

constexpr int64_t kMaxMultiple = 1024;

static bool isMultiple(NamedAttribute multiple) {
  auto value = dyn_cast<IntegerAttr>(multiple.getValue());
  return value && value.getValue().isStrictlyPositive() &&
         value.getValue().ule(kMaxMultiple);
}

LogicalResult ConvOptDialect::verifyOperationAttribute(Operation *op,
                                                       NamedAttribute attr) {
  if (llvm::is_contained({kBoundsAttr, kMultiplesAttr, kMergePackingAttr},
                         attr.getName().strref()) &&
      !isa<FunctionOpInterface>(op))
    return errorAt(op, "{0} belongs on a function", attr.getName().strref());
  if (auto bounds = dyn_cast<DictionaryAttr>(attr.getValue());
      attr.getName() == kBoundsAttr &&
      !(bounds && llvm::all_of(bounds, isBound)))
    return errorAt(op,
                   "{0} is {1}, but must be like {{h = [64, 2048]}, with ends "
                   "that rise and lie from 0 to {2}",
                   kBoundsAttr, attr.getValue(), kMaxExtent);
  if (auto multiples = dyn_cast<DictionaryAttr>(attr.getValue());
      attr.getName() == kMultiplesAttr &&
      !(multiples && llvm::all_of(multiples, isMultiple)))
    return errorAt(
        op, "{0} is {1}, but must be like {{w = 8}, with values from 1 to {2}",
        kMultiplesAttr, attr.getValue(), kMaxMultiple);
  if (attr.getName() == kBackToBackAttr &&
      !(isa<ConvOp, MatmulOp, ContractOp>(op) &&
        isa<BoolAttr>(attr.getValue())))
    return errorAt(op, "{0} must be true or false, and on a conv or a matmul",
                   kBackToBackAttr);
  if (attr.getName() == kGatedAttr &&
      !(isa<MatmulOp>(op) && isa<BoolAttr>(attr.getValue())))
    return errorAt(op, "{0} must be true or false, and on a matmul",
                   kGatedAttr);
  if (attr.getName() == kOrderAttr && op->getNumResults() == 1)
    return verifyTensorAttribute(op, "the result", op->getResult(0).getType(),
                                 attr);
  if (llvm::is_contained({kStridesAttr, kAlignAttr, kDimsAttr, kWeightAttr},
                         attr.getName().strref()))
    return errorAt(
        op, "{0} belongs on a function's argument or result, not on an op",
        attr.getName().strref());
  return success();
}

LogicalResult ConvOptDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                       unsigned index,
                                                       NamedAttribute attr) {
  return verifyTensorAttribute(
      op, "argument " + std::to_string(index),
      cast<FunctionOpInterface>(op).getArgumentTypes()[index], attr);
}

LogicalResult ConvOptDialect::verifyRegionResultAttribute(Operation *op,
                                                          unsigned,
                                                          unsigned index,
                                                          NamedAttribute attr) {
  return verifyTensorAttribute(
      op, "result " + std::to_string(index),
      cast<FunctionOpInterface>(op).getResultTypes()[index], attr);
}

//===----------------------------------------------------------------------===//
// Ops over views
//===----------------------------------------------------------------------===//

/// The region takes `leading`, then an element of each of `mapped`. It gives
/// `yielded`, by default an element of each result.
template <typename Op>
static LogicalResult verifyViewsAndRegion(Op op, SmallVector<Type> leading,
                                          ValueRange mapped,
                                          SmallVector<Type> yielded = {}) {
  if (op.getViews().size() != op.getInputs().size())
    return op.emitOpError("needs one view for each input");
  if (failed(tile::verifyStatedSizes(op)))
    return failure();
  auto others = op->template getAttrOfType<ArrayAttr>("other_views");
  if (1 + (others ? others.size() : 0) != op->getNumResults())
    return op.emitOpError("needs one view for each result");
  if (yielded.empty())
    for (Value result : op->getResults())
      yielded.push_back(getElementTypeOrSelf(result));
  return verifyScalarRegion(op.getRegion(), std::move(leading), mapped,
                            yielded);
}

unsigned AttendOp::countFrom(Extra first) {
  unsigned counts[] = {getHasSinks(),      getSpanRows() ? kBounds : 0u,
                       bool(getPage()),    getHasQueryOffsets(),
                       getHasKeyOffsets(), getHasLengths()};
  return llvm::sum_of(ArrayRef(counts).drop_front(first));
}

static LogicalResult verifyEnding(AttendOp op) {
  Type f32 = Float32Type::get(op.getContext());
  bool splits = op.getConfig().value_or(Config())[Key::SplitK] > 1,
       finishes = !op.getFinish().empty();
  size_t others = op.getOthers().size();
  auto isStatistic = [&](OpResult result) {
    return getElementTypeOrSelf(result).isF32() &&
           resultViewOf(op, result.getResultNumber()).getValue().extent(Cols) ==
               1 + splits;
  };
  if ((splits ? others != 1 : others > size_t(2 * finishes)) ||
      !llvm::all_of(op.getOthers(), isStatistic))
    return op.emitOpError("needs a second result, of two f32 columns, if it is "
                          "split; with a finish it may have two of one column");
  if (splits ? finishes || op.getHasSinks() : op.getHasSinks() && !finishes)
    return op.emitOpError(
        "needs a finish for sinks, and has neither if it is split");
  return finishes ? verifyScalarRegion(
                        op.getFinish(), {f32, f32},
                        op.getInputs().slice(op.numberOf(AttendOp::kSinks),
                                             op.getHasSinks()),
                        {f32, f32, f32})
                  : success();
}

static LogicalResult verifySequences(AttendOp op) {
  auto hasOne = [&](unsigned input, Dim dim) {
    return op.getView(input).dims[dim].size() == 1;
  };
  if ((op.getHasQueryOffsets() || op.getPage()) && !op.getHeads())
    return op.emitOpError("needs its heads to have offsets or pages");
  if (op.getHasKeyOffsets() && (!op.getHasQueryOffsets() || op.getHasLengths()))
    return op.emitOpError(
        "needs the queries' offsets, and no lengths, beside the keys' offsets");
  if (unsigned table = op.numberOf(AttendOp::kTable);
      op.getPage() &&
      (!op.getHasLengths() || !hasOne(table, Batch) || !hasOne(table, Cols) ||
       op.getView(1).dims[Batch].empty() || op.getView(2).dims[Batch].empty()))
    return op.emitOpError(
        "needs lengths to have pages, a table with one axis of "
        "batches and one of columns, and pools with batches");
  return success();
}

LogicalResult AttendOp::verifyRegions() {
  if (getInputs().size() < 3 + countFrom(kSinks) ||
      !llvm::all_of(getInputs().take_back(countFrom(kSpans)), [](Value input) {
        return getElementTypeOrSelf(input).isInteger(32);
      }))
    return emitOpError(
        "needs a query, a key, a value, and any spans and lengths as i32");
  Type f32 = Float32Type::get(getContext());
  if (failed(verifyFloats(*this, getInputs().take_front(3), getResult())) ||
      failed(verifyViewsAndRegion(*this, {f32}, getMasks(), {f32})))
    return failure();
  const View &q = getView(0), &k = getView(1), &v = getView(2);
  auto isUpTo = [](const Size &size, int64_t most) {
    return size.range({}).within({1, most}) && size.constant();
  };
  if (q.extent(Cols) != k.extent(Cols) || k.extent(Rows) != v.extent(Cols) ||
      !isUpTo(q.extent(Cols), kMaxKeyWidth) ||
      !isUpTo(v.extent(Rows), kMaxHeadWidth))
    return emitOpError(
               "needs views of shapes MxD, NxD and ExN, with D from 1 to ")
           << kMaxKeyWidth << " and E from 1 to " << kMaxHeadWidth;
  return failure(failed(verifyEnding(*this)) || failed(verifySequences(*this)));
}

LogicalResult AttendGradOp::verifyRegions() {
  if (getNumResults() != unsigned(getSumsChanges() + getSumsWeights()) ||
      (getHasLengths() && getHasOffsets()) ||
      getInputs().size() <= unsigned(kLse + getHasLengths() +
                                     2 * (getSumsChanges() + getHasOffsets())))
    return emitOpError("needs a result for each sum, and all of its inputs");
  SmallVector<Value> factors = getInputs().take_front(kLse);
  if (getSumsChanges())
    factors.push_back(getInputs()[getC()]);
  Type f32 = Float32Type::get(getContext());
  Operation *yield = getBody()->empty() ? nullptr : &getBody()->back();
  if (failed(verifyFloats(*this, factors, getResults())) ||
      failed(verifyViewsAndRegion(
          *this, {f32}, getInputs().slice(kLse, getC() - kLse),
          SmallVector<Type>(1 + (yield && yield->getNumOperands() > 1), f32))))
    return failure();
  auto isNarrow = [&](unsigned input) {
    std::optional<int64_t> width = getView(input).extent(Cols).constant();
    return width >= 1 && width <= kMaxHeadWidth;
  };
  if (getView(kA).extent(Cols) != getView(kB).extent(Cols) ||
      getView(kB).extent(Rows) != getView(kF).extent(Rows) || !isNarrow(kB) ||
      !isNarrow(kF))
    return emitOpError("needs views of shapes MxD, NxD and NxE, with D and E "
                       "from 1 to ")
           << kMaxHeadWidth;
  return success();
}

static bool isStatic(const View &view) {
  return llvm::all_of(std::array{Rows, Cols, Batch},
                      [&](Dim dim) { return view.extent(dim).constant() > 0; });
}

/// The first two inputs are multiplied, and the region takes the sum and those
/// from `rest` on.
template <typename Op>
static LogicalResult verifyProduct(Op op, unsigned rest = 2,
                                   unsigned sums = 1) {
  if (op.getInputs().size() < rest)
    return op.emitOpError("needs two inputs to multiply");
  return failure(
      failed(verifyFloats(op, op.getInputs().take_front(2), {})) ||
      failed(verifyViewsAndRegion(
          op, SmallVector<Type>(sums, Float32Type::get(op.getContext())),
          op.getInputs().drop_front(rest),
          {getElementTypeOrSelf(op.getResult())})));
}

/// Both operands have whole taps of equally many terms.
static LogicalResult verifyPhases(ContractOp op) {
  Size window = op.getView(0).extent(Cols), filter = op.getView(1).extent(Cols),
       taps = 1;
  for (const Phases &axis : Phases::of(*op.getPhases())) {
    if (axis.taps < 1 || axis.first < 0 || axis.first >= axis.period ||
        axis.count != axis.period ||
        std::max(axis.taps, axis.period) > kMaxExtent)
      return op.emitOpError("needs all the phases of a period along each axis");
    window *= axis.taps, filter *= axis.windowTaps();
    taps *= axis.taps;
  }
  if (op.getPhases()->size() % 4 != 0 || op.getFootprint() ||
      window != filter || !op.getView(1).extent(Cols).constant() ||
      !(taps.constant() > 0) ||
      !op.getView(1).extent(Cols).isMultipleOf(*taps.constant()))
    return op.emitOpError("needs operands with the taps that its phases say, "
                          "and no footprint");
  return success();
}

static LogicalResult verifyPrologue(ContractOp op) {
  Config config = op.getConfig().value_or(Config());
  if (config[Key::Prologue] + op.getDepthwise() != !op.getPrologue().empty())
    return op.emitOpError(
        "needs a prologue if it is depthwise or has prologue=1, "
        "and otherwise none");
  if (op.getPrologue().empty())
    return success();
  Type element = getElementTypeOrSelf(op.getOperand(0)),
       f32 = Float32Type::get(op.getContext());
  int chunk = op.getChunk().value_or(0);
  if (config[Key::Planar] ||
      (op.getDepthwise() ? chunk != config[Key::TileK] ||
                               getElementTypeOrSelf(op.getOperand(2)) != f32
                         : !llvm::isPowerOf2_32(chunk)))
    return op.emitOpError(
        "needs planar=0 for a prologue, and a chunk that is a "
        "power of two; or if it is depthwise, tile_k for the "
        "chunk, and a filter of f32");
  return verifyScalarRegion(op.getPrologue(),
                            {op.getDepthwise() ? f32 : element},
                            op.getInputs()
                                .take_front(op.getFirstOfRest())
                                .drop_front(op.getFirstOfPrologue()),
                            element);
}

static LogicalResult verifyOthers(ContractOp op) {
  Config config = op.getConfig().value_or(Config());
  size_t count = op.getOthers().size();
  if ((op.getMoments() ? count != 2 && count != 3
                       : count != size_t(config.tailTiles() > 0)) ||
      !llvm::all_of(op.getOthers(), [](Value result) {
        return getElementTypeOrSelf(result).isF32();
      }))
    return op.emitOpError("needs further results of f32: one if it has "
                          "split_tiles, two or three with moments, and "
                          "otherwise none");
  if (op.getMoments() &&
      (!givesMoments(config) || *op.getMoments() > kMostMomentColumns))
    return op.emitOpError("can have moments only on tensor cores, of whole "
                          "sums, and over at most ")
           << kMostMomentColumns << " columns";
  return success();
}

bool convopt::givesMoments(const Config &config) {
  return infoOf(config.atom()).usesTensorCores && config[Key::SplitK] == 1 &&
         config[Key::WarpsK] == 1;
}

LogicalResult ContractOp::verifyRegions() {
  if (failed(verifyProduct(*this, getFirstOfRest(), 1 + getGated())) ||
      failed(verifyPrologue(*this)) || failed(verifyOthers(*this)) ||
      (getPhases() && failed(verifyPhases(*this))))
    return failure();
  if (bool(getFootprint()) != bool(getChunk()) ||
      (getFootprint() &&
       !(isStatic(*getFootprint()) && getView(0).extent(Rows).constant())))
    return emitOpError(
        "needs a footprint of constant size and a chunk, or neither");
  View a = getFootprint().value_or(getView(0));
  if (a.extent(Rows) != getResultView().extent(Rows) ||
      getView(1).extent(Rows) !=
          getResultView().extent(Cols) * (1 + getGated()) ||
      (!getPhases() && a.extent(Cols) != getView(1).extent(Cols)))
    return emitOpError("needs views of shapes MxK, NxK and MxN");
  return success();
}

LogicalResult BackToBackOp::verifyRegions() {
  if (getInputs().size() < 3 + getInner() || getOthers().size() > 1)
    return emitOpError("needs three inputs to multiply, its inner ones, and at "
                       "most two results");
  Type f32 = Float32Type::get(getContext()),
       operands = getElementTypeOrSelf(getInputs().front());
  if (failed(verifyFloats(*this, getInputs().take_front(3), {})) ||
      failed(verifyScalarRegion(getBetween(), {f32},
                                getInputs().slice(3, getInner()), operands)) ||
      failed(verifyViewsAndRegion(*this, {f32},
                                  getInputs().drop_front(3 + getInner()),
                                  {getElementTypeOrSelf(getResult())})))
    return failure();
  const View &a = getView(0), &b = getView(1), &c = getView(2);
  if (a.extent(Cols) != b.extent(Cols) || b.extent(Rows) != c.extent(Cols) ||
      !isStatic(b) || !isStatic(c) ||
      *b.extent(Cols).constant() > kMaxBackToBackDepth ||
      *c.extent(Rows).constant() > kMaxHeadWidth)
    return emitOpError("needs views of shapes MxD, NxD and ExN, the last two "
                       "static, with D up to ")
           << kMaxBackToBackDepth << " and E up to " << kMaxHeadWidth;
  if (!getOthers().empty() &&
      getElementTypeOrSelf(getOthers().front()) != operands)
    return emitOpError("needs a second result of its operands' type, or none");
  return success();
}

/// `mix` takes the first of `inputs`, and gives the batches of `result`.
static LogicalResult verifyMix(Operation *op, const Mix &mix, ValueRange inputs,
                               const View &result) {
  if (inputs.empty() || !getElementTypeOrSelf(inputs.front()).isF32() ||
      !result.extent(Batch).isMultipleOf(mix.outputs()))
    return op->emitOpError("needs a first input of f32 to mix, and a result "
                           "whose batches are a multiple of ")
           << mix.outputs();
  return success();
}

LogicalResult BilinearOp::verifyRegions() {
  Mix before(getOperandMix()), after(getSumMix());
  if (failed(verifyProduct(*this)) ||
      failed(verifyMix(*this, after, getInputs(), getResultView())))
    return failure();
  const View &a = getView(0), &b = getView(1);
  if (before.outputs() != after.inputs() ||
      !llvm::isPowerOf2_32(after.inputs()))
    return emitOpError(
        "needs mixes that agree on a count of products that is a power of two");
  if (b.dims[Batch].size() != 1 || b.dims[Rows].size() != 1 ||
      a.extent(Rows) != getResultView().extent(Rows) ||
      b.extent(Rows) != getResultView().extent(Cols) ||
      a.extent(Cols) != b.extent(Cols))
    return emitOpError("needs views of shapes MxK, NxK and MxN, the second "
                       "with one axis of batches and one of rows");
  return success();
}

LogicalResult StencilOp::verifyRegions() {
  if (failed(verifyProduct(*this)))
    return failure();
  if (!isStatic(getFootprint()) || !getView(0).extent(Rows).constant() ||
      getFootprint().extent(Batch) != getView(1).extent(Rows) ||
      getFootprint().extent(Rows) != getResultView().extent(Rows))
    return emitOpError("needs a footprint of constant size, with a batch for "
                       "each tap and the result's rows");
  return success();
}

SmallVector<Size> OverlayOp::inferSizes() {
  return sizesOf(getParts().front());
}

LogicalResult OverlayOp::verify() {
  if (getParts().empty())
    return emitOpError("needs at least one part");
  for (Value part : getParts())
    if (part.getType() != getType() || !part.hasOneUse() ||
        !isa_and_present<ContractOp, MapOp, AggregateOp, StencilOp,
                         tile::LaunchOp>(part.getDefiningOp()))
      return emitOpError("needs parts that kernels write for it alone");
  return success();
}

LogicalResult MapOp::verifyRegions() {
  if (getMix() &&
      failed(verifyMix(*this, Mix(*getMix()), getInputs(), getResultView())))
    return failure();
  return verifyViewsAndRegion(*this, {}, getInputs());
}

Size AggregateOp::getPartCount(unsigned input) {
  Size count = 1;
  for (const Axis &axis :
       ArrayRef(getView(input).dims[Batch]).take_front(getBatchAxes()))
    count *= axis.extent;
  return count;
}

static LogicalResult verifyReducedViews(AggregateOp op) {
  View result = op.getTailOfAttr() ? tailOf(op.getTailOfAttr().getValue())
                                   : op.getResultView();
  const View &first = op.getView(0);
  if (tile::ConfigAttr split = op.getTailOfAttr();
      split && (op.getColumns() || !split.getValue().tailTiles()))
    return op.emitOpError("needs split_k and split_tiles in its tail_of, and "
                          "cannot then reduce columns");
  if (op.getColumns() && result.dims[Cols].empty())
    return op.emitOpError("reduces columns, so its result needs at least one");
  if (op.getSegments() && (!op.getColumns() || !op.getTile() ||
                           result.extent(Cols) != first.extent(Cols).ceilDiv(
                                                      (*op.getTile())[Cols])))
    return op.emitOpError("has segments, so it needs columns, a tile, and a "
                          "column of the result for each tile");
  if (bool(op.getTile()) != bool(op.getWarps()))
    return op.emitOpError("needs a tile and warps, or neither");
  if (std::optional<View> counted = op.getCounted();
      counted && counted->dims[Batch].size() < op.getBatchAxes())
    return op.emitOpError("needs the reduced batch axes in what it counts");
  for (unsigned input : llvm::seq(op.getReduced())) {
    const View &view = op.getView(input);
    auto spans = [&](Dim dim, const View &other) {
      return view.dims[dim].empty() || view.extent(dim) == other.extent(dim);
    };
    if (view.dims[Batch].size() < op.getBatchAxes() ||
        op.getPartCount(input) != op.getPartCount() ||
        view.extent(Batch) != op.getPartCount() * result.extent(Batch) ||
        !spans(Rows, result) || !spans(Cols, op.getColumns() ? first : result))
      return op.emitOpError("needs reduced views that agree on the reduced "
                            "axes, and otherwise have the result's shape");
  }
  return success();
}

LogicalResult AggregateOp::verifyRegions() {
  auto isKind = [](StringRef kind) {
    return kind == "sum" || kind == "max" || kind == "max_nan";
  };
  if (getTerms().empty() || getKinds().size() != getTerms().size() ||
      !llvm::all_of(getKinds().getAsValueRange<StringAttr>(), isKind))
    return emitOpError(
        R"(needs at least one term, and "sum", "max" or "max_nan" for each)");
  if (getReduced() > getInputs().size())
    return emitOpError("reduces ")
           << getReduced() << " inputs, but has " << getInputs().size();
  OperandRange reduced = getInputs().take_front(getReduced());
  if (getFill() && failed(verifyFloats(*this, reduced, {})))
    return failure();

  Type f32 = Float32Type::get(getContext());
  SmallVector<Type> totals(bool(getCounted()), f32);
  for (Region &term : getTerms()) {
    SmallVector<Type> arguments = totals;
    for (Value input : reduced)
      arguments.push_back(getElementTypeOrSelf(input));
    if (getIndexed())
      arguments.push_back(IntegerType::get(getContext(), 32));
    if (failed(verifyScalarRegion(term, arguments, {}, f32)))
      return failure();
    totals.push_back(f32);
  }
  if (failed(verifyViewsAndRegion(*this, totals,
                                  getInputs().drop_front(getReduced()))))
    return failure();
  return verifyReducedViews(*this);
}
