// Which thread holds which element of a tile.

#ifndef CONVOPT_ALGEBRA_LAYOUT_H
#define CONVOPT_ALGEBRA_LAYOUT_H

#include "convopt/Algebra/View.h"

namespace convopt {

constexpr int kWarpSize = 32;
/// The warps that issue one wgmma.
constexpr int kWarpgroupWarps = 4;
constexpr int kWarpgroupRows = 64;
/// The most rows or columns of a tile.
constexpr int kMaxTileExtent = 16384;

/// A place in a tile, a step through it, or its shape: {row, column}.
struct Coord : std::array<int, 2> {
  /// `length` along `dim`, and nothing across it.
  static Coord along(Dim dim, int length) {
    return dim == Rows ? Coord{length, 0} : Coord{0, length};
  }
  friend Coord operator+(Coord a, Coord b) {
    return {a[0] + b[0], a[1] + b[1]};
  }
};

/// A linear map from the bits of a register's, a lane's and a warp's number to
/// a place in a tile.
///
/// Each bit has a basis: the step that it takes when set. This is the
/// accumulator of mma.sync, for two warps along the rows:
///
///   bit         0       1       2       3       4
///   registers   [0, 1]  [8, 0]
///   lanes       [0, 2]  [0, 4]  [1, 0]  [2, 0]  [4, 0]
///   warps       [16, 0]
///
/// So register 3 of lane 5 of warp 1 is at [0, 1] + [8, 0] + [0, 2] + [1, 0] +
/// [16, 0] = [25, 3]. A basis is one bit of one coordinate, and no two are the
/// same. Or it is zero, and threads that differ in that bit hold the same data.
///
/// Whatever the bases do not reach goes to further registers, in row-major
/// order. So one layout serves many shapes, and they need not be powers of two:
/// the one above spreads a 96x24 tile as 3 x 3 repeats. In a tile too small for
/// a basis, such as the single column of a row maximum, that basis is zero.
///
/// Three warpgroups are four without the last: their two bases are 64 and 128
/// rows, and their tiles have 192.
struct Layout {
  SmallVector<Coord, 4> registers;
  SmallVector<Coord, 5> lanes;
  SmallVector<Coord, 4> warps;

  /// Gives each thread runs of `vector` elements along `dim`, and neighbouring
  /// threads neighbouring runs, up to `span` elements. Beyond that they go
  /// across `dim` first, so that what else a thread has is at small, constant
  /// distances.
  static Layout coalesced(Coord shape, Dim dim, int vector, int warps,
                          int span = INT32_MAX);

  /// Whether the bases keep the rules above, and tile `shape` evenly.
  Error verify(Coord shape) const;

  /// Without the bases that lie outside `shape`.
  Layout within(Coord shape) const;

  /// The bases of a thread's number: the lanes', then the warps'.
  SmallVector<Coord, 10> threads() const;
  /// Where thread `number` holds its register 0.
  Coord originOf(int number) const;
  /// The bits of coordinate `dim` that the thread's number decides.
  int threadBits(Dim dim) const;
  /// The bits of a thread's number that do not change what it holds.
  int idleThreadBits() const;

  /// Where each register lies in a tile of `shape`, from its thread's origin.
  SmallVector<Coord> places(Coord shape) const;
  /// The longest aligned run along `dim` that one thread holds: a power of two.
  int runLength(Coord shape, Dim dim) const;

  bool operator==(const Layout &) const = default;
};

/// The largest power of two that divides `n`.
inline int powerOfTwoIn(int n) { return n & -n; }

llvm::hash_code hash_value(const Layout &layout);

} // namespace convopt

#endif // CONVOPT_ALGEBRA_LAYOUT_H
