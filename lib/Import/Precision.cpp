// Runs the layers of an f32 function in 16 bits, or its products in TF32.
//
//   %y = conv(%x, %w)            %y = conv(truncf %x, truncf %w) -> f16
//   %z = relu(%y)          =>    %z = truncf(relu(extf %y))
//   %r = add(conv(%z), %z)       %r = add(extf conv(%z), extf %z)
//
// Only what goes into a layer, or comes out of one, becomes narrow. Elementwise
// work stays in f32 with its constants, so a mask of -3e38 or an epsilon of
// 1e-12 keeps its meaning. The casts join those chains and cost nothing. A cast
// goes before any views and concatenations, where the kernel that computes the
// tensor can do it, and the tensor's other readers then take the narrow copy,
// so that it is stored once. Arguments, results and biases keep their types.

#include "Views.h"

#include "convopt/Dialect/ConvOpt/Constants.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Import/Passes.h"

namespace convopt {
#define GEN_PASS_DEF_SETPRECISIONPASS
#include "convopt/Import/Passes.h.inc"
} // namespace convopt

using namespace convopt;
using namespace convopt::raising;

static bool isWide(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getElementType().isF32();
}

static bool onlyMoves(Operation *op) {
  return isViewOp(op) || isa<ConcatOp, GatherOp, Im2winOp, PadOp, ResizeOp>(op);
}

/// The operands that are to have one type, which is the result's too.
static MutableArrayRef<OpOperand> dataOf(Operation *op) {
  MutableArrayRef<OpOperand> all = op->getOpOperands();
  if (isa<AttentionGradOp>(op))
    return all.take_front(5);
  if (isa<TunableOp>(op))
    return all.take_front(isa<AttentionOp>(op) ? 3 : 2);
  return isa<ConcatOp>(op)
             ? all
             : all.take_front(onlyMoves(op) || isa<ReducingOp>(op));
}

