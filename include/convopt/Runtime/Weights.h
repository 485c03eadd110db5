/* What a generated library adds when its constants lie in a file beside it. */

#ifndef CONVOPT_RUNTIME_WEIGHTS_H
#define CONVOPT_RUNTIME_WEIGHTS_H

#include "convopt/Runtime/Library.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A file of constants starts with so many bytes, which hold its digest. */
enum { CONVOPT_RT_WEIGHTS_HEADER = 32 };
typedef struct {
  const char *header;
  uint64_t bytes;
} ConvOptRtWeights;

/* As convoptRtCreate, for plans in which each constant's `data` is its offset
 * in the file `path`. That must be the one that `weights` describes. */
CONVOPT_RT_API ConvOptRtStatus convoptRtCreateWithWeights(
    ConvOptRtContext **context, const ConvOptRtTarget *targets, uint32_t count,
    const ConvOptRtWeights *weights, const char *path);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif
