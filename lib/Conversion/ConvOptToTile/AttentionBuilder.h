// What the tilings of attention and of its gradients share: a block's tile of
// queries, and the tiles of keys that those can see.
//
// With lengths, the last tile of keys ends at the length, so that nothing
// beyond is loaded. Keys are then counted from the first tile's start, before
// key 0. Tiles of pages stay where they are, since no TMA fetches those.

#ifndef CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_ATTENTIONBUILDER_H
#define CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_ATTENTIONBUILDER_H

#include "Sequences.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

namespace convopt {

class AttentionBuilder : protected KernelBuilder {
protected:
  /// The keys from `first` up to `end`: scalars or columns.
  struct Span {
    Value first, end;
  };

  AttentionBuilder(Batching batching, const Config &config,
                   SymbolTable &symbols);

  /// Opens the work loop, and finds the item's sequence and rows.
  WorkLoop startWork();
  /// Those with a key that some row sees, and that lies within any `shown`.
  Steps findTiles(Span shown = {});
  /// Sets the scores of tile `n` that their rows do not see to -inf.
  Value hide(Value scores, Value n);
  /// A key's number, as the tiles count it.
  Value shifted(Value key) {
    return shift ? make<arith::AddIOp>(key, shaped(shift, key)) : key;
  }

  /// `value`, or if `like` is a tile, a tile of its shape that holds `value`.
  Value shaped(Value value, Value like) {
    return tile::isTile(like.getType()) ? splat(value, tile::shapeOf(like))
                                        : value;
  }
  Value widen(Value column, int width) {
    return make<tile::BroadcastOp>(
        tile::tileType({rows, width}, getElementTypeOrSelf(column)), column);
  }
  Value iota(Value start, Dim dim, Coord shape) {
    return make<tile::IotaOp>(tile::tileType(shape, getI32Type()), start, dim);
  }
  Value times(Value source, float factor) {
    return factor == 1 ? source
                       : make<arith::MulFOp>(
                             source, splat(factor, tile::shapeOf(source)));
  }
  Value exp2(Value exponents) {
    return make<math::Exp2Op>(exponents, arith::FastMathFlags::afn);
  }
  Value narrow(Value source, Type element) {
    return element.isF32()
               ? source
               : make<arith::TruncFOp>(
                     tile::tileType(tile::shapeOf(source), element), source);
  }

  /// What `yes` gives if `condition` holds, and otherwise what `no` gives.
  ValueRange choose(Value condition, function_ref<Tiles()> yes,
                    function_ref<Tiles()> no);

  int rows, cols;
  Sequence sequence;
  Value firstRow, lastRow;

private:
  int headsAtOnce();
  TileOrder tileOrder();
  bool hidesFirstKeys() { return band.before || shift; }
  Span visibleTo(Value row);

  Batching batching;
  tile::Band band;
  /// With lengths: the places before key 0.
  Value shift;
  /// What each of the block's rows can see, and what all of them can.
  Span each, common;
};

} // namespace convopt

#endif // CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_ATTENTIONBUILDER_H
