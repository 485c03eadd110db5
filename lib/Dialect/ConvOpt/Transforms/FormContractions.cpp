// Turns each named op into a contraction or a map over views. All that tells
// the ops apart, and every layout, stride and pad, becomes a coefficient.
//
//               batch     rows    columns   reduction
//   conv        g         n, p    k         r, c
//   matmul      b...      m       n         k
//   im2win                n, p, w r, c
//
// Slices, reshapes and transposes of the operands fold in on the way. Expects
// the operands to be arranged.

#include "ViewBuilder.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

namespace convopt {
#define GEN_PASS_DEF_FORMCONTRACTIONSPASS
#include "convopt/Dialect/ConvOpt/Passes.h.inc"
} // namespace convopt

using namespace convopt;

constexpr unsigned kBatch = AxisOrder::kBatch, kChannel = AxisOrder::kChannel,
                   kSpatial = AxisOrder::kSpatial;

static Storage logicalStorage(Value tensor, const AxisOrder &order) {
  Storage storage = storageOf(tensor);
  storage.sizes = order.toLogical(storage.sizes);
  storage.strides = order.toLogical(storage.strides);
  return storage;
}

/// The names of a window's position and of its tap.
static std::pair<std::string, std::string> axisNames(const Window &window) {
  if (window.name == "depth")
    return {"z", "t"};
  return window.name == "height" ? std::pair{"p", "r"} : std::pair{"q", "s"};
}

/// The axes of a window's position and of its tap, in an image of that
/// `stride`. Adds the padding to `view`.
static std::pair<Axis, Axis> slide(View &view, const Window &window,
                                   const Size &stride) {
  auto [positionName, tapName] = axisNames(window);
  Axis position{positionName, window.output(), stride * window.stride};
  Axis tap{tapName, window.taps, stride * window.dilation};
  view.offset += stride * -window.padBefore;
  if (window.padBefore > 0 || window.padAfter > 0) {
    unsigned guard = view.addGuard(-window.padBefore, window.input);
    position.setWeight(guard, window.stride);
    tap.setWeight(guard, window.dilation);
  }
  return {position, tap};
}

/// Adds the bias, if there is one, and rounds once.
static Value contractWithBias(OpBuilder &builder, TunableOp op,
                              SmallVector<Viewed, 0> inputs, const View &result,
                              Value bias, const Size &batchStep) {
  if (bias) {
    Storage storage = storageOf(bias);
    View view{.offset = storage.offset};
    view.dims[Batch] = {
        {"g", result.extent(Batch), storage.strides[0] * batchStep}};
    view.dims[Cols] = {{"k", result.extent(Cols), storage.strides[0]}};
    inputs.push_back({storage.base, view});
  }
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  return buildContraction(
      builder, op, inputs, {type, sizesOf(op->getResult(0)), result},
      [&](OpBuilder &inner, Location loc, ValueRange elements) {
        Value sum = elements[0];
        if (bias)
          sum = arith::AddFOp::create(
              inner, loc, sum,
              convertFloat(inner, loc, elements[1], sum.getType()));
        return convertFloat(inner, loc, sum, type.getElementType());
      });
}

/// The logical axes of the reduction, outermost first. Channels go last if that
/// is where the input has them; otherwise the filter's memory decides.
static SmallVector<unsigned> reductionOrder(const Storage &input,
                                            const Storage &filter) {
  auto order =
      llvm::to_vector(llvm::seq<unsigned>(kSpatial, input.sizes.size()));
  order.push_back(kChannel);
  if (input.strides[kChannel] != 1 || filter.sizes[kChannel] == 1)
    llvm::stable_sort(order, [&](unsigned a, unsigned b) {
      return filter.strides[a].constant() > filter.strides[b].constant();
    });
  return order;
}

