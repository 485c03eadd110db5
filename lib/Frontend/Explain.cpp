#include "convopt/Frontend/Explain.h"

#include "convopt/Program/Elements.h"
#include "convopt/Support/Text.h"

using namespace convopt;
namespace json = llvm::json;

/// In the order of Origin: a name, and a description.
static constexpr std::pair<StringRef, StringRef> kOrigins[] = {
    {"fixed", "fixed"},
    {"given", "given by the op"},
    {"model", "the cost model's choice"},
    {"predicted", "predicted, from the cache"},
    {"measured", "measured, from the cache"}};

StringRef convopt::describe(Origin origin) {
  return kOrigins[unsigned(origin)].second;
}

static const Resources *resourcesOf(const Kernel &kernel, const Cubin *cubin) {
  if (!cubin)
    return nullptr;
  auto found = cubin->kernels.find(kernel.name);
  return found == cubin->kernels.end() ? nullptr : &found->second;
}

static StringRef nameOf(BufferRef::Kind kind) {
  static constexpr StringRef kNames[] = {"argument", "result", "workspace",
                                         "packed", "constant"};
  return kNames[unsigned(kind)];
}

/// Whether `buffer` is a part of a larger one, and so has no index.
static bool isPart(const BufferRef &buffer) {
  return buffer.kind == BufferRef::Kind::Workspace ||
         buffer.kind == BufferRef::Kind::Packed;
}

static int64_t constantBytes(const Program &program) {
  return llvm::sum_of(llvm::map_range(
      program.constants, [](auto &constant) { return constant.bytes; }));
}

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

static void print(raw_ostream &os, const Kernel &kernel, const Cubin *cubin) {
  os << "kernel " << kernel.name << '\n';
  if (kernel.origin != Origin::Fixed)
    os << "  config:    " << kernel.config << '\n';
  os << "  origin:    " << describe(kernel.origin) << '\n';
  os << "  resources: " << kernel.threads << " threads, " << kernel.sharedBytes
     << " bytes of shared memory, ";
  if (const Resources *resources = resourcesOf(kernel, cubin)) {
    std::string flaw = resources->flaw();
    os << resources->registers << " registers, "
       << (flaw.empty() ? "no spills" : flaw) << '\n';
  } else {
    os << (cubin ? "registers left to the driver\n"
                 : "registers unknown without ptxas\n");
  }
  if (kernel.isPersistent || kernel.cluster > 1)
    os << "  grid:      " << (kernel.isPersistent ? "persistent, " : "")
       << kernel.cluster << " block(s) a cluster\n";
  for (const std::string &note : kernel.notes)
    os << "  note:      " << note << '\n';
}

namespace {
/// Prints the parts of one function, whose sizes have `names`.
struct FunctionPrinter {
  void print(const BufferRef &buffer) const {
    if (!isPart(buffer))
      os << nameOf(buffer.kind) << ' ' << buffer.index;
    else
      os << buffer.bytes.str(names) << " bytes of "
         << (buffer.kind == BufferRef::Kind::Packed ? "packed weights"
                                                    : "workspace")
         << " at " << buffer.offset.str(names);
  }

  void print(ArrayRef<Launch> launches, llvm::indent margin) const {
    for (const Launch &launch : launches) {
      const Kernel &kernel = program.kernels[launch.kernel];
      os << margin << "launch " << kernel.name << ": "
         << (kernel.isPersistent ? "at most " : "") << launch.blocks.str(names)
         << " blocks\n";
      for (auto [index, buffer] : llvm::enumerate(launch.buffers)) {
        os << margin + 2;
        print(buffer);
        for (const TensorMap &map : launch.tensorMaps)
          if (map.buffer == index)
            os << (map.lowerCorner.empty() ? ", by tiled TMA"
                                           : ", by im2col TMA");
        os << '\n';
      }
    }
  }

  void print(const Function &function) const {
    os << "function " << function.name << '\n';
    for (const auto &[name, range] : function.sizes)
      os << "  size " << name << ": " << range.min << " to " << range.max
         << '\n';
    if (function.hasWeights()) {
      os << "  prepare once: " << function.preparation.packedBytes
         << " bytes of packed weights\n";
      for (auto [argument, offset, bytes] : function.preparation.copies)
        os << "    copy argument " << argument << ": " << bytes << " bytes at "
           << offset << '\n';
      print(function.preparation.launches, llvm::indent(4));
    }
    for (const Variant &variant : function.variants) {
      llvm::indent margin(2);
      if (function.variants.size() > 1) {
        os << "  for";
        llvm::ListSeparator separator(",");
        for (auto [name, range, multiple] :
             llvm::zip(names, variant.ranges, variant.multiples)) {
          os << separator << ' ' << name << " from " << range.min << " to "
             << range.max;
          if (multiple > 1)
            os << " in multiples of " << multiple;
        }
        os << '\n';
        margin += 2;
      }
      os << margin << "workspace: " << variant.workspaceBytes.str(names)
         << " bytes\n";
      print(variant.launches, margin);
    }
  }

  raw_ostream &os;
  const Program &program;
  SmallVector<std::string> names;
};
} // namespace

