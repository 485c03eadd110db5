// Makes one product of several, by concatenating their weights. Those must be
// known ahead of the call, so that this costs the call nothing.
//
// Siblings read their input once, and fill the GPU's waves better:
//
//   q = matmul(x, wq)             y = matmul(x, concat(wq, wk))
//   k = matmul(x, wk)      =>     q = y[..., :n]; k = y[..., n:]
//
// A gated MLP's two are siblings too. Their gate can then be the epilogue of
// both.
//
// Products that are added, as with a residual's projection, never store a part
// of the sum. The kernels before them write the concatenation in place:
//
//   conv(a, v) + conv(b, w)   =>   conv(concat(a, b), concat(v, w))
//
// If one of two 1x1 convolutions has strides, the other's input is written only
// to the pixels that those visit.
//
// Either way the tensors in between become slices of a wider one. So products
// stay apart where that would take a copy, a kernel for an epilogue, or parts
// of sectors. Expects bound sizes.

#include "Prologue.h"
#include "convopt/Dialect/ConvOpt/Constants.h"
#include "convopt/Dialect/ConvOpt/Movement.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/ConvOpt/SizeCache.h"
#include "convopt/Schedule/Description.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace convopt {
#define GEN_PASS_DEF_MERGEPRODUCTSPASS
#include "convopt/Dialect/ConvOpt/Passes.h.inc"
} // namespace convopt

using namespace convopt;

/// DRAM moves sectors in pairs.
constexpr int64_t kLeastSliceBytes = 64;

static RankedTensorType typeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}

static RankedTensorType resized(Value tensor, unsigned axis, int64_t extent) {
  SmallVector<int64_t> shape(typeOf(tensor).getShape());
  shape[axis] = extent;
  return typeOf(tensor).clone(shape);
}

namespace {
/// A matmul or an ungrouped convolution whose weights may be concatenated.
struct Product {
  static std::optional<Product> of(Operation *op, const Stages &stages);

  Value input() const { return op->getOperand(0); }
  Value weight() const { return op->getOperand(1); }
  Value bias() const {
    return op->getNumOperands() > 2 ? op->getOperand(2) : Value();
  }
  Value result() const { return op->getResult(0); }
  int64_t outputs() const { return typeOf(weight()).getDimSize(weightOutputs); }
  /// Whether the two differ only in their weights' extent along `axis`, and in
  /// the attribute `but`.
  bool isLike(const Product &other, unsigned axis, StringRef but = {}) const;

  Operation *op;
  /// The axes along which the sum runs, and those of the output channels.
  unsigned inputTerms, weightTerms, weightOutputs, resultOutputs;
};
} // namespace

std::optional<Product> Product::of(Operation *op, const Stages &stages) {
  if (!isa_and_present<ConvOp, MatmulOp>(op) ||
      cast<TunableOp>(op).getConfig() || op->hasAttr(kBackToBackAttr) ||
      op->hasAttr(kGatedAttr) ||
      stages.lookup(op->getOperand(0)) != Stage::Call ||
      llvm::any_of(op->getOperands().drop_front(), [&](Value weight) {
        return stages.lookup(weight) == Stage::Call;
      }))
    return std::nullopt;
  if (auto matmul = dyn_cast<MatmulOp>(op)) {
    if (matmul.getB().getType().getRank() != 2)
      return std::nullopt;
    auto [outputs, terms] = matmul.getBAxes();
    return Product{op, matmul.getAAxes().second, terms, outputs,
                   unsigned(matmul.getType().getRank() - 1)};
  }
  auto conv = cast<ConvLike>(op);
  if (conv.getGroupCount() != 1)
    return std::nullopt;
  AxisOrder filter = conv.getFilterOrder();
  return Product{op, conv.getInputOrder().positionOf(AxisOrder::kChannel),
                 filter.positionOf(AxisOrder::kChannel),
                 filter.positionOf(AxisOrder::kBatch),
                 conv.getResultOrder().positionOf(AxisOrder::kChannel)};
}

