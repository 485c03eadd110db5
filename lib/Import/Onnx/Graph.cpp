// Walks an ONNX graph, and has each node's rule build its outputs.
//
// Only nodes that an output needs count. Calls of the model's own functions are
// inlined, and so is the branch that an `If` is known to take.

#include "Node.h"

#include "convopt/Import/Onnx.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringSet.h"

#include <deque>

using namespace convopt;
using namespace convopt::onnx;

constexpr int64_t kLatestOpset = 29;
constexpr size_t kMaxCallDepth = 64, kMaxNodes = 1'000'000, kMaxRank = 64;

static const Rules &allRules() {
  static const Rules rules = [] {
    Rules all;
    for (auto add : {addElementwiseRules, addShapeRules, addIndexingRules,
                     addLayerRules, addProductRules, addAttentionRules})
      add(all);
    return all;
  }();
  return rules;
}

static std::string opOf(const NodeProto &node) {
  return node.domain.empty() ? node.op.str()
                             : (node.domain + "." + node.op).str();
}

static std::string describe(const NodeProto &node) {
  if (node.name.empty() && !node.outputs.empty())
    return llvm::formatv("the {0} node that gives '{1}'", opOf(node),
                         node.outputs.front());
  return llvm::formatv("node '{0}' ({1})", node.name, opOf(node));
}

//===----------------------------------------------------------------------===//
// The order of nodes
//===----------------------------------------------------------------------===//

/// The names that `node` reads, also from within its graphs.
static void collectInputs(const NodeProto &node,
                          SmallVectorImpl<StringRef> &names) {
  names.append(node.inputs);
  for (const AttributeProto &attribute : node.attributes) {
    if (!attribute.graph)
      continue;
    for (const NodeProto &inner : attribute.graph->nodes)
      collectInputs(inner, names);
    for (const ValueInfoProto &output : attribute.graph->outputs)
      names.push_back(output.name);
  }
}

/// The nodes that the outputs need, each after those that it reads, and
/// otherwise in the file's order. Tools that edit graphs leave them unsorted.
static std::vector<const NodeProto *> scheduleOf(const GraphProto &graph) {
  llvm::StringMap<const NodeProto *> producers;
  for (const NodeProto &node : graph.nodes)
    for (StringRef name : node.outputs)
      if (!name.empty() && !producers.try_emplace(name, &node).second)
        refuse("{0} gives '{1}', but so does {2}", describe(node), name,
               describe(*producers[name]));

  DenseMap<const NodeProto *, SmallVector<const NodeProto *, 2>> sources;
  auto producersOf = [&](ArrayRef<StringRef> names) {
    SmallVector<const NodeProto *, 2> found;
    for (StringRef name : names)
      if (const NodeProto *producer = producers.lookup(name))
        found.push_back(producer);
    return found;
  };
  auto pending = producersOf(
      llvm::map_to_vector(graph.outputs, std::mem_fn(&ValueInfoProto::name)));
  while (!pending.empty()) {
    const NodeProto *node = pending.pop_back_val();
    if (sources.contains(node))
      continue;
    SmallVector<StringRef> names;
    collectInputs(*node, names);
    pending.append(sources[node] = producersOf(names));
  }

  SetVector<const NodeProto *, std::vector<const NodeProto *>> order, path;
  for (const NodeProto &root : graph.nodes) {
    if (sources.contains(&root) && !order.contains(&root))
      path.insert(&root);
    while (!path.empty()) {
      auto &waiting = sources[path.back()];
      if (waiting.empty())
        order.insert(path.pop_back_val());
      else if (const NodeProto *next = waiting.pop_back_val();
               !order.contains(next) && !path.insert(next))
        refuse("{0} depends on its own output", describe(*next));
    }
  }
  return order.takeVector();
}

//===----------------------------------------------------------------------===//
// Nodes
//===----------------------------------------------------------------------===//

namespace {
/// The names of one graph.
struct Scope {
  /// Where a branch finds the other names.
  Scope *outer = nullptr;
  /// Within a function: the node that called it.
  const Node *caller = nullptr;
  llvm::StringMap<Tensor> tensors = {};
  llvm::StringMap<const TensorProto *> initializers = {};
};

class Importer {
public:
  Importer(const ModelProto &model, Weights weights, func::ReturnOp end)
      : model(model), weights(std::move(weights)), b(end), end(end) {}

