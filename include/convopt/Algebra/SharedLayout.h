// Where a tile's elements lie in shared memory, and how a warp reaches them.

#ifndef CONVOPT_ALGEBRA_SHAREDLAYOUT_H
#define CONVOPT_ALGEBRA_SHAREDLAYOUT_H

#include "convopt/Algebra/Layout.h"

namespace convopt {

/// What the banks of shared memory serve at once, and a line of the caches.
constexpr int kLineBytes = 128;
/// The widest access of one thread.
constexpr int kChunkBytes = 16;
/// The hardware's widest swizzle repeats after eight lines, so buffers start
/// there.
constexpr int kBufferAlignment = 8 * kLineBytes;

/// Flips `bits` bits of a byte offset, from bit `to` up, by those from bit
/// `from` up. {3, 7, 4} is the hardware's 128-byte swizzle.
struct Swizzle {
  int bits = 0, from = 7, to = 4;

  /// The bits that may flip.
  int mask() const { return ((1 << bits) - 1) << to; }
  int operator()(int offset) const {
    return offset ^ (offset >> (from - to) & mask());
  }
  bool operator==(const Swizzle &) const = default;
};

/// One warp-wide instruction, and how it repeats to move a whole tile.
struct SharedAccess {
  /// Plain vectors, or ldmatrix and stmatrix, with or without `.trans`.
  enum class Kind : uint8_t { Vector, Matrix, TransposedMatrix } kind;
  /// What each lane's address covers.
  int bytes;
  /// The place whose address each thread gives in the first instruction.
  Layout addresses;
  /// The places that a thread gets from or gives to the first instruction, from
  /// its own origin and in the order of the instruction's data.
  SmallVector<Coord, 8> elements;
};

/// A tile in shared memory.
///
/// The tile is cut along its `contiguous` dimension into panels at most 128
/// bytes wide. Each panel holds its lines one after another, and is swizzled.
/// In a 128-byte panel, the 16-byte chunks of lines 0 to 2 lie in this order:
///
///   0 1 2 3 4 5 6 7     so one column of chunks, which is what ldmatrix
///   1 0 3 2 5 4 7 6     reads, falls into eight different groups of banks
///   2 3 0 1 6 7 4 5
struct SharedLayout {
  Coord shape;
  int elementBytes;
  Dim contiguous;
  Swizzle swizzle = {};
  /// If not 0: there is one panel, whose lines are this many elements apart,
  /// and no swizzle. Offsets then simply add, wherever a read starts.
  int pitch = 0;

  int bytes() const {
    return pitch ? panelBytes() : shape[Rows] * shape[Cols] * elementBytes;
  }
  /// The same bytes, with rows for columns.
  SharedLayout transposedIf(bool transposes) const {
    return transposes ? SharedLayout{{shape[Cols], shape[Rows]},
                                     elementBytes,
                                     across(contiguous),
                                     swizzle,
                                     pitch}
                      : *this;
  }
  int panelWidth() const;
  int panelBytes() const;
  /// The byte offset of a place from the start of its panel.
  int offsetInPanel(Coord place) const;
  /// The byte offset of a place from the start of the tile.
  int offsetOf(Coord place) const;
  /// Whether the swizzle keeps 16-byte chunks whole and within their panel.
  bool isValid() const;

  /// Vectors of at most `maxBytes` that move a `part`-shaped tile in `layout`.
  SharedAccess vectorAccess(const Layout &layout, Coord part,
                            int maxBytes) const;
  /// The same, or ldmatrix where `layout` is what it delivers.
  SharedAccess readAccess(const Layout &layout, Coord part, int maxBytes) const;

  /// The passes through the banks that one instruction takes beyond the least.
  int bankConflicts(const SharedAccess &access) const;
  /// Takes the swizzle that TMA and wgmma expect of panels this wide.
  void useHardwareSwizzle();
  /// Takes the swizzle with the fewest conflicts, the hardware's own on a tie.
  void chooseSwizzle(ArrayRef<SharedAccess> accesses);
};

} // namespace convopt

#endif // CONVOPT_ALGEBRA_SHAREDLAYOUT_H
