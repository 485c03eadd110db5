// Tensor maps, and the copies that TMA makes through them. The tensor is of
// 32-bit words, and each holds its own index plus one.

#include "Harness.h"

#include <numeric>

namespace {

constexpr int Uint32 = 2, Float32 = 7, Tfloat32 = 11;

struct Tensor {
  /// Innermost first. In im2col mode, `box` is the channels and the pixels.
  std::vector<uint64_t> extents;
  Words box;
  Words steps = Words(6, 1);
  std::vector<int> lower = {}, upper = {};
  int type = Uint32, swizzle = 0, fill = 0;
  uint64_t skip = 0;

  int operator()(void *map, uint64_t address) const {
    std::vector<uint64_t> strides(extents.size());
    uint64_t stride = 4;
    for (size_t axis = 0; axis < extents.size(); ++axis)
      strides[axis] = stride *= extents[axis];
    if (lower.empty())
      return cuTensorMapEncodeTiled(map, type, extents.size(), address + skip,
                                    extents.data(), strides.data(), box.data(),
                                    steps.data(), 0, swizzle, 0, fill);
    return cuTensorMapEncodeIm2col(map, type, extents.size(), address + skip,
                                   extents.data(), strides.data(), lower.data(),
                                   upper.data(), box[0], box[1], steps.data(),
                                   0, swizzle, 0, fill);
  }
};

class BulkCopy : public HopperTest {
protected:
  BulkCopy() {
    std::iota(data.begin(), data.end(), 1);
    encode = Tensor{{8, 8}, {8, 8}};
  }

  /// Thread 0 starts loading `words` words into `tile`.
  static std::string load(const std::string &form,
                          const std::string &coordinates, unsigned words,
                          const std::string &offsets = "") {
    return "@%p7 mbarrier.arrive.expect_tx.shared.b64 _, [gate], " +
           std::to_string(4 * words) + "; @%p7 cp.async.bulk.tensor." + form +
           ".shared::cluster.global.mbarrier::complete_tx::bytes [tile], "
           "[%map, {" +
           coordinates + "}], [gate]" + offsets + "; ";
  }

  /// The first word of each 16 bytes that a load brings.
  Words loaded(const Tensor &tensor, const std::string &form,
               const std::string &coordinates, unsigned chunks,
               const std::string &offsets = "") {
    std::iota(data.begin(), data.end(), 1);
    encode = tensor;
    threads = chunks;
    EXPECT_EQ(run(gate(1) + load(form, coordinates, 4 * chunks, offsets) +
                  await(0) +
                  "shl.b32 %r0, %t, 4; ld.shared.u32 %r0, [%r0]; st.global.u32 "
                  "[%mine], %r0;"),
              Success);
    return {data.begin(), data.begin() + chunks};
  }

  void expectRefusal(const Tensor &tensor, const std::string &text) {
    encode = tensor;
    expectReport("", InvalidValue, text);
  }

