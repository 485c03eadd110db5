// The float formats that the host lacks, and the rounding and flushing that
// several instructions share. The conversions have no branches, so that loops
// over lanes vectorise.

#ifndef CONVOPT_EMULATOR_INSTRUCTIONS_FLOATFORMATS_H
#define CONVOPT_EMULATOR_INSTRUCTIONS_FLOATFORMATS_H

#include "Decode/Decoder.h"

#include <cfenv>
#include <cmath>
#include <limits>

namespace convopt::emulator {

LANE_INLINE float asFloat(uint32_t bits) { return std::bit_cast<float>(bits); }
LANE_INLINE uint32_t asBits(float value) {
  return std::bit_cast<uint32_t>(value);
}

constexpr uint32_t FloatSign = 0x80000000, FloatInfinity = 0x7f800000;
constexpr uint32_t HalfSign = 0x8000, HalfNaN = 0x7fff;

// `decode` reads the low 16 bits; `encode` rounds to nearest, ties to even.

struct Half {
  static constexpr uint32_t Infinity = 0x7c00;
  /// The difference of the exponent biases, in a float's exponent field.
  static constexpr uint32_t Rebias = (127 - 15) << 23;
  static constexpr float SmallestNormal = 0x1p-14f;

  LANE_INLINE static float decode(uint32_t bits) {
    uint32_t exponent = bits & Infinity, shifted = (bits & 0x7fff) << 13;
    uint32_t normal = shifted + (exponent == Infinity ? 2 * Rebias : Rebias);
    uint32_t subnormal =
        asBits(asFloat(shifted + asBits(SmallestNormal)) - SmallestNormal);
    return asFloat((exponent == 0 ? subnormal : normal) | (bits & HalfSign)
                                                              << 16);
  }

  LANE_INLINE static uint32_t encode(float value) {
    uint32_t magnitude = asBits(value) & ~FloatSign;
    // Floats near one half are as far apart as subnormal halves are.
    uint32_t subnormal = asBits(asFloat(magnitude) + 0.5f) - asBits(0.5f);
    uint32_t normal =
        (magnitude - Rebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32_t rounded = magnitude < asBits(SmallestNormal) ? subnormal
                       : normal < Infinity                ? normal
                                                          : Infinity;
    return magnitude > FloatInfinity
               ? HalfNaN
               : rounded | (asBits(value) >> 16 & HalfSign);
  }
};

struct BFloat {
  static constexpr uint32_t Infinity = 0x7f80;

  LANE_INLINE static float decode(uint32_t bits) { return asFloat(bits << 16); }

  LANE_INLINE static uint32_t encode(float value) {
    uint32_t bits = asBits(value);
    return (bits & ~FloatSign) > FloatInfinity
               ? HalfNaN
               : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

/// The bits of a float that TF32 keeps.
constexpr uint32_t Tf32Bits = 0xffffe000;

/// Narrows to a float from which rounding to 16 bits gives what rounding
/// `value` itself would: toward zero, with the last bit set if anything was
/// lost.
inline float roundToOdd(double value) {
  auto nearest = float(value);
  if (nearest == value || std::isnan(value))
    return nearest;
  return asFloat((asBits(nearest) - (std::abs(nearest) > std::abs(value))) | 1);
}

LANE_INLINE float flushFloat(float value) {
  uint32_t bits = asBits(value);
  return asFloat(bits & FloatInfinity ? bits : bits & FloatSign);
}

/// Clamps to [0, 1]; NaN becomes 0.
template <typename T>
LANE_INLINE T saturateFloat(T value) {
  return value > 0 ? (value < 1 ? value : 1) : 0;
}

/// `.ftz`: replaces subnormals by zeros of their sign. It leaves f64 alone.
Value flushSubnormals(Decoder &decoder, Type type, Value value);

/// Takes `.rn`, `.rz`, `.rm` or `.rp`, or their integer forms such as `.rni`,
/// as one of <cfenv>'s modes.
std::optional<int> takeRounding(Decoder &decoder, bool toInteger = false);

/// Runs `Function` while the host rounds as the instruction's immediate says.
template <auto Function>
void executeRounded(Warp &warp, const Instruction &instruction,
                    LaneMask lanes) {
  // The compiler may move arithmetic across fesetround, but not this call.
  Handler volatile execute = &Lanewise<Function>::execute;
  std::fesetround(int(instruction.immediate));
  execute(warp, instruction, lanes);
  std::fesetround(FE_TONEAREST);
}

template <auto Function, typename... Values>
Value applyRounded(Decoder &decoder, int rounding, Values... inputs) {
  if (rounding == FE_TONEAREST)
    return decoder.apply<Function>(inputs...);
  return decoder.emitValue(executeRounded<Function>, Lanewise<Function>::IsWide,
                           {inputs...}, rounding);
}

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_INSTRUCTIONS_FLOATFORMATS_H
