#include "convopt/Schedule/Description.h"

using namespace convopt;
using namespace convopt::tile;

Footprint Footprint::of(const View &view, int elementBytes,
                        const Config &config) {
  int word = 4 / elementBytes;
  bool hasRuns = view.closestDim() == Cols && !view.dims[Cols].empty() &&
                 view.dims[Cols].back().stride == 1 &&
                 view.vectorWidth(Cols, word) == word,
       isPlanar = config[Key::Planar];
  return {view.extent(Rows).constant().value_or(kMaxExtent), isPlanar,
          !hasRuns && !isPlanar};
}

int64_t Footprint::rows(int width, int elementBytes,
                        const Config &config) const {
  if (isPlanar) {
    // TMA leaves no gap between planes. Threads take whole lines of the caches.
    int64_t least = kChunkBytes / elementBytes,
            most = least * std::max(kLineBytes / kChunkBytes,
                                    config.threads() / powerOfTwoIn(width));
    return llvm::alignTo(
        lines,
        config[Key::Producer]
            ? least
            : std::clamp<int64_t>(llvm::PowerOf2Ceil(lines), least, most));
  }
  int vectors =
      isTransposed
          ? 1
          : std::clamp(powerOfTwoIn(width) * elementBytes / kChunkBytes, 1, 8);
  return llvm::alignTo(lines + (terms % config[Key::TileK] != 0),
                       config.warps() * kWarpSize / vectors);
}

SharedLayout Footprint::layout(Coord shape, int elementBytes,
                               const Config &config) const {
  SharedLayout buffer = {shape, elementBytes, isPlanar ? Rows : Cols};
  buffer.pitch = shape[buffer.contiguous];
  // An odd number of chunks spreads any eight neighbours over all banks.
  if (isPlanar ? !config[Key::Producer] : terms > 0)
    buffer.pitch =
        (llvm::divideCeil(buffer.pitch * elementBytes, kChunkBytes) | 1) *
        kChunkBytes / elementBytes;
  return buffer;
}

bool Stream::isResidual() const {
  return cadence == Cadence::Epilogue && tile::isResidual(view, elementBytes());
}

int KernelDescription::lengthOf(const Side &side, const Config &config) const {
  if (side.key)
    return config[*side.key] / side.divisor;
  switch (side.padding) {
  case Side::Padding::None:
    return side.length;
  case Side::Padding::ToAtomDepth:
    return llvm::alignTo(side.length, sliceDepth(config.atom(), operands));
  case Side::Padding::ToAtomWidth:
    // Fragments are read two atoms at a time, unless one is enough.
    return llvm::alignTo(
        side.length, side.length > 8 ? 16 : infoOf(config.atom()).leastWidth);
  }
  llvm_unreachable("unknown padding");
}

Coord KernelDescription::shapeOf(const Stream &stream,
                                 const Config &config) const {
  Coord shape = shapeOf(stream.tile, config);
  if (const std::optional<Footprint> &footprint = stream.footprint)
    shape[Rows] = std::min<int64_t>(
        INT_MAX, footprint->rows(shape[Cols], stream.elementBytes(), config));
  return shape;
}

int KernelDescription::partsOfSum(const Config &config) const {
  if (slidingSums.empty())
    return 1;
  // A thread has two columns.
  Coord shape = shapeOf(slidingSums.front().tile, config);
  return std::max(1, 2 * kWarpSize * config.warps() /
                         (powerOfTwoIn(shape[Rows]) * shape[Cols]));
}

bool KernelDescription::isPipelined() const {
  return llvm::any_of(streams, std::mem_fn(&Stream::isPipelined));
}

bool KernelDescription::hasFootprint() const {
  return llvm::any_of(streams, [](const Stream &stream) {
    return stream.footprint.has_value();
  });
}

bool KernelDescription::isUniform() const {
  return llvm::none_of(
      loops, [](const Loop &loop) { return loop.band || loop.hasLoadedSteps; });
}
