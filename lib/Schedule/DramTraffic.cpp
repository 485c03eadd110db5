// The blocks of a wave run in step, so what they share is read once. The order
// of the tiles makes a wave a rectangle of the result:
//
//            the common streams, by column
//            +------+------+------+
//   a band   | wave | wave | wave |    each wave reads the band's own streams
//            +------+------+------+
//   a band   | wave | ...              each band reads all the common ones
//
// A second reading comes from DRAM if too much has gone through L2 since the
// first.

#include "DramTraffic.h"

#include <cmath>

using namespace convopt;

double convopt::evictedShare(double bytes, const Gpu &gpu) {
  // What all multiprocessors read lies in both halves of a large L2.
  return std::clamp(2 * bytes / (gpu.l2Megabytes << 20) - 1, 0.0, 1.0);
}

/// DRAM is slower for a tile that takes only a part of each line, and leaves
/// the rest to later steps. Measured matmuls show this; the simulator does not.
static double slowdownOf(const Fetch &fetch) {
  return 1 + 0.8 * (1 - fetch.lineShare);
}

/// Overlapping windows meet an input row again a row of taps later. This is the
/// share of the input that so comes back after most of a wave has passed.
static double revisitedShare(const Traffic &read) {
  double visits =
      read.batches * read.rows * read.cols * read.elementBytes / read.bytes;
  return std::clamp(std::sqrt(visits) - 1, 0.0, 0.5);
}

/// L2 must complete a partly written sector before DRAM can take it, and reads
/// the rest from there. That takes the time of several sectors, and most where
/// blocks are persistent: they drift apart, so that the two parts seldom meet.
static double fillBytes(const ConfiguredBlock &block,
                        const Transfers &transfers, double written) {
  if (block.config.storedParts() > 1)
    return 0;
  double split = 0;
  for (auto [write, store] :
       llvm::zip_equal(block.kernel.writes, transfers.writes))
    split += write.bytes * store.splitShare;
  return (block.config.isPersistent() ? 4 : 2.5) * split *
         evictedShare(written, block.gpu);
}

double convopt::dramBytes(const ConfiguredBlock &block,
                          const Transfers &transfers, double waveBlocks) {
  const SizedKernel &kernel = block.kernel;
  const Config &config = block.config;
  const Gpu &gpu = block.gpu;
  const Traffic &result = kernel.writes.front();
  int splits = config.tailTiles() ? 1 : config[Key::SplitK];
  double written = kernel.partialBytes(config);
  if (config.storedParts() == 1)
    for (const Traffic &write : kernel.writes)
      written += write.bytes;
  double all = written, own = 0, common = 0, batches = 1, revisited = 0;
  for (auto [stream, read, fetch] :
       llvm::zip_equal(kernel.streams, kernel.reads, transfers.reads)) {
    double bytes = read.bytes * slowdownOf(fetch);
    all += bytes;
    if (stream.isCommon()) {
      common += bytes;
      batches = read.distinctBatches;
    } else if (stream.isBuffered) {
      own += bytes;
      revisited += stream.footprint ? 0 : read.bytes * revisitedShare(read);
    }
  }
  // The last results are still in L2 when the kernel ends.
  double once = all + fillBytes(block, transfers, written) -
                std::min(written, 0.4 * (gpu.l2Megabytes << 20));
  if (common == 0 || evictedShare(all, gpu) == 0)
    return once;

  // Batches that have the same common streams count as further rows.
  Coord shape = kernel.shapeOf(kernel.outputs.front().tile, config);
  double cols = std::ceil(result.cols / shape[Cols]),
         rows = kernel.tileCount(config) / cols / batches;

  double waveCols = std::clamp(waveBlocks / transfers.rowGroup, 1.0, cols),
         bands = std::max(1.0, rows * waveCols / waveBlocks),
         wavesInBand = cols / waveCols;
  // Each batch and each split has operands of its own.
  double parts = batches * splits,
         inBand = (common + (own + written) / bands) / parts,
         inWave =
             ((common + written / bands) / wavesInBand + own / bands) / parts;
  return once + revisited * evictedShare(inWave, gpu) +
         common * (bands - 1) * evictedShare(inBand, gpu) +
         own * (wavesInBand - 1) * evictedShare(inWave, gpu);
}
