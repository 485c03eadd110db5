// Gathers each chain of elementwise ops into the region of one op.
//
//   %a = arith.addf %y, %b          %r = convopt.elementwise(%y, %b) {
//   %r = arith.maximumf %a, %0  =>    maximumf(addf(y, b), 0.0), in f32
//                                   }
//
// The chain computes in f32. It rounds its result, each cast, and what it
// compares, but no other intermediate. An op joins its user only if that is its
// one user and takes each element once, so no work is repeated. Forming
// contractions then makes such a region the epilogue of the op before it.

#include "Elementwise.h"
#include "convopt/Dialect/ConvOpt/Movement.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/Tile/ElementTypes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

#include <list>

namespace convopt {
#define GEN_PASS_DEF_FUSEELEMENTWISEPASS
#include "convopt/Dialect/ConvOpt/Passes.h.inc"
} // namespace convopt

using namespace convopt;

/// The value of a scalar constant, or of a tensor that holds one throughout.
static TypedAttr uniformValue(Value value) {
  if (auto fill = value.getDefiningOp<linalg::FillOp>())
    return fill.value().getType() == getElementTypeOrSelf(value)
               ? uniformValue(fill.value())
               : TypedAttr();
  if (auto splat = value.getDefiningOp<tensor::SplatOp>())
    return uniformValue(splat.getInput());
  Attribute constant;
  if (!matchPattern(value, m_Constant(&constant)))
    return {};
  if (auto splat = dyn_cast<SplatElementsAttr>(constant))
    constant = splat.getSplatValue<Attribute>();
  return isa<FloatAttr, IntegerAttr>(constant) ? cast<TypedAttr>(constant)
                                               : TypedAttr();
}

static bool isComputable(Operation *op) {
  auto isHeld = [](Value value) {
    return isElementType(getElementTypeOrSelf(value)) ||
           isa_and_present<FloatAttr>(uniformValue(value));
  };
  return (isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
          isa<ExtractOp>(op)) &&
         op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1 &&
         !hasDirectedRounding(op) && isHeld(op->getResult(0)) &&
         llvm::all_of(op->getOperands(), isHeld) &&
         !isa<arith::BitcastOp, arith::RemFOp, arith::ScalingExtFOp,
              arith::ScalingTruncFOp, arith::CeilDivSIOp, arith::CeilDivUIOp,
              arith::FloorDivSIOp, math::FPowIOp, math::IPowIOp>(op);
}

namespace {
/// Rebuilds ops on scalars, with every float an f32.
class Widened {
public:
  Widened(OpBuilder &builder, Location loc) : builder(builder), loc(loc) {}

  void bind(Value original, Value element) {
    stored.map(original, element);
    mapping.map(original, widened(element));
  }
  Value operator[](Value original);
  void add(Operation *op);

private:
  Value rounded(Value value, Value original);
  Value widened(Value value) {
    return value.getType() == widen(value.getType())
               ? value
               : arith::ExtFOp::create(builder, loc, builder.getF32Type(),
                                       value);
  }
  Type widen(Type type) {
    return isa<FloatType>(type) ? builder.getF32Type() : type;
  }

  OpBuilder &builder;
  Location loc;
  /// Each value in f32, and as it was given.
  IRMapping mapping, stored;
};
} // namespace

Value Widened::operator[](Value original) {
  if (!mapping.contains(original)) {
    TypedAttr value = uniformValue(original);
    if (auto real = dyn_cast<FloatAttr>(value))
      value = builder.getF32FloatAttr(real.getValueAsDouble());
    mapping.map(original, arith::ConstantOp::create(builder, loc, value));
  }
  return mapping.lookup(original);
}

/// `value`, with no more precision than the type of `original` has.
Value Widened::rounded(Value value, Value original) {
  Type type = getElementTypeOrSelf(original);
  return formatOf(type) && !type.isF32()
             ? widened(arith::TruncFOp::create(builder, loc, type, value))
             : value;
}

