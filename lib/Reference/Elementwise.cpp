// Ops whose every element depends on one element of each operand.

#include "Scalar.h"

#include "mlir/IR/AffineMap.h"
#include "mlir/IR/BuiltinAttributes.h"

using namespace convopt;
using namespace convopt::reference;

namespace {
/// A tensor that is read at each point of some loops.
struct Access {
  Access(TensorRef tensor, size_t loops)
      : tensor(std::move(tensor)), steps(loops) {}

  /// Makes `loop` walk along `axis`.
  void walk(size_t loop, size_t axis) {
    steps[loop] += stepsOf(tensor->shape())[axis];
  }
  Estimate at(ArrayRef<int64_t> point) const { return extract(point, {}, {}); }
  /// The element that lies `indices` further along `axes`, or zero.
  Estimate extract(ArrayRef<int64_t> point, ArrayRef<int64_t> axes,
                   ArrayRef<Estimate> indices) const {
    int64_t index = first;
    for (auto [coordinate, step] : llvm::zip_equal(point, steps))
      index += coordinate * step;
    for (auto [axis, at] : llvm::zip_equal(axes, indices)) {
      if (at.error != 0)
        return {0, INFINITY};
      if (at.value < 0 || at.value >= double(tensor->shape()[axis]))
        return {};
      index += int64_t(at.value) * stepsOf(tensor->shape())[axis];
    }
    return tensor->size() == 0 ? Estimate() : (*tensor)[index];
  }

  TensorRef tensor;
  Shape steps;
  int64_t first = 0;
};

/// The region of a `linalg.generic` or a `convopt.elementwise`. Its values are
/// numbered: the arguments, and then one for each step.
struct Body {
  struct Step {
    ScalarRule rule;
    SmallVector<unsigned, 3> operands;
    /// Of a `convopt.extract`, which has no rule.
    Shape axes = {};
  };

  static std::optional<Body>
  read(mlir::Block &block, llvm::function_ref<TensorRef(mlir::Value)> outer);

  /// The arguments' values at `point`, and then the steps'.
  SmallVector<Estimate, 32> run(ArrayRef<Access> accesses,
                                ArrayRef<int64_t> point) const {
    SmallVector<Estimate, 32> values;
    for (const Access &access : accesses)
      values.push_back(access.at(point));
    for (const Step &step : steps) {
      auto operands = llvm::map_to_vector<3>(
          step.operands, [&](unsigned number) { return values[number]; });
      values.push_back(
          step.rule ? step.rule(operands)
                    : accesses[step.operands[0]].extract(
                          point, step.axes, ArrayRef(operands).drop_front()));
    }
    return values;
  }

  std::vector<Step> steps;
  SmallVector<unsigned> yielded;
};
} // namespace

std::optional<Body>
Body::read(mlir::Block &block,
           llvm::function_ref<TensorRef(mlir::Value)> outer) {
  Body body;
  llvm::DenseMap<mlir::Value, unsigned> numbers;
  for (mlir::BlockArgument argument : block.getArguments())
    numbers[argument] = argument.getArgNumber();
  auto define = [&](mlir::Value value, Step step) {
    numbers[value] = block.getNumArguments() + body.steps.size();
    body.steps.push_back(std::move(step));
  };
  auto defineAs = [&](mlir::Value value, const TensorRef &scalar) {
    if (scalar)
      define(value, {[x = (*scalar)[0]](ArrayRef<Estimate>) { return x; }, {}});
    return scalar != nullptr;
  };

  for (mlir::Operation &op : block) {
    SmallVector<unsigned, 3> operands;
    for (mlir::Value operand : op.getOperands()) {
      if (!numbers.contains(operand) && !defineAs(operand, outer(operand)))
        return std::nullopt;
      operands.push_back(numbers.at(operand));
    }
    if (&op == &block.back())
      body.yielded.assign(operands);
    else if (op.getName().getStringRef() == "convopt.extract")
      define(op.getResult(0), {nullptr, operands, integers(&op, "axes", {})});
    else if (ScalarRule rule = scalarRuleOf(&op))
      define(op.getResult(0), {rule, operands});
    else if (op.getName().getStringRef() != "arith.constant" ||
             !defineAs(op.getResult(0), constant(&op, {})))
      return std::nullopt;
  }
  return body;
}

static TensorRef view(const Shape &shape, const Access &access) {
  return std::make_shared<Tensor>(shape, 0, [=](int64_t index) {
    return access.at(coordinatesOf(index, shape));
  });
}

// result axis i is input axis permutation[i]
TensorRef reference::transpose(mlir::Operation *op,
                               ArrayRef<TensorRef> operands) {
  Access input(operands[0], operands[0]->shape().size());
  Shape shape;
  for (int64_t axis : integers(op, "permutation", {})) {
    input.walk(shape.size(), axis);
    shape.push_back(operands[0]->shape()[axis]);
  }
  return view(shape, input);
}

