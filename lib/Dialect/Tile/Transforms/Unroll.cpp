// Unrolls each reduction loop `unroll` times, with a plain loop for the steps
// that are left over.
//
// Fewer branches, and ptxas can schedule across steps; against that, more code
// and more registers. No later stage unrolls, so the factor is what it says.
// Steps that gather their windows gain more: each knows its taps, and need not
// wait for the product before.

#include "convopt/Dialect/Tile/Passes.h"
#include "convopt/Schedule/Heuristics.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Utils/Utils.h"

namespace convopt::tile {
#define GEN_PASS_DEF_UNROLLPASS
#include "convopt/Dialect/Tile/Passes.h.inc"
} // namespace convopt::tile

using namespace convopt;
using namespace convopt::tile;

/// A loop that is unrolled whole leaves its steps as sums of constants. A
/// gather that knows its step can read wider vectors, at cheaper addresses.
static void foldSteps(func::FuncOp kernel) {
  kernel.walk([](Operation *op) {
    OpBuilder builder(op);
    SmallVector<Value> folded;
    if (isa<arith::AddIOp, arith::MulIOp>(op) &&
        succeeded(builder.tryFold(op, folded)) && !folded.empty()) {
      op->replaceAllUsesWith(folded);
      op->erase();
    }
  });
}

namespace {
struct Unroll : tile::impl::UnrollPassBase<Unroll> {
  void runOnOperation() override {
    for (func::FuncOp kernel : kernelsOf(getOperation())) {
      uint64_t configured = configOf(kernel)[Key::Unroll];
      for (scf::ForOp loop : innermostLoopsOf(kernel)) {
        uint64_t factor = configured;
        if (std::optional<APInt> steps = loop.getStaticTripCount())
          factor = std::min(factor, steps->getZExtValue());
        if (factor > 1 && failed(loopUnrollByFactor(loop, factor))) {
          errorAt(loop, "this loop cannot be unrolled {0} times", factor);
          return signalPassFailure();
        }
      }
      Config config = configOf(kernel);
      if (configured > 1 && config.im2win() == Im2win::Shared)
        foldSteps(kernel);
      // Unrolled steps gather into registers of their own, and so can do it
      // during the product before.
      if (overlapsGathers(config))
        kernel.walk([](Block *block) { delayDotWaits(*block); });
    }
  }
};
} // namespace
