// Joins the two halves of a problem's search space. Each arrangement of the
// operands is formed into ops over views, whose descriptions Schedule tiles.

#include "convopt/Compiler/Space.h"

#include "Arrangements.h"
#include "convopt/Dialect/ConvOpt/Constants.h"
#include "convopt/Dialect/ConvOpt/Describe.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/ConvOpt/Storage.h"
#include "convopt/Schedule/CostModel.h"
#include "convopt/Schedule/Tilings.h"

using namespace convopt;

static Owners ownersOf(Operation *op) {
  return isBackToBack(op) && !depthwiseBefore(op)
             ? Owners{Owner::Tiling, Owner::TwoProducts}
             : cast<TunableOp>(op).getKeyOwners();
}

bool convopt::applies(Key key, Operation *op) {
  return llvm::is_contained(ownersOf(op), ownerOf(key));
}

static bool fillsIntermediate(Operation *map) {
  return !isa<func::ReturnOp, ConcatOp, OverlayOp>(*map->user_begin());
}

/// Whether --convopt-merge-packing will give `map` and `next` one launch.
static bool sharesLaunch(MapOp map, MapOp next) {
  auto isPart = [](MapOp each) {
    return each && fillsIntermediate(each) && each.getType().hasStaticShape();
  };
  return isPart(map) && isPart(next) &&
         !llvm::is_contained(map->getUsers(), next);
}

/// Adds a map or a reduction, whose time no configuration changes.
static void addMap(Workload &work, Operation *map, RuntimeSizes sizes) {
  tile::KernelDescription kernel = describeKernel(map);
  if (fillsIntermediate(map))
    for (const tile::Output &result : kernel.outputs)
      work.workspaceBytes += llvm::alignTo(
          result.elements.evaluate(sizes.typical) * result.elementBytes(), 256);
  Traffic to(kernel.outputs.front(), sizes);
  work.maps.emplace_back(
      kernel.streams.empty() ? to : Traffic(kernel.streams.front(), sizes), to);
}

/// Takes a copy of the problem through the passes that `arrangement` steers.
/// That must suit the problem's op.
static OwningOpRef<ModuleOp> formCopy(const Problem &problem,
                                      const Config &arrangement) {
  Problem copy = {problem.module.get().clone()};
  func::FuncOp function = hostFunctionsOf(*copy.module).front();
  // Formed for wgmma, views keep what TMA needs to know. That changes nothing
  // else.
  Config formed = Config(arrangement).set(Key::SplitK, 1);
  if (formed.im2win() != Im2win::Shared)
    formed.set(Key::Atom, Atom::Wgmma);
  cast<TunableOp>(copy.op()).setConfigAttr(
      tile::ConfigAttr::get(function.getContext(), formed));
  // These cannot fail: the sizes are bound, and the arrangement is legal.
  (void)applyIm2win(function);
  (void)packOperands(function);
  (void)formContractions(function);
  return std::move(copy.module);
}

/// Why the problem's products cannot be one kernel, if it has two.
static Error checkPair(const Problem &problem) {
  if (!isBackToBack(problem.op()) || depthwiseBefore(problem.op()))
    return Error::success();
  return mergeBackToBack(hostFunctionsOf(*formCopy(problem, {})).front());
}

static Workload workloadOf(const Problem &problem, const Config &arrangement) {
  OwningOpRef<ModuleOp> module = formCopy(problem, arrangement);
  func::FuncOp function = hostFunctionsOf(*module).front();
  llvm::cantFail(mergeBackToBack(function));
  Workload work = {.owners = ownersOf(problem.op()),
                   .workspaceLimit = problem.workspaceLimit};
  SmallVector<Interval> ranges = tile::symbolRanges(function);
  RuntimeSizes sizes = {problem.typicalSizes, ranges};
  MapOp previous;
  for (Operation &op : function.front()) {
    if (!hasViews(&op))
      continue;
    auto map = dyn_cast<MapOp>(op);
    if (isa<AggregateOp>(op)) {
      addMap(work, &op, sizes);
      ++work.mapLaunches;
    } else if (!map) {
      work.kernels.emplace_back(describeKernel(&op), sizes);
    } else if (stageOf(map) == Stage::Call) {
      addMap(work, map, sizes);
      work.mapLaunches += !sharesLaunch(previous, map);
    }
    previous = map && stageOf(map) == Stage::Call ? map : nullptr;
  }
  return work;
}

Expected<Prediction> convopt::predict(const Problem &problem,
                                      const Target &target,
                                      const Config &config,
                                      std::optional<int> registers) {
  if (auto conv = dyn_cast<ConvLike>(problem.op()))
    if (Error error = checkArrangement(conv, config))
      return error;
  if (Error error = checkPair(problem))
    return error;
  Workload work = workloadOf(problem, config);
  if (auto violation = work.check(config, *target.architecture))
    return makeError("{0}", violation->message());
  return predict(work, config, target, registers);
}

Error convopt::checkConfig(const Problem &problem, const Target &target,
                           const Config &config) {
  auto completions = rankConfigs(problem, target, config);
  if (!completions)
    return completions.takeError();
  if (completions->front().config != config)
    return makeError("'{0}' does not have the keys of this op", config.str());
  return Error::success();
}

