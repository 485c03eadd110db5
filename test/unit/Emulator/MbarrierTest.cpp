// Phases, counts, and the order that an mbarrier does and does not give.

#include "Harness.h"

namespace {

using Mbarrier = HopperTest;

const std::string Arrive = "mbarrier.arrive.shared.b64 _, [gate]; ";
const std::string Write = "st.shared.u32 [%slot], %t; ";
const std::string ReadOtherWarp = "xor.b32 %r0, %slot, 128; "
                                  "ld.shared.u32 %r0, [%r0]; "
                                  "st.global.u32 [%mine], %r0; ";

uint32_t otherWarp(uint32_t thread) { return thread ^ 32; }

TEST_F(Mbarrier, OrdersWhatCameBeforeTheArrivals) {
  expectWords(gate(64) + Write + Arrive + await(0) + ReadOtherWarp, otherWarp);
  expectReport(gate(64) + Arrive + Write + await(0) + ReadOtherWarp,
               LaunchFailed, "shared memory race");
  expectReport(gate(64) + Write +
                   "mbarrier.arrive.relaxed.cta.shared.b64 _, [gate]; " +
                   await(0) + ReadOtherWarp,
               LaunchFailed, "shared memory race");
}

TEST_F(Mbarrier, WaitsByStateOnAmpere) {
  target = "sm_80";
  expectWords(gate(64) + Write + R"(
    mbarrier.arrive.shared.b64 %rd0, [gate];
    spin: mbarrier.test_wait.shared.b64 %p0, [gate], %rd0;
    @!%p0 bra spin;)" +
                  ReadOtherWarp,
              otherWarp);
  expectReport(gate(1) + await(0), InvalidPtx, "needs sm_90");
}

TEST_F(Mbarrier, APhaseNeedsItsArrivalsAndItsBytes) {
  threads = 1;
  std::string body = gate(3) + "mov.u32 %r0, 0; ";
  for (const char *step :
       {"mbarrier.arrive.shared.b64 _, [gate], 2;",
        "mbarrier.arrive.expect_tx.shared.b64 _, [gate], 48;",
        "mbarrier.complete_tx.shared.b64 [gate], 32;",
        "mbarrier.complete_tx.shared.b64 [gate], 16;",
        "mbarrier.arrive.shared.b64 _, [gate], 3;"})
    body += std::string(step) + R"(
      mbarrier.test_wait.parity.shared.b64 %p0, [gate], 0;
      selp.u32 %r1, 1, 0, %p0; mad.lo.u32 %r0, %r0, 16, %r1;)";
  expectWords(body + "st.global.u32 [%mine], %r0;",
              [](uint32_t) { return 0x00010u; });
}

TEST_F(Mbarrier, AWaitThatCannotEndIsReported) {
  EXPECT_EQ(run(gate(1) + await(1)), Success);
  expectReport(gate(65) + Arrive + await(0), LaunchFailed,
               "deadlock: warp 0 waits at line 1 for phase 0 of the mbarrier "
               "at shared offset 4096, which lacks 1 arrivals and 0 bytes");
}

TEST_F(Mbarrier, AFailedPollIsNotASpin) {
  expectWords(gate(1) + R"(
    mov.u32 %r0, 0;
    again: mbarrier.try_wait.parity.shared.b64 %p0, [gate], 0;
    add.u32 %r0, %r0, 1;
    setp.lt.and.u32 %p0, %r0, 100, !%p0;
    @%p0 bra again;
    st.global.u32 [%mine], %r0;)",
              [](uint32_t) { return 100u; });
}

TEST_F(Mbarrier, OneLaneMaySpinForAnother) {
  threads = 2;
  EXPECT_EQ(
      run(gate(1) + "@!%p7 bra other; " + await(0) + "ret; other: " + Arrive),
      Success);
}

TEST_F(Mbarrier, AParityCannotTellDistantPhasesApart) {
  const std::string twice = "@%p7 " + Arrive + "@%p7 " + Arrive;
  expectReport(gate(1) + twice + await(1), LaunchFailed,
               "sees phase 1 complete, but could as well have passed before "
               "phase 0 did");
}

TEST_F(Mbarrier, Misuse) {
  expectReport("mbarrier.arrive.shared.b64 _, [tile];", LaunchFailed,
               "holds no initialised mbarrier");
  expectReport(gate(1) + "@%p7 mbarrier.inval.shared.b64 [gate]; " + Arrive,
               LaunchFailed, "holds no initialised mbarrier");
  expectReport(gate(1) + "@%p7 st.shared.u32 [gate], 0; " + Arrive,
               LaunchFailed, "holds no initialised mbarrier");
  expectReport("setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [tile], "
               "64; mbarrier.arrive.shared.b64 _, [tile];",
               LaunchFailed, "nothing orders this after the mbarrier.init");
  expectReport(gate(1) + "mbarrier.arrive.expect_tx.shared.b64 _, [gate], 16;",
               LaunchFailed, "lacks 0 arrivals");
  expectReport(gate(0), IllegalInstruction, "must be between 1 and 1048575");
  expectReport("mbarrier.init.shared.b64 [tile+4], 1;", MisalignedAddress,
               "an mbarrier at offset 4");
}

TEST_F(Mbarrier, TracksAsynchronousCopies) {
  for (uint32_t index = 0; index < data.size(); ++index)
    data[index] = index;
  const std::string copy = R"(
    shl.b32 %r1, %t, 4; mad.wide.u32 %rd0, %t, 16, %data;
    cp.async.cg.shared.global [%r1], [%rd0], 16;)";
  const std::string counted =
      "cp.async.mbarrier.arrive.noinc.shared.b64 [gate]; ";
  const std::string extra = "cp.async.mbarrier.arrive.shared.b64 [gate]; ";
  expectWords(gate(64) + copy + counted + await(0) + ReadOtherWarp, otherWarp);
  expectWords(gate(64) + copy + extra + Arrive + await(0) + ReadOtherWarp,
              [](uint32_t thread) { return thread; });
  expectReport(gate(64) + copy + extra + await(0), LaunchFailed,
               "lacks 64 arrivals");
  expectReport(gate(64) + copy + counted + "bar.sync 0; " + ReadOtherWarp,
               LaunchFailed, "copy in flight");
}

} // namespace
