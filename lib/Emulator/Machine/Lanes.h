// Values across the lanes of a warp, and the choice of host vector
// instructions.

#ifndef CONVOPT_EMULATOR_MACHINE_LANES_H
#define CONVOPT_EMULATOR_MACHINE_LANES_H

#include <bit>
#include <cstdint>

/// Marks what must be inlined to be compiled for its caller's instruction set.
#define LANE_INLINE [[gnu::always_inline]] inline

namespace convopt::emulator {

constexpr unsigned WarpSize = 32;

/// Bit `i` stands for lane `i`.
using LaneMask = uint32_t;
constexpr LaneMask AllLanes = ~LaneMask{0};

constexpr LaneMask laneBit(unsigned lane) { return LaneMask{1} << lane; }
constexpr LaneMask firstLanes(unsigned count) {
  return count >= WarpSize ? AllLanes : laneBit(count) - 1;
}
constexpr unsigned lowestLane(LaneMask lanes) {
  return std::countr_zero(lanes);
}

/// The lanes of a mask, as a range.
struct EachLane {
  LaneMask rest;

  EachLane begin() const { return *this; }
  EachLane end() const { return {0}; }
  bool operator==(const EachLane &) const = default;
  unsigned operator*() const { return lowestLane(rest); }
  void operator++() { rest &= rest - 1; }
};

template <typename T>
struct alignas(64) [[gnu::may_alias]] Lanes {
  T values[WarpSize];

  T &operator[](unsigned lane) { return values[lane]; }
  const T &operator[](unsigned lane) const { return values[lane]; }

  LANE_INLINE void fill(T value) {
    for (T &element : values)
      element = value;
  }

  /// Takes the values of `other` in `lanes`, and keeps the rest.
  LANE_INLINE void assign(const Lanes &other, LaneMask lanes) {
    if (lanes == AllLanes) {
      for (unsigned lane = 0; lane < WarpSize; ++lane)
        values[lane] = other[lane];
      return;
    }
    for (unsigned lane = 0; lane < WarpSize; ++lane) {
      T taken = T{0} - T(lanes >> lane & 1);
      values[lane] = (other[lane] & taken) | (values[lane] & ~taken);
    }
  }
};

/// The mask of the lanes for which `test(lane)` holds.
template <typename Test>
LANE_INLINE LaneMask lanesWhere(Test test) {
  LaneMask lanes = 0;
  for (unsigned lane = 0; lane < WarpSize; ++lane)
    lanes |= test(lane) ? laneBit(lane) : 0;
  return lanes;
}

enum class VectorLevel { Portable, Avx2, Avx512 };

/// The best that this host has, unless $CONVOPT_EMULATOR_SIMD asks for less.
VectorLevel hostVectorLevel();

/// Compiles `Body`, which must be LANE_INLINE, once for each level.
template <auto Body>
struct Variants;

template <typename Result, typename... Arguments, Result (*Body)(Arguments...)>
struct Variants<Body> {
#if defined(__x86_64__)
  [[gnu::target("avx2,fma,bmi,bmi2")]] static Result
  avx2(Arguments... arguments) {
    return Body(arguments...);
  }
  [[gnu::target(
      "avx512f,avx512vl,avx512bw,avx512dq,fma,bmi,bmi2")]] static Result
  avx512(Arguments... arguments) {
    return Body(arguments...);
  }
#endif
  static Result portable(Arguments... arguments) { return Body(arguments...); }
};

/// The variant of `Body` that suits this host.
template <auto Body>
auto vectorized() {
#if defined(__x86_64__)
  if (hostVectorLevel() == VectorLevel::Avx512)
    return &Variants<Body>::avx512;
  if (hostVectorLevel() == VectorLevel::Avx2)
    return &Variants<Body>::avx2;
#endif
  return &Variants<Body>::portable;
}

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_MACHINE_LANES_H
