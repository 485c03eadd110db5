// What the emulator's timing simulator says of one call. None of it is a
// measurement. convopt/Emulator/Control.h defines the figures.

#ifndef CONVOPT_EXECUTION_SIMULATION_H
#define CONVOPT_EXECUTION_SIMULATION_H

#include "convopt/Execution/Invocation.h"
#include "convopt/Target/Ptxas.h"

namespace convopt {

struct StallLine {
  int64_t line; ///< In the program's PTX.
  std::string opcode, cause;
  double share;
};

struct SimulatedLaunch {
  /// "tensor cores 93%, L2 61%": the `most` largest shares, but none that
  /// rounds to nothing.
  std::string describeBusy(size_t most = SIZE_MAX) const;
  std::string describeStalls(size_t most = SIZE_MAX) const;

  std::string kernel;
  int64_t blocks, threads, registers, spillBytes, sharedBytes, residentBlocks;
  double waves, seconds;
  /// A unit's key, "launch" or "latency".
  std::string bound;
  /// The share of the time that each unit works, and of the warps' time that
  /// they wait for each cause.
  std::map<std::string, double> busy, stalls;
  std::vector<StallLine> stallLines;
};

struct Simulation {
  /// Null if the call launches nothing.
  const SimulatedLaunch *slowest() const;
  /// A sentence on what bounds the slowest launch, and where its warps wait.
  std::string bottleneck() const;

  std::string gpu;
  double seconds = 0;
  std::vector<SimulatedLaunch> launches;
  /// All of the above and more, as the simulator gave it.
  std::string json;
  /// In the Trace Event format, if it was asked for.
  std::string trace;
};

/// A unit or a cause in words: "tensor cores" for "tensor".
StringRef describeUnit(StringRef key);

/// Fails unless the simulator has figures for the target's GPU, and there is a
/// ptxas to count registers.
Error requireSimulator(const Target &target);

struct SimulatedCall {
  const Program &program;
  /// What ptxas made of the program. Only its resources are read.
  const Cubin &cubin;
  unsigned function = 0;
  ArrayRef<int64_t> sizes = {};
  /// Without this, attention sees all of its keys, and no other input is set.
  llvm::function_ref<Error(Operands &)> writeArguments = nullptr;
  bool keepsTrace = false;
  /// The function as written, which says what its integers mean.
  mlir::Operation *written = nullptr;
};

/// Times one call on the GPU of the program's target, with a cold L2 and the
/// weights prepared. The target must pass `requireSimulator`. The emulator
/// simulates for its whole process, so no other thread may use it meanwhile.
Expected<Simulation> simulate(Device &emulator, const SimulatedCall &call);

} // namespace convopt

#endif // CONVOPT_EXECUTION_SIMULATION_H
