#include "Verification.h"
#include "convopt/Dialect/ConvOpt/Movement.h"
#include "convopt/Dialect/ConvOpt/SizeCache.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace convopt;

constexpr int kMaxIndexTerms = 32;

Size Storage::span() const {
  Size last = 0;
  for (auto [size, stride] : llvm::zip_equal(sizes, strides))
    last += (size - 1) * stride;
  return last + 1;
}

bool convopt::isViewOp(Operation *op) {
  return isa_and_present<tensor::ExtractSliceOp, tensor::ExpandShapeOp,
                         tensor::CollapseShapeOp, tensor::CastOp,
                         linalg::TransposeOp, linalg::BroadcastOp>(op);
}

static bool isDivision(Operation *op) {
  return isa<arith::CeilDivSIOp, arith::DivSIOp, arith::DivUIOp,
             arith::FloorDivSIOp>(op);
}

/// Whether it divides only by positive constants.
static bool hasSize(AffineExpr index) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(index);
  if (!binary)
    return true;
  auto divisor = dyn_cast<AffineConstantExpr>(binary.getRHS());
  return hasSize(binary.getLHS()) &&
         (index.getKind() == AffineExprKind::Add ||
                  index.getKind() == AffineExprKind::Mul
              ? hasSize(binary.getRHS())
              : divisor && divisor.getValue() > 0);
}

bool convopt::isShapeOp(Operation *op) {
  if (isa_and_present<tensor::EmptyOp, tensor::DimOp>(op))
    return true;
  // Front ends also compute extents in i64.
  auto isExtent = [](Type type) {
    return type.isIndex() || type.isInteger(64);
  };
  if (!op || op->getNumResults() != 1 || !isExtent(op->getResultTypes()[0]))
    return false;
  if (auto apply = dyn_cast<affine::AffineApplyOp>(op))
    return hasSize(apply.getMap().getResult(0));
  if (isDivision(op))
    return getConstantIntValue(op->getOperand(1)) > 0;
  return isa<arith::ConstantOp, arith::AddIOp, arith::SubIOp, arith::MulIOp,
             arith::IndexCastOp>(op);
}

SmallVector<OpOperand *> convopt::readersOf(Value tensor) {
  SmallVector<OpOperand *> readers;
  for (OpOperand &use : tensor.getUses())
    if (!isShapeOp(use.getOwner()) &&
        !(isViewOp(use.getOwner()) && use.getOperandNumber() > 0))
      readers.push_back(&use);
  return readers;
}

//===----------------------------------------------------------------------===//
// Extents
//===----------------------------------------------------------------------===//

static Size sizeOf(OpFoldResult index);

static Size evaluate(AffineExpr index, affine::AffineApplyOp apply) {
  if (auto constant = dyn_cast<AffineConstantExpr>(index))
    return constant.getValue();
  if (auto dim = dyn_cast<AffineDimExpr>(index))
    return sizeOf(apply.getDimOperands()[dim.getPosition()]);
  if (auto symbol = dyn_cast<AffineSymbolExpr>(index))
    return sizeOf(apply.getSymbolOperands()[symbol.getPosition()]);
  auto binary = cast<AffineBinaryOpExpr>(index);
  Size a = evaluate(binary.getLHS(), apply),
       b = evaluate(binary.getRHS(), apply);
  switch (index.getKind()) {
  case AffineExprKind::Add:
    return a + b;
  case AffineExprKind::Mul:
    return a * b;
  case AffineExprKind::CeilDiv:
    return a.ceilDiv(*b.constant());
  case AffineExprKind::FloorDiv:
    return a.floorDiv(*b.constant());
  default:
    return a - a.floorDiv(*b.constant()) * b;
  }
}

/// The value of an index that shape ops compute.
static Size sizeOf(OpFoldResult index) {
  if (std::optional<int64_t> constant = getConstantIntValue(index))
    return *constant;
  Operation *op = cast<Value>(index).getDefiningOp();
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return sizesOf(dim.getSource())[*dim.getConstantIndex()];
  if (auto apply = dyn_cast<affine::AffineApplyOp>(op))
    return evaluate(apply.getMap().getResult(0), apply);
  if (isa<arith::IndexCastOp>(op))
    return sizeOf(op->getOperand(0));
  Size a = sizeOf(op->getOperand(0)), b = sizeOf(op->getOperand(1));
  if (isDivision(op))
    return isa<arith::CeilDivSIOp>(op) ? a.ceilDiv(*b.constant())
                                       : a.floorDiv(*b.constant());
  if (isa<arith::MulIOp>(op))
    return a * b;
  return isa<arith::AddIOp>(op) ? a + b : a - b;
}

static SmallVector<Size> sizesOfIndices(ArrayRef<OpFoldResult> indices) {
  return llvm::to_vector(llvm::map_range(indices, sizeOf));
}

