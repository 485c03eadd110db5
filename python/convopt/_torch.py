"""Runs a program on PyTorch tensors: where they lie on a GPU, and through NumPy on the CPU."""

from collections.abc import Sequence

import torch

from . import _numpy
from ._device import Device, open_device
from ._program import Call, Program

TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i32": torch.int32,
    "i1": torch.bool,
}


def _bind(program: Program, tensors: Sequence[torch.Tensor]) -> Call:
    call = program.bind(tuple([tensor.shape for tensor in tensors]))
    for index, (tensor, layout) in enumerate(zip(tensors, call.arguments, strict=True)):
        if tensor.dtype != TYPES[layout.type]:
            raise TypeError(
                f"argument {index} is {tensor.dtype}, but {program.name} takes {layout.type}; "
                f"convert it to {TYPES[layout.type]}"
            )
        if tensor.device != tensors[0].device:
            raise ValueError(
                f"argument {index} is on {tensor.device}, but argument 0 is on "
                f"{tensors[0].device}; move them to one device"
            )
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"argument {index} requires a gradient, which {program.name} does not give; "
                "detach it, or call under torch.no_grad()"
            )
    return call


def _run_where_they_lie(
    program: Program, call: Call, tensors: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    for index, (tensor, layout) in enumerate(zip(tensors, call.arguments, strict=True)):
        if tensor.stride() != layout.strides and not layout.admits(tensor.stride()):
            raise ValueError(
                f"argument {index} has strides {tensor.stride()}, but {program.name} takes "
                f"{layout.strides}; copy it to those, or declare its own with convopt.strides"
            )
    gpu = tensors[0].device
    results = [
        torch.empty_strided(layout.shape, layout.strides, dtype=TYPES[layout.type], device=gpu)
        for layout in call.results
    ]
    # PyTorch reuses freed memory only on the stream that it was allocated on, so the workspace
    # may be dropped while the kernels are still to run.
    workspace = torch.empty(call.workspace_bytes, dtype=torch.uint8, device=gpu)
    addresses = [tensor.data_ptr() for tensor in (*tensors, *results)]
    stream = torch.cuda.current_stream(gpu).cuda_stream
    program.launch(open_device(str(gpu)), call, addresses, workspace.data_ptr(), stream)
    return results


def _run_on_copies(
    program: Program, call: Call, device: Device, tensors: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    arrays = [(t.float() if t.dtype == torch.bfloat16 else t).numpy(force=True) for t in tensors]
    return [
        torch.from_numpy(array).to(TYPES[layout.type])
        for array, layout in zip(_numpy.run(program, device, arrays), call.results, strict=True)
    ]


def run(program: Program, device: str, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    call, home = _bind(program, tensors), tensors[0].device
    if home.type == "cpu":
        return _run_on_copies(program, call, open_device(device), tensors)
    if home.type != "cuda" or device not in {"auto", "cuda", str(home)}:
        raise ValueError(
            f"the arguments are on {home}, but {program.name} was compiled with "
            f"device={device!r}; move them to that device, or to the CPU"
        )
    return _run_where_they_lie(program, call, tensors)
