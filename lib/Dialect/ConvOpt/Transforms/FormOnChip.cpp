// im2win=shared: each block takes a patch of outputs, and fetches the input
// under it once. Every tap then reads that footprint at an offset.
//
//                          lines of the footprint    columns of a line
//   the bare halo          n, h, w                   a chunk of c
//   window rows (halo=0)   n, p, w                   r, c, then zeros
//
// Window rows are im2win's own order. They suit few channels, since one tap's
// channels would not fill a vector. The patches become batches, so the
// footprint is a plain view, and so is the operand within it.
//
// With `planar`, each row of pixels grows to whole vectors. Few channels then
// keep the bare halo too, and the sum takes their taps in blocks.

#include "Form.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Schedule/Description.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;
using tile::kTapBlockSide;

/// Makes batches of the patches, and leaves one patch in the rows.
static void cutPatches(View &view, ArrayRef<int64_t> patch) {
  for (auto [axis, extent] : llvm::enumerate(patch))
    view.dims[Batch].push_back(view.splitAxis(Rows, axis, extent));
}

/// Starts each row of the halo where one of the image's widest vectors does,
/// and gives it whole chunks. Returns the pixels that it has gained in front.
static int64_t widenToVectors(Sliding &conv) {
  View &image = conv.image.view;
  int bytes = tile::bytesOf(getElementTypeOrSelf(conv.image.base)),
      chunk = kChunkBytes / bytes;
  std::optional<int64_t> first =
      image.guards[conv.rank() - 1].offset.constant();
  for (int vector =
           std::clamp<int>(alignmentOf(conv.image.base) / bytes, 1, chunk);
       ; vector /= 2) {
    View wide = image;
    Axis &row = wide.dims[Rows].back();
    int64_t gained = llvm::mod(first.value_or(0), vector);
    wide.offset += row.stride * -gained;
    wide.guards[conv.rank() - 1].offset += -gained;
    row.extent = (row.extent + gained).alignUp(chunk);
    if (wide.simplified().vectorWidth(Rows, vector) == vector) {
      image = wide;
      return gained;
    }
  }
}

/// Lengthens `line` to an odd number of `unit`s.
static void makeOdd(Axis &line, int64_t unit = 1) {
  line.extent = (*line.extent.ceilDiv(unit).constant() | 1) * unit;
}

/// Replaces the image's positions along the spatial axes from `first` on by the
/// pixels that their windows cover, which `pad` may then lengthen. Returns
/// where, among those lines, each place of the patch (rows) and each of those
/// taps (columns) lies.
static View coverWindows(Sliding &conv, unsigned first, int64_t width,
                         const Config &config,
                         function_ref<void(MutableArrayRef<Axis>)> pad) {
  auto &lines = conv.image.view.dims[Rows], &taps = conv.image.view.dims[Cols];
  SmallVector<Axis, 3> positions = lines, covered;
  for (unsigned axis : llvm::seq(first, conv.rank())) {
    auto [stride, dilation, isPadded] = conv.steps[axis];
    Axis &line = lines[axis + 1], &tap = covered.emplace_back(taps[first]);
    taps.erase(taps.begin() + first);
    line.extent = (line.extent - 1) * stride + (tap.extent - 1) * dilation + 1;
    line.stride = line.stride.floorDiv(stride);
    line.setWeight(axis, line.weight(axis) / stride);
  }

  View footprint;
  if (config[Key::Planar])
    footprint.offset = width * widenToVectors(conv);
  pad(MutableArrayRef(lines).drop_front());

  SmallVector<Size> pitches =
      denseStrides(llvm::map_to_vector(lines, std::mem_fn(&Axis::extent)));
  for (auto [axis, position] : llvm::enumerate(positions)) {
    Size pitch = pitches[axis] * width;
    if (axis > first) {
      const Axis &tap = covered[axis - 1 - first];
      footprint.dims[Cols].push_back(
          {tap.name, tap.extent, pitch * conv.steps[axis - 1].dilation});
      pitch *= conv.steps[axis - 1].stride;
    }
    footprint.dims[Rows].push_back({position.name, position.extent, pitch});
  }
  return footprint;
}

