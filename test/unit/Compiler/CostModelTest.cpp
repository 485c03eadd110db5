// Orderings that the cost model must get right, one for each of its mechanisms.

#include "../Errors.h"
#include "Modules.h"
#include "convopt/Compiler/Source.h"
#include "convopt/Compiler/Space.h"

using namespace convopt;

static Expected<std::vector<Candidate>> rank(const std::string &text,
                                             StringRef gpu, StringRef pins) {
  auto source = must(Source::parse(llvm::MemoryBuffer::getMemBuffer(text)));
  return rankConfigs(must(source->findProblems({})).at(0),
                     must(Target::parse(gpu)), must(Config::parse(pins)));
}

/// Of the model's first choice within `pins`.
static Prediction rate(const std::string &text, StringRef gpu,
                       const std::string &pins) {
  return must(rank(text, gpu, pins)).front().terms;
}

static std::string matrix(int rows, int cols) {
  return llvm::formatv("{0}x{1}", rows, cols);
}

/// Both operands lie along the sum.
static std::string linear(int m, int n, int k) {
  return moduleOf("matmul", "{transpose_b}",
                  {matrix(m, k), matrix(n, k), matrix(m, n)});
}

static std::string tf32(int m, int n, int k, bool isTransposed = true) {
  return moduleOf(
      "matmul",
      isTransposed ? "{precision = \"tf32\", transpose_b}"
                   : "{precision = \"tf32\"}",
      {matrix(m, k), isTransposed ? matrix(n, k) : matrix(k, n), matrix(m, n)},
      "f32");
}

static std::string attention(int width, StringRef attributes = "") {
  std::string shape = "8x16x" + matrix(2048, width);
  return moduleOf("attention", attributes, {shape, shape, shape, shape});
}

TEST(CostModelTest, StoresCostWhatTheThreadsLayoutTouches) {
  // The view is the same, and the wider tile loads less. But it is too large to
  // stage, so each of a warp's stores touches eight lines for 256 bytes.
  std::string text = tf32(16384, 4096, 8),
              pins = "atom=mma,tile_m=128,warps_m=2,warps_n=4,split_k=1,";
  EXPECT_GT(rate(text, "h100", pins + "tile_n=256").l2,
            1.5 * rate(text, "h100", pins + "tile_n=128").l2);
}

TEST(CostModelTest, ExponentialsBoundNarrowAttention) {
  std::string pins = "atom=wgmma,tile_m=128,tile_n=128,split_k=1";
  Prediction narrow = rate(attention(16), "h100", pins);
  EXPECT_DOUBLE_EQ(narrow.math, rate(attention(32), "h100", pins).math);
  // No number of warps gets more than 16 of them from an SM in a cycle.
  EXPECT_GT(narrow.seconds, 8 * 16 * 2048.0 * 2048 / (16 * 132 * 1.83e9));
}

TEST(CostModelTest, ATransposingLoadIsNoAsynchronousCopy) {
  std::string across = tf32(1024, 1024, 4096, /*isTransposed=*/false),
              pins = "atom=wgmma,producer=0,tile_m=64,tile_n=64,tile_k=32,"
                     "prefetch=0,split_k=1,";
  auto latency = [&](const std::string &text, const char *stages) {
    return rate(text, "h100", pins + stages).latency;
  };
  // A copy can be several steps ahead. What goes through registers cannot.
  std::string copied = linear(1024, 1024, 4096);
  EXPECT_LT(latency(copied, "stages=5"), 0.9 * latency(copied, "stages=2"));
  EXPECT_GE(latency(across, "stages=5"), latency(across, "stages=2"));
  EXPECT_GT(rate(across, "h100", pins + "stages=2").shared,
            rate(tf32(1024, 1024, 4096), "h100", pins + "stages=2").shared);
}

TEST(CostModelTest, GroupedTilesAreReadAgainLessOften) {
  std::string pins = "producer=1,tile_m=128,tile_n=256,tile_k=64,split_k=1";
  auto dram = [&](int rowTiles) {
    return rate(linear(rowTiles * 128, 28672, 8192), "h100", pins).dram;
  };
  // Each row of tiles alone would read all of the second operand.
  for (int rowTiles : {63, 64, 65})
    EXPECT_LT(4 * dram(rowTiles), rowTiles * dram(1));
}

TEST(CostModelTest, WhatFitsL2IsReadOnce) {
  std::string text = linear(1024, 1024, 1024), pins = "tile_k=64,split_k=1,";
  EXPECT_DOUBLE_EQ(rate(text, "a100", pins + "tile_m=32,tile_n=32").dram,
                   rate(text, "a100", pins + "tile_m=128,tile_n=128").dram);
}

TEST(CostModelTest, DramIsSlowerForPartsOfLines) {
  std::string text = linear(131072, 128, 512), pins = "tile_n=128,split_k=1,";
  auto dram = [&](const char *depth) {
    return rate(text, "a100", pins + depth).dram;
  };
  EXPECT_GT(dram("tile_k=32"), 1.1 * dram("tile_k=64"));
  EXPECT_DOUBLE_EQ(dram("tile_k=64"), dram("tile_k=128"));
}

