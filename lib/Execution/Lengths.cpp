#include "Lengths.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Operation.h"
#include "llvm/ADT/ScopeExit.h"

#include <set>

using namespace convopt;
using Kind = BufferRef::Kind;

/// Gives lengths above 2^28, which still leave room for a program's arithmetic.
constexpr uint8_t kLengthByte = 0x10;

Error convopt::setFullLengths(const Invocation &invocation) {
  for (auto [spec, tensor] : llvm::zip_equal(invocation.function().arguments,
                                             invocation.operands().arguments))
    if (spec.type == ElementType::I32)
      if (Error error = invocation.executable().device().fill(
              tensor.address(), kLengthByte,
              tensor.placement().span() * bytesOf(spec.type)))
        return error;
  return Error::success();
}

/// The argument that `tensor` is, or that its first operand leads back to.
static DeviceTensor *argumentBehind(mlir::Value tensor, Operands &operands) {
  while (mlir::Operation *op = tensor.getDefiningOp()) {
    if (op->getNumOperands() == 0)
      return nullptr;
    tensor = op->getOperand(0);
  }
  return &operands.arguments[llvm::cast<mlir::BlockArgument>(tensor)
                                 .getArgNumber()];
}

/// A `?` is taken for that of the argument behind the tensor.
static int64_t extentOf(mlir::Value tensor, unsigned axis, Operands &operands) {
  int64_t extent =
      llvm::cast<mlir::ShapedType>(tensor.getType()).getDimSize(axis);
  DeviceTensor *argument = argumentBehind(tensor, operands);
  if (mlir::ShapedType::isStatic(extent) || !argument)
    return extent;
  ArrayRef<int64_t> shape = argument->placement().shape();
  return axis < shape.size() ? shape[axis] : 0;
}

enum List : uint8_t { kKeyOffsets, kQueryOffsets, kTable };

/// Those are attention's last operands, from the end. Its gradients have no
/// table.
static mlir::Value operandOf(mlir::Operation &op, List list) {
  StringRef name = op.getName().getStringRef();
  if (name != "convopt.attention" &&
      (name != "convopt.attention_grad" || list == kTable))
    return {};
  ArrayRef<int> counts =
      op.getAttrOfType<mlir::DenseI32ArrayAttr>("operandSegmentSizes");
  counts = counts.drop_back(list);
  return counts.back() ? op.getOperand(llvm::sum_of(counts) - 1)
                       : mlir::Value();
}

static bool isPagedOrPacked(mlir::Operation &op) {
  return operandOf(op, kTable) || operandOf(op, kQueryOffsets);
}

bool convopt::takesPagesOrOffsets(mlir::Operation *function) {
  return function &&
         llvm::any_of(function->getRegion(0).getOps(), isPagedOrPacked);
}

Error convopt::setPagesAndOffsets(mlir::Operation *function,
                                  Operands &operands) {
  if (!function)
    return Error::success();
  for (mlir::Operation &op : llvm::make_filter_range(
           function->getRegion(0).getOps(), isPagedOrPacked)) {
    auto layout = op.getAttrOfType<mlir::StringAttr>("layout");
    unsigned length = layout && layout == "blhd" ? 0 : 1;
    for (List list : {kTable, kQueryOffsets, kKeyOffsets}) {
      mlir::Value integers = operandOf(op, list);
      unsigned tensor = list != kQueryOffsets;
      DeviceTensor *argument =
          integers ? argumentBehind(integers, operands) : nullptr;
      if (!argument || argument->elementType() != ElementType::I32 ||
          !argument->placement().isDense())
        continue;
      int64_t all =
          std::max<int64_t>(1, extentOf(op.getOperand(tensor),
                                        list == kTable ? 0 : length, operands));
      Elements numbers(ElementType::I32, argument->placement().count());
      for (int64_t i = 0; i < numbers.size(); ++i)
        numbers.set(i,
                    list == kTable
                        ? i % all
                        : i * all / std::max<int64_t>(numbers.size() - 1, 1));
      if (Error error = argument->write(std::move(numbers)))
        return error;
    }
  }
  return Error::success();
}

namespace {
/// Follows the integer arguments through a call's buffers.
class Integers {
public:
  explicit Integers(const Invocation &invocation)
      : sizes(invocation.operands().sizes) {
    const Function &function = invocation.function();
    for (auto [index, spec] : llvm::enumerate(function.arguments))
      if (spec.type == ElementType::I32)
        places.emplace(Kind::Argument, index, 0);
    for (const WeightCopy &copy : function.preparation.copies)
      if (function.arguments[copy.argument].type == ElementType::I32) {
        places.emplace(Kind::Packed, 0, copy.offset);
        haveMoved = true;
      }
  }

  /// Whether the launch computes from them and from constants alone. If so,
  /// its results join them.
  bool follow(const Launch &launch) {
    auto isInteger = [&](const BufferRef &buffer) {
      return places.contains(placeOf(buffer));
    };
    bool derives = llvm::any_of(launch.read(), isInteger) &&
                   llvm::all_of(launch.read(), [&](const BufferRef &buffer) {
                     return isInteger(buffer) || buffer.kind == Kind::Constant;
                   });
    for (const BufferRef &buffer : launch.written()) {
      if (derives)
        places.insert(placeOf(buffer));
      else
        places.erase(placeOf(buffer));
    }
    haveMoved |= derives;
    return derives;
  }

  /// Whether any lie outside the arguments.
  bool haveMoved = false;

private:
  using Place = std::tuple<Kind, unsigned, int64_t>;
  Place placeOf(const BufferRef &buffer) const {
    return {buffer.kind, buffer.index, buffer.offset.evaluate(sizes)};
  }

  ArrayRef<int64_t> sizes;
  std::set<Place> places;
};
} // namespace

Error convopt::deriveLengths(const Invocation &invocation) {
  const Emulator &emulator = *invocation.executable().device().emulator();
  llvm::scope_exit restore(emulator.selectAllBlocks);
  Integers integers(invocation);
  for (const Launch &launch :
       llvm::concat<const Launch>(invocation.function().preparation.launches,
                                  invocation.variant().launches)) {
    uint64_t grid = launch.blocks.evaluate(invocation.operands().sizes);
    // An empty grid is never launched.
    if (grid == 0)
      continue;
    auto blocks = llvm::to_vector(
        llvm::seq<uint64_t>(integers.follow(launch) ? grid : 0));
    emulator.selectBlocksOnce(
        invocation.executable().program().kernels[launch.kernel].name.c_str(),
        blocks.data(), blocks.size());
  }
  return integers.haveMoved ? invocation.run() : Error::success();
}
