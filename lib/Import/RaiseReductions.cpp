// A structured op whose body is `combine(total, term)` reduces over axes if its
// maps only pick loops, and is a pool if it indexes its image as a convolution
// does. The term becomes an elementwise op before it, and an initial value one
// after it. Both are fused in again.

#include "Indices.h"
#include "NamedOps.h"
#include "Reductions.h"
#include "Replace.h"

#include "convopt/Dialect/ConvOpt/ConvOpt.h"

#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace convopt;
using namespace convopt::raising;

/// The value that changes no total of that kind.
static double neutralFor(StringRef kind) {
  return kind == "sum" ? 0 : (kind == "max" ? -INFINITY : INFINITY);
}

static bool isNeutral(Value value, StringRef kind) {
  FloatAttr uniform = value ? uniformValueOf(value) : FloatAttr();
  return uniform && uniform.getValueAsDouble() == neutralFor(kind);
}

/// `x`, or in place of a NaN what a maximum or a minimum passes over.
static Value withoutNan(ImplicitLocOpBuilder &builder, Value x,
                        StringRef kind) {
  Value neutral = arith::ConstantOp::create(
      builder, builder.getFloatAttr(x.getType(), neutralFor(kind)));
  if (kind == "max")
    return arith::MaxNumFOp::create(builder, x, neutral);
  return arith::MinNumFOp::create(builder, x, neutral);
}

//===----------------------------------------------------------------------===//
// linalg
//===----------------------------------------------------------------------===//

namespace {
/// What a structured op's body says of its first result.
struct Total {
  static std::optional<Total> of(linalg::LinalgOp op);

  bool skipsNan() const {
    return isa<arith::MaxNumFOp, arith::MinNumFOp>(combiner);
  }

  StringRef kind;
  Operation *combiner;
  Value term;
  /// The ops of the body that compute the term, and the operands that they
  /// read.
  SmallVector<Operation *> work = {};
  SmallVector<OpOperand *> inputs = {};
};
} // namespace

std::optional<Total> Total::of(linalg::LinalgOp op) {
  Block &body = *op.getBlock();
  if (op.getNumDpsInits() == 0)
    return std::nullopt;
  Operation *combiner = body.back().getOperand(0).getDefiningOp();
  Value before = op.getRegionOutputArgs().front();
  StringRef kind =
      isa_and_present<arith::AddFOp>(combiner)                         ? "sum"
      : isa_and_present<arith::MaximumFOp, arith::MaxNumFOp>(combiner) ? "max"
      : isa_and_present<arith::MinimumFOp, arith::MinNumFOp>(combiner) ? "min"
                                                                       : "";
  if (kind.empty() || !llvm::is_contained(combiner->getOperands(), before) ||
      !llvm::all_of(body, [](Operation &each) { return isPure(&each); }))
    return std::nullopt;

  Total total = {kind, combiner,
                 combiner->getOperand(combiner->getOperand(0) == before)};
  DenseSet<Value> needed = {total.term};
  for (Operation &inner : llvm::reverse(body)) {
    if (llvm::none_of(inner.getResults(),
                      [&](Value result) { return needed.contains(result); }))
      continue;
    total.work.insert(total.work.begin(), &inner);
    needed.insert_range(valuesReadBy(&inner));
  }
  for (OpOperand &operand : op->getOpOperands()) {
    if (!needed.contains(op.getMatchingBlockArgument(&operand)))
      continue;
    if (op.isDpsInit(&operand))
      return std::nullopt;
    total.inputs.push_back(&operand);
  }
  return total;
}

bool raising::takesTotal(linalg::LinalgOp op) {
  auto hasAllLoops = [&, lengths = loopExtentsOf(op)](OpOperand *operand) {
    return llvm::all_of(llvm::enumerate(lengths), [&](auto loop) {
      return loop.value() == 1 ||
             op.getMatchingIndexingMap(operand).isFunctionOfDim(loop.index());
    });
  };
  std::optional<Total> total = Total::of(op);
  return total && llvm::any_of(total->inputs, hasAllLoops);
}

