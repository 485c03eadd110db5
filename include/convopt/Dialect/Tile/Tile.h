// The tile dialect: one thread block's program.

#ifndef CONVOPT_DIALECT_TILE_TILE_H
#define CONVOPT_DIALECT_TILE_TILE_H

#include "convopt/Algebra/Tma.h"
#include "convopt/Schedule/Config.h"
#include "convopt/Support/MLIR.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "convopt/Dialect/Tile/TileDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "convopt/Dialect/Tile/TileAttributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "convopt/Dialect/Tile/TileTypes.h.inc"

namespace convopt::tile {

/// The most run-time sizes that one function may have.
constexpr unsigned kMaxSymbols = 64;
/// The warpgroups that may hold tiles. Each takes three of the 16 barriers.
constexpr int kMaxTileWarpgroups = 4;

/// The bytes that an element takes in memory.
inline int bytesOf(Type element) {
  return llvm::divideCeil(element.getIntOrFloatBitWidth(), 8);
}

bool isTile(Type type);
RankedTensorType tileType(Coord shape, Type element, Attribute layout = {});
Coord shapeOf(Value tile);
bool hasLayout(Value tile);
/// The tile's layout, without the bases that lie outside it.
Layout layoutOf(Value tile);

} // namespace convopt::tile

#include "convopt/Dialect/Tile/TileInterfaces.h.inc"
#define GET_OP_CLASSES
#include "convopt/Dialect/Tile/TileOps.h.inc"

namespace convopt::tile {

inline Coord toCoord(ArrayRef<int32_t> place) {
  return {place[Rows], place[Cols]};
}

/// How many elements along `dim` one instruction can move for `access`.
int vectorWidth(GlobalAccess access, Dim dim);

/// The blocks among which a fetch of `access`'s tile is shared out.
int sharesOf(GlobalAccess access);
/// The warps that hold `op`'s tiles: its role's, or else the configuration's.
int warpsOf(Operation *op);
/// The threads of a block: those of its roles, or else the configuration's.
int threadsOf(Operation *kernel);
/// Whether `warps` are whole warpgroups, and hold `tile` as wgmma leaves a sum.
bool isWarpgroupSum(Value tile, int warps, int run = 1);
/// What one warpgroup sends at a time of a buffer: as many rows as it holds.
SharedLayout slabOf(SharedLayout buffer);
/// How TMA moves `access`'s tile to or from a buffer of `layout`.
Expected<Tma> planTma(GlobalAccess access, const SharedLayout &layout);
/// A whole slot, but for any rows of it beyond a halo's.
int bytesBroughtBy(TmaLoadOp load);
/// Whether `access`'s tile is a producer's to fetch. One that no loop steps
/// through stays with the consumers if TMA cannot take it.
bool isProducersTile(GlobalAccess access, const SharedLayout &layout);

/// The layout in which a block best moves a `shape` tile of `access`'s view.
Layout coalescedLayout(GlobalAccess access, Coord shape);

/// What a reduction `by_warp` makes of `tile`, which has a layout.
RankedTensorType byWarpType(Value tile);

} // namespace convopt::tile

#endif // CONVOPT_DIALECT_TILE_TILE_H
