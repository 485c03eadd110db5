// What a module may hold, and how a bad one is refused.

#include "Harness.h"

namespace {

using Module = EmulatorTest;
using testing::HasSubstr;

int tryLoad(const std::string &image) {
  Handle module = nullptr;
  return cuModuleLoadData(&module, image.c_str());
}

TEST_F(Module, NamesAnUnknownInstruction) {
  expectReport("\n\nfrobnicate.b32 %r0;", InvalidPtx,
               "PTX line 3: unknown instruction 'frobnicate.b32'");
  expectReport("add.odd.s32 %r0, 1, 2;", InvalidPtx,
               "unknown instruction 'add.odd.s32': '.odd' is not supported");
  expectReport("tcgen05.fence::after_thread_sync;", InvalidPtx,
               "unknown instruction 'tcgen05.fence::after_thread_sync'");
}

TEST_F(Module, RefusesBadOperands) {
  expectReport("add.s32 %r0, %rd0, 1;", InvalidPtx,
               "needs 32 bits where '%rd0' has 64");
  expectReport("add.s32 %r16, 1, 1;", InvalidPtx, "unknown register '%r16'");
  expectReport("add.s32 %r0, 1;", InvalidPtx, "too few operands");
  expectReport("add.s32 %r0, 1, 2, 3;", InvalidPtx, "too many operands");
  expectReport("mov.u32 %tid.x, 1;", InvalidPtx, "cannot write to '%tid.x'");
  expectReport("bra nowhere;", InvalidPtx, "unknown label 'nowhere'");
  expectReport("ld.global.v2.b32 {%r0}, [%data];", InvalidPtx, "2 elements");
  expectReport("cp.async.cg.shared.global [tile], [%data], 8;", InvalidPtx,
               "cannot copy 8 bytes");
  expectReport("cvt.f16.f32 %h0, %r0;", InvalidPtx,
               "needs a rounding modifier");
}

TEST_F(Module, RefusesWhatTheTargetLacks) {
  auto mma = [](const std::string &form, const std::string &factors) {
    return "mma.sync.aligned." + form + ".f32 {%r0, %r1, %r2, %r3}, " +
           factors + ", {%r0, %r1, %r2, %r3};";
  };
  const std::string shallow = "{%t, %t}, {%t}",
                    deep = "{%t, %t, %t, %t}, {%t, %t}";
  target = "sm_75";
  EXPECT_EQ(run(mma("m16n8k8.row.col.f32.f16.f16", shallow)), Success);
  for (const std::string &body : {mma("m16n8k16.row.col.f32.f16.f16", deep),
                                  mma("m16n8k8.row.col.f32.bf16.bf16", shallow),
                                  mma("m16n8k4.row.col.f32.tf32.tf32", shallow),
                                  std::string("cp.async.commit_group;"),
                                  std::string("cvt.rn.bf16.f32 %h0, %r0;")})
    expectReport(body, InvalidPtx,
                 "needs sm_80, but the module's .target is sm_75");
}

TEST_F(Module, RefusesATargetThatTheChipCannotRun) {
  target = "sm_86";
  EXPECT_EQ(tryLoad(wrap("")), InvalidPtx);
  EXPECT_THAT(convoptEmulatorLastFault(), HasSubstr("does not run on sm_80"));
  convoptEmulatorSetTarget("sm_100");
  EXPECT_EQ(tryLoad(wrap("")), Success);
  target = "sm_90a";
  EXPECT_EQ(tryLoad(wrap("")), InvalidPtx);
  EXPECT_EQ(tryLoad(".version 99.0 .target sm_80 .address_size 64"),
            UnsupportedPtxVersion);
}

TEST_F(Module, RefusesTooMuchStaticSharedMemory) {
  expectReport(".shared .b8 more[45057]; st.shared.u8 [more], 0;", InvalidPtx,
               "49153 bytes; the limit is 49152");
}

TEST_F(Module, RefusesTextThatIsCutAnywhereInAKernel) {
  std::string ptx =
      wrap("/* a */ @!%p0 st.global.v2.f32 [%data+-8], {1.5e-3, 0f3F800000};");
  testing::internal::CaptureStderr();
  for (size_t length = ptx.find(".entry") + 1; length < ptx.size(); ++length)
    EXPECT_EQ(tryLoad(ptx.substr(0, length)), InvalidPtx) << length;
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("convopt emulator: PTX line 1: expected"));
  EXPECT_EQ(tryLoad(ptx), Success);
  EXPECT_EQ(tryLoad("hello"), InvalidImage);
}

TEST_F(Module, WritesTheErrorLog) {
  char log[32];
  int options[] = {/*ERROR_LOG_BUFFER*/ 5, /*ERROR_LOG_BUFFER_SIZE_BYTES*/ 6};
  void *values[] = {log, reinterpret_cast<void *>(sizeof(log))};
  Handle module = nullptr;
  EXPECT_EQ(
      cuModuleLoadDataEx(&module, wrap("oops;").c_str(), 2, options, values),
      InvalidPtx);
  EXPECT_STREQ(log, "PTX line 1: unknown instruction");
}

TEST_F(Module, ACallFailsOnlyWhenItIsMade) {
  auto callBy = [](const std::string &thread) {
    return "setp.eq.u32 %p0, %t, " + thread +
           "; { .param .b32 argument; st.param.b32 [argument], %t; "
           "@%p0 call.uni __assertfail, (argument); }";
  };
  EXPECT_EQ(run(callBy("64")), Success);
  expectReport(callBy("5"), IllegalInstruction, "unknown instruction 'call'");
}

TEST_F(Module, LaysOutParametersAndVariables) {
  Handle function = load(R"(
    .version 8.7
    .target sm_80
    .address_size 64
    .extern .shared .align 128 .b8 dynamic[];
    .const .align 4 .u32 table[3] = {5, 6, 7};
    .visible .entry test(.param .u8 small, .param .u64 .ptr .global .align 1 out,
                         .param .align 4 .b8 record[8])
    .maxntid 32 .minnctapersm 1 {
      .reg .b32 %r<4>;
      .reg .b64 %rd<1>;
      .shared .b8 fixed[3];
      .pragma "nounroll";
      mov.u32 %r0, dynamic;
      st.shared.u8 [fixed], 0;
      ld.param.u8 %r1, [small];
      ld.param.u32 %r2, [record+4];
      ld.const.u32 %r3, [table+8];
      ld.param.u64 %rd0, [out];
      st.global.v4.u32 [%rd0], {%r0, %r1, %r2, %r3};
    })");
  uint8_t small = 200;
  uint64_t out = 0;
  uint32_t record[] = {1, 2};
  void *parameters[] = {&small, &out, record};
  Words results(4);
  ASSERT_EQ(cuMemAlloc_v2(&out, 16), Success);
  ASSERT_EQ(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters,
                           nullptr),
            Success);
  ASSERT_EQ(cuMemcpyDtoH_v2(results.data(), out, 16), Success);
  EXPECT_EQ(results, (Words{128, 200, 2, 7}));
}

} // namespace
