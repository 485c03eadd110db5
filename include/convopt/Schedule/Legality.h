// Which configurations make a kernel. The tuner and the passes both ask here.

#ifndef CONVOPT_SCHEDULE_LEGALITY_H
#define CONVOPT_SCHEDULE_LEGALITY_H

#include "convopt/Schedule/Resources.h"

#include <functional>

namespace convopt::tile {

/// In the order in which they are checked. Where no configuration is legal, the
/// last rule that any reaches is what the pins run into. So a check that the
/// search can satisfy by other values must not share a rule with a later one.
enum class Rule : uint8_t {
  Target,
  Atom,
  Warps,
  WgmmaWidth,
  Turns,
  Prefetch,
  Stages,
  Cluster,
  TileRows,
  TileColumns,
  TileDepth,
  Tiles,
  Residency,
  Registers,
  SharedMemory,
  OperandTma,
  EpilogueTma,
  Workspace,
};

/// A broken rule. A configuration that breaks a later rule, or the same one by
/// less, is nearer to legal.
struct Violation {
  Rule rule;
  int64_t excess;
  /// Written on demand, since a search breaks rules far more often than it
  /// reports one.
  std::function<std::string()> message;
};

/// The first rule that `config` breaks, if any.
std::optional<Violation> checkLegal(const KernelDescription &kernel,
                                    const Config &config,
                                    const Architecture &architecture);

/// Checks everything except TMA eligibility. That check is slow and does not
/// depend on the pipelining keys, so the search skips it while it varies those.
std::optional<Violation> checkResources(const KernelDescription &kernel,
                                        const Config &config,
                                        const Architecture &architecture);

/// The shortest ring for `config`'s other keys. A wgmma in flight holds a slot.
int leastStages(const Config &config);

/// Why TMA cannot fetch a buffered stream in `config`'s tiles.
Error checkTma(const KernelDescription &kernel, const Stream &stream,
               const Config &config);
/// Why a producer cannot fill the rings. What is fetched only once may be left
/// to the consumers.
Error checkTma(const KernelDescription &kernel, const Config &config);
/// Whether the result leaves by TMA.
bool storesByTma(const KernelDescription &kernel, const Config &config);

} // namespace convopt::tile

#endif // CONVOPT_SCHEDULE_LEGALITY_H
