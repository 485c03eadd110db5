// A node of an ONNX graph as its op's rule sees it, and the tables of rules.

#ifndef CONVOPT_LIB_IMPORT_ONNX_NODE_H
#define CONVOPT_LIB_IMPORT_ONNX_NODE_H

#include "Tensors.h"

namespace convopt::onnx {

/// Each accessor refuses what is missing, or is not as the op needs it.
class Node {
public:
  const Tensor &operator[](size_t index) const;
  /// An empty tensor if the input is left out.
  Tensor optional(size_t index) const;
  /// An input that has from `least` to `most` axes.
  const Tensor &ranked(size_t index, int64_t least,
                       int64_t most = INT64_MAX) const;

  const AttributeProto *attribute(StringRef name) const;
  int64_t integer(StringRef name) const;
  int64_t integer(StringRef name, int64_t otherwise) const;
  double real(StringRef name, double otherwise) const;
  /// One of `choices`, by default the first.
  StringRef word(StringRef name, ArrayRef<StringRef> choices) const;
  /// `count` numbers from `least` to 2^20, by default all `otherwise`.
  Axes steps(StringRef name, size_t count, int64_t otherwise,
             int64_t least) const;

  /// The elements of a known input of integers.
  Shape sizes(size_t index) const;
  /// What later opsets take as an input, and earlier ones as the attribute.
  std::optional<Shape> sizes(size_t index, StringRef name) const;
  /// The same, where they cannot depend on a run-time size.
  std::optional<Axes> integers(size_t index, StringRef name) const;

  StringRef op;
  int64_t opset;
  size_t outputCount;
  std::vector<Tensor> inputs;
  std::vector<std::pair<StringRef, const AttributeProto *>> attributes;
  Weights *weights;
};

/// `axis`, counted from the front.
int64_t axisOf(int64_t axis, int64_t rank);
/// The axes from `first` up to `end`.
inline Axes axesFrom(int64_t first, int64_t end) {
  return llvm::to_vector<2>(llvm::seq(first, end));
}
/// Several axes, counted from the front. They are distinct.
Axes axesOf(ArrayRef<int64_t> axes, int64_t rank);

/// An index into an axis of `extent`, where a negative one counts from the end.
Size fromFront(const Size &index, const Size &extent);

/// A node's outputs, as far as they are supported.
struct Outputs : SmallVector<Tensor, 1> {
  using SmallVector::SmallVector;
  Outputs(Tensor only) { push_back(std::move(only)); }
};

using Rule = std::function<Outputs(Tensors &, const Node &)>;
using Rules = llvm::StringMap<Rule>;

void addElementwiseRules(Rules &rules);
void addShapeRules(Rules &rules);
void addIndexingRules(Rules &rules);
void addLayerRules(Rules &rules);
void addProductRules(Rules &rules);
void addAttentionRules(Rules &rules);

/// As convopt.reduce, whose `kind` may here be "product" too. `axes` ascend.
Tensor reduce(Tensors &b, const Tensor &x, StringRef kind,
              ArrayRef<int64_t> axes, bool keeps = true);

/// The node that gave `tensor`, if it is an `op`.
inline const Node *originOf(const Tensor &tensor, StringRef op) {
  return tensor.origin && tensor.origin->op == op ? tensor.origin : nullptr;
}

/// If `node` ends one of these as exporters spell it out, its result from the
/// one op. What was built for the earlier nodes is then left without a use.
/// Layer and RMS norms are found later, as they are from any front end.
std::optional<Tensor> recognizeAttention(Tensors &b, const Node &node);
std::optional<Tensor> recognizeGroupNorm(Tensors &b, const Node &node);

} // namespace convopt::onnx

#endif // CONVOPT_LIB_IMPORT_ONNX_NODE_H
