#include "convopt/Schedule/Config.h"

#include "convopt/Schedule/Atom.h"
#include "convopt/Schedule/Keys.h"

#include "llvm/Support/MathExtras.h"

using namespace convopt;

namespace {
/// Another key's value, without which a key takes no effect.
struct Condition {
  Key key;
  int value;
};

struct KeyInfo {
  StringRef name;
  Owner owner;
  std::optional<Condition> condition;
  StringRef meaning;
  int byDefault, min, max;
  bool powerOfTwo = false;
  /// The spellings of 0, 1, ..., for a key that takes words.
  ArrayRef<StringRef> words = {};
};
} // namespace

static constexpr StringRef kPlacements[] = {"off", "global", "shared"};
static constexpr auto kAtomNames = [] {
  std::array<StringRef, std::size(kAtoms)> names;
  std::ranges::transform(kAtoms, names.begin(), &AtomInfo::name);
  return names;
}();

static constexpr std::optional<Condition> kAlways,
    kInPlace = Condition{Key::Im2win, int(Im2win::Off)},
    kOnChip = Condition{Key::Im2win, int(Im2win::Shared)},
    kWithMma = Condition{Key::Atom, int(Atom::Mma)},
    kWithWgmma = Condition{Key::Atom, int(Atom::Wgmma)},
    kWithProducer = Condition{Key::Producer, 1},
    kPersistent = Condition{Key::Persistent, 1};

