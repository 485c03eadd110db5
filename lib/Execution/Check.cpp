#include "convopt/Execution/Check.h"

#include "llvm/Support/Parallel.h"

#include <cmath>
#include <random>

using namespace convopt;

/// A sample is runs of neighbours, which are cheap to read and to compute.
constexpr int64_t kSampleRuns = 512, kRunLength = 16;
/// A result's sample has fewer runs if they would take more multiply-adds than
/// this, which is about a second of one core; but enough to meet many tiles.
constexpr double kSampleWork = 0x1p27;
constexpr size_t kFewestRuns = 64;
/// An argument up to this size is worth storing even for a sample. A larger one
/// would miss the caches, which is slower than working an element out again.
constexpr int64_t kSmallArgument = 1 << 16;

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
        reference::Shape(tensor.placement().shape()), tensor.contents()));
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
/// The first half of them, or the first quarter, is as evenly spread as all.
static std::vector<Stretch> runsAmong(int64_t count) {
  int64_t slots =
      std::min(kSampleRuns, llvm::divideCeilSigned(count, kRunLength));
  std::vector<Stretch> runs;
  std::mt19937_64 random(count);
  for (int64_t slot = 0; slot < slots; ++slot) {
    int64_t first = count * slot / slots, end = count * (slot + 1) / slots;
    int64_t length = std::min(kRunLength, end - first);
    if (slot == slots - 1)
      first = end - length;
    else if (slot > 0)
      first += int64_t(random() % (end - first - length + 1));
    runs.push_back({first, length});
  }

  // The last, and then the others in the order of their reversed bits.
  std::vector<Stretch> spread = ArrayRef(runs).take_back().vec();
  for (uint32_t turn = 0; turn < kSampleRuns; ++turn)
    if (int64_t slot =
            llvm::reverseBits(turn) >> (32 - llvm::Log2_64(kSampleRuns));
        slot < slots - 1)
      spread.push_back(runs[slot]);
  return spread;
}

// What a run costs depends on all the ops before it, and on what it shares with
// other runs. So the sample doubles for as long as the work so far allows.
std::vector<Stretch>
Checker::takeSample(const reference::Tensor &result) const {
  std::vector<Stretch> runs = runsAmong(result.size());
  double earlier = expected.workSoFar();
  size_t taken = 0;
  while (taken < runs.size() &&
         2 * (expected.workSoFar() - earlier) <= kSampleWork) {
    size_t end = std::min(runs.size(), std::max(kFewestRuns, 2 * taken));
    llvm::parallelFor(taken, end, [&](size_t run) {
      for (int64_t i = 0; i < runs[run].count; ++i)
        (void)result[runs[run].first + i];
    });
    taken = end;
  }
  runs.resize(taken);
  std::ranges::sort(runs, {}, &Stretch::first);
  return runs;
}

Expected<Verdict> Checker::check() {
  if (chosen.empty())
    for (const reference::TensorRef &result : expected.results)
      chosen.push_back(checksAll ? std::vector<Stretch>{{0, result->size()}}
                                 : takeSample(*result));

  Verdict verdict;
  for (auto [result, tensor] : llvm::enumerate(operands->results)) {
    verdict.total += tensor.placement().count();
    for (Stretch run : chosen[result]) {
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
