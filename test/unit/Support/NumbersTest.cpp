#include "convopt/Support/Numbers.h"

#include "llvm/ADT/APFloat.h"

#include <cmath>
#include <gtest/gtest.h>

using namespace convopt;
using llvm::APFloat;

static uint32_t encodeSlowly(double value, const llvm::fltSemantics &format) {
  APFloat number(value);
  bool inexact = false;
  number.convert(format, APFloat::rmNearestTiesToEven, &inexact);
  return number.bitcastToAPInt().getZExtValue();
}

/// Tries every `step`-th value, the tie above it, and that tie's neighbours.
static void compare(FloatFormat ours, const llvm::fltSemantics &theirs,
                    uint32_t step) {
  unsigned width = APFloat::getSizeInBits(theirs);
  for (uint64_t bits = 0; bits < uint64_t(1) << width; bits += step) {
    double value = APFloat(theirs, llvm::APInt(width, bits)).convertToDouble();
    if (std::isnan(value)) {
      ASSERT_TRUE(std::isnan(ours.decode(bits)));
      continue;
    }
    ASSERT_EQ(ours.decode(bits), value);
    ASSERT_EQ(ours.encode(value), bits);
    double tie = (value + ours.decode(bits + 1)) / 2;
    if (std::isnan(tie))
      continue;
    for (double near : {tie, tie * (1 - 0x1p-50), tie * (1 + 0x1p-50)})
      ASSERT_EQ(ours.encode(near), encodeSlowly(near, theirs)) << near;
  }
}

TEST(FloatFormat, AgreesWithAPFloat) {
  compare(kF16, APFloat::IEEEhalf(), 1);
  compare(kBF16, APFloat::BFloat(), 1);
  compare(kF32, APFloat::IEEEsingle(), 65521);
}

TEST(FloatFormat, Extremes) {
  EXPECT_EQ(kF16.largest(), 65504);
  EXPECT_EQ(kF16.tiniest(), 0x1p-24);
  EXPECT_EQ(kF16.encode(65519.9), 0x7BFFu);
  EXPECT_EQ(kF16.encode(65520), 0x7C00u);
  EXPECT_EQ(kF16.encode(-1e300), 0xFC00u);
  EXPECT_EQ(kF32.encode(1e-320), 0u);
  EXPECT_TRUE(std::isnan(kBF16.decode(kBF16.encode(NAN))));
}
