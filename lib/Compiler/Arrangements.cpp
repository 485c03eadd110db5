#include "Arrangements.h"

#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Schedule/Atom.h"
#include "convopt/Schedule/Keys.h"

#include "mlir/IR/TypeUtilities.h"

#include "llvm/Support/SaveAndRestore.h"
#include <cmath>

using namespace convopt;

constexpr double kMostReads = 2;
constexpr int kMostOwnTaps = 64;
constexpr int64_t kSureSharedBytes = 32 * 1024;
constexpr double kLeastWinogradBytes = 16 << 20, kMostWinogradBytes = 256 << 20;

static bool hasPinnedTile(const Config &pins) {
  return llvm::any_of(ArrayRef({Key::TileM, Key::TileN, Key::TileK, Key::PatchH,
                                Key::PatchW, Key::Halo}),
                      [&](Key key) { return pins.has(key); });
}

bool convopt::keepsDefault(Key key, const Config &pins) {
  if (pins.has(key))
    return false;
  if (key == Key::Winograd)
    // It cannot do without shared memory either.
    return hasPinnedTile(pins) || pins[Key::Stages] == 0 ||
           llvm::any_of(allKeys(), [&](Key other) {
             return pins.has(other) && ownerOf(other) == Owner::Arrangement;
           });
  return (key == Key::Planar || key == Key::Prologue ||
          key == Key::MergePhases || ownerOf(key) == Owner::Matrices) &&
         hasPinnedTile(pins);
}

namespace {
class Arrangements {
public:
  Arrangements(ConvLike conv, ArrayRef<int64_t> sizes, const Config &pins);
  Expected<std::vector<Config>> list();

private:
  void each(Config &config, Key key, ArrayRef<int> values,
            function_ref<void()> next) const {
    forEachValue(pins, config, key, values, next);
  }
  bool suits(const Config &config);
  Values packings(unsigned operand, const AxisOrder &order,
                  const Config &config);
  Values alignments(const Config &config);
  std::pair<double, int64_t> readsOf(const Config &config) const;
  void addBestPatch(Config config);
  bool hasRaggedRows();
  void addWidestPatch(Config config, int width);
  void addPatches(Config config);
  void addStencils(Config config);
  void addPlanarStencils(Config config);
  void dropWasteful(size_t first,
                    function_ref<bool(const Config &)> isWasteful);
  void dropRereading(size_t first);
  bool splitsSectors(const Config &config);
  bool suitsPlanes(const Config &config);
  void addOnChip(Config config);
  void addGradientStencils(Config config);
  void addPlacement(Config config);
  void addDirect();
  void addWinograd();

  ConvLike conv;
  ArrayRef<int64_t> sizes;
  const Config &pins;
  /// The first of a back-to-back pair, whose windows these then are.
  ConvOp depthwise;
  SmallVector<Window> windows;
  /// The images, then the positions along each axis.
  SmallVector<double> positions;
  int channels, vector;
  /// Whether patches must lie within one.
  bool takesOneImage = false;
  std::vector<Config> found;
  std::string refusal;
};
} // namespace

Arrangements::Arrangements(ConvLike conv, ArrayRef<int64_t> sizes,
                           const Config &pins)
    : conv(conv), sizes(sizes), pins(pins), depthwise(depthwiseBefore(conv)),
      windows(depthwise ? depthwise.getWindows() : conv.getWindows()),
      channels(arrangedChannels(conv, Config()) / conv.getGroupCount()),
      vector(16 / tile::bytesOf(getElementTypeOrSelf(conv->getOperand(0)))) {
  positions.push_back(std::max<int64_t>(
      1, sizesOf(conv->getOperand(0)).front().evaluate(sizes)));
  for (Window &window : windows) {
    if (isa<ConvTransposeOp>(conv))
      window = {window.name,
                window.input,
                llvm::divideCeilSigned(window.taps, window.stride),
                1,
                1,
                0,
                0,
                window.input + 1};
    positions.push_back(std::max<int64_t>(1, window.output().evaluate(sizes)));
  }
}

