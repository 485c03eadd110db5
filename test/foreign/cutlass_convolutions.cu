// CUTLASS's sm_80 forward convolution, on tensor cores and on plain FMA units.
// Each thread builds the parameter block that CUTLASS's launcher would build on
// the host.

#include <cutlass/conv/kernel/default_conv2d_fprop.h>

using namespace cutlass;
using gemm::GemmShape;
using Layout = layout::TensorNHWC;

template <typename Element, typename Operation, typename Tile,
          typename WarpTile, typename Atom, int Stages, int ResultVector>
using Convolution = typename conv::kernel::DefaultConv2dFprop<
    Element, Layout, Element, Layout, float, Layout, float, Operation,
    arch::Sm80, Tile, WarpTile, Atom,
    epilogue::thread::LinearCombination<float, ResultVector, float, float>,
    gemm::threadblock::GemmIdentityThreadblockSwizzle<>, Stages,
    arch::OpMultiplyAdd, conv::IteratorAlgorithm::kOptimized>::Kernel;

struct Problem {
  int batch, size, inputChannels, outputChannels, taps, stride, pad;
};

template <typename Kernel>
__device__ void convolve(void *x, void *w, float *y, Problem p) {
  static_assert(Kernel::kThreadCount == 128);
  using Element = typename Kernel::ElementA;
  __shared__ typename Kernel::SharedStorage shared;

  int size = (p.size + 2 * p.pad - p.taps) / p.stride + 1;
  Tensor4DCoord input(p.batch, p.size, p.size, p.inputChannels);
  Tensor4DCoord filter(p.outputChannels, p.taps, p.taps, p.inputChannels);
  Tensor4DCoord output(p.batch, size, size, p.outputChannels);
  typename Kernel::Arguments arguments(
      {input,
       filter,
       {p.pad, p.pad, p.pad, p.pad},
       {p.stride, p.stride},
       {1, 1},
       output,
       conv::Mode::kCrossCorrelation},
      {static_cast<Element *>(x), Layout::packed(input)},
      {static_cast<Element *>(w), Layout::packed(filter)},
      {y, Layout::packed(output)}, {y, Layout::packed(output)}, {1.0f, 0.0f});
  Kernel()(typename Kernel::Params(arguments), shared);
}

extern "C" __global__ void f16(void *x, void *w, float *y, Problem problem) {
  convolve<Convolution<half_t, arch::OpClassTensorOp, GemmShape<128, 128, 32>,
                       GemmShape<64, 64, 32>, GemmShape<16, 8, 16>, 3, 4>>(
      x, w, y, problem);
}

extern "C" __global__ void tf32(void *x, void *w, float *y, Problem problem) {
  convolve<Convolution<float, arch::OpClassTensorOp, GemmShape<128, 128, 16>,
                       GemmShape<64, 64, 16>, GemmShape<16, 8, 8>, 3, 4>>(
      x, w, y, problem);
}

extern "C" __global__ void f32(void *x, void *w, float *y, Problem problem) {
  convolve<Convolution<float, arch::OpClassSimt, GemmShape<128, 64, 8>,
                       GemmShape<64, 32, 8>, GemmShape<1, 1, 1>, 4, 1>>(
      x, w, y, problem);
}
