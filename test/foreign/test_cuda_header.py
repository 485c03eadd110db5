"""The emulator and the runtime restate parts of NVIDIA's cuda.h. This holds them to it."""

import ctypes
import re
from importlib.metadata import distribution
from pathlib import Path

import pytest

from harness import EMULATOR, ROOT

HEADER = Path(distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13/include/cuda.h"))
STREAM_MODES = pytest.mark.parametrize("mode", [[], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]])


def exports(tools):
    names = tools.succeed("nm", "--dynamic", "--defined-only", "--just-symbols", EMULATOR)
    return set(re.findall(r"^cu[A-Z]\w*", names, re.MULTILINE))


def as_compiled(tools, names, *flags):
    """The symbols that a C program calls when it writes `names`."""
    source = f'#include "{HEADER}"\n{" ".join(names)}\n'
    return tools.succeed("cc", "-E", "-P", *flags, "-", stdin=source).splitlines()[-1].split()


def constants():
    pairs = re.findall(r"^\s+(CU\w+)\s*= (\d+)\b", HEADER.read_text(), re.MULTILINE)
    return {name: int(value) for name, value in pairs}


@STREAM_MODES
def test_driver_program_runs_unchanged(tools, mode):
    source = Path(__file__).with_name("driver_program.c")
    tools.succeed("cc", "-Wall", "-Werror", f"-I{HEADER.parent}", *mode, source, EMULATOR)
    env = {"LD_LIBRARY_PATH": str(EMULATOR.parent), "CONVOPT_EMULATOR_TARGET": "sm_86"}
    printed = list(map(int, tools.succeed("./a.out", env=env).split()))
    launch, shared = [32, 1024, 64, 2**31 - 1, 65535], [48 << 10, 99 << 10, 100 << 10, 1 << 10]
    assert printed == [8, 6, *launch, *shared, 1536, 16, 72, 6 << 20, 42]


@STREAM_MODES
def test_emulator_has_each_function_under_the_name_that_programs_call(tools, mode):
    symbols = exports(tools)
    functions = {re.sub(r"_.*", "", symbol) for symbol in symbols}
    assert functions <= set(re.findall(r"CUDAAPI (cu\w+)", HEADER.read_text()))
    inline = set(re.findall(r"static inline CUresult (cu\w+)", HEADER.read_text()))
    assert set(as_compiled(tools, functions, *mode)) <= symbols | inline


def test_emulator_numbers_its_errors_as_the_header_does():
    cuda, name, named = ctypes.CDLL(str(EMULATOR)), ctypes.c_char_p(), {}
    for status in range(1000):
        if cuda.cuGetErrorName(status, ctypes.byref(name)) == 0:
            named[name.value.decode()] = status
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in named
    assert named.items() <= constants().items()


def test_runtime_asks_for_the_current_symbols(tools):
    sources = [ROOT / "lib/Runtime/Load.c", ROOT / "lib/Execution/DriverApi.h"]
    asked = [name for path in sources for name in re.findall(r'"(cu[A-Z]\w*)"', path.read_text())]
    current = as_compiled(tools, [re.sub(r"_.*", "", symbol) for symbol in asked])
    # Drivers before 570 lack its second version, which takes the same parameters.
    assert set(asked) ^ set(current) == {"cuEventElapsedTime", "cuEventElapsedTime_v2"}


def test_launch_core_numbers_its_constants_as_the_header_does(tools):
    pairs = re.findall(r"(CU\w+) = (\d+)", (ROOT / "lib/Runtime/Core.h").read_text())
    assert pairs
    checks = "".join(f'_Static_assert({name} == {value}, "{name}");' for name, value in pairs)
    tools.succeed("cc", "-fsyntax-only", "-xc", "-", stdin=f'#include "{HEADER}"\n{checks}\n')
