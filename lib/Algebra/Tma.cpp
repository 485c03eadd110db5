// The limits are those that cuda.h gives for cuTensorMapEncodeTiled and
// cuTensorMapEncodeIm2col.

#include "convopt/Algebra/Tma.h"

#include <numeric>

using namespace convopt;

constexpr int kMaxRank = 5, kMaxBox = 256, kMaxPixels = 1024,
              kMaxElementStride = 8, kAlignment = 16;

/// Adds an axis to the map, and returns the index of its coordinate.
static unsigned addAxis(Tma &tma, const Size &size, const Size &stride,
                        const Size &start = 0) {
  tma.sizes.push_back(size);
  tma.strides.push_back(stride);
  tma.elementStrides.push_back(1);
  return tma.coordinates.addGuard(start, size);
}

static Error addBox(Tma &tma, Dim dim, int length) {
  auto &axes = tma.coordinates.dims[dim];
  if (axes.empty() && dim != Batch)
    return makeError("it is broadcast along a tile");
  for (Axis &axis : llvm::reverse(axes)) {
    bool isOutermost = &axis == &axes.front();
    int taken = length;
    if (!isOutermost && !axis.extent.isMultipleOf(length)) {
      taken = axis.extent.constant().value_or(length + 1);
      if (taken == 0 || length % taken != 0 || tma.sizes.empty())
        return makeError("a tile of {0} along its axis {1}, of {2}, is no box",
                         length, axis.name, axis.extent);
    }
    length /= taken;
    if (axis.stride == 0 && taken == 1 && dim == Batch)
      continue;
    // The map runs forwards, so an axis that runs backwards is counted from its
    // end.
    bool isReversed = axis.stride.range({}).max < 0 && taken == 1;
    if (isReversed)
      tma.offset += axis.stride * (axis.extent - 1);
    int sign = isReversed ? -1 : 1;
    axis.setWeight(addAxis(tma, axis.extent, axis.stride * sign,
                           isReversed ? axis.extent - 1 : 0),
                   sign);
    tma.box.push_back(taken);
  }
  return Error::success();
}

/// The stride of an axis that starts within the reach of `axis`, if any does.
static std::optional<int64_t> overlapWith(const Tma &tma, size_t axis) {
  std::optional<int64_t> own = tma.strides[axis].constant(),
                         size = tma.sizes[axis].constant();
  // The one overlap that we use, and that an H100 was seen to take: a batch
  // that says where a packed sequence starts, and so overlaps its rows.
  auto countsStarts = [&](size_t which) {
    return llvm::any_of(tma.coordinates.dims[Batch], [&](const Axis &batch) {
      return batch.name.starts_with("start") &&
             batch.stride == tma.strides[which];
    });
  };
  for (auto [other, stride] : llvm::enumerate(tma.strides))
    if (std::optional<int64_t> known = stride.constant();
        other != axis && !countsStarts(axis) && !countsStarts(other) &&
        tma.sizes[other] != 1 && own && size > 1 && known >= own &&
        known < *own * *size)
      return known;
  return std::nullopt;
}

/// The driver's documentation describes nested strides only. An axis that skips
/// elements, such as taps 0 and 2 of three, may reach past the next one's
/// stride. It is then mapped with all of them, and its coordinate skips.
static Error nestAxes(Tma &tma) {
  for (size_t axis = 0; axis < tma.sizes.size();) {
    std::optional<int64_t> next = overlapWith(tma, axis);
    if (!next) {
      ++axis;
      continue;
    }
    int64_t stride = *tma.strides[axis].constant(),
            skip = stride / std::gcd(stride, *next);
    if (tma.box[axis] != 1 || skip == 1)
      return makeError("its rows overlap");
    tma.strides[axis] = stride / skip;
    tma.sizes[axis] = (tma.sizes[axis] - 1) * skip + 1;
    Guard &coordinate = tma.coordinates.guards[axis];
    coordinate.offset *= skip;
    for (auto &axes : tma.coordinates.dims)
      for (Axis &each : axes)
        each.setWeight(axis, each.weight(axis) * skip);
    axis = 0;
  }
  return Error::success();
}

static Error planTiled(Tma &tma, const SharedLayout &tile, int lines) {
  Dim inner = tile.contiguous;
  for (auto [dim, length] : {std::pair{inner, tile.panelWidth()},
                             {across(inner), lines},
                             {Batch, 1}})
    if (Error error = addBox(tma, dim, length))
      return error;
  if (lines > kMaxBox)
    return makeError("a box has at most {0} lines, not {1}", kMaxBox, lines);
  return nestAxes(tma);
}

