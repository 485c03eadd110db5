// Turns convopt.attention into convopt.attend.
//
//   batch  b, key head, half of V     rows  query, head of the group     keys j
//
// The query heads that share a key head are rows of one matrix, so they share
// each load of K and V, and a single query still fills part of a tile. With
// `split_k`, a reduction then merges the parts in a fixed order.
//
// A V that is too wide for a block's registers is cut in two halves, which each
// compute the scores. With offsets, `b` gives way to the place at which a
// sequence starts.

#include "AttentionAxes.h"
#include "Form.h"
#include "Neighborhood.h"
#include "Scores.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace convopt;
using enum AttentionLike::Axis;

/// Each half of V starts at a multiple of this, if V's width is one.
constexpr int kHalfAlignment = 8;

namespace {
/// How the kernels see each of the op's tensors.
class Views {
public:
  explicit Views(AttentionOp op);

  /// As convopt.attend orders them.
  SmallVector<Viewed, 0> inputs(ArrayRef<Viewed> masks, ValueRange spans,
                                bool withSinks) const;
  /// The op's own, or those that a neighbourhood's test takes.
  SmallVector<Viewed, 0> buildMasks(OpBuilder &builder) const;
  Viewed sinks() const;
  Destination result(const Epilogue &epilogue) const;
  /// For a kernel that has `columns` in each row, of which the first writes it.
  Destination statistic(Value result, const Size &columns) const;
  /// From a view of all the queries to one of a sequence's, if they are packed.
  View perSequence(View view) const;

  int64_t group, heads;
  Neighborhood neighborhood;

private:
  Viewed byQueries(Storage tensor) const;
  Viewed byKeys(Value tensor, Dim keys) const;
  Viewed bySpans(Value bounds) const;
  Viewed byEntries(Value list, int64_t repeats) const;
  Axis half(const Size &stride = 0) const { return {"e", halves, stride}; }

  mutable AttentionOp op;
  SmallVector<Size> query;
  /// Of a half of V, and where the second starts. They may overlap.
  int64_t halves, width, second;
};
} // namespace

static int64_t headsOf(AttentionOp op, Value tensor) {
  return *op.reorder(sizesOf(tensor))[kHead].constant();
}

Views::Views(AttentionOp op)
    : group(headsOf(op, op.getQuery()) / headsOf(op, op.getKey())),
      neighborhood(op, group), op(op),
      query(op.reorder(sizesOf(op.getQuery()))) {
  int64_t whole = op.getValue().getType().getShape().back();
  halves = llvm::divideCeil(whole, kMaxHeadWidth);
  width = halves == 1
              ? whole
              : llvm::alignTo(llvm::divideCeil(whole, halves), kHalfAlignment);
  second = whole - width;
  heads = headsOf(op, op.getKey()) * halves;
}

/// Sees a tensor that has the query's first three axes, or broadcasts along
/// them.
Viewed Views::byQueries(Storage tensor) const {
  for (auto [size, stride] : llvm::zip_equal(tensor.sizes, tensor.strides))
    stride = size == 1 ? 0 : stride;
  View view{.offset = tensor.offset};
  view.dims[Batch] = {{"b", query[kBatch], tensor.strides[kBatch]},
                      {"h", heads / halves, tensor.strides[kHead] * group},
                      half()};
  view.dims[Rows] = {{"i", query[kLength], tensor.strides[kLength]},
                     {"g", group, tensor.strides[kHead]}};
  view.dims[Cols] = {{"d", tensor.sizes[kWidth], tensor.strides[kWidth]}};
  neighborhood.cutQueries(view);
  return {tensor.base, view};
}

