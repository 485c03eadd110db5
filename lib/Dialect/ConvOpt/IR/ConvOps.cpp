// Convolution and its two gradients. Each relates two images and a filter.

#include "WindowOps.h"

using namespace convopt;

using SizesOf = function_ref<SmallVector<Size>(Value)>;

//===----------------------------------------------------------------------===//
// What the three share
//===----------------------------------------------------------------------===//

template <typename Op>
constexpr bool kIsTransposed = std::is_same_v<Op, ConvTransposeOp>;
template <typename Op>
constexpr const char *kFilterLetters = kIsTransposed<Op> ? "io" : "oi";

template <typename Op>
static Value filterOf(Op op) {
  if constexpr (std::is_same_v<Op, ConvFilterGradOp>)
    return op.getResult();
  else
    return op.getFilter();
}

template <typename Op>
static SmallVector<Size> filterSizes(Op op) {
  return op.getFilterOrder().toLogical(declaredSizes(filterOf(op)));
}

template <typename Op>
static SmallVector<Window> windowsOver(Op op, SizesOf sizes) {
  SmallVector<int64_t> kernel;
  SmallVector<Size> filter = filterSizes(op);
  for (const Size &taps : llvm::drop_begin(filter, kSpatial))
    kernel.push_back(*taps.constant());
  return windowsOf(op, op.getInputOrder().toLogical(sizes(op.getInput())),
                   kernel);
}

template <typename Op>
static Size outputChannels(Op op) {
  return kIsTransposed<Op> ? filterSizes(op)[kChannel] * op.getGroupCount()
                           : filterSizes(op)[kBatch];
}

/// Of the image that is not the input.
template <typename Op>
static SmallVector<Size> outputSizes(Op op, SizesOf sizes) {
  SmallVector<Size> result = {sizes(op.getInput()).front(), outputChannels(op)};
  for (const Window &window : windowsOver(op, sizes))
    result.push_back(kIsTransposed<Op> ? window.spread() : window.output());
  return op.getResultOrder().fromLogical(result);
}

template <typename Op>
static void spellOutDefaults(Op op) {
  Builder builder(op);
  unsigned count = rankOf(op.getInput()) - kSpatial;
  op.setResultLayout(op.getResultOrder().str());
  op.setLayout(op.getInputOrder().str());
  op.setFilterLayout(op.getFilterOrder().str(kFilterLetters<Op>));
  op.setStridesAttr(
      builder.getI64ArrayAttr(listOr(op.getStridesAttr(), count, 1)));
  op.setDilationsAttr(
      builder.getI64ArrayAttr(listOr(op.getDilationsAttr(), count, 1)));
  op.setPadsAttr(
      builder.getI64ArrayAttr(listOr(op.getPadsAttr(), 2 * count, 0)));
  op.setGroups(op.getGroupCount());
  op.setPrecision(op.getPrecision().value_or("f32"));
}

template <typename Op>
static LogicalResult verifyChannels(Op op) {
  SmallVector<Size> filter = filterSizes(op);
  Size channels =
      op.getInputOrder().toLogical(declaredSizes(op.getInput()))[kChannel];
  if (failed(verifyStatic(op, channels, "the input's channel count")))
    return failure();
  for (const Size &extent : filter)
    if (failed(verifyStatic(op, extent, "an extent of the filter")))
      return failure();
  int64_t groups = op.getGroupCount();
  if (groups < 1 || !filter[kBatch].isMultipleOf(groups))
    return errorAt(
        op, "groups = {0} must be positive and divide the {1} {2} channels",
        groups, filter[kBatch], kIsTransposed<Op> ? "input" : "output");
  Size taken = filter[kIsTransposed<Op> ? kBatch : kChannel];
  int64_t times = kIsTransposed<Op> ? 1 : groups;
  if (taken * times != channels)
    return errorAt(
        op,
        "the input has {0} channels, but the filter takes {1}{2}; check layout "
        "\"{3}\" and filter_layout \"{4}\"",
        channels, taken,
        times > 1 ? " for each of " + std::to_string(groups) + " groups" : "",
        op.getInputOrder().str(), op.getFilterOrder().str(kFilterLetters<Op>));
  return success();
}

template <typename Op>
static LogicalResult verifyConvLike(Op op, Value bias) {
  unsigned rank = rankOf(op.getInput());
  if (failed(verifyWindowAttributes(op)) ||
      failed(verifyFloats(op, op->getOperands().take_front(2),
                          {bias, op.getResult()})) ||
      failed(verifyPrecision(op, op.getPrecision())))
    return failure();
  for (auto [tensor, name] :
       {std::pair<Value, StringRef>{op->getOperand(1), "second operand"},
        {op.getResult(), "result"}})
    if (rankOf(tensor) != rank)
      return errorAt(op, "the {0} has rank {1}, but the input has rank {2}",
                     tensor == filterOf(op) ? "filter" : name, rankOf(tensor),
                     rank);
  return failure(
      failed(verifyImageLayout(op, "layout", op.getLayout(), rank)) ||
      failed(verifyAnyOrder(op, "filter_layout", op.getFilterLayout(),
                            kFilterLetters<Op>, rank)) ||
      failed(verifyChannels(op)) ||
      failed(verifyBias(op, bias, outputChannels(op))));
}

