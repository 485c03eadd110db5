// conv-compile: from a .mlir or .onnx file to PTX, a cubin or a library.

#include "../Common/CommandLine.h"
#include "convopt/Frontend/Explain.h"
#include "convopt/Library/Library.h"
#include "convopt/Support/Files.h"
#include "convopt/Support/Progress.h"
#include "llvm/ADT/StringSet.h"

using namespace convopt;

namespace {
enum class Emit : uint8_t { Unsaid, Ptx, Cubin, Library };
enum class Format : uint8_t { None, Text, Json };

class CompileTool {
public:
  CompileTool();
  Error run(ArrayRef<std::string> files);

  CommandLine commandLine{
      "conv-compile",
      "FILE [OPTIONS]\n\nCompiles the public functions of FILE for an NVIDIA "
      "GPU. - is standard input or output."};

private:
  /// Each target would repeat a warning, but it is given once.
  void warn(const llvm::Twine &text);
  void warnOfFlaws(const Cubin &cubin);
  Expected<Program> compile(Source &source, const Settings &chosen);
  Expected<std::optional<Cubin>> assembleIfNeeded(const Program &program);
  void printExplanation(const Program &program, const Cubin *cubin) const;
  Error emitKernels(Source &source);

  Error addFallback(Source &source, std::vector<LibraryTarget> &targets);
  void printExplanation(ArrayRef<LibraryTarget> targets) const;
  Error emitLibrary(std::unique_ptr<Source> source);

  Settings settings;
  Emit emit = Emit::Unsaid;
  Format explanation = Format::None;
  std::string outputPath;
  bool mustBeTuned = false, verifyEach = false, omitsFallback = false,
       hasWeightsFile = false;
  /// Between lines of progress, or 0 for none.
  double progressSeconds = llvm::errs().is_displayed() ? 5 : 0;
  llvm::StringSet<> warned;
};
} // namespace

CompileTool::CompileTool() {
  commandLine.addChoice(
      "--emit=ptx|cubin|library",
      "What to write. Default: ptx, unless -o names a .cubin", emit,
      {{"ptx", Emit::Ptx}, {"cubin", Emit::Cubin}, {"library", Emit::Library}});
  commandLine.add(
      "-o PATH",
      "Where to write it. Default: standard output. A library at out/model is "
      "out/model.h, out/libmodel.a and .so, and out/modelConfig.cmake",
      outputPath);
  commandLine.addSettings(settings);
  commandLine.addChoice(
      "--explain[=text|json]",
      "Prints each kernel's configuration, its origin and its resources, and "
      "the launches. With neither --emit nor -o, prints only that",
      explanation, {{"text", Format::Text}, {"json", Format::Json}});
  commandLine.add("--require-tuned",
                  "Fails unless every configuration was measured on a GPU",
                  mustBeTuned);
  commandLine.add("--no-fallback", "Adds no portable kernels to a library",
                  omitsFallback);
  commandLine.add("--weights-file",
                  "Keeps a library's constants in NAME.weights, whose path "
                  "NAME_create then takes",
                  hasWeightsFile);
  commandLine.add(
      "--progress=SECONDS",
      "Says so often what is being done; 0 is never. Default: 5 on a terminal",
      [&](StringRef text) -> Error {
        if (text.getAsDouble(progressSeconds) ||
            !(progressSeconds >= 0 && progressSeconds <= 1e6))
          return makeError("'{0}' is not a number from 0 to 10^6", text);
        return Error::success();
      });
  commandLine.add("--verify-each", "Verifies the IR after every pass",
                  verifyEach);
}

void CompileTool::warn(const llvm::Twine &text) {
  if (warned.insert(text.str()).second)
    commandLine.warnings()(text);
}

void CompileTool::warnOfFlaws(const Cubin &cubin) {
  for (const auto &[name, resources] : cubin.kernels)
    if (std::string flaw = resources.flaw(); !flaw.empty())
      warn("'" + name + "' " + flaw + "; run conv-tune, or pin a smaller tile");
}

Expected<Program> CompileTool::compile(Source &source, const Settings &chosen) {
  CompileOptions options =
      chosen.compileOptions(std::bind_front(&CompileTool::warn, this));
  options.verifyEach = verifyEach;
  return source.compile(options);
}

Expected<std::optional<Cubin>>
CompileTool::assembleIfNeeded(const Program &program) {
  if (emit != Emit::Cubin && (explanation == Format::None ||
                              llvm::errorToBool(findPtxas().takeError())))
    return std::nullopt;
  Expected<Cubin> cubin = assemble(program.ptx, *program.target.architecture);
  if (!cubin)
    return cubin.takeError();
  warnOfFlaws(*cubin);
  return std::move(*cubin);
}

void CompileTool::printExplanation(const Program &program,
                                   const Cubin *cubin) const {
  raw_ostream &os = outputPath == "-" ? llvm::errs() : llvm::outs();
  if (explanation == Format::Text)
    os << explain(program, cubin);
  if (explanation == Format::Json)
    os << llvm::formatv("{0:2}\n", explainAsJson(program, cubin));
}