SmallVector<int64_t> convopt::multiplesOf(func::FuncOp function) {
  auto names = function->getAttrOfType<ArrayAttr>(kSymbolsAttr);
  if (!names)
    return {};
  auto given = function->getAttrOfType<DictionaryAttr>(kMultiplesAttr);
  return llvm::map_to_vector(
      names.getAsRange<StringAttr>(), [&](StringAttr name) -> int64_t {
        auto multiple = given ? given.getAs<IntegerAttr>(name) : nullptr;
        return multiple ? multiple.getValue().getZExtValue() : 1;
      });
}

SmallVector<Size> convopt::symbolsOf(func::FuncOp function) {
  SmallVector<Size> symbols;
  for (auto [symbol, multiple] : llvm::enumerate(multiplesOf(function)))
    symbols.push_back(Size::symbol(symbol).floorDiv(multiple) * multiple);
  return symbols;
}

static SmallVector<Size> inferSizesOf(Value tensor) {
  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
    auto sizes = function.getArgAttrOfType<tile::SizesAttr>(
        argument.getArgNumber(), kSizesAttr);
    SmallVector<Size> symbols = symbolsOf(function);
    return llvm::map_to_vector(sizes.getValues(), [&](const Size &size) {
      return size.substitute(symbols);
    });
  }
  if (tile::SizesAttr sizes =
          isa<SizedOp, tile::LaunchOp>(tensor.getDefiningOp())
              ? tile::statedSizes(cast<OpResult>(tensor))
              : nullptr)
    return llvm::to_vector(sizes.getValues());
  return llvm::TypeSwitch<Operation *, SmallVector<Size>>(
             tensor.getDefiningOp())
      .Case([&](AttentionOp op) {
        return tensor == op.getResult() ? op.inferSizes() : op.inferLseSizes();
      })
      .Case([&](AttentionGradOp op) {
        return sizesOf(
            op.getDifferentiated()[cast<OpResult>(tensor).getResultNumber()]);
      })
      .Case([](SizedOp op) { return op.inferSizes(); })
      .Case(
          [](tensor::EmptyOp op) { return sizesOfIndices(op.getMixedSizes()); })
      .Default([&](Operation *) { return storageOf(tensor).sizes; });
}

thread_local SizeCache *SizeCache::innermost = nullptr;

SmallVector<Size> convopt::sizesOf(Value tensor) {
  if (cast<RankedTensorType>(tensor.getType()).hasStaticShape())
    return declaredSizes(tensor);
  // Even one question needs a cache. A deep network would otherwise take time
  // exponential in its depth.
  std::optional<SizeCache> own;
  SizeCache *cache = SizeCache::innermost;
  if (!cache || cache->block != tensor.getParentBlock())
    cache = &own.emplace(tensor.getParentBlock());
  if (!cache->known.contains(tensor)) {
    SmallVector<Size> sizes = inferSizesOf(tensor);
    cache->known.try_emplace(tensor, std::move(sizes));
  }
  return cache->known.at(tensor);
}

//===----------------------------------------------------------------------===//
// View ops
//===----------------------------------------------------------------------===//

static Storage through(tensor::ExtractSliceOp slice, const Storage &source) {
  Storage result{source.base, {}, {}, source.offset};
  llvm::SmallBitVector dropped = slice.getDroppedDims();
  for (auto [axis, stride, start, size, step] :
       llvm::enumerate(source.strides, slice.getMixedOffsets(),
                       slice.getMixedSizes(), slice.getMixedStrides())) {
    result.offset += sizeOf(start) * stride;
    if (dropped[axis])
      continue;
    result.sizes.push_back(sizeOf(size));
    result.strides.push_back(sizeOf(step) * stride);
  }
  return result;
}

static Storage through(tensor::ExpandShapeOp expand, const Storage &source) {
  Storage result{source.base,
                 sizesOfIndices(expand.getMixedOutputShape()),
                 {},
                 source.offset};
  for (auto [group, stride] :
       llvm::zip_equal(expand.getReassociationIndices(), source.strides))
    for (const Size &inner : denseStrides(
             ArrayRef(result.sizes).slice(group.front(), group.size())))
      result.strides.push_back(inner * stride);
  result.strides.resize(result.sizes.size());
  return result;
}

/// Clears `exact` if a group's axes do not step as one.
static Storage through(tensor::CollapseShapeOp collapse, const Storage &source,
                       bool &exact) {
  Storage result{source.base, {}, {}, source.offset};
  for (const ReassociationIndices &group : collapse.getReassociationIndices()) {
    Size size = 1, stride = 1;
    for (int64_t axis : llvm::reverse(group)) {
      if (size == 1)
        stride = source.strides[axis];
      exact &= source.sizes[axis] == 1 || source.strides[axis] == size * stride;
      size *= source.sizes[axis];
    }
    result.sizes.push_back(size);
    result.strides.push_back(stride);
  }
  return result;
}

