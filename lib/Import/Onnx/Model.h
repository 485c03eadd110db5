// The parts of ONNX's protobuf messages that the importer reads. Strings and
// weights are not copied: they point into the file.

#ifndef CONVOPT_LIB_IMPORT_ONNX_MODEL_H
#define CONVOPT_LIB_IMPORT_ONNX_MODEL_H

#include "convopt/Support/SharedBytes.h"
#include "llvm/Support/MemoryBuffer.h"

#include <map>
#include <optional>
#include <vector>

namespace convopt::onnx {

/// Why a model cannot be imported. Nearly every field of a node can be wrong,
/// so the importer throws this, as protozero throws its own. Only `importOnnx`
/// catches it, and it passes through no frame of MLIR's.
struct Refusal {
  std::string message;
};

template <typename... Args>
[[noreturn]] void refuse(const char *format, Args &&...args) {
  throw Refusal{llvm::formatv(format, std::forward<Args>(args)...).str()};
}

/// TensorProto.DataType, as far as the importer tells them apart.
enum class DataType : int32_t {
  Undefined = 0,
  Float = 1,
  Uint8 = 2,
  Int8 = 3,
  Uint16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  String = 8,
  Bool = 9,
  Float16 = 10,
  Double = 11,
  Uint32 = 12,
  Uint64 = 13,
  Bfloat16 = 16,
};

/// As ONNX's text format has it: "float16".
std::string nameOf(DataType type);

struct TensorProto {
  StringRef name;
  DataType type = DataType::Undefined;
  SmallVector<int64_t> dims;
  /// The elements are in one of these: little-endian bytes, integers that each
  /// hold an element's bits, or another file.
  std::vector<StringRef> runs;
  std::vector<uint64_t> integers;
  bool isExternal = false;
  StringRef location, offset, length;
};

struct GraphProto;

struct AttributeProto {
  StringRef name;
  /// In a function, the caller's attribute that gives this one its value.
  StringRef reference;
  /// A single value is a list of one.
  std::vector<int64_t> ints;
  std::vector<float> floats;
  StringRef string;
  std::shared_ptr<TensorProto> tensor;
  std::shared_ptr<GraphProto> graph;
};

struct NodeProto {
  StringRef name, op, domain, overload;
  /// An optional one that is left out has no name.
  SmallVector<StringRef, 3> inputs, outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  struct Dimension {
    std::optional<int64_t> value;
    StringRef param;
  };
  StringRef name;
  /// Undefined for what is no tensor.
  DataType type = DataType::Undefined;
  std::optional<std::vector<Dimension>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs, outputs;
  bool hasSparseInitializers = false;
};

/// An op that the model defines in terms of others.
struct FunctionProto {
  StringRef name, domain, overload;
  GraphProto body;
  std::vector<AttributeProto> defaults;
};

struct ModelProto {
  /// Of the default domain.
  std::optional<int64_t> opset;
  std::optional<GraphProto> graph;
  std::vector<FunctionProto> functions;
  bool hasExternalData = false;
};

ModelProto parseModel(StringRef bytes);

/// Finds the elements of a model's tensors, in its own file or beside it.
class Weights {
public:
  explicit Weights(std::shared_ptr<const llvm::MemoryBuffer> model)
      : model(std::move(model)) {}

  /// The `count` elements of `width` bytes each that `tensor` must have.
  SharedBytes bytesOf(const TensorProto &tensor, int64_t count, unsigned width);

private:
  SharedBytes external(const TensorProto &tensor, uint64_t bytes);

  std::shared_ptr<const llvm::MemoryBuffer> model;
  /// By their locations.
  std::map<StringRef, std::shared_ptr<const llvm::MemoryBuffer>> files;
};

} // namespace convopt::onnx

#endif // CONVOPT_LIB_IMPORT_ONNX_MODEL_H