Error CompileTool::emitKernels(Source &source) {
  std::unique_ptr<OutputFile> output;
  if (!outputPath.empty())
    if (Error error = OutputFile::open(outputPath).moveInto(output))
      return error;
  if (Error error = settings.defaultTarget(nullptr))
    return error;

  Expected<Program> program = compile(source, settings);
  if (!program)
    return program.takeError();
  if (Error error = mustBeTuned ? requireTuned(*program) : Error::success())
    return error;
  std::optional<Cubin> cubin;
  if (Error error = assembleIfNeeded(*program).moveInto(cubin))
    return error;

  printExplanation(*program, cubin ? &*cubin : nullptr);
  if (!output)
    return Error::success();
  if (Error error =
          output->write(emit == Emit::Cubin ? cubin->bytes : program->ptx))
    return error;
  return output->commit();
}

Error CompileTool::addFallback(Source &source,
                               std::vector<LibraryTarget> &targets) {
  int from = fallbackNeededFrom(targets);
  if (!from || omitsFallback)
    return Error::success();
  Expected<Program> program =
      compile(source, settings.unpinnedFor(fallbackTarget()));
  if (!program)
    return makeError(
        "the portable fallback does not compile, so use --no-fallback: {0}",
        StringRef(toString(program.takeError()))
            .split("error: ")
            .second.split('\n')
            .first);
  if (mustBeTuned && llvm::errorToBool(requireTuned(*program)))
    warn(llvm::formatv("the portable fallback is left out, as nothing tuned "
                       "it; run conv-tune on a "
                       "GPU of target {0}, or use --no-fallback",
                       program->target.name()));
  else
    targets.push_back({std::move(*program), from});
  return Error::success();
}

void CompileTool::printExplanation(ArrayRef<LibraryTarget> targets) const {
  llvm::json::Array objects;
  for (const auto &[program, fallbackFrom, resources] : targets) {
    Cubin cubin{"", resources};
    if (explanation == Format::Text)
      llvm::outs() << (fallbackFrom ? "portable fallback, " : "")
                   << explain(program, &cubin);
    objects.push_back(explainAsJson(program, &cubin));
    (*objects.back().getAsObject())["fallback"] = fallbackFrom != 0;
  }
  if (explanation == Format::Json)
    llvm::outs() << llvm::formatv(
        "{0:2}\n",
        llvm::json::Value(llvm::json::Object{{"targets", std::move(objects)}}));
}

Error CompileTool::emitLibrary(std::unique_ptr<Source> source) {
  Expected<std::vector<Settings>> each = settings.eachTarget();
  if (!each)
    return each.takeError();
  std::vector<LibraryTarget> targets;
  for (const Settings &chosen : *each) {
    Expected<Program> program = compile(*source, chosen);
    if (!program)
      return program.takeError();
    if (Error error = mustBeTuned ? requireTuned(*program) : Error::success())
      return error;
    targets.push_back({std::move(*program)});
  }
  if (Error error = addFallback(*source, targets))
    return error;
  bool isOutlined = source->isOutlined();
  source.reset(); // It has a copy of the constants.
  if (Error error =
          writeLibrary(outputPath, targets, isOutlined, hasWeightsFile))
    return error;
  for (const LibraryTarget &target : targets)
    warnOfFlaws({"", target.resources});
  printExplanation(targets);
  return Error::success();
}

Error CompileTool::run(ArrayRef<std::string> files) {
  if (Error error = requireOneFile(files))
    return error;
  if (outputPath.empty() &&
      (emit != Emit::Unsaid || explanation == Format::None))
    outputPath = "-";
  if (emit == Emit::Unsaid && outputPath.ends_with(".cubin"))
    emit = Emit::Cubin;
  if ((omitsFallback || hasWeightsFile) && emit != Emit::Library)
    return makeError("{0} needs --emit=library",
                     omitsFallback ? "--no-fallback" : "--weights-file");
  std::vector<std::string> outputs = {outputPath};
  if (emit == Emit::Library)
    if (Error error =
            libraryFiles(outputPath, hasWeightsFile).moveInto(outputs))
      return error;
  if (Error error = requireSeparateOutputs(outputs, files))
    return error;
  if (Error error = requireNoCacheAmong(outputs, settings.cachePath()))
    return error;

  std::optional<ProgressReport> progress;
  if (progressSeconds > 0)
    // LLVM's streams are not for two threads.
    progress.emplace(std::chrono::duration<double>(progressSeconds),
                     [](const std::string &line) {
                       std::fprintf(stderr, "conv-compile: %s\n", line.c_str());
                     });
  auto source =
      Source::read(files.front(), std::bind_front(&CompileTool::warn, this),
                   settings.readOptions());
  if (!source)
    return source.takeError();
  return emit == Emit::Library ? emitLibrary(std::move(*source))
                               : emitKernels(**source);
}

extern "C" int convoptCompileMain(int argc, char **argv) {
  CompileTool tool;
  return tool.commandLine.run(
      argc, argv, [&](ArrayRef<std::string> files) { return tool.run(files); });
}
