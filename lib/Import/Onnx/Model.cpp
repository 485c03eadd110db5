// Decodes ONNX's protobuf messages, with the field numbers of onnx.proto.
//
// Code that protoc generates would copy every weight into a string. protozero
// gives views instead, and is headers only, so nothing is added to what the
// tools load when they start.

#include "Model.h"

#include <protozero/pbf_reader.hpp>

using namespace convopt;
using namespace convopt::onnx;
using protozero::pbf_reader;
using enum protozero::pbf_wire_type;

/// Of graphs within attributes. The parser recurses.
constexpr int kMaxGraphDepth = 64;

/// What a reader stands at, if it is that field with that encoding.
static constexpr uint32_t
field(uint32_t number, protozero::pbf_wire_type wire = length_delimited) {
  return protozero::tag_and_type(number, wire);
}

static StringRef stringOf(pbf_reader &in) {
  protozero::data_view view = in.get_view();
  return {view.data(), view.size()};
}

/// The bytes of a field of fixed width, or of a packed run of them.
static StringRef bytesOf(pbf_reader &in) {
  if (in.wire_type() == length_delimited)
    return stringOf(in);
  const char *start = in.data().data();
  in.skip();
  return {start, size_t(in.data().data() - start)};
}

/// A repeated field may come packed, or a value at a time.
static void appendIntegers(pbf_reader &in, auto &list) {
  if (in.wire_type() == varint)
    return list.push_back(in.get_int64());
  for (int64_t value : in.get_packed_int64())
    list.push_back(value);
}

std::string onnx::nameOf(DataType type) {
  constexpr StringRef kNames[] = {
      "no type",        "float",        "uint8",          "int8",
      "uint16",         "int16",        "int32",          "int64",
      "string",         "bool",         "float16",        "double",
      "uint32",         "uint64",       "complex64",      "complex128",
      "bfloat16",       "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
      "float8e5m2fnuz", "uint4",        "int4",           "float4e2m1"};
  return size_t(type) < std::size(kNames)
             ? kNames[size_t(type)].str()
             : "data type " + std::to_string(int(type));
}

namespace {
class Parser {
public:
  ModelProto parse(pbf_reader in);

private:
  TensorProto tensor(pbf_reader in);
  AttributeProto attribute(pbf_reader in);
  NodeProto node(pbf_reader in);
  GraphProto graph(pbf_reader in);
  FunctionProto function(pbf_reader in);

  ModelProto model;
  int depth = 0;
};
} // namespace

static void readExternalEntry(pbf_reader in, TensorProto &tensor) {
  StringRef key, value;
  while (in.next()) {
    if (in.tag_and_type() == field(1))
      key = stringOf(in);
    else if (in.tag_and_type() == field(2))
      value = stringOf(in);
    else
      in.skip();
  }
  if (key == "location")
    tensor.location = value;
  else if (key == "offset")
    tensor.offset = value;
  else if (key == "length")
    tensor.length = value;
}

TensorProto Parser::tensor(pbf_reader in) {
  TensorProto tensor;
  while (in.next()) {
    switch (in.tag_and_type()) {
    case field(1):
    case field(1, varint):
      appendIntegers(in, tensor.dims);
      break;
    case field(2, varint):
      tensor.type = DataType(in.get_int32());
      break;
    case field(4): // float_data
    case field(4, fixed32):
    case field(9):  // raw_data
    case field(10): // double_data
    case field(10, fixed64):
      tensor.runs.push_back(bytesOf(in));
      break;
    case field(5): // int32_data
    case field(5, varint):
    case field(7): // int64_data
    case field(7, varint):
    case field(11): // uint64_data
    case field(11, varint):
      appendIntegers(in, tensor.integers);
      break;
    case field(8):
      tensor.name = stringOf(in);
      break;
    case field(13):
      readExternalEntry(in.get_message(), tensor);
      break;
    case field(14, varint):
      tensor.isExternal = in.get_int32() == 1;
      break;
    default:
      in.skip();
    }
  }
  model.hasExternalData |= tensor.isExternal;
  return tensor;
}

AttributeProto Parser::attribute(pbf_reader in) {
  AttributeProto attribute;
  while (in.next()) {
    switch (in.tag_and_type()) {
    case field(1):
      attribute.name = stringOf(in);
      break;
    case field(2, fixed32):
    case field(7, fixed32):
      attribute.floats.push_back(in.get_float());
      break;
    case field(7):
      for (float value : in.get_packed_float())
        attribute.floats.push_back(value);
      break;
    case field(3, varint):
    case field(8):
    case field(8, varint):
      appendIntegers(in, attribute.ints);
      break;
    case field(4):
      attribute.string = stringOf(in);
      break;
    case field(5):
      attribute.tensor =
          std::make_shared<TensorProto>(tensor(in.get_message()));
      break;
    case field(6):
      attribute.graph = std::make_shared<GraphProto>(graph(in.get_message()));
      break;
    case field(21):
      attribute.reference = stringOf(in);
      break;
    default:
      in.skip();
    }
  }
  return attribute;
}

