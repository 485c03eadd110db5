// Turns convopt.attention_grad into a reduction for each query's delta, and a
// convopt.attend_grad.
//
//                  batch               rows      summed over
//   the query's    b, key head, g      queries   keys
//   the others'    b, key head         keys      g, queries
//
// `g` counts the heads of a group. So each element of a gradient is one
// thread's sum, and needs no atomics. That costs seven products in all, and not
// five.

#include "AttentionAxes.h"
#include "Form.h"
#include "Scores.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace convopt;
using enum AttentionLike::Axis;

namespace {
class Gradient {
public:
  Gradient(OpBuilder &builder, AttentionGradOp op) : builder(builder), op(op) {}
  Value build(const Epilogue &epilogue);

private:
  /// Of a tensor that has a number for each query.
  static Storage withWidth(Storage tensor);
  SmallVector<Axis, 3> batchesOf(const Storage &tensor,
                                 bool byQueryHeads) const;
  Viewed matrix(const Storage &tensor, bool isOwn) const;
  Viewed byScores(const Storage &tensor) const;
  Viewed integers(Value list, int64_t repeats) const;
  View coordinates(Value operand) const;
  /// Negated.
  Storage buildDelta() const;
  SmallVector<Viewed, 0> buildInputs() const;

  OpBuilder &builder;
  mutable AttentionGradOp op;
  bool byKeys = op.getOf() != "query", sumsChanges = op.getOf() != "value";
  SmallVector<Size> query = op.reorder(sizesOf(op.getQuery()));
  int64_t keyHeads = *op.reorder(sizesOf(op.getKey()))[kHead].constant(),
          group = *query[kHead].constant() / keyHeads,
          heads = keyHeads * (byKeys ? 1 : group);
};
} // namespace

Storage Gradient::withWidth(Storage tensor) {
  for (SmallVector<Size> *axes : {&tensor.sizes, &tensor.strides}) {
    axes->insert(axes->begin(), 3 - axes->size(), 1);
    axes->push_back(1);
  }
  return tensor;
}

/// With offsets, `b` gives way to the place at which a sequence starts.
SmallVector<Axis, 3> Gradient::batchesOf(const Storage &tensor,
                                         bool byQueryHeads) const {
  Axis batch = {"b", query[kBatch],
                tensor.sizes[kBatch] == 1 ? 0 : tensor.strides[kBatch]};
  if (op.getCuSeqlensQ())
    batch = {"start", tensor.sizes[kLength] + 1, tensor.strides[kLength]};
  Size step = tensor.sizes[kHead] == 1 ? 0 : tensor.strides[kHead];
  bool hasQueryHeads = tensor.sizes[kHead] != keyHeads;
  return {batch,
          {"h", keyHeads, step * (hasQueryHeads ? group : 1)},
          {"g", byQueryHeads ? group : 1, step * hasQueryHeads}};
}

/// Of a tensor whose rows are the kernel's own, or one that it sums over.
Viewed Gradient::matrix(const Storage &tensor, bool isOwn) const {
  View view{.offset = tensor.offset};
  view.dims[Batch] = batchesOf(tensor, !(isOwn && byKeys));
  view.dims[Rows] = {{"i", tensor.sizes[kLength], tensor.strides[kLength]}};
  view.dims[Cols] = {{"d", tensor.sizes[kWidth], tensor.strides[kWidth]}};
  return {tensor.base, view};
}

/// Of a tensor whose last axes are the queries and the keys, or 1.
Viewed Gradient::byScores(const Storage &tensor) const {
  Viewed viewed = matrix(tensor, /*isOwn=*/false);
  auto &[rows, cols, batch] = viewed.view.dims;
  if (rows.front().extent == 1 && !op.getCuSeqlensQ())
    rows.clear();
  if (cols.front().extent == 1)
    cols.clear();
  if (byKeys)
    std::swap(rows, cols);
  return viewed;
}

Viewed Gradient::integers(Value list, int64_t repeats) const {
  Storage storage = storageOf(list);
  View view{.offset = storage.offset};
  view.dims[Batch] = {{"b", storage.sizes[0], storage.strides[0]},
                      {"h", repeats, 0}};
  return {storage.base, view};
}

/// Of the gradient of `operand`, without its batch if that has offsets.
View Gradient::coordinates(Value operand) const {
  SmallVector<Size> sizes = sizesOf(operand);
  unsigned last = sizes.size() - 1;
  auto [head, length] = headAndLengthOf(op, sizes.size());
  View view = coordinatesOf(sizes);
  view.dims[Batch] = {
      coordinate("b", query[kBatch], kBatch, !op.getCuSeqlensQ()),
      coordinate("h", heads, head)};
  view.dims[Rows] = {coordinate("i", sizes[length], length)};
  view.dims[Cols] = {coordinate("d", sizes[last], last)};
  return view;
}

