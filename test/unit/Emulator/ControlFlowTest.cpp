// Divergence, reconvergence and barriers in kernels that are correct.

#include "Harness.h"

namespace {

using ControlFlow = EmulatorTest;

TEST_F(ControlFlow, LanesLeaveALoopAtDifferentTimes) {
  expectWords(
      R"(
    mov.u32 %r0, 0;
    mov.u32 %r1, 0;
  loop:
    add.u32 %r0, %r0, %r1;
    add.u32 %r1, %r1, 1;
    setp.le.u32 %p0, %r1, %t;
    @%p0 bra loop;
    shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;
    st.global.u32 [%mine], %r0;)",
      [](uint32_t thread) { return (thread ^ 1) * ((thread ^ 1) + 1) / 2; });
}

TEST_F(ControlFlow, LanesWaitForASideThatIsPlacedAfterTheJoin) {
  expectWords(R"(
    mov.u32 %r0, %t;
    setp.lt.u32 %p0, %t, 5;
    @%p0 bra cold;
  join:
    shfl.sync.idx.b32 %r0, %r0, 2, 31, -1;
    st.global.u32 [%mine], %r0;
    ret;
  cold:
    add.u32 %r0, %r0, 100;
    bra.uni join;)",
              [](uint32_t thread) { return thread < 32 ? 102u : 34u; });
}

TEST_F(ControlFlow, ARegisterOutlivesTheIterationThatLastWroteIt) {
  expectWords(R"(
    mov.u32 %r1, 0;
  loop:
    add.u32 %r2, %r1, 50;
    st.global.u32 [%mine], %r2;
    setp.eq.u32 %p0, %r1, 0;
    @%p0 mov.u32 %r0, %t;
    st.global.u32 [%mine], %r0;
    add.u32 %r3, %r1, 1;
    mov.u32 %r1, %r3;
    @%p0 bra loop;)",
              [](uint32_t thread) { return thread; });
}

TEST_F(ControlFlow, InnerScopesHaveTheirOwnRegistersAndLabels) {
  expectWords(R"(
    mov.u32 %r0, 1;
    { .reg .b32 %r0; mov.u32 %r0, 2; bra done; trap; done: }
    { .reg .pred p; setp.ne.u32 p, %t, 0; @p bra done; mov.u32 %r0, 3; done: }
    st.global.u32 [%mine], %r0;)",
              [](uint32_t thread) { return thread == 0 ? 3u : 1u; });
}

TEST_F(ControlFlow, ThreadsMayReturnBeforeABarrier) {
  threads = 100;
  expectWords(R"(
    setp.ge.u32 %p0, %t, 40;
    @%p0 bra end;
    st.shared.u32 [%slot], %t;
    bar.sync 0;
    ld.shared.u32 %r0, [tile+156];
    st.global.u32 [%mine], %r0;
  end:
    ret;)",
              [](uint32_t thread) { return thread < 40 ? 39u : 0u; });
}

TEST_F(ControlFlow, AnUnalignedBarrierMayBeReachedInTwoPlaces) {
  expectWords(R"(
    st.shared.u32 [%slot], %t;
    setp.lt.u32 %p0, %t, 7;
    @%p0 bra other;
    barrier.sync 0;
    ld.shared.u32 %r0, [tile+4];
    bra end;
  other:
    barrier.sync 0;
    ld.shared.u32 %r0, [tile+252];
  end:
    st.global.u32 [%mine], %r0;)",
              [](uint32_t thread) { return thread < 7 ? 63u : 1u; });
}

TEST_F(ControlFlow, AWarpMaySpinOnAFlagThatALaterWarpSets) {
  expectWords(R"(
    st.shared.u32 [%slot], 0;
    bar.sync 0;
    setp.ne.u32 %p0, %t, 63;
    @%p0 bra spin;
    st.shared.u32 [tile+4], 42;
    membar.cta;
    st.volatile.shared.u32 [tile], 1;
  spin:
    ld.volatile.shared.u32 %r0, [tile];
    setp.eq.u32 %p1, %r0, 0;
    @%p1 bra spin;
    ld.shared.u32 %r0, [tile+4];
    st.global.u32 [%mine], %r0;)",
              [](uint32_t) { return 42u; });
}

TEST_F(ControlFlow, LanesOfOneWarpMayTakeTurnsAtALock) {
  threads = 4;
  ASSERT_EQ(run(R"(
  retry:
    atom.global.cas.b32 %r0, [%data], 0, 1;
    setp.ne.u32 %p0, %r0, 0;
    @%p0 bra retry;
    ld.volatile.global.u32 %r1, [%data+4];
    add.u32 %r1, %r1, 1;
    st.volatile.global.u32 [%data+4], %r1;
    atom.global.exch.b32 %r0, [%data], 0;)"),
            Success);
  EXPECT_EQ(data[1], threads);
}

TEST_F(ControlFlow, VotesCountOnlyTheirMembers) {
  threads = 32;
  expectWords(R"(
    setp.lt.u32 %p0, %t, 16;
    selp.b32 %r1, 0xffff, 0xffff0000, %p0;
    setp.ne.u32 %p1, %t, 20;
    vote.sync.all.pred %p2, %p1, %r1;
    selp.u32 %r0, 1, 0, %p2;
    st.global.u32 [%mine], %r0;)",
              [](uint32_t thread) { return uint32_t{thread < 16}; });
}

} // namespace
