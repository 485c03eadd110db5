// How large a sample is, where it lies, and what it costs.

#include "convopt/Execution/Check.h"

#include "../Errors.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"

using namespace convopt;

namespace {
/// Checks a product of 128 x depth by depth x 128, whose result nothing writes.
class SampleTest : public testing::Test {
protected:
  static constexpr int64_t kSide = 128, kCount = kSide * kSide;

  Checker checkerFor(int64_t depth) {
    for (int i = 0; i < 2; ++i)
      operands.arguments.push_back(allocate(depth));
    operands.results.push_back(allocate(kSide));
    must(operands.randomizeArguments(nullptr, /*seed=*/1, /*reach=*/0));
    must(operands.poisonResults());

    std::string text = llvm::formatv(
        R"("test.function"() ({{ ^entry(%a: {0}, %b: {0}):
             %c = "convopt.matmul"(%a, %b) {{transpose_b} : ({0}, {0}) -> {1}
             "test.return"(%c) : ({1}) -> ()
           }) : () -> ())",
        llvm::formatv("tensor<{0}x{1}xf32>", kSide, depth),
        llvm::formatv("tensor<{0}x{0}xf32>", kSide));
    mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
    context.allowUnregisteredDialects();
    auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
    return must(Checker::create(&module->getBody()->front(), operands,
                                Coverage::Sample));
  }

  DeviceTensor allocate(int64_t columns) {
    return must(DeviceTensor::allocate(
        *device, {ElementType::F32, {kSide, columns}, {columns, 1}, 16}, {}));
  }

  std::unique_ptr<Device> device = must(Device::open(DeviceKind::Emulator));
  Operands operands;
};
} // namespace

TEST_F(SampleTest, IsLargestWhereElementsAreCheap) {
  EXPECT_EQ(must(checkerFor(64).check()).checked, 8192);
}

TEST_F(SampleTest, StaysWithinItsWork) {
  EXPECT_EQ(must(checkerFor(1 << 15).check()).checked, 4096);
}

TEST_F(SampleTest, MeetsBothEndsAndEveryPartAtItsSmallest) {
  Checker checker = checkerFor(150'000);
  Verdict verdict = must(checker.check());
  EXPECT_EQ(verdict.checked, 1024);
  EXPECT_EQ(verdict.lastIndex, kCount - 1);
  EXPECT_THAT(verdict.firstWrong, testing::HasSubstr("at [0, 0] is unwritten"));

  // Of zeros and poison, only zeros are wrong by a finite error.
  constexpr int64_t kPartBytes = 4 * kCount / 32;
  DeviceTensor &result = operands.results[0];
  for (int64_t part = 0; part < 32; ++part) {
    must(result.poison());
    must(device->fill(result.address() + part * kPartBytes, 0, kPartBytes));
    EXPECT_GT(must(checker.check()).largestError, 0) << part;
  }
}
