// Turns each structured op that sums products into a convolution or a matmul.
// RaiseReductions.cpp has those that reduce anything else.
//
// Ops are told apart by their indexing maps alone, so every named one, and a
// linalg.generic, takes the same path. Each loop gets its role from the
// operands that it indexes:
//
//                     image, a    filter, b   result
//   group, batch          x           x         x
//   image, M              x                     x
//   output channel, N                 x         x
//   input channel, K      x           x
//   position p          u p + d r               x
//   tap r               u p + d r     x
//
// The axes of one role are then made one, by views, and the result is viewed
// back. An initial value becomes the bias if it can, and is otherwise added.
// Constant indices and loops of one step that fit no role are first made views.

#include "Indices.h"
#include "NamedOps.h"
#include "Reductions.h"
#include "Replace.h"

#include "convopt/Dialect/ConvOpt/ConvOpt.h"
#include "convopt/Import/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"

namespace convopt {
#define GEN_PASS_DEF_RAISELINALGPASS
#include "convopt/Import/Passes.h.inc"
} // namespace convopt

using namespace convopt;
using namespace convopt::raising;

static Value beforeWidening(Value value) {
  auto widen = value.getDefiningOp<arith::ExtFOp>();
  return widen ? beforeWidening(widen.getIn()) : value;
}

/// Whether `body` yields `c + a * b` of its three arguments.
static bool sumsProducts(Block &body) {
  if (body.getNumArguments() != 3)
    return false;
  Value a = body.getArgument(0), b = body.getArgument(1),
        c = body.getArgument(2);
  Operation *sum = body.back().getOperand(0).getDefiningOp(),
            *product = nullptr;
  if (isa_and_present<math::FmaOp>(sum) && sum->getOperand(2) == c)
    product = sum;
  if (isa_and_present<arith::AddFOp>(sum) &&
      llvm::is_contained(sum->getOperands(), c))
    product = beforeWidening(sum->getOperand(sum->getOperand(0) == c))
                  .getDefiningOp<arith::MulFOp>();
  if (!product ||
      !llvm::all_of(body, [](Operation &op) { return isPure(&op); }))
    return false;
  std::pair factors(beforeWidening(product->getOperand(0)),
                    beforeWidening(product->getOperand(1)));
  return factors == std::pair(a, b) || factors == std::pair(b, a);
}

namespace {
/// An axis of the image that is indexed by `stride p + dilation r + offset`.
/// A loop that is not there is -1.
struct Slide {
  int64_t axis, position = -1, tap = -1, stride = 1, dilation = 1, offset = 0;
};

/// A tensor, and the loop that by itself indexes each of its axes, or -1.
struct Operand {
  Value tensor;
  Axes loops;

  bool has(int64_t loop) const { return llvm::is_contained(loops, loop); }
  /// Leaves out the loops that are -1.
  Axes axesOf(ArrayRef<int64_t> chosen) const {
    Axes axes;
    for (int64_t loop : chosen)
      if (loop >= 0)
        axes.push_back(placeOf(loop, loops));
    return axes;
  }
};

class SumOfProducts {
public:
  SumOfProducts(Views &views, linalg::LinalgOp op)
      : views(views), op(op), extents(loopExtentsOf(op)) {}
  Expected<Value> raise();

private:
  Error readOperand(unsigned number, Operand &operand);
  Error readSlide(AffineExpr index, int64_t axis);
  Error checkLoops() const;
  /// The loops of `order` that index just those of `a`, `b` and `c`.
  Axes loopsIn(const Operand &order, bool inA, bool inB, bool inC) const;
  int64_t extentOf(ArrayRef<int64_t> loops) const;
  RankedTensorType resultType(ArrayRef<Axes> groups) const;

  bool isSpread();
  Expected<Value> raiseConvolution();
  Expected<Value> raiseMatmul();
  Value takeBias(ArrayRef<int64_t> axes);
  Value finish(Value result, ArrayRef<Axes> groups);

  Views &views;
  linalg::LinalgOp op;
  Operand a, b, c;
  SmallVector<Slide> slides;
  Axes extents; ///< Of each loop.
  /// The initial value, while it is still to be added.
  Value addend;
};
} // namespace

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

