#include "convopt/Support/Numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>

using namespace convopt;

static double powerOfTwo(int exponent) {
  return std::bit_cast<double>(uint64_t(exponent + 1023) << 52);
}

double FloatFormat::epsilon() const { return powerOfTwo(-fractionBits); }

// Both directions count a magnitude in steps of its binade's spacing. The
// subnormals share the first binade's, and a carry moves on to the next binade.

double FloatFormat::decode(uint32_t bits) const {
  uint32_t sign = 1u << (exponentBits + fractionBits);
  uint32_t magnitude = bits & (sign - 1);
  int binade = std::max(int(magnitude >> fractionBits) - 1, 0);
  double value = (magnitude - (uint32_t(binade) << fractionBits)) *
                 powerOfTwo(minExponent() + binade - fractionBits);
  if (magnitude >= infinity())
    value = magnitude == infinity() ? INFINITY : NAN;
  return std::copysign(value, 0.5 - bool(bits & sign));
}

uint32_t FloatFormat::encode(double value) const {
  if (std::isnan(value))
    return infinity() | 1u << (fractionBits - 1);
  uint32_t sign = uint32_t(std::signbit(value))
                  << (exponentBits + fractionBits);
  double magnitude = std::abs(value);
  int exponent = std::max(int(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023,
                          minExponent());
  if (exponent > 1 - minExponent())
    return sign | infinity();
  auto steps =
      uint32_t(std::nearbyint(magnitude * powerOfTwo(fractionBits - exponent)));
  return sign | ((uint32_t(exponent - minExponent()) << fractionBits) + steps);
}