/// Whether `op` is a layer that is worth a narrow input. A sum may be one of
/// squares, which overflow, and an extreme one of indices, which must be exact.
/// An argument would need a kernel to convert it.
static bool takesNarrow(Operation *op) {
  if (!isa<ReducingOp>(op))
    return isa<TunableOp>(op);
  Value source = op->getOperand(0);
  while (isViewOp(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  auto reduce = dyn_cast<ReduceOp>(op);
  return !isa<BlockArgument>(source) && (!reduce || reduce.getKind() == "mean");
}

namespace {
class Narrowing {
public:
  Narrowing(func::FuncOp function, Type narrow)
      : body(function.front()), narrow(narrow), stages(stagesOf(body)) {}
  void run();

private:
  void findWanted();
  bool becomesNarrow(Operation *op) const;
  void retype(Operation *op);
  void addCopy(Value tensor);
  bool staysWide(Value tensor) const;
  void widen(OpOperand &use);

  Block &body;
  Type narrow;
  Stages stages;
  /// The f32 tensors that some layer needs narrow.
  DenseSet<Value> wanted;
  /// The narrow form of each tensor that has one. That is the tensor itself, if
  /// it has been retyped.
  DenseMap<Value, Value> narrowed;
};
} // namespace

void Narrowing::findWanted() {
  for (Operation &op : llvm::reverse(body))
    if (takesNarrow(&op) ||
        (onlyMoves(&op) && wanted.contains(op.getResult(0))))
      for (OpOperand &operand : dataOf(&op))
        if (isWide(operand.get()))
          wanted.insert(operand.get());
}

bool Narrowing::becomesNarrow(Operation *op) const {
  if (dataOf(op).empty() || !isWide(op->getResult(0)))
    return false;
  // An op that takes 16 bits already stays as it is.
  if (Value first = op->getOperand(0);
      !isWide(first) && !narrowed.contains(first))
    return false;
  if (wanted.contains(op->getResult(0)))
    return true;
  if (onlyMoves(op))
    return llvm::all_of(dataOf(op), [&](OpOperand &operand) {
      return narrowed.contains(operand.get()) &&
             stages.at(operand.get()) == Stage::Call;
    });
  // Totals are few, and may be large.
  return takesNarrow(op) && !isa<ReduceOp>(op);
}

void Narrowing::retype(Operation *op) {
  Value result = op->getResult(0);
  result.setType(typeOf(result).clone(narrow));
  narrowed[result] = result;
  if (auto pad = dyn_cast<PadOp>(op); pad && pad.getValue())
    pad.setValueAttr(FloatAttr::get(
        narrow, cast<FloatAttr>(pad.getValueAttr()).getValueAsDouble()));
  if (!isa<linalg::LinalgOp>(op))
    return;
  Views views(op);
  op->setOperand(1, tensor::EmptyOp::create(
                        views, views.extentsOf(op->getOperand(1)), narrow));
  for (BlockArgument element : op->getRegion(0).getArguments())
    element.setType(narrow);
}

void Narrowing::addCopy(Value tensor) {
  OpBuilder builder(tensor.getContext());
  builder.setInsertionPointAfterValue(tensor);
  narrowed[tensor] = arith::TruncFOp::create(
      builder, tensor.getLoc(), typeOf(tensor).clone(narrow), tensor);
}

/// What is there in f32 anyway is read as it is.
bool Narrowing::staysWide(Value tensor) const {
  return isWide(tensor) &&
         (isa<BlockArgument>(tensor) || stages.lookup(tensor) != Stage::Call);
}

void Narrowing::widen(OpOperand &use) {
  Value tensor = use.get(), copy = narrowed.lookup(tensor);
  Operation *user = use.getOwner();
  bool keepsWide = staysWide(tensor) || isa<func::ReturnOp>(user);
  if (!copy || isShapeOp(user) || (copy != tensor && keepsWide))
    return;
  OpBuilder builder(user);
  use.set(arith::ExtFOp::create(
      builder, user->getLoc(), typeOf(copy).clone(builder.getF32Type()), copy));
}

void Narrowing::run() {
  findWanted();
  auto ops = llvm::to_vector(llvm::make_pointer_range(body));
  for (Value argument : body.getArguments())
    if (wanted.contains(argument))
      addCopy(argument);
  for (Operation *op : ops) {
    bool isRetyped = becomesNarrow(op);
    // An extreme is of the very numbers that others compare with it.
    bool readsNarrow =
        isRetyped || (isa<ReducingOp>(op) && !staysWide(op->getOperand(0)));
    size_t data = readsNarrow ? dataOf(op).size() : 0;
    for (OpOperand &operand : op->getOpOperands()) {
      if (operand.getOperandNumber() >= data)
        widen(operand);
      else if (Value copy = narrowed.lookup(operand.get()))
        operand.set(copy);
    }
    if (isRetyped)
      retype(op);
    for (Value result : op->getResults())
      if (!isRetyped && wanted.contains(result))
        addCopy(result);
  }
  tile::eraseDeadOps(body);
}

Error convopt::checkPrecision(StringRef precision) {
  if (llvm::is_contained({"f32", "tf32", "f16", "bf16"}, precision))
    return Error::success();
  return makeError("'{0}' is not one of f32, tf32, f16, bf16", precision);
}

void convopt::setPrecision(func::FuncOp function, StringRef precision) {
  Builder builder(function);
  if (precision == "f16" || precision == "bf16")
    Narrowing(function,
              precision == "f16" ? builder.getF16Type() : builder.getBF16Type())
        .run();
  if (precision == "tf32")
    for (TunableOp op : function.getOps<TunableOp>())
      if (isWide(op->getOperand(0)) && !op->hasAttr("precision"))
        op->setAttr("precision", builder.getStringAttr(precision));
}

namespace {
struct SetPrecision : convopt::impl::SetPrecisionPassBase<SetPrecision> {
  using SetPrecisionPassBase::SetPrecisionPassBase;

  void runOnOperation() override {
    if (failed(report(getOperation(), checkPrecision(type))))
      return signalPassFailure();
    for (func::FuncOp function : hostFunctionsOf(getOperation()))
      setPrecision(function, type);
  }
};
} // namespace
