#include "WindowOps.h"

using namespace convopt;

AxisOrder Im2winOp::getInputOrder() {
  return readOrder(getLayout(), "nc", getInput());
}

AxisOrder Im2winOp::getResultOrder() {
  if (getResultLayout())
    return readOrder(getResultLayout(), "nc", getInput());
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
