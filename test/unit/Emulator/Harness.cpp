#include "Harness.h"

EmulatorTest::EmulatorTest() {
  convoptEmulatorSetTarget("sm_80");
  EXPECT_EQ(cuInit(0), Success);
  EXPECT_EQ(cuCtxCreate_v2(&context, 0, 0), Success);
}

EmulatorTest::~EmulatorTest() {
  convoptEmulatorSelectAllBlocks();
  convoptEmulatorEnableStatistics(false);
  convoptEmulatorResetStatistics();
  cuCtxDestroy_v2(context);
}

std::string EmulatorTest::wrap(const std::string &body) const {
  return ".version 8.7 .target " + target +
         " .address_size 64 .entry test(.param .u64 data" +
         (encode ? ", .param .align 64 .b8 map[128]) " : ") ") + directives +
         " { "
         ".reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<16>, %t, %slot; "
         ".reg .b64 %rd<8>, %data, %mine; .shared .align 16 .b8 tile[4096]; "
         "ld.param.u64 %data, [data]; mov.u32 %t, %tid.x; "
         "mad.wide.u32 %mine, %t, 4, %data; "
         "mov.u32 %slot, tile; mad.lo.u32 %slot, %t, 4, %slot; " +
         (encode ? ".reg .b64 %map; mov.b64 %map, map; cvta.param.u64 %map, "
                   "%map; prefetch.tensormap [%map]; "
                 : "") +
         body + "\n}";
}

Handle EmulatorTest::load(const std::string &ptx) {
  Handle module = nullptr, function = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, ptx.c_str()), Success);
  EXPECT_EQ(cuModuleGetFunction(&function, module, "test"), Success);
  return function;
}

int EmulatorTest::run(const std::string &body) {
  EXPECT_EQ(convoptEmulatorSetTarget(target.c_str()), Success);
  Handle module = nullptr, function = nullptr;
  if (int status = cuModuleLoadData(&module, wrap(body).c_str()))
    return status;
  EXPECT_EQ(cuModuleGetFunction(&function, module, "test"), Success);

  uint64_t address = 0;
  size_t bytes = data.size() * sizeof(data[0]);
  EXPECT_EQ(cuMemAlloc_v2(&address, bytes), Success);
  EXPECT_EQ(cuMemcpyHtoD_v2(address, data.data(), bytes), Success);
  alignas(64) uint8_t map[128];
  if (int status = encode ? encode(map, address) : Success)
    return status;
  void *parameters[] = {&address, map};
  if (int status = cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0,
                                  nullptr, parameters, nullptr))
    return status;
  return cuMemcpyDtoH_v2(data.data(), address, bytes);
}

void EmulatorTest::expectWords(const std::string &body,
                               uint32_t (*expected)(uint32_t)) {
  ASSERT_EQ(run(body), Success) << body;
  Words wanted(threads);
  for (uint32_t index = 0; index < threads; ++index)
    wanted[index] = expected(index);
  EXPECT_EQ(Words(data.begin(), data.begin() + threads), wanted) << body;
}

void EmulatorTest::expectReport(const std::string &body, Result status,
                                const std::string &text) {
  ASSERT_EQ(run(body), status) << body;
  EXPECT_THAT(convoptEmulatorLastFault(), testing::HasSubstr(text));
}

HopperTest::HopperTest() {
  target = "sm_90a";
  convoptEmulatorSetTarget("sm_90a");
}

std::string HopperTest::gate(unsigned count) {
  return ".shared .b64 gate; setp.eq.u32 %p7, %t, 0; "
         "@%p7 mbarrier.init.shared.b64 [gate], " +
         std::to_string(count) + "; bar.sync 0; ";
}

std::string HopperTest::await(unsigned parity) {
  return "{ .reg .pred %done; spin: mbarrier.try_wait.parity.shared.b64 %done, "
         "[gate], " +
         std::to_string(parity) + "; @!%done bra spin; } ";
}
