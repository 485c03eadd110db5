// Padding and upsampling that a convolution reads need no kernel, and no
// memory.
//
// Zeros join its pads. A convolution of an image that was upsampled by
// repeating each pixel meets the same pixel under several taps, and so is a
// transposed convolution of the small image, with those taps summed. Along one
// axis:
//
//   upsampled by 2    a a b b c c      taps            u     v    w
//   spread by 2       a 0 b 0 c 0      summed taps   u  u+v  v+w  w
//
// The zeros cost nothing, so a 3x3 filter takes 4 products for each output in
// place of 9. The sums are taken in f32, once for a constant or a weight.

#include "Movement.h"

#include "Producers.h"
#include "Replace.h"
#include "convopt/Dialect/ConvOpt/Movement.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/Matchers.h"

using namespace convopt;
using namespace convopt::raising;

constexpr unsigned kSpatial = AxisOrder::kSpatial;
/// The summed filter grows with the factor, and so does the code that sums it.
constexpr int64_t kMaxFactor = 4;

static PadOp padded(Views &views, Value tensor, ArrayRef<int64_t> before,
                    ArrayRef<int64_t> after, TypedAttr value = {}) {
  Axes shape(shapeOf(tensor)), pads(before);
  pads.append(after.begin(), after.end());
  for (auto [extent, low, high] : llvm::zip_equal(shape, before, after))
    extent += ShapedType::isStatic(extent) ? low + high : 0;
  return PadOp::create(views, typeOf(tensor).clone(shape), tensor,
                       views.getI64ArrayAttr(pads), /*mode=*/nullptr, value);
}

Expected<Value> raising::build(Views &views, tensor::PadOp pad) {
  auto before = getConstantIntValues(pad.getMixedLowPad()),
       after = getConstantIntValues(pad.getMixedHighPad());
  TypedAttr value;
  Value given = pad.getConstantPaddingValue();
  if (!given || !matchPattern(given, m_Constant(&value)) || !before || !after)
    return makeError("padding must add a constant, a constant number of times");
  Expected<Value> result =
      verified(padded(views, pad.getSource(), *before, *after, value));
  return result ? views.casted(*result, shapeOf(pad)) : std::move(result);
}

/// The convolution's attribute `name`, or `count` times `usual`.
static Axes listOf(ConvOp conv, StringRef name, size_t count, int64_t usual) {
  auto list = conv->getAttrOfType<ArrayAttr>(name);
  return list ? Axes(integersOf(list)) : Axes(count, usual);
}

static bool isValid(Operation *op) {
  return !llvm::errorToBool(verified(op).takeError());
}

static void foldPadding(ConvOp conv) {
  auto pad = conv.getInput().getDefiningOp<PadOp>();
  if (!pad || pad.getModeOrDefault() != "constant" ||
      (pad.getValue() && !matchPattern(pad.getValueAttr(), m_AnyZeroFloat())))
    return;
  unsigned count = pad.getType().getRank() - kSpatial;
  Axes own = listOf(conv, "pads", 2 * count, 0), pads = own;
  for (unsigned axis : llvm::seq(count + kSpatial)) {
    auto [before, after] = pad.getPadsOf(conv.getInputOrder().positionOf(axis));
    // Zeros outside a crop must not give way to what it cut off.
    if (before < 0 || after < 0 || (axis < kSpatial && before + after > 0))
      return;
    if (axis >= kSpatial) {
      pads[axis - kSpatial] += before;
      pads[count + axis - kSpatial] += after;
    }
  }
  conv.getInputMutable().assign(pad.getInput());
  conv.setPadsAttr(Builder(conv).getI64ArrayAttr(pads));
  if (isValid(conv))
    return;
  conv.getInputMutable().assign(pad);
  conv.setPadsAttr(Builder(conv).getI64ArrayAttr(own));
}

/// How often `resize` repeats each element along `axis`, or 0 if it does
/// something else.
static int64_t repeatsOf(ResizeOp resize, int64_t axis) {
  SmallVector<int64_t> axes = integersOf(resize.getAxes());
  if (!llvm::is_contained(axes, axis))
    return 1;
  int64_t in = shapeOf(resize.getInput())[axis], out = shapeOf(resize)[axis];
  auto [p, q, shift] = resize.getScale(placeOf(axis, axes))
                           .value_or(ResizeOp::Scale{out, in, 0});
  StringRef coordinates = resize.getCoordinatesOrDefault(),
            rounding = resize.getRoundingOrDefault();
  bool roundsDown =
      coordinates == "asymmetric"
          ? rounding == "floor"
          : coordinates == "half_pixel" && rounding.starts_with("half");
  if (resize.isLinear() || !roundsDown || shift != 0 || p < 1 || q < 1 ||
      p % q != 0)
    return 0;
  if (ShapedType::isStatic(in) || ShapedType::isStatic(out))
    return ShapedType::isStatic(in) && out == in * (p / q) ? p / q : 0;
  return p / q;
}

