// A fatbin is a header and a run of entries, each a header of its own and a
// payload. NVIDIA does not document the layout; the fields here are those that
// nvcc's output shows.

#include "Ptx/Image.h"

#include "Error.h"

#include <cstring>
#include <string_view>
#include <zstd.h>

namespace convopt::emulator {
namespace {

constexpr char ElfMagic[] = "\177ELF";
constexpr char FatbinMagic[] = "\x50\xed\x55\xba";
constexpr char WrapperMagic[] = "\xb1\x43\x62\x46";

/// What nvcc embeds in a host object to point at a fatbin.
struct Wrapper {
  uint32_t magic, version;
  const char *fatbin;
};

struct FatbinHeader {
  uint32_t magic;
  uint16_t version, headerSize;
  uint64_t entriesSize;
};

struct EntryHeader {
  static constexpr uint16_t PtxKind = 1;
  static constexpr uint64_t Lz4Flag = 0x2000, ZstdFlag = 0x8000;

  uint16_t kind, version;
  uint32_t headerSize;
  uint64_t paddedSize;
  uint32_t compressedSize, optionsOffset, ptxVersion, architecture;
  uint32_t nameOffset, nameSize;
  uint64_t flags, reserved, uncompressedSize;
};

[[noreturn]] void refuseDamaged() {
  throw Error{Status::InvalidImage, "the fatbin is damaged or cut short"};
}

template <typename Header>
Header readHeader(const char *bytes, size_t available) {
  if (available < sizeof(Header))
    refuseDamaged();
  Header header;
  std::memcpy(&header, bytes, sizeof(Header));
  return header;
}

std::string readText(const EntryHeader &entry, std::string_view payload) {
  if (entry.flags & EntryHeader::Lz4Flag)
    throw Error{Status::NotSupported,
                "the fatbin is compressed with LZ4; build it with zstd, as "
                "CUDA 13 does by default, or with --no-compress"};
  std::string text(payload);
  if (entry.flags & EntryHeader::ZstdFlag) {
    if (entry.compressedSize > payload.size() || entry.uncompressedSize >> 31)
      refuseDamaged();
    text.assign(entry.uncompressedSize, '\0');
    if (ZSTD_isError(ZSTD_decompress(text.data(), text.size(), payload.data(),
                                     entry.compressedSize)))
      refuseDamaged();
  }
  text.resize(std::strlen(text.c_str()));
  return text;
}

std::string extractFromFatbin(const char *fatbin, const Chip &chip,
                              size_t size) {
  auto header = readHeader<FatbinHeader>(fatbin, size);
  if (header.headerSize > size || header.entriesSize > size - header.headerSize)
    refuseDamaged();

  std::string best;
  unsigned bestArchitecture = 0;
  std::string_view rest(fatbin + header.headerSize, header.entriesSize);
  while (!rest.empty()) {
    auto entry = readHeader<EntryHeader>(rest.data(), rest.size());
    if (entry.headerSize < sizeof(entry) || entry.headerSize > rest.size() ||
        entry.paddedSize > rest.size() - entry.headerSize)
      refuseDamaged();
    std::string_view payload = rest.substr(entry.headerSize, entry.paddedSize);
    rest.remove_prefix(entry.headerSize + entry.paddedSize);
    if (entry.kind != EntryHeader::PtxKind ||
        entry.architecture > chip.architecture ||
        entry.architecture < bestArchitecture)
      continue;

    std::string text = readText(entry, payload);
    bool isForOneChip =
        text.find(concat(".target sm_", entry.architecture, "a")) != text.npos;
    if (isForOneChip && entry.architecture != chip.architecture)
      continue;
    best = std::move(text);
    bestArchitecture = entry.architecture;
  }
  if (best.empty())
    throw Error{Status::NoBinaryForGpu,
                concat("the fatbin holds no PTX that ", chip.name, " can run")};
  return best;
}

} // namespace

std::string extractPtx(const void *image, const Chip &chip, size_t size) {
  const char *bytes = static_cast<const char *>(image);
  auto startsWith = [&](const char *magic) {
    return std::strncmp(bytes, magic, 4) == 0;
  };
  if (startsWith(ElfMagic))
    throw Error{Status::NoBinaryForGpu,
                "the image is a cubin, and the emulator runs only PTX"};
  if (startsWith(WrapperMagic) && size == SIZE_MAX)
    return extractFromFatbin(readHeader<Wrapper>(bytes, size).fatbin, chip,
                             size);
  if (startsWith(FatbinMagic))
    return extractFromFatbin(bytes, chip, size);
  if (!std::strstr(bytes, ".version"))
    throw Error{Status::InvalidImage, "the image is neither PTX nor a fatbin"};
  return bytes;
}

} // namespace convopt::emulator
