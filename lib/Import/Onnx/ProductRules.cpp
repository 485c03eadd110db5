// ONNX's products of matrices, and Einsum, which is made of them.

#include "Node.h"

#include <set>

using namespace convopt;
using namespace convopt::onnx;
using Elements = ArrayRef<Scalar>;

/// `matrix`, or what it is the transpose of.
static std::pair<Value, bool> untransposed(Tensors &b, const Tensor &matrix) {
  Value value = b.valueOf(matrix);
  Axes swapped = firstAxes(matrix.rank());
  std::swap(swapped.end()[-1], swapped.end()[-2]);
  auto transpose = value.getDefiningOp<linalg::TransposeOp>();
  if (transpose && transpose.getPermutation() == ArrayRef(swapped))
    return {transpose.getInput(), true};
  return {value, false};
}

static Tensor multiply(Tensors &b, Tensor left, Tensor right,
                       const Tensor &bias = {}) {
  Shape own;
  if (left.rank() > 1)
    own.push_back(left.shape.end()[-2]);
  if (right.rank() > 1)
    own.push_back(right.shape.back());
  if (right.rank() == 1)
    right = b.reshape(right, {right.shape[0], 1});
  left = b.withRank(left, std::max<int64_t>(left.rank(), 2));
  left = b.withExtent(left, left.rank() - 1, right.shape.end()[-2]);
  right = b.withExtent(right, right.rank() - 2, left.shape.back());

  Shape batch = b.commonShape(ArrayRef(left.shape).drop_back(2),
                              ArrayRef(right.shape).drop_back(2)),
        shape = batch;
  shape.append({left.shape.end()[-2], right.shape.back()});
  auto [first, transposesFirst] = untransposed(b, left);
  auto [second, transposesSecond] = untransposed(b, right);
  Value added = bias ? b.valueOf(bias) : Value();
  Value product =
      MatmulOp::create(b, tensorType(shape, left.element), first, second, added,
                       transposesFirst, transposesSecond,
                       /*precision=*/nullptr, /*config=*/nullptr);
  batch.append(own);
  return b.reshape(b.wrap(product, shape), batch);
}

static Tensor gemm(Tensors &b, const Node &node) {
  Tensor left = node.ranked(0, 1), right = node.ranked(1, 2, 2),
         addend = node.optional(2);
  if (node.integer("transA", 0) && left.rank() > 1)
    left = b.swapLastAxes(left);
  if (node.integer("transB", 0))
    right = b.swapLastAxes(right);
  double alpha = node.real("alpha", 1), beta = node.real("beta", 1);
  if (alpha == 1 && beta == 1 && addend.shape == Shape{right.shape[1]})
    return multiply(b, left, right, addend);
  Tensor product = multiply(b, left, right);
  if (alpha != 1)
    product = b.map(product, [&](Elements x) { return x[0] * alpha; });
  if (!addend || beta == 0)
    return product;
  return b.map({product, addend}, [&](Elements x) {
    return x[0] + (beta == 1 ? x[1] : x[1] * beta);
  });
}

//===----------------------------------------------------------------------===//
// Einsum
//===----------------------------------------------------------------------===//

namespace {
/// A tensor with a letter for each axis. Those that "..." stands for have
/// digits, which count from its end.
struct Term {
  bool has(char label) const { return StringRef(labels).contains(label); }
  Shape extentsOf(StringRef some) const {
    Shape extents;
    for (char label : some)
      extents.push_back(tensor.shape[labels.find(label)]);
    return extents;
  }
  /// The tensor with its axes in the order of `wanted`.
  Tensor arranged(Tensors &b, StringRef wanted) const {
    Axes order;
    for (char label : wanted)
      order.push_back(labels.find(label));
    return b.transpose(tensor, order);
  }

  Tensor tensor;
  std::string labels;
};
} // namespace

/// The labels that `text` gives, if its "..." stands for `hidden` axes.
static std::string labelsOf(StringRef text, int64_t hidden) {
  constexpr StringRef kDigits = "9876543210";
  auto [before, after] = text.split("...");
  std::string labels = before.str();
  if (text.contains("..."))
    labels += kDigits.take_back(std::max<int64_t>(hidden, 0));
  labels += after;
  if (!llvm::all_of((before + after).str(), llvm::isAlpha) ||
      std::set(labels.begin(), labels.end()).size() < labels.size())
    refuse("the term '{0}' must be distinct letters, and at most one '...'",
           text);
  return labels;
}

