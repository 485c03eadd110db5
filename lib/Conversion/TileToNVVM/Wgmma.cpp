// A multiply, as one block of PTX: the fence, the wgmmas and the commit.
//
// NVVM's own op cannot take A from registers, and its wait carries no values.
// Here every accumulator is tied to the block that starts the product and to
// the one that waits for it, so LLVM can move nothing across either.

#include "Emitter.h"

#include "convopt/Dialect/Tile/ElementTypes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;
using namespace convopt::tile;

/// Tells wgmma where an operand's lines lie, from the tile's `first` row on.
static Value descriptorOf(Emitter &emitter, Value buffer,
                          const SharedLayout &layout, Value slot, Value first) {
  Int offset = emitter.multiply(emitter.intOf(slot), layout.bytes());
  if (first)
    offset = emitter.add(
        offset,
        emitter.multiply({first}, layout.offsetOf({kWarpgroupRows, 0})));
  Value address = LLVM::PtrToIntOp::create(
      emitter, emitter.getI32Type(),
      emitter.advance(emitter.scalars.lookup(buffer), offset, 1));
  address = arith::AndIOp::create(
      emitter, arith::ShRUIOp::create(emitter, address, emitter.i32(4)),
      emitter.i32(0x3FFF));

  // All in units of 16 bytes: from one panel to the next, and over eight lines.
  uint64_t leading = layout.contiguous == Rows ? layout.panelBytes() / 16 : 1,
           stride = layout.panelWidth() * layout.elementBytes / 2;
  uint64_t mode = 4 - layout.swizzle.bits;
  Type i64 = emitter.getI64Type();
  return arith::OrIOp::create(
      emitter, arith::ExtUIOp::create(emitter, i64, address),
      emitter.constant(leading << 16 | stride << 32 | mode << 62, i64));
}

namespace {
/// The operands of a block of inline PTX, whose results are the accumulators.
class AsmOperands {
public:
  explicit AsmOperands(size_t sums) : constraints(sums, "=f"), count(sums) {}

  std::string add(Value value, const Twine &constraint) {
    values.push_back(value);
    constraints.push_back(constraint.str());
    return "$" + std::to_string(count++);
  }
  /// Makes the results start from `sums`.
  void tie(Emitter &emitter, const Fragment &sums) {
    for (auto [index, element] : llvm::enumerate(sums.elements))
      add(emitter.scalar(element, sums.type), Twine(index));
  }
  void emit(Emitter &emitter, StringRef text, Fragment &result) {
    SmallVector<Type> types(result.elements.size(), result.type);
    result.elements = emitter.unpack(
        emitter.ptx(text, llvm::join(constraints, ",") + ",~{memory}", types,
                    values),
        result.type);
  }

private:
  SmallVector<std::string> constraints;
  SmallVector<Value> values;
  size_t count;
};
} // namespace

Value tile::roundForWgmma(Emitter &emitter, Element element) {
  return NVVM::ConvertFloatToTF32Op::create(
      emitter, emitter.getI32Type(),
      emitter.scalar(element, emitter.getF32Type()), NVVM::FPRoundingMode::RN);
}

/// The four registers of one slice of A.
static std::string registersOf(Emitter &emitter, AsmOperands &operands,
                               const Fragment &a, Coord corner, int second) {
  SmallVector<std::string> names;
  const OperandInfo &type = infoOf(*operandsOf(a.type));
  int half = 128 / type.bits;
  for (Coord step : {Coord{0, 0}, {second, 0}, {0, half}, {second, half}}) {
    Coord place = corner + step;
    Value word = type.isRounded ? roundForWgmma(emitter, a[place])
                                : packOperand(emitter, a, place);
    names.push_back(operands.add(word, "r"));
  }
  return "{" + llvm::join(names, ", ") + "}";
}

static bool isZero(Value tile) {
  auto splat = tile.getDefiningOp<SplatOp>();
  auto constant = splat
                      ? splat.getValue().getDefiningOp<arith::ConstantFloatOp>()
                      : nullptr;
  return constant && constant.value().isZero();
}

