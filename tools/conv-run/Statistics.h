// The emulator's counts, for conv-run --stats.

#ifndef CONVOPT_TOOLS_CONV_RUN_STATISTICS_H
#define CONVOPT_TOOLS_CONV_RUN_STATISTICS_H

#include "convopt/Execution/Invocation.h"
#include "llvm/Support/JSON.h"

namespace convopt {

/// The counts since the last reset, as convopt/Emulator/Control.h lists them,
/// with each allocation named for its part in `invocation`. The launches that
/// pack weights are apart from the call's, under "prepare".
Expected<llvm::json::Value> collectStatistics(const Invocation &invocation);

void printStatistics(raw_ostream &os, const llvm::json::Value &statistics);

} // namespace convopt

#endif // CONVOPT_TOOLS_CONV_RUN_STATISTICS_H
