// The ops that slide a window, as implicit GEMMs: contractions whose views find
// each window in place, so that no im2col matrix is ever stored.
//
//                      batch      rows      columns    reduction
//   conv               g          n, p      k          r, c
//   conv_transpose     g          n, p      phase, k   that phase's r, c
//     merge_phases=1   g, phase   n, p      k          that phase's r, c
//   conv_filter_grad   g          r, c      k          n, p
//   im2win                        n, p, w   r, c

#include "Form.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace convopt;
using enum AxisOrder::Axis;

/// The names of a window's position and of its tap.
static std::pair<std::string, std::string> axisNames(const Window &window) {
  if (window.name == "depth")
    return {"z", "t"};
  return window.name == "height" ? std::pair{"p", "r"} : std::pair{"q", "s"};
}

/// The axes of a window's position and of its tap, in an image of that
/// `stride`. Adds a guard for the image's edges to `view`.
static std::pair<Axis, Axis> slide(View &view, const Window &window,
                                   const Size &stride) {
  auto [positionName, tapName] = axisNames(window);
  Axis position{positionName, window.output(), stride * window.stride};
  Axis tap{tapName, window.taps, stride * window.dilation};
  view.offset += stride * -window.padBefore;
  unsigned guard = view.addGuard(-window.padBefore, window.input);
  position.setWeight(guard, window.stride);
  tap.setWeight(guard, window.dilation);
  return {position, tap};
}

static bool isPadded(const Window &window) {
  return window.padBefore > 0 || window.padAfter > 0;
}

static SmallVector<Sliding::Steps, 3> stepsOf(ArrayRef<Window> windows) {
  return llvm::map_to_vector<3>(windows, [](const Window &window) {
    return Sliding::Steps{window.stride, window.dilation, isPadded(window)};
  });
}

/// With run-time sizes, a view cannot prove that these guards hold.
static void dropIdleGuards(View &image, ArrayRef<bool> padded) {
  for (unsigned guard : llvm::reverse(llvm::seq(padded.size())))
    if (!padded[guard])
      image.removeGuard(guard);
}

/// Windows over `x`, as pixels by taps and channels.
static Viewed windowsOver(const Storage &x, int64_t groups,
                          ArrayRef<Window> windows) {
  Size channels = x.sizes[kChannel].floorDiv(groups);
  View view{.offset = x.offset};
  view.dims[Batch] = {{"g", groups, x.strides[kChannel] * channels}};
  view.dims[Rows] = {{"n", x.sizes[kBatch], x.strides[kBatch]}};
  for (auto [index, window] : llvm::enumerate(windows)) {
    auto [position, tap] = slide(view, window, x.strides[kSpatial + index]);
    view.dims[Rows].push_back(position);
    view.dims[Cols].push_back(tap);
  }
  view.dims[Cols].push_back({"c", channels, x.strides[kChannel]});
  return {x.base, view};
}

/// Leaves the filter's taps and channels, and the positions' coordinates, to
/// add.
static Sliding start(ConvLike op, ArrayRef<Window> windows,
                     Recipe prologue = {}) {
  int64_t groups = op.getGroupCount();
  for (Storage &input : prologue.inputs)
    for (SmallVector<Size> *axes : {&input.sizes, &input.strides})
      *axes = op.getInputOrder().toLogical(*axes);
  Sliding conv{windowsOver(
      prologue.body ? prologue.inputs.front()
                    : storageOf(op->getOperand(0), op.getInputOrder()),
      groups, windows)};
  conv.steps = stepsOf(windows);
  conv.prologue = std::move(prologue);

  SmallVector<Size> sizes = sizesOf(op->getResult(0));
  unsigned channel = op.getResultOrder().positionOf(kChannel);
  int64_t outputs = *sizes[channel].constant() / groups;
  conv.coordinates = coordinatesOf(sizes);
  conv.coordinates.dims[Batch] = {coordinate("g", groups, channel, outputs)};
  conv.coordinates.dims[Rows] = {coordinate("n", sizes[0], 0)};
  conv.coordinates.dims[Cols] = {coordinate("k", outputs, channel)};
  return conv;
}

void convopt::orderLikeFilter(View &image, View &filter) {
  auto order = llvm::to_vector(llvm::seq(filter.dims[Cols].size()));
  auto distance = [&](size_t axis) {
    return std::abs(
        filter.dims[Cols][axis].stride.constant().value_or(INT64_MAX));
  };
  llvm::stable_sort(
      order, [&](size_t a, size_t b) { return distance(a) > distance(b); });
  for (View *view : {&image, &filter})
    view->dims[Cols] = llvm::map_to_vector<3>(
        order, [&](size_t axis) { return view->dims[Cols][axis]; });
}

