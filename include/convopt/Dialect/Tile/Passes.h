// The passes over kernels. None runs another: Compiler/Pipeline.cpp puts them
// in order.

#ifndef CONVOPT_DIALECT_TILE_PASSES_H
#define CONVOPT_DIALECT_TILE_PASSES_H

#include "convopt/Dialect/Tile/Kernel.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

namespace convopt::tile {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "convopt/Dialect/Tile/Passes.h.inc"

inline SmallVector<func::FuncOp> kernelsOf(ModuleOp module) {
  return llvm::filter_to_vector(
      module.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return isKernel(function) && !function.isExternal();
      });
}

/// The loops that hold no other loop.
inline SmallVector<scf::ForOp> innermostLoopsOf(func::FuncOp kernel) {
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) {
    if (loops.empty() || !loop->isAncestor(loops.back()))
      loops.push_back(loop);
  });
  return loops;
}

/// Fails, with an error that names the pass to run first, unless every tile has
/// a layout and every dot an atom.
LogicalResult checkAtomsSelected(func::FuncOp kernel);

/// Whether `convert` needs shared memory, since elements change threads.
inline bool crossesThreads(ConvertOp convert) {
  return layoutOf(convert.getSource()).threads() != layoutOf(convert).threads();
}

/// The first op of `block` that is or holds a user of `value`, or else the
/// block's terminator.
Operation *firstUserIn(Block &block, Value value);

/// Lets `block`'s wgmmas run for as long as nothing needs their sums.
void delayDotWaits(Block &block);
/// The same for `loop`'s body. Returns
/// whether one now stays in flight during the next step, which holds a slot
/// more, and is allowed only with `acrossSteps`.
bool delayDotWaits(scf::ForOp loop, bool acrossSteps);

/// Copies of `from`'s ops those that are `kept`, with the control flow around
/// them and the scalars that they may need. `mapping` must hold all that they
/// use from outside.
void copySkeleton(OpBuilder &builder, Block &from, IRMapping &mapping,
                  function_ref<bool(Operation *)> kept);

/// Has the two warpgroups of `consumers` take the items of its work loop in
/// turn.
void alternateItems(RoleOp consumers);

/// Replaces `sum` by an exchange through shared memory. It must have layouts.
void promote(ClusterSumOp sum);

} // namespace convopt::tile

#endif // CONVOPT_DIALECT_TILE_PASSES_H
