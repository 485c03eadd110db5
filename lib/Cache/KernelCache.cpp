#include "convopt/Cache/KernelCache.h"

#include "BuildIdentity.h"
#include "convopt/Import/Onnx.h"
#include "convopt/Program/Encoding.h"
#include "convopt/Support/CacheFiles.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"

using namespace convopt;

namespace {
struct Entry {
  Program program;
  std::vector<std::string> warnings;
  /// What the tuning cache said of each problem.
  std::map<std::string, std::string> answers;
};
CONVOPT_MEMBERS(Entry, program, warnings, answers)
} // namespace

Expected<KernelCache> KernelCache::fromEnvironment() {
  auto variable = [](StringRef name) {
    return llvm::sys::Process::GetEnv(name).value_or("");
  };
  KernelCache cache;
  if (std::string limit = variable("CONVOPT_KERNEL_CACHE_BYTES");
      !limit.empty() && llvm::errorToBool(cache.setLimit(limit)))
    return makeError(
        "CONVOPT_KERNEL_CACHE_BYTES is '{0}', but must be a whole number",
        limit);
  std::string folder = variable("CONVOPT_KERNEL_CACHE");
  if (std::string caches = userCacheFolder(); folder.empty() && !caches.empty())
    folder = caches + "/kernels";
  if (llvm::is_contained({"", "off", "0", "false"}, StringRef(folder).lower()))
    return cache;
  if (Error error = cache.setFolder(folder))
    return error;
  return cache;
}

Error KernelCache::setFolder(StringRef path) {
  // The process may change its working folder before it runs ptxas.
  llvm::SmallString<128> absolute(path);
  if (path.empty() || llvm::sys::fs::make_absolute(absolute))
    return makeError("the kernel cache must be a folder, not '{0}'", path);
  store.folder = absolute.str();
  return Error::success();
}

Error KernelCache::setLimit(StringRef text) {
  if (text.getAsInteger(10, store.limitBytes))
    return makeError(
        "the kernel cache's limit must be a number of bytes, not '{0}'", text);
  return Error::success();
}

std::optional<std::string> KernelCache::load(StringRef key,
                                             const WarningHandler &warn) const {
  std::optional<std::string> value;
  if (!store.folder.empty())
    if (Error error = store.load(key).moveInto(value))
      warn("kernel cache: " + toString(std::move(error)) + "; compiling again");
  return value;
}

void KernelCache::save(StringRef key, const auto &value,
                       const WarningHandler &warn) const {
  if (!store.folder.empty())
    if (Error error = store.save(key, Encoder::encode(value)))
      warn("kernel cache: " + toString(std::move(error)) +
           "; kernels are not kept until another folder is named");
}

static std::string keyOf(llvm::MemoryBufferRef text, const ReadOptions &reading,
                         const CompileOptions &options) {
  // Binding every member makes a new option stop the build until it is here.
  const auto &[target, pins, dims, lookup, correction, verifyEach,
               workspaceLimit, tunedSizes] = options;
  // The text may hold a model's constants, so the key is only a digest.
  llvm::BLAKE3 hasher;
  Encoder::stream([&](StringRef piece) { hasher.update(piece); }, "program",
                  buildIdentity(), text.getBuffer(), text.getBufferIdentifier(),
                  target, pins.str(), dims, correction.weights, verifyEach,
                  workspaceLimit, tunedSizes, reading.precision,
                  // Without it, a choice that spills stays.
                  llvm::errorToBool(findPtxas().takeError()));
  return llvm::toHex(hasher.final());
}

static std::string spell(ArrayRef<Tuned> answer) {
  std::string text;
  for (const auto &[config, measured, faulty] : answer)
    text += Encoder::encode(config.str(), measured, faulty);
  return text;
}

static Expected<Program> compileText(llvm::MemoryBufferRef text,
                                     const ReadOptions &reading,
                                     const CompileOptions &options,
                                     const WarningHandler &warn) {
  auto source = Source::parse(
      llvm::MemoryBuffer::getMemBuffer(text, /*RequiresNullTerminator=*/false),
      warn, reading);
  if (!source)
    return source.takeError();
  return (*source)->compile(options);
}

Expected<Program> KernelCache::compile(llvm::MemoryBufferRef text,
                                       const ReadOptions &reading,
                                       CompileOptions options,
                                       const WarningHandler &warn) const {
  if (hasExternalData(text)) {
    ++compilations;
    return compileText(text, reading, options, warn);
  }
  std::string key = store.folder.empty() ? "" : keyOf(text, reading, options);
  if (std::optional<std::string> bytes = load(key, warn)) {
    auto entry = Decoder::decode<Entry>(*bytes);
    if (llvm::all_of(entry.answers, [&](const auto &asked) {
          return spell(options.lookup(asked.first)) == asked.second;
        })) {
      ++diskHits;
      llvm::for_each(entry.warnings, warn);
      return std::move(entry.program);
    }
  }

  Entry entry{};
  // A problem gets one answer, even if a tuner writes meanwhile.
  std::map<std::string, std::vector<Tuned>> heard;
  options.lookup = [&, ask = options.lookup](StringRef problem) {
    auto [answer, isNew] = heard.try_emplace(problem.str());
    if (isNew)
      entry.answers[problem.str()] = spell(answer->second = ask(problem));
    return answer->second;
  };
  auto note = [&](const llvm::Twine &warning) {
    warn(entry.warnings.emplace_back(warning.str()));
  };
  if (Error error =
          compileText(text, reading, options, note).moveInto(entry.program))
    return error;
  ++compilations;
  save(key, entry, warn);
  return std::move(entry.program);
}

Expected<Cubin> KernelCache::assemble(const Program &program,
                                      const WarningHandler &warn) const {
  Expected<std::string> ptxas = findPtxas();
  if (!ptxas)
    return ptxas.takeError();
  llvm::sys::fs::file_status file;
  (void)llvm::sys::fs::status(*ptxas, file);
  const Architecture &architecture = *program.target.architecture;
  std::string key =
      Encoder::encode("cubin", buildIdentity(), *ptxas, file.getSize(),
                      file.getLastModificationTime().time_since_epoch().count(),
                      architecture.name, program.ptx);
  if (std::optional<std::string> bytes = load(key, warn))
    return Decoder::decode<Cubin>(*bytes);

  Expected<Cubin> cubin = convopt::assemble(program.ptx, architecture);
  if (cubin) {
    ++assemblies;
    save(key, *cubin, warn);
  }
  return cubin;
}
