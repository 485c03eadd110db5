"""Runs a program on NumPy arrays, by copying them to the device and back."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._device import Device
from ._program import Layout, Program

Array = NDArray[Any]

# NumPy has no bf16, so callers see it as float32, and the device gets its bits.
_SEEN = {"f32": "float32", "f16": "float16", "bf16": "float32", "i32": "int32", "i1": "bool"}
_STORED = _SEEN | {"bf16": "uint16"}


def _round_to_bf16(values: Array) -> Array:
    bits = values.astype(np.float32).view(np.uint32)
    upper, lower = bits >> 16, bits & 0xFFFF
    nearest_even = upper + (lower + upper % 2 > 0x8000)
    return np.where(np.isnan(values), 0x7FC0, nearest_even).astype(np.uint16)


def _memory_for(layout: Layout) -> Array:
    return np.zeros(layout.span, _STORED[layout.type])


def _elements(memory: Array, layout: Layout) -> Array:
    strides = [stride * memory.itemsize for stride in layout.strides]
    return np.lib.stride_tricks.as_strided(memory, layout.shape, strides)


def _pack(program: Program, index: int, array: Array, layout: Layout) -> Array:
    if array.dtype.name != _SEEN[layout.type]:
        raise TypeError(
            f"argument {index} is {array.dtype.name}, but {program.name} takes {layout.type}; "
            f"convert it to {_SEEN[layout.type]}"
        )
    values = _round_to_bf16(array) if layout.type == "bf16" else array
    memory = _memory_for(layout)
    placed = _elements(memory, layout)
    placed[...] = values
    if not placed.flags.c_contiguous and not np.array_equal(placed, values, equal_nan=True):
        raise ValueError(
            f"argument {index} has different values in elements that the strides "
            f"{layout.strides} put in one place"
        )
    return memory


def _unpack(memory: Array, layout: Layout) -> Array:
    if layout.type == "bf16":
        memory = (memory.astype(np.uint32) << 16).view(np.float32)
    return _elements(memory, layout)


def run(program: Program, device: Device, arrays: Sequence[Array]) -> list[Array]:
    call = program.bind(tuple(array.shape for array in arrays))
    inputs = [_pack(program, i, array, call.arguments[i]) for i, array in enumerate(arrays)]
    outputs = [_memory_for(layout) for layout in call.results]
    with ExitStack() as allocations:
        sizes = [memory.nbytes for memory in inputs + outputs] + [call.workspace_bytes]
        *tensors, workspace = (allocations.enter_context(device.allocate(n)) for n in sizes)
        for address, memory in zip(tensors[: len(inputs)], inputs, strict=True):
            device.upload(address, memory)
        program.launch(device, call, tensors, workspace)
        device.synchronize()
        for address, memory in zip(tensors[len(inputs) :], outputs, strict=True):
            device.download(memory, address)
    return list(map(_unpack, outputs, call.results))
