// Tensor maps, clusters and persistent grids, with a kernel written for the
// purpose.

#include "../Errors.h"
#include "convopt/Execution/Invocation.h"

using namespace convopt;

/// Each block takes rows in turn. It gives a row, plus the one before it, which
/// im2col mode pads, plus 1,000 times the grid's size.
static const char *const kPtx = R"(
.version 8.0
.target sm_90a
.address_size 64
.extern .shared .align 128 .b8 buffer[];
.visible .entry rows(.param .u64 x, .param .u64 y, .param .u64 n,
    .param .align 64 .b8 tiled[128], .param .align 64 .b8 shifted[128])
CLUSTER
{
  .reg .pred %first, %p; .reg .b32 %s, %t, %row, %n, %grid, %phase, %a, %b, %zero;
  .reg .b64 %y, %d, %tiled, %shifted;
  ld.param.u64 %y, [y]; ld.param.u64 %d, [n]; cvt.u32.u64 %n, %d;
  mov.u64 %d, tiled; cvta.param.u64 %tiled, %d;
  mov.u64 %d, shifted; cvta.param.u64 %shifted, %d;
  mov.u32 %s, buffer; mov.u32 %t, %tid.x; mov.u32 %row, %ctaid.x;
  mov.u32 %grid, %nctaid.x; mov.u32 %phase, 0; mov.u32 %zero, 0;
  setp.eq.u32 %first, %t, 0;
  @%first mbarrier.init.shared::cta.b64 [%s+256], 1;
next:
  fence.proxy.async; bar.sync 0;
  setp.ge.u32 %p, %row, %n; @%p ret;
  sub.u32 %a, %row, 1;
  @%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [%s+256], 256;
  @%first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
      [%s], [%tiled, {%zero, %row}], [%s+256];
  @%first cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes
      [%s+128], [%shifted, {%zero, %a, %zero}], [%s+256], {0};
wait:
  mbarrier.try_wait.parity.shared::cta.b64 %p, [%s+256], %phase; @!%p bra wait;
  mad.lo.u32 %b, %t, 4, %s; ld.shared.u32 %a, [%b]; ld.shared.u32 %b, [%b+128];
  add.u32 %a, %a, %b; mad.lo.u32 %a, %grid, 1000, %a;
  mad.lo.u32 %b, %row, 32, %t; mul.wide.u32 %d, %b, 4; add.u64 %d, %y, %d;
  st.global.u32 [%d], %a;
  xor.b32 %phase, %phase, 1; add.u32 %row, %row, %grid; bra next;
})";

static const Size n = Size::symbol(0);

/// A block takes so much shared memory that a multiprocessor holds only one.
static Program program(int cluster) {
  std::string ptx = kPtx;
  ptx.replace(ptx.find("CLUSTER"), 7,
              cluster > 1 ? ".reqnctapercluster " + std::to_string(cluster)
                          : "");
  TensorSpec rows{ElementType::I32, {n, 32}, {32, 1}, 16};
  Launch launch{0,
                n.alignUp(cluster),
                {{BufferRef::Kind::Argument}, {BufferRef::Kind::Result}},
                {n}};
  launch.tensorMaps = {
      {0, 0, ElementType::I32, {32, n}, {128}, {32, 1}, {1, 1}, {}, {}, 0},
      {0,
       0,
       ElementType::I32,
       {32, n, 1},
       {128, n * 128},
       {32, 1},
       {1, 1, 1},
       {-1},
       {-1},
       0}};
  Function function{"main", {{"n", {0, 1000}}}, {rows}, {rows}};
  function.variants = {{{{0, 1000}}, {1}, {}, 0, {launch}}};
  Kernel kernel{"rows",        32,      200 * 1024,           "",
                Origin::Fixed, cluster, /*isPersistent=*/true};
  return {must(Target::parse("sm_90a")), ptx, {kernel}, {function}};
}

namespace {
struct Outcome {
  std::string error;
  /// The grid that the kernel saw, or 0 if it did not run.
  int grid = 0;
};
} // namespace

static Outcome run(const Program &program, int64_t rows,
                   bool wholeGrids = false) {
  auto device = must(Device::open(DeviceKind::Emulator));
  auto executable = must(Executable::load(*device, program));
  Operands operands = must(Operands::allocate(*executable, 0, rows));
  Elements x(ElementType::I32, rows * 32);
  for (int64_t i = 0; i < x.size(); ++i)
    x.set(i, i % 97);
  EXPECT_FALSE(operands.arguments[0].write(x));
  EXPECT_FALSE(operands.poisonResults());
  Outcome outcome{toString(
      must(Invocation::create(*executable, 0, operands)).run(wholeGrids))};

  Elements y = must(operands.results[0].read({0, x.size()}));
  if (rows == 0 || DeviceTensor::isPoison(y, 0))
    return outcome;
  outcome.grid = int(y[0]) / 1000;
  int wrong = 0;
  for (int64_t i = 0; i < x.size(); ++i)
    wrong += y[i] != x[i] + (i < 32 ? 0 : x[i - 32]) + outcome.grid * 1000;
  EXPECT_EQ(wrong, 0);
  return outcome;
}

TEST(Hopper, APersistentGridIsCutToTheGpu) {
  EXPECT_EQ(run(program(1), 5).grid, 5);
  EXPECT_EQ(run(program(1), 300).grid, 132);
  EXPECT_EQ(run(program(1), 300, /*wholeGrids=*/true).grid, 300);
  EXPECT_EQ(run(program(1), 0).error, "");
}

TEST(Hopper, ClustersStayWhole) {
  EXPECT_EQ(run(program(2), 5).grid, 6);
  int grid = run(program(8), 300).grid;
  EXPECT_TRUE(grid > 64 && grid <= 132 && grid % 8 == 0) << grid;
}

TEST(Hopper, ARefusedMapStopsTheCallBeforeAnyLaunch) {
  Program twice = program(1);
  std::vector<Launch> &launches = twice.functions[0].variants[0].launches;
  launches.push_back(launches.front());
  launches.back().tensorMaps[1].strides[1] = n * 130;
  EXPECT_EQ(run(twice, 8).grid, 8);
  Outcome refused = run(twice, 3);
  EXPECT_THAT(refused.error, testing::HasSubstr("encoding a tensor map"));
  EXPECT_EQ(refused.grid, 0);
}
