// Binary floating-point formats, converted fast enough for whole tensors.
// APFloat gives the same bits, but takes several times as long.

#ifndef CONVOPT_SUPPORT_NUMBERS_H
#define CONVOPT_SUPPORT_NUMBERS_H

#include <cstdint>

namespace convopt {

/// An IEEE 754 format of at most 32 bits.
struct FloatFormat {
  int exponentBits, fractionBits;

  double decode(uint32_t bits) const;
  /// Rounds once, to nearest, with ties to even.
  uint32_t encode(double value) const;

  /// The gap between 1 and the next value.
  double epsilon() const;
  /// The least positive value, and the greatest finite one.
  double tiniest() const { return decode(1); }
  double largest() const { return decode(infinity() - 1); }

private:
  uint32_t infinity() const {
    return ((1u << exponentBits) - 1) << fractionBits;
  }
  int minExponent() const { return 2 - (1 << (exponentBits - 1)); }
};

constexpr FloatFormat kF32{8, 23}, kF16{5, 10}, kBF16{8, 7};

} // namespace convopt

#endif // CONVOPT_SUPPORT_NUMBERS_H
