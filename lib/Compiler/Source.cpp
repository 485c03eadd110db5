#include "convopt/Compiler/Source.h"

#include "Layouts.h"
#include "Literals.h"
#include "Variants.h"
#include "convopt/Conversion/Passes.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Import/Onnx.h"
#include "convopt/Program/Plan.h"
#include "convopt/Support/Files.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

using namespace convopt;

char LocatedError::ID;

/// A longer line of source, such as a constant's, is not shown.
constexpr size_t kMaxShownLine = 400;

/// Leaves what is to be compiled, in the terms that every reader of it knows.
static LogicalResult importModule(OwningOpRef<ModuleOp> &module) {
  for (ModuleOp nested : module->getOps<ModuleOp>())
    if (nested->hasAttr(kOutlinedAttr)) {
      nested->remove();
      module = nested;
      break;
    }
  return importPublicFunctions(*module);
}

Source::Source(WarningHandler warn)
    : context(mlir::MLIRContext::Threading::DISABLED), warn(std::move(warn)) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler(
      [this](mlir::Diagnostic &diagnostic) { report(diagnostic); });
}

void Source::report(mlir::Diagnostic &diagnostic) {
  const llvm::MemoryBuffer &text =
      *files.getMemoryBuffer(files.getMainFileID());
  auto at = diagnostic.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
  // The module that the parser puts around a file lies on line 0.
  if (at && at.getLine() == 0)
    at = nullptr;
  std::string place =
      at ? llvm::formatv("{0}:{1}:{2}", at.getFilename().strref(), at.getLine(),
                         at.getColumn())
               .str()
         : text.getBufferIdentifier().str();
  std::string message = diagnostic.str();
  if (auto node = diagnostic.getLocation()->findInstanceOf<mlir::NameLoc>();
      node && hasNodes)
    message = node.getName().str() + ": " + message;
  if (hasNodes)
    // Names are the file's, and must not reach a terminal as commands.
    std::ranges::replace_if(
        message, [](unsigned char c) { return c != '\n' && std::iscntrl(c); },
        '?');
  if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Warning && warn)
    warn(place + ": " + message);
  if (diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error ||
      !firstError.empty())
    return;

  firstError = place + ": error: " + message;
  if (!at || at.getFilename() != text.getBufferIdentifier())
    return;
  const char *start =
      files.FindLocForLineAndColumn(files.getMainFileID(), at.getLine(), 1)
          .getPointer();
  StringRef line = start ? StringRef(start).split('\n').first : "";
  if (line.empty() || line.size() > kMaxShownLine || at.getColumn() == 0 ||
      !llvm::all_of(line, [](char c) { return c == '\t' || llvm::isPrint(c); }))
    return;
  std::string margin = line.take_front(at.getColumn() - 1).str();
  std::ranges::replace_if(margin, [](char c) { return c != '\t'; }, ' ');
  firstError += ("\n" + line + "\n" + margin + "^").str();
}

Error Source::takeError() {
  return llvm::make_error<LocatedError>(std::exchange(firstError, ""));
}

Expected<std::unique_ptr<Source>>
Source::read(StringRef path, WarningHandler warn, const ReadOptions &options) {
  auto text = readBytes(path);
  if (!text)
    return text.takeError();
  return parse(std::move(*text), std::move(warn), options);
}

