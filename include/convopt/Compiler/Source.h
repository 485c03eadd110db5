// A user's module, and the compiler's diagnostics about it as llvm::Errors.

#ifndef CONVOPT_COMPILER_SOURCE_H
#define CONVOPT_COMPILER_SOURCE_H

#include "convopt/Compiler/Compiler.h"
#include "llvm/Support/SourceMgr.h"

namespace convopt {

/// An error whose text is complete: "FILE:LINE:COLUMN: error: ...", then the
/// line that it points at.
class LocatedError : public llvm::ErrorInfo<LocatedError> {
public:
  explicit LocatedError(std::string text) : text(std::move(text)) {}
  void log(raw_ostream &os) const override { os << text; }
  std::error_code convertToErrorCode() const override {
    return llvm::inconvertibleErrorCode();
  }

  static char ID;

private:
  std::string text;
};

/// Fails if `input`, text or bytecode, nests so deep that MLIR, which recurses,
/// could run out of stack.
Error checkNesting(llvm::MemoryBufferRef input);

/// Hears a warning's text.
using WarningHandler = std::function<void(const llvm::Twine &)>;

/// What decides the program that a file stands for.
struct ReadOptions {
  /// What an f32 function's layers run in: "f32", "tf32", "f16" or "bf16".
  std::string precision = "f32";
  /// As in CompileOptions. An ONNX model's `dim_param` that they leave one
  /// value counts as that constant.
  std::map<std::string, Interval> dims = {};
};

/// Owns an MLIR context, so each Source may live on a thread of its own.
class Source {
public:
  /// Reads MLIR as `readInput` does, or ONNX; verifies it, and raises linalg
  /// and TOSA. Of a host that holds an outlined module, keeps only that.
  static Expected<std::unique_ptr<Source>>
  read(StringRef path, WarningHandler warn = nullptr,
       const ReadOptions &options = {});
  static Expected<std::unique_ptr<Source>>
  parse(std::unique_ptr<llvm::MemoryBuffer> text, WarningHandler warn = nullptr,
        const ReadOptions &options = {});

  /// The module, as MLIR's bytecode.
  std::string bytecode() const;
  Expected<Program> compile(const CompileOptions &options);
  /// The problems live in this Source's context.
  Expected<std::vector<Problem>> findProblems(const CompileOptions &options);

  /// The `func.func` of that name.
  mlir::Operation *function(StringRef name) const;
  /// Whether `--convopt-outline` made the module.
  bool isOutlined() const;

private:
  explicit Source(WarningHandler warn);
  static Expected<std::unique_ptr<Source>>
  parseMlir(const llvm::MemoryBuffer &text, const WarningHandler &warn);
  static Expected<std::unique_ptr<Source>>
  parseOnnx(std::unique_ptr<llvm::MemoryBuffer> file, WarningHandler warn,
            const ReadOptions &options);
  void report(mlir::Diagnostic &diagnostic);
  Error takeError();

  llvm::SourceMgr files;
  mlir::MLIRContext context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  WarningHandler warn;
  /// Later errors are most often its consequences.
  std::string firstError;
  /// Whether locations name a model's nodes.
  bool hasNodes = false;
};

/// The index of the function `name`. With no name, of the only one or of
/// `main`.
Expected<unsigned> findFunction(const Program &program, StringRef name);

} // namespace convopt

#endif // CONVOPT_COMPILER_SOURCE_H
