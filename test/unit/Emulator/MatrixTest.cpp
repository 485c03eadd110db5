// The fragment layouts, against the ISA's formulas for each element's place.

#include "Harness.h"

#include <bit>

namespace {

using Matrix = EmulatorTest;

TEST_F(Matrix, LoadsRowsOrColumns) {
  threads = 32;
  // Element i of the third matrix holds i, and lane j gives row j.
  auto loadThird = [](const std::string &modifier) {
    return R"(
      mul.lo.u32 %r1, %t, 0x00020002;
      add.u32 %r1, %r1, 0x00010000;
      st.shared.u32 [%slot+256], %r1;
      st.shared.u32 [%slot], 0;
      st.shared.u32 [%slot+128], 0;
      st.shared.u32 [%slot+384], 0;
      mad.lo.u32 %r1, %t, 12, %slot;
      ldmatrix.sync.aligned.m8n8.x4)" +
           modifier + R"(.shared.b16 {%r2, %r3, %r0, %r4}, [%r1];
      st.global.u32 [%mine], %r0;)";
  };
  expectWords(loadThird(""),
              [](uint32_t lane) { return 2 * lane | (2 * lane + 1) << 16; });
  expectWords(loadThird(".trans"), [](uint32_t lane) {
    uint32_t first = 2 * (lane % 4) * 8 + lane / 4;
    return first | (first + 8) << 16;
  });
}

TEST_F(Matrix, IgnoresTheAddressesOfUnusedLanes) {
  threads = 32;
  expectWords(R"(
    st.shared.u32 [%slot], %t;
    mad.lo.u32 %r1, %t, 12, %slot;
    setp.ge.u32 %p0, %t, 8;
    @%p0 mov.u32 %r1, -1;
    ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r1];
    st.global.u32 [%mine], %r0;)",
              [](uint32_t lane) { return lane; });
}

// Small integers, so that every format holds them and every sum is exact.
float elementOfA(unsigned row, unsigned k) {
  return (row * 5 + k * 3) % 13 + 1;
}
float elementOfB(unsigned k, unsigned column) {
  return (k * 7 + column) % 11 + 1;
}
float elementOfC(unsigned row, unsigned column) { return row * 8 + column; }

struct Atom {
  std::string type;
  unsigned depth;

  unsigned perRegister() const { return type == "tf32" ? 1 : 2; }
  unsigned registersOfB() const { return depth / 4 / perRegister(); }

  /// The register that holds `element(k)` for its share of K.
  template <typename Element>
  uint32_t pack(unsigned lane, unsigned step, Element element) const {
    unsigned k = (4 * step + lane % 4) * perRegister();
    if (type == "tf32")
      return std::bit_cast<uint32_t>(element(k)) | 0x1fff;
    auto half = [&](float value) {
      auto bits = std::bit_cast<uint32_t>(value);
      return type == "bf16" ? bits >> 16 : (bits - (112 << 23)) >> 13;
    };
    return half(element(k)) | half(element(k + 1)) << 16;
  }

  /// Each lane has 12 words: C, then A, then B.
  std::string ptx() const {
    bool isDeep = registersOfB() == 2;
    return R"(
      mad.wide.u32 %rd0, %t, 48, %data;
      ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%rd0];
      ld.global.v4.b32 {%r4, %r5, %r6, %r7}, [%rd0+16];
      ld.global.v2.b32 {%r8, %r9}, [%rd0+32];
      mma.sync.aligned.m16n8k)" +
           std::to_string(depth) + ".row.col.f32." + type + "." + type +
           ".f32 {%r0, %r1, %r2, %r3}, " +
           (isDeep ? "{%r4, %r5, %r6, %r7}, {%r8, %r9}" : "{%r4, %r5}, {%r8}") +
           R"(, {%r0, %r1, %r2, %r3};
      st.global.v4.b32 [%rd0], {%r0, %r1, %r2, %r3};)";
  }
};

TEST_F(Matrix, MultipliesInEveryShape) {
  threads = 32;
  for (const Atom &atom : {Atom{"f16", 8},
                           {"f16", 16},
                           {"bf16", 8},
                           {"bf16", 16},
                           {"tf32", 4},
                           {"tf32", 8}}) {
    auto rowOf = [](unsigned lane, unsigned half) {
      return lane / 4 + 8 * half;
    };
    auto columnOf = [](unsigned lane, unsigned i) {
      return lane % 4 * 2 + i % 2;
    };
    for (unsigned lane = 0; lane < threads; ++lane) {
      uint32_t *words = &data[12 * lane];
      for (unsigned i = 0; i < 4; ++i) {
        words[i] = std::bit_cast<uint32_t>(
            elementOfC(rowOf(lane, i / 2), columnOf(lane, i)));
        words[4 + i] = atom.pack(lane, i / 2, [&](unsigned k) {
          return elementOfA(rowOf(lane, i % 2), k);
        });
        words[8 + i] = atom.pack(
            lane, i, [&](unsigned k) { return elementOfB(k, lane / 4); });
      }
    }
    ASSERT_EQ(run(atom.ptx()), Success);
    for (unsigned lane = 0; lane < threads; ++lane) {
      for (unsigned i = 0; i < 4; ++i) {
        unsigned row = rowOf(lane, i / 2), column = columnOf(lane, i);
        float sum = elementOfC(row, column);
        for (unsigned k = 0; k < atom.depth; ++k)
          sum += elementOfA(row, k) * elementOfB(k, column);
        ASSERT_EQ(std::bit_cast<float>(data[12 * lane + i]), sum)
            << atom.type << " k" << atom.depth;
      }
    }
  }
}

} // namespace