static Value finish(OpBuilder &builder, ConvLike op, Sliding conv,
                    const Epilogue &epilogue) {
  Config config = op.getConfig().value_or(Config());
  if (config.winograd() != Winograd::Off)
    return formWinograd(builder, op, std::move(conv), epilogue);
  if (config[Key::Band] > 1)
    formBands(builder, op.getLoc(), conv, config[Key::Band]);
  if (config[Key::MergeGroups] > 1)
    mergeGroups(builder, op.getLoc(), conv, config[Key::MergeGroups],
                op.getFiniteInputs());
  if (config.im2win() == Im2win::Shared)
    return formOnChip(builder, op, std::move(conv), epilogue);

  conv.image.keepsForm = config.atom() == Atom::Wgmma &&
                         conv.image.view.dims[Cols].back().stride == 1;
  if (!conv.image.keepsForm)
    dropIdleGuards(conv.image.view,
                   llvm::map_to_vector(conv.steps, [](Sliding::Steps steps) {
                     return steps.isPadded;
                   }));
  // Channels stay last in the sum if that is where the input has them, or if it
  // leaves taps out.
  if (const Axis &channel = conv.image.view.dims[Cols].back();
      (channel.stride != 1 || channel.extent == 1) && !config[Key::MergePhases])
    orderLikeFilter(conv.image.view, conv.filter.view);
  SmallVector<Viewed, 0> inputs = {conv.image, conv.filter};
  inputs.append(epilogue.inputs(conv.coordinates));
  return buildContraction(builder, op, inputs,
                          epilogue.destination(conv.coordinates), epilogue,
                          conv.attributes);
}

static Sliding slidingOf(ConvOp op, Recipe prologue = {}) {
  SmallVector<Window> windows = op.getWindows();
  Sliding conv = start(op, windows, std::move(prologue));
  Storage w = storageOf(op.getFilter(), op.getFilterOrder());
  Size outputs = conv.coordinates.extent(Cols);
  conv.filter = {w.base, {.offset = w.offset}};
  View &filter = conv.filter.view;
  filter.dims[Batch] = {{"g", op.getGroupCount(), w.strides[kBatch] * outputs}};
  filter.dims[Rows] = {{"k", outputs, w.strides[kBatch]}};
  for (auto [index, window] : llvm::enumerate(windows)) {
    auto [position, tap] = axisNames(window);
    filter.dims[Cols].push_back(
        {tap, window.taps, w.strides[kSpatial + index]});
    conv.coordinates.dims[Rows].push_back(
        coordinate(position, window.output(),
                   op.getResultOrder().positionOf(kSpatial + index)));
  }
  filter.dims[Cols].push_back({"c", w.sizes[kChannel], w.strides[kChannel]});
  return conv;
}

/// Lets the 1x1 convolution `conv` slide over the input of `first`, whose
/// groups are its channels.
static void putAfter(OpBuilder &builder, ConvOp first, Sliding &conv) {
  Sliding own = slidingOf(first);
  conv.image = windowsOver(storageOf(first.getInput(), first.getInputOrder()),
                           /*groups=*/1, first.getWindows());
  conv.steps = own.steps;
  std::swap(own.coordinates.dims[Batch], own.coordinates.dims[Cols]);

  // Each thread reads its own channels' taps, and so best finds them widened.
  auto &[rows, cols, batch] = own.filter.view.dims;
  rows = std::exchange(cols, std::exchange(batch, {}));
  Destination packed = partialResults(builder.getContext(), own.filter.view, 1,
                                      own.filter.view.extent(Cols));
  Viewed filter = {
      buildMove(builder, first.getLoc(), "pack", own.filter, packed),
      packed.view};
  filter.view.dims[Batch] = std::exchange(filter.view.dims[Rows], {});
  conv.depthwise = {filter, own.coordinates,
                    Epilogue(first, {}, first.getBias(),
                             first.getResultOrder().positionOf(kChannel))};
}

Value convopt::formConv(OpBuilder &builder, ConvOp op,
                        const Epilogue &epilogue) {
  Sliding conv = slidingOf(op, op.getConfig().value_or(Config())[Key::Prologue]
                                   ? formPrologue(builder, op)
                                   : Recipe());
  if (ConvOp first = depthwiseBefore(op))
    putAfter(builder, first, conv);
  return finish(builder, op, std::move(conv), epilogue);
}

