// Copies a tensor where nothing else would put it in the right place.
//
// A kernel writes its result straight into the caller's buffer, and slices,
// reshapes and transposes fold into the views of the kernels that read them.
// That leaves two cases: a returned value that is not some kernel's own result,
// and a reshape that its source's strides cannot express.

#include "ViewBuilder.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

namespace convopt {
#define GEN_PASS_DEF_INSERTCOPIESPASS
#include "convopt/Dialect/ConvOpt/Passes.h.inc"
} // namespace convopt

using namespace convopt;

/// Sees `storage` as a matrix, whose columns are enough of the last axes to
/// keep a warp busy.
static View matrixOf(const Storage &storage) {
  View view{.offset = storage.offset};
  for (size_t axis : llvm::reverse(llvm::seq(storage.sizes.size()))) {
    bool narrow = view.extent(Cols).constant().value_or(kWarpSize) < kWarpSize;
    auto &axes = view.dims[narrow ? Cols : Rows];
    axes.insert(axes.begin(), {"d" + std::to_string(axis), storage.sizes[axis],
                               storage.strides[axis]});
  }
  for (Dim dim : {Rows, Cols})
    if (view.dims[dim].empty())
      view.dims[dim].push_back({dim == Rows ? "i" : "j", 1, 0});
  return view;
}

static void copy(OpOperand &use) {
  Storage source = storageOf(use.get());
  OpBuilder builder(use.getOwner());
  MapOp map =
      buildMove(builder, use.getOwner()->getLoc(), "copy",
                {source.base, matrixOf(source)},
                {cast<RankedTensorType>(use.get().getType()), source.sizes});
  // Only as the operand does the copy have its strides, which may be a
  // result's.
  use.set(map);
  map.setResultViewAttr(
      builder.getAttr<tile::ViewAttr>(matrixOf(storageOf(map)).simplified()));
}

void convopt::insertCopies(func::FuncOp function) {
  for (Operation &op : function.front())
    if (needsDenseSource(&op))
      copy(op.getOpOperand(0));

  llvm::SmallDenseSet<Value> placed;
  for (OpOperand &returned : function.front().getTerminator()->getOpOperands())
    if (!isa_and_present<SizedOp, tile::LaunchOp>(
            returned.get().getDefiningOp()) ||
        !placed.insert(returned.get()).second)
      copy(returned);
}

namespace {
struct InsertCopies : convopt::impl::InsertCopiesPassBase<InsertCopies> {
  void runOnOperation() override {
    for (func::FuncOp function : hostFunctionsOf(getOperation())) {
      if (failed(bindSizes(function)))
        return signalPassFailure();
      insertCopies(function);
    }
  }
};
} // namespace
