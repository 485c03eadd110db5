// Enumerates a problem's configurations. A pinned key takes its one value, even
// if that is none of those below; only legality can refuse it.

#include "convopt/Tuning/Space.h"

#include "CostModel.h"
#include "convopt/Algebra/Atom.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

using Values = SmallVector<int, 10>;

bool convopt::applies(Key key, Operation *op) {
  return isa<ConvOp>(op) ||
         !llvm::is_contained(
             {Key::Im2win, Key::ColumnAlign, Key::PackInput, Key::PackFilter},
             key);
}

Error convopt::checkConfig(const Problem &problem, const Target &target,
                           const Config &config) {
  if (auto conv = dyn_cast<ConvOp>(problem.op()))
    if (Error error = checkArrangement(conv, config))
      return error;
  if (auto violation = tile::checkLegal(config, kernelKindOf(problem.op()),
                                        *target.architecture))
    return makeError("{0}", violation->message);
  return Error::success();
}

namespace {
class Space {
public:
  Space(const Problem &problem, const Target &target, const Config &pins)
      : problem(problem), target(target), pins(pins) {}
  Expected<std::vector<Candidate>> rank();

private:
  /// Calls `next` with `config` set to each of `values` in turn, or to its pin.
  void each(Config &config, Key key, ArrayRef<int> values,
            function_ref<void()> next) const;
  Expected<SmallVector<Config, 0>> arrangements(ConvOp conv) const;
  Workload workloadOf(const Config &arrangement) const;
  bool isLegal(const Config &config, const Workload &work);
  void addTiles(Config config, const Workload &work, bool everyShape);
  void addPipelines(Config config, const Workload &work);

  const Problem &problem;
  const Target &target;
  const Config &pins;
  std::vector<Candidate> candidates;
  std::optional<tile::Violation> nearest;
};
} // namespace

void Space::each(Config &config, Key key, ArrayRef<int> values,
                 function_ref<void()> next) const {
  int pinned = pins[key];
  for (int value : pins.has(key) ? ArrayRef(pinned) : values) {
    config.set(key, value);
    next();
  }
}

Expected<SmallVector<Config, 0>> Space::arrangements(ConvOp conv) const {
  SmallVector<Config, 0> legal;
  std::string refusal;
  Config config;
  each(config, Key::Im2win, {int(Im2win::Off), int(Im2win::Global)}, [&] {
    each(config, Key::ColumnAlign, {1, 2, 4, 8}, [&] {
      each(config, Key::PackInput, {0, 1}, [&] {
        each(config, Key::PackFilter, {0, 1}, [&] {
          if (Error error = checkArrangement(conv, config))
            refusal = llvm::toString(std::move(error));
          else
            legal.push_back(config);
        });
      });
    });
  });
  if (legal.empty())
    return makeError("{0}", refusal);

  // Leave out padding that pads nothing more, and packing that moves nothing.
  int widest = 16 / tile::bytesOf(getElementTypeOrSelf(conv.getInput()));
  auto isPacked = [](Value tensor, const AxisOrder &order) {
    Storage storage = storageOf(tensor);
    return order.isChannelsLast() &&
           storage.strides == denseStrides(storage.sizes) &&
           storage.offset == 0 &&
           alignmentOf(storage.base) == kDefaultAlignment;
  };
  auto isUseful = [&](const Config &arrangement) {
    if (int align = arrangement[Key::ColumnAlign]; align > 1)
      return pins.has(Key::ColumnAlign) ||
             (align <= widest &&
              arrangedChannels(conv, arrangement) !=
                  arrangedChannels(
                      conv,
                      Config(arrangement).set(Key::ColumnAlign, align / 2)));
    auto isIdle = [&](Key key, Value tensor, const AxisOrder &order) {
      return arrangement[key] && !pins.has(key) && isPacked(tensor, order);
    };
    return arrangement.im2win() != Im2win::Off ||
           !(isIdle(Key::PackInput, conv.getInput(), conv.getInputOrder()) ||
             isIdle(Key::PackFilter, conv.getFilter(), conv.getFilterOrder()));
  };
  return llvm::filter_to_vector<0>(legal, isUseful);
}

/// Takes a copy of the problem through the passes that `arrangement` steers.
Workload Space::workloadOf(const Config &arrangement) const {
  OwningOpRef<ModuleOp> module = problem.module.get().clone();
  func::FuncOp function = hostFunctionsOf(*module).front();
  (*function.getOps<TunableOp>().begin())
      .setConfigAttr(tile::ConfigAttr::get(function.getContext(), arrangement));
  // These cannot fail: the sizes are bound, and the arrangement is legal.
  (void)applyIm2win(function);
  (void)packOperands(function);
  (void)formContractions(function);
  return {function, problem.typicalSizes, *target.gpu};
}

