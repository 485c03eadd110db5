// Turns the TOSA ops that convopt can compile into its own input: named ops,
// view ops, and linalg.generic for what is elementwise.
//
// The ops around a convolution go first, so that it can fold them. A `?` extent
// is taken to be the result's, and never broadcasts.

#include "NamedOps.h"
#include "Reductions.h"
#include "Replace.h"

#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/Tile/ElementTypes.h"
#include "convopt/Import/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

namespace convopt {
#define GEN_PASS_DEF_RAISETOSAPASS
#include "convopt/Import/Passes.h.inc"
} // namespace convopt

using namespace convopt;
using namespace convopt::raising;

/// `value`, as an arith.constant if it is a tosa.const.
static Value operand(Views &views, Value value) {
  auto constant = value.getDefiningOp<tosa::ConstOp>();
  if (!constant || constant.getValues().getType() != value.getType())
    return value;
  return arith::ConstantOp::create(views,
                                   cast<TypedAttr>(constant.getValues()));
}

static std::optional<Axes> constantShape(Value shape) {
  auto constant = shape.getDefiningOp<tosa::ConstShapeOp>();
  if (!constant)
    return std::nullopt;
  return Axes(constant.getValues().getValues<int64_t>());
}

static Error refuse() {
  return makeError("there is no kernel for it; leave it to a host compiler, "
                   "with --convopt-outline");
}

//===----------------------------------------------------------------------===//
// Elementwise ops
//===----------------------------------------------------------------------===//

namespace {
/// Computes one element from the first `arity` operands'.
struct Rule {
  unsigned arity = 0;
  std::function<Value(Views &, ValueRange)> body;
};
} // namespace

template <typename Op>
static Rule unary() {
  return {1,
          [](Views &b, ValueRange x) -> Value { return Op::create(b, x[0]); }};
}

template <typename Op>
static Rule binary() {
  return {2, [](Views &b, ValueRange x) -> Value {
            return Op::create(b, x[0], x[1]);
          }};
}

static Rule comparison(arith::CmpFPredicate predicate) {
  return {2, [=](Views &b, ValueRange x) -> Value {
            return arith::CmpFOp::create(b, predicate, x[0], x[1]);
          }};
}

static Rule larger(tosa::NanPropagationMode mode) {
  return mode == tosa::NanPropagationMode::IGNORE ? binary<arith::MaxNumFOp>()
                                                  : binary<arith::MaximumFOp>();
}

static Rule smaller(tosa::NanPropagationMode mode) {
  return mode == tosa::NanPropagationMode::IGNORE ? binary<arith::MinNumFOp>()
                                                  : binary<arith::MinimumFOp>();
}

static Value one(Views &b, Value like) {
  return arith::ConstantOp::create(b, b.getOneAttr(like.getType()));
}

static Value reciprocal(Views &b, ValueRange x) {
  return arith::DivFOp::create(b, one(b, x[0]), x[0]);
}

static Value sigmoid(Views &b, ValueRange x) {
  Value power = math::ExpOp::create(b, arith::NegFOp::create(b, x[0]));
  return reciprocal(b, Value(arith::AddFOp::create(b, power, one(b, power))));
}

static Rule clamp(tosa::ClampOp op) {
  return {1, [=](Views &b, ValueRange x) mutable {
            auto bound = [&](Attribute value) -> Value {
              return arith::ConstantOp::create(b, cast<TypedAttr>(value));
            };
            Value raised =
                larger(op.getNanMode()).body(b, {x[0], bound(op.getMinVal())});
            return smaller(op.getNanMode())
                .body(b, {raised, bound(op.getMaxVal())});
          }};
}

static Rule conversion(Type to) {
  return {1, [=](Views &b, ValueRange x) -> Value {
            Value value = x[0];
            if (value.getType().isInteger(1))
              return arith::UIToFPOp::create(b, to, value);
            if (value.getType().isInteger())
              return arith::SIToFPOp::create(b, to, value);
            if (!value.getType().isF32())
              value = arith::ExtFOp::create(b, b.getF32Type(), value);
            return to.isF32() ? value : arith::TruncFOp::create(b, to, value);
          }};
}

