// Reductions, pools, softmax and norms.

#include "Rules.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"

using namespace convopt;
using namespace convopt::reference;

/// Of a few operations in f32, relative to their result.
constexpr double kArithmetic = 0x1p-21;

using Visitor = llvm::function_ref<void(Estimate)>;

namespace {
/// The indices along one axis from `first` up to, but without, `end`.
struct Range {
  int64_t first, end, step = 1;
};

/// A sum, a mean or an extreme of the terms that it is given.
class Total {
public:
  explicit Total(StringRef kind)
      : adds(kind != "max" && kind != "min"), sign(kind == "min" ? -1 : 1) {}

  void add(Estimate term) {
    sum.add(term);
    double value = sign * term.value;
    peak = std::isnan(value) || value > peak ? value : peak;
    // The term that a kernel finds greatest may be another.
    if (std::isfinite(value)) {
      highest = std::max(highest, value + term.error);
      surest = std::max(surest, value - term.error);
    }
  }

  /// A sum is divided by `count`.
  Estimate estimate(const Precision &precision, double count = 1) const {
    if (!adds)
      return {sign * peak, std::isfinite(peak)
                               ? std::max(highest - peak, peak - surest)
                               : 0};
    Estimate whole = sum.estimate(precision);
    return {whole.value / count, whole.error / count};
  }

private:
  bool adds;
  double sign;
  Sum sum;
  double peak = -INFINITY, highest = -INFINITY, surest = -INFINITY;
};

/// A tensor's elements in rows, each of which is reduced on its own. Along each
/// axis, a row has a run of so many elements.
struct Rows {
  explicit Rows(TensorRef tensor)
      : data(std::move(tensor)), runs(data->shape().size(), 1),
        counts(data->shape()) {}

  void cut(size_t axis, int64_t count) {
    runs[axis] = data->shape()[axis] / count;
    counts[axis] = count;
  }
  int64_t length() const { return llvm::product_of(runs); }
  int64_t rowAt(ArrayRef<int64_t> place) const;
  void visit(int64_t row, Visitor visitor) const;

  TensorRef data;
  Shape runs, counts;
};
} // namespace

static void visitBox(const Tensor &tensor, ArrayRef<Range> box, Visitor visit,
                     int64_t index = 0) {
  if (box.empty())
    return visit(tensor[index]);
  int64_t extent = tensor.shape()[tensor.shape().size() - box.size()];
  for (int64_t at = box[0].first; at < box[0].end; at += box[0].step)
    if (at >= 0 && at < extent)
      visitBox(tensor, box.drop_front(), visit, index * extent + at);
}

int64_t Rows::rowAt(ArrayRef<int64_t> place) const {
  int64_t row = 0;
  for (auto [at, run, count] : llvm::zip_equal(place, runs, counts))
    row = row * count + at / run;
  return row;
}

void Rows::visit(int64_t row, Visitor visitor) const {
  SmallVector<Range> box;
  for (auto [at, run] : llvm::zip_equal(coordinatesOf(row, counts), runs))
    box.push_back({at * run, (at + 1) * run});
  visitBox(*data, box, visitor);
}

/// `axes` of `tensor`, counted from the front and rising.
static Shape fromFront(Shape axes, const Tensor &tensor) {
  for (int64_t &axis : axes)
    axis += axis < 0 ? tensor.shape().size() : 0;
  llvm::sort(axes);
  return axes;
}

static Rows rowsAlong(const TensorRef &tensor, ArrayRef<int64_t> axes) {
  Rows rows(tensor);
  for (int64_t axis : axes)
    rows.cut(axis, 1);
  return rows;
}

/// The position of the channels, and then those of the spatial axes.
static Shape imageAxes(mlir::Operation *op, size_t rank) {
  std::string letters = "c" + StringRef("dhw").take_back(rank - 2).str(),
              layout = word(op, "layout", "n" + letters);
  Shape positions;
  for (char letter : letters)
    positions.push_back(layout.find(letter));
  return positions;
}

static ArrayRef<int64_t> declaredShape(mlir::Operation *op) {
  return llvm::cast<mlir::ShapedType>(op->getResult(0).getType()).getShape();
}

