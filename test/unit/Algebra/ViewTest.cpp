#include "convopt/Algebra/View.h"

#include "gtest/gtest.h"

using namespace convopt;

/// A one-dimensional channels-last image, as pixels by taps and channels.
static View image(const Size &batch, int64_t width, int64_t channels,
                  int64_t taps, int64_t pad) {
  View view{.offset = -pad * channels};
  view.addGuard(-pad, width);
  view.dims[Rows] = {{"n", batch, width * channels},
                     {"q", width + 2 * pad - taps + 1, channels, {1}}};
  view.dims[Cols] = {{"s", taps, channels, {1}}, {"c", channels, 1}};
  return view;
}

TEST(View, APointwiseConvolutionIsAMatrix) {
  View view = image(8, 56, 64, 1, 0).simplified();
  EXPECT_TRUE(view.guards.empty());
  EXPECT_EQ(view.dims[Rows].size(), 1u);
  EXPECT_EQ(view.dims[Cols].size(), 1u);
}

TEST(View, PaddingKeepsItsGuardAndItsTaps) {
  View view = image(8, 56, 64, 3, 1).simplified();
  EXPECT_EQ(view.guards.size(), 1u);
  EXPECT_EQ(view.dims[Cols].size(), 2u);
}

TEST(View, VectorsDivideEveryStep) {
  EXPECT_EQ(image(8, 56, 64, 3, 1).vectorWidth(Cols, 8), 8);
  EXPECT_EQ(image(8, 56, 12, 3, 1).vectorWidth(Cols, 8), 4);
  EXPECT_EQ(image(8, 56, 3, 3, 1).vectorWidth(Cols, 8), 1);
  EXPECT_EQ(image(8, 56, 64, 3, 1).vectorWidth(Rows, 8), 1);
}

TEST(View, SplitsWhereAStepStaysWithinOneTap) {
  EXPECT_TRUE(image(8, 56, 64, 3, 1).splitsAt(Cols, 32));
  EXPECT_FALSE(image(8, 56, 48, 3, 1).splitsAt(Cols, 32));
}

TEST(View, NeedsWideOffsetsUnlessARangeRulesThemOut) {
  View view = image(Size::symbol(0), 1024, 1024, 3, 1);
  EXPECT_FALSE(view.fitsInt32({}));
  EXPECT_TRUE(view.fitsInt32({{1, 2000}}));
  EXPECT_FALSE(view.fitsInt32({{1, 2049}}));
}
