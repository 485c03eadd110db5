/* A program written against NVIDIA's cuda.h, which knows nothing of the
 * emulator. It prints an A10's limits and what one kernel stored. */

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

static void expect(CUresult result, CUresult wanted, int line) {
  if (result == wanted)
    return;
  fprintf(stderr, "line %d gave %d, not %d\n", line, result, wanted);
  exit(1);
}
#define EXPECT(call, wanted) expect(call, wanted, __LINE__)
#define CHECK(call) EXPECT(call, CUDA_SUCCESS)

static const char kernel[] =
    ".version 7.5 .target sm_80 .address_size 64\n"
    ".entry store(.param .u64 to, .param .u32 value) {\n"
    "  .reg .b64 %to; .reg .b32 %value;\n"
    "  ld.param.u64 %to, [to]; ld.param.u32 %value, [value];\n"
    "  st.global.u32 [%to], %value;\n"
    "}";

static void printLimits(CUdevice device) {
  const CUdevice_attribute attributes[] = {
      CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
      CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
      CU_DEVICE_ATTRIBUTE_WARP_SIZE,
      CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
      CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
      CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
      CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
      CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK,
      CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
      CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
      CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK,
      CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
      CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR,
      CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
      CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE};
  for (size_t i = 0; i < sizeof attributes / sizeof *attributes; ++i) {
    int value;
    CHECK(cuDeviceGetAttribute(&value, attributes[i], device));
    printf("%d\n", value);
  }
}

int main(void) {
  CUdevice device;
  CUcontext context, owner;
  CUdeviceptr memory;
  EXPECT(cuDeviceGet(&device, 0), CUDA_ERROR_NOT_INITIALIZED);
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, 0));
  printLimits(device);
  EXPECT(cuMemAlloc(&memory, 4), CUDA_ERROR_INVALID_CONTEXT);
  CHECK(cuCtxCreate(&context, NULL, 0, device));
  CHECK(cuMemAlloc(&memory, 4));

  CUmodule module;
  CUfunction function;
  CUstream stream;
  CHECK(cuModuleLoadData(&module, kernel));
  CHECK(cuModuleGetFunction(&function, module, "store"));
  CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  CHECK(cuStreamGetCtx(stream, &owner));

  unsigned value = 42, stored = 0;
  void *parameters[] = {&memory, &value};
  CUlaunchConfig launch = {1, 1, 1, 32, 1, 1, 64 << 10, stream, NULL, 0};
  EXPECT(cuLaunchKernelEx(&launch, function, parameters, NULL),
         CUDA_ERROR_INVALID_VALUE);
  CHECK(cuFuncSetAttribute(
      function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 64 << 10));
  CHECK(cuLaunchKernelEx(&launch, function, parameters, NULL));
  CHECK(cuMemcpyDtoHAsync(&stored, memory, 4, stream));
  CHECK(cuStreamSynchronize(stream));
  printf("%u\n", stored);

  CHECK(cuMemFree(memory));
  CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, CU_STREAM_PER_THREAD,
                       parameters, NULL));
  EXPECT(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(cuCtxDestroy(owner));
  return owner != context;
}