/// The terms, as a tensor of these extents. `maps` index the inputs by its
/// axes.
static Value termsOf(Views &views, linalg::LinalgOp op, const Total &total,
                     ValueRange inputs, SmallVector<AffineMap> maps,
                     ArrayRef<OpFoldResult> extents) {
  if (total.work.empty() && !total.skipsNan() && maps.size() == 1 &&
      maps.front().isIdentity())
    return inputs.front();
  Value empty = tensor::EmptyOp::create(views, extents, total.term.getType());
  maps.push_back(views.getMultiDimIdentityMap(extents.size()));
  auto body = [&](OpBuilder &outer, Location loc, ValueRange elements) {
    ImplicitLocOpBuilder inner(loc, outer);
    IRMapping mapping;
    for (auto [operand, element] : llvm::zip(total.inputs, elements))
      mapping.map(op.getMatchingBlockArgument(operand), element);
    for (Operation *scalar : total.work)
      inner.clone(*scalar, mapping);
    Value term = mapping.lookupOrDefault(total.term);
    linalg::YieldOp::create(
        inner, total.skipsNan() ? withoutNan(inner, term, total.kind) : term);
  };
  return linalg::GenericOp::create(
             views, empty.getType(), inputs, empty, maps,
             SmallVector(extents.size(), utils::IteratorType::parallel), body)
      .getResult(0);
}

static bool picksLoops(linalg::LinalgOp op, OpOperand *operand) {
  AffineMap map = op.getMatchingIndexingMap(operand);
  return map.isProjectedPermutation(/*allowZeroInResults=*/true) &&
         llvm::all_of(llvm::zip_equal(map.getResults(), op.getShape(operand)),
                      [](auto axis) {
                        auto [index, extent] = axis;
                        return isa<AffineDimExpr>(index) || extent == 1;
                      });
}

static Expected<Value> reduceAxes(Views &views, linalg::LinalgOp op,
                                  const Total &total) {
  SmallVector<OpFoldResult> extents;
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    Value holder;
    unsigned axis = 0;
    (void)op.mapIterationSpaceDimToOperandDim(loop, holder, axis);
    extents.push_back(views.extentOf(holder, axis));
  }
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  for (OpOperand *operand : total.inputs) {
    inputs.push_back(operand->get());
    maps.push_back(op.getMatchingIndexingMap(operand));
  }
  Value terms = termsOf(views, op, total, inputs, maps, extents);

  OpOperand *init = op.getDpsInitOperand(0);
  Axes reduced, shape;
  SmallVector<Axes> kept;
  for (auto [loop, kind] : llvm::enumerate(op.getIteratorTypesArray())) {
    std::optional<unsigned> axis =
        op.getMatchingIndexingMap(init).getResultPosition(
            views.getAffineDimExpr(loop));
    if (axis.has_value() == (kind == utils::IteratorType::reduction))
      return makeError("its loop d{0} must either reduce or index the result",
                       loop);
    if (axis) {
      kept.push_back({*axis});
      shape.push_back(shapeOf(terms)[loop]);
    } else {
      reduced.push_back(loop);
    }
  }
  Expected<Value> result = verified(convopt::ReduceOp::create(
      views, typeOf(init->get()).clone(shape), terms, total.kind, reduced));
  if (!result)
    return result;
  return views.ungrouped(*result, kept, init->get());
}

namespace {
/// One axis of a pool's image. A batch or a channel has a window of one tap.
struct Slide {
  int64_t taps = 1, stride = 1, dilation = 1, before = 0, after = 0;
  bool isSpatial = false;
};
} // namespace

/// The window along each axis of `image`, which must be the result's too.
static Expected<SmallVector<Slide>> slidesOf(linalg::LinalgOp op,
                                             OpOperand *image) {
  AffineMap reads = op.getMatchingIndexingMap(image),
            writes = op.getMatchingIndexingMap(op.getDpsInitOperand(0));
  SmallVector<unsigned> taps;
  op.getReductionDims(taps);
  auto refuse = [] {
    return makeError(
        "it is no pool; each index of the image must be stride * position + "
        "dilation * tap, with the result's positions and static taps");
  };
  if (reads.getNumResults() != writes.getNumResults() ||
      !writes.isProjectedPermutation())
    return refuse();
  SmallVector<Slide> slides;
  for (auto [axis, index] : llvm::enumerate(reads.getResults())) {
    std::optional<Axes> weights = weightsOf(index, op.getNumLoops());
    if (!weights)
      return refuse();
    Slide &slide = slides.emplace_back();
    slide.stride = std::exchange((*weights)[writes.getDimPosition(axis)], 0);
    auto *tap =
        llvm::find_if(taps, [&](unsigned loop) { return (*weights)[loop]; });
    slide.isSpatial = tap != taps.end() || slide.stride != 1;
    if (tap != taps.end()) {
      slide.taps = loopExtentsOf(op)[*tap];
      slide.dilation = std::exchange((*weights)[*tap], 0);
      taps.erase(tap);
    }
    if (llvm::any_of(*weights, std::identity()) || slide.taps < 1)
      return refuse();
  }
  if (!taps.empty())
    return refuse();
  return slides;
}

