// Turns each named op into ops over views: a convolution becomes an implicit
// GEMM. All that tells the ops apart, and every layout, stride and pad, becomes
// a coefficient.
//
// Slices, reshapes and transposes of the operands fold in on the way, and the
// elementwise ops that follow become the epilogue. Those that follow nothing
// become maps. Expects copies to be inserted, and the operands to be arranged.

#include "Form.h"
#include "Moments.h"
#include "convopt/Dialect/ConvOpt/Movement.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/ConvOpt/SizeCache.h"
#include "convopt/Support/Remarks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

namespace convopt {
#define GEN_PASS_DEF_FORMCONTRACTIONSPASS
#include "convopt/Dialect/ConvOpt/Passes.h.inc"
} // namespace convopt

using namespace convopt;

/// The elements in a row of a flattened map, and in a sector at the most.
constexpr int64_t kFlatColumns = 512, kSectorElements = 16;
/// So many columns give a block enough to do with only a few rows.
constexpr int64_t kLongColumns = 128;

/// Cuts views that are each one run of memory, or one value, into rows that
/// start at whole sectors, unless theirs do already.
static void flatten(ArrayRef<View *> views) {
  Size cols = views.front()->extent(Cols);
  int64_t elements =
      (views.front()->extent(Rows) * cols).constant().value_or(0);
  auto isValue = [](const View *view) {
    return view->dims[Rows].empty() && view->dims[Cols].empty();
  };
  auto isRun = [&](const View *view) {
    auto [dims, offset, guards] = view->simplified();
    return guards.empty() && dims[Rows].size() == 1 && dims[Cols].size() == 1 &&
           dims[Cols][0].stride == 1 && dims[Rows][0].stride == cols;
  };
  if (cols.isMultipleOf(kSectorElements) || elements < 8 * kFlatColumns ||
      elements > kMaxExtent || !llvm::all_of(views, [&](const View *view) {
        return isValue(view) || isRun(view);
      }))
    return;
  for (View *view : views) {
    if (isValue(view))
      continue;
    *view = {.offset = view->offset, .guards = {{0, elements}}};
    view->dims[Cols] = {{"j", elements, 1, {1}}};
    view->dims[Rows] = {view->splitAxis(Cols, 0, kFlatColumns)};
  }
}

/// A tile is transposed only between its rows and its columns. So if `input`
/// runs along another axis than the last, the rows end with that one. If its
/// run of memory is short, the axes before that become batches, so that no tile
/// takes a little of many runs.
static void partAxes(View &coordinates, const Storage &input) {
  auto &[rows, cols, batch] = coordinates.dims;
  View view = locate(input, coordinates).view;
  auto located =
      llvm::to_vector(llvm::concat<Axis>(view.dims[Rows], view.dims[Cols]));
  const Axis *along = llvm::find_if(located, [](const Axis &axis) {
    return axis.stride == 1 && axis.extent != 1;
  });
  if (along >= &located.back() || located.back().stride == 0 ||
      located.back().extent == 1)
    return;
  auto axes = llvm::to_vector(llvm::concat<Axis>(rows, cols));
  cols.assign(axes.begin() + (along - located.begin()) + 1, axes.end());
  rows.assign(axes.begin(), axes.end() - cols.size());
  Size run = along->extent;
  for (; along != located.begin() && along[-1].stride == run; --along)
    run *= along[-1].extent;
  if (run.constant().value_or(kWarpSize) < kWarpSize &&
      coordinates.extent(Cols).constant().value_or(kMaxExtent) >=
          kLongColumns) {
    batch.assign(rows.begin(), rows.begin() + (along - located.begin()));
    rows.erase(rows.begin(), rows.begin() + batch.size());
  }
}

static Value formMap(OpBuilder &builder, ElementwiseOp op) {
  SmallVector<Size> sizes = sizesOf(op);
  DenseI64ArrayAttr order = orderOf(op);
  View coordinates =
      matrixOf(sizes, order ? order.asArrayRef() : ArrayRef<int64_t>());
  if (op.getNumOperands() > 0)
    partAxes(coordinates, storageOf(op, 0));
  View result = locate(storageOf(op), coordinates).view;
  SmallVector<Viewed, 0> inputs;
  for (unsigned input : llvm::seq(op.getNumOperands()))
    inputs.emplace_back(locate(storageOf(op, input), coordinates))
        .view.dropBroadcasts();
  SmallVector<View *> views = {&result};
  for (Viewed &input : inputs)
    views.push_back(&input.view);
  flatten(views);
  return buildMap(builder, op.getLoc(),
                  op.getBody()->without_terminator().empty() ? "copy"
                                                             : "elementwise",
                  inputs, {op.getType(), sizes, result},
                  [&](OpBuilder &inner, Location, ValueRange elements) {
                    return inlineRegion(inner, op.getRegion(), elements);
                  });
}

