// The op that docs/extending.md adds. It lives outside the compiler, which
// shows that nothing there needs to know of it.
//
//   tile-softmax input.mlir > tiled.mlir

#include "Conversion/ConvOptToTile/WorkLoop.h"
#include "Dialect/ConvOpt/IR/Verification.h"
#include "convopt/Compiler/Compiler.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Parser/Parser.h"

#define GET_OP_CLASSES
#include "Softmax.decls.inc"
#define GET_OP_CLASSES
#include "Softmax.defs.inc"

using namespace convopt;

LogicalResult RowSoftmaxOp::verifyRegions() {
  if (getInputs().empty() || getViews().size() != getInputs().size() ||
      !getElementTypeOrSelf(getInputs().front()).isF32())
    return emitOpError("needs an f32 input first, and a view for each input");
  std::optional<int64_t> width = getView(0).extent(Cols).constant();
  if (!width || *width < 1 || *width > kMaxTileExtent)
    return emitOpError("needs rows of 1 to ") << kMaxTileExtent << " elements";
  return verifyScalarRegion(getRegion(), {}, getInputs(),
                            getType().getElementType());
}

/// A block takes one whole row.
static LogicalResult tileSoftmax(RowSoftmaxOp op, SymbolTable &symbols) {
  const View &view = op.getView(0);
  Coord shape = {1, int(llvm::PowerOf2Ceil(*view.extent(Cols).constant()))};
  Config config;
  config.set(Key::WarpsM, 1).set(Key::WarpsN, 4);
  KernelBuilder builder(op, config, symbols);
  WorkLoop work(builder, WorkItems::covering(view, shape));
  TileIndex index = work.getTile();

  Value x = builder.load(0, index, shape);
  x.getDefiningOp<tile::LoadOp>().setFillAttr(
      builder.getF32FloatAttr(-INFINITY));
  auto overRow = [&](Value row, bool max) {
    Type one = tile::tileType({1, 1}, builder.getF32Type());
    return builder.make<tile::BroadcastOp>(
        row.getType(), builder.make<tile::ReduceOp>(one, row, max));
  };
  Value weights = builder.make<math::ExpOp>(
      builder.make<arith::SubFOp>(x, overRow(x, /*max=*/true)));
  Value y =
      builder.make<arith::DivFOp>(weights, overRow(weights, /*max=*/false));
  return builder.finishWithRegion({y}, 1, index, shape);
}

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  mlir::RegisteredOperationName::insert<RowSoftmaxOp>(
      *context.getOrLoadDialect<ConvOptDialect>());
  auto module =
      mlir::parseSourceFile<ModuleOp>(argc > 1 ? argv[1] : "-", &context);
  if (!module)
    return 1;
  SymbolTable symbols(*module);
  SmallVector<RowSoftmaxOp> ops;
  module->walk([&](RowSoftmaxOp op) { ops.push_back(op); });
  for (RowSoftmaxOp op : ops)
    if (failed(tileSoftmax(op, symbols)))
      return 1;
  module->print(llvm::outs());
  return 0;
}