static Rule floatRuleOf(Operation *op) {
  using enum arith::CmpFPredicate;
  return llvm::TypeSwitch<Operation *, Rule>(op)
      .Case([](tosa::AbsOp) { return unary<math::AbsFOp>(); })
      .Case([](tosa::AddOp) { return binary<arith::AddFOp>(); })
      .Case([](tosa::CeilOp) { return unary<math::CeilOp>(); })
      .Case([](tosa::ClampOp op) { return clamp(op); })
      .Case([](tosa::CosOp) { return unary<math::CosOp>(); })
      .Case([](tosa::EqualOp) { return comparison(OEQ); })
      .Case([](tosa::ErfOp) { return unary<math::ErfOp>(); })
      .Case([](tosa::ExpOp) { return unary<math::ExpOp>(); })
      .Case([](tosa::FloorOp) { return unary<math::FloorOp>(); })
      .Case([](tosa::GreaterEqualOp) { return comparison(OGE); })
      .Case([](tosa::GreaterOp) { return comparison(OGT); })
      .Case([](tosa::LogOp) { return unary<math::LogOp>(); })
      .Case([](tosa::MaximumOp op) { return larger(op.getNanMode()); })
      .Case([](tosa::MinimumOp op) { return smaller(op.getNanMode()); })
      .Case([](tosa::MulOp) { return binary<arith::MulFOp>(); })
      .Case([](tosa::NegateOp) { return unary<arith::NegFOp>(); })
      .Case([](tosa::PowOp) { return binary<math::PowFOp>(); })
      .Case([](tosa::ReciprocalOp) { return Rule{1, reciprocal}; })
      .Case([](tosa::RsqrtOp) { return unary<math::RsqrtOp>(); })
      .Case([](tosa::SigmoidOp) { return Rule{1, sigmoid}; })
      .Case([](tosa::SinOp) { return unary<math::SinOp>(); })
      .Case([](tosa::SubOp) { return binary<arith::SubFOp>(); })
      .Case([](tosa::TanhOp) { return unary<math::TanhOp>(); })
      .Default(Rule());
}

static Rule comparison(arith::CmpIPredicate predicate) {
  return {2, [=](Views &b, ValueRange x) -> Value {
            return arith::CmpIOp::create(b, predicate, x[0], x[1]);
          }};
}

static Rule integerRuleOf(Operation *op) {
  using enum arith::CmpIPredicate;
  return llvm::TypeSwitch<Operation *, Rule>(op)
      .Case([](tosa::AbsOp) { return unary<math::AbsIOp>(); })
      .Case([](tosa::AddOp) { return binary<arith::AddIOp>(); })
      .Case([](tosa::BitwiseAndOp) { return binary<arith::AndIOp>(); })
      .Case([](tosa::BitwiseOrOp) { return binary<arith::OrIOp>(); })
      .Case([](tosa::BitwiseXorOp) { return binary<arith::XOrIOp>(); })
      .Case([](tosa::EqualOp) { return comparison(eq); })
      .Case([](tosa::GreaterEqualOp) { return comparison(sge); })
      .Case([](tosa::GreaterOp) { return comparison(sgt); })
      .Case([](tosa::IntDivOp) { return binary<arith::DivSIOp>(); })
      .Case([](tosa::MaximumOp) { return binary<arith::MaxSIOp>(); })
      .Case([](tosa::MinimumOp) { return binary<arith::MinSIOp>(); })
      .Case([](tosa::MulOp mul) {
        return matchPattern(mul.getShift(), m_Zero()) ? binary<arith::MulIOp>()
                                                      : Rule();
      })
      .Case([](tosa::SubOp) { return binary<arith::SubIOp>(); })
      .Default(Rule());
}

/// From an integer of another width.
static Rule resizing(Type to) {
  return {1, [=](Views &b, ValueRange x) -> Value {
            if (to.isInteger(1))
              return arith::CmpIOp::create(
                  b, arith::CmpIPredicate::ne, x[0],
                  arith::ConstantIntOp::create(b, x[0].getType(), 0));
            return convertScalarToDtype(
                b, b.getLoc(), x[0], to,
                /*isUnsignedCast=*/x[0].getType().isInteger(1));
          }};
}