Error SumOfProducts::readSlide(AffineExpr index, int64_t axis) {
  Error refusal = makeError("the index {0} is not stride * position + "
                            "dilation * tap; write it so",
                            index);
  std::optional<Axes> weights = weightsOf(index, op.getNumLoops());
  if (!weights)
    return refusal;
  Slide &slide = slides.emplace_back(Slide{axis});
  slide.offset = weights->pop_back_val();
  for (auto [loop, weight, kind] :
       llvm::enumerate(*weights, op.getIteratorTypesArray())) {
    if (weight == 0)
      continue;
    bool isTap = kind == utils::IteratorType::reduction;
    (isTap ? slide.dilation : slide.stride) = weight;
    if (weight < 0 || weight > INT32_MAX ||
        std::exchange(isTap ? slide.tap : slide.position, loop) >= 0)
      return refusal;
  }
  llvm::consumeError(std::move(refusal));
  return Error::success();
}

Error SumOfProducts::readOperand(unsigned number, Operand &operand) {
  operand.tensor = op->getOperand(number);
  for (auto [axis, index, extent] :
       llvm::enumerate(op.getIndexingMapsArray()[number].getResults(),
                       shapeOf(operand.tensor))) {
    auto loop = dyn_cast<AffineDimExpr>(index);
    operand.loops.push_back(loop ? int64_t(loop.getPosition()) : -1);
    if (loop || (index == 0 && extent == 1))
      continue;
    if (&operand != &a)
      return makeError("only one of its inputs may have an index such as {0}",
                       index);
    if (Error error = readSlide(index, axis))
      return error;
  }
  return Error::success();
}

Error SumOfProducts::checkLoops() const {
  linalg::LinalgOp structured = op;
  for (auto [index, kind] :
       llvm::enumerate(structured.getIteratorTypesArray())) {
    int64_t loop = index;
    int64_t inA = llvm::count(a.loops, loop), inB = llvm::count(b.loops, loop),
            inC = llvm::count(c.loops, loop),
            slid = llvm::count_if(slides, [&](const Slide &slide) {
              return slide.position == loop || slide.tap == loop;
            });
    bool fits = kind == utils::IteratorType::reduction
                    ? inA + slid == 1 && inB == 1 && inC == 0
                    : inC == 1 && (slid ? slid + inA + inB == 1
                                        : std::max(inA, inB) == 1);
    if (!fits)
      return makeError("its loop d{0} is no axis of a convolution or a matmul",
                       loop);
  }
  return Error::success();
}

Axes SumOfProducts::loopsIn(const Operand &order, bool inA, bool inB,
                            bool inC) const {
  return Axes(llvm::make_filter_range(order.loops, [&](int64_t loop) {
    return loop >= 0 && a.has(loop) == inA && b.has(loop) == inB &&
           c.has(loop) == inC;
  }));
}

int64_t SumOfProducts::extentOf(ArrayRef<int64_t> loops) const {
  auto product = SaturatedInteger::wrap(1);
  for (int64_t loop : loops)
    product = product * SaturatedInteger::wrap(loop < 0 ? 1 : extents[loop]);
  return product.asInteger();
}

Expected<Value> SumOfProducts::raise() {
  if (op.getNumDpsInputs() == 2 &&
      typeOf(op->getOperand(0)).getElementTypeBitWidth() >
          typeOf(op->getResult(0)).getElementTypeBitWidth())
    return makeError(
        "its result is narrower than its input; sum in f32, and then round");
  if (op.getNumDpsInputs() != 2 || !sumsProducts(*op.getBlock()))
    return makeError("it reduces something other than products of two inputs, "
                     "and is no sum, maximum or minimum over one; "
                     "leave it to a host compiler, with --convopt-outline");
  unsigned image = !op.getIndexingMapsArray()[1].isProjectedPermutation(
      /*allowZeroInResults=*/true);
  for (auto [number, operand] : {std::pair(image, &a), {!image, &b}, {2, &c}})
    if (Error error = readOperand(number, *operand))
      return error;
  if (Error error = checkLoops())
    return error;

  // What one operand knows of an extent holds for all.
  for (Operand *operand : {&a, &b}) {
    SmallVector<int64_t> shape(shapeOf(operand->tensor));
    for (auto [extent, loop] : llvm::zip_equal(shape, operand->loops))
      extent = loop < 0 ? extent : extents[loop];
    operand->tensor = views.casted(operand->tensor, shape);
  }
  addend = c.tensor;
  if (!slides.empty() || isSpread())
    return raiseConvolution();
  // With no taps, either input may be the image.
  std::swap(a, b);
  if (isSpread())
    return raiseConvolution();
  std::swap(a, b);
  return raiseMatmul();
}

