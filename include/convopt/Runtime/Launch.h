/* The launch core: loads the CUDA driver and a plan's kernels, and launches
 * them.
 *
 * It is one C99 file that needs only libc, so that it can ship inside another
 * library. It has no global state, and never allocates, synchronises or prints.
 * A call makes no driver call but cuLaunchKernel, so a CUDA graph can capture
 * it, and any number of threads may call at once. */

#ifndef CONVOPT_RUNTIME_LAUNCH_H
#define CONVOPT_RUNTIME_LAUNCH_H

#include "convopt/Runtime/Plan.h"

#include <stddef.h>

/* A file that includes Launch.c defines this as `static`. */
#ifndef CONVOPT_RT_API
#define CONVOPT_RT_API __attribute__((visibility("hidden")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  CONVOPT_RT_SUCCESS,
  CONVOPT_RT_NO_DRIVER,
  CONVOPT_RT_NO_DEVICE,
  CONVOPT_RT_UNSUPPORTED_DEVICE,
  CONVOPT_RT_SIZE_OUT_OF_RANGE,
  CONVOPT_RT_SIZE_OVERFLOW,
  CONVOPT_RT_NULL_POINTER,
  CONVOPT_RT_MISALIGNED_POINTER,
  CONVOPT_RT_DRIVER_ERROR
} ConvOptRtStatus;

/* The particulars of a failure. Every function takes null for it. */
typedef struct {
  /* What is wrong, as a noun phrase: a size, a pointer, a kernel's name. */
  const char *what;
  /* A size and its range, or a pointer and, as `min`, its alignment. */
  int64_t value, min, max;
  /* The driver's CUresult, or 0. */
  int driverResult;
} ConvOptRtFailure;

/* The driver's functions, with its handles as `void *` and CUresult as int. */
typedef struct {
  void *library;
  int (*init)(unsigned flags);
  int (*moduleLoadData)(void **module, const void *image);
  int (*moduleUnload)(void *module);
  int (*moduleGetFunction)(void **function, void *module, const char *name);
  int (*funcSetAttribute)(void *function, int attribute, int value);
  int (*launchKernel)(void *function, unsigned gridX, unsigned gridY,
                      unsigned gridZ, unsigned blockX, unsigned blockY,
                      unsigned blockZ, unsigned sharedBytes, void *stream,
                      void **parameters, void **extra);
} ConvOptRtDriver;

/* A plan's kernels, loaded into one CUDA context. */
typedef struct {
  const ConvOptRtDriver *driver;
  const ConvOptRtPlan *plan;
  void *handle;
  void **kernels;
} ConvOptRtModule;

/* One call of one of a plan's functions. */
typedef struct {
  uint32_t function;
  const int64_t *sizes;
  const void *const *tensors; /* Device pointers: arguments, then results. */
  void *workspace;
  void *stream;
} ConvOptRtCall;

/* Loads and initialises the driver at `path`, or if that is null the system's.
 * It stays loaded, because NVIDIA's cannot safely be unloaded. */
CONVOPT_RT_API ConvOptRtStatus convoptRtOpenDriver(ConvOptRtDriver *driver,
                                                   const char *path,
                                                   ConvOptRtFailure *failure);

/* Loads `plan` into the current context. `kernels` is the caller's room for
 * plan->kernelCount handles. It, `driver` and `plan` must outlive `module`. */
CONVOPT_RT_API ConvOptRtStatus convoptRtLoad(ConvOptRtModule *module,
                                             const ConvOptRtDriver *driver,
                                             const ConvOptRtPlan *plan,
                                             void **kernels,
                                             ConvOptRtFailure *failure);
CONVOPT_RT_API void convoptRtUnload(ConvOptRtModule *module);

/* Checks `sizes` as a call would, and gives the workspace that they need. */
CONVOPT_RT_API ConvOptRtStatus convoptRtWorkspaceSize(
    const ConvOptRtPlan *plan, uint32_t function, const int64_t *sizes,
    size_t *bytes, ConvOptRtFailure *failure);

/* Checks every size and pointer, and only then enqueues the function's
 * kernels. The module's context must be current. Adds the number of kernels
 * launched to `*launched`, unless that is null. */
CONVOPT_RT_API ConvOptRtStatus convoptRtCall(const ConvOptRtModule *module,
                                             const ConvOptRtCall *call,
                                             uint32_t *launched,
                                             ConvOptRtFailure *failure);

CONVOPT_RT_API const char *convoptRtStatusString(ConvOptRtStatus status);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* CONVOPT_RUNTIME_LAUNCH_H */