static Rule ruleOf(Operation *op) {
  Type to = getElementTypeOrSelf(op->getResult(0));
  return llvm::TypeSwitch<Operation *, Rule>(op)
      .Case([&](tosa::CastOp cast) {
        if (to.isFloat())
          return conversion(to);
        return getElementTypeOrSelf(cast.getInput()).isInteger() ? resizing(to)
                                                                 : Rule();
      })
      .Case([](tosa::LogicalAndOp) { return binary<arith::AndIOp>(); })
      .Case([](tosa::LogicalOrOp) { return binary<arith::OrIOp>(); })
      .Case([](tosa::LogicalXorOp) { return binary<arith::XOrIOp>(); })
      .Case([](tosa::LogicalNotOp) {
        return Rule{1, [](Views &b, ValueRange x) -> Value {
                      return arith::XOrIOp::create(b, x[0], one(b, x[0]));
                    }};
      })
      .Case([](tosa::SelectOp) {
        return Rule{3, [](Views &b, ValueRange x) -> Value {
                      return arith::SelectOp::create(b, x[0], x[1], x[2]);
                    }};
      })
      .Default([](Operation *other) {
        return getElementTypeOrSelf(other->getOperand(0)).isFloat()
                   ? floatRuleOf(other)
                   : integerRuleOf(other);
      });
}

//===----------------------------------------------------------------------===//
// Views and padding
//===----------------------------------------------------------------------===//

static Expected<Value> raiseView(Views &views, tosa::PadOp op, Value input) {
  std::optional<Axes> amounts = constantShape(op.getPadding());
  SplatElementsAttr value;
  if (!amounts || !matchPattern(op.getPadConst(), m_Constant(&value)))
    return makeError("padding must add a constant, a constant number of times");
  SmallVector<OpFoldResult> ends[2];
  for (auto [index, amount] : llvm::enumerate(*amounts))
    ends[index % 2].push_back(views.getIndexAttr(amount));
  Value added =
      arith::ConstantOp::create(views, value.getSplatValue<TypedAttr>());
  return tensor::PadOp::create(views, /*resultType=*/Type(), input, ends[0],
                               ends[1], added)
      .getResult();
}

static Expected<Value> raiseView(Views &views, tosa::ReshapeOp op,
                                 Value input) {
  std::optional<Axes> shape = constantShape(op.getShape());
  if (!shape)
    return makeError("its shape must be a tosa.const_shape");
  for (auto [extent, declared] : llvm::zip_equal(*shape, shapeOf(op)))
    extent = extent < 0 ? declared : extent;
  return views.reshaped(input, *shape);
}

static Expected<Value> raiseView(Views &views, tosa::SliceOp op, Value input) {
  std::optional<Axes> starts = constantShape(op.getStart()),
                      counts = constantShape(op.getSize());
  if (!starts || !counts)
    return makeError("its start and size must each be a tosa.const_shape");
  auto indices = [&](ArrayRef<int64_t> values) {
    return getAsIndexOpFoldResult(views.getContext(), values);
  };
  SmallVector<OpFoldResult> sizes = indices(*counts);
  for (auto [axis, start, count] : llvm::enumerate(*starts, *counts))
    if (count < 0)
      sizes[axis] = getAsOpFoldResult(views.createOrFold<arith::SubIOp>(
          views.createOrFold<tensor::DimOp>(input, axis),
          arith::ConstantIndexOp::create(views, start)));
  return tensor::ExtractSliceOp::create(views, input, indices(*starts), sizes,
                                        indices(Axes(sizes.size(), 1)))
      .getResult();
}

static Expected<Value> raiseView(Views &views, tosa::TileOp op, Value input) {
  std::optional<Axes> multiples = constantShape(op.getMultiples());
  if (!multiples)
    return makeError("its multiples must be a tosa.const_shape");
  SmallVector<OpFoldResult> extents = views.extentsOf(input);
  SmallVector<Axes> kept;
  Axes added;
  for (auto [axis, multiple] : llvm::enumerate(*multiples)) {
    if (multiple == 1) {
      kept.push_back({int64_t(axis)});
      continue;
    }
    if (multiple < 1 || shapeOf(input)[axis] != 1)
      return makeError("only an axis of one element may be repeated");
    added.push_back(axis);
    extents[axis] = views.getIndexAttr(multiple);
  }
  return views.broadcast(views.grouped(input, kept), extents, added);
}

