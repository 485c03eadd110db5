#include "Instructions/FloatFormats.h"

namespace convopt::emulator {

static uint32_t flushHalves(uint32_t pair, uint32_t exponentBits) {
  for (unsigned shift : {0, 16})
    if (!(pair >> shift & exponentBits))
      pair &= ~(0x7fffu << shift);
  return pair;
}

Value flushSubnormals(Decoder &decoder, Type type, Value value) {
  if (type == F32)
    return decoder.apply<flushFloat>(value);
  if (!type.isHalf())
    return value;
  return decoder.applyScalar<flushHalves>(
      value, decoder.constant(type.kind == Type::BFloat ? BFloat::Infinity
                                                        : Half::Infinity));
}

std::optional<int> takeRounding(Decoder &decoder, bool toInteger) {
  std::string_view mode = toInteger
                              ? decoder.takeOneOf({"rni", "rzi", "rmi", "rpi"})
                              : decoder.takeOneOf({"rn", "rz", "rm", "rp"});
  if (mode.empty())
    return std::nullopt;
  return mode[1] == 'n'   ? FE_TONEAREST
         : mode[1] == 'z' ? FE_TOWARDZERO
         : mode[1] == 'm' ? FE_DOWNWARD
                          : FE_UPWARD;
}

} // namespace convopt::emulator
