"""nvcc and CUTLASS's headers, from the pinned packages."""

import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path


def compile_cuda(source: str, *flags: str) -> bytes:
    """Compiles a file of this folder, and returns nvcc's output."""
    nvcc = distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin/nvcc")
    cutlass = distribution("nvidia-cutlass").locate_file("cutlass_library/source/include")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        common = ["-std=c++17", "--expt-relaxed-constexpr", f"-I{cutlass}", f"-o={output}"]
        subprocess.run([str(nvcc), *common, *flags, Path(__file__).with_name(source)], check=True)
        return output.read_bytes()