static bool isImage(const View &view) {
  size_t rank = view.guards.size();
  if (rank == 0 || view.dims[Rows].size() != rank + 1 ||
      view.dims[Cols].size() != rank + 1 || view.dims[Batch].size() != 1)
    return false;
  return llvm::all_of(llvm::seq(rank), [&](size_t axis) {
    const Axis &position = view.dims[Rows][axis + 1],
               &tap = view.dims[Cols][axis];
    return position.weight(axis) > 0 && tap.weight(axis) > 0 &&
           view.guards[axis].offset.constant() &&
           position.stride * tap.weight(axis) ==
               tap.stride * position.weight(axis);
  });
}

static Error planIm2col(Tma &tma, const View &view, const SharedLayout &tile,
                        int lines) {
  auto &[rows, cols, batch] = tma.coordinates.dims;
  Axis &group = batch.front(), &channel = cols.back();
  if (tile.contiguous != Cols ||
      (group.extent != 1 && group.stride != channel.extent))
    return makeError("its channels are not adjacent");
  if (!channel.extent.isMultipleOf(tile.panelWidth()) ||
      !view.extent(Cols).isMultipleOf(tile.shape[Cols]))
    return makeError("a step of {0} would straddle its taps of {1} channels",
                     tile.shape[Cols], channel.extent);
  if (lines > kMaxPixels)
    return makeError("a fetch has at most {0} pixels", kMaxPixels);
  tma.box = {tile.panelWidth(), lines};
  channel.setWeight(addAxis(tma, group.extent * channel.extent, channel.stride),
                    1);
  group.setWeight(0, *channel.extent.constant());

  size_t rank = view.guards.size();
  int bits = std::array{16, 8, 5}[rank - 1];
  for (size_t axis : llvm::reverse(llvm::seq(rank))) {
    const auto &[first, extent] = view.guards[axis];
    int64_t stride = view.dims[Rows][axis + 1].weight(axis),
            dilation = view.dims[Cols][axis].weight(axis);
    Size pixel = cols[axis].stride.floorDiv(dilation);
    tma.offset = tma.offset - pixel * first;
    // The corners bound the windows' first pixels, and must not depend on a
    // size.
    Size positions = rows[axis + 1].extent,
         last = first + (positions - 1) * stride - (extent - 1);
    if (!last.constant())
      return makeError(
          "it is strided along an axis whose size is only known at run time");
    if (stride > kMaxElementStride || !llvm::isIntN(bits, *first.constant()) ||
        !llvm::isIntN(bits, *last.constant()) ||
        !llvm::isUIntN(bits, (*cols[axis].extent.constant() - 1) * dilation))
      return makeError(
          "its stride exceeds {0}, or its padding or window {1} bits",
          kMaxElementStride, bits);
    rows[axis + 1].setWeight(addAxis(tma, extent, pixel, first), stride);
    tma.elementStrides.back() = stride;
    tma.lowerCorner.push_back(*first.constant());
    tma.upperCorner.push_back(*last.constant());
  }
  rows.front().setWeight(addAxis(tma, rows.front().extent, rows.front().stride),
                         1);
  for (size_t axis : llvm::reverse(llvm::seq(rank)))
    cols[axis].setWeight(tma.coordinates.addGuard(0, 1),
                         view.dims[Cols][axis].weight(axis));
  return Error::success();
}

/// The guard in which `axis` has a weight, if there is just one.
static std::optional<unsigned> onlyGuardOf(const View &view, const Axis &axis) {
  auto guards = llvm::filter_to_vector(
      llvm::seq<unsigned>(view.guards.size()),
      [&](unsigned guard) { return axis.weight(guard) != 0; });
  return guards.size() == 1 ? std::optional(guards.front()) : std::nullopt;
}

