#include "Machine/Launch.h"

#include "Machine/Block.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <mutex>
#include <sched.h>
#include <thread>

namespace convopt::emulator {
namespace {

/// Enough for a single block to do eight billion multiply-adds by fma, and few
/// enough for an endless loop to be reported within seconds.
constexpr uint64_t DefaultInstructionLimit = uint64_t{1} << 28;

uint64_t positiveSetting(const char *name, uint64_t fallback) {
  const char *text = std::getenv(name);
  long long value = text ? std::strtoll(text, nullptr, 10) : 0;
  return value > 0 ? value : fallback;
}

unsigned usableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores)
                                                          : 1;
}

/// The program may have asked the host to flush subnormals or to round
/// otherwise, and a GPU would not care.
class DefaultFloatEnvironment {
public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved); }

private:
  std::fenv_t saved;
};

class GridRunner {
public:
  GridRunner(const Launch &launch, Statistics *total)
      : launch(launch), total(total), blockCount(launch.grid.volume()) {
    if (launch.selection)
      blockCount = std::ranges::lower_bound(*launch.selection, blockCount) -
                   launch.selection->begin();
  }

  void run() {
    uint64_t workers = std::min(
        blockCount, positiveSetting("CONVOPT_EMULATOR_THREADS", usableCores()));
    {
      std::vector<std::jthread> threads;
      while (threads.size() + 1 < workers)
        threads.emplace_back([this] { work(); });
      work();
    }
    if (fault)
      std::rethrow_exception(fault);
  }

private:
  void work() {
    DefaultFloatEnvironment environment;
    uint64_t position = 0;
    try {
      std::optional<Statistics> own;
      if (total)
        own.emplace(launch.kernel);
      Block block(launch, own ? &*own : nullptr, instructionLimit);
      while ((position = nextPosition++) < blockCount)
        block.run(launch.selection ? (*launch.selection)[position] : position);
      if (own) {
        std::lock_guard lock(mutex);
        total->merge(*own);
      }
    } catch (...) {
      // Earlier blocks have all started and will finish, so the fault that is
      // kept does not depend on timing.
      nextPosition = blockCount;
      std::lock_guard lock(mutex);
      if (!fault || position < faultPosition) {
        fault = std::current_exception();
        faultPosition = position;
      }
    }
  }

  const Launch &launch;
  Statistics *total;
  uint64_t blockCount;
  uint64_t instructionLimit = positiveSetting(
      "CONVOPT_EMULATOR_INSTRUCTION_LIMIT", DefaultInstructionLimit);
  std::atomic<uint64_t> nextPosition = 0;

  std::mutex mutex;
  std::exception_ptr fault;
  uint64_t faultPosition = 0;
};

} // namespace

void runGrid(const Launch &launch, Statistics *statistics) {
  GridRunner(launch, statistics).run();
}

} // namespace convopt::emulator
