// Ops whose elements are those of an operand, from other places.

#include "Rules.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"

using namespace convopt;
using namespace convopt::reference;

/// Axes of one element broadcast.
static Estimate elementAt(const Tensor &tensor, ArrayRef<int64_t> point) {
  int64_t index = 0;
  for (auto [at, extent] : llvm::zip_equal(point, tensor.shape()))
    index = index * extent + (extent == 1 ? 0 : at);
  return tensor[index];
}

static TensorRef byPoints(const Shape &shape, int64_t terms,
                          std::function<Estimate(Shape)> rule) {
  return std::make_shared<Tensor>(shape, terms, [=](int64_t index) {
    return rule(coordinatesOf(index, shape));
  });
}

TensorRef reference::iota(mlir::Operation *op, ArrayRef<TensorRef>) {
  return std::make_shared<Tensor>(
      Shape(llvm::cast<mlir::ShapedType>(op->getResultTypes()[0]).getShape()),
      [](int64_t index) { return double(index); });
}

TensorRef reference::concat(mlir::Operation *op, ArrayRef<TensorRef> operands) {
  int64_t axis = integer(op, "axis", 0);
  Shape shape = operands[0]->shape();
  for (const TensorRef &part : operands.drop_front())
    shape[axis] += part->shape()[axis];
  Shape steps = integers(op, "steps", {});
  return byPoints(shape, 0, [=, parts = operands.vec()](Shape point) {
    auto part = parts.begin();
    for (; point[axis] >= (*part)->shape()[axis]; ++part)
      point[axis] -= (*part)->shape()[axis];
    if (part != parts.begin())
      for (auto [at, step] : llvm::zip(point, steps))
        at /= step;
    return elementAt(**part, point);
  });
}

TensorRef reference::pad(mlir::Operation *op, ArrayRef<TensorRef> operands) {
  const TensorRef &input = operands[0];
  Shape pads = integers(op, "pads", {}), shape = input->shape();
  size_t rank = shape.size();
  for (size_t axis : llvm::seq(rank))
    shape[axis] += pads[axis] + pads[rank + axis];
  std::string mode = word(op, "mode", "constant");
  double value = 0;
  if (auto real = op->getAttrOfType<mlir::FloatAttr>("value"))
    value = real.getValueAsDouble();
  if (auto whole = op->getAttrOfType<mlir::IntegerAttr>("value"))
    value = whole.getValue().roundToDouble(!whole.getType().isInteger(1));

  return byPoints(shape, 0, [=](Shape point) {
    for (auto [axis, at] : llvm::enumerate(point)) {
      int64_t first = std::max<int64_t>(-pads[axis], 0),
              last = input->shape()[axis] - 1 +
                     std::min<int64_t>(pads[rank + axis], 0);
      at -= pads[axis];
      int64_t nearest = std::max(first, std::min(at, last));
      if (at >= first && at <= last)
        continue;
      if (mode == "constant")
        return Estimate{value};
      if (mode == "circular")
        at = first + llvm::mod(at - first, last - first + 1);
      else
        at = mode == "reflect" ? 2 * nearest - at : nearest;
    }
    return elementAt(*input, point);
  });
}

TensorRef reference::gather(mlir::Operation *op, ArrayRef<TensorRef> operands) {
  Shape axes = integers(op, "axes", {}), shape = operands[0]->shape();
  for (int64_t axis : axes)
    shape[axis] = 1;
  for (const TensorRef &indices : operands.drop_front())
    for (auto [extent, own] : llvm::zip_equal(shape, indices->shape()))
      extent = extent == 1 ? own : extent;
  return byPoints(shape, 0, [axes, all = operands.vec()](const Shape &point) {
    Shape chosen = point;
    for (auto [axis, indices] : llvm::zip_equal(axes, llvm::drop_begin(all))) {
      auto [index, error] = elementAt(*indices, point);
      double extent = all[0]->shape()[axis];
      if (index - error >= extent || index + error < -extent)
        return Estimate{};
      if (error != 0)
        return Estimate{0, INFINITY};
      chosen[axis] = int64_t(index < 0 ? index + extent : index);
    }
    return elementAt(*all[0], chosen);
  });
}

