"""One function of a compiled program: what it takes and gives, and launching it on addresses."""

import json
import math
import weakref
from collections.abc import Sequence
from ctypes import Array, c_char_p, c_int64, c_size_t, c_uint32, c_void_p, string_at
from dataclasses import dataclass
from typing import Any

from ._device import Device
from ._library import library

Shape = tuple[int, ...]

# How many sets of argument shapes a program remembers the layouts of.
_REMEMBERED_CALLS = 256


@dataclass(frozen=True)
class Layout:
    """How one argument or result lies in memory. Strides count elements."""

    type: str
    shape: Shape
    strides: Shape

    @property
    def span(self) -> int:
        """The elements from the first to the last, gaps included."""
        if not math.prod(self.shape):
            return 0
        return 1 + sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))

    def admits(self, strides: Shape) -> bool:
        """Whether `strides` give every element the same place as ours."""
        axes = zip(self.shape, self.strides, strides, strict=True)
        return not self.span or all(n == 1 or ours == theirs for n, ours, theirs in axes)


@dataclass(frozen=True)
class Call:
    """All that follows from the shapes of a call's arguments."""

    sizes: Array[c_int64]
    arguments: list[Layout]
    results: list[Layout]
    workspace_bytes: int


def _spell(shape: Sequence[int | str]) -> str:
    return f"({', '.join(map(str, shape))})"


class Program:
    def __init__(self, text: str, options: list[str], device: Device, function: str) -> None:
        source, words = text.encode(), [option.encode() for option in options]
        self._handle, self._index = c_void_p(), c_uint32()
        library().convoptCompile(
            source,
            len(source),
            (c_char_p * len(words))(*words),
            len(words),
            device.handle,
            self._handle,
        )
        weakref.finalize(self, library().convoptProgramDestroy, self._handle).atexit = False
        library().convoptProgramFindFunction(self._handle, function.encode(), self._index)
        self._signature = self.description()["functions"][self._index.value]
        self.name = "@" + self._signature["name"]
        self._calls: dict[tuple[Shape, ...], Call] = {}
        self._modules: dict[Device, c_void_p] = {}

    def warnings(self) -> str:
        return str(library().convoptProgramWarnings(self._handle).decode(errors="replace"))

    def description(self) -> dict[str, Any]:
        return dict(json.loads(library().convoptProgramDescription(self._handle)))

    def ptx(self) -> str:
        return str(library().convoptProgramPtx(self._handle).decode())

    def cubin(self) -> bytes:
        start, length = c_void_p(), c_size_t()
        library().convoptProgramCubin(self._handle, start, length)
        return string_at(start, length.value)

    def bind(self, shapes: tuple[Shape, ...]) -> Call:
        """Checks the arguments' shapes, and reads the run-time sizes from them."""
        if (call := self._calls.get(shapes)) is None:
            if len(self._calls) >= _REMEMBERED_CALLS:
                self._calls.clear()
            call = self._calls[shapes] = self._bind(shapes)
        return call

    def _bind(self, shapes: tuple[Shape, ...]) -> Call:
        declared = self._signature["arguments"]
        if len(shapes) != len(declared):
            raise TypeError(f"{self.name} takes {len(declared)} argument(s), but got {len(shapes)}")

        def mismatch(index: int, wanted: Sequence[int | str]) -> ValueError:
            return ValueError(
                f"argument {index} has shape {_spell(shapes[index])}, "
                f"but {self.name} takes {_spell(wanted)}"
            )

        # Each run-time size is by itself the extent of some argument's axis.
        extents: dict[int | str, int] = {}
        for index, (tensor, shape) in enumerate(zip(declared, shapes, strict=True)):
            if len(shape) != len(tensor["shape"]):
                raise mismatch(index, tensor["shape"])
            for name, extent in zip(tensor["shape"], shape, strict=True):
                extents.setdefault(name, extent)
        values = [extents[size["name"]] for size in self._signature["sizes"]]
        sizes = (c_int64 * len(values))(*values)

        workspace = c_size_t()
        library().convoptProgramWorkspaceSize(
            self._handle, self._index, sizes, len(sizes), workspace
        )
        tensors = declared + self._signature["results"]
        layouts = [self._layout(sizes, index, tensor) for index, tensor in enumerate(tensors)]
        for index, shape in enumerate(shapes):
            if shape != layouts[index].shape:
                raise mismatch(index, layouts[index].shape)
        return Call(sizes, layouts[: len(shapes)], layouts[len(shapes) :], workspace.value)

    def _layout(self, sizes: Array[c_int64], index: int, tensor: dict[str, Any]) -> Layout:
        rank = len(tensor["shape"])
        shape, strides = (c_int64 * rank)(), (c_int64 * rank)()
        library().convoptProgramTensorLayout(
            self._handle, self._index, sizes, len(sizes), index, shape, strides, rank
        )
        return Layout(tensor["type"], tuple(shape), tuple(strides))

    def _load(self, device: Device) -> c_void_p:
        module = c_void_p()
        library().convoptModuleLoad(device.handle, self._handle, module)
        # A GPU keeps its kernels: a stream or a CUDA graph may need them after this object has
        # gone, and waiting for them in a finalizer would break a graph's capture.
        if device.is_emulator:
            weakref.finalize(self, library().convoptModuleDestroy, module).atexit = False
        self._modules[device] = module
        return module

    def launch(
        self, device: Device, call: Call, tensors: list[int], workspace: int, stream: int = 0
    ) -> None:
        """Enqueues the kernels. `tensors` are the addresses of the arguments, then the results."""
        library().convoptModuleLaunch(
            self._modules.get(device) or self._load(device),
            self._index,
            call.sizes,
            len(call.sizes),
            (c_void_p * len(tensors))(*tensors),
            len(tensors),
            workspace,
            call.workspace_bytes,
            stream,
        )
