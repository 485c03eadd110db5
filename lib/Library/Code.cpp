// A library's one C file: the launch core, each target's plan as constant data,
// and a few lines for each exported function.

#include "Parts.h"

#include "convopt/Program/Elements.h"
#include "convopt/Program/Plan.h"
#include "convopt/Runtime/Weights.h"
#include "llvm/Support/xxhash.h"

using namespace convopt;
using namespace convopt::library;

namespace {
/// Kernels or constants, each stored once.
class Data {
public:
  /// A pointer is the C expression `base`, and then an offset from `start` on.
  Data(StringRef base, size_t start) : size(start), base(base) {}

  /// A pointer to `bytes`, which a zero follows. They must outlive this.
  std::string pointerTo(StringRef bytes) {
    auto [entry, isNew] = offsets.try_emplace(bytes, size);
    if (isNew) {
      // Aligned, because the driver reads a cubin's ELF headers in place.
      static constexpr char kZeros[16] = {};
      StringRef padding(kZeros, sizeof kZeros - bytes.size() % sizeof kZeros);
      contents.insert(contents.end(), {bytes, padding});
      size += bytes.size() + padding.size();
    }
    return base.str() + std::to_string(entry->second);
  }

  std::vector<StringRef> contents;
  size_t size;

private:
  StringRef base;
  std::map<StringRef, size_t> offsets;
};

/// Spells a plan as initialisers, each in the order of its struct's fields.
class Speller {
public:
  Speller(Data &data, Data &constants, const Images &images,
          ArrayRef<unsigned> ofKernels)
      : data(data), constants(constants), images(images), ofKernels(ofKernels) {
  }

  std::string spell(const ConvOptRtPlan &plan) {
    kernels = plan.kernels;
    return fields(list("Kernel", plan.kernels, plan.kernelCount),
                  list("Constant", plan.constants, plan.constantCount),
                  list("Launch", plan.setup, plan.setupCount),
                  list("Function", plan.functions, plan.functionCount),
                  list("Node", plan.nodes, plan.nodeCount));
  }

private:
  template <typename... Fields>
  std::string fields(const Fields &...values) {
    return "{" + llvm::join(std::vector<std::string>{spell(values)...}, ", ") +
           "}";
  }
  /// A pointer, and a length. It is spelled when `fields` gets to it, so that
  /// the data's order does not depend on that of evaluating arguments.
  template <typename T>
  struct List {
    StringRef type;
    ArrayRef<T> items;
  };
  template <typename T>
  List<T> list(StringRef type, const T *items, uint32_t count) {
    return {type, {items, count}};
  }
  template <typename T>
  std::string spell(const List<T> &list) {
    if (list.items.empty())
      return "NULL, 0";
    std::string text = ("(const ConvOptRt" + list.type + "[]){").str();
    for (const T &item : list.items)
      text += "\n" + spell(item) + ",";
    return text + "}, " + std::to_string(list.items.size());
  }
  template <typename T, size_t N>
  std::string spell(const T (&items)[N]) {
    return llvm::formatv("{{{0}}", llvm::make_range(items, items + N));
  }
  std::string spell(const std::string &code) { return code; }
  /// C reads a negative number as the negation of a positive one.
  std::string spell(int64_t value) {
    return value == INT64_MIN ? "INT64_MIN" : std::to_string(value);
  }

  std::string spell(const ConvOptRtNode &node) {
    return fields(node.op, node.left, node.right, node.value);
  }
  std::string spell(const ConvOptRtRequirement &need) {
    return fields(need.value, need.min, need.max, quote(need.what));
  }
  std::string spell(const ConvOptRtTensor &tensor) {
    return fields(tensor.elements, tensor.alignment, tensor.isWeight,
                  quote(tensor.what));
  }
  std::string spell(const ConvOptRtParameter &parameter) {
    return fields(parameter.base, parameter.index, parameter.offset);
  }
  std::string spell(const ConvOptRtTensorMap &map) {
    return fields(map.address, map.isIm2col, map.type, map.swizzle, map.rank,
                  map.sizes, map.strides, map.box, map.elementStrides,
                  map.lowerCorner, map.upperCorner);
  }
  std::string spell(const ConvOptRtLaunch &launch) {
    return fields(launch.kernel, launch.blocks,
                  list("Parameter", launch.parameters, launch.parameterCount),
                  list("TensorMap", launch.tensorMaps, launch.tensorMapCount));
  }
  std::string spell(const ConvOptRtVariant &variant) {
    return fields(
        list("Requirement", variant.requirements, variant.requirementCount),
        list("Launch", variant.launches, variant.launchCount),
        variant.workspaceBytes, variant.multipleCount);
  }
  std::string spell(const ConvOptRtCopy &copy) {
    return fields(copy.tensor, copy.offset, copy.bytes);
  }
  std::string spell(const ConvOptRtFunction &function) {
    return fields(
        list("Requirement", function.sizes, function.sizeCount),
        list("Tensor", function.tensors, function.tensorCount),
        list("Variant", function.variants, function.variantCount),
        list("Copy", function.copies, function.copyCount),
        list("Launch", function.preparation, function.preparationCount),
        function.packedBytes);
  }
  std::string spell(const ConvOptRtKernel &kernel) {
    const Image &image = images.all[ofKernels[&kernel - kernels]];
    std::string cubin =
        image.architecture ? data.pointerTo(image.cubin.bytes) : "NULL";
    return fields(quote(image.name), cubin, data.pointerTo(image.ptx),
                  kernel.threads, kernel.sharedBytes, kernel.cluster,
                  kernel.isPersistent, kernel.isDependent);
  }
  std::string spell(const ConvOptRtConstant &constant) {
    StringRef bytes(static_cast<const char *>(constant.data),
                    constant.data ? constant.bytes : 0);
    return fields(constant.data ? constants.pointerTo(bytes) : "NULL",
                  constant.bytes);
  }

