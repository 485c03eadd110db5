/* A launch plan: what to launch, with which grid and parameters, to compute
 * each function of a module. It is plain constant data, so a C initialiser can
 * spell it. Each list is a pointer, and then its length. */

#ifndef CONVOPT_RUNTIME_PLAN_H
#define CONVOPT_RUNTIME_PLAN_H

#include <stdbool.h>
#include <stdint.h>

/* Of one launch. Together they fit the 4 KiB that a kernel may take. */
#define CONVOPT_RT_MAX_PARAMETERS 256
#define CONVOPT_RT_MAX_TENSOR_MAPS 16
#define CONVOPT_RT_MAX_TENSOR_MAP_RANK 5
#define CONVOPT_RT_MAX_SIZES 64
/* Of the workspace and of the packed buffer. */
#define CONVOPT_RT_ALIGNMENT 16

/* An integer that may depend on a call's run-time sizes: the index of its root
 * among the plan's nodes. */
typedef uint32_t ConvOptRtExpr;

typedef enum {
  CONVOPT_RT_LITERAL,  /* value */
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
  bool isWeight;      /* Only preparing reads it. */
  const char *what;   /* "argument 0" */
} ConvOptRtTensor;

typedef enum {
  CONVOPT_RT_INTEGER,   /* 0, so that the value is an int64_t. */
  CONVOPT_RT_TENSOR,    /* The call's tensors[index]. */
  CONVOPT_RT_WORKSPACE, /* The call's workspace. */
  CONVOPT_RT_PACKED,    /* The call's packed buffer. */
  CONVOPT_RT_CONSTANT   /* The module's copy of the plan's constants[index]. */
} ConvOptRtBase;

/* Eight bytes: a base, plus an offset. */
typedef struct {
  ConvOptRtBase base;
  uint32_t index;
  ConvOptRtExpr offset;
} ConvOptRtParameter;

/* What cuTensorMapEncodeTiled or cuTensorMapEncodeIm2col takes, with the
 * driver's own numbers for `type` and `swizzle`. In im2col mode `box` holds the
 * channels, then the pixels. The driver has no map for an empty tensor, so a
 * kernel gets zeros for one. */
typedef struct {
  ConvOptRtParameter address;
  bool isIm2col;
  uint32_t type, swizzle, rank;
  ConvOptRtExpr sizes[CONVOPT_RT_MAX_TENSOR_MAP_RANK];
  ConvOptRtExpr strides[CONVOPT_RT_MAX_TENSOR_MAP_RANK - 1];
  uint32_t box[CONVOPT_RT_MAX_TENSOR_MAP_RANK];
  uint32_t elementStrides[CONVOPT_RT_MAX_TENSOR_MAP_RANK];
  int lowerCorner[CONVOPT_RT_MAX_TENSOR_MAP_RANK - 2];
  int upperCorner[CONVOPT_RT_MAX_TENSOR_MAP_RANK - 2];
} ConvOptRtTensorMap;

/* Grids and blocks have one dimension. An empty grid is skipped. The kernel
 * takes the parameters, then the tensor maps. */
typedef struct {
  uint32_t kernel;
  ConvOptRtExpr blocks;
  const ConvOptRtParameter *parameters;
  uint32_t parameterCount;
  const ConvOptRtTensorMap *tensorMaps;
  uint32_t tensorMapCount;
} ConvOptRtLaunch;

/* The launches for some of a function's sizes. */
typedef struct {
  /* The first are the ranges of the run-time sizes, in order. */
  const ConvOptRtRequirement *requirements;
  uint32_t requirementCount;
  const ConvOptRtLaunch *launches;
  uint32_t launchCount;
  ConvOptRtExpr workspaceBytes;
  /* So many requirements after the ranges say that a size is a multiple. A call
   * takes the first variant whose ranges and multiples hold. */
  uint32_t multipleCount;
} ConvOptRtVariant;

/* A weight that goes into the packed buffer as it is. */
typedef struct {
  uint32_t tensor;
  uint64_t offset, bytes;
} ConvOptRtCopy;

typedef struct {
  /* The range of each run-time size, which the variants share out. */
  const ConvOptRtRequirement *sizes;
  uint32_t sizeCount;
  const ConvOptRtTensor *tensors; /* The arguments, then the results. */
  uint32_t tensorCount;
  const ConvOptRtVariant *variants;
  uint32_t variantCount;
  /* These two fill the packed buffer, and depend on no run-time size. */
  const ConvOptRtCopy *copies;
  uint32_t copyCount;
  const ConvOptRtLaunch *preparation;
  uint32_t preparationCount;
  uint64_t packedBytes;
} ConvOptRtFunction;

/* Kernels that have the same `ptx` pointer are loaded as one module. */
typedef struct {
  const char *name;
  const void *cubin; /* May be null. */
  const char *ptx;   /* Serves if the driver refuses the cubin. */
  uint32_t threads;
  uint32_t sharedBytes; /* Dynamic. */
  uint32_t cluster;     /* The blocks of one, as the code requires them. */
  bool isPersistent;    /* Its grid is cut to what the GPU holds at once. */
  bool isDependent;     /* It waits for the launch before it by itself. */
} ConvOptRtKernel;

typedef struct {
  const void *data; /* Null if the plan's setup computes it. */
  uint64_t bytes;
} ConvOptRtConstant;

typedef struct {
  const ConvOptRtKernel *kernels;
  uint32_t kernelCount;
  const ConvOptRtConstant *constants;
  uint32_t constantCount;
  const ConvOptRtLaunch *setup; /* Runs on loading, over constants alone. */
  uint32_t setupCount;
  const ConvOptRtFunction *functions;
  uint32_t functionCount;
  const ConvOptRtNode *nodes;
  uint32_t nodeCount;
} ConvOptRtPlan;

#endif /* CONVOPT_RUNTIME_PLAN_H */
