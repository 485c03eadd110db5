// Each kind of fault is reported, and its nearest correct neighbour is not.

#include "Harness.h"

#include <cstdlib>

namespace {

using Sanitizer = EmulatorTest;

TEST_F(Sanitizer, NamesTheKernelLineBlockAndThreadOfTheFirstFault) {
  blocks = 50;
  expectReport(R"(
    mov.u32 %r0, %ctaid.x;
    mad.wide.u32 %rd0, %r0, 200, %mine;
    st.global.u32 [%rd0], 1;)",
               IllegalAddress,
               "kernel 'test', PTX line 4, block (20, 0, 0), thread (24, 0, "
               "0): out of bounds: writes 4 bytes of global memory at offset "
               "4096 of the 4096-byte allocation");
  EXPECT_THAT(convoptEmulatorLastFault(),
              testing::EndsWith("\n    st.global.u32 [%rd0], 1;"));
}

TEST_F(Sanitizer, OutOfBounds) {
  expectReport("ld.global.u8 %h0, [%data+-1];", IllegalAddress, "offset -1 of");
  expectReport("ld.global.u32 %r0, [0];", IllegalAddress, "near no allocation");
  expectReport("st.shared.u32 [tile+4096], 0;", IllegalAddress,
               "offset 4096 of the 4096 bytes of shared memory");
  expectReport(".local .b8 frame[16]; ld.local.u8 %h0, [frame+16];",
               IllegalAddress, "of local memory");
  expectReport("ld.param.u32 %r0, [data+8];", IllegalAddress,
               "of parameter memory");
  data.resize(3);
  expectReport("ld.global.v2.u32 {%r0, %r1}, [%data+8];", IllegalAddress,
               "reads 8 bytes");
}

TEST_F(Sanitizer, AnAccessThatIsSwitchedOffMayHaveAnyAddress) {
  EXPECT_EQ(run(R"(
    setp.eq.u32 %p0, %t, 0;
    mad.wide.u32 %rd0, %t, 99999, %data;
    @%p0 ld.global.u32 %r0, [%rd0];)"),
            Success);
}

TEST_F(Sanitizer, Misalignment) {
  expectReport("ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%data+8];",
               MisalignedAddress, "misaligned address: reads 16 bytes");
  expectReport("st.shared.u16 [%slot+1], 0;", MisalignedAddress, "at offset 1");
  expectReport("cp.async.cg.shared.global [tile], [%data+4], 16, 4;",
               MisalignedAddress, "global memory at offset 4");
}

TEST_F(Sanitizer, UninitialisedSharedMemory) {
  expectReport("st.shared.u16 [%slot], 0; ld.shared.u32 %r0, [%slot];",
               LaunchFailed, "uninitialised shared memory");
  expectReport("red.shared.add.u32 [tile], 1;", LaunchFailed,
               "uninitialised shared memory");
}

TEST_F(Sanitizer, SharedMemoryDoesNotCarryOverBetweenBlocks) {
  blocks = 100;
  expectReport(R"(
    mov.u32 %r0, %ctaid.x;
    setp.lt.u32 %p0, %r0, 99;
    @%p0 st.shared.u32 [%slot], 0;
    ld.shared.u32 %r0, [%slot];)",
               LaunchFailed, "block (99, 0, 0)");
}

/// Fills the tile, then runs two accesses with `between` between them. %r1 is
/// the slot of the thread whose index differs in the bits of `partner`.
std::string pair(const std::string &first, const std::string &between,
                 const std::string &second, unsigned partner) {
  return "st.shared.u32 [%slot], 0; bar.sync 0; xor.b32 %r1, %slot, " +
         std::to_string(4 * partner) + ";\n" + first + "\n" + between + "\n" +
         second;
}

const std::string WriteOwn = "st.shared.u32 [%slot], %t;",
                  WriteOther = "st.shared.u32 [%r1], %t;",
                  ReadOwn = "ld.shared.u32 %r0, [%slot];",
                  ReadOther = "ld.shared.u32 %r0, [%r1];";

