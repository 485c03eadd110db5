// conv-run: compiles a function once, and runs it on a GPU or the emulator,
// or has the simulator time it.

#include "../Common/CommandLine.h"
#include "Request.h"
#include "Simulated.h"
#include "Statistics.h"
#include "convopt/Cache/KernelCache.h"
#include "convopt/Execution/Check.h"

#include <deque>
#include <unistd.h>

using namespace convopt;

/// The most blocks that --blocks may list.
constexpr int64_t kMaxChosenBlocks = 1 << 20;

namespace {
enum class Format : uint8_t { None, Text, Json };

class RunTool {
public:
  RunTool();
  Error run(ArrayRef<std::string> files);

  CommandLine commandLine{
      "conv-run", "FILE [OPTIONS]\n\nCompiles a function of FILE and runs it. "
                  "- is standard input or output."};

private:
  Error addBlocks(StringRef text);
  Error checkFlags(StringRef file) const;
  Error checkSimulationFlags() const;
  Error openDevice();
  Expected<Program> compile(StringRef file);
  Error simulateAll(const Program &program);
  Error executeAll(const Program &program);
  Error execute(Request &request);
  Error executeWhole(Request &request, const Invocation &invocation);
  Error report(Expected<Verdict> verdict) const;
  Error reportStatistics(const Invocation &invocation) const;
  Error reportTime(const Invocation &invocation) const;

  bool simulates() const { return simulation != Format::None; }
  bool needsEmulator() const {
    return simulates() || statistics != Format::None || !blocks.empty();
  }
  size_t standardOutputs() const;
  /// Standard output, unless that carries a .npy file or JSON.
  raw_ostream &reports() const {
    return standardOutputs() ? llvm::errs() : llvm::outs();
  }

  Settings settings;
  DeviceKind deviceKind = DeviceKind::Auto;
  std::string functionName;
  std::deque<Request> requests{1};
  std::optional<Coverage> coverage;
  Format statistics = Format::None, simulation = Format::None;
  std::string tracePath;
  std::vector<int64_t> blocks;
  uint64_t seed = 0;
  bool benchmark = false, verifyEach = false;

  std::unique_ptr<Source> source;
  /// The function as written, if anything needs it.
  mlir::Operation *written = nullptr;
  std::unique_ptr<Device> device;
  std::unique_ptr<Executable> executable;
  unsigned function = 0;
};
} // namespace

RunTool::RunTool() {
  commandLine.add("--input=FILE.npy",
                  "The next argument. With none, the inputs are random",
                  [this](StringRef path) {
                    requests.back().inputPaths.push_back(path.str());
                    return Error::success();
                  });
  commandLine.add("--output=FILE.npy", "Where to save the next result",
                  [this](StringRef path) {
                    requests.back().outputPaths.push_back(path.str());
                    return Error::success();
                  });
  commandLine.add(
      "--size=NAME=N,...", "The values of `?` extents, for random inputs",
      [this](StringRef sizes) { return requests.back().addSizes(sizes); });
  commandLine.add("--then",
                  "Starts another run of the same kernels, with its own "
                  "--input, --output and --size",
                  [this](StringRef) {
                    requests.emplace_back();
                    return Error::success();
                  });
  commandLine.add("--function=NAME",
                  "The function to run. Default: the only one, else main",
                  functionName);
  commandLine.add("--seed=N", "Seeds the random inputs. Default: 0", seed);
  commandLine.addChoice<std::optional<Coverage>>(
      "--check[=auto|all|sample]",
      "Compares the results with an f64 reference. auto takes a sample only of "
      "a large problem",
      coverage,
      {{"auto", Coverage::Affordable},
       {"all", Coverage::All},
       {"sample", Coverage::Sample}});
  commandLine.add(
      "--benchmark",
      "Times a call on the GPU, and apart from it the packing of weights",
      benchmark);
  commandLine.addChoice(
      "--simulate[=text|json]",
      "Simulates the time of one call on the target's GPU, and says what "
      "bounds it. Needs no GPU, and computes no result",
      simulation, {{"text", Format::Text}, {"json", Format::Json}});
  commandLine.add(
      "--trace=FILE.json",
      "With --simulate: one multiprocessor's timeline, for Perfetto",
      tracePath);
  commandLine.addChoice(
      "--stats[=text|json]",
      "Counts bytes, sectors, bank conflicts and instructions on the emulator",
      statistics, {{"text", Format::Text}, {"json", Format::Json}});
  commandLine.add("--blocks=LIST",
                  "Runs and checks only these blocks, on the emulator, for a "
                  "problem of any size: 0:4,-1 is the first four and the last",
                  [this](StringRef list) { return addBlocks(list); });
  commandLine.addDevice(deviceKind);
  commandLine.addSettings(settings);
  commandLine.add("--verify-each", "Verifies the IR after every pass",
                  verifyEach);
}