TensorRef reference::reduce(mlir::Operation *op, ArrayRef<TensorRef> operands) {
  Shape axes = fromFront(integers(op, "axes", {}), *operands[0]);
  Rows rows = rowsAlong(operands[0], axes);
  Shape shape = rows.counts;
  if (declaredShape(op).size() != shape.size())
    for (int64_t axis : llvm::reverse(axes))
      shape.erase(shape.begin() + axis);

  auto rule = [rows, kind = word(op, "kind", ""),
               precision = Precision(op)](int64_t row) {
    Total total(kind);
    rows.visit(row, [&](Estimate term) { total.add(term); });
    return precision.round(
        total.estimate(precision, kind == "mean" ? rows.length() : 1));
  };
  return std::make_shared<Tensor>(shape, rows.length(), rule);
}

namespace {
/// A pool along one axis. It is adaptive if it has no taps.
struct Pooling {
  int64_t extent, results = 0;
  int64_t taps = 0, stride = 1, dilation = 1, before = 0, after = 0;

  int64_t span() const { return (taps - 1) * dilation + 1; }

  void countResults(bool ceils) {
    int64_t room = extent + before + after - span();
    results =
        1 + (ceils ? llvm::divideCeilSigned(room, stride) : room / stride);
    if (ceils && (results - 1) * stride >= extent + before)
      --results;
  }
  Range window(int64_t result) const {
    if (taps == 0)
      return {result * extent / results,
              llvm::divideCeilSigned((result + 1) * extent, results)};
    int64_t first = result * stride - before;
    return {first, std::min(first + span(), extent + after), dilation};
  }
};
} // namespace

TensorRef reference::pool(mlir::Operation *op, ArrayRef<TensorRef> operands) {
  const TensorRef &x = operands[0];
  size_t count = x->shape().size() - 2;
  Shape positions = imageAxes(op, count + 2), shape = x->shape(),
        kernel = integers(op, "kernel", Shape(count, 0)),
        strides = integers(op, "strides", Shape(count, 1)),
        dilations = integers(op, "dilations", Shape(count, 1)),
        pads = integers(op, "pads", Shape(2 * count, 0));
  // A batch or a channel is its own window.
  auto axes = llvm::map_to_vector(
      shape, [](int64_t extent) { return Pooling{extent, extent, 1}; });
  int64_t terms = 1;
  for (auto [i, position] : llvm::enumerate(llvm::drop_begin(positions))) {
    Pooling &axis = axes[position];
    axis = {shape[position], declaredShape(op)[position],
            kernel[i],       strides[i],
            dilations[i],    pads[i],
            pads[count + i]};
    if (axis.taps != 0)
      axis.countResults(op->hasAttr("ceil_mode"));
    shape[position] = axis.results;
    terms *= axis.taps != 0 ? axis.taps : axis.extent / axis.results + 1;
  }

  auto rule = [=, kind = word(op, "kind", ""),
               countsPads = op->hasAttr("count_pads"),
               precision = Precision(op)](int64_t index) {
    SmallVector<Range> box;
    int64_t padded = 1, inputs = 0;
    for (auto [axis, at] : llvm::zip_equal(axes, coordinatesOf(index, shape))) {
      Range range = box.emplace_back(axis.window(at));
      padded *= llvm::divideCeilSigned(range.end - range.first, range.step);
    }
    Total total(kind);
    visitBox(*x, box, [&](Estimate term) { total.add(term), ++inputs; });
    return precision.round(total.estimate(precision, kind == "sum" ? 1
                                                     : countsPads  ? padded
                                                                   : inputs));
  };
  return std::make_shared<Tensor>(shape, terms, rule);
}

/// A tensor in the shape of the rows' own. `describe` gives two numbers for a
/// row, and `apply` an element from those, its input and its place.
template <typename Describe, typename Apply>
static TensorRef rescaled(const Rows &rows, Describe describe, Apply apply) {
  auto statistics = std::make_shared<Tensor>(
      Shape{llvm::product_of(rows.counts), 2}, rows.length(), /*rowLength=*/2,
      [=](int64_t row, llvm::MutableArrayRef<Estimate> both) {
        std::tie(both[0], both[1]) = describe(row);
      });
  return std::make_shared<Tensor>(
      rows.data->shape(), /*terms=*/3, [=](int64_t index) {
        Shape place = coordinatesOf(index, rows.data->shape());
        int64_t row = rows.rowAt(place);
        return apply((*statistics)[2 * row], (*statistics)[2 * row + 1],
                     (*rows.data)[index], place);
      });
}

