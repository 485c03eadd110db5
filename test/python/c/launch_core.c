/* Uses the launch core as a generated library would: a plan as constant data,
 * and nothing but libc. The one argument is the driver's path. */

#include "convopt/Runtime/Launch.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                      \
  if (!(condition)) {                                                          \
    fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                    \
    exit(1);                                                                   \
  }

/* to[i] = from[i] + count for i < count, by way of 64 KiB of shared memory. */
static const char ptx[] =
    ".version 7.5\n.target sm_80\n.address_size 64\n"
    ".extern .shared .align 16 .b8 buffer[];\n"
    ".visible .entry add(.param .u64 from, .param .u64 to, .param .u64 n) {\n"
    "  .reg .pred %p; .reg .b32 %r<5>; .reg .b64 %d<5>;\n"
    "  ld.param.u64 %d0, [from]; ld.param.u64 %d1, [to];\n"
    "  ld.param.u64 %d2, [n]; cvt.u32.u64 %r0, %d2;\n"
    "  mov.u32 %r1, %ctaid.x; mov.u32 %r2, %tid.x;\n"
    "  mad.lo.u32 %r1, %r1, 32, %r2;\n"
    "  setp.ge.u32 %p, %r1, %r0; @%p ret;\n"
    "  mul.wide.u32 %d3, %r1, 4;\n"
    "  add.u64 %d0, %d0, %d3; add.u64 %d1, %d1, %d3;\n"
    "  mov.u32 %r3, buffer; mad.lo.u32 %r3, %r2, 2048, %r3;\n"
    "  ld.global.u32 %r4, [%d0]; st.shared.u32 [%r3], %r4;\n"
    "  ld.shared.u32 %r4, [%r3]; add.u32 %r4, %r4, %r0;\n"
    "  st.global.u32 [%d1], %r4; ret;\n}\n";

enum { COUNT, FOUR, BYTES, THIRTY_ONE, ROUNDED, BLOCKS, ZERO };
static const ConvOptRtNode nodes[] = {
    [COUNT] = {CONVOPT_RT_SIZE, 0, 0, 0},
    [FOUR] = {CONVOPT_RT_LITERAL, 0, 0, 4},
    [BYTES] = {CONVOPT_RT_MULTIPLY, COUNT, FOUR, 0},
    [THIRTY_ONE] = {CONVOPT_RT_LITERAL, 0, 0, 31},
    [ROUNDED] = {CONVOPT_RT_ADD, COUNT, THIRTY_ONE, 0},
    [BLOCKS] = {CONVOPT_RT_DIVIDE, ROUNDED, 0, 32},
    [ZERO] = {CONVOPT_RT_LITERAL, 0, 0, 0}};

/* The kernel runs twice: into the workspace, and out of it. */
static const ConvOptRtParameter in[] = {{CONVOPT_RT_TENSOR, 0, ZERO},
                                        {CONVOPT_RT_WORKSPACE, 0, ZERO},
                                        {CONVOPT_RT_INTEGER, 0, COUNT}};
static const ConvOptRtParameter out[] = {{CONVOPT_RT_WORKSPACE, 0, ZERO},
                                         {CONVOPT_RT_TENSOR, 1, ZERO},
                                         {CONVOPT_RT_INTEGER, 0, COUNT}};
static const ConvOptRtLaunch launches[] = {{0, BLOCKS, in, 3, NULL, 0},
                                           {0, BLOCKS, out, 3, NULL, 0}};
static const ConvOptRtRequirement range = {COUNT, 0, INT64_MAX, "count"};
static const ConvOptRtTensor tensors[] = {{COUNT, 16, false, "from"},
                                          {COUNT, 16, false, "to"}};
static const ConvOptRtVariant variant = {&range, 1, launches, 2, BYTES, 0};
static const ConvOptRtFunction function = {.sizes = &range,
                                           .sizeCount = 1,
                                           .tensors = tensors,
                                           .tensorCount = 2,
                                           .variants = &variant,
                                           .variantCount = 1};
