#include "convopt/Execution/Invocation.h"

using namespace convopt;

Expected<Operands> Operands::allocate(const Executable &executable,
                                      unsigned function,
                                      ArrayRef<int64_t> sizes) {
  if (Error error =
          executable.plan().workspaceBytes(function, sizes).takeError())
    return error;
  const Function &callee = executable.program().functions[function];
  Operands operands{SmallVector<int64_t>(sizes)};
  for (auto [specs, tensors] :
       {std::pair(&callee.arguments, &operands.arguments),
        {&callee.results, &operands.results}}) {
    for (const TensorSpec &spec : *specs) {
      auto tensor = DeviceTensor::allocate(executable.device(), spec, sizes);
      if (!tensor)
        return tensor.takeError();
      tensors->push_back(std::move(*tensor));
    }
  }
  return operands;
}

Error Operands::randomizeArguments(uint64_t seed, int64_t reach) {
  for (auto [index, tensor] : llvm::enumerate(arguments))
    if (Error error = tensor.randomize(seed * arguments.size() + index, reach))
      return error;
  return Error::success();
}

Error Operands::poisonResults(int64_t reach) {
  for (DeviceTensor &tensor : results)
    if (Error error = tensor.poison(reach))
      return error;
  return Error::success();
}

Expected<Invocation> Invocation::create(const Executable &executable,
                                        unsigned function, Operands &operands) {
  auto bytes = executable.plan().workspaceBytes(function, operands.sizes);
  if (!bytes)
    return bytes.takeError();
  Invocation invocation(executable, function, operands);
  if (Error error = Buffer::allocate(executable.device(), *bytes)
                        .moveInto(invocation.workspace))
    return error;
  // A GPU hands back freed memory as it was, where an earlier call's values
  // could stand in for missing ones. The emulator poisons memory by itself.
  if (Device &device = executable.device(); !device.emulator())
    if (Error error = device.fill(invocation.workspaceAddress(), 0xFF, *bytes))
      return error;
  return invocation;
}

Error Invocation::enqueue() const {
  SmallVector<const void *> pointers;
  for (const DeviceTensor &tensor :
       llvm::concat<const DeviceTensor>(tensors->arguments, tensors->results))
    pointers.push_back(reinterpret_cast<const void *>(tensor.address()));
  return code
      ->enqueue(index, tensors->sizes, pointers,
                reinterpret_cast<void *>(workspace.address()), nullptr)
      .takeError();
}

Error Invocation::run() const {
  if (Error error = enqueue())
    return error;
  return code->device().synchronize();
}

Expected<std::optional<Timing>> Invocation::time() const {
  return code->device().time([&] { return enqueue(); });
}