/// Sums over the axes whose labels are not among `kept`.
static Term keepOnly(Tensors &b, const Term &term, StringRef kept) {
  Axes summed;
  std::string labels;
  for (auto [axis, label] : llvm::enumerate(term.labels))
    if (kept.contains(label))
      labels += label;
    else
      summed.push_back(axis);
  return {reduce(b, term.tensor, "sum", summed, /*keeps=*/false), labels};
}

/// One product of matrices, over the labels that are not `needed` later.
static Term contract(Tensors &b, Term left, Term right,
                     const std::string &needed) {
  left = keepOnly(b, left, needed + right.labels);
  right = keepOnly(b, right, needed + left.labels);
  std::string batch, rows, inner, columns;
  for (char label : left.labels)
    if (!right.has(label))
      rows += label;
    else
      (StringRef(needed).contains(label) ? batch : inner) += label;
  llvm::copy_if(right.labels, std::back_inserter(columns),
                [&](char label) { return !left.has(label); });

  auto matrices = [&](const Term &term, const std::string &down,
                      const std::string &across) {
    Shape shape = term.extentsOf(batch);
    shape.append(
        {product(term.extentsOf(down)), product(term.extentsOf(across))});
    return b.reshape(term.arranged(b, batch + down + across), shape);
  };
  // The second is left transposed if that is how it lies.
  Tensor first = matrices(left, rows, inner),
         second = StringRef(right.labels).ends_with(inner)
                      ? b.swapLastAxes(matrices(right, columns, inner))
                      : matrices(right, inner, columns);
  Tensor result = inner.empty() ? b.map({first, second},
                                        [](Elements e) { return e[0] * e[1]; })
                                : multiply(b, first, second);
  Shape shape(ArrayRef(result.shape).drop_back(2));
  shape.append(left.extentsOf(rows));
  shape.append(right.extentsOf(columns));
  return {b.reshape(result, shape), batch + rows + columns};
}

/// What an equation without an arrow gives: the letters that appear once.
static std::string impliedResult(StringRef terms) {
  std::string letters;
  llvm::copy_if(terms, std::back_inserter(letters), [&](char letter) {
    return llvm::isAlpha(letter) && terms.count(letter) == 1;
  });
  llvm::sort(letters);
  return "..." + letters;
}

/// The inputs are multiplied from left to right.
static Tensor einsum(Tensors &b, const Node &node) {
  const AttributeProto *given = node.attribute("equation");
  std::string equation = given ? given->string.str() : "";
  llvm::erase(equation, ' ');
  auto [inputs, output] = StringRef(equation).split("->");
  std::vector<Term> terms;
  std::string all;
  int64_t mostHidden = 0;
  for (StringRef text : llvm::split(inputs, ',')) {
    const Tensor &tensor = node[terms.size()];
    int64_t hidden = tensor.rank() - llvm::count_if(text, llvm::isAlpha);
    terms.push_back({tensor, labelsOf(text, hidden)});
    if (int64_t(terms.back().labels.size()) != tensor.rank())
      refuse("the term '{0}' does not fit the shape {1}", text,
             b.describe(tensor.shape));
    all += terms.back().labels;
    mostHidden = std::max(mostHidden, hidden);
  }
  std::string wanted = labelsOf(
      inputs == equation ? impliedResult(inputs) : output.str(), mostHidden);
  if (terms.size() != node.inputs.size() ||
      wanted.find_first_not_of(all) != std::string::npos)
    refuse("the equation '{0}' needs a term for each input, and a result "
           "whose letters are theirs",
           equation);

  Term result = terms.front();
  for (size_t index = 1; index < terms.size(); ++index) {
    std::string needed = wanted;
    for (const Term &later : llvm::drop_begin(terms, index + 1))
      needed += later.labels;
    result = contract(b, result, terms[index], needed);
  }
  return keepOnly(b, result, wanted).arranged(b, wanted);
}

void onnx::addProductRules(Rules &rules) {
  rules["Einsum"] = einsum;
  rules["Gemm"] = gemm;
  rules["MatMul"] = [](Tensors &b, const Node &node) {
    return multiply(b, node.ranked(0, 1), node.ranked(1, 1));
  };
}
