// conv-opt: runs convopt's passes, together or one by one, and prints the IR.

#include "convopt/Compiler/Source.h"
#include "convopt/Import/Onnx.h"
#include "convopt/Support/CacheFiles.h"
#include "convopt/Support/Files.h"
#include "convopt/Support/Version.h"

#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/StringSaver.h"
#include "llvm/Support/WithColor.h"

using namespace convopt;

static int fail(Error error) {
  if (!error.isA<LocatedError>())
    llvm::WithColor::error(llvm::errs(), "conv-opt");
  llvm::errs() << llvm::toString(std::move(error)) << '\n';
  return 1;
}

/// A pass pipeline nests too, and MLIR reads it by recursion. And many of the
/// options of MLIR and LLVM name a file that they write themselves, while none
/// has a use for a tuning cache.
static Error checkArguments(int argc, char **argv) {
  llvm::BumpPtrAllocator memory;
  SmallVector<const char *> arguments(argv, argv + argc);
  if (Error error =
          llvm::cl::ExpansionContext(memory, llvm::cl::TokenizeGNUCommandLine)
              .expandResponseFiles(arguments))
    return error;
  for (StringRef argument : llvm::drop_begin(arguments)) {
    if (Error error = checkNesting({argument, "<command line>"}))
      return error;
    StringRef value =
        argument.starts_with("-") ? argument.split('=').second : argument;
    if (value.empty())
      continue;
    if (Error error = requireNoCacheAmong(value.str(), defaultCachePath()))
      return error;
  }
  return Error::success();
}

/// MLIR prints IR around passes, and never around pipelines. So where one of
/// its options names a flag such as convopt-tile, the flag's own pass is meant.
static void printAroundPasses(llvm::MutableArrayRef<char *> arguments,
                              llvm::StringSaver &memory) {
  for (char *&argument : arguments) {
    auto [option, value] = StringRef(argument).split('=');
    if (!llvm::is_contained({"mlir-print-ir-after", "mlir-print-ir-before"},
                            option.ltrim('-')))
      continue;
    SmallVector<std::string> names;
    for (StringRef name : llvm::split(value, ',')) {
      std::string pass = (name + "-only").str();
      names.push_back(mlir::PassInfo::lookup(pass) ? pass : name.str());
    }
    argument = const_cast<char *>(
        memory.save(option + "=" + llvm::join(names, ",")).data());
  }
}

/// MLIR as it is, and an ONNX model as the bytecode of its function.
static Expected<std::unique_ptr<llvm::MemoryBuffer>>
readModule(StringRef path) {
  auto file = readBytes(path);
  if (!file)
    return file;
  if (Error error = refuseOtherModels(**file))
    return error;
  if (!isOnnx(**file))
    return normalizeText(**file);
  auto source = Source::parse(std::move(*file), [](const llvm::Twine &text) {
    llvm::WithColor::warning(llvm::errs(), "conv-opt") << text << '\n';
  });
  if (!source)
    return source.takeError();
  return llvm::MemoryBuffer::getMemBufferCopy((*source)->bytecode(), path);
}

extern "C" int convoptOptMain(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  registerPasses();
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  mlir::registerLoopInvariantCodeMotionPass();
  mlir::registerSymbolDCEPass();

  llvm::cl::SetVersionPrinter(
      [](raw_ostream &os) { os << "conv-opt " << version() << '\n'; });
  if (Error error = checkArguments(argc, argv))
    return fail(std::move(error));
  llvm::BumpPtrAllocator allocator;
  llvm::StringSaver memory(allocator);
  printAroundPasses({argv, size_t(argc)}, memory);
  auto [inputPath, outputPath] = mlir::registerAndParseCLIOptions(
      argc, argv, "convopt's optimiser\n", registry);
  auto config = mlir::MlirOptMainConfig::createFromCLOptions();

  Expected<std::unique_ptr<llvm::MemoryBuffer>> input =
      config.shouldShowDialects() || config.shouldListPasses()
          ? llvm::MemoryBuffer::getMemBuffer("")
          : readModule(inputPath);
  if (!input)
    return fail(input.takeError());
  if (Error error = checkNesting(**input))
    return fail(std::move(error));
  std::string text;
  llvm::raw_string_ostream stream(text);
  if (mlir::failed(
          mlir::MlirOptMain(stream, std::move(*input), registry, config)))
    return 1;
  if (Error error = writeOutput(outputPath, text))
    return fail(std::move(error));
  return 0;
}
