// The passes over host functions. Each does nothing to a function that has been
// through it, so a later one can call for an earlier one that it depends on.

#ifndef CONVOPT_DIALECT_CONVOPT_PASSES_H
#define CONVOPT_DIALECT_CONVOPT_PASSES_H

#include "convopt/Dialect/ConvOpt/Storage.h"
#include "mlir/Pass/Pass.h"

#include <map>

namespace convopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "convopt/Dialect/ConvOpt/Passes.h.inc"

inline SmallVector<func::FuncOp> hostFunctionsOf(ModuleOp module) {
  return llvm::filter_to_vector(
      module.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return !tile::isKernel(function) && !function.isExternal();
      });
}

/// Whether tensors may hold `type`.
bool isElementType(Type type);

/// Fails at the first type or op in `function` that convopt cannot compile.
LogicalResult checkSupported(func::FuncOp function);

/// Bounds on `?` extents, by name.
using DimBounds = std::map<std::string, Interval>;

/// Checks `function`, and gives its `?` extents their symbols. Takes the bounds
/// that it uses out of `unused`, if given.
LogicalResult bindSizes(func::FuncOp function, const DimBounds &bounds = {},
                        DimBounds *unused = nullptr);

void fuseElementwise(func::FuncOp function);
void chooseLayouts(func::FuncOp function);
void insertCopies(func::FuncOp function);
LogicalResult applyIm2win(func::FuncOp function);
LogicalResult packOperands(func::FuncOp function);
LogicalResult formContractions(func::FuncOp function);

/// A tunable op, and what its kernels take over.
struct Fusion {
  TunableOp op;
  /// The elementwise ops of its epilogue, and the view ops between them. Each
  /// is the only reader of the one before.
  SmallVector<Operation *> epilogue;
};

/// What `formContractions` will make of each of `function`'s tunable ops.
SmallVector<Fusion> fusionsOf(func::FuncOp function);

/// Why `config`'s way of arranging the operands does not suit `conv`.
Error checkArrangement(ConvLike conv, const Config &config);

/// The channels of the image that the arrangement in `config` makes of `conv`'s
/// input, padding included.
int64_t arrangedChannels(ConvLike conv, const Config &config);

/// Whether each group has one input channel.
bool isDepthwise(ConvLike conv);
/// Whether `conv` becomes a convopt.stencil.
bool usesStencil(ConvLike conv, const Config &config);
/// The spatial axis along which each thread of a stencil slides its window.
unsigned slidingAxis(ConvLike conv);
/// With im2win=shared: a block's images, then its positions along each axis.
SmallVector<int64_t> patchOf(const Config &config, unsigned rank);

} // namespace convopt

#endif // CONVOPT_DIALECT_CONVOPT_PASSES_H
