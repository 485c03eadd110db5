// Copies some of a block's ops, with the loops, branches and indices that they
// need, so that a warp role can keep step with the others.

#include "convopt/Dialect/Tile/Passes.h"

#include "mlir/IR/IRMapping.h"

using namespace convopt;
using namespace convopt::tile;

/// Whether `op` gives a scalar that each role can work out for itself, such as
/// an index or a length in memory.
static bool givesScalar(Operation &op) {
  if (isa<LoadOp>(op))
    return llvm::all_of(op.getUsers(), llvm::IsaPred<ItemOp>);
  return isMemoryEffectFree(&op) && op.getNumResults() == 1 &&
         op.getNumRegions() == 0 && !isTile(op.getResult(0).getType());
}

void tile::copySkeleton(OpBuilder &builder, Block &from, IRMapping &mapping,
                        function_ref<bool(Operation *)> kept) {
  auto matters = [&](Operation &op) {
    return op
        .walk([&](Operation *inner) {
          return kept(inner) ? WalkResult::interrupt() : WalkResult::advance();
        })
        .wasInterrupted();
  };
  auto copyInto = [&](Block &source, Block *target) {
    auto inner = OpBuilder::atBlockBegin(target);
    copySkeleton(inner, source, mapping, kept);
  };
  for (Operation &op : from) {
    if (auto loop = dyn_cast<scf::ForOp>(op); loop && matters(op)) {
      auto copy = scf::ForOp::create(
          builder, op.getLoc(), mapping.lookup(loop.getLowerBound()),
          mapping.lookup(loop.getUpperBound()), mapping.lookup(loop.getStep()));
      mapping.map(loop.getInductionVar(), copy.getInductionVar());
      copyInto(*loop.getBody(), copy.getBody());
    } else if (auto branch = dyn_cast<scf::IfOp>(op); branch && matters(op)) {
      auto copy = scf::IfOp::create(builder, op.getLoc(),
                                    mapping.lookup(branch.getCondition()),
                                    branch.elseBlock() != nullptr);
      copyInto(*branch.thenBlock(), copy.thenBlock());
      if (branch.elseBlock())
        copyInto(*branch.elseBlock(), copy.elseBlock());
    } else if (kept(&op) || (givesScalar(op) &&
                             llvm::all_of(op.getOperands(), [&](Value operand) {
                               return mapping.contains(operand);
                             }))) {
      builder.clone(op, mapping);
    }
  }
}
