"""The stage that builds examples/library, and runs it as a user's program would."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from .outcome import CaseError, HungError, Record, RefusedError, first_line
from .tools import Tools

NAME, CASE = "library", "example"
SUMMARY = "examples/library, also inside a CUDA graph"

_EXAMPLE = Path(__file__).resolve().parents[1] / "examples/library"
# As in the example's CMakeLists.txt, and each side of every edge between its kernels.
_DIM, _BATCHES = "--dim=n=0:1:8:64", ["0", "1", "2", "8", "9"]


def run_example(tools: Tools, target: str, on_gpu: bool, seconds: float) -> Record:
    """`seconds` is the limit for each command."""
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(compiler[0]):
        raise RefusedError(f"there is no C compiler '{compiler[0]}'; install one, or set CC")

    with tempfile.TemporaryDirectory() as folder:

        def run(*command: str | Path) -> str:
            name = Path(command[0]).name
            try:
                done = subprocess.run(
                    command,
                    cwd=folder,
                    env=tools.environment,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    timeout=seconds,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                raise HungError(f"{name} did not end in {seconds:.0f} s") from None
            if done.returncode:
                complaint = first_line(done.stderr) or f"{name} ended with {done.returncode}"
                raise CaseError(complaint, done.stdout + done.stderr)
            return done.stdout

        flags = ["--emit=library", "-o", "model", f"--target={target}", _DIM]
        run(tools.installation / "bin/conv-compile", _EXAMPLE / "model.mlir", *flags)
        run(
            *compiler,
            "-O2",
            "-I.",
            _EXAMPLE / "main.c",
            "libmodel.a",
            "-lm",
            "-ldl",
            "-o",
            "example",
        )
        # The emulator has no graphs.
        graphs = ["64", "--graph", *_BATCHES, "64"] if on_gpu else []
        return {"output": run("./example", *_BATCHES, *graphs).splitlines()}