static Value form(OpBuilder &builder, ConvOp conv) {
  Storage x = logicalStorage(conv.getInput(), conv.getInputOrder());
  Storage w = logicalStorage(conv.getFilter(), conv.getFilterOrder());
  Storage y = logicalStorage(conv.getResult(), conv.getResultOrder());
  int64_t groups = conv.getGroupCount();
  Size inputs = w.sizes[kChannel], outputs = w.sizes[kBatch].floorDiv(groups);

  View a{.offset = x.offset}, b{.offset = w.offset}, c;
  a.dims[Batch] = {{"g", groups, x.strides[kChannel] * inputs}};
  b.dims[Batch] = {{"g", groups, w.strides[kBatch] * outputs}};
  c.dims[Batch] = {{"g", groups, y.strides[kChannel] * outputs}};
  a.dims[Rows] = {{"n", x.sizes[kBatch], x.strides[kBatch]}};
  c.dims[Rows] = {{"n", x.sizes[kBatch], y.strides[kBatch]}};
  b.dims[Rows] = {{"k", outputs, w.strides[kBatch]}};
  c.dims[Cols] = {{"k", outputs, y.strides[kChannel]}};

  SmallVector<Axis, 5> reduction(x.sizes.size());
  reduction[kChannel] = {"c", inputs, x.strides[kChannel]};
  for (auto [index, window] : llvm::enumerate(conv.getWindows())) {
    unsigned axis = kSpatial + index;
    auto [position, tap] = slide(a, window, x.strides[axis]);
    a.dims[Rows].push_back(position);
    c.dims[Rows].push_back({position.name, position.extent, y.strides[axis]});
    reduction[axis] = tap;
  }
  for (unsigned axis : reductionOrder(x, w)) {
    a.dims[Cols].push_back(reduction[axis]);
    b.dims[Cols].push_back(
        {reduction[axis].name, reduction[axis].extent, w.strides[axis]});
  }
  return contractWithBias(builder, conv, {{x.base, a}, {w.base, b}}, c,
                          conv.getBias(), outputs);
}

static Value form(OpBuilder &builder, MatmulOp matmul) {
  SmallVector<Size> sizes = matmul.inferSizes();
  size_t rank = sizes.size();
  auto viewOf = [&](Value tensor, std::pair<unsigned, unsigned> axes,
                    const char *rows, const char *cols) {
    Storage storage = storageOf(tensor);
    View view{.offset = storage.offset};
    size_t missing = rank - storage.sizes.size();
    for (size_t axis : llvm::seq(rank - 2)) {
      bool broadcast = axis < missing || storage.sizes[axis - missing] == 1;
      view.dims[Batch].push_back(
          {"b" + std::to_string(axis), sizes[axis],
           broadcast ? 0 : storage.strides[axis - missing]});
    }
    view.dims[Rows] = {
        {rows, storage.sizes[axes.first], storage.strides[axes.first]}};
    view.dims[Cols] = {
        {cols, storage.sizes[axes.second], storage.strides[axes.second]}};
    return Viewed{storage.base, view};
  };
  Viewed a = viewOf(matmul.getA(), matmul.getAAxes(), "m", "k");
  Viewed b = viewOf(matmul.getB(), matmul.getBAxes(), "n", "k");
  View c = viewOf(matmul, {rank - 2, rank - 1}, "m", "n").view;
  c.dims[Rows].back().extent = a.view.extent(Rows);

  // Batches that share one `b` are only more rows, and rows fill tiles better.
  if (rank > 2 && llvm::all_of(b.view.dims[Batch], [](const Axis &axis) {
        return axis.stride == 0;
      })) {
    for (View *view : {&a.view, &c})
      view->dims[Rows].insert(view->dims[Rows].begin(),
                              view->dims[Batch].begin(),
                              view->dims[Batch].end());
    for (View *view : {&a.view, &b.view, &c})
      view->dims[Batch].clear();
  }
  return contractWithBias(builder, matmul, {a, b}, c, matmul.getBias(), 0);
}

