// Joins each contraction that is marked as back to back with the one that
// computes its first operand, so that this never has to be read from memory.
//
//   h = contract(a, b, inner...)          y, h = back_to_back(a, b, c,
//   y = contract(h, c, rest...)     =>                        inner...,
//   rest...)
//
// The intermediate stays a result only if others read it, and those then come
// after the pair. Expects ops over views.

#include "ViewBuilder.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace convopt {
#define GEN_PASS_DEF_MERGEBACKTOBACKPASS
#include "convopt/Dialect/ConvOpt/Passes.h.inc"
} // namespace convopt

using namespace convopt;

bool convopt::isBackToBack(Operation *op) {
  auto mark = op->getAttrOfType<BoolAttr>(kBackToBackAttr);
  return mark && mark.getValue();
}

/// Whether it multiplies two matrices, as they lie in memory.
static bool isPlain(ContractOp op) {
  return op && op.getOthers().empty() && !op.getFootprint() &&
         !op.getDiagonal() && !op.getPhases() &&
         op.getResultView().extent(Batch) == 1;
}

static View withoutNames(const View &view) {
  View plain = view.simplified();
  for (auto &axes : plain.dims)
    for (Axis &axis : axes)
      axis.name.clear();
  return plain;
}

static Error checkPair(ContractOp first, ContractOp second) {
  if (!isPlain(first) || !isPlain(second))
    return makeError("both must be products with one second operand for all "
                     "batches, and one group, or the first a 16-bit depthwise "
                     "convolution of at most 27 taps that nothing else reads");
  if (first.getConfig())
    return makeError("the pair has this op's config, so the first may have "
                     "none");
  if (withoutNames(first.getResultView()) != withoutNames(second.getView(0)))
    return makeError("it must read each row of the first's result once, and "
                     "whole, as a matmul or a 1x1 convolution does");
  Type operands = getElementTypeOrSelf(first.getOperand(0));
  if (operands.isF32() || getElementTypeOrSelf(first.getResult()) != operands)
    return makeError("both must multiply the same 16-bit type");
  for (auto [length, most, noun] :
       {std::tuple{first.getView(0).extent(Cols), kMaxBackToBackDepth,
                   "terms in the first's sum"},
        {second.getResultView().extent(Cols), kMaxHeadWidth,
         "columns in the second's result"}})
    if (!length.constant() || *length.constant() > most)
      return makeError("there are {0} {1}, but a block has room for {2}",
                       length.constant() ? length.str() : "'?'", noun, most);
  if (!first.getResultView().extent(Cols).constant())
    return makeError("the columns of the first's result cannot be '?'");
  return Error::success();
}

/// Moves the ops before `merged` that depend on `hidden` to after it.
static void sinkReaders(Value hidden, Operation *merged) {
  DenseSet<Value> dependent = {hidden};
  Operation *place = merged;
  for (Operation &op : llvm::make_early_inc_range(
           llvm::make_range(std::next(hidden.getDefiningOp()->getIterator()),
                            merged->getIterator()))) {
    if (llvm::none_of(op.getOperands(),
                      [&](Value input) { return dependent.contains(input); }))
      continue;
    dependent.insert_range(op.getResults());
    op.moveAfter(std::exchange(place, &op));
  }
}

static void merge(ContractOp first, ContractOp second) {
  SmallVector<Viewed, 0> inputs;
  auto take = [&](ContractOp op, unsigned begin, unsigned end) {
    for (unsigned input : llvm::seq(begin, end))
      inputs.push_back({op.getOperand(input), op.getView(input)});
  };
  take(first, 0, 2);
  take(second, 1, 2);
  take(first, 2, first.getNumOperands());
  take(second, 2, second.getNumOperands());

  auto destinationOf = [](ContractOp op) {
    return Destination{op.getResult().getType(), op.inferSizes(),
                       op.getResultView()};
  };
  SmallVector<Destination, 0> written = {destinationOf(second)};
  if (!first->hasOneUse())
    written.push_back(destinationOf(first));

  OpBuilder builder(second);
  OperationState state = successorOf(second, BackToBackOp::getOperationName());
  state.addAttribute("inner",
                     builder.getI32IntegerAttr(first.getNumOperands() - 2));
  state.addRegion();
  auto merged = cast<BackToBackOp>(buildOverViews(
      builder, std::move(state),
      (first.getLabel() + "_" + second.getLabel()).str(), inputs, written,
      builder.getF32Type(),
      [](OpBuilder &, Location, ValueRange sum) { return sum.front(); }));
  merged.getRegion().takeBody(second.getRegion());
  merged.getBetween().takeBody(first.getRegion());

  second.getResult().replaceAllUsesWith(merged.getResult());
  second.erase();
  sinkReaders(first.getResult(), merged);
  first.getResult().replaceAllUsesWith(merged->getResults().back());
  first.erase();
}

static Error mergeWithFirst(ContractOp second) {
  auto first = second.getOperand(0).getDefiningOp<ContractOp>();
  if (Error error = checkPair(first, second))
    return makeError("cannot compute this op back to back with the one before "
                     "it: {0}; drop {1}",
                     llvm::toString(std::move(error)), kBackToBackAttr);
  merge(first, second);
  return Error::success();
}

static SmallVector<ContractOp> markedIn(func::FuncOp function) {
  return llvm::filter_to_vector(function.getOps<ContractOp>(), isBackToBack);
}

Error convopt::mergeBackToBack(func::FuncOp function) {
  for (ContractOp second : markedIn(function))
    if (Error error = mergeWithFirst(second))
      return error;
  return Error::success();
}

namespace {
struct MergeBackToBack
    : convopt::impl::MergeBackToBackPassBase<MergeBackToBack> {
  void runOnOperation() override {
    for (func::FuncOp function : hostFunctionsOf(getOperation())) {
      if (failed(checkContractionsFormed(function)))
        return signalPassFailure();
      for (ContractOp second : markedIn(function))
        if (Error error = mergeWithFirst(second)) {
          (void)report(second, std::move(error));
          return signalPassFailure();
        }
    }
  }
};
} // namespace
