// Which candidates a search tries, and in what order.

#ifndef CONVOPT_TUNING_STRATEGY_H
#define CONVOPT_TUNING_STRATEGY_H

#include "convopt/Tuning/Space.h"

namespace convopt {

enum class Strategy : uint8_t {
  Default,    ///< The model's favourites, spread over different tiles.
  Random,     ///< A seeded shuffle.
  Exhaustive, ///< The model's order.
};

/// Up to `count` of `ranked`, which lists the most promising first.
std::vector<Candidate> chooseCandidates(std::vector<Candidate> ranked,
                                        Strategy strategy, size_t count,
                                        uint64_t seed);

} // namespace convopt

#endif // CONVOPT_TUNING_STRATEGY_H
