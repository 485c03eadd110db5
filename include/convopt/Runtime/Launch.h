/* The launch core: loads the CUDA driver and a plan's kernels, and launches
 * them.
 *
 * It is C99 that needs only libc, so that it can ship inside another library.
 * It has no global state and never prints. Only loading allocates or waits, so
 * a CUDA graph can capture a call, and any number of threads may call at once.
 */

#ifndef CONVOPT_RUNTIME_LAUNCH_H
#define CONVOPT_RUNTIME_LAUNCH_H

#include "convopt/Runtime/Plan.h"

#include <stddef.h>

/* A file that includes the sources defines this as `static`. */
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
  CONVOPT_RT_DRIVER_ERROR,
  CONVOPT_RT_NO_CONTEXT,
  CONVOPT_RT_OUT_OF_MEMORY,
  CONVOPT_RT_BAD_WEIGHTS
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
  int (*getVersion)(int *version);
  int (*getErrorName)(int result, const char **name);
  int (*ctxGetCurrent)(void **context);
  int (*ctxPushCurrent)(void *context);
  int (*ctxPopCurrent)(void **context);
  int (*ctxGetDevice)(int *device);
  int (*deviceGetName)(char *name, int length, int device);
  int (*deviceGetAttribute)(int *value, int attribute, int device);
  int (*memAlloc)(uint64_t *address, size_t bytes);
  int (*memFree)(uint64_t address);
  int (*memcpyHtoD)(uint64_t to, const void *from, size_t bytes);
  int (*memcpyDtoDAsync)(uint64_t to, uint64_t from, size_t bytes,
                         void *stream);
  int (*streamSynchronize)(void *stream);
  int (*moduleLoadData)(void **module, const void *image);
  int (*moduleUnload)(void *module);
  int (*moduleGetFunction)(void **function, void *module, const char *name);
  int (*funcSetAttribute)(void *function, int attribute, int value);
  int (*maxActiveBlocks)(int *blocks, void *function, int threads,
                         size_t sharedBytes);
  int (*launchKernel)(void *function, unsigned gridX, unsigned gridY,
                      unsigned gridZ, unsigned blockX, unsigned blockY,
                      unsigned blockZ, unsigned sharedBytes, void *stream,
                      void **parameters, void **extra);

  /* Null in a driver from before CUDA 12.3, whose graphs cannot hold a
   * programmatic dependency. */
  int (*launchKernelEx)(const void *config, void *function, void **parameters,
                        void **extra);

  /* Null in a driver from before CUDA 12. */
  int (*maxActiveClusters)(int *clusters, void *function, const void *config);
  int (*encodeTiled)(void *map, int type, uint32_t rank, uint64_t address,
                     const uint64_t *sizes, const uint64_t *strides,
                     const uint32_t *box, const uint32_t *elementStrides,
                     int interleave, int swizzle, int promotion, int fill);
  int (*encodeIm2col)(void *map, int type, uint32_t rank, uint64_t address,
                      const uint64_t *sizes, const uint64_t *strides,
                      const int *lowerCorner, const int *upperCorner,
                      uint32_t channels, uint32_t pixels,
                      const uint32_t *elementStrides, int interleave,
                      int swizzle, int promotion, int fill);
} ConvOptRtDriver;

typedef struct {
  void *module; /* Null if it lies in an earlier kernel's. */
  void *function;
  uint32_t maxBlocks;
} ConvOptRtLoadedKernel;

/* A plan's kernels and constants, loaded into one CUDA context. */
typedef struct {
  const ConvOptRtDriver *driver;
  const ConvOptRtPlan *plan;
  ConvOptRtLoadedKernel *kernels;
  uint64_t *constants;
} ConvOptRtModule;

/* One call of one of a plan's functions. */
typedef struct {
  uint32_t function;
  const int64_t *sizes;
  const void *const *tensors; /* Device pointers: arguments, then results. */
  const void *packed;
  void *workspace;
  void *stream;
  /* Gives a persistent kernel a block for each piece of its work, so that a few
   * blocks can be checked cheaply. */
  bool keepsWholeGrids;
} ConvOptRtCall;

/* Loads and initialises the driver at `path`, or if that is null the system's.
 * It stays loaded, because NVIDIA's cannot safely be unloaded. */
CONVOPT_RT_API ConvOptRtStatus convoptRtOpenDriver(ConvOptRtDriver *driver,
                                                   const char *path,
                                                   ConvOptRtFailure *failure);

/* Loads `plan` into the current context, and waits until its constants are in
 * place. `driver` and `plan` must outlive `module`. */
CONVOPT_RT_API ConvOptRtStatus convoptRtLoad(ConvOptRtModule *module,
                                             const ConvOptRtDriver *driver,
                                             const ConvOptRtPlan *plan,
                                             ConvOptRtFailure *failure);
CONVOPT_RT_API void convoptRtUnload(ConvOptRtModule *module);

/* Checks `sizes` as a call would, and gives a workspace that serves them and
 * all smaller ones. */
CONVOPT_RT_API ConvOptRtStatus convoptRtWorkspaceSize(
    const ConvOptRtPlan *plan, uint32_t function, const int64_t *sizes,
    size_t *bytes, ConvOptRtFailure *failure);

/* Makes the checks of convoptRtCall, and launches nothing. */
CONVOPT_RT_API ConvOptRtStatus convoptRtCheck(const ConvOptRtModule *module,
                                              const ConvOptRtCall *call,
                                              ConvOptRtFailure *failure);

/* Enqueues the work that fills `call->packed` from the weights among
 * `call->tensors`. Otherwise it is like convoptRtCall. */
CONVOPT_RT_API ConvOptRtStatus convoptRtPrepare(const ConvOptRtModule *module,
                                                const ConvOptRtCall *call,
                                                uint32_t *launched,
                                                ConvOptRtFailure *failure);

/* Checks every size and pointer, and only then enqueues the function's
 * kernels. The module's context must be current. Adds the number of kernels
 * launched to `*launched`, unless that is null. */
CONVOPT_RT_API ConvOptRtStatus convoptRtCall(const ConvOptRtModule *module,
                                             const ConvOptRtCall *call,
                                             uint32_t *launched,
                                             ConvOptRtFailure *failure);

CONVOPT_RT_API const char *convoptRtStatusString(ConvOptRtStatus status);
/* Words a failure in at most `capacity` bytes. `driver` may be null. */
CONVOPT_RT_API void convoptRtDescribe(ConvOptRtStatus status,
                                      const ConvOptRtFailure *failure,
                                      const ConvOptRtDriver *driver, char *text,
                                      size_t capacity);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* CONVOPT_RUNTIME_LAUNCH_H */
