// The simulator on a few lines of PTX. These hold only what is certain on any
// GPU: which of two kernels is slower, and that no unit beats its peak.

#include "Harness.h"

#include <cstdlib>

namespace {

using testing::HasSubstr;

constexpr unsigned A100Multiprocessors = 108;

/// Puts a number in the place of each `#`.
std::string fill(const std::string &pattern, unsigned number) {
  std::string text;
  for (char letter : pattern)
    text += letter == '#' ? std::to_string(number) : std::string(1, letter);
  return text;
}

/// The JSON of a call. Each field is that of its last launch.
struct Timing {
  std::string json;

  std::string_view after(const std::string &key) const {
    return std::string_view(json).substr(json.rfind('"' + key + "\": ") +
                                         key.size() + 4);
  }
  double operator[](const std::string &key) const {
    return std::stod(std::string(after(key)));
  }
  double seconds() const { return (*this)["simulated_seconds"]; }
  double cycles() const { return seconds() * (*this)["clock_hz"]; }
  std::string_view bound() const {
    const std::string_view text = after("bound").substr(1);
    return text.substr(0, text.find('"'));
  }
};

std::string loop(const std::string &steps, const std::string &body) {
  return "mov.u32 %r15, 0; again: " + body +
         " add.u32 %r15, %r15, 1; setp.lt.u32 %p6, %r15, " + steps +
         "; @%p6 bra again; ";
}

std::string loop(unsigned steps, const std::string &body) {
  return loop(std::to_string(steps), body);
}

/// Eight copies of an instruction, numbered by `#`.
std::string eight(const char *instruction) {
  std::string text;
  for (unsigned index = 0; index < 8; ++index)
    text += fill(instruction, index);
  return text;
}

const std::string Fmas = eight("fma.rn.f32 %r#, %r#, %r#, %r#; ");
const std::string Exponentials = eight("ex2.approx.ftz.f32 %r#, %r#; ");

/// The grid walks through memory, with `stride` bytes between its threads.
/// `access` finds its address in %rd0.
std::string stream(unsigned steps, unsigned stride, const std::string &access) {
  return fill("mad.lo.u32 %r8, %ctaid.x, %ntid.x, %t; "
              "mad.wide.u32 %rd0, %r8, #, %data; "
              "mul.lo.u32 %r9, %nctaid.x, %ntid.x; "
              "mul.wide.u32 %rd1, %r9, #; ",
              stride) +
         loop(steps, access + " add.u64 %rd0, %rd0, %rd1;");
}

const std::string Sum = "ld.global.f32 %r0, [%rd0]; add.f32 %r1, %r1, %r0;";
const std::string Store = "st.global.u32 [%rd0], %t;";

class Simulator : public EmulatorTest {
protected:
  Simulator() {
    threads = 128;
    play("a100", "sm_80");
    memory = allocate();
  }
  ~Simulator() override { convoptEmulatorSimulate(nullptr); }

  void play(const char *gpu, const char *architecture) {
    EXPECT_EQ(convoptEmulatorSimulate(gpu), Success);
    target = architecture;
  }

  /// Pages that are never touched cost nothing.
  static uint64_t allocate() {
    uint64_t address = 0;
    EXPECT_EQ(cuMemAlloc_v2(&address, size_t{1} << 30), Success);
    return address;
  }

  Handle build(const std::string &body) const {
    convoptEmulatorSetRegisters("test", registers, spillBytes, spillBytes);
    return load(wrap(body));
  }

  int launch(Handle function) {
    void *parameters[] = {&memory};
    const Configuration configuration(blocks, threads,
                                      {Attribute::Programmatic, {isDependent}});
    return cuLaunchKernelEx(&configuration, function, parameters, nullptr);
  }

  /// One more launch of the call.
  Timing timeNext(Handle function) {
    EXPECT_EQ(launch(function), Success);
    return {convoptEmulatorSimulation()};
  }

  Timing time(Handle function) {
    convoptEmulatorBeginCall(false);
    return timeNext(function);
  }
  Timing time(const std::string &body) { return time(build(body)); }

  void store(uint32_t word) {
    EXPECT_EQ(cuMemcpyHtoD_v2(memory, &word, sizeof(word)), Success);
  }

