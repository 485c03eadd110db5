// Calls into CUDA's own headers and math library, whose long sequences of PTX
// give the right answer only if every instruction in them does. Each kernel
// writes one row of results for each expression.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

__device__ int threadIndex() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <typename T, typename... Results>
__device__ void writeRows(T *rows, Results... results) {
  int row = 0;
  ((rows[row++ * gridDim.x * blockDim.x + threadIndex()] = T(results)), ...);
}

extern "C" __global__ void mathematics(const float *inputs, float *rows) {
  float x = inputs[threadIndex()], size = fabsf(x);
  writeRows(rows, expf(x), logf(size), tanhf(x), erff(x), sinf(x * 0x1p40f),
            atan2f(x, 3), powf(size, 2.5f), 1 / x, sqrtf(size), rsqrtf(size),
            cbrtf(x), fmodf(x, 0.375f), floorf(x), rintf(x), exp(double{x}),
            log(double{size}));
}

extern "C" __global__ void halves(const float *inputs, float *rows) {
  float x = inputs[threadIndex()], y = inputs[threadIndex() ^ 1];
  __half2 pair = __floats2half2_rn(x, y), swapped = __lowhigh2highlow(pair);
  __nv_bfloat162 brief = __floats2bfloat162_rn(x, y);
  writeRows(rows, __low2float(pair), __high2float(pair + swapped),
            __low2float(pair * swapped),
            __low2float(__hfma2(pair, swapped, pair)),
            __low2float(__hmax2(pair, swapped)),
            __low2float(__hlt2(pair, swapped)), __float2half_rd(x),
            __float2half_ru(x), __high2float(brief), __float2bfloat16_rz(x));
}

extern "C" __global__ void integers(const long long *inputs, long long *rows) {
  long long a = inputs[threadIndex()], b = inputs[threadIndex() ^ 1];
  int x = a, y = b;
  writeRows(rows, a / (y | 1), a % 1000003, x / 7,
            unsigned(x) % (y & 0xffff | 1), __mul64hi(a, b), __mulhi(x, y),
            a >> (y & 63), __popcll(a), __clz(x), __brev(x),
            __byte_perm(x, y, 0x5140), __funnelshift_l(x, y, b >> 32),
            short(x) * static_cast<signed char>(y), x << 9 >> 20,
            (__int128{a} * b + a) >> 70);
}

extern "C" __global__ void collectives(const int *inputs, int *rows,
                                       int *histogram) {
  __shared__ int bins[8];
  int x = inputs[threadIndex()];
  if (threadIdx.x < 8)
    bins[threadIdx.x] = 0;
  int odd = __syncthreads_count(x & 1);
  atomicAdd(&bins[x & 7], 1);

  int prefix = x;
  for (int distance = 1; distance < 32; distance *= 2) {
    int before = __shfl_up_sync(~0u, prefix, distance);
    if (threadIdx.x % 32 >= distance)
      prefix += before;
  }
  int steps = 0;
  for (int value = x; value > 1; ++steps)
    value = value & 1 ? 3 * value + 1 : value / 2;
  writeRows(rows, odd, prefix, steps, __shfl_sync(~0u, x, 3, 8),
            __shfl_down_sync(~0u, x, 2, 16), __shfl_xor_sync(~0u, x, 5),
            __ballot_sync(~0u, x & 1), __reduce_max_sync(~0u, x));

  __syncthreads();
  if (threadIdx.x < 8)
    atomicAdd(&histogram[threadIdx.x], bins[threadIdx.x]);
}