bool Product::isLike(const Product &other, unsigned axis, StringRef but) const {
  auto attributes = [&](Operation *named) {
    OwningOpRef<TunableOp> copy = cast<TunableOp>(named->clone());
    copy->normalize();
    NamedAttrList all = copy->getOperation()->getAttrDictionary();
    all.erase(but);
    return all;
  };
  return op->getName() == other.op->getName() &&
         typeOf(weight()).getRank() == typeOf(other.weight()).getRank() &&
         resized(weight(), axis, 1) == resized(other.weight(), axis, 1) &&
         getElementTypeOrSelf(result()) ==
             getElementTypeOrSelf(other.result()) &&
         attributes(op) == attributes(other.op);
}

static bool fillsSectors(Value tensor, unsigned axis) {
  return !typeOf(tensor).isDynamicDim(axis) && typeOf(tensor).getDimSize(axis) *
                                                       elementBytes(tensor) %
                                                       kLeastSliceBytes ==
                                                   0;
}

static Value concatenate(ImplicitLocOpBuilder &builder, ArrayRef<Value> parts,
                         unsigned axis) {
  int64_t extent = 0;
  for (Value part : parts)
    extent += typeOf(part).getDimSize(axis);
  return ConcatOp::create(builder, resized(parts.front(), axis, extent), parts,
                          axis);
}

/// In f32, and of zeros if it has none.
static Value biasOf(ImplicitLocOpBuilder &builder, const Product &product) {
  auto type = RankedTensorType::get(product.outputs(), builder.getF32Type());
  if (!product.bias())
    return arith::ConstantOp::create(builder, builder.getZeroAttr(type));
  return buildElementwise(
      builder, builder.getLoc(), type,
      Mapped(product.bias(), builder.getDimIdentityMap()),
      [&](OpBuilder &inner, Location loc, ValueRange elements) {
        return convertFloat(inner, loc, elements[0], type.getElementType());
      });
}

/// `like`, but of these operands and this result.
static Value rebuild(OpBuilder &builder, const Product &like,
                     ArrayRef<Value> operands, Type result) {
  Operation *op = builder.clone(*like.op);
  op->setOperands(llvm::filter_to_vector(operands, std::identity()));
  op->getResult(0).setType(result);
  return op->getResult(0);
}

//===----------------------------------------------------------------------===//
// Siblings
//===----------------------------------------------------------------------===//

namespace {
struct Sibling : Product {
  /// If it has one: a function of its result, and of weights for each channel.
  ElementwiseOp epilogue;

  Value finished() { return epilogue ? epilogue.getResult() : result(); }
};
} // namespace

/// Whether only kernels read `tensor`, and all through views of it as it lies.
static bool isReadInPlace(Value tensor) {
  return llvm::all_of(readersOf(tensor), [](OpOperand *use) {
    Operation *reader = use->getOwner();
    return isViewOp(reader) ? !needsDenseSource(reader) &&
                                  isReadInPlace(reader->getResult(0))
                            : isa<SizedOp>(reader) && !isa<ConcatOp>(reader);
  });
}

static bool canBeSlice(Value tensor, unsigned axis) {
  Operation *op = tensor.getDefiningOp();
  SmallVector<int64_t> gaps(typeOf(tensor).getRank());
  gaps[axis] = 1;
  op->setAttr(kGapsAttr, Builder(op).getI64ArrayAttr(gaps));
  bool can = fillsSectors(tensor, axis) && isReadInPlace(tensor);
  op->removeAttr(kGapsAttr);
  return can;
}

static std::optional<Sibling> siblingOf(const Fusion &fusion,
                                        const Stages &stages) {
  std::optional<Product> product = Product::of(fusion.op, stages);
  if (!product || fusion.epilogue.size() > 1)
    return std::nullopt;
  Sibling sibling = {*product};
  if (!fusion.epilogue.empty()) {
    sibling.epilogue = cast<ElementwiseOp>(fusion.epilogue.front());
    AffineExpr channel =
        getAffineDimExpr(sibling.resultOutputs, fusion.op->getContext());
    for (auto [number, input] : llvm::enumerate(sibling.epilogue.getInputs()))
      if (AffineMap map = sibling.epilogue.getMap(number);
          input == sibling.result()
              ? !map.isIdentity()
              : stages.at(input) == Stage::Call ||
                    !llvm::is_contained(map.getResults(), channel) ||
                    typeOf(input).getNumElements() != sibling.outputs())
        return std::nullopt;
  }
  // Elementwise work that another op has taken would change hands.
  if (!sibling.epilogue &&
      llvm::any_of(sibling.result().getUsers(), llvm::IsaPred<ElementwiseOp>) &&
      readersOf(sibling.result()).size() == 1)
    return std::nullopt;
  return canBeSlice(sibling.finished(), sibling.resultOutputs)
             ? std::optional(sibling)
             : std::nullopt;
}

