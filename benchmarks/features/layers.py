"""Ops that reduce, and ops that move elements."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from convopt import _mlir

from ..outcome import Record
from ..timing import Bench
from .common import TOLERANCES, Cases, agree, compile_for, function_of, in_f64, random_tensors


def _reducing(
    kind: str,
    attributes: _mlir.Attributes,
    shape: tuple[int, ...],
    exact: Callable[[Tensor], Tensor],
    bench: Bench,
) -> Record:
    [x] = random_tensors(bench, shape)
    wanted = exact(in_f64(x + 3))
    given, result = (_mlir.tensor_type(each.shape, "f16") for each in (x, wanted))
    return agree(
        (compile_for(bench, function_of(kind, attributes, [given], result))(x + 3), wanted)
    )


_MAX_POOL = {"kind": "max", "kernel": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
# Rows within a warp, across warps, in a loop and in segments; along memory and across it.
_REDUCING: dict[str, tuple[str, _mlir.Attributes, tuple[int, ...], Callable[[Tensor], Tensor]]] = {
    "layer_norm": (
        "norm",
        {"kind": "layer"},
        (9, 4096),
        lambda x: functional.layer_norm(x, [4096]),
    ),
    "group_norm": (
        "norm",
        {"kind": "group", "groups": 8, "layout": "nwc"},
        (1, 9000, 32),
        lambda x: functional.group_norm(x.mT, 8).mT,
    ),
    "softmax": ("softmax", {}, (70, 197), lambda x: x.softmax(-1)),
    "log_softmax": ("softmax", {"log": True}, (2, 20000), lambda x: x.log_softmax(-1)),
    "max_pool": ("pool", _MAX_POOL, (2, 8, 30, 30), lambda x: functional.max_pool2d(x, 3, 2, 1)),
    "column_minimum": ("reduce", {"kind": "min", "axes": [0]}, (200, 96), lambda x: x.amin(0)),
}


_MOVEMENT = """
func.func @main(%x: tensor<?x64x9x7xf32>, %w: tensor<64x64x3x3xf32>, %ids: tensor<1x40x1x1xi64>)
    -> tensor<?x40x16x20xf32> {
  %a = convopt.pad %x {pads = [0, 0, 1, 1, 0, 0, 1, 1], mode = "reflect"}
      : (tensor<?x64x9x7xf32>) -> tensor<?x64x11x9xf32>
  %b = convopt.conv %a, %w : (tensor<?x64x11x9xf32>, tensor<64x64x3x3xf32>) -> tensor<?x64x9x7xf32>
  %c = convopt.conv %b, %w {pads = [1, 1, 1, 1]}
      : (tensor<?x64x9x7xf32>, tensor<64x64x3x3xf32>) -> tensor<?x64x9x7xf32>
  %d = convopt.concat %b, %c {axis = 1}
      : (tensor<?x64x9x7xf32>, tensor<?x64x9x7xf32>) -> tensor<?x128x9x7xf32>
  %e = convopt.gather %d[%ids] {axes = [1]}
      : (tensor<?x128x9x7xf32>, tensor<1x40x1x1xi64>) -> tensor<?x40x9x7xf32>
  %y = convopt.resize %e {axes = [2, 3], mode = "linear"}
      : (tensor<?x40x9x7xf32>) -> tensor<?x40x16x20xf32>
  return %y : tensor<?x40x16x20xf32>
}"""


def _movement(precision: str, bench: Bench) -> Record:
    """One kernel reads a part of a concatenation while it writes the next."""
    x, w = random_tensors(bench, (3, 64, 9, 7), (64, 64, 3, 3), dtype=torch.float32)
    ids = torch.randint(-128, 128, (40,))
    first = functional.conv2d(functional.pad(in_f64(x), [1] * 4, "reflect"), in_f64(w))
    joined = torch.cat([first, functional.conv2d(first, in_f64(w), padding=1)], 1)
    wanted = functional.interpolate(joined[:, ids], (16, 20), mode="bilinear")
    function = compile_for(bench, _MOVEMENT, precision=precision)
    got = function(x, w, ids.view(1, -1, 1, 1).to(bench.device))
    return agree((got, wanted), tolerance=TOLERANCES[torch.half] if precision == "f16" else None)


CASES: Cases = {
    **{name: partial(_reducing, *case) for name, case in _REDUCING.items()},
    **{f"movement_{precision}": partial(_movement, precision) for precision in ("f32", "f16")},
}
