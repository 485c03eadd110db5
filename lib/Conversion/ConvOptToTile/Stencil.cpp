// A stencil's tiling: a block takes one patch, and `tile_n` of its columns.
//
//   pixels = load(a); weights = load(b)
//   for each outer tap:
//     for each inner tap, unrolled:
//       sum += unfold(pixels, tap) * unfold(weights, tap)
//
// A thread's rows lie along the axis of the inner taps. Neighbouring taps then
// unfold mostly the same addresses, each of which is read once: the window
// slides through registers. With `sums_batches`, all that is a loop over the
// block's share of the patches.
//
// Threads can lie across rows only in powers of two, which a filter gradient's
// 49 are not. Each thread then holds all rows, and the threads share out the
// lines of the patch instead. Their parts are further columns of the sum, which
// are added at the end.

#include "WorkLoop.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

/// Where the weights of the footprint's taps lie in a tile that is `width`
/// wide.
static View weightsOf(const View &footprint, int width) {
  View weights = {.dims = footprint.dims};
  weights.dims[Rows].clear();
  for (auto [weight, tap] :
       llvm::zip_equal(weights.dims[Batch], footprint.dims[Batch])) {
    weight.stride = width;
    for (const Axis &inner : footprint.dims[Batch])
      if (inner.stride.constant() < tap.stride.constant())
        weight.stride *= inner.extent;
  }
  return weights;
}

/// Makes columns of every `parts` neighbouring lines of taps.
static void shareLines(View &view, int parts) {
  if (parts == 1)
    return;
  unsigned lines = view.dims[Batch].size() - 2;
  Axis outer = view.splitAxis(Batch, lines, parts);
  view.dims[Cols].insert(view.dims[Cols].begin(),
                         std::exchange(view.dims[Batch][lines], outer));
}

/// Takes `taken` taps along the sliding axis out of the footprint's batches,
/// and returns their offsets.
static SmallVector<Size> takeInnerTaps(View &footprint, int64_t taken) {
  auto &axes = footprint.dims[Batch];
  int64_t taps = *axes.back().extent.constant();
  auto offsets = llvm::map_to_vector(
      llvm::seq(taken), [&](int64_t tap) { return axes.back().stride * tap; });
  if (taken < taps)
    axes.back() = footprint.splitAxis(Batch, axes.size() - 1, taken);
  else
    axes.pop_back();
  return offsets;
}

/// Adds the products of the patch at `index` to `sum`.
static Value addPatch(KernelBuilder &builder, StencilOp op, TileIndex index,
                      Value sum) {
  Coord shape = tile::shapeOf(sum);
  int width = builder.getConfig()[Key::TileN];
  Value zero = builder.size(0), pixels = builder.stream(0, index),
        weights = builder.stream(1, index);

  View windows = op.getFootprint(), taps = weightsOf(windows, width);
  for (View *view : {&windows, &taps})
    shareLines(*view, shape[Cols] / width);
  int taken = builder.getDescription().slidingSums.front().taps;
  SmallVector<Size> toPixels = takeInnerTaps(windows, taken),
                    toWeights = takeInnerTaps(taps, taken);
  auto step = [&](Value outer, Value partial) {
    auto widened = [&](Value source, View view, const Size &offset) {
      view.offset += offset;
      Value part = builder.unfold(source, view, outer, zero, shape);
      return getElementTypeOrSelf(part).isF32()
                 ? part
                 : builder.make<arith::ExtFOp>(sum.getType(), part);
    };
    for (auto [pixel, weight] : llvm::zip_equal(toPixels, toWeights)) {
      Value x = widened(pixels, windows, pixel),
            w = widened(weights, taps, weight);
      partial = builder.make<math::FmaOp>(x, w, partial);
    }
    return partial;
  };
  // LLVM would keep a loop of one step, and move the reads and the arithmetic
  // to its two sides, so that all values are live at once.
  Size steps = windows.extent(Batch);
  return steps == 1 ? step(zero, sum)
                    : builder.loop({zero, builder.size(steps)}, sum, step);
}

LogicalResult convopt::tileOp(StencilOp op, SymbolTable &symbols) {
  FailureOr<Config> config = legalConfig(op);
  if (failed(config))
    return failure();
  Coord shape = {(*config)[Key::TileM], (*config)[Key::TileN]};
  int splits = (*config)[Key::SplitK];

  KernelBuilder builder(op, *config, symbols);
  WorkLoop work(builder,
                {.batches = op.getResultView().extent(Batch).floorDiv(splits),
                 .cols = op.getResultView().extent(Cols).ceilDiv(shape[Cols]),
                 .splits = splits});
  KernelBuilder::Tiles early = builder.loadEarly(2, work.resultTile(), shape);
  int parts = builder.getDescription().partsOfSum(*config);
  Value zero = builder.size(0),
        sum = builder.splat(0.0f, {shape[Rows], parts * shape[Cols]});
  auto add = [&](Value patch, Value before) {
    return addPatch(builder, op, {patch, zero, work.getTile().col}, before);
  };
  if (op.getSumsBatches())
    sum = builder.loop(
        work.shareOf({zero, builder.size(op.getView(0).extent(Batch))}), sum,
        add);
  else
    sum = add(work.getTile().batch, sum);
  if (parts > 1)
    sum = builder.make<tile::ReduceOp>(
        tile::tileType(shape, builder.getF32Type()), sum, /*max=*/false);
  early.insert(early.begin(), sum);
  return builder.finishWithRegion(early, early.size() + 1, work.resultTile(),
                                  shape);
}
