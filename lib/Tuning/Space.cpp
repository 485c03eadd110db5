// Enumerates a problem's configurations. A pinned key takes its one value, even
// if that is none of those below; only legality can refuse it.

#include "convopt/Tuning/Space.h"

#include "BlockCost.h"
#include "CostModel.h"
#include "convopt/Algebra/Atom.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

using Values = SmallVector<int, 10>;

bool convopt::applies(Key key, Operation *op) {
  switch (key) {
  case Key::Im2win:
  case Key::ColumnAlign:
  case Key::PackInput:
  case Key::PackFilter:
    return isa<ConvOp>(op);
  case Key::TileK:
    return !isa<AttentionOp>(op);
  case Key::Hoist:
    return isa<AttentionOp>(op);
  default:
    return true;
  }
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

Expected<Prediction> convopt::predict(const Problem &problem,
                                      const Target &target,
                                      const Config &config,
                                      std::optional<int> registers) {
  if (Error error = checkConfig(problem, target, config))
    return error;
  return predict(Workload(problem, config), config, target, registers);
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

bool Space::isLegal(const Config &config, const Workload &work) {
  std::optional<tile::Violation> violation = tile::checkLegal(
      config, work.products.front().kind, *target.architecture);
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
  const Product &product = work.products.front();
  const Traffic &a = product.inputs[0], &b = product.inputs[1];
  bool isChain = product.kind.isChain();
  int slice = sliceDepth(config.atom(), a.elementBytes);
  Values rows = {16, 32, 64, 128, 256},
         cols = {8, 16, 32, 64, 96, 128, 192, 256};
  Values depths = config.atom() == Atom::Fma ? Values{4, 8, 16, 32}
                                             : Values{8, 16, 32, 64, 128};
  Values warps = {1, 2, 4, 8};
  if (everyShape) {
    rows = cols = {4, 8, 16, 32, 64, 128, 256, 512};
    warps.push_back(16);
  } else {
    rows = upTo(a.rows, rows);
    cols = upTo(std::max<double>(b.rows, isChain ? slice : 0), cols);
    depths = upTo(std::max<double>(a.cols, slice), depths);
  }
  auto isUsual = [&] {
    int accumulators = tile::accumulatorRegisters(config, product.kind);
    return config.warps() <= 8 && accumulators <= (isChain ? 192 : 128) &&
           (accumulators >= 16 || config.warps() <= 4);
  };
  each(config, Key::TileM, rows, [&] {
    each(config, Key::TileN, cols, [&] {
      each(config, Key::WarpsM, warps, [&] {
        each(config, Key::WarpsN, isChain ? Values{1} : warps, [&] {
          if (everyShape || isUsual())
            each(config, isChain ? Key::Hoist : Key::TileK,
                 isChain ? Values{0, 1} : depths,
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

  const Product &product = work.products.front();
  BlockCost block = blockCost(product, config.set(Key::SplitK, 1), target);
  Values splits = {1}, stages = {1, 2};
  for (int split = 2; split <= kMaxSplit && 4 * split <= block.steps &&
                      block.blocks * split * std::min(config.warps(), 4) <=
                          8 * target.gpu->multiprocessors;
       split *= 2)
    splits.push_back(split);
  for (int more = 3; more <= 5 && more <= block.steps + 1 &&
                     target.architecture->hasAsyncCopy();
       ++more)
    stages.push_back(more);

  config.set(Key::VectorBytes, pins[Key::VectorBytes]);
  each(config, Key::Stages, stages, [&] {
    if (!isLegal(config, work))
      return;
    // In a lone product, mma.sync's fragments are so small that prefetching
    // always pays.
    bool pipelined = config[Key::Stages] > 1, isChain = product.kind.isChain();
    each(config, Key::Prefetch,
         (config.atom() == Atom::Fma || isChain) && pipelined
             ? Values{0, 1}
             : Values{pipelined},
         [&] {
           each(config, Key::Unroll,
                pipelined && block.steps >= 8 && !isChain ? Values{1, 2}
                                                          : Values{1},
                [&] {
                  each(config, Key::SplitK, splits, [&] {
                    Prediction terms = predict(work, config, target);
                    candidates.push_back({config, terms.seconds, terms});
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
    Workload work = {problem, config};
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
