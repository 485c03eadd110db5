#include "convopt/Runtime/Launch.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* From cuda.h, which the build does not need. */
enum {
  CUDA_ERROR_STUB_LIBRARY = 34,
  CUDA_ERROR_INVALID_IMAGE = 200,
  CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
  CUDA_ERROR_INVALID_PTX = 218,
  CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  SHARED_BYTES_WITHOUT_OPTING_IN = 48 * 1024
};

static ConvOptRtStatus fail(ConvOptRtStatus status, ConvOptRtFailure details,
                            ConvOptRtFailure *failure) {
  if (failure)
    *failure = details;
  return status;
}

static ConvOptRtStatus failInDriver(ConvOptRtStatus status, const char *what,
                                    int result, ConvOptRtFailure *failure) {
  return fail(status, (ConvOptRtFailure){.what = what, .driverResult = result},
              failure);
}

/*===-- Loading -----------------------------------------------------------===*/

ConvOptRtStatus convoptRtOpenDriver(ConvOptRtDriver *driver, const char *path,
                                    ConvOptRtFailure *failure) {
  /* None of these has a later version: each name means the same to every
   * driver. */
  const struct {
    const char *name;
    void *slot;
  } functions[] = {{"cuInit", (void *)&driver->init},
                   {"cuModuleLoadData", (void *)&driver->moduleLoadData},
                   {"cuModuleUnload", (void *)&driver->moduleUnload},
                   {"cuModuleGetFunction", (void *)&driver->moduleGetFunction},
                   {"cuFuncSetAttribute", (void *)&driver->funcSetAttribute},
                   {"cuLaunchKernel", (void *)&driver->launchKernel}};

  if (!path)
    path = "libcuda.so.1";
  driver->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!driver->library)
    return failInDriver(CONVOPT_RT_NO_DRIVER, path, 0, failure);
  for (size_t i = 0; i < sizeof functions / sizeof *functions; ++i) {
    void *address = dlsym(driver->library, functions[i].name);
    if (!address)
      return failInDriver(CONVOPT_RT_NO_DRIVER, functions[i].name, 0, failure);
    memcpy(functions[i].slot, (const void *)&address, sizeof address);
  }

  int result = driver->init(0);
  if (!result)
    return CONVOPT_RT_SUCCESS;
  return failInDriver(result == CUDA_ERROR_STUB_LIBRARY ? CONVOPT_RT_NO_DRIVER
                                                        : CONVOPT_RT_NO_DEVICE,
                      path, result, failure);
}

static ConvOptRtStatus loadImage(ConvOptRtModule *module,
                                 ConvOptRtFailure *failure) {
  const ConvOptRtPlan *plan = module->plan;
  int result = CUDA_ERROR_NO_BINARY_FOR_GPU;
  if (plan->cubin)
    result = module->driver->moduleLoadData(&module->handle, plan->cubin);
  if (result && plan->ptx)
    result = module->driver->moduleLoadData(&module->handle, plan->ptx);
  if (!result)
    return CONVOPT_RT_SUCCESS;

  module->handle = NULL;
  bool refused = result == CUDA_ERROR_INVALID_IMAGE ||
                 result == CUDA_ERROR_NO_BINARY_FOR_GPU ||
                 result == CUDA_ERROR_INVALID_PTX ||
                 result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  return failInDriver(refused ? CONVOPT_RT_UNSUPPORTED_DEVICE
                              : CONVOPT_RT_DRIVER_ERROR,
                      "loading the kernels", result, failure);
}

static ConvOptRtStatus loadKernel(ConvOptRtModule *module, uint32_t index,
                                  ConvOptRtFailure *failure) {
  const ConvOptRtKernel *kernel = &module->plan->kernels[index];
  int result = module->driver->moduleGetFunction(&module->kernels[index],
                                                 module->handle, kernel->name);
  if (result)
    return failInDriver(CONVOPT_RT_DRIVER_ERROR, kernel->name, result, failure);
  if (kernel->sharedBytes <= SHARED_BYTES_WITHOUT_OPTING_IN)
    return CONVOPT_RT_SUCCESS;
  result = module->driver->funcSetAttribute(
      module->kernels[index], CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
      (int)kernel->sharedBytes);
  if (result)
    return failInDriver(CONVOPT_RT_UNSUPPORTED_DEVICE,
                        "reserving shared memory", result, failure);
  return CONVOPT_RT_SUCCESS;
}

