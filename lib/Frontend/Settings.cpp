#include "convopt/Frontend/Settings.h"

#include "convopt/Frontend/Explain.h"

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
    if (Error error = pins.set(key, value))
      return error;
  return Error::success();
}

Error Settings::addDims(StringRef text) {
  for (StringRef bound : llvm::split(text, ',')) {
    auto [name, limits] = bound.split('=');
    SmallVector<int64_t> sizes;
    SmallVector<StringRef> numbers;
    limits.split(numbers, ':');
    for (StringRef number : numbers)
      if (name.trim().empty() ||
          number.trim().getAsInteger(10, sizes.emplace_back()))
        return makeError(
            "expected a bound like h=64:2048, or with sizes to tune for, "
            "like n=0:1:8:64; got '{0}'",
            bound);
    Interval range = {sizes.front(), sizes.back()};
    ArrayRef<int64_t> tops = ArrayRef(sizes).drop_front();
    if (!llvm::is_sorted(sizes) ||
        std::ranges::adjacent_find(tops) != tops.end() ||
        !range.within({0, kMaxExtent}))
      return makeError("the bound '{0}' must rise, and lie from 0 to {1}",
                       bound, kMaxExtent);
    if (!dims.emplace(name.trim(), range).second)
      return makeError("'{0}' is bounded twice; keep one bound", name.trim());
    if (tops.size() > 1)
      tunedSizes.emplace(name.trim(), tops);
  }
  return Error::success();
}

Error Settings::setCache(StringRef path) {
  if (path.empty() || path == "-")
    return makeError("the cache must be a file, not '{0}'", path);
  cache = path;
  return Error::success();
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
  settings.dims = dims;
  settings.tunedSizes = tunedSizes;
  settings.cache = cache;
  settings.workspaceLimit = workspaceLimit;
  return settings;
}

Error Settings::requireOneTarget() const {
  if (others.empty())
    return Error::success();
  return makeError("several targets are listed, which only a library can have; "
                   "name one, or use conv-compile --emit=library");
}

Error Settings::setWorkspaceLimit(StringRef text) {
  if (text.getAsInteger(10, workspaceLimit) || workspaceLimit < 0)
    return makeError("the workspace limit must be a number of bytes, not '{0}'",
                     text);
  return Error::success();
}

Error Settings::defaultTarget(const Device *device) {
  if (chosen)
    return requireOneTarget();
  std::unique_ptr<Device> gpu;
  if (!device || device->emulator()) {
    llvm::consumeError(Device::open(DeviceKind::Cuda).moveInto(gpu));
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

CompileOptions Settings::compileOptions(const WarningHandler &warn) const {
  auto giveUp = [warn](Error error) {
    warn(toString(std::move(error)) + "; compiling without it");
  };
  auto opened = std::make_shared<std::optional<Cache>>();
  if (Error error = Cache::openToRead(cache).moveInto(*opened))
    giveUp(std::move(error));

  Correction correction;
  if (*opened) {
    if (Error error =
            (*opened)->correction(hardware()).moveInto(correction.weights)) {
      giveUp(std::move(error));
      opened->reset();
    }
  }

  auto lookup = [opened, giveUp, hardware = hardware()](StringRef key) {
    std::vector<CacheEntry> entries;
    if (*opened) {
      if (Error error = (*opened)->ranking(key, hardware).moveInto(entries)) {
        giveUp(std::move(error));
        opened->reset();
      }
    }
    std::vector<Tuned> stored;
    stored.reserve(entries.size());
    for (const CacheEntry &entry : entries)
      stored.push_back({entry.config, entry.measured});
    return stored;
  };
  return {target(),       pins,       dims,
          lookup,         correction, /*verifyEach=*/false,
          workspaceLimit, tunedSizes};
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
