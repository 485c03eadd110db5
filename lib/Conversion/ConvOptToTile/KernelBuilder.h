// What every tiling pattern needs: a kernel, its launch, and tiles of views.

#ifndef CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_KERNELBUILDER_H
#define CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_KERNELBUILDER_H

#include "convopt/Dialect/ConvOpt/Storage.h"
#include "mlir/IR/SymbolTable.h"

namespace convopt {

/// A tile's place in a view: its batch, and its row and column in tiles.
struct TileIndex {
  Value batch, row, col;
};

/// Builds the kernel that computes `op`, an op over views. The kernel takes a
/// pointer for each distinct input, and one for the result.
class KernelBuilder : public ImplicitLocOpBuilder {
public:
  KernelBuilder(Operation *op, const Config &config, SymbolTable &symbols);

  Value size(const Size &value) {
    return tile::buildSize(*this, getLoc(), value);
  }

  /// Makes the grid as large as the product of `extents`, and returns this
  /// block's index in each. Neighbouring blocks differ in the last.
  SmallVector<Value> splitGrid(ArrayRef<Size> extents);

  /// `step` is the dimension along which a loop advances, if one does.
  Value load(unsigned input, TileIndex index, Coord shape,
             std::optional<Dim> step = {});
  void store(Value value, TileIndex index);

  /// A tile of `shape` that holds `value` throughout.
  Value splat(Value value, Coord shape);
  Value splat(float value, Coord shape);

  /// Applies a region on elements to whole tiles of `shape`.
  Value apply(Region &region, ValueRange tiles, Coord shape);

  /// Replaces the op by a launch of the kernel, unless it exceeds a limit.
  LogicalResult finish();

private:
  Operation *op;
  func::FuncOp kernel;
  SetVector<Value> inputs;
  Size blocks;
};

LogicalResult tileOp(ContractOp op, SymbolTable &symbols);
LogicalResult tileOp(MapOp op, SymbolTable &symbols);

} // namespace convopt

#endif // CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_KERNELBUILDER_H