ConvOptRtStatus convoptRtLoad(ConvOptRtModule *module,
                              const ConvOptRtDriver *driver,
                              const ConvOptRtPlan *plan, void **kernels,
                              ConvOptRtFailure *failure) {
  *module = (ConvOptRtModule){driver, plan, NULL, kernels};
  if (!plan->kernelCount)
    return CONVOPT_RT_SUCCESS;
  ConvOptRtStatus status = loadImage(module, failure);
  for (uint32_t i = 0; !status && i < plan->kernelCount; ++i)
    status = loadKernel(module, i, failure);
  if (status)
    convoptRtUnload(module);
  return status;
}

void convoptRtUnload(ConvOptRtModule *module) {
  if (module->handle)
    module->driver->moduleUnload(module->handle);
  module->handle = NULL;
}

/*===-- Sizes -------------------------------------------------------------===*/

typedef struct {
  const ConvOptRtNode *nodes;
  const int64_t *sizes;
  bool overflowed; /* In any expression so far. */
} Evaluator;

static int64_t evaluate(Evaluator *evaluator, ConvOptRtExpr expr) {
  const ConvOptRtNode *node = &evaluator->nodes[expr];
  if (node->op == CONVOPT_RT_CONSTANT)
    return node->value;
  if (node->op == CONVOPT_RT_SIZE)
    return evaluator->sizes[node->value];
  int64_t left = evaluate(evaluator, node->left);
  if (node->op == CONVOPT_RT_DIVIDE)
    return left / node->value - (left % node->value < 0);
  int64_t right = evaluate(evaluator, node->right), result;
  evaluator->overflowed |= node->op == CONVOPT_RT_ADD
                               ? __builtin_add_overflow(left, right, &result)
                               : __builtin_mul_overflow(left, right, &result);
  return result;
}

static ConvOptRtStatus require(Evaluator *evaluator,
                               ConvOptRtRequirement requirement,
                               ConvOptRtFailure *failure) {
  int64_t value = evaluate(evaluator, requirement.value);
  ConvOptRtFailure details = {requirement.what, value, requirement.min,
                              requirement.max, 0};
  if (evaluator->overflowed)
    return fail(CONVOPT_RT_SIZE_OVERFLOW, details, failure);
  if (value < requirement.min || value > requirement.max)
    return fail(CONVOPT_RT_SIZE_OUT_OF_RANGE, details, failure);
  return CONVOPT_RT_SUCCESS;
}

static ConvOptRtStatus requireCount(Evaluator *evaluator, ConvOptRtExpr count,
                                    int64_t max, const char *what,
                                    ConvOptRtFailure *failure) {
  return require(evaluator, (ConvOptRtRequirement){count, 0, max, what},
                 failure);
}

static ConvOptRtStatus checkLaunch(Evaluator *evaluator,
                                   const ConvOptRtLaunch *launch,
                                   ConvOptRtFailure *failure) {
  ConvOptRtStatus status = requireCount(evaluator, launch->blocks, INT32_MAX,
                                        "a kernel's number of blocks", failure);
  for (uint32_t i = 0; !status && i < launch->parameterCount; ++i) {
    ConvOptRtRequirement fits = {launch->parameters[i].index, INT64_MIN,
                                 INT64_MAX, "a kernel's parameter"};
    if (launch->parameters[i].kind != CONVOPT_RT_TENSOR)
      status = require(evaluator, fits, failure);
  }
  return status;
}

/* Evaluates every expression of `function`, so that none can fail between two
 * launches. */
static ConvOptRtStatus checkSizes(Evaluator *evaluator,
                                  const ConvOptRtFunction *function,
                                  ConvOptRtFailure *failure) {
  ConvOptRtStatus status = CONVOPT_RT_SUCCESS;
  for (uint32_t i = 0; !status && i < function->requirementCount; ++i)
    status = require(evaluator, function->requirements[i], failure);
  for (uint32_t i = 0; !status && i < function->tensorCount; ++i)
    status = requireCount(evaluator, function->tensors[i].elements, INT64_MAX,
                          "a tensor's number of elements", failure);
  for (uint32_t i = 0; !status && i < function->launchCount; ++i)
    status = checkLaunch(evaluator, &function->launches[i], failure);
  return status ? status
                : requireCount(evaluator, function->workspaceBytes, INT64_MAX,
                               "the workspace's size", failure);
}

