// All that happens to a sum on its way to memory.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_EPILOGUE_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_EPILOGUE_H

#include "ViewBuilder.h"

namespace convopt {

/// A view with no address, whose i-th guard is the index along a tensor's i-th
/// axis. It says which element of that tensor each place of a kernel's is, and
/// so gives a view of any tensor of that shape.
View coordinatesOf(ArrayRef<Size> sizes);
/// An axis of such a view, a step of which is `weight` steps along
/// `tensorAxis`.
Axis coordinate(std::string name, Size extent, unsigned tensorAxis,
                int64_t weight = 1);

/// The coordinates of a whole tensor as a matrix, whose columns are enough of
/// the last axes in `order` to keep a warp busy.
View matrixOf(ArrayRef<Size> sizes, ArrayRef<int64_t> order = {});
/// The view of `storage` at `coordinates`.
Viewed locate(const Storage &storage, const View &coordinates);

/// A named op's bias and rounding, and then the elementwise ops that alone use
/// its result, also across reshapes and transposes.
class Epilogue {
public:
  /// How far to follow the result.
  struct Reach {
    /// The result's axes that are one axis of the coordinates, and so may be
    /// cut.
    SmallVector<unsigned> divisibleAxes;
    bool copiesOnly = false;
  };
  /// `bias`, if there is one, lies along the result's `biasAxis`.
  Epilogue(Operation *op, const Reach &reach, Value bias = {},
           unsigned biasAxis = 0);

  /// The op whose result the kernel writes, and before which it must stand.
  Operation *last() const {
    return chain.empty() ? op : chain.back().getOwner();
  }
  /// The elementwise ops that this takes over.
  SmallVector<Operation *> fused() const;

  Destination destination(const View &coordinates) const;
  SmallVector<Viewed, 0> inputs(const View &coordinates) const;
  /// Whether the op is a matmul with a gate, which makes one result of two
  /// sums.
  bool isGated() const { return sums > 1; }
  /// `elements` is the f32 sums, and then an element of each of the inputs.
  Value operator()(OpBuilder &builder, Location loc, ValueRange elements) const;

private:
  /// A tensor, seen along the axes of the named op's result. Each of those is
  /// one or more digits, outermost first.
  struct Placed {
    Value base;
    Size offset;
    SmallVector<SmallVector<Axis, 1>, 0> axes;

    View at(const View &coordinates) const;
  };
  class Digits;
  struct Link {
    ElementwiseOp user;
    /// Those that take what comes before: one, or a gate's two.
    SmallVector<unsigned, 2> operands;

    Operation *getOwner() const { return user; }
  };

  /// Whether `link` can be added, which it then is.
  bool add(const Link &link, Digits &digits, const Reach &reach);

  Operation *op;
  unsigned sums = 1;
  bool hasBias;
  SmallVector<Link, 2> chain;
  SmallVector<Placed, 0> operands;
  Placed result;
};

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_EPILOGUE_H