Viewed Views::byKeys(Value tensor, Dim keys) const {
  auto [base, sizes, strides, offset] = logicalStorageOf(op, tensor);
  bool isValue = keys == Cols;
  Axis key = {"j", sizes[kLength], strides[kLength]},
       batch = {"b", sizes[kBatch], strides[kBatch]};
  if (op.getCuSeqlensK())
    batch = {"start", key.extent + 1, key.stride};
  if (Value table = op.getBlockTable())
    key.extent *= sizesOf(table).back();
  View view{.offset = offset};
  view.dims[Batch] = {batch,
                      {"h", sizes[kHead], strides[kHead]},
                      half(strides[kWidth] * second * isValue)};
  view.dims[keys] = {key};
  view.dims[across(keys)] = {
      {"d", isValue ? width : sizes[kWidth], strides[kWidth]}};
  neighborhood.cutKeys(view, keys);
  return {base, view, /*keepsForm=*/bool(op.getBlockTable())};
}

/// Sees one of the tensors that `scanMask` gives.
Viewed Views::bySpans(Value bounds) const {
  SmallVector<Size> sizes = sizesOf(bounds);
  View view;
  view.dims[Batch] = {{"b", query[kBatch], sizes[0] == 1 ? 0 : sizes[1]},
                      {"h", heads, 0}};
  if (sizes[1] != 1)
    view.dims[Rows] = {{"run", sizes[1], 1}};
  return {bounds, view};
}

/// Sees a list with `repeats` batches for each of its elements.
Viewed Views::byEntries(Value list, int64_t repeats) const {
  Storage storage = storageOf(list);
  View view{.offset = storage.offset};
  view.dims[Batch] = {{"b", storage.sizes[0], storage.strides[0]}};
  if (repeats > 1)
    view.dims[Batch].push_back({"h", repeats, 0});
  if (storage.sizes.size() > 1)
    view.dims[Cols] = {{"page", storage.sizes[1], storage.strides[1]}};
  return {storage.base, view, /*keepsForm=*/storage.sizes.size() > 1};
}

View Views::perSequence(View view) const {
  if (!op.getCuSeqlensQ())
    return view;
  // The rows may have been merged, as those of partial results are.
  const Axis &outer = view.dims[Rows].front();
  Size stride =
      outer.extent == query[kLength] ? outer.stride : outer.stride * group;
  view.dims[Batch].insert(view.dims[Batch].begin(),
                          {"start", query[kLength] + 1, stride});
  return view;
}

Viewed Views::sinks() const {
  Storage own = storageOf(op.getSinks());
  Viewed viewed = byQueries({own.base,
                             {1, own.sizes[0], 1, 1},
                             {0, own.strides[0], 0, 0},
                             own.offset});
  viewed.view.dims[Cols].clear();
  return viewed;
}

SmallVector<Viewed, 0> Views::buildMasks(OpBuilder &builder) const {
  SmallVector<Viewed, 0> masks;
  if (op.getMask())
    masks.push_back(byQueries(storageOf(op.getMask())));
  if (op.getImage()) {
    Value places = neighborhood.buildPlaces(builder, op.getLoc()),
          starts = neighborhood.buildStarts(builder, op.getLoc());
    masks.emplace_back(places).view.dims[Cols] = {
        {"j", sizesOf(places).front(), 1}};
    masks.push_back(
        byQueries({starts, {1, 1, query[kLength], 1}, {0, 0, 1, 0}}));
  }
  for (Viewed &mask : masks)
    mask.view.dropBroadcasts();
  return masks;
}

SmallVector<Viewed, 0> Views::inputs(ArrayRef<Viewed> masks, ValueRange spans,
                                     bool withSinks) const {
  SmallVector<Viewed, 0> all = {byQueries(logicalStorageOf(op, op.getQuery())),
                                byKeys(op.getKey(), Rows),
                                byKeys(op.getValue(), Cols)};
  all.front().view = perSequence(all.front().view);
  llvm::append_range(all, masks);
  if (withSinks)
    all.push_back({sinks().base, perSequence(sinks().view)});
  for (Value bounds : spans)
    all.push_back(bySpans(bounds));
  for (Value list :
       {op.getBlockTable(), op.getCuSeqlensQ(), op.getCuSeqlensK()})
    if (list)
      all.push_back(byEntries(list, 1));
  if (op.getKvLengths())
    all.push_back(byEntries(op.getKvLengths(), heads));
  return all;
}

