// mov, which also packs and unpacks vectors, cvta and mapa.

#include "Instructions/Instructions.h"
#include "Machine/Addressing.h"

namespace convopt::emulator {
namespace {

template <typename Whole, typename Part>
LANE_INLINE Whole pack(Part low, Part high) {
  return Whole(high) << sizeof(Part) * 8 | low;
}

template <typename Whole>
LANE_INLINE uint32_t bitsFrom(Whole whole, uint32_t position) {
  return whole >> position;
}

LANE_INLINE uint64_t rebase(uint64_t address, uint64_t distance) {
  return address + distance;
}

template <typename T>
LANE_INLINE T mapToBlock(T address, uint32_t rank) {
  constexpr uint32_t RankBits = ~0u << RankShift;
  // A rank that is too large stays so.
  return (address & ~T{RankBits}) | (std::min(rank, 254u) + 1) << RankShift;
}

/// The type of each of the `count` parts of a `whole`.
Type partType(Decoder &decoder, Type whole, size_t count) {
  decoder.require(whole.kind == Type::Bits && (count == 2 || count == 4) &&
                  whole.bits / count >= 8);
  return {Type::Bits, uint8_t(whole.bits / count)};
}

Value emitPack(Decoder &decoder, Type type,
               std::span<const syntax::Operand> parts) {
  if (parts.size() == 1)
    return decoder.source(parts[0], type);
  Type half{Type::Bits, uint8_t(type.bits / 2)};
  Value low = emitPack(decoder, half, parts.first(parts.size() / 2));
  Value high = emitPack(decoder, half, parts.last(parts.size() / 2));
  if (type.bits == 16)
    return decoder.applyScalar<pack<uint16_t, uint8_t>>(low, high);
  return type.bits == 32 ? decoder.apply<pack<uint32_t, uint16_t>>(low, high)
                         : decoder.apply<pack<uint64_t, uint32_t>>(low, high);
}

void emitUnpack(Decoder &decoder, Type type,
                std::span<const syntax::Operand> parts) {
  Type part = partType(decoder, type, parts.size());
  Value whole = decoder.source(1, type);
  for (size_t index = 0; index < parts.size(); ++index) {
    Value position = decoder.constant(index * part.bits);
    decoder.setResult(parts[index], part,
                      whole.isWide
                          ? decoder.apply<bitsFrom<uint64_t>>(whole, position)
                          : decoder.apply<bitsFrom<uint32_t>>(whole, position));
  }
}

} // namespace

void decodeMove(Decoder &decoder) {
  Type type = decoder.takeType();
  const auto &resultParts = decoder.operand(0).elements;
  const auto &sourceParts = decoder.operand(1).elements;
  if (resultParts.size() > 1)
    return emitUnpack(decoder, type, resultParts);
  if (sourceParts.size() <= 1)
    return decoder.setResult(0, type, decoder.source(1, type));
  partType(decoder, type, sourceParts.size());
  decoder.setResult(0, type, emitPack(decoder, type, sourceParts));
}

void decodeConvertAddress(Decoder &decoder) {
  bool toSpace = decoder.take("to");
  Space space =
      decoder.take("shared::cluster") ? Space::Shared : decoder.takeSpace();
  Type type = decoder.takeType();
  decoder.require(space != Space::Generic && type == Type{Type::Unsigned, 64});
  uint64_t distance = toSpace ? -windowBase(space) : windowBase(space);
  decoder.setResult(0, type,
                    decoder.apply<rebase>(decoder.source(1, type),
                                          decoder.constant(distance, true)));
}

void decodeMapAddress(Decoder &decoder) {
  decoder.requireArchitecture(90);
  decoder.take("shared::cluster");
  Type type = decoder.takeType();
  decoder.require(type.kind == Type::Unsigned && type.bits >= 32);
  Value address = decoder.source(1, type), rank = decoder.source(2, B32);
  decoder.setResult(0, type,
                    address.isWide
                        ? decoder.apply<mapToBlock<uint64_t>>(address, rank)
                        : decoder.apply<mapToBlock<uint32_t>>(address, rank));
}

} // namespace convopt::emulator
