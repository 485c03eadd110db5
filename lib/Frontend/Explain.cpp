#include "convopt/Frontend/Explain.h"

#include "convopt/Execution/Elements.h"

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

static SmallVector<std::string> sizeNames(const Function &function) {
  SmallVector<std::string> names;
  for (const RuntimeSize &size : function.sizes)
    names.push_back(size.name);
  return names;
}

static StringRef nameOf(BufferRef::Kind kind) {
  return kind == BufferRef::Kind::Argument ? "argument"
         : kind == BufferRef::Kind::Result ? "result"
                                           : "workspace";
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
    os << "registers unknown without ptxas\n";
  }
}

static void print(raw_ostream &os, const Function &function,
                  const Program &program) {
  SmallVector<std::string> names = sizeNames(function);
  os << "function " << function.name << '\n';
  for (const auto &[name, range] : function.sizes)
    os << "  size " << name << ": " << range.min << " to " << range.max << '\n';
  os << "  workspace: " << function.workspaceBytes.str(names) << " bytes\n";
  for (const Launch &launch : function.launches) {
    os << "  launch " << program.kernels[launch.kernel].name << ": "
       << launch.blocks.str(names) << " blocks\n";
    for (const BufferRef &buffer : launch.buffers) {
      if (buffer.kind == BufferRef::Kind::Workspace)
        os << "    " << buffer.bytes.str(names) << " bytes of workspace at "
           << buffer.offset.str(names) << '\n';
      else
        os << "    " << nameOf(buffer.kind) << ' ' << buffer.index << '\n';
    }
  }
}

std::string convopt::explain(const Program &program, const Cubin *cubin) {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << "target " << program.target.architecture->name;
  if (program.target.namesGpu)
    os << " (" << program.target.gpu->name << ')';
  os << '\n';
  for (const Kernel &kernel : program.kernels)
    print(os, kernel, cubin);
  for (const Function &function : program.functions)
    print(os, function, program);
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
    return size.str(names);
  }

  json::Value write(const RuntimeSize &size) const {
    return json::Object{
        {"name", size.name}, {"min", size.range.min}, {"max", size.range.max}};
  }

  json::Value write(const TensorSpec &tensor) const {
    return json::Object{{"type", nameOf(tensor.type)},
                        {"shape", list(tensor.sizes)},
                        {"strides", list(tensor.strides)},
                        {"alignment", tensor.alignment}};
  }

  json::Value write(const BufferRef &buffer) const {
    if (buffer.kind != BufferRef::Kind::Workspace)
      return json::Object{{"kind", nameOf(buffer.kind)},
                          {"index", buffer.index}};
    return json::Object{{"kind", nameOf(buffer.kind)},
                        {"offset", write(buffer.offset)},
                        {"bytes", write(buffer.bytes)}};
  }

  json::Value write(const Launch &launch) const {
    return json::Object{{"kernel", program.kernels[launch.kernel].name},
                        {"blocks", write(launch.blocks)},
                        {"buffers", list(launch.buffers)}};
  }

  json::Value write(const Function &function) const {
    return json::Object{{"name", function.name},
                        {"sizes", list(function.sizes)},
                        {"arguments", list(function.arguments)},
                        {"results", list(function.results)},
                        {"workspace_bytes", write(function.workspaceBytes)},
                        {"launches", list(function.launches)}};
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
                      {"shared_bytes", kernel.sharedBytes}};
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
        FunctionWriter{program, sizeNames(function)}.write(function));
  return json::Object{{"target", program.target.architecture->name},
                      {"kernels", std::move(kernels)},
                      {"functions", std::move(functions)}};
}
