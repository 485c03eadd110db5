"""Runs a program on PyTorch tensors: where they lie on a GPU, and through NumPy on the CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from . import _numpy
from ._device import open_device
from ._library import fail
from ._program import Layout, Packed, Program, Shape, one_or_tuple
from ._routes import Operand, Recorder, Route, Routes

TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i32": torch.int32,
    "i64": torch.int64,
    "i1": torch.bool,
}


def allows_tf32(backend: str, op: str) -> bool:
    """As `fp32_precision` says in `torch.backends`, which takes a microsecond to read."""
    return torch._C._get_fp32_precision_getter(backend, op) == "tf32"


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
        if tensor.is_neg():
            raise ValueError(
                f"argument {index} is a negated view, whose memory holds other values; "
                "pass its resolve_neg()"
            )


def as_array(tensor: torch.Tensor) -> _numpy.Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _arrays(tensors: Sequence[torch.Tensor]) -> list[_numpy.Array]:
    return list(map(as_array, tensors))


# PyTorch's public ways to do the next two things would take most of a call's time. Inductor's code
# uses the same private ones, which need PyTorch's CUDA to have started. The public ones start it.


def _has_started() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def _current_stream(home: torch.device) -> Callable[[], int]:
    """What gives its CUstream, each time that it is called."""
    if _has_started():
        return partial(torch._C._cuda_getCurrentRawStream, home.index)
    return lambda: torch.cuda.current_stream(home).cuda_stream


def _allocator(home: torch.device, dtype: torch.dtype) -> Callable[[Shape, Shape], torch.Tensor]:
    """What makes a tensor there from a shape and strides."""
    anywhere = partial(torch.empty_strided, dtype=dtype, device=home)
    if not _has_started():
        return anywhere
    on_current = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
    current, ordinal = torch._C._cuda_getDevice, home.index
    return lambda shape, strides: (
        on_current(shape, strides, dtype) if current() == ordinal else anywhere(shape, strides)
    )


def route(
    program: Program,
    home: torch.device,
    first: Sequence[torch.Tensor | None],
    operands: Sequence[Operand],
    dtypes: Sequence[torch.dtype],
    packed: Packed | None = None,
    excluded: tuple[Shape, ...] = (),
    record: Recorder | None = None,
) -> Route:
    """For a call that has been checked. The last `operands` are the results, of the `dtypes`."""
    arguments = len(operands) - len(dtypes)
    return Route(
        *program.entry(open_device(str(home))),
        is_prepared=packed is not None,
        packed=packed.address if packed else 0,
        first=tuple(first),
        arguments=tuple(operands[:arguments]),
        results=tuple(operands[arguments:]),
        excluded=excluded,
        allocators=tuple(_allocator(home, dtype) for dtype in dtypes),
        allocate_bytes=_allocator(home, torch.uint8),
        stream=_current_stream(home),
        is_grad_enabled=torch.is_grad_enabled,
        record=record,
        fail=fail,
        owners=(program, packed),
    )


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
    program.prepare(open_device(str(home)), weights, memory.data_ptr(), _current_stream(home)())
    return Packed(memory.data_ptr(), str(home), memory)


def run(
    program: Program,
    device: str,
    tensors: Sequence[torch.Tensor],
    packed: Packed | None,
    routes: Routes,
) -> Any:
    """Gives the result, or a tuple of several. A call on a GPU leaves its route in `routes`."""
    call = program.bind(tuple([tensor.shape for tensor in tensors]), prepared=packed is not None)
    _check(program, device, tensors, call.arguments)
    home, dtypes = tensors[0].device, [TYPES[layout.type] for layout in call.results]
    if home.type == "cpu":
        arrays = _numpy.run(program, open_device(device), _arrays(tensors), packed)
        pairs = zip(arrays, dtypes, strict=True)
        return one_or_tuple([torch.from_numpy(array).to(dtype) for array, dtype in pairs])

    if packed:
        packed.require_home(str(home))
    layouts = [*call.arguments.items(), *enumerate(call.results, program.first_result)]
    operands = [Operand.unpermuted(index, len(layout.shape)) for index, layout in layouts]
    return routes.add(None, route(program, home, tensors, operands, dtypes, packed))
