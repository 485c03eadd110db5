#include "Machine/RegisterPool.h"

#include "Machine/Fault.h"
#include "Machine/Warp.h"

#include <utility>

namespace convopt::emulator {

void RegisterPool::reset(const Launch &launch) {
  held.assign(launch.warpsPerBlock(), launch.kernel.entryRegisters);
  spare = 0;
  requests.clear();
}

void RegisterPool::decrease(Warp &warp, unsigned count) {
  if (count > held[warp.index])
    faultLane(Status::IllegalInstruction, 0, "setmaxnreg cannot decrease ",
              held[warp.index], " registers to ", count);
  spare += std::exchange(held[warp.index], count) - count;
  serve();
}

void RegisterPool::increase(Warp &warp, unsigned count) {
  if (count < held[warp.index])
    faultLane(Status::IllegalInstruction, 0, "setmaxnreg cannot increase ",
              held[warp.index], " registers to ", count);
  requests.push_back({&warp, count - std::exchange(held[warp.index], count)});
  warp.isBlocked = true;
  serve();
}

void RegisterPool::serve() {
  std::erase_if(requests, [&](const Request &request) {
    if (request.extra > spare)
      return false;
    spare -= request.extra;
    request.warp->isBlocked = false;
    return true;
  });
}

void RegisterPool::explainWaits(std::vector<std::string> &causes) const {
  if (!requests.empty())
    causes.push_back(
        concat("setmaxnreg at line ", requests[0].warp->current->line,
               " needs ", requests[0].extra * WarpSize, " more registers for ",
               "a warp, but the pool has ", spare * WarpSize));
}

} // namespace convopt::emulator