static Epilogue epilogueOf(Operation *op) {
  Value bias = op->getNumOperands() > 2 ? op->getOperand(2) : Value();
  if (auto matmul = dyn_cast<MatmulOp>(op)) {
    unsigned rank = matmul.getType().getRank();
    return {op, {llvm::to_vector(llvm::seq(rank))}, bias, rank - 1};
  }
  // A group norm cuts its channels itself.
  if (auto norm = dyn_cast<NormOp>(op);
      isa<ReducingOp>(op) && !(norm && norm.getGroups()))
    return {op,
            {llvm::to_vector(
                llvm::seq<unsigned>(sizesOf(op->getResult(0)).size()))}};
  if (!isa<ConvOp, ConvTransposeOp>(op))
    return {op, {.copiesOnly = isa<AttentionLike>(op)}};
  auto conv = cast<ConvLike>(op);
  unsigned channel = conv.getResultOrder().positionOf(AxisOrder::kChannel);
  return {op,
          {SmallVector<unsigned>(conv.getGroupCount() == 1, channel)},
          bias,
          channel};
}

/// Also gives the elementwise ops that are `taken` into any op's epilogue.
static SmallVector<Fusion> findFusions(func::FuncOp function,
                                       DenseSet<Operation *> &taken) {
  SizeCache sizes(&function.front());
  SmallVector<Fusion> fusions;
  // What follows two ops goes to the first, as that is formed first.
  for (Operation &op : function.front()) {
    if (!isa<TunableOp, ReducingOp>(op))
      continue;
    SmallVector<Operation *> links;
    for (Operation *fused : epilogueOf(&op).fused()) {
      if (!taken.insert(fused).second)
        break;
      // A gate's two slices are views like any operand's.
      if (links.empty() && gateOf(&op))
        links.push_back(fused);
      for (Operation *link = links.empty() ? &op : links.back(); link != fused;)
        links.push_back(link = readersOf(link->getResult(0))[0]->getOwner());
    }
    if (auto tunable = dyn_cast<TunableOp>(op))
      fusions.push_back({tunable, std::move(links)});
    if (auto conv = dyn_cast<ConvLike>(op))
      fusions.back().prologue = prologueOf(conv);
  }
  return fusions;
}

SmallVector<Fusion> convopt::fusionsOf(func::FuncOp function) {
  DenseSet<Operation *> taken;
  SmallVector<Fusion> fusions = findFusions(function, taken);
  DenseMap<Value, Fusion *> unpaired;
  for (Fusion &fusion : fusions) {
    Fusion *first =
        isBackToBack(fusion.op)
            ? unpaired.lookup(storageOf(fusion.op->getOperand(0)).base)
            : nullptr;
    if (!first) {
      unpaired[fusion.result()] = &fusion;
      continue;
    }
    unpaired.erase(first->result());
    fusion = fusion.after(std::exchange(*first, {}));
  }
  llvm::erase_if(fusions, [](const Fusion &fusion) { return !fusion.op; });
  return fusions;
}

/// Leaves `op` and the others that it takes over without uses, and in `formed`.
static void form(Operation *op, DenseSet<Operation *> &formed) {
  if (isPrologue(op))
    return;
  Operation *last = op;
  OpBuilder builder(op);
  auto withEpilogue = [&](auto named, auto formNamed) {
    Epilogue epilogue = epilogueOf(op);
    formed.insert_range(epilogue.fused());
    builder.setInsertionPoint(last = epilogue.last());
    return formNamed(builder, named, epilogue);
  };
  Value result =
      llvm::TypeSwitch<Operation *, Value>(op)
          .Case([&](AttentionOp named) {
            return withEpilogue(named, formAttention);
          })
          .Case([&](AttentionGradOp named) {
            return withEpilogue(named, formAttentionGrad);
          })
          .Case([&](ConvOp named) { return withEpilogue(named, formConv); })
          .Case([&](ConvTransposeOp named) {
            return withEpilogue(named, formTransposed);
          })
          .Case([&](ConvFilterGradOp named) {
            return withEpilogue(named, formFilterGrad);
          })
          .Case([&](MatmulOp named) { return withEpilogue(named, formMatmul); })
          .Case(
              [&](ReducingOp named) { return withEpilogue(named, formLayer); })
          .Case([&](Im2winOp named) { return formIm2win(builder, named); })
          .Case([&](ElementwiseOp named) { return formMap(builder, named); })
          .Default(Value());
  if (!result)
    return;
  if (Attribute order = last->getAttr(kOrderAttr))
    result.getDefiningOp()->setAttr(kOrderAttr, order);
  last->getResult(0).replaceAllUsesWith(result);
}

