#include "Epilogue.h"

#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace convopt;

View convopt::coordinatesOf(ArrayRef<Size> sizes) {
  View view;
  for (const Size &size : sizes)
    view.addGuard(0, size);
  return view;
}

Axis convopt::coordinate(std::string name, Size extent, unsigned tensorAxis,
                         int64_t weight) {
  Axis axis{std::move(name), std::move(extent), 0};
  axis.setWeight(tensorAxis, weight);
  return axis;
}

View convopt::matrixOf(ArrayRef<Size> sizes, ArrayRef<int64_t> order) {
  View view = coordinatesOf(sizes);
  for (size_t index : llvm::reverse(llvm::seq(sizes.size()))) {
    unsigned axis = order.empty() ? index : order[index];
    bool narrow = view.extent(Cols).constant().value_or(kWarpSize) < kWarpSize;
    auto &axes = view.dims[narrow ? Cols : Rows];
    axes.insert(axes.begin(),
                coordinate("d" + std::to_string(axis), sizes[axis], axis));
  }
  for (Dim dim : {Rows, Cols})
    if (view.dims[dim].empty())
      view.dims[dim].push_back({dim == Rows ? "i" : "j", 1, 0});
  return view;
}

Viewed convopt::locate(const Storage &storage, const View &coordinates) {
  Viewed viewed{storage.base, coordinates};
  View &view = viewed.view;
  view.offset = storage.offset;
  for (auto [index, stride] : llvm::enumerate(storage.strides)) {
    view.offset += view.guards[index].offset * stride;
    for (auto &axes : view.dims)
      for (Axis &axis : axes)
        axis.stride += stride * axis.weight(index);
  }
  return viewed;
}

View Epilogue::Placed::at(const View &coordinates) const {
  Storage storage{base, {}, {}, offset};
  for (const auto &digits : axes)
    storage.strides.push_back(digits.back().stride);
  View view = locate(storage, coordinates).view;
  for (auto [index, digits] : llvm::enumerate(axes)) {
    for (auto &all : view.dims) {
      Axis *axis = llvm::find_if(all, [&](const Axis &each) {
        return each.weight(index) && each.extent != 1;
      });
      if (digits.size() == 1 || axis == all.end())
        continue;
      SmallVector<Axis, 1> parts = digits;
      for (auto [number, part] : llvm::enumerate(parts))
        part.name = axis->name + "_" + std::to_string(number);
      *axis = parts.pop_back_val();
      all.insert(axis, parts.begin(), parts.end());
    }
  }
  return view;
}

/// Follows the axes of the named op's result through reshapes and transposes.
class Epilogue::Digits {
public:
  explicit Digits(ArrayRef<Size> sizes) : rank(sizes.size()) {
    for (auto [axis, size] : llvm::enumerate(sizes))
      axes.push_back({{unsigned(axis), {}, size}});
  }

  void permute(ArrayRef<int64_t> order) {
    applyPermutationToVector(axes, order);
  }
  bool follow(Operation *view);
  /// Cuts a matrix's rows into `sizes`.
  void cutRows(ArrayRef<Size> sizes);
  /// `storage` has the axes that have been followed to.
  std::optional<Placed> place(const Storage &storage, const Reach &reach) const;

private:
  /// A part of the result's `axis`.
  struct Digit {
    unsigned axis;
    /// Which part it was of each cut, from the innermost, and so its rank.
    SmallVector<unsigned, 2> cuts;
    Size extent;

    Digit part(unsigned number, const Size &length) const {
      Digit digit{axis, cuts, length};
      digit.cuts.push_back(number);
      return digit;
    }
  };
  void cutAsWritten(tensor::ExpandShapeOp expand);
  bool reshape(ArrayRef<Size> sizes);

  unsigned rank;
  SmallVector<SmallVector<Digit, 0>> axes;
};

