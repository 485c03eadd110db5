"""Runs a program on PyTorch tensors: where they lie on a GPU, and through NumPy on the CPU."""

from collections.abc import Sequence

import torch

from . import _numpy
from ._device import open_device
from ._program import Call, Layout, Packed, Program

TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i32": torch.int32,
    "i1": torch.bool,
}


def _check(
    program: Program, device: str, tensors: Sequence[torch.Tensor], layouts: dict[int, Layout]
) -> None:
    home = tensors[0].device
    for tensor, (index, layout) in zip(tensors, layouts.items(), strict=True):
        if tensor.dtype != TYPES[layout.type]:
            raise TypeError(
                f"argument {index} is {tensor.dtype}, but {program.name} takes {layout.type}; "
                f"convert it to {TYPES[layout.type]}"
            )
        if tensor.device != home:
            raise ValueError(
                f"argument {index} is on {tensor.device}, but argument {min(layouts)} is on "
                f"{home}; move them to one device"
            )
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"argument {index} requires a gradient, which {program.name} does not give; "
                "detach it, or call under torch.no_grad()"
            )
    if home.type == "cpu":
        return
    if home.type != "cuda" or device not in {"auto", "cuda", str(home)}:
        raise ValueError(
            f"the arguments are on {home}, but {program.name} was compiled with "
            f"device={device!r}; move them to that device, or to the CPU"
        )
    for tensor, (index, layout) in zip(tensors, layouts.items(), strict=True):
        if tensor.stride() != layout.strides and not layout.admits(tensor.stride()):
            raise ValueError(
                f"argument {index} has strides {tensor.stride()}, but {program.name} takes "
                f"{layout.strides}; copy it to those, or declare its own with convopt.strides"
            )


def as_array(tensor: torch.Tensor) -> _numpy.Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _arrays(tensors: Sequence[torch.Tensor]) -> list[_numpy.Array]:
    return list(map(as_array, tensors))


def launch(
    program: Program, call: Call, tensors: Sequence[torch.Tensor], packed: Packed | None
) -> None:
    """On the current stream. `tensors` are the arguments, already checked, and then the results."""
    home = tensors[0].device
    scratch = 0
    if call.workspace_bytes:
        # PyTorch reuses freed memory only on the stream that it was allocated on, so the workspace
        # may be dropped while the kernels are still to run.
        workspace = torch.empty(call.workspace_bytes, dtype=torch.uint8, device=home)
        scratch = workspace.data_ptr()
    addresses = [tensor.data_ptr() for tensor in tensors]
    stream = torch.cuda.current_stream(home).cuda_stream
    program.launch(open_device(str(home)), call, addresses, packed, scratch, stream)


def prepare(
    program: Program, device: str, tensors: Sequence[torch.Tensor], old: Packed | None
) -> Packed:
    _check(program, device, tensors, program.bind_weights([tensor.shape for tensor in tensors]))
    home = tensors[0].device
    if home.type == "cpu":
        return _numpy.prepare(program, open_device(device), _arrays(tensors))
    memory = old.tensor if old and old.home == str(home) else None
    if not isinstance(memory, torch.Tensor):
        memory = torch.empty(program.packed_bytes, dtype=torch.uint8, device=home)
    weights = [tensor.data_ptr() for tensor in tensors]
    stream = torch.cuda.current_stream(home).cuda_stream
    program.prepare(open_device(str(home)), weights, memory.data_ptr(), stream)
    return Packed(memory.data_ptr(), str(home), memory)


def run(
    program: Program, device: str, tensors: Sequence[torch.Tensor], packed: Packed | None
) -> list[torch.Tensor]:
    call = program.bind(tuple([tensor.shape for tensor in tensors]), prepared=packed is not None)
    _check(program, device, tensors, call.arguments)
    home = tensors[0].device
    if home.type == "cpu":
        arrays = _numpy.run(program, open_device(device), _arrays(tensors), packed)
        return [
            torch.from_numpy(array).to(TYPES[layout.type])
            for array, layout in zip(arrays, call.results, strict=True)
        ]

    if packed:
        packed.require_home(str(home))
    results = [
        torch.empty_strided(layout.shape, layout.strides, dtype=TYPES[layout.type], device=home)
        for layout in call.results
    ]
    launch(program, call, [*tensors, *results], packed)
    return results
