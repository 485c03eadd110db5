"""nvcc and CUTLASS's headers, from the pinned packages."""

import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path

TOOLKIT = Path(distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13"))
CUTLASS = Path(distribution("nvidia-cutlass").locate_file("cutlass_library/source"))


def nvcc(source: str, *flags: str | Path) -> None:
    """Compiles a file of this folder."""
    includes = [f"-I{CUTLASS / folder}" for folder in ["include", "tools/util/include"]]
    command = [TOOLKIT / "bin/nvcc", "-std=c++17", "--expt-relaxed-constexpr", *includes]
    subprocess.run([*command, *flags, Path(__file__).with_name(source)], check=True)


def compile_cuda(source: str, *flags: str) -> bytes:
    """Returns nvcc's output."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        nvcc(source, f"-o={output}", *flags)
        return output.read_bytes()