/// A channels-last copy of `x`, whose channels are padded with zeros to a
/// multiple of `alignment`.
static Storage withAlignedChannels(OpBuilder &builder, Location loc, Storage x,
                                   int64_t alignment) {
  View pixels{.offset = x.offset};
  for (auto [axis, size, stride] : llvm::enumerate(x.sizes, x.strides))
    pixels.dims[axis == kChannel ? Cols : Rows].push_back(
        {"i" + std::to_string(axis), size, stride});
  x.base = buildPacked(builder, loc, {x.base, pixels}, 1, alignment).base;
  x.sizes[kChannel] = x.sizes[kChannel].alignUp(alignment);
  AxisOrder last = AxisOrder::channelsLast(x.sizes.size());
  x.strides = last.toLogical(denseStrides(last.fromLogical(x.sizes)));
  x.offset = 0;
  return x;
}

Value convopt::formFilterGrad(OpBuilder &builder, ConvFilterGradOp op,
                              const Epilogue &epilogue) {
  int64_t groups = op.getGroupCount();
  SmallVector<Window> windows = op.getWindows();
  Config config = op.getConfig().value_or(Config());
  Storage input = storageOf(op.getInput(), op.getInputOrder());
  if (config[Key::ColumnAlign] > 1)
    input = withAlignedChannels(builder, op.getLoc(), input,
                                config[Key::ColumnAlign]);
  Viewed x = windowsOver(input, groups, windows);

  Storage gradient = storageOf(op.getGradient(), op.getResultOrder());
  int64_t outputs = *gradient.sizes[kChannel].constant() / groups;
  View dy{.offset = gradient.offset}, coordinates = coordinatesOf(sizesOf(op));
  AxisOrder order = op.getFilterOrder();
  dy.dims[Batch] = {{"g", groups, gradient.strides[kChannel] * outputs}};
  dy.dims[Cols] = {{"k", outputs, gradient.strides[kChannel]}};
  dy.dims[Rows] = {
      {"n", x.view.dims[Rows][0].extent, gradient.strides[kBatch]}};
  coordinates.dims[Batch] = {
      coordinate("g", groups, order.positionOf(kBatch), outputs)};
  coordinates.dims[Cols] = {coordinate("k", outputs, order.positionOf(kBatch))};
  for (auto [index, window] : llvm::enumerate(windows)) {
    auto [position, tap] = axisNames(window);
    dy.dims[Rows].push_back(
        {position, window.output(), gradient.strides[kSpatial + index]});
    coordinates.dims[Rows].push_back(
        coordinate(tap, window.taps, order.positionOf(kSpatial + index)));
  }
  if (config.im2win() == Im2win::Shared)
    return formOnChip(builder, op,
                      {x, {gradient.base, dy}, coordinates, stepsOf(windows)},
                      epilogue);

  dropIdleGuards(x.view, llvm::map_to_vector(windows, isPadded));
  for (View *view : {&x.view, &dy})
    std::swap(view->dims[Rows], view->dims[Cols]);
  coordinates.dims[Rows].push_back(coordinate(
      "c", x.view.dims[Rows].back().extent, order.positionOf(kChannel)));
  if (config[Key::MergeGroups] > 1)
    mergeGradientGroups(x.view, dy, coordinates, config[Key::MergeGroups]);

  SmallVector<Viewed, 0> inputs = {x, {gradient.base, dy}};
  inputs.append(epilogue.inputs(coordinates));
  return buildContraction(builder, op, inputs,
                          epilogue.destination(coordinates), epilogue);
}

//===----------------------------------------------------------------------===//
// Transposed convolution
//===----------------------------------------------------------------------===//

namespace {
/// Phases that one kernel takes, as a convolution.
struct PhasedWindow : Phases {
  /// The least a that gives an output.
  int64_t start;
  Window window;
};
} // namespace

/// Nothing, if they have no taps or no outputs.
static std::optional<PhasedWindow> windowOf(const Window &whole,
                                            const Size &outputs, int64_t first,
                                            int64_t count) {
  Phases phases = {whole.taps, whole.period(), first, count};
  int64_t start = llvm::divideCeilSigned(
      whole.padBefore - whole.dilation * (first + count - 1), whole.stride);
  Size positions = (outputs - 1 + whole.padBefore - whole.dilation * first)
                       .floorDiv(whole.stride) -
                   start + 1;
  if (count == 0 || phases.windowTaps() == 0 || positions == 0)
    return std::nullopt;
  Window window{whole.name, whole.input, phases.windowTaps(), 1,
                whole.dilation * whole.period() / whole.stride};
  window.padBefore = window.dilation * phases.greatestShift() - start;
  window.positions = positions;
  Size end = positions + start - window.dilation * phases.leastShift();
  window.padAfter = std::min<int64_t>((end - whole.input).range({}).max, 1);
  return PhasedWindow{phases, start, window};
}

