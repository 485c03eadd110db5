"""`compile`, and the callable that it gives."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import _kernel_cache, _numpy
from ._device import open_device
from ._program import Packed, Program, dim_options, one_or_tuple
from ._routes import Routes


def _are_tensors(arguments: Sequence[Any]) -> bool:
    """Whether they are PyTorch's, and not NumPy's."""
    if all(isinstance(argument, np.ndarray) for argument in arguments):
        return False
    # Whoever passes tensors has imported PyTorch; nobody else should pay for that.
    torch = sys.modules.get("torch")
    if torch and all(isinstance(argument, torch.Tensor) for argument in arguments):
        return True
    kinds = ", ".join(type(argument).__name__ for argument in arguments)
    raise TypeError(
        f"the arguments must be all NumPy arrays or all PyTorch tensors, but are {kinds}"
    )


def _call(
    program: Program, device: str, arguments: Sequence[Any], packed: Packed | None, routes: Routes
) -> Any:
    if (results := routes[None](*arguments)) is not None:
        return results
    if _are_tensors(arguments):
        from . import _torch

        return _torch.run(program, device, arguments, packed, routes)
    return one_or_tuple(_numpy.run(program, open_device(device), arguments, packed))


def _prepare(program: Program, device: str, weights: Sequence[Any], old: Packed | None) -> Packed:
    if _are_tensors(weights):
        from . import _torch

        return _torch.prepare(program, device, weights, old)
    return _numpy.prepare(program, open_device(device), weights)


class Prepared:
    """A function that holds its weights, packed. Call it on the other arguments."""

    def __init__(self, program: Program, device: str, packed: Packed) -> None:
        self._program, self._device = program, device
        # One value, so that no thread sees routes to other weights than the packed ones.
        self._weights = packed, Routes()

    def __call__(self, *arguments: Any) -> Any:
        packed, routes = self._weights
        return _call(self._program, self._device, arguments, packed, routes)

    def update(self, *weights: Any) -> None:
        """Packs other weights. On a GPU the buffer stays, so a captured CUDA graph sees them."""
        self._weights = _prepare(self._program, self._device, weights, self._weights[0]), Routes()

    @property
    def memory(self) -> Any:
        """The CUDA tensor that holds the packed weights; None if they came from host memory."""
        return self._weights[0].tensor


class Function:
    """A compiled function. Call it on NumPy arrays, or on PyTorch tensors."""

    def __init__(self, program: Program, device: str) -> None:
        self._program, self._device, self._routes = program, device, Routes()

    def __call__(self, *arguments: Any) -> Any:
        """Gives the result, or a tuple of several, as the same kind of array."""
        return _call(self._program, self._device, arguments, None, self._routes)

    def prepare(self, *weights: Any) -> Prepared:
        """Does once the work that depends only on the `convopt.weight` arguments, given in order.

        What it gives keeps its own copy, and does not see later changes to them.
        """
        packed = _prepare(self._program, self._device, weights, None)
        return Prepared(self._program, self._device, packed)

    @property
    def device(self) -> str:
        """Where arrays in host memory are computed: a GPU's name, or "emulator"."""
        return open_device(self._device).name

    def explain(self) -> dict[str, Any]:
        """What `conv-compile --explain=json` prints. It has registers once `cubin` has run."""
        return self._program.description()

    def ptx(self) -> str:
        return self._program.ptx()

    def cubin(self) -> bytes:
        """Runs ptxas, the first time."""
        return self._program.cubin()


def compile(
    text: str | os.PathLike[str],
    *,
    function: str = "",
    target: str | None = None,
    config: str | Mapping[str, int | str] = "",
    dims: Mapping[str, Sequence[int]] | None = None,
    precision: str | None = None,
    cache: str | os.PathLike[str] | None = None,
    kernel_cache: str | os.PathLike[str] | bool = True,
    require_tuned: bool = False,
    device: str = "auto",
) -> Function:
    """Compiles MLIR text, or the MLIR or ONNX file at a `pathlib.Path`.

    Args:
        function: The one to call. By default the only one, else `main`.
        target: An architecture or a GPU's name. By default the device's, else sm_80.
        config: Pins part of the configuration: "tile_m=128" or {"tile_m": 128}.
        dims: The least and the greatest value of named `?` extents, and between them any sizes
            that get kernels of their own.
        precision: Runs an f32 model's layers in "tf32", "f16" or "bf16".
        cache: The tuning cache. By default the one that conv-tune fills.
        kernel_cache: The folder that keeps compiled kernels for later processes, or False for
            none. By default $CONVOPT_KERNEL_CACHE, else $XDG_CACHE_HOME/convopt/kernels.
        require_tuned: Fails unless every kernel's configuration was measured.
        device: "cuda", "cuda:N", "emulator", or "auto" for the GPU if there is one.
    """
    if not isinstance(text, str | os.PathLike):
        raise TypeError(f"compile takes MLIR as a str, or a file's Path, not {type(text).__name__}")
    if not isinstance(config, str):
        config = ",".join(f"{key}={value}" for key, value in config.items())
    given = {"target": target, "config": config, "cache": cache and os.fspath(cache)}
    given |= {"precision": precision, "name": None if isinstance(text, str) else os.fspath(text)}
    options = [f"{key}={value}" for key, value in given.items() if value]
    options += dim_options(dims or {}) + _kernel_cache.options(kernel_cache)
    if require_tuned:
        options.append("require-tuned")
    source = text if isinstance(text, str) else Path(text).read_bytes()
    return Function(Program(source, options, open_device(device), function), device)


def export(program: Any, path: str | os.PathLike[str]) -> None:
    """Writes a `torch.export.ExportedProgram` as one function of MLIR, with its weights.

    The function takes the program's inputs and gives its outputs, in order and contiguous. The
    file is bytecode if its name ends in .mlirbc or the weights exceed 1 GiB, and otherwise text.
    """
    from .backend import _export  # The rest of the package works without PyTorch.

    _export.export(program, path)
