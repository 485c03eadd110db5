// The passes over kernels. Each does nothing to a kernel that has been through
// it, so a later one can call for an earlier one that it depends on.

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

/// Gives every tile a layout.
LogicalResult selectAtoms(func::FuncOp kernel);

/// Sends through shared memory each change of layout that moves data between
/// threads, and with `operands` also each loaded operand of a dot.
void promoteShared(func::FuncOp kernel, bool operands);

/// If `loop` only adds products of buffers to a sum, lets each stay in flight
/// during the next step. Returns the retire within the loop, and the one now
/// after it.
std::optional<std::pair<RetireOp, RetireOp>> keepInFlight(scf::ForOp loop);

/// Gives every buffer an offset, and separates conflicting uses by barriers.
LogicalResult allocateShared(func::FuncOp kernel);

} // namespace convopt::tile

#endif // CONVOPT_DIALECT_TILE_PASSES_H
