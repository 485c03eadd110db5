#include "Pipeline.h"
#include "Plan.h"
#include "ProblemSet.h"
#include "Spills.h"
#include "Variants.h"

#include "convopt/Conversion/Passes.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Support/Parallel.h"
#include "convopt/Support/Progress.h"
#include "convopt/Target/Ptx.h"

#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"

#include <mutex>

using namespace convopt;

/// A copy of `module` with only what its callers can reach.
static FailureOr<OwningOpRef<ModuleOp>> publicPart(ModuleOp module) {
  OwningOpRef<ModuleOp> copy = module.clone();
  // Importing has inlined calls, which leaves only kernels to be called.
  for (func::FuncOp function :
       llvm::make_early_inc_range(copy->getOps<func::FuncOp>()))
    if (!function.isPublic() &&
        (!tile::isKernel(function) || function.symbolKnownUseEmpty(*copy)))
      function.erase();
  if (copy->getBody()->empty())
    return errorAt(module, "there is no public func.func to compile");
  return copy;
}

/// LLVM IR of the declarations in `module` and of `kernel`, if there is one.
static std::unique_ptr<llvm::Module> translate(ModuleOp module,
                                               OwningOpRef<Operation *> kernel,
                                               llvm::LLVMContext &context) {
  OwningOpRef<ModuleOp> own = ModuleOp::create(module.getLoc());
  for (Operation &declaration : *module.getBody())
    own->push_back(declaration.clone());
  if (kernel)
    own->push_back(kernel.release());
  std::unique_ptr<llvm::Module> translated = translateModuleToLLVMIR(
      *own, context, "convopt", /*disableVerification=*/true);
  // Only the kernels that call libdevice should pay for linking it.
  if (translated)
    for (llvm::Function &function : llvm::make_early_inc_range(*translated))
      if (function.isDeclaration() && function.use_empty())
        function.eraseFromParent();
  return translated;
}

/// Consumes `module`, and gives a module of PTX for each kernel. Each goes
/// through LLVM alone, so its code depends neither on the other kernels nor on
/// the number of cores.
static FailureOr<std::vector<std::string>> emitKernels(ModuleOp module) {
  const Architecture &architecture = *tile::targetOf(module).architecture;
  SmallVector<OwningOpRef<Operation *>> kernels;
  for (Operation &op : llvm::make_early_inc_range(*module.getBody())) {
    if (isa<func::FuncOp>(op)) {
      op.erase();
    } else if (tile::isKernel(&op)) {
      op.remove();
      kernels.emplace_back(&op);
    }
  }

  // A program with no kernel still has a module, which is all header.
  size_t count = std::max<size_t>(kernels.size(), 1);
  kernels.resize(count);
  std::vector<std::string> modules(count), failures(count);
  std::mutex usingMlir;
  beginStage("generating kernels", count);
  forEachOnAllCores(count, [&](size_t index) {
    llvm::LLVMContext context;
    context.setDiscardValueNames(true);
    // The MLIR context may have its own locks turned off.
    std::unique_lock lock(usingMlir);
    std::unique_ptr<llvm::Module> translated =
        translate(module, std::move(kernels[index]), context);
    lock.unlock();
    failures[index] =
        translated
            ? toString(
                  emitPtx(*translated, architecture).moveInto(modules[index]))
            : "a kernel cannot be translated to LLVM IR";
    finishStep();
  });
  for (const std::string &failure : failures)
    if (!failure.empty())
      return errorAt(module, "{0}", failure);
  return modules;
}

static FailureOr<OwningOpRef<ModuleOp>>
lower(ModuleOp module, const CompileOptions &options, SpillWatch &spills) {
  FailureOr<OwningOpRef<ModuleOp>> copy = publicPart(module);
  if (failed(copy))
    return failure();
  PassManager passes(module.getContext());
  passes.enableVerifier(options.verifyEach);
  buildPipeline(passes, options, &spills);
  beginStage("choosing configurations");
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
FailureOr<Program> convopt::compileImported(ModuleOp module,
                                            const CompileOptions &options) {
  CompileOptions each = options;
  SpillWatch spills;
  for (int retries = 3, spillRetries = 6;;) {
    FailureOr<OwningOpRef<ModuleOp>> lowered = lower(module, each, spills);
    if (failed(lowered))
      return failure();
    Program program = planProgram(**lowered);
    int64_t needed = largestWorkspace(program);
    if (needed <= options.workspaceLimit) {
      FailureOr<std::vector<std::string>> modules = emitKernels(**lowered);
      if (failed(modules))
        return failure();
      if (spillRetries-- > 0 && spills.findsMore(program, *modules))
        continue;
      program.ptx =
          program.kernels.empty() ? modules->front() : joinPtx(*modules);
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
    each.workspaceLimit = retries-- > 0 ? std::max<int64_t>(less, 0) : 0;
  }
}

FailureOr<std::vector<Problem>>
convopt::findImportedProblems(ModuleOp module, const CompileOptions &options) {
  module.getContext()->loadDialect<ConvOptDialect>();
  FailureOr<OwningOpRef<ModuleOp>> copy = publicPart(module);
  if (failed(copy) || failed(bindModule(**copy, options)))
    return failure();
  ProblemSet set(options);
  for (func::FuncOp function : hostFunctionsOf(**copy))
    for (const Fusion &fusion : fusionsOf(function))
      if (failed(set.add(fusion)))
        return failure();
  return std::move(set.problems);
}

LogicalResult convopt::importPublicFunctions(ModuleOp module) {
  for (func::FuncOp function : hostFunctionsOf(module))
    if (function.isPublic() && failed(importFunction(function)))
      return failure();
  return success();
}

FailureOr<Program> convopt::compile(ModuleOp module,
                                    const CompileOptions &options) {
  OwningOpRef<ModuleOp> copy = module.clone();
  if (failed(importPublicFunctions(*copy)))
    return failure();
  return compileImported(*copy, options);
}

FailureOr<std::vector<Problem>>
convopt::findProblems(ModuleOp module, const CompileOptions &options) {
  module.getContext()->loadDialect<ConvOptDialect>();
  OwningOpRef<ModuleOp> copy = module.clone();
  if (failed(importPublicFunctions(*copy)))
    return failure();
  return findImportedProblems(*copy, options);
}
