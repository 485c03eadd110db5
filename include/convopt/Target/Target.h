// The GPUs that convopt compiles for.

#ifndef CONVOPT_TARGET_TARGET_H
#define CONVOPT_TARGET_TARGET_H

#include "convopt/Support/LLVM.h"

namespace convopt {

/// What all GPUs of one compute capability share.
struct Architecture {
  StringRef name; ///< As ptxas spells it: "sm_80", "sm_90a".
  int capability; ///< 80 for compute capability 8.0.
  int ptxVersion; ///< The lowest that serves, times ten.
  int threadsPerSM;
  int blocksPerSM;
  int sharedPerSM;    ///< Bytes.
  int sharedPerBlock; ///< Bytes, after opting in.

  bool hasAsyncCopy() const { return capability >= 80; }
  /// Tensor cores for bf16 and TF32, and the m16n8k16 shape for f16.
  bool hasWideMma() const { return capability >= 80; }
  bool hasStoreMatrix() const { return capability >= 90; }
  /// wgmma, and with it TMA, clusters and setmaxnreg.
  bool hasWgmma() const { return capability == 90; }
};

/// The published peak figures of one product. They feed the cost model.
struct Gpu {
  StringRef name; ///< As `--target` spells it: "a100".
  StringRef architecture;
  int multiprocessors;
  double gigahertz;
  double tensorTeraflops; ///< Dense f16 with f32 accumulation.
  double fmaTeraflops;
  double dramGigabytes; ///< A second.
  int l2Megabytes;
};

/// An architecture, and the GPU that was named or else a typical one.
struct Target {
  const Architecture *architecture;
  const Gpu *gpu;
  bool namesGpu;

  /// Reads an architecture's or a GPU's name. The error lists both.
  static Expected<Target> parse(StringRef name);
  /// The target for a device of this product name, as the driver reports it,
  /// and compute capability.
  static Expected<Target> forDevice(StringRef productName, int capability);
  /// sm_80, for when nothing says otherwise.
  static Target fallback();

  /// What `parse` takes to give this target.
  StringRef name() const { return namesGpu ? gpu->name : architecture->name; }
};

} // namespace convopt

#endif // CONVOPT_TARGET_TARGET_H