std::string convopt::explain(const Program &program, const Cubin *cubin) {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << "target " << program.target.architecture->name;
  if (program.target.str() != program.target.architecture->name)
    os << " (" << program.target.str() << ')';
  os << '\n';
  for (const Kernel &kernel : program.kernels)
    print(os, kernel, cubin);
  if (!program.constants.empty())
    os << "constants: " << constantBytes(program) << " bytes\n";
  FunctionPrinter{os, program}.print(program.setup, llvm::indent(2));
  for (const Function &function : program.functions)
    FunctionPrinter{os, program, function.sizeNames()}.print(function);
  return text;
}

//===----------------------------------------------------------------------===//
// JSON
//===----------------------------------------------------------------------===//

namespace {
/// Writes the parts of one function, whose sizes have `names`.
struct FunctionWriter {
  template <typename Items>
  json::Array list(const Items &items) const {
    json::Array array;
    for (const auto &item : items)
      array.push_back(write(item));
    return array;
  }

  json::Value write(const Size &size) const {
    if (std::optional<int64_t> value = size.constant())
      return *value;
    return asUtf8(size.str(names));
  }

  json::Value write(const RuntimeSize &size) const {
    return json::Object{{"name", asUtf8(size.name)},
                        {"min", size.range.min},
                        {"max", size.range.max}};
  }

  json::Value write(const TensorSpec &tensor) const {
    return json::Object{
        {"type", nameOf(tensor.type)},     {"shape", list(tensor.sizes)},
        {"strides", list(tensor.strides)}, {"alignment", tensor.alignment},
        {"layout", tensor.layout},         {"weight", tensor.isWeight}};
  }

  json::Value write(const BufferRef &buffer) const {
    if (!isPart(buffer))
      return json::Object{{"kind", nameOf(buffer.kind)},
                          {"index", buffer.index}};
    return json::Object{{"kind", nameOf(buffer.kind)},
                        {"offset", write(buffer.offset)},
                        {"bytes", write(buffer.bytes)}};
  }

  json::Value write(const TensorMap &map) const {
    return json::Object{{"buffer", map.buffer},
                        {"mode", map.lowerCorner.empty() ? "tiled" : "im2col"},
                        {"shape", list(map.sizes)},
                        {"box", json::Array(map.box)},
                        {"swizzle", map.swizzleBytes}};
  }

  json::Value write(const WeightCopy &copy) const {
    return json::Object{{"argument", copy.argument},
                        {"offset", copy.offset},
                        {"bytes", copy.bytes}};
  }

  json::Value write(const Launch &launch) const {
    return json::Object{{"kernel", program.kernels[launch.kernel].name},
                        {"blocks", write(launch.blocks)},
                        {"buffers", list(launch.buffers)},
                        {"tensor_maps", list(launch.tensorMaps)}};
  }

  json::Object write(const Variant &variant) const {
    json::Array sizes;
    for (auto [name, range, multiple] :
         llvm::zip(names, variant.ranges, variant.multiples)) {
      sizes.push_back(write(RuntimeSize{name, range}));
      if (multiple > 1)
        sizes.back().getAsObject()->try_emplace("multiple", multiple);
    }
    return json::Object{{"sizes", std::move(sizes)},
                        {"workspace_bytes", write(variant.workspaceBytes)},
                        {"launches", list(variant.launches)}};
  }

  json::Value write(const Function &function) const {
    json::Object object = write(function.variants.back());
    if (function.variants.size() > 1) {
      object["sizes"] = list(function.sizes);
      object["variants"] = list(function.variants);
    }
    object["name"] = asUtf8(function.name);
    object["arguments"] = list(function.arguments);
    object["results"] = list(function.results);
    object["prepare"] =
        json::Object{{"packed_bytes", function.preparation.packedBytes},
                     {"copies", list(function.preparation.copies)},
                     {"launches", list(function.preparation.launches)}};
    return object;
  }

  const Program &program;
  SmallVector<std::string> names;
};
} // namespace

static json::Value asJson(const Kernel &kernel, const Cubin *cubin) {
  json::Object object{{"name", kernel.name},
                      {"config", kernel.config},
                      {"origin", kOrigins[unsigned(kernel.origin)].first},
                      {"threads", kernel.threads},
                      {"shared_bytes", kernel.sharedBytes},
                      {"cluster", kernel.cluster},
                      {"persistent", kernel.isPersistent},
                      {"notes", kernel.notes}};
  if (const Resources *resources = resourcesOf(kernel, cubin)) {
    object["registers"] = resources->registers;
    object["spill_bytes"] = resources->spillBytes;
  }
  return object;
}

json::Value convopt::explainAsJson(const Program &program, const Cubin *cubin) {
  json::Array kernels, functions;
  for (const Kernel &kernel : program.kernels)
    kernels.push_back(asJson(kernel, cubin));
  for (const Function &function : program.functions)
    functions.push_back(
        FunctionWriter{program, function.sizeNames()}.write(function));
  return json::Object{{"target", program.target.architecture->name},
                      {"planned_for", program.target.str()},
                      {"kernels", std::move(kernels)},
                      {"constant_bytes", constantBytes(program)},
                      {"setup", FunctionWriter{program}.list(program.setup)},
                      {"functions", std::move(functions)}};
}