/// In the order of Key, which is only that in which they are spelled. The
/// defaults make a kernel that any target can run.
static constexpr KeyInfo kKeys[kKeyCount] = {
    {"im2win", Owner::Arrangement, kAlways,
     "Where a convolution's windows are laid out: nowhere, in a workspace, or "
     "on chip.",
     0, 0, 2, false, kPlacements},
    {"column_align", Owner::Arrangement, kAlways,
     "Pads transformed or packed channels to a multiple of this.", 1, 1, 8,
     true},
    {"pack_input", Owner::Arrangement, kAlways,
     "Transposes the input to channels-last first.", 0, 0, 1},
    {"pack_filter", Owner::Arrangement, kAlways,
     "Puts the filter into the order of the sum first.", 0, 0, 1},
    {"patch_h", Owner::Arrangement, kOnChip,
     "With im2win=shared: the height of a block's patch of outputs.", 0, 0,
     512},
    {"patch_w", Owner::Arrangement, kOnChip,
     "With im2win=shared: the width of a block's patch of outputs.", 0, 0, 512},
    {"halo", Owner::Arrangement, kOnChip,
     "With im2win=shared: the channels of the bare halo that are on chip at "
     "once; 0 builds window rows, or in planes tap blocks.",
     0, 0, 128},
    {"planar", Owner::Arrangement, kOnChip,
     "With im2win=shared: keeps a channels-first halo as it lies, a plane for "
     "each channel.",
     0, 0, 1},
    {"prologue", Owner::Arrangement, kOnChip,
     "With im2win=shared: applies the norm and the activation before the "
     "convolution to its halo, on chip.",
     0, 0, 1},
    {"band", Owner::Arrangement, kAlways,
     "Takes this many outputs of a depthwise row from one banded matrix.", 1, 1,
     32, true},
    {"merge_groups", Owner::Arrangement, kAlways,
     "Multiplies this many groups as one block-diagonal matrix.", 1, 1, 32,
     true},
    {"merge_phases", Owner::Arrangement, kInPlace,
     "One kernel takes all the phases of a transposed convolution.", 0, 0, 1},
    {"winograd", Owner::Arrangement, kAlways,
     "Uses Winograd's F(2x2, 3x3), with its transforms in a workspace or on "
     "chip.",
     0, 0, 2, false, kPlacements},
    {"pack_a", Owner::Matrices, kAlways,
     "Copies a matmul's first operand into aligned lines along the sum first.",
     0, 0, 1},
    {"pack_b", Owner::Matrices, kAlways,
     "Copies a matmul's second operand into aligned lines along the sum first.",
     0, 0, 1},
    {"swap_ab", Owner::Matrices, kAlways,
     "Computes a matmul's transpose, so that tile_n runs along its rows.", 0, 0,
     1},
    {"width_align", Owner::Attention, kAlways,
     "Pads the lines of K and V in shared memory to a multiple of this.", 1, 1,
     64, true},
    {"stage_mask", Owner::Attention, kAlways,
     "Brings attention's mask through shared memory, ahead of its step.", 0, 0,
     1},
    {"scan_mask", Owner::Attention, kAlways,
     "Scans attention's mask first, to skip the tiles that it hides.", 0, 0, 1},
    {"atom", Owner::Tiling, kAlways, "The instruction that multiplies.", 0, 0,
     kAtomNames.size() - 1, false, kAtomNames},
    {"tile_m", Owner::Tiling, kAlways, "A block's pixels, rows or queries.", 64,
     kLeastTileSide, kMostTileSide},
    {"tile_n", Owner::Tiling, kAlways,
     "A block's output channels or columns, or the keys of one step.", 64,
     kLeastTileSide, kMostTileSide},
    {"tile_k", Owner::Contraction, kAlways, "The terms of the sum in one step.",
     16, 4, kMostTerms},
    {"warps_m", Owner::Tiling, kAlways, "The warps along tile_m.", 2, 1, 16},
    {"warps_n", Owner::Tiling, kAlways, "The warps along tile_n.", 2, 1, 16,
     true},
    {"warps_k", Owner::Contraction, kWithMma,
     "With atom=mma: the warps along tile_k, whose sums meet after the loop.",
     1, 1, 8, true},
    {"stages", Owner::Tiling, kAlways,
     "The slots in each ring of shared memory.", 2, 0, 8},
    {"prefetch", Owner::Tiling, kAlways,
     "Reads fragments one slice ahead; with wgmma, keeps a product in flight.",
     1, 0, 1},
    {"hoist", Owner::TwoProducts, kAlways,
     "Keeps the queries, or a pair's first operand, in registers, not in "
     "shared memory.",
     0, 0, 1},
    {"producer", Owner::Tiling, kWithWgmma,
     "With atom=wgmma: a warp of its own fetches the operands by TMA.", 0, 0,
     1},
    {"persistent", Owner::Tiling, kWithProducer,
     "With a producer: each block loops over tiles.", 0, 0, 1},
    {"resident", Owner::Contraction, kOnChip,
     "With im2win=shared: each block loops over patches, and keeps the whole "
     "filter on chip.",
     0, 0, 1},
    {"ping_pong", Owner::Contraction, kPersistent,
     "In a persistent kernel: two warpgroups take tiles in turn, so that one's "
     "epilogue overlaps the other's products.",
     0, 0, 1},
    {"cluster", Owner::Tiling, kWithProducer,
     "With a producer: the blocks that share each fetch of the second operand.",
     1, 1, 2},
    {"turns", Owner::TwoProducts, kWithProducer,
     "With a producer: the warpgroups take turns at the tensor "
     "cores (1), or at attention's exponentials (2).",
     0, 0, 2},
    {"residual_stages", Owner::Contraction, kWithProducer,
     "With a producer: the slots in the ring of each epilogue input that is as "
     "large as the result; 0 loads those straight into registers.",
     0, 0, 8},
    {"store_stages", Owner::Contraction, kWithProducer,
     "With a producer: the parts of a result that can wait in shared memory "
     "for TMA to store them.",
     1, 1, 4},
    {"unroll", Owner::Tiling, kAlways,
     "The steps in one pass through the loop.", 1, 1, 16},
    {"split_k", Owner::Tiling, kAlways, "The blocks that share one sum.", 1, 1,
     kMaxSplit},
    {"split_tiles", Owner::Contraction, kAlways,
     "Only so many tiles, the last, have their sums split; 0 means all.", 0, 0,
     1024},
    {"cluster_sum", Owner::Contraction, kAlways,
     "The blocks that share a sum are a cluster, and add their parts on chip.",
     0, 0, 1},
    {"vector_bytes", Owner::Tiling, kAlways, "The widest access to memory.", 16,
     2, 16, true},
};

StringRef convopt::nameOf(Key key) { return kKeys[unsigned(key)].name; }

StringRef convopt::describe(Key key) { return kKeys[unsigned(key)].meaning; }

Owner convopt::ownerOf(Key key) { return kKeys[unsigned(key)].owner; }

