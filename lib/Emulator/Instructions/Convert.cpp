// cvt. The source is widened without loss to an f32, an f64 or a 32- or 64-bit
// integer, and then rounded once to the result's type.

#include "Instructions/FloatFormats.h"
#include "Instructions/Instructions.h"

#include <algorithm>

namespace convopt::emulator {
namespace {

template <typename To, typename From>
LANE_INLINE To convert(From value) {
  return To(value);
}

template <typename T>
LANE_INLINE T roundToInteger(T value) {
  return std::nearbyint(value);
}

/// `value` is whole. One out of range is clamped, and NaN becomes `ofNaN`.
template <typename T>
T toInteger(double value, T lowest, T highest, T ofNaN) {
  if (std::isnan(value))
    return ofNaN;
  return value <= double(lowest)    ? lowest
         : value >= double(highest) ? highest
                                    : T(value);
}

template <typename T>
T clampInteger(T value, T lowest, T highest) {
  return std::clamp(value, lowest, highest);
}

/// Keeps enough of an integer for one more rounding to 16 bits.
template <typename T>
float integerToOddFloat(T value) {
  uint64_t magnitude = value < T{0} ? 0 - uint64_t(value) : value;
  int excess = std::max(int(std::bit_width(magnitude)) - 24, 0);
  uint64_t kept = magnitude >> excess;
  kept |= kept << excess != magnitude;
  return std::ldexp(value < T{0} ? -float(kept) : float(kept), excess);
}

/// Steps from the nearest value to its neighbour if it lies on the wrong side.
template <typename Format>
uint32_t encodeDirected(float value, int32_t rounding) {
  uint32_t nearest = Format::encode(value);
  float reached = std::abs(Format::decode(nearest));
  if (rounding == (std::signbit(value) ? FE_DOWNWARD : FE_UPWARD))
    return nearest + (reached < std::abs(value));
  return nearest - (reached > std::abs(value));
}

uint32_t finiteHalf(uint32_t bits, uint32_t infinity) {
  return bits - ((bits & 0x7fff) == infinity);
}

LANE_INLINE float rectify(float value) { return value <= 0 ? 0 : value; }

LANE_INLINE uint32_t packHalves(uint16_t high, uint16_t low) {
  return uint32_t{high} << 16 | low;
}

/// `bias` is added below the kept bits, and so is their last if `tiesToEven`.
LANE_INLINE uint32_t toTf32(uint32_t bits, uint32_t bias, uint32_t tiesToEven,
                            uint32_t staysFinite) {
  uint32_t rounded = (bits + bias + (bits >> 13 & tiesToEven)) & Tf32Bits;
  if ((rounded & ~FloatSign) == FloatInfinity)
    rounded = (rounded - staysFinite) & Tf32Bits;
  return (bits & ~FloatSign) > FloatInfinity ? Tf32Bits & ~FloatSign : rounded;
}

int64_t lowestOf(Type type) {
  return type.kind == Type::Signed ? INT64_MIN >> (64 - type.bits) : 0;
}

uint64_t highestOf(Type type) {
  return UINT64_MAX >> (64 - type.bits + (type.kind == Type::Signed));
}

/// One `cvt` from `from` to `to`.
class Conversion {
public:
  explicit Conversion(Decoder &decoder)
      : decoder(decoder), to(decoder.takeType()), from(decoder.takeType()),
        flushes(decoder.take("ftz")), saturates(decoder.take("sat")),
        rectifies(decoder.take("relu")), staysFinite(decoder.take("satfinite")),
        rounding(takeRounding(decoder)),
        integerRounding(takeRounding(decoder, /*toInteger=*/true)) {}

  void decode() {
    checkForm();
    Value result = convertOperand(1);
    if (to.isPair)
      result = decoder.apply<packHalves>(result, convertOperand(2));
    decoder.setResult(0, to, result, Fit::OrWider);
  }

private:
  void checkForm() {
    decoder.require(from.kind != Type::Bits && to.kind != Type::Bits &&
                    to != Pred && (from.isInteger() || from.isFloat()) &&
                    !from.isPair);
    bool onlyFromSingle =
        to.isPair || to.kind == Type::Tf32 || rectifies || staysFinite;
    decoder.require(!onlyFromSingle ||
                    (from == F32 && (to.isHalf() || to.kind == Type::Tf32)));
    bool hasBFloat = to.kind == Type::BFloat || from.kind == Type::BFloat;
    if (onlyFromSingle || hasBFloat)
      decoder.requireArchitecture(80);
    if (hasBFloat && to != F32 && from != F32)
      decoder.requireArchitecture(90);

    if (to.isFloat() && !rounding &&
        (from.isInteger() || to.isPair || to.bits < from.bits))
      decoder.refuse("needs a rounding modifier such as .rn");
    if (to.isInteger() && from.isFloat() && !integerRounding)
      decoder.refuse("needs a rounding modifier such as .rzi");
  }

