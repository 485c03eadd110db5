// One call of a function, with memory of its own.

#ifndef CONVOPT_EXECUTION_INVOCATION_H
#define CONVOPT_EXECUTION_INVOCATION_H

#include "convopt/Execution/DeviceTensor.h"
#include "convopt/Execution/Executable.h"

namespace mlir {
class Operation;
} // namespace mlir

namespace convopt {

/// Whether `function` has attention whose integers must make sense.
bool takesPagesOrOffsets(mlir::Operation *function);

/// A function's tensors at particular run-time sizes. They serve every
/// compilation of that function.
struct Operands {
  /// Fails if a call would refuse `sizes`.
  static Expected<Operands> allocate(const Executable &executable,
                                     unsigned function,
                                     ArrayRef<int64_t> sizes);

  /// `function` is the one as written, or null. Its attention gets offsets that
  /// part its queries and keys evenly, and tables that list the pool's pages in
  /// turn.
  Error randomizeArguments(mlir::Operation *function, uint64_t seed,
                           int64_t reach = DeviceTensor::kWhole);
  Error poisonResults(int64_t reach = DeviceTensor::kWhole);

  SmallVector<int64_t> sizes;
  std::vector<DeviceTensor> arguments, results;
};

class Invocation {
public:
  /// Allocates the workspace and the packed buffer. `executable` and `operands`
  /// must outlive this.
  static Expected<Invocation> create(const Executable &executable,
                                     unsigned function, Operands &operands);

  const Executable &executable() const { return *code; }
  const Function &function() const { return code->program().functions[index]; }
  Operands &operands() const { return *tensors; }
  DeviceAddress workspaceAddress() const { return workspace.address(); }
  DeviceAddress packedAddress() const { return packed.address(); }
  const Variant &variant() const {
    return variantFor(function(), tensors->sizes);
  }

  /// Packs the weights as they are now, calls, and waits. With `wholeGrids`,
  /// a persistent kernel has a block for each piece of its work.
  Error run(bool wholeGrids = false) const;
  /// The same without the packing.
  Error call(bool wholeGrids = false) const;
  /// As Device::time: a call, whose weights are packed beforehand, and the
  /// packing.
  Expected<std::optional<Timing>> time() const;
  Expected<std::optional<Timing>> timePreparation() const;

private:
  Invocation(const Executable &executable, unsigned function,
             Operands &operands)
      : code(&executable), index(function), tensors(&operands) {}
  /// Launches Executable::prepare or Executable::enqueue on the default stream.
  Error submit(decltype(&Executable::enqueue) work,
               bool wholeGrids = false) const;

  const Executable *code;
  unsigned index;
  Operands *tensors;
  Buffer workspace, packed;
};

} // namespace convopt

#endif // CONVOPT_EXECUTION_INVOCATION_H
