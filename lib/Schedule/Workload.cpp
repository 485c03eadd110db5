#include "convopt/Schedule/Workload.h"

#include "convopt/Algebra/SharedLayout.h"

#include <cmath>
#include <numeric>

using namespace convopt;

/// A tensor with this much alignment is taken to start an allocation, and so a
/// line.
constexpr int kVectorBytes = 16;

static double atLeastOne(const Size &size, RuntimeSizes sizes) {
  return std::max<int64_t>(1, std::abs(size.evaluate(sizes.typical)));
}

Traffic::Traffic(const tile::GlobalView &global, RuntimeSizes sizes)
    : view(global.view.simplified()), elementBytes(global.elementBytes()),
      contiguous(view.closestDim()),
      vector(view.vectorWidth(contiguous, global.alignment / elementBytes)),
      isWide(!view.fitsInt32(sizes.ranges)),
      isDynamic(!(view.extent(Batch) * view.extent(Rows) * view.extent(Cols))
                     .constant()),
      batches(atLeastOne(view.extent(Batch), sizes)),
      rows(atLeastOne(view.extent(Rows), sizes)),
      cols(atLeastOne(view.extent(Cols), sizes)),
      alignment(view.vectorWidth(
          contiguous, global.alignment < kVectorBytes ? vector : kLineBytes)) {
  double elements = 1;
  for (const auto &axes : view.dims)
    for (const Axis &axis : axes)
      elements *= axis.stride == 0 ? 1 : axis.extent.evaluate(sizes.typical);
  bytes = std::min<double>(elements, global.elements.evaluate(sizes.typical)) *
          elementBytes;
  for (const Axis &axis : view.dims[Batch])
    if (axis.stride != 0)
      distinctBatches *= atLeastOne(axis.extent, sizes);

  for (Dim dim : {Rows, Cols}) {
    double indices = 1;
    for (const Axis &axis : llvm::reverse(view.dims[dim])) {
      double extent = atLeastOne(axis.extent, sizes);
      if (axis.stride != 0)
        steps.push_back({dim, extent, atLeastOne(axis.stride, sizes), indices});
      indices *= extent;
    }
  }
  std::ranges::stable_sort(steps, {}, &Step::stride);
}

double Traffic::piecesUnder(Coord box, int length) const {
  // An axis lengthens each run if its steps leave no piece out, and otherwise
  // repeats all the runs. Where windows overlap, two axes have one stride, and
  // what they reach in common is counted once.
  double run = 1, runs = 1, stride = 0, repeats = 1;
  for (const Step &step : steps) {
    double count = std::clamp(box[step.dim] / step.indices, 1.0, step.extent);
    if (step.stride < run + length - 1 || step.stride <= run) {
      run += (count - 1) * step.stride;
      continue;
    }
    if (std::exchange(stride, step.stride) != step.stride)
      runs *= std::exchange(repeats, 1);
    repeats += count - 1;
  }
  // A run that may start anywhere in a piece tends to reach into one more.
  int start = std::min({alignment, length, powerOfTwoIn(run)});
  return runs * repeats * (1 + (run - start) / length);
}

/// How many of `extent` indices the middle one of `rows` rows sees.
static double visibleIn(const tile::Band &band, double extent, double rows) {
  double diagonals = rows / band.group,
         middle = diagonals / 2 + (band.fromEnd ? extent - diagonals : 0);
  double first = band.before ? std::max(0.0, middle - *band.before) : 0,
         end = band.after ? std::min(extent, middle + *band.after + 1) : extent;
  return std::max(1.0, end - first);
}