static Value form(OpBuilder &builder, Im2winOp op) {
  Storage x = logicalStorage(op.getInput(), op.getInputOrder());
  Storage win = logicalStorage(op.getResult(), op.getResultOrder());
  bool channelsFirst = !op.getColumn() && op.getResultOrder().isChannelsFirst();
  SmallVector<Window> windows = op.getWindows();
  // Along the last axis, every padded position is kept.
  windows.back().taps = windows.back().stride = 1;

  View from{.offset = x.offset}, to;
  auto add = [&](Dim dim, const Axis &axis, const Size &stride) {
    from.dims[dim].push_back(axis);
    to.dims[dim].push_back({axis.name, axis.extent, stride});
  };
  Axis channel{"c", x.sizes[kChannel], x.strides[kChannel]};
  add(Rows, {"n", x.sizes[kBatch], x.strides[kBatch]}, win.strides[kBatch]);
  if (channelsFirst)
    add(Rows, channel, win.strides[kChannel]);

  SmallVector<Axis, 2> taps;
  SmallVector<Size> tapCounts;
  for (auto [index, window] : llvm::enumerate(ArrayRef(windows).drop_back())) {
    auto [position, tap] = slide(from, window, x.strides[kSpatial + index]);
    add(Rows, position, win.strides[kSpatial + index]);
    taps.push_back(tap);
    tapCounts.push_back(tap.extent);
  }
  Size step = win.strides.back();
  add(channelsFirst ? Cols : Rows,
      slide(from, windows.back(), x.strides.back()).first,
      op.getColumn() ? step : step * product(tapCounts));
  for (auto [tap, inner] : llvm::zip_equal(taps, denseStrides(tapCounts)))
    add(Cols, tap, step * inner);
  if (!channelsFirst)
    add(Cols, channel, win.strides[kChannel]);
  // The source's columns end before the padding, which therefore reads as zero.
  if (op.getColumn())
    to.dims[Cols] = {{"c", win.sizes[kChannel], win.strides[kChannel]}};

  bool packs = llvm::all_of(
      op.getWindows(), [](const Window &window) { return window.taps == 1; });
  return buildMove(builder, op.getLoc(), packs ? "pack" : "im2win",
                   {x.base, from}, {op.getType(), sizesOf(op), to});
}

static Value form(OpBuilder &builder, AttentionOp op) {
  return formAttention(builder, op);
}

/// Each axis of a strided result must step over all those of smaller stride.
static LogicalResult requireNoOverlap(func::FuncOp function) {
  for (auto [index, result] :
       llvm::enumerate(function.front().getTerminator()->getOperands())) {
    if (!function.getResultAttr(index, kStridesAttr))
      continue;
    Storage storage = storageOf(result);
    auto axes = llvm::to_vector(llvm::seq(storage.sizes.size()));
    llvm::stable_sort(axes, [&](size_t a, size_t b) {
      return storage.strides[a].constant() < storage.strides[b].constant();
    });
    Size span = 1;
    for (size_t axis : axes) {
      int64_t stride = *storage.strides[axis].constant();
      if (storage.sizes[axis] == 1)
        continue;
      if (span.constant() > stride)
        return errorAt(
            function,
            "result {0} overlaps itself: axis {1} has stride {2}, but the "
            "axes within it span {3} elements",
            index, axis, stride, span);
      if (failed(require(
              function, {span,
                         {-INT64_MAX, stride},
                         llvm::formatv("the span within axis {0} of result {1}",
                                       axis, index)})))
        return failure();
      span += (storage.sizes[axis] - 1) * stride;
    }
  }
  return success();
}

LogicalResult convopt::formContractions(func::FuncOp function) {
  if (failed(bindSizes(function)))
    return failure();
  insertCopies(function);
  if (failed(requireNoOverlap(function)))
    return failure();
  for (Operation &op : llvm::make_early_inc_range(function.front())) {
    OpBuilder builder(&op);
    llvm::TypeSwitch<Operation *>(&op)
        .Case<AttentionOp, ConvOp, MatmulOp, Im2winOp>([&](auto named) {
          named.replaceAllUsesWith(form(builder, named));
          named.erase();
        });
  }
  // The view ops are folded in, and so dead.
  return bindSizes(function);
}

namespace {
struct FormContractions
    : convopt::impl::FormContractionsPassBase<FormContractions> {
  void runOnOperation() override {
    for (func::FuncOp function : hostFunctionsOf(getOperation()))
      if (failed(formContractions(function)))
        return signalPassFailure();
  }
};
} // namespace
