"""Compiles convolution and attention for NVIDIA GPUs, and runs them on arrays."""

from ._function import Function, Prepared, compile
from ._library import CompileError, DeviceError, Error, installation, stats, version

__all__ = [
    "CompileError",
    "DeviceError",
    "Error",
    "Function",
    "Prepared",
    "compile",
    "installation",
    "stats",
    "version",
]