bool Space::isLegal(const Config &config, const Workload &work) {
  std::optional<tile::Violation> violation =
      tile::checkLegal(config, work.kind, *target.architecture);
  if (violation && (!nearest || std::pair(violation->rule, -violation->excess) >
                                    std::pair(nearest->rule, -nearest->excess)))
    nearest = violation;
  return !violation;
}

/// Of `sizes`, in rising order, those that do not only add padding to `extent`.
static Values upTo(double extent, Values sizes) {
  const int *enough = llvm::find_if(sizes, [&](int size) {
    return size >= extent && llvm::isPowerOf2_32(size);
  });
  sizes.truncate(std::min<size_t>(sizes.size(), enough - sizes.begin() + 1));
  return sizes;
}

/// With `everyShape`, also adds the shapes that only unusual pins call for.
void Space::addTiles(Config config, const Workload &work, bool everyShape) {
  Values rows = {16, 32, 64, 128, 256},
         cols = {8, 16, 32, 64, 96, 128, 192, 256};
  Values depths = config.atom() == Atom::Fma ? Values{4, 8, 16, 32}
                                             : Values{8, 16, 32, 64, 128};
  Values warps = {1, 2, 4, 8};
  if (everyShape) {
    rows = cols = {4, 8, 16, 32, 64, 128, 256, 512};
    warps.push_back(16);
  } else {
    rows = upTo(work.m, rows);
    cols = upTo(work.n, cols);
    depths = upTo(std::max<double>(
                      work.k, sliceDepth(config.atom(), work.a.elementBytes)),
                  depths);
  }
  auto isUsual = [&] {
    int accumulators = tile::accumulatorRegisters(config, work.kind);
    return config.warps() <= 8 && accumulators <= 128 &&
           (accumulators >= 16 || config.warps() <= 4);
  };
  each(config, Key::TileM, rows, [&] {
    each(config, Key::TileN, cols, [&] {
      each(config, Key::WarpsM, warps, [&] {
        each(config, Key::WarpsN, warps, [&] {
          if (everyShape || isUsual())
            each(config, Key::TileK, depths,
                 [&] { addPipelines(config, work); });
        });
      });
    });
  });
}

void Space::addPipelines(Config config, const Workload &work) {
  config.set(Key::Stages, pins.has(Key::Stages) ? pins[Key::Stages] : 1);
  if (!isLegal(config, work))
    return;

  double steps = std::ceil(work.k / config[Key::TileK]);
  double blocks = work.batches * std::ceil(work.m / config[Key::TileM]) *
                  std::ceil(work.n / config[Key::TileN]);
  Values splits = {1}, stages = {1, 2};
  for (int split = 2; split <= 32 && 4 * split <= steps &&
                      blocks * split <= 2 * target.gpu->multiprocessors;
       split *= 2)
    splits.push_back(split);
  for (int more = 3;
       more <= 5 && more <= steps + 1 && target.architecture->hasAsyncCopy();
       ++more)
    stages.push_back(more);

  config.set(Key::VectorBytes, pins[Key::VectorBytes]);
  each(config, Key::Stages, stages, [&] {
    if (!isLegal(config, work))
      return;
    // mma.sync's fragments are small enough that prefetching them always pays.
    bool pipelined = config[Key::Stages] > 1;
    each(config, Key::Prefetch,
         config.atom() == Atom::Fma && pipelined ? Values{0, 1}
                                                 : Values{pipelined},
         [&] {
           each(config, Key::Unroll,
                pipelined && steps >= 8 ? Values{1, 2} : Values{1}, [&] {
                  each(config, Key::SplitK, splits, [&] {
                    candidates.push_back(
                        {config, predictSeconds(work, config, target)});
                  });
                });
         });
  });
}

Expected<std::vector<Candidate>> Space::rank() {
  SmallVector<Config, 0> starts = {Config()};
  if (auto conv = dyn_cast<ConvOp>(problem.op()))
    if (Error error = arrangements(conv).moveInto(starts))
      return error;

  for (Config config : starts) {
    Workload work = workloadOf(config);
    // Tensor cores where they serve, and FMA where they or the pins do not.
    size_t before = candidates.size();
    for (Atom atom : {Atom::Mma, Atom::Fma})
      for (bool everyShape : {false, true})
        if (candidates.size() == before)
          each(config, Key::Atom, int(atom),
               [&] { addTiles(config, work, everyShape); });
  }
  if (candidates.empty())
    return makeError("{0}", nearest->message);
  llvm::stable_sort(candidates, [](const Candidate &a, const Candidate &b) {
    return a.predictedSeconds < b.predictedSeconds;
  });
  return std::move(candidates);
}

Expected<std::vector<Candidate>> convopt::rankConfigs(const Problem &problem,
                                                      const Target &target,
                                                      const Config &pins) {
  return Space(problem, target, pins).rank();
}
