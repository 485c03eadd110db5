"""Runs the conv-* tools on a shape, each in a process of its own and under a time limit."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence

import convopt

from .outcome import CaseError, HungError, RefusedError, first_line
from .shapes import Shape

# The compiler's errors, and no others, name a place in the text.
_REFUSAL = re.compile(r"^\S+:\d+:\d+: error: (.*)", re.MULTILINE)


class Tools:
    """Without a GPU the emulator stands in as the driver, so `--device=cuda` still works."""

    def __init__(self, on_gpu: bool) -> None:
        self.installation = convopt.installation()
        self.environment = dict(os.environ)
        if not on_gpu:
            folders = [str(self.installation / "lib/emulator"), os.environ.get("LD_LIBRARY_PATH")]
            self.environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))

    def run(
        self, seconds: float, tool: str, shape: Shape, *flags: str, under: Sequence[str] = ()
    ) -> str:
        """Gives the standard output. `under` is a command that runs the tool in turn."""
        return self.run_with(seconds, tool, "-", *flags, stdin=shape.mlir(), under=under)

    def run_with(
        self, seconds: float, tool: str, *arguments: str, stdin: str = "", under: Sequence[str] = ()
    ) -> str:
        # timeout(1) kills the tool's children too, and does so even if this process has gone.
        limit = ["timeout", "--signal=KILL", f"{max(seconds, 0.01):.2f}"]
        start = time.monotonic()
        done = subprocess.run(
            [*limit, *under, self.installation / "bin" / tool, *arguments],
            input=stdin,
            env=self.environment,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode == 0:
            return done.stdout

        detail = f"{stdin}{done.stdout}{done.stderr}{tool} {' '.join(arguments)}"
        if done.returncode == -signal.SIGKILL and time.monotonic() - start >= seconds - 0.01:
            raise HungError(f"{tool} did not end in {seconds:.0f} s", detail)
        if done.returncode == 1 and (refusal := _REFUSAL.search(done.stderr)):
            raise RefusedError(refusal[1])
        complaint = first_line(done.stderr.partition("error: ")[2])
        name = under[0] if under else tool
        raise CaseError(complaint or f"{name} ended with status {done.returncode}", detail)
