#include "Prologue.h"

#include "Form.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

/// A prologue is computed again for each window that holds its element, at a
/// cost of at most so many ops for each element.
constexpr int64_t kMostRepeatedOps = 24;
/// A thread keeps a vector of each of a halo's scales and shifts, in f32.
constexpr size_t kMostFactors = 4;
/// A depthwise filter's taps are unrolled.
constexpr int kMostUnrolledTaps = 27;

std::optional<unsigned> convopt::leadingInputOf(ElementwiseOp op) {
  for (auto [index, input] : llvm::enumerate(op.getInputs()))
    if (op.getMap(index).isPermutation() &&
        isa<FloatType>(getElementTypeOrSelf(input)))
      return index;
  return std::nullopt;
}

/// The op that computes `tensor` for its one reader, if it is such an `Op`.
template <typename Op>
static Op privateSourceOf(Value tensor) {
  return readersOf(tensor).size() == 1 ? tensor.getDefiningOp<Op>() : Op();
}

static bool isArithmetic(ElementwiseOp op) {
  return llvm::all_of(op.getBody()->without_terminator(), [](Operation &inner) {
    return isa<arith::ArithDialect, math::MathDialect>(inner.getDialect());
  });
}

//===----------------------------------------------------------------------===//
// Of a convolution
//===----------------------------------------------------------------------===//

/// Whether `input` differs from one of `conv`'s pixels to another.
static bool variesOverImage(ConvLike conv, const Storage &input) {
  return llvm::any_of(
      llvm::seq<unsigned>(AxisOrder::kSpatial, input.sizes.size()),
      [&](unsigned logical) {
        unsigned axis = conv.getInputOrder().positionOf(logical);
        return input.sizes[axis] != 1 && input.strides[axis] != 0;
      });
}

/// The one input of `op` that is an image, if the others are few and small.
static std::optional<unsigned> imageOf(ConvLike conv, ElementwiseOp op) {
  SmallVector<unsigned, 1> images;
  for (unsigned input : llvm::seq(op.getNumOperands())) {
    Storage storage = storageOf(op, input);
    if (storage.base.getDefiningOp<IotaOp>())
      return std::nullopt;
    if (variesOverImage(conv, storage))
      images.push_back(input);
  }
  if (images.size() != 1 || op.getNumOperands() > 1 + kMostFactors ||
      !op.getMap(images.front()).isIdentity() ||
      getElementTypeOrSelf(op.getOperand(images.front())) !=
          getElementTypeOrSelf(op.getType()))
    return std::nullopt;
  return images.front();
}

/// Whether `norm` has the same statistics, scale and bias for all pixels.
static bool normalizesImages(ConvLike conv, NormOp norm) {
  SmallVector<unsigned> reduced(norm.getReducedAxes()),
      affine(norm.getAffineAxes());
  return norm.getInput().getType() == norm.getType() &&
         llvm::all_of(
             llvm::seq<unsigned>(AxisOrder::kSpatial, norm.getType().getRank()),
             [&](unsigned logical) {
               unsigned axis = conv.getInputOrder().positionOf(logical);
               return llvm::is_contained(reduced, axis) &&
                      (norm->getNumOperands() == 1 ||
                       !llvm::is_contained(affine, axis));
             });
}

/// Whether elementwise work on `tensor` would be its kernel's epilogue.
static bool endsKernel(Value tensor) {
  Operation *source = tensor.getDefiningOp();
  // A view's operands may be sizes.
  if (!isa<RankedTensorType>(tensor.getType()))
    return false;
  if (Operation *base = storageOf(tensor).base.getDefiningOp();
      base && gateOf(base))
    return true;
  if (readersOf(tensor).size() != 1)
    return false;
  return isViewOp(source) || isa_and_present<ElementwiseOp>(source)
             ? llvm::any_of(source->getOperands(), endsKernel)
             : isa_and_present<TunableOp, ReducingOp>(source);
}

SmallVector<Operation *> convopt::prologueOf(ConvLike conv) {
  Value tensor = conv->getOperand(0);
  if (!isa<ConvOp>(conv) || isDepthwise(conv) ||
      getElementTypeOrSelf(tensor).isF32())
    return {};
  SmallVector<Operation *> ops;
  if (auto work = privateSourceOf<ElementwiseOp>(tensor)) {
    std::optional<unsigned> image = imageOf(conv, work);
    if (!image || !isArithmetic(work))
      return {};
    ops.push_back(work);
    tensor = work.getOperand(*image);
  }
  if (auto norm = privateSourceOf<NormOp>(tensor);
      norm && normalizesImages(conv, norm))
    ops.insert(ops.begin(), norm);
  else if (endsKernel(tensor))
    return {};
  return ops;
}

bool convopt::prologueDiffersByImage(ConvLike conv) {
  SmallVector<Operation *> ops = prologueOf(conv);
  auto work = dyn_cast<ElementwiseOp>(ops.front());
  return !work ||
         llvm::any_of(llvm::seq(work.getNumOperands()), [&](unsigned input) {
           Storage storage = storageOf(work, input);
           unsigned axis = conv.getInputOrder().positionOf(AxisOrder::kBatch);
           return input != imageOf(conv, work) && storage.sizes[axis] != 1 &&
                  storage.strides[axis] != 0;
         });
}

