/* Serves the calls that --convopt-outline leaves in a host program.
 *
 * Such a call has only its memrefs, so unlike the launch core this keeps a
 * context and a workspace, waits for its kernels, and on a failure prints the
 * cause and aborts. Only libraries of outlined modules hold it. */

#ifndef CONVOPT_RUNTIME_MEMREFS_H
#define CONVOPT_RUNTIME_MEMREFS_H

#include "convopt/Runtime/Library.h"

/* MLIR's descriptor. The layout is the identity, so the strides that follow the
 * sizes say nothing. */
typedef struct {
  void *allocated, *aligned;
  int64_t offset;
  int64_t sizes[];
} ConvOptRtMemref;

typedef struct {
  const ConvOptRtMemref *memref;
  uint32_t rank, elementBytes;
  const int64_t *extents; /* As the run-time sizes have them. */
} ConvOptRtMemrefOperand;

typedef struct {
  const char *name;
  const ConvOptRtTarget *targets;
  uint32_t targetCount, function, argumentCount;
  const int64_t *sizes;
  const ConvOptRtMemrefOperand *operands; /* Arguments, then results. */
} ConvOptRtMemrefCall;

static inline int64_t convoptRtFloorDivide(int64_t value, int64_t divisor) {
  return value / divisor - (value % divisor < 0);
}

/* Memrefs in the GPU's memory are used in place, and others are copied. */
CONVOPT_RT_API void convoptRtCallWithMemrefs(const ConvOptRtMemrefCall *call);

#endif /* CONVOPT_RUNTIME_MEMREFS_H */