  void run(const llvm::StringMap<int64_t> &fixedSizes);
  /// That of the node or the value at hand.
  Location place() const { return b.getLoc(); }

private:
  void enter(const Twine &place) {
    b.setLoc(NameLoc::get(b.getStringAttr(place)));
  }
  const FunctionProto *functionOf(const NodeProto &node) const;
  void requireSupported(const GraphProto &graph);
  Tensor lookup(StringRef name, Scope &scope);
  Tensor addArgument(const ValueInfoProto &input,
                     const llvm::StringMap<int64_t> &fixedSizes);
  Value resultOf(const ValueInfoProto &output, const Tensor &tensor);

  Outputs importGraph(const GraphProto &graph, Scope &scope);
  void importNode(const NodeProto &proto, Scope &scope);
  Outputs importCall(const FunctionProto &function, Node &node);
  Outputs importIf(const Node &node, Scope &scope);

  const ModelProto &model;
  Weights weights;
  Tensors b;
  func::ReturnOp end;
  /// Tensors point at these.
  std::deque<Node> nodes;
  size_t callDepth = 0;
};
} // namespace

const FunctionProto *Importer::functionOf(const NodeProto &node) const {
  if (node.domain.empty() && allRules().contains(node.op))
    return nullptr;
  for (const FunctionProto &function : model.functions)
    if (function.name == node.op && function.domain == node.domain &&
        function.overload == node.overload)
      return &function;
  return nullptr;
}

/// Names every op that has no rule. Branches are checked once they are taken.
void Importer::requireSupported(const GraphProto &graph) {
  llvm::MapVector<std::string, std::vector<const NodeProto *>,
                  llvm::StringMap<unsigned>>
      missing;
  SetVector<const GraphProto *> graphs;
  graphs.insert(&graph);
  for (size_t next = 0; next < graphs.size(); ++next) {
    for (const NodeProto *node : scheduleOf(*graphs[next])) {
      if (const FunctionProto *function = functionOf(*node))
        graphs.insert(&function->body);
      else if (!node->domain.empty() ||
               !(node->op == "If" || allRules().contains(node->op)))
        missing[opOf(*node)].push_back(node);
    }
  }
  SmallVector<std::string> lines;
  for (const auto &[op, users] : missing)
    lines.push_back(
        "\n  " + describe(*users.front()) +
        (users.size() > 1
             ? llvm::formatv(", and {0} more", users.size() - 1).str()
             : ""));
  if (!lines.empty())
    refuse("{0} not supported; export the model without {1}, or cut it "
           "there:{2}",
           lines.size() > 1 ? std::to_string(lines.size()) + " ops are"
                            : "an op is",
           lines.size() > 1 ? "them" : "it", llvm::join(lines, ""));
}

Tensor Importer::lookup(StringRef name, Scope &scope) {
  if (auto found = scope.tensors.find(name); found != scope.tensors.end()) {
    if (!found->second && !scope.caller)
      refuse("'{0}' is an optional output of its node, and is not supported",
             name);
    return found->second;
  }
  if (const TensorProto *initializer = scope.initializers.lookup(name))
    return scope.tensors[name] = load(*initializer, weights, b.getContext());
  if (!scope.outer)
    refuse("it needs '{0}', but no node, input or initializer has that name",
           name);
  return lookup(name, *scope.outer);
}

Outputs Importer::importCall(const FunctionProto &function, Node &node) {
  if (++callDepth > kMaxCallDepth)
    refuse("calls of functions nest more than {0} deep", kMaxCallDepth);
  for (const AttributeProto &attribute : function.defaults)
    node.attributes.emplace_back(attribute.name, &attribute);
  Scope scope{.caller = &node};
  for (auto [index, input] : llvm::enumerate(function.body.inputs))
    scope.tensors[input.name] = node.optional(index);
  Outputs outputs = importGraph(function.body, scope);
  --callDepth;
  return outputs;
}

Outputs Importer::importIf(const Node &node, Scope &scope) {
  std::optional<double> condition = node[0].uniform();
  if (!condition)
    refuse("its condition is known only when the model runs, but a program "
           "cannot branch; if it depends on a dim_param, fix that with "
           "--dim=NAME=SIZE");
  StringRef name = *condition != 0 ? "then_branch" : "else_branch";
  const AttributeProto *branch = node.attribute(name);
  if (!branch || !branch->graph)
    refuse("the attribute '{0}' is missing", name);
  requireSupported(*branch->graph);
  Scope inner{&scope, scope.caller};
  return importGraph(*branch->graph, inner);
}

