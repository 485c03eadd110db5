/* Checks a call's pointers, and enqueues its kernels. */

#include "Core.h"

#include <string.h>

/* A CUtensorMap. */
typedef struct {
  uint64_t opaque[16];
} __attribute__((aligned(128))) EncodedMap;

static int64_t valueIn(const ConvOptRtModule *module, const ConvOptRtCall *call,
                       ConvOptRtExpr expr) {
  ConvOptRtEvaluator evaluator = {module->plan->nodes, call->sizes, false};
  return convoptRtEvaluate(&evaluator, expr);
}

static uint64_t resolve(const ConvOptRtModule *module,
                        const ConvOptRtCall *call,
                        ConvOptRtParameter parameter) {
  uint64_t offset = (uint64_t)valueIn(module, call, parameter.offset);
  switch (parameter.base) {
  case CONVOPT_RT_TENSOR:
    return (uintptr_t)call->tensors[parameter.index] + offset;
  case CONVOPT_RT_WORKSPACE:
    return (uintptr_t)call->workspace + offset;
  case CONVOPT_RT_PACKED:
    return (uintptr_t)call->packed + offset;
  case CONVOPT_RT_CONSTANT:
    return module->constants[parameter.index] + offset;
  default:
    return offset;
  }
}

static ConvOptRtStatus encode(const ConvOptRtModule *module,
                              const ConvOptRtCall *call,
                              const ConvOptRtTensorMap *map,
                              EncodedMap *encoded, ConvOptRtFailure *failure) {
  const ConvOptRtDriver *driver = module->driver;
  if (!driver->encodeTiled || !driver->encodeIm2col)
    return failAt(CONVOPT_RT_UNSUPPORTED_DEVICE, "tensor maps need CUDA 12", 0,
                  failure);
  memset(encoded, 0, sizeof *encoded);
  uint64_t sizes[CONVOPT_RT_MAX_TENSOR_MAP_RANK] = {0};
  uint64_t strides[CONVOPT_RT_MAX_TENSOR_MAP_RANK - 1] = {0};
  for (uint32_t axis = 0; axis < map->rank; ++axis) {
    sizes[axis] = (uint64_t)valueIn(module, call, map->sizes[axis]);
    if (!sizes[axis])
      return CONVOPT_RT_SUCCESS;
    if (axis > 0)
      strides[axis - 1] =
          (uint64_t)valueIn(module, call, map->strides[axis - 1]);
  }

  uint64_t address = resolve(module, call, map->address);
  int result =
      map->isIm2col
          ? driver->encodeIm2col(
                encoded, (int)map->type, map->rank, address, sizes, strides,
                map->lowerCorner, map->upperCorner, map->box[0], map->box[1],
                map->elementStrides, CU_TENSOR_MAP_INTERLEAVE_NONE,
                (int)map->swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
          : driver->encodeTiled(
                encoded, (int)map->type, map->rank, address, sizes, strides,
                map->box, map->elementStrides, CU_TENSOR_MAP_INTERLEAVE_NONE,
                (int)map->swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return checkDriver(result, "encoding a tensor map", failure);
}

static ConvOptRtStatus launchOne(const ConvOptRtModule *module,
                                 const ConvOptRtCall *call,
                                 const ConvOptRtLaunch *launch, uint32_t blocks,
                                 ConvOptRtFailure *failure) {
  uint64_t values[CONVOPT_RT_MAX_PARAMETERS];
  EncodedMap maps[CONVOPT_RT_MAX_TENSOR_MAPS];
  void *addresses[CONVOPT_RT_MAX_PARAMETERS + CONVOPT_RT_MAX_TENSOR_MAPS];
  for (uint32_t i = 0; i < launch->parameterCount; ++i) {
    values[i] = resolve(module, call, launch->parameters[i]);
    addresses[i] = &values[i];
  }
  for (uint32_t i = 0; i < launch->tensorMapCount; ++i) {
    ConvOptRtStatus status =
        encode(module, call, &launch->tensorMaps[i], &maps[i], failure);
    if (status)
      return status;
    addresses[launch->parameterCount + i] = &maps[i];
  }

  const ConvOptRtKernel *kernel = &module->plan->kernels[launch->kernel];
  const ConvOptRtLoadedKernel *loaded = &module->kernels[launch->kernel];
  if (blocks > loaded->maxBlocks && !call->keepsWholeGrids)
    blocks = loaded->maxBlocks;
  return checkDriver(module->driver->launchKernel(
                         loaded->function, blocks, 1, 1, kernel->threads, 1, 1,
                         kernel->sharedBytes, call->stream, addresses, NULL),
                     kernel->name, failure);
}

ConvOptRtStatus convoptRtEnqueue(const ConvOptRtModule *module,
                                 const ConvOptRtCall *call,
                                 const ConvOptRtLaunch *launches,
                                 uint32_t count, uint32_t *launched,
                                 ConvOptRtFailure *failure) {
  for (uint32_t i = 0; i < count; ++i) {
    uint32_t blocks = (uint32_t)valueIn(module, call, launches[i].blocks);
    if (!blocks)
      continue;
    ConvOptRtStatus status =
        launchOne(module, call, &launches[i], blocks, failure);
    if (status)
      return status;
    if (launched)
      ++*launched;
  }
  return CONVOPT_RT_SUCCESS;
}

static ConvOptRtStatus checkPointer(const void *pointer, bool isEmpty,
                                    uint32_t alignment, const char *what,
                                    ConvOptRtFailure *failure) {
  ConvOptRtFailure details = {what, (int64_t)(uintptr_t)pointer, alignment, 0,
                              0};
  if (isEmpty)
    return CONVOPT_RT_SUCCESS;
  if (!pointer)
    return fail(CONVOPT_RT_NULL_POINTER, details, failure);
  if ((uintptr_t)pointer % alignment)
    return fail(CONVOPT_RT_MISALIGNED_POINTER, details, failure);
  return CONVOPT_RT_SUCCESS;
}

/* Checks the packed buffer, and either the weights or the other tensors. */
static ConvOptRtStatus checkTensors(const ConvOptRtModule *module,
                                    const ConvOptRtCall *call, bool weights,
                                    ConvOptRtFailure *failure) {
  const ConvOptRtFunction *function = &module->plan->functions[call->function];
  ConvOptRtStatus status =
      checkPointer(call->packed, !function->packedBytes, CONVOPT_RT_ALIGNMENT,
                   "the packed buffer", failure);
  for (uint32_t i = 0; !status && i < function->tensorCount; ++i) {
    const ConvOptRtTensor *tensor = &function->tensors[i];
    if (tensor->isWeight == weights)
      status = checkPointer(call->tensors[i],
                            !valueIn(module, call, tensor->elements),
                            tensor->alignment, tensor->what, failure);
  }
  return status;
}

/* Whether the driver takes a tensor map may depend on the sizes, and must be
 * known before the first launch. */
static ConvOptRtStatus checkLaterMaps(const ConvOptRtModule *module,
                                      const ConvOptRtCall *call,
                                      const ConvOptRtVariant *variant,
                                      ConvOptRtFailure *failure) {
  ConvOptRtStatus status = CONVOPT_RT_SUCCESS;
  EncodedMap unused;
  for (uint32_t i = 1; i < variant->launchCount; ++i) {
    const ConvOptRtLaunch *launch = &variant->launches[i];
    for (uint32_t j = 0; !status && j < launch->tensorMapCount; ++j)
      if (valueIn(module, call, launch->blocks))
        status = encode(module, call, &launch->tensorMaps[j], &unused, failure);
  }
  return status;
}

ConvOptRtStatus convoptRtPrepare(const ConvOptRtModule *module,
                                 const ConvOptRtCall *call, uint32_t *launched,
                                 ConvOptRtFailure *failure) {
  const ConvOptRtFunction *function = &module->plan->functions[call->function];
  ConvOptRtStatus status = checkTensors(module, call, true, failure);
  for (uint32_t i = 0; !status && i < function->copyCount; ++i) {
    ConvOptRtCopy copy = function->copies[i];
    status = checkDriver(
        module->driver->memcpyDtoDAsync((uintptr_t)call->packed + copy.offset,
                                        (uintptr_t)call->tensors[copy.tensor],
                                        copy.bytes, call->stream),
        "copying a weight", failure);
  }
  return status
             ? status
             : convoptRtEnqueue(module, call, function->preparation,
                                function->preparationCount, launched, failure);
}

static ConvOptRtStatus checkCall(const ConvOptRtModule *module,
                                 const ConvOptRtCall *call,
                                 const ConvOptRtVariant **variant,
                                 ConvOptRtFailure *failure) {
  const ConvOptRtFunction *function = &module->plan->functions[call->function];
  ConvOptRtEvaluator evaluator = {module->plan->nodes, call->sizes, false};
  ConvOptRtStatus status =
      convoptRtChooseVariant(&evaluator, function, variant, failure);
  if (!status)
    status = checkTensors(module, call, false, failure);
  if (!status)
    status = checkPointer(call->workspace,
                          !valueIn(module, call, (*variant)->workspaceBytes),
                          CONVOPT_RT_ALIGNMENT, "the workspace", failure);
  if (!status && function->sizeCount)
    status = checkLaterMaps(module, call, *variant, failure);
  return status;
}

ConvOptRtStatus convoptRtCheck(const ConvOptRtModule *module,
                               const ConvOptRtCall *call,
                               ConvOptRtFailure *failure) {
  const ConvOptRtVariant *variant = NULL;
  return checkCall(module, call, &variant, failure);
}

ConvOptRtStatus convoptRtCall(const ConvOptRtModule *module,
                              const ConvOptRtCall *call, uint32_t *launched,
                              ConvOptRtFailure *failure) {
  const ConvOptRtVariant *variant = NULL;
  ConvOptRtStatus status = checkCall(module, call, &variant, failure);
  return status ? status
                : convoptRtEnqueue(module, call, variant->launches,
                                   variant->launchCount, launched, failure);
}
