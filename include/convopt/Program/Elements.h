// Tensor elements as they lie in memory.

#ifndef CONVOPT_PROGRAM_ELEMENTS_H
#define CONVOPT_PROGRAM_ELEMENTS_H

#include "convopt/Program/Program.h"
#include "convopt/Support/Npy.h"

namespace convopt {

/// "8x56x56x64", or "scalar".
std::string shapeText(ArrayRef<int64_t> shape);

/// Elements of one type, one after the other.
struct Elements {
  Elements(ElementType type, int64_t count)
      : type(type), bytes(count * bytesOf(type), '\0') {}
  /// Rounds floats of any width. Fails if the array holds another kind of
  /// number than `type`, or an integer that does not fit.
  static Expected<Elements> convert(const NpyArray &array, ElementType type);

  int64_t size() const { return bytes.size() / bytesOf(type); }
  double operator[](int64_t index) const;
  void set(int64_t index, double value);

  uint64_t bits(int64_t index) const;
  void setBits(int64_t index, uint64_t bits);

  /// The greatest finite value of a float type.
  double largest() const;
  /// A .npy file. NumPy has no bf16, so that becomes float32.
  std::string toNpy(ArrayRef<int64_t> shape) const;

  ElementType type;
  std::string bytes;
};

} // namespace convopt

#endif // CONVOPT_PROGRAM_ELEMENTS_H
