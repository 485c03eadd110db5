// The driver API's contracts: contexts, handles, memory and launch limits.

#include "Harness.h"

#include <array>
#include <thread>

namespace {

using testing::HasSubstr;

class Driver : public EmulatorTest {
protected:
  using Extents = std::array<unsigned, 3>;

  static Handle emptyKernel(const std::string &directives = "") {
    return load(".version 8.7 .target sm_75 .address_size 64 .entry test() " +
                directives + " { ret; }");
  }

  static int launch(Handle function, Extents grid, Extents block,
                    unsigned sharedBytes = 0, void *parameter = nullptr) {
    return cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0],
                          block[1], block[2], sharedBytes, nullptr, &parameter,
                          nullptr);
  }
};

TEST_F(Driver, PlaysEachChip) {
  auto attribute = [](int key) {
    int value = 0;
    EXPECT_EQ(cuDeviceGetAttribute(&value, key, 0), Success);
    return value;
  };
  constexpr int Major = 75, Minor = 76, SharedOptIn = 97;
  for (auto [name, architecture, sharedKiB] : {std::tuple("sm_75", 75, 64),
                                               {"sm_80", 80, 163},
                                               {"sm_86", 86, 99},
                                               {"sm_89", 89, 99},
                                               {"sm_90a", 90, 227},
                                               {"sm_100", 100, 227},
                                               {"sm_120", 120, 99}}) {
    ASSERT_EQ(convoptEmulatorSetTarget(name), Success);
    EXPECT_EQ(10 * attribute(Major) + attribute(Minor), architecture);
    EXPECT_EQ(attribute(SharedOptIn), sharedKiB * 1024);
  }
  int device = 0;
  EXPECT_EQ(cuDeviceGet(&device, 1), InvalidDevice);
  EXPECT_EQ(convoptEmulatorSetTarget("sm_70"), InvalidValue);
}

TEST_F(Driver, EachThreadHasItsOwnStackOfContexts) {
  std::thread([] {
    uint64_t address = 0;
    Handle primary = nullptr, popped = nullptr;
    EXPECT_EQ(cuMemAlloc_v2(&address, 4), InvalidContext);
    ASSERT_EQ(cuDevicePrimaryCtxRetain(&primary, 0), Success);
    ASSERT_EQ(cuCtxPushCurrent_v2(primary), Success);
    EXPECT_EQ(cuMemAlloc_v2(&address, 4), Success);
    EXPECT_EQ(cuCtxDestroy_v2(primary), InvalidContext);
    EXPECT_EQ(cuCtxPopCurrent_v2(&popped), Success);
    EXPECT_EQ(popped, primary);
    EXPECT_EQ(cuCtxPopCurrent_v2(&popped), InvalidContext);
    EXPECT_EQ(cuDevicePrimaryCtxRelease_v2(0), Success);
    EXPECT_EQ(cuDevicePrimaryCtxRelease_v2(0), InvalidContext);
  }).join();
  Handle current = nullptr;
  EXPECT_EQ(cuCtxGetCurrent(&current), Success);
  EXPECT_EQ(current, context);
}

TEST_F(Driver, AContextOwnsItsFunctionsAndMemory) {
  Handle function = emptyKernel(), other = nullptr;
  uint64_t address = 0;
  ASSERT_EQ(cuCtxCreate_v2(&other, 0, 0), Success);
  EXPECT_EQ(launch(function, {1, 1, 1}, {1, 1, 1}), InvalidHandle);
  ASSERT_EQ(cuMemAlloc_v2(&address, 4), Success);
  ASSERT_EQ(cuCtxDestroy_v2(other), Success);
  EXPECT_EQ(cuMemFree_v2(address), InvalidValue);
  EXPECT_EQ(launch(function, {1, 1, 1}, {1, 1, 1}), Success);
}

TEST_F(Driver, ThreadsMayCallAtOnce) {
  Handle function = load(wrap("red.global.add.u32 [%data], 1;"));
  uint64_t address = 0;
  uint32_t count = 0;
  ASSERT_EQ(cuMemAlloc_v2(&address, 4), Success);
  ASSERT_EQ(cuMemcpyHtoD_v2(address, &count, 4), Success);
  auto work = [&] {
    cuCtxPushCurrent_v2(context);
    for (int round = 0; round < 50; ++round)
      EXPECT_EQ(launch(function, {2, 1, 1}, {1, 1, 1}, 0, &address), Success);
  };
  {
    std::jthread first(work), second(work), third(work);
  }
  ASSERT_EQ(cuMemcpyDtoH_v2(&count, address, 4), Success);
  EXPECT_EQ(count, 300u);
}

