// Legality and the cost model trust a description's shared bytes, and never see
// the kernel. So the passes must allocate just those, in any configuration.

#include "../Errors.h"
#include "Modules.h"
#include "convopt/Algebra/SharedLayout.h"
#include "convopt/Compiler/Source.h"
#include "convopt/Compiler/Space.h"
#include "convopt/Dialect/ConvOpt/Describe.h"
#include "convopt/Schedule/Resources.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

#include <random>

using namespace convopt;

constexpr int kDrawsFromEachSpace = 6;

static std::string attention(StringRef attributes, const std::string &width,
                             const std::string &element = "f16") {
  std::string query = "1x2x256x" + width, key = "1x2x600x" + width;
  return moduleOf("attention", attributes, {query, key, key, query}, element);
}

static std::vector<std::string> programs() {
  return {
      moduleOf("matmul", "", {"256x192", "192x160", "256x160"}),
      moduleOf("matmul", "", {"100x70", "70x50", "100x50"}, "f32"),
      moduleOf("matmul", "{precision = \"tf32\", transpose_b}",
               {"256x128", "64x128", "256x64"}, "f32"),
      moduleOf("conv", "", {"2x3x16x16", "16x3x3x3", "2x16x14x14"}),
      moduleOf("conv", "", {"1x96x10x10", "32x96x3x3", "1x32x8x8"}, "bf16"),
      moduleOf("conv", "{groups = 32}",
               {"2x32x20x20", "32x1x5x5", "2x32x16x16"}),
      moduleOf("conv", "{groups = 16}", {"1x16x140", "16x1x41", "1x16x100"},
               "f32"),
      moduleOf("conv", "{config = #tile.config<winograd = shared>}",
               {"2x32x13x13", "40x32x3x3", "2x40x11x11"}, "f32"),
      moduleOf("conv_transpose", "{strides = [2, 2]}",
               {"1x16x8x8", "16x16x3x3", "1x16x17x17"}),
      moduleOf("conv_filter_grad", "", {"2x16x8x8", "2x16x6x6", "16x16x3x3"}),
      attention("", "64"),
      attention("{causal = \"top_left\"}", "40"),
      attention("{precision = \"tf32\"}", "32", "f32"),
      R"(!q = tensor<2x2x100x32xf16>
         func.func @main(%q: !q, %m: tensor<1x1x100x100xi1>, %n: tensor<2xi32>) -> !q {
           %y = convopt.attention %q, %q, %q mask(%m : tensor<1x1x100x100xi1>)
               kv_lengths(%n : tensor<2xi32>) : (!q, !q, !q) -> !q
           return %y : !q
         })",
      R"(!t = tensor<256x256xf16>
         func.func @main(%a: !t, %b: !t, %residual: !t) -> !t {
           %c = convopt.matmul %a, %b : (!t, !t) -> !t
           %y = arith.addf %c, %residual : !t
           return %y : !t
         })",
      R"(!t = tensor<256x128xf16>
         !w = tensor<128x128xf16>
         func.func @main(%a: !t, %b: !w, %residual: !t) -> (!t, !t) {
           %c = convopt.matmul %a, %b : (!t, !w) -> !t
           %h = arith.addf %c, %residual : !t
           %y = convopt.matmul %h, %b {convopt.back_to_back = true} : (!t, !w) -> !t
           return %y, %h : !t, !t
         })",
  };
}

static void run(ModuleOp module, const std::string &pipeline) {
  PassManager passes(module.getContext());
  passes.enableVerifier(false);
  if (failed(parsePassPipeline(pipeline, passes)) || failed(passes.run(module)))
    throw std::runtime_error("cannot run " + pipeline);
}

