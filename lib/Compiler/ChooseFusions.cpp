// Marks each matmul or 1x1 convolution that is to be computed back to back with
// the product before it, where the cost model finds one kernel faster than two.
// Likewise marks each matmul that is to have its gate for an epilogue.
//
// The pair is then one problem, with one configuration. The choice heeds no
// tuning cache, so the tuner and every later compilation agree on what the
// problems are. Pins are for the plain ops' keys, so under any there are only
// the pairs that the user has marked. Expects chosen layouts.

#include "Pipeline.h"
#include "ProblemSet.h"

#include "convopt/Compiler/Space.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Schedule/CostModel.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

/// The model knows plain products better, so a pair must beat them clearly.
constexpr double kMostShareOfTime = 0.95;
/// It takes each input from DRAM, though a depthwise layer's result is often
/// small enough for L2.
constexpr double kMostShareAfterDepthwise = 0.85;

/// A quick test, which saves forming the many pairs that could never merge.
static bool mayComeSecond(TunableOp op) {
  auto conv = dyn_cast<ConvOp>(*op);
  return !getElementTypeOrSelf(op->getOperand(0)).isF32() &&
         (isa<MatmulOp>(op) ||
          (conv && llvm::all_of(conv.getWindows(), [](const Window &window) {
             return window.taps == 1;
           })));
}

/// Whether the intermediate reaches the pair's second half by no other way than
/// as its first operand. The kernel would have to wait for itself.
static bool isSelfContained(const Fusion &pair) {
  SmallVector<Operation *> half = {pair.op};
  llvm::append_range(half, pair.epilogue);
  Operation *start = pair.first.back();
  DenseSet<Value> dependent = {start->getResult(0)};
  for (Operation &op :
       llvm::make_range(std::next(start->getIterator()),
                        std::next(half.back()->getIterator()))) {
    int64_t ways = llvm::count_if(op.getOperands(), [&](Value operand) {
      return dependent.contains(operand);
    });
    if (ways > 1 && llvm::is_contained(half, &op))
      return false;
    if (ways > 0 && !isShapeOp(&op))
      dependent.insert_range(op.getResults());
  }
  return true;
}

static LogicalResult checkMarked(const Fusion &fusion) {
  if (fusion.first.empty() || !isa<ConvOp, MatmulOp>(fusion.op))
    return errorAt(fusion.op,
                   "{0} needs a conv or a matmul whose first operand comes "
                   "from another that is in no such pair; drop it",
                   kBackToBackAttr);
  if (cast<TunableOp>(fusion.first.front()).getConfig())
    return errorAt(fusion.first.front(),
                   "this op is the first of a back-to-back pair, which has the "
                   "second's config; drop this one");
  if (!isSelfContained(fusion))
    return errorAt(fusion.op,
                   "this op or its epilogue needs its first operand a second "
                   "time, which {0} rules out; drop it",
                   kBackToBackAttr);
  return success();
}

/// The elements of `problem`'s op's result, at its typical sizes.
static int64_t typicalCount(const Problem &problem) {
  return product(sizesOf(problem.op()->getResult(0)))
      .evaluate(problem.typicalSizes);
}

namespace {
class ChooseFusions
    : public PassWrapper<ChooseFusions, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ChooseFusions)

  explicit ChooseFusions(CompileOptions options)
      : options(std::move(options)) {}

  StringRef getArgument() const override { return "convopt-choose-fusions"; }
  void runOnOperation() override {
    ProblemSet set(options);
    seconds.clear();
    for (func::FuncOp function : hostFunctionsOf(getOperation()))
      if (failed(choose(function, set)))
        return signalPassFailure();
  }

private:
  void chooseGates(func::FuncOp function, ProblemSet &set);
  LogicalResult choose(func::FuncOp function, ProblemSet &set);
  /// Of the best configuration. Infinite if there is none.
  double predictedSeconds(const Fusion &fusion, ProblemSet &set);

  CompileOptions options;
  /// By a problem's place.
  DenseMap<size_t, double> seconds;
};
} // namespace