TEST_F(Driver, MemoryIsPoisonedAndBounded) {
  uint64_t address = 0;
  Words words(2);
  EXPECT_EQ(cuMemAlloc_v2(&address, 0), InvalidValue);
  EXPECT_EQ(cuMemAlloc_v2(&address, uint64_t{81} << 30), OutOfMemory);
  ASSERT_EQ(cuMemAlloc_v2(&address, 8), Success);
  EXPECT_EQ(cuMemsetD16Async(address + 1, 0, 1, nullptr), InvalidValue);
  EXPECT_EQ(cuMemsetD16Async(address + 4, 0x1234, 1, nullptr), Success);
  EXPECT_EQ(cuMemcpyDtoH_v2(words.data(), address + 4, 8), InvalidValue);
  EXPECT_EQ(cuMemcpyDtoH_v2(words.data(), address, 8), Success);
  EXPECT_EQ(words, (Words{0xffffffff, 0xffff1234}));
  EXPECT_EQ(cuMemFree_v2(address), Success);
  EXPECT_EQ(cuMemFree_v2(address), InvalidValue);
}

TEST_F(Driver, RunsChosenBlocksOverAHugeAllocation) {
  constexpr uint64_t Size = uint64_t{40} << 30, BlockBytes = 32;
  constexpr uint64_t Last = Size / BlockBytes - 1;
  Handle function = load(wrap("mov.u32 %r0, %ctaid.x; mad.wide.u32 %rd0, %r0, "
                              "32, %data; st.global.u32 [%rd0], %r0;"));
  uint64_t address = 0, chosen[] = {Last, Last + 1, 0};
  ASSERT_EQ(cuMemAlloc_v2(&address, Size), Success);
  convoptEmulatorSelectBlocks("test", chosen, 3);
  ASSERT_EQ(launch(function, {Last + 1, 1, 1}, {1, 1, 1}, 0, &address),
            Success);
  auto wordOf = [&](uint64_t block) {
    uint32_t word = 0;
    EXPECT_EQ(cuMemcpyDtoH_v2(&word, address + block * BlockBytes, 4), Success);
    return word;
  };
  EXPECT_EQ(wordOf(0), 0u);
  EXPECT_EQ(wordOf(Last), Last);
  EXPECT_EQ(wordOf(Last - 1), 0xffffffff);
  EXPECT_EQ(wordOf(Size / BlockBytes / 2), 0xffffffff);
}

TEST_F(Driver, EnforcesGridAndBlockLimits) {
  Handle function = emptyKernel();
  EXPECT_EQ(launch(function, {1, 65535, 1}, {1, 1, 1}), Success);
  EXPECT_EQ(launch(function, {1, 1, 1}, {4, 4, 64}), Success);
  for (Extents grid :
       {Extents{0, 1, 1}, {1u << 31, 1, 1}, {1, 65536, 1}, {1, 1, 65536}})
    EXPECT_EQ(launch(function, grid, {1, 1, 1}), InvalidValue);
  for (Extents block :
       {Extents{1, 0, 1}, {1025, 1, 1}, {1, 1, 65}, {32, 33, 1}})
    EXPECT_EQ(launch(function, {1, 1, 1}, block), InvalidValue);
  EXPECT_EQ(launch(emptyKernel(".reqntid 64"), {1, 1, 1}, {32, 2, 1}),
            InvalidValue);
  EXPECT_THAT(convoptEmulatorLastFault(), HasSubstr(".reqntid (64, 1, 1)"));
  EXPECT_EQ(launch(emptyKernel(".maxntid 64"), {1, 1, 1}, {32, 2, 1}), Success);
  EXPECT_EQ(launch(emptyKernel(".maxntid 64"), {1, 1, 1}, {65, 1, 1}),
            InvalidValue);
}

