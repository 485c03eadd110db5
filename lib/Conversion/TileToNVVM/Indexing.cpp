// Tiles of addresses, and loads at addresses that tiles hold.

#include "Addresses.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;
using namespace convopt::tile;

LogicalResult tile::lower(Emitter &emitter, OffsetsOp op) {
  Fragment &result = emitter.define(op);
  ViewAddresses addresses(emitter, Placement(op), shapeOf(op), result.layout());
  // Equal offsets are one value, so that what is made of them is made once.
  Coord runs = {1, 1};
  for (Dim dim : {Rows, Cols}) {
    const auto &axes = op.getView().dims[dim];
    int most = result.layout().runLength(shapeOf(op), dim);
    while (!axes.empty() && axes.back().stride == 0 && runs[dim] < most &&
           axes.back().extent.isMultipleOf(2 * runs[dim]))
      runs[dim] *= 2;
  }
  auto firstOf = [&](Coord place) {
    return addresses.canonical(
        {place[Rows] & -runs[Rows], place[Cols] & -runs[Cols]});
  };
  for (Coord place : result.places())
    if (firstOf(place) == place)
      result[place] = {emitter.valueOf(addresses.offsetAt(place))};
  for (Coord place : result.places())
    result[place] = result[firstOf(place)];
  return success();
}

/// The places that one instruction loads: neighbours in memory, as long as they
/// are seen to have the same indices.
static SmallVector<Coord> vectorOf(Emitter &emitter, IndexedLoadOp op,
                                   const Fragment &result) {
  Dim dim = op.getView().closestDim();
  auto sharesIndices = [&](int width) {
    return llvm::all_of(op.getIndices(), [&](Value tile) {
      const Fragment &indices = emitter.fragment(tile);
      return llvm::all_of(indices.places(), [&](Coord place) {
        Coord first = place;
        first[dim] &= -width;
        return indices[place].word == indices[first].word;
      });
    });
  };
  int width = std::min(vectorWidth(op, dim),
                       result.layout().runLength(shapeOf(op), dim));
  auto keepsAlignment = [&](const Size &stride) {
    return stride.isMultipleOf(width);
  };
  while (!sharesIndices(width) ||
         !llvm::all_of(op.getStrides(), keepsAlignment))
    width /= 2;
  return llvm::map_to_vector(llvm::seq(width),
                             [&](int i) { return Coord::along(dim, i); });
}

LogicalResult tile::lower(Emitter &emitter, IndexedLoadOp op) {
  Fragment &result = emitter.define(op);
  Placement placement(op);
  ViewAddresses addresses(emitter, placement, shapeOf(op), result.layout());
  SmallVector<Coord> vector = vectorOf(emitter, op, result);
  Size reach;
  for (auto [stride, extent] :
       llvm::zip_equal(op.getStrides(), op.getExtents()))
    reach += stride * extent;
  Interval range = reach.range(symbolRanges(op));
  Type offsetType = emitter.getIntegerType(
      range.within({0, INT32_MAX}) &&
              llvm::all_of(
                  op.getStrides(),
                  [](const Size &stride) { return stride.range({}).min >= 0; })
          ? 32
          : 64);

  for (Coord place : instructionPlaces(result.places(), vector)) {
    ViewAddresses::Address address = addresses.at(place);
    for (auto [tile, stride, extent] :
         llvm::zip_equal(op.getIndices(), op.getStrides(), op.getExtents())) {
      Type type = getElementTypeOrSelf(tile);
      Value index = emitter.scalar(emitter.fragment(tile)[place], type);
      // Compared without a sign, a negative index is beyond every end.
      address.exists =
          emitter.both(address.exists,
                       arith::CmpIOp::create(
                           emitter, arith::CmpIPredicate::ult, index,
                           emitter.valueOf(emitter.size(extent, type), type)));
      if (!type.isInteger(32))
        index = arith::TruncIOp::create(emitter, emitter.getI32Type(), index);
      address.pointer = emitter.advance(
          address.pointer, emitter.multiply({index}, stride, offsetType),
          placement.elementBytes);
    }
    auto elements = emitter.unpack(
        loadOrFill(emitter, address,
                   emitter.wordsFor(result.type, vector.size()), /*fill=*/0,
                   !emitter.fresh.contains(op.getTensor())),
        result.type);
    for (auto [step, element] : llvm::zip_equal(vector, elements))
      result[place + step] = element;
  }
  return success();
}