/// `image` without a padding that changes no total, which joins `slides`.
static Value withoutPadding(Value image, StringRef kind,
                            SmallVector<Slide> &slides) {
  auto pad = image.getDefiningOp<tensor::PadOp>();
  if (!pad || !isNeutral(pad.getConstantPaddingValue(), kind) ||
      !isMemoryEffectFree(pad))
    return image;
  SmallVector<Slide> padded = slides;
  for (auto [slide, low, high] :
       llvm::zip_equal(padded, pad.getMixedLowPad(), pad.getMixedHighPad())) {
    slide.before = getConstantIntValue(low).value_or(-1);
    slide.after = getConstantIntValue(high).value_or(-1);
    auto [least, most] = std::minmax(slide.before, slide.after);
    if (least < 0 || most > (slide.taps - 1) * slide.dilation)
      return image;
  }
  slides = padded;
  return pad.getSource();
}

/// Of the axes with no window, the first two are the batch and the channels.
static Expected<Value> buildPool(Views &views, Type type, Value image,
                                 StringRef kind, ArrayRef<Slide> slides) {
  std::string layout;
  StringRef plain = "nc",
            spatial = StringRef("dhw").take_back(slides.size() - plain.size());
  SmallVector<int64_t> kernel, strides, dilations, before, after;
  for (const Slide &slide : slides) {
    StringRef &letters = slide.isSpatial || plain.empty() ? spatial : plain;
    if (letters.empty() || slides.size() < 3)
      return makeError("a pool needs a batch, channels and one to three "
                       "spatial axes; give it axes of one element");
    layout += std::exchange(letters, letters.drop_front()).front();
    if (&letters == &plain)
      continue;
    kernel.push_back(slide.taps);
    strides.push_back(slide.stride);
    dilations.push_back(slide.dilation);
    before.push_back(slide.before);
    after.push_back(slide.after);
  }
  before.append(after);
  auto pool = PoolOp::create(views, type, image, kind);
  pool.setLayout(layout);
  pool.setKernelAttr(views.getI64ArrayAttr(kernel));
  pool.setStridesAttr(views.getI64ArrayAttr(strides));
  pool.setDilationsAttr(views.getI64ArrayAttr(dilations));
  pool.setPadsAttr(views.getI64ArrayAttr(before));
  return verified(pool);
}

static Expected<Value> reduceWindows(Views &views, linalg::LinalgOp op,
                                     const Total &total) {
  if (total.inputs.size() != 1 || op.hasIndexSemantics())
    return makeError("a pool's terms must depend on its image alone");
  Expected<SmallVector<Slide>> slides = slidesOf(op, total.inputs.front());
  if (!slides)
    return slides.takeError();
  Value image = total.inputs.front()->get(), init = op.getDpsInits().front();
  if (llvm::all_of(total.work, llvm::IsaPred<arith::ExtFOp>))
    image = withoutPadding(image, total.kind, *slides);
  Value terms = termsOf(views, op, total, image,
                        {views.getMultiDimIdentityMap(slides->size())},
                        views.extentsOf(image));

  Axes shape(shapeOf(image));
  for (auto [extent, slide] : llvm::zip_equal(shape, *slides))
    if (ShapedType::isStatic(extent) && slide.stride > 0)
      extent =
          std::max<int64_t>(*Window{"", extent, slide.taps, slide.stride,
                                    slide.dilation, slide.before, slide.after}
                                 .output()
                                 .constant(),
                            0);
  Expected<Value> pooled =
      buildPool(views, typeOf(init).clone(shape), terms, total.kind, *slides);
  if (!pooled)
    return pooled;
  // The image may be larger than the windows need. Once sizes are bound, a
  // slice that takes everything is dropped.
  Value result = *pooled;
  for (auto [axis, slide] : llvm::enumerate(*slides))
    if (slide.isSpatial)
      result = views.sliced(result, axis, 0, views.extentOf(init, axis), 1);
  return views.casted(result, shapeOf(init));
}

