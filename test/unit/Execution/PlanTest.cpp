#include "convopt/Program/Plan.h"

#include "../Errors.h"

using namespace convopt;

static const Size n = Size::symbol(0), w = Size::symbol(1);

static Expected<uint64_t> workspace(Size bytes, ArrayRef<int64_t> sizes) {
  Function function{"main", {{"n", {0, kMaxExtent}}, {"w", {0, kMaxExtent}}}};
  function.variants = {{{{0, kMaxExtent}, {0, kMaxExtent}},
                        {1, 1},
                        {{w + 2, {3, INT64_MAX}, "the padded width"}},
                        std::move(bytes)}};
  return Plan({Target::fallback(), "", {}, {function}})
      .workspaceBytes(0, sizes);
}

TEST(Plan, EvaluatesAsSizeDoes) {
  Size bytes = (n * (w - n * 3).floorDiv(2) * 6 + 9999).alignUp(256);
  for (int64_t batch : {0, 1, 7})
    for (int64_t width : {1, 2, 20, 1001})
      EXPECT_EQ(int64_t(must(workspace(bytes, {batch, width}))),
                bytes.evaluate({batch, width}));
}

TEST(Plan, NamesWhatIsOutOfRange) {
  EXPECT_EQ(errorOf(workspace(0, {-1, 4})),
            "the size 'n' is -1, but must be at least 0");
  EXPECT_EQ(errorOf(workspace(0, {1, 0})),
            "the padded width is 2, but must be at least 3");
  EXPECT_THAT(errorOf(workspace(n * w * 64, {1 << 30, 1 << 30})),
              testing::HasSubstr("the workspace's size overflows"));
}

TEST(Plan, EvaluatesASharedNodeOnce) {
  // Each step is (x + x) / 2 + 1, so as a tree this has 2^200 leaves. It also
  // has more nodes than the evaluator has slots.
  constexpr int kSteps = 200;
  std::vector<ConvOptRtNode> nodes{{CONVOPT_RT_LITERAL, 0, 0, 1},
                                   {CONVOPT_RT_LITERAL, 0, 0, 1000}};
  auto last = [&] { return ConvOptRtExpr(nodes.size() - 1); };
  for (int step = 0; step < kSteps; ++step) {
    nodes.push_back({CONVOPT_RT_ADD, last(), last()});
    nodes.push_back({CONVOPT_RT_DIVIDE, last(), 0, 2});
    nodes.push_back({CONVOPT_RT_ADD, last(), 0});
  }
  // By now, the slot of the first step's result holds a later node.
  nodes.push_back({CONVOPT_RT_ADD, last(), 4});

  ConvOptRtVariant variant{.workspaceBytes = last()};
  ConvOptRtFunction function{.variants = &variant, .variantCount = 1};
  ConvOptRtPlan plan{.functions = &function, .nodes = nodes.data()};
  size_t bytes = 0;
  EXPECT_EQ(convoptRtWorkspaceSize(&plan, 0, nullptr, &bytes, nullptr),
            CONVOPT_RT_SUCCESS);
  EXPECT_EQ(bytes, 1000U + kSteps + 1001);
}