Error RunTool::addBlocks(StringRef text) {
  for (StringRef item : llvm::split(text, ',')) {
    auto [firstText, endText] = item.split(':');
    int32_t first = 0, end = 0;
    // As in Python, "-4:" is the last four.
    if (firstText.getAsInteger(10, first) ||
        (!endText.empty() && endText.getAsInteger(10, end)))
      return makeError("expected a block like 7 or -1, or a range like 0:4 or "
                       "-4:, got '{0}'",
                       item);
    int64_t count = item.contains(':') ? int64_t(end) - first : 1;
    if (count < 1 || count + int64_t(blocks.size()) > kMaxChosenBlocks)
      return makeError("'{0}' must hold from 1 to {1} blocks", item,
                       kMaxChosenBlocks);
    for (int64_t i = 0; i < count; ++i)
      blocks.push_back(first + i);
  }
  return Error::success();
}

size_t RunTool::standardOutputs() const {
  size_t count = (statistics == Format::Json) + (simulation == Format::Json) +
                 (tracePath == "-");
  for (const Request &request : requests)
    count += llvm::count(request.outputPaths, "-");
  return count;
}

Error RunTool::checkSimulationFlags() const {
  if (!simulates())
    return tracePath.empty()
               ? Error::success()
               : makeError("--trace writes the simulator's timeline; add "
                           "--simulate");
  bool hasOutputs = llvm::any_of(requests, [](const Request &request) {
    return !request.outputPaths.empty();
  });
  for (auto [flag, isGiven] :
       {std::pair("--output", hasOutputs),
        {"--check", coverage.has_value()},
        {"--benchmark", benchmark},
        {"--stats", statistics != Format::None},
        {"--blocks", !blocks.empty()},
        {"--device=cuda", deviceKind == DeviceKind::Cuda}})
    if (isGiven)
      return makeError("--simulate runs nothing and computes no result, so it "
                       "cannot go with {0}; drop one of them",
                       flag);
  if (!tracePath.empty() && requests.size() > 1)
    return makeError("--trace holds one call, but --then gives {0}; trace "
                     "each with a command of its own",
                     requests.size());
  if (standardOutputs() > 1)
    return makeError("standard output cannot carry both --simulate=json and "
                     "--trace=-; name a file");
  return Error::success();
}

Error RunTool::checkFlags(StringRef file) const {
  if (Error error = checkSimulationFlags())
    return error;
  std::vector<std::string> inputs = {file.str()}, outputs;
  for (const Request &request : requests) {
    llvm::append_range(inputs, request.inputPaths);
    llvm::append_range(outputs, request.outputPaths);
  }
  if (!tracePath.empty())
    outputs.push_back(tracePath);
  bool hasFiles = inputs.size() > 1 || !outputs.empty();
  if (size_t standardInputs = llvm::count(inputs, "-"); standardInputs > 1)
    return makeError("{0} inputs are -, but standard input can be only one",
                     standardInputs);
  if (standardOutputs() > 1)
    return makeError("standard output can carry only one --output=- or "
                     "--stats=json; name a file");
  if (!blocks.empty() && (hasFiles || benchmark))
    return makeError("--blocks computes only part of a result, from random "
                     "inputs; drop --input, --output and --benchmark");
  if (Error error = requireNoCacheAmong(outputs, settings.cachePath()))
    return error;
  return requireSeparateOutputs(outputs, inputs);
}

