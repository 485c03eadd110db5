// Comparing what kernels wrote with the numeric reference.

#ifndef CONVOPT_EXECUTION_CHECK_H
#define CONVOPT_EXECUTION_CHECK_H

#include "convopt/Execution/Invocation.h"
#include "convopt/Reference/Interpreter.h"

namespace convopt {

struct Verdict {
  int64_t checked = 0, wrong = 0;
  int64_t total = 0; ///< The elements of all results.
  /// The highest index in a result that was checked.
  int64_t lastIndex = 0;
  double largestError = 0;
  /// The largest share of its tolerance that an element used.
  double largestShare = 0;
  std::string firstWrong;

  /// One line of figures.
  std::string str() const;
  /// Succeeds if no element was wrong.
  Error takeError() const;
};

enum class Coverage : uint8_t {
  Affordable, ///< All elements if that takes only seconds, else a sample.
  All,
  Sample,
};

/// Knows what a function should give for the arguments now in `operands`.
class Checker {
public:
  /// `function` is the `func.func` as the user wrote it.
  static Expected<Checker> create(mlir::Operation *function,
                                  const Operands &operands, Coverage coverage);

  /// Compares the results. Later calls reuse the reference's work.
  Expected<Verdict> check();
  /// Compares what has been written into the poisoned ends of the results.
  Expected<Verdict> checkWritten(int64_t reach) const;

private:
  Checker(const Operands &operands, reference::Interpretation expected)
      : operands(&operands), expected(std::move(expected)) {}
  /// Chooses runs of a result's elements, and has the reference compute them.
  std::vector<Stretch> takeSample(const reference::Tensor &result) const;
  void compare(unsigned result, int64_t index, const Elements &elements,
               int64_t position, Verdict &verdict) const;

  const Operands *operands;
  reference::Interpretation expected;
  bool checksAll = false;
  /// What to compare of each result. The first `check` settles it.
  std::vector<std::vector<Stretch>> chosen;
};

/// The first and the last block. Of packed sequences those may have no rows,
/// and so there are more, ever further from the ends.
SmallVector<int64_t> blocksToCheck(const Invocation &invocation,
                                   mlir::Operation *function);

/// On the emulator, runs only `blocks` of the kernels that write the results,
/// on random inputs, and checks what they wrote. A negative block counts from
/// the grid's end. A problem of any size takes little time and memory if the
/// blocks lie near the ends.
Expected<Verdict> checkBlocks(const Invocation &invocation,
                              mlir::Operation *function,
                              ArrayRef<int64_t> blocks, uint64_t seed);

} // namespace convopt

#endif // CONVOPT_EXECUTION_CHECK_H
