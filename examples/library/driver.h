/* The few CUDA driver functions that the example needs, loaded by hand so that
 * it builds with no toolkit. With one, use <cuda.h> or the CUDA runtime. */

#ifndef EXAMPLE_DRIVER_H
#define EXAMPLE_DRIVER_H

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static inline void *driverFunction(const char *name) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  void *function = driver ? dlsym(driver, name) : NULL;
  if (!function) {
    fprintf(stderr, "error: %s\n", dlerror());
    exit(1);
  }
  return function;
}

static inline void checkDriver(const char *name, int result) {
  if (result) {
    fprintf(stderr, "error: %s gave CUDA error %d\n", name, result);
    exit(1);
  }
}

/* Calls the function `name`, which takes `types`, and exits if it fails. */
#define CUDA(name, types, ...)                                                 \
  checkDriver(#name, ((int(*) types)driverFunction(#name))(__VA_ARGS__))

/* Makes the first GPU current, and gives a stream on it. */
static inline void *openGpu(void) {
  int device;
  void *context, *stream;
  CUDA(cuInit, (unsigned), 0);
  CUDA(cuDeviceGet, (int *, int), &device, 0);
  CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
  CUDA(cuCtxSetCurrent, (void *), context);
  CUDA(cuStreamCreate, (void **, unsigned), &stream, 0);
  return stream;
}

static inline void *gpuAllocate(size_t bytes) {
  void *pointer = NULL;
  if (bytes)
    CUDA(cuMemAlloc_v2, (void **, size_t), &pointer, bytes);
  return pointer;
}

static inline void gpuFree(void *pointer) {
  if (pointer)
    CUDA(cuMemFree_v2, (void *), pointer);
}

static inline void gpuUpload(void *to, const void *from, size_t bytes) {
  if (bytes)
    CUDA(cuMemcpyHtoD_v2, (void *, const void *, size_t), to, from, bytes);
}

static inline void gpuDownload(void *to, const void *from, size_t bytes) {
  if (bytes)
    CUDA(cuMemcpyDtoH_v2, (void *, const void *, size_t), to, from, bytes);
}

static inline void gpuWait(void *stream) {
  CUDA(cuStreamSynchronize, (void *), stream);
}

/* In the strictest mode, where any call that is unsafe to capture fails. */
static inline void beginGraph(void *stream) {
  CUDA(cuStreamBeginCapture_v2, (void *, int), stream, 0);
}

/* Runs what was captured, twice, and waits. */
static inline void endAndReplayGraph(void *stream) {
  void *graph, *executable;
  CUDA(cuStreamEndCapture, (void *, void **), stream, &graph);
  CUDA(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long),
       &executable, graph, 0);
  for (int replay = 0; replay < 2; ++replay)
    CUDA(cuGraphLaunch, (void *, void *), executable, stream);
  gpuWait(stream);
  CUDA(cuGraphExecDestroy, (void *), executable);
  CUDA(cuGraphDestroy, (void *), graph);
}

#endif /* EXAMPLE_DRIVER_H */
