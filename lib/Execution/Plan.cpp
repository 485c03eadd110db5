#include "convopt/Execution/Plan.h"

using namespace convopt;

const char *Plan::keep(const llvm::Twine &text) {
  std::string bytes = text.str();
  // Aligned, because the driver reads a cubin's ELF headers in place.
  auto *copy = static_cast<char *>(memory.Allocate(bytes.size() + 1, 16));
  std::copy_n(bytes.c_str(), bytes.size() + 1, copy);
  return copy;
}

template <typename T>
const T *Plan::keep(const std::vector<T> &items) {
  return ArrayRef(items).copy(memory).data();
}

ConvOptRtExpr Plan::node(ConvOptRtNode node) {
  nodes.push_back(node);
  return nodes.size() - 1;
}

ConvOptRtExpr Plan::lower(const Size::Term &term) {
  ConvOptRtExpr product = node({CONVOPT_RT_CONSTANT, 0, 0, term.coefficient});
  for (const Size::Factor &factor : term.factors) {
    ConvOptRtExpr value =
        factor.dividend ? node({CONVOPT_RT_DIVIDE, lower(*factor.dividend), 0,
                                factor.divisor})
                        : node({CONVOPT_RT_SIZE, 0, 0, factor.symbol});
    product = node({CONVOPT_RT_MULTIPLY, product, value});
  }
  return product;
}

ConvOptRtExpr Plan::lower(const Size &size) {
  if (std::optional<int64_t> value = size.constant())
    return node({CONVOPT_RT_CONSTANT, 0, 0, *value});
  ConvOptRtExpr sum = lower(size.terms().front());
  for (const Size::Term &term : size.terms().drop_front())
    sum = node({CONVOPT_RT_ADD, sum, lower(term)});
  return sum;
}

ConvOptRtLaunch Plan::lower(const Launch &launch, const Function &function) {
  std::vector<ConvOptRtParameter> parameters;
  for (const BufferRef &buffer : launch.buffers) {
    if (buffer.kind == BufferRef::Kind::Workspace)
      parameters.push_back({CONVOPT_RT_WORKSPACE, lower(buffer.offset)});
    else if (buffer.kind == BufferRef::Kind::Argument)
      parameters.push_back({CONVOPT_RT_TENSOR, buffer.index});
    else
      parameters.push_back(
          {CONVOPT_RT_TENSOR,
           uint32_t(function.arguments.size() + buffer.index)});
  }
  for (const Size &value : launch.parameters)
    parameters.push_back({CONVOPT_RT_INTEGER, lower(value)});
  return {launch.kernel, lower(launch.blocks), keep(parameters),
          uint32_t(parameters.size())};
}

ConvOptRtFunction Plan::lower(const Function &function) {
  // The sizes' own ranges come first, so that a wrong one is blamed by name.
  std::vector<ConvOptRtRequirement> requirements;
  for (auto [index, size] : llvm::enumerate(function.sizes))
    requirements.push_back({lower(Size::symbol(index)), size.range.min,
                            size.range.max,
                            keep("the size '" + size.name + "'")});
  for (const auto &[value, range, what] : function.requirements)
    requirements.push_back({lower(value), range.min, range.max, keep(what)});

  std::vector<ConvOptRtTensor> tensors;
  for (auto [specs, role] : {std::pair(&function.arguments, "argument "),
                             {&function.results, "result "}})
    for (auto [index, spec] : llvm::enumerate(*specs))
      tensors.push_back({lower(product(spec.sizes)), uint32_t(spec.alignment),
                         keep(role + llvm::Twine(index))});

  std::vector<ConvOptRtLaunch> launches;
  for (const Launch &launch : function.launches)
    launches.push_back(lower(launch, function));

  return {keep(requirements),
          uint32_t(requirements.size()),
          keep(tensors),
          uint32_t(tensors.size()),
          keep(launches),
          uint32_t(launches.size()),
          lower(function.workspaceBytes)};
}

Plan::Plan(const Program &program, StringRef cubin) {
  std::vector<ConvOptRtKernel> kernels;
  for (const Kernel &kernel : program.kernels)
    kernels.push_back({keep(kernel.name), uint32_t(kernel.threads),
                       uint32_t(kernel.sharedBytes)});
  std::vector<ConvOptRtFunction> functions;
  for (const Function &function : program.functions)
    functions.push_back(lower(function));
  plan = {cubin.empty() ? nullptr : keep(cubin),
          keep(program.ptx),
          keep(kernels),
          uint32_t(kernels.size()),
          keep(functions),
          nodes.data()};
}

Expected<uint64_t> Plan::workspaceBytes(unsigned function,
                                        ArrayRef<int64_t> sizes) const {
  size_t bytes = 0;
  ConvOptRtFailure failure{};
  ConvOptRtStatus status =
      convoptRtWorkspaceSize(&plan, function, sizes.data(), &bytes, &failure);
  if (status)
    return toError(status, failure);
  return bytes;
}

template <typename... Args>
static Error refuse(const char *format, const Args &...args) {
  return llvm::make_error<RefusedCall>(llvm::formatv(format, args...));
}

Error convopt::toError(ConvOptRtStatus status,
                       const ConvOptRtFailure &failure) {
  switch (status) {
  case CONVOPT_RT_SUCCESS:
    return Error::success();
  case CONVOPT_RT_SIZE_OUT_OF_RANGE:
    if (failure.min == failure.max)
      return refuse("{0} is {1}, but must be {2}", failure.what, failure.value,
                    failure.min);
    if (failure.value < failure.min)
      return refuse("{0} is {1}, but must be at least {2}", failure.what,
                    failure.value, failure.min);
    return refuse("{0} is {1}, but must be at most {2}", failure.what,
                  failure.value, failure.max);
  case CONVOPT_RT_SIZE_OVERFLOW:
    return refuse("{0} overflows 64 bits; use smaller sizes", failure.what);
  case CONVOPT_RT_NULL_POINTER:
    return refuse("{0} is null, but is not empty", failure.what);
  case CONVOPT_RT_MISALIGNED_POINTER:
    return refuse("{0} lies at {1:x}, but must be aligned to {2} bytes",
                  failure.what, failure.value, failure.min);
  default:
    return makeError("{0} ({1})", convoptRtStatusString(status), failure.what);
  }
}
