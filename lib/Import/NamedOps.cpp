#include "NamedOps.h"

#include "Replace.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace convopt;
using namespace convopt::raising;

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

/// Gives the factors one element type: 16 bits where both had it, since their
/// products are exact in f32.
static void unifyTypes(Views &views, Value &a, Value &b, Value &bias) {
  auto elementOf = [](Value tensor) { return getElementTypeOrSelf(tensor); };
  if (Value x = narrowed(views, a), y = narrowed(views, b);
      elementOf(x) == elementOf(y))
    std::tie(a, b) = std::pair(x, y);
  if (elementOf(a) != elementOf(b))
    for (Value *factor : {&a, &b})
      *factor = widened(views, *factor, views.getF32Type());

  if (FloatAttr uniform = bias ? uniformValueOf(bias) : FloatAttr();
      uniform && uniform.getValue().isZero())
    bias = {};
  if (Value narrow = bias ? narrowed(views, bias) : bias;
      narrow && elementOf(narrow) == elementOf(a))
    bias = narrow;
}

static std::string permuted(StringRef layout, ArrayRef<int64_t> order) {
  SmallVector<char> letters =
      applyPermutation(ArrayRef(layout.data(), layout.size()), order);
  return {letters.begin(), letters.end()};
}

static bool isImageLayout(StringRef layout) {
  auto order = AxisOrder::parse(layout, "nc", layout.size());
  return order->isChannelsFirst() || order->isChannelsLast();
}

/// Takes `tensor` from before as many transposes as `allows` a layout for.
static void foldTransposes(Views &views, Value &tensor, std::string &layout,
                           function_ref<bool(StringRef)> allows) {
  Value source = tensor;
  std::string order = layout;
  while (auto transpose =
             views.asView(source).getDefiningOp<linalg::TransposeOp>()) {
    source = transpose.getInput();
    order =
        permuted(order, invertPermutationVector(transpose.getPermutation()));
    if (allows(order))
      std::tie(tensor, layout) = std::pair(source, order);
  }
}

//===----------------------------------------------------------------------===//
// Named ops
//===----------------------------------------------------------------------===//

static StringRef spatialLetters(const Convolution &conv) {
  return StringRef("dhw").take_back(conv.margins.size());
}

static void foldOperands(Views &views, Convolution &conv) {
  Axes axes;
  for (char letter : spatialLetters(conv))
    axes.push_back(conv.layout.find(letter));
  conv.image =
      withoutZeros(views, conv.image, axes, conv.margins, conv.isTransposed);
  unifyTypes(views, conv.image, conv.filter, conv.bias);
  foldTransposes(views, conv.image, conv.layout, isImageLayout);
  foldTransposes(views, conv.filter, conv.filterLayout,
                 [](StringRef) { return true; });
  // Last, as the folds above do not see through a slice.
  for (char letter : conv.isMirrored ? spatialLetters(conv) : "") {
    int64_t axis = conv.filterLayout.find(letter),
            taps = shapeOf(conv.filter)[axis];
    if (taps > 1)
      conv.filter = views.sliced(conv.filter, axis, taps - 1,
                                 views.getIndexAttr(taps), -1);
  }
}

Expected<Value> raising::build(Views &views, Convolution conv) {
  foldOperands(views, conv);
  SmallVector<int64_t> pads, ends;
  for (auto [letter, margins, stride, dilation] : llvm::zip_equal(
           spatialLetters(conv), conv.margins, conv.strides, conv.dilations)) {
    int64_t taps = shapeOf(conv.filter)[conv.filterLayout.find(letter)];
    // A transposed convolution's pads crop the full result.
    int64_t full = (std::max<int64_t>(taps, 1) - 1) * dilation;
    pads.push_back(conv.isTransposed ? full - margins.before : margins.before);
    ends.push_back(conv.isTransposed ? full - margins.after : margins.after);
    stride *= margins.spread;
  }
  pads.append(ends);

  NamedAttrList attributes;
  auto list = [&](StringRef name, ArrayRef<int64_t> values, int64_t usual) {
    if (llvm::count(values, usual) != std::ssize(values))
      attributes.set(name, views.getI64ArrayAttr(values));
  };
  list("strides", conv.strides, 1);
  list("dilations", conv.dilations, 1);
  list("pads", pads, 0);
  attributes.set("layout", views.getStringAttr(conv.layout));
  attributes.set("filter_layout", views.getStringAttr(conv.filterLayout));
  if (conv.resultLayout != conv.layout)
    attributes.set("result_layout", views.getStringAttr(conv.resultLayout));
  if (conv.groups != 1)
    attributes.set("groups", views.getI64IntegerAttr(conv.groups));

  SmallVector<Value> operands = {conv.image, conv.filter};
  if (conv.bias)
    operands.push_back(conv.bias);
  if (conv.isTransposed)
    return verified(ConvTransposeOp::create(views, TypeRange(conv.type),
                                            operands, attributes));
  return verified(
      ConvOp::create(views, TypeRange(conv.type), operands, attributes));
}

