// The passes over host functions. None runs another: each checks that the
// earlier ones have run, and Compiler/Pipeline.cpp puts them in order. The
// functions that do their work check nothing of that.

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

/// Fails at the first type or op in `function` that convopt cannot compile.
LogicalResult checkSupported(func::FuncOp function);

/// Bounds on `?` extents, by name.
using DimBounds = std::map<std::string, Interval>;

/// Checks `function`, whose elementwise ops are fused, and gives its `?`
/// extents their symbols. Takes the bounds that it uses out of `unused`, if
/// given.
LogicalResult bindSizes(func::FuncOp function, const DimBounds &bounds = {},
                        DimBounds *unused = nullptr);

/// The pass that does so with `bounds`, each of which some function must use.
std::unique_ptr<Pass> createBindSizesPass(DimBounds bounds);
/// Makes what `op` needs of extents a requirement of its function.
LogicalResult requireConstraints(Operation *op);

/// Whether `fuseElementwise` would put `op` into a region.
bool isFusibleElementwise(Operation *op);
void fuseElementwise(func::FuncOp function);

/// Whether a convolution in `function` has a `?` extent. Only then do the two
/// functions below need sizes to be bound.
bool hasDynamicConvolution(func::FuncOp function);
/// With `unconfigured`, also takes the convolutions that have no configuration.
LogicalResult applyIm2win(func::FuncOp function, bool unconfigured = false);
LogicalResult packOperands(func::FuncOp function);
LogicalResult formContractions(func::FuncOp function);

/// Preconditions. Each includes the one before, and fails with an error that
/// names the pass to run first.
LogicalResult checkSizesBound(func::FuncOp function);
LogicalResult checkCopiesInserted(func::FuncOp function);
LogicalResult checkContractionsFormed(func::FuncOp function);

/// A tunable op, and what its kernels take over.
struct Fusion {
  TunableOp op;
  /// The elementwise ops of its epilogue, and the view ops between them. Each
  /// is the only reader of the one before.
  SmallVector<Operation *> epilogue;
  /// In a back-to-back pair: the first product, and its epilogue.
  SmallVector<Operation *> first = {};
  /// Otherwise, what `prologue=1` would take over.
  SmallVector<Operation *> prologue = {};

  Value result() const {
    return (epilogue.empty() ? op : epilogue.back())->getResult(0);
  }
  /// The pair in which this comes second.
  Fusion after(const Fusion &earlier) const {
    Fusion pair = {op, epilogue, {earlier.op}};
    llvm::append_range(pair.first, earlier.epilogue);
    return pair;
  }
};

/// Whether `op` is marked as the second of a back-to-back pair.
bool isBackToBack(Operation *op);
/// The first of `op`'s pair, if that is a depthwise convolution which `op` can
/// compute from its halo. Such a pair is formed as one contraction.
ConvOp depthwiseBefore(Operation *op);
/// Joins the contractions of each other such pair, or says why it cannot.
Error mergeBackToBack(func::FuncOp function);

/// An elementwise op that alone reads a matmul's result: the first half of its
/// columns as one input, and the second as another.
struct Gate {
  ElementwiseOp op;
  std::array<unsigned, 2> halves;
};
/// That of `matmul`, if its kernel could have it for an epilogue.
std::optional<Gate> gateAfter(MatmulOp matmul);
/// The same, if `op` is marked to have it.
std::optional<Gate> gateOf(Operation *op);

/// What `formContractions` will make of each of `function`'s tunable ops. The
/// first of a back-to-back pair is a part of the second's.
SmallVector<Fusion> fusionsOf(func::FuncOp function);

/// What `conv` can apply to its halo: a norm over whole images, elementwise
/// work on one image, or one after the other. It is their only reader.
SmallVector<Operation *> prologueOf(ConvLike conv);
/// Whether each image has scales of its own in that. There must be one.
bool prologueDiffersByImage(ConvLike conv);

/// Why `config`'s way of arranging the operands does not suit `conv`.
Error checkArrangement(ConvLike conv, const Config &config);

/// The channels of the image that the arrangement in `config` makes of `conv`'s
/// input, padding included.
int64_t arrangedChannels(ConvLike conv, const Config &config);

/// Whether each group has one input channel.
bool isDepthwise(ConvLike conv);
/// Whether each group is whole instructions of mma.sync, so that merged groups
/// need not multiply the zeros between them.
bool hasWholeBlocks(ConvLike conv);
/// Whether `conv` becomes a convopt.stencil.
bool usesStencil(ConvLike conv, const Config &config);
/// The spatial axis along which each thread of a stencil slides its window.
unsigned slidingAxis(ConvLike conv);
/// With im2win=shared: a block's images, then its positions along each axis.
SmallVector<int64_t> patchOf(ConvLike conv, const Config &config);
/// The taps along each axis that a filter gradient's stencil computes. Threads
/// lie across all but the sliding axis, which so have powers of two.
SmallVector<int64_t> paddedTaps(ConvLike conv);

} // namespace convopt

#endif // CONVOPT_DIALECT_CONVOPT_PASSES_H
