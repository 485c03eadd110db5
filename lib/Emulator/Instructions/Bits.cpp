// Logic, shifts and bit fields.

#include "Instructions/Instructions.h"

#include <algorithm>

namespace convopt::emulator {
namespace {

template <typename T>
constexpr uint32_t Width = sizeof(T) * 8;

template <typename T>
LANE_INLINE T bitAnd(T a, T b) {
  return a & b;
}

template <typename T>
LANE_INLINE T bitOr(T a, T b) {
  return a | b;
}

template <typename T>
LANE_INLINE T bitXor(T a, T b) {
  return a ^ b;
}

template <typename T>
T isZero(T a) {
  return a == 0;
}

// Shift amounts are clamped to the width, not wrapped.

template <typename T>
LANE_INLINE T shiftLeft(T a, uint32_t amount) {
  return amount < Width<T> ? a << amount : 0;
}

template <typename T>
LANE_INLINE T shiftRight(T a, uint32_t amount) {
  if constexpr (std::is_signed_v<T>)
    return a >> std::min(amount, Width<T> - 1);
  else
    return amount < Width<T> ? a >> amount : 0;
}

template <typename T>
LANE_INLINE T lowBits(uint32_t count) {
  return ~shiftLeft<T>(~T{0}, count);
}

/// Bit `4a + 2b + c` of the table is the result for the bits a, b and c.
LANE_INLINE uint32_t lookUp(uint32_t a, uint32_t b, uint32_t c,
                            uint32_t table) {
  uint32_t result = 0;
  for (unsigned row = 0; row < 8; ++row)
    result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) &
              (row & 1 ? c : ~c);
  return result;
}

/// Each nibble of the selector picks a byte of {b, a}; its top bit asks for
/// that byte's sign instead.
LANE_INLINE uint32_t permute(uint32_t a, uint32_t b, uint32_t selector) {
  uint32_t result = 0;
  for (unsigned byte = 0; byte < 4; ++byte) {
    uint32_t nibble = selector >> 4 * byte;
    uint32_t picked = (nibble & 4 ? b : a) >> 8 * (nibble & 3) & 0xff;
    result |= (nibble & 8 ? -(picked >> 7) & 0xff : picked) << 8 * byte;
  }
  return result;
}

uint32_t selectorOfMode(uint32_t choice, uint64_t selectors) {
  return selectors >> 16 * (choice & 3) & 0xffff;
}

template <bool IsLeft>
uint32_t funnelShift(uint32_t low, uint32_t high, uint32_t amount, bool wraps) {
  uint64_t both = uint64_t{high} << 32 | low;
  amount = wraps ? amount & 31 : std::min(amount, 32u);
  return IsLeft ? both << amount >> 32 : both >> amount;
}

template <typename T>
LANE_INLINE T extractField(T a, uint32_t position, uint32_t length) {
  using Unsigned = std::make_unsigned_t<T>;
  length &= 0xff;
  Unsigned field = shiftRight<T>(a, position & 0xff);
  uint32_t spare = Width<T> - std::min(length, Width<T>);
  return shiftRight<T>(shiftLeft<Unsigned>(field, spare), spare);
}

template <typename T>
T insertField(T field, T base, uint32_t position, uint32_t length) {
  T mask = shiftLeft<T>(lowBits<T>(length & 0xff), position & 0xff);
  return (base & ~mask) | (shiftLeft<T>(field, position & 0xff) & mask);
}

template <typename T>
uint32_t countOnes(T a) {
  return std::popcount(a);
}

template <typename T>
uint32_t countLeadingZeros(T a) {
  return std::countl_zero(a);
}

/// The place of the highest bit that differs from the sign.
template <typename T>
uint32_t findHighest(T a, bool asShiftAmount) {
  std::make_unsigned_t<T> bits = a < T{0} ? ~a : a;
  if (bits == 0)
    return ~0u;
  return asShiftAmount ? std::countl_zero(bits) : std::bit_width(bits) - 1;
}

template <typename T>
T reverse(T a) {
  T result = 0;
  for (unsigned bit = 0; bit < Width<T>; ++bit, a >>= 1)
    result = result << 1 | (a & 1);
  return result;
}

uint32_t makeMask(uint32_t position, uint32_t length, bool wraps) {
  uint32_t kept = wraps ? 31 : ~0u;
  return shiftLeft(lowBits<uint32_t>(length & kept), position & kept);
}

template <typename T>
T extendField(T a, uint32_t length, bool wraps) {
  return extractField(a, 0, wraps ? length & 31 : std::min(length, 32u));
}

template <typename T>
Value decodeBitwise(Decoder &decoder, Type type, Value a) {
  std::string_view opcode = decoder.opcode();
  if (opcode == "not")
    return decoder.apply<bitXor<T>>(
        a, decoder.constant(type == Pred ? 1 : ~uint64_t{0}, a.isWide));
  if (opcode == "shl")
    return decoder.apply<shiftLeft<T>>(a, decoder.source(2, B32));
  Value b = decoder.source(2, type);
  return opcode == "and"  ? decoder.apply<bitAnd<T>>(a, b)
         : opcode == "or" ? decoder.apply<bitOr<T>>(a, b)
                          : decoder.apply<bitXor<T>>(a, b);
}

Value takeWrapMode(Decoder &decoder) {
  std::string_view mode = decoder.takeOneOf({"wrap", "clamp"});
  decoder.require(!mode.empty());
  return decoder.constant(mode == "wrap");
}

Value decodeSelector(Decoder &decoder) {
  // A mode is four selectors, of which the operand's low two bits choose one.
  static constexpr std::pair<const char *, uint64_t> Modes[] = {
      {"f4e", 0x6543'5432'4321'3210}, {"b4e", 0x0123'7012'6701'5670},
      {"rc8", 0x3333'2222'1111'0000}, {"ecl", 0x3333'3222'3211'3210},
      {"ecr", 0x3210'2210'1110'0000}, {"rc16", 0x3232'1010'3232'1010}};
  Value selector = decoder.source(3, B32);
  for (auto [mode, selectors] : Modes)
    if (decoder.take(mode))
      return decoder.applyScalar<selectorOfMode>(
          selector, decoder.constant(selectors, true));
  return selector;
}

/// The instructions that exist only for 32 bits.
Value decodeWordField(Decoder &decoder, Type type, Value a) {
  decoder.require(type.bits == 32);
  std::string_view opcode = decoder.opcode();
  Value b = decoder.source(2, B32);
  if (opcode == "prmt")
    return decoder.apply<permute>(a, b, decodeSelector(decoder));
  if (opcode == "lop3")
    return decoder.apply<lookUp>(a, b, decoder.source(3, B32),
                                 decoder.constant(decoder.literal(4)));
  Value wraps = takeWrapMode(decoder);
  if (opcode == "bmsk")
    return decoder.applyScalar<makeMask>(a, b, wraps);
  if (opcode == "szext")
    return type.kind == Type::Signed
               ? decoder.applyScalar<extendField<int32_t>>(a, b, wraps)
               : decoder.applyScalar<extendField<uint32_t>>(a, b, wraps);
  std::string_view direction = decoder.takeOneOf({"l", "r"});
  decoder.require(!direction.empty());
  Value amount = decoder.source(3, B32);
  return direction == "l"
             ? decoder.applyScalar<funnelShift<true>>(a, b, amount, wraps)
             : decoder.applyScalar<funnelShift<false>>(a, b, amount, wraps);
}

template <typename T>
Value decodeField(Decoder &decoder, Type type, Value a) {
  using Unsigned = std::make_unsigned_t<T>;
  std::string_view opcode = decoder.opcode();
  if (opcode == "bfe")
    return decoder.apply<extractField<T>>(a, decoder.source(2, B32),
                                          decoder.source(3, B32));
  if (opcode == "bfi")
    return decoder.applyScalar<insertField<Unsigned>>(
        a, decoder.source(2, type), decoder.source(3, B32),
        decoder.source(4, B32));
  if (opcode == "popc")
    return decoder.applyScalar<countOnes<Unsigned>>(a);
  if (opcode == "clz")
    return decoder.applyScalar<countLeadingZeros<Unsigned>>(a);
  if (opcode == "brev")
    return decoder.applyScalar<reverse<Unsigned>>(a);
  if (opcode == "bfind")
    return decoder.applyScalar<findHighest<T>>(
        a, decoder.constant(decoder.take("shiftamt")));
  return decodeWordField(decoder, type, a);
}

} // namespace