/// Folds into `isTransposed` the transposes of `tensor`'s last two axes.
static void foldTransposes(Views &views, Value &tensor, bool &isTransposed) {
  std::string straight(typeOf(tensor).getRank(), 0), swapped, layout;
  std::iota(straight.begin(), straight.end(), 0);
  layout = swapped = straight;
  std::swap(swapped.end()[-1], swapped.end()[-2]);
  foldTransposes(views, tensor, layout, [&](StringRef order) {
    return order == straight || order == swapped;
  });
  isTransposed ^= layout == swapped;
}

Expected<Value> raising::build(Views &views, Product product) {
  unifyTypes(views, product.a, product.b, product.bias);
  foldTransposes(views, product.a, product.transposeA);
  foldTransposes(views, product.b, product.transposeB);
  auto flag = [&](bool isSet) { return isSet ? views.getUnitAttr() : nullptr; };
  return verified(MatmulOp::create(views, product.type, product.a, product.b,
                                   product.bias, flag(product.transposeA),
                                   flag(product.transposeB),
                                   /*precision=*/nullptr, /*config=*/nullptr));
}

//===----------------------------------------------------------------------===//
// Readers
//===----------------------------------------------------------------------===//

/// A copy of `conv` that gives what `reader` does, by one other attribute. Null
/// if that is not valid.
static Value variantOf(ConvLike conv, Operation *reader, StringRef name,
                       Attribute value) {
  Operation *variant = OpBuilder(conv).clone(*conv);
  variant->setAttr(name, value);
  variant->getResult(0).setType(reader->getResult(0).getType());
  if (!llvm::errorToBool(verified(variant).takeError()))
    return variant->getResult(0);
  variant->erase();
  return {};
}

static Value fold(ConvLike conv, linalg::TransposeOp transpose) {
  ArrayRef<int64_t> order = transpose.getPermutation();
  Views views(conv);
  Value folded = variantOf(
      conv, transpose, "result_layout",
      views.getStringAttr(permuted(conv.getResultOrder().str(), order)));
  // Its extents may still be asked for.
  if (folded)
    conv->getResult(0).replaceAllUsesWith(
        views.transposed(folded, invertPermutationVector(order)));
  return folded;
}

static Value fold(ConvLike conv, tensor::ExtractSliceOp crop) {
  if (!conv->hasOneUse() || !crop.hasUnitStride() ||
      crop.getDroppedDims().any())
    return {};
  unsigned count = crop.getType().getRank() - AxisOrder::kSpatial;
  auto listed = [&](StringRef name, unsigned index, int64_t usual) {
    auto list = conv->getAttrOfType<ArrayAttr>(name);
    return list ? cast<IntegerAttr>(list[index]).getInt() : usual;
  };
  SmallVector<int64_t> pads(2 * count);
  for (unsigned logical : llvm::seq<unsigned>(crop.getType().getRank())) {
    unsigned axis = conv.getResultOrder().positionOf(logical);
    int64_t start = crop.getStaticOffsets()[axis],
            size = crop.getStaticSizes()[axis],
            extent = shapeOf(crop.getSource())[axis];
    if (std::min({start, size, extent}) < 0 ||
        (logical < AxisOrder::kSpatial && size != extent))
      return {};
    if (logical < AxisOrder::kSpatial)
      continue;
    unsigned i = logical - AxisOrder::kSpatial;
    int64_t step = isa<ConvTransposeOp>(conv) ? 1 : -listed("strides", i, 1);
    pads[i] = listed("pads", i, 0) + step * start;
    pads[count + i] =
        listed("pads", count + i, 0) + step * (extent - start - size);
  }
  return variantOf(conv, crop, "pads", Builder(conv).getI64ArrayAttr(pads));
}

void raising::foldReader(Value result) {
  SmallVector<OpOperand *> readers = readersOf(result);
  if (readers.size() != 1)
    return;
  Operation *source = result.getDefiningOp(), *reader = readers[0]->getOwner();
  auto conv = dyn_cast_if_present<ConvLike>(source);
  Value folded;
  if (auto transpose = dyn_cast<linalg::TransposeOp>(reader); conv && transpose)
    folded = fold(conv, transpose);
  if (auto crop = dyn_cast<tensor::ExtractSliceOp>(reader); conv && crop)
    folded = fold(conv, crop);
  if (isa<tensor::CollapseShapeOp>(reader) &&
      isa_and_present<tensor::ExpandShapeOp>(source))
    folded = Views(reader).rebuilt(reader, result);
  if (!folded)
    return;
  reader->getResult(0).replaceAllUsesWith(folded);
  bool isUsed = !folded.use_empty();
  eraseDead({source, reader});
  if (isUsed)
    foldReader(folded);
}
