"""The launch core must be fit to ship inside a user's program."""

from pathlib import Path

from harness import EMULATOR, ROOT, Tools

CC = ["cc", "-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
CORE = ROOT / "lib/Runtime/Launch.c"


def test_links_with_plain_cc_and_runs_a_kernel(tools: Tools) -> None:
    tools.succeed(*CC, CORE, Path(__file__).parent / "c/launch_core.c", "-ldl", "-o", "program")
    assert tools.succeed("./program", EMULATOR) == "2 launches gave 140 to 209\n"


def test_needs_only_dlopen_and_exports_nothing(tools: Tools) -> None:
    tools.succeed(*CC, "-pedantic", "-fno-stack-protector", "-fPIC", "-c", CORE, "-o", "core.o")
    needed = tools.succeed("nm", "--undefined-only", "--just-symbols", "core.o").split()
    assert set(needed) - {"_GLOBAL_OFFSET_TABLE_", "memcpy"} == {"dlopen", "dlsym"}
    tools.succeed("cc", "-shared", "core.o", "-o", "core.so")
    assert "convopt" not in tools.succeed("nm", "--dynamic", "core.so")
