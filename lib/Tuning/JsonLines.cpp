// The form in which cache entries travel between machines.

#include "convopt/Tuning/Cache.h"

#include <cmath>

using namespace convopt;
namespace json = llvm::json;

/// What an entry has in common with its samples.
static auto subjectOf(const CacheEntry &entry) {
  return std::tuple(StringRef(entry.problem), entry.hardware, entry.version);
}

std::string convopt::toJsonLines(const Results &results) {
  std::map<decltype(subjectOf({})), json::Array> samples;
  for (const CacheEntry &sample : results.samples)
    samples[subjectOf(sample)].push_back(
        json::Object{{"config", sample.config}, {"seconds", sample.seconds}});

  std::string text;
  llvm::raw_string_ostream os(text);
  for (const CacheEntry &entry : results.entries) {
    json::OStream line(os);
    line.object([&] {
      line.attribute("problem", entry.problem);
      line.attribute("target", entry.hardware.architecture);
      line.attribute("gpu", entry.hardware.gpu);
      line.attribute("multiprocessors", entry.hardware.multiprocessors);
      line.attribute("origin", entry.origin());
      line.attribute("config", entry.config);
      line.attribute("seconds", entry.seconds);
      line.attribute("version", entry.version);
      if (auto own = samples.extract(subjectOf(entry)))
        line.attribute("samples", std::move(own.mapped()));
    });
    os << '\n';
  }
  return text;
}

/// Reads `config` and `seconds`, which both an entry and a sample have.
static Error parseTiming(const json::Value &value, CacheEntry &entry) {
  std::string config;
  json::Path::Root root("entry");
  json::ObjectMapper fields(value, root);
  if (!fields || !fields.map("config", config) ||
      !fields.map("seconds", entry.seconds))
    return root.getError();
  if (entry.seconds < 0 || !std::isfinite(entry.seconds))
    return makeError("seconds is {0:e}, but must be finite and not negative",
                     entry.seconds);
  return parseStoredConfig(config, entry.version).moveInto(entry.config);
}

static Error parseLine(StringRef line, Results &results) {
  Expected<json::Value> value = parseJson(line);
  if (!value)
    return makeError("this is not JSON ({0})", toString(value.takeError()));
  CacheEntry entry{};
  std::string target, origin;
  json::Path::Root root("entry");
  json::ObjectMapper fields(*value, root);
  if (!fields || !fields.map("problem", entry.problem) ||
      !fields.map("target", target) || !fields.map("gpu", entry.hardware.gpu) ||
      !fields.mapOptional("multiprocessors", entry.hardware.multiprocessors) ||
      !fields.map("origin", origin) || !fields.map("version", entry.version))
    return root.getError();

  Expected<Target> parsed = Target::parse(target);
  if (!parsed)
    return parsed.takeError();
  entry.hardware.architecture = parsed->architecture->name;
  entry.measured = origin == "measured";
  if (origin != entry.origin())
    return makeError("the origin '{0}' is neither 'measured' nor 'predicted'",
                     origin);
  if (Error error = parseTiming(*value, entry))
    return error;
  results.entries.push_back(entry);

  const json::Value *samples = value->getAsObject()->get("samples");
  if (!samples)
    return Error::success();
  if (!samples->getAsArray())
    return makeError("samples must be a list");
  entry.measured = true;
  for (const json::Value &sample : *samples->getAsArray())
    if (Error error = parseTiming(sample, results.samples.emplace_back(entry)))
      return error;
  return Error::success();
}

Expected<Results> convopt::fromJsonLines(llvm::MemoryBufferRef text) {
  Results results;
  int number = 0;
  for (StringRef line : llvm::split(text.getBuffer(), '\n')) {
    ++number;
    if (line.trim().empty())
      continue;
    if (Error error = parseLine(line, results))
      return makeError("{0}:{1}: {2}; import what --export wrote",
                       text.getBufferIdentifier(), number,
                       toString(std::move(error)));
  }
  return results;
}
