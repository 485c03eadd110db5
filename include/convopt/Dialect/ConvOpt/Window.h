// The geometry of a sliding window, apart from the op that slides it.

#ifndef CONVOPT_DIALECT_CONVOPT_WINDOW_H
#define CONVOPT_DIALECT_CONVOPT_WINDOW_H

#include "convopt/Algebra/Size.h"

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
  /// The extent of a transposed convolution's result, with no output padding.
  Size spread() const {
    return (input - 1) * stride + span() - padBefore - padAfter;
  }
};

} // namespace convopt

#endif // CONVOPT_DIALECT_CONVOPT_WINDOW_H
