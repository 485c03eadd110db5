"""Math functions, over all of f32."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from convopt import _mlir

from ..outcome import CaseError, Record
from ..timing import Bench
from .common import Cases, compile_for, in_f64

# Each has the same name in MLIR's math dialect and in PyTorch, but for powf.
_UNARY = [
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "erfc", "exp"),
    *("exp2", "expm1", "log", "log10", "log1p", "log2", "rsqrt", "sin", "sinh", "sqrt", "tan"),
    "tanh",
]
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"atan2": torch.atan2, "powf": torch.pow}
_MATH_TOLERANCE = 1e-5


def _math_operands() -> tuple[Tensor, Tensor]:
    """Every exponent of f32 with both signs, the usual range densely, and pairs of the specials."""
    wide = torch.logspace(-149, 127.9, 512, base=2, dtype=torch.float64).float()
    x = torch.cat([wide, -wide, torch.linspace(-12, 12, 1024)])
    specials = torch.tensor([0.0, -0.0, 1, -1, 1.5, -3, math.inf, -math.inf, math.nan])
    first, second = torch.cartesian_prod(specials, specials).T
    return torch.cat([x, first]), torch.cat([x[torch.randperm(len(x))], second])


def _math(bench: Bench) -> Record:
    x, y = _math_operands()
    references = {name: getattr(torch, name)(in_f64(x)) for name in _UNARY}
    references |= {name: binary(in_f64(x), in_f64(y)) for name, binary in _BINARY.items()}
    source, tensor = _mlir.Function(), _mlir.tensor_type(x.shape, "f32")
    arguments = [source.argument(tensor), source.argument(tensor)]
    values = [
        source.op(f"math.{name} {_mlir.names(arguments[: 1 + (name in _BINARY)])} :", tensor)
        for name in references
    ]
    function = compile_for(bench, source.finish(values))

    results = function(x.to(bench.device), y.to(bench.device))
    smallest = torch.finfo(torch.float32).tiny
    for (name, exact), result in zip(references.items(), results, strict=True):
        got, wanted = result.cpu(), exact.float()
        wrong = ~torch.isclose(got, wanted, _MATH_TOLERANCE, smallest, equal_nan=True)
        if wrong.any():
            at = int(wrong.nonzero()[0])
            operands = ", ".join(f"{each[at]:.9g}" for each in (x, y)[: 1 + (name in _BINARY)])
            raise CaseError(f"{name}({operands}) is {got[at]:.9g}, not {wanted[at]:.9g}")
    return {"functions": len(references)}


CASES: Cases = {
    "math": _math,
}
