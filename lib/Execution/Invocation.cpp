#include "convopt/Execution/Invocation.h"

#include "Lengths.h"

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

Error Operands::randomizeArguments(mlir::Operation *function, uint64_t seed,
                                   int64_t reach) {
  for (auto [index, tensor] : llvm::enumerate(arguments))
    if (Error error = tensor.randomize(seed * arguments.size() + index, reach))
      return error;
  return setPagesAndOffsets(function, *this);
}

Error Operands::poisonResults(int64_t reach) {
  for (DeviceTensor &tensor : results)
    if (Error error = tensor.poison(reach))
      return error;
  return Error::success();
}

/// A GPU hands back freed memory as it was, where an earlier call's values
/// could stand in for missing ones. The emulator poisons memory by itself.
static Expected<Buffer> allocatePoisoned(Device &device, uint64_t bytes) {
  Expected<Buffer> buffer = Buffer::allocate(device, bytes);
  if (buffer && !device.emulator())
    if (Error error = device.fill(buffer->address(), 0xFF, bytes))
      return error;
  return buffer;
}

Expected<Invocation> Invocation::create(const Executable &executable,
                                        unsigned function, Operands &operands) {
  auto bytes = executable.plan().workspaceBytes(function, operands.sizes);
  if (!bytes)
    return bytes.takeError();
  Invocation invocation(executable, function, operands);
  if (Error error = allocatePoisoned(executable.device(), *bytes)
                        .moveInto(invocation.workspace))
    return error;
  if (Error error =
          allocatePoisoned(executable.device(),
                           invocation.function().preparation.packedBytes)
              .moveInto(invocation.packed))
    return error;
  return invocation;
}

Error Invocation::submit(decltype(&Executable::enqueue) work,
                         bool wholeGrids) const {
  SmallVector<const void *> pointers;
  for (const DeviceTensor &tensor :
       llvm::concat<const DeviceTensor>(tensors->arguments, tensors->results))
    pointers.push_back(reinterpret_cast<const void *>(tensor.address()));
  return (code->*work)(
             {.function = index,
              .sizes = tensors->sizes.data(),
              .tensors = pointers.data(),
              .packed = reinterpret_cast<void *>(packed.address()),
              .workspace = reinterpret_cast<void *>(workspace.address()),
              .keepsWholeGrids = wholeGrids})
      .takeError();
}

Error Invocation::run(bool wholeGrids) const {
  if (Error error = submit(&Executable::prepare, wholeGrids))
    return error;
  return call(wholeGrids);
}

Error Invocation::call(bool wholeGrids) const {
  if (Error error = submit(&Executable::enqueue, wholeGrids))
    return error;
  return code->device().synchronize();
}

Expected<std::optional<Timing>> Invocation::time() const {
  if (Error error = submit(&Executable::prepare))
    return error;
  return code->device().time([&] { return submit(&Executable::enqueue); });
}

Expected<std::optional<Timing>> Invocation::timePreparation() const {
  return code->device().time([&] { return submit(&Executable::prepare); });
}
