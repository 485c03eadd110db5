#include "convopt/Execution/DeviceTensor.h"

#include "../Errors.h"

using namespace convopt;

namespace {
class DeviceTensorTest : public testing::Test {
protected:
  DeviceTensor allocate(SmallVector<Size> sizes, SmallVector<Size> strides,
                        int64_t alignment = 16) {
    return must(DeviceTensor::allocate(
        *device, {ElementType::F16, sizes, strides, alignment}, {}));
  }

  std::unique_ptr<Device> device = must(Device::open(DeviceKind::Emulator));
};
} // namespace

TEST_F(DeviceTensorTest, ScattersAndPoisonsTheGaps) {
  DeviceTensor tensor = allocate({2, 2}, {1, 3});
  Elements values(ElementType::F16, 4), storage(ElementType::F16, 5);
  for (int i = 0; i < 4; ++i)
    values.set(i, i + 1);
  must(tensor.write(values));
  must(device->download({storage.bytes.data(), 10}, tensor.address()));
  EXPECT_EQ(storage[1], 3);
  EXPECT_TRUE(DeviceTensor::isPoison(storage, 2));
  EXPECT_EQ(storage[3], 2);
  EXPECT_EQ(must(tensor.read({0, 4})).bytes, values.bytes);
}

TEST_F(DeviceTensorTest, IsNoBetterAlignedThanItPromises) {
  EXPECT_EQ(allocate({8}, {1}, 4).address() % 8, 4u);
  EXPECT_EQ(allocate({8}, {1}, 4096).address() % 4096, 0u);
}

TEST_F(DeviceTensorTest, FillsOnlyTheEndsOfAHugeTensor) {
  int64_t count = int64_t(1) << 35;
  DeviceTensor tensor = allocate({count}, {1});
  must(tensor.randomize(/*seed=*/1, /*reach=*/8));
  Elements tail = must(tensor.read({count - 9, 9}));
  EXPECT_TRUE(DeviceTensor::isPoison(tail, 0));
  for (int i = 1; i < 9; ++i)
    EXPECT_EQ(tail[i], tensor.contents()(count - 9 + i));
}

TEST_F(DeviceTensorTest, HoldsWhatItMeansAcrossTasksAndChunks) {
  int64_t count = (1 << 22) + 40'000;
  for (ElementType type :
       {ElementType::I1, ElementType::F16, ElementType::F32}) {
    DeviceTensor tensor =
        must(DeviceTensor::allocate(*device, {type, {count}, {1}, 16}, {}));
    must(tensor.randomize(/*seed=*/1));
    Elements held = must(tensor.read({0, count}));
    int64_t different = 0;
    for (int64_t i = 0; i < count; ++i)
      different += held[i] != tensor.contents()(i);
    EXPECT_EQ(different, 0);
  }
}

TEST_F(DeviceTensorTest, TheEmulatorTellsNoTime) {
  int calls = 0;
  EXPECT_FALSE(must(device->time([&] {
    ++calls;
    return Error::success();
  })));
  EXPECT_EQ(calls, 1);
}
