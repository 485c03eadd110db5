#include "convopt/Frontend/Settings.h"

#include "convopt/Frontend/Explain.h"
#include "convopt/Import/Passes.h"
#include "llvm/Support/FileSystem.h"

using namespace convopt;

Error Settings::setTarget(StringRef names) {
  SmallVector<Target> targets;
  SmallVector<StringRef> list;
  names.split(list, ',');
  for (StringRef name : list) {
    Expected<Target> target = Target::parse(name.trim());
    if (!target)
      return target.takeError();
    if (llvm::is_contained(llvm::map_range(targets, std::mem_fn(&Target::name)),
                           target->name()))
      return makeError("'{0}' is listed twice; keep one", target->name());
    targets.push_back(*target);
  }
  chosen = targets.front();
  others.assign(targets.begin() + 1, targets.end());
  return Error::success();
}

Error Settings::addPins(StringRef text) {
  Expected<Config> more = Config::parse(text);
  if (!more)
    return more.takeError();
  for (const auto &[key, value] : more->entries())
    if (Error error = asked.pins.set(key, value))
      return error;
  return Error::success();
}

Error Settings::setCache(StringRef path) {
  if (path.empty() || path == "-")
    return makeError("the cache must be a file, not '{0}'", path);
  cache = path;
  namesCache = true;
  return Error::success();
}

Error Settings::setPrecision(StringRef name) {
  precision = name;
  return checkPrecision(name);
}

Expected<std::vector<Settings>> Settings::eachTarget() const {
  Settings first = *this;
  first.others.clear();
  if (Error error = first.defaultTarget(nullptr))
    return error;
  std::vector<Settings> each = {first};
  for (const Target &target : others)
    each.emplace_back(first).chosen = target;
  return each;
}

Settings Settings::unpinnedFor(Target other) const {
  Settings settings;
  settings.chosen = other;
  settings.asked = asked;
  settings.asked.pins = {};
  settings.cache = cache;
  settings.namesCache = namesCache;
  return settings;
}

Error Settings::requireOneTarget() const {
  if (others.empty())
    return Error::success();
  return makeError("several targets are listed, which only a library can have; "
                   "name one, or use conv-compile --emit=library");
}

Error Settings::setWorkspaceLimit(StringRef text) {
  if (text.getAsInteger(10, asked.workspaceLimit) || asked.workspaceLimit < 0)
    return makeError("the workspace limit must be a number of bytes, not '{0}'",
                     text);
  return Error::success();
}

Error Settings::defaultTarget(const Device *device) {
  if (chosen)
    return requireOneTarget();
  std::unique_ptr<Device> gpu;
  if (!device || device->emulator()) {
    // Behind a driver that fails may be any GPU, so no target is a safe guess.
    // But whoever has the emulator open has asked to do without one.
    Error error = Device::open(DeviceKind::Cuda).moveInto(gpu);
    if (!device && error && !error.isA<NoGpu>())
      return error;
    llvm::consumeError(std::move(error));
    // One that is too old does not stop compiling or emulating.
    if (gpu && !llvm::errorToBool(gpu->target().takeError()))
      device = gpu.get();
  }
  if (!device)
    return Error::success();
  if (!device->emulator()) {
    productName = device->name();
    multiprocessors = device->multiprocessors();
  }
  return device->target().moveInto(chosen);
}

namespace {
/// One compilation's use of the tuning cache.
class CacheReader {
public:
  CacheReader(StringRef path, Hardware hardware, WarningHandler warn)
      : path(path), hardware(std::move(hardware)), warn(std::move(warn)) {
    cache = read(Cache::openToRead(path, this->warn));
  }

  Correction correction() { return {read(cache.correction(hardware))}; }
  std::vector<Tuned> lookup(StringRef problem);

private:
  /// After a failure, this gives nothing, and the cache counts as empty.
  template <typename T>
  T read(Expected<T> found) {
    if (found)
      return std::move(*found);
    warn(toString(found.takeError()) + "; compiling without it");
    cache = Cache();
    return {};
  }

  std::string path;
  Hardware hardware;
  WarningHandler warn;
  Cache cache;
  bool hasWarnedOfVersion = false;
};
} // namespace

std::vector<Tuned> CacheReader::lookup(StringRef problem) {
  std::vector<Tuned> stored;
  for (const Config &config : read(cache.faulty(problem, hardware)))
    stored.push_back({config, /*measured=*/false, /*faulty=*/true});
  for (const CacheEntry &entry : read(cache.ranking(problem, hardware)))
    stored.push_back({entry.config, entry.measured});

  std::optional<CacheEntry> old = read(cache.outdated(problem, hardware));
  if (old && !std::exchange(hasWarnedOfVersion, true))
    warn(llvm::formatv(
        "the tuning cache '{0}' has measured entries for this program from an "
        "older version of the code generator ({1}; this is {2}), which are not "
        "used; to tune again from them, run conv-tune with this program and "
        "cache on {3}",
        path, old->version, kCodeGeneratorVersion, old->hardware.str()));
  return stored;
}

CompileOptions Settings::compileOptions(const WarningHandler &warn) const {
  if (namesCache && !llvm::sys::fs::exists(cache))
    warn("the tuning cache '" + cache +
         "' does not exist; compiling without it. Check the path, or make it "
         "with conv-tune");
  auto reader = std::make_shared<CacheReader>(cache, hardware(), warn);
  auto lookup = [reader](StringRef problem) { return reader->lookup(problem); };
  Correction correction = reader->correction();
  CompileOptions options = asked;
  options.target = target();
  options.lookup = lookup;
  options.correction = correction;
  return options;
}

Error convopt::requireTuned(const Program &program) {
  for (const Kernel &kernel : program.kernels)
    if (kernel.origin != Origin::Fixed && kernel.origin != Origin::Measured)
      return makeError("the configuration of '{0}' is {1}, not measured; run "
                       "conv-tune on a GPU of target {2}",
                       kernel.name, describe(kernel.origin),
                       program.target.name());
  return Error::success();
}