  Data &data, &constants;
  const Images &images;
  ArrayRef<unsigned> ofKernels;
  const ConvOptRtKernel *kernels = nullptr;
};
} // namespace

static void writeTargets(raw_ostream &os, ArrayRef<LibraryTarget> targets,
                         const Images &images, Data &data, Data &constants) {
  for (auto [index, target, ofKernels] :
       llvm::enumerate(targets, images.ofKernels))
    os << "static const ConvOptRtPlan plan" << index << " = "
       << Speller(data, constants, images, ofKernels)
              .spell(Plan(target.program).data())
       << ";\n";

  os << "static const ConvOptRtTarget libraryTargets[] = {\n";
  for (auto [index, entry] : llvm::enumerate(targets)) {
    const Target &target = entry.program.target;
    int capability = target.architecture->capability;
    if (entry.fallbackFrom)
      os << "{\"fallback\", CONVOPT_RT_FALLBACK, " << entry.fallbackFrom;
    else
      os << '{' << quote(target.name()) << ", CONVOPT_RT_"
         << (target.namesGpu ? "GPU, " : "ARCHITECTURE, ") << capability;
    os << ", "
       << (target.architecture->servesLaterChips() ? INT32_MAX : capability)
       << ", &plan" << index << "},\n";
  }
  os << "};\n";
}

static void writeFunction(raw_ostream &os, const Interface &interface,
                          const Function &function, size_t number) {
  std::string sizes = "(const int64_t[]){";
  for (const std::string &name : Interface::sizeNames(function))
    sizes += name + ", ";
  sizes += "0}";

  auto define = [&](StringRef prototype, bool prepares) {
    os << prototype << " {\n  const void *tensors[] = {";
    for (auto [index, spec] : llvm::enumerate(function.arguments))
      os << (spec.isWeight == prepares ? "arg" + std::to_string(index) : "NULL")
         << ", ";
    for (size_t index : llvm::seq(function.results.size()))
      os << (prepares ? "NULL" : "result" + std::to_string(index)) << ", ";
    os << llvm::formatv(R"(NULL};
  ConvOptRtCall call = {{{0}, {1}, tensors, {2}, {3}, stream, false};
  return convoptRtRun((ConvOptRtContext *)context, {4}, &call);
}
)",
                        number, prepares ? "NULL" : sizes,
                        function.hasWeights() ? "packed" : "NULL",
                        prepares ? "NULL" : "workspace",
                        prepares ? "convoptRtPrepare" : "convoptRtCall");
  };
  define(interface.call(function), /*prepares=*/false);
  os << llvm::formatv("{0} {{\n  return convoptRtWorkspaceBytes((const "
                      "ConvOptRtContext *)context, {1}, {2});\n}\n",
                      interface.workspaceSize(function), number, sizes);
  if (!function.hasWeights())
    return;
  define(interface.prepare(function), /*prepares=*/true);
  os << llvm::formatv("{0} {{\n  return convoptRtPackedBytes((const "
                      "ConvOptRtContext *)context, {1});\n}\n",
                      interface.packedSize(function), number);
}

/// A C expression over the array `sizes`.
static std::string spellInC(const Size &size) {
  std::string text = "0";
  for (const Size::Term &term : size.terms()) {
    text += " + " + std::to_string(term.coefficient);
    for (const Size::Factor &factor : term.factors)
      text += factor.dividend
                  ? llvm::formatv(" * convoptRtFloorDivide({0}, {1})",
                                  spellInC(*factor.dividend), factor.divisor)
                        .str()
                  : llvm::formatv(" * sizes[{0}]", factor.symbol).str();
  }
  return text;
}