  const std::string loadAll = load("2d", "0, 0", 64);
  const std::string read = "ld.shared.u32 %r0, [%slot]; ";
  const std::string write = "st.shared.u32 [%slot], %t; ";
  const std::string publish = "fence.proxy.async; bar.sync 0; ";
  const std::string store =
      "@%p7 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {4, "
      "6}], [tile]; cp.async.bulk.commit_group; ";
  const std::string drain = "cp.async.bulk.wait_group.read 0; ";
};

TEST_F(BulkCopy, LoadsATileOfEachRank) {
  EXPECT_EQ(loaded({{64}, {8}}, "1d", "12", 2), (Words{13, 17}));
  EXPECT_EQ(loaded({{8, 8}, {4, 3}}, "2d.tile", "4, 1", 3),
            (Words{13, 21, 29}));
  EXPECT_EQ(loaded({{4, 3, 5}, {4, 2, 2}}, "3d", "0, 1, 2", 4),
            (Words{29, 33, 41, 45}));
  EXPECT_EQ(
      loaded({{4, 2, 2, 2, 2}, {4, 1, 2, 1, 2}}, "5d", "0, 1, 0, 1, 0", 4),
      (Words{21, 29, 53, 61}));
}

TEST_F(BulkCopy, StepsThroughATile) {
  EXPECT_EQ(loaded({{4, 16}, {4, 7}, {1, 3}}, "2d", "0, 1", 3),
            (Words{5, 17, 29}));
}

TEST_F(BulkCopy, FillsWhatLiesOutside) {
  Tensor tensor{{4, 2}, {12, 3}};
  EXPECT_EQ(loaded(tensor, "2d", "-4, -1", 9),
            (Words{0, 0, 0, 0, 1, 0, 0, 5, 0}));
  tensor.type = Float32;
  tensor.fill = 1;
  tensor.box = {4, 2};
  EXPECT_EQ(loaded(tensor, "2d", "0, 1", 2), (Words{5, ~0u}));

  encode = Tensor{{6}, {8}};
  threads = 8;
  std::iota(data.begin(), data.end(), 1);
  expectWords(gate(1) + load("1d", "0", 8) + await(0) + read +
                  "st.global.u32 [%mine], %r0;",
              [](uint32_t word) { return word < 6 ? word + 1 : 0; });
}

TEST_F(BulkCopy, SwizzlesByTheSharedAddress) {
  for (int swizzle : {1, 2, 3}) {
    const uint32_t chunksPerRow = 1 << swizzle, rows = 64 / chunksPerRow;
    Tensor tensor{{4 * uint64_t{chunksPerRow}, rows}, {4 * chunksPerRow, rows}};
    tensor.swizzle = swizzle;
    Words expected;
    for (uint32_t chunk = 0; chunk < 64; ++chunk)
      expected.push_back(4 * (chunk ^ chunk / 8 % chunksPerRow) + 1);
    EXPECT_EQ(loaded(tensor, "2d", "0, 0", 64), expected);
  }
}

TEST_F(BulkCopy, RoundsToTf32) {
  Tensor tensor{{4}, {4}};
  tensor.type = Tfloat32;
  encode = tensor;
  threads = 1;
  data[0] = 0x3f801800;
  expectWords(gate(1) + load("1d", "0", 4) + await(0) + read +
                  "st.global.u32 [%mine], %r0;",
              [](uint32_t) { return 0x3f802000u; });
}

TEST_F(BulkCopy, WalksPixelsAcrossImages) {
  // Two images of five pixels, padded by one; three taps at stride two.
  const Tensor line{{4, 5, 2}, {4, 7}, {1, 2, 1}, {-1}, {-1}};
  EXPECT_EQ(loaded(line, "3d.im2col", "0, 1, 0", 7, ", {0}"),
            (Words{5, 13, 0, 25, 33, 0, 0}));
  EXPECT_EQ(loaded(line, "3d.im2col", "0, -1, 0", 7, ", {2}"),
            (Words{5, 13, 0, 25, 33, 0, 0}));
  // A cube of 2, and windows that are 2 deep and 1 high and wide.
  const Tensor cube{
      {4, 2, 2, 2, 2}, {4, 5}, Words(5, 1), {0, 0, 0}, {0, 0, -1}};
  EXPECT_EQ(loaded(cube, "5d.im2col", "0, 1, 0, 0, 0", 5, ", {0, 0, 1}"),
            (Words{21, 25, 29, 49, 53}));
  expectReport(gate(1) + load("5d.im2col", "0, 0, 0, 1, 0", 20, ", {0, 0, 0}"),
               IllegalInstruction,
               "coordinate 3 is 1, outside the corners' range [0, 0]");
  expectReport(gate(1) + load("5d.im2col", "0, 0, 0, 0, 0", 20, ", {32, 0, 0}"),
               IllegalInstruction, "32 does not fit its 5 bits");
}

TEST_F(BulkCopy, StoresWhatLiesInside) {
  Words expected = data;
  for (uint32_t row = 0; row < 2; ++row)
    for (uint32_t column = 0; column < 4; ++column)
      expected[(6 + row) * 8 + 4 + column] = row * 8 + column;
  ASSERT_EQ(run(gate(1) + write + publish + store + drain), Success);
  EXPECT_EQ(data, expected);
}

TEST_F(BulkCopy, CopiesPlainBytes) {
  threads = 8;
  expectWords(gate(1) + R"(
    @%p7 mbarrier.arrive.expect_tx.shared.b64 _, [gate], 32;
    @%p7 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
        [tile+16], [%data+64], 32, [gate];)" +
                  await(0) + R"(
    @%p7 cp.async.bulk.global.shared::cta.bulk_group [%data], [tile+16], 32;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;)",
              [](uint32_t word) { return word + 17; });
}

TEST_F(BulkCopy, ALoadRunsUntilItsPhaseIsSeen) {
  expectReport(gate(1) + loadAll + "bar.sync 0; " + read, LaunchFailed,
               "which the TMA load at line 1 may still be writing");
  expectReport(gate(1) + loadAll + "bar.sync 0; " + await(1), LaunchFailed,
               "deadlock");
  expectReport(gate(1) + loadAll, LaunchFailed,
               "exits without having waited for the TMA load");
  // One thread's wait serves those that synchronise with it.
  EXPECT_EQ(run(gate(1) + loadAll + "@!%p7 bra met; " + await(0) +
                "met: bar.sync 0; " + read),
            Success);
}

TEST_F(BulkCopy, ALoadMustFollowTheReadersOfItsBuffer) {
  const std::string first = gate(1) + loadAll + await(0) + "bar.sync 0; ";
  EXPECT_EQ(run(first + read + "bar.sync 0; " + loadAll + await(1)), Success);
  // The warps run in either order, so one of the two reports applies.
  ASSERT_EQ(run(first + read + loadAll + await(1)), LaunchFailed);
  EXPECT_THAT(convoptEmulatorLastFault(),
              testing::ContainsRegex("shared memory race|copy in flight"));
}