/// Packing is worth trying for an operand that cannot be fetched as it lies, in
/// whole vectors that the tensor cores take. Swapping is, if the rows do not
/// come to whole clusters of wgmma's usual tile.
static std::vector<Config> matmulArrangements(const Problem &problem,
                                              const Target &target,
                                              const Config &pins) {
  SizedKernel plain = workloadOf(problem, {}).kernels.front();
  bool packs = llvm::any_of(
      ArrayRef(plain.reads).take_front(2), [&](const Traffic &read) {
        return read.vector * read.elementBytes < 16 ||
               (read.contiguous == Rows && infoOf(plain.operands).isRounded);
      });
  bool swaps =
      has(*target.architecture, infoOf(Atom::Wgmma).feature) &&
      infoOf(plain.operands).suitsTensorCores && !gateOf(problem.op()) &&
      !plain.outputs[0].view.extent(Rows).isMultipleOf(4 * kWarpgroupRows);

  std::vector<Config> found = {Config()};
  for (auto [key, isTried] : {std::pair{Key::PackA, packs},
                              {Key::PackB, packs},
                              {Key::SwapAB, swaps}})
    if (pins.has(key) || (isTried && !keepsDefault(key, pins)))
      for (Config config : std::exchange(found, {}))
        forEachValue(pins, config, key, {0, 1},
                     [&] { found.push_back(config); });
  return found;
}

/// What a scan gains depends on the mask's values, which no tuning sees. So it
/// is made wherever it costs a few percent at the most: the attention is long,
/// and each entry of the mask serves many scores.
static bool paysToScan(const Problem &problem, const SizedKernel &plain) {
  constexpr double kLeastScores = 1 << 26, kLeastKeys = 256, kLeastUses = 8;
  // Fewer rows take as long, to fetch their K and V.
  constexpr double kLeastRows = 256;
  const Traffic &query = plain.reads[0], &mask = plain.reads[3];
  double keys = plain.extents.front(),
         scores = query.batches * std::max(query.rows, kLeastRows) * keys;
  return keys >= kLeastKeys && scores >= kLeastScores &&
         scores >= kLeastUses * mask.bytes / mask.elementBytes &&
         workloadOf(problem, Config().set(Key::ScanMask, 1)).workspaceBytes <=
             problem.workspaceLimit;
}

/// Padding is worth trying where the lines of K or V would be fetched in parts
/// of less than 64 bytes, and staging for any mask. As for a matmul, nothing is
/// under a pinned tile.
static std::vector<Config> attentionArrangements(const Problem &problem,
                                                 const Config &pins) {
  SizedKernel plain = workloadOf(problem, {}).kernels.front();
  Values alignments, stagings, scans;
  if (!pins.has(Key::TileM) && !pins.has(Key::TileN)) {
    auto isRagged = [](double width) {
      return width > 32 && llvm::divideCeil(int(width), 16) % 2 == 1;
    };
    if (infoOf(plain.operands).bits == 16 &&
        (isRagged(plain.reads[1].cols) || isRagged(plain.reads[2].rows)))
      alignments = {1, 32, 64};
    if (cast<AttentionOp>(problem.op()).getMask()) {
      stagings = {0, 1};
      scans = {paysToScan(problem, plain)};
    }
  }
  std::vector<Config> found = {Config()};
  for (const auto &[key, values] : {std::pair{Key::WidthAlign, alignments},
                                    {Key::StageMask, stagings},
                                    {Key::ScanMask, scans}})
    if (pins.has(key) || !values.empty())
      for (Config config : std::exchange(found, {}))
        forEachValue(pins, config, key, values,
                     [&] { found.push_back(config); });
  return found;
}

Expected<ConfigSpace> ConfigSpace::of(const Problem &problem,
                                      const Target &target,
                                      const Config &pins) {
  if (Error error = checkPair(problem))
    return error;
  if (pins[Key::SwapAB] && gateOf(problem.op()))
    return makeError("a gated product needs swap_ab=0");
  std::vector<Config> arrangements(1);
  auto conv = dyn_cast<ConvLike>(problem.op());
  if (applies(Key::Im2win, problem.op()))
    if (Error error = arrangementsOf(conv, problem.typicalSizes, pins)
                          .moveInto(arrangements))
      return error;
  if (applies(Key::PackA, problem.op()))
    arrangements = matmulArrangements(problem, target, pins);
  if (applies(Key::WidthAlign, problem.op()))
    arrangements = attentionArrangements(problem, pins);

  ConfigSpace space(target, pins);
  for (const Config &arrangement : arrangements) {
    if (!has(*target.architecture, infoOf(arrangement.atom()).feature) &&
        !pins.has(Key::Atom))
      continue;
    bool isLastResort = arrangement.has(Key::Atom) &&
                        arrangement.atom() == Atom::Fma &&
                        !usesStencil(conv, arrangement);
    space.ways.push_back(
        {arrangement, workloadOf(problem, arrangement), isLastResort});
  }
  return space;
}

Expected<std::vector<Candidate>> ConfigSpace::rank() const {
  TilingSpace space;
  std::vector<Candidate> &candidates = space.candidates;
  bool hasMma = false;
  for (const Arranged &way : ways) {
    if (hasMma && way.isLastResort)
      continue;
    space.addTilings(way.work, target, pins, way.arrangement);
    hasMma |=
        !candidates.empty() && candidates.back().config.atom() != Atom::Fma;
  }
  if (candidates.empty())
    return makeError("{0}", space.nearest->message());
  // Candidates are large, so each is copied once and the sort moves numbers.
  std::vector<std::pair<double, size_t>> order;
  for (auto [index, candidate] : llvm::enumerate(candidates))
    order.emplace_back(candidate.predictedSeconds, index);
  llvm::sort(order);
  std::vector<Candidate> ranked;
  ranked.reserve(order.size());
  for (auto [seconds, index] : order)
    ranked.push_back(candidates[index]);
  return ranked;
}

Expected<std::vector<Candidate>> convopt::rankConfigs(const Problem &problem,
                                                      const Target &target,
                                                      const Config &pins) {
  Expected<ConfigSpace> space = ConfigSpace::of(problem, target, pins);
  if (!space)
    return space.takeError();
  return space->rank();
}
