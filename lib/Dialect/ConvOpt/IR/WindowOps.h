// What the ops that slide a window share.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_IR_WINDOWOPS_H
#define CONVOPT_LIB_DIALECT_CONVOPT_IR_WINDOWOPS_H

#include "Verification.h"

namespace convopt {

using enum AxisOrder::Axis;
/// The most that a stride, a dilation or a pad may be.
constexpr int64_t kMaxStep = 1 << 20;

inline unsigned rankOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType()).getRank();
}

inline AxisOrder readOrder(std::optional<StringRef> layout, StringRef leading,
                           Value tensor) {
  return layout ? *AxisOrder::parse(*layout, leading, rankOf(tensor))
                : AxisOrder::channelsFirst(rankOf(tensor));
}

inline SmallVector<int64_t> listOr(ArrayAttr list, unsigned count,
                                   int64_t byDefault) {
  if (!list)
    return SmallVector<int64_t>(count, byDefault);
  return llvm::map_to_vector(list.getAsRange<IntegerAttr>(),
                             [](IntegerAttr value) { return value.getInt(); });
}

/// `image` is in logical order.
template <typename Op>
SmallVector<Window> windowsOf(Op op, ArrayRef<Size> image,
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

inline void constrainWindows(ArrayRef<Window> windows,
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

inline LogicalResult verifyList(Operation *op, StringRef name, ArrayAttr list,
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

inline LogicalResult verifyImageLayout(Operation *op, StringRef name,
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

inline LogicalResult verifyAnyOrder(Operation *op, StringRef name,
                                    std::optional<StringRef> layout,
                                    StringRef leading, unsigned rank) {
  if (layout && !AxisOrder::parse(*layout, leading, rank))
    return errorAt(op, "{0} \"{1}\" must be an order of the letters \"{2}\"",
                   name, *layout, AxisOrder::channelsFirst(rank).str(leading));
  return success();
}

template <typename Op>
LogicalResult verifyWindowAttributes(Op op) {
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

inline LogicalResult verifyWindows(Operation *op, ArrayRef<Window> windows) {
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

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_IR_WINDOWOPS_H
