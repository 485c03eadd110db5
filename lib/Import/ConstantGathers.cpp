#include "ConstantGathers.h"

#include "Replace.h"

#include "convopt/Dialect/ConvOpt/Constants.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/Endian.h"

using namespace convopt;
using namespace convopt::raising;

/// Each element's indices are folded on their own.
constexpr int64_t kMostElements = 1 << 18;

/// What `value` folds to, given the `known` arguments. Null if to no constant.
static Attribute evaluate(Value value, DenseMap<Value, Attribute> &known) {
  Attribute constant = known.lookup(value);
  if (constant || matchPattern(value, m_Constant(&constant)))
    return constant;
  Operation *op = value.getDefiningOp();
  if (!op || !isa_and_present<arith::ArithDialect>(op->getDialect()) ||
      op->getNumResults() != 1)
    return {};
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value each) { return evaluate(each, known); });
  SmallVector<OpFoldResult, 1> folded;
  if (llvm::is_contained(operands, Attribute()) ||
      failed(op->fold(operands, folded)) || folded.empty())
    return {};
  auto same = dyn_cast<Value>(folded.front());
  constant = same ? evaluate(same, known) : cast<Attribute>(folded.front());
  return known[value] = constant;
}

Value raising::asReshape(Views &views, linalg::LinalgOp op) {
  auto extract =
      op.getBlock()->back().getOperand(0).getDefiningOp<tensor::ExtractOp>();
  RankedTensorType type = typeOf(op->getResult(0));
  if (!extract || extract.getTensor().getParentBlock() == op.getBlock() ||
      !isMemoryEffectFree(op) || !type.hasStaticShape() ||
      !typeOf(extract.getTensor()).hasStaticShape() ||
      type.getNumElements() != typeOf(extract.getTensor()).getNumElements() ||
      type.getNumElements() > kMostElements ||
      !llvm::all_of(op.getIndexingMapsArray(),
                    std::mem_fn(&AffineMap::isIdentity)))
    return {};
  SmallVector<SharedBytes, 0> tables;
  for (Value input : op.getDpsInputs()) {
    Operation *table = input.getDefiningOp();
    if (!isConstantTensor(table) ||
        !getElementTypeOrSelf(input).isInteger(64) ||
        llvm::errorToBool(captureError(
            op.getContext(), [&] { return checkConstantTensor(table); })))
      return {};
    tables.push_back(bytesOfConstant(table));
  }

  SmallVector<int64_t> strides = computeStrides(shapeOf(extract.getTensor()));
  for (int64_t element : llvm::seq(type.getNumElements())) {
    DenseMap<Value, Attribute> known;
    for (auto [argument, table] : llvm::zip(op.getRegionInputArgs(), tables))
      known[argument] = views.getI64IntegerAttr(llvm::support::endian::read64le(
          table->data() + element * sizeof(int64_t)));
    for (auto [index, expected] :
         llvm::zip_equal(extract.getIndices(), delinearize(element, strides)))
      if (evaluate(index, known) != views.getIndexAttr(expected))
        return {};
  }
  return views.reshaped(extract.getTensor(), type.getShape());
}
