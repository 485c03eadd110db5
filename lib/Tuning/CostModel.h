// Estimates how long a configuration's kernels take, without compiling them.

#ifndef CONVOPT_LIB_TUNING_COSTMODEL_H
#define CONVOPT_LIB_TUNING_COSTMODEL_H

#include "convopt/Dialect/ConvOpt/Storage.h"

namespace convopt {

/// One view, as much of it as the model needs.
struct Traffic {
  Traffic() = default;
  Traffic(Value base, const View &view, ArrayRef<int64_t> sizes);

  View view;
  int elementBytes = 0;
  /// Along `contiguous`: the elements that one instruction can move, the
  /// distance between neighbours, and how many follow each other at that
  /// distance.
  Dim contiguous = Cols;
  int vector = 1;
  double stride = 1, run = 1;
  /// The distinct bytes that the view touches.
  double bytes = 0;
};

/// The kernels that a problem comes to under one arrangement of its operands.
struct Workload {
  /// `function` holds one contraction, and any maps before it.
  Workload(func::FuncOp function, ArrayRef<int64_t> sizes, const Gpu &gpu);

  tile::KernelKind kind;
  double batches, m, n, k;
  Traffic a, b, result;
  /// The time of the maps, which no tile size changes.
  double mapSeconds = 0;
};

/// `config` must be legal.
double predictSeconds(const Workload &work, const Config &config,
                      const Target &target);

} // namespace convopt

#endif // CONVOPT_LIB_TUNING_COSTMODEL_H
