// How each named op becomes ops over views.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_FORM_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_FORM_H

#include "Epilogue.h"
#include "Prologue.h"

namespace convopt {

// Each returns what takes the place of the result of the epilogue's last op.
Value formAttention(OpBuilder &builder, AttentionOp op,
                    const Epilogue &epilogue);
Value formAttentionGrad(OpBuilder &builder, AttentionGradOp op,
                        const Epilogue &epilogue);
Value formConv(OpBuilder &builder, ConvOp op, const Epilogue &epilogue);
Value formTransposed(OpBuilder &builder, ConvTransposeOp op,
                     const Epilogue &epilogue);
/// Whether `pack_filter` is left to forming, which packs along the sum. That is
/// so where one kernel reads all of the filter; several share a channels-last
/// copy.
bool packsFilterWhenFormed(ConvTransposeOp op);
Value formFilterGrad(OpBuilder &builder, ConvFilterGradOp op,
                     const Epilogue &epilogue);
Value formLayer(OpBuilder &builder, ReducingOp op, const Epilogue &epilogue);
/// Builds only the kernels for `op`'s statistics, and leaves the rest to the
/// reader of its result.
Recipe formStatistics(OpBuilder &builder, NormOp op);
Value formMatmul(OpBuilder &builder, MatmulOp matmul, const Epilogue &epilogue);
/// The queries that share one set of spans.
constexpr int kSpanQueries = 32;
/// Finds the spans that convopt.attend takes of `op`'s mask: four dense tensors
/// by the mask's batch and run of queries.
ValueRange scanMask(OpBuilder &builder, AttentionOp op);
Value formIm2win(OpBuilder &builder, Im2winOp op);

/// A convolution, as views whose axes are still in their plain order:
///
///                 batch   rows                 columns
///   image         g       n, each position     each tap, c
///   filter        g       ..., k               each tap, c
///   coordinates   g       n, each position     ..., k
///
/// The image's i-th guard bounds its i-th spatial axis. In a filter gradient,
/// the result's gradient takes the filter's place, so those two trade axes:
///
///   filter        g       n, each position     k
///   coordinates   g       each tap             k
struct Sliding {
  struct Steps {
    int64_t stride, dilation;
    /// Whether the guard can fail, for the positions and taps as they are.
    bool isPadded;
  };
  Viewed image, filter;
  View coordinates;
  SmallVector<Steps, 3> steps;
  /// Further ones for the op that it becomes.
  SmallVector<NamedAttribute, 0> attributes;
  /// What the image is made of. That is then a view of the first input.
  Recipe prologue = {};
  /// In a back-to-back pair, the image and the steps are those of this first
  /// convolution. Its filter has a batch for each tap, and its coordinates have
  /// channels for columns.
  struct Depthwise {
    Viewed filter;
    View coordinates;
    Epilogue epilogue;
  };
  std::optional<Depthwise> depthwise = {};

  unsigned rank() const { return steps.size(); }
};

/// Puts the terms of both views into the order in which the filter has them in
/// memory.
void orderLikeFilter(View &image, View &filter);
/// Takes `band` outputs of each depthwise row at once, as channels.
void formBands(OpBuilder &builder, Location loc, Sliding &conv, int band);
/// Takes `count` groups at once, with zeros between their filters. Those are
/// multiplied only if the input `isFinite`.
void mergeGroups(OpBuilder &builder, Location loc, Sliding &conv, int count,
                 bool isFinite);
/// The same for the views of a filter gradient, whose rows end in channels.
/// Products across groups are computed, and not stored.
void mergeGradientGroups(View &image, View &gradient, View &result, int count);
/// The contraction or the stencil that keeps its input's footprint on chip.
Value formOnChip(OpBuilder &builder, ConvLike op, Sliding conv,
                 const Epilogue &epilogue);
/// The transforms and the products of Winograd's F(2x2, 3x3).
Value formWinograd(OpBuilder &builder, ConvLike op, Sliding conv,
                   const Epilogue &epilogue);

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_FORM_H
