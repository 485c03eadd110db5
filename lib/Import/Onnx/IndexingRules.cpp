// ONNX's concatenation, gathers, padding and resizing.

#include "Node.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace convopt;
using namespace convopt::onnx;

static Tensor concat(Tensors &b, const Node &node) {
  int64_t axis = axisOf(node.integer("axis"), node[0].rank());
  for (size_t index : llvm::seq(node.inputs.size()))
    node.ranked(index, node[0].rank(), node[0].rank());
  return b.concat(node.inputs, axis);
}

//===----------------------------------------------------------------------===//
// Gathers
//===----------------------------------------------------------------------===//

static Shape joined(std::initializer_list<ArrayRef<Size>> parts) {
  Shape shape;
  for (ArrayRef<Size> part : parts)
    llvm::append_range(shape, part);
  return shape;
}

static Shape ones(size_t count) { return Shape(count, 1); }

/// Replaces the run of `source`'s axes from `first` on, one for each tensor of
/// indices, by the axes of those. They share their first `batch` axes with it.
static Tensor take(Tensors &b, const Tensor &source, size_t first,
                   ArrayRef<Tensor> indices, size_t batch = 0) {
  ArrayRef<Size> shape = source.shape, before = shape.take_front(first),
                 after = shape.drop_front(first + indices.size()),
                 own = ArrayRef(indices.front().shape).drop_front(batch);
  // Both get as many axes there as the larger has.
  size_t width = std::max(own.size(), indices.size());
  Tensor table =
      b.reshape(source, joined({shape.drop_back(after.size()),
                                ones(width - indices.size()), after}));
  auto spread = llvm::map_to_vector<1>(indices, [&](const Tensor &each) {
    return b.reshape(each, joined({ArrayRef(each.shape).take_front(batch),
                                   ones(first - batch), own,
                                   ones(width - own.size() + after.size())}));
  });
  Axes axes = axesFrom(first, first + indices.size());
  return b.reshape(b.gather(table, spread, axes), joined({before, own, after}));
}

static Tensor gather(Tensors &b, const Node &node) {
  const Tensor &x = node[0], &indices = node[1];
  int64_t axis = axisOf(node.integer("axis", 0), x.rank());
  if (!indices.isKnown() || knownCount(indices.shape) != 1)
    return take(b, x, axis, indices);
  // One index is a slice, and so needs no kernel.
  ArrayRef<Size> shape = x.shape;
  Size given = node.sizes(1).front(), index = fromFront(given, shape[axis]);
  if (index.range({}).max < 0 || (shape[axis] - index).range({}).max <= 0)
    refuse("index {0} is out of range for axis {1} of {2}", given, axis,
           b.describe(shape));
  return b.reshape(b.slice(x, axis, index, 1),
                   joined({shape.take_front(axis), indices.shape,
                           shape.drop_front(axis + 1)}));
}

static Tensor gatherElements(Tensors &b, const Node &node) {
  Tensor x = node[0];
  const Tensor &indices = node.ranked(1, x.rank(), x.rank());
  int64_t axis = axisOf(node.integer("axis", 0), x.rank());
  for (auto [other, extent] : llvm::enumerate(indices.shape)) {
    if (int64_t(other) == axis)
      continue;
    if ((x.shape[other] - extent).range({}).max < 0)
      refuse("the indices have the shape {0}, which exceeds {1}",
             b.describe(indices.shape), b.describe(x.shape));
    x = b.slice(x, other, 0, extent);
  }
  return b.gather(x, indices, axis);
}

static Tensor gatherNd(Tensors &b, const Node &node) {
  const Tensor &x = node[0], &tuples = node.ranked(1, 1);
  int64_t batch = node.integer("batch_dims", 0), last = tuples.rank() - 1,
          count = tuples.shape.back().constant().value_or(0);
  if (batch < 0 || batch > last || count < 1 || batch + count > x.rank())
    refuse("indices of shape {0} with {1} batch axes do not suit {2}",
           b.describe(tuples.shape), batch, b.describe(x.shape));
  auto indices = llvm::map_to_vector<1>(llvm::seq(count), [&](int64_t number) {
    return b.reshape(b.slice(tuples, last, number, 1),
                     ArrayRef(tuples.shape).drop_back());
  });
  return take(b, x, batch, indices, batch);
}

