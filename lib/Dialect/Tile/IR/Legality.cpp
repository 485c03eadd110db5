#include "convopt/Dialect/Tile/Legality.h"

#include "convopt/Algebra/Atom.h"
#include "convopt/Algebra/SharedLayout.h"

using namespace convopt;
using namespace convopt::tile;

constexpr int kMaxWarps = 32, kRegistersPerSM = 65536, kMaxRegisters = 255;
/// What a thread needs besides accumulators, at the very least.
constexpr int kLeastOtherRegisters = 32;

Footprint Footprint::of(const View &view, int elementBytes) {
  int word = 4 / elementBytes;
  bool hasRuns = view.closestDim() == Cols && !view.dims[Cols].empty() &&
                 view.dims[Cols].back().stride == 1 &&
                 view.vectorWidth(Cols, word) == word;
  return {view.extent(Rows).constant().value_or(kMaxExtent), !hasRuns};
}

int64_t Footprint::rows(int width, int elementBytes, int warps,
                        bool withZeros) const {
  int vectors = isTransposed
                    ? 1
                    : std::clamp(powerOfTwoIn(width) * elementBytes / 16, 1, 8);
  return llvm::alignTo(lines + withZeros, warps * kWarpSize / vectors);
}

int tile::pitchForDot(int width, int elementBytes) {
  return (llvm::divideCeil(width * elementBytes, 16) | 1) * 16 / elementBytes;
}

int64_t tile::footprintRows(const Config &config, const KernelKind &kind) {
  return kind.footprint.rows(kind.isStencil() ? config[Key::TileN] : kind.chunk,
                             bytesOf(kind.operands), config.warps(),
                             /*withZeros=*/kind.terms % config[Key::TileK] !=
                                 0);
}

int tile::tileDepth(const Config &config, const KernelKind &kind) {
  if (!kind.isChain())
    return config[Key::TileK];
  return llvm::alignTo(kind.depth,
                       sliceDepth(config.atom(), bytesOf(kind.operands)));
}

int tile::tileWidth(const Config &config, const KernelKind &kind) {
  if (!kind.isChain())
    return config[Key::TileN];
  return llvm::alignTo(kind.width, kind.width > 8 ? 16 : 8);
}

int64_t tile::operandSharedBytes(const Config &config, const KernelKind &kind) {
  int rows = config[Key::TileM], cols = config[Key::TileN],
      stages = config[Key::Stages];
  int depth = tileDepth(config, kind), bytes = bytesOf(kind.operands);
  auto buffer = [&](int64_t elements) -> int64_t {
    return llvm::alignTo(elements * bytes, kBufferAlignment);
  };
  if (kind.isStencil())
    return buffer(footprintRows(config, kind) * cols) +
           buffer(kind.taps.rows(cols, bytes, config.warps()) * cols);
  if (kind.chunk)
    return buffer(footprintRows(config, kind) *
                  pitchForDot(kind.chunk, bytes)) +
           buffer(stages * cols * depth);
  if (!kind.isChain())
    return buffer(stages * rows * depth) + buffer(stages * cols * depth);

  int64_t fixed = buffer(stages ? rows * depth : 0);
  int64_t moving = buffer(stages * cols * depth) +
                   buffer(stages * cols * tileWidth(config, kind));
  // Only 16-bit tensor-core results are laid out as the next product needs
  // them.
  if (config.atom() == Atom::Fma || bytes == 4)
    moving += buffer(rows * cols);
  return config[Key::Hoist] ? std::max(fixed, moving) : fixed + moving;
}

int tile::accumulatorRegisters(const Config &config, const KernelKind &kind) {
  int cols =
      config[Key::TileN] + (kind.isChain() ? tileWidth(config, kind) : 0);
  return config[Key::TileM] * cols / (config.warps() * kWarpSize);
}

int tile::registerBudget(int warps) {
  return std::min(kMaxRegisters, kRegistersPerSM / (warps * kWarpSize));
}

int tile::stagingBudget(int elementBytes, const Architecture &architecture) {
  // f32 results fill whole sectors even unstaged, so staging them is not worth
  // a multiprocessor's second block. The driver keeps 1 KiB of each block's
  // share.
  return elementBytes < 4 ? architecture.sharedPerBlock
                          : architecture.sharedPerSM / 2 - 1024;
}

