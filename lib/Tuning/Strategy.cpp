#include "convopt/Tuning/Strategy.h"

#include <map>
#include <random>

using namespace convopt;

/// The model can hardly tell variants of one tile apart, so they crowd the top
/// of its ranking. Each further variant is made to look this much slower, which
/// leaves trials for the tiles that the model may have misjudged.
constexpr double kRepeatPenalty = 1.05;

static std::vector<Candidate> spread(ArrayRef<Candidate> ranked) {
  std::map<std::array<int, 5>, double> penalties;
  std::multimap<double, Candidate> byCost;
  for (const Candidate &candidate : ranked) {
    const Config &config = candidate.config;
    double &penalty = penalties
                          .try_emplace({config[Key::Im2win], config[Key::Atom],
                                        config[Key::TileM], config[Key::TileN],
                                        config[Key::SplitK]},
                                       1)
                          .first->second;
    byCost.emplace(candidate.predictedSeconds * penalty, candidate);
    penalty *= kRepeatPenalty;
  }
  auto ordered = llvm::make_second_range(byCost);
  return {ordered.begin(), ordered.end()};
}

std::vector<Candidate> convopt::chooseCandidates(std::vector<Candidate> ranked,
                                                 Strategy strategy,
                                                 size_t count, uint64_t seed) {
  if (strategy == Strategy::Default)
    ranked = spread(ranked);
  if (strategy == Strategy::Random)
    llvm::shuffle(ranked.begin(), ranked.end(), std::mt19937_64(seed));
  ranked.resize(std::min(ranked.size(), count));
  return ranked;
}