TensorRef reference::softmax(mlir::Operation *op,
                             ArrayRef<TensorRef> operands) {
  Rows rows = rowsAlong(operands[0],
                        fromFront({integer(op, "axis", -1)}, *operands[0]));
  // An exponential's relative error is its argument's absolute one.
  auto gapBelow = [](Estimate x, double peak) {
    double gap = x.value - peak;
    return Estimate{gap, std::isfinite(gap)
                             ? x.error + kArithmetic * (1 + std::abs(gap))
                             : 0};
  };
  // The maximum, and the logarithm of the sum of the weights.
  auto describe = [=](int64_t row) {
    double peak = -INFINITY, sum = 0, most = 0, least = 0;
    rows.visit(row, [&](Estimate x) { peak = std::max(peak, x.value); });
    rows.visit(row, [&](Estimate x) {
      auto [gap, error] = gapBelow(x, peak);
      sum += std::exp(gap);
      most += std::exp(gap + error);
      least += std::exp(gap - error);
    });
    return std::pair{
        Estimate{peak},
        Estimate{std::log(sum), std::log(std::max(most / sum, sum / least)) +
                                    kArithmetic * (4 + std::log(sum))}};
  };
  auto apply = [=, isLog = op->hasAttr("log"), precision = Precision(op)](
                   Estimate peak, Estimate total, Estimate x, const Shape &) {
    Estimate gap = gapBelow(x, peak.value),
             log = {gap.value - total.value, gap.error + total.error};
    double weight = std::exp(log.value);
    return precision.round(
        isLog ? log
              : Estimate{weight,
                         std::exp(log.value + log.error) - weight + 0x1p-126});
  };
  return rescaled(rows, describe, apply);
}

TensorRef reference::norm(mlir::Operation *op, ArrayRef<TensorRef> operands) {
  std::string kind = word(op, "kind", "");
  Shape affine = fromFront(integers(op, "axes", {-1}), *operands[0]);
  Rows rows = rowsAlong(operands[0], affine);
  if (kind == "group" || kind == "instance") {
    Shape positions = imageAxes(op, operands[0]->shape().size());
    affine = {positions[0]};
    rows = rowsAlong(operands[0], ArrayRef(positions).drop_front());
    if (kind == "group")
      rows.cut(positions[0], integer(op, "groups", 1));
  }
  auto given = op->getAttrOfType<mlir::FloatAttr>("epsilon");
  double epsilon = given ? given.getValueAsDouble() : 1e-5;
  ArrayRef<int32_t> present =
      op->getAttrOfType<mlir::DenseI32ArrayAttr>("operandSegmentSizes");
  TensorRef scale = present[1] ? operands[1] : nullptr,
            bias = present[2] ? operands.back() : nullptr;
  Precision precision(op);

  // The mean, and the factor. The terms' errors move the standard deviation by
  // at most their own root mean square.
  auto describe = [=](int64_t row) {
    Total total("mean");
    rows.visit(row, [&](Estimate x) { total.add(x); });
    Estimate mean =
        kind == "rms" ? Estimate() : total.estimate(precision, rows.length());
    double squares = 0, errors = 0;
    rows.visit(row, [&](Estimate x) {
      squares += std::pow(x.value - mean.value, 2);
      errors += std::pow(x.error, 2);
    });
    double deviation = std::sqrt(squares / rows.length()),
           doubt = std::sqrt(errors / rows.length()) + mean.error;
    auto factorAt = [&](double at) { return 1 / std::sqrt(at * at + epsilon); };
    double factor = factorAt(deviation),
           reach = std::max(factorAt(std::max(deviation - doubt, 0.0)) - factor,
                            factor - factorAt(deviation + doubt));
    return std::pair{mean, Estimate{factor, reach + 4 * kArithmetic * factor}};
  };
  auto times = [](Estimate a, Estimate b) {
    double product = a.value * b.value;
    return Estimate{product, (std::abs(a.value) + a.error) * b.error +
                                 std::abs(b.value) * a.error +
                                 kArithmetic * std::abs(product)};
  };
  auto apply = [=](Estimate mean, Estimate factor, Estimate x,
                   const Shape &place) {
    int64_t at = 0;
    for (int64_t axis : affine)
      at = at * rows.data->shape()[axis] + place[axis];
    Estimate y = times({x.value - mean.value, x.error + mean.error}, factor);
    if (scale)
      y = times(y, (*scale)[at]);
    if (bias)
      y = {y.value + (*bias)[at].value, y.error + (*bias)[at].error};
    return precision.round(y);
  };
  return rescaled(rows, describe, apply);
}
