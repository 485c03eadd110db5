#include "convopt/Dialect/Tile/Kernel.h"

#include "convopt/Dialect/Tile/ElementTypes.h"
#include "convopt/Schedule/Resources.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;
using namespace convopt::tile;

SmallVector<std::pair<Value, OpOperand *>, 2> AsyncDotOp::getBuffers() {
  SmallVector<std::pair<Value, OpOperand *>, 2> buffers;
  if (isa<SharedType>(getA().getType()))
    buffers.emplace_back(getA(), &getASlotMutable());
  buffers.emplace_back(getB(), &getBSlotMutable());
  return buffers;
}

Operation *AsyncDotOp::getWait() {
  Operation *user = *this;
  while (isa<AsyncDotOp>(user))
    user = *user->user_begin();
  return user;
}

/// The hardware writes the sum's registers until a wait says that it is done.
static bool isAwaited(AsyncDotOp product) {
  if (!product->hasOneUse())
    return false;
  OpOperand &use = *product->use_begin();
  auto next = dyn_cast<AsyncDotOp>(use.getOwner());
  return use.getOwner()->getBlock() == product->getBlock() &&
         (next ? &use == &next.getCMutable() : isa<DotWaitOp>(use.getOwner()));
}

LogicalResult AsyncDotOp::verify() {
  Type right = getB().getType().getElementType();
  std::optional<Operands> operands = operandsOf(right);
  if (!operands)
    return emitOpError("cannot multiply ")
           << right << "; use " << listOperandTypes();
  for (auto [buffer, slot] : getBuffers()) {
    SharedLayout layout = cast<SharedType>(buffer.getType()).getLayout(),
                 expected = layout;
    expected.useHardwareSwizzle();
    if (layout.swizzle != expected.swizzle || !layout.swizzle.bits ||
        ((layout.contiguous == Rows || getTransposed()) &&
         !infoOf(*operands).isTransposable))
      return emitOpError("needs buffers with the hardware's swizzle, and along "
                         "the reduction unless they hold 16 bits");
  }
  auto shared = dyn_cast<SharedType>(getA().getType());
  Coord a = shared ? shared.getLayout().shape : shapeOf(getA()),
        b = getLayoutOfB().shape;
  Coord c = shapeOf(getC());
  if (a[Cols] > b[Cols] || c[Rows] != a[Rows] || c[Cols] > b[Rows] ||
      !hasLayout(getC()) || (!shared && !hasLayout(getA())))
    return emitOpError("needs shapes MxK, NxK and MxN, with layouts");
  Type left = shared ? shared.getElementType() : getElementTypeOrSelf(getA());
  if (left != right || !getElementTypeOrSelf(getC()).isF32())
    return emitOpError(
               "needs operands of one element type and an f32 sum, but has ")
           << left << ", " << right << " and " << getElementTypeOrSelf(getC());
  if (!isAwaited(*this))
    return emitOpError("needs one use, in its own block: a tile.dot_wait, or "
                       "the sum of another tile.async_dot");
  return success();
}

int WarpSpecializeOp::getWarpgroups() {
  int groups = 1;
  for (RoleOp role : getOps<RoleOp>())
    groups = std::max<int>(groups, role.getEnd());
  return groups;
}

LogicalResult WarpSpecializeOp::verifyRegions() {
  if (!isa_and_present<func::ReturnOp>((*this)->getNextNode()))
    return emitOpError("must be the last op before the kernel's return; move "
                       "what follows into a role");
  SmallVector<int> owners(getWarpgroups());
  int share = launchRegisters(getThreads()), registers = 0;
  for (Operation &op : *getBody()) {
    auto role = dyn_cast<RoleOp>(op);
    if (!role)
      return op.emitOpError("must be within a tile.role");
    for (unsigned group : llvm::seq(role.getFirst(), role.getEnd()))
      ++owners[group];
    registers += role.getWarpgroups() * kWarpgroupWarps * kWarpSize *
                 int(role.getRegisters().value_or(share));
  }
  for (auto [group, count] : llvm::enumerate(owners))
    if (count != 1)
      return emitOpError("needs one role for each warpgroup, but warpgroup ")
             << group << " has " << count;
  // A role that asks for more than the others have given up waits for ever.
  if (registers > share * getThreads())
    return emitOpError("has roles that take ")
           << registers << " registers, but its " << getThreads()
           << " threads start with " << share << " each, or "
           << share * getThreads() << "; give a role fewer";
  return success();
}