/* The driver refuses this cubin, so the PTX must serve. */
static const char cubin[64] = "\177ELF";
static const ConvOptRtKernel kernel = {"add",     cubin, ptx,   32,
                                       64 * 1024, 1,     false, false};
static const ConvOptRtPlan plan = {.kernels = &kernel,
                                   .kernelCount = 1,
                                   .functions = &function,
                                   .functionCount = 1,
                                   .nodes = nodes};

static ConvOptRtDriver driver;
static ConvOptRtModule module;
static ConvOptRtFailure failure;
static uint32_t launched;

#define CUDA(name, parameters) ((int(*) parameters)dlsym(driver.library, name))

static char *allocate(size_t bytes) {
  char *pointer = NULL;
  EXPECT(!CUDA("cuMemAlloc_v2", (char **, size_t))(&pointer, bytes));
  return pointer;
}

static void copy(const char *how, void *to, const void *from, size_t bytes) {
  EXPECT(!CUDA(how, (void *, const void *, size_t))(to, from, bytes));
}

static ConvOptRtStatus call(int64_t count, void *from, void *to, void *space) {
  const void *pointers[] = {from, to};
  ConvOptRtCall request = {0, &count, pointers, NULL, space, NULL, false};
  return convoptRtCall(&module, &request, &launched, &failure);
}

int main(int argc, char **argv) {
  EXPECT(argc == 2);
  EXPECT(convoptRtOpenDriver(&driver, "/absent", NULL) == CONVOPT_RT_NO_DRIVER);
  EXPECT(convoptRtOpenDriver(&driver, "libm.so.6", &failure) ==
         CONVOPT_RT_NO_DRIVER);
  EXPECT(!strcmp(failure.what, "cuInit"));
  EXPECT(!convoptRtOpenDriver(&driver, argv[1], NULL));

  void *context;
  EXPECT(convoptRtLoad(&module, &driver, &plan, NULL) ==
         CONVOPT_RT_DRIVER_ERROR);
  EXPECT(!CUDA("cuDevicePrimaryCtxRetain", (void **, int))(&context, 0));
  EXPECT(!CUDA("cuCtxSetCurrent", (void *))(context));
  EXPECT(!convoptRtLoad(&module, &driver, &plan, NULL));

  enum { N = 70 };
  int values[N];
  int64_t count = N;
  size_t bytes;
  EXPECT(!convoptRtWorkspaceSize(&plan, 0, &count, &bytes, NULL));
  EXPECT(bytes == sizeof values);
  char *from = allocate(bytes), *to = allocate(bytes), *space = allocate(bytes);

  EXPECT(call(-1, from, to, space) == CONVOPT_RT_SIZE_OUT_OF_RANGE);
  EXPECT(!strcmp(failure.what, "count") && failure.value == -1);
  EXPECT(call(1LL << 40, from, to, space) == CONVOPT_RT_SIZE_OUT_OF_RANGE);
  EXPECT(call(INT64_MAX, from, to, space) == CONVOPT_RT_SIZE_OVERFLOW);
  EXPECT(call(N, from, NULL, space) == CONVOPT_RT_NULL_POINTER);
  EXPECT(!strcmp(failure.what, "to"));
  EXPECT(call(N, from, to, NULL) == CONVOPT_RT_NULL_POINTER);
  EXPECT(call(N, from + 4, to, space) == CONVOPT_RT_MISALIGNED_POINTER);
  EXPECT(call(N, from, to, space + 8) == CONVOPT_RT_MISALIGNED_POINTER);
  EXPECT(call(0, NULL, NULL, NULL) == CONVOPT_RT_SUCCESS);
  EXPECT(launched == 0);

  for (int i = 0; i < N; ++i)
    values[i] = i;
  copy("cuMemcpyHtoD_v2", from, values, bytes);
  EXPECT(call(N, from, to, space) == CONVOPT_RT_SUCCESS);
  copy("cuMemcpyDtoH_v2", values, to, bytes);
  convoptRtUnload(&module);
  printf("%u launches gave %d to %d\n", launched, values[0], values[N - 1]);
  return 0;
}
