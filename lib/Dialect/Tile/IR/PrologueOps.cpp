#include "convopt/Dialect/Tile/Kernel.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;
using namespace convopt::tile;

/// `op`'s region takes whole parts of a tile of `shape`, which holds its view.
template <typename Op>
static LogicalResult verifyParts(Op op, Coord shape, Type element) {
  Block &body = *op.getBody();
  auto yield =
      dyn_cast_if_present<YieldOp>(body.empty() ? nullptr : &body.back());
  if (body.getNumArguments() != 2 || !yield ||
      yield.getValue().getType() != body.getArgument(0).getType() ||
      !body.getArgument(1).getType().isInteger(32))
    return op.emitOpError(
        "needs a region from a tile and an i32 to such a tile");
  Coord part = shapeOf(yield.getValue());
  if (getElementTypeOrSelf(yield.getValue()) != element ||
      part[Cols] != shape[Cols] || shape[Rows] % part[Rows] != 0)
    return op.emitOpError("needs parts of whole rows, which divide the halo");
  if (std::optional<int64_t> lines = op.getView().extent(Rows).constant();
      !lines || *lines > shape[Rows])
    return op.emitOpError("needs room for all rows of its view");
  return success();
}

LogicalResult ApplyOp::verifyRegions() {
  if (!getSource().getDefiningOp<LoadOp>() || !getSource().hasOneUse() ||
      use_empty() ||
      !llvm::all_of(getResult().getUsers(), llvm::IsaPred<UnfoldOp>))
    return emitOpError("must stand alone between a load and its unfolding");
  return verifyParts(*this, shapeOf(getSource()), getType().getElementType());
}

LogicalResult UpdateOp::verifyRegions() {
  SharedType buffer = getBuffer().getType();
  if (!buffer.getPitch() || buffer.getContiguous() != Cols)
    return emitOpError("needs a buffer with a pitch between its rows");
  return verifyParts(*this, buffer.getLayout().shape, buffer.getElementType());
}
