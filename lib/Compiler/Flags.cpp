// The pass flags of conv-opt and of the plugin.
//
// A pass that needs earlier ones has two names. `--convopt-tile-only` is the
// pass, and `--convopt-tile` a small pipeline that puts before it the passes
// and the defaults that it needs. Those do nothing where their work is done, so
// the flags can follow each other. Only two import.

#include "Pipeline.h"

#include "convopt/Conversion/Passes.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/Tile/Passes.h"

using namespace convopt;

static void addBindSizes(OpPassManager &passes) {
  passes.addPass(createFuseElementwisePass());
  passes.addPass(createBindSizesPass());
}

namespace {
/// Static convolutions can be rearranged among any other ops, even those that
/// binding would refuse. So their flags bind only where they must.
class BindIfDynamic
    : public PassWrapper<BindIfDynamic, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(BindIfDynamic)

  BindIfDynamic() { addBindSizes(binding); }

  StringRef getArgument() const override { return "convopt-bind-if-dynamic"; }
  StringRef getDescription() const override {
    return "--convopt-bind-sizes, if a convolution has a `?` extent";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    binding.getDependentDialects(registry);
  }
  void runOnOperation() override {
    if (llvm::any_of(hostFunctionsOf(getOperation()), hasDynamicConvolution) &&
        failed(runPipeline(binding, getOperation())))
      signalPassFailure();
  }

private:
  OpPassManager binding{ModuleOp::getOperationName()};
};

struct TargetOptions : PassPipelineOptions<TargetOptions> {
  Option<std::string> target{*this, "target", llvm::cl::init("sm_80"),
                             llvm::cl::desc("An architecture or a GPU")};
  Option<std::string> config{*this, "config",
                             llvm::cl::desc("Pins, as key=value,...")};
};
} // namespace

static void addInsertCopies(OpPassManager &passes) {
  addBindSizes(passes);
  passes.addPass(createInsertCopiesPass());
}

static void addConfigure(OpPassManager &passes, const CompileOptions &options) {
  addPreparation(passes, options);
  passes.addPass(createConfigurePass(options));
}

static void addIm2win(OpPassManager &passes) {
  passes.addPass(std::make_unique<BindIfDynamic>());
  passes.addPass(createIm2winPass({.unconfigured = true}));
}

static void addPackOperands(OpPassManager &passes) {
  passes.addPass(std::make_unique<BindIfDynamic>());
  passes.addPass(createPackOperandsPass());
}

static void addFormContractions(OpPassManager &passes) {
  addInsertCopies(passes);
  passes.addPass(createFormContractionsPass());
  passes.addPass(createMergeBackToBackPass());
}

static void addFoldConstants(OpPassManager &passes) {
  addFormContractions(passes);
  passes.addPass(createFoldConstantsPass());
}

static void addTile(OpPassManager &passes) {
  addFormContractions(passes);
  passes.addPass(createDefaultConfigsPass());
  passes.addPass(createTilePass());
}

static void addPromoteShared(OpPassManager &passes) {
  passes.addPass(tile::createSelectAtomsPass());
  passes.addPass(tile::createPromoteSharedPass());
}

static void addToNVVM(OpPassManager &passes) {
  passes.addPass(tile::createSelectAtomsPass());
  passes.addPass(tile::createPromoteSharedPass({.operands = false}));
  passes.addPass(tile::createAllocateSharedPass());
  passes.addPass(createToNVVMPass());
}

static void registerFlag(StringRef name, void (*add)(OpPassManager &)) {
  PassPipelineRegistration<>(
      name, ("--" + name + "-only, after the passes that it needs").str(), add);
}

/// A flag that takes `target` and `config`, and starts by importing.
static void registerImportingFlag(StringRef name, StringRef description,
                                  void (*add)(OpPassManager &,
                                              const CompileOptions &)) {
  auto build = [add](OpPassManager &passes, StringRef text,
                     function_ref<LogicalResult(const Twine &)> refuse) {
    TargetOptions given;
    std::string message;
    llvm::raw_string_ostream stream(message);
    if (failed(given.parseFromString(text, stream)))
      return refuse(StringRef(message).trim());
    Expected<CompileOptions> options = parseOptions(given.target, given.config);
    if (!options)
      return refuse(llvm::toString(options.takeError()));
    passes.addPass(createImportPass());
    add(passes, *options);
    return success();
  };
  registerPassPipeline(name, description, build,
                       [](auto describe) { describe(TargetOptions()); });
}

void convopt::registerPasses() {
  registerConfigurePass();
  registerPass(createMergePackingPass);
  registerPass(createShareKernelsPass);
  PassRegistration<BindIfDynamic>();
  registerConvOptPasses();
  registerImportPasses();
  registerConversionPasses();
  tile::registerTilePasses();

  registerFlag("convopt-bind-sizes", addBindSizes);
  registerFlag("convopt-insert-copies", addInsertCopies);
  registerFlag("convopt-im2win", addIm2win);
  registerFlag("convopt-pack-operands", addPackOperands);
  registerFlag("convopt-form-contractions", addFormContractions);
  registerFlag("convopt-fold-constants", addFoldConstants);
  registerFlag("convopt-tile", addTile);
  registerFlag("convopt-promote-shared", addPromoteShared);
  registerFlag("convopt-to-nvvm", addToNVVM);
  registerImportingFlag(
      "convopt-configure",
      "--convopt-configure-only, after the passes that it needs", addConfigure);
  registerImportingFlag(
      "convopt-pipeline", "Compile down to NVVM",
      [](OpPassManager &passes, const CompileOptions &options) {
        buildPipeline(passes, options);
      });
}