/// Takes a row of channels-last pixels for one of single values, under a wider
/// filter with a longer stride. Returns whether the row lies so.
static bool foldChannelsIntoWidth(Sliding &conv) {
  View &image = conv.image.view;
  unsigned last = conv.rank() - 1;
  Axis &tap = image.dims[Cols][last], &channel = image.dims[Cols].back();
  int64_t channels = *channel.extent.constant();
  if (channel.stride != 1 || tap.stride != channels || tap.weight(last) != 1)
    return false;
  for (Dim dim : {Rows, Batch})
    for (Axis &axis : image.dims[dim])
      axis.setWeight(last, axis.weight(last) * channels);
  image.guards[last].offset *= channels;
  image.guards[last].extent *= channels;
  tap.extent *= std::exchange(channel.extent, 1);
  tap.stride = 1;
  conv.steps.back().stride *= channels;
  return true;
}

/// Gives the filter a batch for each of the image's patches.
static void repeatForPatches(Sliding &conv) {
  View &filter = conv.filter.view;
  filter.dims[Batch].push_back({"patch",
                                conv.coordinates.extent(Batch).floorDiv(
                                    *filter.extent(Batch).constant()),
                                0});
}

namespace {
/// The first operand, as a view of a footprint whose lines are `chunk` long.
struct Windows {
  View view;
  int64_t chunk;
};
} // namespace

/// The sum takes a chunk of channels at a time, or one of window rows.
static Windows inChunks(OpBuilder &builder, Location loc, Sliding &conv,
                        const Config &config) {
  View &filter = conv.filter.view;
  int64_t chunk = config[Key::Halo];
  int vector =
      kChunkBytes / tile::bytesOf(getElementTypeOrSelf(conv.filter.base));
  unsigned last = conv.rank() - 1;
  if (chunk == 0) {
    auto *terms = filter.dims[Cols].begin();
    std::rotate(terms, terms + last, terms + last + 1);
    conv.filter = buildPacked(builder, loc, conv.filter, conv.rank(), vector);
    chunk = *filter.dims[Cols].back().extent.constant();
  }
  // From planes, the windows can be gathered in any order. So the sum takes the
  // filter's, which is then read as it lies.
  bool followsFilter =
      config[Key::Planar] && filter.dims[Cols].back().stride != 1;
  auto pad = [&](MutableArrayRef<Axis> lines) {
    if (followsFilter) {
      // A pixel's four threads read different rows, two chunks of each. Those
      // must not start within a chunk of the same bank.
      while (lines.size() > 1 &&
             llvm::mod(*lines.back().extent.constant() / vector + 1, 8) < 3)
        lines.back().extent += vector;
    } else if (config[Key::Planar] && config.atom() == Atom::Wgmma) {
      // They read different planes, between which TMA leaves no gap. So only an
      // odd number of chunks in each puts them on different banks.
      for (Axis &line : lines)
        makeOdd(line, &line == &lines.back() ? vector : 1);
    }
  };
  View windows =
      coverWindows(conv, config[Key::Halo] ? 0 : last, chunk, config, pad);
  windows.dims[Cols].push_back({"c", chunk, 1});

  Axis &channel = filter.dims[Cols].back();
  channel.setWeight(filter.addGuard(0, channel.extent), 1);
  repeatForPatches(conv);
  filter.dims[Batch].push_back(
      filter.splitAxis(Cols, filter.dims[Cols].size() - 1, chunk));
  if (followsFilter)
    orderLikeFilter(windows, filter);
  return {windows, chunk};
}

/// Puts the last two axes of `view`'s columns, a window's rows and the taps in
/// each, into the order in which a tensor core deals terms to its threads: two
/// taps to a register, and four rows to the four threads that share a pixel.
static void orderInTapBlocks(View &view) {
  auto &terms = view.dims[Cols];
  size_t row = terms.size() - 2;
  Axis outer[] = {view.splitAxis(Cols, row, kTapBlockSide),
                  view.splitAxis(Cols, row + 1, 2)};
  terms.insert(terms.begin() + row, std::begin(outer), std::end(outer));
}

