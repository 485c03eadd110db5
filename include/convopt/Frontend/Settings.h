// What a user asks of a compilation, whether by flags or through the C API.

#ifndef CONVOPT_FRONTEND_SETTINGS_H
#define CONVOPT_FRONTEND_SETTINGS_H

#include "convopt/Cache/Cache.h"
#include "convopt/Compiler/Source.h"
#include "convopt/Execution/Device.h"
#include "convopt/Support/CacheFiles.h"

namespace convopt {

class Settings {
public:
  /// "sm_80", "h100"; for a library, "sm_80,h100".
  Error setTarget(StringRef names);
  /// "tile_m=128,im2win=off".
  Error addPins(StringRef text);
  /// "h=64:2048,w=8,n=0:1:8:64".
  Error addDims(StringRef text) { return asked.addDims(text); }
  Error setCache(StringRef path);
  /// "f16".
  Error setPrecision(StringRef name);
  /// In bytes.
  Error setWorkspaceLimit(StringRef text);

  /// Unless a target was named, takes `device`'s. With no device or with the
  /// emulator, a GPU that is present comes first.
  /// Fails if several were named.
  Error defaultTarget(const Device *device);
  Error requireOneTarget() const;
  /// The settings for each named target, or else for the default one.
  Expected<std::vector<Settings>> eachTarget() const;
  /// The same for another target, with no pins.
  Settings unpinnedFor(Target other) const;

  Target target() const { return chosen.value_or(Target::fallback()); }
  Hardware hardware() const {
    return Hardware::of(target(), productName, multiprocessors);
  }
  const std::string &cachePath() const { return cache; }

  ReadOptions readOptions() const { return {precision, asked.dims}; }
  /// Options that look problems up in the cache. A broken cache gives one
  /// warning, and then counts as empty. So does a named one that is absent.
  CompileOptions compileOptions(const WarningHandler &warn) const;

private:
  std::optional<Target> chosen;
  /// Those after the first, in a list.
  SmallVector<Target> others;
  /// Of the GPU whose target is the default.
  std::string productName;
  int multiprocessors = 0;
  /// The pins, the bounds and the workspace limit.
  CompileOptions asked;
  std::string precision = "f32";
  std::string cache = defaultCachePath();
  bool namesCache = false;
};

/// Fails unless every kernel that has a configuration has a measured one.
Error requireTuned(const Program &program);

} // namespace convopt

#endif // CONVOPT_FRONTEND_SETTINGS_H
