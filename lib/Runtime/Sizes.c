/* Evaluates and checks what depends on a call's run-time sizes. */

#include "Core.h"

#include <string.h>

void convoptRtStartEvaluator(ConvOptRtEvaluator *evaluator,
                             const ConvOptRtPlan *plan, const int64_t *sizes) {
  evaluator->nodes = plan->nodes;
  evaluator->sizes = sizes;
  evaluator->overflowed = false;
  memset(evaluator->tags, 0, sizeof evaluator->tags);
}

static int64_t applyOperator(ConvOptRtEvaluator *evaluator,
                             const ConvOptRtNode *node) {
  int64_t left = convoptRtEvaluate(evaluator, node->left);
  if (node->op == CONVOPT_RT_DIVIDE)
    return left / node->value - (left % node->value < 0);
  int64_t right = convoptRtEvaluate(evaluator, node->right), result;
  evaluator->overflowed |= node->op == CONVOPT_RT_ADD
                               ? __builtin_add_overflow(left, right, &result)
                               : __builtin_mul_overflow(left, right, &result);
  return result;
}

int64_t convoptRtEvaluate(ConvOptRtEvaluator *evaluator, ConvOptRtExpr expr) {
  const ConvOptRtNode *node = &evaluator->nodes[expr];
  if (node->op == CONVOPT_RT_LITERAL)
    return node->value;
  if (node->op == CONVOPT_RT_SIZE)
    return evaluator->sizes[node->value];
  uint32_t slot = expr % CONVOPT_RT_REMEMBERED_NODES;
  if (evaluator->tags[slot] != expr + 1) {
    int64_t value = applyOperator(evaluator, node);
    evaluator->values[slot] = value;
    evaluator->tags[slot] = expr + 1;
  }
  return evaluator->values[slot];
}

static ConvOptRtStatus require(ConvOptRtEvaluator *evaluator,
                               ConvOptRtRequirement requirement,
                               ConvOptRtFailure *failure) {
  int64_t value = convoptRtEvaluate(evaluator, requirement.value);
  ConvOptRtFailure details = {requirement.what, value, requirement.min,
                              requirement.max, 0};
  if (evaluator->overflowed)
    return fail(CONVOPT_RT_SIZE_OVERFLOW, details, failure);
  if (value < requirement.min || value > requirement.max)
    return fail(CONVOPT_RT_SIZE_OUT_OF_RANGE, details, failure);
  return CONVOPT_RT_SUCCESS;
}

static ConvOptRtStatus requireCount(ConvOptRtEvaluator *evaluator,
                                    ConvOptRtExpr count, int64_t max,
                                    const char *what,
                                    ConvOptRtFailure *failure) {
  return require(evaluator, (ConvOptRtRequirement){count, 0, max, what},
                 failure);
}

static ConvOptRtStatus requireAll(ConvOptRtEvaluator *evaluator,
                                  const ConvOptRtRequirement *requirements,
                                  uint32_t count, ConvOptRtFailure *failure) {
  ConvOptRtStatus status = CONVOPT_RT_SUCCESS;
  for (uint32_t i = 0; !status && i < count; ++i)
    status = require(evaluator, requirements[i], failure);
  return status;
}

static ConvOptRtStatus checkLaunch(ConvOptRtEvaluator *evaluator,
                                   const ConvOptRtLaunch *launch,
                                   ConvOptRtFailure *failure) {
  ConvOptRtStatus status = requireCount(evaluator, launch->blocks, INT32_MAX,
                                        "a kernel's number of blocks", failure);
  if (status)
    return status;
  for (uint32_t i = 0; i < launch->parameterCount; ++i)
    convoptRtEvaluate(evaluator, launch->parameters[i].offset);
  for (uint32_t i = 0; i < launch->tensorMapCount; ++i) {
    const ConvOptRtTensorMap *map = &launch->tensorMaps[i];
    convoptRtEvaluate(evaluator, map->address.offset);
    for (uint32_t axis = 0; axis < map->rank; ++axis) {
      convoptRtEvaluate(evaluator, map->sizes[axis]);
      if (axis > 0)
        convoptRtEvaluate(evaluator, map->strides[axis - 1]);
    }
  }
  return evaluator->overflowed ? failAt(CONVOPT_RT_SIZE_OVERFLOW,
                                        "a kernel's parameter", 0, failure)
                               : CONVOPT_RT_SUCCESS;
}

ConvOptRtStatus convoptRtChooseVariant(ConvOptRtEvaluator *evaluator,
                                       const ConvOptRtFunction *function,
                                       const ConvOptRtVariant **variant,
                                       ConvOptRtFailure *failure) {
  ConvOptRtStatus status =
      requireAll(evaluator, function->sizes, function->sizeCount, failure);
  if (status)
    return status;
  const ConvOptRtVariant *chosen = function->variants;
  while (chosen + 1 < function->variants + function->variantCount &&
         requireAll(evaluator, chosen->requirements,
                    function->sizeCount + chosen->multipleCount, NULL))
    ++chosen;
  *variant = chosen;

  status = requireAll(evaluator, chosen->requirements, chosen->requirementCount,
                      failure);
  for (uint32_t i = 0; !status && i < function->tensorCount; ++i)
    status = requireCount(evaluator, function->tensors[i].elements, INT64_MAX,
                          "a tensor's number of elements", failure);
  for (uint32_t i = 0; !status && i < chosen->launchCount; ++i)
    status = checkLaunch(evaluator, &chosen->launches[i], failure);
  return status ? status
                : requireCount(evaluator, chosen->workspaceBytes, INT64_MAX,
                               "the workspace's size", failure);
}

/* The most workspace that `variant` needs for sizes up to `sizes`. */
static int64_t workspaceUpTo(const ConvOptRtPlan *plan,
                             const ConvOptRtVariant *variant,
                             const int64_t *sizes, uint32_t sizeCount) {
  int64_t largest[CONVOPT_RT_MAX_SIZES] = {0};
  for (uint32_t i = 0; i < sizeCount; ++i) {
    const ConvOptRtRequirement *range = &variant->requirements[i];
    if (sizes[i] < range->min)
      return 0;
    largest[i] = sizes[i] < range->max ? sizes[i] : range->max;
  }
  ConvOptRtEvaluator evaluator;
  convoptRtStartEvaluator(&evaluator, plan, largest);
  int64_t bytes = convoptRtEvaluate(&evaluator, variant->workspaceBytes);
  return evaluator.overflowed ? 0 : bytes;
}

ConvOptRtStatus convoptRtWorkspaceSize(const ConvOptRtPlan *plan,
                                       uint32_t function, const int64_t *sizes,
                                       size_t *bytes,
                                       ConvOptRtFailure *failure) {
  ConvOptRtEvaluator evaluator;
  convoptRtStartEvaluator(&evaluator, plan, sizes);
  const ConvOptRtFunction *callee = &plan->functions[function];
  const ConvOptRtVariant *chosen = NULL;
  ConvOptRtStatus status =
      convoptRtChooseVariant(&evaluator, callee, &chosen, failure);
  int64_t most = 0;
  for (uint32_t i = 0; !status && i < callee->variantCount; ++i) {
    int64_t needed =
        workspaceUpTo(plan, &callee->variants[i], sizes, callee->sizeCount);
    most = needed > most ? needed : most;
  }
  *bytes = (size_t)most;
  return status;
}