Error RunTool::openDevice() {
  bool prefersEmulator = deviceKind == DeviceKind::Auto && needsEmulator();
  if (Error error =
          Device::open(prefersEmulator ? DeviceKind::Emulator : deviceKind)
              .moveInto(device))
    return error;
  if (needsEmulator() && !device->emulator())
    return makeError("--stats and --blocks need --device=emulator");
  if (Error error = settings.defaultTarget(device.get()))
    return error;
  return simulates() ? requireSimulator(settings.target()) : Error::success();
}

Expected<Program> RunTool::compile(StringRef file) {
  if (Error error =
          Source::read(file, commandLine.warnings(), settings.readOptions())
              .moveInto(source))
    return error;
  if (Error error = openDevice())
    return error;
  CompileOptions options = settings.compileOptions(commandLine.warnings());
  options.verifyEach = verifyEach;
  Expected<Program> program = source->compile(options);
  if (!program)
    return program.takeError();
  if (Error error = findFunction(*program, functionName).moveInto(function))
    return error;
  written = source->function(program->functions[function].name);
  // It has a copy of the constants.
  if (!coverage && blocks.empty() && !takesPagesOrOffsets(written)) {
    source.reset();
    written = nullptr;
  }
  return program;
}

Error RunTool::simulateAll(const Program &program) {
  std::unique_ptr<OutputFile> trace;
  if (!tracePath.empty())
    if (Error error = OutputFile::open(tracePath).moveInto(trace))
      return error;
  Expected<KernelCache> cache = KernelCache::fromEnvironment();
  if (!cache)
    return cache.takeError();
  Cubin cubin;
  if (!program.kernels.empty())
    if (Error error =
            cache->assemble(program, commandLine.warnings()).moveInto(cubin))
      return error;

  for (Request &request : requests) {
    auto writeInputs = [&](Operands &operands) {
      return request.writeArguments(written, operands, seed);
    };
    SimulatedCall call{program, cubin, function, request.sizes()};
    if (!request.inputPaths.empty())
      call.writeArguments = writeInputs;
    call.keepsTrace = trace != nullptr;
    call.written = written;
    Expected<Simulation> result = simulate(*device, call);
    if (!result)
      return result.takeError();
    if (simulation == Format::Json)
      llvm::outs() << result->json << '\n';
    else
      printSimulation(reports(), *result);
    if (Error error = trace ? trace->write(result->trace) : Error::success())
      return error;
  }
  return trace ? trace->commit() : Error::success();
}

Error RunTool::report(Expected<Verdict> verdict) const {
  if (!verdict)
    return verdict.takeError();
  if (Error error = verdict->takeError())
    return error;
  reports() << "check passed: " << verdict->str();
  if (!blocks.empty())
    reports() << ", up to element " << verdict->lastIndex;
  reports() << '\n';
  return Error::success();
}

Error RunTool::reportStatistics(const Invocation &invocation) const {
  if (statistics == Format::None)
    return Error::success();
  Expected<llvm::json::Value> counts = collectStatistics(invocation);
  if (!counts)
    return counts.takeError();
  if (statistics == Format::Json)
    llvm::outs() << *counts << '\n';
  else
    printStatistics(reports(), *counts);
  return Error::success();
}

Error RunTool::reportTime(const Invocation &invocation) const {
  Expected<std::optional<Timing>> timing = invocation.time();
  if (!timing)
    return timing.takeError();
  if (!*timing) {
    reports()
        << "time: not measured on the emulator; --simulate estimates it\n";
    return Error::success();
  }
  auto print = [&](StringRef label, const Timing &times) {
    reports() << llvm::formatv(
        "{0}: {1} on {2} (median of {3} calls, {4} to {5})\n", label,
        formatSeconds(times.median), device->name(), times.repetitions,
        formatSeconds(times.fastest), formatSeconds(times.slowest));
  };
  print("time", **timing);
  if (!invocation.function().hasWeights())
    return Error::success();
  timing = invocation.timePreparation();
  if (timing)
    print("preparing, once", **timing);
  return timing.takeError();
}

