#include "Node.h"

using namespace convopt;
using namespace convopt::onnx;

const Tensor &Node::operator[](size_t index) const {
  if (index >= inputs.size() || !inputs[index])
    refuse("input {0} is missing", index);
  return inputs[index];
}

Tensor Node::optional(size_t index) const {
  return index < inputs.size() ? inputs[index] : Tensor();
}

const Tensor &Node::ranked(size_t index, int64_t least, int64_t most) const {
  const Tensor &input = (*this)[index];
  if (input.rank() < least || input.rank() > most)
    refuse("input {0} has {1} axes, but needs at {2} {3}", index, input.rank(),
           input.rank() < least ? "least" : "most",
           input.rank() < least ? least : most);
  return input;
}

const AttributeProto *Node::attribute(StringRef name) const {
  for (auto [own, attribute] : attributes)
    if (own == name)
      return attribute;
  return nullptr;
}

/// An encoder may leave out a value of zero.
template <typename T>
static T onlyValue(const AttributeProto &attribute,
                   const std::vector<T> &values, StringRef kind) {
  if (values.size() > 1 || !attribute.string.empty() ||
      values.size() != attribute.ints.size() + attribute.floats.size())
    refuse("the attribute '{0}' must be one {1}", attribute.name, kind);
  return values.empty() ? 0 : values.front();
}

int64_t Node::integer(StringRef name) const {
  if (!attribute(name))
    refuse("the attribute '{0}' is missing", name);
  return integer(name, 0);
}

int64_t Node::integer(StringRef name, int64_t otherwise) const {
  const AttributeProto *given = attribute(name);
  return given ? onlyValue(*given, given->ints, "integer") : otherwise;
}

double Node::real(StringRef name, double otherwise) const {
  const AttributeProto *given = attribute(name);
  return given ? onlyValue(*given, given->floats, "float") : otherwise;
}

StringRef Node::word(StringRef name, ArrayRef<StringRef> choices) const {
  const AttributeProto *given = attribute(name);
  if (!given || given->string.empty())
    return choices.front();
  if (!llvm::is_contained(choices, given->string))
    refuse("{0} '{1}' is not supported; use one of {2}", name, given->string,
           llvm::join(choices, ", "));
  return given->string;
}

Axes Node::steps(StringRef name, size_t count, int64_t otherwise,
                 int64_t least) const {
  const AttributeProto *given = attribute(name);
  Axes values = given ? Axes(ArrayRef(given->ints)) : Axes(count, otherwise);
  auto fits = [&](int64_t value) { return value >= least && value <= 1 << 20; };
  if (values.size() != count || !llvm::all_of(values, fits))
    refuse("{0} is [{1}], but must be {2} numbers from {3} to 2^20", name,
           llvm::iterator_range(values), count, least);
  return values;
}

Shape Node::sizes(size_t index) const {
  const Tensor &input = (*this)[index];
  if (input.isFloat())
    refuse("input {0} is {1}, but must be integers", index, input.element);
  if (!input.isKnown())
    refuse("input {0} decides a shape, but is known only when the model runs; "
           "make it a constant, or if it depends on a dim_param, fix that with "
           "--dim=NAME=SIZE",
           index);
  Shape sizes;
  for (const Number &number : input.numbers())
    sizes.push_back(std::get<Size>(number));
  return sizes;
}

std::optional<Shape> Node::sizes(size_t index, StringRef name) const {
  if (optional(index))
    return sizes(index);
  if (const AttributeProto *given = attribute(name))
    return Shape(given->ints.begin(), given->ints.end());
  return std::nullopt;
}

std::optional<Axes> Node::integers(size_t index, StringRef name) const {
  std::optional<Shape> given = sizes(index, name);
  if (!given)
    return std::nullopt;
  return llvm::map_to_vector<2>(*given, [&](const Size &size) {
    if (!size.constant())
      refuse("its {0} depend on a dim_param; fix that with --dim=NAME=SIZE",
             name);
    return *size.constant();
  });
}

int64_t onnx::axisOf(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    refuse("there is no axis {0} among {1}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Axes onnx::axesOf(ArrayRef<int64_t> axes, int64_t rank) {
  Axes counted;
  for (int64_t axis : axes) {
    if (llvm::is_contained(counted, axisOf(axis, rank)))
      refuse("axis {0} is named twice", axis);
    counted.push_back(axisOf(axis, rank));
  }
  return counted;
}

Size onnx::fromFront(const Size &index, const Size &extent) {
  auto [least, most] = index.range({});
  return least < 0 && most <= 0 ? index + extent : index;
}
