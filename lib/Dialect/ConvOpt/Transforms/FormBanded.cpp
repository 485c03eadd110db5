// Two ways to put narrow convolutions on tensor cores. Both add zeros that the
// filter does not have. Multiplying by those needs `finite_inputs`, but where
// they fill whole instructions, merged groups leave them out.
//
//   a band of 4, for 3 taps      2 merged groups
//     a b c . . .                  A A . .
//     . a b c . .                  A A . .
//     . . a b c .                  . . B B
//     . . . a b c                  . . B B
//
// Either matrix is a guarded view of the filter, which a map then packs.

#include "Form.h"

using namespace convopt;

/// The elements in a 16-byte vector, at the most.
constexpr int64_t kVector = 8;

void convopt::formBands(OpBuilder &builder, Location loc, Sliding &conv,
                        int band) {
  View &image = conv.image.view, &filter = conv.filter.view,
       &result = conv.coordinates;
  unsigned last = conv.rank() - 1;
  // Starting a little early puts each run of pixels at an aligned address.
  int64_t early = llvm::mod(*image.guards[last].offset.constant(), kVector);
  Axis tap = filter.dims[Cols][last];
  int64_t reach = early + *tap.extent.constant() + band - 1;

  // To the image, `band` neighbouring pixels are now the channels of one.
  image.offset = image.offset - image.dims[Cols][last].stride * early;
  image.guards[last].offset = image.guards[last].offset - early;
  image.dims[Rows].back() = image.splitAxis(Rows, last + 1, band);
  conv.steps.back().isPadded = true;

  filter.offset = filter.offset - tap.stride * early;
  unsigned guard = filter.addGuard(-early, tap.extent);
  filter.dims[Cols][last].setWeight(guard, 1);
  filter.dims[Rows].push_back({"j", band, tap.stride * -1});
  filter.dims[Rows].back().setWeight(guard, -1);

  for (View *view : {&image, &filter}) {
    auto &axes = view->dims[Cols];
    axes[last].extent = reach;
    Axis outer = view->splitAxis(Cols, last, band);
    axes.back() = std::exchange(axes[last], outer);
  }
  Axis outer = result.splitAxis(Rows, last + 1, band);
  result.dims[Cols].push_back(std::exchange(result.dims[Rows].back(), outer));
  conv.filter = buildPacked(builder, loc, conv.filter);
}

/// Leaves a batch for each `count` groups, and returns the axis of those.
static Axis takeGroups(View &view, int count) {
  Axis outer = view.splitAxis(Batch, 0, count);
  return std::exchange(view.dims[Batch].front(), outer);
}

/// Keeps `view` to the diagonal of the groups that are `written`, and returns
/// the axis of those that are read.
static Axis guardDiagonal(View &view, Axis &written) {
  Axis read{"h", written.extent, 0};
  unsigned guard = view.addGuard(0, 1);
  written.setWeight(guard, 1);
  read.setWeight(guard, -1);
  return read;
}

void convopt::mergeGroups(OpBuilder &builder, Location loc, Sliding &conv,
                          int count, bool isFinite) {
  if (!isFinite)
    conv.attributes.emplace_back(
        "diagonal",
        builder.getDenseI32ArrayAttr(
            {count, int(*conv.coordinates.extent(Cols).constant()),
             int(*conv.image.view.dims[Cols].back().extent.constant())}));
  View &image = conv.image.view, &filter = conv.filter.view,
       &result = conv.coordinates;
  takeGroups(image, count);
  image.dims[Cols].back().extent *= count;
  result.dims[Cols].insert(result.dims[Cols].begin(),
                           takeGroups(result, count));

  Axis writing = takeGroups(filter, count),
       reading = guardDiagonal(filter, writing);
  filter.dims[Rows].insert(filter.dims[Rows].begin(), writing);
  filter.dims[Cols].insert(filter.dims[Cols].end() - 1, reading);
  conv.filter = buildPacked(builder, loc, conv.filter, /*merged=*/2);
}

void convopt::mergeGradientGroups(View &image, View &gradient, View &result,
                                  int count) {
  for (View *operand : {&image, &gradient}) {
    takeGroups(*operand, count);
    operand->dims[Rows].back().extent *= count;
  }
  Axis writing = takeGroups(result, count),
       reading = guardDiagonal(result, writing);
  result.dims[Cols].insert(result.dims[Cols].begin(), writing);
  result.dims[Rows].insert(result.dims[Rows].end() - 1, reading);
}
