#include "Tensors.h"

#include "../Replace.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/IRMapping.h"

using namespace convopt;
using namespace convopt::onnx;

/// A dense attribute is a copy, but passes can see what it holds.
constexpr size_t kMaxDenseBytes = 1 << 10;

//===----------------------------------------------------------------------===//
// Values and extents
//===----------------------------------------------------------------------===//

Value Tensors::constantOf(const Tensor &tensor) {
  RankedTensorType type = tensor.type();
  auto &[kept, value] = constants[{tensor.bytes->data(), type}];
  if (value)
    return value;
  kept = tensor.bytes;
  ArrayRef<char> bytes(kept->data(), kept->size());
  TypedAttr elements;
  if (bytes.size() > kMaxDenseBytes)
    elements = DenseResourceElementsAttr::get(
        type, "weights",
        UnmanagedAsmResourceBlob::allocateWithAlign(
            bytes, 1, [owner = kept](void *, size_t, size_t) {}));
  else if (tensor.element.isInteger(1))
    elements = DenseElementsAttr::get(type, ArrayRef(SmallVector<bool>(bytes)));
  else
    elements = DenseElementsAttr::getFromRawBuffer(type, bytes);
  return value = arith::ConstantOp::create(*this, elements);
}

/// A tensor of that one number, for kernels to read.
Tensor Tensors::atRunTime(const Number &number, Type element) {
  Tensor known = Tensor::constant({1}, element, number);
  if (known.bytes)
    return wrap(valueOf(known), {1});
  // An iota has no negative element.
  const Size &size = std::get<Size>(number);
  int64_t lift = std::clamp<int64_t>(size.range({}).min, -(1 << 30), 0) * -1;
  Tensor lifted =
      wrap(buildIndices(*this, getLoc(), indexOf(size + lift), getIndexAttr(1)),
           {1});
  return map(lifted, [&](ArrayRef<Scalar> x) {
    return (x[0] - double(lift)).to(element);
  });
}

Value Tensors::valueOf(const Tensor &tensor) {
  if (!tensor.symbolic)
    return tensor.value ? tensor.value : constantOf(tensor);
  auto parts = llvm::map_to_vector(*tensor.symbolic, [&](const Number &number) {
    return atRunTime(number, tensor.element);
  });
  return reshape(concat(parts, 0), tensor.shape).value;
}

Tensor Tensors::wrap(Value value, Shape shape) {
  Tensor tensor{std::move(shape), getElementTypeOrSelf(value)};
  tensor.value = casted(value, tensor.type().getShape());
  return tensor;
}

Tensor Tensors::hold(Value value, Shape shape) {
  for (auto [axis, extent] : llvm::enumerate(shape))
    if (!extent.constant() &&
        !llvm::is_contained(
            llvm::map_range(holders, std::mem_fn(&Holder::extent)), extent))
      holders.push_back({extent, value, int64_t(axis)});
  return wrap(value, std::move(shape));
}

OpFoldResult Tensors::indexOf(const Size &size, const Tensor &near) {
  if (std::optional<int64_t> constant = size.constant())
    return getIndexAttr(*constant);
  if (const Size *same = llvm::find(near.shape, size); same != near.shape.end())
    return extentOf(near.value, same - near.shape.begin());
  for (const Holder &holder : holders)
    if (holder.extent == size)
      return tensor::DimOp::create(*this, holder.tensor, holder.axis)
          .getResult();

  auto index = [&](const Size &part) {
    return getValueOrCreateConstantIndexOp(*this, getLoc(),
                                           indexOf(part, near));
  };
  Value sum = index(0);
  for (const Size::Term &term : size.terms()) {
    Value product = index(term.coefficient);
    for (const Size::Factor &factor : term.factors)
      product = createOrFold<arith::MulIOp>(
          factor.dividend
              ? arith::FloorDivSIOp::create(*this, index(*factor.dividend),
                                            index(factor.divisor))
              : index(Size::symbol(factor.symbol)),
          product);
    sum = createOrFold<arith::AddIOp>(product, sum);
  }
  return sum;
}

SmallVector<OpFoldResult> Tensors::indicesOf(ArrayRef<Size> sizes,
                                             const Tensor &near) {
  return llvm::map_to_vector(
      sizes, [&](const Size &size) { return indexOf(size, near); });
}

