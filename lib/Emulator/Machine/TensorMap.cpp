#include "Machine/TensorMap.h"

#include "Machine/AsyncLedger.h"
#include "Machine/Fault.h"

namespace convopt::emulator {
namespace {

uint64_t rowAt(const TensorMap &map, const Coordinates &position,
               const Coordinates &tap) {
  uint64_t address = map.address + position[0] * map.elementBytes;
  for (unsigned axis = 1; axis < map.rank; ++axis) {
    uint64_t coordinate = position[axis] + tap[axis];
    if (coordinate > map.last[axis])
      return TensorBox::Outside;
    address += coordinate * map.strides[axis - 1];
  }
  return address;
}

/// Steps through [first, last] on each outer axis, like an odometer.
void walk(const TensorMap &map, Coordinates position, const Coordinates &first,
          const Coordinates &last, const Coordinates &tap,
          std::vector<uint64_t> &rows) {
  for (uint64_t &row : rows) {
    row = rowAt(map, position, tap);
    for (unsigned axis = 1; axis < map.rank; ++axis) {
      position[axis] += map.steps[axis];
      if (position[axis] <= last[axis])
        break;
      position[axis] = first[axis];
    }
  }
}

void walkTile(const TensorMap &map, const Coordinates &start, TensorBox &box) {
  Coordinates last{};
  size_t count = 1;
  for (unsigned axis = 1; axis < map.rank; ++axis) {
    last[axis] = start[axis] + map.box[axis] - 1;
    count *= (map.box[axis] + map.steps[axis] - 1) / map.steps[axis];
  }
  box.rows.resize(count);
  walk(map, start, start, last, {}, box.rows);
}

/// The corners bound the windows' first pixels. The walk runs from one row of
/// an image into the next, and from one image into the next.
void walkPixels(const TensorMap &map, const Coordinates &start,
                const Coordinates &tap, unsigned lane, TensorBox &box) {
  const unsigned spatialAxes = map.rank - 2, tapBits = 16 / spatialAxes;
  Coordinates first{}, last{};
  last[map.rank - 1] = INT64_MAX;
  for (unsigned axis = 1; axis <= spatialAxes; ++axis) {
    first[axis] = map.lowerCorner[axis - 1];
    last[axis] = int64_t{map.last[axis]} + map.upperCorner[axis - 1];
    if (start[axis] < first[axis] || start[axis] > last[axis])
      faultLane(Status::IllegalInstruction, lane, "im2col coordinate ", axis,
                " is ", start[axis], ", outside the corners' range [",
                first[axis], ", ", last[axis], "]");
    if (tap[axis] >> tapBits)
      faultLane(Status::IllegalInstruction, lane, "the im2col offset ",
                tap[axis], " does not fit its ", tapBits, " bits");
  }
  box.rows.resize(map.box[1]);
  walk(map, start, first, last, tap, box.rows);
}

} // namespace

TensorBox findBox(const TensorMap &map, const Coordinates &start,
                  const Coordinates &tap, unsigned lane) {
  const int64_t skipped = start[0] * map.elementBytes;
  if (skipped % ChunkBytes != 0)
    faultLane(Status::MisalignedAddress, lane,
              "misaligned address: the box starts ", skipped,
              " bytes along the innermost axis, which is no multiple of 16");
  if (map.swizzleSpan != ChunkBytes && map.rowBytes() != map.swizzleSpan)
    faultLane(Status::NotSupported, lane,
              "the emulator does not know how rows ", "of ", map.rowBytes(),
              " bytes lie under a swizzle of ", +map.swizzleSpan);

  auto clip = [&](int64_t element) {
    return unsigned(std::clamp<int64_t>(element - start[0], 0, map.box[0])) *
           map.elementBytes;
  };
  TensorBox box{{}, map.rowBytes(), clip(0), clip(int64_t{map.last[0]} + 1)};
  if (map.isIm2col)
    walkPixels(map, start, tap, lane, box);
  else
    walkTile(map, start, box);
  if (box.begin == box.end)
    std::ranges::fill(box.rows, TensorBox::Outside);
  return box;
}

} // namespace convopt::emulator
