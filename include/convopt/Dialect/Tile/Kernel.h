// What modules, host functions and kernels say about themselves in attributes.

#ifndef CONVOPT_DIALECT_TILE_KERNEL_H
#define CONVOPT_DIALECT_TILE_KERNEL_H

#include "convopt/Dialect/Tile/Tile.h"
#include "convopt/Target/Target.h"

namespace convopt::tile {

/// On a module: the name of its target.
constexpr llvm::StringLiteral kTargetAttr = "tile.target";
/// On a kernel: its configuration. This is what makes a function a kernel.
constexpr llvm::StringLiteral kConfigAttr = "tile.config";
/// On a kernel or an op: where its configuration came from.
constexpr llvm::StringLiteral kOriginAttr = "tile.origin";
/// On a kernel: the shared memory that it needs, once allocated.
constexpr llvm::StringLiteral kSharedBytesAttr = "tile.shared_bytes";
/// On a kernel: sentences for its user.
constexpr llvm::StringLiteral kNotesAttr = "tile.notes";
/// On a lowered kernel: for each tensor map that it takes, the index of the
/// tensor, its view, the buffer's type, and the shares of a fetch.
constexpr llvm::StringLiteral kTensorMapsAttr = "tile.tensor_maps";
/// On a function: the least and the greatest value of each symbol, in turn.
constexpr llvm::StringLiteral kRangesAttr = "tile.ranges";

/// The target of the module around `op`.
Target targetOf(Operation *op);

bool isKernel(Operation *op);
/// The configuration of the kernel that is or holds `op`.
Config configOf(Operation *op);

/// The ranges of the symbols of the function that is or holds `op`.
SmallVector<Interval> symbolRanges(Operation *op);
void setSymbolRanges(Operation *function, ArrayRef<Interval> ranges);

/// Also within the regions of the ops that stay.
void eraseDeadOps(Block &block);

/// If `tile` is computed from nothing but tiles that are loaded in its own
/// block, and within each thread: those loads and that arithmetic, in their
/// order. That is an operand's prologue. Otherwise, or if any of it has another
/// use, nothing.
SmallVector<Operation *> prologueOf(Value tile);

/// How `op`'s kernel fills `buffer` from a tile in `layout`: with stmatrix
/// where it can, and else with vectors of at most `maxBytes`.
SharedAccess writeAccess(Operation *op, const SharedLayout &buffer,
                         const Layout &layout, int maxBytes);

/// The sizes of one result of a launch or an op over views. Null if the op
/// states none for it.
SizesAttr statedSizes(OpResult result);
LogicalResult verifyStatedSizes(Operation *op);

/// `value` as an i32: a constant, or a `tile.size`.
Value buildSize(OpBuilder &builder, Location loc, const Size &value);

/// How far a load's tiles of `length` move back, for the last to stop at its
/// `end`.
Value buildShift(OpBuilder &builder, Location loc, Value end, int length);

/// The side along which a cluster's sum of the shape `whole` is cut.
inline Dim sideCutInto(Coord share, Coord whole) {
  return whole[Rows] == share[Rows] ? Cols : Rows;
}

} // namespace convopt::tile

#endif // CONVOPT_DIALECT_TILE_KERNEL_H
