"""`compile`, and the callable that it gives."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _numpy
from ._device import open_device
from ._program import Packed, Program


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


def _call(program: Program, device: str, arguments: Sequence[Any], packed: Packed | None) -> Any:
    results: list[Any]
    if _are_tensors(arguments):
        from . import _torch

        results = _torch.run(program, device, arguments, packed)
    else:
        results = _numpy.run(program, open_device(device), arguments, packed)
    return results[0] if len(results) == 1 else tuple(results)


class Prepared:
    """A function that holds its weights, packed. Call it on the other arguments."""

    def __init__(self, program: Program, device: str, packed: Packed) -> None:
        self._program, self._device, self._packed = program, device, packed

    def __call__(self, *arguments: Any) -> Any:
        return _call(self._program, self._device, arguments, self._packed)


class Function:
    """A compiled function. Call it on NumPy arrays, or on PyTorch tensors."""

    def __init__(self, program: Program, device: str) -> None:
        self._program, self._device = program, device

    def __call__(self, *arguments: Any) -> Any:
        """Gives the result, or a tuple of several, as the same kind of array."""
        return _call(self._program, self._device, arguments, None)

    def prepare(self, *weights: Any) -> Prepared:
        """Does once the work that depends only on the `convopt.weight` arguments, given in order.

        What it gives keeps its own copy, and does not see later changes to them.
        """
        if _are_tensors(weights):
            from . import _torch

            packed = _torch.prepare(self._program, self._device, weights)
        else:
            packed = _numpy.prepare(self._program, open_device(self._device), weights)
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
    text: str,
    *,
    function: str = "",
    target: str | None = None,
    config: str | Mapping[str, int | str] = "",
    dims: Mapping[str, Sequence[int]] | None = None,
    cache: str | os.PathLike[str] | None = None,
    require_tuned: bool = False,
    device: str = "auto",
) -> Function:
    """Compiles MLIR text.

    Args:
        function: The one to call. By default the only one, else `main`.
        target: An architecture or a GPU's name. By default the device's, else sm_80.
        config: Pins part of the configuration: "tile_m=128" or {"tile_m": 128}.
        dims: The least and the greatest value of named `?` extents, and between them any sizes
            that get kernels of their own.
        cache: The tuning cache. By default the one that conv-tune fills.
        require_tuned: Fails unless every kernel's configuration was measured.
        device: "cuda", "cuda:N", "emulator", or "auto" for the GPU if there is one.
    """
    if not isinstance(text, str):
        raise TypeError(f"compile takes MLIR as a str, not {type(text).__name__}; read the file")
    if not isinstance(config, str):
        config = ",".join(f"{key}={value}" for key, value in config.items())
    given = {"target": target, "config": config, "cache": cache and os.fspath(cache)}
    options = [f"{key}={value}" for key, value in given.items() if value]
    options += [f"dim={name}={':'.join(map(str, sizes))}" for name, sizes in (dims or {}).items()]
    if require_tuned:
        options.append("require-tuned")

    program = Program(text, options, open_device(device), function)
    if warning := program.warnings():
        warnings.warn(warning.rstrip(), stacklevel=2)
    return Function(program, device)