ConvOptRtStatus convoptRtWorkspaceSize(const ConvOptRtPlan *plan,
                                       uint32_t function, const int64_t *sizes,
                                       size_t *bytes,
                                       ConvOptRtFailure *failure) {
  Evaluator evaluator = {plan->nodes, sizes, false};
  const ConvOptRtFunction *callee = &plan->functions[function];
  ConvOptRtStatus status = checkSizes(&evaluator, callee, failure);
  *bytes = status ? 0 : (size_t)evaluate(&evaluator, callee->workspaceBytes);
  return status;
}

/*===-- Launching ---------------------------------------------------------===*/

static ConvOptRtStatus checkPointer(Evaluator *evaluator, const void *pointer,
                                    ConvOptRtTensor tensor,
                                    ConvOptRtFailure *failure) {
  ConvOptRtFailure details = {tensor.what, (int64_t)(uintptr_t)pointer,
                              tensor.alignment, 0, 0};
  if (!evaluate(evaluator, tensor.elements))
    return CONVOPT_RT_SUCCESS;
  if (!pointer)
    return fail(CONVOPT_RT_NULL_POINTER, details, failure);
  if ((uintptr_t)pointer % tensor.alignment)
    return fail(CONVOPT_RT_MISALIGNED_POINTER, details, failure);
  return CONVOPT_RT_SUCCESS;
}

static ConvOptRtStatus checkCall(Evaluator *evaluator,
                                 const ConvOptRtFunction *function,
                                 const ConvOptRtCall *call,
                                 ConvOptRtFailure *failure) {
  ConvOptRtStatus status = checkSizes(evaluator, function, failure);
  for (uint32_t i = 0; !status && i < function->tensorCount; ++i)
    status = checkPointer(evaluator, call->tensors[i], function->tensors[i],
                          failure);
  ConvOptRtTensor workspace = {function->workspaceBytes,
                               CONVOPT_RT_WORKSPACE_ALIGNMENT, "the workspace"};
  return status ? status
                : checkPointer(evaluator, call->workspace, workspace, failure);
}

static uint64_t parameterValue(Evaluator *evaluator,
                               ConvOptRtParameter parameter,
                               const ConvOptRtCall *call) {
  if (parameter.kind == CONVOPT_RT_TENSOR)
    return (uintptr_t)call->tensors[parameter.index];
  uint64_t value = (uint64_t)evaluate(evaluator, parameter.index);
  return parameter.kind == CONVOPT_RT_WORKSPACE
             ? (uintptr_t)call->workspace + value
             : value;
}

ConvOptRtStatus convoptRtCall(const ConvOptRtModule *module,
                              const ConvOptRtCall *call, uint32_t *launched,
                              ConvOptRtFailure *failure) {
  const ConvOptRtPlan *plan = module->plan;
  const ConvOptRtFunction *function = &plan->functions[call->function];
  Evaluator evaluator = {plan->nodes, call->sizes, false};
  ConvOptRtStatus status = checkCall(&evaluator, function, call, failure);
  if (status)
    return status;

  uint64_t values[CONVOPT_RT_MAX_PARAMETERS];
  void *addresses[CONVOPT_RT_MAX_PARAMETERS];
  for (uint32_t i = 0; i < function->launchCount; ++i) {
    const ConvOptRtLaunch *launch = &function->launches[i];
    const ConvOptRtKernel *kernel = &plan->kernels[launch->kernel];
    unsigned blocks = (unsigned)evaluate(&evaluator, launch->blocks);
    if (!blocks)
      continue;
    for (uint32_t j = 0; j < launch->parameterCount; ++j) {
      values[j] = parameterValue(&evaluator, launch->parameters[j], call);
      addresses[j] = &values[j];
    }
    int result = module->driver->launchKernel(
        module->kernels[launch->kernel], blocks, 1, 1, kernel->threads, 1, 1,
        kernel->sharedBytes, call->stream, addresses, NULL);
    if (result)
      return failInDriver(CONVOPT_RT_DRIVER_ERROR, kernel->name, result,
                          failure);
    if (launched)
      ++*launched;
  }
  return CONVOPT_RT_SUCCESS;
}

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
  }
  return "unknown status";
}