/// A copy of the filter with its terms in tap blocks, and zeros for the added
/// taps. A row of the window is its last `inRow` axes.
static Viewed packTapBlocks(OpBuilder &builder, Location loc, Viewed filter,
                            unsigned inRow) {
  View &from = filter.view;
  auto &terms = from.dims[Cols];
  Axis &row = terms.end()[-int(inRow) - 1];
  row.setWeight(from.addGuard(0, row.extent), 1);
  row.extent = row.extent.alignUp(kTapBlockSide);

  View packed;
  Size groups = from.extent(Batch), outputs = from.extent(Rows);
  from.dims[Rows] = llvm::to_vector<3>(llvm::concat<const Axis>(
      from.dims[Batch], from.dims[Rows], ArrayRef(terms).drop_back(inRow)));
  from.dims[Batch].clear();
  terms.erase(terms.begin(), terms.end() - inRow);

  Size taps = from.extent(Cols).alignUp(kTapBlockSide),
       blocks = from.extent(Rows).floorDiv(kTapBlockSide),
       length =
           (from.extent(Rows) * taps).floorDiv(*(groups * outputs).constant());
  View to;
  to.dims[Rows] = {{"ro", blocks, taps * kTapBlockSide},
                   {"r", kTapBlockSide, 2}};
  to.dims[Cols] = {{"so", taps.floorDiv(2), 2 * kTapBlockSide}, {"s", 2, 1}};
  packed.dims[Batch] = {{"g", groups, outputs * length}};
  packed.dims[Rows] = {{"k", outputs, length}};
  packed.dims[Cols] = {{"c", length, 1}};
  SmallVector<Size> sizes = {groups * outputs, length};
  return {buildMove(builder, loc, "pack", filter,
                    {tensorType(sizes, getElementTypeOrSelf(filter.base)),
                     sizes, to}),
          packed};
}

/// The sum takes 4x4 taps of one channel at a time, so that each thread reads
/// along one row of the halo. The taps that fill up the last blocks are
/// guarded, since a zero in the filter would not stop a NaN.
static Windows inTapBlocks(OpBuilder &builder, Location loc, Sliding &conv,
                           const Config &config) {
  auto &weights = conv.filter.view.dims[Cols];
  bool isFolded = foldChannelsIntoWidth(conv);
  if (!isFolded)
    std::rotate(weights.begin(), weights.end() - 1, weights.end());
  conv.filter = packTapBlocks(builder, loc, conv.filter, 1 + isFolded);
  repeatForPatches(conv);

  auto &terms = conv.image.view.dims[Cols];
  int64_t channels = *terms.back().extent.constant();
  SmallVector<Size, 2> taps;
  for (Axis &tap : MutableArrayRef(terms).drop_back().take_back(2))
    taps.push_back(
        std::exchange(tap.extent, tap.extent.alignUp(kTapBlockSide)));
  // Four rows that are an odd number of double chunks apart leave a chunk's
  // room between them for the next pixels' reads. TMA needs slots of whole
  // lines of the caches.
  auto pad = [&](MutableArrayRef<Axis> lines) {
    int bytes = tile::bytesOf(getElementTypeOrSelf(conv.image.base));
    makeOdd(lines.back(), 2 * kChunkBytes / bytes);
    if (Axis &height = lines.end()[-2]; config.atom() == Atom::Wgmma)
      height.extent = height.extent.alignUp(kLineBytes / (2 * kChunkBytes));
  };
  View windows = coverWindows(conv, 0, channels, config, pad);
  auto &window = windows.dims[Cols];
  for (auto [tap, count] :
       llvm::zip_equal(MutableArrayRef(window).take_back(2), taps))
    tap.setWeight(windows.addGuard(0, count), 1);
  window.insert(window.begin(), {"c", channels, 1});
  orderInTapBlocks(windows);
  return {windows, channels};
}

/// A prologue's input that is the same for all pixels, as the halo sees it. The
/// halo's last guard counts images.
static Viewed besideHalo(View halo, const Storage &input) {
  unsigned images = halo.guards.size() - 1;
  const Size &channel = input.strides[AxisOrder::kChannel];
  halo.offset = input.offset;
  for (Axis &axis : llvm::concat<Axis>(halo.dims[Rows], halo.dims[Batch]))
    axis.stride = input.strides[AxisOrder::kBatch] * axis.weight(images);
  halo.dims[Batch].front().stride = channel * halo.extent(Cols);
  halo.dims[Cols].front().stride = channel;
  halo = halo.simplified();
  halo.dropBroadcasts();
  return {input.base, halo};
}

