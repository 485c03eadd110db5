#include "StoredEntry.h"

#include <cmath>

using namespace convopt;

Expected<CacheEntry> StoredSubject::parse() const {
  for (auto [name, number] :
       {std::pair("version", version), {"multiprocessors", multiprocessors}})
    if (number < 0 || number > INT_MAX)
      return makeError("{0} is {1}, but must be from 0 to {2}", name, number,
                       INT_MAX);
  for (auto [name, text] : {std::pair<StringRef, StringRef>("problem", problem),
                            {"target", target},
                            {"gpu", gpu}})
    if (text.empty() || !llvm::json::isUTF8(text))
      return makeError("{0} is empty, or is not UTF-8", name);
  Expected<Target> parsed = Target::parse(target);
  if (!parsed)
    return parsed.takeError();
  return CacheEntry{.problem = problem,
                    .hardware = {parsed->architecture->family.str(), gpu,
                                 int(multiprocessors)},
                    .version = int(version)};
}

/// The keys that every version has stored for the op of `problem`.
///
/// Never add a new key here: older files lack it, and must still open. Whether
/// an entry of this version is complete to the last key shows when it is used,
/// in `checkConfig`.
static SmallVector<Key> requiredKeys(StringRef problem, const Config &config) {
  using enum Key;
  StringRef op = problem.split("= convopt.").second.split(' ').first;
  // A pair that starts with a depthwise convolution has one, over a halo.
  bool hasTwoProducts =
           op.starts_with("attention") ||
           (problem.contains("convopt.back_to_back") && !config.has(Halo)),
       isConv =
           op == "conv" || op == "conv_transpose" || op == "conv_filter_grad";
  SmallVector<Key> keys;
  if (!hasTwoProducts && !isConv && op != "matmul")
    return keys;
  if (!hasTwoProducts && isConv)
    keys = {Im2win, ColumnAlign, PackInput, PackFilter};
  // If it is cropped to outputs that no tap reaches, it has nothing to tile.
  if (op == "conv_transpose" && !config.has(WarpsN) && !config.has(Stages))
    return keys;

  if (config.im2win() == convopt::Im2win::Shared)
    keys.append({PatchH, PatchW, Halo});
  keys.append({Atom, TileM, TileN, hasTwoProducts ? Hoist : TileK, WarpsM,
               WarpsN, Stages, Prefetch, Unroll, SplitK, VectorBytes});
  if (config.atom() == convopt::Atom::Wgmma) {
    keys.append({Producer, Persistent, Cluster});
    if (hasTwoProducts)
      keys.push_back(Turns);
  }
  return keys;
}

Error convopt::parseTiming(StringRef config, double seconds,
                           CacheEntry &entry) {
  if (seconds < 0 || !std::isfinite(seconds))
    return makeError("seconds is {0:e}, but must be finite and not negative",
                     seconds);
  entry.seconds = seconds;
  if (entry.version < 1 || entry.version > kCodeGeneratorVersion) {
    entry.config = {};
    for (StringRef pair : llvm::split(config, ','))
      llvm::consumeError(
          entry.config.set(pair.split('=').first, pair.split('=').second));
    return Error::success();
  }

  if (Error error = Config::parse(config).moveInto(entry.config))
    return error;
  if (entry.config == Config())
    return makeError("a config is empty");
  SmallVector<StringRef> missing;
  for (Key key : requiredKeys(entry.problem, entry.config))
    if (!entry.config.has(key))
      missing.push_back(nameOf(key));
  if (!missing.empty())
    return makeError("the config '{0}' is partial: it lacks {1}",
                     entry.config.str(), llvm::join(missing, ", "));
  return Error::success();
}
