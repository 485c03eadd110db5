#include "convopt/Program/Plan.h"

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
  auto [known, isNew] = knownNodes.try_emplace(
      {node.op, node.left, node.right, node.value}, nodes.size());
  if (isNew)
    nodes.push_back(node);
  return known->second;
}

ConvOptRtExpr Plan::lower(const Size::Term &term) {
  ConvOptRtExpr product = node({CONVOPT_RT_LITERAL, 0, 0, term.coefficient});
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
    return node({CONVOPT_RT_LITERAL, 0, 0, *value});
  ConvOptRtExpr sum = lower(size.terms().front());
  for (const Size::Term &term : size.terms().drop_front())
    sum = node({CONVOPT_RT_ADD, sum, lower(term)});
  return sum;
}

/// `arguments` counts those of the launch's function.
ConvOptRtParameter Plan::lower(const BufferRef &buffer, const Size &offset,
                               unsigned arguments) {
  ConvOptRtExpr start = lower(buffer.offset + offset);
  switch (buffer.kind) {
  case BufferRef::Kind::Argument:
    return {CONVOPT_RT_TENSOR, buffer.index, start};
  case BufferRef::Kind::Result:
    return {CONVOPT_RT_TENSOR, arguments + buffer.index, start};
  case BufferRef::Kind::Workspace:
    return {CONVOPT_RT_WORKSPACE, 0, start};
  case BufferRef::Kind::Packed:
    return {CONVOPT_RT_PACKED, 0, start};
  case BufferRef::Kind::Constant:
    return {CONVOPT_RT_CONSTANT, buffer.index, start};
  }
  llvm_unreachable("every kind is listed");
}

ConvOptRtTensorMap Plan::lower(const TensorMap &map, const Launch &launch,
                               unsigned arguments) {
  // CUtensorMapSwizzle counts 32, 64 and 128 bytes from 1.
  ConvOptRtTensorMap lowered{
      .address = lower(launch.buffers[map.buffer], map.offset, arguments),
      .isIm2col = !map.lowerCorner.empty(),
      .type = infoOf(map.type).tensorMapType,
      .swizzle = map.swizzleBytes ? llvm::Log2_32(map.swizzleBytes / 16) : 0,
      .rank = uint32_t(map.sizes.size())};
  auto lowerSize = [&](const Size &size) { return lower(size); };
  llvm::transform(map.sizes, lowered.sizes, lowerSize);
  llvm::transform(map.strides, lowered.strides, lowerSize);
  llvm::copy(map.box, lowered.box);
  llvm::fill(lowered.elementStrides, 1);
  llvm::copy(map.elementStrides, lowered.elementStrides);
  llvm::copy(map.lowerCorner, lowered.lowerCorner);
  llvm::copy(map.upperCorner, lowered.upperCorner);
  return lowered;
}

const ConvOptRtLaunch *Plan::lower(ArrayRef<Launch> launches,
                                   unsigned arguments) {
  std::vector<ConvOptRtLaunch> lowered;
  for (const Launch &launch : launches) {
    std::vector<ConvOptRtParameter> parameters;
    for (const BufferRef &buffer : launch.buffers)
      parameters.push_back(lower(buffer, 0, arguments));
    for (const Size &value : launch.parameters)
      parameters.push_back({CONVOPT_RT_INTEGER, 0, lower(value)});
    std::vector<ConvOptRtTensorMap> maps;
    for (const TensorMap &map : launch.tensorMaps)
      maps.push_back(lower(map, launch, arguments));
    lowered.push_back({launch.kernel, lower(launch.blocks), keep(parameters),
                       uint32_t(parameters.size()), keep(maps),
                       uint32_t(maps.size())});
  }
  return keep(lowered);
}

std::vector<ConvOptRtRequirement> Plan::lower(ArrayRef<Interval> ranges,
                                              const Function &function) {
  std::vector<ConvOptRtRequirement> requirements;
  for (auto [index, size] : llvm::enumerate(function.sizes))
    requirements.push_back({lower(Size::symbol(index)), ranges[index].min,
                            ranges[index].max,
                            keep("the size '" + size.name + "'")});
  return requirements;
}

ConvOptRtVariant Plan::lower(const Variant &variant, const Function &function) {
  std::vector<ConvOptRtRequirement> requirements =
      lower(variant.ranges, function);
  for (auto [index, multiple] : llvm::enumerate(variant.multiples))
    if (Size size = Size::symbol(index); multiple > 1)
      requirements.push_back({lower(size - size.floorDiv(multiple) * multiple),
                              0, 0,
                              keep("the size '" + function.sizes[index].name +
                                   "' modulo " + llvm::Twine(multiple))});
  uint32_t multiples = requirements.size() - variant.ranges.size();
  for (const auto &[value, range, what] : variant.requirements)
    requirements.push_back({lower(value), range.min, range.max, keep(what)});
  return {keep(requirements),
          uint32_t(requirements.size()),
          lower(variant.launches, function.arguments.size()),
          uint32_t(variant.launches.size()),
          lower(variant.workspaceBytes),
          multiples};
}

