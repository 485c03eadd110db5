// The ops that stay within a thread's registers.

#include "Emitter.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

#include <map>

using namespace convopt;
using namespace convopt::tile;

LogicalResult tile::lower(Emitter &emitter, SplatOp op) {
  llvm::fill(emitter.define(op).elements,
             Element{emitter.scalars.lookup(op.getValue())});
  return success();
}

LogicalResult tile::lower(Emitter &emitter, ItemOp op) {
  emitter.scalars.map(
      op.getResult(),
      emitter.scalar(emitter.fragment(op.getSource())[{}], op.getType()));
  return success();
}

LogicalResult tile::lower(Emitter &emitter, IotaOp op) {
  Fragment &result = emitter.define(op);
  Dim dim = Dim(op.getDim());
  Int first = emitter.add(emitter.intOf(op.getStart()),
                          emitter.origin(result.layout(), dim));
  for (Coord place : result.places())
    result[place] = {emitter.valueOf(emitter.add(first, {{}, place[dim]}))};
  return success();
}

LogicalResult tile::lower(Emitter &emitter, BroadcastOp op) {
  Fragment &result = emitter.define(op);
  for (Coord place : result.places())
    result[place] = emitter.fragment(op.getSource())[{place[Rows], 0}];
  return success();
}

/// Takes each of `result`'s elements from `source`, `origin` further on, and
/// leaves out every other `run` of columns.
static LogicalResult rename(Emitter &emitter, Value result, Value source,
                            Coord origin, int run = kMaxTileExtent) {
  Fragment &renamed = emitter.define(result);
  for (Coord place : renamed.places())
    renamed[place] =
        emitter.fragment(source)[origin + place + Coord{0, place[Cols] & -run}];
  return success();
}

LogicalResult tile::lower(Emitter &emitter, ConvertOp op) {
  return rename(emitter, op, op.getSource(), {});
}

LogicalResult tile::lower(Emitter &emitter, SliceOp op) {
  return rename(emitter, op, op.getSource(), toCoord(op.getOrigin()),
                op.getRun().value_or(kMaxTileExtent));
}

LogicalResult tile::lower(Emitter &emitter, StackOp op) {
  Fragment &result = emitter.define(op);
  int rows = shapeOf(op.getParts().front())[Rows];
  for (Coord place : result.places())
    result[place] = emitter.fragment(
        op.getParts()[place[Rows] / rows])[{place[Rows] % rows, place[Cols]}];
  return success();
}

/// LLVM would move a change of sign behind the rounding to 16 bits, and ptxas
/// then serialises the wgmmas before it. This is the PTX that keeps it in f32.
static StringRef pinnedSignChange(Operation *op) {
  if (!isa<arith::NegFOp, math::AbsFOp>(op) ||
      configOf(op).atom() != Atom::Wgmma ||
      !getElementTypeOrSelf(op->getResult(0)).isF32() ||
      llvm::none_of(op->getUsers(), llvm::IsaPred<arith::TruncFOp>))
    return {};
  return isa<arith::NegFOp>(op) ? "neg.f32 $0, $1;" : "abs.f32 $0, $1;";
}

LogicalResult tile::lowerElementwise(Emitter &emitter, Operation *op) {
  Fragment &result = emitter.define(op->getResult(0));
  StringRef pinned = pinnedSignChange(op);
  // A broadcast leaves the same operands in many registers.
  std::map<SmallVector<std::pair<void *, int>, 3>, Value> known;
  for (auto [number, element] : llvm::enumerate(result.elements)) {
    SmallVector<Element, 3> operands;
    SmallVector<std::pair<void *, int>, 3> key;
    for (Value operand : op->getOperands()) {
      operands.push_back(isTile(operand.getType())
                             ? emitter.fragment(operand).elements[number]
                             : Element{emitter.scalars.lookup(operand)});
      key.emplace_back(operands.back().word.getAsOpaquePointer(),
                       operands.back().lane);
    }
    Value &value = known[key];
    if (!value && !pinned.empty())
      value = emitter.ptx(pinned, "=f,f", result.type,
                          emitter.scalar(operands.front(), result.type))[0];
    if (!value) {
      IRMapping mapping;
      for (auto [operand, held] : llvm::zip_equal(op->getOperands(), operands))
        mapping.map(operand,
                    emitter.scalar(held, getElementTypeOrSelf(operand)));
      value = emitter.clone(*op, mapping)->getResult(0);
      value.setType(result.type);
    }
    element = {value};
  }
  return success();
}
