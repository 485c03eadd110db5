#include "CommandLine.h"

#include "convopt/Support/OutOfMemory.h"
#include "convopt/Support/Version.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/Signals.h"

#include <csignal>
#include <getopt.h>

using namespace convopt;

/// getopt gives a long flag's index plus this, which no letter reaches.
constexpr int kFirstFlag = 256;

void CommandLine::add(StringRef spelling, StringRef help, Handler handler) {
  StringRef name = spelling.ltrim('-');
  name = name.take_front(name.find_first_of("=[ "));
  flags.push_back({spelling, help, std::move(handler), name.str()});
}

void CommandLine::add(StringRef spelling, StringRef help, bool &flag) {
  add(spelling, help, [&flag](StringRef) {
    flag = true;
    return Error::success();
  });
}

void CommandLine::add(StringRef spelling, StringRef help, std::string &value) {
  add(spelling, help, [&value](StringRef text) {
    value = text;
    return Error::success();
  });
}

void CommandLine::add(StringRef spelling, StringRef help, uint64_t &value) {
  add(spelling, help, [&value](StringRef text) -> Error {
    if (text.getAsInteger(10, value))
      return makeError("'{0}' is not an integer from 0 to 2^64 - 1", text);
    return Error::success();
  });
}

void CommandLine::addSettings(Settings &settings) {
  add("--target=NAME",
      "An architecture (sm_80) or a GPU (a100); for a library, a list. "
      "Default: the GPU present, "
      "else sm_80",
      [&](StringRef name) { return settings.setTarget(name); });
  add("--config=KEY=VALUE,...",
      "Pins part of the configuration: im2win=off,tile_m=128",
      [&](StringRef pins) { return settings.addPins(pins); });
  add("--dim=NAME=MIN[:SIZE...]:MAX",
      "Bounds a `?` extent that convopt.dims names. Each SIZE, and MAX, gets "
      "kernels of its own",
      [&](StringRef dims) { return settings.addDims(dims); });
  add("--precision=f32|tf32|f16|bf16",
      "Runs an f32 model's layers in that type. Its inputs and outputs keep "
      "theirs",
      [&](StringRef name) { return settings.setPrecision(name); });
  add("--workspace-limit=BYTES",
      "Rules out configurations that need more workspace",
      [&](StringRef bytes) { return settings.setWorkspaceLimit(bytes); });
  add("--cache=FILE",
      "The tuning cache. Default: $CONVOPT_CACHE, else "
      "$XDG_CACHE_HOME/convopt/tuning.sqlite",
      [&](StringRef path) { return settings.setCache(path); });
}

void CommandLine::addDevice(DeviceKind &kind) {
  addChoice("--device=auto|cuda|emulator",
            "Where to run. auto takes the GPU if there is one", kind,
            {{"auto", DeviceKind::Auto},
             {"cuda", DeviceKind::Cuda},
             {"emulator", DeviceKind::Emulator}});
}

void CommandLine::printHelp() const {
  llvm::outs() << "Usage: " << tool << ' ' << usage << "\n\nOptions:\n";
  for (const Flag &flag : flags)
    llvm::outs() << "  " << flag.spelling << "\n      " << flag.help << ".\n";
}

Expected<std::vector<std::string>> CommandLine::parse(int argc, char **argv) {
  std::vector<option> table;
  // In order, with a missing value told apart from an unknown flag.
  std::string letters = "-:";
  for (auto [index, flag] : llvm::enumerate(flags)) {
    int value = flag.spelling.contains("[=")         ? optional_argument
                : flag.spelling.ends_with(flag.name) ? no_argument
                                                     : required_argument;
    if (flag.name.size() == 1)
      letters += flag.name + ":";
    else
      table.push_back(
          {flag.name.c_str(), value, nullptr, kFirstFlag + int(index)});
  }
  table.emplace_back();

  std::vector<std::string> files;
  optind = 0;
  for (int code; (code = getopt_long_only(argc, argv, letters.c_str(),
                                          table.data(), nullptr)) != -1;) {
    StringRef written = argv[optind - 1];
    if (code == 1) {
      files.emplace_back(optarg);
      continue;
    }
    if (code == '?' && optopt >= kFirstFlag)
      return makeError("{0} takes no value", written.split('=').first);
    if (code == '?')
      return makeError("unknown option '{0}'; see {1} --help", written, tool);
    if (code == ':' || (optarg && !*optarg))
      return makeError("{0} needs a value; see {1} --help",
                       written.empty() ? argv[optind - 2] : written.rtrim('='),
                       tool);
    const Flag &flag = code >= kFirstFlag
                           ? flags[code - kFirstFlag]
                           : *llvm::find_if(flags, [&](const Flag &other) {
                               return other.name == std::string(1, char(code));
                             });
    if (Error error = flag.handler(optarg))
      return makeError("--{0}: {1}", flag.name, toString(std::move(error)));
  }
  files.insert(files.end(), argv + optind, argv + argc);
  return files;
}

/// LLVM would abort at exit over a failed write to standard output.
static Error flushStandardOutput() {
  llvm::outs().flush();
  std::error_code code = llvm::outs().error();
  llvm::outs().clear_error();
  if (code)
    return makeError("cannot write to standard output: {0}", code.message());
  return Error::success();
}

int CommandLine::run(int argc, char **argv,
                     llvm::function_ref<Error(ArrayRef<std::string>)> body) {
  llvm::sys::PrintStackTraceOnErrorSignal(argv[0]);
  // Such writes then fail, and are reported like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  bool wantsHelp = false, wantsVersion = false;
  add("--help", "Prints this", wantsHelp);
  add("--version", "Prints the version", wantsVersion);

  std::vector<std::string> files;
  Error error = parse(argc, argv).moveInto(files);
  if (!error) {
    if (wantsHelp)
      printHelp();
    else if (wantsVersion)
      llvm::outs() << tool << " (convopt) " << version()
                   << ", MLIR " LLVM_VERSION_STRING "\n";
    else
      error = catchOutOfMemory([&] { return body(files); });
  }
  if (error)
    llvm::consumeError(flushStandardOutput());
  else
    error = flushStandardOutput();
  if (!error)
    return 0;
  if (!error.isA<LocatedError>())
    llvm::errs() << tool << ": error: ";
  llvm::errs() << toString(std::move(error)) << '\n';
  return 1;
}

void CommandLine::note(const llvm::Twine &text) const {
  llvm::outs().flush();
  llvm::errs() << tool << ": " << text << '\n';
}

WarningHandler CommandLine::warnings() const {
  return [this](const llvm::Twine &text) { note("warning: " + text); };
}

Error convopt::requireOneFile(ArrayRef<std::string> files) {
  if (files.empty())
    return makeError(
        "no input file; name a .mlir or .onnx file, or - for standard "
        "input");
  if (files.size() > 1)
    return makeError("expected one input file, got {0}: {1}", files.size(),
                     llvm::join(files, ", "));
  return Error::success();
}

std::string convopt::formatSeconds(double seconds) {
  if (seconds < 1e-3)
    return llvm::formatv("{0:f1} us", seconds * 1e6);
  return llvm::formatv("{0:f3} ms", seconds * 1e3);
}
