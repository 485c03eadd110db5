#include "convopt/Reference/Interpreter.h"

#include "Rules.h"
#include "mlir/IR/AffineMap.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/StringSwitch.h"

using namespace convopt;
using namespace convopt::reference;

bool Interpretation::isAffordable() const {
  double work = 0, elements = 0;
  for (const TensorRef &tensor : tensors) {
    work += tensor->work();
    elements += tensor->size();
  }
  // Finding where an element's terms lie takes as long as a hundred of them.
  return work <= 0x1p31 && elements <= 0x1p24;
}

double Interpretation::workSoFar() const {
  double work = 0;
  for (const TensorRef &tensor : tensors)
    work += tensor->workSoFar();
  return work;
}

void Interpretation::materialize() {
  for (const TensorRef &tensor : tensors)
    tensor->materialize();
}

namespace {
/// Walks a function's body. Indices are computed at once, and tensors lazily.
class Interpreter {
public:
  Expected<Interpretation> run(mlir::Block &body,
                               ArrayRef<TensorRef> arguments);

private:
  std::optional<int64_t> computeIndex(mlir::Operation *op) const;
  TensorRef computeTensor(mlir::Operation *op) const;
  /// `values`, with each `?` taken from the front of `operands`.
  Shape withIndices(Shape values, mlir::ValueRange &operands) const;
  TensorRef extractSlice(mlir::Operation *op) const;
  TensorRef reshape(mlir::Operation *op) const;
  TensorRef uniform(mlir::Operation *op) const;
  /// Fails if the op is not known.
  bool execute(mlir::Operation *op, Interpretation &interpretation);

  llvm::DenseMap<mlir::Value, TensorRef> tensors;
  llvm::DenseMap<mlir::Value, int64_t> indices;
};
} // namespace

static mlir::ShapedType resultType(mlir::Operation *op) {
  return llvm::cast<mlir::ShapedType>(op->getResult(0).getType());
}

Shape Interpreter::withIndices(Shape values, mlir::ValueRange &operands) const {
  for (int64_t &value : values) {
    if (mlir::ShapedType::isDynamic(value)) {
      value = indices.at(operands.front());
      operands = operands.drop_front();
    }
  }
  return values;
}

TensorRef Interpreter::extractSlice(mlir::Operation *op) const {
  TensorRef source = tensors.at(op->getOperand(0));
  mlir::ValueRange operands = op->getOperands().drop_front();
  Shape offsets = withIndices(integers(op, "static_offsets", {}), operands);
  Shape sizes = withIndices(integers(op, "static_sizes", {}), operands);
  Shape strides = withIndices(integers(op, "static_strides", {}), operands);

  // The result's type may leave out axes of one element.
  Shape shape;
  ArrayRef<int64_t> kept = resultType(op).getShape();
  for (auto [size, declared] :
       llvm::zip_equal(sizes, integers(op, "static_sizes", {})))
    if (shape.size() < kept.size() && kept[shape.size()] == declared)
      shape.push_back(size);

  Shape steps = stepsOf(source->shape());
  return std::make_shared<Tensor>(shape, 0, [=](int64_t index) {
    int64_t position = 0;
    for (auto [at, offset, stride, step] :
         llvm::zip_equal(coordinatesOf(index, sizes), offsets, strides, steps))
      position += (offset + at * stride) * step;
    return (*source)[position];
  });
}

TensorRef Interpreter::reshape(mlir::Operation *op) const {
  TensorRef source = tensors.at(op->getOperand(0));
  mlir::ValueRange operands = op->getOperands().drop_front();
  Shape shape = withIndices(integers(op, "static_output_shape", {}), operands);
  if (op->getName().getStringRef() == "tensor.collapse_shape") {
    ArrayRef<int64_t> rest = source->shape();
    for (auto group : op->getAttrOfType<mlir::ArrayAttr>("reassociation")
                          .getAsRange<mlir::ArrayAttr>()) {
      shape.push_back(llvm::product_of(rest.take_front(group.size())));
      rest = rest.drop_front(group.size());
    }
  }
  return std::make_shared<Tensor>(
      shape, 0, [source](int64_t index) { return (*source)[index]; });
}

