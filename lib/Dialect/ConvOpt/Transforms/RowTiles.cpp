#include "RowTiles.h"

#include "convopt/Algebra/SharedLayout.h"
#include "convopt/Dialect/Tile/ElementTypes.h"
#include "convopt/Schedule/Heuristics.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

/// A thread's loads in flight. At full occupancy, these hide DRAM's latency.
constexpr int kBytesInFlight = 64;
/// A thread keeps its elements in f32.
constexpr int kMostShare = 32;
constexpr int kLeastWarps = 4, kMostWarps = 16, kSegmentWarps = 8;
/// The threads that each SM should have, before any takes more than a vector.
constexpr int kBusyThreads = 256;
/// A block passes so often over so much in less time than two launches take.
constexpr int64_t kShortRowBytes = 96 << 10;
/// Guesses for an unbounded `?`: as a batch, an image's side, and a whole row.
constexpr int64_t kBatch = 8, kSide = 64, kLength = 1024;
/// And as all the channels of one image.
constexpr int64_t kImageElements = 1 << 17;

static int floorToPowerOfTwo(int64_t n) {
  return llvm::bit_floor<uint64_t>(std::max<int64_t>(n, 1));
}
static int ceilToPowerOfTwo(int64_t n, int most) {
  return llvm::PowerOf2Ceil(std::clamp<int64_t>(n, 1, most));
}

int64_t convopt::guessAt(Operation *op, const Size &size, int64_t unbounded) {
  return size.evaluate(
      llvm::map_to_vector(tile::symbolRanges(op), [&](Interval range) {
        return range.max < kMaxExtent ? range.max
                                      : std::max(range.min, unbounded);
      }));
}

RowTiles::RowTiles(Operation *op, ArrayRef<Viewed> inputs)
    : gpu(*tile::targetOf(op).gpu), view(inputs.front().view.simplified()) {
  auto guess = [&](const Size &size, int64_t unbounded) {
    return std::clamp<int64_t>(guessAt(op, size, unbounded), 1, kMaxExtent);
  };
  rows = guess(view.extent(Rows), kBatch);
  columns = guess(view.extent(Cols), kSide);
  isUnbounded = columns != guess(view.extent(Cols), kLength);
  // A loop serves a row that is longer than its guess, but a shorter one leaves
  // threads idle. The more channels an image has, the smaller it tends to be.
  if (isUnbounded) {
    SmallVector<int64_t> ones(tile::symbolRanges(op).size(), 1);
    int64_t channels = std::max<int64_t>(view.extent(Rows).evaluate(ones), 1),
            least = view.extent(Rows).constant() ? kLength : kLength / 4;
    columns =
        std::clamp(kImageElements / channels, kSide, std::max(columns, least));
  }

  Value first = inputs.front().base;
  elementBytes = tile::bytesOf(getElementTypeOrSelf(first));
  for (const auto &[base, each, keepsForm] : inputs)
    if (!each.dims[Rows].empty() && !each.dims[Cols].empty())
      loadedBytes += tile::bytesOf(getElementTypeOrSelf(base));
  vector =
      view.vectorWidth(view.closestDim(), alignmentOf(first) / elementBytes);
  int64_t ofBusyThread = guess(view.extent(Rows), kLength) * columns /
                         gpu.multiprocessors / kBusyThreads;
  share = std::clamp(floorToPowerOfTwo(std::min<int64_t>(
                         ofBusyThread, kBytesInFlight / loadedBytes)),
                     vector, kMostShare);
}

/// Neighbouring lanes take neighbouring vectors of a row. A short row takes
/// fewer lanes if that leaves fewer idle, and a long one several warps.
RowTile RowTiles::tileAlongMemory(int64_t length) const {
  int warps = ceilToPowerOfTwo(
      llvm::divideCeil(2 * length, 3 * share * kWarpSize), kMostWarps);
  // A row may be held as two tiles. A loop's tile leaves room for a second
  // block.
  int threads = kMostWarps * kWarpSize;
  if (length > kMaxTileExtent &&
      length * loadedBytes > threads * 2 * kBytesInFlight)
    length = threads * std::max(vector, share / 2);
  else if (length > kMaxTileExtent)
    length = llvm::divideCeil(length, 2);
  int lanes = ceilToPowerOfTwo(llvm::divideCeil(length, vector), kWarpSize),
      leastLanes = std::max(8, tile::kSectorBytes / (vector * elementBytes));
  auto width = [&]() -> int {
    return llvm::alignTo(length, vector * lanes * warps);
  };
  while (warps == 1 && lanes > leastLanes && 4 * width() > 5 * length)
    lanes /= 2;
  int down = std::max(1, kLeastWarps / warps),
      repeats = warps > 1 ? 1 : floorToPowerOfTwo(share * lanes / width());
  return {{down * kWarpSize / lanes * repeats, width()}, {down, warps}};
}

