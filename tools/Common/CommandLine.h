// What conv-compile, conv-run and conv-tune share: flags, help and errors.
//
// Flags go through getopt, not llvm::cl, whose one registry for the process
// also holds LLVM's own thousands, `--stats` among them.

#ifndef CONVOPT_TOOLS_COMMON_COMMANDLINE_H
#define CONVOPT_TOOLS_COMMON_COMMANDLINE_H

#include "convopt/Frontend/Settings.h"

namespace convopt {

class CommandLine {
public:
  using Handler = std::function<Error(StringRef value)>;

  /// `usage` follows the tool's name in its help.
  CommandLine(StringRef tool, StringRef usage) : tool(tool), usage(usage) {}

  /// `spelling` is "--check", "--seed=N", "--stats[=FORMAT]" or "-o PATH". The
  /// handler's error is reported under the flag's name.
  void add(StringRef spelling, StringRef help, Handler handler);
  void add(StringRef spelling, StringRef help, bool &flag);
  void add(StringRef spelling, StringRef help, std::string &value);
  void add(StringRef spelling, StringRef help, uint64_t &value);
  /// A flag that takes one of some words. With no value it takes the first.
  template <typename T>
  void addChoice(StringRef spelling, StringRef help, T &value,
                 std::vector<std::pair<StringRef, T>> choices) {
    add(spelling, help, [&value, choices](StringRef word) {
      for (const auto &[name, choice] : choices) {
        if (word == name || word.empty()) {
          value = choice;
          return Error(Error::success());
        }
      }
      return makeError("'{0}' is not one of {1}", word,
                       llvm::join(llvm::make_first_range(choices), ", "));
    });
  }

  /// --target, --config, --dim, --precision and the like.
  void addSettings(Settings &settings);
  void addDevice(DeviceKind &kind);

  /// Reads the flags, gives `body` the other arguments, reports its error, and
  /// returns the exit code.
  int run(int argc, char **argv,
          llvm::function_ref<Error(ArrayRef<std::string> files)> body);

  /// Each prints a line on standard error.
  void note(const llvm::Twine &text) const;
  WarningHandler warnings() const;

private:
  struct Flag {
    StringRef spelling, help;
    Handler handler;
    std::string name;
  };

  Expected<std::vector<std::string>> parse(int argc, char **argv);
  void printHelp() const;

  StringRef tool, usage;
  std::vector<Flag> flags;
};

/// Fails unless `files` is exactly one.
Error requireOneFile(ArrayRef<std::string> files);

/// "12.3 us".
std::string formatSeconds(double seconds);

} // namespace convopt

#endif // CONVOPT_TOOLS_COMMON_COMMANDLINE_H
