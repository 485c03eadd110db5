// Fetches and sends: one TMA instruction for each panel of a buffer.

#include "Emitter.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace convopt;
using namespace convopt::tile;

/// The sums of `view`'s guards at an element.
static SmallVector<Value> coordinatesAt(Emitter &emitter, const View &view,
                                        std::array<Int, 3> element) {
  auto sums = llvm::map_to_vector(view.guards, [&](const Guard &guard) {
    return emitter.size(guard.offset, emitter.getI32Type());
  });
  for (auto [axes, index] : llvm::zip_equal(view.dims, element)) {
    for (const Axis &axis : llvm::reverse(axes)) {
      Int digit = index;
      if (&axis != &axes.front())
        std::tie(index, digit) = emitter.divide(index, axis.extent);
      for (auto [guard, sum] : llvm::enumerate(sums))
        sum = emitter.add(sum, emitter.multiply(digit, axis.weight(guard)));
    }
  }
  return llvm::map_to_vector(sums,
                             [&](Int sum) { return emitter.valueOf(sum); });
}

static Value tensorMapOf(Emitter &emitter, GlobalAccess access, Type buffer) {
  Attribute description = emitter.getArrayAttr(
      {emitter.getI32IntegerAttr(
           cast<BlockArgument>(access.getTensor()).getArgNumber()),
       emitter.getAttr<ViewAttr>(access.getView()), TypeAttr::get(buffer),
       emitter.getI32IntegerAttr(sharesOf(access))});
  Value &address = emitter.tensorMaps[description];
  if (!address)
    address = LLVM::PoisonOp::create(
        emitter, LLVM::LLVMPointerType::get(access.getContext()));
  return address;
}

/// "{$3, $4}"
static std::string operandList(size_t first, size_t count) {
  return "{" +
         llvm::join(
             llvm::map_range(llvm::seq(first, first + count),
                             [](size_t i) { return "$" + std::to_string(i); }),
             ", ") +
         "}";
}

namespace {
/// The part of a tile that one thread has TMA move.
struct Part {
  /// What the tensor map is made for.
  SharedType type;
  /// In shared memory.
  Value start;
  /// The first element's row, column and batch in the view.
  std::array<Int, 3> element;

  Part(Emitter &emitter, GlobalAccess access, TypedValue<SharedType> buffer)
      : type(buffer.getType()), start(emitter.scalars.lookup(buffer)) {
    Coord shape = type.getLayout().shape;
    element = {emitter.multiply(emitter.intOf(access.getRow()), shape[Rows]),
               emitter.multiply(emitter.intOf(access.getCol()), shape[Cols]),
               emitter.intOf(access.getBatch())};
    if (Value end = access.getEnd()) {
      Dim dim = Dim(*access.getStep());
      element[dim] = emitter.add(
          element[dim], emitter.multiply(emitter.shiftTo(end, shape[dim]), -1));
    }
  }
  /// Moves on by `count` parts, each `length` long and `bytes` large.
  void skip(Emitter &emitter, Int count, Dim dim, int length, int bytes) {
    start = emitter.advance(start, count, bytes);
    element[dim] = emitter.add(element[dim], emitter.multiply(count, length));
  }
};
} // namespace

/// Issues `text` for each panel. Its operands are the panel's address, the map,
/// the coordinates, any im2col offsets, and any `barrier`.
static void issue(Emitter &emitter, GlobalAccess access, const Part &part,
                  const Tma &tma, const Twine &text, Value barrier = {}) {
  SharedLayout layout = part.type.getLayout();
  for (int index : llvm::seq<int>(llvm::divideCeil(
           layout.shape[layout.contiguous], layout.panelWidth()))) {
    Part panel = part;
    panel.skip(emitter, {{}, index}, layout.contiguous, layout.panelWidth(),
               layout.panelBytes());
    SmallVector<Value> operands = {
        LLVM::PtrToIntOp::create(emitter, emitter.getI32Type(), panel.start),
        tensorMapOf(emitter, access, part.type)};
    std::string constraints = "r,l";
    for (auto [axis, coordinate] : llvm::enumerate(
             coordinatesAt(emitter, tma.coordinates, panel.element))) {
      bool isOffset = axis >= tma.sizes.size();
      operands.push_back(isOffset
                             ? arith::TruncIOp::create(
                                   emitter, emitter.getI16Type(), coordinate)
                             : coordinate);
      constraints += isOffset ? ",h" : ",r";
    }
    if (barrier) {
      operands.push_back(barrier);
      constraints += ",r";
    }
    emitter.execute(text, constraints, operands);
  }
}