/// A thread has a vector of neighbouring rows, and a few lanes have a cache
/// line of them. Those exchange nothing; all others share the same rows, and
/// each exchange is as wide as the vector. So threads hold more here.
RowTile RowTiles::tileAcrossMemory(int64_t length) const {
  int held = std::max(1, 2 * share / vector),
      vectorBytes = vector * elementBytes;
  int threads = ceilToPowerOfTwo(llvm::divideCeil(length, held),
                                 kSegmentWarps * kWarpSize * vectorBytes /
                                     std::max(vectorBytes, tile::kSectorBytes));
  int lanes = std::max(kWarpSize / threads,
                       std::min({kWarpSize, kLineBytes / vectorBytes,
                                 kSegmentWarps * kWarpSize / threads}));
  lanes = ceilToPowerOfTwo(llvm::divideCeil(rows, vector), lanes);
  threads = std::max(threads, kWarpSize / lanes);
  int warps = threads * lanes / kWarpSize,
      down = std::max(1, kLeastWarps / warps),
      width = llvm::alignTo(
          std::min<int64_t>(length, threads * 2 * kMostShare / vector),
          threads);
  int repeats = threads == 1 ? floorToPowerOfTwo(share / vector / width) : 1;
  return {{down * lanes * vector * repeats, width}, {down, warps}};
}

RowTile RowTiles::tileFor(int64_t length) const {
  return view.closestDim() == Cols ? tileAlongMemory(length)
                                   : tileAcrossMemory(length);
}

RowTile RowTiles::forWholeRows() const { return tileFor(columns); }

RowTile RowTiles::forMerging() const {
  return tileFor(
      isUnbounded
          ? std::max(columns, view.closestDim() == Rows ? kSide : kLength)
          : columns);
}

RowTile RowTiles::forSegments() const {
  int64_t elements = kSegmentWarps * kWarpSize * share;
  if (view.closestDim() == Rows)
    elements = 2 * elements /
               ceilToPowerOfTwo(rows, std::min(kWarpSize * vector,
                                               kLineBytes / elementBytes));
  return tileFor(std::min(columns, elements));
}

bool RowTiles::wantsSegments(int passes) const {
  if (isUnbounded)
    return view.closestDim() == Rows ? columns > forSegments().shape[Cols]
                                     : columns >= kSide * kSide;
  Coord shape = forWholeRows().shape;
  if (columns <= 2 * shape[Cols])
    return false;
  int64_t rowBytes = columns * loadedBytes;
  bool isShort =
      std::min<int64_t>(shape[Rows], rows) * rowBytes <= kShortRowBytes;
  // Later passes must find the rows in L2. Segments take only two.
  if (passes > 1)
    return !isShort || rowBytes > (int64_t(gpu.l2Megabytes) << 20) / 2 / rows;
  return !isShort &&
         llvm::divideCeil(rows, shape[Rows]) < uint64_t(gpu.multiprocessors);
}

RowTile RowTiles::forWindows() const {
  int taps = std::clamp<int64_t>(*view.extent(Batch).constant(), 1, kMostShare),
      each = std::max(
          vector, std::min(share, floorToPowerOfTwo(2 * kMostShare / taps))),
      elements = kLeastWarps * kWarpSize * each;
  // The widest that leaves few columns idle, and that reads whole sectors.
  int width = ceilToPowerOfTwo(columns, view.closestDim() == Rows
                                            ? kWarpSize
                                            : kLineBytes / elementBytes);
  while (width * elementBytes > tile::kSectorBytes &&
         6 * llvm::alignTo(columns, width) > 7 * uint64_t(columns))
    width /= 2;
  return {{elements / width, width}, {kLeastWarps, 1}};
}