static bool areAlike(Sibling a, Sibling b) {
  auto playOneRole = [&](Value inA, Value inB) {
    return (inA == a.result()) == (inB == b.result());
  };
  return a.isLike(b, a.weightOutputs) && bool(a.epilogue) == bool(b.epilogue) &&
         (!a.epilogue || (a.epilogue.getMaps() == b.epilogue.getMaps() &&
                          llvm::equal(a.epilogue.getInputs(),
                                      b.epilogue.getInputs(), playOneRole) &&
                          OperationEquivalence::isRegionEquivalentTo(
                              &a.epilogue.getRegion(), &b.epilogue.getRegion(),
                              OperationEquivalence::IgnoreLocations)));
}

/// Moves what `weight` is computed from to before `op`.
static void hoist(Value weight, Operation *op) {
  Operation *source = weight.getDefiningOp();
  if (!source || source->isBeforeInBlock(op))
    return;
  for (Value operand : source->getOperands())
    hoist(operand, op);
  source->moveBefore(op);
}

/// The siblings' common epilogue, of `all` their results.
static Value buildEpilogue(ImplicitLocOpBuilder &builder,
                           MutableArrayRef<Sibling> siblings, Value all) {
  Sibling &first = siblings.front();
  AffineExpr channel = builder.getAffineDimExpr(first.resultOutputs);
  SmallVector<Value> inputs;
  for (auto [number, input] : llvm::enumerate(first.epilogue.getInputs())) {
    if (input == first.result()) {
      inputs.push_back(all);
      continue;
    }
    SmallVector<Value> parts;
    for (Sibling &sibling : siblings)
      hoist(parts.emplace_back(sibling.epilogue.getOperand(number)), first.op);
    inputs.push_back(
        concatenate(builder, parts,
                    *first.epilogue.getMap(number).getResultPosition(channel)));
  }
  Operation *epilogue = builder.clone(*first.epilogue);
  epilogue->setOperands(inputs);
  Value result = epilogue->getResult(0);
  result.setType(typeOf(all).clone(getElementTypeOrSelf(result)));
  return result;
}

static void mergeSiblings(MutableArrayRef<Sibling> siblings) {
  Sibling &first = siblings.front();
  for (Sibling &sibling : siblings)
    for (Value weight : sibling.op->getOperands().drop_front())
      hoist(weight, first.op);
  ImplicitLocOpBuilder builder(first.op->getLoc(), first.op);
  SmallVector<Value> weights, biases;
  bool hasBias = llvm::any_of(siblings, std::mem_fn(&Product::bias));
  for (Sibling &sibling : siblings) {
    weights.push_back(sibling.weight());
    if (hasBias)
      biases.push_back(biasOf(builder, sibling));
  }
  Value weight = concatenate(builder, weights, first.weightOutputs),
        bias = hasBias ? concatenate(builder, biases, 0) : Value();
  unsigned axis = first.resultOutputs;
  int64_t outputs = typeOf(weight).getDimSize(first.weightOutputs);
  Value all = rebuild(builder, first, {first.input(), weight, bias},
                      resized(first.result(), axis, outputs));
  if (first.epilogue)
    all = buildEpilogue(builder, siblings, all);

  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(builder, builder.getLoc(), all);
  SmallVector<OpFoldResult> offsets(sizes.size(), builder.getIndexAttr(0)),
      steps(sizes.size(), builder.getIndexAttr(1));
  int64_t start = 0;
  for (Sibling &sibling : siblings) {
    offsets[axis] = builder.getIndexAttr(start);
    sizes[axis] = builder.getIndexAttr(sibling.outputs());
    start += sibling.outputs();
    Value own =
        tensor::ExtractSliceOp::create(builder, all, offsets, sizes, steps);
    sibling.finished().replaceAllUsesWith(builder.createOrFold<tensor::CastOp>(
        sibling.finished().getType(), own));
  }
}