static Storage through(linalg::TransposeOp transpose, Storage source) {
  applyPermutationToVector(source.sizes, transpose.getPermutation());
  applyPermutationToVector(source.strides, transpose.getPermutation());
  return source;
}

static Storage through(linalg::BroadcastOp broadcast, Storage source) {
  SmallVector<Size> sizes = sizesOf(broadcast.getInit());
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    if (!llvm::is_contained(broadcast.getDimensions(), int64_t(axis)))
      continue;
    source.sizes.insert(source.sizes.begin() + axis, size);
    source.strides.insert(source.strides.begin() + axis, 0);
  }
  return source;
}

bool convopt::needsDenseSource(Operation *op) {
  bool exact = true;
  if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op))
    through(collapse, storageOf(collapse.getSrc()), exact);
  return !exact;
}

/// Whether `index`, written out in full, has at most `budget` terms.
static bool isSmall(Value index, int &budget) {
  Operation *op = index.getDefiningOp();
  return isa<arith::ConstantOp, tensor::DimOp>(op)
             ? --budget >= 0
             : llvm::all_of(op->getOperands(), [&](Value operand) {
                 return isSmall(operand, budget);
               });
}

LogicalResult convopt::checkViewOp(Operation *op, Constraints &constraints) {
  if (int budget = kMaxIndexTerms; isShapeOp(op) && !isa<tensor::EmptyOp>(op) &&
                                   !isSmall(op->getResult(0), budget))
    return errorAt(op, "this index has more than {0} terms; simplify it",
                   kMaxIndexTerms);
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    std::optional<int64_t> axis = dim.getConstantIndex();
    if (!axis || *axis < 0 || *axis >= dim.getSource().getType().getRank())
      return errorAt(
          op, "tensor.dim needs a constant axis, below the tensor's rank");
  }
  // Below zero, these two do not round down.
  if (isa<arith::DivSIOp, arith::DivUIOp>(op))
    constraints.bounds.push_back(
        {sizeOf(op->getOperand(0)), {0, INT64_MAX}, "a dividend"});
  if (!isViewOp(op))
    return success();
  SmallVector<Size> source = sizesOf(op->getOperand(0));
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op)) {
    for (auto [extent, start, size, step] :
         llvm::zip_equal(source, slice.getMixedOffsets(), slice.getMixedSizes(),
                         slice.getMixedStrides())) {
      constraints.bounds.push_back(
          {sizeOf(start), {0, kMaxExtent}, "a slice's offset"});
      constraints.bounds.push_back(
          {sizeOf(size), {0, kMaxExtent}, "a slice's size"});
      Size last = sizeOf(start) + (sizeOf(size) - 1) * sizeOf(step);
      bool isReversed = getConstantIntValue(step).value_or(0) < 0;
      constraints.bounds.push_back(
          {sizeOf(step),
           isReversed ? Interval{-kMaxExtent, -1} : Interval{1, kMaxExtent},
           "a slice's stride"});
      constraints.bounds.push_back(
          {extent - (isReversed ? sizeOf(start) : last) - 1,
           {0, INT64_MAX},
           "the room left after a slice"});
      if (isReversed)
        constraints.bounds.push_back(
            {last, {0, INT64_MAX}, "the last index of a slice"});
    }
  }
  SmallVector<Size> result = storageOf(op->getResult(0)).sizes;
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op))
    for (auto [group, extent] :
         llvm::zip_equal(expand.getReassociationIndices(), source))
      constraints.ties.push_back(
          {extent, product(ArrayRef(result).slice(group.front(), group.size())),
           "an expanded extent", "the product of its parts"});
  return success();
}

//===----------------------------------------------------------------------===//
// Storage
//===----------------------------------------------------------------------===//

/// What the function says of the argument that `base` is, or of the first
/// result.
static Attribute declared(Value base, StringRef name) {
  auto function = cast<func::FuncOp>(base.getParentRegion()->getParentOp());
  if (auto argument = dyn_cast<BlockArgument>(base))
    return function.getArgAttr(argument.getArgNumber(), name);
  if (Value whole = wholeOf(base); whole != base)
    return declared(whole, name);
  if (Attribute own = base.getDefiningOp()->getDiscardableAttr(name))
    return own;
  for (OpOperand &returned : function.front().getTerminator()->getOpOperands())
    if (returned.get() == base)
      return function.getResultAttr(returned.getOperandNumber(), name);
  return {};
}

DenseI64ArrayAttr convopt::orderOf(Value base) {
  return dyn_cast_if_present<DenseI64ArrayAttr>(declared(base, kOrderAttr));
}

int64_t convopt::alignmentOf(Value base) {
  auto bytes = dyn_cast_if_present<IntegerAttr>(declared(base, kAlignAttr));
  return bytes ? bytes.getValue().getLimitedValue(kDefaultAlignment)
               : kDefaultAlignment;
}