bool Arrangements::suits(const Config &config) {
  Error error = checkArrangement(conv, config);
  if (!error)
    return true;
  std::string reason = llvm::toString(std::move(error));
  // What rules out the plain arrangement is the reason to give.
  auto isFurther = [&](Key key) { return config[key] != pins[key]; };
  if (refusal.empty() || llvm::none_of(std::array{Key::Planar, Key::Prologue,
                                                  Key::Band, Key::MergeGroups},
                                       isFurther))
    refusal = std::move(reason);
  return false;
}

/// Packing that would move nothing is left out.
Values Arrangements::packings(unsigned operand, const AxisOrder &order,
                              const Config &config) {
  if (config.im2win() == Im2win::Global)
    return {operand == 1};
  if (config[Key::ColumnAlign] > 1 && (operand == 0 || isa<ConvOp>(conv)))
    return {1};
  Storage storage = storageOf(conv->getOperand(operand), order);
  AxisOrder last = AxisOrder::channelsLast(storage.sizes.size());
  bool isPacked = last.fromLogical(storage.strides) ==
                      denseStrides(last.fromLogical(storage.sizes)) &&
                  storage.offset == 0 &&
                  alignmentOf(storage.base) == kDefaultAlignment;
  // What goes on chip is transposed on the way, unless TMA can bring whole
  // vectors of channels. A sparse filter is packed anyway.
  bool isMoot =
      operand == 0
          ? config.im2win() == Im2win::Shared &&
                (channels % vector != 0 || channels < 4 * vector)
          : (config[Key::MergeGroups] > 1 && !isa<ConvFilterGradOp>(conv)) ||
                isDepthwise(conv);
  // wgmma takes TF32 only along the sum, which a channels-last filter of a
  // transposed convolution lies across.
  if (auto transposed = dyn_cast<ConvTransposeOp>(*conv);
      transposed && operand == 1)
    isPacked &= transposed.getPrecision() != "tf32";
  return isPacked || isMoot ? Values{0} : Values{0, 1};
}

/// Padding that pads nothing more is left out.
Values Arrangements::alignments(const Config &config) {
  Values useful = {1};
  auto padded = [&](int align) {
    return arrangedChannels(conv, Config(config).set(Key::ColumnAlign, align));
  };
  for (int align = 2; align <= vector && config.im2win() != Im2win::Shared;
       align *= 2)
    if (padded(align) != padded(align / 2))
      useful.push_back(align);
  return useful;
}

/// How often each input is read on average, and the pixels under one patch.
std::pair<double, int64_t> Arrangements::readsOf(const Config &config) const {
  SmallVector<int64_t> patch = patchOf(conv, config);
  double reads = 1;
  int64_t pixels = patch[0];
  for (auto [window, count, extent] : llvm::zip_equal(
           windows, llvm::drop_begin(positions), llvm::drop_begin(patch))) {
    // One more than the overlap allows for a row that is padded to an odd
    // length.
    int64_t overlap = std::max<int64_t>(window.span() - window.stride, 0) +
                      (&window == &windows.back());
    reads *=
        1 + (std::ceil(count / extent) - 1) * overlap / (count * window.stride);
    pixels *= extent * window.stride + overlap;
  }
  return {reads, pixels};
}

