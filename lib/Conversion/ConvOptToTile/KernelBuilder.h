// What every tiling pattern needs: a kernel, its launch, and tiles of views.

#ifndef CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_KERNELBUILDER_H
#define CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_KERNELBUILDER_H

#include "convopt/Dialect/ConvOpt/Describe.h"
#include "convopt/Dialect/ConvOpt/Storage.h"
#include "convopt/Schedule/Legality.h"
#include "mlir/IR/SymbolTable.h"

namespace convopt {

/// A tile's place in a view: its batch, and its row and column in tiles.
struct TileIndex {
  Value batch, row, col;
};

/// The steps of a loop from `first` up to, but without, `end`.
struct Steps {
  Value first, end;
};

/// Builds the kernel that computes `op`, an op over views. The kernel takes a
/// pointer for each distinct input, and one for each result.
class KernelBuilder : public ImplicitLocOpBuilder {
public:
  KernelBuilder(Operation *op, const Config &config, SymbolTable &symbols);

  const Config &getConfig() const { return config; }
  const tile::KernelDescription &getDescription() const { return description; }
  /// The described shape of an input's tiles.
  Coord tileOf(unsigned input) const {
    return description.shapeOf(description.streams[input], config);
  }

  /// An i32, made once, before all else that a work item does.
  Value size(const Size &value);

  /// Spreads `count` work items over the grid, and returns the number of the
  /// one that is built from here on. Tilings get it decoded, from a `WorkLoop`.
  Value distribute(const Size &count);
  /// The same for a persistent kernel whose blocks take each item `times` times
  /// in a row. Also returns which time this is.
  std::pair<Value, Value> distribute(const Size &count, int times);

  /// `step` is the dimension along which a loop advances, if one does, and
  /// `end` where that ends early. The view is by default the op's own.
  Value load(unsigned input, TileIndex index, Coord shape,
             std::optional<Dim> step = {}, Value end = {},
             tile::ViewAttr view = {});
  /// Loads a tile as the description has it. Its elements are as they are
  /// stored, so an i1 is a byte.
  Value stream(unsigned input, TileIndex index, Value end = {});
  /// From such a tile of `input` to one of its own type.
  Value decode(unsigned input, Value stored);
  void store(Value value, TileIndex index, unsigned result = 0);
  /// Later stores leave out the rows from `end` on.
  void endStoresAt(Value end) { storedRows = end; }
  /// Later loads of `input` find its pages, of `length`, in a `row` of the
  /// input `table`. Its first batch axis counts the pages.
  void lookUpPages(unsigned input, unsigned table, Value row, int length);

  Value unfold(Value source, const View &view, Value batch, Value col,
               Coord shape);

  /// Each element's row or column in a view, for the tile of `shape` at
  /// `place`.
  Value indicesOf(Dim dim, Value place, Coord shape);
  /// Where a tile's elements pass `view`'s guards, and lie before the ends of
  /// `bounded`. Missing if they all do.
  Value existsIn(const View &view, TileIndex index, Coord shape,
                 ArrayRef<Dim> bounded);

  /// All that is made from here on happens only if `condition` holds, or is
  /// missing.
  void continueIf(Value condition);

  /// A loop that carries one tile.
  Value loop(Steps steps, Value initial,
             function_ref<Value(Value step, Value carried)> body);

  /// Stores what `finish` makes of `tiles`, a tile for each result from
  /// `firstResult` on: whole, or in parts where registers or shared memory are
  /// short. `then` follows the stores of each part, and gets their first tile.
  using Tiles = SmallVector<Value>;
  using Sequel = function_ref<void(Value stored, TileIndex)>;
  void storeInParts(ValueRange tiles, TileIndex index, Coord shape,
                    function_ref<Tiles(Tiles, TileIndex, Coord)> finish,
                    unsigned firstResult = 0, Sequel then = nullptr);

  /// Loads the tiles of the inputs from `first` on that are a row or a column,
  /// such as a bias, as long as registers allow. Begun before the loops, they
  /// are there when the region needs them.
  Tiles loadEarly(unsigned first, TileIndex index, Coord shape);

  /// Stores the op's region of `leading` and of a tile of each input from
  /// `first` on, and finishes.
  LogicalResult finishWithRegion(ValueRange leading, unsigned first,
                                 TileIndex index, Coord shape,
                                 Sequel then = nullptr);

  /// The index whose digits are `outer` and, of `extent` values, `inner`.
  Value joinIndex(Value outer, const Size &extent, Value inner);

  /// An op on scalars or on tiles, folded if it can be.
  template <typename Op, typename... Args>
  Value make(Args &&...args) {
    return createOrFold<Op>(std::forward<Args>(args)...);
  }

  /// A tile of `shape` that holds `value` throughout.
  Value splat(Value value, Coord shape);
  Value splat(float value, Coord shape);

  /// Applies a region on elements to whole tiles of `shape`.
  Tiles apply(Region &region, ValueRange tiles, Coord shape);

  /// Replaces the op by a launch of the kernel, unless it exceeds a limit.
  LogicalResult finish();

private:
  Value pointerOf(unsigned input);
  Value loadStored(unsigned input, TileIndex index, Coord shape,
                   std::optional<Dim> step, Value end, tile::ViewAttr view);

  Operation *op;
  Config config;
  tile::KernelDescription description;
  func::FuncOp kernel;
  /// What is done for each work item.
  Block *body;
  SetVector<Value> inputs;
  DenseMap<unsigned, Value> pagedInputs;
  Value storedRows;
  Size blocks;
  DenseMap<Attribute, Value> knownSizes;
};

/// The configuration of an op over views. Fails if it has none, or one that is
/// not legal.
FailureOr<Config> legalConfig(Operation *op);

/// For a kernel that memory bounds, and so needs no tuning. Its tiles cover the
/// view `covered`, and a thread holds its share of `held` of them at once.
Config streamingConfig(const View &covered, bool transposes, size_t held);

LogicalResult tileOp(AttendOp op, SymbolTable &symbols);
LogicalResult tileOp(AttendGradOp op, SymbolTable &symbols);
LogicalResult tileOp(BackToBackOp op, SymbolTable &symbols);
LogicalResult tileOp(BilinearOp op, SymbolTable &symbols);
LogicalResult tileOp(ContractOp op, SymbolTable &symbols);
LogicalResult tileOp(MapOp op, SymbolTable &symbols);
LogicalResult tileOp(AggregateOp op, SymbolTable &symbols);
LogicalResult tileOp(StencilOp op, SymbolTable &symbols);
/// For a map that has a mix.
LogicalResult tileMixingMap(MapOp op, SymbolTable &symbols);

} // namespace convopt

#endif // CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_KERNELBUILDER_H