#define DEFINE_CONV_LIKE(Op)                                                   \
  AxisOrder Op::getInputOrder() {                                              \
    return readOrder(getLayout(), "nc", getInput());                           \
  }                                                                            \
  AxisOrder Op::getFilterOrder() {                                             \
    return readOrder(getFilterLayout(), kFilterLetters<Op>, getInput());       \
  }                                                                            \
  AxisOrder Op::getResultOrder() {                                             \
    return readOrder(getResultLayout() ? getResultLayout() : getLayout(),      \
                     "nc", getInput());                                        \
  }                                                                            \
  SmallVector<Window> Op::getWindows() { return windowsOver(*this, sizesOf); } \
  void Op::normalize() { spellOutDefaults(*this); }
DEFINE_CONV_LIKE(ConvOp)
DEFINE_CONV_LIKE(ConvTransposeOp)
DEFINE_CONV_LIKE(ConvFilterGradOp)

//===----------------------------------------------------------------------===//
// ConvOp
//===----------------------------------------------------------------------===//

SmallVector<Size> ConvOp::inferSizes() { return outputSizes(*this, sizesOf); }

void ConvOp::constrainSizes(Constraints &constraints) {
  constrainWindows(getWindows(), constraints);
}

LogicalResult ConvOp::verify() {
  return failure(
      failed(verifyConvLike(*this, getBias())) ||
      failed(verifyWindows(*this, windowsOver(*this, declaredSizes))) ||
      failed(verifyResult(*this, outputSizes(*this, declaredSizes))));
}

//===----------------------------------------------------------------------===//
// ConvTransposeOp
//===----------------------------------------------------------------------===//

/// With the output padding that the result's type has.
static SmallVector<Size> paddedSizes(ConvTransposeOp op, SizesOf sizes) {
  AxisOrder order = op.getResultOrder();
  SmallVector<Size> result = order.toLogical(outputSizes(op, sizes)),
                    declared = order.toLogical(declaredSizes(op));
  for (size_t axis : llvm::seq<size_t>(kSpatial, result.size()))
    if (declared[axis].constant())
      result[axis] = declared[axis];
  return order.fromLogical(result);
}

static std::vector<Constraints::Bound> boundsOf(ConvTransposeOp op,
                                                SizesOf sizes) {
  SmallVector<Size> result =
      op.getResultOrder().toLogical(paddedSizes(op, sizes));
  std::vector<Constraints::Bound> bounds;
  for (auto [index, window] : llvm::enumerate(windowsOver(op, sizes))) {
    std::string name = window.name.str();
    const Size &extent = result[kSpatial + index];
    bounds.push_back({window.input, {1, kMaxExtent}, "the input " + name});
    bounds.push_back({extent, {1, kMaxExtent}, "the result's " + name});
    bounds.push_back(
        {extent + window.span() + std::abs(window.padBefore) + window.stride,
         {0, INT32_MAX},
         "the padded result " + name});
    bounds.push_back({extent - window.spread(),
                      {0, std::max(window.stride, window.dilation) - 1},
                      "the output padding in the result's " + name});
  }
  return bounds;
}

SmallVector<Size> ConvTransposeOp::inferSizes() {
  return paddedSizes(*this, sizesOf);
}

void ConvTransposeOp::constrainSizes(Constraints &constraints) {
  llvm::append_range(constraints.bounds, boundsOf(*this, sizesOf));
}

LogicalResult ConvTransposeOp::verify() {
  if (failed(verifyConvLike(*this, getBias())))
    return failure();
  for (const auto &[value, range, noun] : boundsOf(*this, declaredSizes))
    if (std::optional<int64_t> known = value.constant();
        known && !Interval{*known, *known}.within(range))
      return errorAt(*this,
                     "{0} is {1}, but must be from {2} to {3}; with no output "
                     "padding the result is {4}",
                     noun, *known, range.min, range.max,
                     shapeText(outputSizes(*this, declaredSizes)));
  return verifyResult(*this, paddedSizes(*this, declaredSizes));
}

//===----------------------------------------------------------------------===//
// ConvFilterGradOp
//===----------------------------------------------------------------------===//

SmallVector<Size> ConvFilterGradOp::inferSizes() {
  return declaredSizes(getResult());
}

void ConvFilterGradOp::constrainSizes(Constraints &constraints) {
  constrainWindows(getWindows(), constraints);
  for (auto [given, expected] :
       llvm::zip_equal(sizesOf(getGradient()), outputSizes(*this, sizesOf)))
    constraints.ties.push_back({given, expected, "an extent of the gradient",
                                "that of the convolution's result"});
}

LogicalResult ConvFilterGradOp::verify() {
  if (failed(verifyConvLike(*this, /*bias=*/{})) ||
      failed(verifyWindows(*this, windowsOver(*this, declaredSizes))))
    return failure();
  SmallVector<Size> given = declaredSizes(getGradient()),
                    expected = outputSizes(*this, declaredSizes);
  if (!llvm::equal(given, expected, std::not_fn(conflict)))
    return errorAt(
        *this,
        "the gradient has shape {0}, but the convolution's result has {1}",
        shapeText(given), shapeText(expected));
  return success();
}
