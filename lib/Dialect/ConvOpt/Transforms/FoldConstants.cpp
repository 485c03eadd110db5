// Evaluates each map that only moves or converts a constant, so that a constant
// filter is packed here and not on the GPU. So with a concatenation of them.
//
//   %w = arith.constant              =>   %packed = arith.constant
//   %packed = convopt.map(%w)
//
// Other work on constants alone stays a kernel, which runs when the program is
// loaded. Forms contractions first, where that has not been done.

#include "convopt/Dialect/ConvOpt/ConstantPool.h"
#include "convopt/Dialect/ConvOpt/Constants.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/Tile/ElementTypes.h"
#include "convopt/Support/Progress.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/xxhash.h"

#include <cstring>

namespace convopt {
#define GEN_PASS_DEF_FOLDCONSTANTSPASS
#include "convopt/Dialect/ConvOpt/Passes.h.inc"
} // namespace convopt

using namespace convopt;

/// A map that repeats a constant more than this is cheaper to ship as a kernel.
constexpr int64_t kMaxGrowth = 8, kSmallConstant = 1 << 16;

namespace {
/// Finds the elements of a view that has no run-time size.
class Addressing {
public:
  /// Covers the indices that `bounds` has.
  Addressing(const View &view, const View &bounds)
      : offset(view.offset.evaluate({})) {
    for (const Guard &guard : view.guards)
      guards.emplace_back(guard.offset.evaluate({}), guard.extent.evaluate({}));
    for (Dim dim : {Rows, Cols, Batch})
      for (int64_t index : llvm::seq(bounds.extent(dim).evaluate({})))
        shares[dim].push_back(shareOf(view.dims[dim], index));
  }

  std::optional<int64_t> addressOf(int64_t batch, int64_t row,
                                   int64_t col) const {
    const auto &a = shares[Batch][batch], &b = shares[Rows][row],
               &c = shares[Cols][col];
    if (!a || !b || !c)
      return std::nullopt;
    for (auto [i, guard] : llvm::enumerate(guards))
      if (int64_t at = guard.first + a->guards[i] + b->guards[i] + c->guards[i];
          at < 0 || at >= guard.second)
        return std::nullopt;
    return offset + a->address + b->address + c->address;
  }

private:
  /// What one dimension's index adds to the address and to each guard's sum.
  struct Share {
    int64_t address = 0;
    SmallVector<int64_t, 2> guards;
  };

  std::optional<Share> shareOf(ArrayRef<Axis> axes, int64_t index) const {
    Share share{0, SmallVector<int64_t, 2>(guards.size())};
    for (const Axis &axis : llvm::reverse(axes)) {
      int64_t extent = axis.extent.evaluate({});
      if (extent == 0)
        return std::nullopt;
      share.address += index % extent * axis.stride.evaluate({});
      for (auto [guard, sum] : llvm::enumerate(share.guards))
        sum += index % extent * axis.weight(guard);
      index /= extent;
    }
    return index == 0 || axes.empty() ? std::optional(share) : std::nullopt;
  }

  int64_t offset;
  SmallVector<std::pair<int64_t, int64_t>> guards; ///< Offsets and extents.
  std::array<std::vector<std::optional<Share>>, 3> shares;
};
} // namespace

static bool isStatic(const View &view) {
  SmallVector<Size> sizes = {view.offset};
  for (const Guard &guard : view.guards)
    sizes.append({guard.offset, guard.extent});
  for (const auto &axes : view.dims)
    for (const Axis &axis : axes)
      sizes.append({axis.extent, axis.stride});
  return llvm::all_of(sizes, [](const Size &size) { return size.constant(); });
}

/// Whether `map` only moves or converts a constant.
static bool canEvaluate(MapOp map) {
  if (!map || map.getInputs().size() != 1 || map.getMix() ||
      !isConstantTensor(map.getInputs()[0].getDefiningOp()))
    return false;
  auto from = cast<ShapedType>(map.getInputs()[0].getType());
  Block &body = map.getRegion().front();
  Value value = body.getTerminator()->getOperand(0);
  for (Operation &op : llvm::reverse(body.without_terminator())) {
    if (!isa<arith::ExtFOp, arith::TruncFOp>(op) || value != op.getResult(0) ||
        !formatOf(value.getType()) || !formatOf(op.getOperand(0).getType()))
      return false;
    value = op.getOperand(0);
  }
  return formatOf(from.getElementType()) && map.getType().hasStaticShape() &&
         isStatic(map.getView(0)) && isStatic(map.getResultView()) &&
         map.getType().getNumElements() <=
             kMaxGrowth * from.getNumElements() + kSmallConstant;
}

/// The maps that write all of `op`'s result, if that can be a constant.
static SmallVector<MapOp> foldedMaps(Operation *op) {
  // A result that is returned must still be written by a kernel.
  if (!isa<MapOp, ConcatOp>(op) ||
      !llvm::all_of(op->getUsers(),
                    [](Operation *user) { return user->hasAttr("views"); }))
    return {};
  SmallVector<MapOp> maps;
  if (auto map = dyn_cast<MapOp>(op))
    maps = {map};
  else
    for (Value part : op->getOperands())
      maps.push_back(part.hasOneUse() ? part.getDefiningOp<MapOp>() : nullptr);
  return llvm::all_of(maps, canEvaluate) ? maps : SmallVector<MapOp>();
}

