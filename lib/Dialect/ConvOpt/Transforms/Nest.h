// The loops of an op that reduces, apart from what it computes in them.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_NEST_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_NEST_H

#include "Epilogue.h"

namespace convopt {

/// One loop of an op, as an axis of its input's and its result's coordinates.
struct Loop {
  /// A group's own channels are reduced, but each has its own scale and bias.
  enum Role : uint8_t { Kept, Reduced, InGroup };
  Role role;
  Axis input, result = input;

  bool isKept() const { return role == Kept; }
  bool isInGroup() const { return role == InGroup; }
};
using Loops = SmallVector<Loop, 0>;
/// The loops of each dimension of a view.
using Arrangement = std::array<Loops, 3>;

/// The loops of an op, and the tensors that they go over.
struct Nest {
  /// Coordinates with their guards, but with no axes yet. The terms that count
  /// towards a mean are those that pass the guards of `counted`.
  View input, result, counted = input;
  Loops loops = {};
  /// Whether each result has few terms, or shares them with its neighbours.
  bool hasWindows = false;

  void add(Loop::Role role, unsigned axis, const Size &extent,
           int64_t weight = 1) {
    loops.push_back({role, coordinate("d" + std::to_string(loops.size()),
                                      extent, axis, weight)});
  }
};

Nest nestOf(ReducingOp op);

Size extentOf(ArrayRef<Loop> loops);
Loops joined(ArrayRef<Loop> outer, ArrayRef<Loop> inner);

/// `base`, with one `side` of each loop for its axes.
View arranged(View base, const Arrangement &loops, Axis Loop::*side);

/// A dense f32 tensor whose axes are the loops `dense`, as `loops` see it.
Destination scratchFor(MLIRContext *context, const Arrangement &loops,
                       ArrayRef<Loop> dense);

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_NEST_H