static Expected<Value> raiseView(Views &views, tosa::TransposeOp op,
                                 Value input) {
  return views.transposed(input, Axes(op.getPerms()));
}

static Expected<Value> raiseView(Views &views, tosa::ReverseOp op,
                                 Value input) {
  int64_t extent = shapeOf(input)[op.getAxis()];
  if (ShapedType::isDynamic(extent))
    return makeError("a reversed extent cannot be '?'; give its size");
  return extent < 2 ? input
                    : views.sliced(input, op.getAxis(), extent - 1,
                                   views.getIndexAttr(extent), -1);
}

static Expected<Value> raiseView(Views &views, tosa::ConcatOp op, Value) {
  auto parts = llvm::map_to_vector(
      op.getInput1(), [&](Value part) { return operand(views, part); });
  if (!llvm::all_of(parts, [](Value part) {
        return isa<RankedTensorType>(part.getType());
      }))
    return checkTensors(parts);
  return tensor::ConcatOp::create(views, op.getAxis(), parts).getResult();
}

/// From [N, K, C] by indices of [N, W].
static Expected<Value> raiseView(Views &views, tosa::GatherOp op, Value input) {
  if (!isa<RankedTensorType>(op.getIndices().getType()))
    return checkTensors(op.getIndices());
  Value indices =
      views.grouped(operand(views, op.getIndices()), {{0}, {1}, {}});
  return verified(GatherOp::create(views, op.getType(), input, indices,
                                   views.getI64ArrayAttr(1)));
}

/// TOSA takes output i at (i d + offset) / n.
static Expected<Value> raiseView(Views &views, tosa::ResizeOp op, Value input) {
  std::optional<Axes> scale = constantShape(op.getScale()),
                      offset = constantShape(op.getOffset()),
                      border = constantShape(op.getBorder());
  if (!scale || !offset || !border ||
      typeOf(input).getElementType() != getElementTypeOrSelf(op.getType()))
    return makeError("its scale, offset and border must each be a "
                     "tosa.const_shape, and it must keep the element type");
  SmallVector<Attribute> scales;
  SmallVector<Value> extents;
  for (int64_t i : {0, 1}) {
    int64_t n = (*scale)[2 * i], d = (*scale)[2 * i + 1];
    scales.push_back(views.getI64ArrayAttr({n, d, (*offset)[i]}));
    AffineExpr in = views.getAffineSymbolExpr(0);
    if (typeOf(op).isDynamicDim(1 + i))
      extents.push_back(affine::AffineApplyOp::create(
          views,
          AffineMap::get(
              0, 1,
              ((in - 1) * n - (*offset)[i] + (*border)[i]).floorDiv(d) + 1),
          views.createOrFold<tensor::DimOp>(input, 1 + i)));
  }
  bool isLinear = op.getMode() == tosa::ResizeMode::BILINEAR;
  return verified(ResizeOp::create(
      views, op.getType(), input, extents, views.getI64ArrayAttr({1, 2}),
      views.getStringAttr(isLinear ? "linear" : "nearest"),
      views.getStringAttr("asymmetric"), /*rounding=*/nullptr,
      views.getArrayAttr(scales)));
}

static Expected<Value> raiseView(Views &, tosa::IdentityOp, Value input) {
  return input;
}

/// Raises any op that is not a sum of products.
static Expected<Value> raiseNeighbour(Views &views, Operation *op) {
  if (op->getNumOperands() == 0 || op->getNumResults() != 1)
    return refuse();
  Value result = op->getResult(0);
  Rule rule = ruleOf(op);
  SmallVector<Value> inputs;
  for (Value input : op->getOperands().take_front(std::max(rule.arity, 1u)))
    inputs.push_back(operand(views, input));
  for (Value tensor : llvm::concat<Value>(inputs, op->getResults()))
    if (!isa<RankedTensorType>(tensor.getType()) ||
        !isElementType(getElementTypeOrSelf(tensor)))
      return checkTensors(tensor);
  if (rule.body)
    return views.elementwise(typeOf(result), inputs, rule.body);
  if (isTosaTotal(op))
    return raiseTosaTotal(views, op, inputs[0]);

  Expected<Value> view =
      llvm::TypeSwitch<Operation *, Expected<Value>>(op)
          .Case<tosa::ConcatOp, tosa::GatherOp, tosa::IdentityOp, tosa::PadOp,
                tosa::ReshapeOp, tosa::ResizeOp, tosa::ReverseOp, tosa::SliceOp,
                tosa::TileOp, tosa::TransposeOp>(
              [&](auto known) { return raiseView(views, known, inputs[0]); })
          .Default([](Operation *) { return refuse(); });
  if (!view)
    return view;
  return views.casted(*view, shapeOf(result));
}

