// The ops that slide a window: convopt.conv and convopt.im2win.

#include "Verification.h"

using namespace convopt;

constexpr unsigned kBatch = AxisOrder::kBatch, kChannel = AxisOrder::kChannel,
                   kSpatial = AxisOrder::kSpatial;
/// The most that a stride, a dilation or a pad may be.
constexpr int64_t kMaxStep = 1 << 20;

static unsigned rankOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType()).getRank();
}

static AxisOrder orderOf(std::optional<StringRef> layout, StringRef leading,
                         Value tensor) {
  return layout ? *AxisOrder::parse(*layout, leading, rankOf(tensor))
                : AxisOrder::channelsFirst(rankOf(tensor));
}

static SmallVector<int64_t> listOr(ArrayAttr list, unsigned count,
                                   int64_t byDefault) {
  if (!list)
    return SmallVector<int64_t>(count, byDefault);
  return llvm::map_to_vector(list.getAsRange<IntegerAttr>(),
                             [](IntegerAttr value) { return value.getInt(); });
}

/// `image` is in logical order.
template <typename Op>
static SmallVector<Window> windowsOf(Op op, ArrayRef<Size> image,
                                     ArrayRef<int64_t> kernel) {
  static constexpr StringRef kNames[] = {"depth", "height", "width"};
  unsigned count = kernel.size();
  auto strides = listOr(op.getStridesAttr(), count, 1);
  auto dilations = listOr(op.getDilationsAttr(), count, 1);
  auto pads = listOr(op.getPadsAttr(), 2 * count, 0);
  SmallVector<Window> windows;
  for (auto [i, name] : llvm::enumerate(ArrayRef(kNames).take_back(count)))
    windows.push_back({name, image[kSpatial + i], kernel[i], strides[i],
                       dilations[i], pads[i], pads[count + i]});
  return windows;
}

static void constrainWindows(ArrayRef<Window> windows,
                             Constraints &constraints) {
  for (const Window &window : windows) {
    constraints.bounds.push_back(
        {window.input, {1, kMaxExtent}, "the input " + window.name.str()});
    constraints.bounds.push_back({window.padded(),
                                  {window.span(), INT32_MAX},
                                  "the padded input " + window.name.str()});
  }
}

//===----------------------------------------------------------------------===//
// Checks on windows
//===----------------------------------------------------------------------===//

static LogicalResult verifyList(Operation *op, StringRef name, ArrayAttr list,
                                unsigned count, Interval range) {
  if (list && list.size() != count)
    return errorAt(op, "{0} has {1} entries, but this input needs {2}", name,
                   list.size(), count);
  for (int64_t value : listOr(list, 0, 0))
    if (!Interval{value, value}.within(range))
      return errorAt(op, "{0} holds {1}, but each must be from {2} to {3}",
                     name, value, range.min, range.max);
  return success();
}

static LogicalResult verifyImageLayout(Operation *op, StringRef name,
                                       std::optional<StringRef> layout,
                                       unsigned rank) {
  std::string first = AxisOrder::channelsFirst(rank).str(),
              last = AxisOrder::channelsLast(rank).str();
  if (layout && layout != first && layout != last)
    return errorAt(op,
                   "{0} \"{1}\" does not suit a tensor of rank {2}; use "
                   "\"{3}\" or \"{4}\"",
                   name, *layout, rank, first, last);
  return success();
}

static LogicalResult verifyAnyOrder(Operation *op, StringRef name,
                                    std::optional<StringRef> layout,
                                    StringRef leading, unsigned rank) {
  if (layout && !AxisOrder::parse(*layout, leading, rank))
    return errorAt(op, "{0} \"{1}\" must be an order of the letters \"{2}\"",
                   name, *layout, AxisOrder::channelsFirst(rank).str(leading));
  return success();
}

template <typename Op>
static LogicalResult verifyWindowAttributes(Op op) {
  unsigned rank = rankOf(op.getInput());
  if (rank < 3 || rank > 5)
    return errorAt(
        op,
        "the input has rank {0}, but needs a batch, channels and one to "
        "three spatial axes",
        rank);
  unsigned count = rank - kSpatial;
  return failure(failed(verifyLimitsAndNames(op)) ||
                 failed(verifyImageLayout(op, "result_layout",
                                          op.getResultLayout(), rank)) ||
                 failed(verifyList(op, "strides", op.getStridesAttr(), count,
                                   {1, kMaxStep})) ||
                 failed(verifyList(op, "dilations", op.getDilationsAttr(),
                                   count, {1, kMaxStep})) ||
                 failed(verifyList(op, "pads", op.getPadsAttr(), 2 * count,
                                   {-kMaxStep, kMaxStep})));
}

