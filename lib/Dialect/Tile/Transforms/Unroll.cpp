// Unrolls each reduction loop `unroll` times, with a plain loop for the steps
// that are left over.
//
// Fewer branches, and ptxas can schedule across steps; against that, more code
// and more registers. No later stage unrolls, so the factor is what it says.

#include "convopt/Dialect/Tile/Passes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Utils/Utils.h"

namespace convopt::tile {
#define GEN_PASS_DEF_UNROLLPASS
#include "convopt/Dialect/Tile/Passes.h.inc"
} // namespace convopt::tile

using namespace convopt;
using namespace convopt::tile;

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
    }
  }
};
} // namespace