/// The phases that have equally many taps, or all as one if they are `merged`.
/// Those start with the first output's, so that they need the fewest positions.
static SmallVector<PhasedWindow, 2> phasesOf(const Window &whole,
                                             const Size &outputs, bool merged) {
  int64_t period = whole.period(), longer = whole.taps % period;
  SmallVector<std::pair<int64_t, int64_t>, 2> runs = {
      {0, longer}, {longer, period - longer}};
  if (merged)
    runs = {{llvm::mod(whole.padBefore, period), period}};
  SmallVector<PhasedWindow, 2> all;
  for (auto [first, count] : runs)
    if (std::optional<PhasedWindow> run =
            windowOf(whole, outputs, first, count))
      all.push_back(*run);
  return all;
}

/// Whether the phases along the width are columns of one product, and a run of
/// the result's memory that is worth storing at once.
static bool hasAdjacentPhases(ConvTransposeOp op, const Config &config) {
  Window width = op.getWindows().back();
  return !config[Key::MergePhases] && width.stride >= 4 &&
         width.dilation == 1 &&
         storageOf(op.getResult(), op.getResultOrder()).strides.back() == 1;
}

bool convopt::packsFilterWhenFormed(ConvTransposeOp op) {
  Config config = op.getConfig().value_or(Config());
  bool isOneKernel = config[Key::MergePhases] ||
                     llvm::all_of(op.getWindows(), [](const Window &window) {
                       return window.taps % window.period() == 0;
                     });
  return config[Key::PackFilter] && isOneKernel && !isDepthwise(op) &&
         config[Key::MergeGroups] == 1;
}

/// Phases with equally many taps are further columns. `merged` ones are
/// batches, and the contraction finds each one's taps.
static Value formPhases(OpBuilder &builder, ConvTransposeOp op,
                        ArrayRef<PhasedWindow> chosen, bool merged,
                        const Epilogue &epilogue) {
  Sliding conv = start(
      op, llvm::map_to_vector(chosen, std::mem_fn(&PhasedWindow::window)));
  Storage w = storageOf(op.getFilter(), op.getFilterOrder());
  Size inputs = w.sizes[kBatch].floorDiv(op.getGroupCount());
  conv.filter = {w.base, {.offset = w.offset}};
  View &filter = conv.filter.view, &result = conv.coordinates;
  filter.dims[Batch] = {{"g", op.getGroupCount(), w.strides[kBatch] * inputs}};
  SmallVector<int64_t> numbers;
  for (auto [index, whole, phases] : llvm::enumerate(op.getWindows(), chosen)) {
    auto [position, tap] = axisNames(whole);
    unsigned axis = op.getResultOrder().positionOf(kSpatial + index);
    result.guards[axis].offset = whole.stride * phases.start +
                                 whole.dilation * phases.first -
                                 whole.padBefore;
    result.dims[Rows].push_back(
        coordinate(position, phases.window.output(), axis, whole.stride));
    Axis phase = coordinate("f" + position, phases.count, axis, whole.dilation);

    const Size &stride = w.strides[kSpatial + index];
    if (merged) {
      result.dims[Batch].push_back(phase);
      filter.dims[Cols].push_back({tap, whole.taps, stride});
      llvm::append_range(numbers, phases.numbers());
      continue;
    }
    result.dims[Cols].insert(result.dims[Cols].end() - 1, phase);
    filter.offset +=
        stride * (phases.first + phases.period * phases.greatestShift());
    filter.dims[Rows].push_back({phase.name, phases.count, stride});
    filter.dims[Cols].push_back(
        {tap, phases.window.taps, stride * -phases.period});
  }
  filter.dims[Rows].push_back({"k", w.sizes[kChannel], w.strides[kChannel]});
  filter.dims[Cols].push_back({"c", inputs, w.strides[kBatch]});
  if (packsFilterWhenFormed(op)) {
    // With the channel first, a thread's neighbouring columns are adjacent.
    if (hasAdjacentPhases(op, *op.getConfig()))
      for (auto *axes : {&filter.dims[Rows], &result.dims[Cols]})
        std::rotate(axes->begin(), axes->end() - 1, axes->end());
    conv.filter = buildPacked(builder, op.getLoc(), conv.filter);
  }
  if (merged)
    conv.attributes.emplace_back("phases",
                                 builder.getDenseI64ArrayAttr(numbers));
  return finish(builder, op, std::move(conv), epilogue);
}

