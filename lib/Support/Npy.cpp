// A file is the magic string, two bytes of version, the header's length, a
// Python dictionary as the header, and the elements:
//
//   \x93NUMPY 1 0 118 {'descr': '<f4', 'fortran_order': False, 'shape': (2,)}

#include "convopt/Support/Npy.h"

#include "convopt/Support/Files.h"
#include "convopt/Support/Numbers.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/MathExtras.h"

#include <bit>
#include <cstring>

using namespace convopt;

static constexpr StringRef kMagic = "\x93NUMPY";

Expected<NpyArray> NpyArray::read(StringRef path) {
  auto file = readBytes(path);
  if (!file)
    return file.takeError();
  return parse(std::move(*file));
}

Expected<NpyArray> NpyArray::parse(std::unique_ptr<llvm::MemoryBuffer> file) {
  NpyArray array;
  array.file = std::move(file);
  StringRef rest = array.file->getBuffer(), name = array.name();
  if (rest.starts_with("PK"))
    return makeError("'{0}' is a zip archive (.npz or .pt), not a .npy file; "
                     "save each array with numpy.save",
                     name);
  if (!rest.consume_front(kMagic))
    return makeError("'{0}' is not a .npy file; write it with numpy.save",
                     name);

  auto cutShort = [&] {
    return makeError("'{0}' is cut short within its header; save it again",
                     name);
  };
  if (rest.size() < 6)
    return cutShort();
  unsigned version = uint8_t(rest[0]);
  if (version < 1 || version > 3)
    return makeError("'{0}' has .npy version {1}, but only 1 to 3 are known",
                     name, version);
  size_t length = version == 1
                      ? llvm::support::endian::read16le(rest.data() + 2)
                      : llvm::support::endian::read32le(rest.data() + 2);
  rest = rest.drop_front(version == 1 ? 4 : 6);
  if (rest.size() < length)
    return cutShort();
  if (Error error = array.parseHeader(rest.take_front(length)))
    return error;

  array.data = rest.drop_front(length);
  uint64_t bytes = array.elementBytes;
  for (int64_t extent : array.extents)
    bytes = llvm::SaturatingMultiply<uint64_t>(bytes, extent);
  if (array.data.size() < bytes)
    return makeError("'{0}' is cut short: its shape needs {1} bytes of data, "
                     "but it has {2}; save it again",
                     name, bytes, array.data.size());
  return array;
}

/// The header's text from the value of `key` on, or nothing if it has none.
static StringRef valueOf(StringRef header, StringRef key) {
  StringRef rest = header.split(key).second.ltrim("'\" ");
  return rest.consume_front(":") ? rest.ltrim() : "";
}

Error NpyArray::parseHeader(StringRef header) {
  StringRef descr = valueOf(header, "descr"), shape = valueOf(header, "shape");
  StringRef order = valueOf(header, "fortran_order");
  auto malformed = [&] {
    return makeError("'{0}' has a malformed header; write it with numpy.save",
                     name());
  };
  columnMajor = order.starts_with("True");
  if (descr.empty() || !(columnMajor || order.starts_with("False")) ||
      !shape.consume_front("("))
    return malformed();
  while (!(shape = shape.ltrim()).starts_with(")")) {
    if (shape.consumeInteger(10, extents.emplace_back()) || extents.back() < 0)
      return malformed();
    // Python 2 wrote long integers as 3L.
    shape = shape.ltrim("L ");
    if (!shape.consume_front(",") && !shape.starts_with(")"))
      return malformed();
  }
  if (descr.starts_with("["))
    return parseType("a structure");
  return parseType(descr.drop_front().split(descr.front()).first);
}

Error NpyArray::parseType(StringRef descr) {
  bigEndian = descr.starts_with(">");
  StringRef code = descr.ltrim("<>|=");
  if (!llvm::is_contained<StringRef>({"f2", "f4", "f8", "f16", "i1", "i2", "i4",
                                      "i8", "u1", "u2", "u4", "u8", "b1"},
                                     code))
    return makeError("'{0}' holds elements of type '{1}', which are not "
                     "floats, integers or booleans; convert them with "
                     "astype('float32')",
                     name(), descr);
  elementKind = Kind(code.front());
  code.drop_front().getAsInteger(10, elementBytes);
  return Error::success();
}

std::string NpyArray::typeName() const {
  if (elementKind == Kind::Bool)
    return "bool";
  const char *stem = elementKind == Kind::Float    ? "float"
                     : elementKind == Kind::Signed ? "int"
                                                   : "uint";
  return stem + std::to_string(elementBytes * 8);
}

long double NpyArray::element(int64_t position) const {
  static_assert(std::endian::native == std::endian::little);
  std::array<char, 16> bytes{};
  std::memcpy(bytes.data(), data.data() + position * elementBytes,
              elementBytes);
  if (bigEndian)
    std::reverse(bytes.begin(), bytes.begin() + elementBytes);
  uint64_t bits = llvm::support::endian::read64le(bytes.data());

  if (elementKind == Kind::Signed)
    return llvm::SignExtend64(bits, elementBytes * 8);
  if (elementKind != Kind::Float)
    return bits;
  switch (elementBytes) {
  case 2:
    return kF16.decode(bits);
  case 4:
    return std::bit_cast<float>(uint32_t(bits));
  case 8:
    return std::bit_cast<double>(bits);
  default: // NumPy's float128 is the host's long double.
    return std::bit_cast<long double>(bytes);
  }
}

void NpyArray::forEach(llvm::function_ref<void(long double)> visit) const {
  if (llvm::is_contained(extents, 0))
    return;
  int64_t count = llvm::product_of(extents);
  for (int64_t index = 0; index < count; ++index) {
    int64_t position = index;
    if (columnMajor) {
      position = 0;
      int64_t rest = index;
      for (int64_t extent : llvm::reverse(extents)) {
        position = position * extent + rest % extent;
        rest /= extent;
      }
    }
    visit(element(position));
  }
}

std::string convopt::npyHeader(StringRef descr, ArrayRef<int64_t> shape) {
  std::string dictionary =
      ("{'descr': '" + descr + "', 'fortran_order': False, 'shape': (").str();
  for (int64_t extent : shape)
    dictionary += std::to_string(extent) + ", ";
  dictionary += "), }";

  // Spaces and a line end pad it so that the elements start on 64 bytes.
  size_t prefix = kMagic.size() + 4;
  size_t length = llvm::alignTo(prefix + dictionary.size() + 1, 64) - prefix;
  dictionary.resize(length - 1, ' ');
  return kMagic.str() + std::string{1, 0, char(length), char(length >> 8)} +
         dictionary + '\n';
}
