// conv-tune: searches for each op's best configuration, and keeps the cache.

#include "../Common/CommandLine.h"
#include "convopt/Support/Files.h"
#include "convopt/Target/Ptxas.h"
#include "convopt/Tuning/Tuner.h"
#include "llvm/ADT/StringSet.h"

using namespace convopt;

namespace {
class TuneTool {
public:
  TuneTool();
  Error run(ArrayRef<std::string> files);

  CommandLine commandLine{
      "conv-tune",
      "FILE... [OPTIONS]\n       conv-tune --list | --export=FILE | "
      "--import=FILE\n\nSearches for the best configuration of each op in the "
      "files, and stores it in the cache.\nOn a GPU the candidates are timed; "
      "with none, the cost model's prediction stands."};

private:
  Error setTrials(StringRef text);
  Error setTime(StringRef text);

  Error importEntries();
  Error listOrExport();

  Error chooseDevice();
  Error readProblems(ArrayRef<std::string> files);
  Error tuneFiles(ArrayRef<std::string> files);
  Error tuneProblem(const Problem &problem, Cache &cache);
  CacheEntry entryFor(const Problem &problem, const Trial &trial) const;

  Settings settings;
  DeviceKind deviceKind = DeviceKind::Auto;
  TuneOptions options;
  std::optional<size_t> trials;
  std::optional<double> seconds;
  std::string exportPath, importPath;
  bool list = false;

  std::unique_ptr<Device> device;
  std::vector<std::unique_ptr<Source>> sources;
  std::vector<Problem> problems;
};
} // namespace

TuneTool::TuneTool() {
  commandLine.add("--trials=N",
                  "The most candidates to try for one op. Default: 32, or all "
                  "with --time or --strategy=exhaustive",
                  [this](StringRef text) { return setTrials(text); });
  commandLine.add("--time=SECONDS",
                  "Ends the search after about this long, shared among the ops",
                  [this](StringRef text) { return setTime(text); });
  commandLine.addChoice("--strategy=default|random|exhaustive",
                        "The order in which to try candidates",
                        options.strategy,
                        {{"default", Strategy::Default},
                         {"random", Strategy::Random},
                         {"exhaustive", Strategy::Exhaustive}});
  commandLine.add("--seed=N",
                  "Seeds the random strategy and the inputs. Default: 0",
                  options.seed);
  commandLine.addDevice(deviceKind);
  commandLine.addSettings(settings);
  commandLine.add("--list", "Prints the cache's entries", list);
  commandLine.add("--export=FILE", "Writes them as JSON Lines", exportPath);
  commandLine.add("--import=FILE", "Merges such a file into the cache",
                  importPath);
}

Error TuneTool::setTrials(StringRef text) {
  if (text.getAsInteger(10, trials.emplace()) || trials == 0)
    return makeError("'{0}' is not a positive integer", text);
  return Error::success();
}

Error TuneTool::setTime(StringRef text) {
  StringRef number = text;
  number.consume_back("s");
  if (number.getAsDouble(seconds.emplace()) || !(*seconds > 0))
    return makeError("'{0}' is not a positive number of seconds", text);
  return Error::success();
}

//===----------------------------------------------------------------------===//
// Keeping the cache
//===----------------------------------------------------------------------===//

/// Says of every time whether it was measured.
static std::string describe(const CacheEntry &entry) {
  return llvm::formatv("{0} {1}: {2}", entry.origin(),
                       formatSeconds(entry.seconds), entry.config.str());
}

Error TuneTool::importEntries() {
  auto text = readInput(importPath);
  if (!text)
    return text.takeError();
  auto entries = fromJsonLines(**text);
  if (!entries)
    return entries.takeError();
  Expected<Cache> cache = Cache::openToWrite(settings.cachePath());
  if (!cache)
    return cache.takeError();
  Expected<int> stored = cache->store(*entries);
  if (!stored)
    return stored.takeError();
  commandLine.note(llvm::formatv(
      "imported {0} of {1} entries{2}", *stored, entries->size(),
      size_t(*stored) < entries->size() ? "; the cache's own were no worse"
                                        : ""));
  return Error::success();
}

Error TuneTool::listOrExport() {
  if (Error error = requireSeparateOutputs(exportPath, settings.cachePath()))
    return error;

  Expected<Cache> cache = Cache::openToRead(settings.cachePath());
  if (!cache)
    return cache.takeError();
  auto entries = cache->entries();
  if (!entries)
    return entries.takeError();
  if (!exportPath.empty())
    return writeOutput(exportPath, toJsonLines(*entries));
  if (entries->empty())
    commandLine.note("the cache '" + settings.cachePath() + "' is empty");
  for (const CacheEntry &entry : *entries)
    llvm::outs() << llvm::formatv(
        "{0}\n  {1}, GPU {2}{3}, {4}\n", entry.problem,
        entry.hardware.architecture, entry.hardware.gpu,
        entry.version == kCodeGeneratorVersion ? "" : ", another version's",
        describe(entry));
  return Error::success();
}

//===----------------------------------------------------------------------===//
// Tuning
//===----------------------------------------------------------------------===//

