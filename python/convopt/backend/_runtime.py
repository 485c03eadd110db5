"""Compiles a subgraph's text, and is the op through which Inductor's code calls it."""

import hashlib
import itertools
import os
import subprocess
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .._function import Function, Prepared, compile
from .._library import Error, installation
from .._program import dim_options
from ._options import Options

_ALIGNMENT = 16


@dataclass(frozen=True)
class Compiled:
    # Names it in Inductor's code, in this process and in any that finds that code in a cache.
    key: str
    function: Function
    device: torch.device
    # Each result's rank and type.
    results: Sequence[tuple[int, torch.dtype]]
    packed_bytes: int

    def empty_packed(self) -> Tensor:
        """On the CPU the packed weights lie in the emulator, and one byte stands for them."""
        size = self.packed_bytes if self.device.type == "cuda" else 1
        return torch.empty(size, dtype=torch.uint8, device=self.device)


_COMPILED: dict[str, Compiled] = {}
# By the address of the tensor that a graph passes for them.
PREPARED: weakref.WeakValueDictionary[int, Prepared] = weakref.WeakValueDictionary()


def _tune(
    text: str, device: torch.device, dims: Mapping[str, Sequence[int]], options: Options
) -> None:
    """In a process of its own, where a candidate that faults cannot spoil PyTorch's context."""
    given = {
        "device": "cuda" if device.type == "cuda" else "emulator",
        "target": options.target,
        "config": options.pins,
        "cache": options.cache and os.fspath(options.cache),
        "time": None if options.tune is True else options.tune,
    }
    flags = [f"{name}={value}" for name, value in given.items() if value] + dim_options(dims)
    environment = dict(os.environ)
    if device.type == "cuda":
        # The tuner takes the first GPU that it sees.
        visible = environment.get("CUDA_VISIBLE_DEVICES")
        ours = visible.split(",")[device.index] if visible else str(device.index)
        environment["CUDA_VISIBLE_DEVICES"] = ours
    done = subprocess.run(
        [installation() / "bin/conv-tune", "-", *(f"--{flag}" for flag in flags)],
        input=text,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode:
        raise Error(done.stderr.strip() or f"conv-tune ended with status {done.returncode}")


def compile_text(
    text: str,
    results: Sequence[tuple[int, torch.dtype]],
    device: torch.device,
    dims: Mapping[str, Sequence[int]],
    options: Options,
) -> Compiled:

    def build(require_tuned: bool) -> Function:
        return compile(
            text,
            target=options.target,
            config=options.config,
            dims=dims,
            cache=options.cache,
            require_tuned=require_tuned,
            device=str(device) if device.type == "cuda" else "emulator",
        )

    if options.tune:
        # What the compiler refuses is a fallback, and no failure of the tuner's.
        build(require_tuned=False)
        _tune(text, device, dims, options)
    function = build(options.require_tuned)
    [described] = function.explain()["functions"]
    packed_bytes = described["prepare"]["packed_bytes"]
    key = hashlib.sha256(repr((text, device, dims, options)).encode()).hexdigest()[:24]
    compiled = _COMPILED[key] = Compiled(key, function, device, results, packed_bytes)
    return compiled


def aligned(tensor: Tensor) -> Tensor:
    """Dynamo does not guard on where a view starts, so any call may bring a misaligned one."""
    if not tensor.data_ptr() % _ALIGNMENT:
        return tensor
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    span = 1 + sum((extent - 1) * stride for extent, stride in axes)
    return tensor.as_strided([span], [1]).clone().as_strided(tensor.shape, tensor.stride())


def _launch(key: str, packed: Tensor | None, inputs: list[Tensor], _: list[int]) -> list[Tensor]:
    function = _COMPILED[key].function if packed is None else PREPARED[packed.data_ptr()]
    results = function(*map(aligned, inputs))
    return list(results) if isinstance(results, tuple) else [results]


def _describe(key: str, _: object, __: object, extents: list[int]) -> list[Tensor]:
    compiled, left = _COMPILED[key], iter(extents)
    return [
        torch.empty(list(itertools.islice(left, rank)), dtype=dtype, device=compiled.device)
        for rank, dtype in compiled.results
    ]


# `extents` are those of all the results, one after the other.
_NAME = "convopt_backend::subgraph"
torch.library.define(
    _NAME,
    "(str key, Tensor? packed, Tensor[] inputs, SymInt[] extents) -> Tensor[]",
    tags=[torch.Tag.needs_exact_strides],
)
torch.library.register_kernel(_NAME, None, _launch)
torch.library.register_fake(_NAME, _describe)
SUBGRAPH = torch.ops.convopt_backend.subgraph.default
