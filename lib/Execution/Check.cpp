#include "convopt/Execution/Check.h"

#include <cmath>
#include <random>

using namespace convopt;

/// A sample is runs of neighbours, which are cheap to read and to compute.
constexpr int64_t kSampleRuns = 512, kRunLength = 16;
/// An argument up to this size is worth storing even for a sample.
constexpr int64_t kSmallArgument = 1 << 22;

std::string Verdict::str() const {
  return llvm::formatv("{0} of {1} elements checked, largest error {2:e1} "
                       "({3:p0} of the tolerance)",
                       checked, total, largestError, largestShare);
}

Error Verdict::takeError() const {
  if (!wrong)
    return Error::success();
  return makeError("{0} of {1} elements differ from the reference; {2}", wrong,
                   checked, firstWrong);
}

Expected<Checker> Checker::create(mlir::Operation *function,
                                  const Operands &operands, Coverage coverage) {
  std::vector<reference::TensorRef> arguments;
  for (const DeviceTensor &tensor : operands.arguments) {
    arguments.push_back(std::make_shared<reference::Tensor>(
        reference::Shape(tensor.placement().shape()), 0,
        [contents = tensor.contents()](int64_t index) {
          return reference::Estimate{contents(index)};
        }));
    if (arguments.back()->size() <= kSmallArgument)
      arguments.back()->materialize();
  }
  auto expected = reference::interpret(function, arguments);
  if (!expected)
    return expected.takeError();
  for (auto [index, wanted, tensor] :
       llvm::enumerate(expected->results, operands.results))
    if (ArrayRef(wanted->shape()) != tensor.placement().shape())
      return makeError("result {0} is {1}, but the reference gives {2}", index,
                       shapeText(tensor.placement().shape()),
                       shapeText(wanted->shape()));

  Checker checker(operands, std::move(*expected));
  checker.checksAll =
      coverage == Coverage::All ||
      (coverage == Coverage::Affordable && checker.expected.isAffordable());
  if (checker.checksAll)
    checker.expected.materialize();
  return checker;
}

void Checker::compare(unsigned result, int64_t index, const Elements &elements,
                      int64_t position, Verdict &verdict) const {
  const reference::Tensor &tensor = *expected.results[result];
  reference::Estimate wanted = tensor[index];
  double actual = elements[position];
  ++verdict.checked;
  verdict.lastIndex = std::max(verdict.lastIndex, index);
  if (double error = std::abs(actual - wanted.value);
      error > 0 && std::isfinite(error)) {
    verdict.largestError = std::max(verdict.largestError, error);
    verdict.largestShare = std::max(verdict.largestShare, error / wanted.error);
  }

  bool overflowed = std::isinf(actual) && actual * wanted.value > 0 &&
                    std::abs(wanted.value) + wanted.error > elements.largest();
  if (overflowed || wanted.admits(actual))
    return;
  if (verdict.wrong++ == 0) {
    bool unwritten = DeviceTensor::isPoison(elements, position);
    reference::Shape at = reference::coordinatesOf(index, tensor.shape());
    verdict.firstWrong = llvm::formatv(
        "result {0} at [{1}] is {2}, but should be {3:e6} within {4:e1}",
        result, llvm::iterator_range(at),
        unwritten ? "unwritten" : llvm::formatv("{0:e6}", actual).str(),
        wanted.value, wanted.error);
  }
}

/// Both ends of `count` elements, and runs between them, the same every time.
static std::vector<Stretch> sampleOf(int64_t count) {
  if (count <= kSampleRuns * kRunLength)
    return {{0, count}};
  std::vector<Stretch> runs = {{0, kRunLength},
                               {count - kRunLength, kRunLength}};
  std::mt19937_64 random(count);
  int64_t spacing = (count - 2 * kRunLength) / (kSampleRuns - 2);
  for (int64_t run = 0; run < kSampleRuns - 2; ++run)
    runs.push_back({kRunLength + run * spacing +
                        int64_t(random() % (spacing - kRunLength + 1)),
                    kRunLength});
  return runs;
}

Expected<Verdict> Checker::check() const {
  Verdict verdict;
  for (auto [result, tensor] : llvm::enumerate(operands->results)) {
    int64_t count = tensor.placement().count();
    verdict.total += count;
    for (Stretch run :
         checksAll ? std::vector<Stretch>{{0, count}} : sampleOf(count)) {
      Expected<Elements> elements = tensor.read(run);
      if (!elements)
        return elements.takeError();
      for (int64_t i = 0; i < run.count; ++i)
        compare(result, run.first + i, *elements, i, verdict);
    }
  }
  return verdict;
}

/// The positions in `elements`, which start at the index `first`, that a kernel
/// wrote over poison within `reach`.
static std::vector<int64_t> writtenAmong(const Elements &elements,
                                         int64_t first, const Placement &place,
                                         int64_t reach) {
  std::vector<int64_t> written;
  int64_t tail = place.span() - reach;
  for (int64_t i = 0, count = elements.size(); i < count; ++i) {
    if (DeviceTensor::isPoison(elements, i))
      continue;
    if (int64_t at = place.offsetOf(first + i); at < reach || at >= tail)
      written.push_back(i);
  }
  return written;
}

Expected<Verdict> Checker::checkWritten(int64_t reach) const {
  Verdict verdict;
  for (auto [result, tensor] : llvm::enumerate(operands->results)) {
    verdict.total += tensor.placement().count();
    for (Stretch end : endsOf(tensor.placement().count(), reach)) {
      Expected<Elements> elements = tensor.read(end);
      if (!elements)
        return elements.takeError();
      std::vector<int64_t> written =
          writtenAmong(*elements, end.first, tensor.placement(), reach);
      // An odd step meets every column of a tile. A value that is not finite
      // is suspect, and costs nothing to find.
      size_t step = written.size() / (kSampleRuns * kRunLength) | 1;
      for (auto [rank, i] : llvm::enumerate(llvm::reverse(written)))
        if (rank % step == 0 ||
            (!verdict.wrong && !std::isfinite((*elements)[i])))
          compare(result, end.first + i, *elements, i, verdict);
    }
  }
  return verdict;
}
