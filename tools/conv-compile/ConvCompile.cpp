// conv-compile: from a .mlir file to PTX or a cubin.

#include "../Common/CommandLine.h"
#include "convopt/Frontend/Explain.h"
#include "convopt/Support/Files.h"

using namespace convopt;

namespace {
enum class Emit : uint8_t { Unsaid, Ptx, Cubin };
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
  Expected<std::optional<Cubin>> assembleIfNeeded(const Program &program) const;
  void printExplanation(const Program &program, const Cubin *cubin) const;

  Settings settings;
  Emit emit = Emit::Unsaid;
  Format explanation = Format::None;
  std::string outputPath;
  bool mustBeTuned = false, verifyEach = false;
};
} // namespace

CompileTool::CompileTool() {
  commandLine.addChoice("--emit=ptx|cubin",
                        "What to write. Default: ptx, unless -o names a .cubin",
                        emit, {{"ptx", Emit::Ptx}, {"cubin", Emit::Cubin}});
  commandLine.add("-o PATH", "Where to write it. Default: standard output",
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
  commandLine.add("--verify-each", "Verifies the IR after every pass",
                  verifyEach);
}

Expected<std::optional<Cubin>>
CompileTool::assembleIfNeeded(const Program &program) const {
  if (emit != Emit::Cubin && (explanation == Format::None ||
                              llvm::errorToBool(findPtxas().takeError())))
    return std::nullopt;
  Expected<Cubin> cubin = assemble(program.ptx, *program.target.architecture);
  if (!cubin)
    return cubin.takeError();
  for (const auto &[name, resources] : cubin->kernels)
    if (std::string flaw = resources.flaw(); !flaw.empty())
      commandLine.warnings()("'" + name + "' " + flaw +
                             "; run conv-tune, or pin a smaller tile");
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

Error CompileTool::run(ArrayRef<std::string> files) {
  if (Error error = requireOneFile(files))
    return error;
  if (outputPath.empty() &&
      (emit != Emit::Unsaid || explanation == Format::None))
    outputPath = "-";
  if (emit == Emit::Unsaid && outputPath.ends_with(".cubin"))
    emit = Emit::Cubin;
  if (Error error = requireSeparateOutputs(outputPath, files))
    return error;

  auto source = Source::read(files.front(), commandLine.warnings());
  if (!source)
    return source.takeError();
  std::unique_ptr<OutputFile> output;
  if (!outputPath.empty())
    if (Error error = OutputFile::open(outputPath).moveInto(output))
      return error;
  if (Error error = settings.defaultTarget(nullptr))
    return error;

  CompileOptions options = settings.compileOptions(commandLine.warnings());
  options.verifyEach = verifyEach;
  Expected<Program> program = (*source)->compile(options);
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

extern "C" int convoptCompileMain(int argc, char **argv) {
  CompileTool tool;
  return tool.commandLine.run(
      argc, argv, [&](ArrayRef<std::string> files) { return tool.run(files); });
}