/// Of the patches of `config`'s size, adds the one that wastes least on the
/// image's edges, on its halo, and on short rows. Extents that are set stay.
void Arrangements::addBestPatch(Config config) {
  auto extents = [&](Key key) {
    return config.has(key) ? Values{config[key]}
                           : Values{1, 2, 4, 8, 16, 32, 64, 128, 256};
  };
  Values heights = windows.size() > 1 ? extents(Key::PatchH) : Values{1},
         widths = extents(Key::PatchW);
  std::optional<std::pair<double, Config>> best;
  each(config, Key::PatchW, widths, [&] {
    each(config, Key::PatchH, heights, [&] {
      bool divides =
          config[Key::TileM] %
              std::max(1, config[Key::PatchH] * config[Key::PatchW]) ==
          0;
      if ((!divides && best) || !suits(config))
        return;
      double padded = 1, halo = 1;
      SmallVector<int64_t> patch = patchOf(conv, config);
      if (takesOneImage && patch.front() > 1)
        return;
      patch.back() *= config[Key::Band];
      for (auto [axis, extent] : llvm::enumerate(patch)) {
        padded *=
            std::ceil(positions[axis] / extent) * extent / positions[axis];
        if (axis > 0)
          halo *= 1 + (windows[axis - 1].span() - 1.0) /
                          (extent * windows[axis - 1].stride);
      }
      // In planes, each row also takes a vector beyond either end.
      double waste = padded * (1 + 0.1 * halo +
                               (config[Key::Planar] ? 5 : 0.5) / patch.back());
      if (!best || waste < best->first)
        best = {waste, config};
    });
  });
  if (best)
    found.push_back(best->second);
}

/// Whether the result's rows of pixels are contiguous, and mostly start within
/// a sector. Each cut through such a row gives two blocks parts of one sector.
bool Arrangements::hasRaggedRows() {
  return isa<ConvOp>(conv) && windows.size() > 1 &&
         storageOf(conv->getResult(0), conv.getResultOrder()).strides.back() ==
             1 &&
         !windows.back().output().isMultipleOf(2 * vector);
}

/// Adds the patch that cuts the fewest rows, if it is wider than `width`.
void Arrangements::addWidestPatch(Config config, int width) {
  int widest = std::min<int64_t>(config[Key::TileM],
                                 llvm::PowerOf2Ceil(positions.back()));
  if (widest > width && !pins.has(Key::PatchW) && !pins.has(Key::PatchH))
    addBestPatch(config.set(Key::PatchW, widest));
}

/// Whether the filter has each channel's taps together.
static bool hasTapsLast(ConvLike conv) {
  return storageOf(conv->getOperand(1), conv.getFilterOrder()).strides.back() ==
         1;
}

void Arrangements::addPatches(Config config) {
  int total = config[Key::Band] > 1 ? config[Key::Band]
                                    : channels * config[Key::MergeGroups];
  // Window rows for few channels, one chunk for some, and else a wide and a
  // narrow one.
  Values halos;
  int whole = llvm::alignTo(total, vector);
  if (total != whole && total < 4 * vector)
    halos.push_back(0);
  if (total >= vector / 2 && whole <= 12 * vector)
    halos.push_back(config[Key::Prologue] ? llvm::bit_floor<unsigned>(whole)
                                          : whole);
  for (int chunk : {8 * vector, 4 * vector})
    if (whole > chunk && !llvm::is_contained(halos, chunk))
      halos.push_back(chunk);
  // In planes, a step takes a row of taps, and so narrower chunks.
  if (config[Key::Planar] && whole > 4 * vector &&
      (config[Key::PackFilter] || !hasTapsLast(conv)))
    halos = {4 * vector, 2 * vector};
  // After a depthwise filter, a chunk is one step.
  if (depthwise) {
    halos = {2 * vector, 4 * vector};
    for (int chunk : {6 * vector, 8 * vector})
      if (total % chunk == 0)
        halos.push_back(chunk);
  }
  int least = std::max(pins[Key::PatchH], 1) * std::max(pins[Key::PatchW], 1);
  Values pixels = {64, 128, 256};
  if (!llvm::isPowerOf2_32(least) || least > pixels.back())
    pixels = {std::min(std::lcm(least, 16), 512)};
  each(config, Key::Halo, halos, [&] {
    if (depthwise)
      config.set(Key::TileK,
                 pins.has(Key::TileK) ? pins[Key::TileK] : config[Key::Halo]);
    each(config, Key::TileM, pixels, [&] {
      size_t before = found.size();
      addBestPatch(config);
      if (found.size() > before && hasRaggedRows())
        addWidestPatch(config, found.back()[Key::PatchW]);
    });
  });
}