std::string Tensors::describe(ArrayRef<Size> shape) const {
  auto text = [&](const Size &size) { return size.str(names); };
  return "[" + llvm::join(llvm::map_range(shape, text), ", ") + "]";
}

static void requireWithinLimits(ArrayRef<Size> shape, const Tensors &tensors) {
  Size elements = 1;
  bool fits = llvm::all_of(shape, [&](const Size &size) {
    int64_t extent = size.constant().value_or(1);
    elements *= std::max<int64_t>(extent, 1);
    return extent >= 0 && extent <= kMaxExtent;
  });
  if (!fits || elements.constant() > kMaxElements)
    refuse(
        "it gives the shape {0}, but extents lie from 0 to {1}, and a tensor "
        "has at most 2^40 elements",
        tensors.describe(shape), kMaxExtent);
}

//===----------------------------------------------------------------------===//
// Known tensors
//===----------------------------------------------------------------------===//

using Point = SmallVector<int64_t>;

/// The tensor whose element at each point is `number` of that, if it has one
/// for all.
static std::optional<Tensor>
tabulate(ArrayRef<Size> shape, Type element,
         function_ref<std::optional<Number>(Point)> number) {
  std::vector<Number> numbers;
  for (int64_t index : llvm::seq(*knownCount(shape))) {
    Point point(shape.size());
    for (auto [at, extent] : llvm::reverse(llvm::zip_equal(point, shape))) {
      at = index % *extent.constant();
      index /= *extent.constant();
    }
    std::optional<Number> found = number(point);
    if (!found)
      return std::nullopt;
    numbers.push_back(*found);
  }
  return Tensor::constant(Shape(shape), element, numbers);
}

namespace {
/// A known tensor, which broadcasts to the points at which it is read.
struct Table {
  Table(const Tensor &tensor)
      : shape(tensor.shape), numbers(tensor.numbers()) {}

  const Number &operator[](ArrayRef<int64_t> point) const {
    int64_t index = 0;
    for (auto [at, extent] : llvm::zip(point.take_back(shape.size()), shape))
      index = index * *extent.constant() + (extent == 1 ? 0 : at);
    return numbers[index];
  }

  Shape shape;
  std::vector<Number> numbers;
};
} // namespace

static bool canFold(ArrayRef<Tensor> inputs, ArrayRef<Size> shape) {
  return knownCount(shape) &&
         llvm::all_of(inputs, std::mem_fn(&Tensor::isKnown));
}

//===----------------------------------------------------------------------===//
// Elementwise work
//===----------------------------------------------------------------------===//

Shape Tensors::commonShape(ArrayRef<Size> a, ArrayRef<Size> b) const {
  if (a.size() < b.size())
    return commonShape(b, a);
  Shape common(a);
  for (auto [size, other] :
       llvm::zip(llvm::reverse(common), llvm::reverse(b))) {
    if (size != 1 && other != 1 && size != other && size.constant() &&
        other.constant())
      refuse("the shapes {0} and {1} do not broadcast", describe(a),
             describe(b));
    if (size == 1 || (other != 1 && other.constant()))
      size = other;
  }
  requireWithinLimits(common, *this);
  return common;
}

/// What `body` gives `result`, where its arguments are elements of `inputs`.
static std::optional<Number> interpret(Block &body, Value result,
                                       ArrayRef<Table> inputs, Point point) {
  llvm::SmallDenseMap<Value, Number, 16> numbers;
  for (auto [argument, input] : llvm::zip_equal(body.getArguments(), inputs))
    numbers[argument] = input[point];
  for (Operation &op : body) {
    std::optional<Number> number = evaluate(
        &op, llvm::map_to_vector<3>(op.getOperands(), [&](Value operand) {
          return numbers.at(operand);
        }));
    if (!number)
      return std::nullopt;
    numbers[op.getResult(0)] = *number;
  }
  return numbers.at(result);
}

