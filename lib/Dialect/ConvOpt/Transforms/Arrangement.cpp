// Which ways of arranging its operands suit a convolution.

#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Schedule/Description.h"
#include "convopt/Schedule/Keys.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;
using enum AxisOrder::Axis;

/// Winograd's rounding errors follow the largest terms of a sum. So many
/// channels keep them as small as the direct sum's bound.
constexpr int kLeastWinogradChannels = 16;
/// A persistent block takes all of a tile's phases, one after another.
constexpr int kMostMergedPhases = 64;

static int64_t channelsOf(ConvLike conv) {
  return cast<ShapedType>(conv->getOperand(0).getType())
      .getDimSize(conv.getInputOrder().positionOf(kChannel));
}

bool convopt::isDepthwise(ConvLike conv) {
  return conv.getGroupCount() > 1 && conv.getGroupCount() == channelsOf(conv);
}

bool convopt::hasWholeBlocks(ConvLike conv) {
  int64_t side = tile::kLeastBlockSide * conv.getGroupCount();
  return !isa<ConvFilterGradOp>(conv) &&
         tile::bytesOf(getElementTypeOrSelf(conv->getOperand(0))) == 2 &&
         channelsOf(conv) % side == 0 &&
         cast<ShapedType>(conv->getResult(0).getType())
                     .getDimSize(conv.getResultOrder().positionOf(kChannel)) %
                 side ==
             0;
}

bool convopt::usesStencil(ConvLike conv, const Config &config) {
  return config.im2win() == Im2win::Shared && config.atom() == Atom::Fma &&
         isDepthwise(conv) && config[Key::Band] == 1 &&
         config[Key::MergeGroups] == 1;
}

static bool runsAlongWidth(ConvLike conv) {
  return !isa<ConvFilterGradOp>(conv) &&
         storageOf(conv->getResult(0), conv.getResultOrder()).strides.back() ==
             1;
}

unsigned convopt::slidingAxis(ConvLike conv) {
  SmallVector<Window> windows = conv.getWindows();
  unsigned last = windows.size() - 1;
  // Where the result runs along the width, threads must too.
  return last > 0 && (runsAlongWidth(conv) ||
                      windows[last].taps < windows[last - 1].taps)
             ? last - 1
             : last;
}

SmallVector<int64_t> convopt::paddedTaps(ConvLike conv) {
  SmallVector<int64_t> taps;
  unsigned sliding = slidingAxis(conv);
  for (auto [axis, window] : llvm::enumerate(conv.getWindows()))
    taps.push_back(axis == sliding ? window.taps
                                   : llvm::PowerOf2Ceil(window.taps));
  while (llvm::product_of(taps) < kLeastTileSide)
    ++taps[sliding];
  return taps;
}

SmallVector<int64_t> convopt::patchOf(ConvLike conv, const Config &config) {
  unsigned rank = conv.getWindows().size();
  int pixels = config[Key::TileM], height = config[Key::PatchH],
      width = config[Key::PatchW];
  // A filter gradient's tile holds taps, and says nothing of the patch.
  if (isa<ConvFilterGradOp>(conv))
    pixels = (height = std::max(height, 1)) * (width = std::max(width, 1));
  if (rank == 1)
    height = 1;
  if (width == 0)
    width = height ? std::max(pixels / height, 1)
                   : std::min(16, powerOfTwoIn(pixels));
  if (height == 0)
    height = std::max(pixels / width, 1);
  SmallVector<int64_t> patch(rank + 1, 1);
  patch[rank - 1] = height;
  patch[rank] = width;
  patch[0] = pixels / (height * width);
  // A stencil is bound by its loads, which neighbouring slices share. Channels
  // first, deep patches would have rows too short to fill sectors.
  if (Window depth = conv.getWindows().front();
      rank == 3 && usesStencil(conv, config) && !runsAlongWidth(conv) &&
      depth.span() > depth.stride && depth.output().range({}).max >= patch[0])
    std::swap(patch[0], patch[1]);
  return patch;
}

int64_t convopt::arrangedChannels(ConvLike conv, const Config &config) {
  Size channels = channelsOf(conv);
  SmallVector<Window> windows = conv.getWindows();
  if (config.im2win() == Im2win::Global)
    for (const Window &window : ArrayRef(windows).drop_back())
      channels *= window.taps;
  return *channels.alignUp(config[Key::ColumnAlign]).constant();
}