Expected<std::unique_ptr<Source>>
Source::parseMlir(const llvm::MemoryBuffer &text, const WarningHandler &warn) {
  std::string name = text.getBufferIdentifier().str();
  auto parseUnverified =
      [&](StringRef given) -> Expected<std::unique_ptr<Source>> {
    auto normalized = normalizeText({given, name});
    releasePages(text);
    if (!normalized)
      return normalized.takeError();
    if (Error error = checkNesting(**normalized))
      return error;
    std::unique_ptr<Source> source(new Source(warn));
    source->files.AddNewSourceBuffer(std::move(*normalized), llvm::SMLoc());
    source->module = mlir::parseSourceFile<mlir::ModuleOp>(
        source->files,
        ParserConfig(&source->context, /*verifyAfterParse=*/false));
    if (!source->module)
      return source->takeError();
    return source;
  };

  bool isText = !isBytecode(text);
  std::unique_ptr<Source> source;
  if (std::optional<LargeLiterals> literals;
      isText && !literals.emplace(text).empty())
    if (llvm::errorToBool(parseUnverified(literals->abridgedText(kMaxShownLine))
                              .moveInto(source)) ||
        failed(literals->restore(*source->module)))
      // The whole text has the same flaw, and gives it in the user's terms.
      source.reset();
  if (!source)
    if (Error error = parseUnverified(text.getBuffer()).moveInto(source))
      return error;
  if (!isText) {
    // Bytecode has no lines to show, but a copy of every constant.
    source->files = llvm::SourceMgr();
    source->files.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer("", name),
                                     llvm::SMLoc());
  }
  if (failed(verify(*source->module)))
    return source->takeError();
  return source;
}

Expected<std::unique_ptr<Source>>
Source::parseOnnx(std::unique_ptr<llvm::MemoryBuffer> file, WarningHandler warn,
                  const ReadOptions &options) {
  std::unique_ptr<Source> source(new Source(std::move(warn)));
  source->hasNodes = true;
  source->files.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBuffer("", file->getBufferIdentifier()),
      llvm::SMLoc());
  llvm::StringMap<int64_t> fixedSizes;
  for (const auto &[name, range] : options.dims)
    if (range.min == range.max)
      fixedSizes[name] = range.min;
  source->module = importOnnx(std::move(file), &source->context, fixedSizes);
  if (!source->module)
    return source->takeError();
  return source;
}

Expected<std::unique_ptr<Source>>
Source::parse(std::unique_ptr<llvm::MemoryBuffer> text, WarningHandler warn,
              const ReadOptions &options) {
  if (Error error = refuseOtherModels(*text))
    return error;
  auto parsed = isOnnx(*text)
                    ? parseOnnx(std::move(text), std::move(warn), options)
                    : parseMlir(*text, warn);
  if (!parsed)
    return parsed;
  Source &source = **parsed;
  if (failed(importModule(source.module)))
    return source.takeError();
  for (func::FuncOp function : hostFunctionsOf(*source.module))
    if (function.isPublic())
      setPrecision(function, options.precision);
  return parsed;
}

std::string Source::bytecode() const {
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  (void)writeBytecodeToFile(module.get(), stream);
  return bytes;
}

Expected<Program> Source::compile(const CompileOptions &options) {
  mlir::FailureOr<Program> program = compileVariants(*module, options);
  if (failed(program))
    return takeError();
  if (Error error = checkLimits(*program))
    return error;
  for (Function &compiled : program->functions)
    nameLayouts(function(compiled.name), compiled);
  return std::move(*program);
}

Expected<std::vector<Problem>>
Source::findProblems(const CompileOptions &options) {
  auto problems = findProblemsOfVariants(*module, options);
  if (failed(problems))
    return takeError();
  return std::move(*problems);
}

mlir::Operation *Source::function(StringRef name) const {
  return mlir::SymbolTable::lookupSymbolIn(module.get(), name);
}

bool Source::isOutlined() const { return module.get()->hasAttr(kOutlinedAttr); }

Expected<unsigned> convopt::findFunction(const Program &program,
                                         StringRef name) {
  auto names = llvm::map_to_vector(
      program.functions, [](const Function &f) { return StringRef(f.name); });
  if (names.empty())
    return makeError("the module has no public function");
  if (name.empty() && names.size() == 1)
    return 0;
  name.consume_front("@");
  if (auto *found = llvm::find(names, name.empty() ? "main" : name);
      found != names.end())
    return found - names.begin();
  if (name.empty())
    return makeError("the module has several functions; choose one of {0} with "
                     "--function",
                     llvm::join(names, ", "));
  return makeError("there is no public function '{0}'; use one of {1}", name,
                   llvm::join(names, ", "));
}