bool convopt::canBeEpilogue(ElementwiseOp op, ArrayRef<unsigned> sums) {
  return isArithmetic(op) &&
         llvm::all_of(llvm::seq(op.getNumOperands()), [&](unsigned input) {
           return llvm::is_contained(sums, input)
                      ? op.getMap(input).isIdentity()
                      : !endsKernel(op.getOperand(input)) &&
                            !storageOf(op, input).base.getDefiningOp<IotaOp>();
         });
}

ConvOp convopt::depthwiseBefore(Operation *op) {
  auto second = dyn_cast<ConvOp>(op);
  auto isPointwise = [](const Window &window) {
    return window.taps == 1 && window.stride == 1 && !window.padBefore &&
           !window.padAfter;
  };
  if (!second || !isBackToBack(op) || second.getGroupCount() != 1 ||
      !llvm::all_of(second.getWindows(), isPointwise))
    return {};
  auto first = privateSourceOf<ConvOp>(second.getInput());
  if (auto work = privateSourceOf<ElementwiseOp>(second.getInput()))
    for (auto [number, input] : llvm::enumerate(work.getInputs()))
      if (auto conv = privateSourceOf<ConvOp>(input);
          conv && canBeEpilogue(work, unsigned(number)))
        first = conv;
  if (!first || !isDepthwise(first) ||
      first.getResultOrder().str() != second.getInputOrder().str())
    return {};
  Type element = getElementTypeOrSelf(second.getInput());
  Size taps =
      product(sizesOf(first.getFilter())).floorDiv(first.getGroupCount());
  unsigned channel = first.getResultOrder().positionOf(AxisOrder::kChannel);
  return !element.isF32() &&
                 getElementTypeOrSelf(first.getInput()) == element &&
                 first.getType().getDimSize(channel) == first.getGroupCount() &&
                 *taps.constant() <= kMostUnrolledTaps
             ? first
             : ConvOp();
}

/// The one reader of `op`'s result, or null.
static Operation *readerOf(Operation *op) {
  SmallVector<OpOperand *> readers = readersOf(op->getResult(0));
  return readers.size() == 1 ? readers.front()->getOwner() : nullptr;
}

static bool isInConvolution(Operation *op) {
  if (!isa<ConvOp, ElementwiseOp, NormOp>(op))
    return false;
  Operation *reader = readerOf(op);
  if (isa_and_present<ElementwiseOp>(reader))
    reader = readerOf(reader);
  auto conv = dyn_cast_if_present<ConvOp>(reader);
  if (!conv)
    return false;
  if (ConvOp first = depthwiseBefore(conv))
    return op == first || op == conv.getInput().getDefiningOp();
  return conv.getConfig().value_or(Config())[Key::Prologue] &&
         llvm::is_contained(prologueOf(ConvLike(conv)), op);
}

Recipe convopt::formPrologue(OpBuilder &builder, ConvLike conv) {
  SmallVector<Operation *> ops = prologueOf(conv);
  auto work = dyn_cast<ElementwiseOp>(ops.back());
  auto norm = dyn_cast<NormOp>(ops.front());
  if (!work)
    return formStatistics(builder, norm);
  unsigned image = *imageOf(conv, work);
  Recipe recipe =
      norm ? formStatistics(builder, norm) : Recipe{{storageOf(work, image)}};
  size_t earlier = recipe.inputs.size();
  for (unsigned input : llvm::seq(work.getNumOperands()))
    if (input != image)
      recipe.inputs.push_back(storageOf(work, input));
  recipe.body = [=, first = recipe.body](OpBuilder &inner, Location loc,
                                         ValueRange elements) mutable {
    SmallVector<Value> arguments = elements.drop_front(earlier);
    arguments.insert(arguments.begin() + image,
                     first ? first(inner, loc, elements.take_front(earlier))
                           : elements.front());
    return inlineRegion(inner, work.getRegion(), arguments);
  };
  return recipe;
}

//===----------------------------------------------------------------------===//
// Of an op that reduces
//===----------------------------------------------------------------------===//

ElementwiseOp convopt::prologueOf(ReducingOp op) {
  auto producer = privateSourceOf<ElementwiseOp>(op.getInput());
  // A convolution brings only one image on chip.
  if (!producer || !leadingInputOf(producer) || !isArithmetic(producer) ||
      isInConvolution(op))
    return nullptr;
  double repeats = 1;
  if (auto pool = dyn_cast<PoolOp>(*op))
    for (const Window &window : pool.getWindows())
      repeats *= double(window.taps) / double(window.stride);
  return (repeats - 1) * producer.getBody()->getOperations().size() <=
                 kMostRepeatedOps
             ? producer
             : nullptr;
}

bool convopt::isPrologue(Operation *op) {
  return isInConvolution(op) ||
         llvm::any_of(op->getUsers(), [&](Operation *user) {
           return isa<ReducingOp>(user) &&
                  prologueOf(cast<ReducingOp>(user)) == op;
         });
}
