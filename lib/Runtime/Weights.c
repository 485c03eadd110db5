/* Loads a library whose constants lie in a file beside it. The file is mapped
 * only until they are on the GPU. */

#include "convopt/Runtime/Weights.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static ConvOptRtStatus refuseWeights(ConvOptRtStatus status, const char *why) {
  ConvOptRtFailure failure = {.what = why};
  return convoptRtRemember(status, &failure, NULL);
}

static ConvOptRtStatus mapWeights(const ConvOptRtWeights *weights,
                                  const char *path, char **mapped) {
  int file = path ? open(path, O_RDONLY) : -1;
  if (file < 0)
    return refuseWeights(CONVOPT_RT_BAD_WEIGHTS, "it cannot be opened");
  bool isWhole = lseek(file, 0, SEEK_END) == (off_t)weights->bytes;
  *mapped = isWhole
                ? mmap(NULL, weights->bytes, PROT_READ, MAP_PRIVATE, file, 0)
                : MAP_FAILED;
  close(file);
  if (isWhole && *mapped == MAP_FAILED)
    return refuseWeights(CONVOPT_RT_BAD_WEIGHTS, "it cannot be mapped");
  if (isWhole && !memcmp(*mapped, weights->header, CONVOPT_RT_WEIGHTS_HEADER))
    return CONVOPT_RT_SUCCESS;
  if (isWhole)
    munmap(*mapped, weights->bytes);
  return refuseWeights(CONVOPT_RT_BAD_WEIGHTS,
                       "it is cut short, or was made for another library");
}

/* Creates the context from copies of the plans whose constants point into
 * `mapped`. No call reads a constant's data, so it then keeps the originals. */
static ConvOptRtStatus createFrom(const char *mapped,
                                  ConvOptRtContext **context,
                                  const ConvOptRtTarget *targets,
                                  uint32_t count) {
  size_t total = 0;
  for (uint32_t i = 0; i < count; ++i)
    total += targets[i].plan->constantCount;
  ConvOptRtTarget *copies = calloc(count + 1, sizeof *copies);
  ConvOptRtPlan *plans = calloc(count + 1, sizeof *plans);
  ConvOptRtConstant *constants = calloc(total + 1, sizeof *constants),
                    *next = constants;
  bool hasMemory = copies && plans && constants;
  for (uint32_t i = 0; hasMemory && i < count; ++i) {
    copies[i] = targets[i];
    copies[i].plan = &plans[i];
    plans[i] = *targets[i].plan;
    plans[i].constants = next;
    for (uint32_t j = 0; j < plans[i].constantCount; ++j, ++next) {
      *next = targets[i].plan->constants[j];
      next->data = next->data ? mapped + (uintptr_t)next->data : NULL;
    }
  }
  ConvOptRtStatus status =
      hasMemory ? convoptRtCreate(context, copies, count)
                : refuseWeights(CONVOPT_RT_OUT_OF_MEMORY, "on the host");
  if (!status) {
    (*context)->target = targets + ((*context)->target - copies);
    (*context)->module.plan = (*context)->target->plan;
  }
  free(constants);
  free(plans);
  free(copies);
  return status;
}

ConvOptRtStatus convoptRtCreateWithWeights(ConvOptRtContext **context,
                                           const ConvOptRtTarget *targets,
                                           uint32_t count,
                                           const ConvOptRtWeights *weights,
                                           const char *path) {
  char *mapped = NULL;
  ConvOptRtStatus status = mapWeights(weights, path, &mapped);
  if (status)
    return status;
  status = createFrom(mapped, context, targets, count);
  munmap(mapped, weights->bytes);
  return status;
}
