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
  if (readersOf(tensor).size() != 1)
    return false;
  return isViewOp(source) || isa_and_present<ElementwiseOp>(source)
             ? llvm::any_of(source->getOperands(), endsKernel)
             : isa_and_present<TunableOp, ReducingOp>(source);
}

SmallVector<Operation *> convopt::prologueOf(ConvLike conv) {
  Value tensor = conv->getOperand(0);
  if (!isa<ConvOp>(conv) || getElementTypeOrSelf(tensor).isF32())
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

static bool isInConvolution(Operation *op) {
  for (Operation *reader = op; isa<NormOp, ElementwiseOp>(reader);) {
    SmallVector<OpOperand *> readers = readersOf(reader->getResult(0));
    if (readers.size() != 1)
      break;
    reader = readers.front()->getOwner();
    if (auto conv = dyn_cast<ConvLike>(reader))
      return conv.getConfig().value_or(Config())[Key::Prologue] &&
             llvm::is_contained(prologueOf(conv), op);
  }
  return false;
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