static LogicalResult verifyWindows(Operation *op, ArrayRef<Window> windows) {
  for (const Window &window : windows) {
    if (window.input == 0)
      return errorAt(op, "the input {0} is 0, but must be at least 1",
                     window.name);
    std::optional<int64_t> padded = window.padded().constant();
    if (padded && window.span() > *padded)
      return errorAt(
          op,
          "{0}kernel {1} {2} exceeds the padded input {1} {3}; add padding or "
          "shrink the kernel",
          window.dilation > 1 ? "dilated " : "", window.name, window.span(),
          *padded);
  }
  return success();
}

//===----------------------------------------------------------------------===//
// ConvOp
//===----------------------------------------------------------------------===//

AxisOrder ConvOp::getInputOrder() {
  return orderOf(getLayout(), "nc", getInput());
}
AxisOrder ConvOp::getFilterOrder() {
  return orderOf(getFilterLayout(), "oi", getFilter());
}
AxisOrder ConvOp::getResultOrder() {
  return orderOf(getResultLayout() ? getResultLayout() : getLayout(), "nc",
                 getInput());
}

static SmallVector<Size> filterSizes(ConvOp conv) {
  return conv.getFilterOrder().toLogical(declaredSizes(conv.getFilter()));
}

static SmallVector<Window> windowsOver(ConvOp conv, ArrayRef<Size> input) {
  SmallVector<int64_t> kernel;
  SmallVector<Size> filter = filterSizes(conv);
  for (const Size &taps : llvm::drop_begin(filter, kSpatial))
    kernel.push_back(*taps.constant());
  return windowsOf(conv, conv.getInputOrder().toLogical(input), kernel);
}

static SmallVector<Size> resultSizes(ConvOp conv, ArrayRef<Size> input) {
  SmallVector<Size> result = {input.front(), filterSizes(conv)[kBatch]};
  for (const Window &window : windowsOver(conv, input))
    result.push_back(window.output());
  return conv.getResultOrder().fromLogical(result);
}

SmallVector<Window> ConvOp::getWindows() {
  return windowsOver(*this, sizesOf(getInput()));
}
SmallVector<Size> ConvOp::inferSizes() {
  return resultSizes(*this, sizesOf(getInput()));
}
void ConvOp::constrainSizes(Constraints &constraints) {
  constrainWindows(getWindows(), constraints);
}

void ConvOp::normalize() {
  Builder builder(getContext());
  unsigned count = rankOf(getInput()) - kSpatial;
  setResultLayout(getResultOrder().str());
  setLayout(getInputOrder().str());
  setFilterLayout(getFilterOrder().str("oi"));
  setStridesAttr(builder.getI64ArrayAttr(listOr(getStridesAttr(), count, 1)));
  setDilationsAttr(
      builder.getI64ArrayAttr(listOr(getDilationsAttr(), count, 1)));
  setPadsAttr(builder.getI64ArrayAttr(listOr(getPadsAttr(), 2 * count, 0)));
  setGroups(getGroupCount());
  setPrecision(getPrecision().value_or("f32"));
}

static LogicalResult verifyChannels(ConvOp conv) {
  SmallVector<Size> filter = filterSizes(conv);
  Size channels =
      conv.getInputOrder().toLogical(declaredSizes(conv.getInput()))[kChannel];
  if (failed(verifyStatic(conv, channels, "the input's channel count")))
    return failure();
  for (const Size &extent : filter)
    if (failed(verifyStatic(conv, extent, "an extent of the filter")))
      return failure();
  int64_t groups = conv.getGroupCount();
  if (groups < 1 || !filter[kBatch].isMultipleOf(groups))
    return errorAt(
        conv,
        "groups = {0} must be positive and divide the {1} output channels",
        groups, filter[kBatch]);
  if (filter[kChannel] * groups != channels)
    return errorAt(
        conv,
        "the input has {0} channels, but the filter takes {1}{2}; check "
        "layout \"{3}\" and filter_layout \"{4}\"",
        channels, filter[kChannel],
        groups > 1 ? " for each of " + std::to_string(groups) + " groups" : "",
        conv.getInputOrder().str(), conv.getFilterOrder().str("oi"));
  return verifyBias(conv, conv.getBias(), filter[kBatch]);
}

