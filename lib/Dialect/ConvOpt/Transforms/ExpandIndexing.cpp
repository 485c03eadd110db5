// Turns pads, resizes and gathers into elementwise work that computes where to
// read, so that they fuse with their neighbours and need no kernel of their
// own.
//
//   pad(%x) {reflect, 2}  =>  elementwise(%x at 0, iota at i) {
//                               extract %x[abs(i - 2), folded at the end]
//                             }
//
// A position along an axis, and a `?` extent, each come from a convopt.iota,
// which costs no memory. What depends on the row alone is computed once for the
// row, and elements that stay neighbours are still loaded as vectors.

#include "Elementwise.h"
#include "convopt/Dialect/ConvOpt/Movement.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace convopt;
using enum arith::CmpIPredicate;

namespace {
/// Builds the convopt.elementwise that takes an op's place. This builder stands
/// within its region, which gains an input for each tensor that is read.
class ChainBuilder : public ImplicitLocOpBuilder {
public:
  explicit ChainBuilder(Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op), op(op),
        type(cast<RankedTensorType>(op->getResultTypes()[0])),
        host(op->getLoc(), op), integer(getI32Type()) {
    setInsertionPointToEnd(body.get());
  }

  /// An element of `tensor`, whose axes of one element broadcast. Along
  /// `gathered` it is the first, from which `convopt.extract` starts.
  Value read(Value tensor, ArrayRef<int64_t> gathered = {});
  /// The place along the result's `axis`, which has `extent`.
  Value position(int64_t axis, OpFoldResult extent);
  /// A number that the host knows.
  Value number(OpFoldResult index);
  Value number(int64_t value) {
    return arith::ConstantIntOp::create(*this, integer, value);
  }
  Value asInteger(Value value) {
    return value.getType() == integer
               ? value
               : arith::ExtSIOp::create(*this, integer, value);
  }
  template <typename Op, typename... Args>
  Value make(Args... args) {
    return createOrFold<Op>(args...);
  }

  OpFoldResult extentOf(Value tensor, int64_t axis) {
    return tensor::getMixedSize(host, getLoc(), tensor, axis);
  }
  /// Has each call check that `extent` is at least `least`.
  void requireAtLeast(OpFoldResult extent, int64_t least, const Twine &message);
  void finish(Value element);

  Operation *op;
  RankedTensorType type;
  /// Stands before the op.
  ImplicitLocOpBuilder host;
  /// The type of positions.
  Type integer;

private:
  Value input(Value tensor, ArrayRef<AffineExpr> indices);

  std::unique_ptr<Block> body = std::make_unique<Block>();
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
};
} // namespace

Value ChainBuilder::input(Value tensor, ArrayRef<AffineExpr> indices) {
  inputs.push_back(tensor);
  maps.push_back(AffineMap::get(type.getRank(), 0, indices, getContext()));
  return body->addArgument(getElementTypeOrSelf(tensor), getLoc());
}

Value ChainBuilder::read(Value tensor, ArrayRef<int64_t> gathered) {
  SmallVector<AffineExpr> indices;
  for (auto [axis, extent] :
       llvm::enumerate(cast<ShapedType>(tensor.getType()).getShape())) {
    bool isFixed = llvm::is_contained(gathered, int64_t(axis)) ||
                   (extent == 1 && type.getDimSize(axis) != 1);
    indices.push_back(isFixed ? getAffineConstantExpr(0)
                              : getAffineDimExpr(axis));
  }
  return input(tensor, indices);
}

Value ChainBuilder::position(int64_t axis, OpFoldResult extent) {
  return asInteger(input(buildIndices(host, getLoc(), getIndexAttr(0), extent),
                         getAffineDimExpr(axis)));
}

Value ChainBuilder::number(OpFoldResult index) {
  if (std::optional<int64_t> constant = getConstantIntValue(index))
    return number(*constant);
  return asInteger(input(buildIndices(host, getLoc(), index, getIndexAttr(1)),
                         getAffineConstantExpr(0)));
}

