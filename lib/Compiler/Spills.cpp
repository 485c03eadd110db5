#include "Spills.h"

#include "convopt/Schedule/Resources.h"
#include "convopt/Support/Parallel.h"
#include "convopt/Target/Ptxas.h"

using namespace convopt;

/// A first choice that leaves so many is taken on trust.
constexpr int kSafeRegisters = 64;
/// A candidate that has so few more than one that spilled is the same tile.
constexpr int kFewRegisters = 12;
/// Under pins, what does not spill may be far slower than what does.
constexpr double kDearest = 1.5;

static int spareRegisters(const Candidate &candidate) {
  return tile::registerBudget(candidate.config) - candidate.terms.registers;
}

/// Threads that fetch patch after patch keep as many addresses as ptxas likes,
/// which the model cannot count.
static bool maySpill(const Candidate &candidate) {
  return spareRegisters(candidate) < kSafeRegisters ||
         (candidate.config[Key::Resident] && !candidate.config[Key::Producer]);
}

/// The first of `ranked`, up to a time of `limit`, that has more room than
/// `tight`.
static const Candidate *roomierThan(const Candidate &tight,
                                    ArrayRef<const Candidate *> ranked,
                                    double limit) {
  for (const Candidate *candidate : ranked)
    if (candidate->predictedSeconds <= limit &&
        spareRegisters(*candidate) >= spareRegisters(tight) + kFewRegisters)
      return candidate;
  return nullptr;
}

const Candidate &SpillWatch::choose(ArrayRef<const Candidate *> ranked) {
  std::scoped_lock lock(choosing);
  const Candidate *first = ranked.front(), *chosen = first;
  double limit = kDearest * first->predictedSeconds;
  // With nothing to fall back on, there is no need to ask.
  while (const Candidate *next = roomierThan(*chosen, ranked, limit)) {
    std::string config = chosen->config.str();
    if (!llvm::is_contained(spilling, config)) {
      if (chosen != first || maySpill(*first))
        doubtful.push_back(config);
      break;
    }
    chosen = next;
  }
  return *chosen;
}

bool SpillWatch::findsMore(const Program &program,
                           ArrayRef<std::string> modules) {
  std::vector<size_t> asked;
  for (auto [index, kernel] : llvm::enumerate(program.kernels))
    if (kernel.origin == Origin::Model &&
        llvm::is_contained(doubtful, kernel.config))
      asked.push_back(index);
  doubtful.clear();

  size_t known = spilling.size();
  forEachOnAllCores(asked.size(), [&](size_t place) {
    const Kernel &kernel = program.kernels[asked[place]];
    // With no ptxas, the driver assembles, and nothing can be known here.
    std::optional<Cubin> cubin = llvm::expectedToOptional(
        assemble(modules[asked[place]], *program.target.architecture));
    std::scoped_lock lock(choosing);
    if (cubin && cubin->kernels[kernel.name].spillBytes > 0)
      spilling.push_back(kernel.config);
  });
  return spilling.size() > known;
}