/// For each of `limits`, the shortest multiple of `unit` that covers `extent`
/// in as few parts as the limit does.
static Values fittedLengths(double extent, ArrayRef<int> limits, int unit = 1) {
  Values lengths;
  for (int most : limits)
    if (int length = unit * std::ceil(extent / std::ceil(extent / most) / unit);
        !llvm::is_contained(lengths, length))
      lengths.push_back(length);
  return lengths;
}

/// Threads lie across the patch, which so has a power of two there. Along the
/// sliding axis it has any length that divides the image well.
void Arrangements::addStencils(Config config) {
  unsigned sliding = slidingAxis(conv);
  Key along = sliding + 1 == windows.size() ? Key::PatchW : Key::PatchH;
  Values lengths = fittedLengths(positions[sliding + 1], {8, 16, 32});
  if (pins.has(Key::TileM) || windows.size() == 1)
    lengths.append({1, 4, 64, 128, 256});
  config.set(Key::Halo, pins[Key::Halo]);
  size_t before = found.size();
  each(config, Key::TileN, {8, 16, 32, 64}, [&] {
    each(config, along, lengths, [&] {
      Values pixels;
      for (int across : {1, 4, 8, 16, 32})
        if (int count = across * config[along];
            count >= 4 && count <= 512 && (across > 1 || windows.size() == 1))
          pixels.push_back(count);
      each(config, Key::TileM, pixels, [&] { addBestPatch(config); });
    });
  });
  dropRereading(before);
  dropWasteful(before,
               [&](const Config &patch) { return splitsSectors(patch); });
}

/// Each thread takes runs of a vector along the rows, which are long, so that
/// few sectors lie across their ends.
void Arrangements::addPlanarStencils(Config config) {
  bool isLine = windows.size() == 1;
  Values widths = fittedLengths(positions.back(),
                                isLine ? Values{128, 512} : Values{64}, vector),
         heights = isLine ? Values{1}
                          : fittedLengths(positions.end()[-2], {4, 8, 16, 32});
  config.set(Key::Halo, pins[Key::Halo]);
  size_t before = found.size();
  each(config, Key::TileN, {8, 16, 32}, [&] {
    each(config, Key::PatchW, widths, [&] {
      each(config, Key::PatchH, heights, [&] {
        int pixels = std::max(config[Key::PatchH], 1) * config[Key::PatchW];
        each(config, Key::TileM, pixels, [&] {
          if (config[Key::TileM] <= kMostTileSide && suits(config))
            found.push_back(config);
        });
      });
    });
  });
  dropRereading(before);
}

/// A stencil is bound by its loads, so of the patches from `first` on, the
/// wasteful ones are left out, as long as a frugal one fits any GPU.
void Arrangements::dropWasteful(size_t first,
                                function_ref<bool(const Config &)> isWasteful) {
  auto stencils = llvm::drop_begin(found, first);
  if (!pins.has(Key::WarpsM) &&
      llvm::any_of(stencils, [&](const Config &patch) {
        return !isWasteful(patch) &&
               readsOf(patch).second * patch[Key::TileN] * 16 / vector <=
                   kSureSharedBytes;
      }))
    found.erase(std::remove_if(stencils.begin(), stencils.end(), isWasteful),
                found.end());
}

void Arrangements::dropRereading(size_t first) {
  dropWasteful(first, [&](const Config &patch) {
    return readsOf(patch).first > kMostReads;
  });
}

/// Whether a block would take so few of a pixel's adjacent channels that it
/// leaves much of their sectors to other blocks.
bool Arrangements::splitsSectors(const Config &config) {
  Storage input = storageOf(conv->getOperand(0), conv.getInputOrder());
  int64_t all = conv.getGroupCount(), sector = 2 * vector,
          least = all <= 2 * sector ? all : sector;
  return input.strides[AxisOrder::kChannel] == 1 && config[Key::TileN] < least;
}