static Error planHalo(Tma &tma, const View &view, const SharedLayout &tile) {
  auto &[rows, cols, batch] = tma.coordinates.dims;
  if (cols.size() != 1 || rows.size() != view.guards.size())
    return makeError("its lines are not the pixels of a patch");
  // A box lands densely, so the channels come first or last as in the buffer.
  Axis &channel = cols.front();
  auto addChannels = [&](int length) {
    channel.setWeight(addAxis(tma, channel.extent, channel.stride), 1);
    tma.box.push_back(length);
  };
  bool isPlanar = tile.contiguous == Rows;
  int vector = kAlignment / tile.elementBytes;
  if (!isPlanar)
    addChannels(tile.pitch);
  else if (view.simplified().vectorWidth(Rows, vector) != vector ||
           view.extent(Rows) != tile.pitch || tile.bytes() % kLineBytes != 0)
    return makeError("its rows do not start and end at multiples of {0} bytes",
                     kAlignment);

  for (size_t axis : llvm::reverse(llvm::seq(rows.size()))) {
    std::optional<unsigned> guard = onlyGuardOf(view, view.dims[Rows][axis]);
    if (!guard || view.dims[Rows][axis].weight(*guard) != 1 ||
        !rows[axis].extent.constant())
      return makeError("its lines are not the pixels of a patch");
    const auto &[first, extent] = view.guards[*guard];
    unsigned coordinate = addAxis(tma, extent, rows[axis].stride, first);
    tma.offset = tma.offset - rows[axis].stride * first;
    tma.box.push_back(*rows[axis].extent.constant());
    for (auto [patches, given] : llvm::zip_equal(batch, view.dims[Batch])) {
      if (int64_t step = given.weight(*guard);
          step != 0 && given.stride != rows[axis].stride * step)
        return makeError("its patches do not lie on the grid of its pixels");
      patches.setWeight(coordinate, given.weight(*guard));
    }
  }
  if (isPlanar)
    addChannels(tile.shape[Cols]);
  unsigned channels = isPlanar ? rows.size() : 0;
  // What a chunk took of the next group would meet zeros, and spread a NaN.
  for (auto [groups, given] : llvm::zip_equal(batch, view.dims[Batch])) {
    if (given.extent == 1 || onlyGuardOf(view, given))
      continue;
    if (given.stride != channel.extent * channel.stride ||
        !channel.extent.isMultipleOf(tile.shape[Cols]))
      return makeError("its groups are not whole chunks of adjacent channels");
    tma.sizes[channels] *= given.extent;
    groups.setWeight(channels, *channel.extent.constant());
  }
  if (int longest = *llvm::max_element(tma.box); longest > kMaxBox)
    return makeError("a box is at most {0} long, not {1}", kMaxBox, longest);
  return nestAxes(tma);
}

static Error checkMap(Tma &tma, int elementBytes) {
  if (tma.strides.front() != 1)
    return makeError("no axis of a tile is contiguous");
  if (tma.sizes.size() > kMaxRank)
    return makeError("it has {0} axes, and a tensor map at most {1}",
                     tma.sizes.size(), kMaxRank);
  if (!tma.offset.isMultipleOf(kAlignment / elementBytes) ||
      tma.offset.range({}).min < 0)
    return makeError("it does not start at a multiple of {0} bytes",
                     kAlignment);
  for (auto [size, stride] :
       llvm::drop_begin(llvm::zip_equal(tma.sizes, tma.strides))) {
    if (size == 1)
      stride = kAlignment;
    if (!stride.isMultipleOf(kAlignment / elementBytes) ||
        stride.range({}).max <= 0 ||
        (stride * elementBytes).constant() >= kMaxElements)
      return makeError(
          "a stride of {0} bytes is not a positive multiple of {1}",
          stride * elementBytes, kAlignment);
  }
  return Error::success();
}

static Tma over(View view) {
  Tma tma{.offset = view.offset};
  while (!view.guards.empty())
    view.removeGuard(0);
  tma.coordinates = std::move(view);
  return tma;
}

Expected<Tma> Tma::plan(const View &view, int64_t alignment,
                        const SharedLayout &tile, int shares) {
  int lines = tile.shape[across(tile.contiguous)] / shares;
  if (alignment < kAlignment)
    return makeError("it is aligned to {0} bytes, not {1}", alignment,
                     kAlignment);
  if (lines % 8 != 0 && !(tile.pitch && tile.contiguous == Rows))
    return makeError("a fetch would have {0} lines, which is no multiple of 8",
                     lines);

  if (tile.pitch) {
    Tma tma = over(view);
    if (Error error = planHalo(tma, view, tile))
      return error;
    if (Error error = checkMap(tma, tile.elementBytes))
      return error;
    return tma;
  }

  View plain = view.simplified();
  Tma tma = over(plain);
  Error error = plain.guards.empty() ? planTiled(tma, tile, lines)
                                     : makeError("it is padded");
  if (!error)
    error = checkMap(tma, tile.elementBytes);
  if (error && isImage(view)) {
    llvm::consumeError(std::move(error));
    tma = over(view);
    if (Error failure = planIm2col(tma, view, tile, lines))
      return failure;
    error = checkMap(tma, tile.elementBytes);
  }
  if (error)
    return error;
  return tma;
}
