#include "convopt/Runtime/Library.h"

#include "Core.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static __thread char lastError[256];

ConvOptRtStatus convoptRtRemember(ConvOptRtStatus status,
                                  const ConvOptRtFailure *failure,
                                  const ConvOptRtDriver *driver) {
  if (status)
    convoptRtDescribe(status, failure, driver, lastError, sizeof lastError);
  return status;
}

static ConvOptRtStatus refuseNullContext(void) {
  snprintf(lastError, sizeof lastError, "the context is null");
  return CONVOPT_RT_NULL_POINTER;
}

const char *convoptRtLastError(void) { return lastError; }

/*===-- Picking a plan ----------------------------------------------------===*/

typedef struct {
  char name[128];
  int capability, sharedBytes;
} Gpu;

/* Gives a CUresult. */
static int queryGpu(const ConvOptRtDriver *driver, Gpu *gpu) {
  int device = 0, major = 0, minor = 0;
  int result = driver->ctxGetDevice(&device);
  if (!result)
    result = driver->deviceGetName(gpu->name, sizeof gpu->name - 1, device);
  if (!result)
    result = queryDevice(driver, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                         &major);
  if (!result)
    result = queryDevice(driver, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                         &minor);
  if (!result)
    result = queryDevice(driver,
                         CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                         &gpu->sharedBytes);
  gpu->capability = 10 * major + minor;
  return result;
}

static bool isGap(char letter) { return letter == ' ' || letter == '-'; }

static int lowerCase(char letter) {
  return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

/* Whether a run of the words in "NVIDIA GeForce RTX 4090" spells "rtx4090". */
static bool spells(const char *product, const char *name) {
  for (const char *start = product; *start; ++start) {
    if (start > product && !isGap(start[-1]))
      continue;
    const char *seen = start, *wanted = name;
    for (; *wanted && (isGap(*seen) || lowerCase(*seen) == *wanted); ++seen)
      wanted += !isGap(*seen);
    if (!*wanted && (!*seen || isGap(*seen)))
      return true;
  }
  return false;
}

/* Higher is better, and 0 cannot run. */
static int rankOf(const ConvOptRtTarget *target, const Gpu *gpu) {
  if (gpu->capability < target->minCapability ||
      gpu->capability > target->maxCapability)
    return 0;
  for (uint32_t i = 0; i < target->plan->kernelCount; ++i)
    if (target->plan->kernels[i].sharedBytes > (uint32_t)gpu->sharedBytes)
      return 0;

  enum { KINDS = 3, ONE_CHIP = KINDS, NAMED = 2 * KINDS, CAPABILITY = 256 };
  int rank = CAPABILITY * target->minCapability;
  /* On an H100 PCIe, "h100pcie" comes before "h100". */
  if (target->kind == CONVOPT_RT_GPU && spells(gpu->name, target->name))
    return rank + NAMED + (int)strlen(target->name);
  /* Code for one chip alone may use more of it than portable code can. */
  if (target->minCapability == target->maxCapability)
    rank += ONE_CHIP;
  return rank + (int)target->kind;
}

/* A driver may be too old for the best plan, and yet run another. */
static ConvOptRtStatus loadBest(ConvOptRtContext *context,
                                const ConvOptRtTarget *targets, uint32_t count,
                                const Gpu *gpu) {
  snprintf(
      lastError, sizeof lastError,
      "this library has no kernels for the %s, of compute capability %d.%d",
      gpu->name, gpu->capability / 10, gpu->capability % 10);
  ConvOptRtStatus status = CONVOPT_RT_UNSUPPORTED_DEVICE;
  for (int tried = INT32_MAX; status == CONVOPT_RT_UNSUPPORTED_DEVICE;) {
    int best = 0;
    for (uint32_t i = 0; i < count; ++i) {
      int rank = rankOf(&targets[i], gpu);
      if (rank > best && rank < tried) {
        best = rank;
        context->target = &targets[i];
      }
    }
    if (!best)
      return status;
    tried = best;
    ConvOptRtFailure failure;
    status = convoptRtRemember(convoptRtLoad(&context->module, &context->driver,
                                             context->target->plan, &failure),
                               &failure, &context->driver);
  }
  if (!status)
    lastError[0] = '\0';
  return status;
}

/*===-- Contexts ----------------------------------------------------------===*/

static ConvOptRtStatus findGpu(ConvOptRtContext *context, Gpu *gpu,
                               ConvOptRtFailure *failure) {
  ConvOptRtStatus status = convoptRtOpenDriver(&context->driver, NULL, failure);
  if (status)
    return status;
  int result = context->driver.ctxGetCurrent(&context->cudaContext);
  if (result || !context->cudaContext)
    return failAt(CONVOPT_RT_NO_CONTEXT,
                  "call cuCtxSetCurrent or cudaSetDevice first", result,
                  failure);
  return checkDriver(queryGpu(&context->driver, gpu), "querying the GPU",
                     failure);
}

ConvOptRtStatus convoptRtCreate(ConvOptRtContext **context,
                                const ConvOptRtTarget *targets,
                                uint32_t count) {
  if (!context)
    return refuseNullContext();
  ConvOptRtFailure failure = {.what = "on the host"};
  ConvOptRtContext *created = *context = calloc(1, sizeof *created);
  if (!created)
    return convoptRtRemember(CONVOPT_RT_OUT_OF_MEMORY, &failure, NULL);
  Gpu gpu = {"", 0, 0};
  ConvOptRtStatus status = convoptRtRemember(findGpu(created, &gpu, &failure),
                                             &failure, &created->driver);
  if (!status)
    status = loadBest(created, targets, count, &gpu);
  if (status) {
    free(created);
    *context = NULL;
  }
  return status;
}

/* Makes the context's CUDA context current, unless it is. Gives a CUresult. */
static int enter(const ConvOptRtContext *context, bool *pushed) {
  void *current = NULL;
  int result = context->driver.ctxGetCurrent(&current);
  if (!result && current != context->cudaContext) {
    result = context->driver.ctxPushCurrent(context->cudaContext);
    *pushed = !result;
  }
  return result;
}

static void leave(const ConvOptRtContext *context, bool pushed) {
  void *popped = NULL;
  if (pushed)
    context->driver.ctxPopCurrent(&popped);
}

void convoptRtDestroy(ConvOptRtContext *context) {
  if (!context)
    return;
  bool pushed = false;
  enter(context, &pushed);
  convoptRtUnload(&context->module);
  leave(context, pushed);
  free(context);
}

ConvOptRtStatus convoptRtRun(const ConvOptRtContext *context,
                             ConvOptRtWork *work, const ConvOptRtCall *call) {
  if (!context)
    return refuseNullContext();
  ConvOptRtFailure failure;
  bool pushed = false;
  ConvOptRtStatus status = checkDriver(enter(context, &pushed),
                                       "entering the CUDA context", &failure);
  if (!status)
    status = work(&context->module, call, NULL, &failure);
  leave(context, pushed);
  return convoptRtRemember(status, &failure, &context->driver);
}

size_t convoptRtWorkspaceBytes(const ConvOptRtContext *context,
                               uint32_t function, const int64_t *sizes) {
  size_t bytes = 0;
  ConvOptRtFailure failure;
  if (context)
    convoptRtRemember(convoptRtWorkspaceSize(context->target->plan, function,
                                             sizes, &bytes, &failure),
                      &failure, NULL);
  else
    refuseNullContext();
  return bytes;
}

size_t convoptRtPackedBytes(const ConvOptRtContext *context,
                            uint32_t function) {
  if (context)
    return context->target->plan->functions[function].packedBytes;
  refuseNullContext();
  return 0;
}
