// Gathers from a planar buffer, in which each channel's pixels are adjacent.
//
// A window starts anywhere, but a read must be aligned. So each element is
// taken from the aligned vector that holds it. Here a thread has four rows:
//
//   vectors    |0 1 2 3|4 5 6 7|8 9 . .|
//   tap 0             3 4 5 6
//   tap 1               4 5 6 7
//   tap 2                 5 6 7 8
//
// Equal reads become one, also those of different gathers, so these twelve
// elements take three.

#include "Addresses.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace convopt;
using namespace convopt::tile;

/// The most elements, up to `limit`, in a vector that holds each place at one
/// position, whatever the thread and the batch. That is in the step that starts
/// at the column `only`, or if that is not known, in all alike.
static int commonVector(GatherOp op, const Layout &layout,
                        std::optional<int64_t> only, int limit) {
  const View &view = op.getView();
  Coord shape = {shapeOf(op)[Rows], int(op.getWidth())};
  int64_t vector = limit;
  for (Dim dim : {Rows, Cols, Batch}) {
    int64_t first = 0, end = *view.extent(dim).constant();
    if (dim == Cols && only)
      first = *only, end = std::clamp(end, first, first + shape[Cols]);
    for (int64_t index : llvm::seq(first, end)) {
      int64_t place =
          dim == Batch ? 0
                       : first + (index % shape[dim] & ~layout.threadBits(dim));
      vector = std::gcd(vector,
                        view.offsetAt(dim, index) - view.offsetAt(dim, place));
    }
  }
  return vector;
}

LogicalResult tile::gatherFromPlanes(Emitter &emitter, GatherOp op) {
  Fragment &result = emitter.define(op);
  const View &view = op.getView();
  std::optional<int64_t> start = getConstantIntValue(op.getCol());
  if (start)
    *start *= op.getWidth();
  int bytes = bytesOf(result.type),
      widest = std::min(std::max(configOf(op)[Key::VectorBytes] / bytes, 1),
                        powerOfTwoIn(op.getBuffer().getType().getPitch())),
      vector = commonVector(op, result.layout(), start, widest);
  // What fails a guard is read all the same, since its neighbours need it.
  Placement unguarded(op);
  while (!unguarded.view.guards.empty())
    unguarded.view.removeGuard(0);
  Coord shape = {shapeOf(op)[Rows], int(op.getWidth())};
  ViewAddresses addresses(emitter, unguarded, shape, result.layout()),
      guarded(emitter, Placement(op), shape, result.layout());

  // Within a run, addresses are at constant distances from the first.
  int run = result.layout().runLength(shapeOf(op), Rows);
  while (!view.splitsAt(Rows, run))
    run /= 2;

  std::map<Coord, Element> known;
  for (Coord own : result.places()) {
    Coord place = addresses.canonical(own + Coord{0, int(op.getFirst())});
    Element &element = known[place];
    if (!element.word) {
      int position =
          (*view.offset.constant() + view.offsetAt(Rows, place[Rows]) +
           view.offsetAt(Cols, start.value_or(0) + place[Cols])) %
          vector;
      auto [pointer, exists] =
          addresses.at({place[Rows] & -run, place[Cols]},
                       position - view.offsetAt(Rows, place[Rows] % run));
      // Past the last column, any read of the slot will do, and gives way to a
      // zero.
      if (exists)
        pointer = LLVM::SelectOp::create(emitter, exists, pointer,
                                         slotOf(emitter, op));
      element = emitter.unpack(
          emitter.loadWords(pointer, emitter.wordsFor(result.type, vector),
                            /*invariant=*/false),
          result.type)[position];
      // Whole words, so that two elements which share one stay in it.
      if (Value holds = guarded.at({0, place[Cols]}).exists)
        element.word = arith::SelectOp::create(
            emitter, holds, element.word,
            arith::ConstantOp::create(
                emitter, emitter.getZeroAttr(element.word.getType())));
    }
    result[own] = element;
  }
  return success();
}
