#include "Machine/Lanes.h"

#include <cstdlib>
#include <string_view>

namespace convopt::emulator {

static VectorLevel detectVectorLevel() {
#if defined(__x86_64__)
  const char *setting = std::getenv("CONVOPT_EMULATOR_SIMD");
  std::string_view limit = setting ? setting : "";
  __builtin_cpu_init();
  if (limit == "portable" || !__builtin_cpu_supports("avx2") ||
      !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2"))
    return VectorLevel::Portable;
  if (limit == "avx2" || !__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq"))
    return VectorLevel::Avx2;
  return VectorLevel::Avx512;
#else
  return VectorLevel::Portable;
#endif
}

VectorLevel hostVectorLevel() {
  static const VectorLevel level = detectVectorLevel();
  return level;
}

} // namespace convopt::emulator
