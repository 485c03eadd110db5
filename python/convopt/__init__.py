"""Compiles convolution and attention for NVIDIA GPUs, and runs them on arrays."""

from ._function import Function, Prepared, compile, export
from ._functional import conv, conv_transpose
from ._functional_attention import attention, neighborhood_attention
from ._library import CompileError, DeviceError, Error, installation, stats, version
from ._plans import forget, sources

__all__ = [
    "CompileError",
    "DeviceError",
    "Error",
    "Function",
    "Prepared",
    "attention",
    "compile",
    "conv",
    "conv_transpose",
    "export",
    "forget",
    "installation",
    "neighborhood_attention",
    "sources",
    "stats",
    "version",
]
