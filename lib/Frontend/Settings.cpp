#include "convopt/Frontend/Settings.h"

#include "convopt/Frontend/Explain.h"

using namespace convopt;

Error Settings::setTarget(StringRef name) {
  if (name.contains(','))
    return makeError("'{0}' lists several targets; compile for one at a time",
                     name);
  return Target::parse(name).moveInto(chosen);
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
    auto [min, max] =
        limits.contains(':') ? limits.split(':') : std::pair(limits, limits);
    Interval range;
    if (name.trim().empty() || min.trim().getAsInteger(10, range.min) ||
        max.trim().getAsInteger(10, range.max))
      return makeError("expected a bound like h=64:2048, got '{0}'", bound);
    if (range.min > range.max || !range.within({0, kMaxExtent}))
      return makeError("the bound '{0}' must rise, and lie from 0 to {1}",
                       bound, kMaxExtent);
    if (!dims.emplace(name.trim(), range).second)
      return makeError("'{0}' is bounded twice; keep one bound", name.trim());
  }
  return Error::success();
}

Error Settings::setCache(StringRef path) {
  if (path.empty() || path == "-")
    return makeError("the cache must be a file, not '{0}'", path);
  cache = path;
  return Error::success();
}

Error Settings::defaultTarget(const Device *device) {
  if (chosen)
    return Error::success();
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

  auto lookup = [opened, giveUp,
                 hardware = hardware()](StringRef key) -> std::optional<Tuned> {
    std::optional<CacheEntry> entry;
    if (*opened) {
      if (Error error = (*opened)->lookup(key, hardware).moveInto(entry)) {
        giveUp(std::move(error));
        opened->reset();
      }
    }
    if (!entry)
      return std::nullopt;
    return Tuned{entry->config, entry->measured};
  };
  return {target(), pins, dims, lookup, correction};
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
