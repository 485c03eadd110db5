// The geometry of a sliding window, apart from the op that slides it.

#ifndef CONVOPT_DIALECT_CONVOPT_WINDOW_H
#define CONVOPT_DIALECT_CONVOPT_WINDOW_H

#include "convopt/Algebra/Size.h"

#include <array>
#include <numeric>

namespace convopt {

/// Where the axes of an image or a filter lie in its tensor.
///
/// The logical order is batch, channel, then the spatial axes, as in "nchw". A
/// filter is an image whose batch is its output channels.
class AxisOrder {
public:
  enum Axis : uint8_t { kBatch, kChannel, kSpatial };

  /// Reads any order of `leading`, which is "nc", "oi" or "io", and the spatial
  /// letters of a tensor of `rank`.
  static std::optional<AxisOrder> parse(StringRef layout, StringRef leading,
                                        unsigned rank);
  static AxisOrder channelsFirst(unsigned rank);
  static AxisOrder channelsLast(unsigned rank);

  std::string str(StringRef leading = "nc") const;
  bool isChannelsFirst() const {
    return *this == channelsFirst(positions.size());
  }
  bool isChannelsLast() const {
    return *this == channelsLast(positions.size());
  }

  unsigned positionOf(unsigned logical) const { return positions[logical]; }

  /// Reorders a value for each axis from the tensor's order, and back.
  SmallVector<Size> toLogical(ArrayRef<Size> values) const;
  SmallVector<Size> fromLogical(ArrayRef<Size> values) const;

  bool operator==(const AxisOrder &) const = default;

private:
  /// Of each logical axis.
  SmallVector<unsigned, 5> positions;
};

/// A window along one spatial axis.
struct Window {
  StringRef name; ///< "depth", "height" or "width".
  Size input;
  int64_t taps, stride, dilation, padBefore, padAfter;
  /// If given, how many there are. `padAfter` then only says whether the last
  /// reaches past the input.
  std::optional<Size> positions;

  Size padded() const { return input + padBefore + padAfter; }
  int64_t span() const { return (taps - 1) * dilation + 1; }
  Size output() const {
    return positions.value_or((padded() - span()).floorDiv(stride) + 1);
  }
  /// Padded further, so that a last window fits if it starts before the input
  /// ends. That is a pool's `ceil_mode`.
  Window ceiled() const {
    Window longer = *this;
    longer.padAfter = std::min(padAfter + stride, span()) - 1;
    return longer;
  }
  Size ceilOutput() const { return ceiled().output(); }
  /// The phases that have taps, if a transposed convolution has enough.
  int64_t period() const { return stride / std::gcd(stride, dilation); }
  /// The extent of a transposed convolution's result, with no output padding.
  Size spread() const {
    return (input - 1) * stride + span() - padBefore - padAfter;
  }
};

/// Along one axis, `count` successive phases of a transposed convolution.
///
/// With stride u, dilation d and their common divisor g, the `period` is u/g.
/// Phase f gives the outputs u a + d f - pad. It meets the filter's taps
/// f + period j, for whichever j those exist, and with them the inputs
/// a - j d/g. Over a, that is a plain convolution of stride 1 and dilation d/g,
/// with the taps in reverse. One window holds the j of all these phases, so a
/// phase may use only a part of it. Here are three taps at stride 2:
///
///   the window's tap       0    1
///   j                      0   -1
///   phase 1 meets tap      1
///   phase 2 meets taps     2    0
struct Phases {
  /// Reads what `numbers` gives: four numbers for each axis.
  static SmallVector<Phases, 3> of(ArrayRef<int64_t> numbers) {
    SmallVector<Phases, 3> axes;
    for (; numbers.size() >= 4; numbers = numbers.drop_front(4))
      axes.push_back({numbers[0], numbers[1], numbers[2], numbers[3]});
    return axes;
  }
  std::array<int64_t, 4> numbers() const {
    return {taps, period, first, count};
  }

  /// The j of the window's first tap, and of its last.
  int64_t greatestShift() const {
    return llvm::divideFloorSigned(taps - 1 - first, period);
  }
  int64_t leastShift() const { return -((first + count - 1) / period); }
  int64_t windowTaps() const { return greatestShift() - leastShift() + 1; }

  /// The filter's taps. The first phase is less than the period.
  int64_t taps, period, first, count;
};

} // namespace convopt

#endif // CONVOPT_DIALECT_CONVOPT_WINDOW_H
