#include "Handles.h"
#include "convopt/Frontend/Explain.h"
#include "convopt/Frontend/Settings.h"
#include "convopt/Support/OutOfMemory.h"

using namespace convopt;
using namespace convopt::capi;

static std::string describe(const Program &program, const Cubin *cubin) {
  return llvm::formatv("{0}", explainAsJson(program, cubin));
}

ConvOptProgram::ConvOptProgram(Program compiled, std::string warnings,
                               KernelCache cache)
    : program(std::move(compiled)), plan(program),
      description(describe(program, nullptr)), cache(std::move(cache)),
      warnings{std::move(warnings)} {}

Expected<Cubin> ConvOptProgram::assemble() const {
  return cache.assemble(program, [this](const llvm::Twine &warning) {
    warnings.push_back((warnings.back() + warning + "\n").str());
  });
}

namespace {
struct Compilation {
  Error addOption(StringRef option);
  Expected<Program> run(StringRef text);

  Settings settings;
  KernelCache cache;
  std::string name = "<text>", warnings;
  bool mustBeTuned = false;
};
} // namespace

Error Compilation::addOption(StringRef option) {
  auto [key, value] = option.split('=');
  if (key == "target")
    return settings.setTarget(value);
  if (key == "config")
    return settings.addPins(value);
  if (key == "dim")
    return settings.addDims(value);
  if (key == "precision")
    return settings.setPrecision(value);
  if (key == "cache")
    return settings.setCache(value);
  if (option == "kernel-cache")
    return KernelCache::fromEnvironment().moveInto(cache);
  if (key == "kernel-cache")
    return cache.setFolder(value);
  if (key == "kernel-cache-limit")
    return cache.setLimit(value);
  if (key == "name")
    name = value;
  else if (option == "require-tuned")
    mustBeTuned = true;
  else
    return makeError(
        "unknown option '{0}'; use target=, config=, dim=, precision=, "
        "cache=, kernel-cache=, kernel-cache-limit=, name= or require-tuned",
        option);
  return Error::success();
}

Expected<Program> Compilation::run(StringRef text) {
  WarningHandler warn = [this](const llvm::Twine &warning) {
    warnings += (warning + "\n").str();
  };
  Expected<Program> program =
      cache.compile({text, name}, settings.readOptions(),
                    settings.compileOptions(warn), warn);
  if (program && mustBeTuned)
    if (Error error = requireTuned(*program))
      // With no program to hold them, the warnings that say why would be lost.
      return makeError(
          "{0}",
          StringRef(toString(std::move(error)) + "\n" + warnings).rtrim());
  return program;
}

ConvOptStatus convoptCompile(const char *text, size_t length,
                             const char *const *options, size_t optionCount,
                             const ConvOptDevice *device,
                             ConvOptProgram **program) {
  if (auto status = requireNonNull({{"text", text}, {"program", program}}))
    return status;
  *program = nullptr;
  Compilation compilation;
  for (size_t i = 0; i < optionCount; ++i) {
    if (auto status =
            requireNonNull({{"an option", options ? options[i] : nullptr}}))
      return status;
    if (Error error = compilation.addOption(options[i]))
      return report(CONVOPT_INVALID_ARGUMENT, std::move(error));
  }
  if (Error error = compilation.settings.requireOneTarget())
    return report(CONVOPT_INVALID_ARGUMENT, std::move(error));
  if (Error error = compilation.settings.defaultTarget(
          device ? device->device.get() : nullptr))
    return report(CONVOPT_DEVICE_ERROR, std::move(error));

  return report(CONVOPT_COMPILE_ERROR, catchOutOfMemory([&]() -> Error {
                  Expected<Program> compiled = compilation.run({text, length});
                  if (compiled)
                    *program = new ConvOptProgram(std::move(*compiled),
                                                  compilation.warnings,
                                                  compilation.cache);
                  return compiled.takeError();
                }));
}

void convoptProgramDestroy(ConvOptProgram *program) { delete program; }

const char *convoptProgramWarnings(const ConvOptProgram *program) {
  if (!program)
    return "";
  std::lock_guard lock(program->assembling);
  return program->warnings.back().c_str();
}

const char *convoptProgramDescription(const ConvOptProgram *program) {
  if (!program)
    return "";
  std::lock_guard lock(program->assembling);
  return program->cubin ? program->descriptionWithResources.c_str()
                        : program->description.c_str();
}

const char *convoptProgramPtx(const ConvOptProgram *program) {
  return program ? program->program.ptx.c_str() : "";
}

