/* Failures, in words. */

#include "Core.h"

#include <inttypes.h>
#include <stdio.h>

const char *convoptRtStatusString(ConvOptRtStatus status) {
  switch (status) {
  case CONVOPT_RT_SUCCESS:
    return "success";
  case CONVOPT_RT_NO_DRIVER:
    return "the CUDA driver cannot be loaded";
  case CONVOPT_RT_NO_DEVICE:
    return "the CUDA driver finds no usable GPU";
  case CONVOPT_RT_UNSUPPORTED_DEVICE:
    return "this GPU or its driver cannot run these kernels";
  case CONVOPT_RT_SIZE_OUT_OF_RANGE:
    return "a run-time size is out of range";
  case CONVOPT_RT_SIZE_OVERFLOW:
    return "the run-time sizes overflow 64 bits";
  case CONVOPT_RT_NULL_POINTER:
    return "a pointer is null";
  case CONVOPT_RT_MISALIGNED_POINTER:
    return "a pointer is misaligned";
  case CONVOPT_RT_DRIVER_ERROR:
    return "the CUDA driver reported an error";
  case CONVOPT_RT_NO_CONTEXT:
    return "no CUDA context is current on this thread";
  case CONVOPT_RT_BAD_WEIGHTS:
    return "the file of weights cannot be used";
  case CONVOPT_RT_OUT_OF_MEMORY:
    return "there is not enough memory";
  }
  return "unknown status";
}

static void describeRange(const ConvOptRtFailure *failure, char *text,
                          size_t capacity) {
  bool isLow = failure->value < failure->min;
  snprintf(text, capacity, "%s is %" PRId64 ", but must be %s%" PRId64,
           failure->what, failure->value,
           failure->min == failure->max ? ""
           : isLow                      ? "at least "
                                        : "at most ",
           isLow ? failure->min : failure->max);
}

static void describeOther(ConvOptRtStatus status,
                          const ConvOptRtFailure *failure,
                          const ConvOptRtDriver *driver, char *text,
                          size_t capacity) {
  const char *summary = convoptRtStatusString(status), *name = NULL;
  if (failure->driverResult && driver && driver->getErrorName)
    driver->getErrorName(failure->driverResult, &name);
  if (name)
    snprintf(text, capacity, "%s (%s: %s)", summary, failure->what, name);
  else if (failure->driverResult)
    snprintf(text, capacity, "%s (%s: CUDA error %d)", summary, failure->what,
             failure->driverResult);
  else
    snprintf(text, capacity, "%s (%s)", summary, failure->what);
}

void convoptRtDescribe(ConvOptRtStatus status, const ConvOptRtFailure *failure,
                       const ConvOptRtDriver *driver, char *text,
                       size_t capacity) {
  switch (status) {
  case CONVOPT_RT_SIZE_OUT_OF_RANGE:
    describeRange(failure, text, capacity);
    break;
  case CONVOPT_RT_SIZE_OVERFLOW:
    snprintf(text, capacity, "%s overflows 64 bits; use smaller sizes",
             failure->what);
    break;
  case CONVOPT_RT_NULL_POINTER:
    snprintf(text, capacity, "%s is null, but is not empty", failure->what);
    break;
  case CONVOPT_RT_MISALIGNED_POINTER:
    snprintf(text, capacity,
             "%s lies at 0x%" PRIx64 ", but must be aligned to %" PRId64
             " bytes",
             failure->what, (uint64_t)failure->value, failure->min);
    break;
  default:
    describeOther(status, failure, driver, text, capacity);
  }
}