/// All that a description counts and the allocator may save.
static int64_t spareBytes(const tile::KernelDescription &description,
                          const Config &config) {
  auto buffer = [&](int cols, int bytes) {
    return llvm::alignTo(config[Key::TileM] * cols * bytes, kBufferAlignment);
  };
  int64_t spare = 0;
  // The result may leave unstaged, and the barriers may fit into padding.
  if (config[Key::Producer])
    spare += config.tilesAtOnce() * config[Key::StoreStages] *
                 buffer(tile::stagedColumns(description, config), 2) +
             kBufferAlignment;
  else if (config[Key::Resident])
    spare +=
        buffer(config[Key::TileN], description.outputs.front().elementBytes());
  for (const tile::Output &output : description.outputs)
    if (output.isEachStep && !config[Key::Producer])
      spare += buffer(config[Key::TileN], output.elementBytes());
  // With one stage, a chained operand may take the buffer of a spent one.
  for (const tile::Product &product : description.products)
    if (product.isChained() && config[Key::Stages] == 1 &&
        !tile::chainsInRegisters(description, config))
      spare += buffer(description.lengthOf(product.depth, config),
                      bytesOf(description.operands));
  return spare;
}

static void expectAllocation(const tile::KernelDescription &description,
                             func::FuncOp kernel) {
  SCOPED_TRACE(kernel.getName().str());
  Config config = tile::configOf(kernel);
  const tile::Output &output = description.outputs.front();
  int64_t allocated = kernel->getAttrOfType<IntegerAttr>(tile::kSharedBytesAttr)
                          .getInt(),
          described = tile::sharedBytes(description, config);
  // The layouts decide whether a result is staged, and in how many parts.
  int64_t staged = tile::stagingBytes(description, output, config,
                                      *tile::targetOf(kernel).architecture);
  EXPECT_LE(allocated, std::max(described, staged));
  EXPECT_GE(int64_t(llvm::alignTo(allocated, kBufferAlignment)),
            described - spareBytes(description, config));
}

/// Takes the problem to allocated kernels, and checks each of them.
static void expectAllocations(const Problem &problem, const Target &target,
                              const Config &config) {
  SCOPED_TRACE(config.str());
  OwningOpRef<ModuleOp> module = problem.module.get().clone();
  run(*module, llvm::formatv("convopt-configure{{target={0} config={1}},"
                             "convopt-im2win,convopt-pack-operands,"
                             "convopt-form-contractions",
                             target.str(), config.str()));
  std::vector<tile::KernelDescription> descriptions;
  module->walk([&](Operation *op) {
    if (hasViews(op))
      descriptions.push_back(describeKernel(op));
  });
  run(*module, "convopt-tile,convopt-promote-shared,convopt-specialize-warps,"
               "convopt-double-buffer,convopt-allocate-shared");
  auto kernels =
      llvm::filter_to_vector(module->getOps<func::FuncOp>(), tile::isKernel);
  ASSERT_EQ(kernels.size(), descriptions.size());
  for (auto [description, kernel] : llvm::zip_equal(descriptions, kernels))
    expectAllocation(description, kernel);
}

TEST(DescriptionTest, SharedBytesAreThoseAllocated) {
  registerPasses();
  // Fixed, unless --gtest_random_seed asks for other draws.
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  // The pins reach the parts of a space that are small, or not offered at all.
  const std::pair<StringRef, StringRef> spaces[] = {
      {"sm_75", ""},
      {"sm_80", "im2win=shared"},
      {"sm_80", "atom=fma,tile_m=64,warps_m=2"},
      {"sm_80", "stages=0,tile_m=32"},
      {"sm_90a", "atom=wgmma,producer=0"},
      {"sm_90a", "atom=wgmma,producer=1"},
      {"sm_80", "warps_k=4"},
      {"sm_90a", "cluster_sum=1"},
      {"sm_90a", "resident=1"},
      {"sm_90a", "ping_pong=1,store_stages=2"},
      {"sm_90a", "atom=wgmma,hoist=1,stages=2"}};
  int checked = 0;
  for (const std::string &text : programs()) {
    SCOPED_TRACE(text);
    auto source = must(Source::parse(llvm::MemoryBuffer::getMemBuffer(text)));
    std::vector<Problem> problems = must(source->findProblems({}));
    for (auto [name, pins] : spaces) {
      SCOPED_TRACE(name.str());
      Target target = must(Target::parse(name));
      // Some pins leave some ops nothing.
      auto space = llvm::expectedToOptional(
          rankConfigs(problems.at(0), target, must(Config::parse(pins))));
      for (int draw = 0; space && draw < kDrawsFromEachSpace; ++draw, ++checked)
        expectAllocations(problems.at(0), target,
                          (*space)[random() % space->size()].config);
    }
  }
  EXPECT_GT(checked, 70 * kDrawsFromEachSpace);
}
