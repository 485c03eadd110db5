// An argument or a result in device memory, laid out as its TensorSpec says.

#ifndef CONVOPT_EXECUTION_DEVICETENSOR_H
#define CONVOPT_EXECUTION_DEVICETENSOR_H

#include "convopt/Execution/Device.h"
#include "convopt/Program/Elements.h"

#include <functional>

namespace convopt {

/// A shape with strides. An element's index counts in row-major order, and its
/// offset says where it lies; both count elements.
class Placement {
public:
  Placement(const TensorSpec &spec, ArrayRef<int64_t> sizes);

  ArrayRef<int64_t> shape() const { return extents; }
  int64_t count() const { return elements; }
  /// From the first element to just past the last.
  int64_t span() const { return elements ? offsetOf(elements - 1) + 1 : 0; }
  bool isDense() const { return dense; }
  int64_t offsetOf(int64_t index) const;

private:
  SmallVector<int64_t> extents, strides;
  int64_t elements;
  bool dense;
};

/// `count` things, from the `first` on.
struct Stretch {
  int64_t first, count;
};

/// The first and the last `reach` of `total` things: one stretch if they meet.
SmallVector<Stretch, 2> endsOf(int64_t total, int64_t reach);

class DeviceTensor {
public:
  static constexpr int64_t kWhole = INT64_MAX;

  static Expected<DeviceTensor> allocate(Device &device, const TensorSpec &spec,
                                         ArrayRef<int64_t> sizes);

  const Placement &placement() const { return place; }
  ElementType elementType() const { return type; }
  DeviceAddress address() const { return start; }

  /// Stores a whole tensor. Fails if it differs where the strides overlap.
  Error write(Elements elements);
  /// Fills the first and last `reach` offsets with random values: floats from
  /// -1 to 1, and integers 0 or 1. Each depends only on `seed` and its offset.
  Error randomize(uint64_t seed, int64_t reach = kWhole);
  /// Sets every bit in the first and last `reach` offsets. That is a NaN which
  /// no arithmetic gives.
  Error poison(int64_t reach = kWhole);
  static bool isPoison(const Elements &elements, int64_t index);

  Expected<Elements> read(Stretch indices) const;
  /// The value at an index as `write` or `randomize` meant it, whether or not
  /// it was within reach. It does not touch the device.
  const std::function<double(int64_t)> &contents() const { return meant; }

private:
  DeviceTensor(Device &device, const TensorSpec &spec, ArrayRef<int64_t> sizes)
      : device(&device), type(spec.type), place(spec, sizes) {}
  DeviceAddress addressOf(int64_t offset) const;

  Device *device;
  ElementType type;
  Placement place;
  Buffer buffer;
  DeviceAddress start = 0;
  std::function<double(int64_t)> meant;
};

} // namespace convopt

#endif // CONVOPT_EXECUTION_DEVICETENSOR_H