static Tensor triangle(Tensors &b, const Node &node) {
  const Tensor &x = node.ranked(0, 2);
  Size height = x.shape.end()[-2];
  Tensor diagonal = node.optional(1) ? b.reshape(node[1], {})
                                     : Tensor::scalar(b.getI64Type(), Size(0));
  return b.map({x, b.reshape(b.iota(height), {height, 1}),
                b.iota(x.shape.back()), diagonal},
               [&](ArrayRef<Scalar> e) {
                 Scalar beyond = (e[2] - e[1]).to(e[3].type());
                 return where(node.integer("upper", 1) ? beyond >= e[3]
                                                       : beyond <= e[3],
                              e[0], 0);
               });
}

//===----------------------------------------------------------------------===//
// Padding
//===----------------------------------------------------------------------===//

static Tensor pad(Tensors &b, const Node &node) {
  const Tensor &x = node[0];
  Axes given = node.integers(1, "pads").value_or(Axes()),
       axes = axesOf(node.integers(3, "axes").value_or(firstAxes(x.rank())),
                     x.rank()),
       pads(2 * x.rank());
  if (given.size() != 2 * axes.size())
    refuse("it has {0} pads for {1} axes", given.size(), axes.size());
  Shape shape = x.shape;
  for (auto [index, axis] : llvm::enumerate(axes)) {
    shape[axis] += pads[axis] = given[index];
    shape[axis] += pads[x.rank() + axis] = given[axes.size() + index];
    if (shape[axis].range({}).max < 0)
      refuse("its pads crop more than axis {0} of {1} has", axis,
             b.describe(x.shape));
  }
  if (llvm::count(pads, 0) == std::ssize(pads))
    return x;

  StringRef mode = node.word("mode", {"constant", "reflect", "edge", "wrap"});
  mode = mode == "edge" ? "replicate" : (mode == "wrap" ? "circular" : mode);
  auto padded = [&](const Tensor &tensor, double value) {
    TypedAttr number = tensor.isFloat()
                           ? TypedAttr(b.getFloatAttr(tensor.element, value))
                           : b.getIntegerAttr(tensor.element, int64_t(value));
    return b.wrap(PadOp::create(b, tensorType(shape, tensor.element),
                                b.valueOf(tensor), b.getI64ArrayAttr(pads),
                                b.getStringAttr(mode), number),
                  shape);
  };
  Tensor value = node.optional(2);
  if (!value || mode != "constant" || knownCount(value.shape) == 0)
    return padded(x, node.real("value", 0));
  if (value.uniform() &&
      std::abs(*value.uniform()) <= (x.isFloat() ? INFINITY : 0x1p53))
    return padded(x, *value.uniform());
  // A value that only the call knows goes wherever padding has made a mask
  // false.
  Tensor inside = b.expand(Tensor::scalar(b.getI1Type(), Size(1)), x.shape);
  return b.map({padded(inside, 0), padded(x, 0), b.reshape(value, {})},
               [](ArrayRef<Scalar> e) { return where(e[0], e[1], e[2]); });
}

//===----------------------------------------------------------------------===//
// Resizing
//===----------------------------------------------------------------------===//

/// The simplest fraction that rounds to `scale`, by continued fractions. A
/// scale of 0.7 then takes 10 elements to 7, though its float is a little less.
static Axes fractionOf(float scale) {
  constexpr int64_t kMost = 1 << 24;
  if (!(scale >= 0x1p-20 && scale <= 0x1p20))
    refuse("a scale is {0:e}, but must be from 2^-20 to 2^20", scale);
  Axes last = {1, 0}, before = {0, 1};
  for (double rest = scale;
       !last[1] || float(double(last[0]) / double(last[1])) != scale;) {
    auto whole = int64_t(std::fmin(rest, kMost));
    Axes next = {whole * last[0] + before[0], whole * last[1] + before[1]};
    if (std::max(next[0], next[1]) > kMost)
      break;
    before = std::exchange(last, next);
    rest = 1 / (rest - double(whole));
  }
  return last;
}