Destination Views::result(const Epilogue &epilogue) const {
  SmallVector<Size> sizes = sizesOf(op.getResult());
  unsigned last = sizes.size() - 1;
  auto [head, length] = headAndLengthOf(op, sizes.size());
  View view = coordinatesOf(sizes);
  view.dims[Batch] = {
      coordinate("b", query[kBatch], kBatch, !op.getCuSeqlensQ()),
      coordinate("h", heads / halves, head, group),
      coordinate("e", halves, last, second)};
  view.dims[Rows] = {coordinate("i", query[kLength], length),
                     coordinate("g", group, head)};
  view.dims[Cols] = {coordinate("d", width, last)};
  neighborhood.cutQueries(view);
  // The second half leaves out the columns that the first has too.
  if (halves > 1) {
    unsigned fresh = view.addGuard(0, width);
    view.dims[Cols].back().setWeight(fresh, 1);
    view.dims[Batch].back().setWeight(fresh, second - width);
  }
  return epilogue.destination(view);
}

Destination Views::statistic(Value result, const Size &columns) const {
  Storage own = storageOf(result);
  SmallVector<Size> sizes = own.sizes;
  for (SmallVector<Size> *axes : {&own.sizes, &own.strides}) {
    axes->insert(axes->begin(), 3 - axes->size(), 1);
    axes->push_back(1);
  }
  View view = byQueries(own).view;
  view.dims[Cols] = {{"d", columns, 0}};
  for (Dim dim : {Cols, Batch})
    view.dims[dim].back().setWeight(view.addGuard(0, 1), 1);
  return {cast<RankedTensorType>(result.getType()), sizes, view};
}

/// Each part's output and sum are scaled to the greatest of the parts' maxima.
static ValueRange buildMerge(OpBuilder &builder, AttentionOp op,
                             AttendOp attend, ArrayRef<Destination> partials,
                             const Destination &whole) {
  auto statistic = [&](int column) {
    View view = partials[1].view;
    view.dims[Cols].clear();
    view.offset = column;
    return Viewed{attend.getOthers().front(), view};
  };
  SmallVector<Viewed, 0> parts = {
      {attend.getResult(), partials[0].view}, statistic(0), statistic(1)};
  enum : uint8_t { kOutput, kMaximum, kSum };

  auto maximum = [](OpBuilder &, Location, ValueRange part) {
    return part[kMaximum];
  };
  auto weighted = [&](unsigned input) {
    return [&, input](OpBuilder &outer, Location loc,
                      ValueRange elements) -> Value {
      ImplicitLocOpBuilder inner(loc, outer);
      ValueRange part = elements.take_back(parts.size());
      Value gap = arith::SubFOp::create(inner, part[kMaximum], elements[0]);
      Value factor = arith::ConstantOp::create(inner, attend.getFactorAttr());
      Value weight =
          math::Exp2Op::create(inner, arith::MulFOp::create(inner, gap, factor),
                               arith::FastMathFlags::afn);
      return arith::MulFOp::create(inner, weight, part[input]);
    };
  };
  auto divide = [&](OpBuilder &outer, Location loc, ValueRange totals) {
    ImplicitLocOpBuilder inner(loc, outer);
    SmallVector<Value> row = totals;
    row.erase(row.begin() + 1);
    Value output = totals[1], sum = totals[2],
          zero = arith::ConstantOp::create(inner, inner.getF32FloatAttr(0)),
          isEmpty = arith::CmpFOp::create(inner, arith::CmpFPredicate::OEQ, sum,
                                          zero);
    row = Scores(op).finish(inner, loc, row);
    if (op.getSinks())
      output = arith::MulFOp::create(inner, output, row.front());
    else
      output = arith::DivFOp::create(inner, output, sum);
    row.front() = convertFloat(
        inner, loc, arith::SelectOp::create(inner, isEmpty, zero, output),
        whole.type.getElementType());
    row.truncate(op.getNumResults());
    return row;
  };

  Views views(op);
  SmallVector<Viewed, 0> sinks;
  if (op.getSinks())
    sinks.push_back(views.sinks());
  SmallVector<Destination, 0> written = {whole};
  for (Value result : op.getStatistics())
    written.push_back(views.statistic(result, whole.view.extent(Cols)));
  return buildAggregate(
      builder, attend.getLoc(), "merge",
      {parts,
       {{"max", maximum}, {"sum", weighted(kOutput)}, {"sum", weighted(kSum)}},
       sinks,
       /*batchAxes=*/1},
      written, divide);
}

