// The registers that a block's warps trade by setmaxnreg. The pool starts
// empty: a warp can take only what others have given up.

#ifndef CONVOPT_EMULATOR_MACHINE_REGISTERPOOL_H
#define CONVOPT_EMULATOR_MACHINE_REGISTERPOOL_H

#include "Machine/Launch.h"

namespace convopt::emulator {

/// Counts are of registers for each thread of one warp.
class RegisterPool {
public:
  void reset(const Launch &launch);
  void decrease(Warp &warp, unsigned count);
  /// Blocks `warp` until the pool has enough.
  void increase(Warp &warp, unsigned count);
  void explainWaits(std::vector<std::string> &causes) const;

private:
  struct Request {
    Warp *warp;
    unsigned extra;
  };

  void serve();

  std::vector<unsigned> held;
  unsigned spare = 0;
  std::vector<Request> requests;
};

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_MACHINE_REGISTERPOOL_H
