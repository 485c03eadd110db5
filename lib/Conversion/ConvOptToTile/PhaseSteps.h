// The steps of one phase of a transposed convolution: only those of the taps
// that it meets, as `Phases` defines them.

#ifndef CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_PHASESTEPS_H
#define CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_PHASESTEPS_H

#include "KernelBuilder.h"

namespace convopt {

class PhaseSteps {
public:
  /// For that `batch` of the result of a contraction that has phases.
  PhaseSteps(KernelBuilder &builder, ContractOp op, Value batch);

  /// The operands' batch.
  Value getGroup() const { return group; }
  Steps getSteps() const { return steps; }
  /// Where `step` lies among the steps of the window, and of the filter.
  std::pair<Value, Value> at(Value step);

private:
  struct Along {
    Phases phases;
    /// The steps from one tap to the next, in the window and in the filter.
    int64_t inWindow, inFilter;
    /// How many taps this phase meets.
    Value taps;
  };

  KernelBuilder &builder;
  int64_t stepsInTap;
  /// The innermost first.
  SmallVector<Along, 3> axes;
  Value group, firstInWindow, firstInFilter;
  Steps steps;
};

} // namespace convopt

#endif // CONVOPT_LIB_CONVERSION_CONVOPTTOTILE_PHASESTEPS_H