void ChainBuilder::requireAtLeast(OpFoldResult extent, int64_t least,
                                  const Twine &message) {
  if (auto value = dyn_cast<Value>(extent); value && least > 0)
    cf::AssertOp::create(
        host,
        arith::CmpIOp::create(host, sge, value,
                              arith::ConstantIndexOp::create(host, least)),
        message.str());
}

void ChainBuilder::finish(Value element) {
  YieldOp::create(*this, element);
  tile::eraseDeadOps(*body);
  auto chain =
      ElementwiseOp::create(host, type, inputs, getAffineMapArrayAttr(maps));
  chain.getRegion().push_back(body.release());
  op->replaceAllUsesWith(chain);
  op->erase();
}

//===----------------------------------------------------------------------===//
// Padding and gathers
//===----------------------------------------------------------------------===//

/// Brings `index` into [0, extent), as `mode` says.
static Value foldIntoRange(ChainBuilder &b, StringRef mode, Value index,
                           Value extent) {
  using namespace arith;
  Value zero = b.number(0), last = b.make<SubIOp>(extent, b.number(1));
  if (mode == "replicate")
    return b.make<MinSIOp>(b.make<MaxSIOp>(index, zero), last);
  if (mode == "reflect") {
    index = b.make<MaxSIOp>(index, b.make<SubIOp>(zero, index));
    return b.make<SelectOp>(b.make<CmpIOp>(sgt, index, last),
                            b.make<SubIOp>(last, b.make<SubIOp>(index, last)),
                            index);
  }
  index = b.make<SelectOp>(b.make<CmpIOp>(sgt, index, last),
                           b.make<SubIOp>(index, extent), index);
  return b.make<SelectOp>(b.make<CmpIOp>(slt, index, zero),
                          b.make<AddIOp>(index, extent), index);
}

static Value expand(ChainBuilder &b, PadOp op) {
  using namespace arith;
  StringRef mode = op.getModeOrDefault();
  SmallVector<int64_t> axes;
  SmallVector<Value> indices;
  Value isInside = ConstantIntOp::create(b, 1, 1);
  for (int64_t axis : llvm::seq(b.type.getRank())) {
    auto [before, after] = op.getPadsOf(axis);
    if (before == 0 && after == 0)
      continue;
    OpFoldResult whole = b.extentOf(op.getInput(), axis);
    int64_t least = leastPaddedExtent(op, axis);
    b.requireAtLeast(whole, least,
                     llvm::formatv("{0} pads of {1} and {2} need an axis of at "
                                   "least {3} elements",
                                   mode, before, after, least));
    OpFoldResult padded = getAsOpFoldResult(b.host.createOrFold<AddIOp>(
        getValueOrCreateConstantIndexOp(b.host, b.getLoc(), whole),
        ConstantIndexOp::create(b.host, before + after)));

    // Cropping comes first, and the pads mirror or repeat what is left.
    int64_t first = std::max<int64_t>(-before, 0);
    Value kept = b.make<SubIOp>(b.number(whole),
                                b.number(first + std::max<int64_t>(-after, 0))),
          index = b.make<SubIOp>(b.position(axis, padded),
                                 b.number(std::max<int64_t>(before, 0)));
    if (mode == "constant")
      isInside = b.make<AndIOp>(b.make<CmpIOp>(ult, index, kept), isInside);
    else
      index = foldIntoRange(b, mode, index, kept);
    axes.push_back(axis);
    indices.push_back(b.make<AddIOp>(index, b.number(first)));
  }
  Value element = b.read(op.getInput(), axes);
  if (axes.empty())
    return element;
  Value value = ConstantOp::create(
      b, op.getValue().value_or(b.getZeroAttr(element.getType())));
  return b.make<SelectOp>(
      isInside, b.make<ExtractOp>(element, indices, ArrayRef(axes)), value);
}

