/* What a generated library adds to the launch core: it picks the plan for the
 * GPU at hand, and remembers each thread's latest failure. */

#ifndef CONVOPT_RUNTIME_LIBRARY_H
#define CONVOPT_RUNTIME_LIBRARY_H

#include "convopt/Runtime/Launch.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Among plans of one capability, those for that chip alone come first, and then
 * those of a later kind. A plan for a named GPU comes before all on that GPU.
 */
typedef enum {
  CONVOPT_RT_FALLBACK,
  CONVOPT_RT_GPU,
  CONVOPT_RT_ARCHITECTURE
} ConvOptRtTargetKind;

typedef struct {
  const char *name; /* "a100", "sm_80" */
  ConvOptRtTargetKind kind;
  int minCapability, maxCapability; /* Of the GPUs that it serves; 80 is 8.0. */
  const ConvOptRtPlan *plan;
} ConvOptRtTarget;

typedef struct {
  ConvOptRtDriver driver;
  void *cudaContext;
  const ConvOptRtTarget *target;
  ConvOptRtModule module;
} ConvOptRtContext;

/* convoptRtPrepare or convoptRtCall. */
typedef ConvOptRtStatus ConvOptRtWork(const ConvOptRtModule *,
                                      const ConvOptRtCall *, uint32_t *,
                                      ConvOptRtFailure *);

/* Loads into the current CUDA context the best of `targets` that loads. */
CONVOPT_RT_API ConvOptRtStatus convoptRtCreate(ConvOptRtContext **context,
                                               const ConvOptRtTarget *targets,
                                               uint32_t count);
CONVOPT_RT_API void convoptRtDestroy(ConvOptRtContext *context);

/* Does `work` in the CUDA context that `context` was created in. */
CONVOPT_RT_API ConvOptRtStatus convoptRtRun(const ConvOptRtContext *context,
                                            ConvOptRtWork *work,
                                            const ConvOptRtCall *call);

/* These give 0 on a failure. */
CONVOPT_RT_API size_t convoptRtWorkspaceBytes(const ConvOptRtContext *context,
                                              uint32_t function,
                                              const int64_t *sizes);
CONVOPT_RT_API size_t convoptRtPackedBytes(const ConvOptRtContext *context,
                                           uint32_t function);

/* The particulars of this thread's latest failure above, or "". */
CONVOPT_RT_API const char *convoptRtLastError(void);
/* Makes `status` that failure, unless it is none, and returns it. */
CONVOPT_RT_API ConvOptRtStatus
convoptRtRemember(ConvOptRtStatus status, const ConvOptRtFailure *failure,
                  const ConvOptRtDriver *driver);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* CONVOPT_RUNTIME_LIBRARY_H */