/// A `?` that `resize` gives is taken for its input's times the scale. This has
/// each call check that, unless the sizes show it.
static void requireWholeFactors(Views &views, ResizeOp resize) {
  ValueRange extents = resize.getExtents();
  for (int64_t axis : integersOf(resize.getAxes())) {
    if (!resize.getType().isDynamicDim(axis))
      continue;
    Value scaled = arith::MulIOp::create(
        views, tensor::DimOp::create(views, resize.getInput(), axis),
        arith::ConstantIndexOp::create(views, repeatsOf(resize, axis)));
    cf::AssertOp::create(
        views,
        arith::CmpIOp::create(views, arith::CmpIPredicate::eq, extents.front(),
                              scaled),
        "an upsampled extent must be its input's times the scale");
    extents = extents.drop_front();
  }
}

/// The filter of the transposed convolution. Tap t is the sum of the taps that
/// the `factor` copies of one pixel meet.
static Value summedFilter(Views &views, ConvOp conv,
                          ArrayRef<int64_t> factors) {
  RankedTensorType type = conv.getFilter().getType();
  Value reversed = conv.getFilter(), sum;
  Axes axes;
  for (unsigned index : llvm::seq(factors.size())) {
    int64_t axis = axes.emplace_back(
                conv.getFilterOrder().positionOf(kSpatial + index)),
            taps = type.getDimSize(axis);
    reversed =
        views.sliced(reversed, axis, taps - 1, views.getIndexAttr(taps), -1);
  }
  // Every term reads the filter itself, so that all are one kernel.
  for (int64_t copy : llvm::seq(llvm::product_of(factors))) {
    Axes before(type.getRank()), after(type.getRank());
    for (auto [axis, factor] : llvm::zip_equal(axes, factors)) {
      before[axis] = std::exchange(copy, copy / factor) % factor;
      after[axis] = factor - 1 - before[axis];
    }
    Value term = widened(views, padded(views, reversed, before, after),
                         views.getF32Type());
    sum = sum ? arith::AddFOp::create(views, sum, term) : term;
  }
  if (type.getElementType().isF32())
    return sum;
  return arith::TruncFOp::create(views,
                                 typeOf(sum).clone(type.getElementType()), sum);
}

static void foldUpsampling(ConvOp conv) {
  auto resize = conv.getInput().getDefiningOp<ResizeOp>();
  unsigned count = conv.getType().getRank() - kSpatial;
  Axes ones(count, 1);
  if (!resize || conv.getGroupCount() != 1 || conv.getConfig() ||
      listOf(conv, "strides", count, 1) != ones ||
      listOf(conv, "dilations", count, 1) != ones)
    return;
  Axes factors, pads = listOf(conv, "pads", 2 * count, 0);
  for (unsigned axis : llvm::seq(count + kSpatial)) {
    int64_t factor = repeatsOf(resize, conv.getInputOrder().positionOf(axis));
    if (factor < 1 || factor > (axis < kSpatial ? 1 : kMaxFactor))
      return;
    if (axis < kSpatial)
      continue;
    factors.push_back(factor);
    // A transposed convolution's pads crop the full result.
    int64_t full =
        shapeOf(conv.getFilter())[conv.getFilterOrder().positionOf(axis)] - 1;
    for (unsigned end : {axis - kSpatial, count + axis - kSpatial})
      pads[end] = full - pads[end];
  }

  Views views(conv);
  SmallVector<Value> operands = conv->getOperands();
  operands[0] = resize.getInput();
  operands[1] = summedFilter(views, conv, factors);
  auto transposed = ConvTransposeOp::create(views, TypeRange(conv.getType()),
                                            operands, conv->getAttrs());
  transposed.setFilterLayout(conv.getFilterOrder().str("oi"));
  transposed.setStridesAttr(views.getI64ArrayAttr(factors));
  transposed.setPadsAttr(views.getI64ArrayAttr(pads));
  if (!isValid(transposed))
    return;
  requireWholeFactors(views, resize);
  conv.replaceAllUsesWith(transposed.getResult());
}

void raising::foldIntoConvolutions(func::FuncOp function) {
  for (ConvOp conv : llvm::to_vector(function.getOps<ConvOp>())) {
    foldPadding(conv);
    foldUpsampling(conv);
  }
}