static Error checkWorkspace(ConvLike conv, const Config &config) {
  bool global = config.im2win() == Im2win::Global;
  if (!global && config[Key::ColumnAlign] == 1)
    return Error::success();
  StringRef key = global ? "im2win=global" : "column_align",
            remedy = global ? "im2win=off" : "column_align=1";
  bool isGradient = isa<ConvFilterGradOp>(conv) && !global;
  if (!isa<ConvOp>(conv) && !isGradient)
    return makeError("{0} is for convopt.conv {1}; use {2}", key,
                     global ? "alone" : "and its filter gradient", remedy);
  if (conv.getGroupCount() > 1)
    return makeError("{0} would mix the channels of the {1} groups; use {2}",
                     key, conv.getGroupCount(), remedy);
  if (global && (config[Key::PackInput] ||
                 (config.has(Key::PackFilter) && !config[Key::PackFilter])))
    return makeError("im2win=global transforms the input and packs the filter "
                     "itself; use pack_input=0 and pack_filter=1");
  if (isGradient && !config[Key::PackInput])
    return makeError("column_align={0} pads a copy of the input; use "
                     "pack_input=1",
                     config[Key::ColumnAlign]);
  if (!global && !isGradient &&
      !(config[Key::PackInput] && config[Key::PackFilter]))
    return makeError("column_align={0} pads the channels of both operands; use "
                     "im2win=global, or pack_input=1 and pack_filter=1",
                     config[Key::ColumnAlign]);
  return Error::success();
}

static Error checkZeros(ConvLike conv, const Config &config) {
  int band = config[Key::Band], merged = config[Key::MergeGroups];
  if (band == 1 && merged == 1)
    return Error::success();
  std::string pin = band > 1 ? "band=" + std::to_string(band)
                             : "merge_groups=" + std::to_string(merged);
  if (isa<ConvFilterGradOp>(conv) && band > 1)
    return makeError("a filter gradient has no bands; use band=1");
  if (isa<ConvFilterGradOp>(conv) && config.im2win() != Im2win::Off)
    return makeError("in a filter gradient, {0} needs im2win=off", pin);
  if (conv.getGroupCount() % merged != 0 || (band > 1 && merged > 1))
    return makeError(
        "merge_groups={0} must divide the {1} groups, and needs band=1", merged,
        conv.getGroupCount());
  bool skipsZeros =
      !conv.getFiniteInputs() && band == 1 && hasWholeBlocks(conv);
  if (!conv.getFiniteInputs() && !skipsZeros && !isa<ConvFilterGradOp>(conv))
    return makeError(
        "{0} multiplies inputs by added zeros, which would spread "
        "a NaN; it needs a convolution with finite_inputs{1}",
        pin,
        band > 1 ? ""
                 : ", or 16-bit groups with multiples of 8 inputs and outputs");
  if (int64_t channels = channelsOf(conv) / conv.getGroupCount() * merged;
      skipsZeros && config.im2win() == Im2win::Shared &&
      config[Key::Halo] != channels)
    return makeError("without finite_inputs, {0} needs halo={1}", pin,
                     channels);
  Window width = conv.getWindows().back();
  if (band > 1 && (!isa<ConvOp>(conv) || !isDepthwise(conv) ||
                   width.stride > 1 || width.dilation > 1))
    return makeError("{0} needs a depthwise convopt.conv with no stride or "
                     "dilation along its width",
                     pin);
  return Error::success();
}

/// Beyond the last position, a patch would multiply inputs by zeros, and so
/// spread a NaN to taps that never meet it.
static Error checkGradientPatch(ConvLike conv, const Config &config) {
  if (!usesStencil(conv, config) || config[Key::Halo] || config[Key::Planar])
    return makeError("in a filter gradient, im2win=shared needs a depthwise "
                     "layer, atom=fma, halo=0 and planar=0; use im2win=off");
  int64_t taps = 1, padded = llvm::product_of(paddedTaps(conv));
  for (const Window &window : conv.getWindows())
    taps *= window.taps;
  if (config[Key::TileM] != taps && config[Key::TileM] != padded)
    return makeError("with im2win=shared, tile_m={0} must be this filter's {1} "
                     "taps, or {2} with padding; or use im2win=off",
                     config[Key::TileM], taps, padded);
  SmallVector<int64_t> patch = patchOf(conv, config);
  for (auto [window, extent] :
       llvm::zip_equal(conv.getWindows(), llvm::drop_begin(patch)))
    if (!window.output().isMultipleOf(extent))
      return makeError("in a filter gradient, patch_{0}={1} must divide the "
                       "output's {2}, {3}",
                       window.name.front(), extent, window.name,
                       window.output());
  return Error::success();
}