/// A channels-first 3x3 stem whose results have this width.
static std::string stem(int batch, int width) {
  return moduleOf("conv", "{layout = \"nchw\", filter_layout = \"oihw\"}",
                  {llvm::formatv("{0}x3x226x{1}", batch, width + 2), "64x3x3x3",
                   llvm::formatv("{0}x64x224x{1}", batch, width)});
}

TEST(CostModelTest, DramCompletesTheSectorsThatPatchesShare) {
  auto cost = [](int batch, int width) {
    auto dram = [&](const char *patch) {
      return rate(stem(batch, width), "h100",
                  std::string("im2win=shared,planar=1,tile_m=256,") + patch)
          .dram;
    };
    return dram("patch_w=32") / dram("patch_w=256");
  };
  EXPECT_GT(cost(128, 222), 1.5);
  // Not if the rows are aligned, nor if the result stays in L2.
  EXPECT_LT(cost(128, 256), 1.05);
  EXPECT_LT(cost(3, 222), 1.05 * cost(3, 224));
}

TEST(CostModelTest, TheFirstChoiceCutsFewUnalignedRows) {
  Config first = must(rank(stem(128, 222), "h100", "im2win=shared"))[0].config;
  EXPECT_GE(first[Key::PatchW], 128) << first.str();
}

TEST(CostModelTest, MulticastPaysOnlyForWideResults) {
  auto cluster = [](int m, int n, int k) {
    return must(rank(linear(m, n, k), "h100", ""))[0].config[Key::Cluster];
  };
  EXPECT_EQ(cluster(25088, 256, 2304), 1);
  EXPECT_EQ(cluster(4096, 4096, 4096), 2);
}

TEST(CostModelTest, ClustersOfSixReachFewerMultiprocessors) {
  // An H100 holds 17 of them at once.
  auto seconds = [](int tiles) {
    return rate(linear(64 * tiles, 64, 49152), "h100",
                "atom=wgmma,tile_m=64,tile_n=64,tile_k=128,stages=5,split_k=6,"
                "cluster_sum=1")
        .latency;
  };
  EXPECT_LT(seconds(17), 1.1 * seconds(16));
  EXPECT_GT(seconds(18), 1.3 * seconds(17));
}

TEST(CostModelTest, EachGpuHasItsOwnL2Rate) {
  auto l2 = [](StringRef gpu) {
    return rate(linear(4096, 4096, 4096), gpu,
                "atom=mma,tile_m=64,tile_n=64,tile_k=64,split_k=1")
        .l2;
  };
  // Their measured rates are 4.2, 5.0 and 9.8 TB/s.
  EXPECT_NEAR(l2("a100") / l2("rtx4090"), 5.0 / 4.2, 0.05);
  EXPECT_NEAR(l2("a100") / l2("h200"), 9.8 / 4.2, 0.1);
}

TEST(CostModelTest, ManyTinyStepsDoNotBeatAFewLongOnes) {
  // DRAM bounds both, and the ring of the first holds less.
  std::string text = linear(401408, 256, 64),
              pins = "producer=1,tile_m=128,tile_n=256,";
  EXPECT_GT(rate(text, "h100", pins + "tile_k=16,stages=6").seconds,
            rate(text, "h100", pins + "tile_k=64,stages=3").seconds);
}

TEST(CostModelTest, CausalBlocksTakeHalfOfTheSteps) {
  // Of 16 steps, the blocks take 1, 2, ... 16.
  std::string pins = "atom=mma,tile_m=128,tile_n=128,warps_m=8,split_k=1";
  EXPECT_NEAR(
      rate(attention(64, "{causal = \"top_left\"}"), "a100", pins).math /
          rate(attention(64), "a100", pins).math,
      8.5 / 16, 0.001);
}

TEST(CostModelTest, AttentionTakesAboutTheRegistersOfPtxas) {
  // As ptxas 13.0 counts them.
  const std::pair<const char *, int> counts[] = {
      {"tile_n=32,warps_m=4,hoist=1,prefetch=1", 201},
      {"tile_n=32,warps_m=4,hoist=0,prefetch=0", 167},
      {"tile_n=64,warps_m=4,hoist=1,prefetch=1", 240},
      {"tile_n=64,warps_m=4,hoist=0,prefetch=1", 218},
      {"tile_n=64,warps_m=8,hoist=0,prefetch=0", 136}};
  for (auto [pins, registers] : counts)
    EXPECT_NEAR(rate(attention(64), "a100",
                     std::string("tile_m=128,stages=3,split_k=1,") + pins)
                    .registers,
                registers, 0.1 * registers)
        << pins;
}

TEST(CostModelTest, AWgmmaMustFitTheRegistersAtLaunch) {
  std::string text = linear(1536, 1536, 1024);
  EXPECT_EQ(rate(text, "h100", "warps_m=12,tile_n=192").residentBlocks, 1);
  EXPECT_EQ(llvm::toString(rank(text, "h100",
                                "atom=wgmma,producer=1,tile_m=192,tile_n=256,"
                                "warps_m=12")
                               .takeError()),
            "a wgmma of 256 columns does not fit the registers of warps_m=12, "
            "which have room for 192; shrink the tile or use fewer warps");
}
