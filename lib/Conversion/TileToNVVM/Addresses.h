// The addresses at which a thread finds its share of a tile.

#ifndef CONVOPT_LIB_CONVERSION_TILETONVVM_ADDRESSES_H
#define CONVOPT_LIB_CONVERSION_TILETONVVM_ADDRESSES_H

#include "Emitter.h"

#include <map>

namespace convopt::tile {

/// A tile of a view, with the kernel's values for its place.
struct Placement {
  explicit Placement(GlobalAccess access);
  explicit Placement(GatherOp gather);
  explicit Placement(OffsetsOp offsets);
  /// Of the part that the region takes. Only whether elements exist has
  /// meaning.
  explicit Placement(UpdateOp update);

  View view;
  Value base;
  int elementBytes;
  /// Missing where they are zero, or have no meaning.
  Value batch, row, col, enable, end;
  std::optional<Dim> step;
  PagedOp paged;
  /// Of a buffer: which slot, and how long each is.
  Value slot;
  int slotElements = 0;
  bool fitsInt32 = true;
  /// The constant offsets that an instruction can hold, in bytes.
  int64_t immediates = INT64_MAX;
};

/// Addresses in a view, arranged so that a loop does next to nothing for each.
///
/// An address is a sum over rows and columns. The dimension along which the
/// loop steps gives one offset that moves the base pointer, the same for all
/// threads where the step stays within one tap. Everything else is fixed: it
/// does not depend on the step, and is hoisted out of the loop.
///
/// A guard such as `p + r - 1 in [0, 56)` mixes the two. So each fixed line
/// gets a word with a bit for each value of `r` at which it would fail, and
/// each step a word with the bit of its own `r`. One AND then tests all guards:
///
///                 s = 2 1 0   r = 2 1 0
///   p = 0, q = 55     1 0 0       0 0 1
///   r = 1, s = 2      1 0 0       0 1 0    they meet, so this is padding
class ViewAddresses {
public:
  ViewAddresses(Emitter &emitter, Placement placement, Coord shape,
                const Layout &layout);

  struct Address {
    Value pointer;
    /// Missing if the element always exists.
    Value exists;
    bool operator==(const Address &) const = default;
  };
  /// Of the element at `place` from this thread's origin, or of the one that
  /// lies `back` before it in memory.
  Address at(Coord place, int back = 0);
  /// The same element's distance from the base.
  Int offsetAt(Coord place);

  /// `place`, but for any coordinate that its address does not depend on.
  Coord canonical(Coord place) const;

private:
  /// An index into one dimension, as what it adds to each weighted sum.
  struct Position {
    Int offset;
    SmallVector<Int, 3> digits;
    SmallVector<Int, 3> sums;
  };
  /// A row or a column of the tile.
  struct Line {
    /// Of the offset, the parts that do and do not depend on the tile's index.
    Int moving, fixed;
    SmallVector<Int, 3> digits;
    SmallVector<Int, 3> sums;
    /// All conditions that concern this line alone.
    Value exists;
    /// Those conditions, and the guards that have bits, in one word.
    Value word;
  };
  /// A guard whose stepping side is one axis, with bits from `firstBit` up.
  struct TapBits {
    unsigned guard, axis;
    int firstBit;
  };

  bool involves(unsigned guard, Dim dim) const;
  void chooseTapBits();
  Position decode(Dim dim, Int index);
  Int lookUp(Dim dim, int64_t first);
  void findInPage(Line &line, int place);
  Value inRange(Dim dim, int place);
  Value holds(unsigned guard, Int sum);
  Value wordOf(Dim dim, const Line &line);
  const Line &lineAt(Dim dim, int place);

  Emitter &emitter;
  Placement access;
  const View &view;
  Coord shape;
  Layout layout;
  Type offsetType;
  Dim stepping, fixed;
  Position batch;
  std::array<Int, 2> tileOrigin, threadOrigin;
  /// How far an early end moves the tiles back.
  Int shift;
  SmallVector<TapBits, 3> tapBits;
  /// The guards that mix rows and columns, and have no bits.
  SmallVector<unsigned, 3> compared;
  std::array<std::map<int, Line>, 2> lines;
  /// The runs of lines that lie in one page, by their first place.
  std::map<int, Line> runs;
};

/// The words at `address`, or each `fill` if that does not exist.
SmallVector<Value> loadOrFill(Emitter &emitter, ViewAddresses::Address address,
                              std::pair<Type, int> words, uint64_t fill,
                              bool invariant);

/// Stores `words` at `address`, if that exists.
void storeIfExists(Emitter &emitter, ViewAddresses::Address address,
                   SmallVector<Value> words);

/// The start of the slot that `gather` reads.
Value slotOf(Emitter &emitter, GatherOp gather);

/// Addresses in a slot of a shared buffer.
///
/// The swizzle is linear over GF(2), and a thread's origin shares no bit with a
/// register's place. So an address is the origin's, with a few bits flipped and
/// the rest of the place as an immediate.
class SharedAddresses {
public:
  SharedAddresses(Emitter &emitter, TypedValue<SharedType> buffer, Int slot,
                  const Layout &layout);
  Value at(Coord place);

private:
  Emitter &emitter;
  SharedLayout shared;
  Value base;
  Int slotOffset, threadOffset;
  /// The bits that the thread's offset within its panel may have.
  int threadBits = 0;
  Int panelOffset;
  llvm::SmallDenseMap<int, Value> flipped;
};

/// Has each loop in `thread` that alternates between two slots carry their byte
/// offsets. ptxas keeps such an offset in a uniform register, which an access
/// adds for free. A slot times its size it would add to each address anew.
void carrySlotOffsets(Block &thread);

} // namespace convopt::tile

#endif // CONVOPT_LIB_CONVERSION_TILETONVVM_ADDRESSES_H
