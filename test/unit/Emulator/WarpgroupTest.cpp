// The rules of wgmma and setmaxnreg, and the other instructions that came with
// them. test/foreign holds wgmma's layouts to CuTe's.

#include "Harness.h"

namespace {

/// A product of matrices of ones, which adds 16 to each of `width / 2` sums.
std::string product(const std::string &sums = "%r0, %r1, %r2, %r3",
                    unsigned width = 8, const std::string &a = "%rd0",
                    const std::string &keep = "1") {
  return "wgmma.mma_async.sync.aligned.m64n" + std::to_string(width) +
         "k16.f32.f16.f16 {" + sums + "}, " + a + ", %rd0, " + keep +
         ", 1, 1, 0" + (a == "%rd0" ? ", 0; " : "; ");
}

std::string wait(unsigned pending) {
  return "wgmma.wait_group.sync.aligned " + std::to_string(pending) + "; ";
}

const std::string Write = "st.shared.u32 [%slot], 0x3c003c00; ";
/// With both of its offsets zero, the descriptor stays within 128 bytes.
const std::string Clear = "mov.b64 %rd0, 0; mov.b32 %r0, 0; mov.b32 %r1, 0; "
                          "mov.b32 %r2, 0; mov.b32 %r3, 0; ";
const std::string Ready = Clear + Write + "fence.proxy.async; bar.sync 0; ";
const std::string Fence = "wgmma.fence.sync.aligned; ";
const std::string Commit = "wgmma.commit_group.sync.aligned; ";
const std::string Issue = Fence + product() + Commit;
const std::string Save =
    "cvt.rni.u32.f32 %r9, %r3; st.global.u32 [%mine], %r9; ";

class Warpgroup : public HopperTest {
protected:
  Warpgroup() { threads = 128; }
};

TEST_F(Warpgroup, ProductsChainWithoutAWait) {
  expectWords(Ready + Fence + product() + product() + Commit + wait(0) + Save,
              [](uint32_t) { return 32u; });
}

TEST_F(Warpgroup, HasEveryWidthAndMayDropTheSums) {
  std::string sums = "%s0, %s1, %s2, %s3";
  for (unsigned width = 8; width <= 256; width += 8) {
    std::string last = "%s" + std::to_string(width / 2 - 1);
    expectWords(".reg .b32 %s<128>; " + Ready + Fence +
                    product(sums, width, "%rd0", "0") + Commit + wait(0) +
                    "mov.b32 %r3, " + last + "; " + Save,
                [](uint32_t) { return 16u; });
    for (unsigned index = width / 2; index < width / 2 + 4; ++index)
      sums += ", %s" + std::to_string(index);
  }
  expectReport(product("%r0, %r1", 4), InvalidPtx, "unknown instruction");
  target = "sm_100";
  expectReport(Fence, InvalidPtx, "needs sm_90a");
}

TEST_F(Warpgroup, OwnsItsAccumulatorsUntilTheWait) {
  const std::string report =
      "wgmma in flight: reads %r3, which the wgmma at line 1 owns";
  expectReport(Ready + Issue + Save, LaunchFailed, report);
  expectReport(Ready + Issue + wait(1) + Save, LaunchFailed, report);
  expectReport(Ready + Fence + product() + wait(0) + Save, LaunchFailed,
               report);
  expectReport(Ready + Issue + "mov.b32 %r2, 0;", LaunchFailed, "writes %r2");
  EXPECT_EQ(run(Ready + Issue + Commit + wait(1) + Save), Success);
  expectReport(Ready + Issue + Fence +
                   product("%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7", 16),
               LaunchFailed, "wgmma in flight: takes %r0");
}

TEST_F(Warpgroup, AMoveOnlyRenamesARegister) {
  const std::string moved = Ready + Issue + "mov.b32 %r4, %r3; ";
  const std::string use = "st.global.u32 [%mine], %r4; ";
  expectWords(moved + wait(0) + use, [](uint32_t) { return 0x41800000u; });
  expectReport(moved + use, LaunchFailed, "wgmma in flight: reads %r4");
}

TEST_F(Warpgroup, OwnsAInRegistersUntilTheWait) {
  const std::string twos = "or.b32 %r4, %r0, 0x40004000; ";
  const std::string multiply =
      product("%r0, %r1, %r2, %r3", 8, "{%r4, %r4, %r4, %r4}") + Commit;
  expectWords(Ready + twos + Fence + multiply + wait(0) + Save,
              [](uint32_t) { return 32u; });
  expectReport(Ready + Fence + twos + multiply, LaunchFailed,
               "missing wgmma.fence: none lies between the write to %r4");
  expectReport(Ready + twos + Fence + multiply + "not.b32 %r4, %t;",
               LaunchFailed, "wgmma in flight: writes %r4");
}

TEST_F(Warpgroup, NeedsItsFences) {
  expectReport(Ready + product(), LaunchFailed,
               "missing wgmma.fence: none lies between the kernel's start");
  const std::string scaled =
      Ready + Issue + wait(0) + "add.f32 %r3, %r3, %r3; ";
  expectReport(scaled + product(), LaunchFailed, "missing wgmma.fence");
  expectWords(scaled + Issue + wait(0) + Save, [](uint32_t) { return 48u; });
  expectReport(Clear + Write + "bar.sync 0; " + Issue, LaunchFailed,
               "missing proxy fence");
  expectReport(Clear + Write + "fence.proxy.async; " + Issue, LaunchFailed,
               "shared memory race");
  expectReport(Clear + Issue, LaunchFailed, "uninitialised shared memory");
}

TEST_F(Warpgroup, ReadsSharedMemoryUntilTheWait) {
  EXPECT_EQ(run(Ready + Issue + wait(0) + Write), Success);
  expectReport(Ready + Issue + "bar.sync 0; " + Write, LaunchFailed,
               "which the wgmma at line 1 may still be reading");
  // Another warpgroup's product needs that warpgroup's wait.
  threads = 256;
  const std::string second =
      Ready + "setp.lt.u32 %p0, %t, 128; @%p0 bra first; " + Issue;
  const std::string first = "ret; first: bar.sync 1, 256; " + Write;
  EXPECT_EQ(run(second + wait(0) + "bar.arrive 1, 256; " + first), Success);
  expectReport(second + "bar.arrive 1, 256; " + wait(0) + first, LaunchFailed,
               "wgmma in flight");
}

TEST_F(Warpgroup, NeedsAllFourWarpsToAgree) {
  expectReport(Ready + "cvt.u64.u32 %rd0, %t; " + Issue, LaunchFailed,
               "differ in a descriptor");
  expectReport(Ready + "mov.b64 %rd0, 256; " + Issue, IllegalAddress,
               "at shared offset 4096 of 4096");
  threads = 96;
  expectReport(
      Ready + Issue, LaunchFailed,
      "deadlock: the wgmma at line 1 has 3 of its warpgroup's 4 warps");
}

TEST_F(Warpgroup, TradesRegistersWithinThePool) {
  auto trade = [](unsigned producer, unsigned consumer) {
    return "setp.lt.u32 %p0, %t, 256; @%p0 setmaxnreg.inc.sync.aligned.u32 " +
           std::to_string(consumer) +
           "; @!%p0 setmaxnreg.dec.sync.aligned.u32 " +
           std::to_string(producer) + ";";
  };
  threads = 384;
  expectReport(trade(40, 232), InvalidPtx,
               "needs .maxnreg, .reqntid or .maxntid");
  directives = ".reqntid 384";
  EXPECT_EQ(run(trade(40, 232)), Success);
  EXPECT_EQ(run(trade(24, 240)), Success);
  expectReport(trade(32, 240), LaunchFailed,
               "needs 2304 more registers for a warp, but the pool has 1280");
  expectReport(trade(40, 160), IllegalInstruction,
               "cannot increase 168 registers to 160");
  expectReport(trade(20, 232), InvalidPtx, "a multiple of 8 from 24 to 256");
  directives = ".maxnreg 128";
  expectReport(trade(136, 128), IllegalInstruction,
               "cannot decrease 128 registers to 136");
}

TEST_F(Warpgroup, ElectsOneLaneOfEachWarp) {
  expectWords("elect.sync _|%p0, -1; selp.u32 %r0, 1, 0, %p0; st.global.u32 "
              "[%mine], %r0;",
              [](uint32_t thread) -> uint32_t { return thread % 32 == 0; });
}

TEST_F(Warpgroup, StoresMatrices) {
  threads = 32;
  // Element `2 * lane + half` of the matrix holds that number.
  auto stored = [](const std::string &modifier) {
    return "mad.lo.u32 %r0, %t, 0x20002, 0x10000; shl.b32 %r1, %t, 4; "
           "stmatrix.sync.aligned.m8n8.x2" +
           modifier +
           ".shared.b16 [%r1], {%t, %r0}; "
           "ld.shared.u32 %r0, [%slot+128]; st.global.u32 [%mine], %r0;";
  };
  expectWords(stored(""),
              [](uint32_t word) { return word * 0x20002 + 0x10000; });
  expectWords(stored(".trans"), [](uint32_t word) {
    return (word % 4 * 16 + word / 4) * 0x10001 + 0x80000;
  });
}

TEST_F(Warpgroup, BranchesByIndex) {
  const std::string branch = R"(
    roles: .branchtargets first, second, first;
    brx.idx %r0, roles;
    first: st.global.u32 [%mine], 7; ret;
    second: st.global.u32 [%mine], 9;)";
  expectWords("rem.u32 %r0, %t, 3;" + branch,
              [](uint32_t thread) { return thread % 3 == 1 ? 9u : 7u; });
  expectReport("mov.u32 %r0, 3;" + branch, IllegalInstruction,
               "beyond the list");
}

} // namespace
