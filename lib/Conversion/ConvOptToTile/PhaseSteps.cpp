#include "PhaseSteps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace convopt;
using namespace mlir::arith;

/// The quotient and the remainder.
static std::pair<Value, Value> divide(KernelBuilder &builder, Value number,
                                      int64_t divisor) {
  Value by = builder.size(divisor);
  return {builder.make<DivUIOp>(number, by), builder.make<RemUIOp>(number, by)};
}

PhaseSteps::PhaseSteps(KernelBuilder &builder, ContractOp op, Value batch)
    : builder(builder),
      stepsInTap(builder.getDescription().loops.front().tapLength /
                 builder.getConfig()[Key::TileK]),
      group(batch), firstInWindow(builder.size(0)),
      firstInFilter(firstInWindow),
      steps{firstInWindow, builder.size(stepsInTap)} {
  int64_t inWindow = stepsInTap, inFilter = stepsInTap;
  SmallVector<Phases, 3> all = Phases::of(*op.getPhases());
  for (const Phases &axis : llvm::reverse(all)) {
    auto [outer, number] = divide(builder, group, axis.count);
    group = outer;
    // The filter's first tap of this phase has the shift j = -laps.
    auto [laps, tap] =
        divide(builder, builder.make<AddIOp>(number, builder.size(axis.first)),
               axis.period);
    Value last = builder.make<AddIOp>(laps, builder.size(axis.greatestShift())),
          taps = builder.make<DivUIOp>(
              builder.make<SubIOp>(builder.size(axis.taps + axis.period - 1),
                                   tap),
              builder.size(axis.period));
    firstInWindow = builder.joinIndex(last, inWindow, firstInWindow);
    firstInFilter = builder.joinIndex(tap, inFilter, firstInFilter);
    steps.end = builder.make<MulIOp>(steps.end, taps);
    axes.push_back({axis, inWindow, inFilter, taps});
    inWindow *= axis.windowTaps();
    inFilter *= axis.taps;
  }
}

std::pair<Value, Value> PhaseSteps::at(Value step) {
  auto [rest, within] = divide(builder, step, stepsInTap);
  Value window = builder.make<AddIOp>(firstInWindow, within),
        filter = builder.make<AddIOp>(firstInFilter, within);
  for (const Along &axis : axes) {
    Value tap = rest;
    if (&axis != &axes.back()) {
      // Phases differ by one tap at most, so two constants serve as divisors.
      int64_t most = llvm::divideCeil(axis.phases.taps, axis.phases.period),
              least =
                  std::max<int64_t>(axis.phases.taps / axis.phases.period, 1);
      rest = builder.make<DivUIOp>(tap, builder.size(most));
      if (least != most)
        rest = builder.make<SelectOp>(
            builder.make<CmpIOp>(CmpIPredicate::eq, axis.taps,
                                 builder.size(most)),
            rest, builder.make<DivUIOp>(tap, builder.size(least)));
      tap = builder.make<SubIOp>(tap, builder.make<MulIOp>(rest, axis.taps));
    }
    window = builder.joinIndex(tap, -axis.inWindow, window);
    filter = builder.joinIndex(tap, axis.inFilter * axis.phases.period, filter);
  }
  return {window, filter};
}
