// Programs as a C library that needs neither convopt nor LLVM.

#ifndef CONVOPT_LIBRARY_LIBRARY_H
#define CONVOPT_LIBRARY_LIBRARY_H

#include "convopt/Program/Program.h"
#include "convopt/Target/Ptxas.h"

namespace convopt {

/// One module, compiled for one target.
struct LibraryTarget {
  Program program;
  /// If not 0, this is the portable fallback, which has only PTX, and serves
  /// the GPUs from this compute capability on.
  int fallbackFrom = 0;
  /// What ptxas said of each kernel. Building the library fills it in.
  std::map<std::string, Resources> resources;
};

/// What to compile a fallback for: the oldest architecture whose kernels fit
/// every later GPU, and use its tensor cores well.
Target fallbackTarget();

/// The `fallbackFrom` that `targets` need, or 0 if their own PTX serves every
/// GPU from the oldest of them on.
int fallbackNeededFrom(ArrayRef<LibraryTarget> targets);

/// The header, the static and the shared library, and the CMake package file
/// for `-o path`, and then any file of weights. Fails if the path's last part
/// cannot name a library.
Expected<std::vector<std::string>> libraryFiles(StringRef path,
                                                bool hasWeightsFile = false);

/// Writes those files, or none. It runs ptxas, and `$CC $CFLAGS`, or else `cc`.
/// With `takesMemrefs`, it also defines the calls that `--convopt-outline`
/// leaves. With `hasWeightsFile`, the constants go into `path`.weights.
Error writeLibrary(StringRef path, llvm::MutableArrayRef<LibraryTarget> targets,
                   bool takesMemrefs = false, bool hasWeightsFile = false);

} // namespace convopt

#endif // CONVOPT_LIBRARY_LIBRARY_H
