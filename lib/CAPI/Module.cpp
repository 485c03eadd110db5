#include "Handles.h"

#include <atomic>

using namespace convopt;
using namespace convopt::capi;

static std::atomic<uint64_t> launchCount;

ConvOptStatus convoptModuleLoad(ConvOptDevice *device,
                                const ConvOptProgram *program,
                                ConvOptModule **module) {
  if (auto status = requireNonNull(
          {{"device", device}, {"program", program}, {"module", module}}))
    return status;
  *module = nullptr;
  auto executable = Executable::load(*device->device, program->program);
  if (!executable)
    return report(CONVOPT_DEVICE_ERROR, executable.takeError());
  *module = new ConvOptModule{device->device, std::move(*executable)};
  return CONVOPT_SUCCESS;
}

void convoptModuleDestroy(ConvOptModule *module) { delete module; }

/// Checks what the launch core takes on trust: counts and lengths.
static Error checkCounts(const Executable &executable, uint32_t function,
                         const int64_t *sizes, size_t sizeCount,
                         size_t tensorCount, size_t workspaceBytes) {
  Expected<uint64_t> needed = checkSizes(
      executable.program(), executable.plan(), function, sizes, sizeCount);
  if (!needed)
    return needed.takeError();
  const Function &callee = executable.program().functions[function];
  if (tensorCount != callee.arguments.size() + callee.results.size())
    return makeError("@{0} takes {1} argument(s) and {2} result(s), but got "
                     "{3} tensor(s)",
                     callee.name, callee.arguments.size(),
                     callee.results.size(), tensorCount);
  if (workspaceBytes < *needed)
    return makeError("the workspace has {0} bytes, but @{1} needs {2}",
                     workspaceBytes, callee.name, *needed);
  return Error::success();
}

ConvOptStatus convoptModuleLaunch(const ConvOptModule *module,
                                  uint32_t function, const int64_t *sizes,
                                  size_t sizeCount, const void *const *tensors,
                                  size_t tensorCount, void *workspace,
                                  size_t workspaceBytes, void *stream) {
  if (auto status = requireNonNull({{"module", module}, {"tensors", tensors}}))
    return status;
  if (Error error = checkCounts(*module->executable, function, sizes, sizeCount,
                                tensorCount, workspaceBytes))
    return report(CONVOPT_INVALID_ARGUMENT, std::move(error));

  Expected<unsigned> launched = module->executable->enqueue(
      function, {sizes, sizeCount}, {tensors, tensorCount}, workspace, stream);
  if (launched) {
    launchCount += *launched;
    return CONVOPT_SUCCESS;
  }
  bool refused = launched.errorIsA<RefusedCall>();
  return report(refused ? CONVOPT_INVALID_ARGUMENT : CONVOPT_DEVICE_ERROR,
                launched.takeError());
}

uint64_t convoptLaunchCount() { return launchCount; }
