// Concatenation, padding, resizing and gathers.

#include "Verification.h"
#include "convopt/Dialect/ConvOpt/Movement.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

/// With these, the arithmetic on a position stays within 64 bits.
constexpr int64_t kMaxPad = 1 << 20, kMaxScaleTerm = 1 << 24;
/// Each doubles the elements that one linear output reads.
constexpr size_t kMaxResizedAxes = 3;

static LogicalResult verifyWord(Operation *op, StringRef name,
                                ArrayRef<StringRef> choices) {
  auto word = op->getAttrOfType<StringAttr>(name);
  if (!word || llvm::is_contained(choices, word.strref()))
    return success();
  return errorAt(op, "unknown {0} \"{1}\"; use one of {2}", name, word,
                 llvm::join(choices, ", "));
}

static LogicalResult verifyAxes(Operation *op, ArrayRef<int64_t> axes,
                                int64_t rank) {
  auto isValid = [&](int64_t axis) {
    return axis >= 0 && axis < rank && llvm::count(axes, axis) == 1;
  };
  if (!axes.empty() && llvm::all_of(axes, isValid))
    return success();
  return errorAt(op,
                 "the axes are [{0}], but must be one or more distinct numbers "
                 "from 0 to {1}",
                 llvm::iterator_range(axes), rank - 1);
}

/// Each of `tensors` has the result's rank and element type.
static LogicalResult verifyLikeResult(Operation *op, ValueRange tensors) {
  auto result = cast<ShapedType>(op->getResultTypes()[0]);
  for (Type type : tensors.getTypes())
    if (cast<ShapedType>(type).getRank() != result.getRank() ||
        getElementTypeOrSelf(type) != result.getElementType())
      return errorAt(op,
                     "an operand is {0}, but the result is {1}; give them one "
                     "rank and one element type",
                     type, result);
  return success();
}

SmallVector<int64_t> convopt::integersOf(ArrayAttr list) {
  return llvm::map_to_vector(list.getAsValueRange<IntegerAttr>(),
                             std::mem_fn(&APInt::getSExtValue));
}

//===----------------------------------------------------------------------===//
// Concatenation
//===----------------------------------------------------------------------===//

static SmallVector<Size> joined(ConcatOp op,
                                function_ref<SmallVector<Size>(Value)> sizes) {
  SmallVector<Size> result = sizes(op.getParts().front());
  for (Value part : op.getParts().drop_front())
    result[op.getAxis()] += sizes(part)[op.getAxis()];
  return result;
}

SmallVector<Size> ConcatOp::inferSizes() { return joined(*this, sizesOf); }

SmallVector<int64_t> ConcatOp::getStepsOf(OpOperand &part) {
  if (getSteps() && part.getOperandNumber() + 1 == getNumOperands())
    return llvm::to_vector(*getSteps());
  return SmallVector<int64_t>(getType().getRank(), 1);
}

void ConcatOp::constrainSizes(Constraints &constraints) {
  SmallVector<Size> result = inferSizes();
  for (OpOperand &part : getOperation()->getOpOperands().drop_front())
    for (auto [axis, size, step] :
         llvm::enumerate(sizesOf(part.get()), getStepsOf(part)))
      if (axis != getAxis())
        constraints.ties.push_back({size * step, result[axis],
                                    "an extent of a part",
                                    "that of the first"});
}

LogicalResult ConcatOp::verify() {
  if (getParts().empty())
    return errorAt(*this, "a concatenation needs at least one part");
  if (failed(verifyLimitsAndNames(*this)) ||
      failed(verifyLikeResult(*this, getParts())) ||
      failed(verifyAxes(*this, int64_t(getAxis()), getType().getRank())))
    return failure();
  SmallVector<Size> first = declaredSizes(getParts().front());
  if (auto steps = getSteps();
      steps && (getNumOperands() != 2 || steps->size() != first.size() ||
                (*steps)[getAxis()] != 1 || *llvm::min_element(*steps) < 1 ||
                *llvm::max_element(*steps) > kMaxExtent))
    return emitOpError("needs two parts and a positive step for each axis, "
                       "which is 1 along the concatenation, or no steps");
  for (OpOperand &part : getOperation()->getOpOperands())
    for (auto [axis, size, step] :
         llvm::enumerate(declaredSizes(part.get()), getStepsOf(part)))
      if (axis != getAxis() && conflict(size * step, first[axis]))
        return errorAt(*this,
                       "the parts have shapes {0} and {1}, but may differ only "
                       "along axis {2}",
                       shapeText(first), shapeText(declaredSizes(part.get())),
                       getAxis());
  if (getStarts() || getSizes())
    if (failed(tile::verifyStatedSizes(*this)) || !getStarts() ||
        getStarts()->size() != getParts().size())
      return emitOpError("needs sizes, and a start for each part, or neither");
  return verifyResult(*this, joined(*this, declaredSizes));
}

