#include "convopt/Program/Elements.h"

#include <bit>
#include <cmath>
#include <cstring>

using namespace convopt;

std::string convopt::shapeText(ArrayRef<int64_t> shape) {
  return shape.empty()
             ? "scalar"
             : llvm::formatv("{0:$[x]}", llvm::iterator_range(shape)).str();
}

static_assert(std::endian::native == std::endian::little);

/// Calls `move` with an element's bytes as a constant, so that it is one
/// instruction.
static void withWidth(ElementType type, auto move) {
  switch (bytesOf(type)) {
  case 8:
    return move(std::integral_constant<size_t, 8>());
  case 4:
    return move(std::integral_constant<size_t, 4>());
  case 2:
    return move(std::integral_constant<size_t, 2>());
  default:
    return move(std::integral_constant<size_t, 1>());
  }
}

uint64_t Elements::bits(int64_t index) const {
  uint64_t bits = 0;
  withWidth(type, [&](auto width) {
    std::memcpy(&bits, bytes.data() + index * width, width);
  });
  return bits;
}

void Elements::setBits(int64_t index, uint64_t bits) {
  withWidth(type, [&](auto width) {
    std::memcpy(bytes.data() + index * width, &bits, width);
  });
}

double Elements::operator[](int64_t index) const {
  const std::optional<FloatFormat> &format = infoOf(type).format;
  return format ? format->decode(bits(index))
                : double(llvm::SignExtend64(bits(index), 8 * bytesOf(type)));
}

void Elements::set(int64_t index, double value) {
  const std::optional<FloatFormat> &format = infoOf(type).format;
  setBits(index, format ? format->encode(value) : int64_t(value));
}

double Elements::largest() const {
  const std::optional<FloatFormat> &format = infoOf(type).format;
  return format ? format->largest() : INFINITY;
}

Expected<Elements> Elements::convert(const NpyArray &array, ElementType type) {
  using Kind = NpyArray::Kind;
  Kind kind = array.kind() == Kind::Unsigned ? Kind::Signed : array.kind();
  const ElementInfo &info = infoOf(type);
  auto [wanted, remedy] =
      info.format ? std::pair(Kind::Float, std::string("float32"))
      : type == ElementType::I1
          ? std::pair(Kind::Bool, std::string("bool"))
          : std::pair(Kind::Signed, "int" + std::to_string(info.bits));
  // Integers may be an image that was never scaled, or the raw bits of bf16.
  if (kind != wanted)
    return makeError("'{0}' holds {1}, but the argument is {2}; convert it "
                     "with astype('{3}')",
                     array.name(), array.typeName(), nameOf(type), remedy);

  Elements elements(type, llvm::product_of(array.shape()));
  int64_t index = 0;
  std::optional<double> misfit;
  array.forEach([&](long double value) {
    if (wanted == Kind::Signed &&
        (value < llvm::minIntN(info.bits) || value > llvm::maxIntN(info.bits)))
      misfit = value;
    else if (wanted == Kind::Signed)
      elements.setBits(index++, int64_t(value));
    else
      elements.set(index++, type == ElementType::I1 ? value != 0 : value);
  });
  if (misfit)
    return makeError("'{0}' holds {1:f0}, which does not fit in {2}",
                     array.name(), *misfit, info.name);
  return elements;
}

std::string Elements::toNpy(ArrayRef<int64_t> shape) const {
  if (type != ElementType::BF16)
    return npyHeader(infoOf(type).npyDescr, shape) + bytes;
  Elements wide(ElementType::F32, size());
  for (int64_t index = 0, count = size(); index < count; ++index)
    wide.setBits(index, bits(index) << 16);
  return wide.toNpy(shape);
}