/// Each axis of a strided result must step over all those of smaller stride.
static LogicalResult requireNoOverlap(func::FuncOp function) {
  for (auto [index, result] :
       llvm::enumerate(function.front().getTerminator()->getOperands())) {
    if (!function.getResultAttr(index, kStridesAttr))
      continue;
    Storage storage = storageOf(result);
    auto axes = llvm::to_vector(llvm::seq(storage.sizes.size()));
    llvm::stable_sort(axes, [&](size_t a, size_t b) {
      return storage.strides[a].constant() < storage.strides[b].constant();
    });
    if (product(storage.sizes) == 0)
      continue;
    Size span = 1;
    for (size_t axis : axes) {
      int64_t stride = *storage.strides[axis].constant();
      if (storage.sizes[axis] == 1)
        continue;
      if (span.constant() > stride && storage.sizes[axis].constant())
        return errorAt(
            function,
            "result {0} overlaps itself: axis {1} has stride {2}, but the "
            "axes within it span {3} elements",
            index, axis, stride, span);
      // The quotient is 0 for an axis of one element, and otherwise 1.
      if (failed(require(
              function, {span * (storage.sizes[axis] - 1).ceilDiv(INT32_MAX),
                         {-INT64_MAX, stride},
                         llvm::formatv("the span within axis {0} of result {1}",
                                       axis, index)})))
        return failure();
      span += (storage.sizes[axis] - 1) * stride;
    }
  }
  return success();
}

/// Why `op` is no part of the kernel that computes its `input`. Empty if no
/// kernel does.
static StringRef whyNotFused(ElementwiseOp op, unsigned input) {
  Value tensor = op.getOperand(input);
  bool isShared = readersOf(tensor).size() > 1;
  while (isViewOp(tensor.getDefiningOp())) {
    tensor = tensor.getDefiningOp()->getOperand(0);
    isShared |= readersOf(tensor).size() > 1;
  }
  Operation *producer = tensor.getDefiningOp();
  if (!isa_and_present<TunableOp, ReducingOp, ElementwiseOp>(producer))
    return {};
  if (isShared)
    return "has other readers";
  if (!op.getMap(input).isPermutation())
    return "is broadcast, which would repeat its work";
  if (isa<AttentionLike>(producer))
    return "comes from attention, whose epilogue can only copy";
  return "is sliced, reshaped or stored in a way that its kernel cannot follow";
}

static void remarkOnUnfused(func::FuncOp function) {
  DenseSet<Operation *> fused;
  findFusions(function, fused);
  for (ElementwiseOp op : function.getOps<ElementwiseOp>())
    for (unsigned input : llvm::seq(op.getNumOperands()))
      if (StringRef why = whyNotFused(op, input);
          !why.empty() && !fused.contains(op) && !isPrologue(op))
        remarkMissed(op, "fusion", "this is a kernel of its own: input {0} {1}",
                     input, why);
}

LogicalResult convopt::checkContractionsFormed(func::FuncOp function) {
  if (failed(checkCopiesInserted(function)))
    return failure();
  for (Operation &op : function.front())
    if (isa<TunableOp, ReducingOp, Im2winOp, ElementwiseOp>(op))
      return errorAt(&op,
                     "'{0}' is not an op over views; run "
                     "--convopt-form-contractions first",
                     op.getName());
  return success();
}

static LogicalResult checkArrangements(func::FuncOp function) {
  SizeCache sizes(&function.front());
  for (ConvLike conv : function.getOps<ConvLike>())
    if (failed(report(
            conv, checkArrangement(conv, conv.getConfig().value_or(Config())))))
      return failure();
  return success();
}

LogicalResult convopt::formContractions(func::FuncOp function) {
  if (failed(requireNoOverlap(function)) || failed(checkArrangements(function)))
    return failure();
  locateExtracts(function);
  DenseSet<Operation *> formed;
  for (Operation *op :
       llvm::to_vector(llvm::make_pointer_range(function.front())))
    if (!formed.contains(op))
      form(op, formed);
  replaceByTwins(function.front());
  // The named ops are dead, and so are the view ops, which are folded in.
  tile::eraseDeadOps(function.front());
  return success();
}

namespace {
struct FormContractions
    : convopt::impl::FormContractionsPassBase<FormContractions> {
  void runOnOperation() override {
    for (func::FuncOp function : hostFunctionsOf(getOperation())) {
      if (failed(checkCopiesInserted(function)))
        return signalPassFailure();
      if (wantsRemarks(function))
        remarkOnUnfused(function);
      if (failed(formContractions(function)))
        return signalPassFailure();
    }
  }
};
} // namespace