SizedKernel::SizedKernel(tile::KernelDescription description,
                         RuntimeSizes sizes)
    : KernelDescription(std::move(description)) {
  for (const tile::Stream &stream : streams)
    reads.emplace_back(stream, sizes);
  for (const tile::Output &output : outputs) {
    const Traffic &write = writes.emplace_back(output, sizes);
    for (const Size &columns : output.partialColumns)
      partialElements.push_back(write.batches * write.rows *
                                atLeastOne(columns, sizes));
  }
  if (sequences != 1) {
    for (Traffic *packed : {&reads.front(), &writes.front()}) {
      double count = std::min(atLeastOne(sequences, sizes), packed->rows);
      packed->batches *= count;
      packed->rows /= count;
    }
  }
  for (const tile::Loop &loop : loops) {
    double extent = extents.emplace_back(std::ceil(
        atLeastOne(loop.extent, sizes) / atLeastOne(loop.sequences, sizes)));
    visible.push_back(loop.band
                          ? visibleIn(*loop.band, extent, writes.front().rows)
                          : extent);
  }
}

double SizedKernel::tileCount(const Config &config) const {
  const Traffic &result = writes.front();
  Coord shape = shapeOf(outputs.front().tile, config);
  return result.batches / outputs.front().stacked *
         std::ceil(result.rows / shape[Rows]) *
         std::ceil(result.cols / shape[Cols]);
}

double SizedKernel::tripCount(unsigned loop, const Config &config) const {
  int step = lengthOf(loops[loop].step, config);
  double all = std::ceil(extents[loop] / step) / loops[loop].phases;
  const std::optional<tile::Band> &band = loops[loop].band;
  if (!band)
    return all;
  // A block sees what any of its rows does. So at each end of the band it sees
  // half of its diagonals more than its middle row, and the rest of a step.
  int diagonals = llvm::divideCeil(
          std::min<int64_t>(config[Key::TileM], writes.front().rows),
          band->group),
      ends = band->before.has_value() + band->after.has_value();
  double margin = (diagonals + step - std::gcd(diagonals, step)) / 2.0;
  return std::clamp((visible[loop] + ends * margin) / step, 1.0, all);
}

int64_t SizedKernel::partialBytes(const Config &config) const {
  if (int64_t tail = config.tailTiles())
    return llvm::alignTo(4 * tail * config[Key::SplitK] * config[Key::TileM] *
                             config[Key::TileN],
                         256);
  int splits = config.storedParts();
  if (splits == 1)
    return 0;
  int64_t bytes = 0;
  for (double elements : partialElements)
    bytes += int64_t(llvm::alignTo(4.0 * splits * elements, 256));
  return bytes;
}

/// The keys that have `config` copy or scan an operand, at their defaults.
static Config withoutCopies(const Config &config) {
  Config plain;
  for (Key key :
       {Key::ColumnAlign, Key::PackInput, Key::PackFilter, Key::Band,
        Key::MergeGroups, Key::Winograd, Key::PackA, Key::PackB, Key::ScanMask})
    if (int byDefault = Config()[key]; config[key] != byDefault)
      plain.set(key, byDefault);
  // Window rows need a packed filter.
  if (config.im2win() == Im2win::Global ||
      (config.im2win() == Im2win::Shared && config[Key::Halo] == 0))
    plain.set(Key::Im2win, Im2win::Off);
  return plain;
}

std::optional<tile::Violation> Workload::check(const Config &config,
                                               const Architecture &architecture,
                                               Rules rules) const {
  int64_t bytes = workspaceBytes;
  for (const SizedKernel &kernel : kernels) {
    if (auto violation = rules(kernel, config, architecture))
      return violation;
    bytes += kernel.partialBytes(config);
  }
  if (bytes <= workspaceLimit)
    return std::nullopt;
  auto message = [bytes, config, copied = workspaceBytes,
                  limit = workspaceLimit] {
    Config remedy = copied > 0 ? withoutCopies(config) : Config();
    if (bytes > copied)
      remedy.set(Key::SplitK, 1);
    return llvm::formatv("these pins need {0} bytes of workspace, but {1} are "
                         "left of the limit; raise it{2}{3}",
                         bytes, limit, remedy == Config() ? "" : ", or use ",
                         remedy.str())
        .str();
  };
  return tile::Violation{tile::Rule::Workspace, bytes, message};
}
