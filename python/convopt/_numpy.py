"""Runs a program on NumPy arrays, by copying them to the device and back."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._device import Device
from ._program import Layout, Packed, Program

Array = NDArray[Any]

# NumPy has no bf16, so callers see it as float32, and the device gets its bits.
_SEEN = {"f32": "float32", "f16": "float16", "bf16": "float32"}
_SEEN |= {"i32": "int32", "i64": "int64", "i1": "bool"}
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


def _upload(
    program: Program,
    device: Device,
    arrays: Sequence[Array],
    layouts: dict[int, Layout],
    allocations: ExitStack,
) -> list[int]:
    addresses = []
    for array, (index, layout) in zip(arrays, layouts.items(), strict=True):
        memory = _pack(program, index, array, layout)
        addresses.append(allocations.enter_context(device.allocate(memory.nbytes)))
        device.upload(addresses[-1], memory)
    return addresses


def prepare(program: Program, device: Device, arrays: Sequence[Array]) -> Packed:
    layouts = program.bind_weights([array.shape for array in arrays])
    with ExitStack() as lasting, ExitStack() as allocations:
        weights = _upload(program, device, arrays, layouts, allocations)
        packed = Packed(lasting.enter_context(device.allocate(program.packed_bytes)), "cpu")
        program.prepare(device, weights, packed.address)
        device.synchronize()
        weakref.finalize(packed, lasting.pop_all().close).atexit = False
    return packed


def run(
    program: Program, device: Device, arrays: Sequence[Array], packed: Packed | None
) -> list[Array]:
    if packed:
        packed.require_home("cpu")
    call = program.bind(tuple(array.shape for array in arrays), prepared=packed is not None)
    outputs = [_memory_for(layout) for layout in call.results]
    with ExitStack() as allocations:
        arguments = _upload(program, device, arrays, call.arguments, allocations)
        sizes = [memory.nbytes for memory in outputs] + [call.workspace_bytes]
        *results, workspace = (allocations.enter_context(device.allocate(n)) for n in sizes)
        program.launch(device, call, arguments + results, packed, workspace)
        device.synchronize()
        for address, memory in zip(results, outputs, strict=True):
            device.download(memory, address)
    return list(map(_unpack, outputs, call.results))
