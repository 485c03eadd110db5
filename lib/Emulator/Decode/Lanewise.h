// Makes a handler out of a function on one lane's values.

#ifndef CONVOPT_EMULATOR_DECODE_LANEWISE_H
#define CONVOPT_EMULATOR_DECODE_LANEWISE_H

#include "Machine/Warp.h"

#include <type_traits>
#include <utility>

namespace convopt::emulator {

/// What a row holds for each lane of a `T`.
template <typename T>
using Slot = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T>
LANE_INLINE T fromSlot(Slot<T> slot) {
  if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<T>(slot);
  else
    return T(slot);
}

template <typename T>
LANE_INLINE Slot<T> toSlot(T value) {
  if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<Slot<T>>(value);
  else
    return Slot<T>(value);
}

/// `Function` also runs on the lanes that are switched off, so it must be safe
/// for any inputs.
template <auto Function>
struct Lanewise;

template <typename Result, typename... Inputs, Result (*Function)(Inputs...)>
struct Lanewise<Function> {
  static constexpr bool IsWide = sizeof(Result) == 8;

  LANE_INLINE static void execute(Warp &warp, const Instruction &instruction,
                                  LaneMask lanes) {
    executeOn(warp, instruction.operands, lanes,
              std::index_sequence_for<Inputs...>());
  }

private:
  template <size_t... Index>
  LANE_INLINE static void executeOn(Warp &warp, const Operand *operands,
                                    LaneMask lanes,
                                    std::index_sequence<Index...>) {
    Lanes<Slot<Result>> results;
    compute(results, warp.row<Slot<Inputs>>(operands[1 + Index])...);
    warp.row<Slot<Result>>(operands[0]).assign(results, lanes);
  }

  LANE_INLINE static void compute(Lanes<Slot<Result>> &results,
                                  const Lanes<Slot<Inputs>> &...inputs) {
    for (unsigned lane = 0; lane < WarpSize; ++lane)
      results[lane] = toSlot(Function(fromSlot<Inputs>(inputs[lane])...));
  }
};

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_DECODE_LANEWISE_H
