// ONNX's Attention and RotaryEmbedding, and attention as exporters spell it
// out:
//
//   MatMul(Softmax(MatMul(q, k^T) * scale + mask), v)
//
// The scale may stand on the scores or on each factor. The mask may be added,
// or chosen by a Where. Casts may lie around the softmax, and after it the
// Where(IsNaN) with which PyTorch clears a row whose keys are all hidden.

#include "Node.h"

using namespace convopt;
using namespace convopt::onnx;
using Elements = ArrayRef<Scalar>;

namespace {
/// The first three are [batch, heads, length, width].
struct Attention {
  Tensor query, key, value, mask;
};
} // namespace

static std::pair<AttentionOp, Tensor> build(Tensors &b,
                                            const Attention &given) {
  auto [query, key, value, mask] = given;
  SmallVector<Value> operands = {b.valueOf(query), b.valueOf(key),
                                 b.valueOf(value)};
  Value hiding;
  if (mask) {
    mask = b.withRank(mask, 4);
    Shape shape = mask.shape;
    shape[3] = shape[3] == 1 ? key.shape[2] : shape[3];
    hiding = b.valueOf(b.expand(mask, shape));
  }
  Shape shape = query.shape;
  shape[3] = value.shape[3];
  auto op = AttentionOp::create(b, tensorType(shape, query.element),
                                operands[0], operands[1], operands[2], hiding);
  return {op, b.wrap(op.getResult(), shape)};
}

//===----------------------------------------------------------------------===//
// Spelt out
//===----------------------------------------------------------------------===//

static Tensor withoutCasts(Tensor tensor) {
  while (const Node *cast = originOf(tensor, "Cast")) {
    if (!(*cast)[0].isFloat())
      break;
    tensor = (*cast)[0];
  }
  return tensor;
}

/// `tensor` before its constant factors, which join `scale`.
static Tensor unscaled(const Tensor &tensor, double &scale) {
  const Node *node = tensor.origin;
  if (!node || (node->op != "Mul" && node->op != "Div"))
    return tensor;
  for (size_t side : llvm::seq<size_t>(node->op == "Div", 2)) {
    std::optional<double> factor = (*node)[side].uniform();
    if (factor && std::isnormal(*factor) &&
        (*node)[1 - side].shape == tensor.shape) {
      scale = node->op == "Div" ? scale / *factor : scale * *factor;
      return unscaled((*node)[1 - side], scale);
    }
  }
  return tensor;
}

namespace {
/// What a softmax is taken of.
struct Scores {
  const Node *product;
  double scale = 1;
  /// A mask is added to the scaled product.
  Tensor mask = {};
};
} // namespace

static std::optional<Scores> scoresOf(Tensors &b, const Tensor &given,
                                      int depth = 0) {
  // An exporter adds a mask or two. A longer chain of sums is something else.
  constexpr int kMostMasks = 3;
  double scale = 1;
  Tensor tensor = withoutCasts(unscaled(withoutCasts(given), scale));
  if (const Node *product = originOf(tensor, "MatMul"))
    return Scores{product, scale};
  const Node *node = tensor.origin;
  if (!node || scale != 1 || depth == kMostMasks ||
      (node->op != "Add" && node->op != "Where"))
    return std::nullopt;

  size_t first = node->op == "Where";
  for (size_t side : {first, first + 1}) {
    const Tensor &own = (*node)[side], &other = (*node)[2 * first + 1 - side];
    // Only so low a score stays the same when another is added to it.
    if (own.shape != tensor.shape ||
        (first && !(other.uniform().value_or(0) <= -6e4)))
      continue;
    std::optional<Scores> scores = scoresOf(b, own, depth + 1);
    if (!scores)
      continue;
    Tensor before = scores->mask ? b.convert(scores->mask, other.element)
                                 : Tensor::scalar(other.element, 0.0);
    if (first)
      scores->mask = b.map({(*node)[0], before, other}, [&](Elements x) {
        return side == 1 ? where(x[0], x[1], x[2]) : where(x[0], x[2], x[1]);
      });
    else if (scores->mask)
      scores->mask =
          b.map({before, other}, [](Elements x) { return x[0] + x[1]; });
    else
      scores->mask = other;
    return scores;
  }
  return std::nullopt;
}

/// The Softmax over the last axis that gave `weights`.
static const Node *softmaxOf(Tensor weights) {
  weights = withoutCasts(weights);
  if (const Node *choice = originOf(weights, "Where")) {
    const Node *test = originOf((*choice)[0], "IsNaN");
    if (!test || (*choice)[1].uniform() != 0 ||
        (*test)[0].value != (*choice)[2].value)
      return nullptr;
    weights = (*choice)[2];
  }
  const Node *softmax = originOf(weights, "Softmax");
  return softmax &&
                 axisOf(softmax->integer("axis", softmax->opset < 13 ? 1 : -1),
                        weights.rank()) == weights.rank() - 1
             ? softmax
             : nullptr;
}