/// Writes what `map` makes of its constant into `folded`.
static LogicalResult evaluate(MapOp map, std::string &folded) {
  Operation *constant = map.getInputs()[0].getDefiningOp();
  SmallVector<std::pair<FloatFormat, FloatFormat>> conversions;
  for (Operation &op : map.getRegion().front().without_terminator())
    conversions.emplace_back(*formatOf(op.getOperand(0).getType()),
                             *formatOf(op.getResult(0).getType()));

  View result = map.getResultView();
  Addressing from(map.getView(0), result), to(result, result);
  int64_t fromBytes = elementBytes(constant->getResult(0)),
          toBytes = elementBytes(map);
  SharedBytes source = bytesOfConstant(constant);
  int64_t sourceElements = int64_t(source->size()) / fromBytes,
          elements = int64_t(folded.size()) / toBytes;
  auto indices = [&](Dim dim) {
    return llvm::seq(result.extent(dim).evaluate({}));
  };
  auto rows = indices(Rows), cols = indices(Cols);
  for (int64_t batch : indices(Batch)) {
    for (int64_t row : rows) {
      for (int64_t col : cols) {
        std::optional<int64_t> read = from.addressOf(batch, row, col);
        std::optional<int64_t> written = to.addressOf(batch, row, col);
        if (!read || !written)
          continue;
        if (*read < 0 || *read >= sourceElements || *written < 0 ||
            *written >= elements)
          return errorAt(map,
                         "the views copy element {0} of {1} to element {2} of "
                         "{3}; keep them within their tensors",
                         *read, sourceElements, *written, elements);
        uint32_t bits = 0;
        std::memcpy(&bits, source->data() + *read * fromBytes, fromBytes);
        for (auto [before, after] : conversions)
          bits = after.encode(before.decode(bits));
        std::memcpy(&folded[*written * toBytes], &bits, toBytes);
      }
    }
  }
  return success();
}

/// Equal for the maps that `evaluate` gives the same bytes.
static Attribute recipeOf(MapOp map) {
  auto constant = map.getInputs()[0].getDefiningOp<arith::ConstantOp>();
  SmallVector<Attribute> parts = {constant.getValue(), map->getAttrDictionary(),
                                  TypeAttr::get(map.getType())};
  // A host may give a resource other contents between two compiles.
  if (isa<DenseResourceElementsAttr>(constant.getValue()))
    parts.push_back(Builder(map).getI64IntegerAttr(
        int64_t(llvm::xxh3_64bits(*bytesOfConstant(constant)))));
  for (Operation &op : map.getRegion().front().without_terminator())
    parts.push_back(TypeAttr::get(op.getResult(0).getType()));
  return ArrayAttr::get(map.getContext(), parts);
}

static LogicalResult fold(Value whole, ArrayRef<MapOp> maps) {
  auto type = cast<RankedTensorType>(whole.getType());
  auto evaluateAll = [&]() -> FailureOr<std::string> {
    std::string folded(type.getNumElements() * elementBytes(whole), '\0');
    for (MapOp map : maps)
      if (failed(evaluate(map, folded)))
        return failure();
    return folded;
  };
  OpBuilder builder(whole.getDefiningOp());
  FailureOr<TypedAttr> value =
      ConstantPool::of(whole.getContext())
          .fold(builder.getArrayAttr(llvm::map_to_vector(maps, recipeOf)), type,
                evaluateAll);
  if (failed(value))
    return failure();
  whole.replaceAllUsesWith(
      arith::ConstantOp::create(builder, whole.getLoc(), *value));
  return success();
}

/// A few bytes of text can ask for a splat of any size. A resource is as large
/// as its file, and so needs no limit.
static LogicalResult requireRoomForConstants(func::FuncOp function) {
  Size bytes = 0;
  for (Operation &op : function.front()) {
    if (!isConstantTensor(&op) ||
        isa<DenseResourceElementsAttr>(cast<arith::ConstantOp>(op).getValue()))
      continue;
    bytes += product(sizesOf(op.getResult(0))) * elementBytes(op.getResult(0));
    if (bytes.constant() > kMaxConstantBytes)
      return errorAt(
          &op,
          "the constants up to here take {0} bytes, but the limit is {1}; "
          "write some as dense_resource, or pass them as {2} arguments",
          bytes, kMaxConstantBytes, kWeightAttr);
  }
  return success();
}

namespace {
struct FoldConstants : convopt::impl::FoldConstantsPassBase<FoldConstants> {
  void runOnOperation() override {
    for (func::FuncOp function : hostFunctionsOf(getOperation())) {
      if (failed(checkContractionsFormed(function)) ||
          failed(requireRoomForConstants(function)))
        return signalPassFailure();
      beginStage("packing constants", function.front().getOperations().size());
      for (Operation &op : function.front()) {
        if (SmallVector<MapOp> maps = foldedMaps(&op);
            !maps.empty() && failed(fold(op.getResult(0), maps)))
          return signalPassFailure();
        finishStep();
      }
      tile::eraseDeadOps(function.front());
    }
    beginStage("lowering kernels");
  }
};
} // namespace