/// For each of `limits`, the longest patch within it that divides `extent`.
static Values divisorsOf(const Size &extent, ArrayRef<int> limits) {
  Values lengths;
  for (int length : limits) {
    length = std::clamp<int64_t>(extent.range({}).max, 1, length);
    while (!extent.isMultipleOf(length))
      --length;
    if (!llvm::is_contained(lengths, length))
      lengths.push_back(length);
  }
  return lengths;
}

/// The tile holds all of the filter's taps: padded, for threads to lie across
/// them, or as they are if one thread can hold them all.
void Arrangements::addGradientStencils(Config config) {
  Values taps = {int(
      std::min<int64_t>(llvm::product_of(paddedTaps(conv)), kMostTileSide))};
  if (int64_t exact = llvm::product_of(
          llvm::map_range(windows, std::mem_fn(&Window::taps)));
      exact >= kLeastTileSide && exact < std::min(taps.front(), kMostOwnTaps))
    taps.push_back(exact);
  bool isLine = windows.size() == 1;
  Values widths =
             divisorsOf(windows.back().output(),
                        isLine ? Values{32, 128, 256} : Values{16, 32, 64}),
         heights = isLine ? Values{1}
                          : divisorsOf(windows.end()[-2].output(), {4, 8, 16});
  config.set(Key::Halo, pins[Key::Halo]);
  each(config, Key::TileM, taps, [&] {
    each(config, Key::TileN, {8, 16, 32, 64}, [&] {
      each(config, Key::PatchW, widths, [&] {
        each(config, Key::PatchH, heights, [&] {
          if (suits(config))
            found.push_back(config);
        });
      });
    });
  });
}

/// Planes are for an input whose rows of pixels are contiguous.
bool Arrangements::suitsPlanes(const Config &config) {
  Storage input = storageOf(conv->getOperand(0), conv.getInputOrder());
  // Window rows take few channels as a part of the row.
  bool hasRows =
      input.strides.back() == 1 || (input.strides.back() == channels &&
                                    channels < vector && windows.size() > 1);
  bool serves =
      usesStencil(conv, config) || (vector == 8 && config.atom() != Atom::Fma);
  return hasRows && serves && !depthwise && !keepsDefault(Key::Planar, pins) &&
         !isa<ConvFilterGradOp>(conv) && !config[Key::PackInput] &&
         config[Key::Band] == 1;
}

void Arrangements::addOnChip(Config config) {
  if (config[Key::PackInput] && !pins.has(Key::PackInput) &&
      (config.atom() != Atom::Wgmma || depthwise))
    return;
  auto add = [&] {
    if (isa<ConvFilterGradOp>(conv))
      addGradientStencils(config);
    else if (!usesStencil(conv, config))
      addPatches(config);
    else if (config[Key::Planar])
      addPlanarStencils(config);
    else
      addStencils(config);
  };
  if (pins.has(Key::Prologue))
    config.set(Key::Prologue, pins[Key::Prologue]);
  if (pins.has(Key::Planar) || suitsPlanes(config))
    each(config, Key::Planar, {0, 1}, add);
  else
    add();

  if (pins.has(Key::Prologue) || keepsDefault(Key::Prologue, pins) ||
      pins[Key::Planar] || isDepthwise(conv) || prologueOf(conv).empty())
    return;
  if (config.has(Key::Planar))
    config.set(Key::Planar, 0);
  // A patch of several images would load their scales for each pixel.
  llvm::SaveAndRestore narrowed(takesOneImage, prologueDiffersByImage(conv));
  addPatches(config.set(Key::Prologue, 1));
}