void Importer::importNode(const NodeProto &proto, Scope &scope) {
  enter(describe(proto));
  if (nodes.size() == kMaxNodes)
    refuse("the model has more than {0} nodes", kMaxNodes);
  Node &node = nodes.emplace_back(proto.op, *model.opset, proto.outputs.size());
  node.weights = &weights;
  for (StringRef name : proto.inputs)
    node.inputs.push_back(name.empty() ? Tensor() : lookup(name, scope));
  for (const AttributeProto &own : proto.attributes)
    if (const AttributeProto *value =
            own.reference.empty() || !scope.caller
                ? &own
                : scope.caller->attribute(own.reference))
      node.attributes.emplace_back(own.name, value);

  if (node.opset < 7 && node.attribute("broadcast") && node.attribute("axis"))
    refuse("it broadcasts by the rules of opset {0}; convert the model with "
           "onnx.version_converter",
           node.opset);

  Outputs outputs;
  if (const FunctionProto *function = functionOf(proto))
    outputs = importCall(*function, node);
  else if (proto.op == "If")
    outputs = importIf(node, scope);
  else if (std::optional<Tensor> attention = recognizeAttention(b, node))
    outputs = *attention;
  else if (std::optional<Tensor> norm = recognizeGroupNorm(b, node))
    outputs = *norm;
  else {
    outputs = allRules().at(proto.op)(b, node);
    // What a node hands on unchanged keeps its origin.
    if (!outputs.empty() && !outputs.front().origin)
      outputs.front().origin = &node;
  }

  outputs.resize(proto.outputs.size());
  for (auto [name, tensor] : llvm::zip_equal(proto.outputs, outputs)) {
    if (size_t(tensor.rank()) > kMaxRank)
      refuse("'{0}' has {1} axes, but the limit is {2}", name, tensor.rank(),
             kMaxRank);
    if (!name.empty() && (scope.initializers.contains(name) ||
                          !scope.tensors.try_emplace(name, tensor).second))
      refuse("it gives '{0}', which is an input or an initializer already",
             name);
  }
}

Outputs Importer::importGraph(const GraphProto &graph, Scope &scope) {
  if (graph.hasSparseInitializers)
    refuse("sparse initializers are not supported; save them dense");
  for (const TensorProto &initializer : graph.initializers)
    scope.initializers[initializer.name] = &initializer;
  for (const NodeProto *node : scheduleOf(graph))
    importNode(*node, scope);
  Outputs outputs;
  for (const ValueInfoProto &output : graph.outputs) {
    enter("output '" + output.name + "'");
    outputs.push_back(lookup(output.name, scope));
  }
  return outputs;
}

//===----------------------------------------------------------------------===//
// The function
//===----------------------------------------------------------------------===//

static Type declaredType(const ValueInfoProto &value, MLIRContext *context) {
  Type element = elementTypeOf(value.type, context);
  if (!element)
    refuse("it has {0}, but must be a tensor of float, float16, bfloat16, "
           "int32, int64 or bool",
           nameOf(value.type));
  return element;
}

Tensor Importer::addArgument(const ValueInfoProto &input,
                             const llvm::StringMap<int64_t> &fixedSizes) {
  enter("input '" + input.name + "'");
  Type element = declaredType(input, b.getContext());
  if (!input.shape || input.shape->size() > kMaxRank)
    refuse("it needs a shape, of at most {0} axes; an extent that varies may "
           "be a dim_param",
           kMaxRank);
  auto function = cast<func::FuncOp>(end->getParentOp());
  unsigned number = function.getNumArguments();
  Shape declared, shape;
  SmallVector<StringRef> params;
  for (auto [value, param] : *input.shape) {
    // Some exporters write -1, or "?", for an extent that has no name.
    bool isOpen = !value || value < 0;
    params.push_back(isOpen && param != "?" ? param : "");
    std::string name =
        params.back().empty()
            ? llvm::formatv("arg{0}_{1}", number, declared.size()).str()
            : param.str();
    if (value > kMaxExtent)
      refuse("extent {0} exceeds the limit of {1}", *value, kMaxExtent);
    if (isOpen && !llvm::is_contained(b.names, name))
      b.names.push_back(name);
    declared.push_back(
        isOpen ? Size::symbol(llvm::find(b.names, name) - b.names.begin())
               : *value);
    shape.push_back(isOpen && fixedSizes.contains(name) ? fixedSizes.at(name)
                                                        : declared.back());
  }
  RankedTensorType type = tensorType(declared, element);
  (void)function.insertArgument(number, type, {}, b.getLoc());
  if (!type.hasStaticShape())
    function.setArgAttr(number, kDimsAttr, b.getStrArrayAttr(params));
  return b.hold(function.getArgument(number), shape);
}