void decodeLogic(Decoder &decoder) {
  Type type = decoder.takeType();
  std::string_view opcode = decoder.opcode();
  Value a = decoder.source(1, type), result;
  if (opcode == "shr" || opcode == "cnot") {
    result = visitInteger(decoder, type, [&]<typename T>(T) {
      return opcode == "shr"
                 ? decoder.apply<shiftRight<T>>(a, decoder.source(2, B32))
                 : decoder.applyScalar<isZero<std::make_unsigned_t<T>>>(a);
    });
  } else {
    decoder.require((type.kind == Type::Bits && type.bits >= 16) ||
                    (type == Pred && opcode != "shl"));
    result = a.isWide ? decodeBitwise<uint64_t>(decoder, type, a)
                      : decodeBitwise<uint32_t>(decoder, type, a);
  }
  decoder.setResult(0, type, result);
}

void decodeBitField(Decoder &decoder) {
  Type type = decoder.takeType();
  Value a = decoder.source(1, type);
  Value result = visitInteger(decoder, type, [&]<typename T>(T) -> Value {
    if constexpr (sizeof(T) >= 4)
      return decodeField<T>(decoder, type, a);
    else
      decoder.refuseUnknown();
  });
  decoder.setResult(0, result.isWide ? B64 : B32, result);
}

} // namespace convopt::emulator