LogicalResult tile::lower(Emitter &emitter, AsyncDotOp op) {
  int warps = warpsOf(op);
  auto shared = dyn_cast<SharedType>(op.getA().getType());
  // Only from registers can the first operand's rows come in another order.
  int run = shared ? 1 : runOf(layoutOf(op.getA()));
  if (!targetOf(op).architecture->hasWgmma() || !isWarpgroupSum(op, warps, run))
    return errorAt(op, "wgmma needs sm_90a, and a sum that whole warpgroups "
                       "hold in its layout");
  Fragment &result = emitter.define(op);
  AsmOperands operands(result.elements.size());
  bool startsAtZero = isZero(op.getC());
  if (!startsAtZero)
    operands.tie(emitter, emitter.fragment(op.getC()));

  MmaRows rows(result);
  SharedLayout b = op.getLayoutOfB();
  std::string firstA =
      shared ? operands.add(descriptorOf(emitter, op.getA(), shared.getLayout(),
                                         op.getASlot(),
                                         emitter.warpgroupAmong(warps)),
                            "l")
             : "";
  std::string firstB =
      operands.add(descriptorOf(emitter, op.getB(), b, op.getBSlot(), {}), "l");

  Operands type = *operandsOf(op.getB().getType().getElementType());
  std::string transposes;
  if (infoOf(type).isTransposable)
    transposes = llvm::formatv(
        "{0}, {1}",
        shared ? (shared.getContiguous() == Rows ? ", 1" : ", 0") : "",
        int(b.contiguous == Rows));

  std::string text = "{\n\t.reg .b64 a, b;\n\t.reg .b32 low, high;\n\t"
                     "wgmma.fence.sync.aligned;\n\t";
  auto advance = [&](StringRef name, StringRef first, SharedType buffer,
                     Coord place) {
    // wgmma applies the swizzle itself.
    SharedLayout layout = buffer.getLayout();
    layout.swizzle = {};
    // Nothing carries into the high word. ptxas adds 64 bits in one instruction
    // to a descriptor that changes with the slot, but in three to a fixed one.
    text +=
        llvm::formatv(buffer.getSlots() > 1 ? "add.s64 {0}, {1}, {2};\n\t"
                                            : "mov.b64 {{low, high}, {1};\n\t"
                                              "add.s32 low, low, {2};\n\t"
                                              "mov.b64 {0}, {{low, high};\n\t",
                      name, first, layout.offsetOf(place) / 16);
  };
  int depth = sliceDepth(Atom::Wgmma, type), cols = shapeOf(op)[Cols],
      terms = (shared ? shared.getLayout().shape : shapeOf(op.getA()))[Cols];
  for (int k = 0; k < terms; k += depth) {
    advance("b", firstB, op.getB().getType(),
            op.getTransposed() ? Coord{k, 0} : Coord{0, k});
    for (auto [number, row] : llvm::enumerate(rows.firsts)) {
      if (shared)
        advance("a", firstA, shared, {row, k});
      // The layout numbers the registers as wgmma does.
      auto sums = llvm::map_range(llvm::seq(cols / 2), [&](int i) {
        return "$" + std::to_string(number * cols / 2 + i);
      });
      text += llvm::formatv(
          "wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{"
          "2} {{{3}}, {4}, b, {5}, 1, 1{6};\n\t",
          cols, depth, infoOf(type).name, llvm::join(sums, ", "),
          shared ? "a"
                 : registersOf(emitter, operands, emitter.fragment(op.getA()),
                               {row, k}, rows.second),
          int(k > 0 || !startsAtZero), transposes);
    }
  }
  operands.emit(emitter, text + "wgmma.commit_group.sync.aligned;\n\t}",
                result);
  return success();
}

/// The await of the product that `retire` waits for, if that product is to
/// overlap arithmetic.
static AwaitOp overlappedAwait(DotWaitOp retire) {
  auto product = retire.getSum().getDefiningOp<AsyncDotOp>();
  if (!product || product->getBlock() != retire->getBlock() ||
      retire.getPending() > 0)
    return {};
  // A branch ends a basic block by itself.
  for (Operation *op = retire->getPrevNode();
       op != product && op->getNumRegions() == 0; op = op->getPrevNode())
    if (op->hasTrait<OpTrait::Elementwise>() && isTile(op->getResultTypes()[0]))
      return product.getBSlot().getDefiningOp<AwaitOp>();
  return {};
}

static bool isCarried(Value tile) {
  auto convert = tile.getDefiningOp<ConvertOp>();
  return isa<BlockArgument>(convert ? convert.getSource() : tile);
}

/// LLVM takes a carried operand for dead once its product has started, and
/// would compute the next step's into the same registers. So the wait uses it
/// too.
static void keepCarriedOperand(Emitter &emitter, AsmOperands &operands,
                               DotWaitOp wait) {
  auto product = wait.getSum().getDefiningOp<AsyncDotOp>();
  if (!product || !isCarried(product.getA()))
    return;
  MmaRows rows(emitter.fragment(product));
  Value a = product.getA();
  int depth = sliceDepth(Atom::Wgmma, *operandsOf(getElementTypeOrSelf(a)));
  for (int k = 0; k < shapeOf(a)[Cols]; k += depth)
    for (int row : rows.firsts)
      registersOf(emitter, operands, emitter.fragment(a), {row, k},
                  rows.second);
}

LogicalResult tile::lower(Emitter &emitter, DotWaitOp op) {
  // Within a basic block, ptxas hoists a wait above all that does not depend on
  // it. The loop of an await that has already passed ends the block.
  if (AwaitOp await = overlappedAwait(op))
    emitter.clone(*emitter.awaits.at(await));
  const Fragment &sum = emitter.fragment(op.getSum());
  AsmOperands operands(sum.elements.size());
  operands.tie(emitter, sum);
  keepCarriedOperand(emitter, operands, op);
  operands.emit(emitter,
                "wgmma.wait_group.sync.aligned " +
                    std::to_string(op.getPending()) + ";",
                emitter.define(op));
  return success();
}