/// Of a Resize, or of the Upsample that it replaced. Empty if it has sizes.
static SmallVector<double> scalesOf(const Node &node) {
  if (const AttributeProto *given = node.attribute("scales"))
    return {given->floats.begin(), given->floats.end()};
  Tensor scales = node.optional(node.opset < 11 ? 1 : 2);
  if (!scales)
    return {};
  if (!scales.isKnown() || scales.symbolic || !scales.isFloat())
    refuse("its scales must be constant floats; give sizes instead");
  return llvm::map_to_vector(scales.numbers(), [](const Number &number) {
    return std::get<double>(number);
  });
}

static StringRef roundingOf(const Node &node) {
  StringRef rounding =
      node.word("nearest_mode",
                {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (node.opset < 11)
    return "floor";
  if (!rounding.consume_front("round_prefer_"))
    return rounding;
  return rounding == "floor" ? "half_down" : "half_up";
}

static Tensor resize(Tensors &b, const Node &node) {
  Tensor x = node[0];
  StringRef mode = node.word("mode", {"nearest", "linear"}),
            coordinates = node.word("coordinate_transformation_mode",
                                    {"half_pixel", "pytorch_half_pixel",
                                     "asymmetric", "align_corners"});
  coordinates = node.opset < 11 ? "asymmetric" : coordinates;
  node.word("keep_aspect_ratio_policy", {"stretch"});
  if (node.integer("antialias", 0) && mode == "linear")
    refuse("antialias is not supported");
  const AttributeProto *listed = node.attribute("axes");
  Axes axes = listed ? axesOf(listed->ints, x.rank()) : firstAxes(x.rank());
  SmallVector<double> factors = scalesOf(node);
  Shape sizes = factors.empty() ? node.sizes(3) : Shape();
  if (factors.size() + sizes.size() != axes.size())
    refuse("it has {0} scales or sizes for {1} axes",
           factors.size() + sizes.size(), axes.size());

  Axes resized;
  bool mayShrinkToOne = false;
  SmallVector<Attribute> scales;
  Shape shape = x.shape;
  for (auto [index, axis] : llvm::enumerate(axes)) {
    Size in = x.shape[axis];
    Axes scale = factors.empty() ? Axes() : fractionOf(float(factors[index]));
    Size out =
        factors.empty() ? sizes[index] : (in * scale[0]).floorDiv(scale[1]);
    if (out.range({}).max < 0 || out.constant() > kMaxExtent)
      refuse("axis {0} would have {1} elements", axis, out);
    // A whole factor may let the convolution that follows take it over.
    if (std::optional<Size> times = quotient(out, in);
        scale.empty() && times && times->constant() > 0 && *times * in == out)
      scale = {*times->constant(), 1};
    if (scale == Axes{1, 1})
      continue;
    mayShrinkToOne |=
        out.constant().value_or(1) == 1 && (scale.empty() || scale[1] != 1);
    shape[axis] = out;
    resized.push_back(axis);
    if (!scale.empty())
      scales.push_back(b.getI64ArrayAttr(scale));
  }
  if (resized.empty())
    return x;
  x = b.wrap(b.valueOf(x), x.shape);
  SmallVector<Value> extents;
  for (int64_t axis : resized)
    if (auto extent = dyn_cast<Value>(b.indexOf(shape[axis], x)))
      extents.push_back(extent);
  if (!mayShrinkToOne)
    coordinates.consume_front("pytorch_");
  return b.wrap(
      ResizeOp::create(
          b, tensorType(shape, x.element), x.value, extents,
          b.getI64ArrayAttr(resized), b.getStringAttr(mode),
          b.getStringAttr(coordinates), b.getStringAttr(roundingOf(node)),
          scales.size() == resized.size() ? b.getArrayAttr(scales) : nullptr),
      shape);
}

void onnx::addIndexingRules(Rules &rules) {
  rules["Concat"] = concat;
  rules["Gather"] = gather;
  rules["GatherElements"] = gatherElements;
  rules["GatherND"] = gatherNd;
  rules["Pad"] = pad;
  rules["Resize"] = rules["Upsample"] = resize;
  rules["Trilu"] = triangle;
}