/// A splat, or an empty tensor, which is unknown throughout.
TensorRef Interpreter::uniform(mlir::Operation *op) const {
  mlir::ValueRange operands = op->getOperands();
  Estimate element = {0, INFINITY};
  if (op->getName().getStringRef() == "tensor.splat") {
    element = (*tensors.at(operands.front()))[0];
    operands = operands.drop_front();
  }
  return std::make_shared<Tensor>(
      withIndices(Shape(resultType(op).getShape()), operands), 0,
      [element](int64_t) { return element; });
}

std::optional<int64_t> Interpreter::computeIndex(mlir::Operation *op) const {
  StringRef name = op->getName().getStringRef();
  if (name == "arith.constant")
    return integer(op, "value", 0);
  if (name == "arith.index_cast")
    return indices.lookup(op->getOperand(0));
  if (name == "affine.apply") {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](mlir::Value v) {
      return mlir::getAffineConstantExpr(indices.lookup(v), op->getContext());
    });
    mlir::AffineMap map =
        op->getAttrOfType<mlir::AffineMapAttr>("map").getValue();
    return llvm::cast<mlir::AffineConstantExpr>(
               map.getResult(0).replaceDimsAndSymbols(
                   ArrayRef(operands).take_front(map.getNumDims()),
                   ArrayRef(operands).drop_front(map.getNumDims())))
        .getValue();
  }
  if (op->getNumOperands() != 2)
    return std::nullopt;
  int64_t right = indices.lookup(op->getOperand(1));
  if (name == "tensor.dim")
    return tensors.at(op->getOperand(0))->shape()[right];
  int64_t left = indices.lookup(op->getOperand(0));
  if (name == "arith.addi")
    return left + right;
  if (name == "arith.subi")
    return left - right;
  if (name == "arith.muli")
    return left * right;
  if ((name == "arith.divsi" || name == "arith.divui") && right > 0)
    return left / right;
  if (name == "arith.floordivsi" && right > 0)
    return llvm::divideFloorSigned(left, right);
  if (name == "arith.ceildivsi" && right > 0)
    return llvm::divideCeilSigned(left, right);
  return std::nullopt;
}

TensorRef Interpreter::computeTensor(mlir::Operation *op) const {
  StringRef name = op->getName().getStringRef();
  if (name == "tensor.empty" || name == "tensor.splat")
    return uniform(op);
  if (name == "tensor.extract_slice")
    return extractSlice(op);
  if (name == "tensor.expand_shape" || name == "tensor.collapse_shape")
    return reshape(op);
  if (name == "tensor.cast")
    return tensors.at(op->getOperand(0));
  if (name == "convopt.resize")
    return resize(
        op, tensors.at(op->getOperand(0)),
        llvm::map_to_vector(op->getOperands().drop_front(),
                            [&](mlir::Value v) { return indices.at(v); }));

  using Rule = TensorRef (*)(mlir::Operation *, ArrayRef<TensorRef>);
  Rule rule = llvm::StringSwitch<Rule>(name)
                  .Case("arith.constant", constant)

                  .Case("convopt.concat", concat)
                  .Case("convopt.conv", conv)
                  .Case("convopt.conv_filter_grad", convFilterGrad)
                  .Case("convopt.conv_transpose", convTranspose)
                  .Case("convopt.gather", gather)
                  .Case("convopt.im2win", im2win)
                  .Case("convopt.iota", iota)
                  .Case("convopt.pad", pad)
                  .Case("convopt.matmul", matmul)
                  .Case("convopt.norm", norm)
                  .Case("convopt.pool", pool)
                  .Case("convopt.reduce", reduce)
                  .Case("convopt.softmax", softmax)
                  .Cases({"linalg.broadcast", "linalg.fill"}, broadcast)
                  .Case("linalg.transpose", transpose)
                  .Default(elementwise);
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](mlir::Value v) { return tensors.lookup(v); });
  return llvm::is_contained(operands, nullptr) ? nullptr : rule(op, operands);
}

