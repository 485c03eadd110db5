/* As much of the CUDA runtime as PyTorch needs to allocate and copy CUDA
 * tensors, and to keep streams and graphs. With this in LD_PRELOAD, it does so
 * with no GPU, over a driver whose memory is the host's: null_driver.c or the
 * emulator. PyTorch's own kernels do nothing, and nor does a graph's replay. */

#include <stddef.h>
#include <string.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuDriverGetVersion(int *version);
int cuDeviceGetCount(int *count);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuMemAlloc_v2(void **address, size_t bytes);
int cuMemFree_v2(void *address);
int cuStreamCreate(void **stream, unsigned flags);

enum { SUCCESS = 0, CAPABILITY_MAJOR = 75 };

static __thread int current;
/* The stream that is being captured, if any, and how many have been. */
static void *captured;
static unsigned long long captures;

/* A C function may be given more arguments than it reads. */
#define DOES_NOTHING(name)                                                     \
  int name(void) { return SUCCESS; }
/* No such handle is ever read, but PyTorch checks that it is not null. */
#define GIVES_HANDLE(name)                                                     \
  int name(void **handle) {                                                    \
    *handle = &captures;                                                       \
    return SUCCESS;                                                            \
  }

DOES_NOTHING(cudaDeviceSynchronize)
DOES_NOTHING(cudaEventDestroy)
DOES_NOTHING(cudaEventRecord)
DOES_NOTHING(cudaEventRecordWithFlags)
DOES_NOTHING(cudaGetLastError)
DOES_NOTHING(cudaGraphDestroy)
DOES_NOTHING(cudaGraphExecDestroy)
DOES_NOTHING(cudaGraphLaunch)
DOES_NOTHING(cudaLaunchKernel)
DOES_NOTHING(cudaStreamSynchronize)
DOES_NOTHING(cudaStreamWaitEvent)
DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)
DOES_NOTHING(__cudaGetKernel)
DOES_NOTHING(__cudaLaunchKernel)

GIVES_HANDLE(cudaEventCreateWithFlags)
GIVES_HANDLE(cudaGraphInstantiateWithFlags)

int cudaSetDevice(int device) {
  void *context = NULL;
  current = device;
  return cuInit(0) || cuDevicePrimaryCtxRetain(&context, device) ||
         cuCtxSetCurrent(context);
}

int cudaGetDevice(int *device) {
  *device = current;
  return SUCCESS;
}

int cudaGetDeviceCount(int *count) {
  return cuInit(0) || cuDeviceGetCount(count);
}

int cudaGetDeviceProperties(void *properties, int device) {
  /* In CUDA 13's cudaDeviceProp. */
  enum { BYTES = 1008, MAJOR_AT = 360 };
  memset(properties, 0, BYTES);
  return cuDeviceGetAttribute((int *)((char *)properties + MAJOR_AT),
                              CAPABILITY_MAJOR, device);
}

int cudaMalloc(void **address, size_t bytes) {
  return cudaSetDevice(current) || cuMemAlloc_v2(address, bytes);
}

int cudaFree(void *address) {
  return address ? cuMemFree_v2(address) : SUCCESS;
}

int cudaMemcpyAsync(void *to, const void *from, size_t bytes, int kind,
                    void *stream) {
  memcpy(to, from, bytes);
  return SUCCESS;
}

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -1;
  return SUCCESS;
}

int cudaStreamCreateWithPriority(void **stream, unsigned flags, int priority) {
  return cudaSetDevice(current) || cuStreamCreate(stream, flags);
}

int cudaStreamBeginCapture(void *stream, int mode) {
  captured = stream;
  ++captures;
  return SUCCESS;
}

int cudaStreamEndCapture(void *stream, void **graph) {
  captured = NULL;
  *graph = &captures;
  return SUCCESS;
}

int cudaStreamIsCapturing(void *stream, int *status) {
  *status = stream && stream == captured;
  return SUCCESS;
}

int cudaStreamGetCaptureInfo(void *stream, int *status,
                             unsigned long long *capture) {
  if (capture)
    *capture = captures;
  return cudaStreamIsCapturing(stream, status);
}

int cudaGraphGetNodes(void *graph, void **nodes, size_t *count) {
  *count = 1;
  return SUCCESS;
}

int cudaDriverGetVersion(int *version) { return cuDriverGetVersion(version); }