/// Whether the last bit of an operand can change all of `op`'s result. Tests of
/// the sign, which many activations make, are spared: rounding keeps a sign.
static bool isDiscontinuous(Operation *op) {
  if (isa<arith::CmpFOp>(op))
    return llvm::none_of(op->getOperands(), [](Value operand) {
      auto bound = dyn_cast_if_present<FloatAttr>(uniformValue(operand));
      return bound && bound.getValue().isZero();
    });
  return isa<arith::FPToSIOp, arith::FPToUIOp, math::CeilOp, math::FloorOp,
             math::IsFiniteOp, math::IsInfOp, math::RoundEvenOp, math::RoundOp,
             math::TruncOp>(op);
}

void Widened::add(Operation *op) {
  Value original = op->getResult(0);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    Value value = (*this)[operand];
    return isDiscontinuous(op) && !uniformValue(operand)
               ? rounded(value, operand)
               : value;
  });
  if (auto extract = dyn_cast<ExtractOp>(op))
    return bind(original, ExtractOp::create(builder, loc,
                                            stored.lookup(extract.getElement()),
                                            ArrayRef(operands).drop_front(),
                                            extract.getAxes()));
  if (isa<arith::ExtFOp>(op))
    return mapping.map(original, operands.front());
  // As upstream has it, `contract` says that the rounding may be left out.
  if (auto cast = dyn_cast<arith::TruncFOp>(op))
    return mapping.map(
        original, bitEnumContainsAll(
                      cast.getFastmath().value_or(arith::FastMathFlags::none),
                      arith::FastMathFlags::contract)
                      ? operands.front()
                      : rounded(operands.front(), original));

  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  Type element = getElementTypeOrSelf(original);
  bool roundsInteger = isa<arith::SIToFPOp, arith::UIToFPOp>(op) &&
                       !operands.front().getType().isInteger(1);
  copy->getResult(0).setType(roundsInteger ? element : widen(element));
  bind(original, copy->getResult(0));
}

/// The tensors that a region for `op` reads, if `op` can become one.
static std::optional<SmallVector<Mapped>> regionInputs(Operation *op) {
  auto type = op->getNumResults() == 1
                  ? dyn_cast<RankedTensorType>(op->getResult(0).getType())
                  : nullptr;
  if (!type || !isComputable(op))
    return std::nullopt;
  SmallVector<Mapped> inputs;
  for (Value operand : op->getOperands()) {
    if (uniformValue(operand) &&
        (type.hasStaticShape() ||
         !llvm::all_of(op->getOperands(), uniformValue)))
      continue;
    if (!isa<RankedTensorType>(operand.getType()))
      return std::nullopt;
    inputs.emplace_back(operand, AffineMap::getMultiDimIdentityMap(
                                     type.getRank(), op->getContext()));
  }
  return inputs;
}

static ElementwiseOp raise(OpBuilder &builder, Operation *op,
                           ArrayRef<Mapped> inputs) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  return buildElementwise(
      builder, op->getLoc(), type, inputs,
      [&](OpBuilder &inner, Location loc, ValueRange elements) {
        Widened scalars(inner, loc);
        for (auto [input, element] : llvm::zip_equal(inputs, elements))
          scalars.bind(input.first, element);
        scalars.add(op);
        return convertFloat(inner, loc, scalars[op->getResult(0)],
                            type.getElementType());
      });
}

static bool isElementwise(linalg::LinalgOp op) {
  auto isKnown = [&](Value value) {
    return value.getParentBlock() == op.getBlock() || uniformValue(value);
  };
  auto picksAxes = [](AffineMap map) {
    return map.isProjectedPermutation(/*allowZeroInResults=*/true);
  };
  return op.hasPureTensorSemantics() && op->getNumResults() == 1 &&
         op.isAllParallelLoops() && !isViewOp(op) &&
         op.getIndexingMapsArray().back().isPermutation() &&
         llvm::all_of(op.getIndexingMapsArray(), picksAxes) &&
         llvm::all_of(*op.getBlock(), [&](Operation &inner) {
           return (isComputable(&inner) ||
                   isa<arith::ConstantOp, linalg::YieldOp>(inner)) &&
                  llvm::all_of(inner.getOperands(), isKnown);
         });
}

