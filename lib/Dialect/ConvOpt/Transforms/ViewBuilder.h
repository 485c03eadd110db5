// Builds the ops over views.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_VIEWBUILDER_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_VIEWBUILDER_H

#include "convopt/Dialect/ConvOpt/Storage.h"

namespace convopt {

/// An input of an op over views.
struct Viewed {
  Value base;
  View view;
};

/// The result of an op over views.
struct Destination {
  RankedTensorType type;
  SmallVector<Size> sizes;
  View view;
};

/// Computes a region's value from its arguments.
using RegionBuilder = function_ref<Value(OpBuilder &, Location, ValueRange)>;

/// `value` widened or rounded to the float type `type`.
Value convertFloat(OpBuilder &builder, Location loc, Value value, Type type);

/// Completes and creates any op over views. Its region takes `arguments`.
Operation *buildOverViews(OpBuilder &builder, OperationState state,
                          StringRef label, ArrayRef<Viewed> inputs,
                          const Destination &destination, TypeRange arguments,
                          RegionBuilder body);

/// The start of an op called `name` that keeps `origin`'s configuration.
OperationState successorOf(TunableOp origin, StringRef name);

/// `leading`, then the type of an element of each input.
SmallVector<Type> elementTypes(ArrayRef<Viewed> inputs,
                               SmallVector<Type> leading = {});

/// One part of `view`, whose first batch axis counts the parts.
View partOf(View view, int split);

MapOp buildMap(OpBuilder &builder, Location loc, StringRef label,
               ArrayRef<Viewed> inputs, const Destination &destination,
               RegionBuilder body);

/// A map that only moves `source`, and converts it to the destination's type.
MapOp buildMove(OpBuilder &builder, Location loc, StringRef label,
                const Viewed &source, const Destination &destination);

/// The contraction that the tunable op `origin` comes to. With `split_k`, that
/// leaves partial sums, and a map adds them in order and runs the epilogue.
Value buildContraction(OpBuilder &builder, TunableOp origin,
                       ArrayRef<Viewed> inputs, const Destination &destination,
                       RegionBuilder epilogue);

// FormAttention.cpp
Value formAttention(OpBuilder &builder, AttentionOp op);

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_VIEWBUILDER_H
