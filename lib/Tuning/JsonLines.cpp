// The form in which cache entries travel between machines.

#include "convopt/Tuning/Cache.h"

#include "llvm/Support/JSON.h"

#include <cmath>

using namespace convopt;
namespace json = llvm::json;

std::string convopt::toJsonLines(ArrayRef<CacheEntry> entries) {
  std::string text;
  llvm::raw_string_ostream os(text);
  for (const CacheEntry &entry : entries) {
    json::OStream line(os);
    line.object([&] {
      line.attribute("problem", entry.problem);
      line.attribute("target", entry.hardware.architecture);
      line.attribute("gpu", entry.hardware.gpu);
      line.attribute("origin", entry.origin());
      line.attribute("config", entry.config.str());
      line.attribute("seconds", entry.seconds);
      line.attribute("version", entry.version);
    });
    os << '\n';
  }
  return text;
}

static Expected<CacheEntry> parseEntry(StringRef line) {
  Expected<json::Value> value = json::parse(line);
  if (!value)
    return makeError("this is not JSON ({0})", toString(value.takeError()));
  CacheEntry entry{};
  std::string target, origin, config;
  json::Path::Root root("entry");
  json::ObjectMapper fields(*value, root);
  if (!fields || !fields.map("problem", entry.problem) ||
      !fields.map("target", target) || !fields.map("gpu", entry.hardware.gpu) ||
      !fields.map("origin", origin) || !fields.map("config", config) ||
      !fields.map("seconds", entry.seconds) ||
      !fields.map("version", entry.version))
    return root.getError();

  Expected<Target> parsed = Target::parse(target);
  if (!parsed)
    return parsed.takeError();
  entry.hardware.architecture = parsed->architecture->name;
  entry.measured = origin == "measured";
  if (origin != entry.origin())
    return makeError("the origin '{0}' is neither 'measured' nor 'predicted'",
                     origin);
  if (entry.seconds < 0 || !std::isfinite(entry.seconds))
    return makeError("seconds is {0:e}, but must be finite and not negative",
                     entry.seconds);
  if (Error error = Config::parse(config).moveInto(entry.config))
    return error;
  return entry;
}

Expected<std::vector<CacheEntry>>
convopt::fromJsonLines(llvm::MemoryBufferRef text) {
  std::vector<CacheEntry> entries;
  int number = 0;
  for (StringRef line : llvm::split(text.getBuffer(), '\n')) {
    ++number;
    if (line.trim().empty())
      continue;
    if (Error error = parseEntry(line).moveInto(entries.emplace_back()))
      return makeError("{0}:{1}: {2}; import what --export wrote",
                       text.getBufferIdentifier(), number,
                       toString(std::move(error)));
  }
  return entries;
}