LogicalResult ConvOp::verify() {
  unsigned rank = rankOf(getInput());
  if (failed(verifyWindowAttributes(*this)) ||
      failed(verifyFloats(*this, {getInput(), getFilter()},
                          {getBias(), getResult()})) ||
      failed(verifyPrecision(*this, getPrecision())))
    return failure();
  if (rankOf(getFilter()) != rank)
    return errorAt(*this, "the filter has rank {0}, but the input has rank {1}",
                   rankOf(getFilter()), rank);
  SmallVector<Size> input = declaredSizes(getInput());
  return failure(
      failed(verifyImageLayout(*this, "layout", getLayout(), rank)) ||
      failed(verifyAnyOrder(*this, "filter_layout", getFilterLayout(), "oi",
                            rank)) ||
      failed(verifyChannels(*this)) ||
      failed(verifyWindows(*this, windowsOver(*this, input))) ||
      failed(verifyResult(*this, resultSizes(*this, input))));
}

//===----------------------------------------------------------------------===//
// Im2winOp
//===----------------------------------------------------------------------===//

AxisOrder Im2winOp::getInputOrder() {
  return orderOf(getLayout(), "nc", getInput());
}

AxisOrder Im2winOp::getResultOrder() {
  if (getResultLayout())
    return orderOf(getResultLayout(), "nc", getInput());
  return getColumn() ? AxisOrder::channelsLast(rankOf(getInput()))
                     : getInputOrder();
}

static SmallVector<Window> windowsOver(Im2winOp op, ArrayRef<Size> input) {
  return windowsOf(op, op.getInputOrder().toLogical(input),
                   listOr(op.getKernel(), 0, 0));
}

/// The rows of the input that make one column.
static Size columnTaps(ArrayRef<Window> windows) {
  Size taps = 1;
  for (const Window &window : windows.drop_back())
    taps *= window.taps;
  return taps;
}

static SmallVector<Size> resultSizes(Im2winOp op, ArrayRef<Size> input) {
  SmallVector<Window> windows = windowsOver(op, input);
  SmallVector<Size> result = op.getInputOrder().toLogical(input);
  for (auto [index, window] : llvm::enumerate(windows))
    result[kSpatial + index] = window.output();
  result.back() = windows.back().padded();
  if (op.getColumn())
    result[kChannel] = *op.getColumn();
  else
    result.back() *= columnTaps(windows);
  return op.getResultOrder().fromLogical(result);
}

SmallVector<Window> Im2winOp::getWindows() {
  return windowsOver(*this, sizesOf(getInput()));
}
SmallVector<Size> Im2winOp::inferSizes() {
  return resultSizes(*this, sizesOf(getInput()));
}
void Im2winOp::constrainSizes(Constraints &constraints) {
  constrainWindows(getWindows(), constraints);
}

LogicalResult Im2winOp::verify() {
  unsigned rank = rankOf(getInput());
  if (failed(verifyWindowAttributes(*this)) ||
      failed(verifyFloats(*this, getInput(), getResult())) ||
      failed(verifyAnyOrder(*this, "layout", getLayout(), "nc", rank)) ||
      failed(verifyList(*this, "kernel", getKernel(), rank - kSpatial,
                        {1, kMaxExtent})))
    return failure();
  AxisOrder order = getResultOrder();
  if (!order.isChannelsLast() && (getColumn() || !order.isChannelsFirst()))
    return errorAt(
        *this,
        "the result cannot have layout \"{0}\"; give result_layout = \"{1}\"",
        order.str(), AxisOrder::channelsLast(rank).str());

  SmallVector<Size> input = declaredSizes(getInput());
  SmallVector<Window> windows = windowsOver(*this, input);
  Size channels = getInputOrder().toLogical(input)[kChannel];
  if (failed(verifyStatic(*this, channels, "the input's channel count")) ||
      failed(verifyWindows(*this, windows)))
    return failure();
  int64_t values = *(channels * columnTaps(windows)).constant();
  if (getColumn() && int64_t(*getColumn()) < values)
    return errorAt(*this, "column = {0} cannot hold a column's {1} values",
                   int64_t(*getColumn()), values);
  return verifyResult(*this, resultSizes(*this, input));
}