static Value formContraction(OpBuilder &builder, ConvLike op, Sliding &conv,
                             const Config &config, const Epilogue &epilogue) {
  bool hasTapBlocks =
      config[Key::Planar] && config[Key::Halo] == 0 && conv.rank() > 1;
  auto [windows, chunk] = (hasTapBlocks ? inTapBlocks : inChunks)(
      builder, op.getLoc(), conv, config);
  conv.image.keepsForm = config.atom() == Atom::Wgmma;
  SmallVector<Viewed, 0> inputs = {conv.image, conv.filter}, factors;
  inputs.append(epilogue.inputs(conv.coordinates));
  ViewedPrologue prologue;
  if (conv.prologue.body) {
    for (const Storage &input : llvm::drop_begin(conv.prologue.inputs))
      factors.push_back(besideHalo(conv.image.view, input));
    prologue = {factors, conv.prologue.body};
  } else if (conv.depthwise) {
    const auto &[filter, coordinates, between] = *conv.depthwise;
    factors = between.inputs(coordinates);
    prologue = {factors, between, filter};
    Axis channel = windows.dims[Cols].pop_back_val();
    windows.dims[Batch] = std::exchange(windows.dims[Cols], {channel});
  }
  conv.attributes.append(
      {{"footprint", builder.getAttr<tile::ViewAttr>(windows)},
       {"chunk", builder.getI32IntegerAttr(chunk)}});
  return buildContraction(
      builder, op, inputs, epilogue.destination(conv.coordinates), epilogue,
      conv.attributes, ContractOp::getOperationName(), prologue);
}

/// Groups become columns. The axis along which windows slide through registers
/// goes first among the rows, where no thread's number reaches, and last among
/// the taps, which are unrolled from the end. In planes it is the width, and
/// stays last. In a filter gradient, positions and taps trade places.
static Value formStencil(OpBuilder &builder, ConvLike op, Sliding &conv,
                         const Config &config, const Epilogue &epilogue) {
  View &image = conv.image.view, &filter = conv.filter.view,
       &result = conv.coordinates;
  unsigned sliding = slidingAxis(op);
  int width = config[Key::TileN],
      bytes = tile::bytesOf(getElementTypeOrSelf(conv.image.base));
  // Lanes that lie on different rows of the halo then meet different banks.
  auto pad = [&](MutableArrayRef<Axis> lines) {
    if (!config[Key::Planar] && sliding == conv.rank() - 1 && conv.rank() > 1 &&
        width * bytes < kLineBytes)
      makeOdd(lines.back());
  };
  View footprint = coverWindows(conv, 0, width, config, pad);
  footprint.dims[Batch] =
      std::exchange(footprint.dims[Cols], {{"c", width, 1}});

  SmallVector<NamedAttribute> attributes;
  if (isa<ConvFilterGradOp>(op)) {
    std::swap(footprint.dims[Batch], footprint.dims[Rows]);
    attributes.emplace_back("sums_batches", builder.getUnitAttr());
  } else {
    filter.dims[Cols].pop_back();
    std::swap(filter.dims[Rows], filter.dims[Cols]);
  }
  image.dims[Cols] = {{"k", filter.extent(Cols), 0}};
  for (View *view : {&image, &filter, &result}) {
    view->dims[Cols].insert(view->dims[Cols].begin(),
                            view->dims[Batch].front());
    view->dims[Batch].erase(view->dims[Batch].begin());
  }
  if (int fromEnd = conv.rank() - sliding; !config[Key::Planar]) {
    for (auto *rows : {&footprint.dims[Rows], &result.dims[Rows]})
      std::rotate(rows->begin(), rows->end() - fromEnd,
                  rows->end() - fromEnd + 1);
    auto &taps = footprint.dims[Batch];
    std::rotate(taps.end() - fromEnd, taps.end() - fromEnd + 1, taps.end());
  }

  SmallVector<Viewed, 0> inputs = {conv.image, conv.filter};
  inputs.append(epilogue.inputs(result));
  attributes.emplace_back("footprint",
                          builder.getAttr<tile::ViewAttr>(footprint));
  return buildContraction(builder, op, inputs, epilogue.destination(result),
                          epilogue, attributes, StencilOp::getOperationName());
}

Value convopt::formOnChip(OpBuilder &builder, ConvLike op, Sliding conv,
                          const Epilogue &epilogue) {
  Config config = *op.getConfig();
  View &image = conv.image.view;
  bool isGradient = isa<ConvFilterGradOp>(op);
  SmallVector<int64_t> patch = patchOf(op, config);
  Axis &images = image.dims[Rows].front();
  images.setWeight(image.addGuard(0, images.extent), 1);
  cutPatches(image, patch);
  cutPatches(isGradient ? conv.filter.view : conv.coordinates, patch);
  if (conv.depthwise)
    cutPatches(conv.depthwise->coordinates, patch);
  if (isGradient && conv.coordinates.extent(Rows) != config[Key::TileM])
    for (auto [axis, taps] : llvm::enumerate(paddedTaps(op)))
      image.dims[Cols][axis].extent = conv.coordinates.dims[Rows][axis].extent =
          taps;
  return usesStencil(op, config)
             ? formStencil(builder, op, conv, config, epilogue)
             : formContraction(builder, op, conv, config, epilogue);
}
