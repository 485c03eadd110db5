// ONNX's ops that make constants, tell shapes, or are views.

#include "Node.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace convopt;
using namespace convopt::onnx;

//===----------------------------------------------------------------------===//
// Constants and shapes
//===----------------------------------------------------------------------===//

static Tensor constant(Tensors &b, const Node &node) {
  if (const AttributeProto *value = node.attribute("value");
      value && value->tensor)
    return load(*value->tensor, *node.weights, b.getContext());
  if (node.attribute("value_int"))
    return Tensor::scalar(b.getI64Type(), Size(node.integer("value_int")));
  if (node.attribute("value_float"))
    return Tensor::scalar(b.getF32Type(), node.real("value_float", 0));
  std::vector<Number> numbers;
  if (const AttributeProto *list = node.attribute("value_ints")) {
    for (int64_t value : list->ints)
      numbers.emplace_back(Size(value));
    return Tensor::constant({std::ssize(numbers)}, b.getI64Type(), numbers);
  }
  if (const AttributeProto *list = node.attribute("value_floats")) {
    for (double value : list->floats)
      numbers.emplace_back(value);
    return Tensor::constant({std::ssize(numbers)}, b.getF32Type(), numbers);
  }
  refuse("its value must be a dense tensor, or numbers");
}

static Tensor constantOfShape(Tensors &b, const Node &node) {
  Tensor value = node.attribute("value") ? b.reshape(constant(b, node), {})
                                         : Tensor::scalar(b.getF32Type(), 0.0);
  return b.expand(value, node.sizes(0));
}

static Tensor shape(Tensors &b, const Node &node) {
  int64_t rank = node[0].rank();
  auto place = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + rank : index, 0, rank);
  };
  int64_t start = place(node.integer("start", 0)),
          end = std::max(start, place(node.integer("end", rank)));
  std::vector<Number> extents(node[0].shape.begin() + start,
                              node[0].shape.begin() + end);
  return Tensor::constant({end - start}, b.getI64Type(), extents);
}

static Tensor range(Tensors &b, const Node &node) {
  Tensor start = b.reshape(node[0], {}), limit = b.reshape(node[1], {}),
         delta = b.reshape(node[2], {});
  std::optional<double> step = delta.uniform();
  Tensor span =
      b.map({limit, start}, [](ArrayRef<Scalar> x) { return x[0] - x[1]; });
  if (!span.isKnown() || !step ||
      !(std::abs(*step) > 0 && std::abs(*step) <= kMaxExtent))
    refuse("its ends must follow from constants and shapes, and its step must "
           "be a constant other than 0");
  Size count;
  if (std::optional<double> length = span.uniform())
    count =
        int64_t(std::fmin(std::fmax(std::ceil(*length / *step), 0), 0x1p62));
  else if (*step == std::trunc(*step))
    count = (std::get<Size>(span.numbers()[0]) * (*step < 0 ? -1 : 1))
                .ceilDiv(int64_t(std::abs(*step)));
  else
    refuse("its length depends on a dim_param, so its step must be whole");
  return b.map({b.iota(count), start, delta}, [](ArrayRef<Scalar> x) {
    return x[1] + x[0].to(x[1].type()) * x[2];
  });
}

//===----------------------------------------------------------------------===//
// Reshapes and transposes
//===----------------------------------------------------------------------===//

/// The extent that makes `known` hold as many elements as `whole`.
static std::optional<Size> missingExtent(Shape whole, ArrayRef<Size> known) {
  Size constants = 1, others = 1;
  for (const Size &extent : known) {
    if (Size *same = llvm::find(whole, extent);
        same != whole.end() && extent != 0)
      whole.erase(same);
    else
      (extent.constant() ? constants : others) *= extent;
  }
  std::optional<Size> rest = quotient(product(whole), others);
  return rest ? quotient(*rest, constants) : std::nullopt;
}

static Tensor reshape(Tensors &b, const Node &node) {
  const Tensor &x = node[0];
  Shape shape = node.sizes(1);
  for (auto [axis, extent] : llvm::enumerate(shape))
    if (extent == 0 && !node.integer("allowzero", 0))
      extent = x.shape[axisOf(axis, x.rank())];
  if (Size *open = llvm::find(shape, Size(-1)); open != shape.end()) {
    Shape known = shape;
    known.erase(known.begin() + (open - shape.begin()));
    std::optional<Size> extent = missingExtent(x.shape, known);
    if (!extent)
      refuse("the -1 in {0} does not follow from the shape {1}; give equal "
             "extents one dim_param, or fix them with --dim=NAME=SIZE",
             b.describe(shape), b.describe(x.shape));
    *open = *extent;
  }
  return b.reshape(x, shape);
}