  /// Whether a launch is known, and so needs no instruction to be run.
  bool isKnown(Handle function) {
    setenv("CONVOPT_EMULATOR_INSTRUCTION_LIMIT", "1", /*replace=*/true);
    convoptEmulatorBeginCall(false);
    const int status = launch(function);
    unsetenv("CONVOPT_EMULATOR_INSTRUCTION_LIMIT");
    EXPECT_THAT(status, testing::AnyOf(Success, LaunchTimeout));
    return status == Success;
  }

  uint64_t memory = 0;
  unsigned registers = 32, spillBytes = 0;
  bool isDependent = false;
};

TEST_F(Simulator, BankConflictsCostTime) {
  auto loads = [&](unsigned stride) {
    return time(fill("mul.lo.u32 %r8, %laneid, #; ", stride) +
                loop(200, eight("ld.shared.b32 %r#, [%r8]; ")));
  };
  const Timing spread = loads(4), fourWay = loads(16), oneBank = loads(128);
  EXPECT_GT(fourWay.seconds(), 2 * spread.seconds());
  EXPECT_GT(oneBank.seconds(), 6 * fourWay.seconds());
  EXPECT_EQ(oneBank.bound(), "shared");
  // An odd stride meets no bank twice.
  EXPECT_EQ(loads(12).seconds(), spread.seconds());
}

TEST_F(Simulator, WastedSectorsCostTime) {
  blocks = 16 * A100Multiprocessors;
  for (const std::string &access : {Sum, Store}) {
    const Timing dense = time(stream(64, 4, access)),
                 sparse = time(stream(64, 32, access));
    EXPECT_GT(sparse.seconds(), 4 * dense.seconds()) << access;
    // A sector that is written in part costs DRAM almost 96 more bytes.
    EXPECT_NEAR(sparse["dram_bytes"] / dense["dram_bytes"],
                access == Sum ? 8 : 31, 0.5)
        << access;
    EXPECT_EQ(sparse.bound(), "dram") << access;
    EXPECT_LT(sparse["dram_bytes"] / sparse.seconds(), 2039e9) << access;
  }
}

TEST_F(Simulator, BlocksThatShareASectorOfTheirResultsCostDram) {
  // Each block writes 128 bytes in a step, from `offset` on.
  threads = 32;
  blocks = 64 * A100Multiprocessors;
  auto dram = [&](unsigned steps, unsigned offset) {
    return time(stream(
        steps, 4, fill("st.global.u32 [%rd0+#], %t;", offset)))["dram_bytes"];
  };
  EXPECT_NEAR(dram(512, 32) / dram(512, 0), 1, 0.01);
  EXPECT_GT(dram(512, 16), 1.5 * dram(512, 0));
  // What stays in L2 is completed there.
  EXPECT_LT(dram(8, 16), 1.3 * dram(8, 0));
}

TEST_F(Simulator, EachQuarterOfAWarpAsksL2ForItsOwnCopies) {
  // Each lane's address keeps the bits `lanes` of its number.
  auto requested = [&](const char *lanes) {
    return time(std::string(".shared .align 16 .b8 tile[2048]; "
                            "and.b32 %r0, %t, ") +
                lanes +
                "; mad.wide.u32 %rd0, %r0, 16, %data; mov.u32 %r1, tile; "
                "mad.lo.u32 %r1, %t, 16, %r1; " +
                loop(64, "cp.async.cg.shared.global [%r1], [%rd0], 16;") +
                "cp.async.wait_all;")["l2_bytes"];
  };
  EXPECT_EQ(requested("7"), requested("31"));
  // Within a quarter, lanes do share.
  EXPECT_EQ(2 * requested("3"), requested("7"));
}

TEST_F(Simulator, OneStageCostsTime) {
  auto pipeline = [&](unsigned stages) {
    return time(stream(200, 16,
                       fill("cp.async.cg.shared.global [tile], [%rd0], 16; "
                            "cp.async.commit_group; cp.async.wait_group #; "
                            "bar.sync 0; ld.shared.b32 %r0, [%slot]; ",
                            stages - 1) +
                           Fmas));
  };
  const Timing one = pipeline(1), two = pipeline(2), four = pipeline(4);
  EXPECT_GT(one.seconds(), 1.5 * two.seconds());
  EXPECT_GT(two.seconds(), 1.5 * four.seconds());
  EXPECT_EQ(one.bound(), "latency");
  EXPECT_THAT(one.json, HasSubstr(R"("stalls": {"global": )"));
  EXPECT_THAT(one.json, HasSubstr(R"("stall_lines": [{"line": 1, )"
                                  R"("opcode": "cp.async.wait_group")"));
}

TEST_F(Simulator, AMissingOverlapCostsTime) {
  play("h100", "sm_90a");
  registers = 160;
  std::string sums = "%s0";
  for (unsigned index = 1; index < 128; ++index)
    sums += fill(", %s#", index);
  const std::string
      declare = ".reg .f32 %s<128>; mov.b64 %rd0, 0; ",
      multiply = "wgmma.fence.sync.aligned; "
                 "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {" +
                 sums +
                 "}, %rd0, %rd0, 1, 1, 1, 0, 0; "
                 "wgmma.commit_group.sync.aligned; ",
      wait = "wgmma.wait_group.sync.aligned 0; ",
      softmax = Exponentials + Exponentials;
  EXPECT_GT(time(declare + loop(500, multiply + wait + softmax)).cycles(),
            1.3 *
                time(declare + loop(500, multiply + softmax + wait)).cycles());
}

TEST_F(Simulator, OneBlockTooManyCostsAWave) {
  threads = 1024;
  registers = 64;
  const Handle function = build(loop(400, Fmas));
  blocks = 1;
  const double alone = time(function).seconds();
  blocks = A100Multiprocessors;
  EXPECT_EQ(time(function).seconds(), alone);
  ++blocks;
  EXPECT_NEAR(time(function).seconds() / alone, 2, 0.1);
  blocks = 1000 * A100Multiprocessors;
  const Timing many = time(function);
  EXPECT_EQ(many["waves"], 1000);
  EXPECT_NEAR(many.seconds() / alone, 1000, 100);
}

TEST_F(Simulator, IdleBlocksDoNotSetThePace) {
  threads = 1024;
  registers = 64;
  const std::string work = loop(4000, Fmas);
  blocks = 12 * A100Multiprocessors;
  const double dense = time(work).seconds();
  // The grid is padded: in its last half, only every other four blocks work.
  blocks = 16 * A100Multiprocessors;
  const Timing padded =
      time(fill("and.b32 %r8, %ctaid.x, 4; setp.ne.u32 %p0, %r8, 0; "
                "setp.ge.and.u32 %p0, %ctaid.x, #, %p0; @%p0 ret; ",
                blocks / 2) +
           work);
  EXPECT_NEAR(padded.seconds() / dense, 1, 0.2);
  EXPECT_EQ(padded.bound(), "fma");
}

TEST_F(Simulator, EachWarpgroupsWorkCounts) {
  // As in a ping-pong kernel, only some blocks have a tile for the second.
  threads = 256;
  blocks = A100Multiprocessors;
  const Timing timing =
      time(fill("setp.ge.u32 %p0, %t, 128; "
                "setp.ge.and.u32 %p0, %ctaid.x, #, %p0; @%p0 ret; ",
                blocks / 4) +
           stream(512, 4, Sum));
  EXPECT_NEAR(timing["dram_bytes"] / (4 * 512 * 128 * blocks), 1.25, 0.1);
}

TEST_F(Simulator, LowOccupancyCostsTime) {
  blocks = 16 * A100Multiprocessors;
  const Timing full = time(stream(32, 4, Sum));
  registers = 255;
  const Timing low = time(stream(32, 4, Sum));
  EXPECT_EQ(full["blocks_per_sm"], 16);
  EXPECT_EQ(low["blocks_per_sm"], 2);
  EXPECT_GT(low.seconds(), 3 * full.seconds());
}

TEST_F(Simulator, SpillsCostTime) {
  const double without = time(loop(500, Fmas)).seconds();
  spillBytes = 64;
  EXPECT_GT(time(loop(500, Fmas)).seconds(), 1.5 * without);
}

TEST_F(Simulator, ADivisionCostsSeveralProducts) {
  for (const char *type : {"f32 %r0, %r0, %r1;", "f64 %rd0, %rd0, %rd1;"})
    EXPECT_GT(time(loop(500, std::string("div.rn.") + type)).seconds(),
              1.5 * time(loop(500, std::string("mul.rn.") + type)).seconds())
        << type;
}

TEST_F(Simulator, AUnitThatNeverRestsRunsAtItsPeak) {
  threads = 512;
  constexpr unsigned Steps = 4000;
  // The peaks are the A100's, in threads' instructions for each cycle of an
  // SM.
  auto expectPeak = [&](const std::string &body, const char *unit,
                        double peak) {
    const Timing timing = time(loop(Steps, body));
    EXPECT_EQ(timing.bound(), unit);
    const double share = 8.0 * Steps * threads / timing.cycles() / peak;
    EXPECT_LE(share, 1) << unit;
    EXPECT_GT(share, 0.85) << unit;
  };
  expectPeak(Exponentials, "mufu", 16);
  expectPeak(Fmas, "fma", 64);
  // It has 1,024 multiply-adds a cycle, and a thread's part of an mma is 64.
  expectPeak(eight("{ .reg .f32 %s<3>; "
                   "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                   "{%r#, %s0, %s1, %s2}, {%t, %t, %t, %t}, {%t, %t}, "
                   "{%r#, %s0, %s1, %s2}; } "),
             "tensor", 16);
}

TEST_F(Simulator, AnEmptyKernelIsBoundByItsLaunch) {
  for (const char *gpu : {"a100", "h100", "h200", "rtx4090"}) {
    play(gpu, "sm_80");
    const Timing empty = time("");
    EXPECT_EQ(empty.bound(), "launch") << gpu;
    EXPECT_GT(empty.seconds(), 1e-6) << gpu;
  }
}

TEST_F(Simulator, L2KeepsWhatFitsUntilTheCallEnds) {
  blocks = 16 * A100Multiprocessors;
  const Handle small = build(stream(8, 4, Sum));
  const Timing cold = time(small);
  EXPECT_NEAR(cold["dram_bytes"], 8 * 4 * blocks * threads, 1e5);
  EXPECT_LT(timeNext(small).seconds(), cold.seconds());
  EXPECT_EQ(time(small).json, cold.json);

  const Handle large = build(stream(256, 4, Sum));
  const double first = time(large).seconds();
  EXPECT_EQ(timeNext(large).seconds(), first);
}

TEST_F(Simulator, BlocksThatShareTheirReadsFetchThemOnce) {
  blocks = 4 * A100Multiprocessors;
  const Timing shared = time("mov.u64 %rd0, %mine; " +
                             loop(256, Sum + "add.u64 %rd0, %rd0, 512;"));
  EXPECT_NEAR(shared["dram_bytes"], 256 * 512, 2e4);
}

TEST_F(Simulator, RereadingWhatDoesNotFitMisses) {
  blocks = A100Multiprocessors;
  threads = 1024;
  // Each of four passes reads nearly all of the memory.
  constexpr unsigned Steps = 2400;
  const Timing passes =
      time("mov.u32 %r14, 0; pass: " + stream(Steps, 4, Sum) +
           "add.u32 %r14, %r14, 1; setp.lt.u32 %p5, %r14, 4; @%p5 bra pass;");
  EXPECT_NEAR(passes["dram_bytes"] / (4.0 * Steps * blocks * threads), 4, 0.2);
}

TEST_F(Simulator, TimesDoNotDependOnWhereMemoryIs) {
  blocks = 1000;
  const Timing first = time(stream(64, 8, Sum));
  memory = allocate();
  EXPECT_EQ(time(stream(64, 8, Sum)).json, first.json);
}

TEST_F(Simulator, EqualLaunchesAreSimulatedOnce) {
  const Handle function = build(stream(64, 4, Sum));
  EXPECT_FALSE(isKnown(function));
  time(function);
  memory = allocate();
  EXPECT_TRUE(isKnown(function));
  ++blocks;
  EXPECT_FALSE(isKnown(function));
}

TEST_F(Simulator, FollowsALengthInMemory) {
  const Handle function =
      build("ld.global.u32 %r14, [%data]; " + loop("%r14", Fmas));
  store(1000);
  const double shorter = time(function).seconds();
  EXPECT_TRUE(isKnown(function));
  store(10'000);
  EXPECT_FALSE(isKnown(function));
  EXPECT_GT(time(function).seconds(), 5 * shorter);
}

TEST_F(Simulator, WritesNoMemory) {
  store(7);
  time("st.global.u32 [%mine], 1; atom.global.add.u32 %r0, [%data], 1;");
  uint32_t word = 0;
  ASSERT_EQ(cuMemcpyDtoH_v2(&word, memory, sizeof(word)), Success);
  EXPECT_EQ(word, 7u);
}

TEST_F(Simulator, DoesNotStopForTheSanitizer) {
  for (const char *body : {
           "ld.shared.u32 %r0, [%slot];",
           "st.shared.u32 [tile], %t;",
           "st.shared.u32 [%slot+8192], 0;",
           "ld.global.u32 %r0, [%mine+1];",
           "ld.global.u32 %r0, [%mine-4096];",
           "cp.async.ca.shared.global [%slot], [%mine], 4; "
           "ld.shared.u32 %r0, [%slot];",
           "setp.lt.u32 %p0, %laneid, 16; @%p0 bar.sync 0;",
           "shfl.sync.bfly.b32 %r0, %t, 1, 31, 1;",
           "setp.lt.u32 %p0, %laneid, 16; @%p0 bra other; "
           "shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; bra end; other: "
           "bar.sync 0; end: st.global.u32 [%mine], 0;",
       }) {
    EXPECT_EQ(launch(build(body)), Success) << body;
    EXPECT_EQ(cuCtxSynchronize(), Success) << body;
  }
}

TEST_F(Simulator, RefusesAnUnknownGpuByName) {
  EXPECT_EQ(convoptEmulatorSimulate("b200"), InvalidValue);
  EXPECT_THAT(convoptEmulatorLastFault(),
              HasSubstr("no figures for the GPU 'b200'; choose one of a100, "));
}

TEST_F(Simulator, RefusesAnUnknownInstructionByNameIfItIsReached) {
  auto sleepsIf = [&](unsigned thread) {
    return launch(build(
        fill("setp.eq.u32 %p0, %t, #;\n@%p0 nanosleep.u32 100;", thread)));
  };
  EXPECT_EQ(sleepsIf(threads), Success);
  EXPECT_EQ(sleepsIf(threads - 1), NotSupported);
  EXPECT_THAT(convoptEmulatorLastFault(),
              HasSubstr("kernel 'test', PTX line 2: the simulator has no "
                        "figures for 'nanosleep.u32'"));
}

TEST_F(Simulator, RefusesALaunchThatWouldNeverEnd) {
  EXPECT_EQ(launch(build("bar.sync 0, 256;")), LaunchFailed);
  EXPECT_THAT(convoptEmulatorLastFault(), HasSubstr("deadlock"));
}

TEST_F(Simulator, RefusesABlockThatHasNoRoom) {
  threads = 1024;
  registers = 128;
  EXPECT_EQ(launch(build("")), LaunchOutOfResources);
  EXPECT_THAT(convoptEmulatorLastFault(), HasSubstr("128 registers"));
}

TEST_F(Simulator, ADependentLaunchHidesItsDispatchAndItsPrologue) {
  play("h100", "sm_90a");
  blocks = 132;
  const std::string trigger = "griddepcontrol.launch_dependents; ",
                    work = loop(1000, Fmas);
  const Handle second = build(loop(10, Fmas) + "griddepcontrol.wait;");
  auto after = [&](const std::string &first) {
    time(first);
    return timeNext(second)["overhead_seconds"];
  };
  const double ordinary = after(trigger + work);
  isDependent = true;
  EXPECT_EQ(time(second)["overhead_seconds"], ordinary);
  const double late = after(work + trigger), early = after(trigger + work);
  EXPECT_LT(late, ordinary);
  EXPECT_NEAR(after(work), late, late / 50);
  // A kernel that takes all registers leaves no room for a prologue.
  threads = 1024;
  registers = 64;
  const double crowded = after(trigger + work);
  EXPECT_LT(crowded, late);
  EXPECT_LT(early, crowded);
  EXPECT_GT(early, 0);
}

TEST_F(Simulator, APrologueIsHiddenOnlyWithinTheEarlierCarveout) {
  play("h100", "sm_90a");
  threads = 512;
  isDependent = true;
  auto overhead = [&](unsigned sharedBytes) {
    time("griddepcontrol.launch_dependents; " + loop(1000, Fmas));
    return timeNext(
        build(fill(".shared .b8 more[#]; mov.u32 %r8, more; ", sharedBytes) +
              loop(10, Fmas) + "griddepcontrol.wait;"))["overhead_seconds"];
  };
  blocks = 132;
  EXPECT_LT(overhead(16), overhead(40000));
  // The two grids then have multiprocessors of their own.
  blocks = 66;
  EXPECT_EQ(overhead(16), overhead(40000));
}

TEST_F(Simulator, AnotherBlocksSharedMemoryIsSlowerThanItsOwn) {
  play("h100", "sm_90a");
  blocks = 2;
  directives = ".reqnctapercluster 2";
  const std::string meet = "barrier.cluster.arrive; barrier.cluster.wait; ";
  auto cycles = [&](unsigned distance, const std::string &access) {
    return time(fill("xor.b32 %r9, %cluster_ctarank, #; "
                     "mapa.shared::cluster.u32 %r10, %slot, %r9; ",
                     distance) +
                meet + loop(200, access) + meet)
        .cycles();
  };
  for (const char *access : {"ld.shared::cluster.u32 %r#, [%r10]; ",
                             "st.shared::cluster.u32 [%r10], %r#; "}) {
    EXPECT_GT(cycles(1, eight(access)), 2 * cycles(0, eight(access)));
    // No network between multiprocessors moves a line a cycle.
    EXPECT_GT(cycles(1, eight(access)), 200 * 8 * 4 * 2);
  }
}

TEST_F(Simulator, AWaitForASendLastsUntilItsBytesHaveCrossed) {
  play("h100", "sm_90a");
  blocks = 2;
  threads = 1;
  directives = ".reqnctapercluster 2";
  auto cycles = [&](unsigned bytes, const std::string &send) {
    return time(fill(R"(
      .shared .b64 gate; mbarrier.init.shared.b64 [gate], 1;
      xor.b32 %r9, %cluster_ctarank, 1;
      mapa.shared::cluster.u32 %r10, tile, %r9;
      mapa.shared::cluster.u32 %r11, gate, %r9;
      barrier.cluster.arrive; barrier.cluster.wait;
      mbarrier.arrive.expect_tx.shared.b64 _, [gate], #;)" +
                         send + R"(
      spin: mbarrier.try_wait.parity.shared.b64 %p0, [gate], 0;
      @!%p0 bra spin;)",
                     bytes))
        .cycles();
  };
  const std::string copy =
                        "cp.async.bulk.shared::cluster.shared::cta.mbarrier:"
                        ":complete_tx::bytes [%r10], [tile+2048], #, [%r11];",
                    store = "st.async.shared::cluster.mbarrier::complete_tx::"
                            "bytes.b32 [%r10], %t, [%r11];";
  EXPECT_GT(cycles(2048, copy), cycles(16, copy) + 2048.0 / 128);
  EXPECT_GT(cycles(256, loop(64, store)), cycles(4, store) + 64);
}

TEST_F(Simulator, AClustersBarrierWaitsForItsSlowestBlock) {
  play("h100", "sm_90a");
  blocks = 8;
  directives = ".reqnctapercluster 8";
  auto inTurn = [&](const std::string &between) {
    auto workOf = [](unsigned rank) {
      return fill("{ setp.ne.u32 %p0, %cluster_ctarank, #; @%p0 bra idle; ",
                  rank) +
             loop(2000, Fmas) + "idle: }";
    };
    return time(workOf(7) + between + workOf(0)).seconds();
  };
  EXPECT_GT(inTurn("barrier.cluster.arrive; barrier.cluster.wait; "),
            1.7 * inTurn(""));
}

TEST_F(Simulator, LargeClustersDoNotReachEveryMultiprocessor) {
  play("h100", "sm_90a");
  blocks = 128;
  threads = 1024;
  registers = 64;
  directives = ".reqnctapercluster 2";
  EXPECT_LT(time(Fmas)["waves"], 1);
  directives = ".reqnctapercluster 8";
  EXPECT_GT(time(Fmas)["waves"], 1);
  // As an H100's driver reports them.
  blocks = 840;
  for (unsigned size = 3; unsigned reached : {117, 120, 110, 102, 105, 120}) {
    directives = fill(".reqnctapercluster #", size++);
    EXPECT_NEAR(blocks / time(Fmas)["waves"], reached, 0.5) << directives;
  }
}

} // namespace
