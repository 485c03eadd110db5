"""The emulator, reached as any program reaches the CUDA driver."""

import ctypes
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

MAX_DYNAMIC_SHARED_SIZE_BYTES = 8

Argument = np.ndarray | np.generic


class DriverError(RuntimeError):
    """A driver call failed; the message is the emulator's report."""


@dataclass(frozen=True)
class Kernel:
    """A module's image, and what its compiler says a launch needs."""

    image: bytes
    name: str
    threads: int
    shared_bytes: int = 0


class Driver:
    def __init__(self, library: Path) -> None:
        self._cuda = ctypes.CDLL(str(library))
        self._cuda.convoptEmulatorLastFault.restype = ctypes.c_char_p
        self._cuda.convoptEmulatorStatistics.restype = ctypes.c_char_p
        self._context = ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuCtxCreate_v2", ctypes.byref(self._context), 0, 0)
        self.play("sm_80")

    def close(self) -> None:
        """Leaves the emulator as the process's other users expect it."""
        self.play("sm_80")
        self.count(False)
        self._call("cuCtxDestroy_v2", self._context)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._cuda, name)(*arguments):
            report = self._cuda.convoptEmulatorLastFault().decode()
            raise DriverError(f"{name} returned {status}: {report}")

    def play(self, target: str) -> None:
        self._call("convoptEmulatorSetTarget", target.encode())

    def count(self, enable: bool) -> None:
        self._cuda.convoptEmulatorEnableStatistics(enable)
        self._cuda.convoptEmulatorResetStatistics()

    def last_counts(self) -> dict[str, Any]:
        launches: list[dict[str, Any]] = json.loads(self._cuda.convoptEmulatorStatistics())[
            "launches"
        ]
        return launches[-1]

    def run(self, kernel: Kernel, grid: Sequence[int], *arguments: Argument) -> None:
        """Launches a kernel. Arrays are copied to the device and back; scalars go by value."""
        module, function = ctypes.c_void_p(), ctypes.c_void_p()
        self._call("cuModuleLoadData", ctypes.byref(module), kernel.image)
        self._call("cuModuleGetFunction", ctypes.byref(function), module, kernel.name.encode())
        self._call(
            "cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.shared_bytes
        )

        arrays = {i: self._upload(a) for i, a in enumerate(arguments) if isinstance(a, np.ndarray)}
        values = [
            arrays[i] if i in arrays else ctypes.create_string_buffer(argument.tobytes())
            for i, argument in enumerate(arguments)
        ]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        extents = *(*grid, 1, 1)[:3], kernel.threads, 1, 1
        try:
            self._call(
                "cuLaunchKernel", function, *extents, kernel.shared_bytes, None, pointers, None
            )
            self._call("cuCtxSynchronize")
            for i, address in arrays.items():
                array = np.asarray(arguments[i])
                self._call("cuMemcpyDtoH_v2", array.ctypes, address, ctypes.c_size_t(array.nbytes))
        finally:
            for address in arrays.values():
                self._call("cuMemFree_v2", address)
            self._call("cuModuleUnload", module)

    def _upload(self, array: np.ndarray) -> ctypes.c_uint64:
        assert array.flags.c_contiguous
        address, size = ctypes.c_uint64(), ctypes.c_size_t(array.nbytes)
        self._call("cuMemAlloc_v2", ctypes.byref(address), size)
        self._call("cuMemcpyHtoD_v2", address, array.ctypes, size)
        return address