/// The default domain has two names.
static StringRef domainOf(pbf_reader &in) {
  StringRef domain = stringOf(in);
  return domain == "ai.onnx" ? "" : domain;
}

NodeProto Parser::node(pbf_reader in) {
  NodeProto node;
  while (in.next()) {
    switch (in.tag_and_type()) {
    case field(1):
      node.inputs.push_back(stringOf(in));
      break;
    case field(2):
      node.outputs.push_back(stringOf(in));
      break;
    case field(3):
      node.name = stringOf(in);
      break;
    case field(4):
      node.op = stringOf(in);
      break;
    case field(5):
      node.attributes.push_back(attribute(in.get_message()));
      break;
    case field(7):
      node.domain = domainOf(in);
      break;
    case field(8):
      node.overload = stringOf(in);
      break;
    default:
      in.skip();
    }
  }
  return node;
}

static ValueInfoProto::Dimension dimensionOf(pbf_reader in) {
  ValueInfoProto::Dimension dimension;
  while (in.next()) {
    if (in.tag_and_type() == field(1, varint))
      dimension.value = in.get_int64();
    else if (in.tag_and_type() == field(2))
      dimension.param = stringOf(in);
    else
      in.skip();
  }
  return dimension;
}

static void readTensorType(pbf_reader in, ValueInfoProto &info) {
  while (in.next()) {
    if (in.tag_and_type() == field(1, varint)) {
      info.type = DataType(in.get_int32());
    } else if (in.tag_and_type() == field(2)) {
      info.shape.emplace();
      for (pbf_reader shape = in.get_message();
           shape.next(1, length_delimited);)
        info.shape->push_back(dimensionOf(shape.get_message()));
    } else {
      in.skip();
    }
  }
}

static ValueInfoProto valueInfoOf(pbf_reader in) {
  ValueInfoProto info;
  while (in.next()) {
    if (in.tag_and_type() == field(1))
      info.name = stringOf(in);
    else if (in.tag_and_type() != field(2))
      in.skip();
    else if (pbf_reader type = in.get_message(); type.next(1, length_delimited))
      readTensorType(type.get_message(), info);
  }
  return info;
}

GraphProto Parser::graph(pbf_reader in) {
  if (++depth > kMaxGraphDepth)
    refuse("graphs nest more than {0} deep", kMaxGraphDepth);
  GraphProto graph;
  while (in.next()) {
    switch (in.tag_and_type()) {
    case field(1):
      graph.nodes.push_back(node(in.get_message()));
      break;
    case field(5):
      graph.initializers.push_back(tensor(in.get_message()));
      break;
    case field(11):
      graph.inputs.push_back(valueInfoOf(in.get_message()));
      break;
    case field(12):
      graph.outputs.push_back(valueInfoOf(in.get_message()));
      break;
    case field(15):
      graph.hasSparseInitializers = true;
      [[fallthrough]];
    default:
      in.skip();
    }
  }
  --depth;
  return graph;
}

FunctionProto Parser::function(pbf_reader in) {
  FunctionProto function;
  while (in.next()) {
    switch (in.tag_and_type()) {
    case field(1):
      function.name = stringOf(in);
      break;
    case field(4):
      function.body.inputs.push_back({stringOf(in)});
      break;
    case field(5):
      function.body.outputs.push_back({stringOf(in)});
      break;
    case field(7):
      function.body.nodes.push_back(node(in.get_message()));
      break;
    case field(10):
      function.domain = domainOf(in);
      break;
    case field(11):
      function.defaults.push_back(attribute(in.get_message()));
      break;
    case field(13):
      function.overload = stringOf(in);
      break;
    default:
      in.skip();
    }
  }
  return function;
}

static void readOpset(pbf_reader in, ModelProto &model) {
  StringRef domain;
  int64_t version = 0;
  while (in.next()) {
    if (in.tag_and_type() == field(1))
      domain = domainOf(in);
    else if (in.tag_and_type() == field(2, varint))
      version = in.get_int64();
    else
      in.skip();
  }
  if (domain.empty())
    model.opset = version;
}

ModelProto Parser::parse(pbf_reader in) {
  while (in.next()) {
    switch (in.tag_and_type()) {
    case field(7):
      model.graph = graph(in.get_message());
      break;
    case field(8):
      readOpset(in.get_message(), model);
      break;
    case field(25):
      model.functions.push_back(function(in.get_message()));
      break;
    default:
      in.skip();
    }
  }
  return std::move(model);
}

ModelProto onnx::parseModel(StringRef bytes) {
  try {
    return Parser().parse(pbf_reader(bytes.data(), bytes.size()));
  } catch (const protozero::end_of_buffer_exception &) {
    refuse("this is no whole ONNX model: it is cut short, or damaged, at {0} "
           "bytes; export or download it again",
           bytes.size());
  } catch (const protozero::exception &) {
    refuse("this is no ONNX model, or a damaged one; export or download it "
           "again");
  }
}
