// The steps of compiling, which Compiler.cpp puts in order.

#ifndef CONVOPT_LIB_COMPILER_PIPELINE_H
#define CONVOPT_LIB_COMPILER_PIPELINE_H

#include "convopt/Compiler/Compiler.h"
#include "convopt/Support/MLIR.h"
#include "mlir/Pass/PassManager.h"

namespace convopt {

class SpillWatch;

/// The passes that take an imported module to where its problems are known.
/// They bind its sizes with the user's bounds, and settle how each tensor is
/// stored.
void addPreparation(OpPassManager &passes, const CompileOptions &options);
/// Runs those.
LogicalResult bindModule(ModuleOp module, const CompileOptions &options);
LogicalResult checkOnlyFunctions(ModuleOp module);

/// The pass that marks the pairs of products that are one kernel.
std::unique_ptr<Pass> createChooseFusionsPass(const CompileOptions &options);

/// The pass that names the target and configures every tunable op.
std::unique_ptr<Pass> createConfigurePass(const CompileOptions &options,
                                          SpillWatch *spills = nullptr);
void registerConfigurePass();

/// The pass that keeps one of each set of identical kernels.
std::unique_ptr<Pass> createShareKernelsPass();

/// The pass that merges the kernels that pack a function's arguments.
std::unique_ptr<Pass> createMergePackingPass();

/// Reads the `target` and `config` options of a pass or a pipeline.
Expected<CompileOptions> parseOptions(StringRef target, StringRef config);

/// From an imported module to kernels in the LLVM and NVVM dialects.
void buildPipeline(OpPassManager &passes, const CompileOptions &options,
                   SpillWatch *spills = nullptr);

/// How an Origin is written in IR.
StringRef spellingOf(Origin origin);

} // namespace convopt

#endif // CONVOPT_LIB_COMPILER_PIPELINE_H