static void setAttributes(AttendOp attend, AttentionOp op, const Views &views) {
  Scores scores(op);
  double factor = std::numbers::log2e * scores.deferredFactor();
  attend.setFactorAttr(Builder(op).getF32FloatAttr(factor));
  // A row of a mask may hold the lowest float throughout. In f32, the
  // subtraction costs next to nothing. A capped score is at most 1.
  attend.setSubtractFirst(scores.addsMask ||
                          op.getQuery().getType().getElementType().isF32() ||
                          factor >= (scores.cap ? 0x1p27 : 2));
  attend.setHasLengths(bool(op.getKvLengths()));
  attend.setHasQueryOffsets(bool(op.getCuSeqlensQ()));
  attend.setHasKeyOffsets(bool(op.getCuSeqlensK()));
  if (op.getBlockTable())
    attend.setPage(*op.reorder(sizesOf(op.getKey()))[kLength].constant());
  if (op.getBlockTable() || op.getCuSeqlensQ())
    attend.setHeads(views.heads);
  attend.setGroup(views.group);
}

static void addFinish(AttendOp attend, AttentionOp op) {
  attend.setHasSinks(bool(op.getSinks()));
  OpBuilder builder(op.getContext());
  size_t count = 2 + attend.getHasSinks();
  Block *body = builder.createBlock(
      &attend.getFinish(), {}, SmallVector<Type>(count, builder.getF32Type()),
      SmallVector<Location>(count, op.getLoc()));
  YieldOp::create(
      builder, op.getLoc(),
      Scores(op).finish(builder, op.getLoc(), body->getArguments()));
}

Value convopt::formAttention(OpBuilder &builder, AttentionOp op,
                             const Epilogue &epilogue) {
  Views views(op);
  Config config = op.getConfig().value_or(Config());
  int splits = config[Key::SplitK];
  ValueRange spans = op.getMask() && config[Key::ScanMask]
                         ? scanMask(builder, op)
                         : ValueRange();
  SmallVector<Viewed, 0> masks = views.buildMasks(builder),
                         inputs = views.inputs(masks, spans,
                                               op.getSinks() && splits == 1);
  Destination whole = views.result(epilogue);
  SmallVector<Destination, 0> all = {whole};
  if (splits > 1)
    all = {partialResults(op.getContext(), whole.view, splits,
                          whole.view.extent(Cols)),
           partialResults(op.getContext(), whole.view, splits, 2)};
  else
    for (Value result : op.getStatistics())
      all.push_back(views.statistic(result, 1));
  SmallVector<Destination, 0> written = all;
  for (Destination &each : written)
    each.view = views.perSequence(each.view);

  auto score = [&](OpBuilder &outer, Location loc, ValueRange elements) {
    if (!op.getImage())
      return Scores(op)(outer, loc, elements);
    ImplicitLocOpBuilder inner(loc, outer);
    return Scores(op)(inner, loc,
                      {elements[0], views.neighborhood.buildIsInWindow(
                                        inner, elements[1], elements[2])});
  };
  OperationState state = successorOf(op, AttendOp::getOperationName());
  state.addAttributes(Scores::bandOf(op));
  state.addRegion();
  auto attend = cast<AttendOp>(
      buildOverViews(builder, std::move(state), "attention", inputs, written,
                     elementTypes(masks, {builder.getF32Type()}), score));
  setAttributes(attend, op, views);
  if (!spans.empty())
    attend.setSpanRows(kSpanQueries * views.group);
  if (splits == 1 && (op.getSinks() || !op.getStatistics().empty()))
    addFinish(attend, op);
  ValueRange results = splits > 1 ? buildMerge(builder, op, attend, all, whole)
                                  : attend.getResults();
  op.getStatistics().replaceAllUsesWith(results.drop_front());
  return results.front();
}
