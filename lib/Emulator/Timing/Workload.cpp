#include "Timing/Workload.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <queue>

namespace convopt::emulator::timing {

namespace {

/// The instructions to spend on counting, as long as all clusters seem alike,
/// and once they do not.
constexpr uint64_t EvenBudget = 100'000, UnevenBudget = 4'000'000;
constexpr unsigned MinSamples = 3;
/// What it costs to start a cluster, as instructions.
constexpr uint64_t ResetCost = 200;
/// In a larger grid, the last clusters are too small a part to matter.
constexpr uint64_t MaxBalanced = 1 << 18;

class Survey {
public:
  explicit Survey(Scene &scene)
      : cluster(scene, Detail::Branches),
        count(scene.launch.clusterGrid().volume()) {}

  /// Counts every warp of one cluster, and of others only the witnesses: the
  /// busiest warp of each warpgroup, since each may have a role of its own.
  void run(Workload &workload) {
    std::map<uint64_t, double> &samples = workload.samples;
    std::vector<uint64_t> &warpWork = workload.warpWork;
    // The very middle of a grid is mostly the edge of an image.
    const uint64_t inner = evenSample(1) * count;
    uint64_t typical = inner;
    warpWork = countAll(typical);
    isWitness.resize(warpWork.size());
    for (auto first = warpWork.begin(); first != warpWork.end();) {
      const auto end =
          std::ranges::next(first, Warpgroup::Size, warpWork.end());
      const auto busiest = std::max_element(std::exchange(first, end), end);
      isWitness[busiest - warpWork.begin()] = true;
      samples[typical] += *busiest;
    }

    auto needsMore = [&] {
      return spent < (workload.isUneven ? UnevenBudget : EvenBudget) ||
             samples.size() < MinSamples;
    };
    for (uint64_t turn = 0;
         turn < 4 * count && samples.size() < count && needsMore(); ++turn) {
      const uint64_t index = turn == 1 ? count - 1 : evenSample(turn) * count;
      if (samples.contains(index))
        continue;
      const double work = samples[index] = countWitnesses(index);
      if (std::abs(work / samples[typical] - 1) < 0.05)
        continue;
      workload.isUneven = true;
      if (work > samples[typical])
        typical = index;
    }
    if (typical != inner)
      warpWork = countAll(typical);
    workload.typical = {typical,
                        std::reduce(warpWork.begin(), warpWork.end(), 0.0)};
    const double scale = workload.typical.work / samples[typical];
    for (auto &[index, work] : samples)
      work *= scale;
  }

private:
  std::vector<uint64_t> countAll(uint64_t index) {
    cluster.reset(index);
    cluster.walk([](const TracedWarp &) { return UINT64_MAX; });
    std::vector<uint64_t> work;
    for (const TracedWarp &warp : cluster.warps)
      work.push_back(warp.work);
    return work;
  }

  uint64_t countWitnesses(uint64_t index) {
    cluster.reset(index);
    cluster.walk([&](const TracedWarp &warp) {
      return isWitness[warp.warp.indexInCluster] ? UINT64_MAX : 0;
    });
    spent += ResetCost;
    for (const Block &block : cluster.machine.blocks)
      spent += block.executed;
    uint64_t work = 0;
    for (const TracedWarp &warp : cluster.warps)
      work += isWitness[warp.warp.indexInCluster] ? warp.work : 0;
    return work;
  }

  TracedCluster cluster;
  const uint64_t count;
  std::vector<bool> isWitness;
  uint64_t spent = 0;
};

} // namespace

double workOf(std::span<const Task> tasks) {
  double work = 0;
  for (const Task &task : tasks)
    work += task.work;
  return work;
}

double evenSample(uint64_t index, unsigned axis) {
  constexpr double Steps[] = {std::numbers::phi, std::numbers::sqrt2,
                              std::numbers::sqrt3};
  return std::fmod(index * Steps[axis], 1);
}

Workload findWorkload(Scene &scene, uint64_t places) {
  Workload workload;
  Survey(scene).run(workload);

  // Each cluster goes to the place that has had the least work.
  const uint64_t count = scene.launch.clusterGrid().volume();
  if (count > MaxBalanced) {
    for (uint64_t index = 0; index < count; index += places)
      workload.queue.push_back(workload.taskOf(index));
    workload.gridWork = workOf(workload.queue) * count / workload.queue.size();
    return workload;
  }
  using Load = std::pair<double, uint64_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (uint64_t place = 0; place < places; ++place)
    loads.push({0, place});
  std::vector<std::vector<Task>> queues(places);
  for (uint64_t index = 0; index < count; ++index) {
    auto [load, place] = loads.top();
    const Task task = workload.taskOf(index);
    loads.pop();
    loads.push({load + task.work, place});
    queues[place].push_back(task);
    workload.gridWork += task.work;
  }
  workload.queue = *std::ranges::max_element(queues, {}, workOf);
  return workload;
}

} // namespace convopt::emulator::timing
