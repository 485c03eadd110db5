// The instructions that multiply tiles, the types that they take, and the
// layouts that they need.

#ifndef CONVOPT_SCHEDULE_ATOM_H
#define CONVOPT_SCHEDULE_ATOM_H

#include "convopt/Algebra/Layout.h"
#include "convopt/Schedule/Config.h"
#include "convopt/Target/ElementType.h"
#include "convopt/Target/Target.h"

namespace convopt {

/// Something that only some architectures have. By default, all do.
struct Feature {
  bool (Architecture::*test)() const = nullptr;
  /// For errors: those that have it.
  StringRef chips;
};
inline constexpr Feature kWideMma = {&Architecture::hasWideMma,
                                     "sm_80 and later"},
                         kWgmma = {&Architecture::hasWgmma, "sm_90a"};

inline bool has(const Architecture &architecture, const Feature &feature) {
  return !feature.test || (architecture.*feature.test)();
}

namespace tile {

/// What a kernel multiplies. TF32 is f32 that may be rounded on the way in.
enum class Operands : uint8_t { F32, TF32, F16, BF16 };

struct OperandInfo {
  /// As PTX spells it.
  StringRef name;
  /// What it is in memory.
  ElementType element;
  /// Whether tensor cores multiply it without more rounding than it allows, and
  /// the feature of those that do.
  bool suitsTensorCores = false;
  Feature feature = {};
  /// Whether each element is rounded to TF32 before tensor cores see it.
  bool isRounded = false;
  /// Whether wgmma can read it from a buffer that lies across the sum.
  bool isTransposable = false;
  int bits = infoOf(element).bits;
};

/// In the order of Operands. Of the rows of one element type, exactly one suits
/// tensor cores.
inline constexpr OperandInfo kOperands[] = {
    {.name = "f32", .element = ElementType::F32},
    {.name = "tf32",
     .element = ElementType::F32,
     .suitsTensorCores = true,
     .feature = kWideMma,
     .isRounded = true},
    {.name = "f16",
     .element = ElementType::F16,
     .suitsTensorCores = true,
     .isTransposable = true},
    {.name = "bf16",
     .element = ElementType::BF16,
     .suitsTensorCores = true,
     .feature = kWideMma,
     .isTransposable = true},
};

inline auto allOperands() { return enumeratorsOf<Operands>(kOperands); }
constexpr const OperandInfo &infoOf(Operands operands) {
  return kOperands[unsigned(operands)];
}
constexpr int bytesOf(Operands operands) {
  return bytesOf(infoOf(operands).element);
}

/// `element` as tensor cores take it, and as it is with no rounding. None if no
/// product takes it.
std::optional<Operands> tensorCoreOperands(ElementType element);
std::optional<Operands> exactOperands(ElementType element);

} // namespace tile

enum class MemorySpace : uint8_t { Registers, Shared };

struct AtomInfo {
  /// As the key `atom` spells it.
  StringRef name;
  Feature feature;
  bool usesTensorCores;
  /// Where it reads the operands that a block has buffered.
  MemorySpace operands;
  /// The patch of `c` that one warp covers with one register a thread at the
  /// least. A warp's part of the tile is a multiple of it.
  Coord warpTile;
  /// The fewest columns that a tile is padded to.
  int leastWidth;
};

/// In the order of Atom, which is that of their speed: the fastest is last.
inline constexpr AtomInfo kAtoms[] = {
    {"fma", {}, false, MemorySpace::Registers, {4, 8}, 8},
    {"mma", {}, true, MemorySpace::Registers, {16, 8}, 8},
    {"wgmma", kWgmma, true, MemorySpace::Shared, {16, 8}, 16},
};

inline auto allAtoms() { return enumeratorsOf<Atom>(kAtoms); }
constexpr const AtomInfo &infoOf(Atom atom) { return kAtoms[unsigned(atom)]; }

/// The layouts of c[m, n] += a[m, k] * b[n, k].
struct AtomLayouts {
  Layout a, b, c;
};

/// Those of mma.sync. With all warps along the rows, they are also wgmma's.
/// An instruction does not mind which rows it takes, if its first operand and
/// its sum agree. So with a `run` above 1, a thread has so many neighbouring
/// rows.
AtomLayouts mmaLayouts(tile::Operands operands, Coord warps, int run = 1);
/// Adds `count` warps along the sum to such `layouts`. They take its slices in
/// turn, and stack their sums, each of which has `rows` rows.
AtomLayouts slicedLayouts(AtomLayouts layouts, tile::Operands operands,
                          int rows, int count);
/// The `run` of such a sum's or first operand's layout.
int runOf(const Layout &mma);

/// The register micro-kernel: each thread adds the outer product of a few rows
/// of `a` and of `b` to its own patch of `c`, whose shape is `shape`. Eight
/// lanes lie along `wide` if they fit, and four across it.
AtomLayouts fmaLayouts(Coord shape, Coord warps, Dim wide);

/// The same for products of that `shape`, stacked along their rows. The
/// warps along the rows each take whole products.
AtomLayouts stackedFmaLayouts(Coord shape, Coord warps);

/// How much of the reduction one set of operand registers covers.
int sliceDepth(Atom atom, tile::Operands operands);

} // namespace convopt

#endif // CONVOPT_SCHEDULE_ATOM_H
