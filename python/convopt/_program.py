"""One function of a compiled program: what it takes and gives, and launching it on addresses."""

import json
import math
import os
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from ctypes import (
    POINTER,
    PYFUNCTYPE,
    Array,
    c_char_p,
    c_int64,
    c_size_t,
    c_ssize_t,
    c_uint32,
    c_void_p,
    py_object,
    pythonapi,
    string_at,
)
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
    # Those that the caller gives, by their places in the function.
    arguments: dict[int, Layout]
    results: list[Layout]
    workspace_bytes: int


@dataclass(frozen=True)
class Packed:
    """Weights as `Program.prepare` left them."""

    address: int
    # Where a call's arguments must be: "cpu", or a GPU as PyTorch names it.
    home: str
    # Keeps PyTorch's memory alive.
    tensor: object = None

    def require_home(self, home: str) -> None:
        if home != self.home:
            raise ValueError(
                f"the arguments are on {home}, but the weights were prepared from {self.home}; "
                "move them to one device"
            )


def _spell(shape: Sequence[int | str]) -> str:
    return f"({', '.join(map(str, shape))})"


def one_or_tuple(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def dim_options(dims: Mapping[str, Sequence[int]]) -> list[str]:
    return [f"dim={name}={':'.join(map(str, sizes))}" for name, sizes in dims.items()]


def _bytes_of(text: str | bytes) -> tuple[c_char_p, int]:
    """The string's own bytes, and their number. `encode` would copy a model's constants."""
    if isinstance(text, bytes):
        return c_char_p(text), len(text)
    signature = PYFUNCTYPE(c_void_p, py_object, POINTER(c_ssize_t))
    length = c_ssize_t()
    start = signature(("PyUnicode_AsUTF8AndSize", pythonapi))(text, length)
    return c_char_p(start), length.value


class Program:
    def __init__(
        self, text: str | bytes, options: list[str], device: Device, function: str
    ) -> None:
        words = [os.fsencode(option) for option in options]
        self._handle, self._index = c_void_p(), c_uint32()
        library().convoptCompile(
            *_bytes_of(text),
            (c_char_p * len(words))(*words),
            len(words),
            device.handle,
            self._handle,
        )
        weakref.finalize(self, library().convoptProgramDestroy, self._handle).atexit = False
        library().convoptProgramFindFunction(self._handle, function.encode(), self._index)
        self._signature = self.description()["functions"][self._index.value]
        self.sizes: list[str] = [size["name"] for size in self._signature["sizes"]]
        self.first_result = len(self._signature["arguments"])
        self.name = "@" + self._signature["name"]
        self.packed_bytes: int = self._signature["prepare"]["packed_bytes"]
        self._weights = {
            index: Layout(tensor["type"], tuple(tensor["shape"]), tuple(tensor["strides"]))
            for index, tensor in enumerate(self._signature["arguments"])
            if tensor["weight"]
        }
        self._calls: dict[tuple[tuple[Shape, ...], bool], Call] = {}
        self._modules: dict[Device, c_void_p] = {}
        self._warned = 0
        self._warn()

    def _warn(self) -> None:
        """Of what the compiler has said since the last time."""
        said = library().convoptProgramWarnings(self._handle).decode(errors="replace")
        news, self._warned = said[self._warned :], len(said)
        if news:
            warnings.warn(news.rstrip(), stacklevel=4)

    def description(self) -> dict[str, Any]:
        return dict(json.loads(library().convoptProgramDescription(self._handle)))

    def ptx(self) -> str:
        return str(library().convoptProgramPtx(self._handle).decode())

    def cubin(self) -> bytes:
        start, length = c_void_p(), c_size_t()
        library().convoptProgramCubin(self._handle, start, length)
        self._warn()
        return string_at(start, length.value)

    def bind(self, shapes: tuple[Shape, ...], prepared: bool) -> Call:
        """Checks the arguments' shapes, and reads the run-time sizes from them.

        A call that is `prepared` leaves out the weights.
        """
        if (call := self._calls.get((shapes, prepared))) is None:
            if len(self._calls) >= _REMEMBERED_CALLS:
                self._calls.clear()
            call = self._calls[shapes, prepared] = self._bind(shapes, prepared)
        return call

    def bind_weights(self, shapes: Sequence[Shape]) -> dict[int, Layout]:
        if len(shapes) != len(self._weights):
            raise TypeError(
                f"{self.name} has {len(self._weights)} convopt.weight argument(s), "
                f"but got {len(shapes)}"
            )
        for shape, (index, layout) in zip(shapes, self._weights.items(), strict=True):
            if shape != layout.shape:
                raise self._mismatch(index, shape, layout.shape)
        return self._weights

    def _mismatch(self, index: int, shape: Shape, wanted: Sequence[int | str]) -> ValueError:
        return ValueError(
            f"argument {index} has shape {_spell(shape)}, but {self.name} takes {_spell(wanted)}"
        )

    def _bind(self, given: tuple[Shape, ...], prepared: bool) -> Call:
        declared = self._signature["arguments"]
        places = [i for i in range(len(declared)) if not (prepared and i in self._weights)]
        if len(given) != len(places):
            raise TypeError(
                f"{self.name} takes {len(places)} argument(s){' besides its weights' * prepared}, "
                f"but got {len(given)}"
            )
        shapes = dict(zip(places, given, strict=True))

        # Each run-time size is by itself the extent of some argument's axis.
        extents: dict[int | str, int] = {}
        for index, shape in shapes.items():
            wanted = declared[index]["shape"]
            if len(shape) != len(wanted):
                raise self._mismatch(index, shape, wanted)
            for name, extent in zip(wanted, shape, strict=True):
                extents.setdefault(name, extent)
        values = [extents[name] for name in self.sizes]
        sizes = (c_int64 * len(values))(*values)

        workspace = c_size_t()
        library().convoptProgramWorkspaceSize(
            self._handle, self._index, sizes, len(sizes), workspace
        )
        tensors = declared + self._signature["results"]
        layouts = [self._layout(sizes, index, tensor) for index, tensor in enumerate(tensors)]
        for index, shape in shapes.items():
            if shape != layouts[index].shape:
                raise self._mismatch(index, shape, layouts[index].shape)
        arguments, results = {i: layouts[i] for i in places}, layouts[len(declared) :]
        return Call(sizes, arguments, results, workspace.value - self.packed_bytes * prepared)

    def _layout(self, sizes: Array[c_int64], index: int, tensor: dict[str, Any]) -> Layout:
        rank = len(tensor["shape"])
        shape, strides = (c_int64 * rank)(), (c_int64 * rank)()
        library().convoptProgramTensorLayout(
            self._handle, self._index, sizes, len(sizes), index, shape, strides, rank
        )
        return Layout(tensor["type"], tuple(shape), tuple(strides))

    def entry(self, device: Device) -> tuple[int, int]:
        """The ConvOptModule on `device`, which the first call loads, and the function's index."""
        module = self._modules.get(device) or self._load(device)
        return module.value or 0, self._index.value

    def _load(self, device: Device) -> c_void_p:
        module = c_void_p()
        library().convoptModuleLoad(device.handle, self._handle, module)
        # A GPU keeps its kernels: a stream or a CUDA graph may need them after this object has
        # gone, and waiting for them in a finalizer would break a graph's capture.
        if device.is_emulator:
            weakref.finalize(self, library().convoptModuleDestroy, module).atexit = False
        self._modules[device] = module
        self._warn()
        return module

    def _pointers(self, arguments: Iterable[int], addresses: list[int]) -> Array[c_void_p]:
        """`addresses` are those of the `arguments`, and then of any results."""
        count = self.first_result + len(self._signature["results"])
        if len(addresses) == count:
            return (c_void_p * count)(*addresses)
        pointers = (c_void_p * count)()
        places = [*arguments, *range(self.first_result, count)]
        for place, address in zip(places, addresses, strict=False):
            pointers[place] = address
        return pointers

    def prepare(self, device: Device, weights: list[int], packed: int, stream: int = 0) -> None:
        """Enqueues the work that fills `packed` from the weights at those addresses."""
        pointers = self._pointers(self._weights, weights)
        library().convoptModulePrepare(
            *self.entry(device), pointers, len(pointers), packed, self.packed_bytes, stream
        )

    def launch(
        self, device: Device, call: Call, tensors: list[int], packed: Packed | None, workspace: int
    ) -> None:
        """On the default stream. `tensors` are the addresses of the arguments, then the results."""
        pointers = self._pointers(call.arguments, tensors)
        first = *self.entry(device), call.sizes, len(call.sizes), pointers, len(pointers)
        last = workspace, call.workspace_bytes, None
        if packed:
            library().convoptModuleLaunchPrepared(*first, packed.address, *last)
        else:
            library().convoptModuleLaunch(*first, *last)