ConvOptRtFunction Plan::lower(const Function &function) {
  auto ranges = llvm::map_to_vector(function.sizes,
                                    [](auto &size) { return size.range; });
  std::vector<ConvOptRtTensor> tensors;
  for (auto [specs, role] : {std::pair(&function.arguments, "argument "),
                             {&function.results, "result "}})
    for (auto [index, spec] : llvm::enumerate(*specs))
      tensors.push_back({lower(product(spec.sizes)), uint32_t(spec.alignment),
                         spec.isWeight, keep(role + llvm::Twine(index))});
  std::vector<ConvOptRtVariant> variants;
  for (const Variant &variant : function.variants)
    variants.push_back(lower(variant, function));
  const Preparation &preparation = function.preparation;
  std::vector<ConvOptRtCopy> copies;
  for (auto [argument, offset, bytes] : preparation.copies)
    copies.push_back({argument, uint64_t(offset), uint64_t(bytes)});

  return {keep(lower(ranges, function)),
          uint32_t(ranges.size()),
          keep(tensors),
          uint32_t(tensors.size()),
          keep(variants),
          uint32_t(variants.size()),
          keep(copies),
          uint32_t(copies.size()),
          lower(preparation.launches, function.arguments.size()),
          uint32_t(preparation.launches.size()),
          uint64_t(preparation.packedBytes)};
}

Plan::Plan(const Program &program, StringRef cubin)
    : constants(program.constants) {
  const char *ptx = keep(program.ptx),
             *code = cubin.empty() ? nullptr : keep(cubin);
  std::vector<ConvOptRtKernel> kernels;
  for (const Kernel &kernel : program.kernels)
    kernels.push_back({keep(kernel.name), code, ptx, uint32_t(kernel.threads),
                       uint32_t(kernel.sharedBytes), uint32_t(kernel.cluster),
                       kernel.isPersistent, kernel.isDependent});
  std::vector<ConvOptRtConstant> data;
  for (const Constant &constant : constants)
    data.push_back({constant.data ? constant.data->data() : nullptr,
                    uint64_t(constant.bytes)});
  const ConvOptRtLaunch *setup = lower(program.setup, 0);
  std::vector<ConvOptRtFunction> functions;
  for (const Function &function : program.functions)
    functions.push_back(lower(function));
  plan = {keep(kernels),   uint32_t(kernels.size()),
          keep(data),      uint32_t(data.size()),
          setup,           uint32_t(program.setup.size()),
          keep(functions), uint32_t(functions.size()),
          nodes.data(),    uint32_t(nodes.size())};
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

Error convopt::checkLimits(const Program &program) {
  auto parameters = [](const Launch &launch) {
    return launch.buffers.size() + launch.parameters.size();
  };
  const Launch *large = nullptr;
  forEachLaunch(program, [&](const Launch &launch) {
    if (parameters(launch) > CONVOPT_RT_MAX_PARAMETERS ||
        launch.tensorMaps.size() > CONVOPT_RT_MAX_TENSOR_MAPS)
      large = &launch;
  });
  if (!large)
    return Error::success();
  return makeError(
      "'{0}' takes {1} tensors and sizes and {2} tensor maps, but the limits "
      "are {3} and {4}; split the function",
      program.kernels[large->kernel].name, parameters(*large),
      large->tensorMaps.size(), CONVOPT_RT_MAX_PARAMETERS,
      CONVOPT_RT_MAX_TENSOR_MAPS);
}

const Variant &convopt::variantFor(const Function &function,
                                   ArrayRef<int64_t> sizes) {
  return *llvm::find_if(function.variants, [&](const Variant &variant) {
    return llvm::all_of_zip(sizes, variant.ranges, variant.multiples,
                            [](int64_t size, Interval range, int64_t multiple) {
                              return Interval{size, size}.within(range) &&
                                     size % multiple == 0;
                            });
  });
}

Error convopt::toError(ConvOptRtStatus status, const ConvOptRtFailure &failure,
                       const ConvOptRtDriver *driver) {
  if (!status)
    return Error::success();
  char text[512];
  convoptRtDescribe(status, &failure, driver, text, sizeof text);
  if (llvm::is_contained({CONVOPT_RT_SIZE_OUT_OF_RANGE,
                          CONVOPT_RT_SIZE_OVERFLOW, CONVOPT_RT_NULL_POINTER,
                          CONVOPT_RT_MISALIGNED_POINTER},
                         status))
    return llvm::make_error<RefusedCall>(text);
  return makeError("{0}", text);
}
