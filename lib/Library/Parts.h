// The steps of making a library, which Library.cpp puts in order.

#ifndef CONVOPT_LIB_LIBRARY_PARTS_H
#define CONVOPT_LIB_LIBRARY_PARTS_H

#include "convopt/Library/Library.h"
#include "convopt/Runtime/Launch.h"
#include "llvm/Support/MemoryBuffer.h"

namespace convopt::library {

/// The names and prototypes that a library exports. They hold none of the
/// user's text but ASCII letters, digits and underscores.
class Interface {
public:
  /// Fails if a function's name would be another's, the library's own, or a
  /// keyword.
  static Expected<Interface> create(StringRef name, const Program &program);

  /// "model_main".
  std::string nameOf(const Function &function) const;
  /// "dim_n".
  static SmallVector<std::string> sizeNames(const Function &function);

  std::string createContext() const;
  std::string workspaceSize(const Function &function) const;
  std::string packedSize(const Function &function) const;
  std::string prepare(const Function &function) const;
  std::string call(const Function &function) const;

  /// MLIR's name for the C function behind a call: "_mlir_ciface_main".
  static std::string memrefCall(const Function &function);

  std::string name;   ///< Of the files: "my-model".
  std::string prefix; ///< Of the symbols: "my_model".
  bool takesMemrefs = false, hasWeightsFile = false;
};

/// The values that calls return, by their names after the library's.
ArrayRef<std::pair<StringRef, ConvOptRtStatus>> statuses();

/// A C string literal, which is also safe within a comment.
std::string quote(StringRef text);

std::string writeHeader(const Interface &interface,
                        ArrayRef<LibraryTarget> targets);
std::string writePackage(const Interface &interface);

/// One kernel as a module of its own.
struct Image {
  std::string name, ptx;
  /// Null if only the fallback has this kernel.
  const Architecture *architecture = nullptr;
  Cubin cubin;
};

/// The distinct kernels of all targets.
struct Images {
  std::vector<Image> all;
  /// For each target and each of its kernels, a place in `all`.
  std::vector<std::vector<unsigned>> ofKernels;
};

/// The assembler looks in the working folder first, so this is no usual name.
constexpr StringRef kDataFile = "convopt-kernels-and-constants.bin";

struct Code {
  /// Includes "interface.h" and the runtime's files.
  std::string source;
  /// The assembler includes these as kDataFile. They are the bytes of the
  /// images and the programs themselves, and the padding between them.
  std::vector<StringRef> data;
  /// The file of constants, if they have one: its header, and the rest.
  std::string weightsHeader;
  std::vector<StringRef> weights;
};

Code writeCode(const Interface &interface, ArrayRef<LibraryTarget> targets,
               const Images &images);

struct Binaries {
  /// Mapped from their files, so they take memory only once they are read.
  std::unique_ptr<llvm::MemoryBuffer> archive, shared;
};

Expected<Binaries> compileCode(const Interface &interface, StringRef header,
                               const Code &code);

struct SourceFile {
  StringRef path, text;
};
/// The launch core, as it was when convopt was built.
ArrayRef<SourceFile> runtimeFiles();

} // namespace convopt::library

#endif // CONVOPT_LIB_LIBRARY_PARTS_H