static Value expand(ChainBuilder &b, GatherOp op) {
  using namespace arith;
  SmallVector<int64_t> axes = integersOf(op.getAxes());
  Value element = b.read(op.getSource(), axes);
  SmallVector<Value> indices;
  for (auto [axis, tensor] : llvm::zip_equal(axes, op.getIndices())) {
    Value index = b.read(tensor);
    b.integer = index.getType();
    Value fromEnd =
        b.make<AddIOp>(index, b.number(b.extentOf(op.getSource(), axis)));
    indices.push_back(b.make<SelectOp>(b.make<CmpIOp>(slt, index, b.number(0)),
                                       fromEnd, index));
  }
  return ExtractOp::create(b, element, indices, axes);
}

//===----------------------------------------------------------------------===//
// Resizing
//===----------------------------------------------------------------------===//

namespace {
/// A position in the input, which is `numerator / denominator`.
struct Fraction {
  Value numerator, denominator;
};
} // namespace

/// Where output `index` is taken along the `number`-th resized axis.
static Fraction positionOf(ChainBuilder &b, ResizeOp op, unsigned number,
                           Value index, Value in, Value out) {
  using namespace arith;
  Value one = b.number(1), two = b.number(2);
  Fraction at;
  if (op.getCoordinatesOrDefault() == "align_corners") {
    at = {b.make<MulIOp>(index, b.make<SubIOp>(in, one)),
          b.make<MaxSIOp>(b.make<SubIOp>(out, one), one)};
  } else {
    std::optional<ResizeOp::Scale> scale = op.getScale(number);
    Value p = scale ? b.number(scale->outputs) : out,
          q = scale ? b.number(scale->inputs) : in;
    at = {b.make<AddIOp>(b.make<MulIOp>(index, q),
                         b.number(scale ? scale->shift : 0)),
          p};
    if (op.getCoordinatesOrDefault() != "asymmetric")
      at = {b.make<AddIOp>(b.make<MulIOp>(at.numerator, two),
                           b.make<SubIOp>(q, p)),
            b.make<MulIOp>(p, two)};
    if (op.getCoordinatesOrDefault() == "pytorch_half_pixel")
      at.numerator =
          b.make<SelectOp>(b.make<CmpIOp>(CmpIPredicate::eq, out, one),
                           b.number(0), at.numerator);
  }
  at.numerator = b.make<MaxSIOp>(at.numerator, b.number(0));
  return at;
}

/// What to add to a position's numerator, so that rounding down then rounds it
/// as asked.
static Value biasOf(ChainBuilder &b, StringRef rounding, Value denominator) {
  if (rounding == "floor")
    return b.number(0);
  Value less = b.make<arith::SubIOp>(denominator, b.number(1));
  if (rounding == "ceil")
    return less;
  return b.make<arith::ShRUIOp>(rounding == "half_up" ? denominator : less,
                                b.number(1));
}

/// Whether no position's numerator can need more than 32 bits.
static bool hasSmallPositions(ResizeOp op) {
  for (auto [number, axis] : llvm::enumerate(integersOf(op.getAxes()))) {
    int64_t in = op.getInput().getType().getDimSize(axis),
            out = op.getType().getDimSize(axis);
    if (ShapedType::isDynamic(in) || ShapedType::isDynamic(out))
      return false;
    auto [p, q, shift] =
        op.getScale(number).value_or(ResizeOp::Scale{out, in, 0});
    if ((out + 1) * std::max(q, in) + p + std::abs(shift) >= 1 << 29)
      return false;
  }
  return true;
}

namespace {
/// The two inputs between which an output lies, and the second one's weight.
struct Neighbours {
  Value low, high, weight;
};
} // namespace