/// Runs the epilogue on a sum of zero, for every output.
static Value formEmptySums(OpBuilder &builder, ConvTransposeOp op,
                           const Epilogue &epilogue) {
  View coordinates = matrixOf(sizesOf(op));
  return buildMap(builder, op.getLoc(), "fill", epilogue.inputs(coordinates),
                  epilogue.destination(coordinates),
                  [&](OpBuilder &inner, Location loc, ValueRange elements) {
                    SmallVector<Value> all = {arith::ConstantOp::create(
                        inner, loc, inner.getF32FloatAttr(0))};
                    llvm::append_range(all, elements);
                    return epilogue(inner, loc, all);
                  });
}

Value convopt::formTransposed(OpBuilder &builder, ConvTransposeOp op,
                              const Epilogue &epilogue) {
  SmallVector<Size> sizes = op.getResultOrder().toLogical(sizesOf(op));
  std::vector<SmallVector<PhasedWindow, 0>> choices(1);
  bool merged = op.getConfig().value_or(Config())[Key::MergePhases],
       hasGaps = false;
  for (auto [index, window] : llvm::enumerate(op.getWindows())) {
    // A merged phase with no taps is an empty sum.
    hasGaps |= window.period() < window.stride ||
               (!merged && window.taps < window.stride);
    for (const auto &outer : std::exchange(choices, {}))
      for (const PhasedWindow &phases :
           phasesOf(window, sizes[kSpatial + index], merged))
        choices.emplace_back(outer).push_back(phases);
  }

  SmallVector<Value> parts;
  if (hasGaps)
    parts.push_back(formEmptySums(builder, op, epilogue));
  for (const auto &chosen : choices)
    parts.push_back(formPhases(builder, op, chosen, merged, epilogue));
  return overlay(builder, op.getLoc(), parts);
}

//===----------------------------------------------------------------------===//
// The window-order transform
//===----------------------------------------------------------------------===//

Value convopt::formIm2win(OpBuilder &builder, Im2winOp op) {
  Storage x = storageOf(op.getInput(), op.getInputOrder());
  Storage win = storageOf(op.getResult(), op.getResultOrder());
  bool channelsFirst = !op.getColumn() && op.getResultOrder().isChannelsFirst();
  SmallVector<Window> windows = op.getWindows();
  // Along the last axis, every padded position is kept.
  windows.back().taps = windows.back().stride = 1;

  View from{.offset = x.offset}, to;
  auto add = [&](Dim dim, const Axis &axis, const Size &stride) {
    from.dims[dim].push_back(axis);
    to.dims[dim].push_back({axis.name, axis.extent, stride});
  };
  Axis channel{"c", x.sizes[kChannel], x.strides[kChannel]};
  add(Rows, {"n", x.sizes[kBatch], x.strides[kBatch]}, win.strides[kBatch]);
  if (channelsFirst)
    add(Rows, channel, win.strides[kChannel]);

  SmallVector<Axis, 2> taps;
  SmallVector<Size> tapCounts;
  for (auto [index, window] : llvm::enumerate(ArrayRef(windows).drop_back())) {
    auto [position, tap] = slide(from, window, x.strides[kSpatial + index]);
    add(Rows, position, win.strides[kSpatial + index]);
    taps.push_back(tap);
    tapCounts.push_back(tap.extent);
  }
  Size step = win.strides.back();
  add(channelsFirst ? Cols : Rows,
      slide(from, windows.back(), x.strides.back()).first,
      op.getColumn() ? step : step * product(tapCounts));
  for (auto [tap, inner] : llvm::zip_equal(taps, denseStrides(tapCounts)))
    add(Cols, tap, step * inner);
  if (!channelsFirst)
    add(Cols, channel, win.strides[kChannel]);
  // The source's columns end before the padding, which therefore reads as zero.
  if (op.getColumn())
    to.dims[Cols] = {{"c", win.sizes[kChannel], win.strides[kChannel]}};

  dropIdleGuards(from, llvm::map_to_vector(windows, isPadded));

  bool packs = llvm::all_of(
      op.getWindows(), [](const Window &window) { return window.taps == 1; });
  return buildMove(builder, op.getLoc(), packs ? "pack" : "im2win",
                   {x.base, from}, {op.getType(), sizesOf(op), to});
}
