#include "Layouts.h"

#include "convopt/Support/MLIR.h"
#include "mlir/IR/BuiltinTypes.h"

using namespace convopt;

static std::string spelled(Operation *op, StringRef name,
                           const llvm::Twine &otherwise) {
  auto attribute = op->getAttrOfType<StringAttr>(name);
  return attribute ? attribute.str() : otherwise.str();
}

/// Of the op's leading operands, and last of its result; or none.
static SmallVector<std::string> layoutsOf(Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (name.starts_with("convopt.attention")) {
    // With offsets, a tensor has no batch.
    std::string axes = spelled(op, "layout", "bhld");
    return llvm::map_to_vector(
        std::array<Value, 4>{op->getOperand(0), op->getOperand(1),
                             op->getOperand(2), op->getResult(0)},
        [&](Value tensor) {
          return StringRef(axes)
              .take_back(cast<ShapedType>(tensor.getType()).getRank())
              .str();
        });
  }
  if (!name.consume_front("convopt.conv"))
    return {};
  StringRef axes = StringRef("dhw").take_back(
      cast<ShapedType>(op->getOperand(0).getType()).getRank() - 2);
  std::string input = spelled(op, "layout", "nc" + axes);
  std::string filter =
      spelled(op, "filter_layout", (name == "_transpose" ? "io" : "oi") + axes);
  std::string output = spelled(op, "result_layout", input);
  if (name == "_filter_grad")
    return {input, output, filter};
  return {input, filter, output};
}

/// Whether each element of the results depends on the same one of `operand`.
static bool keepsAxes(OpOperand &operand) {
  Operation *op = operand.getOwner();
  if (auto maps = op->getAttrOfType<ArrayAttr>("indexing_maps"))
    return llvm::all_of(
        maps.getValue().take_back(op->getNumResults()),
        [&](Attribute map) { return map == maps[operand.getOperandNumber()]; });
  return op->hasTrait<OpTrait::Elementwise>();
}

void convopt::nameLayouts(Operation *written, Function &function) {
  Block &body = written->getRegion(0).front();
  DenseMap<Value, std::string> known;
  for (Operation &op : body) {
    if (SmallVector<std::string> layouts = layoutsOf(&op); !layouts.empty()) {
      known[op.getResult(0)] = layouts.pop_back_val();
      for (auto [operand, layout] : llvm::zip(op.getOperands(), layouts))
        known.try_emplace(operand, layout);
    }
    auto kept = llvm::make_filter_range(op.getOpOperands(), keepsAxes);
    auto named = llvm::find_if(kept, [&](OpOperand &operand) {
      return known.contains(operand.get());
    });
    if (named == kept.end())
      continue;
    std::string layout = known.at(named->get());
    for (OpOperand &operand : kept)
      known.try_emplace(operand.get(), layout);
    for (Value result : op.getResults())
      known[result] = layout;
  }
  for (auto [spec, value] : llvm::zip(function.arguments, body.getArguments()))
    spec.layout = known.lookup(value);
  for (auto [spec, value] :
       llvm::zip(function.results, body.getTerminator()->getOperands()))
    spec.layout = known.lookup(value);
}