TEST_F(BulkCopy, AStoreNeedsAFenceBeforeAndAWaitAfter) {
  expectReport(gate(1) + write + "bar.sync 0; " + store + drain, LaunchFailed,
               "missing proxy fence");
  expectReport(gate(1) + "fence.proxy.async; " + write + "bar.sync 0; " +
                   store + drain,
               LaunchFailed, "missing proxy fence");
  expectReport(gate(1) + write + "fence.proxy.async.global; bar.sync 0; " +
                   store + drain,
               LaunchFailed, "missing proxy fence");
  EXPECT_EQ(
      run(gate(1) + write + "bar.sync 0; fence.proxy.async; " + store + drain),
      Success);

  const std::string stored = gate(1) + write + publish + store;
  EXPECT_EQ(run(stored + drain + "bar.sync 0; " + write), Success);
  expectReport(stored + "cp.async.bulk.wait_group.read 1; bar.sync 0; " + write,
               LaunchFailed,
               "which the TMA store at line 1 may still be reading");
  expectReport(stored + "@!%p7 " + drain, LaunchFailed, "early exit");
}

TEST_F(BulkCopy, FaultsOfACopy) {
  expectReport(gate(1) + load("2d", "1, 0", 64), MisalignedAddress,
               "starts 4 bytes along the innermost axis");
  expectReport(gate(1) + load("3d", "0, 0, 0", 64), IllegalInstruction,
               "the tensor map is tiled and of rank 2");
  const std::string from =
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group ";
  expectReport(from + "[%map, {0, -1}], [tile];", IllegalInstruction,
               "negative coordinate -1");
  expectReport(from + "[%map, {0, 0}], [tile+16];", MisalignedAddress,
               "no multiple of 128");
  expectReport(from + "[%map, {0, 0}], [tile+3968];", IllegalAddress,
               "copies 256 bytes at offset 3968");
  expectReport(from + "[%data, {0, 0}], [tile];", IllegalInstruction,
               "not encoded by the driver");
  expectReport("cvta.to.param.u64 %map, %map; " + from +
                   "[%map, {0, 0}], [tile];",
               IllegalAddress, "not a generic address");
  encode = Tensor{{8, 200}, {8, 8}};
  expectReport(gate(1) + load("2d", "0, 124", 64), IllegalAddress,
               "offset 4096 of the 4096-byte allocation");
}

TEST_F(BulkCopy, RefusesWhatTheDriverRefuses) {
  expectRefusal({{4, 1, 1, 1, 1, 1}, Words(6, 4)}, "tensorRank is 6");
  expectRefusal({{4, 0}, {4, 1}}, "globalDim[1] is 0");
  expectRefusal({{4, (uint64_t{1} << 32) + 1}, {4, 1}}, "globalDim[1]");
  expectRefusal({{6, 2}, {4, 1}},
                "globalStrides[0] is 24, not a multiple of 16");
  expectRefusal({{1 << 20, 1 << 18, 1}, {4, 1, 1}}, "globalStrides[1]");
  expectRefusal({{4, 4}, {4, 257}}, "boxDim[1] is 257");
  expectRefusal({{8, 4}, {6, 1}}, "innermost axis is 24");
  expectRefusal({{4, 4}, {4, 4}, {1, 9}}, "elementStrides[1] is 9");
  expectRefusal({.extents = {64}, .box = {16}, .swizzle = 1},
                "axis is 64, not between 16 and 32");
  expectRefusal({.extents = {64}, .box = {16}, .fill = 1}, "oobFill is 1");
  expectRefusal({.extents = {64}, .box = {16}, .skip = 8}, "globalAddress");

  const Words ones(5, 1);
  expectRefusal({{4, 4}, {4, 4}, ones, {0}, {0}}, "tensorRank is 2");
  expectRefusal({{4, 4, 1}, {260, 4}, ones, {0}, {0}},
                "channelsPerPixel is 260");
  expectRefusal({{4, 4, 1}, {4, 1025}, ones, {0}, {0}},
                "pixelsPerColumn is 1025");
  expectRefusal({{4, 4, 1}, {4, 4}, ones, {1}, {-3}},
                "leave no pixel on axis 1");
  expectRefusal({{4, 4, 4, 1}, {4, 4}, ones, {0, -129}, {0, 0}},
                "pixelBoxLowerCorner[1] is -129, not between -128 and 127");
  expectRefusal({{4, 4, 4, 4, 1}, {4, 4}, ones, {0, 0, 0}, {16, 0, 0}},
                "pixelBoxUpperCorner[0] is 16, not between -16 and 15");

  alignas(64) uint8_t map[192];
  const Tensor valid{{4}, {4}};
  EXPECT_EQ(valid(map, 16), Success);
  EXPECT_EQ(valid(map + 32, 16), InvalidValue);
  convoptEmulatorSetTarget("sm_89");
  EXPECT_EQ(valid(map, 16), NotSupported);
}

} // namespace
