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

/// Issues `text` for each panel. Its operands are the panel's address, the map,
/// the coordinates, any im2col offsets, and any `barrier`.
static void issue(Emitter &emitter, GlobalAccess access,
                  TypedValue<SharedType> buffer, Int slot, const Tma &tma,
                  const Twine &text, Value barrier = {}) {
  SharedLayout layout = buffer.getType().getLayout();
  Dim along = layout.contiguous, lines = across(along);
  int shares = sharesOf(access);
  Int rank = shares > 1
                 ? Int{NVVM::ClusterId::create(emitter, emitter.getI32Type())}
                 : Int();
  Int start = emitter.add(emitter.multiply(slot, layout.bytes()),
                          emitter.multiply(rank, layout.panelBytes() / shares));
  for (int first = 0; first < layout.shape[along];
       first += layout.panelWidth()) {
    std::array<Int, 3> element = {
        emitter.multiply(emitter.intOf(access.getRow()), layout.shape[Rows]),
        emitter.multiply(emitter.intOf(access.getCol()), layout.shape[Cols]),
        emitter.intOf(access.getBatch())};
    element[along].constant += first;
    element[lines] = emitter.add(
        element[lines], emitter.multiply(rank, layout.shape[lines] / shares));
    Value panel = emitter.advance(
        emitter.scalars.lookup(buffer),
        emitter.add(start, {{}, layout.offsetOf(Coord::along(along, first))}),
        1);
    SmallVector<Value> operands = {
        LLVM::PtrToIntOp::create(emitter, emitter.getI32Type(), panel),
        tensorMapOf(emitter, access, buffer.getType())};
    std::string constraints = "r,l";
    for (auto [index, coordinate] :
         llvm::enumerate(coordinatesAt(emitter, tma.coordinates, element))) {
      bool isOffset = index >= tma.sizes.size();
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

LogicalResult tile::lower(Emitter &emitter, FetchOp op) {
  Expected<Tma> tma = planTma(op, op.getBuffer().getType().getLayout());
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
  issue(emitter, op, op.getBuffer(), slot, *tma, text,
        fullBarrier(emitter, op.getRing(), slot));
  return success();
}

/// Only the thread that has issued sends has any to wait for.
void tile::awaitSends(Emitter &emitter) {
  emitter.execute("cp.async.bulk.wait_group.read 0;");
}

LogicalResult tile::lower(Emitter &emitter, SendOp op) {
  Expected<Tma> tma = planTma(op, op.getBuffer().getType().getLayout());
  if (!tma)
    return report(op, tma.takeError());
  awaitSends(emitter);
  emitter.barrier();
  write(emitter, op.getValue(), op.getBuffer(), {},
        configOf(op)[Key::VectorBytes]);
  emitter.execute("fence.proxy.async.shared::cta;");
  emitter.barrier();
  emitter.onlyIf(emitter.below({emitter.threadNumber()}, {{}, 1}), [&] {
    size_t axes = tma->sizes.size();
    issue(emitter, op, op.getBuffer(), {}, *tma,
          "cp.async.bulk.tensor." + Twine(axes) +
              "d.global.shared::cta.bulk_group [$1, " + operandList(2, axes) +
              "], [$0];");
    emitter.execute("cp.async.bulk.commit_group;");
  });
  return success();
}