/// The operands that `op`'s body uses: those that hold one value throughout, or
/// the others.
static SmallVector<OpOperand *> usedOperands(linalg::LinalgOp op,
                                             bool uniform) {
  auto isGathered = [&](OpOperand *operand) {
    return llvm::any_of(op.getMatchingBlockArgument(operand).getUsers(),
                        llvm::IsaPred<ExtractOp>);
  };
  return llvm::filter_to_vector(
      llvm::make_pointer_range(op->getOpOperands()), [&](OpOperand *operand) {
        return op.payloadUsesValueFromOperand(operand) &&
               (uniformValue(operand->get()) && !isGathered(operand)) ==
                   uniform;
      });
}

static std::optional<SmallVector<Mapped>> regionInputs(linalg::LinalgOp op) {
  if (!isElementwise(op))
    return std::nullopt;
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  AffineMap toLoops = inversePermutation(op.getIndexingMapsArray().back());
  SmallVector<Mapped> inputs;
  for (OpOperand *operand : usedOperands(op, /*uniform=*/false)) {
    if (!isa<RankedTensorType>(operand->get().getType()))
      return std::nullopt;
    inputs.emplace_back(operand->get(),
                        op.getMatchingIndexingMap(operand).compose(toLoops));
  }
  for (auto [axis, extent] : llvm::enumerate(type.getShape()))
    if (ShapedType::isDynamic(extent) &&
        llvm::none_of(inputs, [&](const Mapped &input) {
          return input.second.isFunctionOfDim(axis);
        }))
      return std::nullopt;
  return inputs;
}

static ElementwiseOp raise(OpBuilder &builder, linalg::LinalgOp op,
                           ArrayRef<Mapped> inputs) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  return buildElementwise(
      builder, op.getLoc(), type, inputs,
      [&](OpBuilder &inner, Location loc, ValueRange elements) {
        Widened scalars(inner, loc);
        for (auto [operand, element] :
             llvm::zip_equal(usedOperands(op, /*uniform=*/false), elements))
          scalars.bind(op.getMatchingBlockArgument(operand), element);
        for (OpOperand *operand : usedOperands(op, /*uniform=*/true))
          scalars.bind(op.getMatchingBlockArgument(operand),
                       scalars[operand->get()]);
        for (Operation &scalar : op.getBlock()->without_terminator())
          if (isComputable(&scalar))
            scalars.add(&scalar);
        return convertFloat(
            inner, loc, scalars[op.getBlock()->getTerminator()->getOperand(0)],
            type.getElementType());
      });
}

namespace {
/// Ops that are to become one. All chains are planned before any is built,
/// since merging a region into each user in turn would take quadratic time.
struct Chain {
  /// Each follows those that it reads. The last gives the result.
  std::list<ElementwiseOp> members;
  /// What they read from outside, along the axes of the result.
  SmallVector<Mapped> inputs;
};

class Chains {
public:
  /// Starts a chain at `op`, which takes over the chains that only it reads.
  void add(ElementwiseOp op);
  /// Replaces the last op of each, and leaves the others dead.
  void build(Block &block);

private:
  /// The uses of `tensor`'s elements, as they will be once the chains are
  /// built.
  size_t &readerCount(Value tensor) {
    auto [count, isNew] = readerCounts.try_emplace(tensor);
    if (isNew)
      count->second = readersOf(tensor).size();
    return count->second;
  }

  /// By their results.
  DenseMap<Value, Chain> chains;
  DenseMap<Value, size_t> readerCounts;
};
} // namespace

