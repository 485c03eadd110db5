// What an op over views says of its kernel, as plain lists with no IR.
//
// Legality, the search space and the cost model sum over these lists, and the
// op's tiling takes its shapes from them. For M = tile_m, N = tile_n and
// K = tile_k:
//
//              matrix product            attention, of depth D and width E
//   loops      the sum, K at a time      the keys, N at a time
//   streams    a: MxK, each step         q: MxD, once
//              b: NxK, each step         k: NxD, each step
//              bias: MxN, epilogue       v: ExN, each step
//   products   MxN += a * b              MxN = q * k; MxE += that * v
//   carried    MxN                       MxN, MxE, and a few values a row
//   outputs    MxN                       MxE
//
// One description serves all configurations, since a tile's sides name keys.

#ifndef CONVOPT_SCHEDULE_DESCRIPTION_H
#define CONVOPT_SCHEDULE_DESCRIPTION_H

#include "convopt/Algebra/SharedLayout.h"
#include "convopt/Algebra/View.h"
#include "convopt/Schedule/Atom.h"

namespace convopt::tile {

/// One side of a tile: a key's value, or a length that the op dictates.
struct Side {
  enum class Padding : uint8_t { None, ToAtomDepth, ToAtomWidth };

  Side(Key key) : key(key) {}
  explicit Side(int length, Padding padding = Padding::None)
      : length(length), padding(padding) {}

  std::optional<Key> key;
  int length = 0;
  /// What the key's value is divided by.
  int divisor = 1;
  Padding padding = Padding::None;
};

struct TileShape {
  Side rows = Key::TileM, cols = Key::TileN;
};

/// A view of a tensor in global memory.
struct GlobalView {
  View view;
  int bits = 0;
  /// In bytes.
  int64_t alignment = 0;
  /// Of the whole tensor.
  Size elements;
  /// Of how many successive batches a block takes the same tile at once.
  int stacked = 1;
  /// Whether it ends at an index that is itself in memory.
  bool hasLoadedEnd = false;

  int elementBytes() const { return bits / 8; }
};

/// Of few channels in planes, a tensor core's slice of the sum is so many rows
/// of the window, by as many taps: a tap block.
constexpr int kTapBlockSide = 4;

/// All rows of a view, brought on chip as one tile to be unfolded.
struct Footprint {
  static Footprint of(const View &view, int elementBytes, const Config &config);

  /// The tile's rows: enough for the lines, and to keep every thread equally
  /// busy.
  int64_t rows(int width, int elementBytes, const Config &config) const;
  /// The buffer of a tile of `shape`.
  SharedLayout layout(Coord shape, int elementBytes,
                      const Config &config) const;

  int64_t lines = 0;
  /// Whether each column's lines are adjacent on chip, and not each line's
  /// columns. A thread then holds runs of neighbouring pixels, and a tap along
  /// them is the same registers, one further on.
  bool isPlanar = false;
  /// Whether a line has no runs of four bytes. Each thread then fetches whole
  /// lines, so that neighbouring threads fetch neighbouring pixels.
  bool isTransposed = false;
  /// The terms of the dot that it is unfolded for, or 0 if that is no dot. A
  /// step that reaches past the last term reads a line of zeros.
  int64_t terms = 0;
  /// Of that dot's window, along the last spatial axis.
  int taps = 1, stride = 1, dilation = 1;
  /// Whether each tap's terms are rows of the window, and not channels.
  bool hasTapBlocks = false;
  /// Whether a register's two terms are one word on chip.
  bool hasWholePairs = false;
  /// What each element takes once it is on chip, and before it is unfolded.
  int instructions = 0, functions = 0;
};

/// When a stream's tile is fetched.
enum class Cadence : uint8_t {
  /// Before the loops.
  Once,
  /// In the outer of two loops.
  EachChunk,
  /// In the innermost loop.
  EachStep,
  /// After the loops, for the output's region.
  Epilogue,
};

/// The tiles that a block reads of one input.
struct Stream : GlobalView {
  TileShape tile;
  Cadence cadence = Cadence::Epilogue;
  /// Whether they pass through shared memory, or go straight to registers.
  bool isBuffered = false;
  /// The dimension along which a loop advances.
  Dim stepping = Cols;
  /// If the tile is unfolded on chip. This then decides its rows.
  std::optional<Footprint> footprint;
  /// If it goes from its buffer to registers, and feeds no product: how many
  /// successive rows of the block's tile each of its rows serves.
  int repeats = 0;
  /// Whether a table says where its lines are.
  bool isPaged = false;
  /// The instructions that each element takes on its way to its buffer. With
  /// any, it passes through registers.
  int prologue = 0;

  /// Whether it has a ring of `stages` buffers, for software pipelining.
  bool isPipelined() const {
    return isBuffered && cadence == Cadence::EachStep;
  }
  /// Whether blocks with neighbouring rows fetch the same tiles into their
  /// rings.
  bool isCommon() const { return isPipelined() && tile.rows.key != Key::TileM; }
  /// Whether `hoist` moves it from shared memory into registers.
  bool isHoistable() const {
    return isBuffered && cadence == Cadence::Once && !footprint;
  }
  /// Whether `residual_stages` gives it a ring.
  bool isResidual() const;
};

/// The blocks of a second operand that are multiplied. Its columns go to the
/// groups in turn, `width` at a time, and its terms `depth` at a time.
struct Diagonal {
  static Diagonal of(ArrayRef<int> attribute) {
    return {attribute[0], attribute[1], attribute[2]};
  }
  bool holds(int column, int term) const {
    return column / width % groups == term / depth % groups;
  }