static Tensor flatten(Tensors &b, const Node &node) {
  ArrayRef<Size> shape = node[0].shape;
  int64_t axis = node.integer("axis", 1), rank = node[0].rank();
  axis = axis == rank ? axis : axisOf(axis, rank);
  return b.reshape(node[0], {product(shape.take_front(axis)),
                             product(shape.drop_front(axis))});
}

static Tensor squeeze(Tensors &b, const Node &node) {
  Tensor x = node[0];
  std::optional<Axes> given = node.integers(1, "axes");
  Axes axes = axesOf(given.value_or(Axes()), x.rank());
  for (int64_t axis : axes)
    x = b.withExtent(x, axis, 1);
  Shape shape;
  for (auto [axis, extent] : llvm::enumerate(x.shape))
    if (given ? !llvm::is_contained(axes, int64_t(axis)) : extent != 1)
      shape.push_back(extent);
    else if (extent != 1)
      refuse("axis {0} of {1} is not 1", axis, b.describe(x.shape));
  return b.reshape(x, shape);
}

static Tensor unsqueeze(Tensors &b, const Node &node) {
  std::optional<Axes> given = node.integers(1, "axes");
  if (!given)
    refuse("its axes are missing");
  Axes axes = axesOf(*given, node[0].rank() + given->size());
  llvm::sort(axes);
  Shape shape = node[0].shape;
  for (int64_t axis : axes)
    shape.insert(shape.begin() + axis, 1);
  return b.reshape(node[0], shape);
}

static Tensor transpose(Tensors &b, const Node &node) {
  int64_t rank = node[0].rank();
  Axes order(llvm::reverse(firstAxes(rank)));
  if (node.attribute("perm"))
    order = axesOf(node.steps("perm", rank, 0, -rank), rank);
  return b.transpose(node[0], order);
}

/// Splits the axes into `split`, reorders those, and joins them into `joined`.
static Tensor shuffle(Tensors &b, const Tensor &x, ArrayRef<Size> split,
                      ArrayRef<int64_t> order, ArrayRef<Size> joined) {
  return b.reshape(b.transpose(b.reshape(x, split), order), joined);
}

static int64_t blockOf(const Node &node) {
  node.integer("blocksize");
  return node.steps("blocksize", 1, 1, 1).front();
}

static Tensor depthToSpace(Tensors &b, const Node &node) {
  const Tensor &x = node.ranked(0, 4, 4);
  int64_t s = blockOf(node);
  Size n = x.shape[0], c = x.shape[1].floorDiv(s * s), h = x.shape[2],
       w = x.shape[3];
  if (node.word("mode", {"DCR", "CRD"}) == "DCR")
    return shuffle(b, x, {n, s, s, c, h, w}, {0, 3, 4, 1, 5, 2},
                   {n, c, h * s, w * s});
  return shuffle(b, x, {n, c, s, s, h, w}, {0, 1, 4, 2, 5, 3},
                 {n, c, h * s, w * s});
}

static Tensor spaceToDepth(Tensors &b, const Node &node) {
  const Tensor &x = node.ranked(0, 4, 4);
  int64_t s = blockOf(node);
  Size n = x.shape[0], c = x.shape[1], h = x.shape[2].floorDiv(s),
       w = x.shape[3].floorDiv(s);
  // One axis at a time, since a `?` does not show that it is a multiple.
  Tensor whole = b.reshape(x, {n, c, h, s, x.shape[3]});
  whole = b.reshape(whole, {n, c, h, s, w, s});
  Axes order = node.word("mode", {"DCR", "CRD"}) == "DCR"
                   ? Axes{0, 3, 5, 1, 2, 4}
                   : Axes{0, 1, 3, 5, 2, 4};
  return b.reshape(b.transpose(whole, order), {n, c * s * s, h, w});
}

static Tensor repeat(Tensors &b, const Node &node) {
  const Tensor &x = node[0];
  Shape repeats = node.sizes(1), spaced, repeated, joined;
  if (std::ssize(repeats) != x.rank())
    refuse("it has {0} repeats for {1} axes", repeats.size(), x.rank());
  for (auto [extent, times] : llvm::zip_equal(x.shape, repeats)) {
    spaced.append({1, extent});
    repeated.append({times, extent});
    joined.push_back(times * extent);
  }
  return b.reshape(b.expand(b.reshape(x, spaced), repeated), joined);
}

//===----------------------------------------------------------------------===//
// Slices
//===----------------------------------------------------------------------===//

