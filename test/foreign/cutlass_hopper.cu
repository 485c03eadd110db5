// CUTLASS's sm_90a forward convolution: a producer warp with im2col TMA, and a
// consumer warpgroup, in clusters that multicast both operands. `prepare` is
// CUTLASS's own set-up, which calls the driver to encode the tensor maps.

// These headers work only in this order.
// clang-format off
#include <cute/tensor.hpp>
#include <cutlass/kernel_hardware_info.hpp>
#include <cutlass/conv/convnd_problem_shape.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/conv/collective/collective_builder.hpp>
#include <cutlass/conv/kernel/conv_universal.hpp>
// clang-format on

using namespace cutlass;
using cute::_1, cute::_2, cute::_64, cute::Shape;
using Nhwc = layout::TensorNHWC;
using TileShape = Shape<_64, _64, Shape<_64>>;
using Cluster = Shape<_2, _2, _1>;
constexpr auto Fprop = conv::Operator::kFprop;

using Epilogue = epilogue::collective::CollectiveBuilder<
    arch::Sm90, arch::OpClassTensorOp, TileShape, Cluster,
    epilogue::collective::EpilogueTileAuto, float, float, half_t, Nhwc, 8,
    half_t, Nhwc, 8, epilogue::TmaWarpSpecialized>::CollectiveOp;
using Mainloop = conv::collective::CollectiveBuilder<
    arch::Sm90, arch::OpClassTensorOp, Fprop, half_t, Nhwc, 8, half_t, Nhwc, 8,
    float, TileShape, Cluster, conv::collective::StageCount<3>,
    conv::collective::KernelScheduleAuto>::CollectiveOp;
using Shapes = conv::ConvProblemShape<Fprop, 2>;
using Forward = conv::kernel::ConvUniversal<Shapes, Mainloop, Epilogue>;

extern "C" __global__ void __launch_bounds__(Forward::MaxThreadsPerBlock)
    convolution(const __grid_constant__ Forward::Params parameters) {
  extern __shared__ __align__(1024) char shared[];
  Forward()(parameters, shared);
}

struct Problem {
  int batch, height, width, inputChannels, outputChannels;
  /// Each has the height's value, then the width's.
  int taps[2], strides[2], dilations[2], padsBefore[2], padsAfter[2];
};

struct Launch {
  unsigned grid[3], threads, sharedBytes, parameterBytes;
};

/// Fills in the kernel's parameter, or returns false if CUTLASS refuses.
extern "C" bool prepare(const Problem &p, half_t *x, half_t *w, half_t *y,
                        void *parameters, Launch &launch) {
  Shapes shapes(conv::Mode::kCrossCorrelation,
                {p.batch, p.height, p.width, p.inputChannels},
                {p.outputChannels, p.taps[0], p.taps[1], p.inputChannels},
                {p.padsBefore[0], p.padsBefore[1]},
                {p.padsAfter[0], p.padsAfter[1]}, {p.strides[0], p.strides[1]},
                {p.dilations[0], p.dilations[1]}, 1);
  Forward::StrideD strides;
  cute::for_each(cute::make_seq<3>(), [&](auto axis) {
    cute::get<0, axis>(strides) = shapes.stride_C[2 - axis];
  });
  Forward::Arguments arguments(shapes, {x, w}, {{}, y, strides, y, strides});
  if (!Forward::can_implement(arguments))
    return false;

  Forward::Params built = Forward::to_underlying_arguments(arguments, nullptr);
  memcpy(parameters, &built, sizeof(built));
  dim3 grid = Forward::get_grid_shape(built);
  launch = {{grid.x, grid.y, grid.z},
            Forward::MaxThreadsPerBlock,
            Forward::SharedStorageSize,
            sizeof(built)};
  return true;
}
