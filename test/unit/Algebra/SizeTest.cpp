#include "convopt/Algebra/Size.h"

#include "gtest/gtest.h"

using namespace convopt;

static const Size s0 = Size::symbol(0), s1 = Size::symbol(1);

TEST(Size, EqualPolynomialsCompareEqual) {
  EXPECT_TRUE((s0 + 1) * (s1 - 1) == s1 * s0 - s0 + s1 - 1);
  EXPECT_EQ((s0 * s1 - s1 * s0).constant(), 0);
}

TEST(Size, DividesExactlyWhereItCan) {
  EXPECT_TRUE((s0 * 6 + 4).floorDiv(2) == s0 * 3 + 2);
  EXPECT_TRUE((s0 * 6).isMultipleOf(3));
  EXPECT_FALSE((s0 * 6).isMultipleOf(4));
}

TEST(Size, RoundsQuotientsTowardsMinusInfinity) {
  Size output = (s0 - 7).floorDiv(2) + 1;
  EXPECT_EQ(output.evaluate({230}), 112);
  EXPECT_EQ(output.evaluate({6}), 0);
  EXPECT_EQ(s0.alignUp(8).evaluate({9}), 16);
}

TEST(Size, BoundsItsValue) {
  Interval range = (s0 * s1 - 3).range({{1, 4}, {2, 5}});
  EXPECT_EQ(range.min, -1);
  EXPECT_EQ(range.max, 17);
}

TEST(Size, SaturatesInsteadOfOverflowing) {
  EXPECT_EQ((s0 * s0 * s0).evaluate({kMaxExtent}), INT64_MAX);
}
