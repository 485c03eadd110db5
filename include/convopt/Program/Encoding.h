// Plain values as bytes, and back. There is no format to keep stable: only the
// build that wrote the bytes ever reads them.

#ifndef CONVOPT_PROGRAM_ENCODING_H
#define CONVOPT_PROGRAM_ENCODING_H

#include "convopt/Program/Program.h"
#include "convopt/Target/Ptxas.h"

namespace convopt {

/// Says what a struct consists of. A structured binding must name every member,
/// so one that is added to the struct and not here stops the build.
#define CONVOPT_MEMBERS(Type, ...)                                             \
  template <typename T>                                                        \
    requires std::same_as<const T, const Type>                                 \
  auto membersOf(T &whole) {                                                   \
    auto &[__VA_ARGS__] = whole;                                               \
    return std::tie(__VA_ARGS__);                                              \
  }

CONVOPT_MEMBERS(Interval, min, max)
CONVOPT_MEMBERS(Size::Factor, symbol, dividend, divisor)
CONVOPT_MEMBERS(Size::Term, coefficient, factors)
CONVOPT_MEMBERS(TensorSpec, type, sizes, strides, alignment, isWeight, layout)
CONVOPT_MEMBERS(RuntimeSize, name, range)
CONVOPT_MEMBERS(Requirement, value, range, what)
CONVOPT_MEMBERS(BufferRef, kind, index, offset, bytes)
CONVOPT_MEMBERS(TensorMap, buffer, offset, type, sizes, strides, box,
                elementStrides, lowerCorner, upperCorner, swizzleBytes)
CONVOPT_MEMBERS(Launch, kernel, blocks, buffers, parameters, tensorMaps,
                results)
CONVOPT_MEMBERS(Variant, ranges, multiples, requirements, workspaceBytes,
                launches)
CONVOPT_MEMBERS(WeightCopy, argument, offset, bytes)
CONVOPT_MEMBERS(Preparation, packedBytes, copies, launches)
CONVOPT_MEMBERS(Function, name, sizes, arguments, results, preparation,
                variants)
CONVOPT_MEMBERS(Constant, bytes, data)
CONVOPT_MEMBERS(Kernel, name, threads, sharedBytes, config, origin, cluster,
                isPersistent, isDependent, notes)
CONVOPT_MEMBERS(Program, target, ptx, kernels, functions, constants, setup)
CONVOPT_MEMBERS(Resources, registers, spillBytes, reloadBytes, stackBytes,
                serialized)
CONVOPT_MEMBERS(Cubin, bytes, kernels)

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;
template <typename T>
concept Sequence = requires(T items) { items.begin(), items.size(); };

class Encoder {
public:
  template <typename... T>
  static std::string encode(const T &...values) {
    // A string that grows holds its bytes twice for a moment.
    size_t length = 0;
    stream([&](StringRef piece) { length += piece.size(); }, values...);
    std::string bytes;
    bytes.reserve(length);
    stream([&](StringRef piece) { bytes += piece; }, values...);
    return bytes;
  }

  /// Gives `append` the bytes, a piece at a time.
  template <typename... T>
  static void stream(llvm::function_ref<void(StringRef)> append,
                     const T &...values) {
    Encoder encoder;
    encoder.append = append;
    (encoder.write(values), ...);
  }

private:
  template <typename T>
  void write(const T &value) {
    if constexpr (Scalar<T>) {
      append({reinterpret_cast<const char *>(&value), sizeof value});
    } else if constexpr (std::convertible_to<T, StringRef>) {
      write(StringRef(value).size());
      append(value);
    } else if constexpr (Sequence<T>) {
      write(size_t(value.size()));
      for (const auto &item : value)
        write(item);
    } else {
      std::apply([&](auto &...members) { (write(members), ...); },
                 membersOf(value));
    }
  }
  template <typename First, typename Second>
  void write(const std::pair<First, Second> &pair) {
    write(pair.first);
    write(pair.second);
  }
  template <typename T>
  void write(const std::shared_ptr<T> &pointer) {
    write(bool(pointer));
    if (pointer)
      write(*pointer);
  }
  void write(const Size &size) { write(size.terms()); }
  void write(const Target &target) { write(target.str()); }

  llvm::function_ref<void(StringRef)> append;
};

class Decoder {
public:
  /// `bytes` must be what Encoder made of a T. It does not look for damage.
  template <typename T>
  static T decode(StringRef bytes) {
    return Decoder(bytes).read<T>();
  }

private:
  explicit Decoder(StringRef bytes) : rest(bytes) {}

  StringRef take(size_t length) {
    return std::exchange(rest, rest.drop_front(length)).take_front(length);
  }
  template <typename T>
  T read() {
    T value{};
    read(value);
    return value;
  }

  template <typename T>
  void read(T &value) {
    if constexpr (Scalar<T>) {
      llvm::copy(take(sizeof value), reinterpret_cast<char *>(&value));
    } else if constexpr (Sequence<T>) {
      value.resize(read<size_t>());
      for (auto &item : value)
        read(item);
    } else {
      std::apply([&](auto &...members) { (read(members), ...); },
                 membersOf(value));
    }
  }
  template <typename T>
  void read(std::map<std::string, T> &map) {
    for (size_t left = read<size_t>(); left > 0; --left)
      read(map[read<std::string>()]);
  }
  template <typename T>
  void read(std::shared_ptr<const T> &pointer) {
    if (read<bool>())
      pointer = std::make_shared<T>(read<T>());
  }
  void read(SharedBytes &bytes) {
    if (read<bool>())
      bytes = shareBytes(read<std::string>());
  }
  void read(std::string &text) { text = take(read<size_t>()); }
  void read(Size &size) {
    for (const Size::Term &term : read<std::vector<Size::Term>>()) {
      Size product = term.coefficient;
      for (const auto &[symbol, dividend, divisor] : term.factors)
        product *=
            dividend ? dividend->floorDiv(divisor) : Size::symbol(symbol);
      size += product;
    }
  }
  void read(Target &target) {
    target = llvm::cantFail(Target::parse(read<std::string>()));
  }

  StringRef rest;
};

} // namespace convopt

#endif // CONVOPT_PROGRAM_ENCODING_H