Storage Gradient::buildDelta() const {
  auto rows = [&](const Storage &tensor) {
    View view{.offset = tensor.offset};
    view.dims[Batch] = {{"b", query[kBatch], tensor.strides[kBatch]}};
    view.dims[Rows] = {{"h", query[kHead], tensor.strides[kHead]},
                       {"i", query[kLength], tensor.strides[kLength]}};
    view.dims[Cols] = {{"e", tensor.sizes[kWidth], tensor.strides[kWidth]}};
    return Viewed{tensor.base, view};
  };
  Type f32 = builder.getF32Type();
  SmallVector<Size> sizes = {query[kBatch], query[kHead], query[kLength], 1};
  Storage delta = {{}, sizes, denseStrides(sizes)};
  SmallVector<Viewed, 0> factors = {rows(logicalStorageOf(op, op.getOut())),
                                    rows(
                                        logicalStorageOf(op, op.getOutGrad()))},
                         rest;
  if (op.getLseGrad())
    rest.push_back(rows(withWidth(storageOf(op.getLseGrad()))));

  auto term = [&](OpBuilder &inner, Location loc, ValueRange both) -> Value {
    Value out = convertFloat(inner, loc, both[0], f32);
    return arith::MulFOp::create(inner, loc, out,
                                 convertFloat(inner, loc, both[1], f32));
  };
  Total sum = {"sum", term};
  Aggregation parts = {factors, sum, rest};
  parts.attributes.set("columns", builder.getUnitAttr());
  delta.base =
      buildAggregate(
          builder, op.getLoc(), "delta", parts,
          Destination{tensorType(sizes, f32), sizes, rows(delta).view},
          [](OpBuilder &inner, Location loc,
             ValueRange values) -> SmallVector<Value> {
            if (values.size() == 1)
              return {arith::NegFOp::create(inner, loc, values[0])};
            return {arith::SubFOp::create(inner, loc, values[1], values[0])};
          })
          .front();
  return delta;
}

SmallVector<Viewed, 0> Gradient::buildInputs() const {
  std::array<Value, 3> own = {op.getQuery(), op.getOutGrad(),
                              op.getCuSeqlensQ()},
                       others = {op.getKey(), op.getValue(),
                                 op.getCuSeqlensK()};
  if (byKeys)
    std::swap(own, others);
  SmallVector<Viewed, 0> all = {matrix(logicalStorageOf(op, own[0]), true),
                                matrix(logicalStorageOf(op, others[0]), false),
                                matrix(logicalStorageOf(op, others[1]), false),
                                byScores(withWidth(storageOf(op.getLse())))};
  if (op.getMask())
    all.push_back(byScores(storageOf(op.getMask())));
  if (sumsChanges)
    all.append(
        {matrix(logicalStorageOf(op, own[1]), true), byScores(buildDelta())});
  if (op.getKvLengths())
    all.push_back(integers(op.getKvLengths(), heads));
  if (op.getCuSeqlensQ())
    all.append({integers(own[2], 1), integers(others[2], 1)});
  return all;
}

Value Gradient::build(const Epilogue &epilogue) {
  SmallVector<Viewed, 0> inputs = buildInputs();
  SmallVector<Destination, 0> results = {
      epilogue.destination(coordinates(op.getResult()))};
  if (auto second = op.getSecond())
    results.push_back({second.getType(), sizesOf(second),
                       locate(storageOf(second), coordinates(second)).view});
  if (op.getCuSeqlensQ())
    for (Destination &result : results) {
      const Axis &rows = result.view.dims[Rows].front();
      result.view.dims[Batch].front() = {"start", rows.extent + 1, rows.stride};
    }

  OperationState state = successorOf(op, AttendGradOp::getOperationName());
  state.addAttributes(Scores::bandOf(op, byKeys));
  ArrayRef<Viewed> mapped =
      ArrayRef(inputs).slice(AttendGradOp::kLse, 1 + bool(op.getMask()));
  auto attend = cast<AttendGradOp>(buildOverViews(
      builder, std::move(state), ("attention_grad_" + op.getOf()).str(), inputs,
      results, elementTypes(mapped, {builder.getF32Type()}),
      [](OpBuilder &, Location, ValueRange values) { return values.front(); }));
  Scores scores(op);
  Block &body = *attend.getBody();
  auto inner = OpBuilder::atBlockTerminator(&body);
  body.getTerminator()->setOperands(
      scores.recompute(inner, op.getLoc(), body.getArguments()));

  attend.setFactorAttr(builder.getF32FloatAttr(scores.scale));
  attend.setSumsChanges(sumsChanges);
  attend.setSumsWeights(op.getOf().ends_with("value"));
  attend.setRepeats(byKeys ? group : 1);
  attend.setHeads(heads);
  attend.setHasLengths(bool(op.getKvLengths()));
  attend.setEndsRows(op.getKvLengths() && byKeys);
  attend.setHasOffsets(bool(op.getCuSeqlensQ()));
  if (op.getSecond())
    op.getSecond().replaceAllUsesWith(attend.getOthers().front());
  return attend.getResult();
}

Value convopt::formAttentionGrad(OpBuilder &builder, AttentionGradOp op,
                                 const Epilogue &epilogue) {
  return Gradient(builder, op).build(epilogue);
}
