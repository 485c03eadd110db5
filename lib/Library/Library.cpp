#include "Parts.h"

#include "convopt/Program/KernelText.h"
#include "convopt/Program/Plan.h"
#include "convopt/Support/Files.h"
#include "convopt/Support/Progress.h"
#include "llvm/Support/Parallel.h"
#include "llvm/Support/Path.h"

using namespace convopt;
using namespace convopt::library;

/// Code must reach across the data with 32-bit offsets.
constexpr size_t kMaxDataBytes = size_t(3) << 29;

/// What a library's header includes, and what glibc's and musl's then do.
constexpr StringRef kIncludedHeaders[] = {"stddef", "stdint", "features",
                                          "features-time64", "stdc-predef"};

Target convopt::fallbackTarget() {
  return llvm::cantFail(Target::parse("sm_86"));
}

int convopt::fallbackNeededFrom(ArrayRef<LibraryTarget> targets) {
  const Architecture &least = *fallbackTarget().architecture;
  auto isPortable = [&](const Program &program) {
    return program.target.architecture->servesLaterChips() &&
           llvm::all_of(program.kernels, [&](const Kernel &kernel) {
             return kernel.sharedBytes <= least.sharedPerBlock;
           });
  };
  // Kernels without cp.async run anywhere, but are no match for a fallback.
  int needed = INT_MAX, served = INT_MAX;
  for (const LibraryTarget &target : targets) {
    const Architecture &architecture = *target.program.target.architecture;
    int &oldest = isPortable(target.program) ? served : needed;
    if (architecture.hasAsyncCopy())
      oldest =
          std::min(oldest, std::max(architecture.capability, least.capability));
  }
  return needed < served ? needed : 0;
}

Expected<std::vector<std::string>> convopt::libraryFiles(StringRef path,
                                                         bool hasWeightsFile) {
  StringRef name = path.substr(path.rfind('/') + 1);
  std::string folder = path.drop_back(name.size()).str();
  if (name.empty() || !llvm::isAlpha(name.front()) ||
      !llvm::all_of(name, [](char letter) {
        return llvm::isAlnum(letter) || letter == '_' || letter == '-';
      }))
    return makeError("a library needs -o FOLDER/NAME, where NAME is a letter "
                     "and then letters, digits, _ or -, "
                     "with no extension; got '{0}'",
                     path);
  if (llvm::is_contained(kIncludedHeaders, name))
    return makeError("the library's header would hide the system's <{0}.h>, "
                     "which it needs itself; rename the library",
                     name);
  std::vector<std::string> files = {
      (path + ".h").str(), folder + "lib" + name.str() + ".a",
      folder + "lib" + name.str() + ".so", (path + "Config.cmake").str()};
  if (hasWeightsFile)
    files.push_back((path + ".weights").str());
  return files;
}

static Images collectImages(ArrayRef<LibraryTarget> targets) {
  Images images;
  llvm::StringMap<unsigned> known;
  for (const LibraryTarget &target : targets) {
    KernelText text(target.program.ptx);
    std::vector<unsigned> &places = images.ofKernels.emplace_back();
    for (const Kernel &kernel : target.program.kernels) {
      // The driver keeps the limit on shared memory with the kernel.
      auto [entry, isNew] = known.try_emplace(
          text.identityOf(kernel.name) + std::to_string(kernel.sharedBytes),
          images.all.size());
      if (isNew)
        images.all.push_back({kernel.name, text.moduleOf(kernel.name)});
      if (!target.fallbackFrom)
        images.all[entry->second].architecture =
            target.program.target.architecture;
      places.push_back(entry->second);
    }
  }
  return images;
}

static Error assembleAll(Images &images) {
  std::vector<std::string> failures(images.all.size());
  beginStage("running ptxas", images.all.size());
  llvm::parallelFor(0, images.all.size(), [&](size_t index) {
    if (Image &image = images.all[index]; image.architecture)
      failures[index] = toString(
          assemble(image.ptx, *image.architecture).moveInto(image.cubin));
    finishStep();
  });
  for (const std::string &failure : failures)
    if (!failure.empty())
      return makeError("{0}", failure);
  return Error::success();
}

/// A path beyond those that have `contents` is for the weights of `code`.
static Error writeAll(ArrayRef<std::string> paths,
                      ArrayRef<llvm::MemoryBuffer *> contents,
                      const Code &code) {
  // If this fails, so does opening the files, which says why.
  (void)llvm::sys::fs::create_directories(
      llvm::sys::path::parent_path(paths.front()), true,
      llvm::sys::fs::all_all);
  std::vector<std::unique_ptr<OutputFile>> files;
  for (auto [path, bytes] : llvm::zip(paths, contents)) {
    if (Error error = OutputFile::open(path).moveInto(files.emplace_back()))
      return error;
    if (Error error = files.back()->write(bytes->getBuffer()))
      return error;
    releasePages(*bytes);
  }
  if (paths.size() > contents.size()) {
    if (Error error =
            OutputFile::open(paths.back()).moveInto(files.emplace_back()))
      return error;
    if (Error error = files.back()->write(code.weightsHeader))
      return error;
    for (StringRef piece : code.weights)
      if (Error error = files.back()->write(piece))
        return error;
  }
  for (const std::unique_ptr<OutputFile> &file : files)
    if (Error error = file->commit())
      return error;
  return Error::success();
}

Error convopt::writeLibrary(StringRef path,
                            llvm::MutableArrayRef<LibraryTarget> targets,
                            bool takesMemrefs, bool hasWeightsFile) {
  Expected<std::vector<std::string>> paths = libraryFiles(path, hasWeightsFile);
  if (!paths)
    return paths.takeError();
  Expected<Interface> interface = Interface::create(
      llvm::sys::path::filename(path), targets.front().program);
  if (!interface)
    return interface.takeError();

  interface->takesMemrefs = takesMemrefs;
  interface->hasWeightsFile = hasWeightsFile;
  if (takesMemrefs && hasWeightsFile)
    return makeError("an outlined module's host names no file of weights; drop "
                     "--weights-file");
  for (const Function &function : targets.front().program.functions)
    if (takesMemrefs && function.hasWeights())
      return makeError(
          "the outlined function {0} has a convopt.weight, but its "
          "host prepares nothing; drop the attribute",
          quote(function.name));

  Images images = collectImages(targets);
  if (Error error = assembleAll(images))
    return error;
  for (auto [target, places] : llvm::zip_equal(targets, images.ofKernels))
    for (auto [kernel, place] : llvm::zip_equal(target.program.kernels, places))
      if (Image &image = images.all[place]; image.architecture)
        target.resources[kernel.name] = image.cubin.kernels[image.name];

  beginStage("writing the library");
  std::string header = writeHeader(*interface, targets);
  Code code = writeCode(*interface, targets, images);
  size_t dataBytes =
      llvm::sum_of(llvm::map_range(code.data, std::mem_fn(&StringRef::size)));
  if (dataBytes > kMaxDataBytes)
    return makeError("the kernels and constants take {0} bytes, but a "
                     "library's limit is {1}; "
                     "keep the constants beside it, with --weights-file",
                     dataBytes, kMaxDataBytes);
  Expected<Binaries> binaries = compileCode(*interface, header, code);
  if (!binaries)
    return binaries.takeError();
  std::string package = writePackage(*interface);
  return writeAll(*paths,
                  {llvm::MemoryBuffer::getMemBuffer(header).get(),
                   binaries->archive.get(), binaries->shared.get(),
                   llvm::MemoryBuffer::getMemBuffer(package).get()},
                  code);
}
