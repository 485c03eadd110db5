// What the emulator keeps in a CUtensorMap, whose bytes are opaque to programs,
// and the walk over the elements that it describes. Axis 0 is the innermost.

#ifndef CONVOPT_EMULATOR_MACHINE_TENSORMAP_H
#define CONVOPT_EMULATOR_MACHINE_TENSORMAP_H

#include <array>
#include <cstdint>
#include <vector>

namespace convopt::emulator {

struct TensorMap {
  static constexpr unsigned Bytes = 128, Alignment = 64, MaxRank = 5;
  static constexpr uint64_t Seal = 0x70616d'726f736e65;

  uint64_t seal = Seal;
  /// CUTLASS clears a bit here, to mend what some drivers encode.
  uint64_t unused = 0;
  uint64_t address = 0;
  /// In bytes, from axis 1 on.
  std::array<uint64_t, MaxRank - 1> strides{};
  /// The last valid coordinate; an extent of 2^32 would not fit.
  std::array<uint32_t, MaxRank> last{};
  /// In im2col mode: the channels, then the pixels.
  std::array<uint16_t, MaxRank> box{};
  /// In im2col mode, for the spatial axes, which start at axis 1.
  std::array<int16_t, MaxRank - 2> lowerCorner{}, upperCorner{};
  std::array<uint8_t, MaxRank> steps{};
  uint8_t rank = 0, elementBytes = 0;
  /// In bytes; one chunk if there is no swizzle.
  uint8_t swizzleSpan = 0;
  bool isIm2col = false, fillsNaN = false, roundsToTf32 = false;

  unsigned rowBytes() const { return box[0] * elementBytes; }
};
static_assert(sizeof(TensorMap) <= TensorMap::Bytes);

using Coordinates = std::array<int64_t, TensorMap::MaxRank>;

/// A box is a list of rows along axis 0, which lie end to end in shared memory.
struct TensorBox {
  static constexpr uint64_t Outside = 0;

  /// The global address of each row's first byte, or `Outside`.
  std::vector<uint64_t> rows;
  unsigned rowBytes;
  /// The bytes of a row that are within the tensor.
  unsigned begin, end;
};

/// The box that starts at `start`. In im2col mode, each pixel is moved by
/// `tap`. Throws a `LaneFault` for coordinates that the hardware does not take.
TensorBox findBox(const TensorMap &map, const Coordinates &start,
                  const Coordinates &tap, unsigned lane);

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_MACHINE_TENSORMAP_H