LogicalResult RoleOp::verify() {
  if (getFirst() >= getEnd())
    return emitOpError("needs at least one warpgroup");
  if (getElected() && getApart())
    return emitOpError("is one elected thread, which cannot work apart");
  if (!getElected() && int(getEnd()) > kMaxTileWarpgroups)
    return emitOpError("must be elected, or lie within the first ")
           << kMaxTileWarpgroups << " warpgroups";
  if (uint32_t registers = getRegisters().value_or(0); registers % 8 != 0)
    return emitOpError("needs a multiple of 8 registers, but has ")
           << registers;
  return success();
}

int tile::warpsOf(Operation *op) {
  auto role = op->getParentOfType<RoleOp>();
  if (role)
    return role.getWarps();
  Config config = configOf(op);
  return isa_and_present<ApplyOp, UpdateOp>(op->getParentOp())
             ? config.prologueWarps()
             : config.warps();
}

int tile::threadsOf(Operation *kernel) {
  auto roles = kernel->getRegion(0).getOps<WarpSpecializeOp>();
  return roles.empty() ? configOf(kernel).warps() * kWarpSize
                       : (*roles.begin()).getThreads();
}

int tile::sharesOf(GlobalAccess access) {
  return access.getCommon() ? configOf(access)[Key::Cluster] : 1;
}

bool tile::isWarpgroupSum(Value tile, int warps, int run) {
  // A sum's layout is the same for all operands.
  return warps % kWarpgroupWarps == 0 &&
         shapeOf(tile)[Rows] % (16 * warps) == 0 &&
         layoutOf(tile) == mmaLayouts(Operands::F16, {warps, 1}, run).c;
}

SharedLayout tile::slabOf(SharedLayout buffer) {
  buffer.shape[Rows] = kWarpgroupRows;
  return buffer;
}

Expected<Tma> tile::planTma(GlobalAccess access, const SharedLayout &layout) {
  GlobalType tensor = access.getTensor().getType();
  if (!storedTypeOf(tensor.getElementType()))
    return makeError("it holds {0}, but a tensor map takes {1}",
                     tensor.getElementType(), listElementTypes());
  if (access.getEnd() && !access.getStep())
    return makeError("its rows end at a length");
  return Tma::plan(access.getView(), tensor.getAlignment(), layout,
                   sharesOf(access));
}

int tile::bytesBroughtBy(TmaLoadOp load) {
  SharedLayout layout = load.getBuffer().getType().getLayout();
  if (layout.pitch)
    layout.shape[Rows] = *load.getView().extent(Rows).constant();
  return layout.bytes();
}

bool tile::isProducersTile(GlobalAccess access, const SharedLayout &layout) {
  return configOf(access)[Key::Producer] &&
         (access.getStep() ||
          !llvm::errorToBool(planTma(access, layout).takeError()));
}

static LogicalResult verifyTma(GlobalAccess access, SharedType buffer,
                               const SharedLayout &moved) {
  if (access.getEnable() ||
      (access.getEnd() && access.getStep() == moved.contiguous) ||
      access.getTensor().getType().getElementType() != buffer.getElementType())
    return access.emitOpError(
        "needs the tensor's element type, and has no condition, and no end "
        "along its contiguous dimension");
  if (Error error = planTma(access, moved).takeError())
    return access.emitOpError("cannot use TMA on this view: ")
           << llvm::toString(std::move(error));
  if (moved.pitch &&
      access.getView().extent(Rows).constant() > moved.shape[Rows])
    return access.emitOpError("needs room for all rows of a halo");
  return success();
}

LogicalResult TmaLoadOp::verify() {
  return verifyTma(*this, getBuffer().getType(),
                   getBuffer().getType().getLayout());
}

LogicalResult TmaStoreOp::verify() {
  SharedType buffer = getBuffer().getType();
  if (!hasLayout(getValue()) ||
      shapeOf(getValue()) != buffer.getLayout().shape ||
      getElementTypeOrSelf(getValue()) != buffer.getElementType())
    return emitOpError("needs a tile with a layout, that fills the buffer");
  // Slabs then follow one another in the buffer, whichever way it lies.
  SharedLayout layout = buffer.getLayout();
  if (layout.elementBytes != 2 || layout.shape[Rows] % kWarpgroupRows != 0 ||
      (layout.contiguous == Cols && layout.panelWidth() != layout.shape[Cols]))
    return emitOpError("needs 16-bit elements, in a multiple of 64 rows that "
                       "are one panel wide");
  return verifyTma(*this, buffer, slabOf(layout));
}