Tensor Tensors::map(ArrayRef<Tensor> inputs, Formula formula) {
  Shape shape;
  auto body = std::make_unique<Block>();
  ImplicitLocOpBuilder inner(getLoc(), context);
  inner.setInsertionPointToEnd(body.get());
  SmallVector<Scalar> elements;
  for (const Tensor &input : inputs) {
    shape = commonShape(shape, input.shape);
    elements.emplace_back(inner, body->addArgument(input.element, getLoc()));
  }
  Value result = formula(elements).value;
  Type element = result.getType();
  for (Operation &op : *body)
    if (llvm::errorToBool(raising::captureError(
            context, [&] { return op.getName().verifyInvariants(&op); })))
      refuse("it does not take {0}", op.getOperand(0).getType());

  if (canFold(inputs, shape)) {
    std::vector<Table> tables(inputs.begin(), inputs.end());
    if (auto folded = tabulate(shape, element, [&](Point point) {
          return interpret(*body, result, tables, point);
        }))
      return *folded;
  }

  SmallVector<Value> values;
  SmallVector<AffineMap> maps;
  for (const Tensor &input : inputs) {
    values.push_back(valueOf(input));
    SmallVector<AffineExpr> indices;
    for (auto [axis, extent] : llvm::zip_equal(
             llvm::seq(shape.size() - input.rank(), shape.size()), input.shape))
      indices.push_back(extent == 1 && shape[axis] != 1
                            ? getAffineConstantExpr(0)
                            : getAffineDimExpr(axis));
    maps.push_back(AffineMap::get(shape.size(), 0, indices, context));
  }
  maps.push_back(getMultiDimIdentityMap(shape.size()));
  Value init = tensor::EmptyOp::create(*this, indicesOf(shape, {}), element);
  auto generic = linalg::GenericOp::create(
      *this, init.getType(), values, init, maps,
      SmallVector(shape.size(), utils::IteratorType::parallel));
  body->addArgument(element, getLoc());
  linalg::YieldOp::create(inner, result);
  generic.getRegion().push_back(body.release());
  return wrap(generic.getResult(0), shape);
}

Tensor Tensors::convert(const Tensor &tensor, Type element) {
  if (tensor.element == element)
    return tensor;
  // MLIR folds no cast that rounds.
  if (tensor.isKnown() && tensor.bytes && tensor.isFloat() &&
      isa<FloatType>(element))
    return Tensor::constant(tensor.shape, element, tensor.numbers());
  return map(tensor, [&](ArrayRef<Scalar> x) { return x[0].to(element); });
}

