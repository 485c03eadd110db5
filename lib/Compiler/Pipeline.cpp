// The one pipeline, and why each pass stands where it does.

#include "Pipeline.h"

#include "convopt/Conversion/Passes.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/Tile/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Transforms/Passes.h"

using namespace convopt;

void convopt::addPreparation(OpPassManager &passes,
                             const CompileOptions &options) {
  // Binding knows elementwise work only as regions.
  passes.addPass(createFuseElementwisePass());
  passes.addPass(createBindSizesPass(options.dims));
  // It leaves concatenations and slices. Pins are for the ops as written.
  if (options.pins == Config())
    passes.addPass(createMergeProductsPass());
  // Both change what ops read and write, and so their problems.
  passes.addPass(createInsertCopiesPass());
  passes.addPass(createChooseLayoutsPass());
  // It weighs problems, which are known only now.
  passes.addPass(createChooseFusionsPass(options));
}

LogicalResult convopt::bindModule(ModuleOp module,
                                  const CompileOptions &options) {
  PassManager passes(module.getContext());
  passes.enableVerifier(options.verifyEach);
  addPreparation(passes, options);
  return failure(failed(checkOnlyFunctions(module)) ||
                 failed(passes.run(module)));
}

void convopt::buildPipeline(OpPassManager &passes,
                            const CompileOptions &options, SpillWatch *spills) {
  addPreparation(passes, options);
  // Every choice is made here. The passes after it only apply them.
  passes.addPass(createConfigurePass(options, spills));

  // These turn a convolution into other named ops, so they come before views.
  passes.addPass(createIm2winPass());
  passes.addPass(createPackOperandsPass());
  // Binding drops slices that take everything, which may have parted a chain.
  passes.addPass(createFuseElementwisePass());
  // From here on, no pass can tell one named op from another.
  passes.addPass(createFormContractionsPass());
  passes.addPass(createMergeBackToBackPass());
  // Every packing is a map by now, whichever op asked for it.
  passes.addPass(createFoldConstantsPass());
  passes.addPass(createTilePass());
  // Each pass from here on costs as much again for each kernel.
  passes.addPass(createShareKernelsPass());

  // Promotion picks swizzles by who reads them, so layouts come first.
  passes.addPass(tile::createSelectAtomsPass());
  passes.addPass(tile::createPromoteSharedPass());
  // A producer takes the copies away, and so leaves nothing to pipeline.
  passes.addPass(tile::createSpecializeWarpsPass());
  // Pipelining wants a loop with one fill for each buffer, so it precedes
  // unrolling.
  passes.addPass(tile::createDoubleBufferPass());
  passes.addPass(tile::createUnrollPass());
  // Last among the tile passes, since it must see every access.
  passes.addPass(tile::createAllocateSharedPass());

  passes.addPass(createToNVVMPass());
  // Not on the host, where equal launches may fill different concatenations.
  passes.addNestedPass<LLVM::LLVMFuncOp>(createCSEPass());
  passes.addPass(createToLLVMPass());
  // Until here, a kernel has one configuration.
  passes.addPass(createMergePackingPass());
  // Kernels for different ranges of a size often come to the same code.
  passes.addPass(createShareKernelsPass());
}