/// Interpolates along the axes that `indices` does not have yet.
static Value interpolate(ChainBuilder &b, Value element, ArrayRef<int64_t> axes,
                         ArrayRef<Neighbours> around,
                         SmallVector<Value> indices = {}) {
  using namespace arith;
  if (indices.size() == axes.size())
    return convertFloat(b, b.getLoc(),
                        ExtractOp::create(b, element, indices, axes),
                        b.getF32Type());
  auto [low, high, weight] = around[indices.size()];
  indices.push_back(low);
  Value first = interpolate(b, element, axes, around, indices);
  indices.back() = high;
  Value second = interpolate(b, element, axes, around, indices),
        rest = b.make<SubFOp>(b.make<ConstantOp>(b.getF32FloatAttr(1)), weight);
  first = b.make<MulFOp>(first, rest);
  return b.make<AddFOp>(first, b.make<MulFOp>(second, weight));
}

static Value expand(ChainBuilder &b, ResizeOp op) {
  using namespace arith;
  b.integer = b.getIntegerType(hasSmallPositions(op) ? 32 : 64);
  SmallVector<int64_t> axes = integersOf(op.getAxes());
  Value element = b.read(op.getInput(), axes);
  ValueRange given = op.getExtents();
  SmallVector<Value> nearest;
  SmallVector<Neighbours> around;
  for (auto [number, axis] : llvm::enumerate(axes)) {
    OpFoldResult from = b.extentOf(op.getInput(), axis),
                 to = b.getIndexAttr(b.type.getDimSize(axis));
    if (b.type.isDynamicDim(axis))
      to = std::exchange(given, given.drop_front()).front();
    b.requireAtLeast(from, 1, "an empty axis cannot be resized");
    Value in = b.number(from), one = b.number(1), index = b.position(axis, to),
          last = b.make<SubIOp>(in, one),
          out = b.make<MaxSIOp>(b.number(to), one);
    auto [numerator, denominator] = positionOf(b, op, number, index, in, out);
    auto clamped = [&](Value at) { return b.make<MinSIOp>(at, last); };
    if (!op.isLinear()) {
      numerator = b.make<AddIOp>(
          numerator, biasOf(b, op.getRoundingOrDefault(), denominator));
      nearest.push_back(clamped(b.make<DivUIOp>(numerator, denominator)));
      continue;
    }
    auto real = [&](Value whole) {
      return b.make<SIToFPOp>(Type(b.getF32Type()), whole);
    };
    Value low = b.make<DivUIOp>(numerator, denominator),
          beyond = real(b.make<RemUIOp>(numerator, denominator));
    around.push_back({clamped(low), clamped(b.make<AddIOp>(low, one)),
                      b.make<DivFOp>(beyond, real(denominator))});
  }
  if (!op.isLinear())
    return ExtractOp::create(b, element, nearest, axes);
  return convertFloat(b, b.getLoc(), interpolate(b, element, axes, around),
                      element.getType());
}

void convopt::expandIndexing(func::FuncOp function) {
  for (Operation &op : llvm::make_early_inc_range(function.front()))
    llvm::TypeSwitch<Operation *>(&op).Case<GatherOp, PadOp, ResizeOp>(
        [](auto named) {
          ChainBuilder builder(named);
          builder.finish(expand(builder, named));
        });
}

void convopt::locateExtracts(func::FuncOp function) {
  for (ElementwiseOp chain : function.getOps<ElementwiseOp>()) {
    for (ExtractOp extract : chain.getOps<ExtractOp>()) {
      Storage storage = storageOf(chain.getOperand(
          cast<BlockArgument>(extract.getElement()).getArgNumber()));
      auto along = [&](ArrayRef<Size> all) {
        return tile::SizesAttr::get(
            function.getContext(),
            llvm::map_to_vector(extract.getAxes(),
                                [&](int64_t axis) { return all[axis]; }));
      };
      extract.setStridesAttr(along(storage.strides));
      extract.setExtentsAttr(along(storage.sizes));
    }
  }
}