Storage convopt::storageOf(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (isViewOp(op)) {
    Storage source = storageOf(op->getOperand(0));
    bool exact = true;
    return llvm::TypeSwitch<Operation *, Storage>(op)
        .Case<tensor::ExtractSliceOp, tensor::ExpandShapeOp,
              linalg::TransposeOp, linalg::BroadcastOp>(
            [&](auto view) { return through(view, source); })
        .Case([&](tensor::CollapseShapeOp view) {
          return through(view, source, exact);
        })
        .Default(source);
  }
  Storage storage{tensor, sizesOf(tensor)};
  if (OpOperand *place = placeInConcatenation(tensor)) {
    auto concat = cast<ConcatOp>(place->getOwner());
    Storage whole = storageOf(concat);
    for (auto [stride, step] :
         llvm::zip_equal(whole.strides, concat.getStepsOf(*place)))
      storage.strides.push_back(stride * step);
    storage.offset =
        whole.offset + (*concat.getStarts())[place->getOperandNumber()] *
                           whole.strides[concat.getAxis()];
    return storage;
  }
  SmallVector<Size> room = storage.sizes;
  if (auto gaps = dyn_cast_if_present<ArrayAttr>(declared(tensor, kGapsAttr)))
    for (auto [extent, gap] : llvm::zip_equal(room, integersOf(gaps)))
      extent += gap;
  storage.strides = denseStrides(room);
  if (DenseI64ArrayAttr order = orderOf(tensor))
    storage.strides =
        applyPermutation(denseStrides(applyPermutation(room, order)),
                         invertPermutationVector(order));
  if (auto strides =
          dyn_cast_if_present<ArrayAttr>(declared(tensor, kStridesAttr)))
    for (auto [stride, given] : llvm::zip_equal(
             storage.strides, strides.getAsValueRange<IntegerAttr>()))
      stride = given.getSExtValue();
  return storage;
}

Storage convopt::storageOf(Value tensor, const AxisOrder &order) {
  Storage storage = storageOf(tensor);
  storage.sizes = order.toLogical(storage.sizes);
  storage.strides = order.toLogical(storage.strides);
  return storage;
}

Storage convopt::storageOf(ElementwiseOp op, unsigned input) {
  Storage own = storageOf(op.getInputs()[input]),
          storage{own.base, sizesOf(op), {}, own.offset};
  storage.strides.resize(storage.sizes.size());
  for (auto [expr, stride] :
       llvm::zip_equal(op.getMap(input).getResults(), own.strides))
    if (auto axis = dyn_cast<AffineDimExpr>(expr))
      storage.strides[axis.getPosition()] = stride;
  return storage;
}

//===----------------------------------------------------------------------===//
// Requirements
//===----------------------------------------------------------------------===//

LogicalResult convopt::require(Operation *op, const Constraints::Bound &bound) {
  auto [least, most] = bound.value.range(tile::symbolRanges(op));
  if (Interval{least, most}.within(bound.range))
    return success();
  if (most < bound.range.min)
    return errorAt(op, "{0} is {1}{2}, but must be at least {3}", bound.noun,
                   least < most ? "at most " : "", most, bound.range.min);
  if (least > bound.range.max)
    return errorAt(
        op, "{0} is {1}{2}, which exceeds the limit of {3}; split the problem",
        bound.noun, least < most ? "at least " : "", least, bound.range.max);

  Operation *function =
      isa<func::FuncOp>(op) ? op : op->getParentOfType<func::FuncOp>();
  Builder builder(op);
  SmallVector<Attribute> all;
  if (auto earlier = function->getAttrOfType<ArrayAttr>(kRequiresAttr))
    llvm::append_range(all, earlier);
  Attribute entry = builder.getArrayAttr(
      {builder.getStringAttr(bound.noun),
       builder.getAttr<tile::SizeAttr>(bound.value),
       builder.getDenseI64ArrayAttr({bound.range.min, bound.range.max})});
  if (!llvm::is_contained(all, entry))
    all.push_back(entry);
  function->setAttr(kRequiresAttr, builder.getArrayAttr(all));
  return success();
}

std::vector<Constraints::Bound> convopt::requirementsOf(func::FuncOp function) {
  std::vector<Constraints::Bound> bounds;
  if (auto all = function->getAttrOfType<ArrayAttr>(kRequiresAttr)) {
    for (auto entry : all.getAsRange<ArrayAttr>()) {
      auto range = cast<DenseI64ArrayAttr>(entry[2]);
      bounds.push_back({cast<tile::SizeAttr>(entry[1]).getValue(),
                        {range[0], range[1]},
                        cast<StringAttr>(entry[0]).str()});
    }
  }
  return bounds;
}
