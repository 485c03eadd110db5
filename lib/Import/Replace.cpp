#include "Replace.h"

#include "NamedOps.h"
#include "convopt/Dialect/Tile/ElementTypes.h"

#include "mlir/IR/Verifier.h"

#include <thread>

using namespace convopt;
using namespace convopt::raising;

static void replace(Operation *op, Refusals &refusals, Raise raise) {
  Operation *previous = op->getPrevNode();
  Views views(op);
  Expected<Value> raised = raise(views, op);
  if (!raised) {
    refusals[op] = llvm::toString(raised.takeError());
    while (op->getPrevNode() != previous)
      op->getPrevNode()->erase();
    return;
  }
  op->getResult(0).replaceAllUsesWith(*raised);
  // Looking through an operand leaves views that went unused.
  SmallVector<Operation *> unused;
  for (Operation *built = op; built != previous; built = built->getPrevNode())
    unused.push_back(built);
  bool isUsed = !raised->use_empty();
  eraseDead(unused);
  if (isUsed)
    foldReader(*raised);
}

void raising::replaceEach(Operation *root, Refusals &refusals,
                          function_ref<bool(Operation *)> selects,
                          Raise raise) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (selects(op) && !op->use_empty())
      ops.push_back(op);
  });
  for (Operation *op : ops)
    replace(op, refusals, raise);
}

SetVector<Value> raising::valuesReadBy(Operation *op) {
  SetVector<Value> values;
  op->walk([&](Operation *user) {
    for (Value value : user->getOperands())
      if (!op->isAncestor(value.getParentBlock()->getParentOp()))
        values.insert(value);
  });
  return values;
}

void raising::eraseDead(ArrayRef<Operation *> candidates) {
  SetVector<Operation *> ops(candidates.begin(), candidates.end());
  while (!ops.empty()) {
    Operation *op = ops.pop_back_val();
    if (!isOpTriviallyDead(op))
      continue;
    for (Value operand : valuesReadBy(op))
      if (Operation *source = operand.getDefiningOp())
        ops.insert(source);
    op->erase();
  }
}

Error raising::checkTensors(ValueRange tensors) {
  for (Type type : tensors.getTypes()) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor || tensor.getEncoding())
      return makeError("it works on {0}; use ranked tensors with no encoding",
                       type);
    if (!operandsOf(tensor.getElementType()))
      return makeError("element type {0} is not supported; use {1}",
                       tensor.getElementType(), listOperandTypes());
  }
  return Error::success();
}

Error raising::captureError(MLIRContext *context,
                            function_ref<LogicalResult()> check) {
  std::string message;
  // Handlers belong to the context, which other threads' passes share.
  std::thread::id own = std::this_thread::get_id();
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
    if (std::this_thread::get_id() != own)
      return failure();
    if (message.empty())
      message = diagnostic.str();
    return success();
  });
  return succeeded(check()) ? Error::success() : makeError("{0}", message);
}

Expected<Value> raising::verified(Operation *op) {
  if (Error error = captureError(op->getContext(), [&] { return verify(op); }))
    return error;
  return op->getResult(0);
}