static Error checkPatch(ConvLike conv, const Config &config) {
  if (std::optional<Key> key = findUnmetCondition(Owner::Arrangement, config))
    return makeError("{0}", explainCondition(*key, config));
  if (config.im2win() != Im2win::Shared)
    return Error::success();
  if (conv.getWindows().size() == 1 && config[Key::PatchH] > 1)
    return makeError("patch_h={0} needs a second spatial axis",
                     config[Key::PatchH]);
  if (config[Key::Planar] && (config[Key::PackInput] || config[Key::Band] > 1))
    return makeError("planar=1 keeps rows of pixels as they lie; use "
                     "pack_input=0 and band=1");
  if (isa<ConvFilterGradOp>(conv))
    return checkGradientPatch(conv, config);
  if (llvm::product_of(patchOf(conv, config)) != config[Key::TileM])
    return makeError(
        "tile_m={0} must be a multiple of patch_h={1} times patch_w={2}",
        config[Key::TileM], config[Key::PatchH], config[Key::PatchW]);
  int vector = 16 / tile::bytesOf(getElementTypeOrSelf(conv->getOperand(0)));
  if (config[Key::Halo] % vector != 0)
    return makeError("halo={0} must be a multiple of {1}, which is 16 bytes",
                     config[Key::Halo], vector);
  if (usesStencil(conv, config) &&
      (config[Key::Halo] || config[Key::SplitK] > 1))
    return makeError("a depthwise kernel on atom=fma takes tile_n channels at "
                     "once, and does not split; use halo=0 and split_k=1");
  return Error::success();
}

static Error checkPrologue(ConvLike conv, const Config &config) {
  if (!config[Key::Prologue] || config.im2win() != Im2win::Shared)
    return Error::success();
  if (!llvm::isPowerOf2_32(config[Key::Halo]) || config[Key::Planar] ||
      config[Key::PackInput] || config[Key::Band] > 1 ||
      config[Key::MergeGroups] > 1)
    return makeError("prologue=1 needs a power of two for halo, and planar=0, "
                     "pack_input=0, band=1 and merge_groups=1");
  if (prologueOf(conv).empty())
    return makeError(
        "prologue=1 needs a 16-bit convopt.conv that alone reads a "
        "group norm, an instance norm, or elementwise work on one "
        "image that is no epilogue; use prologue=0");
  return Error::success();
}

static Error checkSeparable(ConvLike conv, const Config &config) {
  constexpr int kSlice = 16;
  if (int halo = config[Key::Halo];
      depthwiseBefore(conv) &&
      (config.im2win() != Im2win::Shared || config.atom() == Atom::Fma ||
       halo == 0 || halo % kSlice != 0 || config[Key::TileK] != halo ||
       config[Key::Planar] || config[Key::PackInput]))
    return makeError(
        "a depthwise convolution and its 1x1 need im2win=shared on "
        "tensor cores, one multiple of {0} for both halo and tile_k, "
        "planar=0 and pack_input=0",
        kSlice);
  return Error::success();
}

static Error checkWinograd(ConvLike conv, const Config &config) {
  if (config.winograd() == Winograd::Off)
    return Error::success();
  auto needs = [&](const Twine &what) {
    return makeError("winograd={0} needs {1}; use winograd=off",
                     config.winograd() == Winograd::Global ? "global"
                                                           : "shared",
                     what.str());
  };
  SmallVector<Window> windows = conv.getWindows();
  auto suits = [](const Window &window) {
    return window.taps == 3 && window.stride == 1 && window.dilation == 1;
  };
  if (isa<ConvFilterGradOp>(conv))
    return needs("convopt.conv or convopt.conv_transpose");
  if (windows.size() != 2 || !llvm::all_of(windows, suits))
    return needs("a 3x3 filter with no stride or dilation");
  if (!getElementTypeOrSelf(conv->getOperand(0)).isF32() ||
      conv->getAttr("precision") == StringAttr::get(conv.getContext(), "tf32"))
    return needs("f32 operands that are not rounded to TF32");
  if (int64_t channels = channelsOf(conv) / conv.getGroupCount();
      channels < kLeastWinogradChannels)
    return needs("at least " + Twine(kLeastWinogradChannels) +
                 " input channels in a group to keep its precision, not " +
                 Twine(channels));
  if (config.im2win() != Im2win::Off || config[Key::MergeGroups] > 1)
    return needs("im2win=off and merge_groups=1");
  return Error::success();
}

static Error checkPhases(ConvLike conv, const Config &config) {
  if (!config[Key::MergePhases])
    return Error::success();
  if (!isa<ConvTransposeOp>(conv))
    return makeError("merge_phases=1 is for convopt.conv_transpose alone; use "
                     "merge_phases=0");
  if (config[Key::MergeGroups] > 1 || config.winograd() != Winograd::Off)
    return makeError("merge_phases=1 needs merge_groups=1 and winograd=off");
  double phases = 1;
  for (const Window &window : conv.getWindows())
    phases *= window.period();
  if (phases > kMostMergedPhases)
    return makeError("merge_phases=1 takes at most {0} phases, not {1:f0}; use "
                     "merge_phases=0",
                     kMostMergedPhases, phases);
  return Error::success();
}

Error convopt::checkArrangement(ConvLike conv, const Config &config) {
  for (auto check : {checkWinograd, checkWorkspace, checkZeros, checkPhases,
                     checkPrologue, checkSeparable, checkPatch})
    if (Error error = check(conv, config))
      return error;
  return Error::success();
}
