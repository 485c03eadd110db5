// The units of a multiprocessor, and how their work adds up to a time.

#ifndef CONVOPT_LIB_SCHEDULE_LOAD_H
#define CONVOPT_LIB_SCHEDULE_LOAD_H

#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cmath>

namespace convopt {

/// In a cycle, on one multiprocessor.
constexpr double kSchedulers = 4, kSharedBytesPerCycle = 128;
/// The link to L2 takes this long over each line that is asked for.
constexpr double kCyclesForALine = 2;
/// How much of the other units' work fails to overlap with the busiest one's.
constexpr double kUnhidden = 0.08;

inline double fourthPower(double x) { return (x * x) * (x * x); }

/// The time of things that go on at once. It is the longest one's, and up to 9%
/// more for each that comes near it, since queues then form at both. That is
/// the 8-norm.
inline double together(auto... times) {
  return std::sqrt(std::sqrt(std::sqrt((fourthPower(times * times) + ...))));
}

/// The time of `count` like jobs that share some units, if each keeps them
/// `busy` and would take `alone` with no others. At best, the others fill each
/// one's waits. At worst their waits fall at random, and Erlang's formula says
/// how often all wait at once. `disorder` places the truth between the two.
inline double interleaved(int count, double busy, double alone,
                          double disorder = 0.5) {
  double waiting = std::max(alone / busy - 1, 0.0), allWait = 1;
  for (int jobs = 1; jobs <= count; ++jobs)
    allWait = waiting * allWait / (jobs + waiting * allWait);
  double best = std::max(count * busy, alone),
         worst = count * busy / (1 - allWait);
  return best + disorder * (worst - best);
}

/// The cycles that some work takes of each unit.
struct Load {
  /// Each scheduler has its own of these: the tensor or FMA cores, the special
  /// function unit, and the issue slots.
  double math = 0, mufu = 0, issue = 0;
  /// Shared memory and L1; the multiprocessor's link to L2; and its share of
  /// L2.
  double shared = 0, link = 0, l2 = 0;

  Load operator+(const Load &other) const {
    return {math + other.math,     mufu + other.mufu, issue + other.issue,
            shared + other.shared, link + other.link, l2 + other.l2};
  }
  void operator+=(const Load &other) { *this = *this + other; }
  Load operator*(double times) const {
    return {math * times,   mufu * times, issue * times,
            shared * times, link * times, l2 * times};
  }

  /// Of the units within the multiprocessor. A warp issues in order, so these
  /// hold one another up more than `together` has it.
  double onChip(int warps) const {
    // If the warps do not divide among the schedulers, the fullest sets the
    // pace.
    double crowding = double(llvm::alignTo(warps, int(kSchedulers))) / warps,
           all = 0, busiest = 0, powers = 0;
    for (double unit :
         {math * crowding, mufu * crowding, issue * crowding, shared}) {
      all += unit;
      busiest = std::max(busiest, unit);
      powers += fourthPower(unit);
    }
    return std::sqrt(std::sqrt(powers)) + kUnhidden * (all - busiest);
  }
  /// The same bytes pass the link and L2, so only the slower counts.
  double memory() const { return std::max(link, l2); }
  double cycles(int warps) const { return together(onChip(warps), memory()); }
};

} // namespace convopt

#endif // CONVOPT_LIB_SCHEDULE_LOAD_H