bool Epilogue::Digits::reshape(ArrayRef<Size> sizes) {
  SmallVector<Digit, 0> rest;
  for (const auto &digits : axes)
    llvm::copy_if(digits, std::back_inserter(rest),
                  [](const Digit &digit) { return digit.extent != 1; });
  axes.assign(sizes.size(), {});
  for (auto [size, digits] : llvm::reverse(llvm::zip_equal(sizes, axes))) {
    for (Size taken = 1; taken != size;) {
      if (rest.empty())
        return false;
      Digit digit = rest.pop_back_val();
      // A digit that is more than the axis has room for is cut in two.
      int64_t room = taken.constant() > 0 && size.constant()
                         ? *size.constant() / *taken.constant()
                         : 0;
      if (room > 1 && digit.extent != room && digit.extent.isMultipleOf(room)) {
        rest.push_back(digit.part(1, digit.extent.floorDiv(room)));
        digit = digit.part(0, room);
      }
      taken *= digit.extent;
      digits.insert(digits.begin(), digit);
    }
  }
  return rest.empty();
}

/// A run-time extent does not show its factors, so the op must say them.
void Epilogue::Digits::cutAsWritten(tensor::ExpandShapeOp expand) {
  SmallVector<Size> sizes = sizesOf(expand);
  for (auto [group, digits] :
       llvm::zip_equal(expand.getReassociationIndices(), axes)) {
    if (digits.size() != 1 || digits.front().extent.constant() ||
        digits.front().extent !=
            product(ArrayRef(sizes).slice(group.front(), group.size())))
      continue;
    Digit whole = digits.pop_back_val();
    for (int64_t axis : group)
      digits.push_back(whole.part(group.back() - axis, sizes[axis]));
  }
}

void Epilogue::Digits::cutRows(ArrayRef<Size> sizes) {
  Digit whole = axes.front().front();
  axes.erase(axes.begin());
  for (auto [number, size] : llvm::enumerate(llvm::reverse(sizes)))
    axes.insert(axes.begin(), SmallVector<Digit, 0>{whole.part(number, size)});
}

bool Epilogue::Digits::follow(Operation *view) {
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(view))
    cutAsWritten(expand);
  if (auto transpose = dyn_cast<linalg::TransposeOp>(view)) {
    permute(transpose.getPermutation());
    return true;
  }
  return isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp, tensor::CastOp>(
             view) &&
         reshape(sizesOf(view->getResult(0)));
}

std::optional<Epilogue::Placed>
Epilogue::Digits::place(const Storage &storage, const Reach &reach) const {
  SmallVector<std::pair<Digit, Size>, 0> strided;
  for (auto [digits, innermost] : llvm::zip_equal(axes, storage.strides)) {
    Size stride = innermost;
    for (const Digit &digit : llvm::reverse(digits)) {
      strided.emplace_back(digit, stride);
      stride *= digit.extent;
    }
  }
  llvm::stable_sort(strided, [](const auto &a, const auto &b) {
    return a.first.cuts < b.first.cuts;
  });

  Placed placed{storage.base, storage.offset};
  placed.axes.assign(rank, {{"", 1, 0}});
  for (const auto &[digit, stride] : strided) {
    auto &digits = placed.axes[digit.axis];
    if (digits.front().extent == 1)
      digits.front() = {"", digit.extent, stride};
    else if (stride == digits.front().stride * digits.front().extent)
      digits.front().extent *= digit.extent;
    else if (llvm::is_contained(reach.divisibleAxes, digit.axis))
      digits.insert(digits.begin(), {"", digit.extent, stride});
    else
      return std::nullopt;
  }
  return placed;
}

/// A copy of 16-bit elements widens them to f32 and narrows them again.
static bool onlyCopies(ElementwiseOp op) {
  Value value = op.getBody()->getTerminator()->getOperand(0);
  Type type = value.getType();
  if (auto narrow = value.getDefiningOp<arith::TruncFOp>())
    if (auto widen = narrow.getIn().getDefiningOp<arith::ExtFOp>())
      value = widen.getIn();
  return op.getInputs().size() == 1 && isa<BlockArgument>(value) &&
         value.getType() == type;
}

/// Whether `op` has an input that is no plain load of a whole tile, but would
/// be described as a residual, which TMA may fetch.
static bool hasComputedResidual(ElementwiseOp op) {
  auto isComputed = [&](unsigned input) {
    Storage storage = storageOf(op, input);
    return storage.base.getDefiningOp<IotaOp>() &&
           llvm::count(storage.strides, 0) + 1 < std::ssize(storage.strides);
  };
  return !op.getOps<ExtractOp>().empty() ||
         llvm::any_of(llvm::seq(op.getNumOperands()), isComputed);
}