static void writeMemrefCall(raw_ostream &os, const Function &function,
                            size_t number, size_t targetCount) {
  SmallVector<std::string> parameters, operands, sizes(function.sizes.size());
  for (const TensorSpec &spec :
       llvm::concat<const TensorSpec>(function.arguments, function.results)) {
    std::string name = "memref" + std::to_string(parameters.size());
    parameters.push_back("const ConvOptRtMemref *" + name);
    std::string extents;
    for (const Size &size : spec.sizes)
      extents += spellInC(size) + ", ";
    operands.push_back(
        llvm::formatv("{{{0}, {1}, {2}, (const int64_t[]){{{3}0}}", name,
                      spec.sizes.size(), bytesOf(spec.type), extents));
    for (auto [axis, size] : llvm::enumerate(spec.sizes))
      if (auto symbol = size.asSymbol(); symbol && sizes[*symbol].empty())
        sizes[*symbol] = llvm::formatv("{0}->sizes[{1}]", name, axis);
  }
  sizes.emplace_back("0");
  os << llvm::formatv(R"(void {0}({1}) {{
  const int64_t sizes[] = {{{2}};
  const ConvOptRtMemrefOperand operands[] = {{{3}};
  ConvOptRtMemrefCall call = {{{4}, libraryTargets, {5}, {6}, {7}, sizes, operands};
  convoptRtCallWithMemrefs(&call);
}
)",
                      Interface::memrefCall(function),
                      llvm::join(parameters, ", "), llvm::join(sizes, ", "),
                      llvm::join(operands, ", "), quote(function.name),
                      targetCount, number, function.arguments.size());
}

/// Tells a file of these constants from any other.
static std::string headerOf(ArrayRef<StringRef> contents) {
  std::string digests;
  for (StringRef piece : contents)
    digests += llvm::utohexstr(llvm::xxh3_64bits(piece), false, 16);
  return "convopt weights " +
         llvm::utohexstr(llvm::xxh3_64bits(digests), false, 16);
}

Code library::writeCode(const Interface &interface,
                        ArrayRef<LibraryTarget> targets, const Images &images) {
  std::string source;
  llvm::raw_string_ostream os(source);
  os << "#define CONVOPT_RT_API static __attribute__((unused))\n";
  for (const SourceFile &file : runtimeFiles())
    if (file.path.ends_with(".c") &&
        (interface.takesMemrefs || file.path != "Memrefs.c") &&
        (interface.hasWeightsFile || file.path != "Weights.c"))
      os << "#include " << quote(file.path) << '\n';
  os << llvm::formatv(R"c(#include "interface.h"

__asm__(".pushsection .rodata\n.balign 16\nconvoptData: .incbin \"{0}\"\n.popsection");
extern const char convoptData[] __attribute__((visibility("hidden")));

)c",
                      kDataFile);
  Data data("convoptData + ", 0),
      weights("(const void *)", CONVOPT_RT_WEIGHTS_HEADER);
  writeTargets(os, targets, images, data,
               interface.hasWeightsFile ? weights : data);
  std::string header,
      creation = llvm::formatv(
          "(context ? &created : NULL, libraryTargets, {0}", targets.size());
  if (interface.hasWeightsFile) {
    header = headerOf(weights.contents);
    creation = llvm::formatv(
        "WithWeights{0}, &(const ConvOptRtWeights){{{1}, {2}}, weights_path",
        creation, quote(header), weights.size);
  }
  os << llvm::formatv(R"(
{1} {{
  ConvOptRtContext *created = NULL;
  int status = convoptRtCreate{2});
  if (context)
    *context = ({0}_context *)created;
  return status;
}
void {0}_destroy({0}_context *context) {{ convoptRtDestroy((ConvOptRtContext *)context); }
const char *{0}_target(const {0}_context *context) {{
  return context ? ((const ConvOptRtContext *)context)->target->name : "";
}
const char *{0}_status_string(int status) {{ return convoptRtStatusString((ConvOptRtStatus)status); }
const char *{0}_last_error(void) {{ return convoptRtLastError(); }
)",
                      interface.prefix, interface.createContext(), creation);
  for (auto [index, function] :
       llvm::enumerate(targets.front().program.functions)) {
    writeFunction(os, interface, function, index);
    if (interface.takesMemrefs)
      writeMemrefCall(os, function, index, targets.size());
  }
  return {source, std::move(data.contents), header,
          std::move(weights.contents)};
}