TEST_F(Sanitizer, RacesBetweenWarps) {
  for (const auto &[first, second] : {std::pair(WriteOwn, ReadOther),
                                      {ReadOther, WriteOwn},
                                      {WriteOwn, WriteOther}}) {
    expectReport(pair(first, "", second, 32), LaunchFailed, "race");
    expectReport(pair(first, "bar.warp.sync -1;", second, 32), LaunchFailed,
                 "race");
    EXPECT_EQ(run(pair(first, "bar.sync 0;", second, 32)), Success);
  }
}

TEST_F(Sanitizer, RacesWithinAWarp) {
  threads = 32;
  expectReport(
      pair(WriteOwn, "", ReadOther, 1), LaunchFailed,
      "line 4, block (0, 0, 0), thread (0, 0, 0): shared memory race: reads 4 "
      "bytes at shared offset 4, which thread (1, 0, 0) wrote at line 2");
  EXPECT_EQ(run(pair(WriteOwn, "bar.warp.sync -1;", ReadOther, 1)), Success);
  expectReport("st.shared.u32 [tile], %t;", LaunchFailed, "race");
}

TEST_F(Sanitizer, AThreadsOwnReadDoesNotHideAnothers) {
  threads = 32;
  expectReport(pair(ReadOther, ReadOwn, WriteOwn, 1), LaunchFailed,
               "which thread (1, 0, 0) read at line 2");
}

TEST_F(Sanitizer, NeighbouringBytesDoNotRace) {
  EXPECT_EQ(
      run("mov.u32 %r0, tile; add.u32 %r0, %r0, %t; st.shared.u8 [%r0], %t;"),
      Success);
}

TEST_F(Sanitizer, ThreadsMayStoreTheSameValue) {
  expectWords(R"(
    st.shared.u32 [tile], 7;
    ld.shared.u32 %r0, [tile];
    st.global.u32 [%mine], %r0;)",
              [](uint32_t) { return 7u; });
}

TEST_F(Sanitizer, AtomicsRaceOnlyWithPlainAccesses) {
  const std::string add = "red.shared.add.u32 [%r1], 1;";
  EXPECT_EQ(run(pair(add, "", "red.shared.add.u32 [%slot], 1;", 32)), Success);
  expectReport(pair(add, "", ReadOwn, 32), LaunchFailed, "race");
}

TEST_F(Sanitizer, ANamedBarrierOrdersOnlyItsOwnWarps) {
  threads = 96;
  auto consume = [](const std::string &offset) {
    return R"(
      st.shared.u32 [%slot], %t;
      shr.u32 %r0, %t, 5;
      setp.eq.u32 %p0, %r0, 0;
      setp.eq.u32 %p2, %r0, 2;
      @%p0 bar.arrive 1, 64;
      @%p2 bar.sync 1, 64;
      @%p2 ld.shared.u32 %r0, [tile+)" +
           offset + "];";
  };
  EXPECT_EQ(run(consume("0")), Success);
  expectReport(consume("128"), LaunchFailed, "which thread (32, 0, 0) wrote");
}

TEST_F(Sanitizer, StillFindsARaceAfterItsStampsWrapAround) {
  expectReport(R"(
    mov.u32 %r2, 0;
  loop:
    st.shared.u32 [%slot], %r2;
    bar.sync 0;
    add.u32 %r2, %r2, 1;
    setp.lt.u32 %p0, %r2, 300000;
    @%p0 bra loop;
    st.shared.u32 [%slot], %t;
    ld.shared.u32 %r0, [tile];)",
               LaunchFailed, "wrote at line 9");
}

const std::string Copy = "cp.async.ca.shared.global [%slot], [%mine], 4;",
                  Commit = "cp.async.commit_group;";

TEST_F(Sanitizer, BytesWithACopyInFlight) {
  threads = 32;
  expectReport(Copy + Commit + "bar.sync 0;" + ReadOwn, LaunchFailed,
               "copy in flight: reads 4 bytes at shared offset 0, but thread "
               "(0, 0, 0) has not waited for its cp.async at line 1");
  expectReport(Copy + WriteOwn, LaunchFailed, "copy in flight: writes");
  expectReport(Copy + Copy, LaunchFailed, "copy in flight: writes");
  expectReport(Copy + "st.global.u32 [%mine], 1; cp.async.wait_all;",
               LaunchFailed, "overwritten before this wait");
}

