// A Program, loaded onto a device.

#ifndef CONVOPT_EXECUTION_EXECUTABLE_H
#define CONVOPT_EXECUTION_EXECUTABLE_H

#include "convopt/Execution/Device.h"
#include "convopt/Execution/Plan.h"

namespace convopt {

class Executable {
public:
  /// The emulator takes the PTX, and plays the program's target. A GPU takes
  /// `cubin`, or else what ptxas makes of the PTX; and if there is no ptxas, or
  /// the driver refuses the cubin, the PTX itself.
  static Expected<std::unique_ptr<Executable>>
  load(Device &device, const Program &program, StringRef cubin = {});
  ~Executable();

  Device &device() const { return owner; }
  const Program &program() const { return source; }
  const Plan &plan() const { return launchPlan; }

  /// Enqueues a call, and gives the number of kernels that it launched.
  /// `tensors` are the arguments, then the results.
  Expected<unsigned> enqueue(unsigned function, ArrayRef<int64_t> sizes,
                             ArrayRef<const void *> tensors, void *workspace,
                             void *stream) const;

private:
  Executable(Device &device, const Program &program, StringRef cubin)
      : owner(device), source(program), launchPlan(program, cubin),
        kernels(program.kernels.size()) {}

  Device &owner;
  Program source;
  Plan launchPlan;
  std::vector<void *> kernels;
  ConvOptRtModule module{};
};

} // namespace convopt

#endif // CONVOPT_EXECUTION_EXECUTABLE_H