OpOperand *convopt::placeInConcatenation(Value tensor) {
  for (OpOperand &use : tensor.getUses())
    if (auto concat = dyn_cast<ConcatOp>(use.getOwner());
        concat && concat.getStartsAttr())
      return &use;
  return nullptr;
}

Value convopt::wholeOf(Value tensor) {
  if (tensor.hasOneUse() && isa<OverlayOp>(*tensor.user_begin()))
    return wholeOf(tensor.user_begin()->getResult(0));
  OpOperand *place = placeInConcatenation(tensor);
  return place ? wholeOf(place->getOwner()->getResult(0)) : tensor;
}

//===----------------------------------------------------------------------===//
// Padding
//===----------------------------------------------------------------------===//

std::pair<int64_t, int64_t> PadOp::getPadsOf(unsigned axis) {
  SmallVector<int64_t> pads = integersOf(getPads());
  return {pads[axis], pads[pads.size() / 2 + axis]};
}

int64_t convopt::leastPaddedExtent(PadOp op, unsigned axis) {
  auto [before, after] = op.getPadsOf(axis);
  int64_t cropped = -std::min<int64_t>(before, 0) - std::min<int64_t>(after, 0),
          added = std::max(before, after);
  StringRef mode = op.getModeOrDefault();
  if (added <= 0 || mode == "constant")
    return cropped;
  return cropped + (mode == "replicate" ? 1 : added + (mode == "reflect"));
}

LogicalResult PadOp::verify() {
  if (failed(verifyLimitsAndNames(*this)) ||
      failed(verifyLikeResult(*this, getInput())) ||
      failed(verifyWord(*this, "mode",
                        {"constant", "reflect", "replicate", "circular"})))
    return failure();
  SmallVector<Size> sizes = declaredSizes(getInput());
  auto isSmall = [](int64_t pad) { return pad >= -kMaxPad && pad <= kMaxPad; };
  if (getPads().size() != 2 * sizes.size() ||
      !llvm::all_of(integersOf(getPads()), isSmall))
    return errorAt(*this,
                   "pads is {0}, but must be {1} numbers from -2^20 to 2^20: "
                   "every axis's start, then every axis's end",
                   getPads(), 2 * sizes.size());
  if (TypedAttr value = getValueAttr();
      value && (!isa<FloatAttr, IntegerAttr>(value) ||
                value.getType() != getType().getElementType()))
    return errorAt(*this, "value is {0}, but must be a number of type {1}",
                   value, getType().getElementType());
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    auto [before, after] = getPadsOf(axis);
    if (int64_t least = leastPaddedExtent(*this, axis);
        size.constant().value_or(least) < least)
      return errorAt(*this,
                     "axis {0} has {1} elements, but {2} pads of {3} and {4} "
                     "need at least {5}",
                     axis, size, getModeOrDefault(), before, after, least);
    size += before + after;
  }
  return verifyResult(*this, sizes);
}

//===----------------------------------------------------------------------===//
// Resizing
//===----------------------------------------------------------------------===//

std::optional<ResizeOp::Scale> ResizeOp::getScale(unsigned index) {
  if (!getScales())
    return std::nullopt;
  SmallVector<int64_t> terms =
      integersOf(cast<ArrayAttr>(getScalesAttr()[index]));
  return Scale{terms[0], terms[1], terms.size() > 2 ? terms[2] : 0};
}

static bool isScale(Attribute entry) {
  auto terms = dyn_cast<ArrayAttr>(entry);
  if (!terms || terms.size() < 2 || terms.size() > 3)
    return false;
  return llvm::all_of(llvm::enumerate(terms), [](auto term) {
    auto number = dyn_cast<IntegerAttr>(term.value());
    return number && number.getType().isSignlessInteger(64) &&
           number.getInt() <= kMaxScaleTerm &&
           number.getInt() >= (term.index() < 2 ? 1 : -kMaxScaleTerm);
  });
}