/// Whether a time taken on `device` is a time for `target`.
static bool standsFor(const Device &device, const Target &target) {
  std::optional<Target> native = llvm::expectedToOptional(device.target());
  return native && native->architecture == target.architecture &&
         (!target.namesGpu || native->name() == target.name());
}

Error TuneTool::chooseDevice() {
  if (Error error = Device::open(deviceKind).moveInto(device))
    return error;
  if (Error error = settings.defaultTarget(device.get()))
    return error;
  options.target = settings.target();

  if (!device->emulator() && !standsFor(*device, options.target)) {
    if (deviceKind == DeviceKind::Cuda)
      return makeError("{0} cannot measure for the target {1}; drop --target, "
                       "or use --device=emulator",
                       device->name(), options.target.name());
    return Device::open(DeviceKind::Emulator).moveInto(device);
  }
  // An emulator that is installed as the driver takes a GPU's path.
  if (!device->emulator() || deviceKind == DeviceKind::Cuda)
    options.stopwatch = timeOnDevice;
  return Error::success();
}

Error TuneTool::readProblems(ArrayRef<std::string> files) {
  // A broken cache is an error here, once it is opened to write.
  CompileOptions compileOptions =
      settings.compileOptions([](const llvm::Twine &) {});
  options.pins = compileOptions.pins;
  llvm::StringSet<> keys;
  for (const std::string &file : files) {
    if (Error error = Source::read(file, commandLine.warnings())
                          .moveInto(sources.emplace_back()))
      return error;
    // Compiling first gives what cannot be tuned an error at its line.
    if (Error error = sources.back()->compile(compileOptions).takeError())
      return error;
    auto found = sources.back()->findProblems(compileOptions);
    if (!found)
      return found.takeError();
    for (Problem &problem : *found)
      if (keys.insert(problem.key).second)
        problems.push_back(std::move(problem));
  }
  return Error::success();
}

CacheEntry TuneTool::entryFor(const Problem &problem,
                              const Trial &trial) const {
  Hardware hardware = settings.hardware();
  if (trial.measuredSeconds)
    hardware = Hardware::of(llvm::cantFail(device->target()), device->name());
  return {problem.key, hardware, trial.candidate.config,
          trial.measuredSeconds.has_value(),
          trial.measuredSeconds.value_or(trial.candidate.predictedSeconds)};
}

Error TuneTool::tuneProblem(const Problem &problem, Cache &cache) {
  llvm::outs() << problem.key << '\n';
  int number = 0;
  options.onTrial = [&](const Trial &trial) {
    CacheEntry entry = entryFor(problem, trial);
    llvm::outs() << "  trial " << ++number << ", ";
    if (!trial.rejection.empty())
      llvm::outs() << "dropped: " << entry.config.str() << ": "
                   << trial.rejection;
    else
      llvm::outs() << describe(entry);
    if (trial.registers)
      llvm::outs() << " (" << *trial.registers << " registers)";
    llvm::outs() << '\n';
    llvm::outs().flush();
    return entry.measured ? cache.addSample(entry) : Error::success();
  };

  Expected<Trial> winner = tune(problem, *device, options);
  if (!winner)
    return winner.takeError();
  CacheEntry entry = entryFor(problem, *winner);
  Expected<int> stored = cache.store(entry);
  if (!stored)
    return stored.takeError();
  llvm::outs() << "  best, " << describe(entry) << '\n';
  if (*stored == 0)
    llvm::outs() << "  not stored, as the cache's measured entry is better\n";
  return Error::success();
}

Error TuneTool::tuneFiles(ArrayRef<std::string> files) {
  if (Error error = chooseDevice())
    return error;
  if (Error error = readProblems(files))
    return error;
  if (problems.empty()) {
    commandLine.note("no op has anything to tune");
    return Error::success();
  }
  Expected<Cache> cache = Cache::openToWrite(settings.cachePath());
  if (!cache)
    return cache.takeError();

  if (trials || seconds || options.strategy == Strategy::Exhaustive)
    options.trials = trials.value_or(SIZE_MAX);
  if (seconds)
    options.seconds = *seconds / problems.size();
  if (Error error = findPtxas().takeError())
    commandLine.warnings()("spills go unnoticed: " +
                           toString(std::move(error)));
  if (device->emulator())
    commandLine.note("checking on the emulator; times for " +
                     options.target.name() + " are predicted, not measured");
  else
    commandLine.note("measuring on " + device->name());

  for (const Problem &problem : problems)
    if (Error error = tuneProblem(problem, *cache))
      return error;
  return Error::success();
}

Error TuneTool::run(ArrayRef<std::string> files) {
  int jobs = !files.empty() + list + !exportPath.empty() + !importPath.empty();
  if (jobs != 1)
    return makeError("give either .mlir files to tune, or one of --list, "
                     "--export and --import");
  if (!files.empty())
    return tuneFiles(files);
  return importPath.empty() ? listOrExport() : importEntries();
}

extern "C" int convoptTuneMain(int argc, char **argv) {
  TuneTool tool;
  return tool.commandLine.run(
      argc, argv, [&](ArrayRef<std::string> files) { return tool.run(files); });
}