  int groups, width, depth;
};
/// mma.sync's least block of 16-bit operands has so many columns and terms.
constexpr int kLeastBlockSide = 8;

/// c[m, n] += a[m, k] * b[n, k] in each step, on the configured atom.
struct Product {
  TileShape tile;
  Side depth;
  /// Indices of streams. With no `a`, that is the previous product's result.
  std::optional<unsigned> a;
  unsigned b;
  /// So many such products are taken at once. `warps_m` then shares those out,
  /// and their sums meet in shared memory after the loop.
  int stacked = 1;
  std::optional<Diagonal> diagonal;
  /// Whether it takes `b`'s buffer the other way round.
  bool transposes = false;

  bool isChained() const { return !a; }
};

/// c[m, n] += a[m + t, n] * b[t, n] for `taps` values of t in each step,
/// unrolled, so that the window slides through registers.
struct SlidingSum {
  TileShape tile;
  int taps;
  /// Along the axis on which it slides: the outputs, and the taps from one's
  /// window to the next's.
  int64_t positions;
  double stride;
  /// The lines of taps that threads can share out, where the tile is too small
  /// to give each its own sums.
  int64_t lines = 1;
};

/// Elementwise work that each step does between its products.
struct Pointwise {
  TileShape tile;
  /// For each element.
  double instructions;
  int exponentials = 0;
  /// What it gathers from a halo, beyond a product's own operand.
  int gatheredBytes = 0;
};

/// Limits a loop to the indices near each row's diagonal, as `convopt.attend`
/// defines that.
struct Band {
  std::optional<int64_t> before, after;
  bool fromEnd;
  int group;
};

struct Loop {
  Size extent;
  Side step;
  std::optional<Band> band;
  /// Whether each tile of rows finds its own steps in memory.
  bool hasLoadedSteps = false;
  /// So many neighbouring batches share the indices out, a tap at a time.
  int phases = 1;
  /// The indices of such a tap, which no step may straddle.
  int64_t tapLength = 0;
  /// Whether the batches are likely to differ much in how far they go.
  bool isRagged = false;
  /// So many sequences share the extent out.
  Size sequences = 1;
};

/// The columns of a gated product belong to two sums in turn, so many at a
/// time. Its output's tile has half as many.
constexpr int kGateColumns = 32;

/// The tile that a block writes of one result.
struct Output : GlobalView {
  TileShape tile;
  /// What the epilogue takes for each element.
  int instructions = 0;
  /// If `split_k` can share out the outermost loop: the columns of each f32
  /// tensor that then takes this one's place.
  SmallVector<Size, 0> partialColumns;
  /// Whether each step stores a tile of it, and not just the epilogue.
  bool isEachStep = false;
  /// Whether it is stored as the first is, with a sum of its own.
  bool isSum = false;
};

struct KernelDescription {
  /// What the products multiply.
  Operands operands = Operands::F32;
  /// Nested, the outermost first.
  SmallVector<Loop, 0> loops;
  /// One for each of the op's inputs.
  SmallVector<Stream, 0> streams;
  SmallVector<Product, 2> products;
  SmallVector<SlidingSum, 1> slidingSums;
  SmallVector<Pointwise, 0> pointwise;
  /// Whether that work is an online softmax, and so reduces its rows.
  bool hasSoftmax = false;
  /// The f32 tiles that stay in registers through a step, and how many more
  /// registers each of their rows keeps.
  SmallVector<TileShape, 2> carried;
  int registersPerRow = 0;
  /// So many sequences share the rows out, and each has tiles of its own.
  Size sequences = 1;
  /// The first one's tiles make the grid.
  SmallVector<Output, 0> outputs;

  int lengthOf(const Side &side, const Config &config) const;
  Coord shapeOf(const TileShape &tile, const Config &config) const {
    return {lengthOf(tile.rows, config), lengthOf(tile.cols, config)};
  }
  Coord shapeOf(const Stream &stream, const Config &config) const;
  /// How many threads each hold a part of every element of a sliding sum.
  int partsOfSum(const Config &config) const;

  /// Whether a product's first operand is gathered from a footprint.
  bool gathers(const Product &product) const {
    return product.a && streams[*product.a].footprint;
  }
  /// Whether any stream has a ring.
  bool isPipelined() const;
  /// Whether any stream is unfolded on chip.
  bool hasFootprint() const;
  /// The batches that share out the outermost loop.
  int phases() const { return loops.empty() ? 1 : loops.front().phases; }
  /// Whether it sums one matrix product.
  bool isContraction() const {
    return products.size() == 1 && products.front().stacked == 1;
  }
  /// Whether all blocks take the same steps.
  bool isUniform() const;
};

/// Whether an epilogue's input is a residual: of 16 bits, and broadcast along
/// neither side of a tile. A producer can fetch those ahead.
inline bool isResidual(const View &view, int elementBytes) {
  return elementBytes == 2 && !view.dims[Rows].empty() &&
         !view.dims[Cols].empty();
}

} // namespace convopt::tile

#endif // CONVOPT_SCHEDULE_DESCRIPTION_H
