#include "Timing/Estimate.h"

#include <algorithm>
#include <cmath>

namespace convopt::emulator::timing {

namespace {

/// The work that is simulated of a longer launch, and of one that only has to
/// find the clock.
constexpr double Budget = 400'000, PilotBudget = Budget / 8;
/// A task with less than this share of the longest one's work is timed apart.
constexpr double IdleShare = 1.0 / 32;

/// Adds `factor` times what has happened between two tallies.
void extend(Tally &total, const Tally &from, const Tally &to, double factor) {
  total.cycles += factor * (to.cycles - from.cycles);
  total.work += factor * (to.work - from.work);
  for (size_t unit = 0; unit < total.busy.size(); ++unit)
    total.busy.data()[unit] +=
        factor * (to.busy.data()[unit] - from.busy.data()[unit]);
  total.l2Bytes += factor * (to.l2Bytes - from.l2Bytes);
  total.dramBytes += factor * (to.dramBytes - from.dramBytes);
}

/// Adds a part of the launch that runs after all of `total`.
void append(Tally &total, const Tally &part) {
  if (total.cycles == 0)
    total.prologue = part.prologue;
  total.lead = part.lead;
  extend(total, {}, part, 1);
}

/// A task's time is a fixed cost and a multiple of its work, so those nearest
/// to the mean have the pace of all. Ties are taken from all over the queue.
std::vector<Task> chooseAverage(std::span<const Task> queue, size_t count) {
  const double mean = workOf(queue) / queue.size();
  auto distance = [&](Task task) { return std::abs(task.work - mean); };
  std::vector<Task> near(queue.begin(), queue.end()), chosen;
  std::ranges::stable_sort(near, {}, distance);
  near.erase(
      std::ranges::upper_bound(near, distance(near[count - 1]), {}, distance),
      near.end());
  for (size_t index = 0; index < count; ++index)
    chosen.push_back(near[index * (near.size() - 1) / (count - 1)]);
  return chosen;
}

class Sampler {
public:
  Sampler(Scene &scene, const Conditions &conditions, unsigned resident,
          Stalls &stalls, Timeline *timeline)
      : scene(scene), conditions(conditions), resident(resident),
        stalls(stalls), timeline(timeline) {
    stalls.assign(scene.program.listing.ops.size(), {});
  }

  Tally time(std::vector<Task> queue, double budget) {
    const double work = workOf(queue);
    if (work <= 1.5 * budget)
      return makeEngine(queue).run();
    // Blocks that find nothing to do say nothing of the others' pace.
    const double longest = std::ranges::max(queue, {}, &Task::work).work;
    const auto idle = std::ranges::stable_partition(
        queue, [&](Task task) { return task.work >= IdleShare * longest; });
    if (idle.empty())
      return timeAlike(queue, budget);
    Tally total = timeAlike({queue.begin(), idle.begin()}, budget);
    append(total, timeAlike(idle, budget / 16));
    return total;
  }

private:
  Engine makeEngine(std::span<const Task> tasks) {
    return {scene,    conditions, tasks,
            resident, stalls,     std::exchange(timeline, nullptr)};
  }

  Tally timeAlike(std::span<const Task> queue, double budget) {
    const double waveWork = workOf(queue) / queue.size() * resident;
    const size_t tail = queue.size() % resident;
    if (waveWork <= budget) {
      const size_t waves = std::max(budget / waveWork, 2.0);
      return timeFewer(queue, std::min(waves * resident + tail, queue.size()));
    }
    // The last wave may have fewer blocks, each of which then runs faster.
    Tally total;
    for (auto part : {queue.first(queue.size() - tail), queue.last(tail)})
      if (!part.empty())
        append(total, timeStart(part, budget));
    return total;
  }

  /// Runs some of the tasks to their end. The rest take as long as those in the
  /// steady state, which lasts from the first exit to the first without an
  /// heir.
  Tally timeFewer(std::span<const Task> queue, size_t count) {
    if (count == queue.size())
      return makeEngine(queue).run();
    const std::vector<Task> chosen = chooseAverage(queue, count);
    Engine engine = makeEngine(chosen);
    const Tally first = engine.run(1),
                second = engine.run(1 + (count / resident - 1) * resident);
    Tally total = engine.run();
    const double missing = (workOf(queue) / workOf(chosen) - 1) * total.work;
    if (second.work > first.work)
      extend(total, first, second, missing / (second.work - first.work));
    else
      extend(total, {}, Tally(total), missing / total.work);
    return total;
  }

