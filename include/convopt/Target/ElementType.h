// The types that tensors may hold.

#ifndef CONVOPT_TARGET_ELEMENTTYPE_H
#define CONVOPT_TARGET_ELEMENTTYPE_H

#include "convopt/Support/LLVM.h"
#include "convopt/Support/Numbers.h"

namespace convopt {

/// The enumerators that index a table. One that lacks a row is not among them,
/// so no input can select it.
template <typename Enum, typename Row, size_t Count>
auto enumeratorsOf(const Row (&)[Count]) {
  return llvm::enum_seq(Enum(0), Enum(Count),
                        llvm::force_iteration_on_noniterable_enum);
}

enum class ElementType : uint8_t { F32, F16, BF16, I32, I1, I64 };

struct ElementInfo {
  StringRef name; ///< As MLIR spells it.
  int bits;
  std::optional<FloatFormat> format; ///< None for an integer.
  StringRef npyDescr;                ///< Empty if NumPy lacks the type.
  uint32_t tensorMapType;            ///< A CUtensorMapDataType.
};

/// In the order of ElementType. Only tensor cores read the f32 that TMA
/// fetches, so its maps are of TFLOAT32, which rounds to nearest.
inline constexpr ElementInfo kElementTypes[] = {
    {"f32", 32, kF32, "<f4", 11},      {"f16", 16, kF16, "<f2", 6},
    {"bf16", 16, kBF16, "", 9},        {"i32", 32, std::nullopt, "<i4", 3},
    {"i1", 1, std::nullopt, "|b1", 0}, {"i64", 64, std::nullopt, "<i8", 5},
};

inline auto allElementTypes() {
  return enumeratorsOf<ElementType>(kElementTypes);
}
constexpr const ElementInfo &infoOf(ElementType type) {
  return kElementTypes[unsigned(type)];
}
constexpr StringRef nameOf(ElementType type) { return infoOf(type).name; }
/// In memory, where an i1 takes a byte.
constexpr unsigned bytesOf(ElementType type) {
  return llvm::divideCeil(infoOf(type).bits, 8);
}

} // namespace convopt

#endif // CONVOPT_TARGET_ELEMENTTYPE_H
