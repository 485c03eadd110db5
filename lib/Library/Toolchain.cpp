// Runs the host's C compiler in a temporary folder, whose name reaches no
// output.

#include "Parts.h"

#include "convopt/Support/Files.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/StringSaver.h"

using namespace convopt;
using namespace convopt::library;
namespace fs = llvm::sys::fs;

static std::vector<std::string> wordsOf(StringRef variable) {
  llvm::BumpPtrAllocator memory;
  llvm::StringSaver saver(memory);
  SmallVector<const char *> words;
  llvm::cl::TokenizeGNUCommandLine(
      llvm::sys::Process::GetEnv(variable).value_or(""), saver, words);
  return {words.begin(), words.end()};
}

/// Gives the file `output`, which the compiler makes from `arguments`.
static Expected<std::string> runCompiler(const std::string &folder,
                                         const std::string &output,
                                         ArrayRef<std::string> arguments) {
  std::vector<std::string> command = wordsOf("CC");
  if (command.empty())
    command = {"cc"};
  auto program = llvm::sys::findProgramByName(command.front());
  if (!program)
    return makeError("a library needs a C compiler, but there is no '{0}'; "
                     "install one, or set CC",
                     command.front());
  command.emplace_back("-O2");
  llvm::append_range(command, wordsOf("CFLAGS"));
  llvm::append_range(command, arguments);
  command.insert(command.end(), {"-o", output});

  std::string logPath = folder + "/log", failure;
  int status = llvm::sys::ExecuteAndWait(
      *program, SmallVector<StringRef>(command.begin(), command.end()),
      /*Env=*/std::nullopt, {StringRef(), logPath, logPath},
      /*SecondsToWait=*/0, /*MemoryLimit=*/0, &failure);
  if (auto made = llvm::MemoryBuffer::getFile(output); made && status == 0)
    return (*made)->getBuffer().str();
  auto log = llvm::MemoryBuffer::getFile(logPath);
  StringRef text = log ? (*log)->getBuffer() : "";
  if (text.contains("error: "))
    text = text.split("error: ").second;
  return makeError("the C compiler '{0}' failed ({1}); check CC and CFLAGS",
                   command.front(),
                   !text.empty()      ? text.split('\n').first
                   : !failure.empty() ? StringRef(failure)
                                      : "it wrote nothing");
}

static Expected<std::string> archiveOf(StringRef object,
                                       const std::string &name) {
  llvm::NewArchiveMember member({object, name});
  auto archive = llvm::writeArchiveToBuffer(
      member, llvm::SymtabWritingMode::NormalSymtab,
      llvm::object::Archive::K_GNU, /*Deterministic=*/true, /*Thin=*/false);
  if (!archive)
    return archive.takeError();
  return (*archive)->getBuffer().str();
}

Expected<Binaries> library::compileCode(StringRef name, StringRef header,
                                        const Code &code) {
  llvm::SmallString<128> temporary;
  if (std::error_code failure = fs::createUniqueDirectory("convopt", temporary))
    return makeError(
        "cannot make a temporary folder for the C compiler: {0}; check TMPDIR",
        failure.message());
  llvm::scope_exit cleanUp([&] { (void)fs::remove_directories(temporary); });
  std::string folder(temporary);

  std::vector<SourceFile> files = runtimeFiles();
  files.insert(files.end(), {{"library.c", code.source},
                             {"interface.h", header},
                             {kDataFile, code.data}});
  for (auto [relative, text] : files) {
    std::string path = folder + "/" + relative.str();
    (void)fs::create_directories(llvm::sys::path::parent_path(path));
    if (Error error = writeOutput(path, text))
      return error;
  }

  std::string objectPath = folder + "/library.o";
  Expected<std::string> object =
      runCompiler(folder, objectPath,
                  {"-std=c99", "-fPIC", "-fno-lto", "-fvisibility=default",
                   "-ffile-prefix-map=" + folder + "=.", "-I", folder, "-c",
                   folder + "/library.c"});
  if (!object)
    return object.takeError();
  Binaries binaries;
  if (Error error =
          archiveOf(*object, name.str() + ".o").moveInto(binaries.archive))
    return error;
  if (Error error =
          runCompiler(folder, folder + "/library.so",
                      {"-shared", objectPath,
                       "-Wl,--as-needed,-soname,lib" + name.str() + ".so",
                       "-ldl"})
              .moveInto(binaries.shared))
    return error;
  return binaries;
}