  /// Runs long tasks until their loops are steady, and goes on at that pace.
  Tally timeStart(std::span<const Task> tasks, double budget) {
    Engine engine = makeEngine(tasks);
    const Tally first = engine.run(UINT64_MAX, budget / 4),
                second = engine.run(UINT64_MAX, budget);
    Tally total = second;
    if (second.work >= budget && second.work > first.work)
      extend(total, first, second,
             std::max(workOf(tasks) - second.work, 0.0) /
                 (second.work - first.work));
    return total;
  }

  Scene &scene;
  const Conditions &conditions;
  const unsigned resident;
  Stalls &stalls;
  Timeline *timeline;
};

/// The driver gives shared memory the smallest of its sizes that holds the
/// blocks, and L1 the rest.
unsigned findCarveoutBytes(const Gpu &gpu, uint64_t sharedBytes) {
  unsigned kiB = gpu.chip.sharedKiBPerMultiprocessor;
  for (unsigned size : {196, 164, 132, 100, 64, 32, 16, 8})
    if (size << 10 >= sharedBytes)
      kiB = std::min(kiB, size);
  return kiB << 10;
}

/// All but the times.
Edges findEdges(const Scene &scene, unsigned resident, size_t queued) {
  const Launch &launch = scene.launch;
  const Gpu &gpu = scene.program.gpu;
  const uint64_t blocks = std::min<uint64_t>(resident, queued),
                 warps = blocks * launch.warpsPerBlock(),
                 shared = launch.sharedBytes() + gpu.chip.reservedSharedBytes();
  return {.blocks = blocks,
          .warps = warps,
          .registers = warps * warpRegisters(scene.program.resources.registers),
          .sharedBytes = blocks * shared,
          .carveoutBytes = findCarveoutBytes(gpu, resident * shared),
          .gridBlocks = launch.grid.volume()};
}

} // namespace

Estimate estimate(Scene &scene, const Residents &residents,
                  bool keepsTimeline) {
  const Launch &launch = scene.launch;
  const Gpu &gpu = scene.program.gpu;
  const unsigned registers = scene.program.resources.registers,
                 shared = launch.sharedBytes();
  const unsigned resident =
      gpu.chip.residentBlocks(launch.block.volume(), shared, registers);
  if (resident == 0)
    throw Error{Status::LaunchOutOfResources,
                concat("kernel '", launch.kernel.name, "': block ",
                       launch.block, " cannot have ", registers,
                       " registers a thread")};
  const uint64_t places = gpu.placesFor(launch.cluster.volume());
  const Workload workload = findWorkload(scene, places);

  Estimate result{
      .blocksPerMultiprocessor = resident,
      .waves = double(launch.clusterGrid().volume()) / (places * resident),
      .activeMultiprocessors =
          workload.gridWork / workOf(workload.queue) * launch.cluster.volume(),
      .edges = findEdges(scene, resident, workload.queue.size()),
      .locality = findLocality(scene, workload, places * resident, residents)};
  if (keepsTimeline)
    result.timeline.emplace();
  Conditions conditions{
      result.locality, gpu.boostHz, result.activeMultiprocessors,
      unsigned((gpu.l1AndSharedKiB << 10) - result.edges.carveoutBytes)};

  const auto &ops = scene.program.listing.ops;
  const double power =
      std::ranges::count(ops, Action::Product, &Op::action) ? 1 : gpu.mmaPower;

  // The clock follows from the load on the tensor cores, and memory's pace in
  // cycles follows from the clock. So a short run comes first, to find that.
  auto sample = [&](double budget, Timeline *timeline) {
    Tally &tally = result.tally;
    tally = Sampler(scene, conditions, resident, result.stalls, timeline)
                .time(workload.queue, budget);
    // What L2 has put off writing must be written some time.
    const double dramSeconds = tally.busy[Unit::Dram] / conditions.clockHz;
    const double memoryCycles =
        std::max(tally.busy[Unit::L2], tally.busy[Unit::Dram]);
    const double afterWait =
        std::max(tally.cycles - tally.prologue, memoryCycles);
    tally.cycles = std::max(tally.cycles, memoryCycles);
    result.clockHz =
        gpu.clockHz(power * tally.busy[Unit::Tensor] /
                    (tally.cycles + gpu.launchSeconds * conditions.clockHz) *
                    result.activeMultiprocessors / gpu.chip.multiprocessors);
    result.seconds = std::max(tally.cycles / result.clockHz, dramSeconds);
    result.edges.prologueSeconds =
        result.seconds - std::max(afterWait / result.clockHz, dramSeconds);
    result.edges.leadSeconds = tally.lead / result.clockHz;
  };
  if (std::ranges::count(ops, Unit::Tensor, &Op::unit) != 0) {
    sample(PilotBudget, nullptr);
    conditions.clockHz = result.clockHz;
  }
  sample(Budget, result.timeline ? &*result.timeline : nullptr);
  return result;
}

} // namespace convopt::emulator::timing
