// NumPy's .npy files, of versions 1 to 3.

#ifndef CONVOPT_SUPPORT_NPY_H
#define CONVOPT_SUPPORT_NPY_H

#include "convopt/Support/LLVM.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/MemoryBuffer.h"

namespace convopt {

/// An array of floats, integers or booleans, in any byte and memory order.
class NpyArray {
public:
  /// The letters are NumPy's.
  enum class Kind : char {
    Float = 'f',
    Signed = 'i',
    Unsigned = 'u',
    Bool = 'b'
  };

  /// Reads the file `path`, or standard input if that is "-".
  static Expected<NpyArray> read(StringRef path);
  static Expected<NpyArray> parse(std::unique_ptr<llvm::MemoryBuffer> file);

  StringRef name() const { return file->getBufferIdentifier(); }
  Kind kind() const { return elementKind; }
  /// As NumPy says it: "float16".
  std::string typeName() const;
  ArrayRef<int64_t> shape() const { return extents; }

  /// Visits the elements in row-major order. Integers of 64 bits are exact.
  void forEach(llvm::function_ref<void(long double)> visit) const;

private:
  NpyArray() = default;
  Error parseHeader(StringRef header);
  Error parseType(StringRef descr);
  long double element(int64_t position) const;

  std::unique_ptr<llvm::MemoryBuffer> file;
  StringRef data;
  SmallVector<int64_t> extents;
  Kind elementKind = Kind::Float;
  unsigned elementBytes = 0;
  bool bigEndian = false, columnMajor = false;
};

/// What precedes the row-major elements of an array whose type NumPy calls
/// `descr`, such as "<f4".
std::string npyHeader(StringRef descr, ArrayRef<int64_t> shape);

} // namespace convopt

#endif // CONVOPT_SUPPORT_NPY_H
