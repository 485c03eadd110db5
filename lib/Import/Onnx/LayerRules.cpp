// ONNX's convolutions, pools, reductions and norms.

#include "Node.h"

using namespace convopt;
using namespace convopt::onnx;
using Elements = ArrayRef<Scalar>;

constexpr int64_t kSpatial = AxisOrder::kSpatial;

static Value valueOrNull(Tensors &b, const Tensor &tensor) {
  return tensor ? b.valueOf(tensor) : Value();
}

//===----------------------------------------------------------------------===//
// Windows
//===----------------------------------------------------------------------===//

namespace {
/// How a node slides over the spatial axes of its first input.
struct Sliding {
  Sliding(const Node &node, ArrayRef<int64_t> kernel);

  /// Sets the pads of an axis to `total` in all, as `auto_pad` shares that out.
  void share(Window &window, const Size &total) const;
  /// Pads as `auto_pad` asks of a convolution or a pool.
  void padToCover();
  void describe(Operation *op) const;

  SmallVector<Window, 3> windows;
  StringRef automatic;
};
} // namespace

Sliding::Sliding(const Node &node, ArrayRef<int64_t> kernel)
    : automatic(node.word("auto_pad",
                          {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
  size_t count = kernel.size();
  Axes strides = node.steps("strides", count, 1, 1),
       dilations = node.steps("dilations", count, 1, 1),
       pads = node.steps("pads", 2 * count, 0, 0);
  for (size_t axis : llvm::seq(count)) {
    Window &window = windows.emplace_back();
    window.input = node[0].shape[kSpatial + axis];
    window.taps = kernel[axis];
    window.stride = strides[axis];
    window.dilation = dilations[axis];
    window.padBefore = automatic == "NOTSET" ? pads[axis] : 0;
    window.padAfter = automatic == "NOTSET" ? pads[count + axis] : 0;
  }
}

void Sliding::share(Window &window, const Size &total) const {
  if (!total.constant())
    refuse("its padding depends on a dim_param; fix that with --dim=NAME=SIZE");
  int64_t half = llvm::divideFloorSigned(*total.constant(), 2);
  window.padBefore =
      automatic == "SAME_UPPER" ? half : *total.constant() - half;
  window.padAfter = *total.constant() - window.padBefore;
}

void Sliding::padToCover() {
  if (!automatic.starts_with("SAME"))
    return;
  for (Window &window : windows) {
    Size total = (window.input.ceilDiv(window.stride) - 1) * window.stride +
                 window.span() - window.input;
    share(window, total.range({}).max <= 0 ? 0 : total);
  }
}

void Sliding::describe(Operation *op) const {
  auto set = [&](StringRef name, auto... fields) {
    Axes values;
    (llvm::append_range(values, llvm::map_range(windows, std::mem_fn(fields))),
     ...);
    op->setAttr(name, Builder(op).getI64ArrayAttr(values));
  };
  set("strides", &Window::stride);
  set("dilations", &Window::dilation);
  set("pads", &Window::padBefore, &Window::padAfter);
}

/// `leading`, and then `extent` of each window.
static Shape shapeOf(Shape leading, const Sliding &sliding,
                     function_ref<Size(const Window &)> extent) {
  for (const Window &window : sliding.windows) {
    Size size = extent(window);
    if (size.range({}).max < 1)
      refuse("a window of {0} does not fit an axis of {1} with pads of {2} and "
             "{3}",
             window.span(), window.input, window.padBefore, window.padAfter);
    leading.push_back(size);
  }
  return leading;
}

static void padTransposed(Sliding &sliding, const Node &node) {
  size_t count = sliding.windows.size();
  Axes extra = node.steps("output_padding", count, 0, 0);
  const AttributeProto *wanted = node.attribute("output_shape");
  if (wanted && wanted->ints.size() < count)
    refuse("output_shape needs {0} extents", count);
  for (auto [axis, window] : llvm::enumerate(sliding.windows)) {
    Size full =
        (window.input - 1) * window.stride + window.span() + extra[axis];
    if (wanted) {
      Size total = full - wanted->ints[wanted->ints.size() - count + axis];
      // What the filter does not reach lies at the end.
      bool isShort = total.constant().value_or(0) < 0;
      sliding.share(window, isShort ? 0 : total);
      window.padAfter += isShort ? *total.constant() : 0;
    } else if (sliding.automatic.starts_with("SAME")) {
      sliding.share(window, full - window.input * window.stride);
    }
    window.padAfter -= extra[axis];
  }
}

template <typename Op>
static Tensor convolution(Tensors &b, const Node &node) {
  constexpr bool kIsTransposed = std::is_same_v<Op, ConvTransposeOp>;
  int64_t rank = node.ranked(0, 3, 5).rank(),
          groups = node.steps("group", 1, 1, 1).front();
  const Tensor &filter = node.ranked(1, rank, rank);
  if (!filter.type().hasStaticShape())
    refuse("the filter's shape is {0}, but must be constant",
           b.describe(filter.shape));
  Sliding sliding(node, filter.type().getShape().drop_front(kSpatial));
  Size outer = filter.shape[0], inner = filter.shape[1] * groups;
  Tensor x = b.withExtent(node[0], 1, kIsTransposed ? outer : inner);
  if (kIsTransposed)
    padTransposed(sliding, node);
  else
    sliding.padToCover();
  Shape shape =
      shapeOf({x.shape[0], kIsTransposed ? inner : outer}, sliding,
              std::mem_fn(kIsTransposed ? &Window::spread : &Window::output));

  SmallVector<Value> operands = {b.valueOf(x), b.valueOf(filter)};
  if (Tensor bias = node.optional(2))
    operands.push_back(b.valueOf(bias));
  auto op = Op::create(b, TypeRange(tensorType(shape, x.element)), operands);
  sliding.describe(op);
  op.setGroups(groups);
  return b.hold(op, shape);
}

static Tensor pool(Tensors &b, const Node &node) {
  const Tensor &x = node.ranked(0, 3, 5);
  if (!node.attribute("kernel_shape"))
    refuse("the attribute 'kernel_shape' is missing");
  Axes kernel = node.steps("kernel_shape", x.rank() - kSpatial, 1, 1);
  Sliding sliding(node, kernel);
  sliding.padToCover();
  bool ceils = node.integer("ceil_mode", 0) && sliding.automatic == "NOTSET";
  Shape shape =
      shapeOf({x.shape[0], x.shape[1]}, sliding, [&](const Window &window) {
        return ceils ? window.ceiled().output() : window.output();
      });
  bool isMax = node.op == "MaxPool";
  auto op = PoolOp::create(b, tensorType(shape, x.element), b.valueOf(x),
                           isMax ? "max" : "average");
  sliding.describe(op);
  op.setKernelAttr(b.getI64ArrayAttr(kernel));
  op.setCeilMode(ceils);
  op.setCountPads(!isMax && node.integer("count_include_pad", 0));
  return b.hold(op, shape);
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

static Axes reducedAxes(const Node &node) {
  Axes axes = axesOf(node.integers(1, "axes").value_or(Axes()), node[0].rank());
  llvm::sort(axes);
  return axes.empty() && !node.integer("noop_with_empty_axes", 0)
             ? firstAxes(node[0].rank())
             : axes;
}

static Shape reducedShape(ArrayRef<Size> shape, ArrayRef<int64_t> axes,
                          bool keeps) {
  Shape reduced;
  for (auto [axis, extent] : llvm::enumerate(shape))
    if (!llvm::is_contained(axes, int64_t(axis)))
      reduced.push_back(extent);
    else if (keeps)
      reduced.push_back(1);
  return reduced;
}

/// Integers and products have no kernel, but a few terms are elementwise work.
static Tensor reduceBySlices(Tensors &b, Tensor x, ArrayRef<int64_t> axes,
                             StringRef kind) {
  for (int64_t axis : axes) {
    Tensor total = b.slice(x, axis, 0, 1);
    for (int64_t index : llvm::seq<int64_t>(1, *x.shape[axis].constant()))
      total = b.map({total, b.slice(x, axis, index, 1)}, [&](Elements e) {
        if (kind == "sum" || kind == "product")
          return kind == "sum" ? e[0] + e[1] : e[0] * e[1];
        return kind == "max" ? max(e[0], e[1]) : min(e[0], e[1]);
      });
    x = total;
  }
  return x;
}

Tensor onnx::reduce(Tensors &b, const Tensor &x, StringRef kind,
                    ArrayRef<int64_t> axes, bool keeps) {
  constexpr int64_t kMostSlices = 64;
  if (axes.empty())
    return x;
  if (x.element.isInteger(1)) {
    Tensor extreme = reduce(b, b.convert(x, b.getF32Type()), kind, axes, keeps);
    return b.map(extreme, [](Elements e) { return e[0] > 0; });
  }
  Shape shape = reducedShape(x.shape, axes, keeps);
  if (!x.isFloat() || kind == "product") {
    std::optional<int64_t> terms = knownCount(
        llvm::map_to_vector(axes, [&](int64_t axis) { return x.shape[axis]; }));
    if (kind == "mean" || !terms || terms < 1 || terms > kMostSlices)
      refuse("a product, or a sum or an extreme of integers, takes 1 to {0} "
             "terms; use floats",
             kMostSlices);
    return b.reshape(reduceBySlices(b, x, axes, kind), shape);
  }
  return b.wrap(ReduceOp::create(b, tensorType(shape, x.element), b.valueOf(x),
                                 kind, axes),
                shape);
}

/// `finish` of the `kind` of `term` of the elements.
static Rule reduction(StringRef kind, Scalar (*term)(Scalar) = nullptr,
                      Scalar (*finish)(Scalar) = nullptr) {
  return [=](Tensors &b, const Node &node) {
    auto apply = [&](const Tensor &x, Scalar (*formula)(Scalar)) {
      return formula ? b.map(x, [&](Elements e) { return formula(e[0]); }) : x;
    };
    // Squares and their sums overflow 16 bits where their root does not.
    Tensor x = node[0];
    if (x.isFloat() && (term || finish))
      x = b.convert(x, b.getF32Type());
    Tensor total = reduce(b, apply(x, term), kind, reducedAxes(node),
                          node.integer("keepdims", 1));
    return b.convert(apply(total, finish), node[0].element);
  };
}

static Scalar square(Scalar x) { return x * x; }

static Tensor logSumExp(Tensors &b, const Node &node) {
  Axes axes = reducedAxes(node);
  Tensor x = b.convert(node[0], b.getF32Type());
  Tensor shift = b.map(reduce(b, x, "max", axes), [](Elements e) {
    return where(abs(e[0]) < INFINITY, e[0], 0);
  });
  Tensor sum =
      reduce(b, b.map({x, shift}, [](Elements e) { return exp(e[0] - e[1]); }),
             "sum", axes);
  Tensor result = b.map({sum, shift}, [&](Elements e) {
    return (log(e[0]) + e[1]).to(node[0].element);
  });
  return b.reshape(result,
                   reducedShape(x.shape, axes, node.integer("keepdims", 1)));
}

/// The first or the last place of the extreme, which a second reduction finds.
static Tensor placeOfExtreme(Tensors &b, const Node &node) {
  const Tensor &x = node[0];
  int64_t axis = axisOf(node.integer("axis", 0), x.rank());
  if (!x.isFloat() || x.shape[axis].constant() > 1 << 24)
    refuse("it takes floats, along an axis of at most 2^24");
  Shape along(x.rank() - axis, 1);
  along[0] = x.shape[axis];
  bool takesLast = node.integer("select_last_index", 0);
  Tensor extreme = reduce(b, x, node.op == "ArgMax" ? "max" : "min", axis);
  Tensor places =
      b.map({x, extreme, b.reshape(b.iota(along[0]), along)}, [&](Elements e) {
        return where(equal(e[0], e[1]) | ~equal(e[0], e[0]),
                     e[2].to(b.getF32Type()), takesLast ? -1 : INFINITY);
      });
  return b.convert(reduce(b, places, takesLast ? "max" : "min", axis,
                          node.integer("keepdims", 1)),
                   b.getI64Type());
}

static bool isCastFromBooleans(const Tensor &tensor) {
  const Node *cast = originOf(tensor, "Cast");
  return cast ? isCastFromBooleans((*cast)[0]) : tensor.element.isInteger(1);
}

/// Each result sums its own terms, so the work is the square of the extent.
static Tensor cumulativeSum(Tensors &b, const Node &node) {
  const Tensor &x = node[0];
  if (!x.isFloat() && !isCastFromBooleans(x))
    refuse("it takes floats, or integers that are cast from booleans");
  Axes given = node.integers(1, "axis").value_or(Axes());
  if (given.size() != 1)
    refuse("it takes one axis");
  int64_t axis = axisOf(given[0], x.rank());

  // The results get an axis of their own, before that of the terms.
  Shape spread = x.shape, along(x.rank() - axis, 1);
  spread.insert(spread.begin() + axis, 1);
  along[0] = x.shape[axis];
  Tensor places = b.iota(along[0]), terms = b.reshape(places, along);
  along.push_back(1);
  Tensor kept = b.map(
      {b.reshape(x, spread), terms, b.reshape(places, along)}, [&](Elements e) {
        Scalar lead = node.integer("reverse", 0) ? e[1] - e[2] : e[2] - e[1];
        return where(lead >= (node.integer("exclusive", 0) ? 1 : 0),
                     e[0].to(b.getF32Type()), 0);
      });
  return b.convert(reduce(b, kept, "sum", axis + 1, /*keeps=*/false),
                   x.element);
}

static Rule globalPool(StringRef kind) {
  return [=](Tensors &b, const Node &node) {
    const Tensor &x = node.ranked(0, kSpatial);
    return reduce(b, x, kind, axesFrom(kSpatial, x.rank()));
  };
}

static Tensor softmax(Tensors &b, const Node &node) {
  Tensor x = node[0];
  bool isOld = node.opset < 13;
  int64_t axis = axisOf(node.integer("axis", isOld ? 1 : -1), x.rank());
  // It used to take all the axes from that one on.
  if (isOld) {
    Shape flat(ArrayRef(x.shape).take_front(axis));
    flat.push_back(product(ArrayRef(x.shape).drop_front(axis)));
    x = b.reshape(x, flat);
  }
  Value y = SoftmaxOp::create(b, x.type(), b.valueOf(x), axis,
                              /*log=*/node.op == "LogSoftmax");
  return b.reshape(b.wrap(y, x.shape), node[0].shape);
}

//===----------------------------------------------------------------------===//
// Norms
//===----------------------------------------------------------------------===//

static NormOp buildNorm(Tensors &b, const Tensor &x, StringRef kind,
                        double epsilon, const Tensor &scale = {},
                        const Tensor &bias = {}) {
  Value input = b.valueOf(x), factor = valueOrNull(b, scale),
        shift = valueOrNull(b, bias);
  return NormOp::create(b, x.type(), input, factor, shift, kind, epsilon);
}

static Outputs layerNorm(Tensors &b, const Node &node) {
  const Tensor &x = node[0];
  int64_t first = axisOf(node.integer("axis", -1), x.rank());
  Axes axes = axesFrom(first, x.rank());
  double epsilon = node.real("epsilon", 1e-5);
  // The op takes a scale and a bias that do not broadcast.
  Tensor scale = node[1], bias = node.optional(2);
  Shape whole(ArrayRef(x.shape).drop_front(first));
  bool isPlain = scale.shape == whole && (!bias || bias.shape == whole);
  NormOp op =
      buildNorm(b, x, node.op == "RMSNormalization" ? "rms" : "layer", epsilon,
                isPlain ? scale : Tensor(), isPlain ? bias : Tensor());
  op.setAxesAttr(b.getI64ArrayAttr(axes));
  Tensor y = b.convert(b.wrap(op, x.shape), scale.element);
  if (!isPlain)
    y = b.map({y, scale}, [](Elements e) { return e[0] * e[1]; });
  if (!isPlain && bias)
    y = b.map({y, bias}, [](Elements e) { return e[0] + e[1]; });
  if (node.outputCount == 1)
    return y;

  Tensor wide = b.convert(x, b.getF32Type()),
         mean = reduce(b, wide, "mean", axes);
  Tensor squares =
      b.map({wide, mean}, [](Elements e) { return square(e[0] - e[1]); });
  return {y, mean, b.map(reduce(b, squares, "mean", axes), [&](Elements e) {
            return 1 / sqrt(e[0] + epsilon);
          })};
}

static Tensor groupNorm(Tensors &b, const Node &node) {
  Tensor scale = node.ranked(1, 1, 1), bias = node.ranked(2, 1, 1),
         x = node.ranked(0, kSpatial);
  bool hasGroups = node.op == "GroupNormalization";
  int64_t groups = hasGroups ? node.steps("num_groups", 1, 0, 1).front() : 1;
  // At first it had a scale and a bias for each group.
  if (!hasGroups || node.opset >= 21)
    x = b.withExtent(x, 1, scale.shape[0]);
  else
    for (Tensor *each : {&scale, &bias})
      *each = b.reshape(b.expand(b.reshape(*each, {groups, 1}),
                                 {groups, x.shape[1].floorDiv(groups)}),
                        x.shape[1]);
  NormOp op = buildNorm(b, x, hasGroups ? "group" : "instance",
                        node.real("epsilon", 1e-5), scale, bias);
  if (hasGroups)
    op.setGroups(groups);
  return b.wrap(op, x.shape);
}

/// Exporters write the instance norm of [N, groups, -1], and reshape that back.
std::optional<Tensor> onnx::recognizeGroupNorm(Tensors &b,
                                               const Node &reshape) {
  const Node *norm = reshape.op == "Reshape"
                         ? originOf(reshape[0], "InstanceNormalization")
                         : nullptr,
             *split = norm ? originOf((*norm)[0], "Reshape") : nullptr;
  if (!split || (*norm)[1].uniform() != 1 || (*norm)[2].uniform() != 0)
    return std::nullopt;
  const Tensor &x = (*split)[0];
  ArrayRef<Size> grouped = (*norm)[0].shape;
  int64_t groups = grouped[1].constant().value_or(0);
  if (x.rank() < 2 || x.rank() > 5 || reshape.sizes(1) != x.shape ||
      grouped[0] != x.shape[0] || groups < 1 || !x.shape[1].constant() ||
      !x.shape[1].isMultipleOf(groups))
    return std::nullopt;
  NormOp op = buildNorm(b, x, "group", norm->real("epsilon", 1e-5));
  op.setGroups(groups);
  return b.wrap(op, x.shape);
}

/// The statistics fold into one scale and one shift, which the kernel before
/// applies. So the filter stays as it is in the file.
static Tensor batchNorm(Tensors &b, const Node &node) {
  if (node.integer("training_mode", 0) || !node.integer("spatial", 1))
    refuse("it is in training mode, or not spatial; export the model for "
           "inference");
  const Tensor &x = node.ranked(0, 1);
  auto perChannel = [&](size_t index) {
    Shape shape(std::max<int64_t>(x.rank() - 1, 1), 1);
    shape[0] = node.ranked(index, 1, 1).shape[0];
    return b.reshape(b.convert(node[index], b.getF32Type()), shape);
  };
  Tensor scale = b.map({perChannel(1), perChannel(4)}, [&](Elements e) {
    return e[0] / sqrt(e[1] + node.real("epsilon", 1e-5));
  });
  Tensor shift = b.map({perChannel(2), perChannel(3), scale},
                       [](Elements e) { return e[0] - e[1] * e[2]; });
  return b.map({x, scale, shift}, [&](Elements e) {
    return (e[0].to(b.getF32Type()) * e[1] + e[2]).to(x.element);
  });
}

static Tensor lpNorm(Tensors &b, const Node &node) {
  int64_t p = node.integer("p", 2),
          axis = axisOf(node.integer("axis", -1), node[0].rank());
  if (p != 1 && p != 2)
    refuse("p is {0}, but must be 1 or 2", p);
  Tensor x = b.convert(node[0], b.getF32Type());
  Tensor terms =
      b.map(x, [&](Elements e) { return p == 1 ? abs(e[0]) : square(e[0]); });
  return b.map({x, reduce(b, terms, "sum", axis)}, [&](Elements e) {
    return where(equal(e[1], 0), 0, e[0] / (p == 1 ? e[1] : sqrt(e[1])))
        .to(node[0].element);
  });
}

void onnx::addLayerRules(Rules &rules) {
  rules["Conv"] = convolution<ConvOp>;
  rules["ConvTranspose"] = convolution<ConvTransposeOp>;
  rules["AveragePool"] = rules["MaxPool"] = pool;
  rules["GlobalAveragePool"] = globalPool("mean");
  rules["GlobalMaxPool"] = globalPool("max");
  rules["ArgMax"] = rules["ArgMin"] = placeOfExtreme;
  rules["CumSum"] = cumulativeSum;
  rules["ReduceL1"] = reduction("sum", abs);
  rules["ReduceL2"] = reduction("sum", square, sqrt);
  rules["ReduceLogSum"] = reduction("sum", nullptr, log);
  rules["ReduceLogSumExp"] = logSumExp;
  rules["ReduceMax"] = reduction("max");
  rules["ReduceMean"] = reduction("mean");
  rules["ReduceMin"] = reduction("min");
  rules["ReduceProd"] = reduction("product");
  rules["ReduceSum"] = reduction("sum");
  rules["ReduceSumSquare"] = reduction("sum", square);
  rules["LogSoftmax"] = rules["Softmax"] = softmax;
  rules["BatchNormalization"] = batchNorm;
  rules["GroupNormalization"] = rules["InstanceNormalization"] = groupNorm;
  rules["LayerNormalization"] = rules["RMSNormalization"] = layerNorm;
  rules["LpNormalization"] = lpNorm;
}
