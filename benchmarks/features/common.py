"""What the checks share: operands, compiling, and comparing."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import convopt
from convopt import _mlir

from ..outcome import CaseError, Record, RefusedError, first_line
from ..timing import Bench

Cases = dict[str, Callable[[Bench], Record]]

# The largest error, as a share of the largest element.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 2e-2}


def in_f64(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float64)


def random_tensors(
    bench: Bench, *shapes: tuple[int, ...], dtype: Any = torch.float16
) -> list[Tensor]:
    return [torch.randn(shape).to(bench.device, dtype) for shape in shapes]


def compile_for(bench: Bench, text: str, **options: Any) -> convopt.Function:
    device = "cuda" if bench.device.type == "cuda" else "emulator"
    return convopt.compile(text, device=device, **options)


def compile_or_refuse(bench: Bench, text: str, config: str) -> convopt.Function:
    """For a configuration that not every GPU has. The emulator plays one that has all."""
    target = None if bench.device.type == "cuda" else "h100"
    try:
        return compile_for(bench, text, config=config, target=target)
    except convopt.CompileError as error:
        raise RefusedError(first_line(error).rpartition("error: ")[2]) from None


def agree(*pairs: tuple[Tensor, Tensor], tolerance: float | None = None) -> Record:
    """Each pair is a result, and what it should be."""
    errors = []
    for got, wanted in pairs:
        if got.shape != wanted.shape:
            raise CaseError(f"a result has shape {tuple(got.shape)}, not {tuple(wanted.shape)}")
        errors.append(float((in_f64(got) - wanted.detach()).abs().max() / wanted.abs().max()))
        if not errors[-1] <= (tolerance or TOLERANCES[got.dtype]):
            raise CaseError(f"a result is off by {errors[-1]:.1e} of its largest element")
    return {"error": max(errors)}


def function_of(kind: str, attributes: _mlir.Attributes, operands: list[str], result: str) -> str:
    """The text of one named op, whose operands and result have these types."""
    function = _mlir.Function()
    op = _mlir.named_op(kind, list(map(function.argument, operands)), attributes)
    return function.finish([function.op(op, result)])
