#include "Pipeline.h"

#include "convopt/Conversion/Passes.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Target/Ptx.h"

#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"

using namespace convopt;

/// A copy of `module` with only what its callers can reach.
static FailureOr<OwningOpRef<ModuleOp>> publicPart(ModuleOp module) {
  OwningOpRef<ModuleOp> copy = module.clone();
  // Importing inlines calls, which leaves only kernels to be called.
  for (func::FuncOp function : hostFunctionsOf(*copy))
    if (function.isPublic() && failed(importFunction(function)))
      return failure();
  for (func::FuncOp function :
       llvm::make_early_inc_range(copy->getOps<func::FuncOp>()))
    if (!function.isPublic() &&
        (!tile::isKernel(function) || function.symbolKnownUseEmpty(*copy)))
      function.erase();
  if (copy->getBody()->empty())
    return errorAt(module, "there is no public func.func to compile");
  return copy;
}

/// Takes the host functions out of `module`.
static FailureOr<std::string> emitKernels(ModuleOp module) {
  for (func::FuncOp host :
       llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    host.erase();
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> translated = translateModuleToLLVMIR(
      module, context, "convopt", /*disableVerification=*/true);
  if (!translated)
    return failure();
  Expected<std::string> ptx =
      emitPtx(*translated, *tile::targetOf(module).architecture);
  if (!ptx)
    return report(module, ptx.takeError());
  return std::move(*ptx);
}

static FailureOr<OwningOpRef<ModuleOp>> lower(ModuleOp module,
                                              const CompileOptions &options) {
  FailureOr<OwningOpRef<ModuleOp>> copy = publicPart(module);
  if (failed(copy))
    return failure();
  PassManager passes(module.getContext());
  passes.enableVerifier(options.verifyEach);
  buildPipeline(passes, options);
  if (failed(passes.run(**copy)))
    return failure();
  return copy;
}

static int64_t largestWorkspace(const Program &program) {
  int64_t most = 0;
  for (const Function &function : program.functions)
    for (const Variant &variant : function.variants)
      most = std::max(most, variant.workspaceBytes.range(variant.ranges).max);
  return most;
}

/// The passes hold each op to the limit on its own. Where the ops and their
/// intermediates exceed it together, each is allowed less, and at last nothing.
FailureOr<Program> convopt::compile(ModuleOp module,
                                    const CompileOptions &options) {
  CompileOptions each = options;
  for (int retries = 3;; --retries) {
    FailureOr<OwningOpRef<ModuleOp>> lowered = lower(module, each);
    if (failed(lowered))
      return failure();
    Program program = planProgram(**lowered);
    int64_t needed = largestWorkspace(program);
    if (needed <= options.workspaceLimit) {
      FailureOr<std::string> ptx = emitKernels(**lowered);
      if (failed(ptx))
        return failure();
      program.ptx = std::move(*ptx);
      return program;
    }
    if (each.workspaceLimit == 0)
      return errorAt(module,
                     "a function needs {0} bytes of workspace for its "
                     "intermediates, but the limit is {1}; "
                     "raise it, or bound any '?' with --dim",
                     needed, options.workspaceLimit);
    int64_t less =
        std::min(each.workspaceLimit / 2,
                 each.workspaceLimit - (needed - options.workspaceLimit));
    each.workspaceLimit = retries > 0 ? std::max<int64_t>(less, 0) : 0;
  }
}

FailureOr<std::vector<Problem>>
convopt::findProblems(ModuleOp module, const CompileOptions &options) {
  module.getContext()->loadDialect<ConvOptDialect>();
  FailureOr<OwningOpRef<ModuleOp>> copy = publicPart(module);
  if (failed(copy) || failed(bindModule(**copy, options)))
    return failure();
  std::vector<Problem> problems;
  llvm::StringMap<size_t> places;
  for (func::FuncOp function : hostFunctionsOf(**copy)) {
    for (const Fusion &fusion : fusionsOf(function)) {
      FailureOr<Config> pins = pinsOf(fusion, options.pins);
      if (failed(pins))
        return failure();
      Problem problem = Problem::isolate(fusion);
      problem.pins = *pins;
      problem.workspaceLimit = options.workspaceLimit;
      auto [place, isNew] =
          places.try_emplace(problem.key + pins->str(), problems.size());
      if (isNew)
        problems.push_back(std::move(problem));
      else
        ++problems[place->second].uses;
    }
  }
  return problems;
}
