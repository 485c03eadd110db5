#include "convopt/Execution/Simulation.h"

#include "Lengths.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/JSON.h"

using namespace convopt;
namespace json = llvm::json;

//===----------------------------------------------------------------------===//
// Reading the simulator's answer
//===----------------------------------------------------------------------===//

static bool mapVolume(json::ObjectMapper &fields, llvm::StringLiteral key,
                      int64_t &volume) {
  std::vector<int64_t> extents;
  if (!fields.map(key, extents))
    return false;
  volume = llvm::product_of(extents);
  return true;
}

namespace convopt {
static bool fromJSON(const json::Value &value, StallLine &stall,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("line", stall.line) &&
         fields.map("opcode", stall.opcode) &&
         fields.map("cause", stall.cause) && fields.map("share", stall.share);
}

static bool fromJSON(const json::Value &value, SimulatedLaunch &launch,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("kernel", launch.kernel) &&
         mapVolume(fields, "grid", launch.blocks) &&
         mapVolume(fields, "block", launch.threads) &&
         fields.map("registers", launch.registers) &&
         fields.map("spill_bytes", launch.spillBytes) &&
         fields.map("shared_bytes", launch.sharedBytes) &&
         fields.map("blocks_per_sm", launch.residentBlocks) &&
         fields.map("waves", launch.waves) &&
         fields.map("simulated_seconds", launch.seconds) &&
         fields.map("bound", launch.bound) && fields.map("busy", launch.busy) &&
         fields.map("stalls", launch.stalls) &&
         fields.map("stall_lines", launch.stallLines);
}

static bool fromJSON(const json::Value &value, Simulation &simulation,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("gpu", simulation.gpu) &&
         fields.map("simulated_seconds", simulation.seconds) &&
         fields.map("launches", simulation.launches);
}
} // namespace convopt

//===----------------------------------------------------------------------===//
// Simulating
//===----------------------------------------------------------------------===//

Error convopt::requireSimulator(const Target &target) {
  auto device = Device::open(DeviceKind::Emulator);
  if (!device)
    return device.takeError();
  StringRef known = (*device)->emulator()->simulatedGpus();
  std::string gpu = target.gpu->name.str() + target.figures;
  if (!llvm::is_contained(llvm::split(known, ", "), gpu))
    return makeError(
        "the simulator has no figures for {0}{1}, only for {2}", gpu,
        target.namesGpu ? ""
                        : ", the GPU of " + target.architecture->name.str(),
        known);
  return findPtxas().takeError();
}

/// The driver API gives only a code. The emulator has the reason.
static Error explain(const Emulator &emulator, StringRef earlierFault,
                     Error error) {
  StringRef fault = emulator.lastFault();
  if (fault == earlierFault)
    return error;
  llvm::consumeError(std::move(error));
  return makeError("cannot simulate: {0}", fault.split('\n').first);
}

Expected<Simulation> convopt::simulate(Device &device,
                                       const SimulatedCall &call) {
  const Emulator &emulator = *device.emulator();
  std::string gpu = call.program.target.gpu->name.str();
  // Loading settles the grids of persistent kernels, which depend on both.
  emulator.simulate(gpu.c_str());
  llvm::scope_exit restore([&] { emulator.simulate(nullptr); });
  for (const auto &[name, resources] : call.cubin.kernels)
    emulator.setRegisters(name.c_str(), resources.registers,
                          resources.spillBytes, resources.reloadBytes);

  // Computing the constants is no part of a call.
  Program program = call.program;
  program.setup.clear();
  auto executable = Executable::load(device, program);
  if (!executable)
    return executable.takeError();
  auto operands = Operands::allocate(**executable, call.function, call.sizes);
  if (!operands)
    return operands.takeError();
  auto invocation = Invocation::create(**executable, call.function, *operands);
  if (!invocation)
    return invocation.takeError();

  emulator.simulate(nullptr);
  if (Error error = call.writeArguments ? call.writeArguments(*operands)
                                        : setFullLengths(*invocation))
    return error;
  if (!call.writeArguments)
    if (Error error = setPagesAndOffsets(call.written, *operands))
      return error;
  if (Error error = deriveLengths(*invocation))
    return error;

  emulator.simulate(gpu.c_str());
  emulator.beginCall(call.keepsTrace);
  std::string earlierFault = emulator.lastFault();
  if (Error error = invocation->call())
    return explain(emulator, earlierFault, std::move(error));
  std::string text = emulator.simulation();
  auto simulation = json::parse<Simulation>(text);
  if (!simulation)
    return simulation;
  simulation->json = std::move(text);
  if (call.keepsTrace)
    simulation->trace = emulator.timeline();
  return simulation;
}
