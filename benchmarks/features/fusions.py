"""Kernels that compute several layers."""

from functools import partial

from torch.nn import functional

from ..outcome import Record
from ..timing import Bench
from .common import Cases, agree, compile_or_refuse, in_f64, random_tensors

_NORM_BETWEEN = """
!image = tensor<2x37x40x64xf16>
!filter = tensor<64x64x3x3xf16>
func.func @main(%x: !image, %w: !filter) -> !image {
  %a = convopt.conv %x, %w {layout = "nhwc", filter_layout = "oihw", pads = [1, 1, 1, 1],
                            config = #tile.config<im2win = shared, split_k = 1>}
      : (!image, !filter) -> !image
  %b = convopt.norm %a {kind = "group", groups = 16, layout = "nhwc"} : (!image) -> !image
  %c = math.tanh %b : !image
  %y = convopt.conv %c, %w {layout = "nhwc", filter_layout = "oihw", pads = [1, 1, 1, 1],
                            config = #tile.config<prologue = 1>}
      : (!image, !filter) -> !image
  return %y : !image
}"""


def _norm_between(config: str, bench: Bench) -> Record:
    """One convolution gives the statistics, and the other applies them to its halo."""
    x, w = random_tensors(bench, (2, 37, 40, 64), (64, 64, 3, 3))
    convolve = partial(functional.conv2d, weight=in_f64(w), padding=1)
    between = functional.group_norm(convolve(in_f64(x).movedim(-1, 1)), 16).tanh()
    got = compile_or_refuse(bench, _NORM_BETWEEN, config)(x, w)
    return agree((got, convolve(between).movedim(1, -1)))


_SEPARABLE = """
!image = tensor<2x19x21x80xf16>
func.func @main(%x: !image, %d: tensor<80x1x3x3xf16>, %w: tensor<80x80x1x1xf16>) -> !image {
  %a = convopt.conv %x, %d {layout = "nhwc", filter_layout = "oihw", pads = [1, 1, 1, 1],
                            groups = 80} : (!image, tensor<80x1x3x3xf16>) -> !image
  %b = math.tanh %a : !image
  %y = convopt.conv %b, %w {layout = "nhwc", filter_layout = "oihw", convopt.back_to_back = true}
      : (!image, tensor<80x80x1x1xf16>) -> !image
  return %y : !image
}"""


def _separable(config: str, bench: Bench) -> Record:
    x, d, w = random_tensors(bench, (2, 19, 21, 80), (80, 1, 3, 3), (80, 80, 1, 1))
    between = functional.conv2d(in_f64(x).movedim(-1, 1), in_f64(d), padding=1, groups=80).tanh()
    wanted = functional.conv2d(between, in_f64(w)).movedim(1, -1)
    return agree((compile_or_refuse(bench, _SEPARABLE, config)(x, d, w), wanted))


_GATED = """
!both = tensor<200x320xf16>
!half = tensor<200x160xf16>
func.func @main(%x: tensor<200x72xf16>, %w: tensor<320x72xf16>) -> !half {
  %p = convopt.matmul %x, %w {transpose_b, convopt.gated = true}
      : (tensor<200x72xf16>, tensor<320x72xf16>) -> !both
  %gate = tensor.extract_slice %p[0, 0] [200, 160] [1, 1] : !both to !half
  %up = tensor.extract_slice %p[0, 160] [200, 160] [1, 1] : !both to !half
  %open = math.tanh %gate : !half
  %y = arith.mulf %open, %up : !half
  return %y : !half
}"""


def _gated(config: str, bench: Bench) -> Record:
    x, w = random_tensors(bench, (200, 72), (320, 72))
    gate, up = (in_f64(x) @ in_f64(w).T).chunk(2, dim=1)
    return agree((compile_or_refuse(bench, _GATED, config)(x, w), gate.tanh() * up))


CASES: Cases = {
    f"{name}_{path}": partial(case, config)
    for name, case in [
        ("norm_between", _norm_between),
        ("separable", _separable),
        ("gated", _gated),
    ]
    for path, config in [("mma", "atom=mma"), ("tma", "producer=1,persistent=1")]
}
