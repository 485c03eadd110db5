#include "Nest.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace convopt;

/// Threads share a window of so many taps, if it overlaps no other.
constexpr int64_t kSharedTaps = 32;

static Nest emptyNest(ReducingOp op) {
  return {coordinatesOf(sizesOf(op.getInput())),
          coordinatesOf(sizesOf(op->getResult(0)))};
}

static Nest nestOver(ReducingOp op, ArrayRef<unsigned> reduced) {
  Nest nest = emptyNest(op);
  for (auto [axis, size] : llvm::enumerate(sizesOf(op.getInput())))
    nest.add(llvm::is_contained(reduced, axis) ? Loop::Reduced : Loop::Kept,
             axis, size);
  return nest;
}

static Nest nestOf(SoftmaxOp op) { return nestOver(op, op.getReducedAxis()); }

static Nest nestOf(ReduceOp op) {
  Nest nest = nestOver(op, op.getReducedAxes());
  unsigned axis = 0;
  for (Loop &loop : nest.loops)
    if (loop.isKept() && !op.keepsAxes())
      loop.result = coordinate(loop.input.name, loop.input.extent, axis++);
  return nest;
}

static Nest nestOf(NormOp op) {
  Nest nest = nestOver(op, op.getReducedAxes());
  if (std::optional<uint64_t> groups = op.getGroups()) {
    unsigned axis = op.getAffineAxes().front();
    Loop &group = nest.loops[axis];
    int64_t width = *group.input.extent.constant() / *groups;
    group = {Loop::Kept, coordinate("g", *groups, axis, width)};
    nest.add(Loop::InGroup, axis, width);
  }
  return nest;
}

/// Result p of P starts somewhere after p floor(H / P), so its taps run from
/// there, and a guard picks the inputs h that are its own:
///
///   (h + 1) P > p H  and  h P < (p + 1) H
static void addBins(Nest &nest, unsigned axis, const Size &inputs,
                    int64_t bins) {
  int64_t step = bins == 1 ? 0 : *inputs.constant() / bins,
          rest = bins == 1 ? 0 : *inputs.constant() % bins;
  nest.add(Loop::Kept, axis, bins);
  nest.add(Loop::Reduced, axis, inputs - (bins - 1) * step);
  Axis &bin = nest.loops.end()[-2].input, &tap = nest.loops.back().input;
  bin.setWeight(axis, step);
  if (rest == 0)
    return;
  unsigned guard = nest.input.addGuard(bins - 1, inputs + bins - 1);
  nest.counted.guards.push_back(nest.input.guards.back());
  bin.setWeight(guard, -rest);
  tap.setWeight(guard, bins);
}

static void addWindow(Nest &nest, unsigned axis, const Window &window,
                      bool countsPads) {
  nest.add(Loop::Kept, axis, nest.result.guards[axis].extent);
  nest.loops.back().input.setWeight(axis, window.stride);
  nest.add(Loop::Reduced, axis, window.taps, window.dilation);
  nest.input.guards[axis].offset = -window.padBefore;
  nest.counted.guards[axis] =
      countsPads ? Guard{0, window.padded()} : nest.input.guards[axis];
}

static Nest nestOf(PoolOp op) {
  Nest nest = emptyNest(op);
  AxisOrder order = op.getOrder();
  SmallVector<Size> input = order.toLogical(sizesOf(op.getInput())),
                    result = order.toLogical(sizesOf(op));
  SmallVector<Window> windows = op.getWindows();
  bool overlaps = false;
  for (auto [logical, extent] : llvm::enumerate(input)) {
    unsigned axis = order.positionOf(logical);
    if (logical < AxisOrder::kSpatial) {
      nest.add(Loop::Kept, axis, extent);
    } else if (windows.empty()) {
      addBins(nest, axis, extent, *result[logical].constant());
    } else {
      const Window &window = windows[logical - AxisOrder::kSpatial];
      addWindow(nest, axis, window, op.getCountPads());
      overlaps |= window.span() > window.stride && result[logical] != 1;
    }
  }
  Size taps = 1;
  for (const Loop &loop : nest.loops)
    taps *= loop.isKept() ? 1 : loop.input.extent;
  nest.hasWindows =
      overlaps ||
      (taps.constant() > 0 && taps.constant() < kSharedTaps &&
       product(ArrayRef(result).drop_front(AxisOrder::kSpatial)) != 1);
  return nest;
}

Nest convopt::nestOf(ReducingOp op) {
  return llvm::TypeSwitch<Operation *, Nest>(op)
      .Case<NormOp, PoolOp, ReduceOp, SoftmaxOp>(
          [](auto named) { return ::nestOf(named); });
}

Size convopt::extentOf(ArrayRef<Loop> loops) {
  return product(llvm::map_to_vector(
      loops, [](const Loop &loop) { return loop.input.extent; }));
}

View convopt::arranged(View base, const Arrangement &loops, Axis Loop::*side) {
  for (auto [axes, each] : llvm::zip_equal(base.dims, loops))
    for (const Loop &loop : each)
      axes.push_back(loop.*side);
  for (Dim dim : {Rows, Cols})
    if (base.dims[dim].empty())
      base.dims[dim].push_back({dim == Rows ? "i" : "j", 1, 0});
  return base;
}

Destination convopt::scratchFor(MLIRContext *context, const Arrangement &loops,
                                ArrayRef<Loop> dense) {
  Arrangement placed = loops;
  for (Loop &loop :
       llvm::concat<Loop>(placed[Rows], placed[Cols], placed[Batch])) {
    const Loop *own = llvm::find_if(dense, [&](const Loop &each) {
      return each.input.name == loop.input.name;
    });
    loop.input = {loop.input.name, loop.input.extent,
                  own == dense.end() ? 0 : extentOf({own + 1, dense.end()})};
  }
  Size elements = extentOf(dense);
  return {tensorType(elements, Float32Type::get(context)),
          {elements},
          arranged({}, placed, &Loop::input)};
}

Loops convopt::joined(ArrayRef<Loop> outer, ArrayRef<Loop> inner) {
  return llvm::to_vector<0>(llvm::concat<const Loop>(outer, inner));
}