void Chains::add(ElementwiseOp op) {
  Chain chain{{op}};
  for (auto [index, tensor] : llvm::enumerate(op.getInputs()))
    chain.inputs.emplace_back(tensor, op.getMap(index));
  auto joins = [&](const Mapped &input) {
    return chains.contains(input.first) && readerCount(input.first) == 1 &&
           input.second.isPermutation();
  };
  for (Mapped *next;
       (next = llvm::find_if(chain.inputs, joins)) != chain.inputs.end();) {
    auto [tensor, map] = *next;
    chain.inputs.erase(next);
    Chain &producer = chains[tensor];
    chain.members.splice(chain.members.begin(), producer.members);
    for (auto [source, inner] : producer.inputs)
      chain.inputs.emplace_back(source,
                                map.isIdentity() ? inner : inner.compose(map));
    chains.erase(tensor);

    // An input that comes twice is read once, and so may now join too.
    llvm::SmallDenseSet<Mapped> seen;
    llvm::erase_if(chain.inputs, [&](const Mapped &input) {
      bool isRepeated = !seen.insert(input).second;
      if (isRepeated)
        --readerCount(input.first);
      return isRepeated;
    });
  }
  chains[op] = std::move(chain);
}

static ElementwiseOp merge(const Chain &chain) {
  ElementwiseOp last = chain.members.back();
  OpBuilder builder(last);
  // Where each member's result is read, along the axes of the last one's.
  DenseMap<Value, AffineMap> places = {
      {last, builder.getMultiDimIdentityMap(last.getType().getRank())}};
  auto inputsOf = [&](ElementwiseOp member) {
    return llvm::map_to_vector(
        llvm::seq(member.getNumOperands()), [&](unsigned index) {
          return Mapped(member.getOperand(index),
                        member.getMap(index).compose(places.at(member)));
        });
  };
  for (ElementwiseOp member : llvm::reverse(chain.members))
    places.insert_range(inputsOf(member));

  return buildElementwise(
      builder, last.getLoc(), last.getType(), chain.inputs,
      [&](OpBuilder &inner, Location, ValueRange elements) {
        DenseMap<Mapped, Value> values;
        for (auto [input, element] : llvm::zip_equal(chain.inputs, elements))
          values[input] = element;
        Value result;
        for (ElementwiseOp member : chain.members) {
          result = inlineRegion(
              inner, member.getRegion(),
              llvm::map_to_vector(inputsOf(member), [&](Mapped input) {
                return values.at(input);
              }));
          values[{member, places.at(member)}] = result;
        }
        return result;
      });
}

void Chains::build(Block &block) {
  // Readers come first, so that the inputs of those that are left still stand.
  auto ops = llvm::to_vector(block.getOps<ElementwiseOp>());
  for (ElementwiseOp op : llvm::reverse(ops))
    if (auto chain = chains.find(op);
        chain != chains.end() && chain->second.members.size() > 1)
      op.replaceAllUsesWith(merge(chain->second).getResult());
}

bool convopt::isFusibleElementwise(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return isa<GatherOp, PadOp, ResizeOp>(op) ||
         (structured ? regionInputs(structured) : regionInputs(op));
}

void convopt::fuseElementwise(func::FuncOp function) {
  expandIndexing(function);
  auto replace = [](auto op) {
    if (std::optional<SmallVector<Mapped>> inputs = regionInputs(op)) {
      OpBuilder builder(op);
      op->replaceAllUsesWith(raise(builder, op, *inputs));
      op->erase();
    }
  };
  for (Operation &op : llvm::make_early_inc_range(function.front())) {
    if (auto structured = dyn_cast<linalg::LinalgOp>(op))
      replace(structured);
    else
      replace(&op);
  }
  // What is dead must not count as a reader.
  tile::eraseDeadOps(function.front());
  Chains chains;
  for (ElementwiseOp op : function.front().getOps<ElementwiseOp>())
    chains.add(op);
  chains.build(function.front());
  tile::eraseDeadOps(function.front());
}

namespace {
struct FuseElementwise
    : convopt::impl::FuseElementwisePassBase<FuseElementwise> {
  void runOnOperation() override {
    llvm::for_each(hostFunctionsOf(getOperation()), fuseElementwise);
  }
};
} // namespace