/// PyTorch's exporter joins the batch with the heads to transpose the keys,
/// which would take a copy.
static Tensor keysOf(Tensors &b, const Tensor &transposed) {
  const Node *split = originOf(transposed, "Reshape"),
             *swap = split ? originOf((*split)[0], "Transpose") : nullptr,
             *join = swap ? originOf((*swap)[0], "Reshape") : nullptr;
  Tensor keys = b.swapLastAxes(transposed);
  if (join && (*join)[0].shape == keys.shape && (*swap)[0].rank() == 3 &&
      swap->steps("perm", 3, 0, -3) == Axes{0, 2, 1} &&
      ArrayRef((*swap)[0].shape).drop_front() ==
          ArrayRef(keys.shape).take_back(2))
    return (*join)[0];
  return keys;
}

std::optional<Tensor> onnx::recognizeAttention(Tensors &b, const Node &node) {
  const Node *softmax = node.op == "MatMul" ? softmaxOf(node[0]) : nullptr;
  std::optional<Scores> scores =
      softmax ? scoresOf(b, (*softmax)[0]) : std::nullopt;
  if (!scores)
    return std::nullopt;
  Tensor query = unscaled((*scores->product)[0], scores->scale),
         key = unscaled((*scores->product)[1], scores->scale);
  const Tensor &value = node[1];
  auto suits = [&](const Tensor &each) {
    return each.rank() == query.rank() && each.element == query.element &&
           llvm::equal(llvm::drop_end(each.shape, 2),
                       llvm::drop_end(query.shape, 2),
                       [](const Size &own, const Size &other) {
                         return own == other || (own != 1 && other != 1);
                       });
  };
  auto isWidth = [](const Size &width) {
    return width.constant() > 0 && width.constant() <= kMaxHeadWidth;
  };
  if (query.rank() < 2 || query.rank() > 4 || !suits(key) || !suits(value) ||
      !isWidth(query.shape.back()) || !isWidth(value.shape.back()) ||
      (query.rank() == 4 && !query.shape[1].constant()))
    return std::nullopt;

  // With no axis of heads, there is one head.
  auto withHeads = [&](const Tensor &each) {
    if (query.rank() == 4 || !each)
      return each;
    Shape shape = b.withRank(each, 3).shape;
    shape.insert(shape.begin() + 1, 1);
    return b.reshape(each, shape);
  };
  bool hasMask = scores->mask && scores->mask.uniform() != 0;
  auto [op, result] =
      build(b, {withHeads(query), withHeads(keysOf(b, key)), withHeads(value),
                hasMask ? withHeads(scores->mask) : Tensor()});
  op.setScaleAttr(b.getF64FloatAttr(scores->scale));
  Shape shape = query.shape;
  shape.back() = value.shape.back();
  return b.reshape(result, shape);
}

//===----------------------------------------------------------------------===//
// The ops
//===----------------------------------------------------------------------===//

/// From [batch, length, heads x width], if `tensor` has that form.
static Tensor splitHeads(Tensors &b, const Node &node, const Tensor &tensor,
                         StringRef attribute) {
  if (tensor.rank() == 4)
    return tensor;
  int64_t heads = node.steps(attribute, 1, 0, 1).front();
  ArrayRef<Size> shape = tensor.shape;
  return b.transpose(
      b.reshape(tensor, {shape[0], shape[1], heads, shape[2].floorDiv(heads)}),
      {0, 2, 1, 3});
}

/// The inverse, if `like` has that form.
static Tensor joinHeads(Tensors &b, const Tensor &tensor, const Tensor &like) {
  ArrayRef<Size> shape = tensor.shape;
  return like.rank() == 4
             ? tensor
             : b.reshape(b.transpose(tensor, {0, 2, 1, 3}),
                         {shape[0], shape[2], shape[1] * shape[3]});
}

/// The mask, which also hides the keys outside each query's window. `first` is
/// the place among the keys of the first query.
static Tensor maskByPlace(Tensors &b, const Node &node, const Attention &given,
                          const Tensor &first) {
  auto reach = [&](StringRef name) {
    int64_t size = node.integer(name, -1);
    return double(size < 0 ? kMaxExtent : std::min(size, kMaxExtent));
  };
  Size queries = given.query.shape[2];
  Tensor mask =
      given.mask ? given.mask : Tensor::scalar(b.getI1Type(), Size(1));
  return b.map({mask, b.reshape(b.iota(queries), {queries, 1}),
                b.iota(given.key.shape[2]), first},
               [&](Elements x) {
                 Scalar ahead = x[2] - x[1] - x[3],
                        seen = (ahead >= -reach("left_window_size")) &
                               (ahead <= (node.integer("is_causal", 0)
                                              ? 0
                                              : reach("right_window_size")));
                 return mask.isFloat() ? where(seen, x[0], -INFINITY)
                                       : seen & x[0];
               });
}

