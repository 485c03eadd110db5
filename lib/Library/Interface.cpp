#include "Parts.h"

#include "llvm/ADT/StringMap.h"

using namespace convopt;
using namespace convopt::library;

static std::string mangle(StringRef text) {
  std::string mangled = text.str();
  std::ranges::replace_if(mangled, std::not_fn(llvm::isAlnum), '_');
  return mangled;
}

std::string library::quote(StringRef text) {
  std::string quoted = "\"";
  for (unsigned char letter : text) {
    if (llvm::isAlnum(letter) || StringRef(" '_-.,:;()+").contains(letter))
      quoted += letter;
    else
      quoted += {'\\', char('0' + letter / 64), char('0' + letter / 8 % 8),
                 char('0' + letter % 8)};
  }
  return quoted + '"';
}

ArrayRef<std::pair<StringRef, ConvOptRtStatus>> library::statuses() {
  static constexpr std::pair<StringRef, ConvOptRtStatus> kStatuses[] = {
      {"SUCCESS", CONVOPT_RT_SUCCESS},
      {"NO_DRIVER", CONVOPT_RT_NO_DRIVER},
      {"NO_DEVICE", CONVOPT_RT_NO_DEVICE},
      {"UNSUPPORTED_DEVICE", CONVOPT_RT_UNSUPPORTED_DEVICE},
      {"SIZE_OUT_OF_RANGE", CONVOPT_RT_SIZE_OUT_OF_RANGE},
      {"SIZE_OVERFLOW", CONVOPT_RT_SIZE_OVERFLOW},
      {"NULL_POINTER", CONVOPT_RT_NULL_POINTER},
      {"MISALIGNED_POINTER", CONVOPT_RT_MISALIGNED_POINTER},
      {"DRIVER_ERROR", CONVOPT_RT_DRIVER_ERROR},
      {"NO_CONTEXT", CONVOPT_RT_NO_CONTEXT},
      {"OUT_OF_MEMORY", CONVOPT_RT_OUT_OF_MEMORY},
      {"BAD_WEIGHTS", CONVOPT_RT_BAD_WEIGHTS}};
  return kStatuses;
}

/// The words with an underscore that C++, or a later C, takes in the header.
/// What C99's headers take shows when the library is compiled.
constexpr StringRef kReservedWords =
    "and_eq char8_t char16_t char32_t co_await co_return co_yield const_cast "
    "contract_assert dynamic_cast max_align_t not_eq nullptr_t or_eq "
    "reinterpret_cast static_assert static_cast thread_local typeof_unqual "
    "wchar_t xor_eq";

Expected<Interface> Interface::create(StringRef name, const Program &program) {
  Interface interface{name.str(), mangle(name)};
  llvm::StringMap<std::string> owners;
  for (StringRef own : {"context", "create", "destroy", "last_error",
                        "status_string", "target"})
    owners[(interface.prefix + "_" + own).str()] = "the library itself";
  std::string macro = StringRef(interface.prefix).upper() + "_";
  for (StringRef own : llvm::make_first_range(statuses()))
    owners[macro + own.str()] = "the library itself";
  owners[macro + "MIN_CUDA_VERSION"] = "the library itself";
  owners[interface.prefix + "_CONVOPT_H"] = "the library itself";
  for (StringRef word : llvm::split(kReservedWords, ' '))
    owners[word] = "C or C++";
  for (const Function &function : program.functions) {
    SmallVector<StringRef> suffixes = {"", "_workspace_size"};
    if (function.hasWeights())
      suffixes.append({"_packed_size", "_prepare"});
    for (StringRef suffix : suffixes) {
      auto [owner, isNew] =
          owners.try_emplace(interface.nameOf(function) + suffix.str(),
                             "the function " + quote(function.name));
      if (!isNew)
        return makeError(
            "the function {0} needs the C name {1}, but so does {2}; rename it",
            quote(function.name), owner->first(), owner->second);
    }
  }
  return interface;
}

std::string Interface::createContext() const {
  return llvm::formatv("int {0}_create({0}_context **context{1})", prefix,
                       hasWeightsFile ? ", const char *weights_path" : "");
}

std::string Interface::nameOf(const Function &function) const {
  return prefix + "_" + mangle(function.name);
}

SmallVector<std::string> Interface::sizeNames(const Function &function) {
  SmallVector<std::string> names;
  for (const RuntimeSize &size : function.sizes) {
    std::string name = "dim_" + mangle(size.name);
    while (llvm::is_contained(names, name))
      name += std::to_string(names.size());
    names.push_back(name);
  }
  return names;
}

static std::string sizeParameters(const Function &function) {
  std::string text;
  for (const std::string &name : Interface::sizeNames(function))
    text += ", int64_t " + name;
  return text;
}

std::string Interface::workspaceSize(const Function &function) const {
  return llvm::formatv(
      "size_t {0}_workspace_size(const {1}_context *context{2})",
      nameOf(function), prefix, sizeParameters(function));
}

std::string Interface::packedSize(const Function &function) const {
  return llvm::formatv("size_t {0}_packed_size(const {1}_context *context)",
                       nameOf(function), prefix);
}

std::string Interface::prepare(const Function &function) const {
  std::string weights;
  for (auto [index, spec] : llvm::enumerate(function.arguments))
    if (spec.isWeight)
      weights += ", const void *arg" + std::to_string(index);
  return llvm::formatv(
      "int {0}_prepare({1}_context *context{2}, void *packed, void *stream)",
      nameOf(function), prefix, weights);
}

std::string Interface::call(const Function &function) const {
  std::string tensors;
  bool hasPacked = false;
  for (auto [index, spec] : llvm::enumerate(function.arguments)) {
    if (!spec.isWeight)
      tensors += ", const void *arg" + std::to_string(index);
    else if (!std::exchange(hasPacked, true))
      tensors += ", const void *packed";
  }
  for (size_t index : llvm::seq(function.results.size()))
    tensors += ", void *result" + std::to_string(index);
  return llvm::formatv(
      "int {0}({1}_context *context{2}{3}, void *workspace, void *stream)",
      nameOf(function), prefix, tensors, sizeParameters(function));
}

std::string Interface::memrefCall(const Function &function) {
  return "_mlir_ciface_" + mangle(function.name);
}
