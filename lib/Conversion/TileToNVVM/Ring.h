// The two lowerings of a ring's protocol.
//
//              BarrierRing.cpp                  MbarrierRing.cpp
//   acquire    nothing: a barrier has passed    wait for "empty"; expect bytes
//   settle     has none                         wait for "full"
//   commit     cp.async.commit_group            nothing: TMA completes "full"
//   await      cp.async.wait_group; barrier     wait for "full"
//   release    nothing: a barrier will follow   arrive at "empty"
//
// Where a ring settles, its commit arrives at "ready", which its await then
// waits for.

#ifndef CONVOPT_LIB_CONVERSION_TILETONVVM_RING_H
#define CONVOPT_LIB_CONVERSION_TILETONVVM_RING_H

#include "convopt/Dialect/Tile/Tile.h"

namespace convopt::tile {

class Emitter;
struct Int;

class Ring {
public:
  virtual ~Ring() = default;
  virtual void lower(AcquireOp) {}
  virtual void lower(SettleOp) {}
  virtual void lower(CommitOp) {}
  virtual void lower(AwaitOp op) = 0;
  virtual void lower(ReleaseOp) {}
  virtual void lower(SkipOp) {}
  virtual void lower(DrainOp) {}
};

/// Null, after an error, if the ring's place is not known at each of its ops.
std::unique_ptr<Ring> makeBarrierRing(Emitter &emitter, RingOp op);
std::unique_ptr<Ring> makeMbarrierRing(Emitter &emitter, RingOp op);

/// The mbarrier that a TMA load into `slot` completes.
Value fullBarrier(Emitter &emitter, Value ring, Int slot);

} // namespace convopt::tile

#endif // CONVOPT_LIB_CONVERSION_TILETONVVM_RING_H