LogicalResult tile::lower(Emitter &emitter, TmaLoadOp op) {
  SharedLayout layout = op.getBuffer().getType().getLayout();
  Expected<Tma> tma = planTma(op, layout);
  if (!tma)
    return report(op, tma.takeError());
  size_t axes = tma->sizes.size(), offsets = tma->lowerCorner.size();
  int shares = sharesOf(op);
  std::string text = llvm::formatv(
      "cp.async.bulk.tensor.{0}d.shared::cluster.global{1}.mbarrier::complete_"
      "tx::bytes{2} [$0], [$1, {3}], [${4}]{5}{6};",
      axes, tma->isIm2col() ? ".im2col" : "",
      shares > 1 ? ".multicast::cluster" : "", operandList(2, axes),
      2 + axes + offsets, offsets ? ", " + operandList(2 + axes, offsets) : "",
      shares > 1 ? ", " + std::to_string((1 << shares) - 1) : "");
  Int slot = emitter.intOf(op.getSlot());
  Part part(emitter, op, op.getBuffer());
  part.start = emitter.advance(part.start, slot, layout.bytes());
  if (Dim lines = across(layout.contiguous); shares > 1)
    part.skip(emitter, {NVVM::ClusterId::create(emitter, emitter.getI32Type())},
              lines, layout.shape[lines] / shares,
              layout.panelBytes() / shares);
  emitter.onlyIf(emitter.isLeader(), [&] {
    issue(emitter, op, part, *tma, text,
          fullBarrier(emitter, op.getRing(), slot));
  });
  return success();
}

/// Only the thread that has issued sends has any to wait for.
void tile::awaitSends(Emitter &emitter, int pending) {
  emitter.execute("cp.async.bulk.wait_group.read " + Twine(pending) + ";");
}

/// A part of a tile may be left out, so the slots are counted as they are used.
static Int takeSlot(Emitter &emitter, TypedValue<SharedType> buffer) {
  int slots = buffer.getType().getSlots();
  if (slots == 1)
    return {};
  Value &variable = emitter.storeSlots[buffer];
  if (!variable)
    variable = emitter.variable();
  Value slot = LLVM::LoadOp::create(emitter, emitter.getI32Type(), variable);
  LLVM::StoreOp::create(emitter, emitter.divide({slot, 1}, slots).second.value,
                        variable);
  return {slot};
}

LogicalResult tile::lower(Emitter &emitter, TmaStoreOp op) {
  SharedType buffer = op.getBuffer().getType();
  SharedLayout slab = slabOf(buffer.getLayout());
  Expected<Tma> tma = planTma(op, slab);
  if (!tma)
    return report(op, tma.takeError());
  int warps = warpsOf(op), groups = warps / kWarpgroupWarps,
      slabs = shapeOf(op.getValue())[Rows] / kWarpgroupRows;
  if (!isWarpgroupSum(op.getValue(), warps))
    return errorAt(op, "a TMA store needs a tile that whole warpgroups hold in "
                       "wgmma's layout");

  Int group = {emitter.warpgroupAmong(warps)},
      slot = takeSlot(emitter, op.getBuffer());
  awaitSends(emitter, buffer.getSlots() - 1);
  emitter.meetWarpgroup(warps);
  write(emitter, op.getValue(), op.getBuffer(), slot,
        configOf(op)[Key::VectorBytes]);
  emitter.execute("fence.proxy.async.shared::cta;");
  emitter.meetWarpgroup(warps);
  Int member =
      emitter.divide({emitter.threadNumber()}, kWarpgroupThreads).second;
  emitter.onlyIf(emitter.below(member, {{}, 1}), [&] {
    size_t axes = tma->sizes.size();
    for (int first = 0; first < slabs; first += groups) {
      Part part(emitter, op, op.getBuffer());
      part.type = SharedType::get(1, buffer.getElementType(), slab);
      part.start =
          emitter.advance(part.start, slot, buffer.getLayout().bytes());
      part.skip(emitter, {group.value, first}, Rows, kWarpgroupRows,
                slab.bytes());
      issue(emitter, op, part, *tma,
            "cp.async.bulk.tensor." + Twine(axes) +
                "d.global.shared::cta.bulk_group [$1, " + operandList(2, axes) +
                "], [$0];");
    }
    emitter.execute("cp.async.bulk.commit_group;");
  });
  return success();
}