static Outputs attention(Tensors &b, const Node &node) {
  Attention given = {splitHeads(b, node, node.ranked(0, 3, 4), "q_num_heads"),
                     splitHeads(b, node, node.ranked(1, 3, 4), "kv_num_heads"),
                     splitHeads(b, node, node.ranked(2, 3, 4), "kv_num_heads"),
                     node.optional(3)};
  Size past;
  if (node.optional(4)) {
    past = node.ranked(4, 4, 4).shape[2];
    given.key = b.concat({node[4], given.key}, 2);
    given.value = b.concat({node.ranked(5, 4, 4), given.value}, 2);
  }

  Size queries = given.query.shape[2], keys = given.key.shape[2];
  // A mask that is shorter than the keys hides the rest.
  if (given.mask && given.mask.rank() > 0 && given.mask.shape.back() != 1 &&
      (keys - given.mask.shape.back()).constant() > 0) {
    Shape rest = given.mask.shape;
    rest.back() = keys - rest.back();
    Number hidden = given.mask.isFloat() ? Number(-INFINITY) : Number(Size(0));
    given.mask =
        b.concat({given.mask,
                  b.expand(Tensor::scalar(given.mask.element, hidden), rest)},
                 given.mask.rank() - 1);
  }
  bool isCausal = node.integer("is_causal", 0),
       needsPlaces = node.integer("left_window_size", -1) >= 0 ||
                     node.integer("right_window_size", -1) >= 0 ||
                     (isCausal && past != 0 && past + queries != keys);
  Tensor lengths = node.optional(6)
                       ? b.convert(node.ranked(6, 1, 1), b.getI32Type())
                       : Tensor();
  if (needsPlaces) {
    Tensor first = Tensor::scalar(b.getI32Type(), past);
    if (lengths)
      first = b.map({b.reshape(lengths, {lengths.shape[0], 1, 1, 1}),
                     Tensor::scalar(b.getI32Type(), queries)},
                    [](Elements x) { return x[0] - x[1]; });
    given.mask = maskByPlace(b, node, given, first);
  }
  Value ends = lengths ? b.valueOf(lengths) : Value();

  auto [op, result] = build(b, given);
  if (ends)
    op.getKvLengthsMutable().assign(ends);
  if (isCausal && !needsPlaces)
    op.setCausal(past == 0 && !ends ? "top_left" : "bottom_right");
  if (node.attribute("scale"))
    op.setScaleAttr(b.getF64FloatAttr(node.real("scale", 1)));
  if (double softcap = node.real("softcap", 0); softcap > 0)
    op.setSoftcapAttr(b.getF64FloatAttr(softcap));
  return {joinHeads(b, result, node[0]), given.key, given.value};
}

static Tensor rotaryEmbedding(Tensors &b, const Node &node) {
  Tensor x = splitHeads(b, node, node.ranked(0, 3, 4), "num_heads");
  Size width = x.shape[3],
       turned = node.steps("rotary_embedding_dim", 1, 0, 0).front();
  turned = turned == 0 ? width : turned;
  if (!width.constant() || turned.constant() > width.constant() ||
      !turned.isMultipleOf(2))
    refuse("it turns {0} of {1} features, but must turn an even, constant "
           "number of them",
           turned, width);
  Size half = turned.floorDiv(2);
  auto table = [&](size_t index) {
    Tensor angles =
        node.optional(3) ? node.ranked(index, 2, 2) : node.ranked(index, 3, 3);
    if (node.optional(3)) {
      ArrayRef<Size> ids = node.ranked(3, 2, 2).shape;
      angles =
          b.gather(b.reshape(angles, {angles.shape[0], 1, angles.shape[1]}),
                   b.reshape(node[3], {ids[0], ids[1], 1}), {0});
    }
    return b.reshape(angles,
                     {angles.shape[0], 1, angles.shape[1], angles.shape[2]});
  };
  bool isInterleaved = node.integer("interleaved", 0);
  int64_t step = isInterleaved ? 2 : 1;
  Tensor inputs[] = {b.slice(x, 3, 0, half, step),
                     b.slice(x, 3, isInterleaved ? 1 : half, half, step),
                     table(1), table(2)};
  Tensor parts[] = {
      b.map(inputs, [](Elements e) { return e[0] * e[2] - e[1] * e[3]; }),
      b.map(inputs, [](Elements e) { return e[0] * e[3] + e[1] * e[2]; })};
  Shape shape = parts[0].shape;
  if (isInterleaved)
    for (Tensor &part : parts)
      part = b.reshape(part, {shape[0], shape[1], shape[2], shape[3], 1});
  shape[3] = turned;
  Tensor rotated = b.reshape(b.concat(parts, isInterleaved ? 4 : 3), shape);
  return joinHeads(
      b, b.concat({rotated, b.slice(x, 3, turned, width - turned)}, 3),
      node[0]);
}

void onnx::addAttentionRules(Rules &rules) {
  rules["Attention"] = attention;
  rules["RotaryEmbedding"] = rotaryEmbedding;
}