Value Importer::resultOf(const ValueInfoProto &output, const Tensor &tensor) {
  enter("output '" + output.name + "'");
  if (output.type != DataType::Undefined &&
      declaredType(output, b.getContext()) != tensor.element)
    refuse("it is declared as {0}, but the graph gives {1}",
           nameOf(output.type), tensor.element);
  // Those who edit a model's inputs seldom edit these, and runtimes let it
  // pass.
  auto agrees = [](const ValueInfoProto::Dimension &declared,
                   const Size &size) {
    return declared.value.value_or(-1) < 0 || !size.constant() ||
           size == *declared.value;
  };
  if (output.shape && !llvm::equal(*output.shape, tensor.shape, agrees))
    emitWarning(b.getLoc())
        << "the graph gives it the shape " << b.describe(tensor.shape)
        << ", which is not the one that is declared";
  return b.valueOf(tensor);
}

void Importer::run(const llvm::StringMap<int64_t> &fixedSizes) {
  if (!model.graph || !model.opset || model.graph->outputs.empty())
    refuse("this is no whole ONNX model: it has no {0}; export or download it "
           "again",
           !model.graph ? "graph" : (!model.opset ? "opset" : "output"));
  if (model.opset > kLatestOpset)
    emitWarning(b.getLoc()) << "the model has opset " << *model.opset
                            << ", but is read as of opset " << kLatestOpset;
  const GraphProto &graph = *model.graph;
  requireSupported(graph);

  Scope scope;
  llvm::StringSet<> initialized;
  for (const TensorProto &initializer : graph.initializers)
    initialized.insert(initializer.name);
  for (const ValueInfoProto &input : graph.inputs)
    if (!initialized.contains(input.name) &&
        !scope.tensors.try_emplace(input.name, addArgument(input, fixedSizes))
             .second)
      refuse("an earlier input has the same name");

  Outputs outputs = importGraph(graph, scope);
  for (auto [output, tensor] : llvm::zip_equal(graph.outputs, outputs))
    end.getOperandsMutable().append(resultOf(output, tensor));
  auto function = cast<func::FuncOp>(end->getParentOp());
  function.setType(
      b.getFunctionType(function.getArgumentTypes(), end.getOperandTypes()));
  tile::eraseDeadOps(function.front());
}

bool convopt::isOnnx(llvm::MemoryBufferRef file) {
  // That byte announces the first field, and is none that MLIR starts with.
  return file.getBufferIdentifier().ends_with_insensitive(".onnx") ||
         file.getBuffer().starts_with("\x08");
}

Error convopt::refuseOtherModels(llvm::MemoryBufferRef file) {
  StringRef name = file.getBufferIdentifier(), bytes = file.getBuffer();
  if (bytes.starts_with("version https://git-lfs"))
    return makeError("'{0}' is only a Git LFS pointer; fetch the file with git "
                     "lfs pull",
                     name);
  if (name.ends_with(".pt2") || bytes.starts_with("PK\x03\x04"))
    return makeError(
        "'{0}' is an archive, as PyTorch saves them; in Python, "
        "convert it with convopt.export(torch.export.load(\"{0}\"), "
        "\"model.mlir\")",
        name);
  return Error::success();
}

bool convopt::hasExternalData(llvm::MemoryBufferRef file) {
  try {
    return isOnnx(file) && parseModel(file.getBuffer()).hasExternalData;
  } catch (const Refusal &) {
    return false;
  }
}

OwningOpRef<ModuleOp>
convopt::importOnnx(std::shared_ptr<const llvm::MemoryBuffer> file,
                    MLIRContext *context,
                    const llvm::StringMap<int64_t> &fixedSizes) {
  context
      ->loadDialect<ConvOptDialect, func::FuncDialect, linalg::LinalgDialect>();
  Location nowhere = UnknownLoc::get(context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(nowhere);
  auto builder = ImplicitLocOpBuilder::atBlockEnd(nowhere, module->getBody());
  auto function =
      func::FuncOp::create(builder, "main", builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(function.addEntryBlock());

  ModelProto model;
  Importer importer(model, Weights(file), func::ReturnOp::create(builder));
  try {
    model = parseModel(file->getBuffer());
    importer.run(fixedSizes);
  } catch (const Refusal &refusal) {
    emitError(importer.place(), refusal.message);
    return {};
  }
  return failed(verify(*module)) ? nullptr : std::move(module);
}