bool Interpreter::execute(mlir::Operation *op, Interpretation &interpretation) {
  if (op->getNumResults() == 0)
    return false;
  if (mlir::Type type = op->getResult(0).getType();
      type.isIndex() || type.isInteger(64)) {
    std::optional<int64_t> index = computeIndex(op);
    indices[op->getResult(0)] = index.value_or(0);
    return index.has_value();
  }

  StringRef name = op->getName().getStringRef();
  auto lookup = [&](mlir::Value value) { return tensors.lookup(value); };
  SmallVector<TensorRef> results =
      name == "linalg.generic"        ? generic(op, lookup)
      : name == "convopt.elementwise" ? chain(op, lookup)
      : name == "convopt.attention"
          ? attention(op, llvm::map_to_vector(op->getOperands(), lookup))
      : name == "convopt.attention_grad"
          ? attentionGrad(op, llvm::map_to_vector(op->getOperands(), lookup))
          : SmallVector<TensorRef>{computeTensor(op)};
  if (results.size() != op->getNumResults() || !results.front())
    return false;
  for (auto [value, tensor] : llvm::zip_equal(op->getResults(), results)) {
    tensors[value] = tensor;
    // What reads nothing is as cheap to ask as to store.
    if (name != "tensor.empty" && name != "arith.constant" &&
        name != "convopt.iota")
      interpretation.tensors.push_back(tensor);
  }
  return true;
}

/// A tensor owns those that it reads, so freeing one recurses. So does asking
/// for an element that is not stored, with far larger frames.
constexpr int kMaxChain = 20'000, kMaxLazyChain = 5'000;

static Error refuseChain(int limit) {
  return makeError("the reference cannot follow a chain of more than {0} ops "
                   "on tensors of this size; run without --check",
                   limit);
}

Expected<Interpretation> Interpreter::run(mlir::Block &body,
                                          ArrayRef<TensorRef> arguments) {
  Interpretation interpretation{arguments.vec(), {}};
  for (auto [value, tensor] : llvm::zip_equal(body.getArguments(), arguments))
    tensors[value] = tensor;
  // An assertion and its condition are the runtime's to check.
  llvm::DenseSet<mlir::Operation *> needed = {&body.back()};
  for (mlir::Operation &op : llvm::reverse(body))
    if (needed.contains(&op))
      op.walk([&](mlir::Operation *user) {
        for (mlir::Value operand : user->getOperands())
          needed.insert(operand.getDefiningOp());
      });
  llvm::DenseMap<mlir::Operation *, int> lengths;
  int longest = 0;
  for (mlir::Operation &op : llvm::drop_end(body)) {
    if (!needed.contains(&op))
      continue;
    int length = 0;
    for (mlir::Value operand : op.getOperands())
      length = std::max(length, lengths.lookup(operand.getDefiningOp()));
    longest = std::max(longest, lengths[&op] = length + 1);
    if (longest > kMaxChain)
      return refuseChain(kMaxChain);
    if (!execute(&op, interpretation))
      return makeError("the reference cannot compute this '{0}'; run without "
                       "--check",
                       op.getName().getStringRef());
  }
  if (longest > kMaxLazyChain && !interpretation.isAffordable())
    return refuseChain(kMaxLazyChain);
  for (mlir::Value value : body.back().getOperands())
    interpretation.results.push_back(tensors.at(value));
  return interpretation;
}

Expected<Interpretation> reference::interpret(mlir::Operation *function,
                                              ArrayRef<TensorRef> arguments) {
  return Interpreter().run(function->getRegion(0).front(), arguments);
}