Tensor Tensors::iota(const Size &count) {
  requireWithinLimits(count, *this);
  if (knownCount(count))
    return *tabulate(count, getI32Type(),
                     [](Point point) { return Number(Size(point[0])); });
  return wrap(buildIndices(*this, getLoc(), getIndexAttr(0), indexOf(count)),
              {count});
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

/// The product of the extents before each axis.
static Shape boundariesOf(ArrayRef<Size> shape) {
  Shape before = {1};
  for (const Size &extent : shape.drop_back())
    before.push_back(before.back() * extent);
  return before;
}

/// Runs of axes, a new one starting at each of `cuts`.
static SmallVector<Axes> groupsOf(ArrayRef<Size> shape, ArrayRef<Size> cuts) {
  SmallVector<Axes> groups;
  for (auto [axis, before] : llvm::enumerate(boundariesOf(shape))) {
    if (groups.empty() ||
        (shape[axis] != 1 && llvm::is_contained(cuts, before)))
      groups.emplace_back();
    groups.back().push_back(axis);
  }
  return groups;
}

Tensor Tensors::reshape(const Tensor &tensor, ArrayRef<Size> shape) {
  if (ArrayRef(tensor.shape) == shape)
    return tensor;
  requireWithinLimits(shape, *this);
  Size had = product(tensor.shape), has = product(shape);
  if (had != has && had.constant() && has.constant())
    refuse("a tensor of shape {0} cannot take the shape {1}",
           describe(tensor.shape), describe(shape));
  if (!tensor.value && had == has &&
      tensorType(shape, tensor.element).hasStaticShape())
    return {Shape(shape), tensor.element, {}, tensor.bytes, tensor.symbolic};

  Tensor source = wrap(valueOf(tensor), tensor.shape);
  if (shape.empty() || tensor.shape.empty()) {
    Value one = collapsed(casted(source.value, Axes(tensor.rank(), 1)), {});
    return wrap(
        expanded(one, {},
                 SmallVector<OpFoldResult>(shape.size(), getIndexAttr(1))),
        Shape(shape));
  }
  // Axes are joined and then split again only between the places where both
  // shapes have a boundary, so that strides can express as much as possible.
  Shape cuts = boundariesOf(tensor.shape), others = boundariesOf(shape);
  llvm::erase_if(cuts, [&](const Size &cut) {
    return had == 0 || has == 0 || cut == 1 || cut == had || cut == has ||
           !llvm::is_contained(others, cut);
  });
  Value joined = collapsed(source.value, groupsOf(tensor.shape, cuts));
  SmallVector<Axes> groups = groupsOf(shape, cuts);
  for (auto [group, extent] : llvm::zip_equal(groups, raising::shapeOf(joined)))
    if (Size needed = product(shape.slice(group.front(), group.size()));
        ShapedType::isStatic(extent) && needed.constant() && needed != extent)
      refuse("a tensor of shape {0} cannot take the shape {1}",
             describe(tensor.shape), describe(shape));
  return wrap(expanded(joined, groups, indicesOf(shape, source)), Shape(shape));
}

Tensor Tensors::withRank(const Tensor &tensor, int64_t rank) {
  if (tensor.rank() > rank)
    refuse("an input has the shape {0}, but may have only {1} axes",
           describe(tensor.shape), rank);
  Shape shape(rank - tensor.rank(), 1);
  shape.append(tensor.shape);
  return reshape(tensor, shape);
}

Tensor Tensors::withExtent(const Tensor &tensor, int64_t axis,
                           const Size &extent) {
  if (tensor.shape[axis].constant() || !extent.constant())
    return tensor;
  Shape shape = tensor.shape;
  shape[axis] = extent;
  return wrap(tensor.value, shape);
}

Tensor Tensors::transpose(const Tensor &tensor, ArrayRef<int64_t> order) {
  if (isIdentityPermutation(order))
    return tensor;
  Shape shape(applyPermutation(ArrayRef(tensor.shape), order));
  if (!tensor.isKnown())
    return wrap(transposed(valueOf(tensor), order), shape);
  Table table = tensor;
  return *tabulate(shape, tensor.element,
                   [&, inverse = invertPermutationVector(order)](Point point) {
                     return table[applyPermutation(point, inverse)];
                   });
}

Tensor Tensors::swapLastAxes(const Tensor &tensor) {
  Axes order = firstAxes(tensor.rank());
  std::swap(order.end()[-1], order.end()[-2]);
  return transpose(tensor, order);
}

Tensor Tensors::slice(const Tensor &tensor, int64_t axis, const Size &start,
                      const Size &count, int64_t step) {
  Shape shape = tensor.shape;
  if (start == 0 && step == 1 && count == shape[axis])
    return tensor;
  shape[axis] = count;
  if (count == 0 && knownCount(shape))
    return Tensor::constant(shape, tensor.element, {});
  if (canFold(tensor, shape) && start.constant()) {
    Table table = tensor;
    return *tabulate(shape, tensor.element, [&](Point point) {
      point[axis] = *start.constant() + point[axis] * step;
      return table[point];
    });
  }
  Tensor source = wrap(valueOf(tensor), tensor.shape);
  SmallVector<OpFoldResult> starts(shape.size(), getIndexAttr(0)),
      steps(shape.size(), getIndexAttr(1));
  if (count != 0) {
    starts[axis] = indexOf(start, source);
    steps[axis] = getIndexAttr(step);
  }
  return wrap(tensor::ExtractSliceOp::create(*this, source.value, starts,
                                             indicesOf(shape, source), steps),
              shape);
}

Tensor Tensors::expand(const Tensor &tensor, ArrayRef<Size> shape) {
  if (ArrayRef(tensor.shape) == shape)
    return tensor;
  requireWithinLimits(shape, *this);
  if (canFold(tensor, shape)) {
    Table table = tensor;
    return *tabulate(shape, tensor.element,
                     [&](Point point) { return table[point]; });
  }
  Shape kept;
  Axes added;
  int64_t missing = std::ssize(shape) - tensor.rank();
  for (int64_t axis : llvm::seq(std::ssize(shape))) {
    if (axis < missing ||
        (tensor.shape[axis - missing] == 1 && shape[axis] != 1))
      added.push_back(axis);
    else
      kept.push_back(tensor.shape[axis - missing]);
  }
  Tensor source = wrap(valueOf(reshape(tensor, kept)), kept);
  return wrap(broadcast(source.value, indicesOf(shape, source), added),
              Shape(shape));
}

//===----------------------------------------------------------------------===//
// Concatenation and gathers
//===----------------------------------------------------------------------===//

Tensor Tensors::concat(ArrayRef<Tensor> all, int64_t axis) {
  Shape shape = all.front().shape;
  shape[axis] = 0;
  SmallVector<Tensor, 0> parts;
  for (const Tensor &part : all) {
    bool fits =
        part.rank() == std::ssize(shape) && part.element == all.front().element;
    for (auto [index, size, own] :
         llvm::enumerate(shape, fits ? part.shape : all.front().shape)) {
      if (int64_t(index) == axis)
        size += own;
      else if (own.constant())
        fits &= std::exchange(size, own).constant().value_or(*own.constant()) ==
                own;
    }
    if (!fits)
      refuse("{0} of {1} and {2} of {3} cannot be joined along axis {4}",
             describe(all.front().shape), all.front().element,
             describe(part.shape), part.element, axis);
    if (part.shape[axis] != 0)
      parts.push_back(part);
  }
  if (parts.size() <= 1)
    return parts.empty() ? all.front() : parts.front();
  requireWithinLimits(shape, *this);

  if (canFold(parts, shape)) {
    std::vector<Table> tables(parts.begin(), parts.end());
    return *tabulate(shape, parts.front().element, [&](Point point) {
      auto part = tables.begin();
      for (; point[axis] >= part->shape[axis].constant(); ++part)
        point[axis] -= *part->shape[axis].constant();
      return (*part)[point];
    });
  }
  // Weights are joined here, since a concatenation runs in each call.
  if (llvm::all_of(parts, std::mem_fn(&Tensor::bytes))) {
    int64_t rows = *product(ArrayRef(shape).take_front(axis)).constant();
    std::string bytes;
    for (int64_t row : llvm::seq(rows))
      for (const Tensor &part : parts)
        bytes += part.bytes->substr(row * (part.bytes->size() / rows),
                                    part.bytes->size() / rows);
    return {shape, parts.front().element, {}, shareBytes(std::move(bytes))};
  }
  auto values = llvm::map_to_vector(
      parts, [&](const Tensor &part) { return valueOf(part); });
  return wrap(ConcatOp::create(*this, tensorType(shape, parts.front().element),
                               values, axis),
              shape);
}

Tensor Tensors::gather(const Tensor &source, ArrayRef<Tensor> indices,
                       ArrayRef<int64_t> axes) {
  Shape shape = source.shape;
  for (int64_t axis : axes)
    shape[axis] = 1;
  for (const Tensor &each : indices) {
    if (each.isFloat() || each.element.isInteger(1))
      refuse("the indices are {0}, but must be int32 or int64", each.element);
    shape = commonShape(shape, each.shape);
  }
  if (source.isKnown() && canFold(indices, shape)) {
    Table table = source;
    std::vector<Table> tables(indices.begin(), indices.end());
    auto choose = [&](const Point &point) -> std::optional<Number> {
      Point chosen = point;
      for (auto [axis, each] : llvm::zip_equal(axes, tables)) {
        std::optional<int64_t> index = std::get<Size>(each[point]).constant();
        int64_t extent = *source.shape[axis].constant();
        if (!index)
          return std::nullopt;
        if (index < -extent || index >= extent)
          refuse("index {0} is out of range for an axis of {1}", *index,
                 extent);
        chosen[axis] = llvm::mod(*index, extent);
      }
      return table[chosen];
    };
    if (std::optional<Tensor> folded = tabulate(shape, source.element, choose))
      return *folded;
  }
  Value table = valueOf(source);
  auto values = llvm::map_to_vector(
      indices, [&](const Tensor &each) { return valueOf(each); });
  return wrap(GatherOp::create(*this, tensorType(shape, source.element), table,
                               values, getI64ArrayAttr(axes)),
              shape);
}
