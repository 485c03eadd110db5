// The values of an ONNX graph, and what builds them.
//
// Every extent is a Size over the model's `dim_param`s. A small tensor whose
// elements are constants or such Sizes is *known*, and whatever is built from
// known tensors alone is computed here and now. That is how shape arithmetic
// folds: `Shape`, `Gather` and `Concat` run as they do on any tensor, and leave
// no op behind.

#ifndef CONVOPT_LIB_IMPORT_ONNX_TENSORS_H
#define CONVOPT_LIB_IMPORT_ONNX_TENSORS_H

#include "../Views.h"
#include "Model.h"
#include "Scalar.h"
#include "convopt/Dialect/ConvOpt/Movement.h"

#include <variant>

namespace convopt::onnx {

using raising::Axes;
using raising::firstAxes;
using Shape = SmallVector<Size, 0>;
/// An integer, or a float that is a whole number and depends on a run-time
/// size, is a Size.
using Number = std::variant<Size, double>;

class Node;

struct Tensor {
  static Tensor constant(Shape shape, Type element, ArrayRef<Number> numbers);
  static Tensor scalar(Type element, const Number &number) {
    return constant({}, element, number);
  }

  /// False for an optional input that is left out.
  explicit operator bool() const { return bool(element); }
  int64_t rank() const { return shape.size(); }
  bool isFloat() const { return isa<FloatType>(element); }
  RankedTensorType type() const { return tensorType(shape, element); }

  bool isKnown() const;
  /// Of a known tensor, in row-major order.
  std::vector<Number> numbers() const;
  /// The constant that a known tensor holds throughout, if it does.
  std::optional<double> uniform() const;

  Shape shape;
  Type element;
  /// One of these gives the elements: an op, a constant's bytes, or numbers of
  /// which some depend on run-time sizes.
  Value value;
  SharedBytes bytes;
  std::shared_ptr<const std::vector<Number>> symbolic;
  /// The node that computed it, for recognising what exporters spell out.
  const Node *origin = nullptr;
};

/// The most elements that a known tensor has.
constexpr int64_t kMaxKnown = 1 << 13;

/// How many elements a tensor of `shape` has, if it is few enough to be known.
std::optional<int64_t> knownCount(ArrayRef<Size> shape);
/// The type that holds `type`'s elements as they are, or null.
Type elementTypeOf(DataType type, MLIRContext *context);
/// A constant. Its elements are converted if no tensor can hold their type.
Tensor load(const TensorProto &proto, Weights &weights, MLIRContext *context);

/// `a / b`, rounded down if `b` is a constant, and otherwise if it is exact.
std::optional<Size> quotient(const Size &a, const Size &b);
/// What `op` on scalars gives, if that can be known.
std::optional<Number> evaluate(Operation *op, ArrayRef<Number> operands);

using Formula = function_ref<Scalar(ArrayRef<Scalar>)>;

/// Builds tensors, before the return of a function.
class Tensors : public raising::Views {
public:
  using Views::Views;

  /// The op that gives `tensor`.
  Value valueOf(const Tensor &tensor);
  /// The result of an op, which is cast if its type knows less than `shape`.
  Tensor wrap(Value value, Shape shape);
  /// The same, for a tensor that lasts, and so may be asked for its extents.
  Tensor hold(Value value, Shape shape);
  /// Taken from `near` if that has it, which ties an op to no other tensor.
  OpFoldResult indexOf(const Size &size, const Tensor &near = {});
  /// For errors: "[batch, 3, 224]".
  std::string describe(ArrayRef<Size> shape) const;

  /// NumPy's broadcasting. A `?` is taken to equal what it meets, unless that
  /// is 1, and each call checks that it does.
  Shape commonShape(ArrayRef<Size> a, ArrayRef<Size> b) const;
  /// `formula` of the inputs' elements, which broadcast.
  Tensor map(ArrayRef<Tensor> inputs, Formula formula);
  Tensor convert(const Tensor &tensor, Type element);
  /// The numbers from 0 up to `count`, in i32.
  Tensor iota(const Size &count);

  Tensor reshape(const Tensor &tensor, ArrayRef<Size> shape);
  /// With axes of one element in front.
  Tensor withRank(const Tensor &tensor, int64_t rank);
  /// If `extent` is a constant, has each call check that `axis` has it.
  Tensor withExtent(const Tensor &tensor, int64_t axis, const Size &extent);
  Tensor transpose(const Tensor &tensor, ArrayRef<int64_t> order);
  Tensor swapLastAxes(const Tensor &tensor);
  Tensor slice(const Tensor &tensor, int64_t axis, const Size &start,
               const Size &count, int64_t step = 1);
  /// `shape` is common to itself and the tensor's.
  Tensor expand(const Tensor &tensor, ArrayRef<Size> shape);
  Tensor concat(ArrayRef<Tensor> parts, int64_t axis);
  /// As convopt.gather.
  Tensor gather(const Tensor &source, ArrayRef<Tensor> indices,
                ArrayRef<int64_t> axes);

  /// Of the symbols in Sizes.
  std::vector<std::string> names;

private:
  SmallVector<OpFoldResult> indicesOf(ArrayRef<Size> sizes, const Tensor &near);
  Value constantOf(const Tensor &tensor);
  Tensor atRunTime(const Number &number, Type element);

  struct Holder {
    Size extent;
    Value tensor;
    int64_t axis;
  };
  std::vector<Holder> holders;
  /// Each keeps its bytes, so that no others come to have their address.
  DenseMap<std::pair<const char *, Type>, std::pair<SharedBytes, Value>>
      constants;
};

} // namespace convopt::onnx

#endif // CONVOPT_LIB_IMPORT_ONNX_TENSORS_H