/// The emulator's memory is mapped lazily, so too much of it would not fail to
/// allocate, but get the process killed.
static Error requireHostMemory(const Invocation &invocation) {
  const Function &function = invocation.function();
  ArrayRef<int64_t> sizes = invocation.operands().sizes;
  double bytes = invocation.variant().workspaceBytes.evaluate(sizes) +
                 function.preparation.packedBytes;
  for (const TensorSpec &spec :
       llvm::concat<const TensorSpec>(function.arguments, function.results))
    bytes += double(Placement(spec, sizes).span()) * bytesOf(spec.type);
  double memory = double(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  if (bytes <= memory)
    return Error::success();
  return makeError("the tensors and the workspace take {0:f1} GiB, but this "
                   "machine has {1:f1}; run part of them with --blocks=0,-1",
                   bytes / 0x1p30, memory / 0x1p30);
}

Error RunTool::executeWhole(Request &request, const Invocation &invocation) {
  Operands &operands = invocation.operands();
  if (device->emulator())
    if (Error error = requireHostMemory(invocation))
      return error;
  if (Error error = request.writeArguments(written, operands, seed))
    return error;
  if (Error error = operands.poisonResults())
    return error;
  if (Error error = invocation.run())
    return error;
  if (coverage) {
    auto checker = Checker::create(written, operands, *coverage);
    if (Error error = checker ? report(checker->check()) : checker.takeError())
      return error;
  }
  return request.saveResults(operands);
}

Error RunTool::execute(Request &request) {
  auto operands = Operands::allocate(*executable, function, request.sizes());
  if (!operands)
    return operands.takeError();
  auto invocation = Invocation::create(*executable, function, *operands);
  if (!invocation)
    return invocation.takeError();
  if (statistics != Format::None) {
    device->emulator()->enableStatistics(true);
    device->emulator()->resetStatistics();
  }

  if (Error error = blocks.empty() ? executeWhole(request, *invocation)
                                   : report(checkBlocks(*invocation, written,
                                                        blocks, seed)))
    return error;
  if (Error error = reportStatistics(*invocation))
    return error;
  return benchmark ? reportTime(*invocation) : Error::success();
}

Error RunTool::executeAll(const Program &program) {
  if (Error error = Executable::load(*device, program).moveInto(executable))
    return error;
  if (deviceKind == DeviceKind::Auto)
    commandLine.note(llvm::formatv(
        "running {0} code on the {1}", program.target.architecture->name,
        device->emulator() ? "emulator" : "GPU, " + device->name().str()));
  if (coverage || benchmark)
    if (Error error = executable->tryCubin())
      reports() << "compiled by the driver, from PTX: "
                << toString(std::move(error)) << '\n';
  for (Request &request : requests)
    if (Error error = execute(request))
      return error;
  for (Request &request : requests)
    if (Error error = request.commit())
      return error;
  return Error::success();
}

Error RunTool::run(ArrayRef<std::string> files) {
  if (Error error = requireOneFile(files))
    return error;
  if (Error error = checkFlags(files.front()))
    return error;
  Expected<Program> program = compile(files.front());
  if (!program)
    return program.takeError();
  Plan plan(*program);
  for (Request &request : requests) {
    if (Error error = request.prepare(program->functions[function]))
      return error;
    if (Error error =
            plan.workspaceBytes(function, request.sizes()).takeError())
      return error;
  }
  return simulates() ? simulateAll(*program) : executeAll(*program);
}

extern "C" int convoptRunMain(int argc, char **argv) {
  RunTool tool;
  return tool.commandLine.run(
      argc, argv, [&](ArrayRef<std::string> files) { return tool.run(files); });
}