// The input's axes are those of the result that `dimensions` does not list.
TensorRef reference::broadcast(mlir::Operation *op,
                               ArrayRef<TensorRef> operands) {
  const Shape &shape = operands[1]->shape();
  Shape added = integers(op, "dimensions", {});
  Access input(operands[0], shape.size());
  for (size_t loop = 0, axis = 0; axis < operands[0]->shape().size(); ++loop)
    if (!llvm::is_contained(added, int64_t(loop)))
      input.walk(loop, axis++);
  return view(shape, input);
}

TensorRef reference::elementwise(mlir::Operation *op,
                                 ArrayRef<TensorRef> operands) {
  ScalarRule rule = scalarRuleOf(op);
  if (!rule)
    return nullptr;
  // A select's condition alone may be a scalar beside tensors.
  return std::make_shared<Tensor>(
      operands.back()->shape(), 1,
      [rule, operands = operands.vec()](int64_t index) {
        return rule(llvm::map_to_vector<3>(operands, [&](const TensorRef &x) {
          return (*x)[x->shape().empty() ? 0 : index];
        }));
      });
}

/// Also notes in `extents` those of the loops that `tensor` shows.
static std::optional<Access> accessOf(const TensorRef &tensor,
                                      mlir::AffineMap map, Shape &extents) {
  if (!tensor)
    return std::nullopt;
  Access access(tensor, extents.size());
  for (auto [axis, expression] : llvm::enumerate(map.getResults())) {
    if (auto loop = llvm::dyn_cast<mlir::AffineDimExpr>(expression)) {
      access.walk(loop.getPosition(), axis);
      extents[loop.getPosition()] = tensor->shape()[axis];
    } else if (auto at = llvm::dyn_cast<mlir::AffineConstantExpr>(expression)) {
      access.first += at.getValue() * stepsOf(tensor->shape())[axis];
    } else {
      return std::nullopt;
    }
  }
  return access;
}

/// Runs `op`'s region at each point of some loops. `maps` place its operands
/// there, and `resultMaps` its results. The operands give the `extents` that
/// they show.
static SmallVector<TensorRef>
loopNest(mlir::Operation *op, ArrayRef<mlir::AffineMap> maps,
         ArrayRef<mlir::AffineMap> resultMaps, Shape extents,
         llvm::function_ref<TensorRef(mlir::Value)> lookup) {
  std::vector<Access> accesses;
  for (auto [operand, map] : llvm::zip_equal(op->getOperands(), maps)) {
    std::optional<Access> access = accessOf(lookup(operand), map, extents);
    if (!access)
      return {};
    accesses.push_back(*access);
  }
  std::optional<Body> body = Body::read(op->getRegion(0).front(), lookup);
  if (!body)
    return {};

  SmallVector<TensorRef> results;
  for (auto [map, yielded] : llvm::zip_equal(resultMaps, body->yielded)) {
    // Otherwise some loop is a reduction.
    if (!map.isPermutation())
      return {};
    Shape loops, shape;
    for (unsigned axis = 0; axis < map.getNumResults(); ++axis)
      shape.push_back(extents[loops.emplace_back(map.getDimPosition(axis))]);
    auto rule = [=, body = *body](int64_t index) {
      Shape point(loops.size());
      for (auto [loop, at] :
           llvm::zip_equal(loops, coordinatesOf(index, shape)))
        point[loop] = at;
      return body.run(accesses, point)[yielded];
    };
    results.push_back(
        std::make_shared<Tensor>(shape, body->steps.size(), rule));
  }
  return results;
}

static SmallVector<mlir::AffineMap> mapsOf(mlir::Operation *op,
                                           StringRef name) {
  return llvm::to_vector(op->getAttrOfType<mlir::ArrayAttr>(name)
                             .getAsValueRange<mlir::AffineMapAttr>());
}

SmallVector<TensorRef>
reference::generic(mlir::Operation *op,
                   llvm::function_ref<TensorRef(mlir::Value)> lookup) {
  SmallVector<mlir::AffineMap> maps = mapsOf(op, "indexing_maps");
  return loopNest(op, maps, ArrayRef(maps).take_back(op->getNumResults()),
                  Shape(maps.back().getNumDims()), lookup);
}

// result[i...] = region(inputs[maps(i...)]...)
SmallVector<TensorRef>
reference::chain(mlir::Operation *op,
                 llvm::function_ref<TensorRef(mlir::Value)> lookup) {
  Shape extents(
      llvm::cast<mlir::ShapedType>(op->getResultTypes()[0]).getShape());
  return loopNest(
      op, mapsOf(op, "maps"),
      mlir::AffineMap::getMultiDimIdentityMap(extents.size(), op->getContext()),
      extents, lookup);
}
