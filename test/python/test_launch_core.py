"""The launch core must be fit to ship inside a user's program."""

from pathlib import Path

from harness import EMULATOR, ROOT, Tools

CC = ["cc", "-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
CORE = sorted(ROOT.glob("lib/Runtime/*.c"))


def test_links_with_plain_cc_and_runs_a_kernel(tools: Tools) -> None:
    tools.succeed(*CC, *CORE, Path(__file__).parent / "c/launch_core.c", "-ldl", "-o", "program")
    assert tools.succeed("./program", EMULATOR) == "2 launches gave 140 to 209\n"


def test_launching_needs_no_library_and_nothing_is_exported(tools: Tools) -> None:
    tools.succeed(*CC, "-pedantic", "-fno-stack-protector", "-fPIC", "-c", *CORE)
    needed = tools.succeed(
        "nm", "--undefined-only", "--just-symbols", "Launch.o", "Sizes.o"
    ).split()
    foreign = {name for name in needed if not name.startswith("convoptRt")}
    assert foreign <= {"_GLOBAL_OFFSET_TABLE_", "memcpy", "memset"}
    tools.succeed("cc", "-shared", *tools.folder.glob("*.o"), "-o", "core.so")
    assert "convopt" not in tools.succeed("nm", "--dynamic", "core.so")
