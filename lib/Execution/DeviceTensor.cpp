#include "convopt/Execution/DeviceTensor.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/Parallel.h"

#include <cstring>

using namespace convopt;

/// The most elements that go through the host at once.
constexpr int64_t kChunk = 1 << 22;
constexpr uint8_t kPoisonByte = 0xFF;

Placement::Placement(const TensorSpec &spec, ArrayRef<int64_t> sizes)
    : elements(product(spec.sizes).evaluate(sizes)),
      dense(spec.strides == denseStrides(spec.sizes)) {
  for (auto [size, stride] : llvm::zip_equal(spec.sizes, spec.strides)) {
    extents.push_back(size.evaluate(sizes));
    strides.push_back(stride.evaluate(sizes));
  }
}

int64_t Placement::offsetOf(int64_t index) const {
  if (dense)
    return index;
  int64_t offset = 0;
  for (size_t axis = extents.size(); axis-- > 0; index /= extents[axis])
    offset += index % extents[axis] * strides[axis];
  return offset;
}

SmallVector<Stretch, 2> convopt::endsOf(int64_t total, int64_t reach) {
  if (reach >= total - reach)
    return {{0, total}};
  return {{0, reach}, {total - reach, reach}};
}

Expected<DeviceTensor> DeviceTensor::allocate(Device &device,
                                              const TensorSpec &spec,
                                              ArrayRef<int64_t> sizes) {
  DeviceTensor tensor(device, spec, sizes);
  // Allocations lie on 256 bytes. A tensor that promises less than 16 gets no
  // more than it promises, so that a kernel that assumes more faults.
  bool shifted = spec.alignment < 16 || spec.alignment > 256;
  uint64_t bytes = llvm::SaturatingMultiplyAdd<uint64_t>(
      tensor.place.span(), bytesOf(spec.type), shifted ? spec.alignment : 0);
  if (Error error = Buffer::allocate(device, bytes).moveInto(tensor.buffer))
    return error;
  tensor.start =
      llvm::alignTo(tensor.buffer.address() + shifted, spec.alignment);
  return tensor;
}

DeviceAddress DeviceTensor::addressOf(int64_t offset) const {
  return start + offset * bytesOf(type);
}

Error DeviceTensor::write(Elements elements) {
  auto values = std::make_shared<const Elements>(std::move(elements));
  meant = [values](int64_t index) { return (*values)[index]; };
  if (place.isDense())
    return device->upload(start, values->bytes);

  // The gaps are poisoned, so that reading one shows in the result.
  Elements storage(type, place.span());
  llvm::fill(storage.bytes, kPoisonByte);
  for (int64_t index = 0; index < place.count(); ++index)
    storage.setBits(place.offsetOf(index), values->bits(index));
  for (int64_t index = 0; index < place.count(); ++index)
    if (storage.bits(place.offsetOf(index)) != values->bits(index))
      return makeError("the argument's strides put element {0} ({1}) in the "
                       "same place as another ({2}); make them equal",
                       index, (*values)[index], storage[place.offsetOf(index)]);
  return device->upload(start, storage.bytes);
}

/// SplitMix64.
static uint64_t hash(uint64_t seed, uint64_t position) {
  uint64_t bits = seed + (position + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

/// Picking from a pool is several times faster than rounding each value.
constexpr int64_t kPoolSize = 4096;

template <size_t Width>
static void pickEach(const char *pool, uint64_t seed, Stretch offsets,
                     char *out) {
  for (int64_t i = 0; i < offsets.count; ++i)
    std::memcpy(out + i * Width,
                pool + hash(seed, offsets.first + i) % kPoolSize * Width,
                Width);
}

/// Picks the elements at `offsets` into `out`, on all cores.
static void pick(const Elements &pool, uint64_t seed, Stretch offsets,
                 std::string &out) {
  constexpr int64_t kTask = 1 << 15;
  unsigned width = bytesOf(pool.type);
  auto *each = std::array{pickEach<1>, pickEach<2>, pickEach<4>,
                          pickEach<8>}[llvm::Log2_32(width)];
  out.resize(offsets.count * width);
  llvm::parallelFor(
      0, llvm::divideCeilSigned(offsets.count, kTask), [&](int64_t task) {
        int64_t first = task * kTask;
        each(pool.bytes.data(), seed,
             {offsets.first + first, std::min(kTask, offsets.count - first)},
             out.data() + first * width);
      });
}

Error DeviceTensor::randomize(uint64_t seed, int64_t reach) {
  seed = hash(seed, 0);
  Elements pool(type, kPoolSize);
  std::vector<double> values;
  for (int64_t i = 0; i < kPoolSize; ++i) {
    double uniform = 0x1p-63 * double(hash(~seed, i)) - 1;
    // An i32 is a length, which attention clamps to its keys.
    double length = int64_t((uniform + 1) * kPoolSize);
    pool.set(i, infoOf(type).format
                    ? uniform
                    : (type == ElementType::I1 ? uniform > -0.6 : length));
    values.push_back(pool[i]);
  }
  meant = [seed, values, place = place](int64_t index) {
    return values[hash(seed, place.offsetOf(index)) % kPoolSize];
  };

  std::string chunk;
  for (auto [first, count] : endsOf(place.span(), reach)) {
    for (int64_t end = first + count; first < end; first += kChunk) {
      pick(pool, seed, {first, std::min(kChunk, end - first)}, chunk);
      if (Error error = device->upload(addressOf(first), chunk))
        return error;
    }
  }
  return Error::success();
}

Error DeviceTensor::poison(int64_t reach) {
  for (auto [first, count] : endsOf(place.span(), reach))
    if (Error error =
            device->fill(addressOf(first), kPoisonByte, count * bytesOf(type)))
      return error;
  return Error::success();
}

bool DeviceTensor::isPoison(const Elements &elements, int64_t index) {
  return elements.bits(index) == llvm::maxUIntN(8 * bytesOf(elements.type));
}

Expected<Elements> DeviceTensor::read(Stretch indices) const {
  Elements elements(type, indices.count);
  auto download = [&](Elements &into, int64_t offset) {
    return device->download({into.bytes.data(), into.bytes.size()},
                            addressOf(offset));
  };
  if (place.isDense() || indices.count == 0) {
    if (Error error = download(elements, indices.first))
      return error;
    return elements;
  }

  auto offsets = llvm::map_to_vector(
      llvm::seq(indices.first, indices.first + indices.count),
      [&](int64_t index) { return place.offsetOf(index); });
  auto [low, high] = std::ranges::minmax(offsets);
  Elements storage(type, high - low + 1);
  if (Error error = download(storage, low))
    return error;
  for (auto [index, offset] : llvm::enumerate(offsets))
    elements.setBits(index, storage.bits(offset - low));
  return elements;
}