Expected<Value> raising::raiseTotal(Views &views, linalg::LinalgOp op) {
  Total total = *Total::of(op);
  Value init = op.getDpsInits().front();
  if (llvm::any_of(op->getResults().drop_front(),
                   std::not_fn(&Value::use_empty)))
    return makeError("only its first result may be used; leave it to a host "
                     "compiler, with --convopt-outline");
  SmallVector<Value> tensors = {init};
  for (OpOperand *operand : total.inputs)
    tensors.push_back(operand->get());
  if (Error error = checkTensors(tensors))
    return error;

  bool isOverAxes = picksLoops(op, op.getDpsInitOperand(0)) &&
                    llvm::all_of(total.inputs, [&](OpOperand *operand) {
                      return picksLoops(op, operand);
                    });
  Expected<Value> result = isOverAxes ? reduceAxes(views, op, total)
                                      : reduceWindows(views, op, total);
  if (!result || isNeutral(init, total.kind) ||
      init.getDefiningOp<tensor::EmptyOp>())
    return result;
  return views.elementwise(typeOf(init), {*result, init},
                           [&](Views &inner, ValueRange x) -> Value {
                             Operation *copy = inner.clone(*total.combiner);
                             copy->setOperands(x);
                             return copy->getResult(0);
                           });
}

Expected<Value> raising::raiseSoftmax(Views &views, linalg::SoftmaxOp op) {
  if (Error error = checkTensors(op->getOperands()))
    return error;
  return verified(convopt::SoftmaxOp::create(views, op.getOutput().getType(),
                                             op.getInput(), op.getDimension(),
                                             /*log=*/false));
}

//===----------------------------------------------------------------------===//
// TOSA
//===----------------------------------------------------------------------===//

static StringRef kindOfTosa(Operation *op) {
  return llvm::TypeSwitch<Operation *, StringRef>(op)
      .Case([](tosa::AvgPool2dOp) { return "average"; })
      .Case<tosa::MaxPool2dOp, tosa::ReduceMaxOp>([](auto) { return "max"; })
      .Case([](tosa::ReduceMinOp) { return "min"; })
      .Case([](tosa::ReduceSumOp) { return "sum"; })
      .Default(StringRef());
}

bool raising::isTosaTotal(Operation *op) { return !kindOfTosa(op).empty(); }

Expected<Value> raising::raiseTosaTotal(Views &views, Operation *op,
                                        Value input) {
  StringRef kind = kindOfTosa(op);
  Type type = op->getResult(0).getType();
  if (auto mode = op->getAttrOfType<tosa::NanPropagationModeAttr>("nan_mode");
      mode && mode.getValue() == tosa::NanPropagationMode::IGNORE)
    return makeError("it must propagate NaNs; drop nan_mode = IGNORE");

  if (auto axis = op->getAttrOfType<IntegerAttr>("axis")) {
    // TOSA reduces one axis at a time.
    Axes axes = {axis.getInt()};
    if (auto earlier = input.getDefiningOp<convopt::ReduceOp>();
        earlier && earlier.getKind() == kind && earlier.keepsAxes() &&
        input.hasOneUse()) {
      input = earlier.getInput();
      for (int64_t other : earlier.getReducedAxes())
        if (other != axes.front())
          axes.push_back(other);
    }
    return verified(convopt::ReduceOp::create(views, type, input, kind, axes));
  }
  auto list = [&](StringRef name) {
    return op->getAttrOfType<DenseI64ArrayAttr>(name).asArrayRef();
  };
  SmallVector<Slide> slides(4);
  for (int i : {0, 1})
    slides[1 + i] = {list("kernel")[i],  list("stride")[i],      /*dilation=*/1,
                     list("pad")[2 * i], list("pad")[2 * i + 1], true};
  return buildPool(views, type, input, kind, slides);
}