static std::string spell(const KeyInfo &key, int value) {
  return key.words.empty() ? std::to_string(value) : key.words[value].str();
}

bool convopt::takesEffect(Key key, const Config &config) {
  const std::optional<Condition> &condition = kKeys[unsigned(key)].condition;
  return !condition || config[condition->key] == condition->value;
}

std::optional<Key> convopt::findUnmetCondition(ArrayRef<Owner> owners,
                                               const Config &config) {
  for (Key key : allKeys())
    if (const KeyInfo &info = kKeys[unsigned(key)];
        info.condition && config[key] != info.byDefault &&
        !takesEffect(key, config) && llvm::is_contained(owners, info.owner))
      return key;
  return std::nullopt;
}

std::string convopt::explainCondition(Key key, const Config &config) {
  const KeyInfo &info = kKeys[unsigned(key)];
  SmallVector<std::string> unmet;
  for (auto condition = info.condition;
       condition && config[condition->key] != condition->value;) {
    const KeyInfo &needed = kKeys[unsigned(condition->key)];
    unmet.push_back(
        (needed.name + "=" + spell(needed, condition->value)).str());
    condition = needed.condition;
  }
  return llvm::formatv("{0}={1} needs {2}", info.name, spell(info, config[key]),
                       llvm::join(unmet, ", which needs "));
}

void convopt::forEachValue(const Config &pins, Config &config, Key key,
                           ArrayRef<int> values,
                           llvm::function_ref<void()> next) {
  int pinned = pins[key];
  for (int value : pins.has(key) ? ArrayRef(pinned) : values) {
    config.set(key, value);
    next();
  }
}

Expected<Config> Config::parse(StringRef text) {
  SmallVector<StringRef> pairs;
  llvm::SplitString(text, pairs, ",");
  Config config;
  for (StringRef pair : pairs) {
    if (!pair.contains('='))
      return makeError("expected key=value in the configuration, got '{0}'",
                       pair);
    auto [key, value] = pair.split('=');
    if (Error error = config.set(key.trim(), value.trim()))
      return error;
  }
  return config;
}

static Expected<int> parseValue(const KeyInfo &key, StringRef text) {
  if (!key.words.empty()) {
    if (const auto *word = llvm::find(key.words, text); word != key.words.end())
      return word - key.words.begin();
    return makeError("{0}={1} is not one of {2}", key.name, text,
                     llvm::join(key.words, ", "));
  }
  int value = 0;
  if (text.getAsInteger(10, value) || value < key.min || value > key.max ||
      (key.powerOfTwo && !llvm::isPowerOf2_32(value)))
    return makeError("{0}={1} must be {2} from {3} to {4}", key.name, text,
                     key.powerOfTwo ? "a power of two" : "an integer", key.min,
                     key.max);
  return value;
}

Error Config::set(StringRef key, StringRef value) {
  auto names =
      llvm::map_to_vector(kKeys, [](const KeyInfo &info) { return info.name; });
  size_t index = llvm::find(names, key) - names.begin();
  if (index == kKeyCount)
    return makeError("unknown configuration key '{0}'; use one of {1}", key,
                     llvm::join(names, ", "));
  Expected<int> parsed = parseValue(kKeys[index], value);
  if (!parsed)
    return parsed.takeError();
  if (values[index] && values[index] != *parsed)
    return makeError("the configuration gives {0} two values; keep one", key);
  values[index] = *parsed;
  return Error::success();
}

int Config::operator[](Key key) const {
  return values[unsigned(key)].value_or(kKeys[unsigned(key)].byDefault);
}

bool Config::satisfies(const Config &pins) const {
  for (unsigned i = 0; i < kKeyCount; ++i)
    if (pins.values[i] && pins.values[i] != (*this)[Key(i)])
      return false;
  return true;
}

SmallVector<std::pair<StringRef, std::string>> Config::entries() const {
  SmallVector<std::pair<StringRef, std::string>> result;
  for (auto [key, value] : llvm::zip_equal(kKeys, values))
    if (value)
      result.emplace_back(key.name, spell(key, *value));
  return result;
}

std::string Config::str() const {
  SmallVector<std::string> pairs;
  for (const auto &[key, value] : entries())
    pairs.push_back((key + "=" + value).str());
  return llvm::join(pairs, ",");
}
