// Neighbourhood attention as many small, dense ones. The image is cut into
// patches of queries, and each is a batch whose keys are its halo. A dilation
// of d makes d interleaved images, which share no keys.

#ifndef CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_NEIGHBORHOOD_H
#define CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_NEIGHBORHOOD_H

#include "ViewBuilder.h"

namespace convopt {

class Neighborhood {
public:
  /// Each query is `group` rows.
  Neighborhood(AttentionOp op, int64_t group);

  /// Cuts the first axis of `view`'s `dim`, which counts pixels, into patches
  /// or halos. Without an image it does nothing.
  void cutQueries(View &view) const { cut(view, Rows, /*isHalo=*/false); }
  void cutKeys(View &view, Dim dim) const { cut(view, dim, /*isHalo=*/true); }

  /// A place in a halo is one i32, with a field of bits for each axis. These
  /// are the places of a halo's keys, and those at which each pixel's window
  /// starts.
  Value buildPlaces(OpBuilder &builder, Location loc) const;
  Value buildStarts(OpBuilder &builder, Location loc) const;
  /// Tests all the fields at once.
  Value buildIsInWindow(ImplicitLocOpBuilder &builder, Value place,
                        Value start) const;

private:
  /// How one axis is cut, in the pixels of one of the interleaved images.
  struct Cut : AttentionOp::Neighbors {
    Cut(const Neighbors &neighbors, int64_t patch);
    int64_t windowStart(int64_t pixel) const;
    int64_t patchStart(int64_t pixel) const {
      return pixel / dilation / patch * patch;
    }

    int64_t patch, patches, halo = 0;
    /// How far a halo starts before its patch.
    int64_t before = 0;
  };

  void cut(View &view, Dim dim, bool isHalo) const;
  /// A tensor with a place for each point of a grid, row by row.
  Value tabulate(OpBuilder &builder, Location loc, int64_t Cut::*extent,
                 function_ref<int64_t(const Cut &, int64_t)> field) const;
  int fieldBits() const { return 32 / cuts.size(); }

  SmallVector<Cut, 3> cuts;
};

} // namespace convopt

#endif // CONVOPT_LIB_DIALECT_CONVOPT_TRANSFORMS_NEIGHBORHOOD_H