Epilogue::Epilogue(Operation *op, const Reach &reach, Value bias,
                   unsigned biasAxis)
    : op(op), hasBias(bias) {
  Value tensor = op->getResult(0);
  Storage own = storageOf(tensor);
  std::optional<Gate> gate = gateOf(op);
  if (gate) {
    sums = 2;
    own.sizes.back() = own.sizes.back().floorDiv(sums);
  }
  Digits digits(own.sizes);
  result = *digits.place(own, reach);
  for (unsigned sum : llvm::seq(bias ? sums : 0)) {
    Storage storage = storageOf(bias);
    SmallVector<Size> strides(own.sizes.size());
    strides[biasAxis] = storage.strides[0];
    Size offset =
        storage.offset + own.sizes[biasAxis] * strides[biasAxis] * sum;
    operands.push_back(
        *digits.place({storage.base, own.sizes, strides, offset}, reach));
  }
  if (gate) {
    if (SmallVector<Size> sizes = sizesOf(gate->op); sizes != own.sizes)
      digits.cutRows(ArrayRef(sizes).drop_back());
    add({gate->op, {gate->halves[0], gate->halves[1]}}, digits, reach);
    tensor = gate->op;
  }

  // A second result may be read before the chain ends.
  while (op->getNumResults() == 1 && readersOf(tensor).size() == 1) {
    OpOperand *use = readersOf(tensor).front();
    auto user = dyn_cast<ElementwiseOp>(use->getOwner());
    if (user ? !add({user, {use->getOperandNumber()}}, digits, reach)
             : !digits.follow(use->getOwner()))
      return;
    tensor = use->getOwner()->getResult(0);
  }
}

bool Epilogue::add(const Link &link, Digits &digits, const Reach &reach) {
  ElementwiseOp user = link.user;
  AffineMap map = user.getMap(link.operands.front());
  if (!map.isPermutation() || (reach.copiesOnly && !onlyCopies(user)) ||
      hasComputedResidual(user))
    return false;
  digits.permute(invertPermutationVector(llvm::map_to_vector(
      llvm::seq(map.getNumResults()),
      [&](unsigned axis) -> int64_t { return map.getDimPosition(axis); })));
  SmallVector<std::optional<Placed>, 0> placed;
  for (unsigned input : llvm::seq(user.getNumOperands()))
    if (!llvm::is_contained(link.operands, input))
      placed.push_back(digits.place(storageOf(user, input), reach));
  placed.push_back(digits.place(storageOf(user), reach));
  if (llvm::any_of(placed, std::logical_not()))
    return false;
  chain.push_back(link);
  result = *placed.pop_back_val();
  for (std::optional<Placed> &operand : placed)
    operands.push_back(std::move(*operand));
  return true;
}

SmallVector<Operation *> Epilogue::fused() const {
  return llvm::map_to_vector(chain, std::mem_fn(&Link::getOwner));
}

Destination Epilogue::destination(const View &coordinates) const {
  return {cast<RankedTensorType>(result.base.getType()), sizesOf(result.base),
          result.at(coordinates)};
}

SmallVector<Viewed, 0> Epilogue::inputs(const View &coordinates) const {
  SmallVector<Viewed, 0> viewed;
  for (const Placed &operand : operands) {
    View view = operand.at(coordinates).simplified();

    view.dropBroadcasts();
    viewed.push_back({operand.base, view});
  }
  return viewed;
}

Value Epilogue::operator()(OpBuilder &builder, Location loc,
                           ValueRange elements) const {
  auto next = [&] {
    return std::exchange(elements, elements.drop_front()).front();
  };
  SmallVector<Value, 2> values = elements.take_front(sums);
  elements = elements.drop_front(sums);
  for (Value &value : values) {
    if (hasBias)
      value = arith::AddFOp::create(
          builder, loc, value,
          convertFloat(builder, loc, next(), value.getType()));
    value = convertFloat(builder, loc, value,
                         getElementTypeOrSelf(op->getResult(0)));
  }
  for (auto [user, taken] : chain) {
    SmallVector<Value> arguments(user.getNumOperands());
    for (auto [operand, value] : llvm::zip_equal(taken, values))
      arguments[operand] = value;
    for (Value &argument : arguments)
      argument = argument ? argument : next();
    values = {inlineRegion(builder, user.getRegion(), arguments)};
  }
  return values.front();
}
