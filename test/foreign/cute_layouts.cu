// One warpgroup's product of row-major A (64 x K) and B (N x K), once for each
// of wgmma's layouts of shared memory. CuTe places the elements and builds the
// descriptors.

#include <cute/tensor.hpp>

using namespace cute;
using GMMA::Major;

template <typename Operation, typename LayoutAtom, int N, int K, typename T>
__device__ void multiply(const T *a, const T *b, float *c) {
  __shared__ __align__(1024) T storage[(64 + N) * K];
  auto stage = [](const T *from, T *to, auto shape) {
    Tensor staged =
        make_tensor(make_smem_ptr(to), tile_to_shape(LayoutAtom(), shape));
#pragma unroll 1
    for (int index = threadIdx.x; index < size(shape); index += 128)
      staged(index / K, index % K) = from[index];
    return staged;
  };
  Tensor left = stage(a, storage, Shape<_64, Int<K>>());
  Tensor right = stage(b, storage + 64 * K, Shape<Int<N>, Int<K>>());
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();

  auto mma = make_tiled_mma(Operation());
  auto thread = mma.get_slice(threadIdx.x);
  Tensor result = thread.partition_C(
      make_tensor(make_gmem_ptr(c), Shape<_64, Int<N>>(), GenRowMajor()));
  Tensor sums = thread.make_fragment_C(result);
  clear(sums);
  Tensor fragments = thread.partition_fragment_A(left);
  if constexpr (is_same_v<typename decltype(fragments)::value_type, T>) {
    copy(thread.partition_A(left), fragments);
    warpgroup_fence_operand(fragments);
  }
  warpgroup_fence_operand(sums);
  warpgroup_arrive();
  gemm(mma, fragments, thread.partition_fragment_B(right), sums);
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(sums);
  copy(sums, result);
}

#define LAYOUT_KERNEL(MAJOR, SWIZZLE)                                          \
  extern "C" __global__ void MAJOR##_##SWIZZLE(half_t *a, half_t *b,           \
                                               float *c) {                     \
    multiply<SM90_64x128x16_F32F16F16_SS<Major::MAJOR, Major::MAJOR>,          \
             GMMA::Layout_##MAJOR##_##SWIZZLE##_Atom<half_t>, 128, 64>(a, b,   \
                                                                       c);     \
  }

LAYOUT_KERNEL(K, INTER)
LAYOUT_KERNEL(K, SW32)
LAYOUT_KERNEL(K, SW64)
LAYOUT_KERNEL(K, SW128)
LAYOUT_KERNEL(MN, INTER)
LAYOUT_KERNEL(MN, SW32)
LAYOUT_KERNEL(MN, SW64)
LAYOUT_KERNEL(MN, SW128)

extern "C" __global__ void tf32_registers(tfloat32_t *a, tfloat32_t *b,
                                          float *c) {
  multiply<SM90_64x8x8_F32TF32TF32_RS_TN<>,
           GMMA::Layout_K_SW64_Atom<tfloat32_t>, 24, 64>(a, b, c);
}

extern "C" __global__ void bf16_negated(bfloat16_t *a, bfloat16_t *b,
                                        float *c) {
  multiply<
      SM90_64x96x16_F32BF16BF16_RS<Major::K, Major::MN, GMMA::ScaleIn::Neg>,
      GMMA::Layout_MN_SW64_Atom<bfloat16_t>, 96, 64>(a, b, c);
}
