#include "convopt/Runtime/Memrefs.h"

#include "Core.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What a library keeps between its host's calls. */
static struct {
  ConvOptRtContext *context;
  int (*findAllocation)(uint64_t *base, size_t *bytes, uint64_t address);
  int (*memcpyDtoH)(void *to, uint64_t from, size_t bytes);
  /* The workspace, and then the copies of the host's tensors. */
  uint64_t scratch;
  size_t scratchBytes;
} kept;
static pthread_mutex_t keptLock = PTHREAD_MUTEX_INITIALIZER;

static void stop(const char *function, const char *cause, const char *detail) {
  fprintf(stderr, "%s: error: %s: %s\n", function, cause, detail);
  abort();
}

static void expectSuccess(const ConvOptRtMemrefCall *call,
                          ConvOptRtStatus status) {
  if (status)
    stop(call->name, convoptRtStatusString(status), convoptRtLastError());
}

static void expectDone(const ConvOptRtMemrefCall *call,
                       const ConvOptRtDriver *driver, int result,
                       const char *what) {
  const char *name = "an unknown error";
  if (!result)
    return;
  driver->getErrorName(result, &name);
  stop(call->name, what, name);
}

static void findInDriver(const ConvOptRtDriver *driver, const char *name,
                         void *slot) {
  void *address = dlsym(driver->library, name);
  if (!address)
    stop(name, "NVIDIA's driver lacks this function", "update it");
  memcpy(slot, (const void *)&address, sizeof address);
}

/* Loads the kernels into the current CUDA context, or else into the first GPU's
 * primary one. */
static void loadKernels(const ConvOptRtMemrefCall *call) {
  ConvOptRtDriver driver;
  ConvOptRtFailure failure;
  ConvOptRtStatus status = convoptRtOpenDriver(&driver, NULL, &failure);
  if (status)
    stop(call->name, convoptRtStatusString(status), failure.what);
  int (*retainPrimary)(void **context, int device) = NULL;
  findInDriver(&driver, "cuDevicePrimaryCtxRetain", (void *)&retainPrimary);
  findInDriver(&driver, "cuMemGetAddressRange_v2",
               (void *)&kept.findAllocation);
  findInDriver(&driver, "cuMemcpyDtoH_v2", (void *)&kept.memcpyDtoH);

  void *context = NULL;
  int result = driver.ctxGetCurrent(&context);
  if (!result && !context)
    result = retainPrimary(&context, 0);
  if (!result)
    result = driver.ctxPushCurrent(context);
  expectDone(call, &driver, result, "cannot enter a CUDA context");
  expectSuccess(
      call, convoptRtCreate(&kept.context, call->targets, call->targetCount));
  driver.ctxPopCurrent(&context);
}

static size_t alignedSize(size_t bytes) { return (bytes + 255) / 256 * 256; }

/* The bytes of tensor `index` if it lies in the host's memory, and else 0. */
static size_t bytesOnHost(const ConvOptRtMemrefCall *call, uint32_t index) {
  const ConvOptRtPlan *plan = kept.context->target->plan;
  const ConvOptRtTensor *tensor =
      &plan->functions[call->function].tensors[index];
  const ConvOptRtMemrefOperand *operand = &call->operands[index];
  int64_t elements = 1;
  for (uint32_t axis = 0; axis < operand->rank; ++axis) {
    if (operand->memref->sizes[axis] != operand->extents[axis])
      stop(call->name, tensor->what, "its extents do not suit the others'");
    elements *= operand->extents[axis];
  }
  bool isOnDevice =
      !kept.findAllocation(NULL, NULL, (uintptr_t)operand->memref->aligned);
  return isOnDevice ? 0 : (size_t)elements * operand->elementBytes;
}

static void runOnDevice(const ConvOptRtMemrefCall *call,
                        const ConvOptRtDriver *driver) {
  const ConvOptRtPlan *plan = kept.context->target->plan;
  uint32_t count = plan->functions[call->function].tensorCount;
  size_t staged[count], workspace = 0;
  ConvOptRtFailure failure;
  ConvOptRtStatus status = convoptRtWorkspaceSize(
      plan, call->function, call->sizes, &workspace, &failure);
  if (status)
    stop(call->name, convoptRtStatusString(status), failure.what);
  size_t needed = workspace = alignedSize(workspace);
  for (uint32_t i = 0; i < count; ++i)
    needed += alignedSize(staged[i] = bytesOnHost(call, i));
  if (needed > kept.scratchBytes) {
    if (kept.scratch)
      driver->memFree(kept.scratch);
    expectDone(call, driver, driver->memAlloc(&kept.scratch, needed),
               "cannot allocate on the GPU");
    kept.scratchBytes = needed;
  }

  const void *tensors[count];
  uint64_t next = kept.scratch + workspace;
  for (uint32_t i = 0; i < count; next += alignedSize(staged[i++])) {
    const void *given = call->operands[i].memref->aligned;
    tensors[i] = staged[i] ? (const void *)(uintptr_t)next : given;
    if (staged[i] && i < call->argumentCount)
      expectDone(call, driver, driver->memcpyHtoD(next, given, staged[i]),
                 "cannot copy to the GPU");
  }
  ConvOptRtCall launch = {.function = call->function,
                          .sizes = call->sizes,
                          .tensors = tensors,
                          .workspace = (void *)(uintptr_t)kept.scratch};
  expectSuccess(call, convoptRtRun(kept.context, convoptRtCall, &launch));
  expectDone(call, driver, driver->streamSynchronize(NULL), "a kernel failed");
  for (uint32_t i = call->argumentCount; i < count; ++i)
    if (staged[i])
      expectDone(call, driver,
                 kept.memcpyDtoH(call->operands[i].memref->aligned,
                                 (uintptr_t)tensors[i], staged[i]),
                 "cannot copy from the GPU");
}

void convoptRtCallWithMemrefs(const ConvOptRtMemrefCall *call) {
  pthread_mutex_lock(&keptLock);
  if (!kept.context)
    loadKernels(call);
  const ConvOptRtDriver *driver = &kept.context->driver;
  void *context = kept.context->cudaContext;
  expectDone(call, driver, driver->ctxPushCurrent(context),
             "cannot enter the CUDA context");
  runOnDevice(call, driver);
  driver->ctxPopCurrent(&context);
  pthread_mutex_unlock(&keptLock);
}