//===----------------------------------------------------------------------===//
// Sums of products
//===----------------------------------------------------------------------===//

static bool isConvolution(Operation *op) {
  return isa<tosa::Conv2DOp, tosa::Conv3DOp, tosa::DepthwiseConv2DOp,
             tosa::TransposeConv2DOp>(op);
}

static Expected<Value> raiseConvolution(Views &views, Operation *op) {
  auto list = [&](StringRef name) {
    return op->getAttrOfType<DenseI64ArrayAttr>(name).asArrayRef();
  };
  Convolution conv{operand(views, op->getOperand(0)),
                   operand(views, op->getOperand(1)),
                   operand(views, op->getOperand(2)), typeOf(op->getResult(0))};
  AxisOrder order = AxisOrder::channelsLast(conv.type.getRank());
  conv.layout = conv.resultLayout = order.str();
  conv.filterLayout = order.str("oi");
  ArrayRef<int64_t> filter = shapeOf(conv.filter);
  if (ShapedType::isDynamicShape(filter))
    return makeError("an extent of the filter cannot be '?'; give its size");

  int64_t channels = filter.front();
  if (isa<tosa::DepthwiseConv2DOp>(op)) {
    conv.filter = views.grouped(conv.filter, {{0}, {1}, {}, {2, 3}});
    conv.filterLayout = "hwio";
    conv.groups = filter[2];
    channels = filter[2] * filter[3];
  }
  if (shapeOf(conv.bias).front() == 1 && channels != 1)
    conv.bias = views.broadcast(views.collapsed(conv.bias, {}),
                                {views.getIndexAttr(channels)}, {0});

  conv.isTransposed = isa<tosa::TransposeConv2DOp>(op);
  for (auto [axis, stride] : llvm::enumerate(list("stride"))) {
    ArrayRef<int64_t> pads =
        list(conv.isTransposed ? "out_pad" : "pad").slice(2 * axis, 2);
    int64_t reach = filter[1 + axis] - 1;
    conv.margins.push_back(
        conv.isTransposed ? Margins{reach + pads[0], reach + pads[1], stride}
                          : Margins{pads[0], pads[1]});
    conv.strides.push_back(conv.isTransposed ? 1 : stride);
    conv.dilations.push_back(conv.isTransposed ? 1 : list("dilation")[axis]);
  }
  return build(views, conv);
}

static Expected<Value> raiseSum(Views &views, Operation *op) {
  // The zero points of floats are zero.
  SmallVector<Value> tensors = op->getOperands().drop_back(2);
  tensors.push_back(op->getResult(0));
  if (Error error = checkTensors(tensors))
    return error;
  if (isConvolution(op))
    return raiseConvolution(views, op);
  return build(views,
               Product{operand(views, tensors[0]), operand(views, tensors[1]),
                       /*bias=*/{}, typeOf(tensors[2])});
}

bool raising::isTosa(Operation *op) {
  return isa_and_present<tosa::TosaDialect>(op->getDialect()) &&
         !op->hasTrait<OpTrait::ConstantLike>();
}

void raising::raiseTosa(Operation *root, Refusals &refusals) {
  auto isSum = [](Operation *op) {
    return isConvolution(op) || isa<tosa::MatMulOp>(op);
  };
  for (bool sums : {false, true})
    replaceEach(
        root, refusals,
        [&](Operation *op) { return isTosa(op) && isSum(op) == sums; },
        sums ? raiseSum : raiseNeighbour);
}

namespace {
struct RaiseTosa : convopt::impl::RaiseTosaPassBase<RaiseTosa> {
  void runOnOperation() override {
    Refusals refusals;
    raiseTosa(getOperation(), refusals);
  }
};
} // namespace
