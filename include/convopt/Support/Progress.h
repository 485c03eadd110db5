// What a long compilation is doing, for a tool to show.

#ifndef CONVOPT_SUPPORT_PROGRESS_H
#define CONVOPT_SUPPORT_PROGRESS_H

#include "convopt/Support/LLVM.h"

#include <chrono>
#include <functional>
#include <thread>

namespace convopt {

/// Says that the process has begun `what`, a literal, which takes `steps` if
/// those are known. It costs next to nothing, and any thread may call it.
void beginStage(const char *what, size_t steps = 0);
void finishStep();

/// While this lives, `show` gets a line such as "12 s: generating kernels, 40
/// of 90" after each `period`, on a thread of its own.
class ProgressReport {
public:
  ProgressReport(std::chrono::duration<double> period,
                 std::function<void(const std::string &)> show);

private:
  std::jthread thread;
};

} // namespace convopt

#endif // CONVOPT_SUPPORT_PROGRESS_H
