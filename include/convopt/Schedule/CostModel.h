// Estimates how long a configuration's kernels take, without compiling them.

#ifndef CONVOPT_SCHEDULE_COSTMODEL_H
#define CONVOPT_SCHEDULE_COSTMODEL_H

#include "convopt/Schedule/Prediction.h"
#include "convopt/Schedule/Workload.h"

namespace convopt {

/// `config` must be legal.
Prediction predict(const Workload &work, const Config &config,
                   const Target &target, std::optional<int> registers = {});

/// The same for many candidates, and faster. They may differ only in `stages`,
/// `prefetch`, `unroll`, `split_k` and `split_tiles`.
void predictPipelines(const Workload &work,
                      llvm::MutableArrayRef<Candidate> candidates,
                      const Target &target, std::optional<int> registers = {});

/// Of a kernel that follows another, and only streams so many bytes.
double predictMapSeconds(double bytes, const Target &target);

} // namespace convopt

#endif // CONVOPT_SCHEDULE_COSTMODEL_H
