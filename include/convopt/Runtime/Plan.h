/* A launch plan: what to launch, with which grid and parameters, to compute
 * each function of a module. It is plain constant data, so a C initialiser can
 * spell it. */

#ifndef CONVOPT_RUNTIME_PLAN_H
#define CONVOPT_RUNTIME_PLAN_H

#include <stdint.h>

/* A kernel's parameters may take 4 KiB, and each of ours takes eight bytes. */
#define CONVOPT_RT_MAX_PARAMETERS 512
#define CONVOPT_RT_WORKSPACE_ALIGNMENT 16

/* An integer that may depend on a call's run-time sizes: the index of its root
 * among the plan's nodes. */
typedef uint32_t ConvOptRtExpr;

typedef enum {
  CONVOPT_RT_CONSTANT, /* value */
  CONVOPT_RT_SIZE,     /* sizes[value] */
  CONVOPT_RT_ADD,      /* left + right */
  CONVOPT_RT_MULTIPLY, /* left * right */
  CONVOPT_RT_DIVIDE    /* left / value, rounded down; value is positive */
} ConvOptRtOperator;

typedef struct {
  ConvOptRtOperator op;
  ConvOptRtExpr left, right;
  int64_t value;
} ConvOptRtNode;

/* A call is refused unless `value` lies from `min` to `max`. */
typedef struct {
  ConvOptRtExpr value;
  int64_t min, max;
  const char *what; /* A noun phrase for `value`. */
} ConvOptRtRequirement;

/* An argument or a result. Its pointer may be null only if it is empty. */
typedef struct {
  ConvOptRtExpr elements;
  uint32_t alignment; /* In bytes. */
  const char *what;   /* "argument 0" */
} ConvOptRtTensor;

typedef enum {
  CONVOPT_RT_TENSOR,    /* The pointer tensors[index]. */
  CONVOPT_RT_WORKSPACE, /* A pointer into the workspace; `index` is the
                           expression for its offset in bytes. */
  CONVOPT_RT_INTEGER    /* An int64_t; `index` is its expression. */
} ConvOptRtParameterKind;

typedef struct {
  ConvOptRtParameterKind kind;
  uint32_t index;
} ConvOptRtParameter;

/* Grids and blocks have one dimension. An empty grid is skipped. */
typedef struct {
  uint32_t kernel;
  ConvOptRtExpr blocks;
  const ConvOptRtParameter *parameters;
  uint32_t parameterCount;
} ConvOptRtLaunch;

typedef struct {
  const ConvOptRtRequirement *requirements;
  uint32_t requirementCount;
  const ConvOptRtTensor *tensors; /* The arguments, then the results. */
  uint32_t tensorCount;
  const ConvOptRtLaunch *launches;
  uint32_t launchCount;
  ConvOptRtExpr workspaceBytes;
} ConvOptRtFunction;

typedef struct {
  const char *name;
  uint32_t threads;
  uint32_t sharedBytes; /* Dynamic. */
} ConvOptRtKernel;

typedef struct {
  const void *cubin; /* May be null. */
  const char *ptx;   /* Serves if the driver refuses the cubin. May be null. */
  const ConvOptRtKernel *kernels;
  uint32_t kernelCount;
  const ConvOptRtFunction *functions;
  const ConvOptRtNode *nodes;
} ConvOptRtPlan;

#endif /* CONVOPT_RUNTIME_PLAN_H */