double ChooseFusions::predictedSeconds(const Fusion &fusion, ProblemSet &set) {
  // Nothing is pinned, so nothing is at odds.
  size_t place = *set.add(fusion);
  auto [known, isNew] = seconds.try_emplace(place, INFINITY);
  if (isNew)
    if (auto ranked = llvm::expectedToOptional(rankConfigs(
            set.problems[place], options.target, set.problems[place].pins)))
      known->second = ranked->front().predictedSeconds;
  return known->second;
}

void ChooseFusions::chooseGates(func::FuncOp function, ProblemSet &set) {
  // The seconds that each candidate takes with its gate apart.
  DenseMap<Operation *, double> apart;
  for (const Fusion &fusion : fusionsOf(function)) {
    auto matmul = dyn_cast<MatmulOp>(*fusion.op);
    if (!matmul || matmul.getConfig() || matmul->hasAttr(kGatedAttr) ||
        !gateAfter(matmul))
      continue;
    // The gate reads two halves, and writes one.
    double bytes = 1.5 * elementBytes(matmul) *
                   typicalCount(set.problems[*set.add(fusion)]);
    apart[matmul] = predictedSeconds(fusion, set) +
                    predictMapSeconds(bytes, options.target);
  }
  if (apart.empty())
    return;
  for (Operation *matmul : apart.keys())
    matmul->setAttr(kGatedAttr, BoolAttr::get(&getContext(), true));
  for (const Fusion &fusion : fusionsOf(function))
    if (apart.contains(fusion.op) &&
        predictedSeconds(fusion, set) >= apart.at(fusion.op))
      fusion.op->removeAttr(kGatedAttr);
}

LogicalResult ChooseFusions::choose(func::FuncOp function, ProblemSet &set) {
  SizeCache sizes(&function.front());
  if (options.pins == Config())
    chooseGates(function, set);
  SmallVector<Fusion> fusions = fusionsOf(function);
  Stages stages = stagesOf(function.front());
  // The ops that are in no pair so far, by their results.
  DenseMap<Value, const Fusion *> unpaired;
  for (const Fusion &second : fusions) {
    TunableOp op = second.op;
    if (isBackToBack(op) && failed(checkMarked(second)))
      return failure();
    if (isBackToBack(op) || gateOf(op) || op.getConfig() ||
        options.pins != Config())
      continue;
    const Fusion *first = unpaired.lookup(storageOf(op->getOperand(0)).base);
    if (first && !op->hasAttr(kBackToBackAttr) && mayComeSecond(op) &&
        stages.at(first->result()) == Stage::Call &&
        isSelfContained(second.after(*first))) {
      op->setAttr(kBackToBackAttr, BoolAttr::get(&getContext(), true));
      // Apart from its function, a pair may look simpler than it is.
      auto conv = dyn_cast<ConvOp>(*first->op);
      bool isGrouped = conv && conv.getGroupCount() > 1;
      double together = isGrouped && !depthwiseBefore(op)
                            ? INFINITY
                            : predictedSeconds(second.after(*first), set),
             share = isGrouped ? kMostShareAfterDepthwise : kMostShareOfTime;
      op->removeAttr(kBackToBackAttr);
      if (std::isfinite(together) &&
          together <
              share * (predictedSeconds({first->op, first->epilogue}, set) +
                       predictedSeconds(second, set))) {
        op->setAttr(kBackToBackAttr, BoolAttr::get(&getContext(), true));
        unpaired.erase(first->result());
        continue;
      }
    }
    if (isa<ConvOp, MatmulOp>(op) && !gateOf(op))
      unpaired[second.result()] = &second;
  }
  return success();
}

std::unique_ptr<Pass>
convopt::createChooseFusionsPass(const CompileOptions &options) {
  return std::make_unique<ChooseFusions>(options);
}