/// `index` brought into [least, most]. Where that depends on a run-time size,
/// it is taken to lie within, and each call checks that it does.
static Size clamped(const Size &index, const Size &extent, const Size &least,
                    const Size &most) {
  // Exporters write the ends as the extremes of some integer type.
  if (std::optional<int64_t> known = index.constant();
      known && (*known >= kMaxExtent || *known <= -kMaxExtent))
    return *known > 0 ? most : least;
  Size at = fromFront(index, extent);
  if ((at - most).range({}).min >= 0 && at != 0)
    return most;
  return (at - least).range({}).max <= 0 ? least : at;
}

static Tensor slice(Tensors &b, const Node &node) {
  Tensor x = node[0];
  std::optional<Shape> starts = node.sizes(1, "starts"),
                       ends = node.sizes(2, "ends");
  if (!starts || !ends)
    refuse("its starts or its ends are missing");
  Axes axes =
           axesOf(node.integers(3, "axes").value_or(firstAxes(starts->size())),
                  x.rank()),
       steps = node.integers(4, "steps").value_or(Axes(starts->size(), 1));
  if (!llvm::all_equal(
          {starts->size(), ends->size(), axes.size(), steps.size()}) ||
      llvm::is_contained(steps, 0))
    refuse("it needs as many ends, axes and steps as starts, and no step of 0");
  for (auto [axis, start, end, step] :
       llvm::zip_equal(axes, *starts, *ends, steps)) {
    Size extent = x.shape[axis];
    step = std::clamp(step, -kMaxExtent, kMaxExtent);
    bool isForward = step > 0;
    Size top = isForward ? extent : extent - 1,
         first = clamped(start, extent, 0, top),
         past = clamped(end, extent, isForward ? 0 : -1, top),
         count =
             (isForward ? past - first : first - past).ceilDiv(std::abs(step));
    bool isEmpty = count.range({}).max <= 0 || extent == 0;
    x = b.slice(x, axis, first, isEmpty ? 0 : count, step);
  }
  return x;
}

static Outputs split(Tensors &b, const Node &node) {
  const Tensor &x = node[0];
  int64_t axis = axisOf(node.integer("axis", 0), x.rank()),
          count = node.outputCount;
  const Size &extent = x.shape[axis];
  Shape lengths = node.sizes(1, "split").value_or(Shape());
  if (lengths.empty()) {
    lengths.assign(count - 1, extent.ceilDiv(count));
    lengths.push_back(extent - extent.ceilDiv(count) * (count - 1));
  }
  auto isNegative = [](const Size &length) { return length.range({}).max < 0; };
  Size rest = extent - llvm::sum_of(lengths, Size());
  if (std::ssize(lengths) != count || rest.constant().value_or(0) != 0 ||
      llvm::any_of(lengths, isNegative))
    refuse("axis {0} of {1} does not split into {2} outputs of {3}", axis,
           b.describe(x.shape), count, b.describe(lengths));
  Outputs parts;
  Size start;
  for (const Size &length : lengths)
    parts.push_back(
        b.slice(x, axis, std::exchange(start, start + length), length));
  return parts;
}

static Outputs dropout(Tensors &b, const Node &node) {
  if (node.optional(2) && node[2].uniform() != 0 &&
      !(node.optional(1) && node[1].uniform() == 0))
    refuse("it may be in training mode; export the model for inference");
  return {node[0],
          b.expand(Tensor::scalar(b.getI1Type(), Size(1)), node[0].shape)};
}

void onnx::addShapeRules(Rules &rules) {
  rules["Constant"] = constant;
  rules["ConstantOfShape"] = constantOfShape;
  rules["DepthToSpace"] = depthToSpace;
  rules["Dropout"] = dropout;
  rules["Expand"] = [](Tensors &b, const Node &node) {
    return b.expand(node[0], b.commonShape(node[0].shape, node.sizes(1)));
  };
  rules["Flatten"] = flatten;
  rules["Identity"] = [](Tensors &, const Node &node) { return node[0]; };
  rules["Range"] = range;
  rules["Reshape"] = reshape;
  rules["Shape"] = shape;
  rules["Size"] = [](Tensors &b, const Node &node) {
    return Tensor::scalar(b.getI64Type(), product(node[0].shape));
  };
  rules["Slice"] = slice;
  rules["SpaceToDepth"] = spaceToDepth;
  rules["Split"] = split;
  rules["Squeeze"] = squeeze;
  rules["Tile"] = repeat;
  rules["Transpose"] = transpose;
  rules["Unsqueeze"] = unsqueeze;
}
