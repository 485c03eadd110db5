// The extents of tensors, and where their elements lie.

#ifndef CONVOPT_DIALECT_CONVOPT_STORAGE_H
#define CONVOPT_DIALECT_CONVOPT_STORAGE_H

#include "convopt/Dialect/ConvOpt/ConvOpt.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace convopt {

/// What a user may say of a function's arguments and results.
constexpr llvm::StringLiteral kStridesAttr = "convopt.strides";
constexpr llvm::StringLiteral kAlignAttr = "convopt.align";
constexpr llvm::StringLiteral kDimsAttr = "convopt.dims";
constexpr llvm::StringLiteral kWeightAttr = "convopt.weight";
/// And of the function itself.
constexpr llvm::StringLiteral kBoundsAttr = "convopt.bounds";
constexpr llvm::StringLiteral kMultiplesAttr = "convopt.multiples";
constexpr llvm::StringLiteral kMergePackingAttr = "convopt.merge_packing";

/// And of a conv or a matmul: whether one kernel computes it and the product
/// before it. Without this, the cost model decides.
constexpr llvm::StringLiteral kBackToBackAttr = "convopt.back_to_back";
/// The most terms in the sum of such a pair's first product.
constexpr int64_t kMaxBackToBackDepth = 512;

/// And of a matmul, whose result's halves one elementwise op combines: whether
/// that is its epilogue. Without this, its shape decides.
constexpr llvm::StringLiteral kGatedAttr = "convopt.gated";

/// What binding sizes leaves: on an argument, its extents; on a function, the
/// names of its symbols and what they must satisfy.
constexpr llvm::StringLiteral kSizesAttr = "convopt.sizes";
constexpr llvm::StringLiteral kSymbolsAttr = "convopt.symbols";
constexpr llvm::StringLiteral kRequiresAttr = "convopt.requires";

/// On an op, an argument or a result: the order in which its axes lie in
/// memory, outermost first.
constexpr llvm::StringLiteral kOrderAttr = "convopt.order";

constexpr int64_t kDefaultAlignment = 16;

/// A tensor as elements of memory that an argument or a kernel's result owns.
struct Storage {
  Value base;
  SmallVector<Size> sizes;
  SmallVector<Size> strides;
  Size offset;

  /// The elements from the first to the last.
  Size span() const;
};

/// Whether `op` only looks at its first operand another way, as a slice, a
/// reshape, a transpose or a broadcast does.
bool isViewOp(Operation *op);
/// Whether `op` only serves view ops, with an extent or a result's shape.
bool isShapeOp(Operation *op);

/// The uses of `tensor` that need its elements, and not just its shape.
SmallVector<OpOperand *> readersOf(Value tensor);

/// Fails at a view op that has no Storage, because an index of its own is only
/// known at run time or lies out of bounds.
LogicalResult checkViewOp(Operation *op, Constraints &constraints);
/// Whether `op` is a reshape that its source's strides cannot express.
bool needsDenseSource(Operation *op);

/// What each symbol of a function with bound sizes is a multiple of.
SmallVector<int64_t> multiplesOf(func::FuncOp function);
/// The extent that each symbol stands for. A multiple of 8 is spelt
/// `8 * (s floordiv 8)`, so that all which follows from it shows its alignment.
SmallVector<Size> symbolsOf(func::FuncOp function);

/// The enclosing function's sizes must be bound, or `tensor` static.
SmallVector<Size> sizesOf(Value tensor);
Storage storageOf(Value tensor);
/// With its axes in the logical order that `order` knows.
Storage storageOf(Value tensor, const AxisOrder &order);
/// Of an input of `op`, with the axes of `op`'s result.
Storage storageOf(ElementwiseOp op, unsigned input);
/// A Storage's base's kOrderAttr, if it has one.
DenseI64ArrayAttr orderOf(Value base);
/// Of a Storage's base, in bytes.
int64_t alignmentOf(Value base);

/// Requires `bound` of the function around `op`: an error if it cannot hold,
/// nothing if it must, and otherwise a check at run time.
LogicalResult require(Operation *op, const Constraints::Bound &bound);
std::vector<Constraints::Bound> requirementsOf(func::FuncOp function);

} // namespace convopt

#endif // CONVOPT_DIALECT_CONVOPT_STORAGE_H