LogicalResult ResizeOp::verify() {
  SmallVector<int64_t> axes = integersOf(getAxes());
  if (failed(verifyLikeResult(*this, getInput())) ||
      failed(verifyLimitsAndNames(*this)) ||
      failed(verifyAxes(*this, axes, getType().getRank())) ||
      failed(verifyWord(*this, "mode", {"nearest", "linear"})) ||
      failed(verifyWord(*this, "coordinates",
                        {"half_pixel", "pytorch_half_pixel", "asymmetric",
                         "align_corners"})) ||
      failed(verifyWord(*this, "rounding",
                        {"floor", "ceil", "half_down", "half_up"})))
    return failure();
  if (axes.size() > kMaxResizedAxes)
    return errorAt(
        *this, "{0} axes are resized, but the limit is {1}; use several ops",
        axes.size(), kMaxResizedAxes);
  if (isLinear() && !isa<FloatType>(getType().getElementType()))
    return errorAt(*this, "linear resizing needs floats, not {0}",
                   getType().getElementType());
  if (ArrayAttr scales = getScalesAttr();
      scales &&
      (scales.size() != axes.size() || !llvm::all_of(scales, isScale)))
    return errorAt(*this,
                   "scales is {0}, but must have a fraction like [3, 2] for "
                   "each of the {1} axes, with terms from 1 to 2^24",
                   scales, axes.size());
  size_t open = llvm::count_if(
      axes, [&](int64_t axis) { return getType().isDynamicDim(axis); });
  if (open != getExtents().size())
    return errorAt(*this,
                   "{0} of the resized axes are '?', but to(...) gives {1} "
                   "extents; give one for each",
                   open, getExtents().size());
  SmallVector<Size> sizes = declaredSizes(getInput());
  for (int64_t axis : axes) {
    if (sizes[axis] == 0)
      return errorAt(*this, "axis {0} is empty, and so cannot be resized",
                     axis);
    sizes[axis] = declaredSizes(getResult())[axis];
  }
  return verifyResult(*this, sizes);
}

//===----------------------------------------------------------------------===//
// Gathers and indices
//===----------------------------------------------------------------------===//

LogicalResult GatherOp::verify() {
  SmallVector<int64_t> axes = integersOf(getAxes());
  int64_t rank = getType().getRank();
  if (failed(verifyLimitsAndNames(*this)) ||
      failed(verifyLikeResult(*this, getSource())) ||
      failed(verifyAxes(*this, axes, rank)))
    return failure();
  if (axes.size() != getIndices().size())
    return errorAt(
        *this,
        "there are {0} axes and {1} tensors of indices; give one for "
        "each",
        axes.size(), getIndices().size());
  SmallVector<Size> sizes = declaredSizes(getSource());
  for (int64_t axis : axes)
    sizes[axis] = 1;
  for (Value indices : getIndices()) {
    Type element = getElementTypeOrSelf(indices);
    SmallVector<Size> own = declaredSizes(indices);
    if (std::ssize(own) != rank ||
        !(element.isSignlessInteger(32) || element.isSignlessInteger(64)))
      return errorAt(*this,
                     "the indices are {0}, but must be i32 or i64, of rank {1}",
                     indices.getType(), rank);
    for (auto [axis, size, extent] : llvm::enumerate(sizes, own)) {
      if (size != 1 && extent != 1 && conflict(size, extent))
        return errorAt(*this,
                       "extents {0} and {1} of axis {2} must be equal, or one "
                       "of them 1",
                       size, extent, axis);
      size = size == 1 ? extent : size;
    }
  }
  for (auto [size, declared] : llvm::zip_equal(sizes, getType().getShape()))
    if (size == 1 && ShapedType::isDynamic(declared))
      return errorAt(*this, "the result has a '?' where every operand has 1");
  return verifyResult(*this, sizes);
}

SmallVector<Size> IotaOp::inferSizes() { return declaredSizes(getResult()); }

LogicalResult IotaOp::verify() {
  if (getType().getRank() != 1)
    return errorAt(*this, "the result has rank {0}, but needs 1",
                   getType().getRank());
  return verifyLimitsAndNames(*this);
}

Value convopt::buildIndices(OpBuilder &builder, Location loc,
                            OpFoldResult first, OpFoldResult count) {
  auto iota = [&](int64_t length) {
    return IotaOp::create(builder, loc,
                          RankedTensorType::get(length, builder.getI32Type()));
  };
  if (std::optional<int64_t> length = getConstantIntValue(count);
      length && isZeroInteger(first))
    return iota(*length);
  return tensor::ExtractSliceOp::create(builder, loc, iota(kMaxExtent),
                                        ArrayRef(first), ArrayRef(count),
                                        {builder.getIndexAttr(1)});
}

LogicalResult ExtractOp::verify() {
  auto argument = dyn_cast<BlockArgument>(getElement());
  Operation *owner = (*this)->getParentOp();
  if (!argument || argument.getOwner() != (*this)->getBlock() ||
      isa<func::FuncOp>(owner) || getAxes().size() != getIndices().size())
    return emitOpError(
        "needs an argument of its region, and an index for each axis");
  for (std::optional<ArrayRef<Size>> sizes : {getStrides(), getExtents()})
    if (sizes ? sizes->size() != getAxes().size() : owner->hasAttr("views"))
      return emitOpError("needs a stride and an extent for each axis");
  auto chain = dyn_cast<ElementwiseOp>(owner);
  if (!chain || argument.getArgNumber() >= chain.getMaps().size())
    return success();
  AffineMap map = chain.getMap(argument.getArgNumber());
  for (int64_t axis : getAxes())
    if (axis < 0 || axis >= map.getNumResults() || map.getResult(axis) != 0)
      return emitOpError("needs an input whose map is 0 along its axes");
  return success();
}