namespace {
/// How a resize maps one axis.
struct Sampling {
  /// The position of output `i` in the input. Its fraction is exact where it is
  /// a half, which decides how it rounds.
  long double positionOf(int64_t i) const {
    long double at;
    if (out == 1 && coordinates == "pytorch_half_pixel")
      at = 0;
    else if (coordinates == "align_corners")
      at = out == 1 ? 0 : 1.0L * i * (in - 1) / (out - 1);
    else if (coordinates == "asymmetric")
      at = (1.0L * i * q + shift) / p;
    else
      at = ((i + 0.5L) * q + shift) / p - 0.5L;
    return std::clamp<long double>(at, 0, in - 1);
  }

  std::string coordinates;
  int64_t axis, in, out, p, q, shift;
};
} // namespace

static int64_t rounded(long double at, StringRef rounding) {
  if (rounding == "floor" || rounding == "half_up")
    return int64_t(std::floor(rounding == "floor" ? at : at + 0.5L));
  return int64_t(std::ceil(rounding == "ceil" ? at : at - 0.5L));
}

/// `point` is in the input's terms along all axes but those of `samplings`.
static Estimate interpolate(const Tensor &input, Shape point,
                            ArrayRef<Sampling> samplings) {
  if (samplings.empty())
    return elementAt(input, point);
  const Sampling &sampling = samplings.front();
  long double at = sampling.positionOf(point[sampling.axis]);
  int64_t low = rounded(at, "floor");
  double weight = double(at - low);
  point[sampling.axis] = low;
  Estimate a = interpolate(input, point, samplings.drop_front());
  point[sampling.axis] = std::min(low + 1, sampling.in - 1);
  Estimate b = interpolate(input, point, samplings.drop_front());
  // A kernel's weights, products and sum are each rounded to f32.
  return {(1 - weight) * a.value + weight * b.value,
          (1 - weight) * a.error + weight * b.error +
              0x1p-21 * (std::abs(a.value) + std::abs(b.value))};
}

TensorRef reference::resize(mlir::Operation *op, const TensorRef &input,
                            ArrayRef<int64_t> extents) {
  auto type = llvm::cast<mlir::ShapedType>(op->getResultTypes()[0]);
  auto scales = op->getAttrOfType<mlir::ArrayAttr>("scales");
  Shape shape = input->shape();
  std::vector<Sampling> samplings;
  for (auto [number, axis] : llvm::enumerate(integers(op, "axes", {}))) {
    int64_t in = shape[axis];
    shape[axis] = type.isDynamicDim(axis) ? extents.consume_front()
                                          : type.getDimSize(axis);
    Shape terms = {shape[axis], in, 0};
    if (scales)
      for (auto [term, given] :
           llvm::zip(terms, llvm::cast<mlir::ArrayAttr>(scales[number])))
        term = llvm::cast<mlir::IntegerAttr>(given).getInt();
    samplings.push_back({word(op, "coordinates", "half_pixel"), axis, in,
                         shape[axis], terms[0], terms[1], terms[2]});
  }
  if (word(op, "mode", "nearest") == "linear")
    return byPoints(shape, 1 << samplings.size(),
                    [=, precision = Precision(op)](const Shape &point) {
                      return precision.round(
                          interpolate(*input, point, samplings));
                    });
  return byPoints(
      shape, 0, [=, rounding = word(op, "rounding", "half_up")](Shape point) {
        for (const Sampling &sampling : samplings)
          point[sampling.axis] =
              rounded(sampling.positionOf(point[sampling.axis]), rounding);
        return elementAt(*input, point);
      });
}
