// A reduction: first within each thread's registers, then between lanes.

#include "Emitter.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace convopt;
using namespace convopt::tile;

LogicalResult tile::lower(Emitter &emitter, ReduceOp op) {
  const Fragment &source = emitter.fragment(op.getSource());
  Fragment &result = emitter.define(op);
  int width = op.getByWarp() ? 1 : shapeOf(op)[Cols];
  auto combine = [&](Value a, Value b) -> Value {
    if (op.getMax() && op.getKeepsNan())
      return arith::MaximumFOp::create(emitter, a, b);
    if (op.getMax())
      return arith::MaxNumFOp::create(emitter, a, b);
    return arith::AddFOp::create(emitter, a, b);
  };

  for (Coord place : source.places()) {
    Value value = emitter.scalar(source[place], source.type);
    Element &partial = result[{place[Rows], place[Cols] % width}];
    partial = {partial.word ? combine(partial.word, value) : value};
  }
  // A butterfly leaves the whole in every lane that held a part.
  for (auto [bit, basis] : llvm::enumerate(source.layout().lanes)) {
    if (basis[Cols] < width)
      continue;
    for (Element &partial : result.elements)
      partial.word =
          combine(partial.word, emitter.fromNeighbour(partial.word, bit));
  }
  return success();
}

LogicalResult tile::lower(Emitter &emitter, AnyOp op) {
  const Fragment &source = emitter.fragment(op.getSource());
  Value own;
  for (Element element : source.elements) {
    Value value = emitter.scalar(element, source.type);
    own = own ? arith::OrIOp::create(emitter, own, value) : value;
  }
  emitter.scalars.map(op.getResult(), NVVM::VoteSyncOp::create(
                                          emitter, source.type, emitter.i32(-1),
                                          own, NVVM::VoteSyncKind::any));
  return success();
}