  Value convertOperand(unsigned index) {
    Value value = decoder.source(index, from, Fit::OrWider);
    if (from.isInteger())
      return to.isInteger() ? integerToInteger(value) : integerToFloat(value);

    if (from.isHalf())
      value = from.kind == Type::BFloat ? decoder.apply<&BFloat::decode>(value)
                                        : decoder.apply<&Half::decode>(value);
    if (flushes && from == F32)
      value = flushSubnormals(decoder, F32, value);
    if (integerRounding)
      value = value.isWide ? applyRounded<roundToInteger<double>>(
                                 decoder, *integerRounding, value)
                           : applyRounded<roundToInteger<float>>(
                                 decoder, *integerRounding, value);
    return to.isInteger() ? floatToInteger(value) : floatToFloat(value);
  }

  Value wide(uint64_t bits) { return decoder.constant(bits, true); }

  Value integerToInteger(Value value) {
    if (saturates) {
      value = decoder.extend(value, from, true);
      Value highest = wide(std::min(highestOf(to), highestOf(from)));
      value = from.kind == Type::Signed
                  ? decoder.applyScalar<clampInteger<int64_t>>(
                        value, wide(lowestOf(to)), highest)
                  : decoder.applyScalar<clampInteger<uint64_t>>(value, wide(0),
                                                                highest);
    } else if (to.bits > from.bits) {
      value = decoder.extend(value, from, to.bits == 64);
    }
    return to.bits == 64 ? value : decoder.narrow(value);
  }

  template <typename Integer>
  Value integerToFloatFrom(Value value) {
    if (to == F64)
      return applyRounded<convert<double, Integer>>(decoder, *rounding, value);
    if (to == F32)
      return applyRounded<convert<float, Integer>>(decoder, *rounding, value);
    return decoder.applyScalar<integerToOddFloat<Integer>>(value);
  }

  Value integerToFloat(Value value) {
    value = decoder.extend(value, from, true);
    return floatToFloat(from.kind == Type::Signed
                            ? integerToFloatFrom<int64_t>(value)
                            : integerToFloatFrom<uint64_t>(value));
  }

  Value floatToInteger(Value value) {
    if (!value.isWide)
      value = decoder.apply<convert<double, float>>(value);
    // The ISA gives NaN the top bit alone if either type has 64 bits.
    Value ofNaN =
        wide(from == F64 || to.bits == 64 ? uint64_t{1} << (to.bits - 1) : 0);
    Value lowest = wide(lowestOf(to)), highest = wide(highestOf(to));
    value = to.kind == Type::Signed
                ? decoder.applyScalar<toInteger<int64_t>>(value, lowest,
                                                          highest, ofNaN)
                : decoder.applyScalar<toInteger<uint64_t>>(value, lowest,
                                                           highest, ofNaN);
    return to.bits == 64 ? value : decoder.narrow(value);
  }

  Value floatToFloat(Value value) {
    if (saturates)
      value = value.isWide ? decoder.applyScalar<saturateFloat<double>>(value)
                           : decoder.apply<saturateFloat<float>>(value);
    if (rectifies)
      value = decoder.apply<rectify>(value);
    if (to.kind == Type::Tf32)
      return floatToTf32(value);
    if (to.isHalf())
      return to.kind == Type::BFloat ? floatToHalf<BFloat>(value)
                                     : floatToHalf<Half>(value);
    if (to == F64)
      return value.isWide ? value
                          : decoder.apply<convert<double, float>>(value);
    if (value.isWide)
      value = applyRounded<convert<float, double>>(decoder, *rounding, value);
    return flushes ? flushSubnormals(decoder, F32, value) : value;
  }

  template <typename Format>
  Value floatToHalf(Value value) {
    if (value.isWide)
      value = decoder.applyScalar<roundToOdd>(value);
    if (rounding.value_or(FE_TONEAREST) == FE_TONEAREST)
      value = decoder.apply<&Format::encode>(value);
    else
      value = decoder.applyScalar<encodeDirected<Format>>(
          value, decoder.constant(*rounding));
    return staysFinite ? decoder.applyScalar<finiteHalf>(
                             value, decoder.constant(Format::Infinity))
                       : value;
  }

  Value floatToTf32(Value value) {
    bool tiesAway = !rounding && decoder.take("rna");
    bool tiesToEven = rounding == FE_TONEAREST;
    decoder.require(tiesAway || tiesToEven || rounding == FE_TOWARDZERO);
    if (!tiesAway)
      decoder.requireArchitecture(90);
    uint32_t bias = tiesAway ? 0x1000 : tiesToEven ? 0xfff : 0;
    return decoder.apply<toTf32>(value, decoder.constant(bias),
                                 decoder.constant(tiesToEven),
                                 decoder.constant(staysFinite));
  }

  Decoder &decoder;
  const Type to, from;
  const bool flushes, saturates, rectifies, staysFinite;
  const std::optional<int> rounding, integerRounding;
};

} // namespace

void decodeConvert(Decoder &decoder) { Conversion(decoder).decode(); }

} // namespace convopt::emulator