static void mergeSiblings(func::FuncOp function) {
  // By their input, and then by their kind.
  llvm::MapVector<Value, SmallVector<SmallVector<Sibling, 0>, 0>> families;
  {
    SizeCache sizes(&function.front());
    Stages stages = stagesOf(function.front());
    for (const Fusion &fusion : fusionsOf(function)) {
      Value input = fusion.op->getOperand(0);
      std::optional<Sibling> sibling =
          input.hasOneUse() ? std::nullopt : siblingOf(fusion, stages);
      if (!sibling)
        continue;
      auto &kinds = families[input];
      auto *kind = llvm::find_if(kinds, [&](ArrayRef<Sibling> others) {
        return areAlike(others.front(), *sibling);
      });
      (kind == kinds.end() ? kinds.emplace_back() : *kind).push_back(*sibling);
    }
  }
  for (auto &[input, kinds] : families)
    for (MutableArrayRef<Sibling> siblings : kinds)
      if (siblings.size() > 1)
        mergeSiblings(siblings);
}

//===----------------------------------------------------------------------===//
// Gates
//===----------------------------------------------------------------------===//

/// A gated product cannot split its sum. So that must be short, or `outputs`
/// must give half of a large GPU a tile each.
static bool suitsGate(MatmulOp matmul, int64_t outputs) {
  constexpr int64_t kShortSum = 1024, kLeastTiles = 64;
  auto ranges = tile::symbolRanges(matmul);
  SmallVector<Size> sizes = sizesOf(matmul);
  int64_t rows = product(ArrayRef(sizes).drop_back()).range(ranges).min;
  return sizesOf(matmul.getA())[matmul.getAAxes().second].range(ranges).max <=
             kShortSum ||
         std::max<int64_t>(rows / kWarpgroupRows, 1) *
                 (outputs / tile::kGateColumns) >=
             kLeastTiles;
}