TEST_F(Sanitizer, AWaitFinishesOnlyTheGroupsThatItMust) {
  const std::string wait = "cp.async.wait_group 1;";
  expectReport(Copy + Commit + wait + ReadOwn, LaunchFailed, "in flight");
  EXPECT_EQ(run(Copy + Commit + Commit + wait + ReadOwn), Success);
  expectReport(Copy + "cp.async.wait_group 0;" + ReadOwn, LaunchFailed,
               "in flight");
  EXPECT_EQ(run(Copy + "cp.async.wait_all;" + ReadOwn), Success);
}

TEST_F(Sanitizer, OthersSeeACopyAfterAWaitAndThenABarrier) {
  const std::string wait = "cp.async.wait_all;", barrier = "bar.sync 0;";
  EXPECT_EQ(run(pair(Copy, wait + barrier, ReadOther, 32)), Success);
  EXPECT_EQ(run(pair(Copy, barrier + wait, ReadOther, 32)), LaunchFailed);
  EXPECT_EQ(run(pair(ReadOther, "", Copy + wait, 32)), LaunchFailed);
}

TEST_F(Sanitizer, ThreadsMayCopyTheSameBytes) {
  data[1] = 9;
  expectWords(R"(
    cp.async.cg.shared.global [tile], [%data], 16;
    cp.async.wait_all;
    bar.sync 0;
    ld.shared.u32 %r0, [tile+4];
    st.global.u32 [%mine], %r0;)",
              [](uint32_t) { return 9u; });
}

TEST_F(Sanitizer, ACopyReadsOnlyItsSourceSize) {
  const std::string keep =
      "cp.async.wait_all;" + ReadOwn + "st.global.u32 [%mine], %r0;";
  data.assign(threads, 0x11223344);
  expectWords("cp.async.ca.shared.global [%slot], [%mine], 4, 3;" + keep,
              [](uint32_t) { return 0x223344u; });
  expectWords(R"(
    setp.ne.u32 %p0, %t, 0;
    mad.wide.u32 %rd0, %t, 99999, %data;
    cp.async.ca.shared.global [%slot], [%rd0], 4, %p0;)" +
                  keep,
              [](uint32_t thread) { return thread == 0 ? 0x223344u : 0u; });
  expectReport("cp.async.ca.shared.global [%slot], [%mine], 4, %t;",
               IllegalInstruction, "the source size, 5, exceeds");
}

TEST_F(Sanitizer, DivergentBarriers) {
  auto below = [](unsigned thread) {
    return "setp.lt.u32 %p0, %t, " + std::to_string(thread) + ";";
  };
  const std::string skip = "@%p0 bra after; bar.sync 0; after:" + WriteOwn;
  const std::string twoPlaces =
      "@%p0 bra other; bar.sync 0; ret; other: bar.sync 0;";
  for (unsigned thread : {16, 32})
    for (const std::string &body :
         {skip, twoPlaces, "@%p0 bar.sync 0;" + WriteOwn})
      expectReport(below(thread) + body, LaunchFailed, "divergent barrier");
}

TEST_F(Sanitizer, CollectivesNeedAllTheirLanes) {
  expectReport("shfl.sync.idx.b32 %r0, %t, 0, 31, 0xffff;", IllegalInstruction,
               "not in its own member mask 0xffff");
  threads = 16;
  expectReport("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [tile];",
               LaunchFailed, "needs all 32 lanes");
}

TEST_F(Sanitizer, Deadlock) {
  expectReport(
      "shr.u32 %r0, %t, 5; bar.sync %r0;", LaunchFailed,
      "deadlock: barrier 0 at line 1 has 32 of its 64 threads; barrier 1");
  expectReport("bar.sync 1, 96;", LaunchFailed, "has 64 of its 96 threads");
}

TEST_F(Sanitizer, AnEndlessLoopEnds) {
  setenv("CONVOPT_EMULATOR_INSTRUCTION_LIMIT", "1000000", 1);
  expectReport("loop: bra loop;", LaunchTimeout, "endless loop");
  expectReport("loop: bar.sync 0; bra loop;", LaunchTimeout, "endless loop");
  unsetenv("CONVOPT_EMULATOR_INSTRUCTION_LIMIT");
}

TEST_F(Sanitizer, Trap) { expectReport("trap;", LaunchFailed, "trapped"); }

} // namespace