//===----------------------------------------------------------------------===//
// The result
//===----------------------------------------------------------------------===//

RankedTensorType SumOfProducts::resultType(ArrayRef<Axes> groups) const {
  return typeOf(c.tensor).clone(llvm::map_to_vector(groups, [&](Axes group) {
    for (int64_t &axis : group)
      axis = c.loops[axis];
    return extentOf(group);
  }));
}

Value SumOfProducts::takeBias(ArrayRef<int64_t> axes) {
  RankedTensorType type = resultType(Axes(axes));
  Value bias;
  if (FloatAttr uniform = uniformValueOf(addend);
      uniform && uniform.getType() == type.getElementType() &&
      type.hasStaticShape())
    bias =
        arith::ConstantOp::create(views, DenseElementsAttr::get(type, uniform));
  else if (!addend.getDefiningOp<tensor::EmptyOp>())
    bias = vectorAlong(views, addend, axes);
  // Zero is as good a start as any for a tensor that has no values.
  if (bias || addend.getDefiningOp<tensor::EmptyOp>())
    addend = {};
  return bias;
}

Value SumOfProducts::finish(Value result, ArrayRef<Axes> groups) {
  result = views.ungrouped(result, groups, c.tensor);
  if (!addend)
    return result;
  return views.elementwise(typeOf(result), {result, addend},
                           [](Views &inner, ValueRange x) -> Value {
                             return arith::AddFOp::create(inner, x[0], x[1]);
                           });
}

//===----------------------------------------------------------------------===//
// Matmul
//===----------------------------------------------------------------------===//

Expected<Value> SumOfProducts::raiseMatmul() {
  // N is static, and if there is a choice it is the result's last axis.
  auto isStatic = [&](ArrayRef<int64_t> loops) {
    return ShapedType::isStatic(extentOf(loops));
  };
  Axes m = loopsIn(c, true, false, true), n = loopsIn(c, false, true, true);
  if (isStatic(m) &&
      (!isStatic(n) || (!m.empty() && m.back() == c.loops.back()))) {
    std::swap(a, b);
    std::swap(m, n);
  }
  Axes batch = loopsIn(c, true, true, true), k = loopsIn(a, true, true, false);

  // All of M but one loop are batches that share `b`, which needs no reshape.
  Axes rows = m.empty() ? m : Axes{m.pop_back_val()};
  SmallVector<Axes> ofA, ofB, ofC;
  for (int64_t loop : llvm::concat<int64_t>(batch, m)) {
    ofA.push_back(a.axesOf(loop));
    ofC.push_back(c.axesOf(loop));
    if (!batch.empty())
      ofB.push_back(b.has(loop) ? b.axesOf(loop) : Axes());
  }
  auto addMatrix = [](SmallVector<Axes> &groups, Axes first, Axes second) {
    bool swaps = !first.empty() && !second.empty() && first[0] > second[0];
    groups.append({swaps ? second : first, swaps ? first : second});
    return swaps;
  };
  Product product;
  product.transposeA = addMatrix(ofA, a.axesOf(rows), a.axesOf(k));
  product.transposeB = addMatrix(ofB, b.axesOf(k), b.axesOf(n));
  ofC.append({c.axesOf(rows), c.axesOf(n)});
  product.a = views.grouped(a.tensor, ofA);
  product.b = views.grouped(b.tensor, ofB);
  product.bias = takeBias(ofC.back());
  product.type = resultType(ofC);
  Expected<Value> result = build(views, product);
  if (!result)
    return result;
  return finish(*result, ofC);
}

//===----------------------------------------------------------------------===//
// Convolution
//===----------------------------------------------------------------------===//

/// Puts `groups`, which are in the order "nchw", into the image layout that is
/// nearest to how they lie, and names it.
static std::string layOutImage(SmallVector<Axes> &groups) {
  unsigned rank = groups.size();
  auto isBefore = [&](const Axes &axes) {
    return axes.empty() || axes.back() < groups[1].back();
  };
  if (groups[1].empty() || !llvm::all_of(groups, [&](const Axes &axes) {
        return &axes == &groups[1] || isBefore(axes);
      }))
    return AxisOrder::channelsFirst(rank).str();
  std::rotate(groups.begin() + 1, groups.begin() + 2, groups.end());
  return AxisOrder::channelsLast(rank).str();
}