TEST_F(Driver, MoreThan48KiBOfSharedMemoryNeedsAnOptIn) {
  constexpr int MaxDynamicShared = 8, KiB = 1024;
  Handle function = load(wrap(""));
  uint64_t unused = 0;
  auto launchWith = [&](unsigned bytes) {
    return launch(function, {1, 1, 1}, {1, 1, 1}, bytes, &unused);
  };
  // The kernel has 4 KiB of its own.
  int limit = 0;
  EXPECT_EQ(cuFuncGetAttribute(&limit, MaxDynamicShared, function), Success);
  EXPECT_EQ(limit, 44 * KiB);
  EXPECT_EQ(launchWith(44 * KiB), Success);
  EXPECT_EQ(launchWith(44 * KiB + 1), InvalidValue);
  EXPECT_EQ(cuFuncSetAttribute(function, MaxDynamicShared, 159 * KiB + 1),
            InvalidValue);
  EXPECT_EQ(cuFuncSetAttribute(function, MaxDynamicShared, 159 * KiB), Success);
  EXPECT_EQ(launchWith(159 * KiB), Success);
}

TEST_F(Driver, TakesParametersAsOneBuffer) {
  Handle function = load(wrap("st.global.u32 [%data], 5;"));
  uint64_t address = 0;
  size_t size = sizeof(address);
  uint32_t word = 0;
  ASSERT_EQ(cuMemAlloc_v2(&address, 4), Success);
  void *extra[] = {reinterpret_cast<void *>(1), &address,
                   reinterpret_cast<void *>(2), &size, nullptr};
  EXPECT_EQ(
      cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra),
      Success);
  EXPECT_EQ(cuMemcpyDtoH_v2(&word, address, 4), Success);
  EXPECT_EQ(word, 5u);
  EXPECT_EQ(
      cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr),
      InvalidValue);
}

TEST_F(Driver, AFaultComesFromTheNextSynchronisationOnce) {
  uint64_t null = 0;
  EXPECT_EQ(launch(load(wrap("st.global.u32 [%data], 5;")), {1, 1, 1},
                   {1, 1, 1}, 0, &null),
            Success);
  EXPECT_EQ(launch(load(wrap("trap;")), {1, 1, 1}, {1, 1, 1}, 0, &null),
            Success);
  EXPECT_EQ(cuStreamSynchronize(nullptr), IllegalAddress);
  EXPECT_EQ(cuCtxSynchronize(), Success);
}

TEST_F(Driver, StreamsAndEvents) {
  Handle stream = nullptr, start = nullptr, end = nullptr;
  float milliseconds = -1;
  ASSERT_EQ(cuStreamCreate(&stream, 0), Success);
  ASSERT_EQ(cuEventCreate(&start, 0), Success);
  ASSERT_EQ(cuEventCreate(&end, 0), Success);
  EXPECT_EQ(cuEventRecord(start, stream), Success);
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, start, end), InvalidHandle);
  EXPECT_EQ(cuEventRecord(end, stream), Success);
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, start, end), Success);
  EXPECT_GE(milliseconds, 0);
  EXPECT_EQ(cuStreamDestroy_v2(stream), Success);
  EXPECT_EQ(cuStreamSynchronize(stream), InvalidHandle);
}

TEST_F(Driver, LooksUpFunctionsAndErrorsByName) {
  auto find = [](const char *name, int version) {
    void *function = nullptr;
    EXPECT_EQ(cuGetProcAddress_v2(name, &function, version, 0, nullptr),
              Success);
    return function;
  };
  EXPECT_EQ(find("cuMemAlloc", 12000), reinterpret_cast<void *>(cuMemAlloc_v2));
  EXPECT_EQ(find("cuCtxCreate", 11000),
            reinterpret_cast<void *>(cuCtxCreate_v2));
  EXPECT_EQ(find("cuCtxCreate", 13000),
            reinterpret_cast<void *>(cuCtxCreate_v4));
  EXPECT_EQ(find("cuGraphLaunch", 13000), nullptr);

  Handle module = nullptr, function = nullptr;
  ASSERT_EQ(cuModuleLoadData(&module, wrap("").c_str()), Success);
  const char *name = nullptr;
  EXPECT_EQ(
      cuGetErrorName(cuModuleGetFunction(&function, module, "other"), &name),
      Success);
  EXPECT_STREQ(name, "CUDA_ERROR_NOT_FOUND");
  EXPECT_EQ(cuGetErrorName(-5, &name), InvalidValue);
}

} // namespace