ConvOptStatus convoptProgramCubin(ConvOptProgram *program, const void **bytes,
                                  size_t *length) {
  if (auto status = requireNonNull(
          {{"program", program}, {"bytes", bytes}, {"length", length}}))
    return status;
  std::lock_guard lock(program->assembling);
  if (!program->cubin) {
    if (Error error = program->assemble().moveInto(program->cubin))
      return report(CONVOPT_COMPILE_ERROR, std::move(error));
    program->descriptionWithResources =
        describe(program->program, &*program->cubin);
  }
  *bytes = program->cubin->bytes.data();
  *length = program->cubin->bytes.size();
  return CONVOPT_SUCCESS;
}

ConvOptStatus convoptProgramFindFunction(const ConvOptProgram *program,
                                         const char *name, uint32_t *function) {
  if (auto status =
          requireNonNull({{"program", program}, {"function", function}}))
    return status;
  return report(CONVOPT_INVALID_ARGUMENT,
                findFunction(program->program, name).moveInto(*function));
}

Error capi::checkFunction(const Program &program, uint32_t function) {
  if (function < program.functions.size())
    return Error::success();
  return makeError("there is no function {0}; the program has {1}", function,
                   program.functions.size());
}

Expected<uint64_t> capi::checkSizes(const Program &program, const Plan &plan,
                                    uint32_t function, const int64_t *sizes,
                                    size_t sizeCount) {
  if (Error error = checkFunction(program, function))
    return error;
  const Function &callee = program.functions[function];
  if (sizeCount != callee.sizes.size() || (sizeCount && !sizes))
    return makeError("@{0} takes {1} run-time size(s), but got {2}",
                     callee.name, callee.sizes.size(), sizes ? sizeCount : 0);
  return plan.workspaceBytes(function, {sizes, sizeCount});
}

static Error writeLayout(const Function &function, ArrayRef<int64_t> sizes,
                         size_t tensor, int64_t *shape, int64_t *strides,
                         size_t rank) {
  size_t arguments = function.arguments.size();
  if (tensor >= arguments + function.results.size())
    return makeError("there is no tensor {0}; @{1} has {2}", tensor,
                     function.name, arguments + function.results.size());
  const TensorSpec &spec = tensor < arguments
                               ? function.arguments[tensor]
                               : function.results[tensor - arguments];
  if (rank != spec.sizes.size())
    return makeError("tensor {0} has rank {1}, not {2}", tensor,
                     spec.sizes.size(), rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    shape[axis] = spec.sizes[axis].evaluate(sizes);
    strides[axis] = spec.strides[axis].evaluate(sizes);
  }
  return Error::success();
}

ConvOptStatus convoptProgramTensorLayout(const ConvOptProgram *program,
                                         uint32_t function,
                                         const int64_t *sizes, size_t sizeCount,
                                         size_t tensor, int64_t *shape,
                                         int64_t *strides, size_t rank) {
  if (auto status = requireNonNull(
          {{"program", program}, {"shape", shape}, {"strides", strides}}))
    return status;
  Error error =
      checkSizes(program->program, program->plan, function, sizes, sizeCount)
          .takeError();
  if (!error)
    error = writeLayout(program->program.functions[function],
                        {sizes, sizeCount}, tensor, shape, strides, rank);
  return report(CONVOPT_INVALID_ARGUMENT, std::move(error));
}

ConvOptStatus convoptProgramWorkspaceSize(const ConvOptProgram *program,
                                          uint32_t function,
                                          const int64_t *sizes,
                                          size_t sizeCount, size_t *bytes) {
  if (auto status = requireNonNull({{"program", program}, {"bytes", bytes}}))
    return status;
  Expected<uint64_t> needed =
      checkSizes(program->program, program->plan, function, sizes, sizeCount);
  if (needed)
    *bytes =
        *needed + program->program.functions[function].preparation.packedBytes;
  return report(CONVOPT_INVALID_ARGUMENT, needed.takeError());
}

ConvOptStatus convoptProgramPackedSize(const ConvOptProgram *program,
                                       uint32_t function, size_t *bytes) {
  if (auto status = requireNonNull({{"program", program}, {"bytes", bytes}}))
    return status;
  if (Error error = checkFunction(program->program, function))
    return report(CONVOPT_INVALID_ARGUMENT, std::move(error));
  *bytes = program->program.functions[function].preparation.packedBytes;
  return CONVOPT_SUCCESS;
}