/// Likewise for a filter, which may have any layout.
static std::string layOutFilter(SmallVector<Axes> &groups, StringRef leading) {
  std::string letters = AxisOrder::channelsFirst(groups.size()).str(leading);
  // A group of no axes stays behind the one before it.
  Axes places, order = firstAxes(groups.size());
  for (const Axes &axes : groups)
    places.push_back(!axes.empty()    ? axes.front()
                     : places.empty() ? -1
                                      : places.back());
  llvm::stable_sort(
      order, [&](int64_t x, int64_t y) { return places[x] < places[y]; });
  std::string layout;
  for (SmallVector<Axes> logical = std::exchange(groups, {});
       int64_t index : order) {
    groups.push_back(logical[index]);
    layout += letters[index];
  }
  return layout;
}

/// Whether the image is spread among zeros. If so, each axis that has zeros
/// gets a slide, since a front end may have dropped its one tap.
bool SumOfProducts::isSpread() {
  Axes axes = a.axesOf(loopsIn(a, true, false, true));
  for (const Slide &slide : slides)
    axes.push_back(slide.axis);
  SmallVector<Margins> margins(axes.size());
  withoutZeros(views, a.tensor, axes, margins, /*maySpread=*/true);
  if (llvm::all_of(margins, [](Margins each) { return each.spread == 1; }))
    return false;
  for (auto [axis, zeros] : llvm::zip_equal(axes, margins))
    if (a.loops[axis] >= 0 && zeros != Margins())
      slides.push_back({axis, std::exchange(a.loops[axis], -1)});
  return true;
}

