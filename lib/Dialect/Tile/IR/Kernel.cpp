#include "convopt/Dialect/Tile/Kernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace convopt;

/// The attribute of that name and kind on `op` or on its nearest ancestor.
template <typename Attr>
static Attr inherited(Operation *op, StringRef name) {
  for (; op; op = op->getParentOp())
    if (auto attr = op->getAttrOfType<Attr>(name))
      return attr;
  return {};
}

Target tile::targetOf(Operation *op) {
  auto name = inherited<StringAttr>(op, kTargetAttr);
  return name ? llvm::cantFail(Target::parse(name)) : Target::fallback();
}

bool tile::isKernel(Operation *op) { return op->hasAttr(kConfigAttr); }

Config tile::configOf(Operation *op) {
  auto config = inherited<ConfigAttr>(op, kConfigAttr);
  return config ? config.getValue() : Config();
}

SmallVector<Interval> tile::symbolRanges(Operation *op) {
  SmallVector<Interval> ranges;
  if (auto ends = inherited<DenseI64ArrayAttr>(op, kRangesAttr))
    for (int i = 0; i + 1 < ends.size(); i += 2)
      ranges.push_back({ends[i], ends[i + 1]});
  return ranges;
}

void tile::setSymbolRanges(Operation *function, ArrayRef<Interval> ranges) {
  SmallVector<int64_t> ends;
  for (Interval range : ranges)
    ends.append({range.min, range.max});
  if (!ends.empty())
    function->setAttr(kRangesAttr,
                      DenseI64ArrayAttr::get(function->getContext(), ends));
}

void tile::eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    for (Region &region : op.getRegions())
      llvm::for_each(region, eraseDeadOps);
  }
}

SmallVector<Operation *> tile::prologueOf(Value tile) {
  SetVector<Operation *> ops;
  for (SmallVector<Value> pending = {tile}; !pending.empty();) {
    Operation *op = pending.pop_back_val().getDefiningOp();
    if (!op || op->getBlock() != tile.getParentBlock())
      return {};
    if (!isa<LoadOp, StackOp, SplatOp>(op) &&
        !op->hasTrait<OpTrait::Elementwise>())
      return {};
    if (ops.insert(op))
      llvm::copy_if(op->getOperands(), std::back_inserter(pending),
                    [](Value operand) { return isTile(operand.getType()); });
  }
  auto staysWithin = [&](Operation *op) {
    return llvm::all_of(op->getUsers(),
                        [&](Operation *user) { return ops.contains(user); });
  };
  if (!tile.hasOneUse() || llvm::none_of(ops, llvm::IsaPred<LoadOp>) ||
      !llvm::all_of(llvm::drop_begin(ops), staysWithin))
    return {};
  SmallVector<Operation *> sorted(ops.begin(), ops.end());
  llvm::sort(sorted,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return sorted;
}

SharedAccess tile::writeAccess(Operation *op, const SharedLayout &buffer,
                               const Layout &layout, int maxBytes) {
  return targetOf(op).architecture->hasStoreMatrix()
             ? buffer.readAccess(layout, buffer.shape, maxBytes)
             : buffer.vectorAccess(layout, buffer.shape, maxBytes);
}

tile::SizesAttr tile::statedSizes(OpResult result) {
  Operation *op = result.getOwner();
  unsigned number = result.getResultNumber();
  if (number == 0)
    return op->getAttrOfType<SizesAttr>("sizes");
  auto others = op->getAttrOfType<ArrayAttr>("other_sizes");
  return others && number <= others.size() ? cast<SizesAttr>(others[number - 1])
                                           : nullptr;
}

LogicalResult tile::verifyStatedSizes(Operation *op) {
  for (OpResult result : op->getResults())
    if (SizesAttr sizes = statedSizes(result);
        !sizes || int64_t(sizes.getValues().size()) !=
                      cast<ShapedType>(result.getType()).getRank())
      return op->emitOpError("needs one size for each axis of each result");
  return success();
}

Value tile::buildSize(OpBuilder &builder, Location loc, const Size &value) {
  if (std::optional<int64_t> constant = value.constant())
    return arith::ConstantIntOp::create(builder, loc, *constant, 32);
  return SizeOp::create(builder, loc, builder.getI32Type(),
                        SizeAttr::get(builder.getContext(), value));
}

Value tile::buildShift(OpBuilder &builder, Location loc, Value end,
                       int length) {
  Value last = buildSize(builder, loc, length - 1),
        rounded = builder.createOrFold<arith::AddIOp>(loc, end, last);
  return builder.createOrFold<arith::SubIOp>(
      loc, last,
      builder.createOrFold<arith::RemUIOp>(loc, rounded,
                                           buildSize(builder, loc, length)));
}
