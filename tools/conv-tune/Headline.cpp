#include "Headline.h"

#include "convopt/Compiler/Source.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/ConvOpt/Storage.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/CastInterfaces.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace convopt;

/// An epilogue with more kinds of op than this is cut short.
constexpr size_t kMostFusedShown = 5;

/// "8x?x64", and the element type too if it is not `usual`.
static std::string shapeOf(Type type, Type usual) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::ListSeparator separator("x");
  for (int64_t extent : cast<ShapedType>(type).getShape())
    stream << separator
           << (ShapedType::isDynamic(extent) ? "?" : std::to_string(extent));
  if (Type element = mlir::getElementTypeOrSelf(type); element != usual)
    stream << separator << element;
  return text;
}

/// With no types or quotes. A list of equal values is one value.
static std::string spell(Attribute attribute) {
  return llvm::TypeSwitch<Attribute, std::string>(attribute)
      .Case([](mlir::StringAttr text) { return text.str(); })
      .Case([](mlir::BoolAttr flag) {
        return flag.getValue() ? "true" : "false";
      })
      .Case([](mlir::IntegerAttr number) {
        return std::to_string(number.getInt());
      })
      .Case([](mlir::FloatAttr number) {
        std::string text;
        llvm::raw_string_ostream(text)
            << llvm::format("%.3g", number.getValueAsDouble());
        return text;
      })
      .Case([](mlir::ArrayAttr list) {
        auto items = llvm::map_to_vector(list, spell);
        return !items.empty() && llvm::all_equal(items)
                   ? items.front()
                   : "[" + llvm::join(items, ",") + "]";
      })
      .Default([](Attribute) { return ""; });
}

/// The layout, and then the attributes that say something.
static SmallVector<std::string> notableAttributes(Operation *op) {
  SmallVector<std::string> words;
  if (Attribute layout = op->getAttr("layout"))
    words.push_back(spell(layout));
  for (mlir::NamedAttribute attribute : op->getAttrs()) {
    StringRef name = attribute.getName();
    std::string value = spell(attribute.getValue());
    bool isNotable =
        llvm::StringSwitch<bool>(name)
            .Cases({"layout", "filter_layout", "operandSegmentSizes"}, false)
            .Case("result_layout",
                  attribute.getValue() != op->getAttr("layout"))
            .Cases({"strides", "dilations", "groups"}, value != "1")
            .Case("pads", value != "0")
            .Case("precision", value != "f32")
            .Default(true);
    if (isNotable)
      words.push_back(name.str() + (value.empty() ? "" : "=" + value));
  }
  return words;
}

/// The names of those that it has. They are its last operands.
static SmallVector<StringRef> optionalOperands(Operation *op) {
  SmallVector<StringRef> names;
  auto add = [&](StringRef name, Value operand) {
    if (operand)
      names.push_back(name);
  };
  llvm::TypeSwitch<Operation *>(op)
      .Case<ConvOp, ConvTransposeOp, MatmulOp>(
          [&](auto biased) { add("bias", biased.getBias()); })
      .Case([&](AttentionLike attention) {
        if (auto gradient = dyn_cast<AttentionGradOp>(op))
          add("lse_grad", gradient.getLseGrad());
        add("mask", attention.getMask());
        add("kv_lengths", attention.getKvLengths());
        if (auto forward = dyn_cast<AttentionOp>(op))
          add("sinks", forward.getSinks());
        add("block_table", attention.getBlockTable());
        add("cu_seqlens_q", attention.getCuSeqlensQ());
        add("cu_seqlens_k", attention.getCuSeqlensK());
      });
  return names;
}

/// Each kind of arithmetic in the epilogue once, in order.
static SmallVector<StringRef> fusedOps(func::FuncOp function) {
  llvm::SetVector<StringRef> names;
  for (TunableOp second : llvm::drop_begin(function.getOps<TunableOp>()))
    names.insert(second->getName().stripDialect());
  for (ElementwiseOp link : function.getOps<ElementwiseOp>())
    for (Operation &op : link->getRegion(0).front().without_terminator())
      if (op.getNumOperands() != 0 && !isa<mlir::CastOpInterface>(op))
        names.insert(op.getName().stripDialect());
  SmallVector<StringRef> shown(names.getArrayRef().take_front(kMostFusedShown));
  if (names.size() > kMostFusedShown)
    shown.push_back("...");
  return shown;
}

static std::string headlineOf(func::FuncOp function, Operation *op,
                              StringRef bounds) {
  Type element = mlir::getElementTypeOrSelf(op->getOperand(0));
  SmallVector<StringRef> extras = optionalOperands(op);
  auto operands = llvm::map_to_vector(
      op->getOperands().drop_back(extras.size()),
      [&](Value operand) { return shapeOf(operand.getType(), element); });
  llvm::append_range(extras, fusedOps(function));
  SmallVector<std::string> details = notableAttributes(op);
  if (!bounds.empty())
    details.push_back(bounds.str());

  std::string line =
      llvm::formatv("{0} {1} {2} -> {3}", op->getName().stripDialect(), element,
                    llvm::join(operands, ", "),
                    shapeOf(function.getResultTypes().front(), element));
  if (!details.empty())
    line += " (" + llvm::join(details, ", ") + ")";
  if (!extras.empty())
    line += " + " + llvm::join(extras, ", ");
  return line;
}

Headlines::Headlines() : context(mlir::MLIRContext::Threading::DISABLED) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.getDiagEngine().registerHandler([](mlir::Diagnostic &) {});
}

std::string Headlines::of(StringRef key) {
  // The bounds of the run-time sizes follow the function.
  std::string text = key.take_front(key.rfind('}') + 1).str();
  StringRef bounds = key.drop_front(text.size()).trim();
  // An imported key may hold anything.
  if (llvm::errorToBool(checkNesting({text, "key"})))
    return key.str();
  auto module = mlir::parseSourceString<ModuleOp>(text, &context);
  auto function = module ? module->lookupSymbol<func::FuncOp>("main") : nullptr;
  if (!function || function.getNumResults() == 0 ||
      !isa<mlir::RankedTensorType>(function.getResultTypes().front()))
    return key.str();
  auto ops = function.getOps<TunableOp>();
  return ops.empty() ? key.str() : headlineOf(function, *ops.begin(), bounds);
}

std::string convopt::timedShapes(const Problem &problem) {
  if (problem.typicalSizes.empty())
    return "";
  auto timed = [&](Value tensor) {
    auto extent = [&](const Size &size) {
      return std::to_string(size.evaluate(problem.typicalSizes));
    };
    return llvm::join(llvm::map_to_vector(sizesOf(tensor), extent), "x");
  };
  Operation *op = problem.op();
  auto operands = llvm::map_to_vector(
      op->getOperands().drop_back(optionalOperands(op).size()), timed);
  return llvm::join(operands, ", ") + " -> " +
         timed(op->getBlock()->getTerminator()->getOperand(0));
}