void Arrangements::addPlacement(Config config) {
  if (config.im2win() == Im2win::Shared)
    return each(
        config, Key::Atom,
        llvm::map_to_vector(llvm::reverse(allAtoms()), llvm::StaticCastTo<int>),
        [&] { addOnChip(config); });
  for (Key key : allKeys())
    if (ownerOf(key) == Owner::Arrangement && pins.has(key))
      config.set(key, pins[key]);
  if (!suits(config))
    return;
  found.push_back(config);
  // A step of merged phases lies within one tap.
  auto hasPhases = [](const Window &window) { return window.period() > 1; };
  if (isa<ConvTransposeOp>(conv) && !pins.has(Key::MergePhases) &&
      !keepsDefault(Key::MergePhases, pins) && channels % (2 * vector) == 0 &&
      llvm::any_of(conv.getWindows(), hasPhases) &&
      suits(config.set(Key::MergePhases, 1)))
    found.push_back(config);
}

void Arrangements::addWinograd() {
  if (keepsDefault(Key::Winograd, pins))
    return;
  Config config;
  for (Key key :
       {Key::Im2win, Key::ColumnAlign, Key::PackInput, Key::PackFilter})
    config.set(key, pins[key]);
  for (Key key : allKeys())
    if (ownerOf(key) == Owner::Arrangement && pins.has(key))
      config.set(key, pins[key]);
  // The workspace holds four values for each input and each output. A layer
  // that needs little of it does not repay two more kernels, and one that needs
  // much has tiles enough to fill the GPU on chip.
  double inputs = llvm::product_of(positions) * arrangedChannels(conv, {}),
         outputs = product(sizesOf(conv->getResult(0))).evaluate(sizes);
  Values placements = {int(Winograd::Shared)};
  if (double bytes = 4 * sizeof(float) * (inputs + outputs);
      bytes >= kLeastWinogradBytes && bytes <= kMostWinogradBytes)
    placements.push_back(int(Winograd::Global));
  each(config, Key::Winograd, placements, [&] {
    if (suits(config))
      found.push_back(config);
  });
}

void Arrangements::addDirect() {
  Config config;
  for (Key key : {Key::Winograd, Key::MergePhases})
    if (pins.has(key))
      config.set(key, pins[key]);
  AxisOrder second = isa<ConvFilterGradOp>(conv) ? conv.getResultOrder()
                                                 : conv.getFilterOrder();
  Values placements = {int(Im2win::Off), int(Im2win::Global),
                       int(Im2win::Shared)};
  if (pins[Key::Resident] || pins[Key::Prologue] || depthwise)
    placements = {int(Im2win::Shared)};
  auto place = [&] {
    each(config, Key::Im2win, placements, [&] {
      each(config, Key::ColumnAlign, alignments(config), [&] {
        each(config, Key::PackInput, packings(0, conv.getInputOrder(), config),
             [&] {
               each(config, Key::PackFilter, packings(1, second, config),
                    [&] { addPlacement(config); });
             });
      });
    });
  };
  if (conv.getFiniteInputs() ||
      (conv.getGroupCount() > 1 &&
       (hasWholeBlocks(conv) || isa<ConvFilterGradOp>(conv)) &&
       !hasPinnedTile(pins)) ||
      pins.has(Key::Band) || pins.has(Key::MergeGroups)) {
    bool is16Bit = vector == 8;
    Values merges = {1};
    // A gradient's products across groups cost no zeros in its operands.
    int most = isa<ConvFilterGradOp>(conv) ? 64 : 32;
    for (int count = 2; is16Bit && count <= 32 && count * channels <= most;
         count *= 2)
      if (count * channels >= 8)
        merges.push_back(count);
    each(config, Key::Band,
         is16Bit && conv.getFiniteInputs() ? Values{1, 16, 32} : Values{1},
         [&] { each(config, Key::MergeGroups, merges, place); });
  } else {
    place();
  }
}

Expected<std::vector<Config>> Arrangements::list() {
  if (pins.winograd() == Winograd::Off)
    addDirect();
  addWinograd();
  if (found.empty())
    return makeError("{0}", refusal);
  return std::move(found);
}

Expected<std::vector<Config>> convopt::arrangementsOf(ConvLike conv,
                                                      ArrayRef<int64_t> sizes,
                                                      const Config &pins) {
  return Arrangements(conv, sizes, pins).list();
}