/// The matmul whose whole result `op`'s `input` is, but for reshapes, if
/// nothing else reads that.
static std::optional<Product> matmulBefore(ElementwiseOp op, unsigned input,
                                           const Stages &stages) {
  Value tensor = op.getOperand(input);
  auto isPrivate = [&] { return readersOf(tensor).size() == 1; };
  while (isPrivate() && isa_and_present<tensor::CastOp, tensor::ExpandShapeOp>(
                            tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  auto matmul = tensor.getDefiningOp<MatmulOp>();
  if (!matmul || !isPrivate())
    return std::nullopt;
  SmallVector<Size> own = sizesOf(matmul), sizes = sizesOf(op);
  return own == sizes || (own.size() == 2 && own.back() == sizes.back())
             ? Product::of(matmul, stages)
             : std::nullopt;
}

/// Whether `op` gives the sum of its two inputs, in whatever precision.
static bool isAddition(ElementwiseOp op) {
  auto others = llvm::make_filter_range(
      op.getBody()->without_terminator(), [](Operation &inner) {
        return !isa<arith::ExtFOp, arith::TruncFOp>(inner);
      });
  return op.getNumOperands() == 2 && llvm::hasSingleElement(others) &&
         isa<arith::AddFOp>(*others.begin()) &&
         llvm::all_of(op.getBody()->getArguments(),
                      std::mem_fn(&Value::hasOneUse));
}

/// Exporters add a bias in an op of its own, which would hide a matmul's halves
/// from their gate.
static void absorbBias(ElementwiseOp op, const Stages &stages) {
  if (!isAddition(op) || readersOf(op).size() != 2)
    return;
  AffineMap column = AffineMap::getMinorIdentityMap(op.getType().getRank(), 1,
                                                    op.getContext());
  for (unsigned side : {0, 1}) {
    Value sums = op.getOperand(side), bias = op.getOperand(1 - side);
    auto matmul = sums.getDefiningOp<MatmulOp>();
    auto suits = [&](Value tensor) {
      Type element = getElementTypeOrSelf(tensor);
      return element.isF32() || element == getElementTypeOrSelf(matmul.getA());
    };
    if (matmul && !matmul.getBias() &&
        typeOf(sums).getShape() == op.getType().getShape() && suits(op) &&
        readersOf(sums).size() == 1 && op.getMap(side).isIdentity() &&
        op.getMap(1 - side) == column && stages.lookup(bias) != Stage::Call &&
        suits(bias)) {
      hoist(bias, matmul);
      matmul.getBiasMutable().assign(bias);
      sums.setType(op.getType());
      return op.replaceAllUsesWith(sums);
    }
  }
}

static void mergeGated(func::FuncOp function) {
  SmallVector<std::array<Sibling, 2>, 0> pairs;
  {
    SizeCache sizes(&function.front());
    Stages stages = stagesOf(function.front());
    for (ElementwiseOp op : function.getOps<ElementwiseOp>()) {
      absorbBias(op, stages);
      SmallVector<unsigned> inputs;
      SmallVector<Sibling, 0> siblings;
      for (unsigned input : llvm::seq(op.getNumOperands()))
        if (std::optional<Product> product = matmulBefore(op, input, stages)) {
          inputs.push_back(input);
          siblings.push_back({*product});
        }
      if (siblings.size() != 2)
        continue;
      Sibling &a = siblings.front(), &b = siblings.back();
      if (b.op->isBeforeInBlock(a.op))
        std::swap(a, b);
      if (a.input() == b.input() && a.outputs() == b.outputs() &&
          a.isLike(b, a.weightOutputs) &&
          canBeGate(op, inputs, a.input(), a.outputs()) &&
          suitsGate(cast<MatmulOp>(a.op), a.outputs()))
        pairs.push_back({a, b});
    }
  }
  for (MutableArrayRef<Sibling> pair : pairs)
    mergeSiblings(pair);
  tile::eraseDeadOps(function.front());
}

//===----------------------------------------------------------------------===//
// Products that are added
//===----------------------------------------------------------------------===//

/// Whether the kernel that computes the product's input can write it into a
/// concatenation, with no other reader the worse for it.
static bool canBePart(const Product &product) {
  Value input = product.input();
  return isa_and_present<SizedOp>(input.getDefiningOp()) &&
         !input.getDefiningOp<ConcatOp>() &&
         canBeSlice(input, product.inputTerms);
}

/// The input of `op` that `value` is, if that has no other use anywhere.
static std::optional<unsigned> soleInput(ElementwiseOp op, Value value) {
  if (auto widened = value.getDefiningOp<arith::ExtFOp>();
      widened && value.hasOneUse())
    value = widened.getIn();
  auto element = dyn_cast<BlockArgument>(value);
  if (!element || !element.hasOneUse())
    return std::nullopt;
  unsigned input = element.getArgNumber();
  return op.getMap(input).isIdentity() &&
                 readersOf(op.getOperand(input)).size() == 1
             ? std::optional(input)
             : std::nullopt;
}

/// Whether the two inputs are channels-last whatever else the function does.
/// Only then do steps between pixels leave whole sectors.
static bool stayChannelsLast(const Product &a, const Product &b) {
  return llvm::all_of(std::array{a.input(), b.input()}, [](Value input) {
    return llvm::all_of(readersOf(input), [](OpOperand *use) {
      return isa<SizedOp>(use->getOwner());
    });
  });
}

/// How far apart, along each axis, `b`'s input must lie beside `a`'s for `a`'s
/// windows to meet both. Nothing if they cannot.
static std::optional<SmallVector<int64_t>> stepsBeside(const Product &a,
                                                       const Product &b) {
  SmallVector<int64_t> steps(typeOf(a.input()).getRank(), 1);
  if (!a.isLike(b, a.weightTerms)) {
    if (!isa<ConvOp>(a.op) || !a.isLike(b, a.weightTerms, "strides") ||
        !stayChannelsLast(a, b))
      return std::nullopt;
    auto wide = cast<ConvLike>(a.op), narrow = cast<ConvLike>(b.op);
    for (auto [number, own, other] :
         llvm::enumerate(wide.getWindows(), narrow.getWindows())) {
      if (own.taps != 1 || own.padBefore || own.padAfter || other.stride != 1 ||
          !own.input.constant())
        return std::nullopt;
      steps[wide.getInputOrder().positionOf(AxisOrder::kSpatial + number)] =
          own.stride;
    }
  }
  SmallVector<Size> sizes = sizesOf(a.input()), spread = sizesOf(b.input());
  for (auto [size, step] : llvm::zip(spread, steps))
    size = size * step;
  spread[b.inputTerms] = sizes[a.inputTerms];
  return spread == sizes ? std::optional(steps) : std::nullopt;
}

static Value buildSum(ImplicitLocOpBuilder &builder, const Product &a,
                      const Product &b, ArrayRef<int64_t> steps) {
  Value input = concatenate(builder, {a.input(), b.input()}, a.inputTerms),
        weight = concatenate(builder, {a.weight(), b.weight()}, a.weightTerms),
        bias = a.bias() ? a.bias() : b.bias();
  if (*llvm::max_element(steps) > 1)
    input.getDefiningOp<ConcatOp>().setSteps(steps);
  if (a.bias() && b.bias()) {
    AffineMap identity = builder.getDimIdentityMap();
    Value left = biasOf(builder, a), right = biasOf(builder, b);
    bias = buildElementwise(
        builder, builder.getLoc(), left.getType(),
        {{left, identity}, {right, identity}},
        [](OpBuilder &inner, Location loc, ValueRange both) -> Value {
          return arith::AddFOp::create(inner, loc, both[0], both[1]);
        });
  }
  return rebuild(builder, a, {input, weight, bias}, a.result().getType());
}

static void mergeAdded(ElementwiseOp op, arith::AddFOp sum, Stages &stages) {
  std::optional<unsigned> left = soleInput(op, sum.getLhs()),
                          right = soleInput(op, sum.getRhs());
  if (!left || !right)
    return;
  auto a = Product::of(op.getOperand(*left).getDefiningOp(), stages),
       b = Product::of(op.getOperand(*right).getDefiningOp(), stages);
  if (!a || !b || a->input() == b->input() || !canBePart(*a) || !canBePart(*b))
    return;
  if (!stepsBeside(*a, *b))
    std::swap(a, b);
  std::optional<SmallVector<int64_t>> steps = stepsBeside(*a, *b);
  if (!steps)
    return;

  ImplicitLocOpBuilder builder(a->op->getLoc(), op);
  op.setOperand(*left, buildSum(builder, *a, *b, *steps));
  sum.replaceAllUsesWith(sum.getLhs());
  sum.erase();
  tile::eraseDeadOps(*op.getBody());
  op.getBody()->eraseArgument(*right);
  op.getInputsMutable().erase(*right);
  SmallVector<AffineMap> maps =
      llvm::to_vector(op.getMaps().getAsValueRange<AffineMapAttr>());
  maps.erase(maps.begin() + *right);
  op.setMapsAttr(builder.getAffineMapArrayAttr(maps));
}

static void mergeAdded(func::FuncOp function) {
  SizeCache sizes(&function.front());
  Stages stages = stagesOf(function.front());
  for (ElementwiseOp op : function.getOps<ElementwiseOp>())
    for (arith::AddFOp sum : llvm::to_vector(op.getOps<arith::AddFOp>()))
      mergeAdded(op, sum, stages);
}

namespace {
struct MergeProducts : convopt::impl::MergeProductsPassBase<MergeProducts> {
  void runOnOperation() override {
    for (func::FuncOp function : hostFunctionsOf(getOperation())) {
      if (failed(checkSizesBound(function)))
        return signalPassFailure();
      mergeAdded(function);
      tile::eraseDeadOps(function.front());
      mergeGated(function);
      mergeSiblings(function);
      tile::eraseDeadOps(function.front());
    }
  }
};
} // namespace