Expected<Value> SumOfProducts::raiseConvolution() {
  bool spreads = isSpread();
  if (slides.size() > 3)
    return makeError("it has {0} spatial axes, but the limit is 3",
                     slides.size());
  // Front ends drop a tap of extent one, and its axis then looks like a batch.
  Axes batch = loopsIn(a, true, false, true);
  while (batch.size() > 1 && slides.size() < 3) {
    int64_t loop = batch.pop_back_val();
    slides.push_back({placeOf(loop, a.loops), loop});
  }
  llvm::sort(slides,
             [](const Slide &x, const Slide &y) { return x.axis < y.axis; });

  Convolution conv;
  Axes taps;
  for (const Slide &slide : slides)
    taps.append(b.axesOf(slide.tap));
  Value reversed;
  if (spreads ||
      llvm::all_of(slides, [](const Slide &s) { return s.stride == 1; }))
    reversed = unreversed(views, b.tensor, taps);
  if (reversed)
    b.tensor = reversed;
  conv.isTransposed = spreads || reversed;
  conv.isMirrored = spreads && !reversed;

  Axes groups = loopsIn(a, true, true, true),
       inputs = loopsIn(a, true, true, false),
       outputs = loopsIn(c, false, true, true);
  auto ofGroups = [&](const Axes &channels) {
    return llvm::to_vector<2>(llvm::concat<const int64_t>(groups, channels));
  };
  SmallVector<Axes> ofA = {a.axesOf(batch), a.axesOf(ofGroups(inputs))},
                    ofB = {b.axesOf(
                               ofGroups(conv.isTransposed ? inputs : outputs)),
                           b.axesOf(conv.isTransposed ? outputs : inputs)},
                    ofC = {c.axesOf(batch), c.axesOf(ofGroups(outputs))};
  conv.groups = std::max<int64_t>(extentOf(groups), 1);
  conv.bias = takeBias(ofC.back());
  // A transposed convolution's window takes single steps, so a longer stride
  // picks from its result.
  struct Crop {
    int64_t positions, step;
  };
  /// By the axis of `c`, where the convolution may give more than it takes.
  llvm::SmallDenseMap<int64_t, Crop> crops;
  for (const Slide &slide : slides) {
    int64_t step = conv.isTransposed ? slide.stride : 1,
            stride = slide.stride / step;
    ofA.push_back({slide.axis});
    ofB.push_back(b.axesOf(slide.tap));
    ofC.push_back(c.axesOf(slide.position));
    conv.strides.push_back(stride);
    conv.dilations.push_back(slide.dilation);

    // The image may be larger than the windows need.
    int64_t extent = shapeOf(a.tensor)[slide.axis],
            positions = extentOf(slide.position), size = extentOf(slide.tap),
            spare = 0;
    if (std::min({extent, positions, size}) > 0)
      spare = extent - slide.offset - (positions - 1) * slide.stride -
              (size - 1) * slide.dilation - 1;
    conv.margins.push_back({-slide.offset, spare >= stride ? -spare : 0});
    bool isKnown = std::min(extent, positions) >= 0;
    if (slide.position >= 0 && (!isKnown || step > 1))
      crops[ofC.back().front()] = {
          isKnown ? (positions - 1) * step + 1 : ShapedType::kDynamic, step};
  }
  conv.layout = layOutImage(ofA);
  conv.filterLayout = layOutFilter(ofB, conv.isTransposed ? "io" : "oi");
  conv.resultLayout = layOutImage(ofC);
  conv.image = views.grouped(a.tensor, ofA);
  conv.filter = views.grouped(b.tensor, ofB);
  auto isCropped = [&](const Axes &axes) {
    return axes.size() == 1 && crops.contains(axes[0]);
  };
  Axes shape(resultType(ofC).getShape());
  for (auto [extent, axes] : llvm::zip_equal(shape, ofC))
    if (isCropped(axes))
      extent = crops.at(axes[0]).positions;
  conv.type = typeOf(c.tensor).clone(shape);
  Expected<Value> result = build(views, conv);
  if (!result)
    return result;
  if (crops.empty())
    return finish(*result, ofC);

  // The initial value says how many positions there are. Once sizes are bound,
  // a slice that takes them all is dropped.
  auto sizes = tensor::getMixedSizes(views, views.getLoc(), *result);
  SmallVector<OpFoldResult> offsets(sizes.size(), views.getIndexAttr(0)),
      steps(sizes.size(), views.getIndexAttr(1));
  for (auto [size, step, axes] : llvm::zip_equal(sizes, steps, ofC)) {
    if (!isCropped(axes))
      continue;
    size = views.extentOf(c.tensor, axes[0]);
    step = views.getIndexAttr(crops.at(axes[0]).step);
  }
  return finish(tensor::ExtractSliceOp::create(views, resultType(ofC), *result,
                                               offsets, sizes, steps),
                ofC);
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

bool raising::isReduction(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return isa<linalg::SoftmaxOp>(op) ||
         (structured && structured.getNumReductionLoops() > 0);
}

/// Whether `op` picks one element along an axis that may have several.
static bool picksAnElement(linalg::LinalgOp op) {
  for (auto [operand, map] :
       llvm::zip_equal(op->getOpOperands(), op.getIndexingMapsArray()))
    for (auto [index, extent] :
         llvm::zip_equal(map.getResults(), op.getShape(&operand)))
      if (isa<AffineConstantExpr>(index) && extent != 1)
        return true;
  return false;
}

static Expected<Value> raiseProducts(Views &views, linalg::LinalgOp op) {
  if (Error error = checkTensors(op->getOperands()))
    return error;
  if (op->getNumResults() == 1 && llvm::is_contained(loopExtentsOf(op), 0))
    return initialValue(views, op.getDpsInits().front());
  if (!hasIndicesToSimplify(op))
    return SumOfProducts(views, op).raise();

  auto simplified = [&] {
    return withPlainIndices(
        views, op,
        [](Views &before, linalg::LinalgOp plain) -> Expected<Value> {
          if (!isReduction(plain))
            return plain->getResult(0);
          return SumOfProducts(before, plain).raise();
        });
  };
  if (picksAnElement(op))
    return simplified();
  // As it is written first, since a window of one tap can take over padding.
  // That error also numbers the loops as the user does.
  Expected<Value> written = SumOfProducts(views, op).raise();
  if (written)
    return written;
  std::optional<Value> retried = llvm::expectedToOptional(simplified());
  if (!retried)
    return written;
  llvm::consumeError(written.takeError());
  return *retried;
}

static Expected<Value> raiseReduction(Views &views, Operation *op) {
  if (auto softmax = dyn_cast<linalg::SoftmaxOp>(op))
    return raiseSoftmax(views, softmax);
  auto structured = cast<linalg::LinalgOp>(op);
  bool isEmpty = op->getNumResults() == 1 &&
                 llvm::is_contained(loopExtentsOf(structured), 0);
  return !isEmpty && takesTotal(structured) &&
                 !sumsProducts(*structured.getBlock())
             ? raiseTotal(views, structured)
             : raiseProducts(views, structured);
}

void raising::raiseLinalg(Operation *root, Refusals &refusals) {
  replaceEach(root, refusals, isReduction, raiseReduction);
}

namespace {
struct RaiseLinalg : convopt::impl::RaiseLinalgPassBase<RaiseLinalg> {
  void runOnOperation() override {
    Refusals refusals;
    raiseLinalg(getOperation(), refusals);
  }
};
} // namespace