template <typename... Args>
static Violation broken(int rule, int64_t excess, const char *format,
                        Args &&...args) {
  return {rule, excess, llvm::formatv(format, std::forward<Args>(args)...)};
}

std::optional<Violation> tile::checkLegal(const Config &config,
                                          const KernelKind &kind,
                                          const Architecture &architecture) {
  // 1. The target has the atom for these operands.
  Atom atom = config.atom();
  if (atom == Atom::Wgmma)
    return broken(
        1, 0, "convopt has no wgmma kernels for {0}; use atom=mma or atom=fma",
        architecture.name);
  if (atom == Atom::Mma && kind.operands == Operands::F32)
    return broken(1, 0,
                  "atom=mma would round f32 operands to TF32; use atom=fma, "
                  "or give the op precision = \"tf32\"");
  if (atom == Atom::Mma && kind.operands != Operands::F16 &&
      !architecture.hasWideMma())
    return broken(
        1, 0,
        "{0} has tensor cores for f16 only; use atom=fma, or sm_80 and later",
        architecture.name);

  // 2. The warps make a block.
  if (config.warps() > kMaxWarps)
    return broken(2, config.warps(),
                  "warps_m={0} by warps_n={1} is {2} warps, but a block has at "
                  "most {3}; use fewer",
                  config[Key::WarpsM], config[Key::WarpsN], config.warps(),
                  kMaxWarps);

  if (kind.isChain() && config[Key::WarpsN] > 1)
    return broken(2, config[Key::WarpsN],
                  "warps_n={0} would spread each row of the first product over "
                  "warps; use warps_n=1",
                  config[Key::WarpsN]);

  // 3. The tile is a whole number of atoms for each warp.
  for (auto [dim, tile, warps] : {std::tuple{Rows, Key::TileM, Key::WarpsM},
                                  {Cols, Key::TileN, Key::WarpsN}}) {
    int least = kind.isStencil() ? 1 : smallestWarpTile(atom)[dim];
    if (config[tile] % (least * config[warps]) != 0)
      return broken(
          3, least * config[warps],
          "{0}={1} must be a multiple of {2}, which is {3} for each of {4}={5}",
          nameOf(tile), config[tile], least * config[warps], least,
          nameOf(warps), config[warps]);
  }
  if (kind.isStencil() &&
      (!llvm::isPowerOf2_32(config[Key::TileN]) || config[Key::TileN] < 8 ||
       powerOfTwoIn(config[Key::TileM]) * config[Key::TileN] <
           2 * kWarpSize * config.warps()))
    return broken(3, config.warps(),
                  "tile_m={0} by tile_n={1} must give each thread of {2} warps "
                  "its own two channels, out of a power of two from 8 up",
                  config[Key::TileM], config[Key::TileN], config.warps());
  Key summed = kind.isChain() ? Key::TileN : Key::TileK;
  if (int depth = sliceDepth(atom, bytesOf(kind.operands));
      config[summed] % depth)
    return broken(3, depth,
                  "{0}={1} must be a multiple of the atom's depth, {2}",
                  nameOf(summed), config[summed], depth);

  // 4. The accumulators fit the registers.
  int accumulators = accumulatorRegisters(config, kind);
  if (int room = registerBudget(config.warps()) - kLeastOtherRegisters;
      accumulators > room)
    return broken(
        4, accumulators - room,
        "tile_m={0} by tile_n={1} over {2} warps needs {3} accumulators a "
        "thread, but there is room for {4}; shrink the tile or change the "
        "warps",
        config[Key::TileM], config[Key::TileN], config.warps(), accumulators,
        room);

  // 5. The operands fit shared memory.
  if (int64_t rows = std::max(footprintRows(config, kind), kind.taps.lines);
      rows > kMaxTileExtent)
    return broken(5, rows,
                  "im2win=shared would keep {0} pixels on chip, but the limit "
                  "is {1}; shrink the patch, or use im2win=off",
                  rows, kMaxTileExtent);
  if (int64_t bytes = operandSharedBytes(config, kind);
      bytes > architecture.sharedPerBlock)
    return broken(
        5, bytes,
        "stages={0} of a {1}x{2}x{3} tile need {4} bytes of shared memory, but "
        "a block on {5} has {6}; lower stages or shrink the tile",
        config[Key::Stages], config[Key::TileM], config[Key::TileN],
        tileDepth(config, kind), bytes, architecture.name,
        architecture.sharedPerBlock);
  return std::nullopt;
}
