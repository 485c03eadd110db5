// Builds the ops over views.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_VIEWBUILDER_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_VIEWBUILDER_H

#include "Elementwise.h"

namespace convopt {

/// An input of an op over views.
struct Viewed {
  Value base;
  View view;
  /// Whether the view must keep every axis and guard, as TMA needs of an image.
  bool keepsForm = false;
};

/// The result of an op over views.
struct Destination {
  RankedTensorType type;
  SmallVector<Size> sizes;
  View view;
};

/// Completes and creates any op over views. Its region takes `arguments`.
Operation *buildOverViews(OpBuilder &builder, OperationState state,
                          StringRef label, ArrayRef<Viewed> inputs,
                          ArrayRef<Destination> destinations,
                          TypeRange arguments, RegionBuilder body);

/// The start of an op called `name` that keeps `origin`'s configuration.
OperationState successorOf(Operation *origin, StringRef name);

/// `leading`, then the type of an element of each input.
SmallVector<Type> elementTypes(ArrayRef<Viewed> inputs,
                               SmallVector<Type> leading = {});

MapOp buildMap(OpBuilder &builder, Location loc, StringRef label,
               ArrayRef<Viewed> inputs, const Destination &destination,
               RegionBuilder body);

/// A map that only moves `source`, and converts it to the destination's type.
MapOp buildMove(OpBuilder &builder, Location loc, StringRef label,
                const Viewed &source, const Destination &destination);

/// What a reduction takes over its terms: one of convopt.aggregate's kinds.
struct Total {
  StringRef kind;
  RegionBuilder term;
};

/// Computes a region's values from its arguments.
using RegionValues =
    function_ref<SmallVector<Value>(OpBuilder &, Location, ValueRange)>;

/// The parts of a convopt.aggregate.
struct Aggregation {
  ArrayRef<Viewed> reduced;
  ArrayRef<Total> totals;
  ArrayRef<Viewed> rest = {};
  int batchAxes = 0;
  /// Its optional ones.
  NamedAttrList attributes = {};
};

/// There is a result for each value that the epilogue makes of the totals and
/// of an element of each of the rest.
ValueRange buildAggregate(OpBuilder &builder, Location loc, StringRef label,
                          const Aggregation &parts,
                          ArrayRef<Destination> destinations,
                          RegionValues epilogue);

/// Reduces `parts`, whose first `batchAxes` batch axes count the parts. The
/// epilogue takes the totals, and an element of each of `rest`.
Value buildReduce(OpBuilder &builder, Location loc, StringRef label,
                  ArrayRef<Viewed> parts, ArrayRef<Total> totals,
                  ArrayRef<Viewed> rest, const Destination &destination,
                  RegionBuilder epilogue, int batchAxes = 1);

/// Reduces each row of `matrix`. The terms also take their column. There is a
/// result for each value that the epilogue makes of the totals.
ValueRange buildRowReduce(OpBuilder &builder, Location loc, StringRef label,
                          const Viewed &matrix, ArrayRef<Total> totals,
                          ArrayRef<Destination> destinations,
                          RegionValues epilogue);

/// Dense f32 matrices with the rows and batches of `result`, `splits` times
/// over, and `columns` columns. Neighbours along `inner` are adjacent.
Destination partialResults(MLIRContext *context, const View &result, int splits,
                           const Size &columns, Dim inner = Cols);

/// The one tensor that kernels' results, or other overlays, are `parts` of.
Value overlay(OpBuilder &builder, Location loc, ValueRange parts);

/// A contraction's prologue, and its inputs besides the first operand.
struct ViewedPrologue {
  ArrayRef<Viewed> inputs;
  RegionBuilder body;
  /// Of a depthwise convolution, whose sums the prologue takes.
  std::optional<Viewed> filter = {};
};

/// The contraction that the tunable op `origin` comes to, or another op of that
/// `name` that sums products. With `split_k`, that leaves partial sums, and a
/// reduction adds them and runs the epilogue. With `split_tiles`, it does so
/// for only the last tiles.
Value buildContraction(OpBuilder &builder, TunableOp origin,
                       ArrayRef<Viewed> inputs, const Destination &destination,
                       RegionBuilder epilogue,
                       ArrayRef<NamedAttribute> attributes = {},
                       StringRef name = ContractOp::getOperationName(),
                       const ViewedPrologue &prologue = {});

/// A dense copy of `source`, by a map. Its last `merged` column axes become
/// one, which is padded with zeros to a multiple of `alignment`.
Viewed buildPacked(OpBuilder &builder, Location loc, Viewed source,
                   unsigned merged = 1, int64_t alignment = 1);

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_VIEWBUILDER_H
